//! `cudapin lock`

use itertools::Itertools;

use super::flags::{OverrideFlags, lock_mode};
use super::{Terminal, list, lock_summary};
use crate::error::{Exit, Result};
use crate::project::LOCK_FILE;
use crate::workflow::Context;
use crate::workflow::lock::{Options, Outcome, lock};

#[derive(clap::Args)]
pub struct Args {
    /// Write nothing, and fail if the lock is missing or would change
    #[arg(long, visible_alias = "locked")]
    check: bool,
    /// Choose the release afresh, and probe again if the target was probed
    #[arg(long, conflicts_with = "check")]
    upgrade: bool,
    /// Say what would change, and write nothing
    #[arg(long, conflicts_with = "check")]
    dry_run: bool,
    /// Also show how every other release fits
    #[arg(long)]
    explain: bool,
    /// Print the result as JSON
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    overrides: OverrideFlags,
}

pub fn run(context: &Context, terminal: &Terminal, args: Args) -> Result<Exit> {
    let options = Options {
        overrides: args.overrides.into(),
        mode: lock_mode(args.check, args.upgrade),
        explain: args.explain,
        dry_run: args.dry_run,
    };
    let outcome = lock(context, &options)?;
    terminal.result(&outcome, || {
        let describe = |outcome: &Outcome| {
            let releases = outcome.releases.as_ref().map(|releases| list::table(releases) + "\n\n").unwrap_or_default();
            format!("{}{releases}{}", lock_summary::heading(&outcome.lock), lock_summary::body(&outcome.lock))
        };
        let path = context.process.show(&outcome.main.path);
        let status = match outcome.main.lock.changed {
            true if options.dry_run => format!("Would write {path}. Nothing was changed."),
            true => format!("Wrote {path}"),
            false => format!("{LOCK_FILE} is up to date"),
        };
        format!("{}\n{status}", outcome.each().map(describe).join("\n"))
    })?;
    outcome.each().for_each(|outcome| lock_summary::warn(terminal, &outcome.lock));
    Ok(Exit::Done)
}
