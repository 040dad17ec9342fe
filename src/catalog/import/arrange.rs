//! Grouping the sources' packages into releases and extras. Incomplete sets, and versions that would never be chosen,
//! are left out.

use std::collections::BTreeMap;

use super::{ComponentVersions, OLDEST_CUDA, Patches};
use crate::catalog::{Catalog, HARDWARE, Release};
use crate::model::{Component, Kind, Package, ReleaseVersion, Source, Version};

pub fn catalog(
    release_versions: &BTreeMap<ReleaseVersion, ComponentVersions>,
    mut packages: Vec<Package>,
    patches: Patches,
) -> Catalog {
    packages.sort();
    packages.dedup_by(|a, b| {
        (a.arch, a.component, &a.version, a.source, &a.file) == (b.arch, b.component, &b.version, b.source, &b.file)
    });
    let releases = release_versions.iter().map(|(&cuda, versions)| {
        let own = packages.iter().filter(|package| versions.get(&package.component) == Some(&package.version));
        let complete = complete_groups(own, cuda).into_iter().flatten();
        Release { cuda, packages: complete.map(|package| with_glibc(package, cuda, &packages)).collect() }
    });
    Catalog::new(releases.collect(), extras(&packages, patches))
}

/// Groups packages by component, version, source and platform, oldest first. A group that lacks an archive is dropped.
fn complete_groups<'a>(packages: impl Iterator<Item = &'a Package>, cuda: ReleaseVersion) -> Vec<Vec<&'a Package>> {
    let mut groups = BTreeMap::<_, Vec<&Package>>::new();
    for package in packages {
        let key = (&package.version, package.component, package.source, package.arch, package.jetson, package.for_cuda);
        groups.entry(key).or_default().push(package);
    }
    let complete = groups.into_iter().filter_map(|((version, component, source, arch, ..), group)| {
        let find_all = |names: Vec<String>| {
            names
                .iter()
                .map(|name| group.iter().copied().find(|package| package.name() == name))
                .collect::<Option<Vec<_>>>()
        };
        let names = component.archives(source, arch, cuda, version);
        let [own, headers] = [names.main, names.headers].map(find_all);
        Some([own.filter(|own| !own.is_empty())?, headers.unwrap_or_default()].concat())
    });
    complete.collect()
}

/// The packages that belong to no release. Only the newest of each version line is kept, unless `patches` says otherwise.
fn extras(packages: &[Package], patches: Patches) -> Vec<Package> {
    let any_release = ReleaseVersion { series: OLDEST_CUDA, update: 0 };
    let others = packages.iter().filter(|package| package.component.kind() != Kind::Release);
    let add_on_line = if patches == Patches::All { usize::MAX } else { 2 };
    let mut newest = BTreeMap::new();
    for group in complete_groups(others, any_release) {
        let Package { arch, component, version, source, jetson, for_cuda, .. } = group[0];
        let is_glibc = matches!(*component, Component::GLIBC | Component::SYSROOT);
        let glibc = group.iter().filter_map(|package| package.glibc.as_ref()).max();
        let series = component.definition().series.as_ref();
        // `significant` is how many leading version numbers define a line.
        let (usable, significant) = match component.kind() {
            _ if is_glibc => (*version >= HARDWARE.oldest_glibc, 2),
            Kind::AddOn => (for_cuda.is_some_and(|major| major >= OLDEST_CUDA.major), add_on_line),
            Kind::Driver => (true, 1),
            // Parts of a base or a compiler must run on the oldest glibc that any CUDA supports.
            _ => (glibc.is_none_or(|needs| *needs <= HARDWARE.oldest_glibc), usize::from(*component == Component::GCC)),
        };
        if usable && series.is_none_or(|series| version.parts().starts_with(series.parts())) {
            let line = &version.parts()[..significant.min(version.parts().len())];
            newest.insert((*arch, *component, *source, *jetson, *for_cuda, line), group);
        }
    }
    let described = newest.into_values().flatten().map(|package| match package.component.kind() {
        Kind::AddOn | Kind::Driver => with_glibc(package, any_release, packages),
        _ => Package { glibc: None, ..package.clone() },
    });
    described.collect()
}

/// Fills in the glibc that a package needs. If its source doesn't say, the wheel of the same build may. Some wheels
/// claim an older glibc than their files need, so the result is never below what the files are known to need.
fn with_glibc(package: &Package, cuda: ReleaseVersion, all: &[Package]) -> Package {
    let same_build = |other: &&Package| {
        other.source == Source::Wheels
            && !package.jetson
            && (other.arch, other.component, &other.version) == (package.arch, package.component, &package.version)
    };
    let stated: Option<&Version> = package.glibc.as_ref().or_else(|| all.iter().find(same_build)?.glibc.as_ref());
    let least = HARDWARE.least_glibc(package.arch, package.for_cuda.unwrap_or(cuda.series.major));
    let glibc = stated.or(HARDWARE.assumed_glibc(package.arch, cuda.series)).map(|glibc| glibc.max(least));
    Package { glibc: glibc.cloned().max(package.component.known_glibc(&package.version)), ..package.clone() }
}
