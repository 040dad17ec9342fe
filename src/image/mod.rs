//! Container images, written directly. Nothing runs inside, so no root, namespace or container tool is needed.
//!
//! ```text
//! base + prefix tree + the user's files -> Files -> launch scripts or settings -> a writer
//! ```

mod additions;
mod assemble;
pub mod base;
mod cached_system;
mod checks;
mod copy;
mod data;
mod enroot;
mod files;
mod foreign;
mod launch;
mod loader;
mod oci_json;
mod output;
mod pack;
mod read;
mod sbom;
mod startup;
mod wording;
mod wrappers;
mod write;

pub use additions::Additions;
pub use assemble::{Image, Parts};
pub use copy::CopyRules;
pub use data::Data;
pub use foreign::ForeignImage;
pub use output::{Format, Output};
#[cfg(feature = "fuzz")]
pub use pack::{Moves, Relocated, Shebang};
pub use pack::{Packable, Packed, PackedSummary, Remedies, packed_interpreters};
pub use sbom::sbom;
pub use wrappers::Wrappers;

/// Holds the lock, the bill of materials, `bin/cudapin` and the prefix. `containers/test.sh` has this path too.
pub const HOME: &str = "/opt/cudapin";
pub const PREFIX: &str = "/opt/cudapin/cuda";
pub const CUDAPIN: &str = "/opt/cudapin/bin/cudapin";
/// Where Apptainer keeps an image's scripts.
const SCRIPTS: &str = "/.singularity.d";
/// Those in its `env` folder that hold the image's own variables, in the order in which they run.
const VARIABLE_SCRIPTS: [&str; 3] = ["10-docker2singularity.sh", "90-environment.sh", "91-environment.sh"];
const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// A version 8 UUID, the version for custom schemes, made from a content hash.
fn uuid(hash: blake3::Hash) -> [u8; 16] {
    let mut bytes: [u8; 16] = std::array::from_fn(|index| hash.as_bytes()[index]);
    // The version and variant bits.
    bytes[6] = bytes[6] & 0x0f | 0x80;
    bytes[8] = bytes[8] & 0x3f | 0x80;
    bytes
}
