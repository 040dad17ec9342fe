//! Reusing the compressed blocks of an earlier image, which is several times quicker than compressing them again.
//!
//! The blocks are read from that image itself. The cache holds only an index of where each one is, of about 0.15% of
//! the image's size. Every block is checked against the index's hash as it's read, so an image or an index that has been
//! changed, replaced or damaged only costs time.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::io;
use std::num::NonZeroU64;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};

use itertools::Itertools;
use rustix::buffer::spare_capacity;
use rustix::fs::{Advice, fadvise};

use super::BLOCK;
use crate::disk::{self, Scratch};

/// In an index: the hash of the plain bytes, the checksum, the stamp, the offset and the length.
const RECORD_BYTES: usize = 32 + 32 + 32 + 8 + 4;
/// How much of the replaced image leaves the page cache at a time.
const EVICTION_BYTES: u64 = 64 << 20;
const NO_STAMP: [u8; 32] = [0; 32];
/// The name of the symlink beside an index, which leads to its image, ends with this.
const LINK_EXTENSION: &str = "image";

/// A block as it's stored in an image.
pub struct Block {
    plain_hash: blake3::Hash,
    pub stored: Vec<u8>,
    /// Covers both the stored bytes and `plain_hash`, so that damage to an index can't pair one with another's.
    pub checksum: blake3::Hash,
}

impl Block {
    pub fn new(plain_hash: blake3::Hash, stored: Vec<u8>) -> Self {
        Self { plain_hash, checksum: blake3::keyed_hash(plain_hash.as_bytes(), &stored), stored }
    }
}

struct Place {
    checksum: blake3::Hash,
    offset: u64,
    length: u32,
}

/// The blocks of an earlier image.
#[derive(Default)]
pub struct EarlierBlocks {
    image: Option<std::fs::File>,
    /// For each `EVICTION_BYTES` of the image. Empty unless the image is being replaced.
    bytes_read_by_part: Vec<AtomicU64>,
    places: HashMap<blake3::Hash, Place>,
    plain_hash_by_stamp: HashMap<blake3::Hash, blake3::Hash>,
    reused: AtomicU64,
    reused_by_stamp: AtomicU64,
}

impl EarlierBlocks {
    fn open(index: &Path, image: &Path, writer: &[u8], is_being_replaced: bool) -> Option<Self> {
        let index = std::fs::read(index).ok()?;
        let records = index.strip_prefix(writer)?.chunks_exact(RECORD_BYTES);
        let mut blocks = Self { image: Some(std::fs::File::open(image).ok()?), ..Self::default() };
        if is_being_replaced {
            let parts = image.metadata().ok()?.len().div_ceil(EVICTION_BYTES);
            blocks.bytes_read_by_part.resize_with(parts as usize, AtomicU64::default);
        }
        for record in records {
            let (plain_hash, rest) = record.split_first_chunk()?;
            let (checksum, rest) = rest.split_first_chunk()?;
            let (stamp, rest) = rest.split_first_chunk()?;
            let (offset, length) = rest.split_first_chunk()?;
            let length = u32::from_le_bytes(length.try_into().ok()?);
            if length as usize <= BLOCK {
                let place = Place { checksum: (*checksum).into(), offset: u64::from_le_bytes(*offset), length };
                blocks.places.insert((*plain_hash).into(), place);
            }
            if *stamp != NO_STAMP {
                blocks.plain_hash_by_stamp.insert((*stamp).into(), (*plain_hash).into());
            }
        }
        Some(blocks)
    }

    /// Frees the replaced image's pages once they have been read, so that the new image can use that memory, and doesn't
    /// push other files out of it. Blocks are mostly read in order, so a part is done with when half of the next is.
    fn evict_before(&self, place: &Place) {
        let part = place.offset / EVICTION_BYTES;
        let Some(count) = self.bytes_read_by_part.get(part as usize) else { return };
        let before = count.fetch_add(place.length.into(), Ordering::Relaxed);
        let is_half_read = (before..before + u64::from(place.length)).contains(&(EVICTION_BYTES / 2));
        if is_half_read && let Some((image, previous)) = self.image.as_ref().zip(part.checked_sub(1)) {
            let _ = fadvise(image, previous * EVICTION_BYTES, NonZeroU64::new(EVICTION_BYTES), Advice::DontNeed);
        }
    }

    pub(super) fn find_by_stamp(&self, stamp: blake3::Hash) -> Option<Block> {
        let block = self.find(*self.plain_hash_by_stamp.get(&stamp)?)?;
        self.reused_by_stamp.fetch_add(1, Ordering::Relaxed);
        Some(block)
    }

    pub(super) fn find(&self, plain_hash: blake3::Hash) -> Option<Block> {
        let place = self.places.get(&plain_hash)?;
        // This reads without clearing the buffer first. A short read fails the checksum.
        let mut stored = Vec::with_capacity(place.length as usize);
        rustix::io::pread(self.image.as_ref()?, spare_capacity(&mut stored), place.offset).ok()?;
        stored.truncate(place.length as usize);
        let block = Some(Block::new(plain_hash, stored)).filter(|block| block.checksum == place.checksum)?;
        self.reused.fetch_add(1, Ordering::Relaxed);
        self.evict_before(place);
        Some(block)
    }
}

/// The index of the image that is being written.
#[derive(Default)]
pub struct WrittenBlocks(Vec<u8>);

impl WrittenBlocks {
    /// `offset` is from the start of the image's file.
    pub(super) fn add(&mut self, block: &Block, stamp: Option<blake3::Hash>, offset: u64) {
        self.0.extend(
            [block.plain_hash, block.checksum, stamp.unwrap_or(NO_STAMP.into())]
                .iter()
                .flat_map(blake3::Hash::as_bytes),
        );
        self.0.extend(offset.to_le_bytes().into_iter().chain((block.stored.len() as u32).to_le_bytes()));
    }
}

pub struct BlockReuse {
    pub(super) earlier: EarlierBlocks,
    pub(super) written: WrittenBlocks,
    /// The cache's folder of indexes.
    folder: PathBuf,
    output: PathBuf,
    writer: Vec<u8>,
}

impl BlockReuse {
    /// Uses the image that `output` will replace, or else the newest one beside it, since people number their images.
    pub fn new(folder: PathBuf, output: &Path) -> io::Result<Self> {
        // Another build of cudapin may compress differently, and the bytes must be those of a clean build.
        let program = fs_err::metadata("/proc/self/exe")?;
        let writer =
            format!("cudapin {} {} {}\n", env!("CARGO_PKG_VERSION"), program.len(), program.mtime()).into_bytes();
        let candidates = indexed_images(&folder).filter(|(_, image)| image.parent() == output.parent());
        let modified = |image: &Path| image.metadata().and_then(|metadata| metadata.modified()).ok();
        let mut best_first = candidates.sorted_by_key(|(_, image)| (image == output, modified(image))).rev();
        let earlier =
            best_first.find_map(|(index, image)| EarlierBlocks::open(&index, &image, &writer, image == output));
        Ok(Self {
            earlier: earlier.unwrap_or_default(),
            written: WrittenBlocks::default(),
            folder,
            output: output.to_owned(),
            writer,
        })
    }

    /// Says how many blocks were reused. `None` if the format has no blocks.
    pub fn summary(&self) -> Option<String> {
        let all = self.written.0.len() / RECORD_BYTES;
        let [reused, by_stamp] =
            [&self.earlier.reused, &self.earlier.reused_by_stamp].map(|it| it.load(Ordering::Relaxed));
        (all > 0).then(|| {
            format!("Reused {reused} of {all} compressed blocks, {by_stamp} of them from files with unchanged times")
        })
    }

    /// Records the new image's blocks, once it's in place, and forgets the images that have been deleted.
    pub fn save(self) -> io::Result<()> {
        fs_err::create_dir_all(&self.folder)?;
        let index = self.folder.join(blake3::hash(self.output.as_os_str().as_bytes()).to_hex().as_str());
        disk::set_symlink(&index.with_extension(LINK_EXTENSION), &self.output)?;
        // It isn't flushed, which would wait for the whole image to reach the disk. A lost index only costs time.
        disk::remove_abandoned(&self.folder);
        let scratch = Scratch::name_in(&self.folder);
        disk::write(scratch.path(), [self.writer, self.written.0].concat())?;
        scratch.rename_to(&index)?;
        let is_deleted = |image: &Path| image.try_exists().is_ok_and(|exists| !exists);
        for (index, _) in indexed_images(&self.folder).filter(|(_, image)| is_deleted(image)) {
            disk::remove(&index)?;
            disk::remove(&index.with_extension(LINK_EXTENSION))?;
        }
        Ok(())
    }
}

/// Each index in the folder, with the path of its image.
fn indexed_images(folder: &Path) -> impl Iterator<Item = (PathBuf, PathBuf)> {
    let paths = disk::names_in(folder).into_iter().map(|name| folder.join(name));
    let links = paths.filter(|path| path.extension() == Some(OsStr::new(LINK_EXTENSION)));
    links.filter_map(|link| Some((link.with_extension(""), std::fs::read_link(link).ok()?)))
}
