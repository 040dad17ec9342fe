//! Shared by the benchmarks: measuring a command's time and memory, and printing the results.

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Instant;

pub const CUDAPIN: &str = env!("CARGO_BIN_EXE_cudapin");
pub const MIB: f64 = 1_048_576.0;

#[derive(Clone, Copy)]
pub struct Sample {
    pub seconds: f64,
    /// In user and kernel mode, over all threads.
    pub cpu_seconds: f64,
    pub peak_mib: f64,
}

/// Wall time and peak resident memory. A command that fails ends the benchmark.
#[expect(clippy::zombie_processes, reason = "wait4 reaps it, and gives its peak memory")]
pub fn measure(command: &mut Command) -> Sample {
    let log = tempfile::NamedTempFile::new().unwrap();
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(log.reopen().unwrap());
    let start = Instant::now();
    let child = command.spawn().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    // SAFETY: all zeros is a valid `rusage`, and both pointers are to live locals.
    let (status, usage) = unsafe {
        let (mut status, mut usage) = (0, std::mem::zeroed::<libc::rusage>());
        libc::wait4(child.id().cast_signed(), &raw mut status, 0, &raw mut usage);
        (status, usage)
    };
    let seconds = start.elapsed().as_secs_f64();
    assert!(status == 0, "{command:?} failed:\n{}", std::fs::read_to_string(log.path()).unwrap());
    let cpu_seconds =
        [usage.ru_utime, usage.ru_stime].iter().map(|time| time.tv_sec as f64 + time.tv_usec as f64 / 1e6).sum();
    Sample { seconds, cpu_seconds, peak_mib: usage.ru_maxrss as f64 / 1024.0 }
}

/// The median time, in seconds.
pub fn median(samples: &[Sample]) -> f64 {
    median_of(samples.iter().map(|sample| sample.seconds))
}

pub fn median_of(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values = Vec::from_iter(values);
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// The highest peak memory, in MiB.
pub fn peak(samples: &[Sample]) -> f64 {
    samples.iter().map(|sample| sample.peak_mib).fold(0.0, f64::max)
}

/// Space on disk, with each hard-linked file counted once.
pub fn disk_mib(root: &Path) -> f64 {
    fn blocks(path: &Path, seen: &mut BTreeSet<u64>) -> u64 {
        let metadata = path.symlink_metadata().unwrap();
        let inside = metadata.is_dir().then(|| std::fs::read_dir(path).unwrap()).into_iter().flatten();
        let own = if seen.insert(metadata.ino()) { metadata.blocks() } else { 0 };
        own + inside.map(|entry| blocks(&entry.unwrap().path(), seen)).sum::<u64>()
    }
    blocks(root, &mut BTreeSet::new()) as f64 * 512.0 / MIB
}

/// Empties a folder, and flushes the disk so that no run pays for the one before.
pub fn reset(folder: &Path) {
    let _ = std::fs::remove_dir_all(folder);
    std::fs::create_dir_all(folder).unwrap();
    rustix::fs::sync();
}

pub fn work_folder() -> tempfile::TempDir {
    tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap()
}

/// Real archives are fetched once, and kept where the tests keep theirs.
pub fn archives() -> PathBuf {
    std::env::var_os("CUDAPIN_TEST_ARCHIVES")
        .map_or(Path::new(env!("CARGO_TARGET_TMPDIR")).join("archives"), PathBuf::from)
}

/// The cases that the command line names. None means all.
fn named_cases() -> Vec<String> {
    std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect()
}

pub fn is_wanted(case: &str) -> bool {
    let named = named_cases();
    named.is_empty() || named.iter().any(|word| word == case)
}

pub fn runs() -> usize {
    std::env::var("RUNS").map_or(3, |runs| runs.parse().expect("RUNS is a number"))
}

pub fn print_versions(programs: &[&str]) {
    for program in programs {
        let output =
            Command::new(program).arg("--version").output().unwrap_or_else(|_| panic!("{program} must be on PATH"));
        println!("{program}: {}", String::from_utf8_lossy(&output.stdout).trim());
    }
    println!("{} cores, median of {} runs\n", std::thread::available_parallelism().unwrap(), runs());
}

pub fn print_row(cells: impl IntoIterator<Item = String>) {
    println!("| {} |", cells.into_iter().collect::<Vec<_>>().join(" | "));
}
