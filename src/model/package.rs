//! Components, and the archives that hold them.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;
use std::sync::LazyLock;

use serde::{Deserialize, Deserializer, Serialize};

use super::{Sha256, Version, named_enum};
use crate::util::text;
use crate::util::yaml::serde_as_text;

named_enum!(Arch, "architecture", {
    X86_64 = "x86_64" | "amd64" | "x86-64" | "x64",
    Aarch64 = "aarch64" | "arm64" | "sbsa",
});

impl Arch {
    pub const HOST: Self = if cfg!(target_arch = "aarch64") { Self::Aarch64 } else { Self::X86_64 };
}

named_enum!(
    /// In the default order of preference.
    Source, "source", {
    CondaForge = "conda-forge",
    Wheels = "wheels",
    Nvidia = "nvidia",
});

/// An entry of `manifests/components.yaml`.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Definition {
    pub name: String,
    pub conda: String,
    #[serde(default)]
    pub default: bool,
    #[serde(default)]
    pub libraries: Vec<String>,
    #[serde(default)]
    pub wheel: String,
    #[serde(default)]
    pub nvidia: String,
    /// The rest is for the packages of an image's base.
    #[serde(default)]
    pub keep: BTreeMap<String, Vec<String>>,
    pub series: Option<Version>,
    pub licence: Option<String>,
}

static DEFINITIONS: LazyLock<Vec<Definition>> = LazyLock::new(|| {
    yaml_serde::from_str(include_str!("../../manifests/components.yaml")).expect("the built-in components are valid")
});

/// A part of the toolkit, which can be asked for by name, or of an image's base, which can't.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Component(usize);

impl Component {
    /// Those of the toolkit.
    pub fn all() -> impl Iterator<Item = Self> {
        Self::with_base().filter(|component| !component.is_base())
    }

    pub fn with_base() -> impl Iterator<Item = Self> {
        (0..DEFINITIONS.len()).map(Self)
    }

    pub fn is_base(self) -> bool {
        !self.definition().keep.is_empty()
    }

    pub fn is_glibc(self) -> bool {
        self.name() == "glibc"
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::with_base().find(|component| component.name().eq_ignore_ascii_case(name))
    }

    pub fn definition(self) -> &'static Definition {
        &DEFINITIONS[self.0]
    }

    pub fn name(self) -> &'static str {
        &self.definition().name
    }

    /// The library that programs link to, such as `libcublas`.
    pub fn main_library(self) -> &'static str {
        &self.definition().libraries[0]
    }
}

impl FromStr for Component {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        text::choose("component", name, &Self::all().map(Self::name).collect::<Vec<_>>()).map(Self)
    }
}

impl fmt::Display for Component {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

serde_as_text!(Component);

/// One archive. It has no address, so it can be found on any mirror of its source.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Package {
    pub arch: Arch,
    #[serde(deserialize_with = "any_component")]
    pub component: Component,
    pub version: Version,
    pub source: Source,
    /// Under the source's root: a conda subdir, a wheel's project, or a folder of NVIDIA's.
    #[serde(default, deserialize_with = "folder")]
    pub folder: String,
    #[serde(deserialize_with = "file")]
    pub file: String,
    pub size: u64,
    pub sha256: Sha256,
    /// The oldest glibc that its files load on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub glibc: Option<Version>,
    /// Built for Jetson boards, which can't use the Arm server builds before CUDA 13.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub jetson: bool,
}

impl Package {
    /// Names become parts of paths and URLs, so they are held to the characters that real ones use.
    pub fn is_plain_name(name: &str) -> bool {
        !name.is_empty()
            && !name.starts_with('.')
            && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-+".contains(&byte))
    }

    /// A low and a high estimate of the disk space for its libraries. No source states it; these are the ratios of real packages.
    pub fn disk_estimate(&self) -> (u64, u64) {
        let (low, high) = match self.source {
            Source::CondaForge => (1.5, 2.4),
            Source::Wheels => (1.2, 1.7),
            Source::Nvidia => (0.5, 1.2),
        };
        ((self.size as f64 * low) as u64, (self.size as f64 * high) as u64)
    }

    pub fn total_size<'a>(packages: impl IntoIterator<Item = &'a Self>) -> u64 {
        packages.into_iter().fold(0, |total, package| total.saturating_add(package.size))
    }
}

fn any_component<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Component, D::Error> {
    let name = String::deserialize(deserializer)?;
    Component::named(&name)
        .ok_or_else(|| serde::de::Error::custom(format!("`{name}` isn't a component that this cudapin knows")))
}

fn file<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    let name = String::deserialize(deserializer)?;
    if Package::is_plain_name(&name) {
        return Ok(name);
    }
    Err(serde::de::Error::custom(format!("`{name}` isn't a plain file name")))
}

fn folder<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    let path = String::deserialize(deserializer)?;
    if path.is_empty() || path.split('/').all(Package::is_plain_name) {
        return Ok(path);
    }
    Err(serde::de::Error::custom(format!("`{path}` isn't a plain folder under the source's root")))
}
