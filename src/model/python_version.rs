//! A Python interpreter's version, as far as wheels tell them apart.

use std::fmt;
use std::str::FromStr;

use super::Version;
use crate::util::yaml::serde_as_text;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PythonVersion {
    /// Built without the global interpreter lock, and so with wheels of its own.
    pub free_threaded: bool,
    pub major: u32,
    pub minor: u32,
}

impl FromStr for PythonVersion {
    type Err = String;

    /// Reads `3.12`, `3.12.4` or `3.13t`.
    fn from_str(text: &str) -> Result<Self, String> {
        let numbers = text.trim().trim_end_matches('t');
        match numbers.parse::<Version>().as_ref().map(Version::parts) {
            Ok(&[major @ 2..=3, minor] | &[major @ 2..=3, minor, _]) => {
                Ok(Self { free_threaded: numbers != text.trim(), major, minor })
            }
            _ => Err(format!("`{text}` isn't a Python version; write it like 3.12")),
        }
    }
}

impl fmt::Display for PythonVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}{}", self.major, self.minor, if self.free_threaded { "t" } else { "" })
    }
}

serde_as_text!(PythonVersion);
