//! The file that a download is saved to as it arrives, so that a later run can resume from it.

use std::io::{self, Write};
use std::path::Path;
use std::time::{Duration, Instant};

use crate::disk;

/// The first bytes are always saved. That is enough to measure the connection's speed beyond its initial burst.
const ALWAYS_SAVED_BYTES: u64 = 32 << 20;

#[derive(Clone, Copy)]
pub struct Partial<'a> {
    pub path: &'a Path,
    /// The caller needs the whole archive on disk afterwards.
    pub keep_all: bool,
}

/// Writes a download to its partial file, and stops doing so if the network turns out to be faster than unpacking.
///
/// A resumed install has to unpack the saved bytes again, so on such a network resuming would gain no time. Saving
/// would only add about 50% to what every install writes.
pub struct PartialWriter {
    file: Option<fs_err::File>,
    keep_all: bool,
    saved: u64,
    /// Time spent saving bytes and passing them on.
    busy: Duration,
    /// Time spent waiting for the network, after the first bytes.
    idle: Duration,
    last_done: Option<Instant>,
}

impl PartialWriter {
    /// `file` is positioned where the download starts.
    pub fn new(file: fs_err::File, keep_all: bool) -> Self {
        Self { file: Some(file), keep_all, saved: 0, busy: Duration::ZERO, idle: Duration::ZERO, last_done: None }
    }

    /// Saves `bytes` if that is worthwhile, then hands them to `pass_on`.
    pub fn receive<B: std::ops::Deref<Target = [u8]>, T>(
        &mut self,
        bytes: B,
        pass_on: impl FnOnce(B) -> T,
    ) -> io::Result<T> {
        let arrived = Instant::now();
        self.idle += self.last_done.map_or(Duration::ZERO, |done| arrived - done);
        if !self.keep_all && should_stop_saving(self.saved, self.busy, self.idle) {
            self.file = None;
        }
        if let Some(file) = &mut self.file {
            file.write_all(&bytes)?;
            self.saved += bytes.len() as u64;
        }
        let result = pass_on(bytes);
        self.busy += arrived.elapsed();
        self.last_done = Some(Instant::now());
        Ok(result)
    }

    pub fn finish(self, size: u64) -> io::Result<()> {
        self.file.map_or(Ok(()), |file| file.set_len(size).and_then(|()| disk::close(file)))
    }
}

fn should_stop_saving(saved: u64, busy: Duration, idle: Duration) -> bool {
    saved >= ALWAYS_SAVED_BYTES && idle * 4 < busy
}

#[test]
fn saving_stops_only_when_the_network_is_rarely_waited_for() {
    let seconds = Duration::from_secs;
    assert!(should_stop_saving(ALWAYS_SAVED_BYTES, seconds(9), seconds(1)));
    assert!(!should_stop_saving(ALWAYS_SAVED_BYTES - 1, seconds(9), seconds(0)));
    assert!(!should_stop_saving(ALWAYS_SAVED_BYTES * 9, seconds(6), seconds(4)));
}
