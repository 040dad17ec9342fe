//! The parsers, and what their fuzz targets need to check them. Only `fuzz/main.rs` uses this; it isn't a stable API.

pub use crate::catalog::{Catalog, DriverSpec, FrameworkSpec, GpuSpec};
pub use crate::disk::walk;
pub use crate::elf::loader::parse_cache;
pub use crate::elf::{GpuCode, Patch, imports, needs, set_rpath, symbol_versions, use_standard_loader};
pub use crate::host::{parse_targets, to_file};
pub use crate::image::ForeignImage;
pub use crate::image::base::Base;
pub use crate::image::{Data, Moves, Relocated, Shebang, sbom};
pub use crate::inspect::SourceNeeds;
pub use crate::model::{Arch, Capability, CudaRange, CudaVersion, Package, ReleaseVersion, Version, major_of};
pub use crate::process::Process;
pub use crate::project::{Config, LockFile, WholeLock};
pub use crate::python::{Environment, PinFile, PinFormat};
pub use crate::reporter::Silent;
pub use crate::resolve::warnings;
pub use crate::store::collect::Collector;
