//! What the user asks for, apart from the machines to run it on.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::{Component, CudaRange, Source, named_enum};

named_enum!(Prefer, "preference", {
    Newest = "newest",
    Smallest = "smallest",
});

named_enum!(
    /// How a release runs on the targets' drivers.
    Compatibility, "compatibility", {
    Native = "native",
    /// Newer than a driver, within one major: compiled code runs, and PTX doesn't.
    Minor = "minor",
    /// No driver is known.
    Unchecked = "unchecked",
});

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Request {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cuda: Option<CudaRange>,
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub with: BTreeSet<Component>,
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub without: BTreeSet<Component>,
    /// In order of preference.
    pub source: Vec<Source>,
    pub prefer: Prefer,
}

impl Default for Request {
    fn default() -> Self {
        Self {
            cuda: None,
            with: BTreeSet::new(),
            without: BTreeSet::new(),
            source: Source::ALL.to_vec(),
            prefer: Prefer::Newest,
        }
    }
}

impl Request {
    pub fn components(&self) -> Vec<Component> {
        let asked = |component: &Component| component.definition().default || self.with.contains(component);
        Component::all().filter(asked).filter(|component| !self.without.contains(component)).collect()
    }
}
