//! The reasons why a release can't be used, and their wording.

use std::collections::BTreeSet;
use std::fmt;

use crate::model::{Component, CudaRange, CudaVersion, Gpu, Source, Version};
use crate::util::text;

#[derive(Clone, Debug, PartialEq)]
pub enum Obstacle {
    Request(CudaRange),
    /// `needs` is the oldest driver that runs it at all.
    Driver {
        driver: String,
        needs: Option<Version>,
    },
    /// It would run only under minor compatibility.
    Ptx {
        driver: String,
        consumer: String,
    },
    /// A program is linked to another major version of a library.
    Major {
        component: Component,
        consumer: String,
        needs: BTreeSet<u32>,
        has: u32,
    },
    GpuDropped {
        gpu: Gpu,
        last: CudaVersion,
    },
    GpuTooNew {
        gpu: Gpu,
        first: CudaVersion,
    },
    Glibc {
        component: Component,
        needs: Version,
        has: Version,
    },
    Missing {
        component: Component,
        platform: String,
        sources: Vec<Source>,
    },
    /// One architecture gets one set of packages, and before CUDA 13 these two need different ones.
    JetsonAndServer,
}

impl Obstacle {
    pub fn is_dropped_gpu(&self) -> bool {
        matches!(self, Self::GpuDropped { .. })
    }

    pub fn glibc_needed(&self) -> Option<&Version> {
        if let Self::Glibc { needs, .. } = self { Some(needs) } else { None }
    }

    /// Ends the sentence "the newest that ...".
    pub fn as_limit(&self, native: bool) -> String {
        match self {
            Self::Request(range) => format!("matches cuda {range}"),
            Self::Driver { driver, .. } => format!("{driver} runs{}", if native { " natively" } else { "" }),
            Self::Ptx { driver, .. } => format!("{driver} runs natively"),
            Self::Major { component, consumer, needs, .. } => {
                format!("has {component} {}, as {consumer} needs", text::join(needs, " or "))
            }
            Self::GpuDropped { gpu, .. } | Self::GpuTooNew { gpu, .. } => format!("supports {gpu}"),
            Self::Glibc { has, .. } => format!("loads on glibc {has}"),
            Self::Missing { platform, sources, .. } => {
                format!("is whole for {platform} in {}", text::join(sources, " or "))
            }
            Self::JetsonAndServer => "serves both Jetson boards and Arm servers".to_owned(),
        }
    }
}

impl fmt::Display for Obstacle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Request(range) => write!(f, "doesn't match cuda {range}"),
            Self::Driver { driver, needs: Some(needs) } => write!(f, "needs driver {needs} or later, not {driver}"),
            Self::Driver { driver, needs: None } => write!(f, "is too new for {driver}"),
            Self::Ptx { driver, consumer } => {
                write!(f, "is newer than {driver}, so the PTX of {consumer} wouldn't load (error 222)")
            }
            Self::Major { component, consumer, needs, has } => {
                write!(f, "has {component} {has}, where {consumer} needs {}", text::join(needs, " or "))
            }
            Self::GpuDropped { gpu, last } => write!(f, "has dropped {gpu}, whose last CUDA is {last}"),
            Self::GpuTooNew { gpu, first } => write!(f, "doesn't support {gpu}, whose first CUDA is {first}"),
            Self::Glibc { component, needs, has } => write!(f, "needs glibc {needs} for {component}, not {has}"),
            Self::Missing { component, platform, sources } => {
                write!(f, "has no {component} for {platform} in {}", text::join(sources, " or "))
            }
            Self::JetsonAndServer => f.write_str("has different builds for Jetson boards and Arm servers"),
        }
    }
}
