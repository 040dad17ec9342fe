//! Choosing a release. Pure: the same targets, request and catalog always give the same answer.

mod add_on_versions;
mod assess;
mod conflict;
#[cfg(test)]
mod damaged_report_tests;
mod machine;
mod node;
mod obstacle;
pub mod pick;
mod python;
mod select;
pub mod soundness;
mod split;
#[cfg(test)]
mod tests;
mod unknown_gpus;
mod warnings;

pub use assess::{Assessment, DriverFit, driver_fit, gpu_obstacle};
pub use machine::{can_use_forward_driver, gpu_problem, why_cannot_load, why_cannot_run};
pub use node::{Choice, choose_environment, other_stack};
pub use split::{Group, split};
pub use warnings::{header_clash, warnings};

use itertools::Itertools;
use obstacle::Obstacle;

use crate::catalog::Catalog;
use crate::error::{Error, ErrorKind, Result};
use crate::model::{Compatibility, Package, Prefer, ReleaseVersion, Request, Target};
use crate::util::text;

pub struct Resolution {
    pub cuda: ReleaseVersion,
    pub compatibility: Compatibility,
    pub packages: Vec<Package>,
    /// Why this release was chosen, as a phrase for the user.
    pub reason: String,
}

/// Assesses every release in the catalog, newest first.
pub fn assess_all(catalog: &Catalog, request: &Request, targets: &[Target]) -> Vec<Assessment> {
    catalog.releases().iter().map(|release| Assessment::new(catalog, release, request, targets)).collect()
}

/// `keep` is the release in the current lock. It's chosen again if it's among the best fits, even when a newer one is too.
pub fn resolve(
    catalog: &Catalog,
    request: &Request,
    targets: &[Target],
    keep: Option<ReleaseVersion>,
) -> Result<Resolution> {
    let as_given = choose(catalog, request, targets, keep)?;
    let mut cautious = unknown_gpus::cautious_targets(targets)
        .into_iter()
        .filter_map(|targets| choose(catalog, request, &targets, keep).ok());
    // Caution about a GPU must not cost what is known for sure about the driver.
    let is_no_worse =
        |it: &Resolution| it.compatibility != Compatibility::Minor || as_given.compatibility == Compatibility::Minor;
    Ok(cautious.find(is_no_worse).unwrap_or(as_given))
}

fn choose(
    catalog: &Catalog,
    request: &Request,
    targets: &[Target],
    keep: Option<ReleaseVersion>,
) -> Result<Resolution> {
    let any_driver_is_known = targets.iter().any(Target::has_driver);
    if request.cuda.is_none() && !any_driver_is_known && !python::names_series(request) {
        return Err(no_driver(targets));
    }
    conflict::check_forward(request, targets)?;
    let all = assess_all(catalog, request, targets);
    let candidates = python::closest_to_supplied(catalog, request, best_fits(&all));
    let kept = candidates.iter().find(|candidate| Some(candidate.cuda) == keep);
    let preferred = match request.prefer {
        Prefer::Newest => candidates.first(),
        Prefer::Smallest => candidates.iter().min_by_key(|candidate| candidate.download_size()),
    };
    let (Some(preferred), Some(chosen)) = (preferred, kept.or(preferred)) else {
        return Err(conflict::explain(catalog, request, targets, &all));
    };
    let reason = match request.prefer {
        _ if let Some(reason) = python::reason(request, chosen.cuda) => reason,
        _ if chosen.cuda != preferred.cuda => {
            format!("kept from the lock, as it still fits (--upgrade would take {})", preferred.cuda)
        }
        Prefer::Smallest => {
            format!("the smallest download of the {} that fit", text::count(candidates.len(), "release"))
        }
        Prefer::Newest => why_newest(chosen, &all),
    };
    let compatibility = chosen.compatibility(any_driver_is_known);
    Ok(Resolution { cuda: chosen.cuda, compatibility, packages: chosen.packages.clone(), reason })
}

fn no_driver(targets: &[Target]) -> Error {
    let message = if targets.iter().any(|target| !target.gpus.is_empty()) {
        "the target has a GPU, but nothing says which driver it has"
    } else {
        "there is no NVIDIA driver here, and nothing says which one the target has"
    };
    Error::new(ErrorKind::NoDriver, message)
        .hint("Describe it: --driver 550.54.15 --gpu a100 --glibc 2.28 (`nvidia-smi` and `ldd --version` on a GPU node show these).")
        .hint("Or pass --target FILE, from `cudapin probe --slurm PARTITION` or a GPU node's `nvidia-smi > FILE`.")
        .hint("Or choose a release without checking it against a driver: --cuda 12.4.")
}

/// The releases with no obstacle. Those that need minor compatibility are returned only if there are no others.
fn best_fits(all: &[Assessment]) -> Vec<&Assessment> {
    let fitting = all.iter().filter(|assessment| assessment.obstacles.is_empty());
    let (minor, native): (Vec<_>, Vec<_>) = fitting.partition(|assessment| assessment.needs_minor_compatibility());
    if native.is_empty() { minor } else { native }
}

/// Explains the choice by naming whatever rules out the next newer release.
fn why_newest(chosen: &Assessment, all: &[Assessment]) -> String {
    let Some(next) = all.iter().rfind(|assessment| assessment.cuda > chosen.cuda) else {
        return "the newest in the catalog".to_owned();
    };
    let chosen_fit = if chosen.needs_minor_compatibility() { DriverFit::Minor } else { DriverFit::Native };
    let is_limited_by_driver = next.needs_minor_compatibility()
        || next.obstacles.iter().any(|obstacle| matches!(obstacle, Obstacle::Driver { .. } | Obstacle::Ptx { .. }));
    if chosen_fit == DriverFit::Native && chosen.has_forward_driver() && is_limited_by_driver {
        return "the newest with a forward-compatibility driver for the targets".to_owned();
    }
    let mut limits = Vec::new();
    if let Some(driver) = &next.minor_compatibility_on
        && chosen_fit == DriverFit::Native
    {
        limits.push(format!("{driver} runs natively"));
    }
    limits.extend(next.obstacles.iter().map(|obstacle| obstacle.as_limit(chosen_fit)));
    format!("the newest that {}", limits.into_iter().unique().join(", and that "))
}
