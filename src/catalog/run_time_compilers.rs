//! Python packages that build C code while they run: `manifests/run-time-compilers.yaml`.

use std::sync::LazyLock;

use serde::Deserialize;

static ALL: LazyLock<Vec<RunTimeCompiler>> = LazyLock::new(|| {
    yaml_serde::from_str(include_str!("../../manifests/run-time-compilers.yaml")).expect("the built-in list is valid")
});

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RunTimeCompiler {
    pub title: String,
    pub packages: Vec<String>,
    pub driver_variable: String,
    pub driver_header: String,
}

impl RunTimeCompiler {
    pub fn all() -> &'static [Self] {
        &ALL
    }
}
