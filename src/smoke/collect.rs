//! Making a report from the messages of a test's child process, which may have died at any point.

use itertools::Itertools;

use super::report::{Event, GpuResult, Report, Stage, StageName, Status};
use crate::util::child;

/// If the child died, `stderr` is the excerpt to quote, and `crash_advice` says what to do unless it hung.
pub fn report(outcome: &child::Outcome, stderr: &str, crash_advice: &str) -> Report {
    let mut stages: Vec<Stage> = Vec::new();
    let mut gpus: Vec<GpuResult> = Vec::new();
    let mut gpu_in_progress = None;
    let mut inference = Vec::new();
    let mut libraries = Vec::new();
    for event in outcome.messages() {
        match event {
            Event::StageEnded(stage) => stages.push(stage),
            Event::GpuStarted(name) => gpu_in_progress = gpus.iter().position(|known| known.gpu == name),
            Event::GpuUpdated(result) => {
                gpu_in_progress = None;
                match gpus.iter_mut().find(|known| known.gpu == result.gpu) {
                    Some(known) => *known = result,
                    None => gpus.push(result),
                }
            }
            Event::Inferred(result) => inference.push(result),
            Event::LibrariesLoaded(files) => libraries.extend(files),
        }
    }
    // The child reports every stage in order, so the first that it didn't report is where it died.
    let mut unreported = StageName::ALL.iter().skip(stages.len());
    if let Some(&name) = unreported.next() {
        let advice = match outcome.ending {
            child::Ending::Hung(_) => "The driver may be stuck; if storage is slow, raise --timeout.",
            _ => crash_advice,
        };
        let mut detail = format!("the test's process {}.{stderr} {advice}", outcome.ending);
        if let Some(result) = gpu_in_progress.map(|index| &mut gpus[index]) {
            result.status = Status::Failed;
            result.detail = format!("the test's process {}", outcome.ending);
            detail = format!("on {}, {detail}", result.gpu);
        }
        stages.push(Stage { name, status: Status::Failed, detail });
        stages.extend(unreported.map(|&later| Stage {
            name: later,
            status: Status::NotRun,
            detail: format!("{name} failed"),
        }));
    }
    Report::new(stages, gpus, inference, libraries.into_iter().unique().collect())
}
