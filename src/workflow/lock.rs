//! Choosing a release and writing the lock. It uses no network.

use std::path::PathBuf;

use serde::Serialize;

use super::list::{self, ReleaseFit};
use super::pending_lock::PendingLocks;
use super::{Context, LockMode, LockSummary, PerEnvironment};
use crate::catalog::Catalog;
use crate::error::Result;
use crate::model::LockedEnvironment;
use crate::project::Overrides;
use crate::resolve;

pub struct Options {
    pub overrides: Overrides,
    pub mode: LockMode,
    /// Also assess every other release.
    pub explain: bool,
    pub dry_run: bool,
}

#[derive(Clone, Serialize)]
pub struct Outcome {
    #[serde(flatten)]
    pub lock: LockSummary,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub releases: Option<Vec<ReleaseFit>>,
    #[serde(skip)]
    pub path: PathBuf,
}

pub fn lock(context: &Context, options: &Options) -> Result<PerEnvironment<Outcome>> {
    let project = context.whole_project()?;
    context.announce(&project);
    let pending = PendingLocks::update(context, &project, &options.overrides, options.mode)?;
    if !options.dry_run {
        pending.save()?;
    }
    let catalog = options.explain.then(|| context.catalog()).transpose()?;
    let outcomes = pending.each.iter().map(|(context, pending)| {
        let mut outcome = Outcome { lock: pending.summary(), releases: None, path: project.lock_path() };
        if let Some(catalog) = &catalog {
            explain(&mut outcome, pending.environment(), catalog);
        }
        (context.environment_name(), outcome)
    });
    let mut outcomes = PerEnvironment::new(outcomes.collect());
    outcomes.main.lock.changed = pending.changed();
    Ok(outcomes)
}

fn explain(outcome: &mut Outcome, locked: &LockedEnvironment, catalog: &Catalog) {
    // An unchanged lock's reason is only "as locked", so the resolver is asked for the real one.
    if let Ok(resolution) = resolve::resolve(catalog, &locked.request, &locked.targets, Some(locked.cuda))
        && resolution.cuda == locked.cuda
    {
        outcome.lock.reason = resolution.reason;
    }
    outcome.releases = Some(list::assess_releases(catalog, &locked.request, &locked.targets, Some(locked.cuda)));
}
