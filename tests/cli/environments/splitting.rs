//! `init --split`, and the messages that offer it.

use serde_json::{Value, json};

use crate::support::{Ran, World};

const CLUSTER: &str = "targets:
  - {driver: 470.256.02, gpus: [k80], glibc: 2.28, arch: x86_64, nodes: [old/k1]}
  - {driver: 550.54.15, gpus: [a100], glibc: 2.28, arch: x86_64, nodes: [gpu/a1]}
  - {driver: 550.90.07, gpus: [h100], glibc: 2.28, arch: x86_64, nodes: [gpu/h1]}
  - {driver: 580.65.06, gpus: [b200], glibc: 2.28, arch: x86_64, nodes: [new/b1]}
";

/// Each environment's name and series, after checking that it runs natively.
fn releases(world: &World) -> Vec<String> {
    let lock = world.run("lock --json").ok().json();
    let describe = |(name, locked): (&String, &Value)| {
        assert_eq!(locked["compatibility"], "native");
        format!("{name} {}", locked["cuda"].as_str().unwrap().rsplit_once('.').unwrap().0)
    };
    let mut found: Vec<_> = lock["environments"].as_object().unwrap().iter().map(describe).collect();
    found.sort();
    found
}

fn follow_offer(world: &World, ran: &Ran) {
    let flags = ran.stderr.split("`cudapin init --split").nth(1).unwrap().split('`').next().unwrap();
    world.run(&format!("init --split {flags}")).ok();
}

#[test]
fn a_conflict_names_its_targets_and_the_offer_works() {
    let world = World::bare();
    world.write("cluster.yaml", CLUSTER);
    follow_offer(&world, world.run("lock --target cluster.yaml").exits(1).says("old/k1").says("new/b1"));
    assert_eq!(releases(&world), ["a100-h100 12.4", "b200 13.0", "k80 11.4"]);
    let status = world.run("status --json").ok().json();
    let nodes = status["nodes"].as_array().unwrap().iter().map(|node| json!([node["nodes"][0], node["environment"]]));
    assert_eq!(
        nodes.collect::<Value>(),
        json!([["old/k1", "k80"], ["gpu/a1", "a100-h100"], ["gpu/h1", "a100-h100"], ["new/b1", "b200"]])
    );
}

#[test]
fn minor_compatibility_offers_it_and_the_file_keeps_what_it_had() {
    let world = World::bare();
    let config = "# Ours\r\nwith: [curand]\r\ntargets: [{driver: 535, gpus: [a100]}, {driver: 580, gpus: [b200]}]";
    world.write("cudapin.yaml", config);
    follow_offer(&world, world.run("lock").ok().says("CUDA 12.2.2 for A100").says("for B200"));
    let split = world.read("cudapin.yaml");
    assert!(split.starts_with(config) && split.matches('\n').count() == split.matches("\r\n").count(), "{split}");
    assert_eq!(releases(&world), ["a100 12.2", "b200 13.0"]);
    assert_eq!(world.read("cudapin.lock").matches("- curand").count(), 2);
    world.run("init --split").exits(1).says("already has environments");
}

#[test]
fn gpus_that_clash_in_one_target_are_separated() {
    let world = World::bare();
    world.run("init --split --driver 580 --gpu k80 --gpu b200 --with curand").ok();
    assert_eq!(releases(&world), ["b200 13.0", "k80 11.8"]);
    assert!(world.read("cudapin.yaml").contains("\nwith: [curand]\n"));
}

#[test]
fn names_stay_distinct() {
    for (targets, expected) in [
        ("[{driver: 535, gpus: a100}, {driver: 550, gpus: a100}]", ["a100-535 12.2", "a100-550 12.4"]),
        ("[{driver: 535}, {driver: 550}]", ["cuda-12.2 12.2", "cuda-12.4 12.4"]),
    ] {
        let world = World::bare();
        world.write("nodes.yaml", format!("targets: {targets}"));
        world.run("init --split --target nodes.yaml").ok();
        assert_eq!(releases(&world), expected);
    }
}

#[test]
fn nothing_is_written_or_offered_when_it_wouldnt_help() {
    let world = World::bare();
    world.run("init --split").exits(1).says("probe --slurm");
    world.write("cluster.yaml", CLUSTER);
    world.run("init --split --target cluster.yaml --cuda 12").exits(1).says("old/k1");
    assert!(!world.path("cudapin.yaml").exists());
    world.run("lock --target cluster.yaml --cuda 12").exits(1).never("--split");
}

#[test]
fn it_doesnt_merge_environments_that_only_the_lock_describes() {
    let world = World::bare();
    world.write("cudapin.yaml", "targets: [{driver: 550, gpus: [a100]}]\nenvironments: {a: , b: {with: curand}}");
    world.run("lock").ok();
    std::fs::remove_file(world.path("cudapin.yaml")).unwrap();
    world.run("init --split").exits(2).says("without --split");
    world.run("init").ok();
    world.run("lock --check").ok();
}

#[test]
fn it_shows_the_release_that_an_existing_lock_keeps() {
    for has_config in [false, true] {
        let world = World::bare();
        world.run("lock --driver 550 --gpu a100 --glibc 2.28 --arch x86_64 --cuda 12.2").ok();
        world.run("lock --cuda 12").ok();
        if has_config {
            world.run("init").ok();
        }
        world.run("init --split").ok().prints("12.2.2, native").says("`cudapin install --upgrade` takes 12.4.1");
        assert_eq!(releases(&world), ["a100 12.2"]);
        world.run("lock --upgrade").ok();
        assert_eq!(releases(&world), ["a100 12.4"]);
    }
}
