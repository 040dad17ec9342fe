//! `uv.lock` and `pylock.toml`. Both list every package for every platform, with markers that say which go where.

use std::collections::{BTreeMap, VecDeque};
use std::path::Path;

use itertools::Itertools;
use pep508_rs::MarkerTree;
use regex::{Captures, Regex};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::Listing;
use super::pin::{self, Pin};
use crate::error::{Error, Result};
use crate::python::normalised_name;

/// The dependency group that uv installs unasked.
const DEFAULT_GROUP: &str = "dev";
/// Each dependency is compared with every version of its package. Real locks have a few.
const MAX_VERSIONS: usize = 100;
/// For extras and dependency groups. The memory for a lock's markers grows faster than their number.
const MAX_EXTRAS: usize = 300;

type UvSource = BTreeMap<String, toml::Value>;

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct UvLock {
    version: u32,
    requires_python: Option<String>,
    #[serde(default)]
    package: Vec<UvPackage>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct UvPackage {
    name: String,
    version: Option<String>,
    source: UvSource,
    resolution_markers: Vec<String>,
    dependencies: Vec<UvDependency>,
    optional_dependencies: BTreeMap<String, Vec<UvDependency>>,
    dev_dependencies: BTreeMap<String, Vec<UvDependency>>,
}

/// It has a version and a source only if the lock has several packages of that name.
#[derive(Deserialize)]
struct UvDependency {
    name: String,
    version: Option<String>,
    source: Option<UvSource>,
    marker: Option<String>,
    #[serde(default)]
    extra: Vec<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct PyLock {
    lock_version: String,
    requires_python: Option<String>,
    #[serde(default)]
    extras: Vec<String>,
    #[serde(default)]
    dependency_groups: Vec<String>,
    #[serde(default)]
    default_groups: Vec<String>,
    #[serde(default)]
    packages: Vec<PyLockPackage>,
}

#[derive(Deserialize)]
struct PyLockPackage {
    name: String,
    version: Option<String>,
    marker: Option<String>,
    index: Option<String>,
    archive: Option<Archive>,
}

#[derive(Deserialize)]
struct Archive {
    #[serde(alias = "path")]
    url: String,
}

fn parse_toml<T: DeserializeOwned>(path: &Path, text: &str) -> Result<T> {
    toml::from_str(text).map_err(|error| {
        let line =
            error.span().map_or(1, |span| text.bytes().take(span.start).filter(|byte| *byte == b'\n').count() + 1);
        Error::invalid_input(format!("{}:{line}: {}", path.display(), error.message().trim()))
            .hint("Have the tool that wrote it write it again, as with `uv lock`.")
    })
}

fn unknown_format(path: &Path, version: impl std::fmt::Display) -> Error {
    Error::invalid_input(format!(
        "{} is in version {version} of its format, and cudapin reads version 1",
        path.display()
    ))
    .hint("Export it as requirements.txt, and pass that file to --for.")
}

fn check_extras(path: &Path, count: usize) -> Result<()> {
    if count > MAX_EXTRAS {
        return Err(Error::invalid_input(format!("{} is over the limit of {MAX_EXTRAS} extras", path.display()))
            .hint("Install it, and pass the environment to --for."));
    }
    Ok(())
}

fn complete_listing(
    pins: Vec<Pin>,
    extras: BTreeMap<String, Vec<String>>,
    requires_python: Option<&String>,
) -> Listing {
    let pins = pins.into_iter().filter(|pin| pin::is_relevant(&pin.name)).collect();
    let python = requires_python.and_then(|range| range.parse().ok());
    Listing { pins, extras, python, is_complete: true, ..Listing::default() }
}

pub fn parse_pylock(path: &Path, text: &str) -> Result<Listing> {
    let lock: PyLock = parse_toml(path, text)?;
    if lock.lock_version.split('.').next() != Some("1") {
        return Err(unknown_format(path, &lock.lock_version));
    }
    check_extras(path, lock.extras.len() + lock.dependency_groups.len())?;
    // pep508_rs predates `"gpu" in extras`, so that is put in the older form.
    let membership =
        Regex::new(r#"["']([^"']*)["']\s+(not\s+)?in\s+(extras|dependency_groups)"#).expect("a valid pattern");
    let as_comparison = |found: &Captures<'_>| {
        let is_negated = found.get(2).is_some();
        if &found[3] == "dependency_groups" && lock.default_groups.iter().any(|group| *group == found[1]) {
            return format!("os_name {} 'posix'", if is_negated { "!=" } else { "==" });
        }
        format!("extra {} '{}'", if is_negated { "!=" } else { "==" }, &found[1])
    };
    let to_pin = |package: &PyLockPackage| {
        let marker =
            package.marker.as_ref().map(|marker| pin::parse_marker(&membership.replace_all(marker, as_comparison)));
        let listed = Pin::exact(&package.name, package.version.as_deref().unwrap_or_default());
        let pin = package.archive.as_ref().and_then(|archive| Pin::of_file(&archive.url));
        let pin = pin.unwrap_or(Pin { origin: package.index.clone().unwrap_or_default(), ..listed });
        Ok(Pin { marker: marker.transpose()?.unwrap_or_default(), ..pin })
    };
    let relevant = lock.packages.iter().filter(|package| pin::is_relevant(&normalised_name(&package.name)));
    let pins = relevant
        .map(to_pin)
        .try_collect()
        .map_err(|problem: String| Error::invalid_input(problem).at(path.display()))?;
    let extras =
        lock.extras.iter().chain(&lock.dependency_groups).map(|name| (normalised_name(name), Vec::new())).collect();
    Ok(complete_listing(pins, extras, lock.requires_python.as_ref()))
}

pub fn parse_uv_lock(path: &Path, text: &str) -> Result<Listing> {
    let lock: UvLock = parse_toml(path, text)?;
    if lock.version != 1 {
        return Err(unknown_format(path, lock.version));
    }
    let mut extras = BTreeMap::<_, Vec<_>>::new();
    for member in lock.package.iter().filter(|package| package.is_member()) {
        for (kind, table) in [("extra", &member.optional_dependencies), ("group", &member.dev_dependencies)] {
            // Where two extras conflict, uv's markers name each like `extra-3-app-cu128`.
            let alias = |name| format!("{kind}-{}-{}-{name}", member.name.len(), member.name);
            table.keys().for_each(|name| extras.entry(name.clone()).or_default().push(alias(name)));
        }
    }
    check_extras(path, extras.len())?;
    let markers =
        Graph::new(&lock.package).markers().map_err(|problem| Error::invalid_input(problem).at(path.display()))?;
    let to_pin = |(package, marker): (&UvPackage, MarkerTree)| Pin {
        origin: package.source.get("registry").and_then(toml::Value::as_str).unwrap_or_default().to_owned(),
        marker,
        ..Pin::exact(&package.name, package.version.as_deref().unwrap_or_default())
    };
    let pins = lock.package.iter().zip(markers).map(to_pin).collect();
    Ok(complete_listing(pins, extras, lock.requires_python.as_ref()))
}

impl UvPackage {
    /// Whether it's one of the user's own projects.
    fn is_member(&self) -> bool {
        self.source.contains_key("editable") || self.source.contains_key("virtual")
    }
}

/// A package's index, with one of its extras or with none.
type Node<'a> = (usize, Option<&'a str>);

/// uv puts its markers on the dependencies, so whether a package is installed depends on the paths that lead to it.
struct Graph<'a> {
    packages: &'a [UvPackage],
    by_name: BTreeMap<&'a str, Vec<usize>>,
    reached: BTreeMap<Node<'a>, MarkerTree>,
    /// The nodes whose markers have grown since their dependencies were last visited.
    pending: VecDeque<Node<'a>>,
}

impl<'a> Graph<'a> {
    fn new(packages: &'a [UvPackage]) -> Self {
        let by_name = packages.iter().enumerate().map(|(index, package)| (&*package.name, index)).into_group_map();
        Self { packages, by_name: by_name.into_iter().collect(), reached: BTreeMap::new(), pending: VecDeque::new() }
    }

    /// For each package, the marker under which it's installed.
    fn markers(mut self) -> Result<Vec<MarkerTree>, String> {
        let packages = self.packages;
        if let Some((name, _)) = self.by_name.iter().find(|(_, versions)| versions.len() > MAX_VERSIONS) {
            return Err(format!("{name} is over the limit of {MAX_VERSIONS} versions"));
        }
        // A script's lock has no project.
        if !packages.iter().any(UvPackage::is_member) {
            return packages.iter().map(fork_marker).collect();
        }
        for (index, member) in packages.iter().enumerate().filter(|(_, package)| package.is_member()) {
            self.reach((index, None), MarkerTree::TRUE);
            for (name, dependencies) in member.optional_dependencies.iter().chain(&member.dev_dependencies) {
                let is_default = name == DEFAULT_GROUP && member.dev_dependencies.contains_key(name);
                let when =
                    if is_default { MarkerTree::TRUE } else { pin::parse_marker(&format!("extra == '{name}'"))? };
                self.follow(dependencies, &when)?;
            }
        }
        while let Some(node @ (index, extra)) = self.pending.pop_front() {
            let package = &packages[index];
            let dependencies =
                extra.map_or(Some(&package.dependencies), |extra| package.optional_dependencies.get(extra));
            self.follow(dependencies.map_or(&[], Vec::as_slice), &self.reached[&node].clone())?;
        }
        Ok((0..packages.len()).map(|index| self.reached.remove(&(index, None)).unwrap_or(MarkerTree::FALSE)).collect())
    }

    fn follow(&mut self, dependencies: &'a [UvDependency], when: &MarkerTree) -> Result<(), String> {
        for dependency in dependencies {
            let is_meant = |index: &&usize| {
                let package = &self.packages[**index];
                (dependency.version.is_none() || dependency.version == package.version)
                    && dependency.source.as_ref().is_none_or(|source| *source == package.source)
            };
            let Some(&index) = self.by_name.get(&*dependency.name).and_then(|all| all.iter().find(is_meant)) else {
                continue;
            };
            let mut marker = dependency.marker.as_deref().map(pin::parse_marker).transpose()?.unwrap_or_default();
            marker.and(when.clone());
            for extra in dependency.extra.iter().map(|extra| Some(&**extra)).chain([None]) {
                self.reach((index, extra), marker.clone());
            }
        }
        Ok(())
    }

    fn reach(&mut self, node: Node<'a>, when: MarkerTree) {
        let marker = self.reached.entry(node).or_insert(MarkerTree::FALSE);
        let before = marker.clone();
        marker.or(when);
        if *marker != before {
            self.pending.push_back(node);
        }
    }
}

/// Where this version is used, if the lock has several.
fn fork_marker(package: &UvPackage) -> Result<MarkerTree, String> {
    let mut any = if package.resolution_markers.is_empty() { MarkerTree::TRUE } else { MarkerTree::FALSE };
    for marker in &package.resolution_markers {
        any.or(pin::parse_marker(marker)?);
    }
    Ok(any)
}
