//! `image --pack PROGRAM`, and the check that an image's run command can start.

use std::process::Command;

use serde_json::json;

use crate::doctor_python::kernels;
use crate::image::image;
use crate::support::images::{Listing, oci_archive, root_layer};
use crate::support::packages::file;
use crate::support::programs::{CALLS_CUDART, MAIN};
use crate::support::{INSTALL, Ran, Run, World, sha256};

/// Writes `base.tar`, which has the loader that the C compiler's programs name.
pub fn with_loader(world: World) -> World {
    let mut layer = root_layer("2.99");
    layer.extend(["lib64/ld-linux-x86-64.so.2", "lib/ld-linux-aarch64.so.1"].map(|path| file(path, "a loader")));
    world.write("base.tar", oci_archive(&[layer], &json!({})));
    world
}

pub fn pack(world: &World, flags: &str) -> Ran {
    image(world, &format!("--base base.tar -o app.sif {flags}")).ran()
}

/// Unpacks the image's `/opt/pack` into the folder `unpacked`. Its programs find their libraries from wherever they are.
pub fn unpack(world: &World) -> Listing {
    let sif = Listing::of(&world.path("app.sif"));
    sif.extract("/opt/pack", &world.path("unpacked"));
    sif
}

/// `app` prints "version 42". It finds libouter by a RUNPATH, which finds libinner by its own.
pub fn build_app(world: &World) {
    let site = world.outside("site").display().to_string();
    world.library("../site/deep/libinner.so.1", "int inner(void) { return 41; }", "");
    let outer = "int inner(void); int version(void) { return inner() + 1; }";
    world.library("../site/libouter.so.2", outer, &format!("{site}/deep/libinner.so.1 -Wl,-rpath,{site}/deep"));
    world.compile("app", MAIN, &format!("{site}/libouter.so.2 -Wl,-rpath,{site}"));
}

pub fn remove_site(world: &World) {
    std::fs::rename(world.outside("site"), world.outside("moved")).unwrap();
}

#[test]
fn a_program_comes_with_its_libraries_and_is_on_the_path() {
    let world = with_loader(World::new());
    build_app(&world);
    let original = std::fs::read(world.path("app")).unwrap();
    let outcome = pack(&world, "--pack app --run app --json").ok().never("warning:").json();
    assert_eq!(outcome["image"]["packed"]["programs"], json!([{"name": "app", "path": "/opt/pack/bin/app"}]));
    assert!(original == std::fs::read(world.path("app")).unwrap());

    remove_site(&world);
    let sif = unpack(&world);
    world.bare_run("unpacked/bin/app").ok().prints("version 42");
    let libraries: Vec<_> = sif.0.keys().filter_map(|path| path.strip_prefix("/opt/pack/lib/")).collect();
    assert_eq!(libraries, ["libinner.so.1", "libouter.so.2"]);
    let script = format!("{}\necho $PATH", sif.text("/.singularity.d/env/90-environment.sh"));
    assert!(Command::new("sh").args(["-c", &script]).ran().ok().stdout.starts_with("/opt/pack/bin:"));
    let sbom = sif.text("/opt/cudapin/sbom.cdx.json");
    assert!(sbom.contains(&sha256(original)) && sbom.contains("libinner.so.1"), "{sbom}");
}

#[test]
fn cuda_comes_from_the_lock_and_the_driver_from_the_host() {
    let world = with_loader(World::new());
    world.run(INSTALL).ok();
    world.library("../site/libcuda.so.1", "", "");
    let flags = format!("-L.cuda/lib -lcudart ../site/libcuda.so.1 -Wl,-rpath,{}", world.path(".cuda/lib").display());
    world.compile("app", &[CALLS_CUDART, MAIN].concat(), &flags);
    world.write("cudapin.yaml", "image:\r\n  pack: app\r\n");
    image(&world, "--base base.tar -o app.sif").env("LD_LIBRARY_PATH", world.outside("site")).ran().ok();
    let sif = Listing::of(&world.path("app.sif"));
    assert!(sif.has("/opt/pack/bin/app") && !sif.has("/opt/pack/lib"));
}

#[test]
fn a_missing_library_is_an_error_that_leaves_the_old_image() {
    let world = with_loader(World::new());
    build_app(&world);
    pack(&world, "--pack app").ok();
    let old = std::fs::read(world.path("app.sif")).unwrap();
    remove_site(&world);
    pack(&world, "--pack app").exits(2).says("it needs libouter.so.2, which isn't found").says("LD_LIBRARY_PATH");
    assert!(old == std::fs::read(world.path("app.sif")).unwrap());

    let folders = std::env::join_paths(["moved", "moved/deep"].map(|name| world.outside(name))).unwrap();
    image(&world, "--base base.tar -o app.sif --pack app").env("LD_LIBRARY_PATH", folders).ran().ok();
    assert!(old == std::fs::read(world.path("app.sif")).unwrap());
}

#[test]
fn what_cant_be_packed_is_refused_with_the_way_to_add_it() {
    let world = with_loader(World::new());
    world.write("data/job.sh", "#!/bin/sh\n");
    pack(&world, "--pack absent").exits(2).says("can't pack absent");
    pack(&world, "--pack data").exits(2).says("use --copy");
    pack(&world, "--pack data/job.sh").exits(2).says("Add a script with --copy");

    build_app(&world);
    world.library("other/libouter.so.2", "int version(void) { return 1; }", "");
    world.compile("other/tool", MAIN, "other/libouter.so.2 -Wl,-rpath,$ORIGIN");
    pack(&world, "--pack app --pack other/tool").exits(2).says("and another program loads");
    assert!(!world.path("app.sif").exists() && !world.path("cudapin.lock").exists());
}

#[test]
fn a_run_command_that_cant_start_fails_and_both_hints_work() {
    let world = with_loader(World::new());
    world.library("../site/libouter.so.2", "int version(void) { return 1; }", "");
    world.compile("app", MAIN, "../site/libouter.so.2 -Wl,-rpath,$ORIGIN/../site");
    let copy = "--copy app:/usr/local/bin/app --run app";
    let failed = pack(&world, copy);
    failed.exits(1).says("the run command app can't start: it needs libouter.so.2");
    assert!(!world.path("app.sif").exists());
    let hints: Vec<_> = failed.stderr.lines().last().unwrap().split('`').skip(1).step_by(2).collect();
    assert_eq!(hints.len(), 2, "{}", failed.stderr);
    for flag in hints {
        pack(&world, &format!("{copy} {}", flag.replace("PATH", "../site/libouter.so.2"))).ok().never("needs");
    }

    // These may be on a bind mount.
    pack(&world, "--run /site/bin/solver").ok().says("The run command /site/bin/solver isn't in the image");
    pack(&world, &format!("{copy} --env LD_LIBRARY_PATH=/site/lib")).ok().says("needs libouter.so.2");
}

#[test]
fn a_run_script_needs_its_mode_and_its_interpreter() {
    let world = with_loader(World::new());
    world.write("job.py", "#!/usr/bin/env python3\n");
    let flags = "--copy job.py:/app/ --run /app/job.py";
    pack(&world, flags).exits(1).says("it isn't executable").says("chmod +x");
    Command::new("chmod").arg("+x").arg(world.path("job.py")).ran().ok();
    pack(&world, flags).exits(1).says("its interpreter, python3, isn't in the image").says("--pack");
    world.write("job.py", "#!/usr/bin/env -S THREADS=1 sh -e\n");
    pack(&world, flags).ok().never("warning");
}

#[test]
fn gpu_code_that_a_target_cant_run_gets_a_warning() {
    for (gpu, is_warned) in [("a100", true), ("h100", false)] {
        let world = with_loader(World::new());
        world.library("libkernels.so", &format!("{} int version(void) {{ return 1; }}", kernels(&[90])), "");
        world.compile("app", MAIN, "libkernels.so -Wl,-rpath,$ORIGIN");
        let ran = pack(&world, &format!("--pack app --gpu {gpu}"));
        assert_eq!(ran.ok().stderr.contains("libkernels.so doesn't run on"), is_warned, "{}", ran.stderr);
    }
}

#[test]
fn a_program_for_another_major_is_not_told_to_add_what_the_lock_has() {
    let world = with_loader(World::new());
    world.run(INSTALL).ok();
    world.linked_to("app", &["libcudart.so.13"], &[]);
    pack(&world, "--pack app").exits(2).says("of CUDA 12.4.1, is another major version").never("cudapin add");
}

#[test]
fn the_bases_glibc_is_judged_by_the_versions_that_it_defines() {
    let world = World::new();
    let read = |path: &str| std::fs::read(world.path(path)).unwrap();
    world.compile("backported", MAIN, &world.libm("2.97"));
    world.compile("newer", MAIN, &world.libm("2.98"));
    let mut layer = root_layer("2.96");
    layer.extend(["lib64/ld-linux-x86-64.so.2", "lib/ld-linux-aarch64.so.1"].map(|path| file(path, "a loader")));
    layer.extend([file("usr/lib64/libm.so.6", read("glibc-2.97/libm.so.6")), file("usr/bin/in-base", read("newer"))]);
    world.write("base.tar", oci_archive(&[layer], &json!({})));
    pack(&world, "--pack backported").ok();
    for flags in ["--pack newer", "--run in-base"] {
        pack(&world, flags).exits(1).says("it needs glibc 2.98 (the base has 2.96)").says("Use a newer --base");
    }
}
