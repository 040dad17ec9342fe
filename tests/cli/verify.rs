use serde_json::json;

use crate::support::{INSTALL, World, files_under};

const CUDART: &str = ".cuda/lib/libcudart.so.12.4.127";

/// Changes one byte in place, so that every hard link to the file is changed too.
fn corrupt(world: &World, name: &str) {
    let mut bytes = std::fs::read(world.path(name)).unwrap();
    bytes[1000] ^= 1;
    world.write(name, bytes);
}

#[test]
fn each_fault_is_named_and_mended_and_nothing_is_lost() {
    let world = World::new();
    world.run(INSTALL).ok();
    corrupt(&world, CUDART);
    for name in ["lib/libcublas.so.12.4.5.8", "lib/libnvrtc.so", "lib64"] {
        std::fs::remove_file(world.path(".cuda").join(name)).unwrap();
    }
    world.write(".cuda/lib/libmine.so", "mine");
    world.write(".cuda/notes.txt", "notes");
    let expected = json!([
        {"path": "lib/libcublas.so.12.4.5.8", "problem": "missing"},
        {"path": "lib/libcudart.so.12.4.127", "problem": "changed"},
        {"path": "lib/libmine.so", "problem": "extra"},
        {"path": "lib/libnvrtc.so", "problem": "missing"},
        {"path": "lib64", "problem": "missing"},
        {"path": "notes.txt", "problem": "extra"},
    ]);
    assert_eq!(world.run("verify --json").exits(1).says("--repair").json()["findings"], expected);
    world.run("verify --repair").ok().prints("Repaired");
    assert_eq!(world.whole_release(), "12.4.1");
    assert_eq!([world.read(".cuda/set-aside/libmine.so"), world.read(".cuda/set-aside/notes.txt")], ["mine", "notes"]);
}

#[test]
fn damage_to_the_store_is_mended_too() {
    let world = World::new();
    world.run(INSTALL).ok();
    let stored =
        files_under(&world.outside("cache")).into_iter().find(|name| name.ends_with("libcudart.so.12.4.127")).unwrap();
    let stored = format!("../cache/{stored}");
    let good = std::fs::read(world.path(&stored)).unwrap();
    corrupt(&world, &stored);
    // Where the filesystem has reflinks, the prefix has its own copy.
    if std::fs::read(world.path(CUDART)).unwrap() == good {
        corrupt(&world, CUDART);
    }
    world.run("install --no-test --offline --prefix second").exits(1).says("1 archive missing");
    world.run("verify --repair --offline").exits(1).says("1 archive missing");
    world.server.take_requests();
    world.run("verify --repair").ok();
    assert_eq!(world.server.take_requests().len(), 1);
    assert_eq!(
        [std::fs::read(world.path(&stored)).unwrap(), std::fs::read(world.path(CUDART)).unwrap()],
        [good.clone(), good]
    );
}

#[test]
fn a_scratch_purge_is_mended_by_repair_or_by_install() {
    for (mend, links_too) in [
        ("verify --repair", false),
        ("install --no-test", false),
        ("verify --repair", true),
        ("install --no-test", true),
    ] {
        let world = World::new();
        world.run(INSTALL).ok();
        // A purge takes regular files, perhaps links, and leaves folders.
        for root in [world.path(".cuda"), world.outside("cache")] {
            let paths = files_under(&root).into_iter().map(|name| root.join(name));
            paths
                .filter(|path| if path.is_symlink() { links_too } else { path.is_file() })
                .for_each(|path| std::fs::remove_file(path).unwrap());
        }
        world.run("verify").exits(1).prints("missing");
        world.run(mend).ok();
        assert_eq!(world.whole_release(), "12.4.1");
    }
}

#[test]
fn a_program_that_has_lost_its_mode_is_mended() {
    let world = World::with_extras();
    world.run("install --no-test --driver 550 --with nvcc").ok();
    let mode = |mode| std::os::unix::fs::PermissionsExt::from_mode(mode);
    std::fs::set_permissions(world.path(".cuda/bin/nvcc"), mode(0o444)).unwrap();
    world.run("verify").exits(1).prints("bin/nvcc");
    world.run("verify --repair").ok();
    world.run("run -- nvcc --version").ok();
}

#[test]
fn a_prefix_with_a_later_component_is_left_alone() {
    let world = World::new();
    world.run("install --no-test --driver 550").ok();
    let manifest = world.read(".cuda/current/manifest.json").replace("\"cublas\"", "\"cufuture\"");
    world.write(".cuda/current/manifest.json", &manifest);
    world.run("verify --repair").exits(2).says("only a newer cudapin");
    assert_eq!(world.read(".cuda/current/manifest.json"), manifest);
}
