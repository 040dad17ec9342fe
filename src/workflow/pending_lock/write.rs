//! Writing the lock and `cudapin.yaml` to temporary files, for the caller to commit. A commit fails if someone else has
//! changed the file since it was read.

use std::sync::Arc;

use itertools::Itertools;

use super::PendingLock;
use crate::disk::Replacement;
use crate::error::Result;
use crate::model::EnvironmentName;
use crate::project::{EditedConfig, Project, WholeLock};
use crate::workflow::meanwhile;

impl PendingLock {
    /// `None` if it hasn't changed.
    pub fn prepare(&self, project: &Project) -> Result<Option<Replacement>> {
        match &project.environment_name {
            _ if !self.changed => Ok(None),
            Some(_) => prepare_named(project, &[self], OtherEnvironments::Keep).map(Some),
            None => prepare_lock(project, self.text_on_disk.clone(), self.file.to_yaml()).map(Some),
        }
    }
}

/// What becomes of the lock's environments that aren't being written.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum OtherEnvironments {
    Keep,
    Drop,
}

/// Merges the environments into the lock as it is now, so that a change to another one meanwhile is kept.
pub(super) fn prepare_named(
    project: &Project,
    pending: &[&PendingLock],
    others: OtherEnvironments,
) -> Result<Replacement> {
    let now = project.read_whole_lock()?;
    let on_disk = |name: Option<&EnvironmentName>| now.as_ref()?.entry(name).map(|saved| &saved.file);
    for lock in pending {
        let entry = on_disk(lock.environment().name.as_ref());
        if entry != lock.entry_on_disk.as_ref() && entry != Some(&lock.file) {
            return Err(meanwhile::changed(&project.lock_path()));
        }
    }
    let mut names = project.environment_names();
    if others == OtherEnvironments::Keep {
        names.extend(now.iter().flat_map(|lock| lock.names()).cloned());
    }
    let entries = names.iter().unique().filter_map(|name| {
        let new = pending.iter().find(|lock| lock.environment().name.as_ref() == Some(name));
        new.map(|lock| &lock.file).or_else(|| on_disk(Some(name)))
    });
    let text = WholeLock::render(&entries.collect_vec())?;
    prepare_lock(project, now.as_ref().map(|lock| Arc::clone(&lock.text)), text)
}

fn prepare_lock(project: &Project, read: Option<Arc<str>>, new: String) -> Result<Replacement> {
    let path = project.lock_path();
    let replacement = Replacement::prepare(&path, &new)?;
    let check = move || meanwhile::check_lock_text(&path, read.as_deref(), &new);
    // Checking now too spares the caller the work that comes before the commit.
    check()?;
    Ok(replacement.only_if(check))
}

pub(super) fn prepare_config(config: EditedConfig) -> Result<Replacement> {
    let replacement = Replacement::prepare(&config.path, &config.new)?;
    let check = move || meanwhile::check_config(&config);
    check()?;
    Ok(replacement.only_if(check))
}
