//! Checks that CUDA libraries are compatible with this machine, and with each other.

use itertools::Itertools;

use super::{Finding, Inputs, Severity};
use crate::catalog::Catalog;
use crate::host::Reading;
use crate::model::{Capability, Component, CudaVersion, Gpu, Numbering, Target};
use crate::resolve::{DriverFit, driver_fit, gpu_obstacle};
use crate::toolkit::{CudaLibrary, KnownRelease};

/// Why a release can't run on some of a machine's GPUs.
pub struct UnsupportedGpus {
    /// About the first such GPU. It continues a sentence whose subject is the release.
    pub reason: String,
    /// If another GPU is usable this is only a warning, since an old card may just drive a display.
    pub affects_all: bool,
}

pub fn unsupported_gpus(release: KnownRelease, gpus: &[Gpu]) -> Option<UnsupportedGpus> {
    let series = release.oldest_series();
    // A GPU that is newer than the release still runs code for its major version: sm_89 runs code for sm_80.
    let supports_major_of = |gpu: &Gpu| {
        let capability = gpu.capability.map(|capability| Capability { minor: 0, ..capability });
        gpu_obstacle(series, &Gpu { name: None, capability }).is_none()
    };
    let obstacles = gpus.iter().filter(|gpu| !supports_major_of(gpu)).filter_map(|gpu| gpu_obstacle(series, gpu));
    // The major version alone shows that a GPU was dropped, but not that one is too new: a later minor may support it.
    let obstacles = obstacles.filter(|obstacle| release.series().is_some() || obstacle.is_dropped_gpu()).collect_vec();
    Some(UnsupportedGpus { reason: obstacles.first()?.to_string(), affects_all: obstacles.len() == gpus.len() })
}

/// Checks libraries against the machine's driver and GPUs, and reports each code once.
pub fn check_against_machine(inputs: &Inputs<'_>, libraries: &[&CudaLibrary], machine: &Reading) -> Vec<Finding> {
    let is_usable = |library: &CudaLibrary| !check_library(inputs, library, machine).iter().any(Finding::is_error);
    let mut findings = Vec::<Finding>::new();
    for library in libraries {
        // If another major version of the component works, programs may well use that one.
        let has_alternative = libraries.iter().any(|other| other.component == library.component && is_usable(other));
        for finding in check_library(inputs, library, machine) {
            let finding = if has_alternative { finding.into_warning() } else { finding };
            if !findings.iter().any(|earlier| earlier.code == finding.code && is_as_severe(earlier, &finding)) {
                findings.push(finding);
            }
        }
    }
    findings
}

fn is_as_severe(earlier: &Finding, later: &Finding) -> bool {
    earlier.is_error() || !later.is_error()
}

fn check_library(inputs: &Inputs<'_>, library: &CudaLibrary, machine: &Reading) -> Vec<Finding> {
    // If the release is unknown, most libraries still give CUDA's major version as their own.
    let known_series = library.possible_series(inputs.catalog).first().copied();
    let major_only = (library.component.definition().numbering != Numbering::Independent)
        .then(|| CudaVersion { major: library.version.major(), minor: 0 });
    let Some(series) = known_series.or(major_only) else { return Vec::new() };
    let at = library.path.display();
    let driver = Target::describe_driver(machine.driver.as_ref(), machine.cuda);

    let mut findings = Vec::new();
    match driver_fit(series, machine.driver.as_ref(), machine.cuda) {
        Err(_) => {
            let message = format!("{library} is for CUDA {}, but this machine has {driver} (error 35).", series.major);
            findings.push(Finding::error("driver-too-old", &at, message, inputs.advise_using_prefix()));
        }
        Ok(DriverFit::Minor) if library.component == Component::NVRTC => {
            let message = format!("NVRTC {series} is newer than {driver}, which can't load its PTX (error 222).");
            findings.push(Finding::warning("ptx-too-new", &at, message, inputs.advise_using_prefix()));
        }
        Ok(_) => {}
    }
    let release = known_series.map_or(KnownRelease::Major(series.major), KnownRelease::Series);
    if let Some(UnsupportedGpus { reason, affects_all }) = unsupported_gpus(release, &machine.gpus) {
        let message = format!("The CUDA release of {library} {reason}.");
        findings
            .push(Finding::error("gpu-unsupported", &at, message, inputs.advise_using_prefix()).error_if(affects_all));
    }
    findings
}

/// Checks libraries that one program would load together, and reports each pair of folders once.
pub fn check_mixed_releases(inputs: &Inputs<'_>, libraries: &[CudaLibrary]) -> Vec<Finding> {
    let mut findings: Vec<Finding> = Vec::new();
    for [a, b] in libraries.iter().array_combinations() {
        let Some(severity) = severity_of_mixing(inputs.catalog, a, b) else { continue };
        let folders = format!("{} and {}", a.folder().display(), b.folder().display());
        let message = format!("{a} and {b} are from different releases.");
        let fix = format!("Keep only one CUDA release on the library path. {}", inputs.advise_using_prefix());
        let finding = Finding { severity, ..Finding::error("mixed-releases", folders, message, fix) };
        if !findings.iter().any(|earlier| earlier.at == finding.at && is_as_severe(earlier, &finding)) {
            findings.push(finding);
        }
    }
    findings
}

/// `None` if the two libraries can be loaded together.
fn severity_of_mixing(catalog: &Catalog, a: &CudaLibrary, b: &CudaLibrary) -> Option<Severity> {
    // Different major versions have different sonames, so they can coexist.
    if a.component == b.component {
        let differ = a.version.major() == b.version.major() && (a.is_older_than(b) || b.is_older_than(a));
        return differ.then_some(Severity::Error);
    }
    let series_a = a.possible_series(catalog);
    let series_b = b.possible_series(catalog);
    let share_major = series_a.iter().any(|a| series_b.iter().any(|b| a.major == b.major));
    if !share_major || !series_a.is_disjoint(&series_b) {
        return None;
    }
    if a.component == Component::NVJITLINK {
        is_nvjitlink_too_old(catalog, a, b).then_some(Severity::Error)
    } else if b.component == Component::NVJITLINK {
        is_nvjitlink_too_old(catalog, b, a).then_some(Severity::Error)
    } else {
        Some(Severity::Warning)
    }
}

/// A library that depends on nvJitLink works with the one from its own release, or any later one.
fn is_nvjitlink_too_old(catalog: &Catalog, nvjitlink: &CudaLibrary, library: &CudaLibrary) -> bool {
    nvjitlink.possible_series(catalog).last() < library.possible_series(catalog).first()
        && library.component.with_dependencies(Some(nvjitlink.version.as_release())).contains(&Component::NVJITLINK)
}

#[test]
fn a_major_version_rules_out_only_the_gpus_that_it_dropped() {
    let gpus =
        [(3, 5), (10, 0)].map(|(major, minor)| Gpu { name: None, capability: Some(Capability { major, minor }) });
    let affects_all = |release| unsupported_gpus(release, &gpus).map(|unsupported| unsupported.affects_all);
    assert_eq!(affects_all(KnownRelease::Major(12)), Some(false));
    assert_eq!(affects_all(KnownRelease::Series(CudaVersion { major: 12, minor: 0 })), Some(true));
}
