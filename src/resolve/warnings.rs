//! Warnings about the chosen release and its targets. None of them rules a release out.

use itertools::Itertools;

use super::{python, unknown_gpus};
use crate::catalog::{HARDWARE, is_jetson, preset};
use crate::model::{Capability, Compatibility, Component, Gpu, Kind, Package, ReleaseVersion, Request, Target};

/// What the user should know about running `cuda` on these targets.
pub fn warnings(
    cuda: ReleaseVersion,
    compatibility: Compatibility,
    request: &Request,
    targets: &[Target],
    packages: &[Package],
) -> Vec<String> {
    let mut warnings = build_warnings(cuda, request, targets, packages);
    warnings.extend(missing_from_group(cuda, request, targets, packages));
    warnings.extend(request.consumers.iter().filter_map(|consumer| preset(&consumer.name)?.note.clone()));
    warnings.extend(python::warnings(request, cuda, targets, packages));
    let oldest = targets.iter().filter(|target| target.cuda.is_some()).min_by_key(|target| target.cuda);
    match (compatibility, oldest) {
        (Compatibility::Minor, Some(target)) => warnings.push(format!(
            "CUDA {cuda} is newer than {}, so it runs under minor compatibility: code compiled for the GPU works, \
             but PTX won't load (error 222).",
            target.driver_name()
        )),
        (Compatibility::Forward, _)
            if targets
                .iter()
                .any(|target| target.gpus.is_empty() || target.gpus.iter().any(|gpu| gpu.name.is_none())) =>
        {
            warnings.push("Forward compatibility needs a data-centre GPU, and a target's GPU model is unknown. Run `cudapin test` there to check.".to_owned());
        }
        (Compatibility::Unchecked, _) => {
            warnings.push(format!(
                "No driver is known, so CUDA {cuda} is unchecked. Give --driver or --target to check it."
            ));
        }
        _ => {}
    }
    warnings.extend(HARDWARE.warnings.get(&cuda).cloned());
    if !HARDWARE.covers(cuda.series) {
        warnings.push(format!("CUDA {cuda} is newer than this cudapin's GPU table, and may have dropped older GPUs. Run `cudapin test` on a GPU node to check."));
    }
    for target in targets {
        let newer_branch = target.driver.as_ref().is_some_and(|driver| HARDWARE.is_newer_driver(driver));
        if (newer_branch || target.cuda.is_some_and(|cuda| !HARDWARE.covers(cuda))) && HARDWARE.covers(cuda.series) {
            warnings.push(format!(
                "The target has {}, which is newer than the catalog. It runs every older release; `cudapin catalog update` may find a newer one.",
                target.driver_name()
            ));
        }
        if compatibility != Compatibility::Unchecked && target.cuda.is_none() {
            warnings.push(format!("A target names no driver, so CUDA {cuda} is unchecked there: {target}."));
        }
        warnings.extend(contradictions(target));
        warnings.extend(gpu_warnings(cuda, target));
    }
    warnings.into_iter().unique().collect_vec()
}

/// For a target whose GPUs aren't named, or aren't in the tables.
fn gpu_warnings(cuda: ReleaseVersion, target: &Target) -> Vec<String> {
    let driver = target.driver_name();
    let unsupported = unknown_gpus::unsupported(target, cuda.series).into_iter().map(Capability::sm).join(", ");
    let risk = format!("CUDA {cuda} doesn't support {unsupported}, which {driver} does");
    if target.gpus.is_empty() && !unsupported.is_empty() {
        return vec![format!("A target names no GPU, and {risk}. Name it with --gpu, like --gpu a100.")];
    }
    let warning = |gpu: &Gpu| match gpu.capability {
        None => {
            let consequence = match target.cuda {
                None => "It wasn't checked".to_owned(),
                Some(_) if unsupported.is_empty() => format!("CUDA {cuda} supports every GPU that {driver} does"),
                Some(_) => risk.clone(),
            };
            let name = gpu.name.as_deref().unwrap_or("A GPU");
            Some(format!(
                "{name} wasn't recognised. {consequence}. Give its model or capability with --gpu, like --gpu sm_80."
            ))
        }
        Some(capability) if HARDWARE.family(capability).is_none() => Some(format!(
            "{gpu} is newer than the catalog, so support for it is a guess. Run `cudapin test` on it to check."
        )),
        Some(_) => None,
    };
    target.gpus.iter().filter_map(warning).collect()
}

/// A group such as `all` takes what the sources have, and must say what they lack.
fn missing_from_group(
    cuda: ReleaseVersion,
    request: &Request,
    targets: &[Target],
    packages: &[Package],
) -> Option<String> {
    let group = request.with.iter().find(|component| component.kind() == Kind::Group)?;
    let is_installed = |component: &Component| {
        targets.iter().all(|target| packages.iter().any(|it| it.component == *component && it.arch == target.arch))
    };
    let missing = request.optional_components(cuda).into_iter().filter(|it| it.is_selectable() && !is_installed(it));
    let missing = missing.collect_vec();
    (!missing.is_empty()).then(|| {
        format!(
            "`{group}` leaves out {}, which these sources don't have for CUDA {cuda} and these targets. Asking for one by name chooses a release that has it.",
            missing.iter().join(", ")
        )
    })
}

/// Problems that will show only when the user compiles something.
fn build_warnings(cuda: ReleaseVersion, request: &Request, targets: &[Target], packages: &[Package]) -> Vec<String> {
    let has = |component| packages.iter().any(|package| package.component == component);
    let mut found = Vec::new();
    if has(Component::HEADERS) && !has(Component::CUDART_STATIC) {
        found.push(format!("These sources have no static cudart for CUDA {cuda}, so link to the shared one."));
    }
    let builds = has(Component::NVCC) && !request.has_nvcc_only_for_frameworks();
    if builds && targets.iter().flat_map(|target| &target.gpus).all(|gpu| gpu.capability.is_none()) {
        found.push("The lock names no GPU, so builds get no GPU architecture to compile for, and candle and llama.cpp will try to detect one. Add --gpu.".to_owned());
    }
    found
}

/// Why nvcc can't compile on a target, if its glibc's headers are too new. The gcc component is the cure.
pub fn header_clash(cuda: ReleaseVersion, targets: &[Target], packages: &[Package]) -> Option<String> {
    let has = |component| packages.iter().any(|package| package.component == component);
    // The gcc component has its own sysroot, so with it the targets' headers don't matter.
    if !has(Component::NVCC) || has(Component::GCC) {
        return None;
    }
    let glibc = targets.iter().map(|target| &target.glibc).max()?;
    let fixed = HARDWARE.header_clash(cuda.series, glibc)?;
    Some(format!("nvcc {} can't compile with the headers of glibc {glibc}; {fixed} is the first that can", cuda.series))
}

/// Signs that a target was written down wrongly. No choice of release can help with these.
pub(super) fn contradictions(target: &Target) -> Vec<String> {
    let mut found = Vec::new();
    let name = target.driver_name();
    // The table of driver branches covers neither Jetson's numbering nor drivers that came out after it.
    if let Some(driver) = &target.driver
        && !HARDWARE.is_newer_driver(driver)
        && !target.gpus.iter().any(is_jetson)
        && let Some(usual) = HARDWARE.cuda_for_driver(driver)
        && Some(usual) < target.cuda
    {
        found.push(format!(
            "The target has {name}, but that driver runs only {usual} by itself. A target's `cuda` is what its driver reports; to ask for a release, use --cuda."
        ));
    }
    // A version such as 2.170 is a typo.
    if target.glibc.parts().get(1).is_some_and(|minor| *minor >= 70) {
        found.push(format!("There is no glibc {} yet. Check the target.", target.glibc));
    }
    for (gpu, family) in target.gpus.iter().filter_map(|gpu| Some((gpu, HARDWARE.family(gpu.capability?)?))) {
        if target.cuda.is_some_and(|cuda| Some(cuda) < family.first) {
            found.push(format!("{gpu} came out after {name}, which doesn't support it. Check the target."));
        }
        if let Some(last) = family.last_driver.filter(|last| target.cuda > HARDWARE.cuda_for_branch(*last)) {
            found.push(format!("The last driver for {gpu} is {last}, and the target has {name}. Check the target."));
        }
    }
    found
}
