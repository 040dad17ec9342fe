//! `cudapin init`

use super::Terminal;
use super::flags::OverrideFlags;
use super::table::Table;
use crate::error::{Exit, Result};
use crate::workflow::Context;
use crate::workflow::init::{Options, init};

#[derive(clap::Args)]
pub struct Args {
    /// Replace a cudapin.yaml that is already there
    #[arg(long)]
    force: bool,
    /// Give each target its newest native release; targets that agree share an environment
    #[arg(long)]
    split: bool,
    #[command(flatten)]
    overrides: OverrideFlags,
}

pub fn run(context: &Context, terminal: &Terminal, args: Args) -> Result<Exit> {
    let outcome = init(context, &Options { overrides: args.overrides.into(), force: args.force, split: args.split })?;
    if args.split {
        let rows = outcome.environments.iter().flat_map(|(name, group)| {
            let cuda = format!("{}, {}", group.cuda, group.compatibility);
            group.targets.iter().map(move |target| vec![name.to_string(), cuda.clone(), target.summary()])
        });
        terminal.text(Table::with_header(&["Environment", "CUDA", "Target"]).rows(rows).render())?;
    }
    terminal.text(format_args!(
        "Wrote {}\nNext: {}",
        context.process.show(&outcome.file),
        context.process.advise("install")
    ))?;
    Ok(Exit::Done)
}
