//! `cudapin pick`

use itertools::Itertools;

use super::Terminal;
use super::flags::TargetFlags;
use crate::catalog::{Framework, FrameworkSpec};
use crate::error::{Exit, Result};
use crate::model::CudaRange;
use crate::project::Overrides;
use crate::workflow::Context;
use crate::workflow::pick::{Options, pick};

#[derive(clap::Args)]
pub struct Args {
    #[arg(help = framework_help())]
    framework: FrameworkSpec,
    /// A Python version (3.12), interpreter or environment [default: the active one]
    #[arg(long, value_name = "PYTHON")]
    python: Option<String>,
    /// Which CUDA the build may be for: 12, 12.4 or ">=12.2,<13"
    #[arg(long, value_name = "REQ")]
    cuda: Option<CudaRange>,
    /// Print the result as JSON
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    targets: TargetFlags,
}

fn framework_help() -> String {
    format!("One of {}, with an optional range of versions: 'torch<2.9'", Framework::all().iter().join(", "))
}

pub fn run(context: &Context, terminal: &Terminal, args: Args) -> Result<Exit> {
    let overrides = Overrides { cuda: args.cuda, ..args.targets.into() };
    let outcome = pick(context, &Options { spec: args.framework, python: args.python, overrides })?;
    // Only the requirements go to stdout, for `pip install $(...)`.
    terminal.result(&outcome, || outcome.build.requirements.join("\n"))?;
    let reporter = terminal.reporter();
    reporter.note(format_args!("{}: {}.", outcome.build.title, outcome.reason));
    for target in &outcome.targets {
        reporter.note(format_args!("  Target: {target}"));
    }
    if let Some(python) = outcome.python {
        let origin = outcome.python_path.as_ref().map(|path| format!(", from {path}")).unwrap_or_default();
        reporter.note(format_args!("  Python: {python}{origin}"));
    }
    outcome.notes.iter().for_each(|note| reporter.note(note));
    reporter.warn_all(&outcome.warnings);
    Ok(Exit::Done)
}
