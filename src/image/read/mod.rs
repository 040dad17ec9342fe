//! Reading compressed filesystems in place, a block at a time, so that memory doesn't grow with the size of their files.

mod gzip;
mod recent;
mod signature;
mod squashfs;
mod squashfs_blocks;

use std::io;

pub use gzip::Gzip;
pub use signature::Signature;
pub use squashfs::Squashfs;

use crate::error::{Error, ErrorKind, Result};

/// Refuses an image that has more than `limit` of `things`, such as "layers".
pub fn check_count(count: usize, limit: usize, things: &str) -> Result<()> {
    if count > limit {
        return Err(Error::new(ErrorKind::BadBase, format!("it has more than {limit} {things}, which is the limit")));
    }
    Ok(())
}

fn damaged(what: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, what.into())
}

/// Fills the start of `buffer` from `block`, beginning at `offset`. Returns the length.
fn copy_from_block(block: &[u8], offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
    let rest = block.get(offset as usize..).filter(|rest| !rest.is_empty());
    io::Read::read(&mut rest.ok_or_else(|| damaged("a block is too short"))?, buffer)
}
