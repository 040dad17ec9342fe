//! What one prefix or image holds.

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::{Arch, Changes, Component, Package, ReleaseVersion, format_1};

/// The packages of one architecture from one lock. They alone decide a generation's contents, and so its name.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PackageSet {
    pub cuda: ReleaseVersion,
    /// Empty when a Python environment has all that is needed.
    pub packages: Vec<Package>,
    /// Set only when there are no packages to tell it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub arch: Option<Arch>,
    /// The sonames of the libraries that builds take from a Python environment. Each gets a name for the linker.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub supplied_sonames: Vec<String>,
}

impl PackageSet {
    /// Lists an archive that serves several components once, under the first.
    pub fn new<'a>(cuda: ReleaseVersion, packages: impl Iterator<Item = &'a Package> + Clone) -> Self {
        let with_sharers = |first: &Package| {
            let sharing = packages.clone().filter(|other| other.sha256 == first.sha256).map(|other| other.component);
            // Among the components of 0.1.0 the first one's rules keep the files of all, and its store key must stay.
            let also =
                if sharing.clone().all(format_1::knows_component) { Vec::new() } else { sharing.skip(1).collect() };
            Package { also, ..first.clone() }
        };
        let packages = packages.clone().unique_by(|package| package.sha256).map(with_sharers).collect();
        Self { cuda, packages, arch: None, supplied_sonames: Vec::new() }
    }

    /// All its packages have the same architecture.
    pub fn arch(&self) -> Arch {
        self.arch.unwrap_or_else(|| self.packages[0].arch)
    }

    pub fn components(&self) -> impl Iterator<Item = Component> {
        self.packages.iter().flat_map(Package::components).unique()
    }

    pub fn has_build_tools(&self) -> bool {
        self.has_headers() || self.components().any(|component| component.definition().build_only)
    }

    pub fn has(&self, component: Component) -> bool {
        self.packages.iter().any(|package| package.holds(component))
    }

    /// Like `has`, and also true of a component that comes in another's archive, as nvvm does in nvcc's.
    pub fn provides(&self, component: Component) -> bool {
        self.has(component) || self.hides(component) || (component == Component::NVVM && self.has(Component::NVCC))
    }

    /// What installing this set changes in a prefix that holds `installed`.
    pub fn changes_from(&self, installed: Option<&Self>) -> Changes {
        let mut changes =
            Changes::between(installed.map(|old| (old.cuda, &old.packages[..])), (self.cuda, &self.packages));
        changes.components.retain(|change| ![self].into_iter().chain(installed).any(|set| set.hides(change.component)));
        changes
    }

    /// Whether it holds the component without listing it, as when `headers` comes in nvcc's archive.
    fn hides(&self, component: Component) -> bool {
        !self.has(component) && self.components().any(|it| it.with_dependencies(Some(self.cuda)).contains(&component))
    }

    /// A sentence that says how this installed set differs from the lock's.
    pub fn describe_difference(&self, locked: &Self) -> String {
        let only_in = |one: &Self, other: &Self| {
            one.components().filter(|component| component.is_selectable() && !other.has(*component)).join(", ")
        };
        let missing = only_in(locked, self);
        let extra = only_in(self, locked);
        if self.cuda != locked.cuda {
            format!("The prefix has CUDA {}, and the lock says {}.", self.cuda, locked.cuda)
        } else if !missing.is_empty() {
            format!("The prefix lacks {missing}, which the lock has.")
        } else if !extra.is_empty() {
            format!("The prefix has {extra}, which the lock no longer has.")
        } else {
            format!("The prefix and the lock both have CUDA {}, but their packages differ.", self.cuda)
        }
    }

    /// This checks the flag and not the component, because `headers` may share another component's archive.
    pub fn has_headers(&self) -> bool {
        self.packages.iter().any(|package| package.headers)
    }
}
