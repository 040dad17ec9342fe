//! One requirement from a file of pins, in whichever format.

use std::str::FromStr;
use std::sync::LazyLock;

use itertools::Itertools;
use pep440_rs::{Operator, VersionSpecifiers};
use pep508_rs::MarkerTree;
use regex::Regex;

use crate::catalog::{PINNED_PACKAGES, specifiers_accept};
use crate::model::Version;
use crate::python::{normalised_name, release_of};
use crate::util::text;

/// Parsing a marker recurses once for each parenthesis.
const MAX_MARKER_BYTES: usize = 32 << 10;
const MAX_MARKER_DEPTH: usize = 16;
/// Each extra and each `in` test is a variable of pep508_rs's decision diagram, whose size can double with every two.
/// uv's long markers repeat the few extras that conflict.
const MAX_MARKER_VARIABLES: usize = 32;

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

    /// One pin for all of these requirements for a package, with constraints last. `None` if there are only constraints.
    pub fn merged(pins: &[&Self]) -> Option<Self> {
        let first = pins.first().filter(|pin| !pin.is_constraint)?;
        Some(Self {
            versions: pins.iter().flat_map(|pin| pin.versions.iter()).cloned().collect(),
            extras: pins.iter().flat_map(|pin| &pin.extras).cloned().collect(),
            origin: pins.iter().map(|pin| &pin.origin).find(|origin| !origin.is_empty()).cloned().unwrap_or_default(),
            ..Self::clone(first)
        })
    }
}

/// Whether a package can say anything about CUDA. The versions and markers of the others aren't parsed.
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
    if marker.len() > MAX_MARKER_BYTES || depth_of(marker) > MAX_MARKER_DEPTH {
        let size = text::size(MAX_MARKER_BYTES as u64);
        return Err(format!("a marker is over the limit of {size}, or of {MAX_MARKER_DEPTH} levels"));
    }
    if count_variables(marker) > MAX_MARKER_VARIABLES {
        return Err(format!("a marker is over the limit of {MAX_MARKER_VARIABLES} different extras and `in` tests"));
    }
    // pep508_rs panics on each of these.
    if let Some(other) = marker.chars().find(|character| !character.is_ascii()) {
        let code = u32::from(other);
        return Err(format!("`{marker}` isn't a valid marker: it holds `{other}` (U+{code:04X}), and must be ASCII"));
    }
    if marker.match_indices("~=").any(|(at, _)| marker[..at].trim_end().ends_with(['"', '\''])) {
        return Err(format!("`{marker}` isn't a valid marker: the variable must come before `~=`"));
    }
    marker
        .parse()
        .map_err(|error: pep508_rs::Pep508Error| format!("`{marker}` isn't a valid marker: {}", error.message))
}

/// How many different extras and `in` tests it has.
fn count_variables(marker: &str) -> usize {
    static COMPARISON: LazyLock<Regex> = LazyLock::new(|| {
        let operand = r#"('[^']*'|"[^"]*"|[\w.]+)"#;
        Regex::new(&format!(r"{operand}\s*([<>=!~]+|\bnot\s+in\b|\bin\b)\s*{operand}")).expect("a valid pattern")
    });
    let variables = COMPARISON.captures_iter(marker).filter_map(|found| {
        let (_, [left, operator, right]) = found.extract();
        (left == "extra" || right == "extra" || operator.ends_with("in")).then_some((left, right))
    });
    variables.unique().count()
}

/// How deeply its parentheses nest. Those inside quotes don't count.
fn depth_of(marker: &str) -> usize {
    let (mut quote, mut depth, mut deepest) = (None, 0_usize, 0);
    for character in marker.chars() {
        match (quote, character) {
            (None, '"' | '\'') => quote = Some(character),
            (Some(opening), _) if character == opening => quote = None,
            (None, '(') => depth += 1,
            (None, ')') => depth = depth.saturating_sub(1),
            _ => {}
        }
        deepest = deepest.max(depth);
    }
    deepest
}
