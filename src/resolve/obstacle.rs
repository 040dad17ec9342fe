//! The reasons why a release can't be used, and their wording.

use std::collections::BTreeSet;
use std::fmt;

use itertools::Itertools;

use super::DriverFit;
use crate::model::{Component, ComponentSpec, CudaRange, CudaVersion, Gpu, Source, Version, VersionRange};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Obstacle {
    /// The release is outside the range that the user asked for.
    Request(CudaRange),
    /// A driver is too old. `needs` is the oldest that runs the release, under minor compatibility.
    Driver {
        driver: String,
        needs: Option<Version>,
    },
    /// The release needs minor compatibility, under which the PTX that `consumer` loads would fail.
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
    /// A Python environment is built for another CUDA major or series.
    PythonRelease {
        consumer: String,
        needs: Version,
    },
    /// A Python environment's frameworks accept no version of a component that the release has.
    PythonVersion {
        component: Component,
        consumer: String,
        needs: VersionRange,
    },
    GpuDropped {
        gpu: Gpu,
        last: CudaVersion,
    },
    GpuTooNew {
        gpu: Gpu,
        first: CudaVersion,
    },
    /// The add-on is built for this release, but not in a version that was asked for.
    AddOnVersion(ComponentSpec),
    /// No version of an add-on that was asked for has code for all of these GPUs.
    AddOnGpus {
        add_on: ComponentSpec,
        gpus: Vec<Gpu>,
    },
    Glibc {
        component: Component,
        needs: Version,
        has: Version,
    },
    /// None of the allowed sources has the component.
    Missing {
        component: Component,
        platform: String,
        sources: Vec<Source>,
    },
    /// One architecture gets one set of packages, and before CUDA 13 Jetson boards and Arm servers need different builds.
    JetsonAndServer,
}

impl Obstacle {
    pub fn is_dropped_gpu(&self) -> bool {
        matches!(self, Self::GpuDropped { .. })
    }

    pub fn is_about_gpu_support(&self) -> bool {
        matches!(self, Self::GpuDropped { .. } | Self::GpuTooNew { .. })
    }

    /// The component that has no usable package, if that is the obstacle.
    pub fn unavailable_component(&self) -> Option<Component> {
        match self {
            Self::Missing { component, .. } => Some(*component),
            Self::AddOnVersion(add_on) | Self::AddOnGpus { add_on, .. } => Some(add_on.component),
            _ => None,
        }
    }

    pub fn glibc_needed(&self) -> Option<&Version> {
        if let Self::Glibc { needs, .. } = self { Some(needs) } else { None }
    }

    /// Joins the obstacles' phrases. Components that are missing from the same sources share one phrase, which names
    /// internal parts only if no selectable component is missing.
    pub fn describe(obstacles: &[Self], separator: &str) -> String {
        let as_missing = |obstacle: &Self| match obstacle {
            Self::Missing { component, platform, sources } => Some((*component, place(platform, sources))),
            _ => None,
        };
        let phrases = obstacles.iter().map(|obstacle| {
            let Some((_, place)) = as_missing(obstacle) else { return obstacle.to_string() };
            let missing_there = obstacles.iter().filter_map(as_missing).filter(|(_, other)| *other == place);
            let (selectable, parts): (Vec<_>, Vec<_>) =
                missing_there.map(|(component, _)| component).partition(|component| component.is_selectable());
            let named = if selectable.is_empty() { parts } else { selectable };
            format!("has no {} {place}", named.iter().join(" or "))
        });
        phrases.unique().join(separator)
    }

    /// Completes the sentence "the newest that ...". `chosen_fit` is how the drivers run the release that was chosen.
    pub fn as_limit(&self, chosen_fit: DriverFit) -> String {
        match self {
            Self::Request(range) => format!("matches cuda {range}"),
            Self::Driver { driver, .. } if chosen_fit == DriverFit::Minor => format!("{driver} runs"),
            Self::Driver { driver, .. } | Self::Ptx { driver, .. } => format!("{driver} runs natively"),
            Self::Major { component, consumer, needs, .. } => {
                format!("has {component} {}, as {consumer} needs", needs.iter().join(" or "))
            }
            Self::GpuDropped { gpu, .. } | Self::GpuTooNew { gpu, .. } => format!("supports {gpu}"),
            Self::PythonRelease { consumer, needs } => format!("matches the CUDA {needs} of {consumer}"),
            Self::PythonVersion { component, consumer, needs } => {
                format!("has {component}{needs}, as {consumer} needs")
            }
            Self::AddOnVersion(add_on) => format!("has {add_on}"),
            Self::AddOnGpus { add_on, gpus } => format!("has {add_on} for {}", gpus.iter().join(" and ")),
            Self::Glibc { has, .. } => format!("loads on glibc {has}"),
            Self::Missing { platform, sources, .. } => {
                format!("has all its packages {}", place(platform, sources))
            }
            Self::JetsonAndServer => "serves both Jetson boards and Arm servers".to_owned(),
        }
    }
}

fn place(platform: &str, sources: &[Source]) -> String {
    format!("for {platform} in {}", sources.iter().join(" or "))
}

/// A phrase whose subject is the release, such as "needs glibc 2.28 for cublas, not 2.17".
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
                write!(f, "has {component} {has}, where {consumer} needs {}", needs.iter().join(" or "))
            }
            Self::GpuDropped { gpu, last } => write!(f, "has dropped {gpu}, whose last CUDA is {last}"),
            Self::GpuTooNew { gpu, first } => write!(f, "doesn't support {gpu}, whose first CUDA is {first}"),
            Self::PythonRelease { consumer, needs } => write!(f, "doesn't match the CUDA {needs} of {consumer}"),
            Self::PythonVersion { component, consumer, needs } => {
                write!(f, "has no {component}{needs} for the targets, which {consumer} needs")
            }
            Self::AddOnVersion(add_on) => write!(f, "has no {add_on}"),
            Self::AddOnGpus { add_on, gpus } => {
                write!(f, "has no {add_on} with code for {}", gpus.iter().join(" and "))
            }
            Self::Glibc { component, needs, has } => write!(f, "needs glibc {needs} for {component}, not {has}"),
            Self::Missing { component, platform, sources } => {
                write!(f, "has no {component} {}", place(platform, sources))
            }
            Self::JetsonAndServer => f.write_str("has different builds for Jetson boards and Arm servers"),
        }
    }
}
