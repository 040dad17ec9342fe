//! Building a catalog from the sources' own metadata.
//!
//! A source tells two things: which component versions make up a release, and which files it has for a version.
//! One source's answer to the first serves for the others' files, so no source needs to know every release.

mod conda;
mod nvidia;
mod wheels;

use std::collections::BTreeMap;

use super::{Catalog, HARDWARE, Release};
use crate::error::{Error, Result};
use crate::fetch::{Http, Sources};
use crate::model::{Component, CudaVersion, Package, ReleaseVersion, Source, Version};
use crate::ui;

const OLDEST: CudaVersion = CudaVersion { major: 11, minor: 4 };

type Recipe = BTreeMap<Component, Version>;

#[derive(Default)]
struct Found {
    recipes: BTreeMap<ReleaseVersion, Recipe>,
    packages: Vec<Package>,
}

pub struct Imported {
    pub catalog: Catalog,
    /// Sources that couldn't be read. What `known` had from them is kept.
    pub failures: Vec<(Source, Error)>,
}

pub fn import(http: &Http, sources: &Sources, wanted: &[Source], known: &Catalog, keep_known: bool) -> Imported {
    let mut recipes: BTreeMap<ReleaseVersion, Recipe> =
        known.releases().iter().map(|release| (release.cuda, recipe_of(release))).collect();
    let known_packages = || known.releases().iter().flat_map(|release| &release.packages).chain(&known.base);
    let (mut packages, mut failures) = (Vec::new(), Vec::new());
    // NVIDIA's manifests define the releases, so they go first and are believed over the others.
    for source in [Source::Nvidia, Source::Wheels, Source::CondaForge] {
        let read = || -> Result<Found> {
            let root = sources.root(source)?;
            ui::note(format_args!("Reading {source} at {root}"));
            let found = match source {
                Source::Nvidia => nvidia::read(http, &root, known),
                Source::Wheels => wheels::read(http, &root, known),
                Source::CondaForge => conda::read(http, &root),
            }?;
            if found.packages.is_empty() {
                Err(Error::failed(format!("{root} has no CUDA packages")))
            } else {
                Ok(found)
            }
        };
        match wanted.contains(&source).then(read) {
            Some(Ok(found)) => {
                packages.extend(found.packages);
                for (cuda, recipe) in found.recipes.into_iter().filter(|(cuda, _)| cuda.series >= OLDEST) {
                    let merged = recipes.entry(cuda).or_default();
                    *merged = recipe.into_iter().chain(std::mem::take(merged)).collect();
                }
            }
            unread => {
                failures.extend(unread.and_then(Result::err).map(|error| (source, error)));
                packages.extend(known_packages().filter(|package| keep_known && package.source == source).cloned());
            }
        }
    }
    packages.sort();
    packages.dedup_by(|a, b| (a.arch, a.source, &a.folder, &a.file) == (b.arch, b.source, &b.folder, &b.file));
    let releases = recipes.into_iter().map(|(cuda, recipe)| {
        let own = packages.iter().filter(|package| recipe.get(&package.component) == Some(&package.version));
        Release { cuda, packages: own.map(|package| with_glibc(package, cuda, &packages)).collect() }
    });
    Imported { catalog: Catalog::new(releases.collect(), base_packages(&packages)), failures }
}

/// Every usable glibc, and of each other part the newest that runs on all of them.
fn base_packages(packages: &[Package]) -> Vec<Package> {
    let (glibcs, parts): (Vec<_>, Vec<_>) =
        packages.iter().filter(|package| package.component.is_base()).partition(|package| package.component.is_glibc());
    let usable = parts.into_iter().filter(|package| {
        let series = package.component.definition().series.as_ref();
        series.is_none_or(|series| package.version.parts().starts_with(series.parts()))
            && package.glibc.as_ref().is_none_or(|needs| *needs <= HARDWARE.oldest_glibc)
    });
    // The packages are in order of version, so the newest is the one that stays in the map.
    let newest: BTreeMap<_, _> = usable.map(|package| ((package.arch, package.component), package)).collect();
    let glibcs = glibcs.into_iter().filter(|package| package.version >= HARDWARE.oldest_glibc);
    glibcs.chain(newest.into_values()).map(|package| Package { glibc: None, ..package.clone() }).collect()
}

fn recipe_of(release: &Release) -> Recipe {
    release.packages.iter().map(|package| (package.component, package.version.clone())).collect()
}

/// Where a source states no glibc, the wheel of the same build does. Old wheels claim less than their files need.
fn with_glibc(package: &Package, cuda: ReleaseVersion, all: &[Package]) -> Package {
    let same_build = |other: &&Package| {
        other.source == Source::Wheels
            && !package.jetson
            && (other.arch, other.component, &other.version) == (package.arch, package.component, &package.version)
    };
    let stated = package.glibc.as_ref().or_else(|| all.iter().find(same_build)?.glibc.as_ref());
    let glibc =
        stated.or(HARDWARE.assumed_glibc(package.arch, cuda.series)).map(|glibc| glibc.max(&HARDWARE.oldest_glibc));
    Package { glibc: glibc.cloned(), ..package.clone() }
}
