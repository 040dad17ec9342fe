//! Named environments with real Slurm, real NVRTC, real shells and real module systems.

use crate::environments::{K80, NEW, OLD, OnNode, installed};
use crate::real::fetch_real;
use crate::real_shells::{in_shell, tools};
use crate::slurm::cluster_of;
use crate::support::{BINARY, Run, World, doubles};

/// The last two differ only by their GPUs.
const NODES: [[&str; 4]; 3] = [
    ["a1", "gpu", "a100", "DOUBLE_GPUS=A100:80"],
    ["v1", "old", "v100", "DOUBLE_DRIVER=580.65.06 DOUBLE_CUDA=13000 DOUBLE_GPUS=V100:70"],
    ["b1", "new", "b200", "DOUBLE_DRIVER=580.65.06 DOUBLE_CUDA=13000 DOUBLE_GPUS=B200:100"],
];
const ONLY_NVRTC: &str = "--without cudart,cublas";

#[test]
#[ignore = "needs real packages, Slurm and munge, and root for a network namespace"]
fn one_job_script_loads_each_nodes_own_nvrtc() {
    // The cluster's network namespace reaches no package source, so the archives are fetched first.
    let outside = World::bare();
    outside.write(
        "nodes.yaml",
        "targets: [{driver: 550, gpus: a100}, {driver: 580, gpus: v100}, {driver: 580, gpus: b200}]",
    );
    outside.run(&format!("init --split --target nodes.yaml {ONLY_NVRTC}")).ok();
    let archives = fetch_real(&outside, "");

    let (mut world, _daemons) = cluster_of(&NODES, World::bare);
    // The login node has no driver, and the nodes get theirs from the loader's cache.
    let prolog = world.read("../bin/prolog");
    let driver = std::env::join_paths([doubles::path("driver"), doubles::path("nvml")]).unwrap();
    world.script("prolog", &format!("{prolog}echo export MACHINE_CACHED={}", driver.display()));
    world.set("CUDAPIN_FROM", archives);
    world.run("probe --slurm old --slurm gpu --slurm new").ok();
    world.run(&format!("init --split --target cluster.yaml {ONLY_NVRTC}")).ok();
    world.run("install --no-test").ok();

    // NVRTC 12.9 calls into any libcuda that it finds, so the double is hidden once the environment is chosen.
    let job = format!(
        "echo $CUDAPIN_ACTIVE_ENVIRONMENT; unset MACHINE_CACHED; exec {}",
        doubles::path("late_loader").display()
    );
    world.write("job.sh", format!("#!/bin/sh\nsrun {BINARY} run -- /bin/sh -c '{job}'\n"));
    for (partition, name, release) in [("gpu", "a100", "12.4"), ("old", "v100", "12.9"), ("new", "b200", "13.0")] {
        // Each job inherits the first environment from the login node.
        world.run(&format!("run -- sbatch --partition {partition} --gres gpu:1 --output {partition}.log job.sh")).ok();
        let log = || std::fs::read_to_string(world.path(&format!("{partition}.log"))).unwrap_or_default();
        crate::support::wait_until(|| log().contains("compiled") || log().contains("error"));
        assert_eq!(log(), format!("{name}\nloaded {release}\ncompiled with result 0\n"));
    }

    let tested = world.run("test --slurm --no-gpu");
    let row = |line: &str| line.split_whitespace().take(3).collect::<Vec<_>>().join(" ");
    let mut rows: Vec<_> = tested.ok().stdout.lines().map(row).collect();
    rows.sort();
    assert_eq!(rows, ["Node Partition Environment", "a1 gpu a100", "b1 new b200", "v1 old v100"]);
    let status: Vec<_> = world.run("status").ok().stdout.lines().map(row).collect();
    for node in ["gpu/a1 a100 driver", "old/v1 v100 driver", "new/b1 b200 driver"] {
        assert!(status.iter().any(|row| row == node), "{status:?}");
    }
}

#[test]
#[ignore = "needs zsh, fish, tcsh, Lmod and Environment Modules"]
fn each_tool_chooses_the_environment_as_it_loads() {
    let mut world = installed();
    world.set("PATH", "/usr/bin:/bin");
    for tool @ [.., load, unload] in &tools() {
        let on = |node, script: &str| {
            // Lmod runs a Tcl file with no library path, so the doubles must be in the loader's cache.
            let mut command = in_shell(&world, tool, script);
            command.on(node).env("MACHINE_CACHED", doubles::path("nvml")).ran()
        };
        for (node, name, other) in [(OLD, "old", "new"), (NEW, "new", "old")] {
            let ran = on(node, &format!("{load}; {load}; printenv | grep -E '^(CUDA|LD_)'"));
            assert!(ran.stdout.contains(&format!("CUDAPIN_ACTIVE_ENVIRONMENT={name}\n")), "{tool:?}: {ran:?}");
            ran.prints(&format!("environments/{name}")).never(&format!("environments/{other}"));
        }
        let ran = on(K80, load);
        assert!(ran.code != Some(0) && ran.stderr.contains("no environment runs"), "{tool:?}: {ran:?}");
        if !unload.is_empty() {
            on(NEW, &format!("{load}; {unload}; printenv | grep -E '^(CUDA|LD_)'"))
                .ok()
                .never("environments/")
                .never("CUDAPIN_ACTIVE");
        }
    }
}
