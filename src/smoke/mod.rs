//! The smoke test. Its stages run in a child process with a timeout, so that a crash or a hang is reported as a
//! failure.

mod collect;
mod compile;
mod cudnn;
mod each_gpu;
pub mod errors;
mod gpu;
mod load;
mod merge;
mod model;
mod nvcc;
mod python;
mod report;
mod stages;
mod version;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use itertools::Itertools;
use serde::{Deserialize, Serialize};

pub use python::Python;
pub use report::{GpuResult, Part, Report, Stage, StageName, Status, Verdict};
pub use stages::{SUBCOMMAND, run_stages};

use nvcc::Nvcc;

use crate::activate::ShellEnvironment;
use crate::disk::Scratch;
use crate::error::{Error, ErrorKind, Result};
use crate::host::{LostGpu, Probe};
use crate::model::{Capability, Component, CudaVersion, Kind, Package, Version};
use crate::process::Process;
use crate::toolkit;
use crate::util::child;

/// TF32 is less precise than the test's tolerance, so a healthy GPU would look faulty.
const NO_TF32: (&str, &str) = ("NVIDIA_TF32_OVERRIDE", "0");

/// The settings that the test needs, whatever the user's are.
pub const FIXED_VARIABLES: [(&str, &str); 3] = [
    // With no cache, the driver really compiles the PTX, and writes nothing to the home folder.
    ("CUDA_CACHE_DISABLE", "1"),
    NO_TF32,
    // This makes the driver ignore cubins, and the test's kernels have no PTX beside them.
    ("CUDA_FORCE_PTX_JIT", "0"),
];

/// One time limit for all of a test's processes.
#[derive(Clone, Copy)]
pub struct Deadline {
    start: Instant,
    limit: Duration,
}

impl Deadline {
    pub fn after(limit: Duration) -> Self {
        Self { start: Instant::now(), limit }
    }

    pub fn has_passed(self) -> bool {
        self.start.elapsed() >= self.limit
    }

    fn run(self, command: &mut Command) -> std::io::Result<child::Outcome> {
        let mut outcome = child::run(command, self.limit.saturating_sub(self.start.elapsed()))?;
        if let child::Ending::Hung(limit) = &mut outcome.ending {
            *limit = self.limit;
        }
        Ok(outcome)
    }
}

/// What to do with the stages that need a GPU.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum GpuStages {
    Run {
        /// Loading a link stub is a failure only if it hides a real driver.
        has_driver: bool,
        /// CUDA doesn't list these, so only the probe knows of them.
        lost_gpus: Vec<LostGpu>,
    },
    /// Report them as not run, with this reason.
    Skip(String),
    /// Report a failure with this reason, because they are already known not to work here.
    Fail(String),
}

impl GpuStages {
    pub fn run_on(machine: &Probe) -> Self {
        Self::Run { has_driver: machine.reading.has_driver(), lost_gpus: machine.lost_gpus.clone() }
    }

    fn results_for_lost_gpus(&self) -> Vec<GpuResult> {
        let Self::Run { lost_gpus, .. } = self else { return Vec::new() };
        let result = |lost: &LostGpu| GpuResult {
            gpu: lost.name(),
            status: Status::NotRun,
            detail: format!("it {}. {}", lost.problem(), LostGpu::FIX),
        };
        lost_gpus.iter().map(result).collect()
    }
}

/// The advice that depends on the project, so that following it keeps the project's other targets and components. Each
/// is a sentence with no full stop.
#[derive(Serialize, Deserialize)]
pub struct Fixes {
    /// nvcc has no usable host compiler.
    pub compiler: String,
    /// The release doesn't suit this machine's driver or GPUs.
    pub machine: String,
    /// A library needs a newer glibc than this machine's.
    pub glibc: String,
}

/// What to test.
pub struct CudaUnderTest<'a> {
    pub root: &'a Path,
    /// The folders that hold its libraries. A prefix has one, and any others belong to the lock's Python environments.
    pub folders: Vec<PathBuf>,
    pub environment: ShellEnvironment,
    /// The path and release of its nvcc, if it has one.
    pub nvcc: Option<(PathBuf, CudaVersion)>,
    pub fixes: Fixes,
    /// The preferred place for nvcc's temporary files. The fallback is the system's temporary folder.
    pub scratch: Option<PathBuf>,
    /// The packages that must be present. `None` for a root that cudapin didn't install: whatever it holds is tested.
    pub packages: Option<&'a [Package]>,
    /// The GPUs to compile for, whether or not this machine has them.
    pub capabilities: Vec<Capability>,
}

#[derive(Serialize, Deserialize)]
struct Library {
    #[serde(deserialize_with = "crate::model::any_component")]
    component: Component,
    file: PathBuf,
    /// The version that it must report, if cudapin installed it.
    locked: Option<Version>,
}

/// What the child process is to test. It's passed as JSON on the command line.
#[derive(Serialize, Deserialize)]
struct Plan {
    folders: Vec<PathBuf>,
    libraries: Vec<Library>,
    /// Programs such as cuobjdump, which must start.
    tools: Vec<PathBuf>,
    /// The locked add-ons, which may support fewer GPUs than the release does.
    add_ons: Vec<Package>,
    capabilities: Vec<Capability>,
    nvcc: Option<Nvcc>,
    gpu: GpuStages,
    fixes: Fixes,
}

impl Plan {
    fn library(&self, component: Component) -> Option<&Library> {
        self.libraries.iter().find(|library| library.component == component)
    }

    fn has(&self, component: Component) -> bool {
        self.library(component).is_some()
    }
}

pub fn run(process: &Process, subject: CudaUnderTest<'_>, gpu: GpuStages, limit: Duration) -> Result<Report> {
    let CudaUnderTest { root, folders, mut environment, nvcc, fixes, scratch, packages, capabilities } = subject;
    // Of an environment's own libraries, the test takes those that it computes with.
    let supplied = |component: Component| {
        let is_used = [Component::CUDART, Component::CUBLAS, Component::NVRTC, Component::CUDNN].contains(&component);
        if is_used { toolkit::main_file(component, &folders[1..]) } else { None }
    };
    let library = |component: Component| match packages {
        Some(_) if let Some(file) = supplied(component) => Some(Library { component, file, locked: None }),
        Some(packages) => {
            let locked = packages.iter().find(|package| package.holds(component))?.version.clone();
            let mut files = component.main_library_names().iter().map(|name| folders[0].join(format!("{name}.so")));
            // If none exists, loading the first gives the error.
            let file = files.clone().find(|file| file.exists()).or_else(|| files.next())?;
            Some(Library { component, file, locked: Some(locked) })
        }
        None => Some(Library { component, file: toolkit::main_file(component, &folders)?, locked: None }),
    };
    let libraries: Vec<Library> = Component::libraries().filter_map(library).collect();
    let components = packages.unwrap_or_default().iter().flat_map(Package::components).unique();
    let commands = components.filter_map(|component| component.definition().command.as_ref());
    let tools = commands.map(|command| root.join("bin").join(command)).collect();
    let aliases = link_unversioned_names(&libraries)?;
    if let Some(folder) = &aliases {
        environment.search_first(folder.path());
    }
    let work_folder = || scratch.and_then(|it| Scratch::folder_in(&it).ok()).map_or_else(temporary_folder, Ok);
    let work = nvcc.is_some().then(work_folder).transpose()?;
    let nvcc = nvcc.zip(work.as_ref()).map(|((program, cuda), work)| Nvcc {
        program,
        host_compiler: environment.choose_compiler(process, cuda),
        compiler_fix: fixes.compiler.clone(),
        work_folder: work.path().to_owned(),
    });
    let is_add_on = |package: &&Package| package.component.definition().kind == Kind::AddOn;
    let add_ons = packages.unwrap_or_default().iter().filter(is_add_on).cloned().collect();
    let lost_gpus = gpu.results_for_lost_gpus();
    let plan = serde_json::to_string(&Plan { folders, libraries, tools, add_ons, capabilities, nvcc, gpu, fixes })
        .map_err(|error| Error::usage(format!("can't test {}: {error}", root.display())).caused_by(error))?;
    let outcome = child::self_command(SUBCOMMAND)
        .and_then(|mut command| {
            environment.apply_to(&mut command, process);
            child::run(command.arg(plan).envs(FIXED_VARIABLES), limit)
        })
        .map_err(|error| {
            Error::new(ErrorKind::Io, format!("can't start the test's process: {error}")).caused_by(error)
        })?;
    let stderr = outcome.stderr.lines().filter(|line| !line.trim().is_empty() && !line.starts_with("note:")).take(3);
    let stderr = stderr.map(|line| format!(" Its stderr: {}", line.trim())).join("");
    let advice = "Run `cudapin verify`; if the files are intact, the driver may be faulty.";
    let mut report = collect::report(&outcome, &stderr, advice);
    report.gpus.extend(lost_gpus);
    Ok(report)
}

/// A container inherits the job's TMPDIR, which often isn't mounted in it, so this falls back on `/tmp`.
fn temporary_folder() -> std::io::Result<Scratch> {
    Scratch::folder_in(&std::env::temp_dir()).or_else(|_| Scratch::folder_in(Path::new("/tmp")))
}

/// cudarc opens libraries by their unversioned names, which wheels and runtime-only toolkits lack. This makes a
/// temporary folder of symlinks with those names, if any are needed.
fn link_unversioned_names(libraries: &[Library]) -> Result<Option<Scratch>> {
    let versioned: Vec<_> =
        libraries.iter().filter(|library| library.file.extension().is_none_or(|extension| extension != "so")).collect();
    if versioned.is_empty() {
        return Ok(None);
    }
    let folder = temporary_folder()?;
    for library in versioned {
        fs_err::os::unix::fs::symlink(
            &library.file,
            folder.path().join(format!("{}.so", library.component.main_library().unwrap_or_default())),
        )?;
    }
    Ok(Some(folder))
}
