//! A prefix for each environment, from one store.

use std::os::unix::fs::MetadataExt;

use serde_json::{Value, json};

use super::{INSTALL_ALL, K80, NEW, OLD, TWO_KINDS, in_prefix, installed, run_on};
use crate::faults::at_each_step;
use crate::support::{INSTALL, World, files_under, fingerprint};

fn release(world: &World, name: &str) -> Option<String> {
    let versions = std::fs::read(world.path(&in_prefix(name, "version.json"))).ok()?;
    Some(serde_json::from_slice::<Value>(&versions).unwrap()["cuda"]["version"].as_str().unwrap().to_owned())
}

#[test]
fn a_name_limits_the_install_and_leaves_the_other_prefixes_alone() {
    let world = World::with_extras();
    world.write("cudapin.yaml", TWO_KINDS);
    world.run("install --no-test -e new").ok();
    assert_eq!((release(&world, "old"), release(&world, "new").unwrap()), (None, "12.4.1".to_owned()));
    run_on(&world, OLD, "run -e old -- /bin/true").exits(1).says("`cudapin install -e old`");
    assert_eq!(world.run("status --json").json()["current"], false);

    let before = files_under(&world.path(&in_prefix("new", "")));
    world.run(INSTALL_ALL).ok();
    world.run("add cudnn -e old --no-test").ok();
    assert!(world.path(&in_prefix("old", "lib/libcudnn.so.9")).exists());
    assert_eq!(files_under(&world.path(&in_prefix("new", ""))), before);

    let before = fingerprint(&world.path(""));
    world.run("install --no-test --locked").ok().prints("is up to date");
    assert_eq!(fingerprint(&world.path("")), before);
    assert_eq!(world.run("status --json").json()["current"], true);
}

#[test]
fn a_project_gains_environments_without_downloading_what_it_has() {
    let world = World::new();
    world.run(&format!("{INSTALL} --gpu a100")).ok();
    world.server.take_requests();
    world.write("cudapin.yaml", "targets: [{driver: 550, gpus: [a100]}]\nenvironments: {one: , two: {without: nvrtc}}");
    world.run(INSTALL_ALL).ok().says("from before the project had environments");
    assert!(world.server.take_requests().is_empty());

    // Reflinks have inodes of their own, so these are the same only where there are none.
    let library = |name| world.path(&in_prefix(name, "lib/libcublasLt.so")).metadata().unwrap();
    assert!(library("one").ino() == library("two").ino() || library("one").nlink() == 1);
    world.run("cache prune").ok();
    world.run("verify").ok();

    world.write("cudapin.yaml", "targets: [{driver: 550, gpus: [a100]}]");
    world.run("install --no-test --offline").ok();
    assert!(world.read("cudapin.lock").contains("\nversion: 1\n"));
    assert_eq!(world.whole_release(), "12.4.1");
}

#[test]
fn a_login_node_installs_for_both_architectures() {
    let world = World::new();
    let (here, other) = if cfg!(target_arch = "aarch64") { ("aarch64", "x86_64") } else { ("x86_64", "aarch64") };
    let mut catalog: Value = serde_json::from_str(&world.read("../catalog.json")).unwrap();
    for release in catalog["releases"].as_array_mut().unwrap() {
        let packages = release["packages"].as_array_mut().unwrap();
        packages.iter_mut().filter(|it| it["source"] == "wheels").for_each(|package| package["arch"] = other.into());
    }
    world.write("../catalog.json", catalog.to_string());
    let target = |arch| format!("{{driver: 550, gpus: [a100], arch: {arch}}}");
    let (ours, theirs) = (target(here), target(other));
    world.write(
        "cudapin.yaml",
        format!("environments:\n  far: {{targets: [{theirs}]}}\n  both: {{targets: [{ours}, {theirs}]}}"),
    );
    world.run("install").ok();
    let prefixes = [format!("both-{here}"), format!("both-{other}"), format!("far-{other}")];
    assert!(prefixes.iter().all(|name| world.path(&format!(".cuda/environments/{name}/lib/libcudart.so")).exists()));
    for ran in [world.run("run -- /usr/bin/env"), run_on(&world, NEW, "run -- /usr/bin/env")] {
        ran.ok().prints(&format!("both-{here}/lib"));
    }

    std::fs::remove_file(world.path(&format!(".cuda/environments/both-{other}/lib/libcublas.so"))).unwrap();
    world.run("status").ok().prints("its prefix is damaged");
    world.run("verify").exits(1).prints(&format!("both-{other}/lib/libcublas.so"));
    world.run("verify --repair").ok();
}

#[test]
fn verify_covers_every_environment() {
    let world = installed();
    std::fs::remove_file(world.path(&in_prefix("new", "lib/libcublas.so"))).unwrap();
    let ran = world.run("verify --json");
    ran.exits(1).says("`cudapin verify --repair -e new`");
    assert_eq!(ran.json()["environments"]["old"]["findings"], json!([]));
    assert_eq!(ran.json()["findings"], ran.json()["environments"]["new"]["findings"]);
    world.run("verify -e old").ok();
    world.run("verify --repair").ok().prints("Repaired");
}

#[test]
fn status_says_which_environment_its_details_are_for() {
    let world = installed();
    world.run("status").ok().prints("cudapin.lock is up to date for old\n");
    world.run("status -e new").ok().prints("cudapin.lock is up to date for new\n");
    world.write("cudapin.yaml", world.read("cudapin.yaml") + "  later: {targets: [{driver: 550.54.15}]}\n");
    world.run("status -e later").ok().prints("cudapin.lock has nothing for later\n");
}

#[test]
fn fetch_and_offline_cover_every_environment() {
    let world = World::new();
    world.write("cudapin.yaml", TWO_KINDS);
    world.run("install --offline").exits(1).says("12.2.127").says("12.4.127");
    assert!(!world.path("cudapin.lock").exists() && !world.path(".cuda").exists());
    world.run("fetch --to one -e new").ok().prints("cudapin install -e new --locked --offline --from one\n");
    world.run("fetch --to all").ok().prints("cudapin install --locked --offline --from all\n");
    assert_eq!([3, 6], ["one", "all"].map(|folder| files_under(&world.path(folder)).len()));
    world.run("install --no-test --locked --offline --from all").ok();
    world.run("verify").ok().prints("12.2.1").prints("12.4.1");
}

#[test]
fn install_tests_what_this_node_can_run() {
    let world = installed();
    let outcome = run_on(&world, OLD, "install --json --require-gpu").ok().json();
    let verdict = |name: &str| outcome["environments"][name]["test"]["verdict"].clone();
    assert_eq!([verdict("old"), verdict("new")], ["passed", "no-gpu"]);
    run_on(&world, K80, "install --require-gpu").exits(3);
}

#[test]
fn a_kill_at_each_step_leaves_each_environment_whole_or_absent() {
    at_each_step(|step| {
        let world = World::new();
        world.write("cudapin.yaml", format!("without: [cublas, nvrtc]\n{TWO_KINDS}"));
        let ended = world.run_with("MACHINE_KILL_AT", step.to_string(), INSTALL_ALL).code == Some(0);
        for (name, wanted) in [("old", "12.2.1"), ("new", "12.4.1")] {
            if world.path(&in_prefix(name, "")).exists() {
                assert_eq!(release(&world, name).unwrap(), wanted);
                world.run(&format!("verify -e {name}")).ok();
            }
        }
        world.run(INSTALL_ALL).ok();
        world.run("verify").ok();
        world.run("cache prune").ok();
        let mut left = files_under(&world.outside(""));
        left.retain(|name| name.contains("-tmp-") || name.contains("lease"));
        assert!(left.is_empty(), "step {step}: {left:?}");
        ended
    });
}
