//! Checking the lock whenever it's read: against itself, and against the prefix.

use std::cell::OnceCell;

use super::Context;
use crate::error::{Error, ErrorKind, Result};
use crate::model::LockedEnvironment;
use crate::prefix::Installed;
use crate::project::{LOCK_FILE, Project, SavedLock};
use crate::resolve::soundness;
use crate::util::text;

/// A lock, with what makes it unsound.
pub struct CheckedLock {
    pub environment: LockedEnvironment,
    /// Empty if it's sound.
    pub problems: Vec<String>,
    pub name: String,
    /// How to mend it.
    pub fix: String,
}

impl CheckedLock {
    /// `builds_on_base` is set by a command that reads an image's base, whose glibc then replaces the targets'.
    pub fn new(context: &Context, project: &Project, saved: &SavedLock, builds_on_base: bool) -> Self {
        // An overlay pins no base, so its lock shows that it has one only through cudapin.yaml, or by where it's read.
        let config_names_base = project.config.iter().flat_map(|config| &config.image).any(|it| it.base.is_some());
        let has_base =
            builds_on_base || saved.file.image.is_some() || config_names_base || context.process.is_in_apptainer();
        // A catalog that can't be read is reported by the commands that need one.
        let catalog = OnceCell::new();
        let catalog = || catalog.get_or_init(|| context.silenced().catalog().unwrap_or_default());
        let locked = &saved.file.environment;
        let problems =
            soundness::Check { locked, definitions: saved.definitions, has_base, catalog: &catalog }.problems();
        let fix = format!("Run `{}` to mend it. That keeps its request and targets.", context.process.advise("lock"));
        Self { environment: locked.clone(), problems, name: project.lock_name(&context.process), fix }
    }

    pub fn read(context: &Context, project: &Project) -> Result<Option<Self>> {
        Ok(project.read_lock()?.map(|saved| Self::new(context, project, &saved, false)))
    }

    pub fn require_sound(&self) -> Result<()> {
        if self.problems.is_empty() {
            return Ok(());
        }
        let message = format!("{} is inconsistent, as after a merge:\n  {}", self.name, self.problems.join("\n  "));
        Err(Error::new(ErrorKind::LockOutdated, message).hint(&self.fix))
    }

    /// One sentence that says why it's unsound, if it is.
    pub fn describe_problems(&self) -> Option<String> {
        let (first, rest) = self.problems.split_first()?;
        let others =
            if rest.is_empty() { String::new() } else { format!(", and {}", text::count(rest.len(), "other problem")) };
        Some(format!("{} is inconsistent: {first}{others}.", self.name))
    }

    pub fn warn_if_unsound(&self, context: &Context) {
        context.reporter().warn_all(self.describe_problems().map(|problems| format!("{problems} {}", self.fix)));
    }

    /// Whether the lock's packages are what is installed. Warns if they aren't.
    pub fn matches_or_warn(&self, context: &Context, installed: &Installed) -> bool {
        let found = &installed.manifest.package_set;
        let wanted = self.environment.set_for(found);
        let is_same = wanted.is_same(found);
        // An unsound lock has its own warning, and may well be the one that is wrong.
        if !is_same && self.problems.is_empty() {
            let command = context.process.advise("install");
            let place = if self.name == LOCK_FILE { String::new() } else { format!(" The lock is {}.", self.name) };
            context.reporter().warn(format_args!("{}{place} Run `{command}`.", found.describe_difference(&wanted)));
        }
        is_same
    }
}

/// The lock's environment, if that is what is installed. Warns if it isn't, or if the lock is unsound.
pub fn matching_lock(context: &Context, project: &Project, installed: &Installed) -> Result<Option<LockedEnvironment>> {
    let Some(lock) = CheckedLock::read(context, project)? else { return Ok(None) };
    lock.warn_if_unsound(context);
    Ok(lock.matches_or_warn(context, installed).then_some(lock.environment))
}
