//! Running the smoke test on a prefix that cudapin installed, for `install` and `test`.

use std::time::Duration;

use crate::activate::{Binding, ShellEnvironment};
use crate::error::Result;
use crate::host::forward::Decision;
use crate::host::{self, Reading};
use crate::model::{Arch, Component, LockedEnvironment, PackageSet};
use crate::prefix::{Installed, Prefix};
use crate::project::Advice;
use crate::resolve;
use crate::smoke::{self, CudaUnderTest, GpuStages, Report};
use crate::workflow::Context;
use crate::workflow::python_environments::PythonEnvironments;

/// Why this machine's architecture or glibc can't load the libraries, if it can't.
pub fn why_cannot_load(package_set: &PackageSet) -> Option<String> {
    // A set with no packages still names the architecture of the Python environment's libraries.
    if let Some(arch) = package_set.arch.filter(|arch| *arch != Arch::HOST) {
        return Some(format!("the lock is for {arch}, and this machine is {}", Arch::HOST));
    }
    resolve::why_cannot_load(&package_set.packages, &host::glibc())
}

/// Why this machine's driver or GPUs can't run the release, if they can't.
pub fn why_cannot_run(
    package_set: &PackageSet,
    locked: Option<&LockedEnvironment>,
    machine: &Reading,
) -> Option<String> {
    let compatibility = locked.map(|locked| locked.compatibility);
    let driver = (machine.driver.as_ref(), machine.cuda);
    resolve::why_cannot_run(package_set.cuda, &package_set.packages, compatibility, driver, &machine.gpus)
}

pub fn run(
    context: &Context,
    prefix: &Prefix,
    installed: &Installed,
    python: Option<&PythonEnvironments<'_>>,
    advice: &Advice,
    mut gpu_stages: GpuStages,
    timeout: Duration,
) -> Result<Report> {
    let package_set = &installed.manifest.package_set;
    let capabilities = python.map(|python| python.locked.capabilities(Arch::HOST)).unwrap_or_default();
    let mut environment = ShellEnvironment::of_prefix(prefix, installed, &capabilities, Binding::Pinned)?;
    let mut folders = vec![installed.folder.join("lib")];
    if let Some(python) = python {
        python.add_to(&mut environment, package_set)?;
        folders.extend(python.folders(package_set).libraries);
    }
    if matches!(gpu_stages, GpuStages::Run { .. })
        && let Some(Decision::Failed(problem)) = environment.choose_driver(&context.process)?
    {
        gpu_stages =
            GpuStages::Fail(format!("{problem}. {}. `cudapin doctor` says more.", advice.set("compat", "none")));
    }
    let cuda = CudaUnderTest {
        root: prefix.path(),
        folders,
        environment,
        nvcc: package_set.has(Component::NVCC).then(|| (prefix.path().join("bin/nvcc"), package_set.cuda.series)),
        fixes: super::fixes(advice),
        scratch: context.store().ok().map(|store| store.work_folder()).filter(|work| work.is_dir()),
        packages: Some(&package_set.packages),
        capabilities,
    };
    smoke::run(&context.process, cuda, gpu_stages, timeout)
}
