//! Archives that conda or mamba has already downloaded.

use std::process::Command;

use serde_json::json;

use crate::real_builds::programs;
use crate::support::packages::{self, Archive, file};
use crate::support::{INSTALL, Run, World, fingerprint};

fn archives() -> [Archive; 3] {
    ["cudart", "cublas", "nvrtc"].map(|component| packages::find("conda-forge", component))
}

fn downloads(world: &World) -> Vec<String> {
    world.server.take_requests().into_iter().map(|request| request.path).collect()
}

#[test]
fn nothing_is_downloaded_that_is_in_any_of_condas_caches() {
    let places = [
        ("home/.conda/pkgs", None),
        ("home/.local/share/mamba/pkgs/https/mirror.example/api/conda/conda-forge/SUBDIR", None),
        ("home/scratch/pkgs", None),
        ("miniforge/pkgs", Some(("CONDA_EXE", "miniforge/bin/conda"))),
        ("shared", Some(("CONDA_PKGS_DIRS", "shared"))),
    ];
    for (folder, variable) in places {
        let mut world = World::new();
        world.write("../home/.condarc", "pkgs_dirs:\n  - /absent\n  - ~/scratch/pkgs\n");
        if let Some((name, path)) = variable {
            world.set(name, world.outside(path));
        }
        for archive in archives() {
            world.write(&format!("../{}/{}", folder.replace("SUBDIR", &archive.folder), archive.file), &archive.bytes);
        }
        let cache = world.outside(folder.trim_end_matches("SUBDIR"));
        let before = fingerprint(&cache);
        world.run(&format!("{INSTALL} --offline")).ok().says("from conda's cache");
        world.run("fetch --to bundle").ok();
        assert_eq!((world.whole_release(), downloads(&world)), ("12.4.1".to_owned(), vec![]), "{folder}");
        assert_eq!(fingerprint(&cache), before);
    }
}

#[test]
fn a_damaged_or_partial_archive_there_is_passed_over_and_left_alone() {
    let world = World::new();
    let [whole, mut changed, mut partial] = archives();
    changed.bytes[200] ^= 1;
    partial.bytes.truncate(100);
    for archive in [&whole, &changed, &partial] {
        world.write(&format!("../home/.conda/pkgs/{}", archive.file), &archive.bytes);
    }
    let before = fingerprint(&world.outside("home/.conda"));
    world.run(INSTALL).ok().says("has the wrong SHA-256");
    world.run("verify").ok();
    let mut downloaded = downloads(&world);
    downloaded.sort();
    assert_eq!(downloaded, [partial.path(), changed.path()]);
    assert_eq!(fingerprint(&world.outside("home/.conda")), before);
}

#[test]
#[ignore = "needs conda and micromamba"]
fn the_real_tools_save_archives_where_cudapin_looks() {
    let micromamba = Command::new("sh").args(["-c", "command -v micromamba"]).ran().ok().stdout.trim().to_owned();
    for tool in [programs("conda-clients/bin/conda"), micromamba.into()] {
        let mut world = World::new();
        let mut archive = packages::find("conda-forge", "cudart");
        let stem = archive.file.trim_end_matches(".conda");
        let [build, version, name] = stem.rsplitn(3, '-').collect::<Vec<_>>()[..] else { panic!("{stem}") };
        let index = json!({"name": name, "version": version, "build": build, "build_number": 0, "depends": []});
        archive.bytes = packages::for_conda(stem, &index, &[file("lib/libcudart.so.12", "library")]);
        world.replace(&archive);
        world.set("CONDA_PKGS_DIRS", world.outside("pkgs"));
        world.write("explicit.txt", format!("@EXPLICIT\n{}\n", world.server.url(&archive.path())));
        let mut create = world.program(tool);
        create
            .args(["create", "--yes", "--prefix", "./env", "--file", "explicit.txt"])
            .env_remove("LD_PRELOAD")
            .ran()
            .ok();
        world.server.take_requests();
        world.run(INSTALL).ok();
        assert!(!downloads(&world).contains(&archive.path()));
    }
}
