//! One requirement from a file of pins, in whichever format.

use std::str::FromStr;

use itertools::Itertools;
use pep440_rs::{Operator, VersionSpecifiers};
use pep508_rs::MarkerTree;

use crate::catalog::{PINNED_PACKAGES, specifiers_accept};
use crate::model::Version;
use crate::python::{normalised_name, release_of};
use crate::util::text;

/// Parsing a marker recurses once for each parenthesis, and can take time that doubles with each comparison.
const MAX_MARKER_BYTES: usize = 32 << 10;
const MAX_MARKER_DEPTH: i32 = 16;

#[derive(Clone, Debug, Default)]
pub struct Pin {
    /// Normalised.
    pub name: String,
    pub is_conda: bool,
    pub extras: Vec<String>,
    pub versions: VersionSpecifiers,
    /// conda's build string and channel, or the index that a lock took a wheel from.
    pub origin: String,
    pub marker: MarkerTree,
    /// It limits the version, and installs nothing.
    pub is_constraint: bool,
}

impl Pin {
    /// A version that can't be read counts as any.
    pub fn exact(name: &str, version: &str) -> Self {
        let versions = format!("=={version}").parse().unwrap_or_default();
        Self { name: normalised_name(name), versions, ..Self::default() }
    }

    /// From the address or path of a wheel or a conda package.
    pub fn of_file(location: &str) -> Option<Self> {
        let location = percent_encoding::percent_decode_str(location.split(['#', '?']).next()?).decode_utf8_lossy();
        let (folder, file) = location.rsplit_once('/').unwrap_or(("", &location));
        if let Some(stem) = file.strip_suffix(".whl") {
            let (name, version) = stem.split('-').next_tuple()?;
            return Some(Self { origin: folder.to_owned(), ..Self::exact(name, version) });
        }
        let stem = file.strip_suffix(".conda").or_else(|| file.strip_suffix(".tar.bz2"))?;
        let (build, version, name) = stem.rsplitn(3, '-').collect_tuple()?;
        Some(Self { is_conda: true, origin: build.to_owned(), ..Self::exact(name, version) })
    }

    /// The version of an `==` clause, such as `2.6.0+cu124`, or `11.6` for `==11.6.*`.
    pub fn version_text(&self) -> Option<String> {
        let is_equality = |operator| matches!(operator, Operator::Equal | Operator::ExactEqual | Operator::EqualStar);
        let stated = self.versions.iter().filter(|clause| is_equality(*clause.operator()));
        stated.map(|clause| clause.version().to_string()).max_by_key(String::len)
    }

    pub fn version(&self) -> Option<Version> {
        release_of(&self.version_text()?)
    }

    pub fn is_exact(&self) -> bool {
        self.versions.iter().any(|clause| matches!(clause.operator(), Operator::Equal | Operator::ExactEqual))
    }

    /// Whether a release that doesn't exist yet would satisfy it.
    pub fn is_open_ended(&self) -> bool {
        specifiers_accept(&self.versions, &Version::from_str("9999").expect("a version"))
    }

    /// Adds another requirement for the same package.
    pub fn merge(&mut self, other: &Self) {
        self.versions = self.versions.iter().chain(other.versions.iter()).cloned().collect();
        self.extras.extend_from_slice(&other.extras);
        if self.origin.is_empty() {
            self.origin.clone_from(&other.origin);
        }
    }
}

/// Whether a package can say anything about CUDA. Other lines needn't be understood, so they can't cause an error.
pub fn is_relevant(name: &str) -> bool {
    let mut frameworks = PINNED_PACKAGES.frameworks.values().flat_map(|framework| &framework.packages);
    frameworks.any(|pattern| text::matches(pattern, name))
        || PINNED_PACKAGES.cpu_switches.iter().any(|switch| switch == name)
        || super::cuda_packages::is_cuda_package(name)
}

/// The normalised name that a requirement starts with.
pub fn leading_name(requirement: &str) -> String {
    let is_in_name = |character: char| character.is_ascii_alphanumeric() || "-_.".contains(character);
    normalised_name(requirement.split(|character| !is_in_name(character)).next().unwrap_or_default())
}

pub fn parse_marker(marker: &str) -> Result<MarkerTree, String> {
    let depths = marker.chars().scan(0, |depth, character| {
        *depth += i32::from(character == '(') - i32::from(character == ')');
        Some(*depth)
    });
    if marker.len() > MAX_MARKER_BYTES || depths.max() > Some(MAX_MARKER_DEPTH) {
        let size = text::size(MAX_MARKER_BYTES as u64);
        return Err(format!("a marker is over the limit of {size}, or of {MAX_MARKER_DEPTH} levels"));
    }
    marker
        .parse()
        .map_err(|error: pep508_rs::Pep508Error| format!("`{marker}` isn't a valid marker: {}", error.message))
}
