//! What locking again keeps from the old lock, besides its release.

use itertools::Itertools;

use crate::catalog::Catalog;
use crate::error::{Error, Result};
use crate::model::{Definitions, Kind, LockedEnvironment, Package, Request, Target, format_1};
use crate::project::{Overrides, Project, SavedLock, SettingSources};
use crate::resolve::{self, Resolution};
use crate::workflow::Context;

/// When a project gains, renames or drops environments, one that is new starts from the part of the lock that has lost its
/// name and has the same targets. It then keeps the release, and the packages that are already in the cache.
pub(super) fn lock_under_another_name(
    context: &Context,
    project: &Project,
    overrides: &Overrides,
) -> Result<Option<SavedLock>> {
    let Some(lock) = project.read_whole_lock()? else { return Ok(None) };
    let names = project.environment_names();
    if lock.entry(None).is_some() && names.len() > 1 && context.named_environment(project)?.is_some() {
        return Err(Error::usage(
            "the lock is from before the project had environments, and locking only one would lose it for the others",
        )
        .hint("Run `cudapin lock` once, with no -e."));
    }
    // The settings are read again, and give their notes then.
    let process = context.silenced().process;
    let has_lost_name =
        |saved: &&SavedLock| saved.file.environment.name.as_ref().is_none_or(|name| !names.contains(name));
    for mut saved in lock.entries.iter().filter(has_lost_name).cloned() {
        saved.file.environment.name.clone_from(&project.environment_name);
        saved.definitions = Definitions::Current;
        let old = &saved.file.environment;
        let sources = SettingSources { process: &process, overrides, project, locked: Some(old), upgrade: false };
        if sources.lock_input()?.has_targets_of(old) {
            return Ok(Some(saved));
        }
    }
    Ok(None)
}

/// An unrelated change must not upgrade cuDNN or NCCL. Like the release, they are kept for as long as they fit.
pub(super) fn keep_add_on_versions(
    resolution: &mut Resolution,
    old: &LockedEnvironment,
    catalog: Catalog,
    request: &Request,
    targets: &[Target],
) {
    let add_ons = old.packages.iter().filter(|package| package.component.kind() == Kind::AddOn);
    let still_wanted =
        add_ons.filter(|package| request.accepts(package.component, &package.version)).cloned().collect_vec();
    if !still_wanted.is_empty()
        && resolution.cuda == old.cuda
        && request.source == old.request.source
        && let Ok(kept) =
            resolve::resolve(&catalog.limited_to_add_ons_of(&still_wanted), request, targets, Some(old.cuda))
        && (kept.cuda, kept.compatibility) == (resolution.cuda, resolution.compatibility)
    {
        resolution.packages = kept.packages;
    }
}

/// `headers` and `nvcc` now bring parts that 0.1.0 doesn't know. A lock that has done without them gets them only with
/// `--upgrade`, so that an unrelated change doesn't make it unreadable to a colleague's older cudapin.
pub(super) fn keep_format_1(packages: &mut Vec<Package>, old: &LockedEnvironment, request: &Request) {
    let done_without = old.request.optional_components(old.cuda);
    let mut newer = packages.iter().map(|package| package.component).filter(|it| !format_1::knows_component(*it));
    if format_1::can_read(old) && format_1::can_parse_request(request) && newer.all(|it| done_without.contains(&it)) {
        packages.retain(|package| format_1::knows_component(package.component));
    }
}
