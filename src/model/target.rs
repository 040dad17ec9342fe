//! A kind of machine that the install must run on.

use std::fmt;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::{Arch, Capability, CudaVersion, Version};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Gpu {
    pub name: Option<String>,
    /// `None` when a report gives only a name that isn't in `manifests/hardware.yaml`.
    pub capability: Option<Capability>,
}

impl Gpu {
    /// For example, `2 x Tesla T4 (sm_75), NVIDIA L4 (sm_89)`
    pub fn summary(gpus: &[Self]) -> String {
        let kinds = gpus.iter().unique().map(|kind| match gpus.iter().filter(|gpu| *gpu == kind).count() {
            1 => kind.to_string(),
            count => format!("{count} x {kind}"),
        });
        kinds.into_iter().join(", ")
    }
}

impl fmt::Display for Gpu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.name, self.capability) {
            (Some(name), Some(capability)) => write!(f, "{name} ({})", capability.sm()),
            (Some(name), None) => write!(f, "{name} (capability unknown)"),
            (None, Some(capability)) => f.write_str(&capability.sm()),
            (None, None) => f.write_str("an unknown GPU"),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Target {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub driver: Option<Version>,
    /// The newest CUDA that the driver runs natively.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cuda: Option<CudaVersion>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub gpus: Vec<Gpu>,
    pub glibc: Version,
    pub arch: Arch,
    /// No flag or file gave the glibc, so it was taken from the machine that made the lock.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub glibc_assumed: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub arch_assumed: bool,
    /// The nodes on which `probe --slurm` found this kind of machine, each as `partition/node`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub nodes: Vec<String>,
}

impl Target {
    /// For example, `driver 550.54.15 (CUDA 12.4)`
    pub fn describe_driver(driver: Option<&Version>, cuda: Option<CudaVersion>) -> String {
        match (driver, cuda) {
            (Some(driver), Some(cuda)) => format!("driver {driver} (CUDA {cuda})"),
            (Some(driver), None) => format!("driver {driver}"),
            (None, Some(cuda)) => format!("a driver for CUDA {cuda}"),
            (None, None) => "no known driver".to_owned(),
        }
    }

    pub fn driver_name(&self) -> String {
        Self::describe_driver(self.driver.as_ref(), self.cuda)
    }

    /// Enough to tell it from the others: its GPUs, driver and nodes.
    pub fn summary(&self) -> String {
        let gpus = if self.gpus.is_empty() { String::new() } else { format!("{} with ", Gpu::summary(&self.gpus)) };
        let nodes = if self.nodes.is_empty() { String::new() } else { format!(" on {}", self.nodes.join(" and ")) };
        format!("{gpus}{}{nodes}", self.driver_name())
    }

    pub fn has_driver(&self) -> bool {
        self.driver.is_some() || self.cuda.is_some()
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.driver_name())?;
        if !self.gpus.is_empty() {
            write!(f, ", {}", Gpu::summary(&self.gpus))?;
        }
        write!(f, ", glibc {}, {}", self.glibc, self.arch)?;
        if !self.nodes.is_empty() {
            write!(f, ", on {}", self.nodes.join(" and "))?;
        }
        match (self.glibc_assumed, self.arch_assumed) {
            (true, true) => f.write_str(" (glibc and architecture assumed; set them with --glibc and --arch)"),
            (true, false) => f.write_str(" (glibc assumed; set it with --glibc)"),
            (false, true) => f.write_str(" (architecture assumed; set it with --arch)"),
            (false, false) => Ok(()),
        }
    }
}
