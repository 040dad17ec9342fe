//! One entry of `manifests/components.yaml`. The comment at the top of that file explains each field.

use std::collections::BTreeMap;
use std::str::FromStr;

use indexmap::IndexMap;
use serde::{Deserialize, Deserializer, Serialize};

use crate::model::{Arch, CudaRange, ReleaseVersion, Source, Version};
use crate::util::yaml;

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Definition {
    pub name: String,
    pub kind: Kind,
    pub default: bool,
    pub(super) part: bool,
    pub(super) shown: bool,
    pub(super) includes: Vec<String>,
    pub(super) needs: Vec<ScopedName>,
    pub(super) wants: Vec<ScopedName>,
    pub(super) conda_needs: Vec<String>,
    pub(super) static_form: Option<String>,
    pub build_only: bool,
    pub essential: bool,
    pub licence: Option<String>,
    pub not_redistributable: Vec<String>,

    pub libraries: Vec<String>,
    pub(super) renamed: bool,
    pub own_soname: bool,
    pub programs: Vec<String>,
    pub command: Option<String>,
    pub symbols: Vec<String>,
    pub(super) symbol_prefix: Option<String>,
    pub numbering: Numbering,
    pub version_function: Option<VersionFunction>,

    pub(super) headers: Vec<String>,
    pub(super) link_names: Vec<String>,
    pub(super) large: bool,

    pub variables: IndexMap<String, String>,
    pub search_paths: IndexMap<String, Vec<String>>,
    pub links: BTreeMap<String, String>,
    pub pkg_config: Vec<String>,

    conda: Vec<ScopedName>,
    conda_headers: Vec<ScopedName>,
    wheel: Vec<ScopedName>,
    pub wheel_folders: Vec<String>,
    nvidia: Vec<ScopedName>,
    pub absent_from: BTreeMap<Source, String>,
    pub(super) glibc: Vec<ScopedName>,
    pub series: Option<Version>,

    pub file_count: u64,
    pub toolkit_files: Vec<String>,
    pub header_files: Vec<String>,
    pub library_files: Vec<String>,
    pub keep: BTreeMap<String, Vec<String>>,
    keep_in_newer: Option<KeepInNewer>,
    pub tree: BTreeMap<String, Vec<String>>,
    pub platforms: Option<Platforms>,
}

/// A component's own name for each platform.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Platforms {
    pub x86_64: String,
    pub aarch64: String,
    pub jetson: String,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct KeepInNewer {
    from: BTreeMap<Source, Version>,
    keep: BTreeMap<String, Vec<String>>,
}

impl Definition {
    pub(super) fn archive_names(&self, source: Source) -> &[ScopedName] {
        match source {
            Source::CondaForge => &self.conda,
            Source::Wheels => &self.wheel,
            Source::Nvidia => &self.nvidia,
        }
    }

    /// Only conda-forge packages headers separately.
    pub(super) fn header_archive_names(&self, source: Source) -> &[ScopedName] {
        if source == Source::CondaForge { &self.conda_headers } else { &[] }
    }

    /// The rules of `keep_in_newer`, if they apply to this version.
    pub fn further_keep(&self, source: Source, version: &Version) -> Option<&BTreeMap<String, Vec<String>>> {
        let newer = self.keep_in_newer.as_ref()?;
        (version >= newer.from.get(&source)?).then_some(&newer.keep)
    }
}

/// The kinds of component, which differ in how their version is chosen.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    /// Each CUDA release has one version of it.
    #[default]
    Release,
    /// It has versions of its own, each built for one CUDA major.
    AddOn,
    /// Part of the GCC toolchain that `--with gcc` installs.
    Compiler,
    /// A library from conda-forge that a tool is linked to.
    Support,
    /// A name for several components. It has no archive of its own.
    Group,
    /// The libcuda for forward compatibility.
    Driver,
    /// Part of an image's default base.
    Base,
}

impl Kind {
    /// Whether it isn't NVIDIA's, and so comes from conda-forge whichever sources the request names.
    pub fn is_only_on_conda(self) -> bool {
        matches!(self, Self::Compiler | Self::Support)
    }
}

/// How much a component's version number says about its CUDA release.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Numbering {
    /// Its version is unrelated: cuRAND 10.3 belongs to CUDA 12.
    #[default]
    Independent,
    CudaMajor,
    CudaMajorMinor,
}

/// The C function that gives a library's version.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct VersionFunction {
    pub name: String,
    pub style: VersionStyle,
    /// In major versions below this one, the call initialises the driver, so it fails on a machine without one.
    pub needs_driver_below: Option<u32>,
}

/// The signatures that NVIDIA's version functions have. A status of 0 is success.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum VersionStyle {
    /// `status f(int property, int *value)`, where properties 0, 1 and 2 are the major, minor and patch.
    Properties,
    /// `status f(int *major, int *minor)`
    MajorMinor,
    /// `status f(int *version)`, where 12040 is 12.4.
    CudaNumber,
    /// `status f(int *version)`, where 22105 is 2.21.5.
    DecimalNumber,
    /// `const struct { int major, minor, patch; } *f(void)`
    Struct,
}

/// A name that may apply only to some versions, such as `nvjitlink >=12`.
#[derive(Debug)]
pub struct ScopedName {
    pub name: String,
    pub(super) scope: Option<CudaRange>,
}

impl ScopedName {
    pub fn applies_to(&self, version: ReleaseVersion) -> bool {
        self.scope.as_ref().is_none_or(|scope| scope.contains(version))
    }

    /// The name with `{subdir}` filled in.
    pub fn for_arch(&self, arch: Arch) -> String {
        self.name.replace("{subdir}", arch.conda_subdir())
    }
}

impl FromStr for ScopedName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (name, scope) = text.split_once(' ').map_or((text, None), |(name, scope)| (name, Some(scope)));
        Ok(Self { name: name.to_owned(), scope: scope.map(str::parse).transpose()? })
    }
}

impl<'de> Deserialize<'de> for ScopedName {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        yaml::from_text(deserializer)
    }
}
