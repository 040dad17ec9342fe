//! The newest build of a Python framework that runs on every target.

use itertools::Itertools;
use serde::Serialize;

use super::Context;
use crate::catalog::FrameworkSpec;
use crate::error::Result;
use crate::model::{Compatibility, PythonVersion, Target, Version};
use crate::project::{Overrides, SettingSources};
use crate::python::FoundPython;
use crate::resolve::pick::{self, Choice, Query};

pub struct Options {
    pub spec: FrameworkSpec,
    /// A version, an interpreter or an environment.
    pub python: Option<String>,
    /// The targets, and the CUDA releases that will do.
    pub overrides: Overrides,
}

#[derive(Serialize)]
pub struct Outcome {
    #[serde(flatten)]
    pub build: ChosenBuild,
    pub reason: String,
    pub python: Option<PythonVersion>,
    pub targets: Vec<Target>,
    /// A newer build that only the project's own index has.
    pub own_index: Option<ChosenBuild>,
    /// Where `python` came from, unless a flag gave the version itself.
    #[serde(skip)]
    pub python_path: Option<String>,
    #[serde(skip)]
    pub notes: Vec<String>,
    #[serde(skip)]
    pub warnings: Vec<String>,
}

#[derive(Serialize)]
pub struct ChosenBuild {
    pub requirements: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub index_url: Option<String>,
    pub cuda: Version,
    pub compatibility: Compatibility,
    #[serde(skip)]
    pub title: String,
}

impl From<Choice> for ChosenBuild {
    fn from(Choice { build, requirements, compatibility }: Choice) -> Self {
        Self {
            requirements,
            index_url: build.index_url(),
            cuda: build.cuda().clone(),
            compatibility,
            title: build.to_string(),
        }
    }
}

/// Those of every environment, unless `-e` names one.
fn targets(context: &Context, overrides: &Overrides) -> Result<Vec<Target>> {
    let whole = context.whole_project()?;
    context.announce(&whole);
    let mut targets = Vec::new();
    for context in context.in_each_environment(&whole)? {
        let (process, project) = (&context.process, &context.project()?);
        let locked = project.locked_environment()?;
        let settings = SettingSources { process, overrides, project, locked: locked.as_ref(), upgrade: false };
        targets.extend(settings.target_list()?);
        // The flag replaces the targets of every environment, and may name a pipe, which can be read only once.
        if !overrides.target.is_empty() {
            break;
        }
    }
    Ok(targets.into_iter().unique().collect())
}

pub fn pick(context: &Context, Options { spec, python, overrides }: &Options) -> Result<Outcome> {
    let process = &context.process;
    let found = match python {
        Some(value) => Some(FoundPython::named(process, value)?),
        None => FoundPython::active(process),
    };
    let targets = targets(context, overrides)?;
    let python = found.as_ref().map(|found| found.version);
    let mut picked = pick::pick(Query { spec, cuda: overrides.cuda.as_ref(), python, targets: &targets })?;
    picked.notes.extend(picked.own_index.as_ref().and_then(Choice::own_index_advice));
    Ok(Outcome {
        build: picked.choice.into(),
        reason: picked.reason,
        python,
        targets,
        own_index: picked.own_index.map(Into::into),
        python_path: found.and_then(|found| found.path).map(|path| process.show(&path)),
        notes: picked.notes,
        warnings: picked.warnings,
    })
}
