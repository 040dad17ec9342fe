//! How `--pack` and the lock agree on CUDA: a new lock is chosen for what is packed, and an image gets from the lock only
//! what its packed environments lack.

use std::path::{Path, PathBuf};

use itertools::Itertools;

use super::left_out::drop_unneeded_packages;
use crate::catalog::preset;
use crate::error::{Error, ErrorKind, Result};
use crate::image::{HOME, Packable, PackedSummary};
use crate::model::{Consumer, LockedEnvironment};
use crate::process::Process;
use crate::project::{Advice, Overrides, Project, SavedLock, check_supplies_agree};
use crate::python::Facts;
use crate::util::text;
use crate::{disk, inspect};

/// Adds what is packed to `--for`, if there is no lock yet. Returns the paths that this adds to `cudapin.yaml`'s list.
pub fn imply_consumers(
    flags: &mut Overrides,
    to_pack: &[Packable],
    project: &Project,
    saved: Option<&SavedLock>,
    process: &Process,
) -> Vec<PathBuf> {
    let is_implied = |item: &&Packable| match saved {
        None => uses_cuda(item, process),
        // Without this, the second build would go back to cudapin.yaml and differ from the first.
        Some(saved) => {
            let name = inspect::name_of(item.path(), &project.root);
            let is_locked = saved.file.environment.request.consumers.iter().any(|consumer| consumer.name == name);
            is_locked && (project.config.is_some() || !flags.consumers.is_empty())
        }
    };
    let implied = to_pack.iter().filter(is_implied).map(|item| item.path().to_owned()).collect_vec();
    if flags.consumers == ["none"] {
        return Vec::new();
    }
    let (given, base) = match project.config.as_ref().and_then(|config| config.consumers.as_ref()) {
        Some(configured) if flags.consumers.is_empty() => (&configured.0, &project.root),
        _ => (&flags.consumers, &process.cwd),
    };
    let resolve = |value: &String| process.resolve(base, Path::new(value));
    let added = implied.into_iter().filter(|path| !given.iter().any(|value| resolve(value) == *path)).collect_vec();
    if added.is_empty() {
        return Vec::new();
    }
    let is_presets = |value: &str| value.split(',').all(|name| preset(name.trim()).is_some());
    let given = given.iter().map(|it| if is_presets(it) { it.clone() } else { resolve(it).display().to_string() });
    flags.consumers_extend_config = project.config.is_some() && flags.consumers.is_empty();
    flags.consumers = given.chain(added.iter().map(|path| path.display().to_string())).collect();
    if flags.consumers_extend_config { added } else { Vec::new() }
}

/// Only `image` implies `--for`, so any other command locks again without those paths.
pub fn note_implied_consumers(paths: &[PathBuf], advice: &Advice, process: &Process) {
    let Some(last) = paths.last() else { return };
    process.reporter.note(format_args!(
        "The lock is for {}, which `for` doesn't list, so the next `install` or `lock` would drop that. {} to keep it.",
        paths.iter().map(|path| process.show(path)).join(" and "),
        advice.add_program(last, "")
    ));
}

fn has_cuda(facts: &Facts) -> bool {
    !facts.frameworks.is_empty() || !facts.supplies.is_empty()
}

/// `--for` refuses a path that has no use for CUDA, and `--pack` takes any.
fn uses_cuda(item: &Packable, process: &Process) -> bool {
    matches!(item, Packable::Environment(environment) if has_cuda(&environment.own_cuda().facts))
        || inspect::names_cuda_library(process, item.path())
}

/// Makes the image's copy of the lock name each packed environment by its path in the image, and drops the packages that
/// those supply. It never adds a package, so the image holds only what the project's lock pins.
pub fn adopt_environments(
    locked: &mut LockedEnvironment,
    packed: &PackedSummary,
    project: &Project,
    advice: &Advice,
    process: &Process,
) -> Result<()> {
    let real = |path: &Path| path.canonicalize().ok();
    let mut unpacked = locked.request.consumers.clone();
    let mut adopted = Vec::new();
    for environment in &packed.environments {
        let (root, facts) = (&environment.source.root, environment.source.own_cuda().facts);
        environment.source.check_records_were_read()?;
        if !has_cuda(&facts) {
            continue;
        }
        let path = disk::relative(Path::new(HOME), &environment.path).display().to_string();
        let consumer = facts.consumer(&path, Some(path.clone()))?;
        if let Some(problem) = misfit(&consumer, locked) {
            return Err(Error::new(ErrorKind::LockOutdated, format!("{} {problem}", process.show(root)))
                .hint(format!("{} to choose CUDA for it.", advice.add_program(root, ""))));
        }
        // A colleague's conda environment has another path than the lock's, and the same contents.
        let is_this_one = |other: &Consumer| {
            project.consumer_path(process, other).and_then(|path| real(&path)) == real(root)
                || other.python.as_ref().is_some_and(|python| facts.contents().changes_from(python).is_empty())
        };
        unpacked.retain(|other| !is_this_one(other));
        adopted.push(consumer);
    }
    for consumer in &unpacked {
        let Some(python) = consumer.python.as_ref().filter(|python| !python.supplies.is_empty()) else { continue };
        // A file of pins stands for whichever environment is packed.
        if python.path.is_some() || adopted.is_empty() {
            let fix = match &python.path {
                Some(path) => format!("Add `--pack {}`", text::shell_word(&advice.as_typed(path))),
                None => "Give its environment to --pack".to_owned(),
            };
            process.reporter.warn(format_args!(
                "The image lacks {}, which the lock leaves to {}. {fix}, unless you'll bind it and activate it.",
                python.supplied_names(),
                consumer.location()
            ));
        }
    }
    if adopted.is_empty() {
        return Ok(());
    }
    // The defaults would otherwise vanish once a framework is the only consumer.
    let requested = locked.request.requested();
    locked.request.consumers = unpacked.into_iter().chain(adopted).sorted_by(|a, b| a.name.cmp(&b.name)).collect();
    let vanished = &requested - &locked.request.requested();
    locked.request.with.extend(vanished);
    check_supplies_agree(&locked.request).map_err(|error| {
        error.without_hints().hint("An image holds one copy of each library. Pack each environment into its own.")
    })?;
    drop_unneeded_packages(locked);
    Ok(())
}

/// Why the locked CUDA doesn't serve the environment, as the rest of a sentence about it.
fn misfit(consumer: &Consumer, locked: &LockedEnvironment) -> Option<String> {
    let python = consumer.python.as_ref()?;
    if !python.accepts(locked.cuda, locked.request.cuda.as_ref()) {
        return Some(format!("has {}, and the lock has CUDA {}", python.describe_contents(), locked.cuda));
    }
    let mut needs = consumer.components.keys().filter(|it| !python.supplies.contains_key(it));
    let available = locked.request.requested().into_iter().flat_map(|it| locked.request.needed_for(it, locked.cuda));
    let available = available.chain(locked.request.without.iter().copied()).collect_vec();
    needs.find(|needed| !available.contains(needed)).map(|needed| format!("needs {needed}, which the lock lacks"))
}
