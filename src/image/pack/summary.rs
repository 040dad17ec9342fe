//! What was packed, as plain values. `image --json` prints them.

use std::path::{Path, PathBuf};

use serde::Serialize;

use super::tree::{file_name, unreadable};
use crate::error::Result;
use crate::model::{Sha256, Version};
use crate::python::{Environment, EnvironmentKind, Installed, Origin};

#[derive(Clone, Default, Serialize)]
pub struct PackedSummary {
    /// In the order given. The first is the active one, and comes first on `PATH`.
    pub environments: Vec<PackedEnvironment>,
    pub programs: Vec<PackedCommand>,
    /// The programs, interpreters and libraries that came from this machine and belong to no listed package.
    pub files: Vec<PackedFile>,
}

#[derive(Clone, Serialize)]
pub struct PackedFile {
    /// In the image.
    pub path: PathBuf,
    /// Of the file on this machine, before its rpath was changed, so that its origin can be looked up.
    pub sha256: Sha256,
}

#[derive(Clone, Serialize)]
pub struct PackedEnvironment {
    /// Its root in the image.
    pub path: PathBuf,
    /// `venv` or `conda`.
    pub kind: &'static str,
    /// In the image. `None` for a conda environment with no Python.
    pub interpreter: Option<PathBuf>,
    pub python: Option<Version>,
    pub packages: Vec<PackedPackage>,
    /// Everything in its `bin` that can be run: entry points, the interpreter, and a conda environment's tools.
    pub commands: Vec<PackedCommand>,
    /// The environment on this machine.
    #[serde(skip)]
    pub source: Environment,
}

#[derive(Clone, Serialize)]
pub struct PackedPackage {
    pub name: String,
    pub version: String,
    /// conda's build string. `None` for a wheel.
    pub build: Option<String>,
}

#[derive(Clone, Serialize)]
pub struct PackedCommand {
    pub name: String,
    /// In the image.
    pub path: PathBuf,
}

impl PackedSummary {
    pub fn is_empty(&self) -> bool {
        self.environments.is_empty() && self.files.is_empty()
    }

    pub(super) fn has_venv(&self) -> bool {
        self.environments.iter().any(|environment| environment.source.kind == EnvironmentKind::Venv)
    }

    /// The folders to put first on `PATH`.
    pub fn command_folders(&self) -> Vec<PathBuf> {
        let programs = (!self.programs.is_empty()).then(|| super::PROGRAMS.into());
        programs.into_iter().chain(self.environments.iter().map(|environment| environment.path.join("bin"))).collect()
    }
}

impl PackedEnvironment {
    pub(super) fn new(source: &Environment, path: PathBuf, commands: Vec<PackedCommand>) -> Self {
        let interpreter = source.interpreter().and_then(|found| Some(path.join("bin").join(found.file_name()?)));
        Self {
            kind: if source.kind == EnvironmentKind::Conda { "conda" } else { "venv" },
            interpreter,
            python: source.python(),
            packages: source.packages.iter().map(PackedPackage::new).collect(),
            commands,
            source: source.clone(),
            path,
        }
    }
}

impl PackedFile {
    pub(super) fn new(path: PathBuf, source: &Path) -> Result<Self> {
        Ok(Self { path, sha256: Sha256::of_file(source).map_err(unreadable)? })
    }
}

impl PackedPackage {
    fn new(installed: &Installed) -> Self {
        let version = installed.version.clone();
        match &installed.origin {
            Origin::Wheel { .. } => Self { name: installed.name.clone(), version, build: None },
            Origin::Conda { record, build } => {
                // conda's names aren't normalised: `_openmp_mutex` and `openmp-mutex` would be two packages.
                let name = file_name(record).rsplitn(3, '-').last().unwrap_or_default().to_owned();
                Self { name, version, build: Some(build.clone()) }
            }
        }
    }
}
