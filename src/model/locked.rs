//! What a lock pins: the environment, and the base of an image. `project::LockFile` reads and writes them.

use std::collections::BTreeMap;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::{
    Arch, Blob, Capability, Compatibility, Component, EnvironmentName, Package, PackageSet, ReleaseVersion, Request,
    Target, Version, format_1, named_enum,
};

named_enum!(
    /// One of a target's fields, for recording where its value came from.
    TargetField, "part of a target", {
    Driver = "driver",
    Gpus = "gpus",
    Glibc = "glibc",
    Arch = "arch",
});

/// One CUDA release with its packages, and the request and targets that it was chosen for.
#[derive(Clone, Debug, PartialEq)]
pub struct LockedEnvironment {
    /// `None` in a project with no `environments`.
    pub name: Option<EnvironmentName>,
    pub cuda: ReleaseVersion,
    pub compatibility: Compatibility,
    pub request: Request,
    /// The fields of the targets that came from probing the machine that locked. `--upgrade` probes them again.
    pub probed: Vec<TargetField>,
    /// Never empty.
    pub targets: Vec<Target>,
    /// For every architecture among the targets, sorted.
    pub packages: Vec<Package>,
}

/// The pinned base of an image.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct BasePin {
    /// `default`, a `docker://` reference, or `local:` and the name of a file or folder.
    pub base: String,
    /// The packages of the default base. Empty for any other base.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub packages: Vec<Package>,
    /// For each architecture, the digest of a registry's manifest or of a local file. A folder has none.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub digests: BTreeMap<Arch, Blob>,
}

impl LockedEnvironment {
    /// The default components that the request is read with. A change to the manifest's doesn't affect an old lock.
    pub fn defaults(&self) -> Vec<Component> {
        if format_1::can_read(self) { format_1::defaults() } else { Component::defaults().collect() }
    }

    /// Whether each requested component has one version for each architecture, which is all that 0.1.0 checks.
    pub fn has_each_requested(&self, defaults: &[Component]) -> bool {
        let requested = self.request.requested_with_defaults(defaults);
        self.architectures().into_iter().cartesian_product(&requested).all(|(arch, &component)| {
            self.packages_of(arch, component).map(|package| &package.version).unique().count() == 1
        })
    }

    pub fn packages_of(&self, arch: Arch, component: Component) -> impl Iterator<Item = &Package> + Clone {
        self.packages.iter().filter(move |package| package.arch == arch && package.component == component)
    }

    /// The glibc that the packages need, if that is newer than a target's. Only `image` makes such a lock, because an
    /// image brings its own glibc.
    pub fn glibc_beyond_targets(&self) -> Option<&Version> {
        let is_too_new = |package: &&Package| {
            self.targets_for(package.arch).any(|target| package.glibc.as_ref() > Some(&target.glibc))
        };
        self.packages.iter().filter(is_too_new).filter_map(|package| package.glibc.as_ref()).max()
    }

    /// The release that locking again should keep if it still fits. Changing `prefer` asks for a new choice.
    pub fn release_to_keep(&self, request: &Request) -> Option<ReleaseVersion> {
        (self.request.prefer == request.prefer).then_some(self.cuda)
    }

    pub fn architectures(&self) -> Vec<Arch> {
        self.targets.iter().map(|target| target.arch).unique().collect()
    }

    pub fn targets_for(&self, arch: Arch) -> impl Iterator<Item = &Target> {
        self.targets.iter().filter(move |target| target.arch == arch)
    }

    /// This machine's architecture if it's locked, or else the first: a login node may differ from its GPU nodes.
    pub fn install_arch(&self) -> Arch {
        let architectures = self.architectures();
        if architectures.contains(&Arch::HOST) { Arch::HOST } else { architectures[0] }
    }

    /// A named environment has a prefix for each of its architectures. These are the ones besides `install_arch`.
    pub fn other_prefix_architectures(&self) -> Vec<Arch> {
        self.architectures().into_iter().filter(|arch| self.name.is_some() && *arch != self.install_arch()).collect()
    }

    /// The archives to install.
    pub fn package_set(&self, arch: Arch) -> PackageSet {
        let mut set = PackageSet::new(self.cuda, self.packages.iter().filter(|package| package.arch == arch));
        set.arch = set.packages.is_empty().then_some(arch);
        if set.has_headers() {
            let supplies = self.request.python_consumers().flat_map(|(_, python)| &python.supplies);
            let only_supplied = supplies.filter(|(component, _)| !set.has(**component));
            let sonames = only_supplied.flat_map(|(component, version)| component.sonames(version.as_ref(), self.cuda));
            set.supplied_sonames = sonames.unique().collect();
        }
        set
    }

    /// What `install` puts in a prefix on this machine.
    pub fn install_set(&self) -> PackageSet {
        self.package_set(self.install_arch())
    }

    /// What a prefix that holds `installed` should hold. It may be for another of the lock's architectures.
    pub fn set_for(&self, installed: &PackageSet) -> PackageSet {
        let arch = installed.arch();
        if self.architectures().contains(&arch) { self.package_set(arch) } else { self.install_set() }
    }

    /// The capabilities of that architecture's GPUs, lowest first.
    pub fn capabilities(&self, arch: Arch) -> Vec<Capability> {
        let gpus = self.targets_for(arch).flat_map(|target| &target.gpus);
        gpus.filter_map(|gpu| gpu.capability).sorted().dedup().collect()
    }
}
