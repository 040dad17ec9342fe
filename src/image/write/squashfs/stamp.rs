//! Recognising a file that hasn't changed since the last build, without reading it.
//!
//! Every write moves a file's change time (ctime), and no program can set that back, as `cp -p` does with mtime.

use std::os::unix::fs::MetadataExt;
use std::time::{Duration, UNIX_EPOCH};

use super::bytes;
use crate::elf::Patch;
use crate::image::data::{Data, Reader};

/// A file that changed more recently could change again within one tick of the filesystem's clock, and keep its times.
const MIN_AGE: Duration = Duration::from_secs(2);

/// By their magic numbers. FAT and many FUSE mounts only repeat mtime, and tmpfs ignores writes through `mmap`.
const FILESYSTEMS_WITH_CTIME: [u32; 7] = [
    0xEF53,      // ext4
    0x5846_5342, // XFS
    0x9123_683E, // Btrfs
    0x2FC1_2FC1, // ZFS
    0x6969,      // NFS
    0x4750_4653, // GPFS
    0x794C_7630, // overlayfs
];

/// A hash of where some contents come from. Equal stamps mean equal contents.
#[derive(Clone, Copy)]
pub struct Stamp(blake3::Hash);

impl Stamp {
    /// Call this before reading. `None` if the data isn't in a file on disk, or that file's times can't be trusted.
    pub fn of(data: &Data, reader: &Reader<'_>) -> Option<Self> {
        let (original, patches) = match data {
            Data::Patched { original, patches } => (&**original, &patches[..]),
            other => (other, &[][..]),
        };
        let Data::Slice { offset, length, .. } = original else { return None };
        let filesystem = rustix::fs::fstatfs(reader.file()?).ok()?.f_type as u32;
        if !FILESYSTEMS_WITH_CTIME.contains(&filesystem) {
            return None;
        }
        let file = reader.file()?.metadata().ok()?;
        let changed = UNIX_EPOCH + Duration::new(file.ctime().try_into().ok()?, file.ctime_nsec().try_into().ok()?);
        // Whole seconds may be made up: a mounted image often gives one fixed time to every version of a file.
        if file.ctime_nsec() == 0 || changed.elapsed().ok()? < MIN_AGE {
            return None;
        }
        // The device's number is left out, because it differs between the nodes that mount one filesystem.
        let mut hasher = blake3::Hasher::new();
        hasher.update(&bytes![
            file.ino(),
            file.len(),
            file.mtime(),
            file.mtime_nsec(),
            file.ctime(),
            file.ctime_nsec()
        ]);
        hasher.update(&bytes![offset, length]);
        for Patch(offset, patch) in patches {
            hasher.update(&bytes![offset, patch.len() as u64]).update(patch);
        }
        Some(Self(hasher.finalize()))
    }

    /// The key under which an index finds the block that starts at `offset`.
    pub fn of_block_at(self, offset: u64) -> blake3::Hash {
        blake3::keyed_hash(self.0.as_bytes(), &offset.to_le_bytes())
    }
}
