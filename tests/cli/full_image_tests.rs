//! The smoke test inside images, ours and other people's, and wrappers, in real Apptainer.

use std::path::PathBuf;
use std::process::Command;

use serde_json::Value;

use crate::image::AWKWARD;
use crate::real_images::{NEWEST, offer_driver, real_world, runtime};
use crate::real_python_test::venv_with_doubles;
use crate::support::images::Listing;
use crate::support::{Ran, Run, World, doubles};

/// Runs a command that starts Apptainer by itself. Nothing is installed setuid, so it's told to use a user namespace.
fn with_apptainer(world: &World, command: &mut Command) -> Ran {
    let folder =
        PathBuf::from(std::env::var_os("CUDAPIN_TEST_RUNTIMES").expect("see .ci/run")).join(NEWEST).join("bin");
    command.env_remove("LD_PRELOAD").env("APPTAINER_USERNS", "1");
    command.env("PATH", format!("{}:{}:/usr/sbin:/usr/bin", world.outside("bin").display(), folder.display()));
    command.ran()
}

fn verdicts(report: &Value) -> Vec<String> {
    let parts = report["parts"].as_array().unwrap().iter();
    parts.map(|part| format!("{} {}", part["name"].as_str().unwrap(), part["verdict"].as_str().unwrap())).collect()
}

#[test]
#[ignore = "needs Python, a real base and Apptainer"]
fn a_packed_environment_is_tested_and_runs_through_its_wrappers() {
    let world = real_world("--driver 525 --cuda 12.0.0 --without cublas,nvrtc");
    venv_with_doubles(&world, &["torch", "jax"]);
    world.run("image --offline --pack .venv -o app.sif --wrappers bin").ok();
    std::fs::remove_dir_all(world.path(".venv")).unwrap();
    runtime(&world, NEWEST, "test", &["--containall", "app.sif"]).exits(3).prints("On the CPU, 20 of 20");

    offer_driver(&world);
    let ran = runtime(&world, NEWEST, "test", &["--nv", "--containall", "app.sif", "--framework", "torch"]);
    ran.ok().prints("torch, in /opt/pack/venv/bin/python").prints("Test passed on 1 GPU");
    let test = |fault: &str, flags: &str| {
        with_apptainer(&world, world.command(&format!("test --image app.sif {flags}")).env("DOUBLE_FRAMEWORK", fault))
    };
    // Real cudart won't work with the driver's double, and one failed part fails the whole.
    assert_eq!(verdicts(&test("", "--json").exits(1).json()), ["cuda failed", "torch passed", "jax passed"]);
    test("falls-back", "--framework jax").exits(1).says("jax computed on cpu").never("torch");

    // Apptainer mounts none of /var by itself, apart from /var/tmp.
    let scratch = tempfile::tempdir_in("/var/cache").unwrap();
    std::fs::write(scratch.path().join("input"), "from scratch").unwrap();
    let code = "import os, subprocess, sys, torch\n\
                print(sys.argv[1], open(os.environ['SCRATCH'] + '/input').read(), torch.cuda.device_count(), flush=True)\n\
                sys.exit(subprocess.call(['bin/python', '-c', 'exit(9)']))";
    let mut python = world.program(world.path("bin/python"));
    let ran = with_apptainer(&world, python.args(["-c", code, AWKWARD]).env("SCRATCH", scratch.path()));
    ran.exits(9).prints(&format!("{AWKWARD} from scratch 1"));
}

/// The image is one of ours, stripped of all that cudapin put in it, with the doubles where NVIDIA's images have CUDA.
#[test]
#[ignore = "needs Python, a real base and Apptainer"]
fn someone_elses_image_is_tested_with_no_cudapin_in_it() {
    let world = real_world("--driver 525 --cuda 12.0.0 --without cublas,nvrtc");
    venv_with_doubles(&world, &["torch"]);
    let mut build = world.command("image --offline --pack .venv -o ours.sif --cudapin");
    build.arg(doubles::path("late_loader")).ran().ok();
    Listing::of(&world.path("ours.sif")).extract("/", &world.path("root"));
    for ours in ["opt/cudapin", "usr/local/cuda", ".singularity.d/test", ".singularity.d/env/90-environment.sh"] {
        Command::new("rm").arg("-r").arg(world.path("root").join(ours)).ran().ok();
    }
    std::fs::rename(world.path("root/opt/pack/venv"), world.path("root/opt/theirs")).unwrap();
    std::os::unix::fs::symlink("pack/venv.base", world.path("root/opt/venv.base")).unwrap();
    offer_driver(&world);
    // The host's CUDA is within the container's reach, and must not be what is tested.
    Command::new("cp").arg("-r").arg(doubles::path("12.4")).arg(world.outside("home/cuda")).ran().ok();
    let test = |flags: &str| {
        with_apptainer(
            &world,
            world.command(&format!("test --image {flags}")).env("CUDA_HOME", world.outside("home/cuda")),
        )
    };
    test("root").exits(2).says("found no CUDA in the image").never("FATAL");
    test("root --python /opt/theirs/bin/python").ok().prints("Test passed on 1 GPU");

    std::fs::create_dir_all(world.path("root/usr/local/cuda")).unwrap();
    Command::new("cp").arg("-r").arg(doubles::path("12.4")).arg(world.path("root/usr/local/cuda/lib64")).ran().ok();
    world.write("root/.singularity.d/env/90-environment.sh", "export PATH=/opt/theirs/bin:$PATH\n");
    runtime(&world, NEWEST, "build", &["--mksquashfs-args", "-noD -noF", "theirs.sif", "root"]).ok();
    let ran = test("theirs.sif --json");
    assert_eq!(verdicts(&ran.ok().says("/usr/local/cuda").json()), ["cuda passed", "torch passed"]);
    test("theirs.sif --no-gpu").ok().prints("Not tested on a GPU");
}
