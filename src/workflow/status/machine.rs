//! Whether this machine can run what is installed, or else what is locked. It goes by the tables, and runs no test.

use serde::Serialize;

use crate::error::Result;
use crate::host::{self, Reading, Status};
use crate::model::{Gpu, LockedEnvironment, PackageSet};
use crate::prefix::Installed;
use crate::process::Process;
use crate::project::Advice;
use crate::resolve::{self, DriverFit};
use crate::workflow::test::prefix::{why_cannot_load, why_cannot_run};

#[derive(Serialize)]
pub struct MachineStatus {
    #[serde(flatten)]
    pub reading: Reading,
    /// `None` if that can't be told here, as on a login node.
    pub fits: Option<bool>,
    pub reason: String,
    #[serde(skip)]
    pub(super) fix: Option<String>,
}

impl MachineStatus {
    pub(super) fn new(
        process: &Process,
        installed: Option<&Installed>,
        locked: Option<&LockedEnvironment>,
        advice: &Advice,
    ) -> Result<Self> {
        let reading = host::probe_hardware(process)?;
        let found = installed.map(|installed| installed.manifest.package_set.clone());
        // An unsound lock may have no packages at all.
        let package_set = found.or(locked.map(LockedEnvironment::install_set));
        let Some(package_set) = package_set else {
            return Ok(Self { reading, fits: None, reason: "there is no pinned CUDA to check".to_owned(), fix: None });
        };
        let matching = locked.filter(|locked| locked.set_for(&package_set).is_same(&package_set));
        let doctor = || Some(format!("`{}` says why.", process.advise("doctor")));
        let (fits, reason, fix) = if let Some(reason) = why_cannot_load(&package_set) {
            (Some(false), reason, Some(advice.load_here(&package_set) + "."))
        } else if let Some(reason) = why_cannot_run(&package_set, matching, &reading) {
            // If the prefix is behind the lock, installing may be all that it takes.
            let is_behind = locked.is_some() && matching.is_none();
            (Some(false), reason, (!is_behind).then(|| advice.add_this_machine() + "."))
        } else {
            match reading.status {
                Status::NoDriver => (None, "there is no driver to check against, as on a login node".to_owned(), None),
                Status::Stub => (None, "the only libcuda here is a link stub".to_owned(), doctor()),
                Status::Mismatch => {
                    (Some(false), "the driver's libraries and its kernel module differ".to_owned(), doctor())
                }
                Status::Ok | Status::NoDevice => {
                    let (fits, reason) = judge_working_driver(&package_set, &reading);
                    (fits, reason, None)
                }
            }
        };
        Ok(Self { reading, fits, reason, fix })
    }
}

/// For a machine on which nothing rules the release out.
fn judge_working_driver(package_set: &PackageSet, reading: &Reading) -> (Option<bool>, String) {
    let cuda = package_set.cuda;
    let problem = |gpu: &Gpu| resolve::gpu_problem(cuda.series, &package_set.packages, gpu);
    if !reading.has_driver() {
        return (None, "the driver's version is unknown".to_owned());
    }
    if reading.status == Status::NoDevice
        || !reading.gpus.iter().any(|gpu| gpu.capability.is_some() && problem(gpu).is_none())
    {
        return (None, format!("the driver suits CUDA {cuda}, but no known GPU can be used here"));
    }
    let driver = reading.driver.as_ref();
    let how = match resolve::driver_fit(cuda.series, driver, reading.cuda) {
        Ok(DriverFit::Native) => "natively",
        Ok(DriverFit::Minor) if !resolve::can_use_forward_driver(&package_set.packages, driver, &reading.gpus) => {
            "under minor compatibility, where PTX won't load"
        }
        _ => "with its forward-compatibility driver",
    };
    let exception = reading.gpus.iter().find_map(problem).map(|problem| format!(", but it {problem}"));
    (Some(true), format!("CUDA {cuda} runs {how}{}", exception.unwrap_or_default()))
}
