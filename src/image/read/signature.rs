//! Telling a file's format from its first bytes.

use std::io;

use crate::image::data::Data;
use crate::image::write::sif;

#[derive(Clone, Copy, PartialEq)]
pub enum Signature {
    Sif,
    Squashfs,
    Tar,
    Gzip,
    Zstd,
}

impl Signature {
    /// Enough of a file's start for [`Self::of`].
    pub const BYTES: u64 = 512;

    pub fn of(start: &[u8]) -> Option<Self> {
        match start {
            [b'h', b's', b'q', b's', ..] => Some(Self::Squashfs),
            [0x1f, 0x8b, ..] => Some(Self::Gzip),
            [0x28, 0xb5, 0x2f, 0xfd, ..] => Some(Self::Zstd),
            _ if sif::is_sif(start) => Some(Self::Sif),
            _ if start.get(257..262) == Some(b"ustar") => Some(Self::Tar),
            _ => None,
        }
    }

    pub fn read(file: &Data) -> io::Result<Option<Self>> {
        Ok(Self::of(&file.head(Self::BYTES)?))
    }
}
