//! Bringing the lock up to date in memory. Each use case writes it at the moment that its own work succeeds.

mod all;
mod hints;
mod keep;
mod split_offer;
mod summary;
mod write;

use std::sync::Arc;

use itertools::Itertools;

pub use all::PendingLocks;
pub use summary::LockSummary;

use hints::{is_overridden, name_project_above, outdated, point_to_config, say_where_cuda_was_set};
use keep::{keep_add_on_versions, keep_format_1};
use split_offer::SplitOffer;

use super::lock_check::CheckedLock;
use super::{Context, replaced_lists};
use crate::error::Result;
use crate::inspect::FileNeed;
use crate::model::{Arch, Changes, Compatibility, LockedEnvironment, Version};
use crate::project::{Advice, CONFIG_FILE, LockFile, Overrides, Project, SavedLock, SettingSources};
use crate::resolve;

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
        let pending = Self::compute(context, project, on_disk, overrides, mode, image_glibc)
            .map_err(|error| name_project_above(error, project))?;
        pending.check_may_write(context, project)?;
        // An active Python environment can't be meant for every one of several named environments.
        if pending.changed && project.environment_name.is_none() {
            context.reporter().warn_all(project.active_environment_warning(&context.process, pending.environment()));
        }
        Ok(pending)
    }

    fn compute(
        context: &Context,
        project: &Project,
        on_disk: Option<SavedLock>,
        overrides: &Overrides,
        mode: LockMode,
        image_glibc: Option<ImageGlibc<'_>>,
    ) -> Result<Self> {
        let entry_on_disk = on_disk.as_ref().map(|saved| saved.file.clone());
        let text_on_disk = match &on_disk {
            Some(saved) => Some(Arc::clone(&saved.text)),
            // The file may hold other environments, which this lock is about to replace.
            None => {
                project.read_whole_lock()?.filter(|lock| lock.entry(None).is_none()).map(|lock| Arc::clone(&lock.text))
            }
        };
        let on_disk = match on_disk {
            None if mode != LockMode::Frozen => keep::lock_under_another_name(context, project, overrides)?,
            on_disk => on_disk,
        };
        let checked = on_disk.as_ref().map(|saved| CheckedLock::new(context, project, saved, image_glibc.is_some()));
        if mode == LockMode::Frozen {
            checked.as_ref().ok_or_else(|| project.no_lock(&context.process))?.require_sound()?;
        }
        let (old, problems) = checked.map_or((None, Vec::new()), |lock| (Some(lock.environment), lock.problems));
        let image = on_disk.and_then(|saved| saved.file.image);
        let upgrade = mode == LockMode::Upgrade;
        let input = SettingSources { process: &context.process, overrides, project, locked: old.as_ref(), upgrade }
            .lock_input()?;
        let pending_lock_with = |environment: LockedEnvironment, reason: String, file_needs| Self {
            changed: entry_on_disk.as_ref().is_none_or(|entry| entry.environment != environment),
            changes: Changes::between(
                old.as_ref().map(|old| (old.cuda, &old.packages[..])),
                (environment.cuda, &environment.packages),
            ),
            advice: project.advice(&context.process, Some(&environment)),
            file: LockFile { environment, image },
            reason,
            file_needs,
            split_offer: None,
            text_on_disk,
            entry_on_disk,
        };

        let mut release_to_keep = None;
        if !upgrade && let Some(old) = &old {
            let changes = input.changes_from(old);
            if changes.is_empty() && problems.is_empty() {
                let mut environment = old.clone();
                // A value that was assumed or probed may now be stated, and a later upgrade must then keep it.
                if mode != LockMode::Frozen {
                    environment.targets = input.targets;
                    environment.probed = input.probed;
                }
                return Ok(pending_lock_with(environment, "as locked".to_owned(), input.file_needs));
            }
            if mode == LockMode::Frozen {
                return Err(outdated(context, project, overrides, &changes));
            }
            problems.iter().for_each(|problem| context.reporter().note(format_args!("Mending the lock: {problem}")));
            changes.iter().for_each(|change| context.reporter().note(format_args!("Locking again: {change}")));
            release_to_keep = old.release_to_keep(&input.request);
        }
        if let Some(old) = &old {
            context.reporter().warn_all(replaced_lists::dropped_gpus_warning(old, &input.targets, overrides));
            context.reporter().warn_all(replaced_lists::warnings(
                &context.process,
                project,
                old,
                &input.request,
                overrides,
            ));
        }
        if project.config.as_ref().is_some_and(|config| is_overridden(config, overrides)) {
            let note =
                format!("The next run without these flags goes back to {CONFIG_FILE}. To keep them, put them there.");
            context.reporter().note(note);
        }

        let mut catalog = context.catalog()?;
        if problems.is_empty()
            && let Some(old) = &old
        {
            catalog.add_versioned_add_ons_of(old);
        }
        // Only the resolver sees the image's glibc. The lock records the targets as they really are.
        let mut resolver_targets = input.targets.clone();
        let works_on_hosts = old.as_ref().is_some_and(|old| old.glibc_beyond_targets().is_none());
        if !works_on_hosts && let Some(image_glibc) = image_glibc {
            for target in &mut resolver_targets {
                target.glibc = image_glibc(target.arch)?.unwrap_or_else(|| target.glibc.clone());
            }
        }
        let offer = SplitOffer { context, project, overrides, input: &input };
        let mut resolution = resolve::resolve(&catalog, &input.request, &resolver_targets, release_to_keep)
            .map_err(|error| say_where_cuda_was_set(error, &catalog, &input.request, project, overrides))
            .map_err(|error| point_to_config(error, project))
            .map_err(|error| offer.add_to(error, &catalog))?;
        let split_offer = if resolution.compatibility == Compatibility::Minor { offer.warning(&catalog) } else { None };
        if !upgrade && let Some(old) = &old {
            keep_add_on_versions(&mut resolution, old, catalog, &input.request, &resolver_targets);
            keep_format_1(&mut resolution.packages, old, &input.request);
        }
        let environment = LockedEnvironment {
            name: project.environment_name.clone(),
            cuda: resolution.cuda,
            compatibility: resolution.compatibility,
            request: input.request,
            probed: input.probed,
            targets: input.targets,
            packages: resolution.packages.into_iter().sorted().collect(),
        };
        Ok(Self { split_offer, ..pending_lock_with(environment, resolution.reason, input.file_needs) })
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
