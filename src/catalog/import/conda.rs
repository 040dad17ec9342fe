//! conda-forge's repodata. The `cuda-libraries` metapackage says what is in each release.

use std::collections::BTreeMap;
use std::fmt;
use std::io::BufReader;

use serde::Deserialize;
use serde::de::{Deserializer, IgnoredAny, MapAccess, Visitor};

use super::{Found, Recipe};
use crate::error::{Error, Result};
use crate::fetch::{Address, Http};
use crate::model::{Arch, Component, Package, Source, Version};

const METAPACKAGE: &str = "cuda-libraries";
const SUBDIRS: [(&str, Arch); 2] = [("linux-64", Arch::X86_64), ("linux-aarch64", Arch::Aarch64)];

#[derive(Deserialize)]
struct Repodata {
    #[serde(rename = "packages.conda", default, deserialize_with = "cuda_records")]
    records: Vec<(String, Record)>,
}

#[derive(Deserialize)]
struct Record {
    name: String,
    version: String,
    #[serde(default)]
    build_number: u64,
    #[serde(default)]
    depends: Vec<String>,
    #[serde(default)]
    constrains: Vec<String>,
    sha256: Option<String>,
    size: Option<u64>,
}

pub fn read(http: &Http, root: &Address) -> Result<Found> {
    let noarch = records(http, &root.child("noarch"))?;
    let mut found = Found::default();
    for (subdir, arch) in SUBDIRS {
        let native = records(http, &root.child(subdir))?;
        for (_, record) in native.iter().filter(|(_, record)| record.name == METAPACKAGE) {
            found.recipes.extend(record.version.parse().ok().map(|cuda| (cuda, recipe(record))));
        }
        let mut builds: Vec<_> = [(subdir, &native), ("noarch", &noarch)]
            .into_iter()
            .flat_map(|(folder, records)| records.iter().map(move |(file, record)| (folder, file, record)))
            .collect();
        // The last build of each version is the one that stays in the map.
        builds.sort_by_key(|(_, file, record)| (record.build_number, *file));
        let packages =
            builds.into_iter().filter_map(|(folder, file, record)| package(subdir, arch, folder, file, record));
        let latest: BTreeMap<_, _> =
            packages.map(|package| ((package.component, package.version.clone(), package.jetson), package)).collect();
        found.packages.extend(latest.into_values());
    }
    Ok(found)
}

fn package(subdir: &str, arch: Arch, folder: &str, file: &str, record: &Record) -> Option<Package> {
    let component = Component::with_base()
        .find(|component| component.definition().conda.replace("{subdir}", subdir) == record.name)?;
    let glibc = record
        .depends
        .iter()
        .find_map(|depend| depend.strip_prefix("__glibc >=")?.split(',').next()?.parse::<Version>().ok());
    let mut requirements = record.depends.iter().chain(&record.constrains);
    Some(Package {
        arch,
        component,
        version: record.version.parse().ok()?,
        source: Source::CondaForge,
        folder: folder.to_owned(),
        file: Package::is_plain_name(file).then(|| file.to_owned())?,
        size: record.size?,
        sha256: record.sha256.as_ref()?.parse().ok()?,
        glibc,
        jetson: requirements.any(|requirement| requirement.starts_with("arm-variant") && requirement.contains("tegra")),
    })
}

/// The name of the component's package without its platform, which is the one that the metapackage pins.
fn base_name(component: Component) -> &'static str {
    component.definition().conda.trim_end_matches("_{subdir}")
}

/// From dependencies like `libcublas 12.4.5.8.*`.
fn recipe(metapackage: &Record) -> Recipe {
    let pins = metapackage.depends.iter().filter_map(|depend| {
        let (name, version) = depend.split_once(' ')?;
        Some((
            Component::all().find(|component| base_name(*component) == name)?,
            version.trim_end_matches(".*").parse().ok()?,
        ))
    });
    pins.collect()
}

fn records(http: &Http, folder: &Address) -> Result<Vec<(String, Record)>> {
    let parsed = if let Some(packed) = http.document(&folder.child("repodata.json.zst"))? {
        serde_json::from_reader(BufReader::new(zstd::Decoder::with_buffer(&packed[..])?))
    } else if let Some(plain) = http.document(&folder.child("repodata.json"))? {
        serde_json::from_slice(&plain)
    } else {
        return Ok(Vec::new());
    };
    let repodata: Repodata =
        parsed.map_err(|error| Error::failed(format!("the repodata in {folder} can't be read: {error}")))?;
    Ok(repodata.records)
}

/// The channel has a million records, so the others are passed over as they stream by.
fn cuda_records<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<(String, Record)>, D::Error> {
    struct Filter;
    impl<'de> Visitor<'de> for Filter {
        type Value = Vec<(String, Record)>;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("records by file name")
        }

        fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
            let names: Vec<&str> = Component::with_base().map(base_name).chain([METAPACKAGE]).collect();
            let mut records = Vec::new();
            while let Some(file) = map.next_key::<String>()? {
                if names.iter().any(|name| file.starts_with(name)) {
                    records.push((file, map.next_value()?));
                } else {
                    map.next_value::<IgnoredAny>()?;
                }
            }
            Ok(records)
        }
    }
    deserializer.deserialize_map(Filter)
}
