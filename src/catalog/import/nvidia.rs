//! NVIDIA's `redistrib_<release>.json` manifests.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{Found, OLDEST};
use crate::catalog::Catalog;
use crate::error::{Error, Result};
use crate::fetch::{Address, Http};
use crate::model::{Arch, Component, Package, ReleaseVersion, Source, Version};

/// NVIDIA's name, the architecture, and whether it's for Jetson.
const PLATFORMS: [(&str, Arch, bool); 3] = [
    ("linux-x86_64", Arch::X86_64, false),
    ("linux-sbsa", Arch::Aarch64, false),
    ("linux-aarch64", Arch::Aarch64, true),
];

pub fn read(http: &Http, root: &Address, known: &Catalog) -> Result<Found> {
    let release_of =
        |name: &str| name.strip_prefix("redistrib_")?.strip_suffix(".json")?.parse::<ReleaseVersion>().ok();
    let mut releases: BTreeSet<_> =
        http.listing(root).unwrap_or_default().iter().filter_map(|file| release_of(&file.name)).collect();
    if releases.is_empty() {
        // A mirror need not list its folders.
        releases.extend(known.releases().iter().map(|release| release.cuda));
    }
    let mut found = Found::default();
    for cuda in releases.into_iter().filter(|cuda| cuda.series >= OLDEST) {
        let address = root.child(&format!("redistrib_{cuda}.json"));
        let Some(bytes) = http.document(&address)? else { continue };
        let manifest: Value = serde_json::from_slice(&bytes)
            .map_err(|error| Error::failed(format!("{address} isn't a manifest: {error}")))?;
        for component in Component::all() {
            let entry = &manifest[&component.definition().nvidia];
            let Some(version) = entry["version"].as_str().and_then(|version| version.parse::<Version>().ok()) else {
                continue;
            };
            found
                .packages
                .extend(PLATFORMS.iter().filter_map(|platform| package(component, &version, entry, *platform)));
            found.recipes.entry(cuda).or_default().insert(component, version);
        }
    }
    Ok(found)
}

fn package(
    component: Component,
    version: &Version,
    entry: &Value,
    (platform, arch, jetson): (&str, Arch, bool),
) -> Option<Package> {
    let archive = &entry[platform];
    let path = archive["relative_path"].as_str().filter(|path| path.split('/').all(Package::is_plain_name))?;
    let (folder, file) = path.rsplit_once('/').unwrap_or(("", path));
    Some(Package {
        arch,
        component,
        version: version.clone(),
        source: Source::Nvidia,
        folder: folder.to_owned(),
        file: file.to_owned(),
        size: archive["size"].as_u64().or_else(|| archive["size"].as_str()?.parse().ok())?,
        sha256: archive["sha256"].as_str()?.parse().ok()?,
        glibc: None,
        jetson,
    })
}
