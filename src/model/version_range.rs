//! The versions of an add-on that a user will accept. They have up to four parts, which semver's ranges can't hold.

use std::cmp::Ordering;
use std::fmt;
use std::str::FromStr;

use itertools::Itertools;

use super::Version;
use crate::util::yaml::serde_as_text;

/// Every clause must hold. A clause compares only the parts that it states, so `=8.9` and `<=8.9` both take 8.9.7.29.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct VersionRange(Vec<Clause>);

/// Not a `Version`, whose 9 and 9.0 are equal: `=9` and `=9.0` aren't.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Clause {
    operator: Operator,
    parts: Vec<u32>,
}

/// A symbol, and how a version may compare with the one after it.
type Operator = (&'static str, &'static [Ordering]);

/// A symbol comes before any that it starts with.
const OPERATORS: [Operator; 6] = [
    (">=", &[Ordering::Greater, Ordering::Equal]),
    ("<=", &[Ordering::Less, Ordering::Equal]),
    ("!=", &[Ordering::Less, Ordering::Greater]),
    (">", &[Ordering::Greater]),
    ("<", &[Ordering::Less]),
    ("=", &[Ordering::Equal]),
];

impl VersionRange {
    pub fn contains(&self, version: &Version) -> bool {
        self.0.iter().all(|Clause { operator: (_, accepted), parts }| {
            let stated = version.parts().iter().copied().chain(std::iter::repeat(0)).take(parts.len());
            accepted.contains(&stated.cmp(parts.iter().copied()))
        })
    }

    pub fn is_any(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether no version is in it. Its lowest would be zero, or at or just after one of the clauses.
    pub fn is_empty(&self) -> bool {
        let bounds = self.0.iter().flat_map(|Clause { parts, .. }| {
            let mut next = parts.clone();
            next.last_mut().into_iter().for_each(|last| *last = last.saturating_add(1));
            [parts.clone(), next]
        });
        let mut candidates = bounds.chain([vec![0]]).filter_map(|parts| parts.iter().join(".").parse::<Version>().ok());
        !candidates.any(|version| self.contains(&version))
    }

    pub fn intersect(&mut self, other: &Self) {
        self.0 = self.0.iter().chain(&other.0).unique().cloned().collect();
    }

    /// The major and minor version of a clause that names a patch, such as `<=2.27.3`.
    pub fn line_of_patch(&self) -> Option<&[u32]> {
        self.0.iter().find(|clause| clause.parts.len() > 2).map(|clause| &clause.parts[..2])
    }
}

impl FromStr for VersionRange {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let compact = text.to_lowercase().split_whitespace().join("").replace("==", "=");
        if compact == "=*" {
            return Ok(Self::default());
        }
        let clause = |clause: &str| {
            let (operator, number) = OPERATORS.into_iter().find_map(|it| Some((it, clause.strip_prefix(it.0)?)))?;
            let version: Version = number.trim_end_matches(".*").trim_end_matches(".x").parse().ok()?;
            Some(Clause { operator, parts: version.parts().to_vec() })
        };
        let clauses = compact.split(',').map(clause).collect::<Option<_>>();
        clauses.map(Self).ok_or_else(|| format!("`{text}` isn't a version or range (like =8.9, >=2.20 or >=9,<9.5)"))
    }
}

impl fmt::Display for VersionRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let clauses = self.0.iter().map(|clause| format!("{}{}", clause.operator.0, clause.parts.iter().join(".")));
        if self.is_any() { f.write_str("=*") } else { write!(f, "{}", clauses.format(",")) }
    }
}

serde_as_text!(VersionRange);

#[test]
fn a_clause_compares_only_the_parts_that_it_states() {
    let versions = ["8.9.7.29", "9.0.0.312", "9.1.0.70", "9.1.1.17", "9.10.2.21"];
    for (range, accepted) in [
        ("=9", 1..5),
        ("=9.0", 1..2),
        ("== 9.1.*", 2..4),
        ("=9.1.0.70", 2..3),
        ("<=9.1", 0..4),
        (">9.1", 4..5),
        (">=9, <9.10", 1..4),
        ("!=8", 1..5),
        ("=*", 0..5),
    ] {
        let range: VersionRange = range.parse().unwrap();
        let found = versions.into_iter().filter(|version| range.contains(&version.parse().unwrap())).collect_vec();
        assert_eq!(found, versions[accepted], "{range}");
        assert_eq!(range.to_string().parse(), Ok(range));
    }
}
