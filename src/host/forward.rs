//! Deciding whether this machine should use the prefix's forward-compatibility libcuda instead of its own.
//!
//! That libcuda fails with error 803 on a newer driver, and 804 on an unsupported GPU. The only reliable check is to
//! initialise it, on the machine that runs the program.

use std::path::Path;

use super::libraries::{self, Api, CUDA_NO_DEVICE, LibraryInfo};
use super::wait::{self, probe_timeout};
use super::{examine, kernel_driver, probe_hardware};
use crate::catalog::HARDWARE;
use crate::error::Result;
use crate::model::CudaVersion;
use crate::process::Process;
use crate::util::child::{self, Ending};

/// The hidden subcommand that activation scripts call, because they may be loaded later or on another machine. It exits
/// with 0 if the forward-compatibility libcuda should be used.
pub const SUBCOMMAND: &str = "__forward";
/// What follows from [`Decision::Failed`] for a program that is started anyway.
pub const FALLBACK: &str = "so the machine's own driver is used";

#[derive(PartialEq)]
pub enum Decision {
    Use,
    /// The machine has no driver, or its driver supports the release natively.
    NotNeeded,
    /// It's needed, but doesn't work here. Holds the message for the user.
    Failed(String),
}

/// `folder` holds the forward-compatibility libcuda, and `cuda` is the prefix's release.
pub fn decide(process: &Process, folder: &Path, cuda: CudaVersion) -> Result<Decision> {
    // Go by the kernel module's version: the libcuda on the library path may already be the forward-compatibility one.
    let driver_cuda = match kernel_driver() {
        Some(driver) => HARDWARE.cuda_for_driver(&driver),
        None => {
            let reading = probe_hardware(process)?;
            reading.driver.and_then(|driver| HARDWARE.cuda_for_driver(&driver)).or(reading.cuda)
        }
    };
    if driver_cuda.is_none_or(|driver_cuda| driver_cuda >= cuda) {
        return Ok(Decision::NotNeeded);
    }
    let path = std::env::join_paths([folder.to_owned()].into_iter().chain(process.path_list("LD_LIBRARY_PATH")))
        .unwrap_or_default();
    let mut command = child::self_command(libraries::SUBCOMMAND)?;
    command.arg(Api::Cuda.to_string()).arg(folder.join(Api::Cuda.soname())).env("LD_LIBRARY_PATH", path);
    let outcome = wait::run(process, &mut command, probe_timeout(process)?)?;
    let failed = |how: String| Decision::Failed(format!("the forward-compatibility driver {how}"));
    Ok(match outcome.messages::<LibraryInfo>().last().and_then(|info| info.init_status) {
        Some(0) => Decision::Use,
        // If the machine's own libcuda sees no GPU either, this one isn't at fault. Programs then get error 100, as they
        // would with a native lock.
        Some(CUDA_NO_DEVICE) if examine(process)?.libcuda.is_none_or(|own| own.gpus.is_empty()) => Decision::Use,
        Some(code) => failed(format!("didn't start (error {code})")),
        None if outcome.ending == Ending::Exited(0) => failed("doesn't load".to_owned()),
        None => failed(wait::describe(outcome.ending)),
    })
}

/// Like [`decide`], with no note about a slow driver. A Tcl modulefile takes any output on stderr for a failure.
pub fn decide_for_script(process: &Process, folder: &Path, cuda: CudaVersion) -> Result<Decision> {
    decide(&process.silenced(), folder, cuda)
}
