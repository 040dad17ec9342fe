use crate::components::{has, locked};
use crate::doctor::codes;
use crate::support::{Run, World};

pub const INSTALL_FORWARD: &str = "install --driver 535.183.01 --gpu a100 --compat forward";

pub fn on_driver(world: &mut World, driver: &str, cuda: &str) {
    world.add_driver();
    world.set("DOUBLE_DRIVER", driver).set("DOUBLE_CUDA", cuda);
}

#[test]
fn it_is_opt_in_and_pinned() {
    assert_eq!(locked("--driver 535 --gpu a100").len(), 3);
    let newest = locked("--driver 535 --gpu a100 --compat forward --for candle");
    ["cudart 13.2", "compat 595."].iter().for_each(|line| has(&newest, line));
    ["cudart 12.9", "compat 575."]
        .iter()
        .for_each(|line| has(&locked("--driver 535 --gpu v100 --compat forward"), line));
    has(&locked("--driver 470 --gpu a100 --compat forward --cuda 12.4"), "compat 550.");
    assert!(!locked("--driver 550 --gpu a100 --compat forward --cuda 12.4").concat().contains("compat"));

    let world = World::bare();
    world.run("lock --driver 550 --gpu a100 --cuda 13 --glibc 2.28 --arch x86_64").exits(1).says("--compat forward");
    world.write("cudapin.yaml", "compat: Forward\ntargets: [{driver: 550, gpus: [a100], glibc: 2.28, arch: x86_64}]");
    assert_eq!(world.run("lock --json").ok().json()["compatibility"], "forward");
    world.run("lock --check --compat none").exits(1).says("compat changed");
    world.run("lock --compat none").ok().prints("CUDA 12.4.1");
}

#[test]
fn geforce_cards_and_unsupported_branches_are_refused() {
    let world = World::bare();
    for gpu in ["rtx4090", "gtx1080", "titan-v"] {
        world
            .run(&format!("lock --driver 535 --gpu {gpu} --compat forward"))
            .exits(1)
            .says("data-centre GPUs")
            .says("--compat none");
    }
    world
        .run("lock --driver 545.23.08 --gpu a100 --compat forward")
        .exits(1)
        .says("The branches that have one: 470, 525, 535");
    world.run("lock --driver 535 --gpu sm_80 --compat forward").ok().says("needs a data-centre GPU");
}

#[test]
fn it_is_used_only_on_an_older_driver_where_it_starts() {
    let mut world = World::with_extras();
    world.run(INSTALL_FORWARD).ok().prints("CUDA 12.4.1").prints("compat 550.54.15");
    world.write("env.sh", world.run("env").stdout);
    let uses_it = |world: &World| {
        let shell = |command: &mut std::process::Command| {
            command.args(["-c", "echo \"$LD_LIBRARY_PATH\""]).ran().ok().stdout.contains("/compat:")
        };
        let saved = world.program("/bin/sh").args(["-c", ". ./env.sh; . ./env.sh; echo \"$LD_LIBRARY_PATH\""]).ran();
        let answer = shell(&mut world.command("run -- /bin/sh"));
        assert_eq!(saved.ok().stdout.matches("/compat:").count(), usize::from(answer));
        answer
    };
    assert!(!uses_it(&world));

    on_driver(&mut world, "535.183.01", "12020");
    assert!(uses_it(&world));
    world.run("test").ok().prints("the driver loaded PTX from NVRTC 12.4").prints("compat/libcuda.so.550.54.15");
    assert_eq!(codes(&world.run("doctor --json")), "");
    world.run("env --format dotenv").ok().prints("/compat:").says("fits only machines with this one's driver");

    assert!(!uses_it(world.set("DOUBLE_FAULT", "forward=804")));
    world.run("run -- /bin/true").ok().says("didn't start (error 804)");
    world.run("test").exits(1).says("error 804");
    assert_eq!(codes(&world.run("doctor --json")), "error:forward-failed");

    for (driver, cuda) in [("550.54.15", "12040"), ("580.65.06", "13000")] {
        on_driver(world.unset("DOUBLE_FAULT"), driver, cuda);
        assert!(!uses_it(&world));
        world.run("test").ok().never("compat/");
    }
}

#[test]
fn no_visible_gpu_is_not_a_failure_of_forward_compatibility() {
    let mut world = World::with_extras();
    on_driver(&mut world, "535.183.01", "12020");
    world.set("CUDA_VISIBLE_DEVICES", "").run(INSTALL_FORWARD).ok().prints("Not tested on a GPU");
    assert_eq!(world.run("test --json").exits(3).json()["verdict"], "no-gpu");
    world.run("run -- /bin/true").ok().never("warning");
    assert_eq!(codes(&world.run("doctor --json")), "error:devices-hidden");

    // It is a failure when the machine's own libcuda does see the GPU.
    world.unset("CUDA_VISIBLE_DEVICES").set("DOUBLE_FAULT", "forward=100");
    world.run("test").exits(1).says("forward-compatibility driver didn't start (error 100)");
}

#[test]
fn doctor_counts_on_it_only_for_a_data_centre_gpu() {
    let world = World::with_extras();
    world.run(INSTALL_FORWARD).ok();
    crate::doctor_python::Venv(&world, "venv").torch();
    let doctor = |gpu: &str| world.run(&format!("doctor venv --driver 535.183.01 --gpu {gpu}"));
    doctor("a100").prints("under forward compatibility");
    doctor("rtx3090").prints("minor compatibility").never("under forward compatibility");
}
