//! Checks that the GPU code embedded in a program runs on each machine that the program is meant for.

use std::path::Path;

use itertools::Itertools;

use super::{Finding, Inputs, Report};
use crate::catalog::HARDWARE;
use crate::elf::{GpuBuild, GpuCode};
use crate::host::Probe;
use crate::model::{Capability, Compatibility, Component, CudaVersion, Gpu};
use crate::python::Environment;

/// A GPU that the program must run on.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct RequiredGpu {
    pub capability: Capability,
    /// The newest CUDA that its driver supports, if known.
    pub driver_cuda: Option<CudaVersion>,
}

impl RequiredGpu {
    fn runs(self, build: &GpuBuild) -> bool {
        HARDWARE.runs(self.capability, self.driver_cuda, build)
    }

    pub fn is_covered_by(self, code: &GpuCode) -> bool {
        code.builds.iter().any(|build| self.runs(build))
    }

    /// Whether the code would run if this GPU's driver, where unknown, is new enough.
    pub fn may_be_covered_by(self, code: &GpuCode) -> bool {
        Self { driver_cuda: self.driver_cuda.or(Some(HARDWARE.jetson_runs_other_cubins)), ..self }.is_covered_by(code)
    }

    /// Whether the driver would have to compile PTX for this GPU.
    pub fn has_only_ptx_in(self, code: &GpuCode) -> bool {
        self.is_covered_by(code) && !code.builds.iter().any(|build| !build.ptx && self.runs(build))
    }
}

/// The GPUs of this machine, of the lock's targets, and of the flags.
fn required_gpus(inputs: &Inputs<'_>, Probe { reading, .. }: &Probe) -> Vec<RequiredGpu> {
    let mut required = Vec::new();
    let mut add = |gpus: &[Gpu], driver_cuda| {
        required.extend(gpus.iter().filter_map(|gpu| Some(RequiredGpu { capability: gpu.capability?, driver_cuda })));
    };
    add(&reading.gpus, reading.cuda);
    if let Some(locked) = inputs.locked {
        let forward_cuda = (locked.compatibility == Compatibility::Forward).then_some(locked.cuda.series);
        for target in &locked.targets {
            add(&target.gpus, target.cuda.max(forward_cuda));
        }
    }
    for target in inputs.targets.iter().filter(|_| inputs.has_target_flags) {
        add(&target.gpus, if inputs.has_only_gpu_flag { None } else { target.cuda });
    }
    required.into_iter().unique().collect()
}

pub fn advise_compatible_nvcc(inputs: &Inputs<'_>) -> String {
    let run = inputs.advise_pinned("run");
    format!("Rebuild it under `{run}`, which selects a compatible nvcc and the targets' GPUs, or get another build.")
}

/// A rebuild under `cudapin run` helps only if the lock has the GPU, and the compiler takes it from there.
fn advise_rebuild(inputs: &Inputs<'_>, required: &[RequiredGpu], uncovered: &[RequiredGpu]) -> String {
    let missing = uncovered.iter().map(|gpu| gpu.capability.sm()).unique().join(" and ");
    if inputs.toolkit.is_some() {
        return format!("Rebuild it from clean with {missing} added to the build's GPUs, or get another build.");
    }
    let locked = inputs.locked.map(|locked| locked.capabilities(locked.install_arch())).unwrap_or_default();
    let mut command = inputs.process.advise("run");
    if !uncovered.iter().all(|gpu| locked.contains(&gpu.capability)) {
        let numbers = required.iter().map(|gpu| gpu.capability.number()).sorted().dedup().join(";");
        command += &format!(" -- env CUDAARCHS='{numbers}'");
    }
    let first_step = match inputs.installed.map(|installed| &installed.manifest.package_set) {
        Some(installed) if installed.has_nvcc_launcher() => String::new(),
        Some(installed) if installed.has(Component::NVCC) => {
            format!(
                "Run `{}` to get an nvcc that takes its GPUs from cudapin. ",
                inputs.process.advise("install --upgrade")
            )
        }
        _ => format!("{} to get an nvcc that takes its GPUs from cudapin. ", inputs.advice.add(&[Component::NVCC])),
    };
    format!(
        "{first_step}Rebuild it from clean under `{command}`, or get another build. \
         If the build names its own GPUs or calls clang, add {missing} there."
    )
}

pub fn check(inputs: &Inputs<'_>, probe: &Probe, path: &Path, code: &GpuCode, report: &mut Report) {
    let gpus = required_gpus(inputs, probe);
    let at = path.display();
    let (mut covered, uncovered): (Vec<RequiredGpu>, Vec<_>) = gpus.iter().partition(|gpu| gpu.is_covered_by(code));
    covered.retain(|gpu| uncovered.iter().all(|other| other.capability != gpu.capability));
    let names = |gpus: &[RequiredGpu]| gpus.iter().map(|gpu| gpu.capability.sm()).unique().join(" and ");
    let coverage = if covered.is_empty() { String::new() } else { format!(". That covers {}", names(&covered)) };
    report.lines.push(format!("GPU code in {}: {code}{coverage}", inputs.process.show(path)));
    if !uncovered.is_empty() {
        let mut message = format!("This file has no code for {} (error 209), only {code}.", names(&uncovered));
        let is_certain = uncovered.iter().any(|gpu| !gpu.may_be_covered_by(code));
        if !is_certain {
            message += &format!(
                " A Jetson runs that only with a driver for CUDA {} or later.",
                HARDWARE.jetson_runs_other_cubins
            );
        }
        let fix = match Environment::site_packages_above(path) {
            Some(_) => format!("Install a build of that package with code for {}.", names(&uncovered)),
            None => advise_rebuild(inputs, &gpus, &uncovered),
        };
        report.findings.push(Finding::error("no-code-for-gpu", &at, message, fix).error_if(is_certain));
    }

    // The PTX version shows which CUDA built the file, and so which cudart may be statically linked into it.
    let Some(built_with) = code.ptx_needs else { return };
    report.findings.extend(gpus.iter().find_map(|gpu| {
        let driver_cuda = gpu.driver_cuda?;
        if driver_cuda.major < built_with.major {
            let message = format!(
                "This file was built with CUDA {built_with}, but a driver that it must run on supports only CUDA {driver_cuda} (error 35)."
            );
            Some(Finding::error("driver-too-old", &at, message, advise_compatible_nvcc(inputs)))
        } else if driver_cuda < built_with && gpu.has_only_ptx_in(code) {
            let message = format!(
                "For {} this file has only PTX from CUDA {built_with}, but that GPU's driver supports only CUDA {driver_cuda} (error 222).",
                gpu.capability.sm()
            );
            Some(Finding::error("ptx-too-new", &at, message, advise_compatible_nvcc(inputs)))
        } else {
            None
        }
    }));
}
