//! `doctor --pid`: what a running process has really loaded, and whether it has a GPU open.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;

use itertools::Itertools;

use super::fit;
use super::{Finding, Inputs, LibraryLocation, Report, driver};
use crate::activate::{LD_LIBRARY_PATH, is_stubs_folder};
use crate::error::{Error, Result};
use crate::host::Probe;
use crate::inspect::file_name;
use crate::model::is_name_of;
use crate::process::Process;
use crate::toolkit::CudaLibrary;
use crate::{disk, host};

/// The driver opens this as it starts, before it opens any GPU.
const CONTROL_DEVICE: &str = "/dev/nvidiactl";

pub fn check(inputs: &Inputs<'_>, pid: u32) -> Result<Report> {
    let folder = PathBuf::from(format!("/proc/{pid}"));
    let files = host::mapped_cuda_files(&pid.to_string()).map_err(|error| match error.kind() {
        io::ErrorKind::NotFound => Error::usage(format!("there is no process {pid} on this machine"))
            .hint("Run doctor on the same node as the process. To get a notebook's process ID: import os; os.getpid()"),
        _ => Error::usage(format!("can't examine process {pid}: {error}"))
            .caused_by(error)
            .hint("Only your own processes can be examined."),
    })?;
    let read_nul_separated = |file: &str| {
        String::from_utf8_lossy(&std::fs::read(folder.join(file)).unwrap_or_default())
            .split_terminator('\0')
            .map(str::to_owned)
            .collect::<Vec<_>>()
    };
    let environment = read_nul_separated("environ");
    let variables: BTreeMap<&str, &str> = environment.iter().filter_map(|entry| entry.split_once('=')).collect();

    let open_files = disk::names_in(&folder.join("fd"))
        .into_iter()
        .filter_map(|fd| std::fs::read_link(folder.join("fd").join(fd)).ok())
        .map(|path| path.display().to_string())
        .collect_vec();
    let devices = open_files.iter().filter(|path| is_gpu_device(path)).unique().cloned().collect_vec();

    let mut report = Report::default();
    report.lines.push(format!(
        "Process {pid}: {}",
        console::truncate_str(&read_nul_separated("cmdline").join(" "), 100, "...")
    ));
    report
        .lines
        .push(format!("GPUs open: {}", if devices.is_empty() { "none".to_owned() } else { devices.join(", ") }));
    report.lines.push(format!("CUDA files loaded:{}", if files.is_empty() { " none" } else { "" }));
    for path in &files {
        report.lines.push(format!("  {}", path.display()));
        report.libraries.push(LibraryLocation {
            name: file_name(&path.to_string_lossy()).to_owned(),
            path: Some(path.display().to_string()),
            needed_by: None,
            why: None,
        });
    }
    let libraries: Vec<CudaLibrary> = files.iter().filter_map(|path| CudaLibrary::identify(path)).collect();
    report.findings.extend(fit::check_mixed_releases(inputs, &libraries));
    report.findings.extend(files.iter().filter(|path| path.parent().is_some_and(is_stubs_folder)).map(|path| {
        Finding::error(
            "driver-stub",
            path.display(),
            "The process has loaded a link stub, so its calls fail with error 34.",
            format!("Remove the stubs folder from {LD_LIBRARY_PATH}, and restart the process."),
        )
    }));
    if devices.is_empty() {
        let machine = host::examine(inputs.process)?;
        let has_started_driver = open_files.iter().any(|path| path == CONTROL_DEVICE);
        report.findings.push(explain_no_gpu(inputs.process, pid, &variables, &files, has_started_driver, &machine));
    }
    Ok(report)
}

/// Names the cause where the process or the machine shows one, and otherwise lists what it could be.
fn explain_no_gpu(
    process: &Process,
    pid: u32,
    variables: &BTreeMap<&str, &str>,
    files: &[PathBuf],
    has_started_driver: bool,
    machine: &Probe,
) -> Finding {
    let finding = |at: &str, cause: &str, fix: &str| {
        let message = format!("Process {pid} has no GPU open, so any work that it does is on the CPU. {cause}");
        Finding::error("process-no-gpu", at, message, fix)
    };
    let [run, kernel, doctor] = ["run", "kernel", "doctor"].map(|command| process.advise(command));
    let ask_doctor = format!(
        "If the process should be using the GPU by now, run `{doctor}` where it was started, with the same variables."
    );
    let libcuda = files.iter().find(|path| is_name_of("libcuda", file_name(&path.to_string_lossy())));
    let library_path = variables.get(LD_LIBRARY_PATH).map_or("unset".to_owned(), |path| format!("{path:?}"));
    let cuda_starts_here = machine.libcuda.as_ref().is_some_and(|libcuda| !libcuda.gpus.is_empty());
    if !machine.reading.has_driver() && !has_started_driver && machine.failures.is_empty() {
        finding(
            "libcuda.so.1",
            "No NVIDIA driver is running on this machine.",
            "Start the process on a GPU node, in a job that has a GPU.",
        )
    } else if let Some(value) = variables.get("CUDA_VISIBLE_DEVICES").filter(|value| driver::hides_all_gpus(value)) {
        finding(
            "CUDA_VISIBLE_DEVICES",
            &format!("It was started with CUDA_VISIBLE_DEVICES={value:?}."),
            "Restart the process without that setting, in a job that has a GPU.",
        )
    } else if let Some(stub) = libcuda.filter(|path| path.parent().is_some_and(is_stubs_folder)) {
        finding(
            &stub.display().to_string(),
            "Its libcuda is a link stub.",
            &format!("Restart it with `{run}`, which drops stubs from the library path."),
        )
    } else if has_started_driver {
        finding("libcuda.so.1", "It has started the driver, but has opened no GPU through it.", &ask_doctor)
    } else if !cuda_starts_here {
        finding(
            "libcuda.so.1",
            "doctor can't reach a GPU on this machine either.",
            &format!("Run `{doctor}` to see why."),
        )
    } else if libcuda.is_some() {
        // cuBLAS loads libcuda as soon as it's loaded itself, without starting the driver.
        let cause = "It has loaded libcuda, but either hasn't asked for a GPU yet, or was refused. CUDA does start here for doctor.";
        finding(&format!("/proc/{pid}"), cause, &ask_doctor)
    } else {
        let cause = format!(
            "It hasn't loaded libcuda: it hasn't asked for a GPU yet, is a build without CUDA, or didn't find a library. It was started with {LD_LIBRARY_PATH} {library_path}."
        );
        finding(
            &format!("/proc/{pid}"),
            &cause,
            &format!(
                "If the process should be using the GPU by now, restart it with `{run}`. For a notebook, register a kernel with `{kernel}`."
            ),
        )
    }
}

/// `/dev/nvidiaN`, or the device that WSL2 or a Jetson board uses instead.
fn is_gpu_device(path: &str) -> bool {
    path.strip_prefix("/dev/nvidia").is_some_and(|number| number.parse::<u32>().is_ok())
        || path == "/dev/dxg"
        || path.starts_with("/dev/nvgpu/")
}
