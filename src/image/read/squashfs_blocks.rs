//! The blocks of a squashfs: its superblock, decompression, and the metadata that inodes and directories are stored in.

use std::io::{self, Read};

use super::recent::Recent;
use super::{Signature, damaged};
use crate::image::data::Data;

const SUPERBLOCK_BYTES: usize = 96;
const METADATA_BYTES: usize = 8192;
const METADATA_UNCOMPRESSED: u64 = 1 << 15;
const DATA_UNCOMPRESSED: u64 = 1 << 24;
const MAX_XZ_MEMORY_BYTES: u64 = 64 << 20;

#[derive(Clone, Copy)]
enum Compressor {
    Gzip,
    Xz,
    Lz4,
    Zstd,
}

pub struct Blocks {
    file: Data,
    /// Where the squashfs starts in the file. Every other position counts from there.
    offset: u64,
    compressor: Compressor,
    pub block_bytes: u64,
    pub inode_count: u64,
    pub root_inode: u64,
    pub id_table: u64,
    pub inode_table: u64,
    pub directory_table: u64,
    pub fragment_table: u64,
    /// Each with the position of the next.
    metadata: Recent<(Vec<u8>, u64)>,
    data: Recent<Vec<u8>>,
}

/// A position in metadata, from which reading continues across blocks.
#[derive(Clone, Copy, Debug)]
pub struct Cursor {
    pub block: u64,
    pub offset: usize,
}

impl Cursor {
    pub fn new(table: u64, block: u64, offset: u64) -> Self {
        Self { block: table.saturating_add(block), offset: offset as usize }
    }
}

fn little_endian(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |value, byte| value << 8 | u64::from(*byte))
}

/// The size on disk of a data block, from its entry in a block list. It's 0 for a block of zeros.
pub fn stored_bytes(entry: u64) -> u64 {
    entry & (DATA_UNCOMPRESSED - 1)
}

impl Blocks {
    pub fn open(file: Data, offset: u64) -> io::Result<Self> {
        let available = file.len().saturating_sub(offset);
        if available < SUPERBLOCK_BYTES as u64 {
            return Err(damaged("it ends before its superblock"));
        }
        let mut superblock = Vec::new();
        file.append_to(&mut superblock, offset, SUPERBLOCK_BYTES)?;
        let field = |at: usize, length: usize| little_endian(&superblock[at..at + length]);
        let block_bytes = field(12, 4);
        let is_valid_block_size = block_bytes.is_power_of_two() && (4096..=1 << 20).contains(&block_bytes);
        if Signature::of(&superblock) != Some(Signature::Squashfs) || field(28, 2) != 4 || !is_valid_block_size {
            return Err(damaged("its superblock isn't that of squashfs 4"));
        }
        if field(40, 8) > available {
            return Err(damaged(format!("it should have {} bytes, and has {available}", field(40, 8))));
        }
        let compressor = match field(20, 2) {
            1 => Compressor::Gzip,
            4 => Compressor::Xz,
            5 => Compressor::Lz4,
            6 => Compressor::Zstd,
            _ => {
                let message = "its filesystem isn't compressed with gzip, xz, lz4 or zstd, which cudapin reads";
                return Err(io::Error::new(io::ErrorKind::Unsupported, message));
            }
        };
        Ok(Self {
            offset,
            compressor,
            block_bytes,
            inode_count: field(4, 4),
            root_inode: field(32, 8),
            id_table: field(48, 8),
            inode_table: field(64, 8),
            directory_table: field(72, 8),
            fragment_table: field(80, 8),
            metadata: Recent::new(256),
            data: Recent::new(16),
            file,
        })
    }

    fn raw(&self, position: u64, length: u64) -> io::Result<Vec<u8>> {
        let start = self.offset.saturating_add(position);
        if start.saturating_add(length) > self.file.len() {
            return Err(damaged("a block lies beyond its end"));
        }
        let mut bytes = Vec::new();
        self.file.append_to(&mut bytes, start, length as usize)?;
        Ok(bytes)
    }

    fn decompress(&self, packed: &[u8], limit: usize) -> io::Result<Vec<u8>> {
        let read = |decoder: &mut dyn Read| {
            let mut bytes = Vec::with_capacity(limit);
            decoder.take(limit as u64 + 1).read_to_end(&mut bytes).ok().map(|_| bytes)
        };
        let bytes = match self.compressor {
            Compressor::Gzip => read(&mut flate2::bufread::ZlibDecoder::new(packed)),
            Compressor::Xz => liblzma::stream::Stream::new_stream_decoder(MAX_XZ_MEMORY_BYTES, 0)
                .ok()
                .and_then(|stream| read(&mut liblzma::bufread::XzDecoder::new_stream(packed, stream))),
            Compressor::Lz4 => {
                let mut bytes = vec![0; limit];
                let length = lz4_flex::block::decompress_into(packed, &mut bytes).ok();
                length.map(|length| bytes[..length].to_vec())
            }
            Compressor::Zstd => zstd::bulk::decompress(packed, limit).ok(),
        };
        bytes.filter(|bytes| bytes.len() <= limit).ok_or_else(|| damaged("a block doesn't decompress"))
    }

    /// `entry` gives the block's size, and whether it's compressed.
    pub fn data(&self, position: u64, entry: u64) -> io::Result<std::sync::Arc<Vec<u8>>> {
        self.data.get_or_make(position, || match stored_bytes(entry) {
            length if length > self.block_bytes => Err(damaged("a block is too long")),
            length if entry & DATA_UNCOMPRESSED != 0 => self.raw(position, length),
            length => self.decompress(&self.raw(position, length)?, self.block_bytes as usize),
        })
    }

    fn metadata_block(&self, position: u64) -> io::Result<(Vec<u8>, u64)> {
        let header = little_endian(&self.raw(position, 2)?);
        let length = header & (METADATA_UNCOMPRESSED - 1);
        let mut bytes = self.raw(position + 2, length)?;
        if header & METADATA_UNCOMPRESSED == 0 {
            bytes = self.decompress(&bytes, METADATA_BYTES)?;
        }
        Ok((bytes, position + 2 + length))
    }

    /// Reads `length` bytes of metadata, and moves the cursor past them.
    pub fn bytes(&self, cursor: &mut Cursor, length: usize) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        while bytes.len() < length {
            let block = self.metadata.get_or_make(cursor.block, || self.metadata_block(cursor.block))?;
            let (contents, next) = &*block;
            let rest = contents.get(cursor.offset..).filter(|_| !contents.is_empty());
            let rest = rest.ok_or_else(|| damaged("its metadata points outside a block"))?;
            let taken = rest.len().min(length - bytes.len());
            bytes.extend_from_slice(&rest[..taken]);
            cursor.offset += taken;
            if cursor.offset == contents.len() {
                *cursor = Cursor { block: *next, offset: 0 };
            }
        }
        Ok(bytes)
    }

    /// Reads consecutive integers of the given sizes in bytes.
    pub fn integers<const N: usize>(&self, cursor: &mut Cursor, sizes: [usize; N]) -> io::Result<[u64; N]> {
        let bytes = self.bytes(cursor, sizes.iter().sum())?;
        let mut rest = &bytes[..];
        Ok(sizes.map(|size| little_endian(rest.split_off(..size).unwrap_or_default())))
    }

    /// The start of an entry in the table of IDs or fragments. Such a table begins with the positions of its blocks.
    pub fn table_entry(&self, table: u64, index: u64, entry_bytes: u64) -> io::Result<Cursor> {
        let (block, offset) =
            (index * entry_bytes / METADATA_BYTES as u64, index * entry_bytes % METADATA_BYTES as u64);
        Ok(Cursor::new(0, little_endian(&self.raw(table.saturating_add(8 * block), 8)?), offset))
    }
}
