//! What users get: the files of `packaging/build`, which `.ci/run` makes first.

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::docs::{example_yaml, read};
use crate::real::fetch_real;
use crate::real_builds::{programs, real_world};
use crate::real_images::{NEWEST, runtime};
use crate::support::{Run, World, doubles, files_under};

pub const CHECKOUT: &str = env!("CARGO_MANIFEST_DIR");
const TARGET: &str = "--driver 550.54.15 --gpu a100";

fn dist(ending: &str) -> PathBuf {
    let folder = Path::new(CHECKOUT).join("dist");
    folder.join(
        files_under(&folder)
            .into_iter()
            .find(|name| name.ends_with(ending))
            .expect("run `packaging/build x86_64` first"),
    )
}

pub fn target_folder() -> &'static Path {
    Path::new(env!("CARGO_TARGET_TMPDIR")).parent().unwrap()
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

/// Installs real CUDA with `cudapin`, and compiles a kernel under it.
pub fn does_the_main_job(world: &World, cudapin: impl Fn() -> Command) {
    let bundle = fetch_real(world, TARGET);
    cudapin().args(["install", "--locked", "--from"]).arg(bundle).ran().ok().prints("Passed: load, compile");
    cudapin().args(["run", "--"]).arg(doubles::path("late_loader")).ran().ok().prints("compiled with result 0");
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

#[test]
#[ignore = "needs real packages"]
fn the_readmes_transcript_is_what_it_prints() {
    let readme = read("README.md");
    let mut lines = readme
        .lines()
        .skip_while(|line| !line.starts_with("    $ cudapin install"))
        .map_while(|line| line.strip_prefix("    "));
    let (command, mut world) = (lines.next().unwrap().trim_start_matches("$ cudapin "), World::bare());
    let bundle = fetch_real(&world, command.trim_start_matches("install"));
    std::fs::remove_file(world.path("cudapin.lock")).unwrap();
    let merged = world
        .set("CUDAPIN_FROM", bundle)
        .program("/bin/sh")
        .args(["-c", &format!("\"$0\" {command} 2>&1"), crate::support::BINARY])
        .ran();
    // A terminal shows bars in place of those lines, and clears them.
    let printed: Vec<&str> = merged.ok().stdout.lines().filter(|line| !line.starts_with("Fetching")).collect();
    assert_eq!(printed, lines.collect::<Vec<_>>());
}

#[test]
#[ignore = "needs check-jsonschema"]
fn the_schema_takes_real_files_and_refuses_wrong_ones() {
    let world = real_world();
    world
        .run("init --driver 550 --gpu a100 --with nvcc --for candle --compat forward --prefer smallest --source wheels")
        .ok();
    let check = |file: &Path| {
        world
            .program(programs("python/bin/check-jsonschema"))
            .arg("--schemafile")
            .arg(Path::new(CHECKOUT).join("schema/cudapin.schema.json"))
            .arg(file)
            .ran()
    };
    world.write("documented.yaml", example_yaml());
    let ours = ["examples/apptainer", "examples/candle", "tests/fixtures/format-1"]
        .map(|folder| Path::new(CHECKOUT).join(folder).join("cudapin.yaml"));
    for file in [world.path("cudapin.yaml"), world.path("documented.yaml")].iter().chain(&ours) {
        check(file).ok();
    }
    for wrong in ["with: [tensorrt]", "with: [cublas=12]", "driver: 550", "targets: [{gpu: a100}]", "version: 2"] {
        world.write("wrong.yaml", wrong);
        check(&world.path("wrong.yaml")).exits(1);
    }
}
