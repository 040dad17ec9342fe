//! ELF files: reading them without running them, editing their rpath, and writing the driver stub.

mod dynamic;
mod gpu_code;
mod interpreter;
mod limited;
pub mod loader;
mod needs;
mod rpath;
mod stub;
mod symbols;
mod versions;

pub use gpu_code::{FeatureSet, GpuBuild, GpuCode};
pub use interpreter::use_standard_loader;
pub use needs::{Needs, needs, needs_in, needs_of};
pub use rpath::{Patch, set_rpath};
pub use stub::{driver_stub, nvml_stub};
pub use symbols::{exports, imports};
pub use versions::{SymbolVersions, symbol_versions};
