use std::collections::BTreeSet;
use std::process::Command;

use crate::real::Daemon;
use crate::support::{Run, World, finish, wait_until};

#[test]
fn without_slurm_a_saved_file_is_the_way() {
    let world = World::new();
    world.run("probe --slurm gpu").exits(1).says("--target node.yaml");
    world.run("test --slurm gpu").exits(1).says("no CUDA is installed");
    world.run("probe --slurm").exits(2).says("needs a partition");
    world.run("probe --account me").exits(2);
}

#[test]
fn options_pass_through_and_a_node_without_cudapin_still_answers() {
    let mut world = World::new();
    world.script("sinfo", "echo 'gpu|a1|idle|gpu:a100:4|'; echo 'gpu|v1|idle|gpu:v100:4|'");
    world.script("nvidia-smi", "echo 'NVIDIA-SMI 535.183.01  Driver Version: 535.183.01  CUDA Version: 12.2'");
    world.script("ldd", "echo 'ldd (GNU libc) 2.28'");
    world.script("srun", "echo \"$SLURM_JOB_ID $*\" >> srun.log; while [ \"$1\" != -c ]; do shift; done; SLURMD_NODENAME=n exec /bin/sh -c \"$2\" /nowhere/cudapin");
    world
        .set("SLURM_JOB_ID", "77")
        .run("probe --slurm gpu -A lab -- --qos=debug")
        .ok()
        .prints("535.183.01")
        .prints("2.28");
    let log = world.read("srun.log");
    assert!(
        log.contains("--account=lab --gres=gpu:a100:1 --exclude=v1 --qos=debug") && !log.starts_with("77"),
        "{log}"
    );
    world.run("probe --slurm gpu --gpus 2").ok();
    assert!(world.read("srun.log").contains("gpu --gpus=2 --exclude=a1"));
    world.run("lock --target cluster.yaml").ok().prints("on gpu/n");
}

/// Probes a partition that `sinfo` lists like this. Also returns each job's options.
fn probe_jobs(sinfo: &str, flags: &str) -> (crate::support::Ran, Vec<String>) {
    let world = World::with_gpu();
    world.script("sinfo", &format!("echo '{sinfo}'"));
    world.script("srun", "while [ \"$1\" != /bin/sh ]; do options=\"$options $1\"; shift; done; echo \"$options\" >> srun.log; exec \"$@\"");
    let ran = world.run(&format!("probe --slurm gpu {flags}"));
    (ran, world.read("srun.log").lines().map(str::to_owned).collect())
}

#[test]
fn features_that_name_a_gpu_separate_nodes_however_many_others_there_are() {
    for [old, new] in [["p100", "a100"], ["GPU_SKU:1080TI", "GPU_SKU:2080TI"], ["pascal", "ampere"], ["cc6.0", "cc8.0"]]
    {
        let nodes = (1..=8)
            .map(|rack| format!("gpu|n{rack}|idle|gpu:4|rack{rack},{}|9000\n", if rack == 8 { old } else { new }));
        let (ran, jobs) = probe_jobs(&nodes.collect::<String>(), "");
        ran.ok().says("n1 and 6 more in gpu count as one kind").says("--all-nodes");
        assert_eq!(jobs.len(), 2, "{old}");
        assert!(jobs.iter().any(|job| job.contains("--exclude=n1,n2,n3,n4,n5,n6,n7 ")), "{jobs:?}");
    }
    probe_jobs("gpu|n1|idle|gpu:4|ib,a100|9000\ngpu|n2|idle|gpu:4|a100,ib|9000", "").0.ok().never("one kind");
}

#[test]
fn a_job_asks_for_a_little_memory_where_slurm_has_it() {
    for (memory, flags, asks) in [("512000", "", true), ("1", "", false), ("512000", "-- --mem-per-cpu=1G", false)] {
        let (ran, jobs) = probe_jobs(&format!("gpu|n1|idle|gpu:4||{memory}"), flags);
        ran.ok();
        assert_eq!(jobs[0].contains("--mem=4096M"), asks, "{jobs:?}");
    }
}

#[test]
fn reserved_nodes_are_queued_for_only_with_a_reservation() {
    let sinfo = "gpu|a1|idle|gpu:a100:4||9000\ngpu|v1|reserved|gpu:v100:4||9000";
    let (ran, jobs) = probe_jobs(sinfo, "");
    ran.ok().says("v1 in gpu is left out: its state is reserved");
    assert_eq!(jobs.len(), 1);
    assert_eq!(probe_jobs(sinfo, "-- --reservation=course").1.len(), 2);
}

/// A node's name, its partition, its GPU, and what the doubles are told there.
const NODES: [[&str; 4]; 6] = [
    ["new1", "new", "a100", ""],
    ["new2", "new", "h100", "DOUBLE_GPUS=H100:90"],
    ["old1", "old", "v100", "DOUBLE_DRIVER=535.183.01 DOUBLE_CUDA=12020 DOUBLE_GPUS=V100:70"],
    ["sick1", "sick", "a100", "DOUBLE_FAULT=cuInit=803"],
    ["shut1", "shut", "a100", ""],
    ["k1", "ancient", "k80", "DOUBLE_DRIVER=470.256.02 DOUBLE_CUDA=11040 DOUBLE_GPUS=K80:37"],
];

pub fn cluster() -> (World, Vec<Daemon>) {
    cluster_of(&NODES, World::with_gpu)
}

/// In a network namespace of this thread's own, since Slurm listens on every address. The world is made inside it.
pub fn cluster_of(nodes: &[[&str; 4]], make_world: impl FnOnce() -> World) -> (World, Vec<Daemon>) {
    // SAFETY: only the network namespace is unshared, which no other thread depends on.
    unsafe { rustix::thread::unshare_unsafe(rustix::thread::UnshareFlags::NEWNET) }.unwrap();
    for line in ["link set lo up", "address add 127.0.0.2/8 dev lo"] {
        Command::new("ip").args(line.split(' ')).ran().ok();
    }
    let mut world = make_world();
    let here = world.outside("").display().to_string();
    let mut settings = format!(
        "ClusterName=test\nSlurmctldHost=localhost(127.0.0.1)\nSlurmUser=root\nAuthInfo=socket={here}munge.socket\n\
         ProctrackType=proctrack/linuxproc\nTaskPlugin=task/none\nMpiDefault=none\nSlurmdParameters=config_overrides\n\
         SelectType=select/cons_tres\nGresTypes=gpu\nStateSaveLocation={here}state\nSlurmdSpoolDir={here}spool-%n\n\
         SlurmctldPidFile={here}control.pid\nSlurmdPidFile={here}%n.pid\nSlurmctldLogFile={here}control.log\n\
         SlurmdLogFile={here}%n.log\nTaskProlog={here}bin/prolog\nMailProg=/bin/true\nSchedulerParameters=sched_interval=1\n"
    );
    let (mut gres, mut prolog) = (String::new(), String::new());
    for (index, [node, _, gpu, variables]) in nodes.iter().enumerate() {
        settings += &format!(
            "NodeName={node} NodeHostname=localhost NodeAddr=127.0.0.1 Port={} CPUs=1 RealMemory=8000 Gres=gpu:{gpu}:1\n",
            7001 + index
        );
        gres += &format!("NodeName={node} Name=gpu Type={gpu} File=/dev/zero\n");
        prolog += &format!("{node}) for v in {variables}; do echo export $v; done ;;\n");
    }
    for partition in nodes.iter().map(|node| node[1]).collect::<BTreeSet<_>>() {
        let nodes: Vec<_> = nodes.iter().filter(|node| node[1] == partition).map(|node| node[0]).collect();
        settings += &format!(
            "PartitionName={partition} Nodes={} State={}\n",
            nodes.join(","),
            if partition == "shut" { "INACTIVE" } else { "UP" }
        );
    }
    world.write("../slurm.conf", settings);
    world.write("../gres.conf", gres);
    world.write("../munge.key", crate::support::packages::noise(128));
    world.script("prolog", &format!("case $SLURMD_NODENAME in\n{prolog}esac"));
    world.set("SLURM_CONF", format!("{here}slurm.conf")).set("PATH", "/usr/bin:/bin");

    let daemon = |program: &str| {
        let mut command = Command::new(format!("/usr/sbin/{program}"));
        command.env("SLURM_CONF", world.outside("slurm.conf"));
        command
    };
    let files = ["socket", "key-file", "pid-file", "seed-file"]
        .map(|what| format!("--{what}={here}munge.{}", what.trim_end_matches("-file")));
    let mut daemons = vec![Daemon::spawn(daemon("munged").args(["--foreground", "--force"]).args(files))];
    wait_until(|| world.outside("munge.socket").exists());
    daemons.push(Daemon::start(daemon("slurmctld").arg("-D"), 6817));
    daemons.extend(nodes.iter().map(|node| Daemon::spawn(daemon("slurmd").args(["-D", "-N", node[0]]))));
    wait_until(|| world.program("sinfo").args(["-h", "-N", "-o", "%T"]).ran().stdout == "idle\n".repeat(nodes.len()));
    (world, daemons)
}

#[test]
#[ignore = "needs Slurm and munge, and root for a network namespace"]
fn a_real_slurm_from_probe_to_lock_to_test() {
    let (world, _daemons) = cluster();
    let slurm = |line: &str| world.program("/bin/sh").args(["-c", line]).ran();
    world.run("probe --slurm new --slurm old").ok().prints("535.183.01").prints("new/new2").says("Saved cluster.yaml");
    world
        .run("install --target cluster.yaml")
        .ok()
        .prints("CUDA 12.2.1: the newest that driver 535.183.01")
        .prints("on old/old1");
    let tested = world.run("test --slurm");
    let rows: Vec<_> =
        tested.ok().stdout.lines().map(|line| line.split_whitespace().take(3).collect::<Vec<_>>().join(" ")).collect();
    assert_eq!(rows, ["Node Partition Verdict", "new1 new passed", "new2 new passed", "old1 old passed"]);

    let saved = world.read("cluster.yaml");
    world
        .run("probe --slurm old,sick,shut")
        .exits(1)
        .says("sick1 in sick: its status is `mismatch`")
        .says("shut1 in shut: Slurm didn't run the job");
    assert_eq!(world.read("cluster.yaml"), saved);
    let failed = world.run("test --json --slurm old,sick,shut");
    failed.exits(1).says("on shut1, sick1").prints("error 803");
    assert_eq!(failed.json()["nodes"][0]["verdict"], "passed");
    world.run("probe --slurm nwe").exits(2).says("did you mean `new`");

    world.run("probe --slurm new,ancient -o wide.yaml").ok();
    world.command("lock --target wide.yaml --cuda >=11.8").env_remove("CUDAPIN_CATALOG").ran().ok();
    world
        .run("lock --target wide.yaml --cuda 12")
        .exits(1)
        .says("For ancient/k1 alone, nothing fits")
        .says("For new/new2 alone, CUDA 12.4.1 fits");

    slurm("sbatch --partition old --gres gpu:1 --output /dev/null --wrap 'sleep 300'").ok();
    let queue = |state: &str| slurm(&format!("squeue -h -t {state} -o %j")).stdout;
    wait_until(|| queue("running").contains("wrap"));
    world
        .run("probe --slurm old --wait 3")
        .exits(1)
        .says("Waiting for old1 in old")
        .says("no node was free within 3 s (Slurm's reason: Resources)");
    assert_eq!(queue("pending"), "");
    let waiting = world.spawn("test --slurm old");
    wait_until(|| queue("pending").contains("cudapin"));
    slurm(&format!("kill -INT {}", waiting.id())).ok();
    finish(waiting).says("The jobs were cancelled");
    assert_eq!(queue("pending"), "");

    slurm("scancel --name wrap; scontrol update NodeName=new2 State=DRAIN Reason=test").ok();
    world.run("test --slurm new").ok().says("new2 in new is left out: its state is drain");
    wait_until(|| queue("running,completing").is_empty());
}
