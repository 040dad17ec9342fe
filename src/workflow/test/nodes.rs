//! Running the smoke test on each kind of node in a Slurm cluster.

use std::path::Path;

use itertools::Itertools;
use serde::Serialize;

use super::{Answer, Options, python};
use crate::disk;
use crate::error::{Error, ErrorKind, Result};
use crate::model::EnvironmentName;
use crate::prefix::State;
use crate::project::Project;
use crate::slurm::{self, JobResult};
use crate::smoke::{GpuResult, Report, Stage, StageName, Status, Verdict};
use crate::workflow::context::require_installed;
use crate::workflow::{Context, cluster};

/// `$0` is this cudapin, which a node may be unable to see or run.
const SCRIPT: &str = r#""$0" --version >/dev/null || { echo "$0 doesn't run there. Put it on storage that the nodes share." >&2; exit 1; }; exec "$0" "$@""#;

#[derive(Serialize)]
pub struct ClusterOutcome {
    /// The worst of the nodes' verdicts.
    pub verdict: Verdict,
    /// The stages of the first node with that verdict.
    pub stages: Option<Vec<Stage>>,
    pub nodes: Vec<NodeResult>,
    #[serde(skip)]
    pub failure: Option<Error>,
}

#[derive(Serialize)]
pub struct NodeResult {
    pub node: String,
    pub partition: String,
    /// The named environment that was tested there.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub environment: Option<EnvironmentName>,
    pub verdict: Verdict,
    pub detail: String,
    /// Empty when the test didn't run.
    pub stages: Vec<Stage>,
    pub gpus: Vec<GpuResult>,
}

/// Tests `image` if one is given, and otherwise what `test` would.
pub fn test_nodes(
    context: &Context,
    options: &Options,
    slurm: &slurm::Options,
    image: Option<&Path>,
) -> Result<ClusterOutcome> {
    let project = context.whole_project()?;
    let environment = context.named_environment(&project)?;
    let timeout = super::timeout(context, options.timeout)?;
    let image = image.map(|path| context.process.absolute(path));
    let mut options = options.clone();
    // Fail now if there is nothing to test, rather than after a wait in the queue.
    if let Some(image) = &image {
        disk::stat(image)?;
    } else if let Some(python) = &mut options.python {
        *python = python::find_interpreter(context, python)?;
    } else if !options.frameworks.is_empty() {
        return Err(super::framework_without_python());
    } else {
        require_any_installed(context, &project)?;
    }

    let mut arguments = options.arguments(context)?;
    arguments.extend(["--project".into(), project.root.into()]);
    arguments.extend(context.given.prefix.iter().flat_map(|prefix| ["--prefix".into(), prefix.into()]));
    arguments.extend(environment.iter().flat_map(|name| ["-e".into(), name.as_str().into()]));
    arguments.extend(image.iter().flat_map(|image| ["--image".into(), image.into()]));
    let time_limit = timeout + cluster::probe_time_limit(context)?;
    let nodes = cluster::run(context, slurm, SCRIPT, arguments, time_limit)?.into_iter().map(node_result).collect_vec();

    let nodes_with = |verdict: Verdict| nodes.iter().filter(move |node| node.verdict == verdict);
    let worst_first = [Verdict::Failed, Verdict::NoGpu, Verdict::Partial];
    let verdict = worst_first.into_iter().find(|it| nodes_with(*it).next().is_some()).unwrap_or(Verdict::Passed);
    let names = nodes_with(verdict).map(|node| &node.node).join(", ");
    let failure = match verdict {
        Verdict::Failed => {
            Some(Error::new(ErrorKind::TestFailed, format!("the test failed, or didn't run, on {names}")))
        }
        Verdict::NoGpu if !options.no_gpu => Some(
            Error::new(ErrorKind::NoGpu, format!("no GPU was reached on {names}")).hint("Ask for one with --gpus 1."),
        ),
        _ => None,
    };
    let stages = nodes_with(verdict).next().map(|node| node.stages.clone());
    Ok(ClusterOutcome { verdict, stages, nodes, failure })
}

/// Which environments the nodes will choose isn't known yet.
fn require_any_installed(context: &Context, whole: &Project) -> Result<()> {
    let mut first_error = None;
    for context in context.in_each_environment(whole)? {
        let prefix = context.prefix(&context.project()?);
        match require_installed(&context.process, &prefix) {
            Err(error) if prefix.state() != State::Foreign => first_error = first_error.or(Some(error)),
            _ => return Ok(()),
        }
    }
    first_error.map_or(Ok(()), Err)
}

fn node_result(JobResult { partition, node, output, problem }: JobResult) -> NodeResult {
    let detail = match Answer::find_in(&output) {
        Some(Answer::Report(report)) => {
            let detail = explain_verdict(&report);
            return NodeResult {
                node,
                partition,
                environment: report.environment,
                verdict: report.verdict,
                detail,
                stages: report.stages,
                gpus: report.gpus,
            };
        }
        Some(Answer::Error(object)) => object.error.message.replace("\n  ", " "),
        None => problem.unwrap_or_else(|| "it gave no result".to_owned()),
    };
    NodeResult {
        node,
        partition,
        environment: None,
        verdict: Verdict::Failed,
        detail,
        stages: Vec::new(),
        gpus: Vec::new(),
    }
}

/// The detail of the stage that decided the verdict, and any GPUs that were left out.
fn explain_verdict(report: &Report) -> String {
    let inference = report.stage(StageName::Inference);
    let first_passed = report.gpus.iter().find(|gpu| gpu.status == Status::Passed).map(|gpu| &gpu.gpu);
    let detail = match (report.verdict, first_passed.or(report.inference.first().map(|first| &first.gpu))) {
        (Verdict::NoGpu, _) => report.stage(StageName::Driver).detail.clone(),
        (Verdict::Passed, Some(first)) => format!("{first}: {}", inference.detail),
        _ => report.failure().unwrap_or(inference).detail.clone(),
    };
    report.untested_gpus().fold(detail, |text, untested| format!("{}. {untested}", text.trim_end_matches('.')))
}
