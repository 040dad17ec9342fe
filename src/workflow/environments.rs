//! Which of a project's named environments a command works on.
//!
//! The one that `-e` or its variable names always wins. Without that, a command covers them all, chooses by the node that
//! it's on, or asks for `-e`. In a project with no named environments, each of these gives the project itself.

use indexmap::IndexMap;
use itertools::Itertools;
use serde::Serialize;

use super::Context;
use crate::error::{Error, Result};
use crate::model::EnvironmentName;
use crate::project::Project;

pub const VARIABLE: &str = "CUDAPIN_ENVIRONMENT";

/// The outcome of a command that covers several environments. In JSON the keys of `main` stay at the top.
#[derive(Serialize)]
pub struct PerEnvironment<T> {
    #[serde(flatten)]
    pub main: T,
    /// Empty for a project with no named environments.
    #[serde(skip_serializing_if = "IndexMap::is_empty")]
    pub environments: IndexMap<EnvironmentName, T>,
}

impl<T: Clone> PerEnvironment<T> {
    /// The first outcome becomes the main one. There must be at least one.
    pub(super) fn new(outcomes: Vec<(Option<EnvironmentName>, T)>) -> Self {
        Self::with_main(outcomes, |_| true)
    }

    /// The first outcome that `is_notable` becomes the main one, so that a script that reads only that sees a problem.
    pub(super) fn with_main(outcomes: Vec<(Option<EnvironmentName>, T)>, is_notable: impl Fn(&T) -> bool) -> Self {
        let main = outcomes.iter().find(|(_, it)| is_notable(it)).unwrap_or(&outcomes[0]).1.clone();
        Self { main, environments: outcomes.into_iter().filter_map(|(name, it)| Some((name?, it))).collect() }
    }

    pub fn each(&self) -> impl Iterator<Item = &T> {
        self.environments.values().chain(self.environments.is_empty().then_some(&self.main))
    }
}

impl Context {
    /// Like `Process::advise`, and also repeats the user's `-e`.
    pub fn advise(&self, arguments: &str) -> String {
        let flag = self.given.environment.as_ref().filter(|_| self.selected.is_none());
        self.process.advise(arguments) + &flag.map(|name| format!(" -e {name}")).unwrap_or_default()
    }

    /// The environment that the flag or the variable names.
    pub(super) fn named_environment(&self, whole: &Project) -> Result<Option<EnvironmentName>> {
        if let Some(typed) = &self.given.environment {
            return whole.find_environment(typed).map(Some);
        }
        // A shell keeps the variable from one project to the next, and takes it into images.
        match self.process.text(VARIABLE) {
            Some(_) if whole.environment_names().is_empty() => Ok(None),
            Some(typed) => whole.find_environment(&typed).map(Some).map_err(|error| error.at(VARIABLE)),
            None => Ok(None),
        }
    }

    /// For a command that takes one environment, and doesn't choose it.
    pub(super) fn narrow(&self, whole: Project) -> Result<Project> {
        let names = whole.environment_names();
        match (self.named_environment(&whole)?.as_ref(), &names[..]) {
            (Some(name), _) | (None, [name]) => Ok(whole.environment(name)),
            (None, []) => Ok(whole),
            (None, _) => Err(needs_flag("this command works on one environment", &names)),
        }
    }

    /// The context for a command that takes one environment, and doesn't choose it.
    pub(super) fn in_one_environment(&self) -> Result<Self> {
        Ok(self.with_project(self.project()?))
    }

    /// A context for each environment, or only for the one that is named.
    pub(super) fn in_each_environment(&self, whole: &Project) -> Result<Vec<Self>> {
        let names = self.named_environment(whole)?.map_or_else(|| whole.environment_names(), |name| vec![name]);
        if names.is_empty() {
            return Ok(vec![self.with_project(whole.clone())]);
        }
        Ok(names.iter().map(|name| self.with_project(whole.environment(name))).collect())
    }

    /// Its `project()` is this one, and the commands in its hints name the environment.
    pub(super) fn with_project(&self, project: Project) -> Self {
        let mut context = self.clone();
        context.process.place_flags.retain(|flag| !flag.starts_with("-e "));
        context.process.place_flags.extend(project.environment_name.iter().map(|name| format!("-e {name}")));
        context.selected = Some(project);
        context
    }

    pub(super) fn environment_name(&self) -> Option<EnvironmentName> {
        self.selected.as_ref()?.environment_name.clone()
    }

    /// Says which environment an error is about.
    pub(super) fn name_environment(&self, error: Error) -> Error {
        match self.environment_name() {
            Some(name) => error.at(format_args!("environment {name}")),
            None => error,
        }
    }
}

/// `reason` says why one environment is needed.
pub(super) fn needs_flag(reason: &str, names: &[EnvironmentName]) -> Error {
    Error::usage(format!("{reason}. The project has {}", names.iter().join(", ")))
        .hint(format!("Name one, as in `-e {}`, or set {VARIABLE}.", names[0]))
}
