//! Bringing the lock up to date in memory. Each use case writes it at the moment that its own work succeeds.

mod all;
mod hints;
mod keep;
mod split_offer;
mod summary;
mod update;
mod write;

use std::sync::Arc;

pub use all::PendingLocks;
pub use summary::LockSummary;

use hints::name_project_above;
use update::Update;

use super::Context;
use crate::error::Result;
use crate::inspect::FileNeed;
use crate::model::{Arch, Changes, LockedEnvironment, Version};
use crate::project::{Advice, LockFile, Overrides, Project, SavedLock};

#[derive(Clone, Copy, PartialEq)]
pub enum LockMode {
    /// Lock again if the request or the targets have changed.
    AsNeeded,
    /// Fail if they have.
    Frozen,
    /// Choose the release again, and repeat any probe.
    Upgrade,
}

type ImageGlibc<'a> = &'a mut dyn FnMut(Arch) -> Result<Option<Version>>;

/// One environment of the lock as it should be, which may not have been written yet.
pub struct PendingLock {
    pub file: LockFile,
    /// Why this release was chosen.
    pub reason: String,
    /// Whether it differs from the file on disk.
    pub changed: bool,
    changes: Changes,
    file_needs: Vec<FileNeed>,
    advice: Advice,
    /// A warning that the targets would do better with a release each.
    split_offer: Option<String>,
    /// The file's text when it was read.
    text_on_disk: Option<Arc<str>>,
    /// What the file held for this environment then.
    entry_on_disk: Option<LockFile>,
}

impl PendingLock {
    pub fn update(context: &Context, project: &Project, overrides: &Overrides, mode: LockMode) -> Result<Self> {
        Self::update_from(context, project, project.read_lock()?, overrides, mode, None)
    }

    /// `on_disk` is the project's lock, if it has one.
    ///
    /// A program in an image uses the image's glibc, not the host's. So for an image, `image_glibc` gives that glibc for
    /// an architecture, and the release is chosen for it. The exception is a lock that already works on the hosts' own
    /// glibc: building an image must not turn it into one that works only in images.
    pub fn update_from(
        context: &Context,
        project: &Project,
        on_disk: Option<SavedLock>,
        overrides: &Overrides,
        mode: LockMode,
        image_glibc: Option<ImageGlibc<'_>>,
    ) -> Result<Self> {
        let pending = Update { context, project, overrides, mode }
            .run(on_disk, image_glibc)
            .map_err(|error| name_project_above(error, project))?;
        pending.check_may_write(context, project)?;
        // An active Python environment can't be meant for every one of several named environments.
        if pending.changed && project.environment_name.is_none() {
            context.reporter().warn_all(project.active_environment_warning(&context.process, pending.environment()));
        }
        Ok(pending)
    }

    pub fn environment(&self) -> &LockedEnvironment {
        &self.file.environment
    }

    /// Fails early for a change that must not be written.
    pub fn check_may_write(&self, context: &Context, project: &Project) -> Result<()> {
        if self.changed {
            project.check_lock_may_change(&context.process)?;
            self.file.check_size()?;
        }
        Ok(())
    }
}
