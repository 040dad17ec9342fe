//! Probing this machine: the driver's libraries, then `nvidia-smi`, then the kernel's files.

use std::ffi::CStr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use super::libraries::{self, Api, CUDA_NO_DEVICE, CUDA_STUB, LibraryInfo, NVML_NOT_LOADED};
use super::wait::{self, probe_timeout};
use super::{LostGpu, Reading, Status, StrayLibcuda, driver_folders, report};
use crate::error::{Error, Result};
use crate::model::{Arch, CudaVersion, Gpu, Version};
use crate::process::Process;
use crate::util::child::{self, Ending};
use crate::util::threads;

const OVERRIDE: &str = "CONDA_OVERRIDE_CUDA";
/// How long `nvidia-smi` gets once a library has hung or crashed. The driver has had its time to start by then.
const SMI_TIMEOUT_AFTER_FAILURE: Duration = Duration::from_secs(20);
const NVML_MISMATCH: i32 = 18;
const CUDA_MISMATCHES: [i32; 2] = [803, 804];

pub fn glibc() -> Version {
    // SAFETY: the function returns a pointer to a static, NUL-terminated string.
    let version = unsafe { CStr::from_ptr(libc::gnu_get_libc_version()) }.to_string_lossy();
    let numbers = version.split(|c: char| !c.is_ascii_digit()).take(2).collect::<Vec<_>>().join(".");
    numbers.parse().expect("glibc's version starts with two numbers")
}

/// The version in `CONDA_OVERRIDE_CUDA`.
pub(super) fn overridden_cuda(process: &Process) -> Result<Option<CudaVersion>> {
    let overridden = process
        .text(OVERRIDE)
        .map(|text| text.parse::<CudaVersion>().or_else(|problem| format!("{text}.0").parse().or(Err(problem))));
    overridden.transpose().map_err(|problem| Error::usage(problem).at(OVERRIDE))
}

/// Probes this machine, then applies `CONDA_OVERRIDE_CUDA`.
pub fn probe(process: &Process) -> Result<Reading> {
    let overridden = overridden_cuda(process)?;
    let mut reading = probe_hardware(process)?;
    match overridden {
        Some(cuda) => {
            if reading.cuda != Some(cuda) {
                reading.driver = None;
            }
            reading.cuda = Some(cuda);
            reading.notes.push(format!("{OVERRIDE} sets the driver's CUDA version to {cuda}."));
        }
        // As in conda, an empty value means that there is no CUDA.
        None if process.raw(OVERRIDE).is_some() => {
            let notes =
                vec![format!("{OVERRIDE} is set but empty, which means no driver. Unset it to probe this machine.")];
            reading =
                Reading { status: Status::NoDriver, driver: None, cuda: None, gpus: Vec::new(), notes, ..reading };
        }
        None => {}
    }
    Ok(reading)
}

/// The version of the loaded kernel module. This reads one file, so it's much faster than a probe.
pub fn kernel_driver() -> Option<Version> {
    std::fs::read_to_string("/sys/module/nvidia/version").ok()?.parse().ok()
}

/// Probes this machine, ignoring `CONDA_OVERRIDE_CUDA`.
pub fn probe_hardware(process: &Process) -> Result<Reading> {
    examine(process).map(|probe| probe.reading)
}

/// A reading, with the evidence behind it that doctor needs.
pub struct Probe {
    pub reading: Reading,
    /// The real libcuda, if one loaded.
    pub libcuda: Option<LibraryInfo>,
    /// A link stub of libcuda, if one was found before any real libcuda.
    pub stub: Option<LibraryInfo>,
    /// Set if the libcuda that loaded is why the status is `Mismatch`.
    pub stray_libcuda: Option<StrayLibcuda>,
    pub lost_gpus: Vec<LostGpu>,
    /// A message for each query that hung, crashed or couldn't start.
    pub failures: Vec<String>,
}

impl Probe {
    pub fn has_lost_every_gpu(&self) -> bool {
        !self.lost_gpus.is_empty() && self.lost_gpus.len() >= self.reading.gpus.len()
    }
}

/// Like `probe_hardware`, but keeps the evidence.
pub fn examine(process: &Process) -> Result<Probe> {
    let timeout = probe_timeout(process)?;
    let (nvml_query, cuda_query) =
        threads::both(|| query_library(Api::Nvml, process, timeout), || query_library(Api::Cuda, process, timeout))?;
    child::check_none_refused()?;
    let mut failures: Vec<String> = [nvml_query.failure, cuda_query.failure].into_iter().flatten().collect();
    let nvml = nvml_query.messages.last().cloned().unwrap_or_default();
    let stub = cuda_query.messages.iter().find(|info| info.init_status == Some(CUDA_STUB)).cloned();
    let libcuda = cuda_query.messages.last().filter(|info| info.init_status != Some(CUDA_STUB)).cloned();
    let cuda_status = libcuda.as_ref().and_then(|libcuda| libcuda.init_status);

    let refused_libcuda = libcuda.as_ref().filter(|_| cuda_status.is_some_and(|code| CUDA_MISMATCHES.contains(&code)));
    let stray_libcuda = refused_libcuda
        .and_then(|libcuda| StrayLibcuda::identify(process, Path::new(&libcuda.file), nvml.driver.as_ref()));
    let mut mismatch = nvml.init_status == Some(NVML_MISMATCH) || refused_libcuda.is_some();
    let mut reported_not_loaded = nvml.init_status == Some(NVML_NOT_LOADED);
    let lost_gpus = nvml.lost_gpus;
    let gpu_count = nvml.gpus.len() + lost_gpus.len();
    let mut reading = Reading {
        driver: nvml.driver,
        cuda: nvml.cuda,
        gpus: nvml.gpus,
        glibc: Some(glibc()),
        arch: Some(Arch::HOST),
        ..Reading::default()
    };
    if reading.gpus.is_empty() {
        reading.gpus = libcuda.iter().flat_map(|libcuda| libcuda.gpus.clone()).collect();
    }
    let is_incomplete = |reading: &Reading| reading.driver.is_none() || reading.gpus.is_empty();
    if is_incomplete(&reading) {
        let limit = if failures.is_empty() { timeout } else { timeout.min(SMI_TIMEOUT_AFTER_FAILURE) };
        let smi = run_nvidia_smi(process, limit, &mut failures);
        mismatch |= smi.status == Status::Mismatch;
        reported_not_loaded |= smi.status == Status::NoDriver;
        fill_missing(&mut reading, smi);
    }
    // The kernel's files are visible even in a container that lacks the driver's libraries and tools.
    let userspace_found_driver = reading.driver.is_some();
    if is_incomplete(&reading) {
        fill_missing(&mut reading, read_kernel_files());
    }

    let driver_is_loaded =
        reading.driver.is_some() || cuda_status == Some(0) || (libcuda.is_some() && !reported_not_loaded);
    if mismatch {
        // The libraries on disk aren't the driver that is running, so only the kernel module's version counts.
        reading.cuda = None;
    } else if driver_is_loaded {
        reading.cuda = libcuda.as_ref().and_then(|libcuda| libcuda.cuda).or(reading.cuda);
    }
    let sees_no_gpu = match cuda_status {
        Some(0) => libcuda.as_ref().is_some_and(|libcuda| libcuda.gpus.is_empty()),
        Some(code) => code == CUDA_NO_DEVICE,
        None => userspace_found_driver && reading.gpus.is_empty(),
    };
    reading.status = if mismatch {
        Status::Mismatch
    } else if stub.is_some() && libcuda.is_none() {
        Status::Stub
    } else if !driver_is_loaded {
        Status::NoDriver
    } else if sees_no_gpu {
        Status::NoDevice
    } else {
        Status::Ok
    };
    // A lost GPU may be of an older model than the others, and a lock must still fit it once it's back. A fallback may
    // have listed it already.
    for lost in lost_gpus.iter().take(gpu_count.saturating_sub(reading.gpus.len())) {
        reading.gpus.insert(reading.gpus.len().min(lost.index as usize), Gpu { name: None, capability: None });
    }
    let mut probe =
        Probe { reading: reading.with_inferred_fields(), libcuda, stub, stray_libcuda, lost_gpus, failures };
    probe.reading.notes = notes(&probe, process, userspace_found_driver);
    Ok(probe)
}

/// Each problem that the probe met, with its fix.
fn notes(probe: &Probe, process: &Process, userspace_found_driver: bool) -> Vec<String> {
    let mut notes = probe.failures.clone();
    notes.extend(probe.lost_gpus.iter().map(|gpu| format!("{} {}. {}", gpu.name(), gpu.problem(), LostGpu::FIX)));
    notes.extend(explain_status(probe, process, userspace_found_driver));
    if let Some(LibraryInfo { file, .. }) = &probe.stub {
        notes.push(format!(
            "{file} is a link stub, not a driver. Remove its folder from LD_LIBRARY_PATH, or programs will fail with error 34."
        ));
    }
    notes
}

/// A note on why CUDA won't work here and how to fix it, if there is anything to say.
fn explain_status(probe: &Probe, process: &Process, userspace_found_driver: bool) -> Option<String> {
    if let Some(StrayLibcuda { file, fix }) = &probe.stray_libcuda {
        return Some(format!("{} hides this machine's own libcuda, and doesn't work here. {fix}", file.display()));
    }
    let libcuda = probe.libcuda.as_ref();
    let file = libcuda.map_or("libcuda", |libcuda| &libcuda.file);
    Some(match (probe.reading.status, libcuda) {
        (Status::Mismatch, _) => {
            "The driver's libraries don't match its kernel module, as happens after an upgrade. An admin needs to reboot this machine.".to_owned()
        }
        (Status::NoDriver, Some(_)) => format!("{file} is installed, but no driver is running, as is usual on a login node."),
        (Status::NoDriver, None) if Path::new(driver_folders::WSL).is_dir() => {
            "This is WSL2, which gets its driver from Windows. Install NVIDIA's Windows driver, not a Linux driver.".to_owned()
        }
        (Status::NoDevice, _) if probe.has_lost_every_gpu() => return None,
        (Status::NoDevice, _) => match process.raw("CUDA_VISIBLE_DEVICES") {
            Some(value) => format!("CUDA sees no GPU, and CUDA_VISIBLE_DEVICES is {value:?}. Unset it, or name a GPU that exists."),
            None => "CUDA sees no GPU. In a job, request one (Slurm: --gpus 1). If MIG is enabled, an admin must create a GPU instance.".to_owned(),
        },
        (Status::Ok, None) if !userspace_found_driver => {
            "NVIDIA's kernel module is loaded, but the driver's libraries aren't visible. If this is a container, start it with --nv or --gpus all.".to_owned()
        }
        (Status::Ok, Some(LibraryInfo { init_status: Some(code @ 1..), .. })) => {
            format!("CUDA failed to start, with error {code}. Run `cudapin doctor` to see why.")
        }
        _ => return None,
    })
}

pub(super) fn fill_missing(reading: &mut Reading, other: Reading) {
    reading.driver = reading.driver.take().or(other.driver);
    reading.cuda = reading.cuda.or(other.cuda);
    if reading.gpus.is_empty() {
        reading.gpus = other.gpus;
    }
}

pub(super) struct LibraryQuery {
    /// In the order that the child process sent them.
    pub messages: Vec<LibraryInfo>,
    /// Set if the child hung, crashed or couldn't start.
    pub failure: Option<String>,
}

/// Has a child process try each place where the library could be.
pub(super) fn query_library(api: Api, process: &Process, timeout: Duration) -> LibraryQuery {
    let soname = api.soname();
    let folders = driver_folders::to_probe(process);
    let outcome = child::self_command(libraries::SUBCOMMAND).and_then(|mut command| {
        command.arg(api.to_string()).arg("--").arg(&soname).args(folders.map(|folder| folder.join(&soname)));
        // The unversioned name goes last. Only a stub has that name without also having `.so.1`.
        wait::run(process, command.arg(format!("{api}.so")), timeout)
    });
    let outcome = match outcome {
        Ok(outcome) => outcome,
        Err(error) => {
            let failure = Some(format!("Can't start a process to query {api}: {error}."));
            return LibraryQuery { messages: Vec::new(), failure };
        }
    };
    let messages: Vec<LibraryInfo> = outcome.messages().collect();
    let last_as_json = messages.last().and_then(|info| serde_json::to_string(info).ok());
    process.reporter.detail(format_args!("{api}: {}", last_as_json.as_deref().unwrap_or("not found")));
    let file = messages.last().map_or(&soname, |info| &info.file);
    let failure = (outcome.ending != Ending::Exited(0))
        .then(|| format!("{file} {}. This node's driver may be stuck: tell an admin.", wait::describe(outcome.ending)));
    LibraryQuery { messages, failure }
}

pub(super) fn run_nvidia_smi(process: &Process, timeout: Duration, failures: &mut Vec<String>) -> Reading {
    let mut text = String::new();
    // Run it twice: only the query gives capabilities, but old versions reject it, and only the table gives the CUDA
    // version.
    for arguments in [&[][..], &["--query-gpu=name,compute_cap", "--format=csv"]] {
        let run = |program| wait::run(process, Command::new(program).args(arguments), timeout).ok();
        let Some(outcome) = driver_folders::NVIDIA_SMI.into_iter().find_map(run) else { break };
        text += &format!("{}\n{}\n", outcome.stdout, outcome.stderr);
        if !matches!(outcome.ending, Ending::Exited(_)) {
            failures.push(format!("nvidia-smi {}.", wait::describe(outcome.ending)));
            break;
        }
    }
    first_reading(&text)
}

pub(super) fn read_kernel_files() -> Reading {
    let gpus = std::fs::read_dir("/proc/driver/nvidia/gpus").into_iter().flatten().flatten();
    let mut files: Vec<PathBuf> = gpus.map(|entry| entry.path().join("information")).collect();
    files.sort();
    files.push("/proc/driver/nvidia/version".into());
    let mut reading =
        first_reading(&files.iter().filter_map(|file| std::fs::read_to_string(file).ok()).collect::<String>());
    reading.driver = reading.driver.or_else(kernel_driver);
    reading
}

fn first_reading(text: &str) -> Reading {
    report::parse(text).into_iter().flatten().next().unwrap_or_default()
}
