//! What a framework needs from CUDA, and how it finds it. The top of `manifests/frameworks.yaml` explains each field.

use std::collections::{BTreeMap, BTreeSet};

use indexmap::IndexMap;
use serde::Deserialize;

use crate::model::{Component, ComponentSpec, PythonRecord, ScopedName, Version, VersionRange};

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Needs {
    components: Vec<ScopedName>,
    pub met_by: BTreeMap<Component, Component>,
    versions: IndexMap<VersionRange, Vec<ComponentSpec>>,
    pub same_series: bool,
    pub extension_headers: BTreeSet<Component>,
    pub requirements_from: Vec<String>,
    pub bundled_in: Option<String>,
    pub incidental: Vec<String>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Variables {
    pub roots: BTreeMap<String, Component>,
    pub root_flag: Option<RootFlag>,
    pub gpus: Option<String>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RootFlag {
    pub variable: String,
    pub option: String,
    pub component: Component,
}

impl Needs {
    /// For a build for this CUDA major or series. If that is unknown, they are all listed.
    pub fn components(&self, cuda: Option<&Version>) -> impl Iterator<Item = Component> {
        let applicable =
            self.components.iter().filter(move |it| cuda.is_none_or(|cuda| it.applies_to(cuda.as_release())));
        applicable.map(|it| Component::by_name(&it.name).expect("the built-in frameworks name real components"))
    }

    /// Whether the framework gets what it wants of `component` from another one that the environment supplies.
    pub fn is_met_in(&self, environment: &PythonRecord, component: Component) -> bool {
        self.met_by.get(&component).is_some_and(|substitute| {
            let lacks_headers = component == Component::HEADERS && environment.without_headers.contains(substitute);
            environment.supplies.contains_key(substitute) && !lacks_headers
        })
    }

    /// The add-ons that this version of the framework was built with.
    pub fn add_ons(&self, framework: &Version) -> impl Iterator<Item = &ComponentSpec> {
        self.versions.iter().filter(|(range, _)| range.contains(framework)).flat_map(|(_, specs)| specs)
    }
}
