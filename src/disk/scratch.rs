//! Temporary files and folders. Each is named after the process that owns it, which keeps touching it as a heartbeat.
//!
//! It's removed however that process ends: by `Drop` normally, by the signal handler after SIGINT or SIGTERM, and by
//! the next run's [`remove_abandoned`] after SIGKILL.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard, Once, PoisonError, mpsc};
use std::time::Duration;

use rustix::fs::{AtFlags, CWD, Timespec, Timestamps, UTIME_NOW};
use signal_hook::consts::{SIGINT, SIGTERM};

use super::owner;
use crate::util::threads;

const NAME_PREFIX: &str = ".cudapin-tmp-";
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(2);
/// A path with no heartbeat for this long counts as abandoned. That is long enough to cover clock skew between
/// machines.
const ABANDONED_AFTER: Duration = Duration::from_secs(600);

/// Every scratch path of this process. A rename holds the lock, so the signal handler never deletes part of a folder
/// that is being published.
static TRACKED_PATHS: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

fn tracked_paths() -> MutexGuard<'static, Vec<PathBuf>> {
    TRACKED_PATHS.lock().unwrap_or_else(PoisonError::into_inner)
}

static SIGNAL_LOCK: Mutex<()> = Mutex::new(());

/// Delays the handling of a signal until `steps` have finished. They should be quick.
pub fn uninterrupted<T>(steps: impl FnOnce() -> T) -> T {
    let _guard = SIGNAL_LOCK.lock();
    steps()
}

pub struct Scratch {
    path: PathBuf,
}

impl Scratch {
    /// An unused name in `folder`. Nothing is made yet.
    pub fn name_in(folder: &Path) -> Self {
        static COUNT: AtomicU64 = AtomicU64::new(0);
        Self::adopt(folder.join(format!(
            "{NAME_PREFIX}{}-{}",
            *owner::THIS_PROCESS,
            COUNT.fetch_add(1, Ordering::Relaxed)
        )))
    }

    pub fn folder_in(parent: &Path) -> io::Result<Self> {
        fs_err::create_dir_all(parent)?;
        let scratch = Self::name_in(parent);
        std::fs::create_dir(&scratch.path)
            .map_err(|error| io::Error::new(error.kind(), format!("can't write to {}: {error}", parent.display())))?;
        Ok(scratch)
    }

    /// Takes charge of `path`: keeps it touched, and removes it in the end.
    pub(super) fn adopt(path: PathBuf) -> Self {
        static START_HEARTBEAT: Once = Once::new();
        // Without the thread, a process on another machine may take this one's lease over, which is safe.
        START_HEARTBEAT.call_once(|| drop(threads::spawn(run_heartbeat)));
        tracked_paths().push(path.clone());
        Self { path }
    }

    pub fn is_scratch(name: &std::ffi::OsStr) -> bool {
        name.as_encoded_bytes().starts_with(NAME_PREFIX.as_bytes())
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn rename_to(&self, destination: &Path) -> io::Result<()> {
        let _guard = tracked_paths();
        fs_err::rename(&self.path, destination)
    }

    /// Stops tracking the path, without removing it.
    pub(super) fn disown(&mut self) {
        tracked_paths().retain(|path| *path != self.path);
        self.path = PathBuf::new();
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let _ = remove_in_place(&self.path);
        self.disown();
    }
}

pub(super) fn remove_in_place(path: &Path) -> io::Result<()> {
    let removed = if path.symlink_metadata().is_ok_and(|metadata| metadata.is_dir()) {
        fs_err::remove_dir_all(path)
    } else {
        fs_err::remove_file(path)
    };
    removed.or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

fn run_heartbeat() {
    let now = Timespec { tv_sec: 0, tv_nsec: UTIME_NOW };
    loop {
        std::thread::sleep(HEARTBEAT_INTERVAL);
        let paths = tracked_paths().clone();
        for path in paths {
            let times = Timestamps { last_access: now, last_modification: now };
            let _ = rustix::fs::utimensat(CWD, &path, &times, AtFlags::SYMLINK_NOFOLLOW);
        }
    }
}

/// On Ctrl-C or a scheduler's SIGTERM: calls `announce`, removes every scratch path, and dies of that signal.
pub fn clean_up_on_signal(announce: impl FnOnce() + Send + 'static) {
    // A shell starts background jobs with SIGINT ignored, and that must stay so.
    let wanted = [SIGINT, SIGTERM].into_iter().filter(|signal| !is_ignored(*signal));
    let (registering, registered) = mpsc::channel::<()>();
    // The thread registers the handlers itself. If it can't start, the signals then still end the process.
    let _ = threads::spawn(move || {
        let Ok(mut signals) = signal_hook::iterator::Signals::new(wanted) else { return };
        drop(registering);
        if let Some(signal) = signals.forever().next() {
            let _guard = SIGNAL_LOCK.lock();
            let paths = tracked_paths();
            announce();
            // Twice, because other threads may still be adding files during the first pass.
            paths.iter().chain(paths.iter()).for_each(|path| drop(remove_in_place(path)));
            let _ = signal_hook::low_level::emulate_default_handler(signal);
        }
    });
    let _ = registered.recv();
}

fn is_ignored(signal: i32) -> bool {
    // SAFETY: with a null new action, `sigaction` only fills in `current`.
    unsafe {
        let mut current: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &raw mut current) == 0 && current.sa_sigaction == libc::SIG_IGN
    }
}

/// Never returns once a signal is being handled, so that errors caused by the clean-up aren't reported.
pub fn wait_for_signal_cleanup() {
    drop(tracked_paths());
}

/// Each scratch path in `folder`, and whether its owner has ended.
fn scratch_in(folder: &Path) -> impl Iterator<Item = (PathBuf, bool)> {
    super::names_in(folder).into_iter().filter_map(|name| {
        let path = folder.join(&name);
        let has_no_heartbeat = || {
            path.symlink_metadata()
                .and_then(|metadata| metadata.modified())
                .is_ok_and(|time| time.elapsed().is_ok_and(|age| age > ABANDONED_AFTER))
        };
        let ended = owner::has_ended(name.to_str()?.strip_prefix(NAME_PREFIX)?).unwrap_or_else(has_no_heartbeat);
        Some((path, ended))
    })
}

pub fn abandoned_in(folder: &Path) -> Vec<PathBuf> {
    scratch_in(folder).filter(|(_, ended)| *ended).map(|(path, _)| path).collect()
}

pub fn live_in(folder: &Path) -> Vec<PathBuf> {
    scratch_in(folder).filter(|(_, ended)| !ended).map(|(path, _)| path).collect()
}

/// Removes what killed runs left in `folder`.
pub fn remove_abandoned(folder: &Path) {
    for path in abandoned_in(folder) {
        let _ = super::remove(&path);
    }
}
