//! Which CUDA an image with packed contents gets, and `image --runtime`.

use crate::pack_environments::{SITE, with_venv};
use crate::pack_programs::{pack, with_loader};
use crate::support::World;
use crate::support::images::{Found, Listing};

/// Installs a double of one of NVIDIA's wheels.
fn add_wheel(world: &World, site: &str, project: &str, version: &str, library: &str) {
    let path = format!("nvidia/{project}/lib/{library}");
    world.library(&format!("{site}/{path}"), "", "");
    world.write(&format!("{site}/nvidia_{project}_cu12-{version}.dist-info/RECORD"), format!("{path},,\n"));
}

/// The venv has the cudart and cuBLAS of a CUDA series.
fn with_cuda_venv(world: World, series: &str) -> World {
    let world = with_venv(world);
    add_wheel(&world, SITE, "cuda_runtime", &format!("{series}.140"), "libcudart.so.12");
    add_wheel(&world, SITE, "cublas", &format!("{series}.5.6"), "libcublas.so.12");
    world
}

/// The regular files in the image whose names start with `name`, apart from the linker's stubs.
fn copies_of(world: &World, name: &str) -> Vec<String> {
    let files = Listing::of(&world.path("app.sif")).0.into_iter().filter(|(_, it)| matches!(it.1, Found::File(_)));
    files
        .map(|(path, _)| path)
        .filter(|path| !path.contains("/stubs/") && path.rsplit('/').next().unwrap().starts_with(name))
        .collect()
}

#[track_caller]
fn check_only_the_venvs_copies(world: &World) {
    for name in ["libcudart.so", "libcublas.so"] {
        let copies = copies_of(world, name);
        assert!(copies.len() == 1 && copies[0].starts_with("/opt/pack/venv/"), "{copies:?}");
    }
}

#[test]
fn a_new_lock_is_chosen_for_what_is_packed_and_the_next_build_is_the_same() {
    for config in [None, Some("image: {pack: [.venv]}")] {
        let world = with_cuda_venv(World::new(), "12.2");
        config.inspect(|text| world.write("cudapin.yaml", text));
        let flags = if config.is_some() { "" } else { "--pack .venv" };
        pack(&world, flags).ok().prints("CUDA 12.2.1").never("warning");
        check_only_the_venvs_copies(&world);
        let first = std::fs::read(world.path("app.sif")).unwrap();
        pack(&world, &format!("{flags} --locked")).ok();
        assert!(first == std::fs::read(world.path("app.sif")).unwrap());
        let lock = Listing::of(&world.path("app.sif")).text("/opt/cudapin/cudapin.lock");
        assert!(lock.contains("path: ../pack/venv") && !lock.contains(".venv"), "{lock}");
    }

    let world = with_loader(World::with_extras());
    world.linked_to("app", &["libcudnn.so.9"], &[]);
    pack(&world, "--pack app").ok().prints("cudnn");
}

#[test]
fn a_config_without_for_is_told_how_to_keep_what_packing_implied() {
    let world = with_cuda_venv(World::new(), "12.2");
    world.write("cudapin.yaml", "image: {pack: [.venv]}\n");
    pack(&world, "")
        .ok()
        .says("Set `for: [./.venv]` in cudapin.yaml and run `cudapin install` to keep it")
        .never("without these flags");
    let lock = world.read("cudapin.lock");
    world.write("cudapin.yaml", "image: {pack: [.venv]}\nfor: [./.venv]\n");
    world.run("install --no-test").ok();
    assert_eq!(world.read("cudapin.lock"), lock);
    pack(&world, "").ok().never("to keep it");
}

#[test]
fn an_older_lock_gives_only_what_the_environment_lacks() {
    let world = with_cuda_venv(World::with_extras(), "12.4");
    world.run("lock --driver 550 --with nvcc").ok();
    pack(&world, "--pack .venv").ok();
    check_only_the_venvs_copies(&world);
    assert!(!copies_of(&world, "libnvrtc.so").is_empty() && !copies_of(&world, "nvcc").is_empty());
    assert!(world.read("cudapin.lock").contains("libcublas"));

    // The prefix's cudart is a symlink to the venv's, which isn't damage for as long as that is there.
    Listing::of(&world.path("app.sif")).extract("/opt", &world.outside("opt"));
    let inside = "--project ../opt/cudapin --prefix ../opt/cudapin/cuda";
    world.run(&format!("verify {inside}")).ok();
    world.run(&format!("run {inside} -- /bin/sh -c :")).ok();
    std::fs::remove_dir_all(world.outside("opt/pack/venv/lib/python3.11/site-packages/nvidia/cuda_runtime")).unwrap();
    world.run(&format!("verify {inside}")).exits(1).prints("libcudart.so.12");
}

#[test]
fn a_lock_for_another_release_is_refused_and_the_hint_mends_it() {
    let world = with_cuda_venv(World::new(), "12.2");
    world.run("lock --driver 550").ok();
    let refused = pack(&world, "--pack .venv");
    refused.says("and the lock has CUDA 12.4.1").says("Run `cudapin install --for .venv`");
    assert!(refused.code != Some(0) && !world.path("app.sif").exists());
    world.run("install --for .venv --no-test").ok();
    pack(&world, "--pack .venv").ok();
    check_only_the_venvs_copies(&world);
    pack(&world, "").ok().says("The image lacks cudart, cublas").says("Add `--pack .venv`");
}

#[test]
fn runtime_leaves_out_the_tools_and_the_lock_keeps_them() {
    for with in ["nvcc,cudnn", "all"] {
        let world = with_loader(World::with_extras());
        world.run(&format!("lock --driver 550 --with {with}")).ok();
        let before = world.read("cudapin.lock");
        pack(&world, "--runtime").ok().never("redistribute");
        assert!(world.read("cudapin.lock").starts_with(&before));
        let sif = Listing::of(&world.path("app.sif"));
        let is_for_building = |path: &str| ["/bin/", "/include/", "/gcc/"].iter().any(|it| path.contains(it));
        let mut in_prefix = sif.0.keys().filter_map(|path| path.strip_prefix("/opt/cudapin/cuda"));
        assert_eq!(in_prefix.find(|path| is_for_building(path) || path.ends_with(".a")), None);
        let library = if with == "all" { "libnppc.so" } else { "libcudnn.so" };
        assert!(!copies_of(&world, library).is_empty() && !copies_of(&world, "libnvrtc.so").is_empty());

        world.write("../inside/cudapin.lock", sif.text("/opt/cudapin/cudapin.lock"));
        world.run("lock --check --project ../inside").ok();
    }
}

#[test]
fn runtime_keeps_what_a_consumer_compiles_with_while_it_runs() {
    let world = with_loader(World::with_extras());
    pack(&world, "--for burn --with nvcc --runtime").ok().says("Keeping headers, which burn uses when it runs");
    assert!(copies_of(&world, "nvcc").is_empty() && !copies_of(&world, "cuda_runtime.h").is_empty());
}
