//! What the lock records about a Python environment, or about the one that a file of pins describes.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::{Arch, Capability, Component, CudaRange, ReleaseVersion, Version, VersionRange};

/// The part of a `Consumer` that only Python has. `python::Facts::consumer` makes one.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct PythonRecord {
    /// The environment's root, relative to the project. A file of pins has none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
    /// The frameworks that use CUDA, by name.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub frameworks: BTreeMap<String, FrameworkRecord>,
    /// The CUDA major or series that the release must have. `None` if nothing says.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cuda: Option<Version>,
    /// The versions that the frameworks accept of the components that they need.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub versions: BTreeMap<Component, VersionRange>,
    /// The components that it has, each with its version if that is known. They aren't installed again.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub supplies: BTreeMap<Component, Option<Version>>,
    /// The supplied libraries that came with no headers, as conda's do.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub without_headers: BTreeSet<Component>,
    /// The libraries whose headers an extension of the frameworks includes.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub extension_headers: BTreeSet<Component>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct FrameworkRecord {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
    /// The CUDA major or series that it was built for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cuda: Option<Version>,
    /// The GPUs that it has cubins for. Empty if it doesn't say.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub gpus: BTreeSet<Capability>,
    /// The oldest GPU that it has PTX for, which later GPUs can run too.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ptx: Option<Capability>,
    /// The architecture of an installed build.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub arch: Option<Arch>,
    /// The oldest glibc that its wheel is for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub glibc: Option<Version>,
}

impl PythonRecord {
    pub fn is_of_release(&self, release: ReleaseVersion) -> bool {
        self.cuda.as_ref().is_none_or(|cuda| [release.series.major, release.series.minor].starts_with(cuda.parts()))
    }

    /// Whether the release will do. The user may ask for another series of the same major, which mostly works.
    pub fn accepts(&self, release: ReleaseVersion, asked: Option<&CudaRange>) -> bool {
        let Some(cuda) = self.cuda.as_ref().filter(|_| !self.is_of_release(release)) else { return true };
        cuda.major() == release.series.major && asked.is_some_and(|range| !range.overlaps(cuda))
    }

    /// The components of which the frameworks accept no version in common, or not the supplied one.
    pub fn unmet_components(&self) -> impl Iterator<Item = Component> {
        self.versions.iter().filter_map(|(component, range)| {
            let supplied = self.supplies.get(component).and_then(Option::as_ref);
            (range.is_empty() || supplied.is_some_and(|version| !range.contains(version))).then_some(*component)
        })
    }

    /// Such as `torch 2.6.0 for CUDA 12.4`.
    pub fn describe_frameworks(&self) -> String {
        self.frameworks.iter().map(|(name, framework)| framework.describe(name)).join(" and ")
    }

    /// What someone who makes the environment again must put in it.
    pub fn describe_contents(&self) -> String {
        if self.frameworks.is_empty() { self.describe_supplies().join(", ") } else { self.describe_frameworks() }
    }

    pub fn supplied_names(&self) -> String {
        self.supplies.keys().join(", ")
    }

    /// Each supplied component, with its version if that is known.
    pub fn describe_supplies(&self) -> impl Iterator<Item = String> {
        self.supplies.iter().map(|(component, version)| describe_component(*component, version.as_ref()))
    }

    /// What has changed in the environment since `old` was recorded, each as a clause. What cudapin derives from those
    /// facts isn't compared, so that a later version's manifests don't make a lock outdated.
    pub fn changes_from(&self, old: &Self) -> Vec<String> {
        let contents = |record: &Self| -> BTreeMap<String, String> {
            let frameworks = record.frameworks.iter().map(|(name, it)| (name.clone(), it.describe(name)));
            let supplies = record.supplies.iter().map(|(component, version)| {
                let headers = if record.without_headers.contains(component) { " without headers" } else { "" };
                (component.to_string(), describe_component(*component, version.as_ref()) + headers)
            });
            frameworks.chain(supplies).collect()
        };
        let (before, after) = (contents(old), contents(self));
        // Frameworks come first, because a change to one explains the others.
        let names = old.frameworks.keys().chain(self.frameworks.keys()).chain(before.keys()).chain(after.keys());
        let change = |name| match (before.get(name), after.get(name)) {
            (Some(before), Some(after)) => (before != after).then(|| format!("{before} is now {after}")),
            (Some(before), None) => Some(format!("{before} is gone")),
            (None, after) => after.map(|after| format!("{after} is new")),
        };
        let mut changes = names.unique().filter_map(change).collect_vec();
        if changes.is_empty() && old.describe_cuda() != self.describe_cuda() {
            changes.push(format!("its CUDA was {} and is now {}", old.describe_cuda(), self.describe_cuda()));
        }
        changes
    }

    /// As text, because the versions 12 and 12.0 are equal, and the major 12 and the series 12.0 aren't.
    fn describe_cuda(&self) -> String {
        self.cuda.as_ref().map_or("unknown".to_owned(), Version::to_string)
    }
}

impl FrameworkRecord {
    pub fn describe(&self, name: &str) -> String {
        let cuda = self.cuda.iter().map(|cuda| format!("for CUDA {cuda}"));
        [name.to_owned()].into_iter().chain(self.version.clone()).chain(cuda).join(" ")
    }
}

fn describe_component(component: Component, version: Option<&Version>) -> String {
    version.map_or(component.to_string(), |version| format!("{component} {version}"))
}
