//! A machine's driver, GPUs, glibc and compilers: probed here, or read from a file that was saved elsewhere.

pub mod compiler;
pub mod driver_folders;
mod file;
pub mod forward;
pub mod libraries;
mod lost_gpu;
mod node;
mod probe;
mod report;
mod stray_libcuda;
mod system;
mod wait;

use serde::Serialize;

pub use file::{TargetFile, parse_targets, read_targets, to_file};
pub use lost_gpu::LostGpu;
pub use node::this_node;
pub use probe::{Probe, examine, glibc, kernel_driver, probe, probe_hardware};
pub use stray_libcuda::StrayLibcuda;
pub use system::{HostSystem, is_cuda_file, mapped_cuda_files};
pub use wait::probe_timeout;

use crate::catalog::{HARDWARE, capability_of, implies_arm, is_jetson};
use crate::model::{Arch, CudaVersion, Gpu, Version, named_enum};

named_enum!(Status, "status", {
    Ok = "ok",
    NoDriver = "no-driver",
    /// The only `libcuda` is the stub that programs are linked against.
    Stub = "stub",
    /// The driver's libraries and its kernel module differ in version.
    Mismatch = "mismatch",
    /// A driver is running, but this process can't use any GPU.
    NoDevice = "no-device",
});

/// What a probe or a report says about one machine. Unlike in a `Target`, any field may be missing.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct Reading {
    pub status: Status,
    pub driver: Option<Version>,
    pub cuda: Option<CudaVersion>,
    pub glibc: Option<Version>,
    pub arch: Option<Arch>,
    pub gpus: Vec<Gpu>,
    /// The Slurm nodes that gave this reading, each as `partition/node`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub nodes: Vec<String>,
    /// Messages for the user: problems that the probe met, and how to fix them.
    #[serde(skip)]
    pub notes: Vec<String>,
}

impl Default for Reading {
    fn default() -> Self {
        Self {
            status: Status::Ok,
            driver: None,
            cuda: None,
            glibc: None,
            arch: None,
            gpus: Vec::new(),
            nodes: Vec::new(),
            notes: Vec::new(),
        }
    }
}

impl Reading {
    pub fn has_driver(&self) -> bool {
        self.driver.is_some() || self.cuda.is_some()
    }

    /// In a container, a forward-compatibility libcuda makes `nvidia-smi` show a newer CUDA than the host's driver
    /// runs by itself. Where the two versions conflict like that, this takes the driver's, and adds a note.
    pub fn limit_cuda_to_driver(&mut self) {
        // Jetson's drivers are numbered differently, and a branch that the table lacks may run a newer CUDA.
        let (Some(driver), Some(stated)) = (&self.driver, self.cuda) else { return };
        if !HARDWARE.has_branch(driver.major()) || self.gpus.iter().any(is_jetson) {
            return;
        }
        if let Some(native) = HARDWARE.cuda_for_driver(driver).filter(|native| *native < stated) {
            self.cuda = Some(native);
            self.notes.push(format!(
                "driver {driver} is shown with CUDA {stated}, but runs only {native} by itself, so {native} is used. \
                 The report probably came from a container that has a newer libcuda. To ask for a release, use --cuda."
            ));
        }
    }

    /// Fills in the CUDA version, compute capabilities and architecture, where the catalog can infer them.
    pub fn with_inferred_fields(mut self) -> Self {
        self.cuda = self.cuda.or_else(|| HARDWARE.cuda_for_driver(self.driver.as_ref()?));
        for gpu in &mut self.gpus {
            gpu.capability = gpu.capability.or_else(|| capability_of(gpu.name.as_ref()?));
        }
        if self.gpus.iter().any(implies_arm) {
            self.arch.get_or_insert(Arch::Aarch64);
        }
        self
    }
}
