//! Times `run -- true` in a project with five environments, against projects with one. See `docs/performance.md`.

#[expect(dead_code, reason = "the other benchmarks use the rest")]
mod support;

use std::process::Command;

use support::{CUDAPIN, measure, median, print_row};

const RUNS: usize = 201;
/// Every project runs CUDA 12.8.1, so that only the choice differs.
const SETTINGS: &str = "cuda: 12.8.1\n";
const GPUS: [&str; 5] = ["a100", "v100", "l4", "h100", "b200"];

fn config(environments: usize) -> String {
    let target = |gpu: &str| format!("targets: [{{driver: 570, gpus: [{gpu}]}}]");
    if environments == 0 {
        return format!("{SETTINGS}{}", target(GPUS[0]));
    }
    let entries: Vec<_> = GPUS[..environments].iter().map(|gpu| format!("  {gpu}: {{{}}}", target(gpu))).collect();
    format!("{SETTINGS}environments:\n{}", entries.join("\n"))
}

fn main() {
    let work = support::work_folder();
    let cases = [("No named environment", 0), ("One", 1), ("Five", 5)];
    let cudapin = |environments: usize, arguments: &str| {
        let mut command = Command::new(CUDAPIN);
        command.args(arguments.split(' ')).current_dir(work.path().join(environments.to_string()));
        command.env("CUDAPIN_CACHE_DIR", work.path().join("cache"));
        command
    };
    for (_, environments) in cases {
        let project = work.path().join(environments.to_string());
        std::fs::create_dir(&project).unwrap();
        std::fs::write(project.join("cudapin.yaml"), config(environments)).unwrap();
        measure(cudapin(environments, "fetch --to").arg(support::archives()));
        measure(cudapin(environments, "install --no-test --from").arg(support::archives()));
    }

    let mut samples = cases.map(|_| Vec::new());
    for _ in 0..RUNS {
        for ((_, environments), samples) in cases.iter().zip(&mut samples) {
            samples.push(measure(&mut cudapin(*environments, "run -- true")));
        }
    }
    let times = samples.map(|samples| 1000.0 * median(&samples));
    println!("| Project | `run -- true` | Five / this |\n|---|---|---|");
    for ((title, _), time) in cases.iter().zip(times) {
        print_row([(*title).to_owned(), format!("{time:.1} ms"), format!("{:.2}", times[2] / time)]);
    }
}
