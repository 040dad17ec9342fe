//! Which environment a command takes on the node where it starts.

use serde_json::{Value, json};

use super::{INSTALL_ALL, K80, NEW, Node, OLD, OnNode, TWO_KINDS, in_prefix, installed, run_on};
use crate::doctor_python::Venv;
use crate::support::{BINARY, Run, World, doubles, finish};

const SHOW: &str = "/usr/bin/printenv CUDAPIN_ACTIVE_ENVIRONMENT";

/// With the built-in catalog. Choosing needs only the lock, so nothing is installed.
fn locked(config: &str) -> World {
    let world = World::bare();
    world.write("cudapin.yaml", config);
    world.run("lock").ok();
    world
}

fn chosen(world: &World, node: Node) -> Value {
    run_on(world, node, "status --json").ok().json()["environment"].clone()
}

#[test]
fn each_node_loads_its_own_libraries_without_starting_cuda() {
    let mut world = installed();
    world.set("DOUBLE_FAULT", "cuInit=crash");
    for (node, name, release) in [(OLD, "old", "12.2"), (NEW, "new", "12.4")] {
        assert_eq!(run_on(&world, node, &format!("run -- {SHOW}")).ok().never("warning").stdout.trim(), name);
        let ran = world.command("run --").arg(doubles::path("late_loader")).on(node).ran();
        ran.ok().prints(&format!("loaded {release}"));
    }
}

#[test]
fn the_kernels_files_are_enough_and_the_loaders_cache_is_searched() {
    let world = installed();
    let mut by_cache = world.command(&format!("run -- {SHOW}"));
    by_cache.env("MACHINE_CACHED", doubles::path("nvml")).ran().ok().prints("new");

    let version = "NVRM version: NVIDIA UNIX x86_64 Kernel Module  550.54.15  Tue Mar  5\n";
    world.write("../machine/proc/driver/nvidia/version", version);
    world.write("../machine/proc/driver/nvidia/gpus/0000:3b:00.0/information", "Model: \t NVIDIA A100-SXM4-80GB\n");
    by_cache.env("DOUBLE_FAULT", "nvmlInit_v2=crash").ran().ok().prints("new");
}

#[test]
fn a_driver_that_cant_be_read_is_not_taken_for_none() {
    let world = installed();
    let ran = world.command(&format!("run -- {SHOW}")).on(NEW).env("DOUBLE_FAULT", "nvmlInit_v2=crash").ran();
    ran.exits(1).says("can't tell what this machine is").says("`-e old` or `-e new`");
}

#[test]
fn a_like_target_comes_first_then_the_newest_native_then_any() {
    let world = locked(
        "environments:
  kepler: {targets: [{driver: 470, gpus: [k80], glibc: 2.28}]}
  ampere: {targets: [{driver: 550, gpus: [a100], glibc: 2.28}], cuda: 12.2}
  hopper: {targets: [{driver: 550, gpus: [h100], glibc: 2.28}]}
  volta: {targets: [{driver: 580, gpus: [v100], glibc: 2.28}]}
  blackwell: {targets: [{driver: 580, gpus: [b200], glibc: 2.28}]}
",
    );
    for (node, name) in [
        (K80, "kepler"),
        (NEW, "ampere"),
        (["550.54.15", "12040", "NVIDIA L4:89"], "hopper"),
        (["580.65.06", "13000", "Tesla V100:70"], "volta"),
        (["580.65.06", "13000", "NVIDIA B200:100"], "blackwell"),
        (["580.65.06", "13000", "Tesla P100:60"], "volta"),
        (["580.65.06", "13000", "NVIDIA B200:100,Tesla V100:70"], "volta"),
        (["570.86.10", "12080", "NVIDIA B200:100"], "volta"),
    ] {
        assert_eq!(chosen(&world, node), name, "{node:?}");
    }
    assert_eq!(world.run("status --json").ok().json()["environment"], "kepler", "with no driver");
}

#[test]
fn minor_compatibility_gets_a_warning() {
    let world = installed();
    let ran = run_on(&world, ["525.60.13", "12000", "NVIDIA L4:89"], &format!("run -- {SHOW}"));
    ran.ok().says("PTX won't load");
}

#[test]
fn only_a_flag_or_its_variable_overrules_a_real_driver() {
    let world = installed();
    let on_new = |flags: &str, name: &str, value: &str| {
        world.command(&format!("run {flags} -- {SHOW}")).on(NEW).env(name, value).ran().ok().stdout.trim().to_owned()
    };
    assert_eq!(on_new("", "CONDA_OVERRIDE_CUDA", "12.2"), "new");
    assert_eq!(on_new("", "CUDAPIN_ACTIVE_ENVIRONMENT", "old"), "new");
    assert_eq!(on_new("", "CUDAPIN_ENVIRONMENT", "old"), "old");
    assert_eq!(on_new("--environment new", "CUDAPIN_ENVIRONMENT", "old"), "new");
    world.run_with("CONDA_OVERRIDE_CUDA", "12.4", &format!("run -- {SHOW}")).ok().prints("new");
}

#[test]
fn a_job_that_inherits_the_login_nodes_environment_drops_it() {
    let world = installed();
    let job = format!("run -- /usr/bin/env CUDA_VISIBLE_DEVICES=0 {BINARY} run -e new -- /usr/bin/env");
    world.run(&job).ok().prints("CUDAPIN_ACTIVE_ENVIRONMENT=new").never("environments/old").never("Overriding");

    world.run("install --no-test --driver 550 --project ../home").ok();
    let in_other_project =
        format!("eval \"$({BINARY} env)\"; eval \"$({BINARY} env --project ../home)\"; /usr/bin/env");
    world.program("/bin/sh").args(["-c", &in_other_project]).ran().ok().never("CUDAPIN_ACTIVE_ENVIRONMENT=");
}

#[test]
fn two_stacks_for_the_same_machines_need_a_name() {
    let world = World::with_extras();
    world.write("cudapin.yaml", "targets: [{driver: 550, gpus: [a100]}]\nenvironments: {plain: , deep: {with: cudnn}}");
    world.run(INSTALL_ALL).ok();
    run_on(&world, NEW, &format!("run -- {SHOW}")).exits(2).says("plain and deep").says("`-e plain` or `-e deep`");
    run_on(&world, NEW, &format!("run -e deep -- {SHOW}")).ok().prints("deep");
    world.run(&format!("run -- {SHOW}")).ok().prints("plain").says("though deep is for the same machines");
    world.run(&format!("run -e plain -- {SHOW}")).ok().never("warning");
    world.run("kernel --python /bin/true").exits(2).says("`-e plain` or `-e deep`");
    assert_eq!(world.run("status --json").json()["nodes"][0]["tied"], json!(["plain", "deep"]));
}

#[test]
fn an_unknown_name_is_refused_by_every_command() {
    let world = installed();
    let commands = "install,add cudnn,remove nvrtc,lock,list,fetch --to x,verify,status,env,test,test --slurm a,doctor,\
                    kernel,sbom,image -o x.sif,rpath x,run /bin/true";
    for command in commands.split(',') {
        world.run(&format!("-e nwe {command}")).exits(2).says("no environment named `nwe`").says("are old, new");
    }
    world
        .run_with("CUDAPIN_ENVIRONMENT", "olds", "env")
        .exits(2)
        .says("CUDAPIN_ENVIRONMENT")
        .says("did you mean `old`");
    World::new().run("lock -e old").exits(2).says("has no `environments`");
}

#[test]
fn a_node_that_nothing_fits_is_told_why_and_the_hint_works() {
    let world = World::new();
    world.write("cudapin.yaml", "environments:\n  hopper: {targets: [{driver: 550, gpus: [h100]}]}\n");
    world.run(INSTALL_ALL).ok();
    for command in ["run -- /bin/true", "env", "test"] {
        run_on(&world, K80, command).exits(1).says("no environment runs on this machine").says("hopper: ");
    }
    let status = run_on(&world, K80, "status --json").ok().json();
    assert_eq!([&status["environment"], &status["machine"]["fits"]], [&json!(null), &json!(false)]);

    let world = locked("environments:\n  blackwell: {targets: [{driver: 580, gpus: [b200]}]}\n");
    let hint = run_on(&world, NEW, "run -- /bin/true").exits(1).stderr.clone();
    let steps: Vec<_> = hint.split("hint:").nth(1).unwrap().split('`').skip(1).step_by(2).collect();
    run_on(&world, NEW, steps[0].trim_start_matches("cudapin ")).ok();
    world.write("cudapin.yaml", format!("{}  {}\n", world.read("cudapin.yaml"), steps[1]));
    world.run("lock").ok();
    assert_eq!(chosen(&world, NEW), "node-1");
}

#[test]
fn commands_and_formats_that_take_one_environment_ask_for_it() {
    let world = installed();
    for format in ["dotenv", "json", "github", "cargo", "cmake", "renviron"] {
        run_on(&world, NEW, &format!("env --format {format}")).exits(2).says("holds fixed values").says("`-e old`");
    }
    let variables = world.run("env --json -e new").ok().json();
    assert_eq!(variables["CUDA_HOME"], world.path(&in_prefix("new", "")).to_str().unwrap());
    world.linked_to("app", &["libcudart.so.12"], &[]);
    for command in ["sbom", "rpath app", "image --format overlay -o x.sqfs"] {
        run_on(&world, NEW, command).exits(2).says("works on one environment");
    }
    world.run("sbom -e old").ok().prints("@12.2.127").never("@12.4.127");
    world.run("rpath app -e new --json").ok().prints(&in_prefix("new", "lib"));
    let lock = world.read("cudapin.lock");
    assert_eq!(world.run("image --format overlay -o x.sqfs -e new --json").ok().json()["cuda"], "12.4.1");
    assert_eq!(world.read("cudapin.lock"), lock);
}

#[test]
fn a_saved_script_chooses_again_where_it_is_loaded() {
    let world = installed();
    world.write("saved.sh", &world.run("env").ok().stdout);
    world.write("fixed.sh", &world.run("env -e old").ok().stdout);
    let load =
        |file: &str, node| world.program("/bin/sh").args(["-ec", &format!(". ./{file}; /usr/bin/env")]).on(node).ran();
    load("saved.sh", OLD).ok().prints("CUDAPIN_ACTIVE_ENVIRONMENT=old").never("environments/new");
    load("saved.sh", NEW).ok().prints("CUDAPIN_ACTIVE_ENVIRONMENT=new").never("environments/old");
    load("saved.sh", K80).exits(1).says("no environment runs on this machine");
    load("fixed.sh", NEW).ok().prints("CUDAPIN_ACTIVE_ENVIRONMENT=old");
}

#[test]
fn a_kernel_chooses_when_it_starts_unless_it_was_given_a_name() {
    let world = installed();
    for (flags, kernel, name) in [("", "cudapin-project", "new"), ("-e old", "cudapin-project-old", "old")] {
        let registered = world.run(&format!("kernel --json --python /bin/true {flags}")).ok().json();
        assert_eq!(registered["name"], kernel);
        let argv: Vec<_> = registered["kernel"]["argv"].as_array().unwrap().iter().filter_map(Value::as_str).collect();
        let launcher = argv[1..].split_inclusive(|word| *word == "--").next().unwrap();
        world.program(argv[0]).args(launcher).args(SHOW.split(' ')).current_dir("/").on(NEW).ran().ok().prints(name);
    }
}

#[test]
fn the_test_names_its_environment() {
    let world = installed();
    for (node, name) in [(OLD, "old"), (NEW, "new")] {
        let report = run_on(&world, node, "test --json").ok().json();
        assert_eq!([&report["environment"], &report["verdict"]], [name, "passed"]);
        assert!(report["libraries"].to_string().contains(&in_prefix(name, "generations")), "{report}");
    }
}

#[test]
fn sixty_four_jobs_of_mixed_kinds_install_and_run_at_once() {
    for is_locked in [true, false] {
        let world = World::new();
        world.write("cudapin.yaml", TWO_KINDS);
        if is_locked {
            world.run("lock").ok();
        }
        let kinds = [(OLD, "old", "12.2"), (NEW, "new", "12.4")].into_iter().cycle().take(64);
        let start = |(index, (node, name, release))| {
            // Half of the jobs install only what they need.
            let only = if index % 4 < 2 { format!("-e {name}") } else { String::new() };
            let script = format!("$0 {INSTALL_ALL} {only} && $0 run -- {}", doubles::path("late_loader").display());
            (world.program("/bin/sh").args(["-c", &script, BINARY]).on(node).spawn().unwrap(), release)
        };
        let jobs: Vec<(_, &str)> = kinds.enumerate().map(start).collect();
        for (job, release) in jobs {
            finish(job).ok().prints(&format!("loaded {release}"));
        }
        world.run("verify").ok();
        world.run("lock --check").ok();
        assert!(world.server.take_requests().len() < 32, "the waiting jobs shouldn't each download");
    }
}

#[test]
fn a_frameworks_gpu_code_counts_in_the_choice() {
    let world = World::bare();
    world.write("old.txt", "torch==2.6.0");
    world.write("new.txt", "torch==2.8.0");
    world.write(
        "cudapin.yaml",
        "environments:
  pascal: {for: [old.txt], targets: [{driver: 550, gpus: [p100], glibc: 2.28}]}
  blackwell: {for: [new.txt], targets: [{driver: 570, gpus: [b200], glibc: 2.28}]}
",
    );
    world.run("lock").ok();
    assert_eq!(chosen(&world, ["570.86.10", "12080", "Tesla P100:60"]), "pascal");
}

#[test]
fn two_stacks_need_a_name_even_where_only_one_runs() {
    let world =
        locked("targets: [{driver: 570, gpus: [a100]}]\nenvironments: {older: {cuda: 12.4, with: curand}, newer: }");
    let b200 = ["570.86.10", "12080", "NVIDIA B200:100"];
    run_on(&world, b200, &format!("run -- {SHOW}")).exits(2).says("`-e newer` or `-e older`");
}

#[test]
fn a_node_whose_driver_has_changed_is_told_of_its_own_environment() {
    let world = World::new();
    world.write("cudapin.yaml", TWO_KINDS);
    world.run(INSTALL_ALL).ok();
    let ran = run_on(&world, [NEW[0], NEW[1], OLD[2]], &format!("run -- {SHOW}"));
    ran.ok().prints("new").says("wasn't locked for these GPUs. old was");
}

#[test]
fn doctor_judges_a_venv_on_the_targets_of_the_environments_that_are_for_it() {
    let world = World::bare();
    for name in ["one", "two"] {
        Venv(&world, &format!("../{name}/.venv")).torch();
    }
    let environment = |name: &str, venv: &str, gpu: &str| {
        format!("  {name}: {{for: [../{venv}/.venv], targets: [{{driver: 550, gpus: [{gpu}]}}]}}\n")
    };
    let entries = [environment("a", "one", "t4"), environment("b", "two", "v100"), environment("c", "two", "a100")];
    world.write("cudapin.yaml", format!("environments:\n{}", entries.concat()));
    world.run("doctor ../two/.venv").prints("V100").prints("A100").never("T4");
    world.run("doctor ../two/.venv -e b").prints("V100").never("A100");
}

#[test]
fn run_takes_the_environment_that_is_for_its_program() {
    let world = World::new();
    let source = "#include <stdio.h>\n#include <stdlib.h>\n\
                  int main(void) { puts(\"libcudart.so.12\"); return puts(getenv(\"CUDAPIN_ACTIVE_ENVIRONMENT\")) < 0; }";
    world.compile("solver", source, "");
    world.write(
        "cudapin.yaml",
        "targets: [{driver: 550, gpus: [a100]}]\nenvironments: {first: , second: {for: [./solver]}}",
    );
    world.run(INSTALL_ALL).ok();
    world.run("run -- ./solver").ok().prints("second").never("warning");
}

#[test]
fn a_forward_compatibility_driver_doesnt_count_on_a_geforce() {
    let forward = "compat: forward, targets: [{driver: 535, gpus: [a100], glibc: 2.28}]";
    let [server, desktop] = ["NVIDIA L4:89", "NVIDIA GeForce RTX 4090:89"].map(|gpu| [OLD[0], OLD[1], gpu]);
    let world = locked(&format!("{{{forward}}}"));
    let fits = |node| run_on(&world, node, "status --json").ok().json()["machine"]["fits"].clone();
    assert_eq!([fits(server), fits(desktop)], [true, false]);

    let native = "targets: [{driver: 550, gpus: [t4], glibc: 2.28}]";
    let world = locked(&format!("environments: {{forward: {{{forward}}}, native: {{{native}}}}}"));
    assert_eq!([chosen(&world, server), chosen(&world, desktop)], ["forward", "native"]);
}
