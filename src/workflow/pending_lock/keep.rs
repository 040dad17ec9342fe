//! What locking again keeps from the old lock, besides its release.

use std::sync::Arc;

use itertools::Itertools;

use crate::catalog::Catalog;
use crate::error::Result;
use crate::model::{Definitions, Kind, LockedEnvironment, Package, Request, Target, format_1};
use crate::process::Process;
use crate::project::{Overrides, Project, SavedLock, SettingSources};
use crate::reporter::Silent;
use crate::resolve::{self, Resolution};
use crate::workflow::Context;

/// When a project gains environments, one that has the old lock's targets starts from that lock. It then keeps the release
/// and the packages that are already in the cache.
pub(super) fn lock_from_before_environments(
    context: &Context,
    project: &Project,
    overrides: &Overrides,
) -> Result<Option<SavedLock>> {
    let Some(name) = &project.environment_name else { return Ok(None) };
    let Some(mut saved) = project.read_whole_lock()?.and_then(|lock| lock.entry(None).cloned()) else {
        return Ok(None);
    };
    saved.file.environment.name = Some(name.clone());
    saved.definitions = Definitions::Current;
    // The settings are read again, and give their notes then.
    let mut process: Process = context.process.clone();
    process.reporter = Arc::new(Silent);
    let old = &saved.file.environment;
    let input =
        SettingSources { process: &process, overrides, project, locked: Some(old), upgrade: false }.lock_input()?;
    Ok(input.has_targets_of(old).then_some(saved))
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
