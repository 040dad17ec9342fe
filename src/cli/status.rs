//! `cudapin status`

use std::path::Path;

use console::style;
use itertools::Itertools;

use super::table::Table;
use super::{Terminal, changes, lock_summary};
use crate::error::{Exit, Result};
use crate::model::{EnvironmentName, Gpu, Target};
use crate::process::Process;
use crate::project::CONFIG_FILE;
use crate::workflow::Context;
use crate::workflow::status::{
    EnvironmentStatus, Environments, HeldComponent, LockState, LockStatus, MachineStatus, NodeStatus, Outcome,
    PrefixOrigin, PrefixState, PrefixStatus, status,
};

#[derive(clap::Args)]
pub struct Args {
    /// Print the result as JSON
    #[arg(long)]
    pub json: bool,
}

pub fn run(context: &Context, terminal: &Terminal) -> Result<Exit> {
    let outcome = status(context)?;
    terminal.result(&outcome, || describe(&context.process, &outcome))?;
    terminal.reporter().warn_all(&outcome.machine.reading.notes);
    Ok(Exit::Done)
}

fn describe(process: &Process, outcome: &Outcome) -> String {
    // Where this machine can use no environment, the details are those of the first.
    let environment =
        outcome.environments.as_ref().and_then(|all| all.environment.as_ref().or(all.environments.keys().next()));
    let sections = [
        ("Project", vec![project_line(&outcome.project, outcome.config)]),
        ("Lock", lock_lines(process, &outcome.lock, environment)),
        ("Prefix", prefix_lines(process, &outcome.prefix, &outcome.lock)),
        ("Machine", machine_lines(&outcome.machine)),
    ];
    let details = sections.map(|(label, lines)| format!("{label:9}{}", lines.join(&format!("\n{:11}", "")))).join("\n");
    let (headline, tables) = match &outcome.environments {
        Some(environments) => (environments_headline(outcome, environments), environment_tables(environments)),
        None => (headline(outcome), Vec::new()),
    };
    let summary = [style(headline).bold().to_string()].into_iter().chain(outcome.hints.clone()).join("\n");
    [summary].into_iter().chain(tables).chain([details]).join("\n\n")
}

fn environments_headline(outcome: &Outcome, all: &Environments) -> String {
    let behind = all.environments.iter().filter(|(_, status)| !status.current).map(|(name, _)| name).join(", ");
    let state = match (&all.dropped[..], &all.environments.keys().collect_vec()[..]) {
        _ if !behind.is_empty() => format!("Not up to date: {behind}."),
        ([], [only]) => format!("{only} is installed and up to date."),
        ([], several) => format!("All {} environments are installed and up to date.", several.len()),
        (dropped, _) => format!("The lock still has {}, which the project doesn't.", dropped.iter().join(", ")),
    };
    match (&all.environment, outcome.machine.fits) {
        (Some(name), Some(false)) => format!("{state} {name} can't run on this machine."),
        (Some(name), _) => format!("{state} This machine uses {name}."),
        (None, Some(false)) => format!("{state} None runs on this machine."),
        (None, _) => state,
    }
}

fn environment_tables(all: &Environments) -> Vec<String> {
    let environments = all.environments.iter().map(|(name, status)| {
        let cuda = status.lock.cuda.zip(status.lock.compatibility).map(|(cuda, how)| format!("{cuda}, {how}"));
        vec![name.to_string(), cuda.unwrap_or_else(|| "-".to_owned()), describe_state(status).to_owned()]
    });
    let nodes = all.nodes.iter().map(|NodeStatus { target, environment, tied }| {
        let environment = match environment {
            Some(name) => name.to_string(),
            None if tied.is_empty() => "none".to_owned(),
            None => format!("-e {}", tied.iter().join(" or ")),
        };
        let names = if target.nodes.is_empty() { "-".to_owned() } else { target.nodes.join(", ") };
        let machine = Target { nodes: Vec::new(), glibc_assumed: false, arch_assumed: false, ..target.clone() };
        vec![names, environment, machine.to_string()]
    });
    let mut tables = vec![Table::with_header(&["Environment", "CUDA", "State"]).rows(environments).render()];
    if !all.nodes.is_empty() {
        tables.push(Table::with_header(&["Nodes", "Environment", "Machine"]).rows(nodes).render());
    }
    tables
}

fn describe_state(status: &EnvironmentStatus) -> &'static str {
    match (status.lock.state, status.prefix_state()) {
        (LockState::Missing, _) => "not locked",
        (LockState::Inconsistent, _) => "its lock is inconsistent",
        (LockState::Unknown, _) => "its lock can't be checked",
        (LockState::Outdated, _) => "its lock is out of date",
        (_, PrefixState::Missing) => "not installed",
        (_, PrefixState::Foreign) => "its prefix wasn't installed by cudapin",
        (_, PrefixState::Damaged) => "its prefix is damaged",
        (_, PrefixState::Outdated | PrefixState::Unlocked) => "its prefix doesn't match the lock",
        (_, PrefixState::Current) => "up to date",
    }
}

/// The first thing that needs attention, if any does.
fn headline(Outcome { lock, prefix, machine, .. }: &Outcome) -> String {
    let cuda = prefix.cuda.map(|cuda| format!("CUDA {cuda}")).unwrap_or_default();
    match (lock.state, prefix.state) {
        (LockState::Inconsistent, _) => "The lock is inconsistent.".to_owned(),
        (LockState::Unknown, _) => "The lock can't be checked against the settings.".to_owned(),
        (LockState::Outdated, _) => "The lock is out of date.".to_owned(),
        (_, PrefixState::Foreign) => "The prefix wasn't installed by cudapin, so it isn't pinned.".to_owned(),
        (_, PrefixState::Missing) => "Nothing is installed.".to_owned(),
        (_, PrefixState::Damaged) => "The prefix is damaged.".to_owned(),
        (_, PrefixState::Outdated) => "The prefix doesn't match the lock.".to_owned(),
        (_, PrefixState::Unlocked) => format!("{cuda} is installed, but there is no lock here."),
        (_, PrefixState::Current) => match machine.fits {
            Some(true) => format!("{cuda} is installed, is up to date, and fits this machine."),
            Some(false) => format!("{cuda} is installed and up to date, but can't run on this machine."),
            None => format!("{cuda} is installed and up to date."),
        },
    }
}

fn project_line(root: &Path, has_config: bool) -> String {
    format!("{}, with {}{CONFIG_FILE}", root.display(), if has_config { "" } else { "no " })
}

fn lock_lines(process: &Process, lock: &LockStatus, environment: Option<&EnvironmentName>) -> Vec<String> {
    let state = match lock.state {
        LockState::Current => "is up to date",
        LockState::Outdated => "is out of date",
        LockState::Inconsistent => "is inconsistent",
        LockState::Unknown => "can't be checked",
        LockState::Missing if environment.is_some() => "has nothing",
        LockState::Missing => "doesn't exist",
    };
    let for_environment = environment.map(|name| format!(" for {name}")).unwrap_or_default();
    let mut lines = vec![format!("{} {state}{for_environment}", process.show(&lock.path))];
    lines.extend(lock.problems.clone());
    lines.extend(lock.targets.iter().map(|target| format!("Target: {target}")));
    lines
        .extend(lock.cuda.zip(lock.compatibility).map(|(cuda, compatibility)| format!("CUDA {cuda}, {compatibility}")));
    lines.extend(component_lines(&lock.components));
    lines.extend(lock.versions.iter().map(|(component, range)| format!("Limited to {component}{range}")));
    lines
}

fn prefix_lines(process: &Process, prefix: &PrefixStatus, lock: &LockStatus) -> Vec<String> {
    let origin = match prefix.origin {
        PrefixOrigin::Flag | PrefixOrigin::Default => String::new(),
        PrefixOrigin::Variable => " (from CUDAPIN_PREFIX)".to_owned(),
        PrefixOrigin::Config => format!(" (from {CONFIG_FILE})"),
    };
    let state = match prefix.state {
        PrefixState::Current => "matches the lock",
        PrefixState::Outdated => "doesn't match the lock",
        PrefixState::Damaged => "is damaged",
        PrefixState::Unlocked => "is installed",
        PrefixState::Foreign => "wasn't installed by cudapin",
        PrefixState::Missing => "isn't installed",
    };
    let mut lines = vec![format!("{}{origin} {state}", process.show(&prefix.path))];
    lines.extend(prefix.problems.clone());
    if lock.state == LockState::Missing {
        lines.extend(prefix.cuda.map(|cuda| format!("CUDA {cuda}")));
        lines.extend(component_lines(&prefix.components));
    }
    let changes = prefix.changes.as_ref().and_then(|it| changes::describe("install", it));
    lines.extend(changes.iter().flat_map(|table| table.lines()).map(str::to_owned));
    lines
}

/// Grouped by architecture and source.
fn component_lines(components: &[HeldComponent]) -> Vec<String> {
    let shown = || components.iter().filter(|held| held.component.is_shown());
    let names_arch = !shown().map(|held| held.arch).all_equal();
    let group = |(arch, source)| {
        let own = shown().filter(|held| (held.arch, held.source) == (arch, source));
        let for_arch = if names_arch { format!(" for {arch}") } else { String::new() };
        let mut lines = lock_summary::in_lines(own.map(|held| format!("{} {}", held.component, held.version)));
        lines.last_mut().into_iter().for_each(|last| *last += &format!("   (from {source}{for_arch})"));
        lines
    };
    shown().map(|held| (held.arch, held.source)).unique().flat_map(group).collect()
}

fn machine_lines(MachineStatus { reading, fits, reason, .. }: &MachineStatus) -> Vec<String> {
    let parts = [
        Some(Target::describe_driver(reading.driver.as_ref(), reading.cuda)),
        (!reading.gpus.is_empty()).then(|| Gpu::summary(&reading.gpus)),
        reading.glibc.as_ref().map(|glibc| format!("glibc {glibc}")),
        reading.arch.map(|arch| arch.to_string()),
    ];
    let verdict = match fits {
        Some(true) => "Fits",
        Some(false) => "Doesn't fit",
        None => "Not checked",
    };
    let verdict = format!("{verdict}: {reason}");
    [parts.into_iter().flatten().join(", ")].into_iter().chain(verdict.lines().map(str::to_owned)).collect()
}
