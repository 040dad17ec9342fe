//! Every release in the catalog, and whether it fits the targets and the request.

use itertools::Itertools;
use serde::Serialize;

use super::Context;
use crate::catalog::Catalog;
use crate::error::Result;
use crate::model::{Compatibility, ReleaseVersion, Request, Source, Target};
use crate::project::{LockInput, Overrides, SettingSources};
use crate::resolve::{self, Assessment};

#[derive(Serialize)]
pub struct Outcome {
    pub targets: Vec<Target>,
    pub releases: Vec<ReleaseFit>,
    /// False when no target states a driver, so no release was checked against one.
    #[serde(skip)]
    pub driver_checked: bool,
}

#[derive(Clone, Serialize)]
pub struct ReleaseFit {
    pub cuda: ReleaseVersion,
    /// Bytes to download. `None` when no source has the packages.
    pub size: Option<u64>,
    pub sources: Vec<Source>,
    pub fits: bool,
    pub compatibility: Option<Compatibility>,
    pub chosen: bool,
    pub reason: String,
}

pub fn list(context: &Context, overrides: &Overrides) -> Result<Outcome> {
    let whole = context.whole_project()?;
    // Flags that describe a machine ask about that one, with the settings that all environments share.
    let asks_about_flags = overrides.changes_targets() && context.named_environment(&whole)?.is_none();
    let context = &context.with_project(if asks_about_flags { whole } else { context.narrow(whole)? });
    let project = context.announced_project()?;
    let locked = project.locked_environment()?;
    let settings = SettingSources {
        process: &context.process,
        overrides,
        project: &project,
        locked: locked.as_ref(),
        upgrade: false,
    };
    let LockInput { request, targets, .. } = settings.lock_input()?;
    let catalog = context.catalog()?;
    let keep = locked.and_then(|locked| locked.release_to_keep(&request));
    let chosen = resolve::resolve(&catalog, &request, &targets, keep).ok().map(|resolution| resolution.cuda);
    Ok(Outcome {
        releases: assess_releases(&catalog, &request, &targets, chosen),
        driver_checked: targets.iter().any(Target::has_driver),
        targets,
    })
}

/// Newest first.
pub(super) fn assess_releases(
    catalog: &Catalog,
    request: &Request,
    targets: &[Target],
    chosen: Option<ReleaseVersion>,
) -> Vec<ReleaseFit> {
    let driver_checked = targets.iter().any(Target::has_driver);
    let describe = |assessment: &Assessment| {
        let fits = assessment.obstacles.is_empty();
        let caveat = if fits && !driver_checked { ", driver unchecked" } else { "" };
        ReleaseFit {
            cuda: assessment.cuda,
            size: assessment.download_size(),
            sources: assessment.packages.iter().map(|package| package.source).unique().collect(),
            fits,
            compatibility: fits.then(|| assessment.compatibility(driver_checked)),
            chosen: Some(assessment.cuda) == chosen,
            reason: assessment.verdict() + caveat,
        }
    };
    resolve::assess_all(catalog, request, targets).iter().map(describe).collect()
}
