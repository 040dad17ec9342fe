//! Servers that misbehave.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Instant;

use crate::support::packages::large_cublas;
use crate::support::server::{Reply, Request, Server};
use crate::support::{INSTALL, Run, World, files_under, finish, sha256, wait_until};

/// The bytes that cudapin asks for at a time.
const RANGE: usize = 1536 << 10;
/// Where an interrupted download stops.
const SAVED: usize = RANGE + RANGE / 2;

/// A world whose large cuBLAS is served by `behaviour`.
pub fn serving(behaviour: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> World {
    let mut world = World::new();
    world.replace(&large_cublas());
    world.server.behave(
        move |request| if request.path.contains("libcublas-12.4") { behaviour(request) } else { Reply::Normal },
    );
    world
}

pub fn partial(world: &World) -> std::path::PathBuf {
    world.outside("cache/v1/partial").join(sha256(large_cublas().bytes))
}

/// Starts an install, and returns once `SAVED` bytes of cuBLAS are on disk and the rest is held back.
pub fn stuck_install(world: &World, line: &str) -> std::process::Child {
    world.server.behave(|request| match request.start() {
        0 => Reply::Normal,
        _ => Reply::Stall(SAVED - RANGE),
    });
    let (child, path) = (world.spawn(line), partial(world));
    wait_until(|| path.metadata().is_ok_and(|metadata| metadata.len() == SAVED as u64));
    child
}

/// Where each request for cuBLAS began, sorted.
fn starts(world: &World) -> Vec<usize> {
    let requests = world.server.take_requests().into_iter().filter(|request| request.path.contains("libcublas"));
    let mut starts: Vec<_> = requests.map(|request| request.start()).collect();
    starts.sort_unstable();
    starts
}

#[track_caller]
fn installs(world: &World) {
    world.run(INSTALL).ok();
    assert_eq!(world.whole_release(), "12.4.1");
    assert!(files_under(&world.outside("cache/v1/partial")).is_empty(), "archives aren't kept");
}

#[test]
fn a_large_file_comes_over_several_ranges_at_once() {
    let waiting = AtomicUsize::new(0);
    let world = serving(move |request| {
        // None of the later three is answered until all three have been asked for.
        if request.start() > 0 {
            waiting.fetch_add(1, Ordering::SeqCst);
            wait_until(|| waiting.load(Ordering::SeqCst) >= 3);
        }
        Reply::Normal
    });
    installs(&world);
    assert_eq!(starts(&world), [0, RANGE, 2 * RANGE, 3 * RANGE]);
}

#[test]
fn a_dropped_connection_resumes_at_the_byte() {
    let world = serving(|request| if request.start() == RANGE { Reply::Cut(1234) } else { Reply::Normal });
    installs(&world);
    assert_eq!(starts(&world), [0, RANGE, RANGE + 1234, 2 * RANGE, 3 * RANGE]);
}

#[test]
fn a_link_that_always_drops_still_finishes() {
    installs(&serving(|_| Reply::Cut(400_000)));
}

#[test]
fn a_killed_download_resumes() {
    for damaged in [false, true] {
        let world = serving(|_| Reply::Normal);
        let mut child = stuck_install(&world, INSTALL);
        child.kill().unwrap();
        finish(child);
        if damaged {
            std::fs::write(partial(&world), vec![7; SAVED]).unwrap();
        }
        world.server.behave(|_| Reply::Normal);
        world.server.take_requests();
        installs(&world);
        let starts = starts(&world);
        assert!(starts.contains(&SAVED) && starts.contains(&0) == damaged, "{starts:?}");
    }
}

#[test]
fn a_server_that_ignores_ranges() {
    let world = serving(|_| Reply::IgnoreRange);
    installs(&world);
    assert_eq!(starts(&world), [0]);
    installs(&serving(|request| if request.number == 0 { Reply::CutWhole(SAVED) } else { Reply::IgnoreRange }));
    installs(&serving(|request| if request.start() == 2 * RANGE { Reply::IgnoreRange } else { Reply::Normal }));
}

#[test]
fn a_stall_times_out_and_resumes() {
    let mut world = serving(|request| if request.start() == 2 * RANGE { Reply::Stall(99) } else { Reply::Normal });
    world.set("CUDAPIN_HTTP_TIMEOUT", "2");
    installs(&world);
    assert!(starts(&world).contains(&(2 * RANGE + 99)));
}

#[test]
fn a_mirror_that_fetches_the_whole_file_first_is_waited_for() {
    let mut world = serving(|request| if request.number < 3 { Reply::Silent } else { Reply::Normal });
    world.set("CUDAPIN_HTTP_TIMEOUT", "0.5").run(INSTALL).ok().says("sent nothing for 0.5 s; trying again");
}

#[test]
fn a_mirror_that_never_answers_names_the_timeout() {
    let mut world = serving(|_| Reply::Silent);
    world.set("CUDAPIN_HTTP_TIMEOUT", "0.5").run(INSTALL).exits(1).says("CUDAPIN_HTTP_TIMEOUT").never("PROXY");
}

#[test]
fn retry_after_is_obeyed() {
    let first = std::sync::OnceLock::new();
    installs(&serving(move |request| match (request.number, first.get_or_init(Instant::now).elapsed().as_secs()) {
        (0, _) => Reply::Custom(429, vec![("Retry-After", "1".into())], Vec::new()),
        (_, 0) => Reply::status(403),
        _ => Reply::Normal,
    }));
    let far_off =
        serving(|_| Reply::Custom(429, vec![("Retry-After", "Fri, 01 Jan 2100 00:00:00 GMT".into())], Vec::new()));
    far_off.run(INSTALL).exits(1).says("429").says("try again later");
}

#[test]
fn server_errors_are_retried_but_not_for_ever() {
    installs(&serving(|request| {
        if request.number % 3 < 2 { Reply::status(500 + request.number as u16 % 4) } else { Reply::Normal }
    }));
    serving(|_| Reply::status(502)).run(INSTALL).exits(1).says("502").says("--source");
}

#[test]
fn a_proxys_page_is_named_as_one() {
    let page = |kind: &'static str, length: usize| {
        let mut body = b"<html>Please log in".to_vec();
        body.resize(length, b' ');
        serving(move |_| Reply::Custom(200, vec![("Content-Type", kind.into())], body.clone()))
    };
    for world in [page("text/html; charset=utf-8", 100), page("application/octet-stream", large_cublas().bytes.len())] {
        world.run(INSTALL).exits(1).says("HTML page").says("proxy");
        assert_eq!(partial(&world).metadata().map_or(0, |metadata| metadata.len()), 0);
    }
}

#[test]
fn a_range_that_was_not_asked_for_is_refused() {
    let wrong = |_: &Request| {
        Reply::Custom(206, vec![("Content-Range", format!("bytes 5-9/{}", large_cublas().bytes.len()))], vec![0; 5])
    };
    serving(wrong).run(INSTALL).exits(1).says("a different byte range than was requested");
}

#[test]
fn redirects_are_followed_and_an_expired_one_is_renewed() {
    let elsewhere = Server::start();
    let to = elsewhere.clone();
    for number in 0..8 {
        elsewhere.put(&format!("/signed{number}"), large_cublas().bytes);
    }
    elsewhere.behave(
        |request| if request.path == "/signed0" && request.number > 0 { Reply::status(403) } else { Reply::Normal },
    );
    installs(&serving(move |request| Reply::redirect(to.url(&format!("/signed{}", request.number)))));
    serving(|request| Reply::redirect(request.path.clone())).run(INSTALL).exits(1).says("redirects more than");
}

#[test]
fn credentials_work_and_go_nowhere_else() {
    for from_netrc in [false, true] {
        let mut world = World::new();
        let (elsewhere, archive) = (Server::start(), crate::support::packages::find("conda-forge", "cublas"));
        elsewhere.put("/file", archive.bytes);
        let other_host = format!("http://localhost:{}/file", elsewhere.port);
        world.server.behave(move |request| match request.headers.get("authorization").map(String::as_str) {
            Some("Basic bWU6czNjckB0") if request.path.contains("libcublas") => Reply::redirect(other_host.clone()),
            Some("Basic bWU6czNjckB0") => Reply::Normal,
            _ => Reply::status(401),
        });
        world.run(INSTALL).exits(1).says("401").says("netrc");
        if from_netrc {
            world.write(
                "../home/.netrc",
                "machine 127.0.0.1\r\n  login me\r\n  password s3cr@t\r\ndefault login me password s3cr@t\r\n",
            );
        } else {
            world.set("CUDAPIN_CONDA_CHANNEL", world.server.url("/conda-forge").replace("//", "//me:s3cr%40t@"));
        }
        world.run(&format!("{INSTALL} --verbose")).ok().never("s3cr");
        world.run("install --help").ok().never("s3cr");
        let seen = elsewhere.take_requests();
        assert!(!seen.is_empty() && seen.iter().all(|request| !format!("{request:?}").contains("bWU6") && !request.headers.contains_key("referer")));
        let stored = files_under(&world.outside("")).into_iter().filter(|name| !name.ends_with(".netrc"));
        for name in stored.filter(|name| world.outside(name).is_file()) {
            let bytes = std::fs::read(world.outside(&name)).unwrap();
            assert!(!String::from_utf8_lossy(&bytes).contains("s3cr"), "{name} holds the password");
        }
    }
}

#[test]
fn errors_do_not_show_credentials() {
    let world = World::new();
    let port = world.server.port;
    for channel in [
        format!("http://me:s3cret@127.0.0.1:{port}/t/s3cret/absent?key=s3cret"),
        "http://me:s3cret#1@127.0.0.1:1/".to_owned(),
        "me:s3cret@127.0.0.1/channel".to_owned(),
    ] {
        let ran = world.command(INSTALL).args(["--verbose", "--conda-channel", &channel]).ran();
        assert_ne!(ran.never("s3cret").code, Some(0));
    }
}

#[test]
fn a_server_that_stops_honouring_ranges_is_read_once_more() {
    let world = serving(|request| if request.number == 0 { Reply::Normal } else { Reply::IgnoreRange });
    installs(&world);
    assert_eq!(starts(&world), [0, RANGE, RANGE, 2 * RANGE, 3 * RANGE]);
}

#[test]
fn a_url_given_for_a_path_shows_no_password() {
    World::new().run("lock --driver 550 --catalog https://me:s3cret@127.0.0.1/catalog.json").exits(2).never("s3cret");
}
