//! The kinds of version number, each its own type so that they can't be mixed up.

use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::str::FromStr;

use crate::util::yaml::serde_as_text;

/// A dotted version, such as a driver's, glibc's or a component's. It prints as written, leading zeros included.
#[derive(Clone, Debug)]
pub struct Version {
    parts: Vec<u32>,
    text: String,
}

impl Version {
    pub fn parts(&self) -> &[u32] {
        &self.parts
    }

    pub fn major(&self) -> u32 {
        self.parts[0]
    }

    /// Compares only the parts that `self` states: `450` isn't known to be below `450.80.02`.
    pub fn is_known_below(&self, other: &Self) -> bool {
        let shared = self.parts.len().min(other.parts.len());
        self.parts[..shared] < other.parts[..shared]
    }

    /// Its first three parts, for comparing with a range.
    pub fn as_release(&self) -> ReleaseVersion {
        let part = |index| self.parts.get(index).copied().unwrap_or(0);
        ReleaseVersion { series: CudaVersion { major: part(0), minor: part(1) }, update: part(2) }
    }

    pub fn parse_glibc(text: &str) -> Result<Self, String> {
        match text.parse::<Self>() {
            Ok(version) if version.major() == 2 && version.parts.len() >= 2 => Ok(version),
            _ => Err(format!("`{text}` isn't a glibc version; write it like 2.28, as `ldd --version` shows it")),
        }
    }

    /// The parts without trailing zeros, so that `2.17` equals `2.17.0`.
    fn significant(&self) -> &[u32] {
        let length = self.parts.iter().rposition(|part| *part != 0).map_or(0, |last| last + 1);
        &self.parts[..length]
    }
}

impl FromStr for Version {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let number = |part: &str| part.bytes().all(|byte| byte.is_ascii_digit()).then(|| part.parse().ok()).flatten();
        let parts = text.split('.').map(number).collect::<Option<_>>();
        let parts = parts.ok_or_else(|| format!("`{text}` isn't a version; write numbers with dots between"))?;
        Ok(Self { parts, text: text.to_owned() })
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.text)
    }
}

impl Ord for Version {
    fn cmp(&self, other: &Self) -> Ordering {
        self.significant().cmp(other.significant())
    }
}

impl PartialOrd for Version {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Version {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Version {}

impl Hash for Version {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.significant().hash(state);
    }
}

/// A CUDA major and minor, as a driver reports it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CudaVersion {
    pub major: u32,
    pub minor: u32,
}

impl CudaVersion {
    /// From the form that CUDA's APIs return: 12040 is 12.4.
    pub fn from_api(number: i32) -> Option<Self> {
        let number = u32::try_from(number).ok().filter(|number| *number >= 1000)?;
        Some(Self { major: number / 1000, minor: number % 1000 / 10 })
    }
}

impl FromStr for CudaVersion {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.parse::<Version>().as_ref().map(Version::parts) {
            Ok(&[major @ 1..100, minor] | &[major @ 1..100, minor, _]) => Ok(Self { major, minor }),
            _ => Err(format!("`{text}` isn't a CUDA version; write it like 12.4")),
        }
    }
}

impl fmt::Display for CudaVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.major, self.minor)
    }
}

/// A toolkit release, such as 12.4.1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ReleaseVersion {
    pub series: CudaVersion,
    pub update: u32,
}

impl FromStr for ReleaseVersion {
    type Err = String;

    /// The wheels' metapackage pads some releases to four parts: `12.9.2.0`.
    fn from_str(text: &str) -> Result<Self, String> {
        match text.parse::<Version>().as_ref().map(Version::parts) {
            Ok(&[major, minor, update] | &[major, minor, update, 0]) => {
                Ok(Self { series: CudaVersion { major, minor }, update })
            }
            _ => Err(format!("`{text}` isn't a CUDA release; write it like 12.4.1")),
        }
    }
}

impl fmt::Display for ReleaseVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.series, self.update)
    }
}

/// The releases that a user will accept. A bare `12.4` means 12.4.x.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct CudaRange {
    requirement: semver::VersionReq,
    text: String,
}

impl CudaRange {
    pub fn contains(&self, release: ReleaseVersion) -> bool {
        let CudaVersion { major, minor } = release.series;
        self.requirement.matches(&semver::Version::new(major.into(), minor.into(), release.update.into()))
    }

    /// Whether it has any release of this major or series.
    pub fn overlaps(&self, cuda: &Version) -> bool {
        let minors = cuda.parts().get(1).map_or(0..=20, |minor| *minor..=*minor);
        let series = minors.map(|minor| CudaVersion { major: cuda.major(), minor });
        series
            .flat_map(|series| (0..10).map(move |update| ReleaseVersion { series, update }))
            .any(|it| self.contains(it))
    }
}

impl FromStr for CudaRange {
    type Err = String;

    fn from_str(input: &str) -> Result<Self, String> {
        let compact: String = input.to_lowercase().split_whitespace().collect();
        let clauses: Vec<&str> = compact
            .split(',')
            .map(|clause| clause.trim_start_matches(['=', 'v']).trim_end_matches(".x").trim_end_matches(".*"))
            .collect();
        // In semver a bare `12.4` would also match 12.5, so add `=`.
        let with_operator = |clause: &&str| {
            if clause.starts_with(['<', '>', '~', '^']) { (*clause).to_owned() } else { format!("={clause}") }
        };
        let requirement = semver::VersionReq::parse(&clauses.iter().map(with_operator).collect::<Vec<_>>().join(","));
        let is_plausible = |clause: &semver::Comparator| clause.pre.is_empty() && clause.major < 100;
        // Without its `=`, the typo `=<12.4` would leave out the very version that it names.
        let is_misspelt = is_decimal_comma(&clauses) || compact.contains("=<") || compact.contains("=>");
        match requirement {
            Ok(requirement) if requirement.comparators.iter().all(is_plausible) && !is_misspelt => {
                Ok(Self { requirement, text: clauses.join(",") })
            }
            _ => {
                let guess = crate::util::text::did_you_mean(guess_cuda(&compact));
                Err(format!("`{input}` isn't a CUDA version or range{guess} (like 12, 12.4, 12.4.1 or \">=12.2,<13\")"))
            }
        }
    }
}

/// Whether this is a version written with a decimal comma, like `12,4`, which would otherwise parse as two clauses.
fn is_decimal_comma(clauses: &[&str]) -> bool {
    clauses.len() > 1 && clauses.iter().all(|clause| clause.parse::<u32>().is_ok())
}

/// The version that a spelling such as `cu124`, `cuda-12.4` or `12,4` probably means, for a suggestion.
pub fn guess_cuda(text: &str) -> Option<String> {
    let numbers: Vec<&str> = text.split(|c: char| !c.is_ascii_digit()).filter(|part| !part.is_empty()).collect();
    match numbers[..] {
        _ if text.contains(['<', '>', '!']) => None,
        [packed] if packed.len() == 3 && packed.starts_with('1') => Some(format!("{}.{}", &packed[..2], &packed[2..])),
        [major, ..] if major.len() == 2 && major.starts_with('1') => Some(numbers[..numbers.len().min(3)].join(".")),
        _ => None,
    }
}

impl fmt::Display for CudaRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

/// A GPU's compute capability.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Capability {
    pub major: u32,
    pub minor: u32,
}

impl Capability {
    /// From the number in `sm_86`.
    pub fn from_number(number: u32) -> Self {
        Self { major: number / 10, minor: number % 10 }
    }

    pub fn number(self) -> u32 {
        self.major * 10 + self.minor
    }

    pub fn sm(self) -> String {
        format!("sm_{}", self.number())
    }
}

impl FromStr for Capability {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let lower = text.trim().to_lowercase();
        let prefixed = ["sm", "compute"].iter().find_map(|prefix| lower.strip_prefix(prefix));
        let digits = prefixed.map_or(&*lower, |rest| rest.trim_start_matches(['_', '-']).trim_end_matches(['a', 'f']));
        match digits.parse::<Version>().as_ref().map(Version::parts) {
            Ok(&[major @ 1..100, minor @ 0..10]) => Ok(Self { major, minor }),
            // A bare number of 200 or more is probably a model, such as 750, and not a capability.
            Ok(&[number @ 10..1000]) if prefixed.is_some() || number < 200 => Ok(Self::from_number(number)),
            _ => Err(format!("`{text}` isn't a compute capability; write it like 8.0 or sm_80")),
        }
    }
}

impl fmt::Display for Capability {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.major, self.minor)
    }
}

serde_as_text!(Version, CudaVersion, ReleaseVersion, CudaRange, Capability);

#[cfg(test)]
mod tests {
    use super::*;

    fn accepts(range: &str, release: &str) -> bool {
        range.parse::<CudaRange>().unwrap().contains(release.parse().unwrap())
    }

    #[test]
    fn a_bare_version_means_that_series() {
        assert!(accepts("12", "12.9.1") && !accepts("12", "13.0.0"));
        assert!(accepts("12.4", "12.4.1") && !accepts("12.4", "12.5.0"));
        assert!(accepts("12.4.1", "12.4.1") && !accepts("12.4.1", "12.4.2"));
        assert!(accepts("12.x", "12.4.1") && accepts("==12.4.*", "12.4.1"));
        assert!(accepts(">= 12.2, <13", "12.9.1") && !accepts(">=12.2,<13", "13.0.0"));
        assert!(accepts("<=12.4", "12.4.1") && !accepts("12.10", "12.1.0"));
    }

    #[test]
    fn a_misspelt_range_gets_a_guess() {
        for text in ["cu124", "124", "12,4", "cuda-12.4"] {
            assert!(text.parse::<CudaRange>().unwrap_err().contains("did you mean `12.4`"), "{text}");
        }
    }

    #[test]
    fn an_unknown_operator_is_refused_with_no_guess() {
        for text in ["=<12.4", "=>12.4", "!=12.4"] {
            assert!(!text.parse::<CudaRange>().unwrap_err().contains("did you mean"), "{text}");
        }
    }

    #[test]
    fn versions_compare_as_numbers_and_print_as_written() {
        let version = |text: &str| text.parse::<Version>().unwrap();
        assert!(version("2.9") < version("2.17"));
        assert_eq!(version("535.183.01").to_string(), "535.183.01");
        assert!(version("450.57").is_known_below(&version("450.80.02")));
        assert!(!version("450").is_known_below(&version("450.80.02")));
        assert!("1.+2".parse::<Version>().is_err() && "".parse::<Version>().is_err());
    }

    #[test]
    fn capabilities_in_each_spelling() {
        for text in ["9.0", "sm_90", "SM90", "sm_90a", "compute_90", "90"] {
            assert_eq!(text.parse(), Ok(Capability { major: 9, minor: 0 }), "{text}");
        }
        assert_eq!("sm_121".parse(), Ok(Capability { major: 12, minor: 1 }));
        assert!("4090".parse::<Capability>().is_err());
    }
}
