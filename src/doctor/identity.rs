//! Which version and release a CUDA library is, from the names and records around it, and whether a set of them agree.

use std::collections::BTreeSet;
use std::fmt;
use std::path::{Path, PathBuf};

use super::{Finding, Severity};
use crate::catalog::Catalog;
use crate::disk;
use crate::host::Reading;
use crate::model::{
    Capability, Component, CudaVersion, Gpu, Kind, Source, Target, Version, split_library, split_wheel_project,
};
use crate::prefix::Manifest;
use crate::resolve::{driver_fit, gpu_obstacle};

pub const USE_OURS: &str = "`cudapin install` brings a set that fits, and `cudapin run` uses it.";

pub struct Identity {
    pub path: PathBuf,
    pub component: Component,
    /// As much of it as is known: perhaps only the major.
    pub version: Version,
}

impl fmt::Display for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.path.display(), self.version)
    }
}

impl Identity {
    /// Nothing for a file that is no component's, or has no version anywhere.
    pub fn of(path: &Path) -> Option<Self> {
        let component = Component::of_library(path.file_name()?.to_str()?)?;
        let real = path.canonicalize().unwrap_or_else(|_| path.to_owned());
        let in_name = real.file_name().and_then(|name| split_library(name.to_str()?)?.1.parse::<Version>().ok());
        let full = in_name.clone().filter(|version| version.parts().len() >= 3);
        let version =
            full.or_else(|| in_prefix(&real, component)).or_else(|| in_wheel(&real, component)).or(in_name)?;
        Some(Self { path: path.to_owned(), component, version })
    }

    /// Compares only the parts that both state.
    pub fn is_older_than(&self, other: &Self) -> bool {
        self.version.is_known_below(&other.version)
    }

    /// The CUDA releases that it may be from. None when that can't be told.
    pub fn series(&self, catalog: &Catalog) -> BTreeSet<CudaVersion> {
        match *self.version.parts() {
            [major, minor, _, ..] if ["cudart", "nvrtc", "nvjitlink"].contains(&self.component.name()) => {
                [CudaVersion { major, minor }].into()
            }
            [_, _, _, ..] if self.component.kind() == Kind::Release => {
                let is_it = |package: &crate::model::Package| {
                    package.component == self.component && package.version.as_release() == self.version.as_release()
                };
                catalog
                    .releases()
                    .iter()
                    .filter(|release| release.packages.iter().any(is_it))
                    .map(|release| release.cuda.series)
                    .collect()
            }
            _ => BTreeSet::new(),
        }
    }

    /// Why the machine's driver or GPUs can't run it, if they can't.
    fn check_fit(&self, catalog: &Catalog, machine: &Reading) -> Vec<Finding> {
        let major_only = ["cudart", "cublas", "nvrtc"]
            .contains(&self.component.name())
            .then(|| CudaVersion { major: self.version.major(), minor: 0 });
        let known = self.series(catalog).first().copied();
        let Some(series) = known.or(major_only) else { return Vec::new() };
        let (at, driver) = (self.path.display(), Target::describe_driver(machine.driver.as_ref(), machine.cuda));
        let by_driver = match driver_fit(series, machine.driver.as_ref(), machine.cuda) {
            Err(_) => Some(Finding::error(
                "driver-too-old",
                &at,
                format!("{self} is for CUDA {}, and this machine has {driver} (error 35).", series.major),
                USE_OURS,
            )),
            Ok(false) if self.component.is("nvrtc") => Some(Finding::warning(
                "ptx-too-new",
                &at,
                format!("NVRTC {series} is newer than {driver}, which can't load its PTX (error 222)."),
                USE_OURS,
            )),
            Ok(_) => None,
        };
        let is_dropped = |gpu: &Gpu| gpu_obstacle(series, gpu).is_some_and(|obstacle| obstacle.is_dropped_gpu());
        let by_gpu =
            gpu_fault(series, &machine.gpus).filter(|_| known.is_some() || machine.gpus.iter().any(is_dropped));
        let by_gpu = by_gpu.map(|(obstacle, fatal)| {
            Finding::error("gpu-unsupported", &at, format!("The CUDA of {self} {obstacle}."), USE_OURS).fatal_if(fatal)
        });
        by_driver.into_iter().chain(by_gpu).collect()
    }
}

/// Why a release can't run one of these GPUs, and whether that leaves none. One old card may only drive a display.
pub fn gpu_fault(series: CudaVersion, gpus: &[Gpu]) -> Option<(String, bool)> {
    // Code for sm_80 also runs on an sm_89 that came out later.
    let first_of_major =
        |gpu: &Gpu| Gpu { name: None, capability: gpu.capability.map(|own| Capability { minor: 0, ..own }) };
    let faults = gpus
        .iter()
        .filter_map(|gpu| gpu_obstacle(series, gpu).filter(|_| gpu_obstacle(series, &first_of_major(gpu)).is_some()));
    let faults: Vec<_> = faults.collect();
    Some((faults.first()?.to_string(), faults.len() == gpus.len()))
}

/// One finding of each code for a set of libraries. A major version that fits makes those of the others mere warnings.
pub fn check_fit(catalog: &Catalog, libraries: &[&Identity], machine: &Reading) -> Vec<Finding> {
    let fits = |library: &&Identity| {
        library.check_fit(catalog, machine).iter().all(|finding| finding.severity != Severity::Error)
    };
    let mut findings = Vec::<Finding>::new();
    for library in libraries {
        let has_stand_in = libraries.iter().filter(|other| other.component == library.component).any(fits);
        for finding in library.check_fit(catalog, machine) {
            let fatal = finding.severity == Severity::Error && !has_stand_in;
            if !findings
                .iter()
                .any(|earlier| earlier.code == finding.code && (!fatal || earlier.severity == Severity::Error))
            {
                findings.push(finding.fatal_if(fatal));
            }
        }
    }
    findings
}

fn in_prefix(file: &Path, component: Component) -> Option<Version> {
    let manifest = Manifest::read(file.parent()?.parent()?).ok()??;
    manifest
        .selection
        .packages
        .into_iter()
        .find(|package| package.component == component)
        .map(|package| package.version)
}

/// From `site-packages/nvidia/cublas/lib/libcublas.so.12` to `site-packages/nvidia_cublas_cu12-12.4.5.8.dist-info`.
fn in_wheel(file: &Path, component: Component) -> Option<Version> {
    let site = file.ancestors().nth(3).filter(|folder| folder.ends_with("nvidia"))?.parent()?;
    let inside = file.strip_prefix(site).ok()?.to_str()?;
    disk::names_in(site).iter().find_map(|name| {
        let (project, version) = name.to_str()?.strip_suffix(".dist-info")?.split_once('-')?;
        let project = project.replace('_', "-");
        component.names_in(Source::Wheels).0.iter().find(|wheel| wheel.name == split_wheel_project(&project).0)?;
        // Wheels for two CUDA majors can share a folder.
        let is_its =
            std::fs::read_to_string(site.join(name).join("RECORD")).map_or(true, |record| record.contains(inside));
        version.split(".post").next()?.parse().ok().filter(|_| is_its)
    })
}

/// For libraries that one program would get together.
pub fn check_agreement(catalog: &Catalog, libraries: &[Identity]) -> Vec<Finding> {
    let mut findings: Vec<Finding> = Vec::new();
    for (index, a) in libraries.iter().enumerate() {
        for b in &libraries[index + 1..] {
            let (of_a, of_b) = (a.series(catalog), b.series(catalog));
            let is_same_major = of_a.iter().any(|a| of_b.iter().any(|b| a.major == b.major));
            // Those that use nvJitLink work with any that is as new as their own.
            let linker = [(a, &of_a, b, &of_b), (b, &of_b, a, &of_a)]
                .into_iter()
                .find(|(library, ..)| library.component.is("nvjitlink"));
            let fatal = match linker {
                _ if a.component == b.component => (a.version.major() == b.version.major()
                    && (a.is_older_than(b) || b.is_older_than(a)))
                .then_some(true),
                _ if !is_same_major || !of_a.is_disjoint(&of_b) => None,
                Some((linker, own, user, theirs)) => (own.last() < theirs.first()
                    && user.component.with_needs(Some(linker.version.as_release())).contains(&linker.component))
                .then_some(true),
                None => Some(false),
            };
            let folders = format!(
                "{} and {}",
                a.path.parent().unwrap_or(&a.path).display(),
                b.path.parent().unwrap_or(&b.path).display()
            );
            // One finding for each pair of folders is enough.
            if let Some(fatal) = fatal.filter(|fatal| {
                !findings.iter().any(|earlier| earlier.at == folders && (!fatal || earlier.severity == Severity::Error))
            }) {
                let fix = format!("Keep one CUDA on the library path. {USE_OURS}");
                findings.push(
                    Finding::error("mixed-releases", folders, format!("{a} and {b} are from different releases."), fix)
                        .fatal_if(fatal),
                );
            }
        }
    }
    findings
}
