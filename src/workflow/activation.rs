//! Working out the prefix's environment on this machine, for `run`, `env` and `kernel`.

use std::path::Path;

use super::Context;
use super::context::require_undamaged;
use super::lock_check::CheckedLock;
use super::python_environments::{PythonEnvironments, clash_warnings};
use crate::activate::{Binding, HEADER_PATH, LD_LIBRARY_PATH, ShellEnvironment, is_stubs_folder};
use crate::doctor;
use crate::error::{Error, ErrorKind, Result};
use crate::host::forward::{self, Decision};
use crate::model::{Arch, Component, CudaVersion};
use crate::prefix::{Prefix, State};
use crate::project::Project;
use crate::toolkit::{KnownRelease, Toolkit};

pub struct Activation {
    pub environment: ShellEnvironment,
    pub cuda: KnownRelease,
    is_pinned: bool,
    /// Why the prefix's nvcc has no usable host compiler here, if it has none.
    pub compiler_problem: Option<String>,
}

impl Activation {
    pub fn new(context: &Context, binding: Binding) -> Result<Self> {
        let project = context.project()?;
        let prefix = context.prefix(&project);
        let mut activation = if prefix.state() == State::Foreign {
            Self::of_toolkit(context, &project, prefix.path())?
        } else {
            Self::of_own_prefix(context, &project, &prefix, binding)?
        };
        if let Some(name) = &project.environment_name {
            activation.environment.set_name(name);
        }
        activation.report_changes(context);
        Ok(activation)
    }

    fn of_own_prefix(context: &Context, project: &Project, prefix: &Prefix, binding: Binding) -> Result<Self> {
        let (process, reporter) = (&context.process, context.reporter());
        let installed = require_undamaged(process, prefix)?;
        let package_set = &installed.manifest.package_set;
        let arch = package_set.arch();
        check_arch(prefix.path(), arch)?;
        // The lock only adds the GPUs to build for and the Python environments, so one that can't be read must not stop a job.
        let lock = CheckedLock::read(context, project).unwrap_or_else(|error| {
            reporter.warn(error);
            None
        });
        let mut capabilities = Vec::new();
        if let Some(lock) = &lock {
            lock.warn_if_unsound(context);
            capabilities = lock.environment.capabilities(arch);
            lock.matches_or_warn(context, &installed);
        }

        let mut environment = ShellEnvironment::of_prefix(prefix, &installed, &capabilities, binding)?;
        let python = lock.as_ref().map(|lock| PythonEnvironments::find(context, project, prefix, &lock.environment));
        if let Some(python) = &python {
            python.require_present()?;
            reporter.warn_all(python.warnings());
            python.add_to(&mut environment, package_set)?;
        }
        reporter.warn_all(clash_warnings(context, prefix, python.as_ref()));
        let mut compiler_problem = None;
        if package_set.has(Component::NVCC) {
            compiler_problem = choose_compiler(context, project, &mut environment, package_set.cuda.series);
        }
        Ok(Self { environment, cuda: KnownRelease::Exact(package_set.cuda), is_pinned: true, compiler_problem })
    }

    fn of_toolkit(context: &Context, project: &Project, path: &Path) -> Result<Self> {
        let (check, machines) = super::toolkit::open_and_report(context, project, path)?;
        let Toolkit { layout, release, arch, .. } = &check.toolkit;
        check_arch(path, arch.unwrap_or(Arch::HOST))?;
        for folder in layout.search_folders() {
            context.reporter().warn_all(doctor::wheel_clash_warnings(&context.process, &folder));
        }
        let mut environment = ShellEnvironment::of_toolkit(&check.toolkit, &check.gpus_to_build_for(&machines))?;
        let mut compiler_problem = None;
        if layout.nvcc_needs_host_compiler()
            && let Some(series) = release.series()
        {
            compiler_problem = choose_compiler(context, project, &mut environment, series);
        }
        Ok(Self { environment, cuda: *release, is_pinned: false, compiler_problem })
    }

    /// Says what this environment takes from the user's own.
    fn report_changes(&self, context: &Context) {
        let (process, reporter) = (&context.process, context.reporter());
        for folder in process.path_list(LD_LIBRARY_PATH).iter().filter(|folder| is_stubs_folder(folder)) {
            let folder = folder.display();
            reporter.note(format_args!("Leaving {folder} off {LD_LIBRARY_PATH}: a stub there would hide the driver."));
        }
        for (folder, header) in self.environment.dropped_header_folders(process) {
            let folder = folder.display();
            reporter.note(format_args!("Leaving {folder} off {HEADER_PATH}: its {header} would hide the prefix's."));
        }
        let overridden = self.environment.overridden(process);
        if !overridden.is_empty() {
            reporter.note(format_args!(
                "Overriding {}. To keep yours: cudapin run -- env NAME=VALUE COMMAND",
                overridden.join(", and ")
            ));
        }
    }

    /// For a command that starts a build, or writes a build tool's settings.
    pub fn warn_of_unpinned_nvcc(&self, context: &Context) -> Result<()> {
        let Some(nvcc) = self.environment.unpinned_nvcc(&context.process) else { return Ok(()) };
        let add = context.advice(&context.project()?).add(&[Component::NVCC]);
        context.reporter().warn(format_args!(
            "The prefix has no nvcc, so a build may use {} and its toolkit. {add} to get the pinned one.",
            nvcc.display()
        ));
        Ok(())
    }

    /// For a modulefile's `whatis`.
    pub fn describe(&self) -> String {
        format!("CUDA {}, {}", self.cuda, if self.is_pinned { "installed by cudapin" } else { "not pinned" })
    }

    /// Chooses between this machine's driver and the prefix's forward-compatibility one. `None` if the prefix has none.
    pub fn choose_driver(&mut self, context: &Context) -> Result<Option<Decision>> {
        let decision = self.environment.choose_driver(&context.process)?;
        if let Some(Decision::Failed(problem)) = &decision {
            context.reporter().warn(format_args!("{problem}, {}. `cudapin doctor` says more.", forward::FALLBACK));
        }
        Ok(decision)
    }
}

fn check_arch(prefix: &Path, arch: Arch) -> Result<()> {
    if arch == Arch::HOST {
        return Ok(());
    }
    let message = format!("{} is for {arch}, and this machine is {}", prefix.display(), Arch::HOST);
    Err(Error::new(ErrorKind::WrongMachine, message)
        .hint("Run this on a GPU node, or install for this machine with --arch and another --prefix."))
}

/// Sets nvcc's host compiler in `environment`. Returns why there is none, with the fix.
fn choose_compiler(
    context: &Context,
    project: &Project,
    environment: &mut ShellEnvironment,
    cuda: CudaVersion,
) -> Option<String> {
    let problem = environment.choose_compiler(&context.process, cuda).err()?;
    Some(format!("{problem}. {}", context.advice(project).add_gcc()))
}
