//! Installing named environments: a prefix for each of them and each of its architectures, all from one store.
//!
//! Several prefixes can't change in one step. So everything is downloaded first, then the lock is written, and then each
//! prefix is published. A failed download changes nothing. After a kill each prefix is whole, old or new, or is absent.

use std::time::Duration;

use itertools::Itertools;

use super::{Change, OnStep, Options, Outcome, Step, TestMode, check_report, check_tools, mention_licence, run_test};
use crate::error::{Error, ErrorKind, Result};
use crate::host;
use crate::model::{LockedEnvironment, PackageSet};
use crate::prefix::{Installer, Prefix, State};
use crate::project::Project;
use crate::smoke::{GpuStages, Verdict};
use crate::store::CheckDepth;
use crate::workflow::context::require_installed;
use crate::workflow::pending_lock::PendingLocks;
use crate::workflow::python_environments::{PythonEnvironments, clash_warnings};
use crate::workflow::{Context, PerEnvironment, meanwhile, test};

/// One prefix to install.
struct Job<'a> {
    context: &'a Context,
    project: &'a Project,
    locked: &'a LockedEnvironment,
    prefix: Prefix,
    package_set: PackageSet,
    earlier: Option<PackageSet>,
    is_up_to_date: bool,
    outcome: Outcome,
    /// Found once the prefix is installed.
    python: Option<PythonEnvironments<'a>>,
}

pub(super) fn install(
    context: &Context,
    whole: &Project,
    pending: &PendingLocks,
    options: &Options,
    timeout: Duration,
    on_step: OnStep<'_>,
) -> Result<PerEnvironment<Outcome>> {
    let projects: Vec<Project> = pending.each.iter().map(|(context, _)| context.project()).try_collect()?;
    let mut jobs = plan(pending, &projects)?;
    if jobs.iter().all(|job| job.is_up_to_date) {
        jobs.iter().filter(|job| job.is_main()).try_for_each(|job| on_step(Step::Locked, &job.outcome))?;
        if !options.dry_run {
            pending.save()?;
        }
        jobs.iter().try_for_each(|job| on_step(Step::Written, &job.outcome))?;
    } else {
        fetch_and_publish(context, pending, &mut jobs, options, on_step)?;
    }
    if let Some(job) =
        jobs.iter().find(|job| job.outcome.change == Change::Installed && !job.package_set.packages.is_empty())
        && jobs.iter().all(|job| job.earlier.is_none())
    {
        mention_licence(context, &job.prefix);
    }
    let covers_all = context.named_environment(whole)?.is_none();
    if covers_all && (pending.changed() || jobs.iter().any(|job| !job.is_up_to_date)) {
        mention_unused_prefixes(context, whole, &jobs);
    }

    let (mut jobs, others): (Vec<_>, Vec<_>) = jobs.into_iter().partition(Job::is_main);
    for job in &mut jobs {
        for other in others.iter().filter(|other| other.locked.name == job.locked.name) {
            job.outcome.other_prefixes.insert(other.package_set.arch(), other.prefix.path().display().to_string());
        }
        let advice = job.project.advice(&job.context.process, Some(job.locked));
        check_tools(job.context, &job.prefix, job.locked, &advice, options, &job.outcome, on_step)?;
        job.python =
            (!options.dry_run).then(|| PythonEnvironments::find(job.context, job.project, &job.prefix, job.locked));
        context.reporter().warn_all(job.python.iter().flat_map(PythonEnvironments::glibc_warnings));
    }
    // With several, `run` warns about the one that it takes.
    if let [job] = &jobs[..] {
        context.reporter().warn_all(job.python.iter().flat_map(PythonEnvironments::unlike_pins));
        context.reporter().warn_all(clash_warnings(job.context, &job.prefix, job.python.as_ref()));
    }
    if !options.dry_run && options.test != TestMode::Skip {
        test_each(context, &mut jobs, options.test, timeout, on_step)?;
    }
    let mut outcomes =
        PerEnvironment::new(jobs.into_iter().map(|job| (job.locked.name.clone(), job.outcome)).collect());
    outcomes.main.lock.changed = pending.changed();
    outcomes.main.failure = outcomes.environments.values().find_map(|outcome| outcome.failure.clone());
    Ok(outcomes)
}

impl Job<'_> {
    /// Whether this is the prefix that commands on this machine use for its environment.
    fn is_main(&self) -> bool {
        self.package_set.arch() == self.locked.install_arch()
    }
}

fn plan<'a>(pending: &'a PendingLocks, projects: &'a [Project]) -> Result<Vec<Job<'a>>> {
    let mut jobs = Vec::new();
    for ((context, lock), project) in pending.each.iter().zip(projects) {
        let locked = lock.environment();
        for arch in std::iter::once(locked.install_arch()).chain(locked.other_prefix_architectures()) {
            let (prefix, package_set) = (context.prefix_for(project, arch), locked.package_set(arch));
            prefix.check_usable()?;
            let earlier = prefix.installed()?;
            let is_up_to_date = prefix.is_up_to_date(&package_set)?;
            if !is_up_to_date && let Some(earlier) = &earlier {
                prefix.check_readable(earlier)?;
            }
            let mut outcome = Outcome::new(lock, &prefix, &package_set, earlier.as_ref());
            outcome.config_changed = pending.config.is_some();
            let earlier = earlier.map(|installed| installed.manifest.package_set);
            jobs.push(Job {
                context,
                project,
                locked,
                prefix,
                package_set,
                earlier,
                is_up_to_date,
                outcome,
                python: None,
            });
        }
    }
    Ok(jobs)
}

fn fetch_and_publish(
    context: &Context,
    pending: &PendingLocks,
    jobs: &mut [Job<'_>],
    options: &Options,
    on_step: OnStep<'_>,
) -> Result<()> {
    let store = context.store_with_site_caches(&options.site_caches)?;
    let fetcher = context.fetcher(&options.downloads)?;
    let installer = Installer { store: &store, fetcher: &fetcher, depth: CheckDepth::Sizes };
    let mut packages = Vec::new();
    for job in jobs.iter_mut() {
        if job.is_main() {
            on_step(Step::Locked, &job.outcome)?;
        }
        if !job.is_up_to_date {
            // What an earlier environment downloads is there for this one too.
            let own = job.package_set.packages.iter().filter(|it| !packages.contains(*it)).cloned().collect_vec();
            job.outcome.cost = installer.cost(&job.package_set);
            job.outcome.cost.download_bytes = installer.download_bytes(&own);
            packages.extend(own);
            on_step(Step::Planned, &job.outcome)?;
        }
    }
    if options.dry_run {
        installer.check_available(&packages)?;
        for job in jobs {
            job.outcome.change = if job.is_up_to_date { Change::UpToDate } else { Change::WouldInstall };
            on_step(Step::Written, &job.outcome)?;
        }
        return Ok(());
    }
    context.clean_up_on_interrupt();
    let _claim = store.claim(&packages);
    let no_prefix = None;
    installer.fetch_entries(&packages, no_prefix)?;
    pending.save()?;
    for job in jobs {
        let check = || {
            meanwhile::check_prefix(&job.prefix, job.earlier.as_ref(), &job.package_set)?;
            meanwhile::check_locked_packages(job.project, &job.package_set).map(|()| None)
        };
        let name = |error| job.context.name_environment(error);
        if !job.is_up_to_date && installer.install(&job.prefix, &job.package_set, check).map_err(name)? {
            job.outcome.change = Change::Installed;
        }
        on_step(Step::Written, &job.outcome)?;
    }
    Ok(())
}

/// They are left in place, because a running job or a program's rpath may still use them.
fn mention_unused_prefixes(context: &Context, whole: &Project, jobs: &[Job<'_>]) {
    let outer = context.outer_prefix(whole);
    let is_used = |prefix: &Prefix| jobs.iter().any(|job| job.prefix.path() == prefix.path());
    for prefix in outer.environment_prefixes().filter(|prefix| !is_used(prefix)) {
        let name = context.process.show(prefix.path());
        context.reporter().note(format_args!("No environment uses {name} now. You can delete it."));
    }
    if outer.state() == State::Ours && jobs.iter().all(|job| job.earlier.is_none()) {
        let name = context.process.show(outer.path());
        context.reporter().note(format_args!(
            "{name}/lib is from before the project had environments, and is no longer updated. Run `cudapin env` or `cudapin rpath` again for whatever uses it."
        ));
    }
}

/// Most environments are for other nodes, so one that this machine can't run is no cause for a warning.
fn test_each(
    context: &Context,
    jobs: &mut [Job<'_>],
    mode: TestMode,
    timeout: Duration,
    on_step: OnStep<'_>,
) -> Result<()> {
    let machine = if jobs.len() > 1 { Some(host::examine(&context.process)?) } else { None };
    let mut untested = Vec::new();
    for job in jobs.iter_mut() {
        let Job { context, project, locked, prefix, package_set, outcome, python: Some(python), .. } = job else {
            continue;
        };
        let advice = project.advice(&context.process, Some(locked));
        let report = match &machine {
            None => run_test(context, mode, prefix, python, &advice, timeout)?,
            Some(_) if test::prefix::why_cannot_load(package_set).is_some() || python.first_absent().is_some() => None,
            Some(machine) => {
                let gpu_stages = match test::prefix::why_cannot_run(package_set, Some(locked), &machine.reading) {
                    Some(_) => GpuStages::Skip("this environment is for other machines".to_owned()),
                    None => GpuStages::run_on(machine),
                };
                let installed = require_installed(&context.process, prefix)?;
                Some(test::prefix::run(context, prefix, &installed, Some(python), &advice, gpu_stages, timeout)?)
            }
        };
        report.iter().try_for_each(|report| on_step(Step::Tested(report), outcome))?;
        match &report {
            Some(report) if machine.is_none() || report.verdict != Verdict::NoGpu => {
                let checked = check_report(context, report, mode, &context.process.show(prefix.path()));
                outcome.failure = checked.err().map(|error| context.name_environment(error));
            }
            _ => untested.extend(locked.name.clone()),
        }
        outcome.test = report;
    }
    if machine.is_none() || untested.is_empty() {
        return Ok(());
    }
    let (names, test) = (untested.iter().join(" or "), context.process.advise("test"));
    if mode == TestMode::RequireGpu && untested.len() == jobs.len() {
        let error = Error::new(ErrorKind::NoGpu, format!("--require-gpu is set, but no GPU here ran {names}"));
        jobs[0].outcome.failure = Some(error.hint(format!("`{test}` says why.")));
    } else {
        context.reporter().note(format_args!(
            "No GPU here ran {names}. To finish the test, run `{test}` on each kind of node, or add --slurm."
        ));
    }
    Ok(())
}
