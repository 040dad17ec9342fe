//! Finding the lock's Python environments on this machine, for the commands that start programs with their libraries.

use std::path::{Path, PathBuf};

use itertools::Itertools;

use super::Context;
use crate::activate::ShellEnvironment;
use crate::catalog::cuda_agrees;
use crate::error::{Error, ErrorKind, Result};
use crate::host::HostSystem;
use crate::model::{Arch, Consumer, Kind, LockedEnvironment, PackageSet, PythonRecord, Version};
use crate::prefix::{Prefix, State};
use crate::process::Process;
use crate::project::{Project, describe_python_change};
use crate::python::{CudaFolders, Environment, SavedSurveys, Survey, is_system_file};
use crate::{disk, doctor};

/// Where uv, and most people, put a project's environment.
const USUAL_NAMES: [&str; 2] = [".venv", "venv"];

pub struct PythonEnvironments<'a> {
    context: &'a Context,
    project: &'a Project,
    pub locked: &'a LockedEnvironment,
    /// Each Python consumer, with what is in its place here.
    found: Vec<(&'a Consumer, &'a PythonRecord, Option<Survey>)>,
}

impl<'a> PythonEnvironments<'a> {
    pub fn find(context: &'a Context, project: &'a Project, prefix: &Prefix, locked: &'a LockedEnvironment) -> Self {
        let (this, surveys) = Self::search(context, project, prefix, locked);
        if let Some(surveys) = surveys.filter(|_| prefix.state() == State::Ours) {
            surveys.save();
        }
        this
    }

    /// As `find`, but it writes nothing.
    pub fn look(context: &'a Context, project: &'a Project, prefix: &Prefix, locked: &'a LockedEnvironment) -> Self {
        Self::search(context, project, prefix, locked).0
    }

    fn search(
        context: &'a Context,
        project: &'a Project,
        prefix: &Prefix,
        locked: &'a LockedEnvironment,
    ) -> (Self, Option<SavedSurveys>) {
        let mut this = Self { context, project, locked, found: Vec::new() };
        if locked.request.python_consumers().next().is_none() {
            return (this, None);
        }
        let mut surveys = SavedSurveys::open(prefix.python_surveys());
        for (consumer, record) in locked.request.python_consumers() {
            let active = Environment::active_root(&context.process);
            let survey = if record.path.is_some() {
                let at_its_path = project.consumer_path(&context.process, consumer).and_then(|path| surveys.of(&path));
                // A colleague's conda environment is elsewhere, and so is one in an image.
                at_its_path.or_else(|| surveys.of(&active?).filter(|it| it.contents.changes_from(record).is_empty()))
            } else {
                // A file of pins doesn't say where they are installed.
                let usual = USUAL_NAMES.map(|name| project.root.join(name));
                let places = active.into_iter().chain(usual);
                places.filter_map(|path| surveys.of(&path)).find(|survey| has_any_of(survey, record))
            };
            this.found.push((consumer, record, survey));
        }
        (this, Some(surveys))
    }

    /// Fails if an environment that supplies components isn't here. A program would use another CUDA, or the CPU.
    pub fn require_present(&self) -> Result<()> {
        let Some((consumer, record)) = self.absent().find(|(_, record)| record.path.is_some()) else { return Ok(()) };
        let place = consumer.location();
        let message = format!("the Python environment {place} isn't here, and it supplies {}", record.supplied_names());
        let install = self.context.process.advise("install");
        Err(Error::new(ErrorKind::PrefixMissing, message)
            .hint(format!("Create it first, with {}.", record.describe_contents()))
            .hint(match self.project.config {
                Some(_) => {
                    format!("If it's elsewhere, activate it, or correct `for` in cudapin.yaml and run `{install}`.")
                }
                None => format!("If it's elsewhere, activate it, or run `{install} --for PATH`."),
            }))
    }

    /// The first consumer whose libraries are missing here.
    pub fn first_absent(&self) -> Option<&str> {
        self.absent().next().map(|(consumer, _)| consumer.location())
    }

    fn absent(&self) -> impl Iterator<Item = (&Consumer, &PythonRecord)> {
        let absent = self.found.iter().filter(|(_, record, survey)| survey.is_none() && !record.supplies.is_empty());
        absent.map(|(consumer, record, _)| (*consumer, *record))
    }

    /// About the environments that have changed since the lock, and the pins that aren't installed as locked.
    pub fn warnings(&self) -> Vec<String> {
        let changed = self.found.iter().filter_map(|(consumer, _, survey)| {
            let change = describe_python_change(consumer, &survey.as_ref()?.contents)?;
            let advice = self.project.advice(&self.context.process, Some(self.locked));
            Some(format!("{change} {}.", advice.read_consumers_again()))
        });
        changed.chain(self.pin_warnings()).collect()
    }

    /// About the pins that aren't installed, or are installed otherwise than the lock expects.
    pub fn pin_warnings(&self) -> Vec<String> {
        let not_installed = self.absent().filter(|(_, record)| record.path.is_none()).map(|(consumer, record)| {
            format!(
                "The lock leaves {} to the packages in {}, and no active Python environment has them. Install them, and activate it.",
                record.supplied_names(),
                consumer.location()
            )
        });
        not_installed.chain(self.unlike_pins()).collect()
    }

    /// About the environments that stand for a file of pins, and don't have its CUDA. Versions aren't compared, because a
    /// file may allow several.
    pub fn unlike_pins(&self) -> Vec<String> {
        let warning = |(consumer, pins, survey): &(&Consumer, &PythonRecord, Option<Survey>)| {
            let Survey { root, contents, .. } = survey.as_ref().filter(|_| pins.path.is_none())?;
            let (shown, file, cuda) = (self.context.process.show(root), consumer.location(), self.locked.cuda);
            let is_as_pinned = pins.frameworks.values().all(|framework| framework.cuda.is_some())
                && pins.cuda.as_ref().zip(contents.cuda.as_ref()).is_some_and(|(one, other)| cuda_agrees(one, other));
            let problem = if !is_as_pinned && !contents.is_of_release(cuda) {
                format!("{shown} has {}, and the lock has CUDA {cuda} for {file}", contents.describe_contents())
            } else if contents.supplies.is_empty() && !pins.supplies.is_empty() {
                format!(
                    "The lock leaves {} to the packages in {file}, and {shown} has none of them",
                    pins.supplied_names()
                )
            } else {
                return None;
            };
            Some(format!("{problem}. Install {file} there, or pass the environment to --for in its place."))
        };
        self.found.iter().filter_map(warning).collect()
    }

    /// About the environments whose Python won't start on a target. The lock can't tell, since each clone has its own Python.
    pub fn glibc_warnings(&self) -> Vec<String> {
        let oldest = self.locked.targets_for(Arch::HOST).map(|target| &target.glibc).min();
        let warning = |survey: &Survey| {
            let (oldest, needs) = (oldest?, glibc_of_python(&survey.root)?);
            (needs > *oldest).then(|| {
                format!(
                    "The Python of {} needs glibc {needs}, and a target has {oldest}. Make the environment with another Python, such as uv's or conda's.",
                    self.context.process.show(&survey.root)
                )
            })
        };
        self.surveys().filter_map(warning).collect()
    }

    /// The folders of them all, in the lock's order.
    pub fn folders(&self, package_set: &PackageSet) -> CudaFolders {
        // conda's own builds search its `lib` by themselves. Other programs, and the prefix's add-ons, don't.
        let needs_conda_lib = package_set.components().any(|component| component.kind() == Kind::AddOn)
            || self.locked.request.consumers.iter().any(|consumer| consumer.python.is_none());
        let all = self.surveys().map(|survey| &survey.folders);
        let conda_libs = all.clone().filter_map(|folders| folders.conda_lib.as_ref()).filter(|_| needs_conda_lib);
        CudaFolders {
            libraries: all.clone().flat_map(|it| &it.libraries).chain(conda_libs).unique().cloned().collect(),
            headers: all.flat_map(|folders| &folders.headers).unique().cloned().collect(),
            conda_lib: None,
        }
    }

    pub fn add_to(&self, environment: &mut ShellEnvironment, package_set: &PackageSet) -> Result<()> {
        let gpus = self.locked.capabilities(package_set.arch());
        environment.add_framework_variables(&self.locked.request, package_set, &gpus);
        environment.add_python_folders(&self.folders(package_set))
    }

    fn surveys(&self) -> impl Iterator<Item = &Survey> + Clone {
        self.found.iter().filter_map(|(_, _, survey)| survey.as_ref())
    }
}

/// The newest glibc that an environment's interpreter and its libraries need, apart from the system's files.
fn glibc_of_python(root: &Path) -> Option<Version> {
    let system = HostSystem::new(&Process::default());
    let loader = system.load(&Environment::at(root)?.interpreter()?)?;
    let own = loader.loaded().filter(|found| !is_system_file(&disk::real_path(&found.path)));
    own.filter_map(|found| found.needs.glibc.clone()).max()
}

fn has_any_of(survey: &Survey, pins: &PythonRecord) -> bool {
    let PythonRecord { frameworks, supplies, .. } = &survey.contents;
    pins.frameworks.keys().any(|name| frameworks.contains_key(name))
        || pins.supplies.keys().any(|component| supplies.contains_key(component))
}

/// Warnings about the active environment's libraries that the prefix would hide. It hides none of one that the lock has.
pub fn clash_warnings(context: &Context, prefix: &Prefix, python: Option<&PythonEnvironments<'_>>) -> Vec<String> {
    let real = |path: &PathBuf| path.canonicalize().ok();
    let Some(active) = Environment::active_root(&context.process) else { return Vec::new() };
    if python.into_iter().flat_map(PythonEnvironments::surveys).any(|survey| real(&survey.root) == real(&active)) {
        return Vec::new();
    }
    doctor::wheel_clash_warnings(&context.process, &prefix.path().join("lib"))
}
