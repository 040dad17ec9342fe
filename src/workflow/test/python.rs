//! Running the smoke test through a Python interpreter's frameworks.

use std::path::{Path, PathBuf};

use itertools::Itertools;

use super::{Machine, Options};
use crate::activate::{Binding, ShellEnvironment};
use crate::catalog::Framework;
use crate::error::{Error, Result};
use crate::prefix::State;
use crate::project::Project;
use crate::python::Environment;
use crate::smoke::{Deadline, Part, Python};
use crate::workflow::Context;
use crate::workflow::activation::Activation;

/// The program that `--python` names, which may be a name on `PATH` or an environment's folder. Symlinks aren't
/// resolved, because a venv's Python is a symlink whose own location selects the venv.
pub(super) fn find_interpreter(context: &Context, given: &Path) -> Result<PathBuf> {
    let process = &context.process;
    if let Some(program) = process.which(given) {
        return Ok(program);
    }
    let path = process.absolute(given);
    let in_folder = path.is_dir().then(|| Environment::at(&path)?.interpreter()).flatten();
    let path = in_folder.unwrap_or(path);
    process.which(&path).ok_or_else(|| match path.canonicalize() {
        Err(_) if path.is_symlink() => {
            Error::invalid_input(format!("{} leads to a Python that isn't on this machine", process.show(&path)))
                .hint("Load the module that the environment was made with, or make the environment again.")
        }
        _ => Error::invalid_input(format!("there is no program {}", given.display()))
            .hint("Give --python an interpreter, such as .venv/bin/python."),
    })
}

/// The variables that `cudapin run` would set, if there is a prefix. The test needs none.
pub(super) fn prefix_environment(context: &Context, options: &Options) -> Result<Option<ShellEnvironment>> {
    let project = context.project()?;
    let prefix = context.prefix(&project);
    let shown = context.process.show(prefix.path());
    if context.given.prefix.is_none() && matches!(prefix.state(), State::Absent | State::Empty) {
        if awaits_install(&project) {
            context.reporter().warn(format_args!(
                "The project isn't installed, so Python starts without its CUDA. Run `{}` first.",
                context.process.advise("install")
            ));
        } else {
            context.reporter().detail(format_args!("There is no prefix at {shown}, so Python starts as it is"));
        }
        return Ok(None);
    }
    context.reporter().note(format_args!("Starting Python with the CUDA in {shown}, as `cudapin run` does."));
    let mut activation = Activation::new(context, Binding::Pinned)?;
    if !options.no_gpu {
        activation.choose_driver(context)?;
    }
    Ok(Some(activation.environment))
}

/// Whether `install` would give this test a prefix. It wouldn't if none of a lock's named environments runs here.
fn awaits_install(project: &Project) -> bool {
    if project.lock_path().exists() {
        project.environment_name.is_some() || project.environment_names().is_empty()
    } else {
        project.config.is_some()
    }
}

/// One run of the test, which may cover several interpreters.
pub(super) struct PythonTest<'a> {
    pub context: &'a Context,
    pub options: &'a Options,
    pub machine: &'a Machine,
    pub deadline: Deadline,
}

impl PythonTest<'_> {
    /// Tests an interpreter that the user named, so it's an error if it has nothing to test.
    pub fn of_named(&self, interpreter: &Path, environment: Option<&ShellEnvironment>) -> Result<Vec<Part>> {
        let python = Python::new(&self.context.process, interpreter, environment)?;
        let installed = python.frameworks(self.deadline)?;
        let has_any_for_gpus = installed.iter().any(|framework| framework.is_meant_for_gpus);
        let chosen = installed.iter().filter(|it| self.is_wanted(&it.name, it.is_meant_for_gpus || !has_any_for_gpus));
        let names = chosen.map(|framework| framework.name.as_str()).collect_vec();
        require_frameworks(&self.context.process.show(interpreter), &self.options.frameworks, &names)?;
        self.test_each(&python, interpreter, &names)
    }

    /// Tests an interpreter that was found in an image, and may have nothing to do with CUDA.
    pub fn of_found(&self, interpreter: &Path) -> Result<Vec<Part>> {
        let python = Python::new(&self.context.process, interpreter, None)?;
        let installed = python.frameworks(self.deadline)?;
        let chosen = installed.iter().filter(|it| self.is_wanted(&it.name, it.is_meant_for_gpus));
        self.test_each(&python, interpreter, &chosen.map(|framework| framework.name.as_str()).collect_vec())
    }

    fn is_wanted(&self, name: &str, by_default: bool) -> bool {
        let named = &self.options.frameworks;
        if named.is_empty() { by_default } else { named.iter().any(|wanted| wanted == name) }
    }

    fn test_each(&self, python: &Python<'_>, interpreter: &Path, names: &[&str]) -> Result<Vec<Part>> {
        let mut parts: Vec<Part> = Vec::new();
        for name in names {
            // After a hang, the rest would only be blamed for it.
            if self.deadline.has_passed() && parts.iter().any(|part| part.report.failure().is_some()) {
                self.context.reporter().warn(format_args!("No time was left to test {name}."));
                continue;
            }
            self.context.reporter().note(format_args!("Testing {name}."));
            let report = python.test(name, &self.machine.gpu_stages, self.machine.newest_gpu(), self.deadline)?;
            parts.push(Part { name: (*name).to_owned(), python: Some(interpreter.display().to_string()), report });
        }
        Ok(parts)
    }
}

/// Fails unless `place` has something to test, including each framework that is `wanted`.
pub(super) fn require_frameworks(place: &str, wanted: &[String], found: &[&str]) -> Result<()> {
    if let Some(absent) = wanted.iter().find(|name| !found.contains(&name.as_str())) {
        return Err(Error::invalid_input(format!("{place} has no {absent}"))
            .hint(format!("`cudapin pick {absent}` names the build to install.")));
    }
    if found.is_empty() {
        let known = Framework::all().iter().map(|framework| &framework.name).join(", ");
        return Err(Error::invalid_input(format!("{place} has none of {known}"))
            .hint("Give --python the interpreter of the environment that has one, such as .venv/bin/python."));
    }
    Ok(())
}
