use crate::support::{BINARY, Run, World};

#[test]
fn the_file_locks_as_the_flags_do() {
    for flags in [
        "--driver 570.10 --gpu a100 --gpu 8.6 --glibc 2.30 --cuda >=12.2,<12.5 --without nvrtc --source wheels --prefer smallest",
        "--target node.txt",
        "--target node.txt --glibc 2.17",
    ] {
        let (by_flags, by_file) = (World::bare(), World::bare());
        for world in [&by_flags, &by_file] {
            world.write("node.txt", "name, driver_version\nTesla V100-PCIE-16GB, 535.183.01");
        }
        by_flags.run(&format!("lock {flags}")).ok();
        by_file.run(&format!("init {flags}")).ok();
        by_file.run("lock").ok();
        assert_eq!(by_file.read("cudapin.lock"), by_flags.read("cudapin.lock"), "{flags}");
    }
}

#[test]
fn it_keeps_a_locks_settings_and_an_existing_file() {
    let world = World::bare();
    world.run("lock --driver 550 --gpu t4 --without cublas").ok();
    world.run("init").ok();
    world.run("lock --check").ok();
    world.run("init --cuda 11").exits(1).says("--force");
    assert!(world.read("cudapin.yaml").contains("# cuda:"));
}

#[test]
fn an_awkward_prefix_stays_text() {
    let (world, prefix) = (World::new(), "my \"cuda\" #1\nwith");
    world.command("init --driver 550 --prefix").arg(prefix).ran().ok();
    world.run("install --no-test").ok();
    assert!(world.path(prefix).join("lib/libcudart.so").exists());
}

#[test]
fn a_target_from_standard_input_is_written_out() {
    for command in ["/bin/cat node.txt | $0 init --target -", "$0 init --target /dev/stdin < node.txt"] {
        let world = World::bare();
        world.write("node.txt", "name, driver_version\nTesla V100-PCIE-16GB, 535.183.01");
        world.program("/bin/sh").args(["-c", command, BINARY]).ran().ok();
        assert_eq!(world.run("lock --json").ok().json()["targets"][0]["driver"], "535.183.01", "{command}");
    }
}
