//! Checks that a program started here can reach a driver and a GPU.

use std::path::{Path, PathBuf};

use super::{Finding, Inputs};
use crate::activate::{APPTAINER_DRIVER, LD_LIBRARY_PATH, is_stubs_folder};
use crate::host::{LostGpu, Probe, Status, driver_folders};
use crate::model::Target;
use crate::process::Process;
use crate::resolve::driver_fit;
use crate::smoke::errors::{self, NO_DEVICE};

const VISIBLE_DEVICES: &str = "CUDA_VISIBLE_DEVICES";
/// Slurm sets one of these in a job that was given a GPU.
const JOB_GPU_VARIABLES: [&str; 3] = ["SLURM_JOB_GPUS", "SLURM_STEP_GPUS", "SLURM_GPUS_ON_NODE"];

pub fn check(inputs: &Inputs<'_>, probe: &Probe) -> Vec<Finding> {
    let process = inputs.process;
    let mut findings = Vec::new();
    findings.extend(check_presence(inputs, probe));
    findings.extend(check_initialisation(probe));
    findings.extend(check_devices(process, probe));
    findings.extend(check_lost_gpus(probe));
    findings.extend(check_version(inputs, probe));
    for failure in &probe.failures {
        let fix = "Ask an admin to reset the GPUs or reboot this machine.";
        findings.push(Finding::error("driver-stuck", libcuda_path(probe), failure, fix));
    }
    findings.extend(check_stubs(process, probe));
    findings
}

fn libcuda_path(probe: &Probe) -> &str {
    probe.libcuda.as_ref().map_or("libcuda.so.1", |libcuda| &libcuda.file)
}

/// Inside a container, the flag that makes its runtime pass the host's GPUs in.
fn container_gpu_flag(process: &Process) -> Option<&'static str> {
    if process.is_in_apptainer() || Path::new(APPTAINER_DRIVER).is_dir() {
        Some("--nv")
    } else if ["/.dockerenv", "/run/.containerenv"].iter().any(|marker| Path::new(marker).exists()) {
        Some("--gpus all")
    } else {
        None
    }
}

/// A driver must be running, and the loader must find its libcuda.
fn check_presence(inputs: &Inputs<'_>, probe: &Probe) -> Option<Finding> {
    let container_flag = container_gpu_flag(inputs.process);
    if matches!(probe.reading.status, Status::NoDriver | Status::Stub) && !probe.reading.has_driver() {
        let fix = if Path::new(driver_folders::WSL).is_dir() {
            "This is WSL2. Install NVIDIA's Windows driver, not a Linux driver.".to_owned()
        } else if let Some(flag) = container_flag {
            format!("This is a container. Start it with {flag}, on a machine that has a GPU.")
        } else {
            "That is usual on a login node. Run this in a job with a GPU; if it fails there too, ask an admin to load the driver.".to_owned()
        };
        let finding = Finding::error("driver-absent", "libcuda.so.1", "No NVIDIA driver is running here.", fix);
        return Some(finding.error_if(inputs.require_gpu));
    }
    match (&probe.libcuda, container_flag) {
        (None, Some(flag)) => Some(Finding::error(
            "container-no-driver",
            "libcuda.so.1",
            "The host has an NVIDIA driver, but its libraries aren't in this container.",
            format!("Start the container with {flag}."),
        )),
        (None, None) => Some(Finding::error(
            "driver-library-missing",
            "libcuda.so.1",
            "NVIDIA's kernel module is loaded, but libcuda.so.1 is missing or doesn't load.",
            "Ask an admin to install the driver's CUDA libraries, in the same version as the kernel module.",
        )),
        (Some(libcuda), _) if !libcuda.found_by_soname && probe.stub.is_none() => {
            let folder = Path::new(&libcuda.file).parent()?;
            Some(Finding::error(
                "driver-off-path",
                LD_LIBRARY_PATH,
                format!("The driver is in {}, where the loader doesn't look.", folder.display()),
                advise_adding(inputs.process, folder),
            ))
        }
        (Some(_), _) => None,
    }
}

/// How to make the loader search the driver's `folder`.
fn advise_adding(process: &Process, folder: &Path) -> String {
    let is_added_by_us = driver_folders::for_library_path().iter().any(|added| added == folder);
    let (run, kernel) = (process.advise("run"), process.advise("kernel"));
    let shortcut = if is_added_by_us { format!(" `{run}` and `{kernel}` do that.") } else { String::new() };
    format!("Add {} to {LD_LIBRARY_PATH}.{shortcut}", folder.display())
}

/// `cuInit` must succeed.
fn check_initialisation(probe: &Probe) -> Option<Finding> {
    let file = libcuda_path(probe);

    let code = probe.libcuda.as_ref().and_then(|libcuda| libcuda.init_status).map(i32::unsigned_abs);
    match (probe.reading.status, &probe.stray_libcuda) {
        (Status::Mismatch, Some(stray)) => Some(Finding::error(
            "driver-compat",
            file,
            format!(
                "A forward-compatibility libcuda is loaded instead of this machine's libcuda, and doesn't work here (error {}).",
                code.unwrap_or(errors::MISMATCH)
            ),
            &stray.fix,
        )),
        (Status::Mismatch, None) => Some(Finding::error(
            "driver-mismatch",
            file,
            "The driver's libraries and its kernel module have different versions, as happens after an upgrade.",
            "Ask an admin to reboot this machine. Until then, use another node.",
        )),
        (Status::Ok, _) => {
            let code = code.filter(|code| ![0, NO_DEVICE].contains(code))?;
            Some(Finding::error(
                "driver-failed",
                file,
                format!("CUDA fails to start, with error {code}."),
                format!("Likely cause: {}", errors::meaning(code)),
            ))
        }
        _ => None,
    }
}

/// Whether this value of `CUDA_VISIBLE_DEVICES` hides every GPU, whatever the machine has.
pub fn hides_all_gpus(value: &str) -> bool {
    ["", "-1", "none", "nodevfiles"].contains(&value.trim().to_lowercase().as_str())
}

/// At least one GPU must be visible to this process.
fn check_devices(process: &Process, probe: &Probe) -> Option<Finding> {
    let status = probe.reading.status;
    let has_driver = probe.reading.has_driver();
    let visible = process.raw(VISIBLE_DEVICES).map(|value| value.to_string_lossy());
    let was_given_gpu = JOB_GPU_VARIABLES.iter().any(|name| process.text(name).is_some());
    let job_without_gpu = if was_given_gpu { None } else { process.text("SLURM_JOB_ID") };
    // It's Slurm that sets `NoDevFiles`, in a job without a GPU.
    let hidden_by_user = visible.as_ref().is_some_and(|value| hides_all_gpus(value) && value != "NoDevFiles");

    if let Some(job) = &job_without_gpu
        && (status == Status::NoDriver || (status == Status::NoDevice && !hidden_by_user))
    {
        let message = format!("Job {job} was given no GPU.");
        let fix = "Submit it again with --gpus 1, to a partition that has GPUs.";
        return Some(Finding::error("job-no-gpu", "SLURM_JOB_GPUS", message, fix).error_if(has_driver));
    }
    if let Some(value) = visible
        && (hides_all_gpus(&value) || status == Status::NoDevice)
    {
        let message = format!("{VISIBLE_DEVICES} is {value:?}, which hides every GPU.");
        let fix = if job_without_gpu.is_some() {
            "This job requested no GPU. Submit it again with --gpus 1, and let Slurm set the variable."
        } else {
            "Unset it, or name a GPU that exists, such as 0."
        };
        return Some(Finding::error("devices-hidden", VISIBLE_DEVICES, message, fix).error_if(has_driver));
    }
    (status == Status::NoDevice && !probe.has_lost_every_gpu()).then(|| {
        Finding::error(
            "no-device",
            "/dev/nvidia0",
            "The driver is running, but CUDA sees no GPU.",
            "In a job, request a GPU. Otherwise ask an admin for access to /dev/nvidia*, or for a GPU instance if MIG is enabled.",
        )
    })
}

/// A lost GPU is only a warning while CUDA has another to run on.
fn check_lost_gpus(probe: &Probe) -> impl Iterator<Item = Finding> {
    let none_works = probe.libcuda.as_ref().is_none_or(|libcuda| libcuda.gpus.is_empty());
    probe.lost_gpus.iter().map(move |gpu| {
        let message = format!("A GPU {}, so CUDA can't use it.", gpu.problem());
        Finding::error("gpu-lost", gpu.name(), message, LostGpu::FIX).error_if(none_works)
    })
}

/// The driver must support at least the oldest release in the catalog.
fn check_version(inputs: &Inputs<'_>, Probe { reading, .. }: &Probe) -> Option<Finding> {
    let oldest = inputs.catalog.releases().last()?.cuda.series;
    let is_too_old = reading.cuda.is_none_or(|driver_cuda| driver_cuda.major < 11)
        && driver_fit(oldest, reading.driver.as_ref(), reading.cuda).is_err();
    let driver = Target::describe_driver(reading.driver.as_ref(), reading.cuda);
    is_too_old.then(|| {
        Finding::error(
            "driver-too-old",
            "the kernel's nvidia module",
            format!("This machine has {driver}, which is too old for CUDA 11 or later."),
            "Ask an admin to upgrade the driver.",
        )
    })
}

/// No link stub of libcuda may be on the loader's path.
fn check_stubs(process: &Process, probe: &Probe) -> Vec<Finding> {
    let entries = process.path_list(LD_LIBRARY_PATH);
    let libcuda_in = |entry: &PathBuf| {
        ["libcuda.so.1", "libcuda.so"].map(|name| entry.join(name)).into_iter().find(|file| file.exists())
    };
    let mut stubs: Vec<PathBuf> =
        entries.iter().filter(|entry| is_stubs_folder(entry)).filter_map(libcuda_in).collect();
    // The probe also finds a stub whose folder has another name, or is in the loader's cache.
    if let Some(probed) = probe.stub.as_ref().map(|stub| Path::new(&stub.file))
        && stubs.iter().all(|stub| stub.parent() != probed.parent())
    {
        stubs.push(probed.to_owned());
    }
    let finding = |stub: &PathBuf| {
        let fix = match entries.iter().find(|entry| stub.parent() == Some(entry)) {
            Some(entry) => {
                format!(
                    "Remove {} from {LD_LIBRARY_PATH}. For linking, put it on LIBRARY_PATH instead.",
                    entry.display()
                )
            }
            None => "Ask an admin to remove its folder from /etc/ld.so.conf.d.".to_owned(),
        };
        Finding::error(
            "driver-stub",
            stub.display(),
            "A link stub of libcuda is on the loader's path. Programs that load it fail with error 34.",
            fix,
        )
    };
    stubs.iter().map(finding).collect()
}
