//! A quick reading of this machine, for choosing an environment each time that a program starts.
//!
//! It never starts CUDA, which can take many seconds and needs a free GPU. The kernel's files usually say enough. NVML is
//! asked only if they don't.

use itertools::Itertools;

use super::libraries::Api;
use super::probe::{fill_missing, overridden_cuda, query_library, read_kernel_files, run_nvidia_smi};
use super::{Reading, driver_folders, glibc, probe_timeout};
use crate::catalog::HARDWARE;
use crate::error::{Error, ErrorKind, Result};
use crate::model::{Arch, Target};
use crate::process::Process;

pub struct Node {
    pub target: Target,
    /// There is no driver, and `CONDA_OVERRIDE_CUDA` stands in for one. It never replaces a real driver, because people
    /// set it on login nodes, and Slurm carries it into their jobs.
    pub is_overridden: bool,
}

pub fn this_node(process: &Process) -> Result<Node> {
    let mut reading = read_kernel_files().with_inferred_fields();
    if !is_enough(&reading) {
        let kernel = reading;
        let mut failures = Vec::new();
        reading = ask_driver(process, &kernel, &mut failures)?;
        fill_missing(&mut reading, kernel);
        // Taking a stuck driver for none would silently choose the first environment.
        if let Some(failure) = failures.first().filter(|_| !reading.has_driver() || reading.gpus.is_empty()) {
            return Err(Error::new(ErrorKind::NoDriver, format!("can't tell what this machine is: {failure}")));
        }
        reading.limit_cuda_to_driver();
    }
    let Reading { driver, mut cuda, gpus, .. } = reading.with_inferred_fields();
    let mut is_overridden = false;
    if driver.is_none() && cuda.is_none() {
        cuda = overridden_cuda(process)?;
        is_overridden = cuda.is_some();
    }
    let (glibc, arch, nodes) = (glibc(), Arch::HOST, Vec::new());
    let target = Target { driver, cuda, gpus, glibc, arch, glibc_assumed: false, arch_assumed: false, nodes };
    Ok(Node { target, is_overridden })
}

/// The kernel lists every GPU, and NVML only those that this job may use. That matters if they differ.
fn is_enough(kernel: &Reading) -> bool {
    kernel.driver.as_ref().is_some_and(|driver| HARDWARE.has_branch(driver.major()))
        && matches!(kernel.gpus.iter().map(|gpu| gpu.capability).all_equal_value(), Ok(Some(_)))
}

fn ask_driver(process: &Process, kernel: &Reading, failures: &mut Vec<String>) -> Result<Reading> {
    let timeout = probe_timeout(process)?;
    let mut reading = Reading::default();
    if kernel.has_driver() || has_nvml(process) {
        let query = query_library(Api::Nvml, process, timeout);
        failures.extend(query.failure);
        let nvml = query.messages.last().cloned().unwrap_or_default();
        reading = Reading { driver: nvml.driver, cuda: nvml.cuda, gpus: nvml.gpus, ..reading };
        // `nvidia-smi` would only ask the same library again.
        if !query.messages.is_empty() {
            return Ok(reading);
        }
    }
    if driver_folders::NVIDIA_SMI.iter().any(|program| process.which(program).is_some()) {
        reading = run_nvidia_smi(process, timeout, failures);
    }
    Ok(reading)
}

/// Spares a login node the child process. WSL2 and some containers have a driver but not the kernel's files.
fn has_nvml(process: &Process) -> bool {
    let soname = Api::Nvml.soname();
    let mut folders = driver_folders::to_probe(process);
    // SAFETY: NVML does nothing until `nvmlInit`, and nothing in it is called here.
    folders.any(|folder| folder.join(&soname).exists()) || unsafe { libloading::Library::new(&soname) }.is_ok()
}
