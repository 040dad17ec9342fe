//! Tables, which are stored as metadata blocks of 8 KiB, each compressed by itself.

use super::deflate;
use crate::image::write::compressor;

pub const METADATA_BLOCK: usize = 8192;
/// A flag in a block's size.
const UNCOMPRESSED_METADATA: u16 = 1 << 15;

/// A position in a table of metadata blocks.
#[derive(Clone, Copy, Default)]
pub struct Position {
    /// The compressed block's offset in the table.
    pub block: u32,
    /// The offset within that block, once it's decompressed.
    pub offset: u16,
}

/// A table that is being written as metadata blocks.
#[derive(Default)]
pub struct Metadata {
    written: Vec<u8>,
    offsets: Vec<u64>,
    pending: Vec<u8>,
}

impl Metadata {
    /// Where the next bytes will go.
    pub fn end(&self) -> Position {
        Position { block: self.written.len() as u32, offset: self.pending.len() as u16 }
    }

    /// Returns where the bytes start.
    pub fn add(&mut self, bytes: &[u8]) -> Position {
        let at = self.end();
        self.pending.extend(bytes);
        while self.pending.len() >= METADATA_BLOCK {
            self.flush(METADATA_BLOCK);
        }
        at
    }

    fn flush(&mut self, length: usize) {
        let plain: Vec<u8> = self.pending.drain(..length).collect();
        let (block, flag) =
            deflate(&mut compressor(), &plain).map_or((plain, UNCOMPRESSED_METADATA), |packed| (packed, 0));
        self.offsets.push(self.written.len() as u64);
        self.written.extend((block.len() as u16 | flag).to_le_bytes().into_iter().chain(block));
    }

    pub fn finish(mut self) -> (Vec<u8>, Vec<u64>) {
        if !self.pending.is_empty() {
            self.flush(self.pending.len());
        }
        (self.written, self.offsets)
    }
}
