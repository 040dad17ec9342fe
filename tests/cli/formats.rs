//! Files that released versions wrote must keep working, and a lock must stay readable by 0.1.0 for as long as it can.
//! The fixtures of a released format never change.

use std::path::Path;

use crate::support::{Ran, Run, World};

fn fixture(name: &str) -> Vec<u8> {
    std::fs::read(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(name)).unwrap()
}

fn lock_format(world: &World) -> u32 {
    world.read("cudapin.lock").lines().find_map(|line| line.strip_prefix("version: ")).unwrap().parse().unwrap()
}

#[test]
fn a_project_of_format_1() {
    let world = World::bare();
    for name in ["cudapin.yaml", "cudapin.lock", "cluster.yaml"] {
        world.write(name, fixture(&format!("format-1/{name}")));
    }
    let targets = world.run("probe --json --target cluster.yaml").ok().json();
    assert_eq!(targets["targets"][0]["driver"], "535.183.01");
    assert_eq!(targets["targets"][1]["nodes"][0], "hopper/h01");

    // With an empty catalog, all of this comes from the lock.
    world.write("empty.json", r#"{"version": 1, "releases": []}"#);
    let lock = world.run("lock --check --json --catalog empty.json").ok().json();
    assert_eq!([&lock["cuda"], &lock["compatibility"]], ["12.9.1", "forward"]);
    let text = world.read("cudapin.lock");
    assert!(
        lock["packages"].as_array().unwrap().iter().all(|package| text.contains(package["sha256"].as_str().unwrap()))
    );
    assert_eq!(
        lock["packages"].as_array().unwrap().len(),
        text.split("\nimage:").next().unwrap().matches("sha256:").count()
    );
    world.run("sbom --arch x86_64").ok().prints("pkg:conda/bash@").prints("pkg:conda/cuda-compat-impl@575");
    assert_eq!(world.read("cudapin.lock").as_bytes(), fixture("format-1/cudapin.lock"));
}

#[test]
fn a_prefix_a_cache_and_a_catalog_of_format_1() {
    let world = World::bare();
    tar::Archive::new(flate2::read::GzDecoder::new(&fixture("format-1/installed.tar.gz")[..]))
        .unpack(world.path(""))
        .unwrap();
    assert_eq!(world.read(".cuda/current/manifest.json").as_bytes(), fixture("format-1/manifest.json"));
    world.run("verify").ok().prints("CUDA 12.4.1");
    let install = "install --locked --offline --no-test --cache-dir cache";
    world.run(install).ok().prints("is up to date");
    world.run(&format!("{install} --prefix second")).ok().prints("All cached");
    assert_eq!(world.read("second/lib/libcudart.so"), "not a library\n");
    let generation = |prefix: &str| std::fs::read_link(world.path(prefix).join("current")).unwrap();
    assert_eq!(generation("second"), generation(".cuda"), "the same lock must give the generation that 0.1.0 made");
    world.run("lock --upgrade --catalog catalog.json").ok().prints("is up to date");
}

#[test]
fn a_project_of_format_2() {
    let world = World::bare();
    for name in ["cudapin.yaml", "cudapin.lock"] {
        world.write(name, fixture(&format!("format-2/{name}")));
    }
    world.write("empty.json", r#"{"version": 1, "releases": []}"#);
    world.run("lock --catalog empty.json").ok().prints("npp 12.2.5.30").prints("is up to date");
    world.run("sbom --arch x86_64").ok().prints("pkg:conda/libnpp@12.2.5.30");
    assert_eq!(world.read("cudapin.lock").as_bytes(), fixture("format-2/cudapin.lock"));
}

#[test]
fn a_project_of_format_2_with_environments() {
    let world = World::bare();
    for name in ["cudapin.yaml", "cudapin.lock"] {
        world.write(name, fixture(&format!("format-2/environments/{name}")));
    }
    world.write("empty.json", r#"{"version": 1, "releases": []}"#);
    let lock = world.run("lock --check --json --catalog empty.json").ok().json();
    assert_eq!(["volta", "blackwell"].map(|name| lock["environments"][name]["cuda"].clone()), ["12.9.2", "13.0.2"]);
    world.run("sbom -e blackwell --arch aarch64").ok().prints("curand");

    // A third environment makes cudapin write the file again.
    let third = "  hopper: {targets: [{driver: 550, gpus: [h100]}]}\n";
    world.write("cudapin.yaml", world.read("cudapin.yaml") + third);
    world.run("lock").ok().prints("Wrote");
    assert!(world.read("cudapin.lock").as_bytes().starts_with(&fixture("format-2/environments/cudapin.lock")));
}

#[test]
fn the_format_follows_the_locks_contents() {
    let world = World::bare();
    world.linked_to("app", &["libnppc.so.12"], &[]);
    world.write("cudapin.yaml", "");
    world.run("lock --driver 550").ok();
    let original = world.read("cudapin.lock");
    assert_eq!(lock_format(&world), 1);
    for flags in ["--with npp", "--without npp --with curand", "--for app"] {
        world.run(&format!("lock {flags}")).ok();
        assert_eq!(lock_format(&world), 2, "{flags}");
        world.run(&format!("lock --check {flags}")).ok();
        world.run("lock").ok();
        assert_eq!(world.read("cudapin.lock"), original, "after {flags}");
    }
}

#[test]
fn a_lock_of_format_3_is_refused_and_left_alone() {
    let world = World::bare();
    world.run("lock --driver 550").ok();
    let newer = world.read("cudapin.lock").replace("\nversion: 1\n", "\nversion: 3\n");
    world.write("cudapin.lock", &newer);
    world.run("lock --upgrade").exits(2).says("format version 3").says("Upgrade cudapin");
    assert_eq!(world.read("cudapin.lock"), newer);
}

#[test]
fn a_wrong_format_number_is_corrected_at_the_next_change() {
    for (flags, right, wrong) in [("--with npp", 2, 1), ("", 1, 2)] {
        let world = World::bare();
        world.run(&format!("lock --driver 550 {flags}")).ok();
        let [right_line, wrong_line] = [right, wrong].map(|format| format!("\nversion: {format}\n"));
        world.write("cudapin.lock", world.read("cudapin.lock").replace(&right_line, &wrong_line));
        world.run("lock").ok().prints("is up to date");
        assert_eq!(lock_format(&world), wrong);
        world.run("lock --driver 535").ok();
        assert_eq!(lock_format(&world), right);
    }
}

#[test]
fn an_incomplete_lock_is_mended_whatever_its_format() {
    let world = World::bare();
    world.run("lock --driver 550 --with npp").ok();
    let lock = world.read("cudapin.lock");
    let truncated = &lock[..lock.rfind("- arch:").unwrap()];
    for version in ["\nversion: 1\n", "\nversion: 2\n"] {
        world.write("cudapin.lock", truncated.replace("\nversion: 2\n", version));
        world.run("lock --check").exits(1).says("it has no npp package");
        world.run("lock").ok();
        assert_eq!(world.read("cudapin.lock"), lock);
    }
}

/// A project whose format 1 lock lacks the NPP that `my app` is linked to, as it does when 0.1.0 made the lock.
fn locked_without_npp(config: Option<&str>) -> World {
    let world = World::bare();
    world.linked_to("my app", &[], &["libcublas.so.12"]);
    config.inspect(|config| world.write("cudapin.yaml", config));
    run_line(&world, "lock --driver 550 --for 'my app' --for cudarc").ok();
    // Counting the link to NPP would also drop the major version of the cuBLAS that the program opens.
    world.linked_to("my app", &["libnppc.so.12"], &["libcublas.so.12"]);
    world
}

/// Splits `line` as a shell would.
fn run_line(world: &World, line: &str) -> Ran {
    world.command("").args(shlex::split(line).unwrap()).ran()
}

#[test]
fn doctors_advice_for_a_newer_component_includes_the_upgrade() {
    let world = locked_without_npp(None);
    let ran = run_line(&world, "doctor './my app'");
    let advice = ran.exits(1).stdout.split("`cudapin install ").nth(1).unwrap().split('`').next().unwrap();
    run_line(&world, &format!("lock {advice}")).ok().prints("npp 12.").never("needs npp");
}

#[test]
fn a_newly_found_component_is_a_warning_whose_advice_works() {
    for (config, flags) in [(None, "--for 'my app' --for cudarc"), (Some("for: [my app, cudarc]"), "")] {
        let world = locked_without_npp(config);
        let original = world.read("cudapin.lock");
        run_line(&world, &format!("lock --check {flags}")).ok().says("warning: my app needs npp");
        let warned = run_line(&world, &format!("lock {flags}"));
        warned.ok().prints("is up to date");
        assert_eq!(world.read("cudapin.lock"), original);

        let advice = warned.stderr.split("`cudapin ").nth(1).unwrap().split('`').next().unwrap();
        run_line(&world, advice).ok().prints("npp 12.").never("needs npp");
        assert_eq!(lock_format(&world), 2);
        assert!(world.read("cudapin.lock").contains("name: cudarc"), "`{advice}` lost a preset");
        run_line(&world, &format!("lock --check {flags}")).ok().never("needs npp");
    }
}

#[test]
fn other_changes_keep_format_1_in_spite_of_a_newly_found_component() {
    let world = locked_without_npp(Some("for: [my app]"));
    world.linked_to("my app", &["libnppc.so.12", "libcufft.so.11"], &[]);
    world.run("lock --with curand").ok().says("needs npp").prints("cufft 11").prints("curand 10");
    assert_eq!(lock_format(&world), 1);
}

#[test]
fn files_that_disagree_about_a_newly_found_component_dont_break_the_lock() {
    let world = World::bare();
    world.linked_to("bin/gpu", &["libcudart.so.12"], &[]);
    world.run("lock --driver 550 --for bin").ok();
    world.linked_to("bin/new", &["libnppc.so.12"], &[]);
    world.linked_to("bin/old", &["libnppc.so.11"], &[]);
    world.run("lock --check --for bin").ok().says("bin/new and 1 other file need npp");
    world.run("lock --upgrade --for bin").exits(1).says("bin/old needs libnppc.so.11");
}

#[test]
fn nothing_is_deferred_when_the_lock_needs_format_2_anyway() {
    for flags in ["--for 'my app' --with npp", "--for 'my app' --for other"] {
        let world = locked_without_npp(None);
        world.linked_to("other", &["libnpps.so.12"], &[]);
        run_line(&world, &format!("lock {flags}")).ok().prints("my app is linked to libnppc.so.12").never("needs npp");
        assert_eq!(lock_format(&world), 2, "{flags}");
    }
}

#[test]
fn under_a_format_2_lock_a_newly_found_component_is_a_change() {
    let world = World::bare();
    world.linked_to("app", &["libcudart.so.12"], &[]);
    world.run("lock --driver 550 --for app --with npp").ok();
    world.linked_to("app", &["libcudart.so.12", "libnppc.so.12"], &[]);
    world.run("lock --check --for app").exits(1).says("for changed");
}
