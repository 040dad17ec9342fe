//! What a release ships besides the binary: the README and the schema. Also the helpers for testing the binary itself.

use std::path::Path;
use std::process::Command;

use crate::docs::{example_yaml, read};
use crate::real::fetch_real;
use crate::real_builds::{programs, real_world};
use crate::support::{Run, World, doubles};

pub const CHECKOUT: &str = env!("CARGO_MANIFEST_DIR");
pub const TARGET: &str = "--driver 550.54.15 --gpu a100";

pub fn target_folder() -> &'static Path {
    Path::new(env!("CARGO_TARGET_TMPDIR")).parent().unwrap()
}

/// Installs real CUDA with `cudapin`, and compiles a kernel under it.
pub fn does_the_main_job(world: &World, cudapin: impl Fn() -> Command) {
    let bundle = fetch_real(world, TARGET);
    cudapin().args(["install", "--locked", "--from"]).arg(bundle).ran().ok().prints("Passed: load, compile");
    cudapin().args(["run", "--"]).arg(doubles::path("late_loader")).ran().ok().prints("compiled with result 0");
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
