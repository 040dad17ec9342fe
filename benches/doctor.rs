//! Times `doctor` on a torch venv, against importing torch. See `docs/performance.md`.

#[expect(dead_code, reason = "the other benchmarks use the rest")]
mod support;

use std::path::PathBuf;
use std::process::Command;

use support::{CUDAPIN, measure, median, peak, print_row};

fn main() {
    support::print_versions(&[]);
    let programs = std::env::var_os("CUDAPIN_TEST_PROGRAMS").expect("CUDAPIN_TEST_PROGRAMS, which .ci/programs fills");
    let venv = PathBuf::from(programs).join("torch");
    let work = support::work_folder();
    let mut doctor = Command::new(CUDAPIN);
    doctor.args(["doctor", "--driver", "580", "--gpu", "a100", "--project"]).arg(work.path()).arg(&venv);
    let mut import = Command::new(venv.join("bin/python"));
    // Python gets its bytecode, which uv doesn't write, without a change to the venv.
    import.args(["-c", "import torch"]).env("PYTHONPYCACHEPREFIX", work.path()).env_remove("PYTHONDONTWRITEBYTECODE");

    let mut commands = [doctor, import];
    let mut samples = [Vec::new(), Vec::new()];
    for run in 0..=support::runs() {
        for (command, samples) in commands.iter_mut().zip(&mut samples) {
            let sample = measure(command);
            // The first run only warms the caches.
            samples.extend((run > 0).then_some(sample));
        }
    }
    println!("| | cudapin doctor | python -c 'import torch' | Ratio |\n|---|---|---|---|");
    let times = samples.each_ref().map(|samples| median(samples));
    let peaks = samples.each_ref().map(|samples| peak(samples));
    for (title, [ours, theirs], unit) in [("Time", times, "s"), ("Peak memory", peaks, "MiB")] {
        let ratio = format!("{:.3}", ours / theirs);
        print_row([title.to_owned(), format!("{ours:.2} {unit}"), format!("{theirs:.2} {unit}"), ratio]);
    }
}
