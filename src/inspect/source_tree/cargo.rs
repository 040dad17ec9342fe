//! A Rust project's crates. `Cargo.lock` has the indirect ones too, but only `Cargo.toml` has their features.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use itertools::Itertools;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};

use super::condition::Reach;
use super::findings::Findings;
use crate::catalog::crate_features;

#[derive(Deserialize)]
struct Lock {
    #[serde(default)]
    package: Vec<LockedCrate>,
}

#[derive(Deserialize)]
struct LockedCrate {
    name: String,
}

/// A `Cargo.toml`. Its `[workspace]` and `[target.X]` tables have the same keys.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct Manifest {
    dependencies: BTreeMap<String, Dependency>,
    build_dependencies: BTreeMap<String, Dependency>,
    dev_dependencies: BTreeMap<String, Dependency>,
    features: BTreeMap<String, Vec<String>>,
    workspace: Option<Box<Manifest>>,
    target: BTreeMap<String, Manifest>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Dependency {
    Detailed {
        /// The crate's real name, if the key renames it.
        package: Option<String>,
        #[serde(default)]
        features: Vec<String>,
        #[serde(default)]
        optional: bool,
    },
    Version(IgnoredAny),
}

fn parse<T: DeserializeOwned>(text: &str) -> io::Result<T> {
    toml::from_str(text).map_err(|error| io::Error::other(format!("it isn't valid: {}", error.message())))
}

pub fn read_lock(text: &str, findings: &mut Findings) -> io::Result<()> {
    for LockedCrate { name } in parse::<Lock>(text)?.package {
        findings.add_crate(&name, &format!("crate {name}"), Reach::Always);
    }
    Ok(())
}

pub fn read_manifest(text: &str, findings: &mut Findings) -> io::Result<()> {
    let manifest: Manifest = parse(text)?;
    let enabled = manifest.enabled_by_default();
    let enabled_crates: BTreeSet<&str> =
        enabled.iter().filter_map(|entry| entry.trim_start_matches("dep:").split('/').next()).collect();
    let features_of_crates = manifest.features.values().flatten().unique().filter_map(|entry| {
        let (owner, feature) = entry.split_once('/')?;
        Some((owner.trim_end_matches('?'), (feature, enabled.contains(entry.as_str()))))
    });
    let features_by_crate = features_of_crates.into_group_map();
    let mut add = |name: &str, is_certain: bool| {
        findings.add_crate(name, &format!("crate {name}"), if is_certain { Reach::Always } else { Reach::Sometimes });
    };
    let tables = [&manifest].into_iter().chain(manifest.workspace.as_deref()).chain(manifest.target.values());
    let dependencies = tables.flat_map(|it| [&it.dependencies, &it.build_dependencies, &it.dev_dependencies]).flatten();
    for (key, dependency) in dependencies {
        let (name, features, optional) = match dependency {
            Dependency::Detailed { package, features, optional } => {
                (package.as_ref().unwrap_or(key), &features[..], *optional)
            }
            Dependency::Version(_) => (key, &[][..], false),
        };
        let is_used = !optional || enabled_crates.contains(key.as_str());
        add(name, is_used);
        features.iter().for_each(|feature| add(&format!("{name}/{feature}"), is_used));
        for (feature, is_enabled) in features_by_crate.get(key.as_str()).into_iter().flatten() {
            add(&format!("{name}/{feature}"), is_used && *is_enabled);
        }
    }
    Ok(())
}

impl Manifest {
    /// The entries of `[features]` that are on in a build with CUDA: those under `default` and `cuda`, and under them.
    fn enabled_by_default(&self) -> BTreeSet<&str> {
        let mut enabled = BTreeSet::new();
        let mut pending = vec!["default", "cuda"];
        while let Some(feature) = pending.pop() {
            if enabled.insert(feature) {
                pending.extend(self.features.get(feature).into_iter().flatten().map(String::as_str));
            }
        }
        enabled
    }
}

/// A default feature isn't named in `Cargo.toml`, so its use shows only as a path such as `cudarc::curand`.
pub fn read_source(text: &str, findings: &mut Findings) {
    for (name, feature) in crate_features().filter(|(name, _)| text.contains(name)) {
        let path = format!("{name}::{feature}");
        if text.lines().any(|line| line.contains(&path) && !line.trim_start().starts_with("//")) {
            findings.add_crate(&format!("{name}/{feature}"), &path, Reach::Sometimes);
        }
    }
}
