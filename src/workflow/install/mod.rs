//! The main job: lock if needed, fetch and verify the packages, lay out the prefix, and test it.

mod named;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use serde::Serialize;

use super::context::require_installed;
use super::pending_lock::{PendingLock, PendingLocks};
use super::python_environments::{PythonEnvironments, clash_warnings};
use super::test;
use super::{Context, DownloadOptions, LockMode, LockSummary, PerEnvironment, lossy_path, meanwhile};
use crate::activate::{build_path_warning, check_searchable};
use crate::error::{Error, ErrorKind, Result};
use crate::host::{self, compiler};
use crate::model::{Arch, Changes, Component, LockedEnvironment, PackageSet};
use crate::prefix::{InstallCost, Installed, Installer, Prefix};
use crate::project::{Advice, ComponentEdit, Overrides, Project};
use crate::smoke::{GpuStages, Report, StageName, Status, Verdict};
use crate::store::CheckDepth;

pub struct Options {
    pub overrides: Overrides,
    pub mode: LockMode,
    pub downloads: DownloadOptions,
    pub site_caches: Vec<PathBuf>,
    pub dry_run: bool,
    pub test: TestMode,
    pub timeout: Option<Duration>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum TestMode {
    Skip,
    /// Run the stages that this machine can.
    WherePossible,
    RequireGpu,
}

#[derive(Clone, Serialize)]
pub struct Outcome {
    #[serde(flatten)]
    pub lock: LockSummary,
    /// Whether `add` or `remove` edits `cudapin.yaml`.
    pub config_changed: bool,
    #[serde(serialize_with = "lossy_path")]
    pub prefix: PathBuf,
    /// For a named environment with targets of another architecture too, where those libraries are.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub other_prefixes: BTreeMap<Arch, String>,
    /// These differ from the lock's changes when the prefix was behind the lock, as after a `git pull`.
    pub prefix_changes: Changes,
    #[serde(rename = "needs")]
    pub cost: InstallCost,
    pub test: Option<Report>,
    #[serde(skip)]
    pub change: Change,
    /// Set if the test failed. The prefix stays installed, so the outcome is still printed before the command fails.
    #[serde(skip)]
    pub failure: Option<Error>,
}

/// What happened to the prefix.
#[derive(Clone, Copy, PartialEq)]
pub enum Change {
    UpToDate,
    WouldInstall,
    Installed,
}

/// The points at which an install reports to its caller, which also gets the outcome so far.
pub enum Step<'a> {
    Locked,
    /// The prefix must change, and its cost is known.
    Planned,
    /// The lock and the prefix are written, or a dry run has decided what it would write. The test comes after this.
    Written,
    /// The host compiler that nvcc will use.
    FoundCompiler(&'a compiler::Gcc),
    Tested(&'a Report),
}

type OnStep<'a> = &'a mut dyn FnMut(Step<'_>, &Outcome) -> Result<()>;

pub fn install(context: &Context, options: &Options, on_step: OnStep<'_>) -> Result<PerEnvironment<Outcome>> {
    install_with_edit(context, options, |_| Ok(ComponentEdit::default()), on_step)
}

/// `plan_edit` gives what `add` or `remove` changes in the environment that its context has.
pub(super) fn install_with_edit(
    context: &Context,
    options: &Options,
    plan_edit: impl Fn(&Context) -> Result<ComponentEdit>,
    on_step: OnStep<'_>,
) -> Result<PerEnvironment<Outcome>> {
    let whole = context.whole_project()?;
    context.announce(&whole);
    let mut edits = Vec::new();
    for context in context.in_each_environment(&whole)? {
        edits.push((context.environment_name(), plan_edit(&context).map_err(|error| context.name_environment(error))?));
    }
    options.downloads.mirrors.check(&context.process)?;
    let prefix = context.outer_prefix(&whole);
    check_searchable(prefix.path())?;
    if whole.environment_names().is_empty() || prefix.is_toolkit() {
        prefix.check_usable()?;
    }
    let timeout = test::timeout(context, options.timeout)?;

    let mut pending = PendingLocks::update_with(context, &whole, &options.overrides, options.mode, |context| {
        let (_, edit) = edits.iter().find(|(name, _)| *name == context.environment_name()).cloned().unwrap_or_default();
        PendingLock::update(
            context,
            &context.project()?,
            &Overrides { edit, ..options.overrides.clone() },
            options.mode,
        )
    })?;
    pending.config = whole.edit_config(&context.process, &edits, context.named_environment(&whole)?.is_none())?;
    if pending.config.is_some() {
        whole.check_lock_may_change(&context.process)?;
    }
    if whole.environment_names().is_empty() {
        let outcome = install_alone(context, &whole, &pending, options, timeout, on_step)?;
        return Ok(PerEnvironment::new(vec![(None, outcome)]));
    }
    named::install(context, &whole, &pending, options, timeout, on_step)
}

impl Outcome {
    fn new(pending: &PendingLock, prefix: &Prefix, package_set: &PackageSet, earlier: Option<&Installed>) -> Self {
        Self {
            lock: pending.summary(),
            config_changed: false,
            prefix: prefix.path().to_owned(),
            other_prefixes: BTreeMap::new(),
            prefix_changes: package_set.changes_from(earlier.map(|it| &it.manifest.package_set)),
            cost: InstallCost::default(),
            test: None,
            change: Change::UpToDate,
            failure: None,
        }
    }
}

/// For a project with no named environments.
fn install_alone(
    context: &Context,
    project: &Project,
    to_write: &PendingLocks,
    options: &Options,
    timeout: Duration,
    on_step: OnStep<'_>,
) -> Result<Outcome> {
    let prefix = context.prefix(project);
    let prefix_name = context.process.show(prefix.path());
    let (_, pending) = &to_write.each[0];

    let package_set = pending.environment().install_set();
    let earlier = prefix.installed()?;
    let mut outcome = Outcome::new(pending, &prefix, &package_set, earlier.as_ref());
    outcome.config_changed = to_write.config.is_some();
    on_step(Step::Locked, &outcome)?;

    if let Some(earlier) = &earlier {
        check_same_architecture(earlier, pending.environment(), &prefix_name)?;
    }
    if !prefix.is_up_to_date(&package_set)? {
        earlier.as_ref().map_or(Ok(()), |earlier| prefix.check_readable(earlier))?;
        let store = context.store_with_site_caches(&options.site_caches)?;
        let fetcher = context.fetcher(&options.downloads)?;
        let installer = Installer { store: &store, fetcher: &fetcher, depth: CheckDepth::Sizes };
        outcome.cost = installer.cost(&package_set);
        on_step(Step::Planned, &outcome)?;
        if options.dry_run {
            installer.check_available(&package_set.packages)?;
            outcome.change = Change::WouldInstall;
            on_step(Step::Written, &outcome)?;
            return Ok(outcome);
        }
        context.clean_up_on_interrupt();
        // The installer commits the lock, and any edit of cudapin.yaml, together with the prefix.
        let installed_by_us = installer.install(&prefix, &package_set, || {
            meanwhile::check_prefix(&prefix, earlier.as_ref().map(|it| &it.manifest.package_set), &package_set)?;
            if !pending.changed {
                meanwhile::check_locked_packages(project, &package_set)?;
            }
            to_write.prepare()
        })?;
        if installed_by_us {
            outcome.change = Change::Installed;
        }
    }
    // The prefix was already right, or another process installed the same packages first. The lock may still differ.
    if !options.dry_run && outcome.change == Change::UpToDate {
        to_write.save()?;
    }
    on_step(Step::Written, &outcome)?;
    if outcome.change == Change::Installed && earlier.is_none() && !package_set.packages.is_empty() {
        mention_licence(context, &prefix);
    }
    let advice = project.advice(&context.process, Some(pending.environment()));
    let python = (!options.dry_run).then(|| PythonEnvironments::find(context, project, &prefix, pending.environment()));
    check_tools(context, &prefix, pending.environment(), &advice, options, &outcome, on_step)?;
    context.reporter().warn_all(python.iter().flat_map(PythonEnvironments::glibc_warnings));
    context.reporter().warn_all(python.iter().flat_map(PythonEnvironments::unlike_pins));
    context.reporter().warn_all(clash_warnings(context, &prefix, python.as_ref()));
    if let Some(python) = &python
        && let Some(report) = run_test(context, options.test, &prefix, python, &advice, timeout)?
    {
        on_step(Step::Tested(&report), &outcome)?;
        outcome.failure = check_report(context, &report, options.test, &prefix_name).err();
        outcome.test = Some(report);
    }
    Ok(outcome)
}

fn mention_licence(context: &Context, prefix: &Prefix) {
    let name = context.process.show(prefix.path());
    context
        .reporter()
        .note(format_args!("NVIDIA's licence applies to these libraries. Its text is in {name}/licenses."));
}

/// Warns of what on this machine would get in the way of builds and programs.
fn check_tools(
    context: &Context,
    prefix: &Prefix,
    locked: &LockedEnvironment,
    advice: &Advice,
    options: &Options,
    outcome: &Outcome,
    on_step: OnStep<'_>,
) -> Result<()> {
    let (reporter, package_set) = (context.reporter(), locked.install_set());
    reporter.warn_all(build_path_warning(prefix.path(), &package_set));
    let builds = !locked.request.has_nvcc_only_for_frameworks();
    if !options.dry_run && builds && needs_host_gcc(context, &package_set) {
        match compiler::choose(&context.process, prefix.path(), package_set.cuda.series) {
            Ok(choice) => on_step(Step::FoundCompiler(&choice.gcc), outcome)?,
            Err(problem) => reporter.warn(format_args!("Builds will fail here: {problem}. {}.", advice.add_gcc())),
        }
    }
    reporter.warn_all(newer_glibc_warning(locked, &package_set, advice));
    Ok(())
}

/// Nodes of two architectures may share a project, and each would keep replacing the other's libraries.
fn check_same_architecture(earlier: &Installed, locked: &LockedEnvironment, prefix_name: &str) -> Result<()> {
    let (installed, wanted) = (earlier.manifest.package_set.arch(), locked.install_arch());
    if installed == wanted || !locked.architectures().contains(&installed) {
        return Ok(());
    }
    let message = format!("{prefix_name} holds this lock's {installed} libraries, and this machine is {wanted}");
    Err(Error::new(ErrorKind::WrongMachine, message)
        .hint("Give each architecture a prefix of its own: export CUDAPIN_PREFIX=$PWD/.cuda-$(uname -m)"))
}

/// This machine's compiler links to this machine's glibc, and a program then may not start on an older one.
fn newer_glibc_warning(locked: &LockedEnvironment, package_set: &PackageSet, advice: &Advice) -> Option<String> {
    let here = host::glibc();
    let oldest = locked.targets_for(Arch::HOST).map(|target| &target.glibc).min()?;
    let builds = package_set.has(Component::NVCC) && !locked.request.has_nvcc_only_for_frameworks();
    (builds && !package_set.has(Component::GCC) && *oldest < here).then(|| {
        format!(
            "Programs built here may need this machine's glibc {here}, and a target has {oldest}. {} to build for that one. \
             A build folder that exists keeps its compiler, so then start a new one.",
            advice.add(&[Component::GCC])
        )
    })
}

/// Whether the prefix has an nvcc that runs here and will look for a GCC on this machine.
fn needs_host_gcc(context: &Context, package_set: &PackageSet) -> bool {
    package_set.has(Component::NVCC)
        && !package_set.has(Component::GCC)
        && test::prefix::why_cannot_load(package_set).is_none()
        && compiler::non_gcc_choice(&context.process).is_none()
}

/// A login node may be unable to run what its GPU nodes can. That is a failure only when a GPU is required.
fn run_test(
    context: &Context,
    mode: TestMode,
    prefix: &Prefix,
    python: &PythonEnvironments<'_>,
    advice: &Advice,
    timeout: Duration,
) -> Result<Option<Report>> {
    if mode == TestMode::Skip {
        return Ok(None);
    }
    if let Some(absent) = python.first_absent() {
        if mode == TestMode::RequireGpu {
            python.require_present()?;
        } else {
            context.reporter().warn(format_args!("Not tested: the libraries that {absent} supplies aren't here yet."));
            return Ok(None);
        }
    }
    let locked = python.locked;
    let installed = require_installed(&context.process, prefix)?;
    let package_set = &installed.manifest.package_set;
    if let Some(reason) = test::prefix::why_cannot_load(package_set) {
        if mode == TestMode::RequireGpu {
            return Err(Error::new(ErrorKind::WrongMachine, format!("the install can't be tested here: {reason}"))
                .hint(format!("{}.", advice.load_here(package_set))));
        }
        context
            .reporter()
            .warn(format_args!("Not tested: {reason}. Run `{}` on a GPU node.", context.process.advise("test")));
        return Ok(None);
    }
    let machine = host::examine(&context.process)?;
    let fix = advice.add_this_machine();
    let gpu_stages = match test::prefix::why_cannot_run(package_set, Some(locked), &machine.reading) {
        Some(reason) if mode == TestMode::RequireGpu => GpuStages::Fail(format!("{reason}. {fix}.")),
        Some(reason) => {
            context
                .reporter()
                .warn(format_args!("The GPU stages are left out: {reason}. That is fine on a login node. {fix}."));
            GpuStages::Skip("this machine can't run the lock".to_owned())
        }
        None => GpuStages::run_on(&machine),
    };
    test::prefix::run(context, prefix, &installed, Some(python), advice, gpu_stages, timeout).map(Some)
}

/// Fails if the report means that the install failed. Otherwise says what is still untested.
fn check_report(context: &Context, report: &Report, mode: TestMode, prefix_name: &str) -> Result<()> {
    if let Some(error) = test::failed_stage(report) {
        return Err(
            error.hint(format!("{prefix_name} stays installed. `{}` tries again.", context.process.advise("test")))
        );
    }
    context.reporter().warn_all(report.untested_gpus());
    let (driver, ptx) = (report.stage(StageName::Driver), report.stage(StageName::Ptx));
    match report.verdict {
        Verdict::NoGpu if mode == TestMode::RequireGpu => {
            return Err(Error::new(ErrorKind::NoGpu, format!("--require-gpu is set, but {}", driver.detail)));
        }
        Verdict::NoGpu => context
            .reporter()
            .note(format_args!("To finish the test, run `{}` on a GPU node.", context.process.advise("test"))),
        Verdict::Passed if ptx.status == Status::NotRun => {
            context.reporter().warn(format_args!("The ptx stage wasn't run: {}.", ptx.detail));
        }
        _ => {}
    }
    Ok(())
}
