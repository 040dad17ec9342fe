//! The name of one of a project's environments.

use std::fmt;
use std::str::FromStr;

use crate::util::yaml::serde_as_text;

const MAX_LENGTH: usize = 64;

/// It's safe as a folder's name and as a word in any shell, so it never needs quotes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct EnvironmentName(String);

impl EnvironmentName {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for EnvironmentName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let is_valid = text.len() <= MAX_LENGTH
            && text.starts_with(|c: char| c.is_ascii_alphanumeric())
            && text.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
        if is_valid {
            return Ok(Self(text.to_owned()));
        }
        Err(format!(
            "`{text}` isn't an environment's name, which has up to {MAX_LENGTH} letters, digits, dots, dashes and \
             underscores, and starts with a letter or digit"
        ))
    }
}

impl fmt::Display for EnvironmentName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

serde_as_text!(EnvironmentName);
