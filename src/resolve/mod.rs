//! Choosing a release. Pure: the same targets, request and catalog always give the same answer.

mod assess;
mod conflict;
#[cfg(test)]
mod tests;

pub use assess::{Assessment, driver_fit, gpu_obstacle};

use assess::Obstacle;

use crate::catalog::{Catalog, HARDWARE, is_jetson};
use crate::error::{Error, Result};
use crate::model::{Compatibility, Package, Prefer, ReleaseVersion, Request, Target};
use crate::util::text;

pub struct Resolution {
    pub cuda: ReleaseVersion,
    pub compatibility: Compatibility,
    pub packages: Vec<Package>,
    /// Which constraint decided.
    pub reason: String,
}

/// Every release in the catalog, newest first.
pub fn assess_all(catalog: &Catalog, request: &Request, targets: &[Target]) -> Vec<Assessment> {
    catalog.releases().iter().map(|release| Assessment::new(release, request, targets)).collect()
}

/// `keep` is the release that is locked now. It stays as long as it's among those that fit best.
pub fn resolve(
    catalog: &Catalog,
    request: &Request,
    targets: &[Target],
    keep: Option<ReleaseVersion>,
) -> Result<Resolution> {
    if request.cuda.is_none() && !targets.iter().any(Target::has_driver) {
        return Err(Error::failed("there is no NVIDIA driver here, and nothing says which one to install for")
            .hint("Name it: --driver 550.54.15 --gpu a100 (`nvidia-smi` on a GPU node shows both).")
            .hint("Or save a GPU node's report, as with `srun --gpus 1 nvidia-smi > node.txt`, and pass --target node.txt.")
            .hint("Or choose a release with no check: --cuda 12.4."));
    }
    let all = assess_all(catalog, request, targets);
    let candidates = best_fits(&all);
    let kept = candidates.iter().find(|candidate| Some(candidate.cuda) == keep);
    let preferred = match request.prefer {
        Prefer::Newest => candidates.first(),
        Prefer::Smallest => candidates.iter().min_by_key(|candidate| candidate.download()),
    };
    let (Some(preferred), Some(chosen)) = (preferred, kept.or(preferred)) else {
        return Err(conflict::explain(catalog, request, targets, &all));
    };
    let reason = match request.prefer {
        _ if chosen.cuda != preferred.cuda => {
            format!("kept from the lock, as it still fits (--upgrade would take {})", preferred.cuda)
        }
        Prefer::Smallest => {
            format!("the smallest download of the {} that fit", text::count(candidates.len(), "release"))
        }
        Prefer::Newest => why_newest(chosen, &all),
    };
    let compatibility = chosen.compatibility(targets.iter().any(Target::has_driver));
    Ok(Resolution { cuda: chosen.cuda, compatibility, packages: chosen.packages.clone(), reason })
}

/// The native fits, or only when there are none, those that need minor compatibility.
fn best_fits(all: &[Assessment]) -> Vec<&Assessment> {
    let fitting = all.iter().filter(|assessment| assessment.obstacles.is_empty());
    let (native, minor): (Vec<_>, Vec<_>) = fitting.partition(|assessment| assessment.newer_than.is_none());
    if native.is_empty() { minor } else { native }
}

/// What stops the next release up is what decided.
fn why_newest(chosen: &Assessment, all: &[Assessment]) -> String {
    let Some(next) = all.iter().rfind(|assessment| assessment.cuda > chosen.cuda) else {
        return "the newest in the catalog".to_owned();
    };
    let native =
        next.newer_than.iter().filter(|_| chosen.newer_than.is_none()).map(|driver| format!("{driver} runs natively"));
    let limits = native.chain(next.obstacles.iter().map(|obstacle| obstacle.as_limit(chosen.newer_than.is_none())));
    format!("the newest that {}", text::join(text::unique(limits), ", and that "))
}

/// What the user should know about running `cuda` on these targets.
pub fn warnings(cuda: ReleaseVersion, compatibility: Compatibility, targets: &[Target]) -> Vec<String> {
    let mut warnings = Vec::new();
    let oldest = targets.iter().filter(|target| target.cuda.is_some()).min_by_key(|target| target.cuda);
    match (compatibility, oldest) {
        (Compatibility::Minor, Some(target)) => warnings.push(format!(
            "CUDA {cuda} is newer than {}, so it runs under minor compatibility: code compiled for the GPU works, \
             but PTX won't load (error 222).",
            target.driver_name()
        )),
        (Compatibility::Unchecked, _) => {
            warnings.push(format!(
                "No driver is known, so CUDA {cuda} is unchecked. Give --driver or --target to check it."
            ));
        }
        _ => {}
    }
    warnings.extend(HARDWARE.warnings.get(&cuda).cloned());
    if !HARDWARE.covers(cuda.series) {
        warnings.push(format!("CUDA {cuda} is newer than this cudapin's GPU table, and may have dropped older GPUs. `cudapin test` will tell."));
    }
    for target in targets {
        let newer_branch = target.driver.as_ref().is_some_and(|driver| HARDWARE.is_newer_driver(driver));
        if (newer_branch || target.cuda.is_some_and(|cuda| !HARDWARE.covers(cuda))) && HARDWARE.covers(cuda.series) {
            warnings.push(format!(
                "The target has {}, which is newer than the catalog. It runs every older release; `cudapin catalog update` may find a newer one.",
                target.driver_name()
            ));
        }
        warnings.extend(contradictions(target));
        for gpu in &target.gpus {
            match gpu.capability {
                None => {
                    warnings.push(format!("{gpu} wasn't checked. Give its capability with --gpu, like --gpu sm_80."))
                }
                Some(capability) if HARDWARE.family(capability).is_none() => {
                    warnings.push(format!(
                        "{gpu} is newer than the catalog, so support for it is a guess. `cudapin test` will tell."
                    ));
                }
                Some(_) => {}
            }
        }
    }
    text::unique(warnings)
}

/// Signs that a target was written down wrongly. No choice of release can help with these.
fn contradictions(target: &Target) -> Vec<String> {
    let (mut found, name) = (Vec::new(), target.driver_name());
    let numbered_as_usual =
        target.driver.as_ref().filter(|driver| !HARDWARE.is_newer_driver(driver) && !target.gpus.iter().any(is_jetson));
    if let Some(usual) =
        numbered_as_usual.and_then(|driver| HARDWARE.cuda_for_driver(driver)).filter(|usual| Some(*usual) < target.cuda)
    {
        found.push(format!(
            "The target has {name}, but that driver runs only {usual} by itself. A target's `cuda` is what its driver reports; to ask for a release, use --cuda."
        ));
    }
    for (gpu, family) in target.gpus.iter().filter_map(|gpu| Some((gpu, HARDWARE.family(gpu.capability?)?))) {
        if target.cuda.is_some_and(|cuda| Some(cuda) < family.first) {
            found.push(format!("{gpu} came out after {name}, which can't drive it. Check the target."));
        }
        if let Some(last) = family.last_driver.filter(|last| target.cuda > HARDWARE.cuda_for_branch(*last)) {
            found.push(format!("The last driver for {gpu} is {last}, and the target has {name}. Check the target."));
        }
    }
    found
}
