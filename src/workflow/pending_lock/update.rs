//! Deciding whether one environment's lock still holds, and locking it again if not.

use std::sync::Arc;

use itertools::Itertools;

use super::hints::{is_overridden, outdated, point_to_config, say_where_cuda_was_set};
use super::keep::{keep_add_on_versions, keep_format_1, lock_under_another_name};
use super::split_offer::SplitOffer;
use super::{ImageGlibc, LockMode, PendingLock};
use crate::catalog::Catalog;
use crate::error::Result;
use crate::model::{Changes, Compatibility, LockedEnvironment};
use crate::project::{CONFIG_FILE, LockFile, LockInput, Overrides, Project, SavedLock, SettingSources};
use crate::resolve::{self, Resolution};
use crate::workflow::lock_check::CheckedLock;
use crate::workflow::{Context, replaced_lists};

#[derive(Clone, Copy)]
pub(super) struct Update<'a> {
    pub context: &'a Context,
    pub project: &'a Project,
    pub overrides: &'a Overrides,
    pub mode: LockMode,
}

impl Update<'_> {
    pub fn run(self, on_disk: Option<SavedLock>, image_glibc: Option<ImageGlibc<'_>>) -> Result<PendingLock> {
        let Self { context, project, overrides, mode } = self;
        let entry_on_disk = on_disk.as_ref().map(|saved| saved.file.clone());
        let text_on_disk = match &on_disk {
            Some(saved) => Some(Arc::clone(&saved.text)),
            // The file may hold other environments, which this lock is about to replace.
            None => {
                project.read_whole_lock()?.filter(|lock| lock.entry(None).is_none()).map(|lock| Arc::clone(&lock.text))
            }
        };
        let on_disk = match on_disk {
            None if mode != LockMode::Frozen => lock_under_another_name(context, project, overrides)?,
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
        let pending_lock_with = |environment: LockedEnvironment, reason: String, file_needs| PendingLock {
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
        }
        self.warn_about_flags(old.as_ref(), &input);

        let mut catalog = context.catalog()?;
        if problems.is_empty()
            && let Some(old) = &old
        {
            catalog.add_versioned_add_ons_of(old);
        }
        let (resolution, split_offer) = self.resolve(catalog, old.as_ref(), &input, image_glibc)?;
        let environment = LockedEnvironment {
            name: project.environment_name.clone(),
            cuda: resolution.cuda,
            compatibility: resolution.compatibility,
            request: input.request,
            probed: input.probed,
            targets: input.targets,
            packages: resolution.packages.into_iter().sorted().collect(),
        };
        Ok(PendingLock { split_offer, ..pending_lock_with(environment, resolution.reason, input.file_needs) })
    }

    /// A flag may drop more than was meant, or may last for only this run.
    fn warn_about_flags(self, old: Option<&LockedEnvironment>, input: &LockInput) {
        let Self { context, project, overrides, .. } = self;
        if let Some(old) = old {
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
    }

    /// Also returns a warning if the targets would do better with a release each.
    fn resolve(
        self,
        catalog: Catalog,
        old: Option<&LockedEnvironment>,
        input: &LockInput,
        image_glibc: Option<ImageGlibc<'_>>,
    ) -> Result<(Resolution, Option<String>)> {
        let Self { context, project, overrides, mode } = self;
        // Only the resolver sees the image's glibc. The lock records the targets as they really are.
        let mut resolver_targets = input.targets.clone();
        let works_on_hosts = old.is_some_and(|old| old.glibc_beyond_targets().is_none());
        if !works_on_hosts && let Some(image_glibc) = image_glibc {
            for target in &mut resolver_targets {
                target.glibc = image_glibc(target.arch)?.unwrap_or_else(|| target.glibc.clone());
            }
        }
        let old_to_keep = old.filter(|_| mode != LockMode::Upgrade);
        let release_to_keep = old_to_keep.and_then(|old| old.release_to_keep(&input.request));
        let offer = SplitOffer { context, project, overrides, input };
        let mut resolution = resolve::resolve(&catalog, &input.request, &resolver_targets, release_to_keep)
            .map_err(|error| say_where_cuda_was_set(error, &catalog, &input.request, project, overrides))
            .map_err(|error| point_to_config(error, project))
            .map_err(|error| offer.add_to(error, &catalog))?;
        let split_offer = if resolution.compatibility == Compatibility::Minor { offer.warning(&catalog) } else { None };
        if let Some(old) = old_to_keep {
            keep_add_on_versions(&mut resolution, old, catalog, &input.request, &resolver_targets);
            keep_format_1(&mut resolution.packages, old, &input.request);
        }
        Ok((resolution, split_offer))
    }
}
