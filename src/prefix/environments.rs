//! The prefixes of a project's named environments. They lie inside the folder that would otherwise be its one prefix.

use std::ffi::OsStr;
use std::path::PathBuf;

use super::{LEASE, Prefix, State};
use crate::disk::{self, Scratch};
use crate::model::{Arch, EnvironmentName};

const ENVIRONMENTS: &str = "environments";

impl Prefix {
    /// The architecture is in the name, because an environment may have targets of both.
    pub fn of_environment(&self, name: &EnvironmentName, arch: Arch) -> Self {
        self.inner(format!("{name}-{arch}").into())
    }

    /// Whether this is a CUDA that something else installed, which then stands in for every environment.
    pub fn is_toolkit(&self) -> bool {
        self.state() == State::Foreign && self.environment_prefixes().next().is_none()
    }

    /// Those that are installed, whether or not the project still has their environments.
    pub fn environment_prefixes(&self) -> impl Iterator<Item = Self> {
        let names = disk::names_in(&self.path.join(ENVIRONMENTS)).into_iter().filter(|name| !Scratch::is_scratch(name));
        names.map(|name| self.inner(name.into())).filter(|prefix| prefix.state() == State::Ours)
    }

    /// Whether `name`, at the top of this prefix, is the folder of environments and holds nothing of the user's.
    pub(super) fn is_environments_folder(&self, name: &OsStr) -> bool {
        let is_ours = |inner: std::ffi::OsString| {
            Scratch::is_scratch(&inner)
                || inner.to_string_lossy().starts_with(LEASE)
                || self.inner(inner.into()).state() != State::Foreign
        };
        let folder = self.path.join(name);
        name == ENVIRONMENTS && folder.is_dir() && disk::names_in(&folder).into_iter().all(is_ours)
    }

    fn inner(&self, name: PathBuf) -> Self {
        Self::new(self.path.join(ENVIRONMENTS).join(name), self.reporter.clone())
    }
}
