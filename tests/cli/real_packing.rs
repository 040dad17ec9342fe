//! A real venv, packed and run in real Apptainer. `full_packing.rs` has the larger cases.

use std::process::Command;

use crate::real::fetch_real;
use crate::real_images::{NEWEST, real_world, runtime};
use crate::support::{Ran, Run, World, doubles, fingerprint};

/// Python that fails unless TLS has authorities to trust, and `module` has bytecode that is checked by hash and is current.
pub fn python_check(module: &str) -> String {
    format!(
        "import importlib.util, pathlib, ssl, {module} as module
assert ssl.create_default_context().get_ca_certs() or any(pathlib.Path(ssl.get_default_verify_paths().capath).iterdir())
source, bytecode = (pathlib.Path(path).read_bytes() for path in [module.__file__, module.__cached__])
assert bytecode[4] == 3 and bytecode[8:16] == importlib.util.source_hash(source)
print(module.__file__)"
    )
}

/// Moves `original` away, and runs the shell `script` in `app.sif` with nothing of the host's mounted.
pub fn run_without(world: &World, original: &str, script: &str) -> Ran {
    std::fs::rename(world.path(original), world.outside("moved")).unwrap();
    runtime(world, NEWEST, "exec", &["--containall", "app.sif", "bash", "-ec", script])
}

/// Packs `environment` twice, each time compiling its bytecode and compressing every block.
pub fn pack_twice(world: &World, environment: &str) {
    let before = fingerprint(&world.path(environment));
    for output in ["first.sif", "app.sif"] {
        let _ = std::fs::remove_dir_all(world.outside("cache/v1/bytecode"));
        let mut build = world.command(&format!("image --offline --pack {environment} -o {output} --cudapin"));
        build.arg(doubles::path("late_loader")).ran().ok().never("warning");
    }
    Command::new("cmp").arg(world.path("first.sif")).arg(world.path("app.sif")).ran().ok();
    assert_eq!(before, fingerprint(&world.path(environment)));
}

#[test]
#[ignore = "needs Python, a real base and Apptainer"]
fn a_venv_runs_with_the_original_gone_and_packs_to_the_same_bytes() {
    let world = real_world("--driver 525 --cuda 12.0.0 --without cublas,nvrtc");
    Command::new("python3").args(["-m", "venv"]).arg(world.path("my env")).ran().ok();
    std::fs::rename(world.path("my env"), world.path(".venv")).unwrap();
    pack_twice(&world, ".venv");
    let script = format!("pip --version; python -m pip --version; python -c '{}'", python_check("sqlite3"));
    run_without(&world, ".venv", &script).ok().prints("from /opt/pack/venv/lib/").prints("/opt/pack/venv.base/lib/");
}

/// That glibc is RHEL 9's, whose libc needs a version from its loader that is newer than its own.
#[test]
#[ignore = "needs a real base and Apptainer"]
fn a_program_packs_on_glibc_2_34_and_doctor_agrees_inside() {
    let mut world = World::bare();
    let bundle = fetch_real(&world, "--image --driver 525 --cuda 12.0.0 --without cublas,nvrtc --glibc 2.34");
    world.set("CUDAPIN_FROM", bundle);
    world
        .run(&format!("image --pack {} -o app.sif", doubles::path("late_loader").display()))
        .ok()
        .prints("glibc 2.34\n");
    let doctor = runtime(&world, NEWEST, "exec", &["--containall", "app.sif", "cudapin", "doctor", "late_loader"]);
    doctor.prints("Machine: ").never("glibc-too-old");
}
