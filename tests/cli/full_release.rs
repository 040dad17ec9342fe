//! What users get: the files of `packaging/build`, which `.ci/full` makes first.

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::real::fetch_real;
use crate::real_builds::{programs, real_world};
use crate::real_images::{NEWEST, runtime};
use crate::real_release::{CHECKOUT, TARGET, does_the_main_job, target_folder};
use crate::support::{Run, World, doubles, files_under};

fn dist(ending: &str) -> PathBuf {
    let folder = Path::new(CHECKOUT).join("dist");
    folder.join(
        files_under(&folder)
            .into_iter()
            .find(|name| name.ends_with(ending))
            .expect("run `packaging/build x86_64` first"),
    )
}

fn unpack_tarball(world: &World) -> PathBuf {
    Command::new("sha256sum")
        .args(["--check", "SHA256SUMS"])
        .current_dir(dist("SHA256SUMS").parent().unwrap())
        .ran()
        .ok();
    Command::new("tar")
        .arg("-xf")
        .arg(dist("x86_64-linux.tar.gz"))
        .arg("--strip-components=1")
        .current_dir(world.outside("home"))
        .ran()
        .ok();
    world.outside("home/bin/cudapin")
}

#[test]
#[ignore = "needs the release's files, real packages and Apptainer"]
fn the_tarball_installs_tests_and_loads_a_driver_on_glibc_2_17() {
    let world = World::bare();
    let cudapin = unpack_tarball(&world);
    Command::new("readelf").arg("-d").arg(&cudapin).ran().ok().never("PATH)");
    let mut fetch = Command::new(&cudapin);
    fetch
        .args("image -o old.sif --cuda 12.0.0 --glibc 2.17 --without cublas,nvrtc --project base".split(' '))
        .current_dir(world.path(""));
    std::fs::create_dir(world.path("base")).unwrap();
    fetch.arg("--cache-dir").arg(target_folder().join("tmp/cache")).ran().ok().prints("glibc 2.17\n");

    let old_gcc = target_folder().join("toolchain-x86_64/bin/x86_64-conda-linux-gnu-gcc");
    for (source, name) in [("driver.c", "libcuda.so.1"), ("nvml.c", "libnvidia-ml.so.1")] {
        let mut gcc = Command::new(&old_gcc);
        // That glibc is older than this name.
        gcc.args(["-DEM_CUDA=190", "-shared", "-fPIC", "-I"])
            .arg(doubles::path(""))
            .arg(Path::new(CHECKOUT).join("tests/doubles").join(source));
        gcc.args(["-ldl", "-lm", "-o"]).arg(world.path(name)).ran().ok();
    }
    let bundle = fetch_real(&world, &format!("{TARGET} --glibc 2.17"));
    let script = format!(
        "cd {} && LD_LIBRARY_PATH=$PWD cudapin probe && cudapin install --locked --from {} && cudapin test --no-gpu",
        world.path("").display(),
        bundle.display()
    );
    let ran = runtime(
        &world,
        NEWEST,
        "exec",
        &["--bind", world.outside("").to_str().unwrap(), "old.sif", "sh", "-c", &script],
    );
    ran.ok()
        .prints("glibc:           2.17")
        .prints("550.54.15")
        .prints("Status:          ok")
        .prints("Installed .cuda")
        .prints("cublas 12.4.5, nvrtc 12.4");
}

#[test]
#[ignore = "needs the release's files, man, zsh and fish"]
fn the_tarball_has_man_pages_and_completions_that_work() {
    let world = real_world();
    unpack_tarball(&world);
    let share = world.outside("home/share");
    world.program("man").arg("-M").arg(share.join("man")).arg("cudapin-install").ran().ok().prints("--require-gpu");
    let script = "source ~/share/fish/vendor_completions.d/cudapin.fish; complete -C 'cudapin doc'";
    world.program("fish").args(["-c", script]).ran().ok().prints("doctor");
    world.program("zsh").arg("-n").arg(share.join("zsh/site-functions/_cudapin")).ran().ok();
    world.program("bash").arg(share.join("bash-completion/completions/cudapin")).ran().ok();
}

#[test]
#[ignore = "needs the release's files, real packages, pip and uv"]
fn the_wheel_works_with_pip_and_uvx() {
    let (world, wheel) = (real_world(), dist("x86_64.whl"));
    let mut pip = world.program(programs("python/bin/python"));
    pip.args(["-m", "pip", "install", "--no-index", "--prefix", "../home"]).arg(&wheel).ran().ok();
    does_the_main_job(&world, || world.program(world.outside("home/bin/cudapin")));
    let site = files_under(&world.outside("home")).into_iter().find(|name| name.ends_with("cudapin/py.typed")).unwrap();
    let mut notebook = world.program(programs("torch/bin/python"));
    notebook.env("PYTHONPATH", world.outside("home").join(site.trim_end_matches("cudapin/py.typed")));
    notebook.args(["-Bc", "import cudapin; cudapin.check()"]).ran().ok().prints("20 of 20").prints("Verdict: no-gpu");
    let mut uvx = world.program(programs("python/bin/uvx"));
    uvx.args(["--offline", "--python"])
        .arg(programs("python/bin/python"))
        .arg("--from")
        .arg(&wheel)
        .args(["cudapin", "test", "--no-gpu"])
        .ran()
        .ok();
}
