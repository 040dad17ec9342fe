//! Running the smoke test on a prefix of ours, for `install` and `test`.

use std::time::Duration;

use super::Context;
use crate::error::Result;
use crate::host::{self, Reading};
use crate::model::{Arch, Compatibility};
use crate::prefix::{Installed, Prefix, Selection};
use crate::process::parse_seconds;
use crate::project::Lock;
use crate::resolve::{driver_fit, gpu_obstacle};
use crate::smoke::{self, GpuStages, Report, Subject};
use crate::util::text;

#[derive(clap::Args)]
pub struct Timeout {
    /// Seconds before a test that hangs is stopped [default: 180] [env: CUDAPIN_TEST_TIMEOUT]
    #[arg(long, value_name = "SECONDS", value_parser = parse_seconds)]
    timeout: Option<Duration>,
}

impl Timeout {
    pub fn limit(&self, context: &Context) -> Result<Duration> {
        self.timeout.map_or_else(|| context.process.seconds("CUDAPIN_TEST_TIMEOUT", 180), Ok)
    }
}

/// Why this machine can't even load the libraries, if it can't.
pub fn cannot_load(selection: &Selection) -> Option<String> {
    let glibc = host::glibc();
    selection.packages.iter().find_map(|package| match &package.glibc {
        _ if package.arch != Arch::HOST => {
            Some(format!("the libraries are for {}, and this machine is {}", package.arch, Arch::HOST))
        }
        Some(needs) if *needs > glibc => {
            Some(format!("{} needs glibc {needs}, and this machine has {glibc}", package.component))
        }
        _ => None,
    })
}

/// Why this machine's driver or GPUs can't run the release as it was locked, if they can't.
pub fn cannot_run(selection: &Selection, lock: Option<&Lock>, machine: &Reading) -> Option<String> {
    let cuda = selection.cuda;
    let promised_native = lock.is_some_and(|lock| lock.compatibility == Compatibility::Native);
    let unsupported: Vec<_> = machine.gpus.iter().filter_map(|gpu| gpu_obstacle(cuda.series, gpu)).collect();
    let obstacle = match driver_fit(cuda.series, machine.driver.as_ref(), machine.cuda) {
        Err(obstacle) => obstacle.to_string(),
        Ok(false) if promised_native => {
            format!(
                "is newer than {}, so PTX wouldn't load (error 222)",
                crate::model::Target::describe_driver(machine.driver.as_ref(), machine.cuda)
            )
        }
        // One old card beside the others may only drive a display, and be hidden from CUDA.
        Ok(_) if unsupported.len() == machine.gpus.len() => unsupported.first()?.to_string(),
        Ok(_) => return None,
    };
    Some(format!("this machine can't run CUDA {cuda}, which {obstacle}"))
}

pub const LOCK_FOR_THIS_MACHINE: &str =
    "To lock for this machine: cudapin probe -o here.yaml && cudapin install --target here.yaml";

pub fn test_prefix(
    context: &Context,
    prefix: &Prefix,
    installed: &Installed,
    lock: Option<&Lock>,
    gpu: GpuStages,
    limit: Duration,
) -> Result<Report> {
    let targets = lock.into_iter().flat_map(|lock| &lock.targets).filter(|target| target.arch == Arch::HOST);
    let subject = Subject {
        root: prefix.path(),
        folders: vec![installed.folder.join("lib")],
        packages: Some(&installed.manifest.selection.packages),
        capabilities: text::unique(targets.flat_map(|target| &target.gpus).filter_map(|gpu| gpu.capability)),
    };
    smoke::run(&context.process, subject, gpu, limit)
}
