//! Bringing the lock up to date in memory. Each use case writes it at the moment that its own work succeeds.

use itertools::Itertools;
use serde::Serialize;

use super::lock_check::CheckedLock;
use super::{Context, meanwhile, replaced_lists};
use crate::catalog::Catalog;
use crate::disk::{self, Replacement};
use crate::error::{Error, ErrorKind, Result};
use crate::inspect::FileNeed;
use crate::model::{
    Arch, Changes, Compatibility, Consumer, Kind, LockedEnvironment, Package, PackageSet, ReleaseVersion, Request,
    Target, Version, format_1,
};
use crate::project::{
    Advice, CONFIG_FILE, Config, EditedConfig, LockFile, Overrides, Project, SavedLock, SettingSources,
};
use crate::resolve::{self, Resolution};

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

/// The lock as it should be, which may not have been written yet.
pub struct PendingLock {
    pub file: LockFile,
    /// Why this release was chosen.
    pub reason: String,
    /// Whether it differs from the file on disk.
    pub changed: bool,
    /// What `add` or `remove` makes of `cudapin.yaml`. It's written together with the lock.
    pub config: Option<EditedConfig>,
    changes: Changes,
    file_needs: Vec<FileNeed>,
    advice: Advice,
    /// The file's text when it was read.
    text_on_disk: Option<String>,
}

/// The part of an outcome that describes the lock.
#[derive(Serialize)]
pub struct LockSummary {
    pub cuda: ReleaseVersion,
    pub compatibility: Compatibility,
    pub reason: String,
    pub changed: bool,
    pub changes: Changes,
    pub targets: Vec<Target>,
    pub packages: Vec<Package>,
    /// What each file under a `--for` path needs.
    #[serde(rename = "for")]
    pub file_needs: Vec<FileNeed>,
    /// The Python environments and files of pins under `for`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub python: Vec<Consumer>,
    /// The archives to download, for each architecture.
    #[serde(skip)]
    pub package_sets: Vec<PackageSet>,
    #[serde(skip)]
    pub warnings: Vec<String>,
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
        if pending.changed {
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
        let checked = on_disk.as_ref().map(|saved| CheckedLock::new(context, project, saved, image_glibc.is_some()));
        if mode == LockMode::Frozen {
            checked.as_ref().ok_or_else(|| project.no_lock(&context.process))?.require_sound()?;
        }
        let (old, problems) = checked.map_or((None, Vec::new()), |lock| (Some(lock.environment), lock.problems));
        let (image, text_on_disk) = on_disk.map_or((None, None), |saved| (saved.file.image, Some(saved.text)));
        let upgrade = mode == LockMode::Upgrade;
        let input = SettingSources { process: &context.process, overrides, project, locked: old.as_ref(), upgrade }
            .lock_input()?;
        let config = project.edit_config(&context.process, &overrides.edit)?;
        let pending_lock_with = |environment: LockedEnvironment, reason: String, file_needs| Self {
            changed: old.as_ref() != Some(&environment),
            changes: Changes::between(
                old.as_ref().map(|old| (old.cuda, &old.packages[..])),
                (environment.cuda, &environment.packages),
            ),
            advice: project.advice(&context.process, Some(&environment)),
            file: LockFile { environment, image },
            reason,
            config,
            file_needs,
            text_on_disk,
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
        let mut resolution = resolve::resolve(&catalog, &input.request, &resolver_targets, release_to_keep)
            .map_err(|error| say_where_cuda_was_set(error, &catalog, &input.request, project, overrides))
            .map_err(|error| point_to_config(error, project))?;
        if !upgrade && let Some(old) = &old {
            keep_add_on_versions(&mut resolution, old, catalog, &input.request, &resolver_targets);
            keep_format_1(&mut resolution.packages, old, &input.request);
        }
        let environment = LockedEnvironment {
            cuda: resolution.cuda,
            compatibility: resolution.compatibility,
            request: input.request,
            probed: input.probed,
            targets: input.targets,
            packages: resolution.packages.into_iter().sorted().collect(),
        };
        Ok(pending_lock_with(environment, resolution.reason, input.file_needs))
    }

    pub fn environment(&self) -> &LockedEnvironment {
        &self.file.environment
    }

    /// Fails early for a change that must not be written.
    pub fn check_may_write(&self, context: &Context, project: &Project) -> Result<()> {
        if self.changed || self.config.is_some() {
            project.check_lock_may_change(&context.process)?;
            self.file.check_size()?;
        }
        Ok(())
    }

    /// Writes `cudapin.yaml` and the lock, whichever have changed, to temporary files for the caller to commit. `None` if
    /// neither has. The commit fails if someone else has changed one since it was read.
    pub fn prepare(&self, project: &Project) -> Result<Option<Replacement>> {
        // `cudapin.yaml` goes first. After a kill between the two, the next install then finishes the change.
        Ok(self.prepare_config()?.into_iter().chain(self.prepare_lock(project)?).reduce(Replacement::and))
    }

    fn prepare_config(&self) -> Result<Option<Replacement>> {
        let Some(config) = self.config.clone() else { return Ok(None) };
        let replacement = Replacement::prepare(&config.path, &config.new)?;
        let check = move || meanwhile::check_config(&config);
        check()?;
        Ok(Some(replacement.only_if(check)))
    }

    fn prepare_lock(&self, project: &Project) -> Result<Option<Replacement>> {
        if !self.changed {
            return Ok(None);
        }
        let (path, read, new) = (project.lock_path(), self.text_on_disk.clone(), self.file.to_yaml());
        let replacement = Replacement::prepare(&path, &new)?;
        let check = move || meanwhile::check_lock_text(&path, read.as_deref(), &new);
        // Checking now too spares the caller the work that comes before the commit.
        check()?;
        Ok(Some(replacement.only_if(check)))
    }

    pub fn save(&self, project: &Project) -> Result<()> {
        let replacement = self.prepare(project)?;
        Ok(disk::uninterrupted(|| replacement.map_or(Ok(()), Replacement::commit))?)
    }

    pub fn summary(&self) -> LockSummary {
        let locked = self.environment();
        LockSummary {
            cuda: locked.cuda,
            compatibility: locked.compatibility,
            reason: self.reason.clone(),
            changed: self.changed,
            changes: self.changes.clone(),
            targets: locked.targets.clone(),
            packages: locked.packages.clone(),
            file_needs: self.file_needs.clone(),
            python: locked.request.python_consumers().map(|(consumer, _)| consumer.clone()).collect(),
            package_sets: locked.architectures().into_iter().map(|arch| locked.package_set(arch)).collect(),
            warnings: warnings(locked, &self.advice),
        }
    }
}

/// An unrelated change must not upgrade cuDNN or NCCL. Like the release, they are kept for as long as they fit.
fn keep_add_on_versions(
    resolution: &mut Resolution,
    old: &LockedEnvironment,
    catalog: Catalog,
    request: &Request,
    targets: &[Target],
) {
    let add_ons = old.packages.iter().filter(|package| package.component.kind() == Kind::AddOn);
    let still_wanted =
        add_ons.filter(|package| request.accepts(package.component, &package.version)).cloned().collect_vec();
    if !still_wanted.is_empty()
        && resolution.cuda == old.cuda
        && request.source == old.request.source
        && let Ok(kept) =
            resolve::resolve(&catalog.limited_to_add_ons_of(&still_wanted), request, targets, Some(old.cuda))
        && (kept.cuda, kept.compatibility) == (resolution.cuda, resolution.compatibility)
    {
        resolution.packages = kept.packages;
    }
}

/// `headers` and `nvcc` now bring parts that 0.1.0 doesn't know. A lock that has done without them gets them only with
/// `--upgrade`, so that an unrelated change doesn't make it unreadable to a colleague's older cudapin.
fn keep_format_1(packages: &mut Vec<Package>, old: &LockedEnvironment, request: &Request) {
    let done_without = old.request.optional_components(old.cuda);
    let mut newer = packages.iter().map(|package| package.component).filter(|it| !format_1::knows_component(*it));
    if format_1::can_read(old) && format_1::can_parse_request(request) && newer.all(|it| done_without.contains(&it)) {
        packages.retain(|package| format_1::knows_component(package.component));
    }
}

fn outdated(context: &Context, project: &Project, overrides: &Overrides, changes: &[String]) -> Error {
    let hint = match project.config {
        _ if !overrides.edit.is_empty() => "Changing the components changes the lock, so leave out --locked.",
        Some(_) => "Run `cudapin lock`, with the same flags. To keep what the lock has, put it in cudapin.yaml.",
        None => "Run `cudapin lock`, with the same flags.",
    };
    Error::new(
        ErrorKind::LockOutdated,
        format!("{} is out of date:\n  {}", project.lock_name(&context.process), changes.join("\n  ")),
    )
    .hint(hint)
}

/// Adds to a resolver's error whether the `cuda` range came from a flag, `cudapin.yaml` or the old lock.
fn say_where_cuda_was_set(
    error: Error,
    catalog: &Catalog,
    request: &Request,
    project: &Project,
    overrides: &Overrides,
) -> Error {
    let Some(range) = &request.cuda else { return error };
    let matches_no_release = !catalog.releases().iter().any(|release| range.contains(release.cuda));
    match (&overrides.cuda, &project.config) {
        (Some(_), _) if matches_no_release => error.at("--cuda"),
        (None, Some(config)) if matches_no_release => {
            error.at(format_args!("{}:{}", project.root.join(CONFIG_FILE).display(), config.cuda_line))
        }
        (None, None) => error.hint("The lock remembers the last --cuda. To take any release, pass --cuda '>=11'."),
        _ => error,
    }
}

/// The settings that caused the error may come from a project that the user didn't mean to use.
fn name_project_above(error: Error, project: &Project) -> Error {
    if !project.is_found_above {
        return error;
    }
    let lock = project.lock_path();
    error.hint(format!("The lock in use is {}. For a separate one in this folder, add `--project .`", lock.display()))
}

/// Whether a flag replaces something that the next run will take from `cudapin.yaml` again.
fn is_overridden(config: &Config, overrides: &Overrides) -> bool {
    overrides.changes_request() || (config.targets.is_some() && overrides.changes_targets())
}

/// The resolver's hints name flags, and a project with `cudapin.yaml` forgets a flag after one run.
fn point_to_config(error: Error, project: &Project) -> Error {
    if project.config.is_none() || error.kind != ErrorKind::NothingFits {
        return error;
    }
    error.hint(format!("A flag overrides {CONFIG_FILE} for one run. To keep such a change, make it in that file."))
}

fn warnings(locked: &LockedEnvironment, advice: &Advice) -> Vec<String> {
    let LockedEnvironment { cuda, compatibility, request, targets, packages, .. } = locked;
    let mut warnings = resolve::warnings(*cuda, *compatibility, request, targets, packages);
    let header_clash = resolve::header_clash(*cuda, targets, packages);
    warnings.extend(header_clash.map(|problem| format!("{problem}. {}.", advice.add_gcc())));
    for problem in resolve::soundness::newly_known_problems(locked) {
        warnings.push(format!(
            "The lock predates a limit that cudapin now knows: {problem}. Run `cudapin lock --upgrade`."
        ));
    }
    if let Some(glibc) = locked.glibc_beyond_targets() {
        warnings.push(format!(
            "CUDA {cuda} needs glibc {glibc}, which is newer than a target's, so there it runs only in an image."
        ));
    }
    warnings
}
