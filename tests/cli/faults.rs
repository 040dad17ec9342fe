//! Kills, signals and full disks. No run may leave a prefix that is there but incomplete.

use std::os::unix::process::ExitStatusExt;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};

use crate::download::{serving, stuck_install};
use crate::support::server::Reply;
use crate::support::{INSTALL, INSTALL_OLD, UPGRADE, World, files_under, finish};

/// The prefix is absent, or wholly one of `allowed`; and a retry succeeds and leaves nothing that a prune won't clear.
#[track_caller]
fn check_and_retry(world: &World, allowed: &[&str], retry: &str) {
    if world.path(".cuda").exists() || allowed.len() > 1 {
        assert!(allowed.contains(&&*world.whole_release()));
    }
    world.run(retry).ok();
    assert_eq!(world.whole_release(), "12.4.1");
    world.run("cache prune").ok();
    let left: Vec<_> = files_under(&world.outside(""))
        .into_iter()
        .filter(|name| name.contains("-tmp-") || name.contains("lease"))
        .collect();
    assert!(left.is_empty(), "{left:?}");
}

/// Runs `step` with 1, 2, 3... on two threads, until it says that the command ran to its end.
pub fn at_each_step(step: impl Fn(usize) -> bool + Sync) {
    let last = |first: usize| (first..).step_by(2).find(|number| step(*number)).unwrap();
    let steps = std::thread::scope(|scope| {
        let odd = scope.spawn(|| last(1));
        last(2).max(odd.join().unwrap())
    });
    assert!(steps > 50, "only {steps} steps were seen");
}

#[test]
fn a_kill_at_each_step_of_a_first_install() {
    at_each_step(|step| {
        let world = World::new();
        let ended = world.run_with("MACHINE_KILL_AT", step.to_string(), INSTALL).code == Some(0);
        check_and_retry(&world, &["12.4.1"], INSTALL);
        ended
    });
}

#[test]
fn a_kill_at_each_step_of_an_upgrade() {
    at_each_step(|step| {
        let world = World::new();
        world.run(INSTALL_OLD).ok();
        let ended = world.run_with("MACHINE_KILL_AT", step.to_string(), UPGRADE).code == Some(0);
        check_and_retry(&world, &["12.2.1", "12.4.1"], UPGRADE);
        ended
    });
}

#[test]
fn a_quota_at_each_step_of_an_upgrade() {
    let failures = AtomicUsize::new(0);
    at_each_step(|step| {
        let world = World::new();
        world.run(INSTALL_OLD).ok();
        let lock = world.read("cudapin.lock");
        let ran = world.run_with("MACHINE_FAIL_AT", format!("{step}:{}", libc::EDQUOT), UPGRADE);
        if ran.code != Some(0) {
            failures.fetch_add(1, Ordering::Relaxed);
            ran.exits(1).says("quota");
            assert_eq!(
                (world.whole_release(), world.read("cudapin.lock")),
                ("12.2.1".to_owned(), lock),
                "step {step}: {}",
                ran.stderr
            );
        }
        check_and_retry(&world, &["12.2.1", "12.4.1"], UPGRADE);
        // A fault may be survived, so the end is found by whether a kill at this step still lands.
        let world = World::new();
        world.run(INSTALL_OLD).ok();
        world.run_with("MACHINE_KILL_AT", step.to_string(), UPGRADE).code == Some(0)
    });
    let failures = failures.into_inner();
    assert!(failures > 25, "the quota stopped only {failures} upgrades");
}

#[test]
fn a_kill_at_random_moments() {
    let start = Instant::now();
    serving(|_| Reply::Normal).run(INSTALL).ok();
    let (span, moments) = (start.elapsed().min(Duration::from_millis(300)), crate::support::packages::noise(16));
    for moment in moments {
        let world = serving(|_| Reply::Normal);
        world.run(INSTALL_OLD).ok();
        let mut child = world.spawn(UPGRADE);
        std::thread::sleep(span * u32::from(moment) / 255);
        child.kill().unwrap();
        finish(child);
        check_and_retry(&world, &["12.2.1", "12.4.1"], UPGRADE);
    }
}

#[test]
fn ctrl_c_says_so_cleans_up_and_keeps_the_old_prefix() {
    for signal in [Signal::INT, Signal::TERM] {
        let world = serving(|_| Reply::Normal);
        world.run(INSTALL_OLD).ok();
        let (lock, files) = (world.read("cudapin.lock"), files_under(&world.path("")));
        let child = stuck_install(&world, UPGRADE);
        kill_process(Pid::from_child(&child), signal).unwrap();
        let output = child.wait_with_output().unwrap();
        assert_eq!(output.status.signal(), Some(signal.as_raw()));
        crate::support::Ran::from(output).says("interrupted").says("resume");
        assert_eq!((world.read("cudapin.lock"), files_under(&world.path(""))), (lock, files));
        assert_eq!(world.whole_release(), "12.2.1");
    }
}

#[test]
fn a_disk_or_quota_that_fills_during_a_write() {
    for (error, said) in [(libc::ENOSPC, "The disk is full"), (libc::EDQUOT, "quota")] {
        let world = serving(|_| Reply::Normal);
        world.run(INSTALL_OLD).ok();
        world.run_with("MACHINE_FULL", format!("{error}:9000000"), UPGRADE).exits(1).says(said).says("--cache-dir");
        assert_eq!(world.whole_release(), "12.2.1");
        check_and_retry(&world, &["12.2.1"], UPGRADE);
    }
}

#[test]
fn free_space_is_checked_before_any_download() {
    let world = World::new();
    world.run("lock --driver 550").ok();
    let huge = regex::Regex::new(r"size: \d+")
        .unwrap()
        .replace(&world.read("cudapin.lock"), "size: 9000000000000000")
        .into_owned();
    world.write("cudapin.lock", huge);
    world.run("install").exits(1).says("not enough space").says("is free");
    world.run("fetch --to bundle").exits(1).says("not enough space");
    assert!(world.server.take_requests().is_empty());
}
