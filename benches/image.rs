//! Times building a SIF against `apptainer build` on the same tree, and a lookup in a large folder against mksquashfs.
//! See `docs/performance.md`.
//!
//!     cargo bench --bench image [-- cuda torch rebuild lookup]

#[expect(dead_code, reason = "the other benchmarks use the rest")]
mod support;

use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;

use support::{CUDAPIN, MIB, Sample, measure, median, median_of, peak, print_row};

const FOLDER_ENTRIES: usize = 70_000;
const LOOKUPS: usize = 1000;

fn main() {
    support::print_versions(&["apptainer"]);
    if support::is_wanted("cuda") {
        println!("CUDA 12.4.1:");
        let work = support::work_folder();
        against_apptainer(work.path(), &prepare(work.path(), "--driver 550 --cuda 12.4.1"));
    }
    if support::is_wanted("torch") || support::is_wanted("rebuild") {
        println!("A torch venv:");
        let work = support::work_folder();
        let programs = PathBuf::from(std::env::var_os("CUDAPIN_TEST_PROGRAMS").expect("CUDAPIN_TEST_PROGRAMS"));
        std::os::unix::fs::symlink(programs.join("torch"), work.path().join(".venv")).unwrap();
        let build = prepare(work.path(), "--driver 550 --pack .venv");
        if support::is_wanted("rebuild") {
            rebuild(work.path(), &build);
        }
        if support::is_wanted("torch") {
            against_apptainer(work.path(), &build);
        }
    }
    if support::is_wanted("lookup") {
        lookup(support::work_folder().path());
    }
}

fn command(work: &Path, program: &str, arguments: &str) -> Command {
    let mut command = Command::new(program);
    command.args(arguments.split(' ')).current_dir(work);
    command.env("CUDAPIN_PROJECT", work).env("CUDAPIN_CACHE_DIR", "cache").env("APPTAINER_TMPDIR", work);
    command
}

/// Flushes the disk first, so that no run pays for the one before.
fn timed(work: &Path, program: &str, arguments: &str) -> Sample {
    rustix::fs::sync();
    measure(&mut command(work, program, arguments))
}

/// Builds `ours.sif` once, which fills the cache with the packages and any bytecode. Returns the arguments that build it.
fn prepare(work: &Path, flags: &str) -> String {
    std::fs::write(work.join("job.py"), "print()\n").unwrap();
    measure(command(work, CUDAPIN, &format!("fetch --image {flags} --to")).arg(support::archives()));
    let build = format!("image {flags} --copy job.py:/app/ --offline -o ours.sif");
    let sample = measure(command(work, CUDAPIN, &build).arg("--from").arg(support::archives()));
    println!("With an empty cache: {:.1} s, in {:.0} MiB.", sample.seconds, sample.peak_mib);
    build
}

/// A build that has no earlier image to take blocks from.
fn first_build(work: &Path, build: &str) -> Sample {
    std::fs::remove_file(work.join("ours.sif")).unwrap();
    timed(work, CUDAPIN, build)
}

fn rebuild(work: &Path, build: &str) {
    let [mut firsts, mut rebuilds] = [const { Vec::new() }; 2];
    for run in 0..support::runs() {
        firsts.push(first_build(work, build));
        std::fs::write(work.join("job.py"), format!("print({run})\n")).unwrap();
        rebuilds.push(timed(work, CUDAPIN, build));
    }
    println!("\n| | After a script changes | First build | Ratio |\n|---|---|---|---|");
    print_comparison("Time", [median(&rebuilds), median(&firsts)], "s");
    print_comparison("Peak memory", [peak(&rebuilds), peak(&firsts)], "MiB");
}

fn against_apptainer(work: &Path, build: &str) {
    // Extract our image's squashfs, which starts with `hsqs`, to give Apptainer the same tree.
    let mut start = vec![0; 1 << 20];
    std::fs::File::open(work.join("ours.sif")).unwrap().read_exact(&mut start).unwrap();
    let offset = 4096 * start.chunks(4096).position(|block| block.starts_with(b"hsqs")).unwrap();
    measure(&mut command(work, "unsquashfs", &format!("-offset {offset} -dest tree ours.sif")));

    let [mut ours, mut theirs] = [const { Vec::new() }; 2];
    for _ in 0..support::runs() {
        ours.push(first_build(work, build));
        theirs.push(timed(work, "apptainer", "build --force theirs.sif tree"));
    }
    println!("\n| | cudapin | apptainer build | Ratio |\n|---|---|---|---|");
    let sizes = ["ours.sif", "theirs.sif"].map(|name| work.join(name).metadata().unwrap().len() as f64 / MIB);
    let times = [median(&ours), median(&theirs)];
    let peaks = [peak(&ours), peak(&theirs)];
    for (title, values, unit) in [("Time", times, "s"), ("Size", sizes, "MiB"), ("Peak memory", peaks, "MiB")] {
        print_comparison(title, values, unit);
    }
}

fn print_comparison(title: &str, [ours, theirs]: [f64; 2], unit: &str) {
    let cells = [format!("{ours:.1} {unit}"), format!("{theirs:.1} {unit}"), format!("{:.3}", ours / theirs)];
    print_row([title.to_owned()].into_iter().chain(cells));
}

/// Needs root, to mount the images with the kernel's own driver.
fn lookup(work: &Path) {
    let name = |number: usize| format!("data/sample-{number:06}.txt");
    std::fs::create_dir_all(work.join("data")).unwrap();
    std::fs::create_dir(work.join("mounted")).unwrap();
    (0..FOLDER_ENTRIES).for_each(|number| std::fs::write(work.join(name(number)), number.to_string()).unwrap());
    measure(command(work, CUDAPIN, "fetch --driver 550 --cuda 12.4.1 --to").arg(support::archives()));
    measure(command(work, CUDAPIN, "image --copy data:/data -o ours.sqsh --from").arg(support::archives()));
    measure(&mut command(work, "mksquashfs", "data theirs.sqsh -keep-as-directory"));
    // Each run mounts afresh, so that no name is in the kernel's cache, and visits the names out of order.
    let microseconds = |image: &str| {
        measure(&mut command(work, "mount", &format!("-o loop,ro {image} mounted")));
        let start = Instant::now();
        let paths = (0..LOOKUPS).map(|step| work.join("mounted").join(name(step * 7919 % FOLDER_ENTRIES)));
        let found = paths.filter(|path| path.is_file()).count();
        let elapsed = start.elapsed();
        measure(&mut command(work, "umount", "mounted"));
        assert_eq!(found, LOOKUPS);
        elapsed.as_secs_f64() * 1e6 / LOOKUPS as f64
    };
    let runs: Vec<_> = (0..support::runs()).map(|_| ["ours.sqsh", "theirs.sqsh"].map(microseconds)).collect();
    println!("| | cudapin | mksquashfs | Ratio |\n|---|---|---|---|");
    let medians = [0, 1].map(|image| median_of(runs.iter().map(|run| run[image])));
    print_comparison(&format!("`stat` among {FOLDER_ENTRIES} files"), medians, "µs");
}
