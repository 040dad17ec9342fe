//! `cudapin doctor`

use std::path::PathBuf;

use console::style;
use itertools::Itertools;

use super::Terminal;
use super::flags::TargetFlags;
use super::table::Table;
use crate::doctor::{Finding, Severity, Verdict};
use crate::error::{Exit, Result};
use crate::util::text;
use crate::workflow::Context;
use crate::workflow::doctor::{Options, Outcome, Subject, doctor};

#[derive(clap::Args)]
pub struct Args {
    /// A program, library, folder, Python environment or image to examine, without running it
    path: Option<PathBuf>,
    /// Examine a running process of yours, such as a notebook's kernel
    #[arg(long, value_name = "N", conflicts_with_all = ["path", "driver", "gpu", "glibc", "arch", "target", "require_gpu"])]
    pid: Option<u32>,
    /// Count having no driver as an error
    #[arg(long)]
    require_gpu: bool,
    /// Print the result as JSON
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    targets: TargetFlags,
}

pub fn run(context: &Context, terminal: &Terminal, args: Args) -> Result<Exit> {
    let subject = match (args.pid, args.path) {
        (Some(pid), _) => Subject::Process(pid),
        (None, Some(path)) => Subject::Path(path),
        (None, None) => Subject::Machine,
    };
    let outcome = doctor(context, &Options { subject, targets: args.targets.into(), require_gpu: args.require_gpu })?;
    terminal.result(&outcome, || describe(&outcome, terminal.is_verbose()))?;
    Ok(if outcome.errors > 0 { Exit::Failed } else { Exit::Done })
}

fn describe(Outcome { report, errors }: &Outcome, is_verbose: bool) -> String {
    let unknown = report.verdicts.iter().filter(|verdict| verdict.runs.is_none()).count();
    let totals = match report.findings.len() {
        0 if unknown > 0 => format!("No problems found, but {} couldn't be given", text::count(unknown, "verdict")),
        0 => "No problems found".to_owned(),
        all => format!("{} and {}", text::count(*errors, "error"), text::count(all - errors, "warning")),
    };
    let findings = report.findings.iter().map(describe_finding);
    let lines = report.lines.iter().chain(report.details.iter().filter(|_| is_verbose)).join("\n");
    describe_verdicts(&report.verdicts).into_iter().chain([lines]).chain(findings).chain([totals]).join("\n\n")
}

fn describe_verdicts(verdicts: &[Verdict]) -> Option<String> {
    let row = |Verdict { subject, target, runs, reason }: &Verdict| {
        let answer = match runs {
            Some(true) => style("yes").green(),
            Some(false) => style("no").red(),
            None => style("unknown").yellow(),
        };
        vec![subject.clone(), target.clone(), answer.to_string(), reason.clone()]
    };
    let table = Table::with_header(&["What", "Target", "Runs", "Why"]).rows(verdicts.iter().map(row));
    (!verdicts.is_empty()).then(|| table.render())
}

fn describe_finding(finding: &Finding) -> String {
    let head = style(format!("{}[{}]:", finding.severity, finding.code)).bold();
    let head = if finding.severity == Severity::Error { head.red() } else { head.yellow() };
    let Finding { message, at, fix, .. } = finding;
    format!("{head} {message}\n  {} {at}\n  {} {fix}", style("at: ").cyan(), style("fix:").cyan())
}
