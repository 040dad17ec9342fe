//! One `cudapin.yaml` and one lock for several environments.

use super::{TWO_KINDS, installed};
use crate::support::World;

fn locked() -> World {
    let world = World::bare();
    world.write("cudapin.yaml", TWO_KINDS);
    world.run("lock").ok();
    world
}

/// The lines of the lock that belong to one environment.
fn section(world: &World, name: &str) -> String {
    let lock = world.read("cudapin.lock");
    let lines = lock.lines().skip_while(|line| *line != format!("  {name}:")).skip(1);
    lines.take_while(|line| line.starts_with("    ")).collect::<Vec<_>>().join("\n")
}

#[test]
fn keys_at_the_top_are_defaults() {
    let world = World::bare();
    let own = "  a: {}\n  b: {with: [cufft], cuda: 12.2}\n  c: {without: curand}";
    world.write("cudapin.yaml", format!("with: [curand]\ntargets: [{{driver: 550}}]\nenvironments:\n{own}"));
    let lock = world.run("lock --json").ok().json();
    let has = |name: &str, component| lock["environments"][name]["packages"].to_string().contains(component);
    assert_eq!(["a", "b", "c"].map(|name| has(name, "curand")), [true, false, false]);
    assert!(has("b", "cufft"));
    assert_eq!(["a", "b"].map(|name| lock["environments"][name]["cuda"].clone()), ["12.4.1", "12.2.2"]);
    assert!(world.read("cudapin.lock").contains("\nversion: 2\n"));
}

#[test]
fn changing_or_upgrading_one_leaves_the_others_bytes() {
    let world = locked();
    let old = section(&world, "old");
    world.write("cudapin.yaml", TWO_KINDS.replace("550.54.15", "570.86.10"));
    world.run("lock --check").exits(1).says("environment new");
    world.run("lock --check -e old").ok();
    world.run("lock").ok();
    assert!(section(&world, "new").contains("cuda: 12.4.1"));
    world.run("lock --upgrade -e new").ok();
    assert!(section(&world, "new").contains("cuda: 12.8."));
    assert!(old.contains("sha256") && section(&world, "old") == old);
}

#[test]
fn the_bytes_dont_depend_on_the_order_of_locking() {
    let world = World::bare();
    world.write("cudapin.yaml", TWO_KINDS);
    world.run("lock -e new").ok();
    world.run("lock --check").exits(1).says("lacks the environment old");
    world.run("lock -e old").ok();
    assert_eq!(world.read("cudapin.lock"), locked().read("cudapin.lock"));
}

#[test]
fn a_dropped_environment_leaves_the_lock_but_keeps_its_prefix() {
    let world = installed();
    world.write("cudapin.yaml", TWO_KINDS.split("  new:").next().unwrap());
    world.run("lock --check").exits(1).says("no longer has the environment new");
    assert_eq!(world.run("status --json").json()["current"], false);
    world.run("install --no-test").ok().says("No environment uses .cuda/environments/new");
    assert_eq!(section(&world, "new"), "");
}

#[test]
fn the_lock_is_enough_by_itself() {
    let world = locked();
    let lock = world.read("cudapin.lock");
    std::fs::remove_file(world.path("cudapin.yaml")).unwrap();
    world.run("lock --check").ok().prints("[old]").prints("[new]");
    world.run("init").ok();
    world.run("lock").ok();
    assert_eq!(world.read("cudapin.lock"), lock);
}

#[test]
fn flags_that_describe_a_machine_need_a_name() {
    let world = locked();
    world.run("lock --driver 580").exits(2).says("for one environment");
    world.run("list --driver 580").ok().prints("13.0");
}

#[test]
fn add_and_remove_edit_one_environment_or_all() {
    let world = World::with_extras();
    let config = format!("# Ours\n{TWO_KINDS}").replace('\n', "\r\n");
    world.write("cudapin.yaml", &config);
    world.run("lock").ok();
    let has_cudnn = || ["old", "new"].map(|name| section(&world, name).contains("component: cudnn"));
    for (line, expected) in [
        ("add cudnn -e new", [false, true]),
        ("add cudnn", [true, true]),
        ("remove cudnn -e old", [false, true]),
        ("remove cudnn", [false, false]),
    ] {
        world.run(&format!("{line} --no-test")).ok();
        assert_eq!(has_cudnn(), expected, "{line}");
        world.run("lock --check").ok();
        assert!(world.read("cudapin.yaml").starts_with("# Ours\r\n"));
    }
}

#[test]
fn a_bad_environment_is_named_with_its_line() {
    let world = World::bare();
    for (environments, problem) in [
        ("  ../up: {}", "isn't an environment's name"),
        ("  a: {}\n  a: {}", "twice"),
        ("  a: {wiht: [nvcc]}", "did you mean `with`"),
        ("  a: {prefix: x}", "`prefix`"),
        ("  a: {environments: {}}", "`environments`"),
        ("  - a", "environments"),
    ] {
        world.write("cudapin.yaml", format!("environments:\n{environments}\n"));
        world.run("lock").exits(2).says("cudapin.yaml:").says(problem);
    }
}

#[test]
fn gaining_renaming_and_dropping_environments_keep_the_release() {
    let world = World::bare();
    let defaults = "targets: [{driver: 550, gpus: [a100]}]\n";
    world.write("cudapin.yaml", format!("{defaults}cuda: 12.2"));
    let release = world.run("lock --json").ok().json()["cuda"].take();
    world.write("cudapin.yaml", format!("{defaults}environments: {{a: , b: {{with: curand}}}}"));
    world.run("lock -e b").exits(2).says("with no -e");
    for environments in ["environments: {a: , b: {with: curand}}", "environments: {renamed: , b: {with: curand}}", ""] {
        world.write("cudapin.yaml", format!("{defaults}{environments}"));
        assert_eq!(world.run("lock --json").ok().json()["cuda"], release, "{environments}");
    }
}

#[test]
fn a_damaged_catalog_update_gets_one_warning_for_all_environments() {
    let world = World::bare();
    world.write("cudapin.yaml", super::TWO_KINDS);
    world.write("../cache/v1/catalog.json", "[");
    for command in ["lock", "lock --upgrade"] {
        let ran = world.run(command);
        assert_eq!(ran.ok().stderr.matches("The built-in catalog is used").count(), 1, "{}", ran.stderr);
    }
}
