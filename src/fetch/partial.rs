//! The file that a download is saved to as it arrives, so that a later run can resume from it.

use std::io::{self, Write};
use std::path::Path;
use std::time::{Duration, Instant};

use crate::disk;

/// Enough to judge a link by, past the burst at its start.
const ALWAYS_SAVED: u64 = 64 << 20;

#[derive(Clone, Copy)]
pub struct Partial<'a> {
    pub path: &'a Path,
    /// The caller needs the whole archive on disk afterwards.
    pub whole: bool,
}

/// A resumed install must unpack the saved bytes again. So where the link outruns unpacking, saving them would gain no
/// time after a kill, and would add half as much again to what every install writes. There, saving stops.
pub struct Saver {
    file: Option<fs_err::File>,
    whole: bool,
    saved: u64,
    /// Since the first bytes: the time spent passing them on, and the time spent waiting for more.
    busy: Duration,
    idle: Duration,
    last_done: Option<Instant>,
}

impl Saver {
    /// `file` is positioned where the download starts.
    pub fn new(file: fs_err::File, whole: bool) -> Self {
        Self { file: Some(file), whole, saved: 0, busy: Duration::ZERO, idle: Duration::ZERO, last_done: None }
    }

    /// Saves `bytes` if that is worthwhile, then hands them to `pass_on`.
    pub fn receive<B: std::ops::Deref<Target = [u8]>, T>(
        &mut self,
        bytes: B,
        pass_on: impl FnOnce(B) -> T,
    ) -> io::Result<T> {
        let arrived = Instant::now();
        self.idle += self.last_done.map_or(Duration::ZERO, |done| arrived - done);
        if !self.whole && is_pointless(self.saved, self.busy, self.idle) {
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

fn is_pointless(saved: u64, busy: Duration, idle: Duration) -> bool {
    saved >= ALWAYS_SAVED && idle * 4 < busy
}

#[test]
fn saving_stops_only_on_a_link_that_is_hardly_waited_for() {
    let seconds = Duration::from_secs;
    assert!(is_pointless(ALWAYS_SAVED, seconds(9), seconds(1)));
    assert!(!is_pointless(ALWAYS_SAVED - 1, seconds(9), seconds(0)));
    assert!(!is_pointless(ALWAYS_SAVED * 9, seconds(6), seconds(4)));
}
