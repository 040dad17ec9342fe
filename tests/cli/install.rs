use std::os::unix::fs::MetadataExt;
use std::time::{Duration, SystemTime};

use crate::support::server::Reply;
use crate::support::{INSTALL, INSTALL_OLD, UPGRADE, World, files_under, fingerprint, packages};

#[test]
fn the_whole_output_on_a_gpu_machine() {
    let world = World::with_gpu();
    let ran = world.run_with("DOUBLE_GPUS", "NVIDIA A100:80,NVIDIA A100:80", "install");
    let sizes = regex::Regex::new(r"\d+ KiB|\d\.\de-\d").unwrap();
    let expected = format!(
        "Target: driver 550.54.15 (CUDA 12.4), NVIDIA A100 (sm_80), glibc 2.36, {}
CUDA 12.4.1: the newest in the catalog
  cudart 12.4.127   cublas 12.4.5.8   nvrtc 12.4.127   (_ from conda-forge)
  _ to fetch; about _ and 33 files in .cuda
Installed .cuda, wrote cudapin.lock
Test passed on 2 GPUs: 20 of 20 digits right, largest error _ against the CPU
Next: cudapin run -- ./your-program
",
        packages::ARCH
    );
    assert_eq!(sizes.replace_all(&ran.ok().says("NVIDIA's licence applies").stdout, "_"), expected);
}

#[test]
fn every_source_gives_one_layout() {
    for source in packages::SOURCES {
        let world = World::with_gpu();
        world.run(&format!("install --source {source}")).ok().prints("Test passed");
        for library in ["cudart", "cublas", "cublasLt", "nvrtc", "nvrtc-builtins"] {
            let soname = if library == "nvrtc-builtins" { "12.4" } else { "12" };
            let file = world.path(&format!(".cuda/lib/lib{library}.so.{soname}")).canonicalize().unwrap();
            assert_eq!(world.path(&format!(".cuda/lib64/lib{library}.so")).canonicalize().unwrap(), file);
        }
        assert_eq!(world.read(".cuda/licenses/cublas.txt"), "licence");
        assert!(files_under(&world.path(".cuda")).len() <= 50);
        let written =
            files_under(&world.outside("")).into_iter().filter_map(|name| std::fs::read(world.outside(&name)).ok());
        assert_eq!(written.filter(|bytes| bytes == b"left out").count(), 0, "{source}");
        assert_eq!(world.whole_release(), "12.4.1");
    }
}

#[test]
fn a_dry_run_states_the_cost_and_changes_nothing() {
    let world = World::new();
    let before = fingerprint(&world.outside(""));
    world
        .run("install --driver 550 --dry-run")
        .ok()
        .prints("to fetch; about")
        .prints("files in .cuda")
        .prints("Would install");
    assert!(
        world.run("install --driver 550 --dry-run --json").ok().json()["needs"]["download_bytes"].as_u64().unwrap() > 0
    );
    assert_eq!(fingerprint(&world.outside("")), before);
    assert!(world.server.take_requests().is_empty());
}

#[test]
fn reusing_a_prefix_writes_nothing_and_nothing_goes_to_home_or_tmp() {
    let world = World::with_gpu();
    world.run("install").ok();
    assert!(files_under(&world.outside("home")).is_empty() && files_under(&world.outside("tmp")).is_empty());
    let before = fingerprint(&world.outside(""));
    world.run("install").ok().prints("up to date").prints("Test passed").never("licence");
    assert_eq!(fingerprint(&world.outside("")), before);
}

#[test]
fn the_lock_is_enough_by_itself() {
    let mut world = World::new();
    world.run("lock --driver 550").ok();
    world.set("CUDAPIN_CATALOG", "absent.json").run("install --locked --no-test").ok();
    assert_eq!(world.whole_release(), "12.4.1");
}

#[test]
fn a_failure_leaves_the_old_lock_and_prefix() {
    let world = World::new();
    world.run(INSTALL_OLD).ok();
    let (lock, files) = (world.read("cudapin.lock"), files_under(&world.path("")));
    let mut archive = packages::find("conda-forge", "cublas");
    // Its last bytes are the zip's directory, which unpacking never reads. Only the hash can catch this.
    *archive.bytes.last_mut().unwrap() ^= 1;
    world.server.put(&archive.path(), archive.bytes.clone());
    world.run(UPGRADE).exits(1).says("wrong SHA-256");
    archive.bytes[200] ^= 1;
    world.server.put(&archive.path(), archive.bytes.clone());
    world.run(UPGRADE).exits(1).says("wrong SHA-256");
    world.server.put(&archive.path(), &archive.bytes[..500]);
    world.run(UPGRADE).exits(1).says("wrong size");
    assert_eq!((world.read("cudapin.lock"), files_under(&world.path(""))), (lock, files));
    world.run("cache list").ok().never("cublas 12.4");
    assert_eq!(world.whole_release(), "12.2.1");
}

#[test]
fn a_source_that_cannot_be_reached_names_the_flags() {
    let world = World::new();
    let closed = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let ran = world.run(&format!("{INSTALL} --conda-channel http://{closed}"));
    ran.exits(1).says("can't reach").says("--source wheels,nvidia").says("--conda-channel");
    assert!(files_under(&world.path("")).is_empty());
    world
        .server
        .behave(|request| if request.path.starts_with("/conda-forge") { Reply::status(404) } else { Reply::Normal });
    world.run(INSTALL).exits(1).says("404").says("--source wheels,nvidia");
    world.run(&format!("{INSTALL} --source wheels,nvidia")).ok();
}

#[test]
fn a_folder_that_it_did_not_make_is_never_touched() {
    let world = World::new();
    world.write(".cuda/lib/mine.so", "mine");
    world.run(INSTALL).exits(1).says("cudapin didn't put there");
    world.run("verify --repair").exits(1);
    assert_eq!(files_under(&world.path("")), [".cuda", ".cuda/lib", ".cuda/lib/mine.so"]);
    world.run(&format!("{INSTALL} --prefix a:b")).exits(2).says("LD_LIBRARY_PATH");
}

#[test]
fn an_empty_folder_or_a_link_to_scratch_will_do() {
    let world = World::new();
    std::fs::create_dir(world.path("empty")).unwrap();
    let inode = world.path("empty").metadata().unwrap().ino();
    world.run(&format!("{INSTALL} --prefix empty")).ok().prints("cudapin run --prefix empty --");
    assert_eq!(world.path("empty").metadata().unwrap().ino(), inode);
    std::os::unix::fs::symlink("../scratch/me/cuda", world.path(".cuda")).unwrap();
    world.run(INSTALL).ok();
    assert!(world.path(".cuda").is_symlink() && world.outside("scratch/me/cuda/lib/libcudart.so").exists());
}

#[test]
fn the_prefix_can_be_moved_and_outlives_the_cache_however_links_behave() {
    for links in ["work", "refuse", "symlink"] {
        let world = World::with_gpu();
        world.run_with("MACHINE_LINKS", links, "install").ok();
        std::fs::remove_dir_all(world.outside("cache")).unwrap();
        std::fs::rename(world.path(".cuda"), world.outside("moved")).unwrap();
        world.run("verify --prefix ../moved").ok();
        world.run("test --prefix ../moved").ok().prints("/moved/generations/");
    }
}

#[test]
fn files_from_an_old_cache_get_todays_time_with_no_download() {
    let world = World::new();
    world.run(INSTALL).ok();
    let long_ago = SystemTime::now() - Duration::from_secs(90 * 86_400);
    let cached = files_under(&world.outside("cache/v1/store"));
    assert!(cached.iter().any(|name| name.contains("libcudart")), "there is nothing to age: {cached:?}");
    for name in cached {
        let times = std::fs::FileTimes::new().set_modified(long_ago).set_accessed(long_ago);
        std::fs::File::open(world.outside("cache/v1/store").join(name)).unwrap().set_times(times).unwrap();
    }
    world.run("install --no-test --offline --prefix second").ok().prints("All cached");
    assert!(world.path("second/lib/libcudart.so").exists());
    for name in files_under(&world.path("second")) {
        let metadata = world.path("second").join(&name).metadata().unwrap();
        assert!(
            metadata.modified().unwrap().min(metadata.accessed().unwrap()) > long_ago + Duration::from_secs(86_400),
            "{name}"
        );
    }
}

#[test]
fn a_machine_that_cannot_run_the_lock_still_installs_it() {
    let mut world = World::with_gpu();
    world.run("lock --driver 550 --gpu a100").ok();
    for (cuda, driver, why) in [("11080", "520.61.05", "needs driver 525.60.13"), ("12020", "535.54.03", "error 222")] {
        world.set("DOUBLE_CUDA", cuda).set("DOUBLE_DRIVER", driver);
        world.run("install").ok().says("GPU stages are left out").says(why).prints("Passed: load, compile");
        world.run("install --require-gpu").exits(1).says(why);
        world.run("test").exits(1).says(why);
    }
}

#[test]
fn a_machine_whose_glibc_is_too_old_installs_without_testing() {
    let mut world = World::new();
    world.set("MACHINE_GLIBC", "2.12");
    world.run("install --driver 550 --glibc 2.28").ok().says("Not tested: cudart needs glibc 2.17");
    world.run("test").exits(1).says("needs glibc 2.17");
}

#[test]
fn a_prefix_from_a_newer_cudapin_is_left_alone() {
    let world = World::new();
    world.run(INSTALL).ok();
    world.write(".cuda/current/manifest.json", "{\"version\": 2}");
    for command in [INSTALL, "verify --repair", "run -- x"] {
        world.run(command).exits(2).says("newer than this cudapin");
    }
}

#[test]
fn two_architectures_do_not_fight_over_one_prefix() {
    let world = World::new();
    let other = if packages::ARCH == "x86_64" { "aarch64" } else { "x86_64" };
    let mut catalog: serde_json::Value = serde_json::from_str(&world.read("../catalog.json")).unwrap();
    let records = catalog["releases"][1]["packages"].as_array_mut().unwrap();
    for mut record in records.clone().into_iter().filter(|record| record["source"] == "wheels") {
        record["arch"] = other.into();
        records.push(record);
    }
    world.write("../catalog.json", catalog.to_string());
    world.run(&format!("install --driver 550 --arch {other}")).ok().says("Not tested: the libraries are for");
    world.run("run -- /bin/true").exits(1).says(&format!("is for {other}"));
    world.write("cudapin.yaml", "targets: [{driver: 550, arch: x86_64}, {driver: 550, arch: aarch64}]");
    world.run("install").exits(1).says("CUDAPIN_PREFIX");
    world.run("install --prefix mine").ok();
}
