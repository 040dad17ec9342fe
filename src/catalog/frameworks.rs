//! The Python frameworks that cudapin knows: `manifests/frameworks.yaml`. The comment at its top explains each field.

use std::fmt;
use std::sync::LazyLock;

use serde::Deserialize;

use super::framework_loading::Loading;
use super::framework_needs::{Needs, Variables};
use crate::util::text;

static FRAMEWORKS: LazyLock<Vec<Framework>> = LazyLock::new(|| {
    yaml_serde::from_str(include_str!("../../manifests/frameworks.yaml")).expect("the built-in frameworks are valid")
});

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Framework {
    pub name: String,
    pub title: String,
    pub packages: Vec<String>,
    pub cuda: Vec<Clue>,
    #[serde(default)]
    pub gpus: Vec<Clue>,
    #[serde(default)]
    pub newest_gpu_has_both: bool,
    pub needs: Needs,
    #[serde(default)]
    pub variables: Variables,
    pub loading: Loading,
}

/// Where an installed build states one fact about itself.
#[derive(Debug, Deserialize)]
pub struct Clue {
    #[serde(flatten)]
    pub place: CluePlace,
    pub pattern: String,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum CluePlace {
    /// Relative to site-packages.
    File(String),
    In(Listing),
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Listing {
    Packages,
    Requirements,
}

impl Framework {
    pub fn all() -> &'static [Self] {
        &FRAMEWORKS
    }

    pub fn named(name: &str) -> Option<&'static Self> {
        Self::all().iter().find(|framework| framework.name == name)
    }

    /// `package` is a normalised name.
    pub fn has_package(&self, package: &str) -> bool {
        self.packages.iter().any(|pattern| text::matches(pattern, package))
    }
}

impl PartialEq for Framework {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl fmt::Display for Framework {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.name)
    }
}
