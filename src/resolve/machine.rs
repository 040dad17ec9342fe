//! Whether this machine can run a lock's packages, which may have been chosen for other machines.

use super::{DriverFit, driver_fit, gpu_obstacle};
use crate::catalog::{HARDWARE, supports_forward};
use crate::model::{Arch, Compatibility, Component, CudaVersion, Gpu, Package, ReleaseVersion, Target, Version};

/// Why this machine's architecture, or this glibc, can't load the libraries. `None` if they load.
pub fn why_cannot_load(packages: &[Package], glibc: &Version) -> Option<String> {
    why_cannot_load_on(packages, Arch::HOST, glibc)
}

pub(super) fn why_cannot_load_on(packages: &[Package], arch: Arch, glibc: &Version) -> Option<String> {
    packages.iter().find_map(|package| match &package.glibc {
        _ if package.arch != arch => {
            Some(format!("the libraries are for {}, and this machine is {arch}", package.arch))
        }
        Some(needs) if needs > glibc => {
            Some(format!("{} needs glibc {needs}, and this machine has {glibc}", package.component))
        }
        _ => None,
    })
}

/// Why this driver or these GPUs can't run the locked release. `None` if they can.
///
/// `locked_as` is the compatibility that the lock records. If that is native or forward, programs may rely on PTX, so
/// minor compatibility isn't enough.
pub fn why_cannot_run(
    cuda: ReleaseVersion,
    packages: &[Package],
    locked_as: Option<Compatibility>,
    (driver, driver_cuda): (Option<&Version>, Option<CudaVersion>),
    gpus: &[Gpu],
) -> Option<String> {
    let fit = if can_use_forward_driver(packages, driver, gpus) {
        Ok(DriverFit::Native)
    } else {
        driver_fit(cuda.series, driver, driver_cuda)
    };
    let gpu_problems: Vec<String> = gpus.iter().filter_map(|gpu| gpu_problem(cuda.series, packages, gpu)).collect();
    let problem = match fit {
        Err(obstacle) => obstacle.to_string(),
        Ok(DriverFit::Minor) if matches!(locked_as, Some(Compatibility::Native | Compatibility::Forward)) => {
            format!("is newer than {}, so PTX wouldn't load (error 222)", Target::describe_driver(driver, driver_cuda))
        }
        // Fail only if no GPU is supported. An old card beside the others may just drive a display.
        Ok(_) if gpu_problems.len() == gpus.len() => gpu_problems.into_iter().next()?,
        Ok(_) => return None,
    };
    Some(format!("this machine can't run CUDA {cuda}, which {problem}"))
}

/// Whether the packages include a forward-compatibility driver that works on top of `driver`.
fn has_forward_driver_for(packages: &[Package], driver: Option<&Version>) -> bool {
    let compat = packages.iter().find(|package| package.component == Component::COMPAT);
    let compat_cuda = compat.and_then(|package| HARDWARE.cuda_for_driver(&package.version));
    compat_cuda.zip(driver).is_some_and(|(cuda, driver)| HARDWARE.runs_forward(cuda, driver.major()))
}

/// Whether the packages' forward-compatibility driver would start on a machine. It refuses GeForce cards and Jetson boards.
pub fn can_use_forward_driver(packages: &[Package], driver: Option<&Version>, gpus: &[Gpu]) -> bool {
    has_forward_driver_for(packages, driver) && (gpus.is_empty() || gpus.iter().any(supports_forward))
}

/// Why the release, or an add-on such as cuDNN, doesn't support the GPU.
pub fn gpu_problem(series: CudaVersion, packages: &[Package], gpu: &Gpu) -> Option<String> {
    if let Some(obstacle) = gpu_obstacle(series, gpu) {
        return Some(obstacle.to_string());
    }
    let capability = gpu.capability?;
    let add_on = packages.iter().find(|package| !HARDWARE.add_on_supports(package, capability))?;
    Some(format!("has {} {}, with no code for {gpu}", add_on.component, add_on.version))
}
