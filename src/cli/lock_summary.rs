//! The lock as text, for every command that may change it.

use console::style;
use itertools::Itertools;

use super::{Terminal, changes};
use crate::error::Result;
use crate::inspect::{FileNeed, Linkage};
use crate::model::{Consumer, Package, PackageSet};
use crate::project::LOCK_FILE;
use crate::util::text;
use crate::workflow::LockSummary;

/// For a command that goes on to other work.
pub fn announce(terminal: &Terminal, lock: &LockSummary) -> Result<()> {
    terminal.info(heading(lock) + &body(lock))?;
    warn(terminal, lock);
    Ok(())
}

pub fn warn(terminal: &Terminal, lock: &LockSummary) {
    let subject = lock.environment.as_ref().map(|name| format!("In {name}: ")).unwrap_or_default();
    terminal.reporter().warn_all(lock.warnings.iter().map(|warning| format!("{subject}{warning}")));
}

/// A line for a named environment. Otherwise empty.
pub fn heading(lock: &LockSummary) -> String {
    lock.environment.as_ref().map(|name| format!("{}\n", style(format!("[{name}]")).bold())).unwrap_or_default()
}

/// The targets, what `--for` found, the release and why it was chosen, the components, and what differs from the old lock.
pub fn body(lock: &LockSummary) -> String {
    let targets = lock.targets.iter().map(|target| format!("Target: {target}"));
    let files = lock.file_needs.iter().map(|it| &it.file).unique().map(|file| describe_file(file, &lock.file_needs));
    let release = format!("{}: {}", style(format!("CUDA {}", lock.cuda)).bold(), lock.reason);
    let components = lock.package_sets.iter().map(|package_set| describe_components(lock, package_set));
    // For a first lock, the lines above already say it all.
    let changes = if lock.changes.is_from_nothing() { None } else { changes::describe(LOCK_FILE, &lock.changes) };
    targets
        .chain(files)
        .chain(lock.python.iter().filter_map(describe_python))
        .chain([release])
        .chain(components)
        .chain(changes)
        .join("\n")
}

fn describe_python(consumer: &Consumer) -> Option<String> {
    let python = consumer.python.as_ref()?;
    let frameworks = consumer.has_frameworks().then(|| format!("has {}", python.describe_frameworks()));
    let supplies = (!python.supplies.is_empty())
        .then(|| format!("supplies\n  {}", in_lines(python.describe_supplies()).join("\n  ")));
    let clauses = frameworks.into_iter().chain(supplies).join(", and ");
    (!clauses.is_empty()).then(|| format!("{} {clauses}", consumer.location()))
}

fn describe_file(file: &str, needs: &[FileNeed]) -> String {
    let clause = |linkage, verb: &str, separator: &str| {
        let needs = needs.iter().filter(|it| it.file == file && it.need.how == linkage);
        let names = needs.map(|it| it.need.names.iter().join(separator)).join(", ");
        (!names.is_empty()).then(|| format!("{verb} {names}"))
    };
    let asked = needs.iter().filter(|it| it.file == file && it.need.how == Linkage::Source);
    let asked = asked.map(|it| format!("{} ({})", it.need.component, it.need.names.iter().format(", "))).join(", ");
    let clauses = [
        clause(Linkage::Linked, "is linked to", ", "),
        clause(Linkage::Opened, "opens", " or "),
        (!asked.is_empty()).then(|| format!("asks for {asked}")),
    ];
    format!("{file} {}", clauses.into_iter().flatten().join(", and "))
}

/// Components with their versions, a few to a line.
pub fn in_lines(components: impl Iterator<Item = String>) -> Vec<String> {
    const PER_LINE: usize = 5;
    components.collect_vec().chunks(PER_LINE).map(|line| line.join("   ")).collect()
}

fn describe_empty_set(suppliers: &[Consumer]) -> String {
    let shortfall = |consumer: &Consumer| {
        let unmet = consumer.python.as_ref()?.unmet_components().join(" or ");
        (!unmet.is_empty()).then(|| format!("{} has no {unmet} that all its frameworks accept", consumer.location()))
    };
    let shortfalls = suppliers.iter().filter_map(shortfall).join(", and ");
    if !shortfalls.is_empty() {
        return format!("  Nothing to install, but {shortfalls}");
    }
    format!(
        "  Nothing to install: {} supplies all that is needed",
        suppliers.iter().map(Consumer::location).join(" and ")
    )
}

fn describe_components(lock: &LockSummary, package_set: &PackageSet) -> String {
    let arch = package_set.arch();
    if package_set.packages.is_empty() {
        return describe_empty_set(&lock.python);
    }
    let shown = lock.packages.iter().filter(|package| package.arch == arch && package.component.is_shown());
    let names = shown.map(|package| format!("{} {}", package.component, package.version)).unique();
    let components = in_lines(names).join("\n  ");
    let size = text::size(Package::total_size(&package_set.packages));
    let sources = package_set.packages.iter().map(|package| package.source).unique().join(" and ");
    let for_arch = if lock.package_sets.len() > 1 { format!(" for {arch}") } else { String::new() };
    format!("  {components}   ({size} from {sources}{for_arch})")
}
