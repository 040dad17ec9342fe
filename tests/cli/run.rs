use std::io::{BufRead, BufReader};
use std::process::Stdio;

use crate::support::{BINARY, INSTALL, INSTALL_OLD, Run, UPGRADE, World, doubles, finish};

#[test]
fn the_command_replaces_the_process() {
    let world = World::new();
    world.run(INSTALL).ok();
    let child = world
        .command("run -- /bin/sh -c")
        .args(["echo $$ \"$CUDA_HOME\" \"$1\"; exit 7", "sh", "--a b"])
        .spawn()
        .unwrap();
    let expected = format!("{} {} --a b\n", child.id(), world.path(".cuda").display());
    assert_eq!(finish(child).exits(7).stdout, expected);
    world.run("run -- absent").exits(127).says("absent");
    world.run("run -- ./cudapin.lock").exits(126);
}

#[test]
fn it_refuses_a_prefix_that_is_absent_or_damaged_and_warns_of_a_stale_one() {
    let world = World::new();
    world.run("run -- /bin/true").exits(1).says("cudapin install");
    world.run(INSTALL_OLD).ok();
    world.run("lock --driver 550 --upgrade").ok();
    world.run("run -- /bin/true").ok().says("The prefix ");
    std::fs::remove_file(world.path(".cuda/lib/libcublas.so.12.2.5.8")).unwrap();
    world.run("run -- /bin/true").exits(1).says("verify --repair");
}

#[test]
fn a_running_program_keeps_working_through_an_upgrade_and_a_prune() {
    for launch in ["exec \"$0\" run -- \"$1\"", "eval \"$(\"$0\" env)\"; exec \"$1\""] {
        let world = World::new();
        world.run(INSTALL_OLD).ok();
        let mut command = world.program("/bin/sh");
        let mut program = command
            .args(["-c", launch, BINARY])
            .arg(doubles::path("late_loader"))
            .stdin(Stdio::piped())
            .spawn()
            .unwrap();
        let mut lines = BufReader::new(program.stdout.take().unwrap()).lines();
        assert_eq!(lines.next().unwrap().unwrap(), "loaded 12.2");
        world.run(UPGRADE).ok();
        world.run("cache prune --all").ok().says(&format!("process {} is using", program.id()));
        drop(program.stdin.take());
        assert_eq!(lines.next().unwrap().unwrap(), "compiled with result 0");
        finish(program).ok();
        world.command("run --").arg(doubles::path("late_loader")).ran().ok().prints("loaded 12.4");
    }
}
