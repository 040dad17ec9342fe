//! `pick`: what reaches pip, and where the targets and the Python come from. The table's turning points have unit tests.

use regex::Regex;

use crate::support::{BINARY, Run, World};

const A100: &str = "--driver 580 --gpu a100 --glibc 2.28 --arch x86_64";

#[test]
fn a_shell_passes_the_requirements_to_pip_as_they_are() {
    let world = World::bare();
    world.script("pip", r#"printf '<%s>' "$@""#);
    let script = r#"pip install $("$0" pick jax --driver 550 --gpu v100 --glibc 2.28 --python 3.12)"#;
    let ran = world.program("/bin/sh").args(["-c", script, BINARY]).ran();
    assert_eq!(ran.ok().says("minor compatibility").stdout, "<install><jax[cuda12]==0.12.1><nvidia-cudnn-cu12<9.11>");
    assert!(world.server.take_requests().is_empty());
    assert!(crate::support::files_under(&world.path("")).is_empty());
}

#[test]
fn a_failure_gives_pip_nothing() {
    let world = World::bare();
    assert_eq!(world.run("pick torch").exits(1).says("no NVIDIA driver").stdout, "");
    assert_eq!(world.run("pick torch --driver 390 --gpu k80").exits(1).says("no build of torch").stdout, "");
}

#[test]
fn the_targets_come_from_this_machine_the_project_or_the_flags() {
    let world = World::with_gpu();
    let pick = |flags: &str| {
        world.run(&format!("pick torch --python 3.12 --glibc 2.28 --arch x86_64 {flags}")).ok().stdout.clone()
    };
    assert_eq!(pick(""), "torch==2.10.0\n");
    world.write("cudapin.yaml", "targets:\n  - {driver: 580, gpus: [a100]}\n  - {driver: 580, gpus: [p100]}\n");
    assert_eq!(pick(""), "torch==2.7.1\n");
    world.write("node.yaml", "version: 1\ndriver: 595.45.04\ngpus: [h100]\n");
    assert_eq!(pick("--target node.yaml"), "torch==2.16.0\n");
    assert_eq!(pick("--target node.yaml --cuda 13.0"), "torch==2.14.1\n");
}

#[test]
fn the_python_is_the_flag_else_the_active_environment_else_the_first_on_path() {
    let mut world = World::bare();
    let python = |world: &World, flags: &str| {
        world.run(&format!("pick torch {A100} --json {flags}")).ok().json()["python"].clone()
    };
    world.run(&format!("pick torch {A100}")).ok().says("No Python was found");
    world.script("python3", "echo 3.9");
    assert_eq!(python(&world, ""), "3.9");
    world.write("venv/pyvenv.cfg", "home = /usr/bin\n");
    world.write("venv/lib/python3.13t/site-packages/README", "");
    assert_eq!(python(&world, "--python venv"), "3.13t");
    world.set("VIRTUAL_ENV", world.path("venv"));
    assert_eq!(python(&world, ""), "3.13t");
    assert_eq!(python(&world, "--python python3"), "3.9");
    assert_eq!(python(&world, "--python 3.10.4"), "3.10");
    world.run(&format!("pick torch {A100} --python nowhere")).exits(2).says("`nowhere` is neither");
}

#[test]
fn the_commands_that_a_conflict_offers_each_give_a_build() {
    let world = World::bare();
    world.script("python3", "echo 3.11");
    world.write(
        "cudapin.yaml",
        "targets:\n  - {driver: 470, gpus: [k80]}\n  - {driver: 550, gpus: [a100]}\n  - {driver: 580, gpus: [b200]}\n",
    );
    let failed = world.run("pick torch --glibc 2.28 --arch x86_64");
    failed.exits(1).says("sm_37").says("sm_100").never("sm_80");
    let commands = Regex::new("`cudapin (pick [^`]+)`").unwrap();
    let answers = commands.captures_iter(&failed.stderr).map(|found| world.run(&found[1]).ok().stdout.clone());
    assert_eq!(answers.collect::<Vec<_>>(), ["torch==2.0.1\n", "torch==2.16.0\n"]);
}

#[test]
fn the_guides_table_is_what_pick_gives() {
    let (world, guide) = (World::bare(), crate::docs::read("docs/python.md"));
    let rows = Regex::new(r"(?m)^\| `(\w+)` \| (\d+) \| (\S+) \| `(.+)` \|$").unwrap();
    assert!(rows.find_iter(&guide).count() >= 6);
    for (_, [framework, driver, gpus, requirements]) in rows.captures_iter(&guide).map(|row| row.extract()) {
        let ran = world
            .run(&format!("pick {framework} --driver {driver} --gpu {gpus} --python 3.12 --glibc 2.28 --arch x86_64"));
        assert_eq!(ran.ok().stdout.trim().replace('\n', " "), requirements);
    }
}

#[test]
fn a_driver_that_cant_drive_its_gpu_gets_a_warning() {
    let ran = World::bare().run("pick torch --driver 535 --gpu b200 --python 3.12 --glibc 2.28 --arch x86_64");
    ran.ok().says("came out after driver 535");
}

#[test]
fn a_piped_target_serves_every_environment() {
    let world = World::bare();
    world.write("cudapin.yaml", "environments: {one: , two: }");
    let script =
        "echo '{driver: 580, gpus: [p100], glibc: 2.28, arch: x86_64}' | $0 pick torch --python 3.12 --target -";
    assert_eq!(world.program("/bin/sh").args(["-c", script, BINARY]).ran().ok().stdout, "torch==2.7.1\n");
}

#[test]
fn minor_compatibility_isnt_promised_to_work_for_a_framework_that_may_load_ptx() {
    let world = World::bare();
    let pick =
        |name| world.run(&format!("pick {name} --driver 550 --gpu a100 --glibc 2.28 --arch x86_64 --python 3.12"));
    pick("numba").ok().says("any that it gives the driver as PTX won't load").never("kernels work");
    pick("cupy").ok().says("its own kernels work");
}
