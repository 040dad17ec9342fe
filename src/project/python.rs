//! `--for ENV`: reading a Python environment into a consumer, and finding a locked one again.

use std::path::{Path, PathBuf};

use itertools::Itertools;

use super::{LOCK_FILE, Project, SettingSources};
use crate::catalog::preset;
use crate::disk;
use crate::error::{Error, ErrorKind, Result};
use crate::inspect::{self, FileNeed};
use crate::model::{Consumer, LockedEnvironment, PythonRecord, Request, format_1};
use crate::process::Process;
use crate::python::{Build, BuiltFor, Environment};
use crate::util::text;

impl Project {
    /// Where a consumer of the lock should be on this machine. `None` for a preset or a source tree.
    pub fn consumer_path(&self, process: &Process, consumer: &Consumer) -> Option<PathBuf> {
        if preset(&consumer.name).is_some() || consumer.tree.is_some() {
            return None;
        }
        // cudapin.yaml may give an absolute path, which stays right when the project moves.
        let mut configured = self.configured_consumer_paths(process);
        let recorded = || process.resolve(&self.root, Path::new(consumer.location()));
        Some(configured.find(|path| inspect::name_of(path, &self.root) == consumer.name).unwrap_or_else(recorded))
    }

    /// The Python environment that a consumer of the lock names, if it names one and that is on this machine.
    pub fn python_environment(&self, process: &Process, consumer: &Consumer) -> Option<Environment> {
        Environment::at(&self.consumer_path(process, consumer)?)
    }

    /// For a new lock that ignores the active environment, whose frameworks are built for another CUDA.
    pub fn active_environment_warning(&self, process: &Process, locked: &LockedEnvironment) -> Option<String> {
        if locked.request.python_consumers().next().is_some() {
            return None;
        }
        let active = Environment::active(process)?;
        let contents = active.own_cuda().facts.contents();
        (!contents.frameworks.is_empty() && !contents.is_of_release(locked.cuda)).then(|| {
            format!(
                "The active Python environment has {}, and the lock has CUDA {}. {} to match it.",
                contents.describe_frameworks(),
                locked.cuda,
                self.advice(process, Some(locked)).add_program(&active.root, "")
            )
        })
    }

    /// A path that leads from the project to the environment.
    fn path_to(&self, environment: &Environment) -> String {
        let name = inspect::name_of(&environment.root, &self.root);
        if self.root.join(&name) == environment.root {
            return name;
        }
        // `..` follows the real parent, whatever symlinks led to the project.
        let relative = disk::relative(&disk::real_path(&self.root), &disk::real_path(&environment.root));
        if relative.starts_with("..") { relative } else { Path::new(".").join(relative) }.display().to_string()
    }
}

/// A sentence that says how an environment differs from the lock's record of it, if it does.
pub fn describe_python_change(locked: &Consumer, now: &PythonRecord) -> Option<String> {
    let changes = now.changes_from(locked.python.as_ref().filter(|python| python.path.is_some())?);
    Some(format!("{} has changed since {LOCK_FILE} was written: {}.", locked.location(), summarize_changes(&changes)?))
}

/// The first change, and how many others there are. One new framework brings a dozen libraries.
pub(super) fn summarize_changes(changes: &[String]) -> Option<String> {
    Some(match changes.split_first()? {
        (only, []) => only.clone(),
        (first, rest) => format!("{first}, and {}", text::count(rest.len(), "other change")),
    })
}

/// So that the lock can warn of a target that a framework isn't built for.
fn add_platforms(record: &mut PythonRecord, environment: &Environment) {
    for build in environment.builds() {
        let Some(framework) = record.frameworks.get_mut(&build.framework.name) else { continue };
        (framework.arch, framework.glibc) = (build.package.arch(), build.package.glibc());
        let code = environment.gpu_code(build.framework).unwrap_or_default();
        framework.gpus = code.iter().filter(|build| !build.ptx).map(|build| build.capability).collect();
        framework.ptx = code.iter().filter(|build| build.ptx).map(|build| build.capability).min();
    }
}

/// Two environments that each have a library, in different versions, can't share one library path.
pub fn check_supplies_agree(request: &Request) -> Result<()> {
    for [(one, ones), (other, others)] in request.python_consumers().array_combinations() {
        for (component, version) in &ones.supplies {
            if let (Some(version), Some(Some(different))) = (version, others.supplies.get(component))
                && version != different
            {
                let (one, other) = (one.location(), other.location());
                let message = format!("{one} has {component} {version}, and {other} has {different}");
                return Err(Error::new(ErrorKind::NothingFits, message)
                    .hint("Programs get one library path. Pass only one of them to --for, and use a separate project for the other."));
            }
        }
    }
    Ok(())
}

impl SettingSources<'_> {
    /// `None` if it has neither a framework nor CUDA of its own, and so is to be scanned like any folder.
    pub(super) fn read_environment(
        &self,
        environment: &Environment,
        name: &str,
    ) -> Result<Option<(Consumer, Vec<FileNeed>)>> {
        let facts = environment.own_cuda().facts;
        environment.check_records_were_read()?;
        let locked = self.locked_consumer(name).filter(|_| !self.upgrade);
        if facts.is_empty() {
            return Ok(None);
        }
        // With no framework, or only one that is mostly there for the CPU, it's the other packages that use CUDA.
        let needs_scan = environment.cuda_builds().iter().all(Build::is_incidental);
        let path = match locked.and_then(|locked| locked.python.as_ref()?.path.clone()) {
            // Each clone of the project is at another distance from an absolute path in cudapin.yaml.
            Some(recorded) if self.overrides.consumers.is_empty() => recorded,
            _ => self.project.path_to(environment),
        };
        self.process.reporter.warn_all(facts.conflicts(&path));
        if let Some(locked) = locked
            && locked.python.is_some()
            && !needs_scan
            && locked.location() == path
            && describe_python_change(locked, &facts.contents()).is_none()
        {
            return Ok(Some((locked.clone(), Vec::new())));
        }
        let mut consumer = facts.consumer(name, Some(path))?;
        consumer.python.iter_mut().for_each(|record| add_platforms(record, environment));
        environment.check_records_were_read()?;
        let mut file_needs = Vec::new();
        if needs_scan {
            file_needs = inspect::needs_under(self.process, &environment.root)?;
            if file_needs.is_empty() && facts.frameworks.is_empty() {
                self.check_not_for_cpu(environment)?;
            }
            consumer.components.extend(inspect::accepted_majors(&file_needs)?);
        } else {
            self.process.reporter.warn_all(self.cpu_builds(environment).map(|builds| format!("{builds}.")));
        }
        Ok(Some((consumer, file_needs)))
    }

    /// For an environment in which nothing else uses CUDA.
    pub(super) fn check_not_for_cpu(&self, environment: &Environment) -> Result<()> {
        let Some(builds) = self.cpu_builds(environment) else { return Ok(()) };
        let first = environment.builds().into_iter().find(|build| build.built_for == BuiltFor::Cpu);
        let hint = first
            .map(|build| format!("`cudapin pick {}` names a build that runs on the targets' GPUs.", build.framework));
        Err(hint.into_iter().fold(Error::invalid_input(format!("{builds}, so it can't use any CUDA")), Error::hint))
    }

    fn cpu_builds(&self, environment: &Environment) -> Option<String> {
        let builds = environment.builds().into_iter().filter(|build| build.built_for == BuiltFor::Cpu);
        let names = builds.map(|build| format!("{} {}", build.framework, build.package.version)).join(" and ");
        (!names.is_empty()).then(|| format!("{} has a CPU build of {names}", self.process.show(&environment.root)))
    }

    /// With no `for` in the flags or `cudapin.yaml`, the lock's consumers stay. Only `--upgrade` reads its environments anew.
    pub(super) fn review_locked_environments(&self, request: &mut Request) -> Result<()> {
        let mut unrecorded = Vec::new();
        for consumer in &mut request.consumers {
            self.review_locked_pin_file(consumer, request.cuda.as_ref())?;
            let Some(environment) = self.project.python_environment(self.process, consumer) else { continue };
            if self.locked_without_record(&consumer.name, &environment).is_some() {
                unrecorded.push((consumer.name.clone(), environment));
            } else if self.upgrade {
                if let Some((read, _)) = self.read_environment(&environment, &consumer.name)? {
                    *consumer = read;
                }
            } else if let Some(change) = describe_python_change(consumer, &environment.own_cuda().facts.contents()) {
                let advice = self.project.advice(self.process, self.locked).read_consumers_again();
                self.process.reporter.warn(format_args!("{change} {advice}."));
            }
        }
        self.review_unrecorded(request, &unrecorded).map(drop)
    }

    /// A format 1 lock's consumer for an environment with frameworks or CUDA, which that format can't record.
    pub(super) fn locked_without_record(&self, name: &str, environment: &Environment) -> Option<&Consumer> {
        let is_format_1 = !self.upgrade && self.locked.is_some_and(format_1::can_read);
        self.locked_consumer(name).filter(|_| is_format_1 && !environment.own_cuda().facts.is_empty())
    }

    /// Such consumers stay for as long as the lock stays in format 1. The rest of the request must be final.
    pub(super) fn review_unrecorded(
        &self,
        request: &mut Request,
        environments: &[(String, Environment)],
    ) -> Result<Vec<FileNeed>> {
        let stays = self.locked.is_some_and(|locked| format_1::can_keep(locked, request));
        let mut file_needs = Vec::new();
        for consumer in &mut request.consumers {
            let Some((name, environment)) = environments.iter().find(|(name, _)| *name == consumer.name) else {
                continue;
            };
            if stays {
                self.warn_of_format_1(name);
            } else if let Some((read, needs)) = self.read_environment(environment, name)? {
                *consumer = read;
                file_needs.extend(needs);
            }
        }
        Ok(file_needs)
    }

    fn warn_of_format_1(&self, name: &str) {
        self.process.reporter.warn(format_args!(
            "{LOCK_FILE} doesn't record the frameworks and CUDA in {name}, so it may have the wrong release, or install a library twice. \
             Run `{}` to read them. cudapin 0.1.0 won't read the new lock.",
            self.upgrade_command()
        ));
    }
}
