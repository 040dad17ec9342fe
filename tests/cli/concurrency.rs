//! Array jobs. `flock` fails in every test, since the machine's double refuses it.

use crate::download::{serving, stuck_install};
use crate::support::server::Reply;
use crate::support::{INSTALL, World, finish};

#[test]
fn sixty_four_installs_at_once_with_the_leader_killed() {
    for links in ["work", "refuse"] {
        let mut world = serving(|_| Reply::Normal);
        world.set("MACHINE_LINKS", links);
        let mut leader = stuck_install(&world, INSTALL);
        let others: Vec<_> = (1..64).map(|_| world.spawn(INSTALL)).collect();
        world.server.behave(|_| Reply::Normal);
        world.server.take_requests();
        leader.kill().unwrap();
        for other in others {
            finish(other).ok();
        }
        finish(leader);
        assert_eq!(world.whole_release(), "12.4.1");
        world.run("lock --check").ok();
        assert!(world.server.take_requests().len() < 32, "the waiting jobs shouldn't each download");
    }
}

#[test]
fn installs_are_right_even_when_leases_fail() {
    let world = serving(|_| Reply::Normal);
    let mut jobs: Vec<_> = (0..16).map(|_| world.spawn(INSTALL)).collect();
    while jobs.iter_mut().any(|job| job.try_wait().unwrap().is_none()) {
        let folders = [world.path(""), world.path(".cuda"), world.outside("cache/v1/work")];
        for entry in folders.iter().flat_map(std::fs::read_dir).flatten().flatten() {
            if entry.file_name().to_string_lossy().contains("lease") {
                let _ = std::fs::remove_file(entry.path());
            }
        }
        std::thread::sleep(std::time::Duration::from_millis(1));
    }
    for job in jobs {
        finish(job).ok();
    }
    assert_eq!(world.whole_release(), "12.4.1");
}

#[test]
fn many_prefixes_share_one_download_while_the_cache_is_pruned() {
    let world = World::new();
    world.run("lock --driver 550").ok();
    let jobs: Vec<_> = (0..24)
        .map(|number| {
            world.spawn(&if number % 4 == 3 {
                "cache prune --all".to_owned()
            } else {
                format!("{INSTALL} --prefix p{number}")
            })
        })
        .collect();
    for (number, job) in jobs.into_iter().enumerate() {
        finish(job).ok();
        if number % 4 != 3 {
            world.run(&format!("verify --prefix p{number}")).ok();
        }
    }
}

#[test]
#[ignore = "waits 20 s for a silent holder"]
fn a_lease_from_a_dead_node_is_taken_over() {
    let world = World::new();
    world.write(".cudapin-lease-.cuda", "othernode-1234-5678");
    world.run(INSTALL).ok().says("Waiting for another cudapin");
}
