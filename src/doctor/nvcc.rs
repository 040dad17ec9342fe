//! Checks the nvcc that a build would use against the driver, the GPUs, the prefix and the host compiler.

use std::path::Path;

use super::fit::{self, UnsupportedGpus};
use super::{Finding, Inputs, Report};
use crate::catalog::HARDWARE;
use crate::disk;
use crate::host::{self, Probe, Reading, compiler};
use crate::model::{Component, CudaVersion, PackageSet, Target};
use crate::project::Advice;
use crate::resolve::{DriverFit, driver_fit};
use crate::toolkit::{KnownRelease, nvcc_release};
use crate::util::text;

/// Debian's and Ubuntu's nvcc package uses this wrapper, which picks a compatible GCC by itself.
const DEBIAN_GCC_WRAPPER: &str = "/usr/lib/nvidia-cuda-toolkit/bin/g++";

pub fn check(inputs: &Inputs<'_>, Probe { reading, .. }: &Probe, report: &mut Report) {
    let process = inputs.process;
    let package_set = inputs.installed.map(|installed| &installed.manifest.package_set);
    let prefix_has = |component| package_set.is_some_and(|package_set| package_set.has(component));
    let prefix_nvcc = match inputs.prefix {
        Some(prefix) if prefix_has(Component::NVCC) => Some(prefix.path().join("bin/nvcc")),
        _ => inputs.toolkit.and_then(|check| check.toolkit.layout.nvcc.clone()),
    };
    let is_from_prefix = prefix_nvcc.is_some();
    let nvcc = prefix_nvcc.or_else(|| process.which(process.raw("CUDACXX")?)).or_else(|| process.which("nvcc"));
    let Some(nvcc) = nvcc else { return };
    let Some(cuda) = nvcc_release(&nvcc) else {
        let message = "This nvcc doesn't run, or doesn't report its version.";
        report.findings.push(Finding::warning("nvcc-broken", nvcc.display(), message, install_nvcc(inputs)));
        return;
    };
    report.lines.push(format!("nvcc: {cuda} at {}", nvcc.display()));

    // The prefix's check already covers its own release.
    if !is_from_prefix {
        report.findings.extend(check_release(inputs, &nvcc, cuda, reading, package_set));
    }
    // The prefix's GCC and conda's each come with a sysroot, so this machine's headers and compilers don't matter.
    let has_sysroot = (is_from_prefix && prefix_has(Component::GCC)) || process.text("CONDA_BUILD_SYSROOT").is_some();
    if !has_sysroot {
        report.findings.extend(check_glibc_headers(cuda, inputs.advice));
        report.findings.extend(check_host_compiler(inputs, &nvcc, cuda, is_from_prefix));
    }
}

fn install_nvcc(inputs: &Inputs<'_>) -> String {
    let (install, run) = (inputs.advice.add(&[Component::NVCC]), inputs.advise_pinned("run"));
    format!("{install} to get a compatible nvcc. Build with `{run}`, which puts it first on PATH.")
}

/// nvcc's release must suit the driver and the GPUs, and match the prefix.
fn check_release(
    inputs: &Inputs<'_>,
    nvcc: &Path,
    cuda: CudaVersion,
    machine: &Reading,
    installed: Option<&PackageSet>,
) -> Vec<Finding> {
    let fix = install_nvcc(inputs);
    let at = nvcc.display();
    let driver = Target::describe_driver(machine.driver.as_ref(), machine.cuda);
    let mut findings = Vec::new();
    match driver_fit(cuda, machine.driver.as_ref(), machine.cuda) {
        Ok(DriverFit::Native) => {}
        Ok(DriverFit::Minor) => {
            let message = format!("nvcc {cuda} is newer than {driver}, which can't load its PTX (error 222).");
            findings.push(Finding::warning("nvcc-too-new", &at, message, &fix));
        }
        Err(_) => {
            let message = format!("Programs built with nvcc {cuda} can't run on {driver} (error 35).");
            findings.push(Finding::error("nvcc-too-new", &at, message, &fix));
        }
    }
    if let Some(UnsupportedGpus { reason, affects_all }) =
        fit::unsupported_gpus(KnownRelease::Series(cuda), &machine.gpus)
    {
        let message = format!("nvcc {cuda} {reason}.");
        findings.push(Finding::error("nvcc-gpu", &at, message, &fix).error_if(affects_all));
    }
    if let Some(installed) = installed.filter(|installed| installed.cuda.series != cuda) {
        let message = format!("This nvcc is {cuda}, but the prefix holds CUDA {}.", installed.cuda);
        findings.push(Finding::warning("nvcc-other-release", &at, message, &fix));
    }
    findings
}

fn check_glibc_headers(cuda: CudaVersion, advice: &Advice) -> Option<Finding> {
    let glibc = host::glibc();
    let fixed_in = HARDWARE.header_clash(cuda, &glibc)?;
    Some(Finding::error(
        "nvcc-glibc",
        "/usr/include",
        format!("nvcc {cuda} can't compile with the headers of glibc {glibc}. nvcc {fixed_in} is the first that can."),
        format!("{}.", advice.add_gcc()),
    ))
}

fn check_host_compiler(inputs: &Inputs<'_>, nvcc: &Path, cuda: CudaVersion, is_from_prefix: bool) -> Option<Finding> {
    let process = inputs.process;
    let real_path = disk::real_path(nvcc);
    let is_debian_package = Path::new(DEBIAN_GCC_WRAPPER).exists()
        && (real_path.starts_with("/usr/bin") || real_path.starts_with("/usr/lib"));
    if is_debian_package || compiler::non_gcc_choice(process).is_some() {
        return None;
    }
    let toolkit_root = real_path.ancestors().nth(2).unwrap_or(&real_path);
    let choice = match compiler::choose_gcc(process, toolkit_root, cuda) {
        Ok(choice) => choice,
        Err(problem) => {
            let fix = format!("{}.", inputs.advice.add_gcc());
            // A GPU node often has no compiler at all, and needs none.
            let has_compiler = process.which("g++").is_some();
            return Some(Finding::error("nvcc-gcc", "g++", format!("{problem}."), fix).error_if(has_compiler));
        }
    };
    // `cudapin run` passes the chosen GCC to the prefix's nvcc. Any other nvcc has to be told by the user.
    if is_from_prefix || choice.is_from_variable || choice.default.as_ref() == Some(&choice.gcc) {
        return None;
    }
    let path = text::shell_word(&choice.gcc.path.to_string_lossy());
    Some(Finding::error(
        "nvcc-gcc",
        "g++",
        format!("nvcc {cuda} doesn't accept the default g++, but does accept GCC {}.", choice.gcc.version),
        format!("Run `export CUDAHOSTCXX={path} NVCC_CCBIN={path}`, and pass `-ccbin {path}` to nvcc."),
    ))
}
