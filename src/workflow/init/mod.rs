//! Writing a first `cudapin.yaml`, from the flags and any existing lock.

mod names;
mod template;

use std::path::{Path, PathBuf};

use itertools::Itertools;

use template::{Settings, TargetEntry, Template};

use super::pending_lock::PendingLock;
use super::{Context, LockMode};
use crate::catalog::preset;
use crate::disk;
use crate::error::{Error, ErrorKind, Result};
use crate::model::{EnvironmentName, LockedEnvironment, Target};
use crate::project::{CONFIG_FILE, Config, LOCK_FILE, Overrides, Project, SettingSources, without_assumptions};
use crate::resolve::{self, Group};

pub struct Options {
    pub overrides: Overrides,
    /// Replace an existing file.
    pub force: bool,
    /// Give each target its best release, in an environment that it shares with the targets that agree.
    pub split: bool,
}

pub struct Outcome {
    pub file: PathBuf,
    /// What `split` made.
    pub environments: Vec<(EnvironmentName, Group)>,
}

pub fn init(context: &Context, options: &Options) -> Result<Outcome> {
    let process = &context.process;
    let project = Project::new(context.given.project.clone().unwrap_or_else(|| process.cwd.clone()), None);
    let file = project.root.join(CONFIG_FILE);
    if file.symlink_metadata().is_ok() && !options.force {
        return split_existing(context, project, options);
    }
    // `cudapin.yaml` takes precedence over the lock, so it starts with the lock's settings or they would be lost.
    let lock = project.read_whole_lock()?;
    let locked: Vec<&LockedEnvironment> = lock.iter().flat_map(|lock| lock.environments()).collect();
    let all_targets = || locked.iter().flat_map(|locked| locked.targets.clone()).collect();
    let merged = locked.first().map(|&first| LockedEnvironment { targets: all_targets(), ..first.clone() });
    let sources =
        |locked| SettingSources { process, overrides: &options.overrides, project: &project, locked, upgrade: false };

    // A lock doesn't record where a local base is.
    let base = lock.as_ref().and_then(|lock| lock.entries[0].file.image.as_ref()).map(|pin| pin.base.clone());
    let mut template = Template {
        defaults: Settings::default(),
        environments: Vec::new(),
        prefix: context.given.prefix.as_deref().map(|path| from_project(&sources(None), path)),
        base: base.filter(|base| base.starts_with("docker://")),
    };
    let mut environments = Vec::new();
    if options.split {
        if !locked.iter().map(|locked| &locked.request).all_equal() {
            return Err(Error::usage(
                "the lock's environments hold different things, and --split would keep only the first's",
            )
            .hint("Run `cudapin init` without --split, which writes them all, and edit their targets."));
        }
        template.defaults = request_settings(&sources(merged.as_ref()))?;
        environments = split(context, &sources(merged.as_ref()))?;
        template.environments = target_settings(&environments);
    } else if locked.iter().any(|locked| locked.name.is_some()) && !options.overrides.changes_targets() {
        for &locked in &locked {
            let own = settings(&sources(Some(locked)))?;
            template.environments.extend(locked.name.clone().map(|name| (name, own)));
        }
    } else {
        template.defaults = settings(&sources(merged.as_ref()))?;
    }
    fs_err::create_dir_all(&project.root)?;
    disk::replace(&file, template.render())?;
    apply_kept_releases(context, &project.root, &mut environments)?;
    Ok(Outcome { file, environments })
}

/// The one change that `init` makes to an existing file is to add environments, which keeps everything else in it.
fn split_existing(context: &Context, project: Project, options: &Options) -> Result<Outcome> {
    let (process, overrides) = (&context.process, &options.overrides);
    let file = project.root.join(CONFIG_FILE);
    let refuse = |problem: &str| {
        let error = Error::new(ErrorKind::WouldOverwrite, format!("{} already {problem}", process.show(&file)));
        Err(error.hint("Edit it, or replace it with --force."))
    };
    if !options.split || overrides.changes_request() {
        return refuse("exists");
    }
    let project = Project::new(project.root, Some(Config::read(&file)?));
    if !project.environment_names().is_empty() {
        return refuse("has environments");
    }
    let locked = project.locked_environment()?;
    let sources = SettingSources { process, overrides, project: &project, locked: locked.as_ref(), upgrade: false };
    let mut environments = split(context, &sources)?;
    let section = template::environments_section(&target_settings(&environments));
    disk::replace(&file, project.add_environments_to_config(process, &section)?.new)?;
    apply_kept_releases(context, &project.root, &mut environments)?;
    Ok(Outcome { file, environments })
}

fn split(context: &Context, sources: &SettingSources<'_>) -> Result<Vec<(EnvironmentName, Group)>> {
    let input = sources.lock_input()?;
    if !input.targets.iter().any(Target::has_driver) {
        return Err(Error::new(ErrorKind::NoDriver, "--split needs the machines, and nothing describes their drivers")
            .hint("Run `cudapin probe --slurm PARTITION`, with a --slurm for each, and add `--target cluster.yaml`."));
    }
    let groups = resolve::split(&context.catalog()?, &input.request, &input.targets)?;
    Ok(names::name_groups(&groups).into_iter().zip(groups).collect())
}

/// Locking keeps an existing lock's release for as long as it fits, so `install` may not take a group's newest.
fn apply_kept_releases(context: &Context, root: &Path, environments: &mut [(EnvironmentName, Group)]) -> Result<()> {
    if environments.is_empty() || !root.join(LOCK_FILE).exists() {
        return Ok(());
    }
    let whole = Project::new(root.to_owned(), Some(Config::read(&root.join(CONFIG_FILE))?));
    for (name, group) in environments {
        let project = whole.environment(name);
        let silent = context.silenced().with_project(project.clone());
        // `install` reports any error.
        let Ok(pending) = PendingLock::update(&silent, &project, &Overrides::default(), LockMode::AsNeeded) else {
            continue;
        };
        let LockedEnvironment { cuda, compatibility, .. } = *pending.environment();
        if cuda != group.cuda {
            let upgrade = context.process.advise("install --upgrade");
            context
                .reporter()
                .note(format_args!("{name} keeps the lock's CUDA {cuda}. `{upgrade}` takes {}.", group.cuda));
            (group.cuda, group.compatibility) = (cuda, compatibility);
        }
    }
    Ok(())
}

/// The targets are written out, because one file may hold those of several environments.
fn target_settings(environments: &[(EnvironmentName, Group)]) -> Vec<(EnvironmentName, Settings)> {
    let own = |group: &Group| Settings {
        targets: group.targets.iter().map(without_assumptions).map(TargetEntry::Inline).collect(),
        ..Settings::default()
    };
    environments.iter().map(|(name, group)| (name.clone(), own(group))).collect()
}

fn settings(sources: &SettingSources<'_>) -> Result<Settings> {
    let without_targets = request_settings(sources)?;
    let readings = sources.stated_readings()?;
    let target = &sources.overrides.target;
    // Standard input or a pipe won't be there when `cudapin.yaml` is read.
    let is_saved = |path: &PathBuf| sources.process.absolute(path).is_file() && !path.starts_with("/dev");
    let targets = if target.is_empty() || !target.iter().all(is_saved) || sources.overrides.sets_target_fields() {
        readings.into_iter().map(TargetEntry::Inline).collect()
    } else {
        target.iter().map(|path| TargetEntry::File(from_project(sources, path))).collect()
    };
    Ok(Settings { targets, ..without_targets })
}

/// With no targets.
fn request_settings(sources: &SettingSources<'_>) -> Result<Settings> {
    let (request, _) = sources.request()?;
    let preset_or_path = |text: &String| {
        let is_path = preset(text).is_none() && sources.process.absolute(Path::new(text)).exists();
        if is_path { from_project(sources, Path::new(text)) } else { text.clone() }
    };
    let consumers = match &sources.overrides.consumers[..] {
        [] => request.consumers.iter().map(|consumer| consumer.location().to_owned()).collect(),
        given => given.iter().map(preset_or_path).collect(),
    };
    Ok(Settings { request, consumers, targets: Vec::new() })
}

fn from_project(sources: &SettingSources<'_>, path: &Path) -> String {
    let path = sources.process.absolute(path);
    let relative = path.strip_prefix(&sources.project.root).unwrap_or(&path);
    if relative.as_os_str().is_empty() { ".".to_owned() } else { relative.display().to_string() }
}
