//! Whether one published build of a framework runs on one target.

use std::fmt;

use crate::catalog::{HARDWARE, PublishedBuild, Wheel};
use crate::model::{Arch, CudaVersion, Gpu, PythonVersion, Target, Version};
use crate::resolve::assess::target_fit;
use crate::resolve::{DriverFit, Obstacle, gpu_obstacle};

/// Why a build can't be used.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Misfit {
    Arch(Arch),
    Python(PythonVersion),
    Glibc {
        needs: Version,
        has: Version,
    },
    NoCode(Gpu),
    OnlyPtx(Gpu),
    /// Its CUDA doesn't suit the driver or a GPU.
    Cuda(Obstacle),
}

/// A phrase whose subject is the build.
impl fmt::Display for Misfit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Arch(arch) => write!(f, "has no CUDA wheel for {arch}"),
            Self::Python(python) => write!(f, "has no wheel for Python {python}"),
            Self::Glibc { needs, has } => write!(f, "needs glibc {needs}, not {has}"),
            Self::NoCode(gpu) => write!(f, "has no code for {gpu}"),
            Self::OnlyPtx(gpu) => write!(f, "has only PTX for {gpu}, which the driver would take minutes to compile"),
            Self::Cuda(obstacle) => obstacle.fmt(f),
        }
    }
}

pub fn driver_fit(build: &PublishedBuild, target: &Target) -> Result<DriverFit, Obstacle> {
    // For a build with no libraries of its own, cudapin installs a release that suits the driver.
    let series = if build.brings_libraries() { build.newest_series() } else { build.cuda().as_release().series };
    target_fit(series, target)
}

/// Empty if the build runs there.
pub fn misfits(build: &PublishedBuild, target: &Target, python: Option<PythonVersion>) -> Vec<Misfit> {
    let Some(wheel) = build.wheel(target.arch) else { return vec![Misfit::Arch(target.arch)] };
    let mut misfits = Vec::from_iter(driver_fit(build, target).err().map(Misfit::Cuda));
    misfits.extend(target.gpus.iter().filter_map(|gpu| gpu_misfit(build, wheel, gpu, target.cuda)));
    if wheel.glibc > target.glibc {
        misfits.push(Misfit::Glibc { needs: wheel.glibc.clone(), has: target.glibc.clone() });
    }
    misfits.extend(python.filter(|python| !build.pythons.contains(python)).map(Misfit::Python));
    misfits
}

/// PTX doesn't count as code for a GPU. Compiling a framework's PTX takes many minutes at the start of a job, and fails
/// under minor compatibility.
fn gpu_misfit(build: &PublishedBuild, wheel: &Wheel, gpu: &Gpu, driver_cuda: Option<CudaVersion>) -> Option<Misfit> {
    let capability = gpu.capability?;
    let series = build.newest_series();
    let has_cubin =
        wheel.cubins.as_ref().is_none_or(|all| all.iter().any(|it| HARDWARE.runs(capability, driver_cuda, it)));
    // Before CUDA 13, NVIDIA's wheels for Arm serve only servers.
    let needs_jetson_libraries = HARDWARE.is_system_on_chip(capability) && series.major < 13;
    if !has_cubin || needs_jetson_libraries {
        let has_ptx = !needs_jetson_libraries && wheel.ptx.is_some_and(|oldest| oldest <= capability);
        return Some(if has_ptx { Misfit::OnlyPtx(gpu.clone()) } else { Misfit::NoCode(gpu.clone()) });
    }
    gpu_obstacle(series, gpu).map(Misfit::Cuda)
}
