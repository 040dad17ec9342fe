//! The things that can be installed. Everything that is particular to one of them is in `manifests/components.yaml`.

mod definition;
mod definitions;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;
use std::sync::LazyLock;

use definition::Definition;
pub use definition::{Kind, Numbering, ScopedName, VersionStyle};
pub use definitions::Definitions;

use super::{Arch, ReleaseVersion, Source, Version, is_name_of};
use crate::util::text;
use crate::util::yaml::serde_as_text;

const MANIFEST: &str = include_str!("../../../manifests/components.yaml");

static DEFINITIONS: LazyLock<Vec<Definition>> =
    LazyLock::new(|| yaml_serde::from_str(MANIFEST).expect("the built-in components are valid"));

/// A position in the manifest. Locks list their packages in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Component(usize);

pub struct ArchiveNames {
    pub main: Vec<String>,
    /// Further archives that hold only headers.
    pub headers: Vec<String>,
}

/// The components that code must know, because it does something for them that data can't describe.
impl Component {
    /// The smoke test runs a model with cudart, cuBLAS and NVRTC.
    pub const CUDART: Self = Self::known("cudart");
    pub const CUBLAS: Self = Self::known("cublas");
    pub const NVRTC: Self = Self::known("nvrtc");
    /// The smoke test runs a convolution with it.
    pub const CUDNN: Self = Self::known("cudnn");
    /// It may be newer than the libraries that use it.
    pub const NVJITLINK: Self = Self::known("nvjitlink");
    /// It needs a generated profile and a host compiler.
    pub const NVCC: Self = Self::known("nvcc");
    /// Before CUDA 13 its files are among nvcc's.
    pub const NVVM: Self = Self::known("nvvm");
    /// It changes which files are kept from every other component.
    pub const HEADERS: Self = Self::known("headers");
    pub const CUDART_STATIC: Self = Self::known("cudart-static");
    /// It needs a link stub, which cudapin writes if the archive has none.
    pub const NVML: Self = Self::known("nvml");
    /// It adds the static form of every other component.
    pub const STATIC: Self = Self::known("static");
    /// Its version is chosen to suit nvcc.
    pub const GCC: Self = Self::known("gcc");
    /// The versions of these two are chosen to suit the targets' glibc.
    pub const SYSROOT: Self = Self::known("sysroot");
    pub const GLIBC: Self = Self::known("glibc");
    /// The forward-compatibility driver, which is used only on some machines.
    pub const COMPAT: Self = Self::known("compat");

    /// Finds a name in the manifest's text at compile time, so that a misspelt one doesn't build.
    const fn known(name: &str) -> Self {
        const ENTRY: &[u8] = b"\n- name: ";
        let (mut rest, mut position) = (MANIFEST.as_bytes(), 0);
        while let [_, next @ ..] = rest {
            if let Some(entry) = strip_prefix(rest, ENTRY) {
                if let Some([b'\r' | b'\n', ..]) = strip_prefix(entry, name.as_bytes()) {
                    return Self(position);
                }
                position += 1;
            }
            rest = next;
        }
        panic!("manifests/components.yaml has no component of this name")
    }
}

/// The standard library's `strip_prefix` can't run at compile time.
const fn strip_prefix<'a>(bytes: &'a [u8], prefix: &[u8]) -> Option<&'a [u8]> {
    match (bytes, prefix) {
        (_, []) => Some(bytes),
        ([first, rest @ ..], [expected, prefix @ ..]) if *first == *expected => strip_prefix(rest, prefix),
        _ => None,
    }
}

impl Component {
    pub fn all() -> impl Iterator<Item = Self> + Clone {
        (0..DEFINITIONS.len()).map(Self)
    }

    /// The components that `--with` accepts.
    pub fn selectable() -> impl Iterator<Item = Self> {
        Self::all().filter(|component| component.is_selectable())
    }

    /// The components that are installed unless `--without` names them.
    pub fn defaults() -> impl Iterator<Item = Self> {
        Self::all().filter(|component| component.definition().default)
    }

    /// The components that hold shared libraries for programs to load.
    pub fn libraries() -> impl Iterator<Item = Self> {
        Self::all().filter(|component| component.main_library().is_some())
    }

    /// Unlike parsing, this also finds the components that users can't select.
    pub fn by_name(name: &str) -> Option<Self> {
        Self::all().find(|component| component.name().eq_ignore_ascii_case(name))
    }

    /// The component that a file such as `libcublasLt.so.12` belongs to.
    pub fn of_library(file: &str) -> Option<Self> {
        Self::libraries().find(|component| component.has_library(file))
    }

    /// The component that `#include <header>` needs.
    pub fn of_header(header: &str) -> Option<Self> {
        Self::all()
            .find(|component| component.definition().headers.iter().any(|pattern| text::matches(pattern, header)))
    }

    /// The component that `-lNAME` or CMake's `CUDA::NAME` needs. CMake and find modules vary the letter case.
    pub fn of_link_name(name: &str) -> Option<Self> {
        let name = name.to_ascii_lowercase();
        let libraries =
            |component: &Self| component.definition().libraries.iter().filter_map(|it| it.strip_prefix("lib"));
        let listed = |component: &Self| component.definition().link_names.iter().map(String::as_str);
        let matches = |pattern: &str| text::matches(&pattern.to_ascii_lowercase(), &name);
        Self::all().find(|component| listed(component).chain(libraries(component)).any(matches))
    }

    /// Whether it is too big to install for a source tree that only may use it.
    pub fn is_large(self) -> bool {
        self.kind() == Kind::AddOn || self.definition().large
    }

    pub fn of_program(name: &str) -> Option<Self> {
        Self::all().find(|component| component.definition().programs.iter().any(|program| program == name))
    }

    /// What to ask for to get it: itself, or the component that includes it.
    pub fn requested_as(self) -> Self {
        Self::including(self.name()).unwrap_or(self)
    }

    fn including(name: &str) -> Option<Self> {
        Self::all().find(|owner| owner.definition().includes.iter().any(|part| part.eq_ignore_ascii_case(name)))
    }

    pub fn definition(self) -> &'static Definition {
        &DEFINITIONS[self.0]
    }

    pub fn name(self) -> &'static str {
        &self.definition().name
    }

    pub fn kind(self) -> Kind {
        self.definition().kind
    }

    pub fn is_selectable(self) -> bool {
        !self.definition().part && self.kind() != Kind::Base
    }

    /// Whether summaries list it. They hide an internal part such as `libnvvm`, which only repeats nvcc's version, unless the
    /// manifest marks that part as `shown`.
    pub fn is_shown(self) -> bool {
        self.is_selectable() || self.definition().shown
    }

    /// The library that programs link to, such as `libcublas`.
    pub fn main_library(self) -> Option<&'static str> {
        self.definition().libraries.first().map(String::as_str)
    }

    /// The names that its main library has had.
    pub fn main_library_names(self) -> &'static [String] {
        let Definition { libraries, renamed, .. } = self.definition();
        if *renamed { libraries } else { libraries.get(..1).unwrap_or_default() }
    }

    /// The sonames of the libraries that programs link to, where its version or the release tells them.
    pub fn sonames(self, version: Option<&Version>, cuda: ReleaseVersion) -> Vec<String> {
        let Definition { libraries, numbering, own_soname, .. } = self.definition();
        // In CUDA 11 these have a minor version in their sonames too, and not always their own.
        if *numbering == Numbering::CudaMajorMinor && cuda.series.major < 12 {
            return Vec::new();
        }
        let of_release = (*numbering != Numbering::Independent).then_some(cuda.series.major);
        let Some(major) = version.map(Version::major).or(of_release).filter(|_| !own_soname) else { return Vec::new() };
        // A name with a hyphen or a * is that of a library that another one opens.
        libraries.iter().filter(|name| !name.contains(['*', '-'])).map(|name| format!("{name}.so.{major}")).collect()
    }

    pub fn has_library(self, file: &str) -> bool {
        self.definition().libraries.iter().any(|library| is_name_of(library, file))
    }

    /// How the names of its functions start, in lower case.
    pub fn symbol_prefix(self) -> &'static str {
        self.definition().symbol_prefix.as_deref().unwrap_or(self.name())
    }

    /// Globs for the folder in its wheel that holds `lib` and `include`.
    pub fn wheel_folders(self) -> Vec<&'static str> {
        match &self.definition().wheel_folders[..] {
            [] => vec!["nvidia/*"],
            listed => listed.iter().map(String::as_str).collect(),
        }
    }

    /// What a source calls its archives, across all releases.
    pub fn archive_names(self, source: Source) -> &'static [ScopedName] {
        self.definition().archive_names(source)
    }

    /// The further archives that hold its headers.
    pub fn header_archive_names(self, source: Source) -> &'static [ScopedName] {
        self.definition().header_archive_names(source)
    }

    /// A source's metadata lists each release as packages with versions. This tells whether one of those packages is this
    /// component, so that its version is the component's. `matches` compares the package's name with a name from
    /// `components.yaml`.
    pub fn is_pinned_by(self, source: Source, cuda: ReleaseVersion, matches: impl Fn(&str) -> bool) -> bool {
        let names = self.archive_names(source);
        // A source that lacks the component in this release may still state its version, for the other sources' archives.
        let is_absent = !names.iter().any(|name| name.applies_to(cuda));
        self.kind() == Kind::Release
            && names.iter().any(|name| (is_absent || name.applies_to(cuda)) && matches(&name.name))
    }

    /// What a source calls the archives of one version of it, in one release.
    pub fn archives(self, source: Source, arch: Arch, cuda: ReleaseVersion, version: &Version) -> ArchiveNames {
        Definitions::Current.archives(self, source, arch, cuda, version)
    }

    /// This component and everything that it needs. With no release given, only what it needs in every release.
    pub fn with_dependencies(self, cuda: Option<ReleaseVersion>) -> BTreeSet<Self> {
        Definitions::Current.with_dependencies(self, cuda)
    }

    /// The components that are installed with it if the release has them.
    pub fn optional_dependencies(self, cuda: ReleaseVersion) -> impl Iterator<Item = Self> {
        let wants = self.definition().wants.iter().filter(move |want| want.applies_to(cuda));
        wants.filter_map(|want| Self::by_name(&want.name))
    }

    /// What one source's build of it needs, beyond what every build does.
    pub fn dependencies_from(self, source: Source) -> impl Iterator<Item = Self> {
        let names = if source == Source::CondaForge { &self.definition().conda_needs[..] } else { &[] };
        names.iter().filter_map(|name| Self::by_name(name))
    }

    /// The glibc that this version of an add-on is known to need, whatever its packages say.
    pub fn known_glibc(self, version: &Version) -> Option<Version> {
        let known = self.definition().glibc.iter().filter(|glibc| glibc.applies_to(version.as_release()));
        known.filter_map(|glibc| glibc.name.parse().ok()).max()
    }

    pub fn static_form(self) -> Option<Self> {
        Self::by_name(self.definition().static_form.as_deref()?)
    }
}

impl FromStr for Component {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        if let Some(owner) = Self::including(name) {
            return Err(format!("`{name}` is part of the component `{owner}`; use `{owner}` instead"));
        }
        let selectable: Vec<Self> = Self::selectable().collect();
        let names: Vec<&str> = selectable.iter().map(|component| component.name()).collect();
        text::choose("component", name, &names).map(|index| selectable[index])
    }
}

impl fmt::Display for Component {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

serde_as_text!(Component);
