//! `image --format folder`.

use std::process::Command;

use crate::pack_environments::with_venv;
use crate::pack_programs::{build_app, remove_site};
use crate::support::programs::{CALLS_CUDART, MAIN};
use crate::support::{INSTALL, Run, World, doubles, files_under};

const FOLDER: &str = "image --driver 550 --format folder -o bundle";

#[test]
fn a_folder_runs_anywhere_after_cp_and_tar() {
    let world = World::with_extras();
    world.run(&format!("{INSTALL} --with nvcc")).ok();
    build_app(&world);
    world.compile("linked", &[CALLS_CUDART, MAIN].concat(), "-L.cuda/lib -lcudart");
    // A program with data appended can't be given an rpath, and gets a launcher.
    Command::new("sh").args(["-c", "cp app joined && echo data >> joined"]).current_dir(world.path("")).ran().ok();
    world.write("notes.txt", "notes");
    let mut build =
        world.command(&format!("{FOLDER} --pack app --pack linked --pack joined --copy notes.txt:/share/ --pack"));
    build.arg(doubles::path("late_loader")).ran().ok().prints("Next: bundle/bin/app");
    let files = files_under(&world.path("bundle"));
    for wanted in ["share/notes.txt", "share/cudapin/licenses/cublas.txt", "share/cudapin/sbom.cdx.json"] {
        assert!(files.contains(&wanted.to_owned()), "{files:?}");
    }
    assert!(!files.iter().any(|name| name.ends_with("bin/nvcc") || name.contains("libcuda.so")), "{files:?}");
    let nvidias = |root: &str| std::fs::read(world.path(root).join("lib/libcublas.so.12")).unwrap();
    assert!(nvidias("bundle") == nvidias(".cuda"));

    remove_site(&world);
    let script = "cp -r bundle 'a copy' && mkdir far && tar -c bundle | tar -x -C far && rm -rf bundle .cuda ../cache";
    Command::new("sh").args(["-c", script]).current_dir(world.path("")).ran().ok();
    for copy in ["a copy", "far/bundle"] {
        world.bare_run(&format!("{copy}/bin/app")).ok().prints("version 42");
        world.bare_run(&format!("{copy}/bin/joined")).ok().prints("version 42");
        world.bare_run(&format!("{copy}/bin/linked")).ok().prints("version 12040");
        world.bare_run(&format!("{copy}/bin/late_loader")).ok().prints("compiled with result 0");
    }
}

#[test]
fn only_a_folder_that_holds_nothing_of_the_users_is_replaced() {
    let world = World::new();
    build_app(&world);
    let build = format!("{FOLDER} --pack app");
    world.write("bundle/mine.txt", "");
    world.run(&build).exits(1).says("isn't a folder that `cudapin image` made");
    std::fs::remove_file(world.path("bundle/mine.txt")).unwrap();
    world.run(&build).ok();
    world.run(&format!("{build} --without nvrtc")).ok();
    assert!(!world.path("bundle/lib/libnvrtc.so.12").exists());
    world.run(&format!("{FOLDER} --pack bundle/bin/app")).exits(2).says("which this command reads");

    world.write("bundle/bin/results.csv", "a week of work");
    world.run(&build).exits(1).says("holds bin/results.csv, which cudapin didn't put there");
    assert_eq!(world.read("bundle/bin/results.csv"), "a week of work");

    std::fs::rename(world.path("bundle/bin/results.csv"), world.path("bundle/bin/app")).unwrap();
    world.run(&build).exits(1).says("its bin/app has been changed");
}

#[test]
fn a_folder_says_what_it_cant_hold() {
    let world = with_venv(World::new());
    world.run(FOLDER).exits(2).says("Name it with --pack");
    world.run(&format!("{FOLDER} --pack .venv")).exits(2).says("Use --format sif");
    build_app(&world);
    world.run(&format!("{FOLDER} --pack app --run app")).ok().says("A folder has no base, run command");
}
