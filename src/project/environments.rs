//! A project's named environments. They are those of `cudapin.yaml`, or of the lock if there is no such file.

use itertools::Itertools;

use super::{CONFIG_FILE, Project};
use crate::error::{Error, Result};
use crate::model::EnvironmentName;
use crate::util::text;

impl Project {
    /// In the file's order. Empty for a project with none. A lock that can't be read is reported by whatever needs it.
    pub fn environment_names(&self) -> Vec<EnvironmentName> {
        match &self.whole_config {
            Some(config) => config.environments.keys().cloned().collect(),
            None => self.read_whole_lock().iter().flatten().flat_map(|lock| lock.names()).cloned().collect(),
        }
    }

    /// This project, narrowed to one of its environments.
    pub fn environment(&self, name: &EnvironmentName) -> Self {
        let config = self.whole_config.as_ref().map(|config| config.for_environment(name));
        Self { config, environment_name: Some(name.clone()), ..self.clone() }
    }

    /// The name that a user typed, if the project has such an environment.
    pub fn find_environment(&self, typed: &str) -> Result<EnvironmentName> {
        let names = self.environment_names();
        if let Some(name) = names.iter().find(|name| name.as_str() == typed) {
            return Ok(name.clone());
        }
        if self.whole_config.is_none() {
            // The names would have come from the lock, so its being unreadable is the real problem.
            self.read_whole_lock()?;
        }
        let guess = text::did_you_mean(text::nearest(typed, names.iter().map(EnvironmentName::as_str)));
        let error = Error::usage(format!("the project has no environment named `{typed}`{guess}"));
        Err(error.hint(if names.is_empty() {
            format!("It has no `environments` in {CONFIG_FILE}. For a Python environment, use --for PATH.")
        } else {
            format!("Its environments are {}.", names.iter().join(", "))
        }))
    }

    /// Where this environment's keys go, for a hint.
    pub fn config_place(&self) -> String {
        match &self.environment_name {
            Some(name) => format!("the environment {name} of {CONFIG_FILE}"),
            None => CONFIG_FILE.to_owned(),
        }
    }
}
