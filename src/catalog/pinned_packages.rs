//! What names in a file of pins mean: `manifests/pinned-packages.yaml`. Its comments explain each field.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use indexmap::IndexMap;
use serde::Deserialize;

use crate::model::{Component, VersionRange};

pub static PINNED_PACKAGES: LazyLock<PinnedPackages> = LazyLock::new(|| {
    yaml_serde::from_str(include_str!("../../manifests/pinned-packages.yaml")).expect("the built-in names are valid")
});

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PinnedPackages {
    pub frameworks: BTreeMap<String, FrameworkPins>,
    pub releases: Vec<ReleasePackages>,
    pub majors: Vec<String>,
    pub cpu_switches: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct FrameworkPins {
    pub packages: Vec<String>,
    pub cpu_wheels: Vec<String>,
    pub aliases: BTreeMap<String, String>,
    pub indexes: Vec<String>,
    pub supplies: Vec<WheelDependencies>,
    pub requires: IndexMap<VersionRange, Vec<String>>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct WheelDependencies {
    pub extras: Vec<String>,
    pub versions: VersionRange,
    pub components: Vec<Component>,
    pub without_headers: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ReleasePackages {
    pub names: Vec<String>,
    pub components: Vec<Component>,
    pub without_headers: bool,
}
