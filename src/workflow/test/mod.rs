//! The smoke test: on this machine, inside an image, or on a cluster's nodes.

mod answer;
mod image;
mod in_image;
mod nodes;
pub(super) mod prefix;
mod python;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Serialize;

pub use answer::Answer;
pub use image::test_image;
pub use nodes::{ClusterOutcome, test_nodes};

use python::PythonTest;

use super::Context;
use super::context::require_installed;
use super::lock_check::matching_lock;
use super::python_environments::PythonEnvironments;
use crate::activate::ShellEnvironment;
use crate::error::{Error, ErrorKind, Result};
use crate::host::{self, Reading};
use crate::model::Capability;
use crate::prefix::State;
use crate::project::Advice;
use crate::smoke::{self, CudaUnderTest, Deadline, Fixes, GpuStages, Report, StageName, Verdict};
use crate::toolkit::{Layout, WHAT_PREFIX_TAKES, nvcc_release};

#[derive(Clone)]
pub struct Options {
    /// Run only the stages that need no GPU.
    pub no_gpu: bool,
    pub timeout: Option<Duration>,
    /// Test this interpreter's frameworks, and not the prefix.
    pub python: Option<PathBuf>,
    /// The frameworks to test. Empty for all that are installed.
    pub frameworks: Vec<String>,
    /// This cudapin was mounted into someone else's image, and must find what there is to test.
    pub is_guest: bool,
}

impl Options {
    /// The arguments that make another cudapin run the same test, in a container or on a node.
    fn arguments(&self, context: &Context) -> Result<Vec<OsString>> {
        let timeout = timeout(context, self.timeout)?.as_secs_f64().to_string();
        let mut arguments = ["test", "--json", "--timeout", &timeout].map(OsString::from).to_vec();
        arguments.extend(self.no_gpu.then(|| "--no-gpu".into()));
        arguments.extend(self.python.iter().flat_map(|python| ["--python".into(), python.into()]));
        arguments.extend(self.frameworks.iter().flat_map(|name| ["--framework".into(), name.into()]));
        Ok(arguments)
    }
}

/// What the test knows of this machine.
struct Machine {
    /// `None` with `--no-gpu`, which leaves the driver alone.
    reading: Option<Reading>,
    gpu_stages: GpuStages,
}

impl Machine {
    fn examine(context: &Context, options: &Options) -> Result<Self> {
        if options.no_gpu {
            return Ok(Self { reading: None, gpu_stages: GpuStages::Skip("--no-gpu was given".to_owned()) });
        }
        let probe = host::examine(&context.process)?;
        Ok(Self { gpu_stages: GpuStages::run_on(&probe), reading: Some(probe.reading) })
    }

    /// The GPU to compile for when no lock names any.
    fn newest_gpu(&self) -> Option<Capability> {
        self.reading.iter().flat_map(|reading| &reading.gpus).filter_map(|gpu| gpu.capability).max()
    }
}

#[derive(Serialize)]
pub struct Outcome {
    #[serde(flatten)]
    pub report: Report,
    #[serde(skip)]
    pub failure: Option<Error>,
}

/// Tests the prefix, which may be any CUDA root, or a Python's frameworks, on this machine.
pub fn test(context: &Context, options: &Options) -> Result<Outcome> {
    let context = &choose_environment(context, options)?;
    let report = Report { environment: context.environment_name(), ..run_stages(context, options)? };
    context.reporter().warn_all(report.untested_gpus());
    let failure = if report.verdict == Verdict::NoGpu && !options.no_gpu {
        let hint = if context.process.is_in_apptainer() {
            "A container sees the host's driver only when it's started with --nv, on a GPU node."
        } else {
            "Run this on a GPU node, or pass --no-gpu for the stages that need none."
        };
        let message = format!("no GPU was reached: {}", report.stage(StageName::Driver).detail);
        Some(Error::new(ErrorKind::NoGpu, message).hint(hint))
    } else {
        failed_stage(&report)
    };
    Ok(Outcome { report, failure })
}

/// The test of an image or of a Python needs no project, so it goes ahead without a named environment.
fn choose_environment(context: &Context, options: &Options) -> Result<Context> {
    let whole = context.whole_project()?;
    let has_no_lock = options.python.is_some() && !whole.lock_path().exists();
    if options.is_guest || in_image::is_our_image(context) || has_no_lock {
        return Ok(context.with_project(whole));
    }
    let python = options.python.as_ref().map(|given| python::find_interpreter(context, given)).transpose()?;
    let for_python = python.map(|python| context.environments_for(&whole, &python));
    let is_for_none = for_python.as_ref().is_some_and(Vec::is_empty);
    match context.on_node_in(&whole, &for_python.unwrap_or_default()) {
        Err(error) if is_for_none && error.kind == ErrorKind::NothingFits => {
            context
                .reporter()
                .warn("None of the project's environments runs on this machine, so Python is tested without one.");
            Ok(context.with_project(whole))
        }
        chosen => chosen,
    }
}

/// The flag, else the variable, else the default.
pub(super) fn timeout(context: &Context, flag: Option<Duration>) -> Result<Duration> {
    flag.map_or_else(|| context.process.seconds("CUDAPIN_TEST_TIMEOUT", 180), Ok)
}

pub(super) fn failed_stage(report: &Report) -> Option<Error> {
    let stage = report.failure()?;
    Some(Error::new(ErrorKind::TestFailed, format!("the test failed at {}: {}", stage.name, stage.detail)))
}

fn framework_without_python() -> Error {
    Error::usage("--framework needs a Python to test").hint("Add --python, as in `--python .venv/bin/python`.")
}

fn fixes(advice: &Advice) -> Fixes {
    Fixes { compiler: advice.add_gcc(), machine: advice.add_this_machine(), glibc: advice.add_this_glibc() }
}

fn run_stages(context: &Context, options: &Options) -> Result<Report> {
    let timeout = timeout(context, options.timeout)?;
    if options.is_guest || in_image::is_our_image(context) {
        return in_image::test(context, options, timeout);
    }
    let Some(given) = &options.python else {
        if !options.frameworks.is_empty() {
            return Err(framework_without_python());
        }
        return test_prefix(context, &Machine::examine(context, options)?, timeout);
    };
    let interpreter = python::find_interpreter(context, given)?;
    let environment = python::prefix_environment(context, options)?;
    let machine = Machine::examine(context, options)?;
    context.clean_up_on_interrupt();
    let test = PythonTest { context, options, machine: &machine, deadline: Deadline::after(timeout) };
    Ok(Report::of_parts(test.of_named(&interpreter, environment.as_ref())?))
}

fn test_prefix(context: &Context, machine: &Machine, timeout: Duration) -> Result<Report> {
    let project = context.project()?;
    let prefix = context.prefix(&project);
    let advice = context.advice(&project);
    if prefix.state() == State::Foreign {
        let cuda = foreign_root(prefix.path(), machine, &advice)?;
        return smoke::run(&context.process, cuda, machine.gpu_stages.clone(), timeout);
    }

    let installed = require_installed(&context.process, &prefix)?;
    prefix.check_readable(&installed)?;
    let package_set = &installed.manifest.package_set;
    if let Some(reason) = prefix::why_cannot_load(package_set) {
        return Err(Error::new(ErrorKind::WrongMachine, format!("this machine can't load the prefix: {reason}"))
            .hint(format!("{}.", advice.load_here(package_set))));
    }
    let locked = matching_lock(context, &project, &installed)?;
    let mut gpu_stages = machine.gpu_stages.clone();
    if let Some(reason) =
        machine.reading.as_ref().and_then(|it| prefix::why_cannot_run(package_set, locked.as_ref(), it))
    {
        gpu_stages = GpuStages::Fail(format!("{reason}. {}.", advice.add_this_machine()));
    }
    let python = locked.as_ref().map(|locked| PythonEnvironments::find(context, &project, &prefix, locked));
    if let Some(python) = &python {
        python.require_present()?;
        context.reporter().warn_all(python.warnings());
    }
    prefix::run(context, &prefix, &installed, python.as_ref(), &advice, gpu_stages, timeout)
}

/// A CUDA that something else installed. With no lock to name GPUs, it's tested for this machine's newest.
fn foreign_root<'a>(root: &'a Path, machine: &Machine, advice: &Advice) -> Result<CudaUnderTest<'a>> {
    let layout = Layout::of(root);
    let folders = layout.all_folders();
    if folders.is_empty() {
        return Err(Error::invalid_input(format!("{} holds no libcudart, libcublas or libnvrtc", root.display()))
            .hint(WHAT_PREFIX_TAKES));
    }
    Ok(CudaUnderTest {
        root,
        environment: ShellEnvironment::of_root(&layout.home, folders.clone())?,
        folders,
        nvcc: layout.nvcc.and_then(|nvcc| nvcc_release(&nvcc).map(|cuda| (nvcc, cuda))),
        fixes: fixes(advice),
        scratch: None,
        packages: None,
        capabilities: machine.newest_gpu().into_iter().collect(),
    })
}
