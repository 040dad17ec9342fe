//! How a framework loads CUDA, which `doctor` follows. The top of `manifests/frameworks.yaml` explains each field.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;

use crate::model::Component;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Loading {
    #[serde(default)]
    pub modules: Vec<String>,
    #[serde(default)]
    pub links_all: bool,
    pub search: Vec<SearchStep>,
    #[serde(default)]
    pub optional: BTreeSet<Component>,
    #[serde(default)]
    pub files: BTreeMap<Component, Vec<String>>,
    #[serde(default)]
    pub checks_versions: bool,
    #[serde(default)]
    pub may_load_ptx: bool,
    pub gpu_code_in: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum SearchStep {
    Wheels,
    Conda,
    Loader,
    Roots,
}
