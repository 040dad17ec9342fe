//! Offering environments to targets that can't share a release, or can only under minor compatibility.

use itertools::Itertools;

use crate::catalog::Catalog;
use crate::error::{Error, ErrorKind};
use crate::model::{Compatibility, Target};
use crate::project::{CONFIG_FILE, LockInput, Overrides, Project};
use crate::resolve::{self, Group};
use crate::util::text;
use crate::workflow::Context;

pub(super) struct SplitOffer<'a> {
    pub context: &'a Context,
    pub project: &'a Project,
    pub overrides: &'a Overrides,
    pub input: &'a LockInput,
}

impl SplitOffer<'_> {
    /// The resolver's error has already named the targets.
    pub fn add_to(&self, mut error: Error, catalog: &Catalog) -> Error {
        if error.kind != ErrorKind::NothingFits || self.groups(catalog).is_none() {
            return error;
        }
        let offer = format!("To give each kind of machine a release of its own, {}.", self.steps());
        error.hints.insert(0, offer);
        error
    }

    /// For a release that runs under minor compatibility. `None` unless splitting would avoid that.
    pub fn warning(&self, catalog: &Catalog) -> Option<String> {
        let groups =
            self.groups(catalog).filter(|all| all.iter().all(|it| it.compatibility != Compatibility::Minor))?;
        let describe = |group: &Group| {
            format!("\n  CUDA {} for {}", group.cuda, group.targets.iter().map(Target::summary).join("; "))
        };
        let releases = groups.iter().map(describe).join("");
        Some(format!("The targets share no native release. To give each its own, {}:{releases}", self.steps()))
    }

    fn groups(&self, catalog: &Catalog) -> Option<Vec<Group>> {
        resolve::split(catalog, &self.input.request, &self.input.targets).ok().filter(|groups| groups.len() > 1)
    }

    fn steps(&self) -> String {
        if self.project.environment_name.is_some() {
            return format!("put them in separate `environments` in {CONFIG_FILE}");
        }
        let process = &self.context.process;
        // `init` doesn't look for a project above the working folder.
        let root = self.project.is_found_above.then_some(("--project", &self.project.root));
        let paths = root.into_iter().chain(self.overrides.target.iter().map(|file| ("--target", file)));
        let flags = paths.map(|(flag, path)| format!(" {flag} {}", text::shell_word(&path.to_string_lossy()))).join("");
        let has_other_flags =
            self.overrides.sets_target_fields() || (self.overrides.changes_request() && self.project.config.is_none());
        let rest = if has_other_flags { " with the other flags that you gave" } else { "" };
        format!("run `{}`{rest}, then `{}`", process.advise(&format!("init --split{flags}")), process.advise("install"))
    }
}
