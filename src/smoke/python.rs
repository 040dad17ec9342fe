//! The smoke test through a Python interpreter's own frameworks. The code that runs is the package in `python/`, which
//! the wheel ships too. Each framework gets its own process, so that none borrows libraries that another has loaded.

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::{Deadline, GpuStages, NO_TF32, Report, collect};
use crate::activate::ShellEnvironment;
use crate::disk::{self, Scratch};
use crate::error::{Error, ErrorKind, Result};
use crate::host;
use crate::model::Capability;
use crate::process::Process;
use crate::util::child;

macro_rules! embed {
    ($($name:literal),* $(,)?) => { &[$(($name, include_bytes!(concat!("../../python/", $name)))),*] };
}

const FILES: &[(&str, &[u8])] = embed![
    "cudapin/__init__.py",
    "cudapin/_child.py",
    "cudapin/_driver.py",
    "cudapin/_errors.py",
    "cudapin/_frameworks/__init__.py",
    "cudapin/_frameworks/base.py",
    "cudapin/_frameworks/cupy.py",
    "cudapin/_frameworks/jax.py",
    "cudapin/_frameworks/numba.py",
    "cudapin/_frameworks/onnxruntime.py",
    "cudapin/_frameworks/tensorflow.py",
    "cudapin/_frameworks/torch.py",
    "cudapin/_model.py",
    "cudapin/_report.py",
    "cudapin/_stages.py",
    "cudapin/model.bin",
    "start.py",
];

/// What the child is to do. `_child.py` reads it.
#[derive(Serialize)]
enum Request<'a> {
    List,
    Test { framework: &'a str, why_no_gpu: Option<&'a str>, has_driver: bool, capability: Option<String> },
}

#[derive(Deserialize)]
enum Reply {
    Installed(Vec<InstalledFramework>),
}

#[derive(Deserialize)]
pub struct InstalledFramework {
    pub name: String,
    /// False for one that is usually just another package's dependency, such as numba without numba-cuda.
    pub is_meant_for_gpus: bool,
}

pub struct Python<'a> {
    process: &'a Process,
    interpreter: &'a Path,
    /// The CUDA to start it with. `None` leaves the variables as they are.
    environment: Option<&'a ShellEnvironment>,
    code: Scratch,
}

impl<'a> Python<'a> {
    pub fn new(process: &'a Process, interpreter: &'a Path, environment: Option<&'a ShellEnvironment>) -> Result<Self> {
        let code = write_code().map_err(|error| {
            Error::from(error).without_hints().hint("The test needs a temporary folder. Set TMPDIR to one that works.")
        })?;
        Ok(Self { process, interpreter, environment, code })
    }

    /// Finds the frameworks without importing any.
    pub fn frameworks(&self, deadline: Deadline) -> Result<Vec<InstalledFramework>> {
        let outcome = self.run(self.command(&Request::List), deadline)?;
        if let Some(Reply::Installed(frameworks)) = outcome.messages().next() {
            return Ok(frameworks);
        }
        let shown = self.process.show(self.interpreter);
        let message = format!("{shown} didn't run the test: it {}.{}", outcome.ending, last_lines(&outcome.stderr));
        Err(match outcome.ending {
            child::Ending::Hung(_) => {
                Error::new(ErrorKind::TestFailed, message).hint("If storage is slow, raise --timeout.")
            }
            _ => Error::invalid_input(message).hint("Give --python a Python that works, such as .venv/bin/python."),
        })
    }

    /// `capability` is the GPU to compile for. By default the framework's compiler chooses.
    pub fn test(
        &self,
        framework: &str,
        gpu: &GpuStages,
        capability: Option<Capability>,
        deadline: Deadline,
    ) -> Result<Report> {
        let (why_no_gpu, has_driver) = match gpu {
            GpuStages::Run { has_driver, .. } => (None, *has_driver),
            GpuStages::Skip(reason) | GpuStages::Fail(reason) => (Some(reason.as_str()), false),
        };
        let capability = capability.map(|capability| capability.sm());
        let mut command = self.command(&Request::Test { framework, why_no_gpu, has_driver, capability });
        if why_no_gpu.is_some() {
            // Some frameworks start every GPU that they see, even to compute on the CPU.
            command.env("CUDA_VISIBLE_DEVICES", "");
        }
        let outcome = self.run(command, deadline)?;
        let advice =
            format!("`cudapin doctor {}` looks for libraries that clash.", self.process.show(self.interpreter));
        let mut report = collect::report(&outcome, &last_lines(&outcome.stderr), &advice);
        report.libraries.retain(|file| host::is_cuda_file(Path::new(file)));
        report.gpus.extend(gpu.results_for_lost_gpus());
        Ok(report)
    }

    fn command(&self, request: &Request<'_>) -> Command {
        let mut command = Command::new(self.interpreter);
        if let Some(environment) = self.environment {
            environment.apply_to(&mut command, self.process);
        }
        // -B writes no bytecode into the environment. The driver's cache stays on, unlike in the native test: a framework
        // with only PTX for this GPU would take many minutes to start without it.
        command.arg("-B").arg(self.code.path().join("start.py")).envs([NO_TF32]);
        command.arg(serde_json::to_string(request).expect("plain data"));
        // SAFETY: it only makes two system calls, which is allowed between fork and exec.
        unsafe {
            command.pre_exec(|| {
                child::die_with_parent();
                Ok(())
            })
        };
        command
    }

    fn run(&self, mut command: Command, deadline: Deadline) -> Result<child::Outcome> {
        let outcome = deadline.run(&mut command).map_err(|error| {
            let message = format!("can't start {}: {error}", self.process.show(self.interpreter));
            Error::invalid_input(message).caused_by(error).hint("It must be a Python for this machine's architecture.")
        })?;
        outcome.stderr.lines().for_each(|line| self.process.reporter.detail(line));
        Ok(outcome)
    }
}

fn write_code() -> std::io::Result<Scratch> {
    let folder = super::temporary_folder()?;
    fs_err::create_dir_all(folder.path().join("cudapin/_frameworks"))?;
    FILES.iter().try_for_each(|(name, bytes)| disk::write(&folder.path().join(name), bytes))?;
    Ok(folder)
}

/// Frameworks log a lot as they start, so the cause of a death is at the end.
fn last_lines(stderr: &str) -> String {
    let lines = stderr.lines().map(str::trim).filter(|line| !line.is_empty()).tail(3).join(" ");
    if lines.is_empty() { lines } else { format!(" Its stderr ends: {lines}") }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_file_of_the_package_is_embedded() {
        let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("python");
        let is_needed = |path: &Path| path.extension().is_some_and(|ending| ending == "py" || ending == "bin");
        let files = disk::walk(&root).into_iter().map(|(path, _)| root.join(path)).filter(|path| is_needed(path));
        let embedded = FILES.iter().map(|(name, _)| root.join(name));
        assert_eq!(files.sorted().collect_vec(), embedded.sorted().collect_vec());
    }
}
