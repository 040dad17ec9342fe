//! One report from those of several frameworks.

use itertools::Itertools;

use super::report::{GpuResult, NOT_REACHED, Part, Report, Stage, StageName, Status};

impl Report {
    /// Each stage and each GPU gets the result that matters most, so a failure in any part fails the whole.
    pub fn of_parts(parts: Vec<Part>) -> Self {
        let stages = StageName::ALL.iter().map(|name| merge_stage(*name, &parts)).collect();
        let reports = || parts.iter().map(|part| &part.report);
        let names = reports().flat_map(|report| &report.gpus).map(|result| &result.gpu).unique();
        let gpus = names.filter_map(|name| merge_gpu(name, &parts)).collect();
        let inference = reports().flat_map(|report| &report.inference).cloned().collect();
        let libraries = reports().flat_map(|report| &report.libraries).unique().cloned().collect();
        let merged = Self::new(stages, gpus, inference, libraries);
        Self { parts, ..merged }
    }
}

fn merge_stage(name: StageName, parts: &[Part]) -> Stage {
    let with_status = |status| parts.iter().filter(move |part| part.report.stage(name).status == status);
    let status = [Status::Failed, Status::Passed].into_iter().find(|status| with_status(*status).next().is_some());
    let status = status.unwrap_or(Status::NotRun);
    let details = with_status(status).map(|part| (part, part.report.stage(name).detail.as_str())).collect_vec();
    Stage { name, status, detail: join_details(&details, parts.len()) }
}

fn merge_gpu(name: &str, parts: &[Part]) -> Option<GpuResult> {
    let importance = |result: &GpuResult| match result.status {
        Status::Failed => 3,
        // A GPU that one part had to leave out hasn't passed, whatever the others found.
        Status::NotRun if result.detail != NOT_REACHED => 2,
        Status::Passed => 1,
        Status::NotRun => 0,
    };
    let results = parts.iter().filter_map(|part| Some((part, part.report.gpus.iter().find(|it| it.gpu == name)?)));
    let deciding = results.max_set_by_key(|(_, result)| importance(result));
    let first = deciding.first()?.1;
    if importance(first) == 0 {
        return Some(first.clone());
    }
    let details = deciding.iter().map(|(part, result)| (*part, result.detail.as_str())).collect_vec();
    Some(GpuResult { detail: join_details(&details, parts.len()), ..first.clone() })
}

/// Names the part that each detail is from, unless all the parts say the same.
fn join_details(details: &[(&Part, &str)], part_count: usize) -> String {
    match details.iter().map(|(_, detail)| *detail).all_equal_value() {
        Ok(detail) if details.len() == part_count => detail.to_owned(),
        _ => details.iter().map(|(part, detail)| format!("{}: {}", part.name, detail.trim_end_matches('.'))).join("; "),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::smoke::Verdict;
    use Status::{Failed, NotRun, Passed};

    /// A part whose first three stages passed, with this result for inference on its one GPU.
    fn part(name: &str, status: Status, detail: &str) -> Part {
        let stage = |name: &StageName| match name {
            StageName::Inference => Stage { name: *name, status, detail: detail.to_owned() },
            _ => Stage { name: *name, status: Passed, detail: "fine".to_owned() },
        };
        let gpu = GpuResult { gpu: "GPU 0".to_owned(), status, detail: detail.to_owned() };
        let report = Report::new(StageName::ALL.iter().map(stage).collect(), vec![gpu], Vec::new(), Vec::new());
        Part { name: name.to_owned(), python: None, report }
    }

    #[test]
    fn one_failure_fails_the_whole_and_is_named() {
        let report = Report::of_parts(vec![part("torch", Passed, "right"), part("jax", Failed, "wrong.")]);
        assert_eq!((report.verdict, report.passed_gpu_count()), (Verdict::Failed, 0));
        assert_eq!(report.failure().unwrap().detail, "jax: wrong");
        assert_eq!(report.stage(StageName::Load).detail, "fine");
    }

    #[test]
    fn a_framework_with_no_model_leaves_a_pass_as_it_is() {
        let report = Report::of_parts(vec![part("cupy", NotRun, NOT_REACHED), part("torch", Passed, "right")]);
        assert_eq!((report.verdict, report.passed_gpu_count()), (Verdict::Passed, 1));
        let alone = Report::of_parts(vec![part("cupy", NotRun, NOT_REACHED)]);
        assert_eq!((alone.verdict, alone.untested_gpus().count()), (Verdict::Partial, 0));
    }

    #[test]
    fn a_gpu_that_one_framework_left_out_is_reported() {
        let report = Report::of_parts(vec![part("jax", Passed, "right"), part("torch", NotRun, "no code for it")]);
        assert_eq!(report.untested_gpus().collect_vec(), ["GPU 0 wasn't tested: torch: no code for it"]);
    }
}
