//! The smoke test's report as text, for `install` and `test`.

use console::style;
use itertools::Itertools;

use super::table::Table;
use crate::smoke::{Part, Report, StageName, Status, Verdict};
use crate::util::text;

/// The verdict in one line.
pub fn summary(report: &Report) -> String {
    let names = |status| report.stages.iter().filter(|stage| stage.status == status).map(|stage| stage.name).join(", ");
    let inference = &report.stage(StageName::Inference).detail;
    match report.verdict {
        Verdict::Passed => {
            let passed = report.passed_gpu_count();
            let gpus = match report.gpus.len() {
                all if all > passed => format!("{passed} of {all} GPUs"),
                _ => text::count(passed, "GPU"),
            };
            format!("{} on {gpus}: {inference}", style("Test passed").green())
        }
        Verdict::Partial => {
            format!("{}: a GPU answered, but the model didn't run, as {inference}", style("Test partial").yellow())
        }
        Verdict::Failed => format!("{} at {}", style("Test failed").red(), names(Status::Failed)),
        Verdict::NoGpu => format!(
            "{}: {}. Passed: {}. Not run: {}.",
            style("Not tested on a GPU").yellow(),
            report.stage(StageName::Driver).detail.trim_end_matches('.'),
            Some(names(Status::Passed)).filter(|names| !names.is_empty()).as_deref().unwrap_or("nothing"),
            names(Status::NotRun)
        ),
    }
}

fn row(name: &str, status: Status, detail: &str) -> Vec<String> {
    let status = match status {
        Status::Passed => style(status).green(),
        Status::Failed => style(status).red(),
        Status::NotRun => style(status).yellow(),
    };
    vec![name.to_owned(), status.to_string(), detail.to_owned()]
}

/// The details of the test, or of each of its parts, and then the summary.
pub fn full(report: &Report) -> String {
    let of_part = |part: &Part| {
        let python = part.python.as_ref().map(|python| format!(", in {python}")).unwrap_or_default();
        format!("{}{python}\n{}", style(&part.name).bold(), details(&part.report))
    };
    let details = if report.parts.is_empty() { details(report) } else { report.parts.iter().map(of_part).join("\n\n") };
    format!("{details}\n\n{}", summary(report))
}

/// Every stage, each GPU, the model's answers, and the libraries that were loaded.
fn details(report: &Report) -> String {
    let stages = report.stages.iter().map(|stage| row(&stage.name.to_string(), stage.status, &stage.detail));
    let mut sections = vec![Table::default().rows(stages).render()];
    sections.splice(..0, report.environment.iter().map(|name| format!("Environment: {name}")));
    // With one GPU, the stages say it all.
    if report.gpus.len() > 1 {
        let gpus = report.gpus.iter().map(|gpu| row(&gpu.gpu, gpu.status, &gpu.detail));
        sections.push(Table::default().rows(gpus).render());
    }
    if let Some(first) = report.inference.first() {
        let mut answers = report.inference.iter().map(|inference| {
            let error = inference.largest_error.map_or("not a number".to_owned(), |error| format!("{error:.1e}"));
            format!(
                "Digits read   {}  {}, largest error {error}",
                inference.predictions.iter().join(" "),
                inference.gpu
            )
        });
        sections.push(format!("Digits shown  {}\n{}", first.labels.iter().join(" "), answers.join("\n")));
    }
    if !report.libraries.is_empty() {
        sections.push(format!("Loaded:\n  {}", report.libraries.join("\n  ")));
    }
    sections.join("\n\n")
}
