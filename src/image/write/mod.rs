//! The formats that an image is written in.

mod duplicates;
pub mod folder;
pub mod oci;
pub mod recipe;
pub mod sif;
pub mod squashfs;

use std::sync::Arc;

use libdeflater::{CompressionLvl, Compressor};

use crate::reporter::{Progress, Reporter};
use crate::util::text;

/// Deflate, because Apptainer before 1.4 and Singularity 3.8 support no other compression. On CUDA's libraries, which
/// are mostly compressed already, the fastest level costs about 2% in size.
fn compressor() -> Compressor {
    Compressor::new(CompressionLvl::new(1).expect("a valid level"))
}

fn progress(bytes: u64, reporter: &dyn Reporter) -> Arc<dyn Progress> {
    reporter.progress("packing", bytes, &format_args!("Packing {}", text::size(bytes)))
}
