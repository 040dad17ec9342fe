use serde_json::json;

use crate::support::{Ran, Run, World};

/// Locks against the built-in catalog, in a new project.
fn lock(flags: &str) -> Ran {
    let arch = if flags.contains("--arch") { "" } else { "--arch x86_64" };
    World::bare().run(&format!("lock {arch} {flags}"))
}

#[test]
fn an_old_driver_gets_its_own_release_and_only_three_components() {
    let locked = lock("--driver 11.7 --json").ok().json();
    assert_eq!([&locked["cuda"], &locked["compatibility"]], ["11.7.1", "native"]);
    let packages = locked["packages"].as_array().unwrap().iter();
    let versions: Vec<_> =
        packages.map(|package| json!([package["component"], package["version"], package["source"]])).collect();
    let expected =
        json!([["cudart", "11.7.99", "wheels"], ["cublas", "11.10.3.66", "wheels"], ["nvrtc", "11.7.99", "wheels"]]);
    assert_eq!(json!(versions), expected);
}

#[test]
fn the_sbom_keeps_a_wheels_post_release() {
    let world = World::new();
    let catalog = world.read("../catalog.json").replace("12.4.127-py3", "12.4.127.post1-py3");
    world.write("../catalog.json", catalog);
    world.run("lock --driver 550 --source wheels").ok();
    world.run("sbom").ok().prints("pkg:pypi/nvidia-cuda-nvrtc-cu12@12.4.127.post1?");
}

#[test]
fn the_constraint_that_decided_is_named() {
    lock("--driver 550.54.15 --gpu a100")
        .ok()
        .prints("CUDA 12.4.1: the newest that driver 550.54.15 (CUDA 12.4) runs natively");
    lock("--driver 580 --gpu v100").ok().prints("CUDA 12.9.").prints("the newest that supports V100 (sm_70)");
    lock("--driver 570 --glibc 2.17").ok().prints("CUDA 12.6.3: the newest that loads on glibc 2.17");
    lock("--driver 580 --cuda 12.4").ok().prints("CUDA 12.4.1: the newest that matches cuda 12.4");
    lock("--driver 12.7").ok().prints("CUDA 12.6.3");
}

#[test]
fn a_newer_minor_is_taken_only_when_nothing_is_native() {
    lock("--driver 580 --gpu h100").ok().prints("CUDA 13.0.").never("222");
    let minor = lock("--driver 580 --cuda 13.2 --json");
    assert_eq!(minor.ok().says("error 222").json()["compatibility"], "minor");
    lock("--driver 450.80.02").ok().prints("CUDA 11.8.0").says("error 222");
    lock("--driver 450.57").exits(1).says("needs driver 450.80.02 or later");
    lock("--driver 525.60.11 --cuda 12.1").exits(1).says("525.60.13");
}

#[test]
fn a_new_gpu_needs_a_new_release() {
    // Older releases are smaller, so only the GPU keeps them from being chosen.
    let smallest = lock("--driver 575 --gpu rtx5080 --prefer smallest --json").ok().json();
    let release = smallest["cuda"].as_str().unwrap();
    assert!(release.starts_with("12.8.") || release.starts_with("12.9."), "{release}");
    lock("--driver 570 --gpu rtx5080 --cuda 12.4").exits(1).says("whose first CUDA is 12.8").says("--cuda 12.8");
}

#[test]
fn an_old_glibc_gets_files_that_load_or_the_offer_of_an_image() {
    lock("--driver 570 --glibc 2.27 --cuda 12.8.1").ok().prints("from wheels");
    lock("--driver 570 --glibc 2.28 --cuda 12.8.1").ok().prints("from conda-forge");
    lock("--driver 570 --glibc 2.17 --gpu b200").exits(1).says("needs glibc 2.27 for cublas, not 2.17").says("image");
}

#[test]
fn one_lock_serves_every_target() {
    let world = World::bare();
    world.write("old.txt", "name, driver_version\nTesla P100-PCIE-16GB, 535.183.01\n");
    world.write("new.yaml", "driver: 580.65.06\ngpus: [gh200]\narch: aarch64\n");
    let locked = world.run("lock --target old.txt --target new.yaml --json").ok().json();
    assert_eq!(locked["cuda"], "12.2.2");
    assert!(
        ["sm_60", "6.0"].iter().any(|gpu| world.read("cudapin.lock").contains(gpu))
            && world.read("cudapin.lock").contains("'9.0'")
    );
    lock("--driver 580 --gpu k80 --gpu b200").exits(1).says("init --split");
}

#[test]
fn jetson_takes_its_own_builds_before_cuda_13() {
    lock("--arch aarch64 --driver 12.6 --gpu orin --json").ok().prints("libcublas-linux-aarch64-12.6");
    lock("--arch aarch64 --driver 12.6 --gpu gh200 --source nvidia --json").ok().prints("libcublas-linux-sbsa-12.6");
    lock("--arch aarch64 --driver 13.0 --gpu thor").ok().prints("from wheels");
}

#[test]
fn with_no_driver_it_does_not_guess() {
    lock("").exits(1).says("--driver").says("--target").says("--cuda");
    assert_eq!(lock("--cuda 12.4 --json").ok().says("unchecked").json()["compatibility"], "unchecked");
}

#[test]
fn what_is_newer_than_the_catalog_gets_an_answer_and_a_note() {
    lock("--driver 700.10").ok().prints("the newest in the catalog").says("newer than the catalog");
    lock("--driver 14.1 --gpu sm_130").ok().says("sm_130 is newer than the catalog");
    lock("--driver 595 --cuda 13.2.1").ok().says("NVFP4");
}

#[test]
fn the_smallest_is_no_larger_than_any_that_fits() {
    let world = World::bare();
    let chosen = world.run("lock --driver 570 --gpu a100 --prefer smallest --explain --json").ok().json();
    let native = chosen["releases"].as_array().unwrap().iter().filter(|release| release["compatibility"] == "native");
    assert_eq!(native.min_by_key(|release| release["size"].as_u64()).unwrap()["cuda"], chosen["cuda"]);
}

#[test]
fn slips_get_the_place_and_a_suggestion() {
    lock("--driver 550 --gpu h1000").exits(2).says("--gpu").says("did you mean `H100`");
    lock("--driver 550 --with cublass").exits(2).says("--with").says("did you mean `cublas`");
    lock("--driver 550 --source conda").exits(2).says("did you mean `conda-forge`");
    lock("--driver 124").exits(2).says("--driver").says("did you mean `12.4`");
    lock("--cuda cu118").exits(2).says("did you mean `11.8`");
    lock("--cuda 12.7").exits(1).says("--cuda: ").says("Did you mean 12.6.3 or 12.8.0?");
    lock("--driver 550 --glibc 228").exits(2).says("like 2.28");
    lock("--driver 550 --with nvrtc --without nvrtc").exits(2).says("both");
    lock("--driver 11.5 --source wheels --cuda 11.5").exits(1).says("--source conda-forge,wheels,nvidia");
}

#[test]
fn the_same_inputs_give_the_same_bytes_with_nothing_of_the_machine() {
    let (first, second) = (World::bare(), World::bare());
    first.run("lock --driver 550 --gpu a100 --gpu t4").ok();
    second.run("lock --gpu T4,A100,a100 --driver 550").ok();
    assert_eq!(first.read("cudapin.lock"), second.read("cudapin.lock"));
    assert!(!first.read("cudapin.lock").contains("://") && !first.read("cudapin.lock").contains(" /"));
    assert!(first.server.take_requests().is_empty());
}

#[test]
fn a_changed_request_keeps_the_release_until_an_upgrade() {
    let world = World::bare();
    world.run("lock --driver 535 --gpu a100").ok().prints("CUDA 12.2.2");
    let before = world.read("cudapin.lock");
    world.run("lock --check").ok();
    world.run("lock --check --driver 550").exits(1).says("out of date").says("targets");
    world.run("install --locked --without nvrtc").exits(1).says("components");
    assert_eq!(world.read("cudapin.lock"), before);
    world.run("lock --driver 550").ok().prints("CUDA 12.2.2: kept from the lock").prints("A100");
    world.run("lock --upgrade").ok().prints("CUDA 12.4.1");
    world.run("lock --driver 535").ok().prints("CUDA 12.2.2");
    World::bare().run("lock --check").exits(1).says("there is no cudapin.lock");
}

#[test]
fn a_probed_target_is_probed_again_only_by_an_upgrade() {
    let mut world = World::with_gpu();
    world
        .command("lock")
        .env("DOUBLE_CUDA", "12020")
        .env("DOUBLE_DRIVER", "535.54.03")
        .ran()
        .ok()
        .prints("CUDA 12.2.1");
    world.run("lock").ok().prints("CUDA 12.2.1").prints("up to date");
    world.run("lock --upgrade").ok().prints("CUDA 12.4.1");
    world.unset("LD_LIBRARY_PATH").run("lock --upgrade").ok().prints("550.54.15").says("targets are kept");
}

#[test]
fn an_assumed_glibc_is_printed_recorded_and_reused() {
    let world = World::bare();
    world.write("cudapin.yaml", "targets: [{driver: 570, arch: x86_64}]");
    world
        .run_with("MACHINE_GLIBC", "2.17", "lock")
        .ok()
        .prints("glibc 2.17")
        .prints("glibc assumed")
        .prints("CUDA 12.6.3");
    world.run("lock --check").ok().prints("glibc 2.17");
    world.run("lock --upgrade").ok().prints("glibc 2.36").prints("CUDA 12.8");
}

#[test]
fn a_lock_that_cannot_be_read_is_never_replaced() {
    let world = World::bare();
    world.run("lock --driver 550").ok();
    let good = world.read("cudapin.lock");
    let cut = good[..good.rfind("  size").unwrap()].to_owned();
    for (text, said) in [
        (good.replace("version: 1\n", "version: 3\nnovelty: 1\n"), "newer than this cudapin"),
        (cut, "missing field `size`"),
        (format!("<<<<<<< HEAD\n{good}"), "merge conflict"),
        (good.replace("file: ", "file: ../"), "isn't a plain file name"),
    ] {
        world.write("cudapin.lock", &text);
        world.run("lock --upgrade --driver 550").exits(2).says(said);
        assert_eq!(world.read("cudapin.lock"), text);
    }
    world.write("cudapin.lock", format!("\u{feff}{}", good.replace('\n', "\r\n")));
    world.run("lock --check").ok();
}

#[test]
fn the_project_is_found_upward() {
    let world = World::bare();
    world.run("lock --driver 550").ok();
    world.write("src/deep/file", "");
    world.command("lock --check").current_dir(world.path("src/deep")).ran().ok();
    world.command("lock --check --project project").current_dir(world.outside("")).ran().ok();
    world.run("lock --project absent").exits(2).says("doesn't exist");
}

#[test]
fn an_upgrade_keeps_what_flags_added_to_a_probe() {
    let world = World::with_gpu();
    world.run("lock --gpu v100 --glibc 2.17").ok();
    world
        .run_with("DOUBLE_DRIVER", "550.90.07", "lock --upgrade")
        .ok()
        .prints("550.90.07 (CUDA 12.4), V100 (sm_70), glibc 2.17");
}

#[test]
fn a_jetson_implies_its_architecture() {
    World::bare().run("lock --driver 12.6 --gpu orin --json").ok().prints("libcublas-linux-aarch64");
}

#[test]
fn a_target_that_cannot_exist_is_pointed_out() {
    lock("--driver 550 --gpu rtx5090").ok().says("doesn't support it");
    lock("--driver 580 --gpu k80").ok().says("last driver for K80 (sm_37) is 470");
    lock("--driver 470 --gpu k80").ok().never("Check the target");
    let world = World::bare();
    world.write("cudapin.yaml", "targets: [{driver: 550, cuda: 13.0}]");
    world.run("lock").ok().says("runs only 12.4 by itself");
    World::bare().run("lock --driver 550 --gpu gh200 --json").ok().prints("aarch64").never("x86_64");
}

#[test]
fn one_glibc_is_named_for_the_nearest_native_release() {
    lock("--driver 550 --glibc 2.12").exits(1).says("The nearest, 12.4.1, needs glibc 2.17 for cudart, not 2.12\n");
}

#[test]
fn slips_that_would_pass_for_another_machine() {
    let world = World::bare();
    world.run("lock --driver 550 --gpu a10O").exits(2).says("did you mean `a100`");
    world.run("lock --driver 12.44").exits(2).says("isn't a driver version");
    world.run("lock --driver 550 --glibc 2.82").ok().says("no glibc 2.82");
}

#[test]
fn what_a_later_cudapin_learns_doesnt_outdate_a_lock() {
    let world = World::bare();
    world.write("cudapin.yaml", "targets: [{driver: 580, gpus: [{name: NVIDIA H100}]}]");
    world.run("lock --cuda 12.4").ok().says("goes back to cudapin.yaml");
    let older = world.read("cudapin.lock").replace("cuda: '13.0'", "cuda: '12.9'").replace("'9.0'", "null");
    assert!(older.contains("'12.9'") && older.contains("capability: null"));
    world.write("cudapin.lock", &older);
    world.run("lock --cuda 12.4 --check").ok();
    world.run("lock --upgrade").ok().prints("CUDA 13.0").prints("sm_90");
}

#[test]
fn stating_what_was_assumed_is_recorded() {
    let world = World::bare();
    let glibc = world.run("lock --driver 550 --json").ok().json()["targets"][0]["glibc"].as_str().unwrap().to_owned();
    assert!(world.read("cudapin.lock").contains("glibc_assumed"));
    world.run(&format!("lock --glibc {glibc}")).ok().never("Locking again");
    assert!(!world.read("cudapin.lock").contains("glibc_assumed"));
}

#[test]
fn a_target_with_no_driver_is_named_beside_one_that_has() {
    let world = World::bare();
    world.write("cudapin.yaml", "targets: [{driver: 550}, {gpus: [t4]}]");
    world.run("lock").ok().says("A target names no driver").says("T4");
}

#[test]
fn gpus_with_no_release_in_common_are_both_named() {
    lock("--driver 580 --gpu k80 --gpu a100 --gpu b200")
        .exits(1)
        .says("both K80 (sm_37), whose last CUDA is 11.8, and B200 (sm_100), whose first CUDA is 12.8")
        .says("For K80 (sm_37) alone, CUDA 11.8.0 fits")
        .says("cudapin init --split");
}

#[test]
fn a_gpu_that_conflicts_with_a_driver_or_a_glibc_is_named_with_it() {
    let world = World::bare();
    world.write("cudapin.yaml", "targets: [{driver: 470, gpus: [v100]}, {driver: 580, gpus: [b200]}]");
    world.run("lock --arch x86_64").exits(1).says("not driver 470").says("doesn't support B200");
    World::bare()
        .run("lock --arch x86_64 --driver 570 --glibc 2.17 --gpu b200")
        .exits(1)
        .says("glibc 2.27")
        .says("B200");
}

#[test]
fn a_lock_above_the_working_folder_is_named() {
    let world = World::bare();
    world.run("lock --driver 550 --cuda 12.2").ok().never("Using");
    world.write("src/file", "");
    let path = world.path("cudapin.lock").display().to_string();
    let run = |line: &str| world.command(line).current_dir(world.path("src")).ran();
    run("lock").ok().says(&format!("Using {path}"));
    run("lock --check --with curand").exits(1).says(&format!("{path} is out of date"));
    run("lock --gpu b200 --json").exits(1).prints(&format!("The lock in use is {path}"));
}

#[test]
fn a_lock_in_the_home_folder_isnt_changed_from_inside_a_repository() {
    let mut world = World::bare();
    world.set("HOME", world.path(""));
    world.run("lock --driver 550").ok();
    let original = world.read("cudapin.lock");
    for file in ["app/.git/HEAD", "app/src/main.c", "notes/file"] {
        world.write(file, "");
    }
    let run = |folder: &str, line: &str| world.command(line).current_dir(world.path(folder)).ran();
    run("app/src", "lock").ok();
    let own_lock = format!("--project {}", world.path("app").display());
    for command in ["lock", "install", "fetch --to saved", "image -o app.sif"] {
        run("app/src", &format!("{command} --with curand")).exits(2).says("in your home folder").says(&own_lock);
    }
    run("app/src", "image -o app.sif").exits(2).says(&own_lock);
    run("app/src", &format!("lock --driver 535 {own_lock}")).ok();
    run("app/src", "lock --with curand").ok().prints("CUDA 12.2.2");
    assert_eq!(world.read("cudapin.lock"), original);
    run("notes", "lock --with curand").ok().prints("CUDA 12.4.1");
}

#[test]
fn a_lock_that_would_be_too_large_to_read_isnt_written() {
    let world = World::bare();
    let nodes: Vec<String> = (0..3000).map(|number| format!("gpu/{}{number}", "n".repeat(200))).collect();
    world.write("cluster.yaml", format!("version: 1\ntargets: [{{driver: 550, nodes: [{}]}}]", nodes.join(", ")));
    world.run("lock --target cluster.yaml").exits(2).says("its limit is 512 KiB");
    assert!(!world.path("cudapin.lock").exists());
}
