//! Which CUDA each driver and GPU can run: `manifests/hardware.yaml`.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::LazyLock;

use serde::Deserialize;

use crate::elf::{FeatureSet, GpuBuild};
use crate::model::{Arch, Capability, Component, CudaRange, CudaVersion, Package, ReleaseVersion, Version};

pub static HARDWARE: LazyLock<Hardware> = LazyLock::new(|| {
    yaml_serde::from_str(include_str!("../../manifests/hardware.yaml")).expect("the built-in hardware table is valid")
});

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Hardware {
    /// The newest CUDA that each driver branch runs natively. The YAML file explains the other tables.
    drivers: BTreeMap<u32, CudaVersion>,
    pub minor_floors: BTreeMap<u32, Version>,
    pub oldest_glibc: Version,
    understated_glibc: Vec<UnderstatedGlibc>,
    glibc: Vec<GlibcRule>,
    forward: BTreeMap<CudaVersion, Vec<u32>>,
    add_ons: Vec<AddOnRule>,
    gcc: BTreeMap<CudaVersion, (u32, u32)>,
    header_clashes: BTreeMap<CudaVersion, Version>,
    cudarc: Vec<CudaVersion>,
    pub warnings: BTreeMap<ReleaseVersion, String>,
    pub jetson_runs_other_cubins: CudaVersion,
    pub arm_cards: Vec<String>,
    pub models: BTreeMap<String, Vec<String>>,
    /// In order of capability.
    pub gpus: Vec<Family>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct UnderstatedGlibc {
    arch: Arch,
    major: u32,
    needs: Version,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct GlibcRule {
    arch: Arch,
    from: CudaVersion,
    needs: Version,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct AddOnRule {
    component: Component,
    versions: CudaRange,
    gpus_below: Option<Capability>,
    gpus_from: Option<Capability>,
}

impl AddOnRule {
    pub(super) fn rules_out(&self, component: Component, version: &Version, gpu: Capability) -> bool {
        let applies = self.component == component && self.versions.contains(version.as_release());
        applies
            && (self.gpus_below.is_some_and(|limit| gpu < limit) || self.gpus_from.is_some_and(|limit| gpu >= limit))
    }
}

/// The GPUs of one capability.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Family {
    pub capability: Capability,
    pub first: Option<CudaVersion>,
    pub last: Option<CudaVersion>,
    pub last_driver: Option<u32>,
    #[serde(default)]
    pub jetson: bool,
    #[serde(default)]
    pub cards: Vec<String>,
}

pub(super) fn limits_in(gpus: &[Family], capability: Capability) -> (Option<CudaVersion>, Option<CudaVersion>) {
    let exact = gpus.iter().find(|family| family.capability == capability);
    let below = || gpus.iter().rfind(|family| family.capability < capability && !family.jetson);
    let family = exact.or_else(below).unwrap_or(&gpus[0]);
    (family.first, family.last)
}

impl Hardware {
    /// `None` for a driver older than every branch in the table.
    pub fn cuda_for_driver(&self, driver: &Version) -> Option<CudaVersion> {
        self.cuda_for_branch(driver.major())
    }

    pub fn cuda_for_branch(&self, branch: u32) -> Option<CudaVersion> {
        self.drivers.range(..=branch).next_back().map(|(_, cuda)| *cuda)
    }

    /// The oldest branch that runs `cuda` natively.
    pub fn branch_for(&self, cuda: CudaVersion) -> Option<u32> {
        self.drivers.iter().find(|(_, runs)| **runs >= cuda).map(|(branch, _)| *branch)
    }

    pub fn newest_of_major(&self, major: u32) -> Option<CudaVersion> {
        self.drivers.values().copied().rfind(|cuda| cuda.major == major)
    }

    pub fn has_branch(&self, branch: u32) -> bool {
        self.drivers.contains_key(&branch)
    }

    /// The GPUs that a driver for `cuda` supports, lowest first. It leaves out Jetson boards, which have drivers of their
    /// own, and GPUs that no release in the catalog supports.
    pub fn gpus_of_driver(&self, cuda: CudaVersion) -> Vec<Capability> {
        let is_supported = |family: &&Family| {
            let last_cuda = family.last_driver.and_then(|branch| self.cuda_for_branch(branch));
            family.first <= Some(cuda) && last_cuda.is_none_or(|last| cuda <= last)
        };
        let is_usable = |family: &&Family| {
            !family.jetson
                && !family.cards.is_empty()
                && family.last.is_none_or(|last| self.minor_floors.contains_key(&last.major))
        };
        self.gpus.iter().filter(is_supported).filter(is_usable).map(|family| family.capability).collect()
    }

    /// Whether the driver is newer than every branch in the table.
    pub fn is_newer_driver(&self, driver: &Version) -> bool {
        self.drivers.keys().all(|branch| *branch < driver.major())
    }

    /// False for a CUDA version that is newer than these tables.
    pub fn covers(&self, cuda: CudaVersion) -> bool {
        self.branch_for(cuda).is_some()
    }

    pub fn family(&self, capability: Capability) -> Option<&Family> {
        self.gpus.iter().find(|family| family.capability == capability)
    }

    /// Whether this is the capability of a system on a chip, such as a Jetson. Its cubins run on no other GPU.
    pub fn is_system_on_chip(&self, capability: Capability) -> bool {
        self.family(capability).is_some_and(|family| family.jetson || family.cards.is_empty())
    }

    /// Baseline PTX runs on any later GPU. A cubin, or PTX for a family, runs on later minors of its major.
    /// `driver_cuda` is the newest CUDA that the GPU's driver supports, if that is known.
    pub fn runs(&self, gpu: Capability, driver_cuda: Option<CudaVersion>, build: &GpuBuild) -> bool {
        let built_for = build.capability;
        if gpu <= built_for || build.features == FeatureSet::Exact {
            return gpu == built_for;
        }
        if build.ptx && build.features == FeatureSet::Baseline {
            return true;
        }
        let runs_only_its_own = self.is_system_on_chip(gpu) && driver_cuda < Some(self.jetson_runs_other_cubins);
        gpu.major == built_for.major && !self.is_system_on_chip(built_for) && !runs_only_its_own
    }

    /// The first and last CUDA versions that support a GPU. An unlisted capability uses the nearest lower one.
    pub fn limits(&self, capability: Capability) -> (Option<CudaVersion>, Option<CudaVersion>) {
        limits_in(&self.gpus, capability)
    }

    /// Whether the libcuda for `cuda` works on a kernel module of this branch.
    pub fn runs_forward(&self, cuda: CudaVersion, branch: u32) -> bool {
        self.forward.get(&cuda).is_some_and(|branches| branches.contains(&branch))
    }

    /// The driver branches on which some forward-compatibility libcuda runs.
    pub fn forward_branches(&self) -> std::collections::BTreeSet<u32> {
        self.forward.values().flatten().copied().collect()
    }

    pub fn add_on_supports(&self, package: &Package, gpu: Capability) -> bool {
        self.version_supports(package.component, &package.version, gpu)
    }

    pub fn version_supports(&self, add_on: Component, version: &Version, gpu: Capability) -> bool {
        !self.add_ons.iter().any(|rule| rule.rules_out(add_on, version, gpu))
    }

    /// The major versions of GCC that this nvcc accepts.
    pub fn gcc_range(&self, cuda: CudaVersion) -> RangeInclusive<u32> {
        let rule = self.gcc.range(..=cuda).next_back().or(self.gcc.first_key_value());
        rule.map_or(0..=u32::MAX, |(_, (oldest, newest))| *oldest..=*newest)
    }

    /// If this CUDA's nvcc can't compile this glibc's headers, returns the first CUDA version that can.
    pub fn header_clash(&self, cuda: CudaVersion, glibc: &Version) -> Option<CudaVersion> {
        self.header_clashes.iter().rfind(|(fixed, from)| cuda < **fixed && glibc >= *from).map(|(fixed, _)| *fixed)
    }

    /// The newest CUDA that cudarc knows and that isn't above `cuda`.
    pub fn cudarc_version(&self, cuda: CudaVersion) -> Option<CudaVersion> {
        self.cudarc.iter().copied().filter(|known| *known <= cuda).max()
    }

    /// The glibc that every package for this major version of CUDA needs at least, whatever its source says.
    pub fn least_glibc(&self, arch: Arch, major: u32) -> &Version {
        let rule = self.understated_glibc.iter().find(|rule| (rule.arch, rule.major) == (arch, major));
        rule.map_or(&self.oldest_glibc, |rule| &rule.needs)
    }

    pub fn assumed_glibc(&self, arch: Arch, cuda: CudaVersion) -> Option<&Version> {
        self.glibc.iter().rfind(|rule| rule.arch == arch && rule.from <= cuda).map(|rule| &rule.needs)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_driver_counts_as_the_greatest_branch_not_above_it() {
        let cuda = |driver: &str| HARDWARE.cuda_for_driver(&driver.parse().unwrap()).map(|cuda| cuda.to_string());
        assert_eq!(cuda("550.54.15").unwrap(), "12.4");
        assert_eq!(cuda("517.48").unwrap(), "11.7");
        assert_eq!(cuda("700").unwrap(), "13.5");
        assert_eq!(cuda("340.108"), None);
    }

    #[test]
    fn the_tables_are_in_order() {
        assert!(HARDWARE.gpus.is_sorted_by_key(|family| family.capability));
        assert!(HARDWARE.drivers.values().is_sorted());
    }
}
