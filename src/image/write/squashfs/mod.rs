//! Writing squashfs 4.0, with its blocks compressed on every core.
//!
//! ```text
//! superblock | data blocks and fragments | inodes | folders | fragment table | id table | zeros up to 4 KiB
//! ```
//!
//! Integers are little-endian.

mod data;
mod metadata;
mod reuse;
mod stamp;
mod tables;

use std::io::{self, Seek, SeekFrom, Write};

use libdeflater::Compressor;

pub use reuse::BlockReuse;

use crate::image::files::Files;
use crate::reporter::Reporter;
use metadata::Metadata;
use reuse::Block;
use tables::Tables;

const SUPERBLOCK_BYTES: u64 = 96;
const BLOCK_LOG: u16 = 17;
const BLOCK: usize = 1 << BLOCK_LOG;

/// Concatenates the little-endian bytes of integers of any width.
macro_rules! bytes {
    ($($value:expr),+ $(,)?) => { [$(&$value.to_le_bytes()[..]),+].concat() };
}
pub(super) use bytes;

/// `None` if compression wouldn't make the data smaller.
fn deflate(compressor: &mut Compressor, plain: &[u8]) -> Option<Vec<u8>> {
    let mut packed = vec![0; plain.len().saturating_sub(1)];
    let length = compressor.zlib_compress(plain, &mut packed).ok()?;
    packed.truncate(length);
    Some(packed)
}

/// Writes at `out`'s position. Returns a hash of the filesystem.
pub fn write(
    files: &Files,
    out: &mut (impl Write + Seek),
    reuse: &mut BlockReuse,
    reporter: &dyn Reporter,
) -> io::Result<blake3::Hash> {
    let origin = out.stream_position()?;
    out.write_all(&[0; SUPERBLOCK_BYTES as usize])?;
    let mut out = Output { out, origin, position: SUPERBLOCK_BYTES, hasher: blake3::Hasher::new() };
    let (locations, fragments) = data::write(files, &mut out, reuse, reporter)?;

    let mut tables = Tables::new(files, locations);
    let (root, inode_count) = tables.add_all(files);
    let ids: Vec<u8> = tables.ids.iter().flat_map(|id| id.to_le_bytes()).collect();
    let id_count =
        u16::try_from(tables.ids.len()).map_err(|_| io::Error::other("the image has too many different owners"))?;
    let inodes_at = out.write(&tables.inodes.finish().0)?;
    let folders_at = out.write(&tables.folders.finish().0)?;
    let fragments_at = out.write_indexed(&fragments)?;
    let ids_at = out.write_indexed(&ids)?;
    let fragment_count = (fragments.len() / 16) as u32;
    let used = out.position;
    out.write(&vec![0; (used.next_multiple_of(4096) - used) as usize])?;

    const MAGIC: u32 = 0x7371_7368;
    const ZLIB: u16 = 1;
    const NO_XATTRS: u16 = 0x200;
    let counts = bytes![
        MAGIC,
        inode_count,
        0u32,
        BLOCK as u32,
        fragment_count,
        ZLIB,
        BLOCK_LOG,
        NO_XATTRS,
        id_count,
        4u16,
        0u16
    ];
    let table_offsets = bytes![root, used, ids_at, u64::MAX, inodes_at, folders_at, fragments_at, u64::MAX];
    out.out.seek(SeekFrom::Start(origin))?;
    out.out.write_all(&[counts, table_offsets].concat())?;
    out.out.seek(SeekFrom::Start(origin + out.position))?;
    Ok(out.hasher.finalize())
}

struct Output<W> {
    out: W,
    /// Where the filesystem starts in the file. Other offsets count from there.
    origin: u64,
    position: u64,
    hasher: blake3::Hasher,
}

impl<W: Write> Output<W> {
    /// Returns the offset at which the bytes were written.
    fn write(&mut self, bytes: &[u8]) -> io::Result<u64> {
        self.hasher.update(bytes);
        self.append(bytes)
    }

    /// The block was hashed on another thread, so only its checksum is hashed here.
    fn write_block(&mut self, block: &Block) -> io::Result<u64> {
        self.hasher.update(block.checksum.as_bytes());
        self.append(&block.stored)
    }

    fn append(&mut self, bytes: &[u8]) -> io::Result<u64> {
        self.out.write_all(bytes)?;
        self.position += bytes.len() as u64;
        Ok(self.position - bytes.len() as u64)
    }

    /// Writes a table as metadata blocks, followed by an index of their offsets. Returns the offset of the index.
    fn write_indexed(&mut self, table: &[u8]) -> io::Result<u64> {
        let mut metadata = Metadata::default();
        metadata.add(table);
        let (blocks, offsets) = metadata.finish();
        let start = self.write(&blocks)?;
        self.write(&offsets.iter().flat_map(|offset| (start + offset).to_le_bytes()).collect::<Vec<_>>())
    }
}
