//! Which project, lock and prefix apply here, what they hold, and whether they are current and fit this machine.
//!
//! It writes nothing and uses no network. A problem is part of the result, and doesn't fail the command.

mod environments;
mod lock;
mod machine;
mod prefix;

use std::path::PathBuf;

use itertools::Itertools;
use serde::Serialize;

pub use environments::{EnvironmentStatus, Environments, NodeStatus};
pub use lock::{LockState, LockStatus};
pub use machine::MachineStatus;
pub use prefix::{PrefixOrigin, PrefixState, PrefixStatus};

use super::lock_check::CheckedLock;
use super::python_environments::PythonEnvironments;
use super::{Context, lossy_path};
use crate::error::{ErrorKind, Result};
use crate::model::{Arch, Component, Package, Source, Version};

#[derive(Serialize)]
pub struct Outcome {
    /// The lock and the prefix are both current. A login node needn't fit them, so the machine has its own answer.
    pub current: bool,
    #[serde(serialize_with = "lossy_path")]
    pub project: PathBuf,
    /// Whether the project has a `cudapin.yaml`.
    pub config: bool,
    pub lock: LockStatus,
    pub prefix: PrefixStatus,
    pub machine: MachineStatus,
    /// What to do next, in order.
    pub hints: Vec<String>,
    /// For a project with named environments. `lock`, `prefix` and `machine` are then for this machine's, or the first.
    #[serde(flatten)]
    pub environments: Option<Environments>,
}

/// One component of a lock or a prefix.
#[derive(Clone, PartialEq, Eq, Hash, Serialize)]
pub struct HeldComponent {
    pub component: Component,
    pub version: Version,
    pub source: Source,
    pub arch: Arch,
}

fn components_of(packages: &[Package]) -> Vec<HeldComponent> {
    let held = packages.iter().flat_map(|package @ Package { version, source, arch, .. }| {
        package.components().map(|component| HeldComponent {
            component,
            version: version.clone(),
            source: *source,
            arch: *arch,
        })
    });
    held.unique().collect()
}

pub fn status(context: &Context) -> Result<Outcome> {
    let whole = context.whole_project()?;
    let (here, problem) = context.here_or_first(&whole, &[])?;
    let mut outcome = status_of_one(&here)?;
    if whole.environment_names().is_empty() {
        return Ok(outcome);
    }
    let environments = Environments::new(context, &whole, here.environment_name().filter(|_| problem.is_none()))?;
    outcome.current = environments.are_current();
    if let Some(problem) = problem.filter(|_| outcome.lock.state != LockState::Missing) {
        outcome.machine.fits = (problem.kind == ErrorKind::NothingFits).then_some(false);
        outcome.machine.reason = problem.message;
        outcome.machine.fix = Some(problem.hints.join(" "));
    }
    if outcome.prefix.state != PrefixState::Foreign {
        let install = (!outcome.current).then(|| format!("Run `{}`.", context.advise("install")));
        outcome.hints = install.into_iter().chain(outcome.machine.fix.clone()).collect();
    }
    Ok(Outcome { environments: Some(environments), ..outcome })
}

fn status_of_one(context: &Context) -> Result<Outcome> {
    let project = context.project()?;
    let checked = CheckedLock::read(context, &project)?;
    let locked = checked.as_ref().map(|checked| &checked.environment);
    let folder = context.prefix(&project);
    let installed = folder.installed()?;

    let lock = LockStatus::new(context, &project, checked.as_ref());
    let prefix = PrefixStatus::new(context, &project, &folder, installed.as_ref(), locked)?;
    let advice = project.advice(&context.process, locked);
    // With a site's toolkit as the prefix, the lock's release isn't what would run here.
    let would_run = if prefix.state == PrefixState::Foreign { None } else { locked };
    let machine = MachineStatus::new(&context.process, installed.as_ref(), would_run, &advice)?;

    if let Some(locked) = locked {
        let python = PythonEnvironments::look(context, &project, &folder, locked);
        let absent = python.require_present().err();
        let absent = absent.map(|error| format!("Programs won't start: {}. {}", error.message, error.hints.join(" ")));
        context.reporter().warn_all(absent.into_iter().chain(python.pin_warnings()));
    }

    let advise = |command: &str| context.process.advise(command);
    let next_step = match (lock.state, prefix.state) {
        (LockState::Unknown, _) => Some(format!("`{}` says how to fix the settings.", advise("lock --check"))),
        (_, PrefixState::Foreign) => Some(format!("`{}` checks a CUDA that cudapin didn't install.", advise("doctor"))),
        // Installing would replace another project's CUDA with the defaults.
        (LockState::Missing, PrefixState::Unlocked) if !folder.path().starts_with(&project.root) => {
            Some("To compare the prefix with its lock, name its project with --project.".to_owned())
        }
        (LockState::Current, PrefixState::Current) => None,
        _ => Some(format!("Run `{}`.", advise("install"))),
    };
    Ok(Outcome {
        current: (lock.state, prefix.state) == (LockState::Current, PrefixState::Current),
        config: project.config.is_some(),
        project: project.root,
        hints: next_step.into_iter().chain(machine.fix.clone()).collect(),
        lock,
        prefix,
        machine,
        environments: None,
    })
}
