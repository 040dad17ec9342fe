//! `cudapin install`

use itertools::Itertools;

use super::flags::{DownloadFlags, OverrideFlags, SiteCacheFlags, TimeoutFlag, lock_mode};
use super::{Terminal, changes, finish, lock_summary, test_report};
use crate::error::{Exit, Result};
use crate::inspect::Linkage;
use crate::prefix::InstallCost;
use crate::project::{CONFIG_FILE, LOCK_FILE};
use crate::smoke::Verdict;
use crate::util::text;
use crate::workflow::install::{Change, Options, Outcome, Step, TestMode, install};
use crate::workflow::{Context, PerEnvironment};

#[derive(clap::Args)]
pub struct Args {
    /// Fail if the lock is missing or would change
    #[arg(long)]
    locked: bool,
    /// Choose the release afresh, and probe again if the target was probed
    #[arg(long, conflicts_with = "locked")]
    upgrade: bool,
    /// Say what would be installed, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Leave out the smoke test
    #[arg(long)]
    no_test: bool,
    /// Fail unless the test reaches a GPU
    #[arg(long, conflicts_with = "no_test")]
    require_gpu: bool,
    #[command(flatten)]
    timeout: TimeoutFlag,
    /// Print the result as JSON
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    overrides: OverrideFlags,
    #[command(flatten)]
    downloads: DownloadFlags,
    #[command(flatten)]
    site_caches: SiteCacheFlags,
}

impl Args {
    pub fn into_options(self) -> Options {
        Options {
            overrides: self.overrides.into(),
            mode: lock_mode(self.locked, self.upgrade),
            downloads: self.downloads.into(),
            site_caches: self.site_caches.site_cache,
            dry_run: self.dry_run,
            test: match (self.no_test, self.require_gpu) {
                (true, _) => TestMode::Skip,
                (_, true) => TestMode::RequireGpu,
                _ => TestMode::WherePossible,
            },
            timeout: self.timeout.timeout,
        }
    }
}

pub fn run(context: &Context, terminal: &Terminal, args: Args) -> Result<Exit> {
    let options = args.into_options();
    let outcome = install(context, &options, &mut step_printer(context, terminal, options.dry_run))?;
    conclude(context, terminal, outcome, options.dry_run)
}

pub fn step_printer(
    context: &Context,
    terminal: &Terminal,
    dry_run: bool,
) -> impl FnMut(Step<'_>, &Outcome) -> Result<()> {
    move |step, outcome| {
        let prefix = context.process.show(&outcome.prefix);
        let subject = outcome.lock.environment.as_ref().map(|name| format!("{name}: ")).unwrap_or_default();
        match step {
            Step::Locked => lock_summary::announce(terminal, &outcome.lock),
            Step::Planned if outcome.lock.packages.is_empty() => Ok(()),
            Step::Planned => {
                let changes = describe_prefix_changes(outcome, &prefix, dry_run);
                terminal.info(changes.into_iter().chain([describe_cost(&outcome.cost, &prefix)]).join("\n"))
            }
            // Named environments share their files, so `conclude` says once which were written.
            Step::Written if outcome.lock.environment.is_some() => terminal.text(match outcome.change {
                Change::Installed => format!("Installed {prefix}"),
                Change::WouldInstall => format!("Would install {prefix}"),
                Change::UpToDate => format!("{prefix} is up to date"),
            }),
            Step::Written => terminal.text(describe_change(outcome, &prefix, dry_run)),
            Step::FoundCompiler(gcc) => {
                terminal.info(format_args!("{subject}nvcc will use GCC {} ({})", gcc.version, gcc.path.display()))
            }
            Step::Tested(report) if report.verdict == Verdict::Failed => {
                terminal.text(format_args!("\n{}{}", lock_summary::heading(&outcome.lock), test_report::full(report)))
            }
            Step::Tested(report) => terminal.text(subject + &test_report::summary(report)),
        }
    }
}

pub fn conclude(
    context: &Context,
    terminal: &Terminal,
    outcome: PerEnvironment<Outcome>,
    dry_run: bool,
) -> Result<Exit> {
    match written_files(&outcome.main) {
        _ if outcome.environments.is_empty() => {}
        files if files.is_empty() => terminal.text(format_args!("{LOCK_FILE} is up to date"))?,
        files if dry_run => terminal.text(format_args!("Would write {files}. Nothing was changed."))?,
        files => terminal.text(format_args!("Wrote {files}"))?,
    }
    if outcome.each().any(|it| it.change == Change::Installed) && outcome.main.failure.is_none() {
        if outcome.each().flat_map(|it| &it.lock.file_needs).any(|it| it.need.how != Linkage::Source) {
            let doctor = context.advise("doctor");
            terminal.info(format_args!(
                "To check that your program has code for the targets' GPUs, give its path to `{doctor}`."
            ))?;
        }
        let is_for_source = outcome.each().flat_map(|it| &it.lock.file_needs).any(|it| it.need.how == Linkage::Source);
        let command = if is_for_source { "your-build-command" } else { "./your-program" };
        terminal.info(format_args!("Next: {} -- {command}", context.advise("run")))?;
    }
    terminal.json(&outcome)?;
    finish(outcome.main.failure)
}

/// `None` if the lock's summary has already said the same.
fn describe_prefix_changes(outcome: &Outcome, prefix: &str, dry_run: bool) -> Option<String> {
    let (of_prefix, of_lock) = (&outcome.prefix_changes, &outcome.lock.changes);
    let is_news = if of_prefix.is_from_nothing() { dry_run } else { !of_prefix.is_part_of(of_lock) };
    if is_news { changes::describe(prefix, of_prefix) } else { None }
}

fn describe_cost(cost: &InstallCost, prefix: &str) -> String {
    let download = match cost.download_bytes {
        0 => "All cached".to_owned(),
        bytes => format!("{} to fetch", text::size(bytes)),
    };
    format!("  {download}; about {} and {} files in {prefix}", text::size(cost.disk_bytes), cost.files)
}

fn written_files(outcome: &Outcome) -> String {
    let files = [(CONFIG_FILE, outcome.config_changed), (LOCK_FILE, outcome.lock.changed)];
    files.iter().filter(|(_, is_changed)| *is_changed).map(|(name, _)| name).join(" and ")
}

fn describe_change(outcome: &Outcome, prefix: &str, dry_run: bool) -> String {
    let files = written_files(outcome);
    let written = |verb: &str| if files.is_empty() { String::new() } else { format!("{verb} {files}") };
    match outcome.change {
        Change::Installed if outcome.lock.packages.is_empty() => {
            format!("Made an empty {prefix}{}", written(", wrote"))
        }
        Change::Installed => format!("Installed {prefix}{}", written(", wrote")),
        Change::WouldInstall => format!("Would install {prefix}{}. Nothing was changed.", written(" and write")),
        Change::UpToDate if dry_run => format!("{prefix} is up to date{}", written(", would write")),
        Change::UpToDate => format!("{prefix} is up to date{}", written(", wrote")),
    }
}
