//! The limits and dependencies that the manifests state, written out a second time.

use crate::model::{Package, ReleaseVersion, Version};

/// A CUDA version's major and minor.
pub type Series = (u32, u32);

/// A driver, the CUDA that it reports, and whether it's at or above the floor for minor compatibility.
pub type DriverRow = (&'static str, Series, bool);

pub const DRIVERS: &[DriverRow] = &[
    ("440.33.01", (10, 2), false),
    ("450.57", (11, 0), false),
    ("460.91.03", (11, 2), true),
    ("470.256.02", (11, 4), true),
    ("515.65.01", (11, 7), true),
    ("525.60.11", (12, 0), false),
    ("535.183.01", (12, 2), true),
    ("550.54.15", (12, 4), true),
    ("565.57.01", (12, 7), true),
    ("570.86.15", (12, 8), true),
    ("580.65.06", (13, 0), true),
    ("595.80", (13, 2), true),
    ("700.10", (14, 0), true),
];

/// A forward-compatibility driver's branch, the CUDA that it runs, and the host branches that it works on.
pub const COMPAT_DRIVERS: &[(u32, Series, &[u32])] = &[
    (515, (11, 7), &[470]),
    (520, (11, 8), &[470]),
    (525, (12, 0), &[470]),
    (530, (12, 1), &[470, 525]),
    (535, (12, 2), &[470, 525]),
    (545, (12, 3), &[470, 525, 535]),
    (550, (12, 4), &[470, 525, 535]),
    (555, (12, 5), &[470, 535, 550]),
    (560, (12, 6), &[470, 535, 550]),
    (570, (12, 8), &[470, 535, 550, 560, 565]),
    (575, (12, 9), &[535, 550, 560, 565, 570]),
    (580, (13, 0), &[535, 550, 565, 570, 575]),
    (590, (13, 1), &[535, 550, 570, 575, 580]),
    (595, (13, 2), &[535, 570, 580, 590]),
    (610, (13, 3), &[535, 570, 580]),
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Class {
    DataCentre,
    GeForce,
    Jetson,
}

/// A GPU's name, capability and class, and its first and last CUDA.
pub type GpuRow = (&'static str, (u32, u32), Class, Series, Series);

pub const GPUS: &[GpuRow] = &[
    ("Tesla K80", (3, 7), Class::DataCentre, (0, 0), (11, 8)),
    ("Tesla M60", (5, 2), Class::DataCentre, (0, 0), (12, 9)),
    ("Tesla P100", (6, 0), Class::DataCentre, (0, 0), (12, 9)),
    ("Tesla V100", (7, 0), Class::DataCentre, (0, 0), (12, 9)),
    ("Tesla T4", (7, 5), Class::DataCentre, (0, 0), (99, 0)),
    ("A100", (8, 0), Class::DataCentre, (11, 0), (99, 0)),
    ("L4", (8, 9), Class::DataCentre, (11, 8), (99, 0)),
    ("H100", (9, 0), Class::DataCentre, (11, 8), (99, 0)),
    ("B300", (10, 3), Class::DataCentre, (12, 9), (99, 0)),
    ("GeForce RTX 4090", (8, 9), Class::GeForce, (11, 8), (99, 0)),
    ("GeForce RTX 5090", (12, 0), Class::GeForce, (12, 8), (99, 0)),
    ("Xavier", (7, 2), Class::Jetson, (0, 0), (12, 9)),
    ("Orin", (8, 7), Class::Jetson, (11, 4), (99, 0)),
    ("Thor", (11, 0), Class::Jetson, (13, 0), (99, 0)),
];

pub const DEFAULTS: &[&str] = &["cudart", "cublas", "nvrtc"];
pub const OPTIONAL: &[&str] = &[
    "curand",
    "cufft",
    "cusparse",
    "cusolver",
    "nvjitlink",
    "cudnn",
    "nccl",
    "nvcc",
    "headers",
    "gcc",
    "cupti",
    "cufile",
    "nvvm",
    "cuobjdump",
];
/// These have versions of their own, each built for one CUDA major.
pub const ADD_ONS: &[&str] = &["cudnn", "nccl"];
/// These come from conda-forge whatever the request's sources, and have no separate Jetson builds.
pub const TOOLCHAIN: &[&str] = &["gcc", "binutils", "zstd", "sysroot", "libgomp"];

/// A component, another that it needs, and the first CUDA in which it does.
pub const DEPENDENCIES: &[(&str, &str, Series)] = &[
    ("cufft", "nvjitlink", (12, 4)),
    ("cusparse", "nvjitlink", (12, 0)),
    ("cusolver", "cublas", (0, 0)),
    ("cusolver", "cusparse", (0, 0)),
    ("cudnn", "cublas", (0, 0)),
    ("cudnn", "nvrtc", (0, 0)),
    ("nvcc", "headers", (0, 0)),
    ("nvcc", "cudart-static", (0, 0)),
    ("nvcc", "nvvm", (13, 0)),
    ("cuobjdump", "nvdisasm", (0, 0)),
    ("headers", "cudart", (0, 0)),
    ("headers", "cccl", (0, 0)),
    ("gcc", "binutils", (0, 0)),
    ("gcc", "sysroot", (0, 0)),
    ("gcc", "libgomp", (0, 0)),
    ("binutils", "zstd", (0, 0)),
];

/// A component, and another that it brings where the release has it.
pub const WANTED: &[(&str, &str)] = &[
    ("headers", "cudart-static"),
    ("headers", "profiler-api"),
    ("headers", "nvtx"),
    ("headers", "nvml"),
    ("nvcc", "libnvvm"),
    ("nvvm", "libnvvm"),
];

/// From each CUDA on, the newest GCC that nvcc accepts.
pub const NEWEST_GCC: &[(Series, u32)] =
    &[((0, 0), 11), ((12, 0), 12), ((12, 4), 13), ((12, 8), 14), ((13, 0), 15), ((13, 4), 16)];

pub fn series_of(cuda: ReleaseVersion) -> Series {
    (cuda.series.major, cuda.series.minor)
}

pub fn cudnn_supports(version: &Version, capability: (u32, u32)) -> bool {
    let version = series_of(version.as_release());
    let oldest = match version {
        _ if version >= (9, 11) => (7, 5),
        _ if version >= (8, 8) => (5, 0),
        _ => (0, 0),
    };
    capability >= oldest && (capability < (10, 0) || version >= (9, 7))
}

pub fn nccl_supports(package: &Package, capability: (u32, u32)) -> bool {
    package.version.parts()[1] < 28 || capability >= (6, 0)
}
