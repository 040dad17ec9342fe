//! The published builds of each framework: `manifests/framework-builds.yaml`. The comment at its top explains each field.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt;
use std::sync::LazyLock;

use itertools::Itertools;
use serde::Deserialize;

use super::{Framework, HARDWARE};
use crate::elf::GpuBuild;
use crate::model::{Arch, Capability, CudaVersion, PythonVersion, Version};

static TABLES: LazyLock<BTreeMap<String, Table>> = LazyLock::new(|| {
    yaml_serde::from_str(include_str!("../../manifests/framework-builds.yaml")).expect("the built-in builds are valid")
});

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct Table {
    requirement: Option<String>,
    own_index: Option<String>,
    releases: Vec<Releases>,
}

/// Versions that share their Pythons and their builds.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct Releases {
    versions: Vec<Version>,
    python: Vec<PythonVersion>,
    builds: Vec<Row>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct Row {
    cuda: Version,
    requirement: Option<String>,
    index: Option<String>,
    #[serde(default)]
    no_libraries: bool,
    limit: Option<Limit>,
    x86_64: Option<Wheel>,
    aarch64: Option<Wheel>,
    checked: BTreeMap<Arch, Vec<Version>>,
}

/// A requirement that keeps pip from taking a library that has dropped old GPUs.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct Limit {
    gpus_below: Capability,
    requirement: String,
}

/// A build for one architecture.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Wheel {
    pub glibc: Version,
    /// `None` if it compiles all of its GPU code at run time.
    pub cubins: Option<Vec<GpuBuild>>,
    /// The oldest GPU that it has PTX for.
    pub ptx: Option<Capability>,
}

/// One version of a framework, built for one CUDA.
#[derive(Clone, Copy, Debug)]
pub struct PublishedBuild {
    pub framework: &'static Framework,
    pub version: &'static Version,
    pub pythons: &'static [PythonVersion],
    table: &'static Table,
    row: &'static Row,
}

impl Framework {
    /// Newest first, and within a version the newest CUDA first.
    pub fn published_builds(&'static self) -> Vec<PublishedBuild> {
        let Some(table) = TABLES.get(&self.name) else { return Vec::new() };
        let builds = table.releases.iter().flat_map(|releases| {
            let pairs = releases.versions.iter().cartesian_product(&releases.builds);
            pairs.map(move |(version, row)| PublishedBuild {
                framework: self,
                version,
                pythons: &releases.python,
                table,
                row,
            })
        });
        builds.sorted_by_key(|build| Reverse((build.version, build.cuda()))).collect()
    }
}

impl PublishedBuild {
    /// A series, or a major if it takes any release of that.
    pub fn cuda(&self) -> &'static Version {
        &self.row.cuda
    }

    /// The newest series that pip may install with it.
    pub fn newest_series(&self) -> CudaVersion {
        let series = self.cuda().as_release().series;
        if self.cuda().parts().len() > 1 { series } else { HARDWARE.newest_of_major(series.major).unwrap_or(series) }
    }

    /// Whether installing it also installs NVIDIA's libraries.
    pub fn brings_libraries(&self) -> bool {
        !self.row.no_libraries
    }

    /// `None` if that architecture has no wheel, or only one for the CPU.
    pub fn wheel(&self, arch: Arch) -> Option<&'static Wheel> {
        match arch {
            Arch::X86_64 => self.row.x86_64.as_ref(),
            Arch::Aarch64 => self.row.aarch64.as_ref(),
        }
    }

    /// Whether a real wheel of a version in its row was read.
    pub fn is_checked_on(&self, arch: Arch) -> bool {
        self.row.checked.contains_key(&arch)
    }

    /// Its folder on the project's own index, such as `cu126`. `None` for the default index.
    pub fn index(&self) -> Option<&'static str> {
        self.row.index.as_deref()
    }

    pub fn index_url(&self) -> Option<String> {
        Some(format!("{}/{}", self.table.own_index.as_ref()?, self.index()?))
    }

    /// What to give pip for these GPUs. None has a space, so a shell can split the list.
    pub fn requirements(&self, gpus: impl IntoIterator<Item = Capability>) -> Vec<String> {
        let name = self.row.requirement.as_ref().or(self.table.requirement.as_ref()).unwrap_or(&self.framework.name);
        let oldest = gpus.into_iter().min();
        let limit = self.row.limit.iter().filter(|limit| oldest.is_some_and(|gpu| gpu < limit.gpus_below));
        [format!("{name}=={}", self.version)].into_iter().chain(limit.map(|it| it.requirement.clone())).collect()
    }
}

impl fmt::Display for PublishedBuild {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} for CUDA {}", self.framework, self.version, self.cuda())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Component;

    #[test]
    fn each_framework_has_builds_and_lists_each_once() {
        assert_eq!(TABLES.len(), Framework::all().len());
        for framework in Framework::all() {
            let builds = framework.published_builds();
            assert!(
                builds.iter().map(|build| (build.version, build.cuda(), build.index())).all_unique(),
                "{framework}"
            );
            assert!(builds.iter().any(|build| build.is_checked_on(Arch::X86_64)), "{framework}");
            for build in builds {
                assert_eq!(build.index().is_some(), build.index_url().is_some(), "{build}");
                assert!(build.row.checked.keys().all(|arch| build.wheel(*arch).is_some()), "{build}");
            }
        }
    }

    #[test]
    fn limits_agree_with_the_hardware_table() {
        let rows = TABLES.values().flat_map(|table| &table.releases).flat_map(|releases| &releases.builds);
        for limit in rows.filter_map(|row| row.limit.as_ref()) {
            let first_without: Version = limit.requirement.split_once('<').unwrap().1.parse().unwrap();
            let supports = |gpu| HARDWARE.version_supports(Component::CUDNN, &first_without, gpu);
            assert!(supports(limit.gpus_below) && !supports(Capability::from_number(limit.gpus_below.number() - 1)));
        }
    }
}
