//! `cudapin verify`

use super::flags::{DownloadFlags, SiteCacheFlags};
use super::table::Table;
use super::{Terminal, finish};
use crate::error::{Exit, Result};
use crate::workflow::Context;
use crate::workflow::verify::{Options, Outcome, verify};

#[derive(clap::Args)]
pub struct Args {
    /// Restore what is missing or changed, and move extra files to set-aside/ in the prefix
    #[arg(long)]
    repair: bool,
    /// Print the result as JSON
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    downloads: DownloadFlags,
    #[command(flatten)]
    site_caches: SiteCacheFlags,
}

pub fn run(context: &Context, terminal: &Terminal, args: Args) -> Result<Exit> {
    let options =
        Options { repair: args.repair, downloads: args.downloads.into(), site_caches: args.site_caches.site_cache };
    let outcome = verify(context, &options, |findings| {
        let rows = findings.iter().map(|finding| vec![finding.problem.to_string(), finding.path.clone()]);
        terminal.text(Table::default().rows(rows).render())
    })?;
    terminal.json(&outcome)?;
    let prefixes = || outcome.each().flat_map(Outcome::each_prefix);
    for outcome in prefixes().filter(|outcome| outcome.failure.is_none()) {
        let repaired = if outcome.repaired { "Repaired. " } else { "" };
        let prefix = context.process.show(&outcome.prefix);
        terminal
            .text(format_args!("{repaired}{prefix} holds CUDA {}, and every file matches its hash", outcome.cuda))?;
    }
    let mut failures = prefixes().filter_map(|outcome| outcome.failure.clone());
    let first = failures.next();
    terminal.reporter().warn_all(failures.map(|other| format!("{}. {}", other.message, other.hints.join(" "))));
    finish(first)
}
