//! The files of a squashfs, whose bytes are decompressed only when they are read. The layout is that of the kernel's
//! `fs/squashfs/squashfs_fs.h`.
//!
//! The `backhand` crate reads a file only from its start, and holds all metadata in memory whatever its size.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::{fmt, io};

use super::recent::Recent;
use super::squashfs_blocks::{Blocks, Cursor, stored_bytes};
use super::{check_count, copy_from_block, damaged};
use crate::disk::MAX_PATH_BYTES;
use crate::error::{Error, ErrorKind, Result};
use crate::image::data::{Data, ReadAt};
use crate::image::files::{Files, Kind, Layer, MAX_NODES, Node};

const DIRECTORY: u64 = 1;
const FILE: u64 = 2;
const SYMLINK: u64 = 3;
const EXTENDED_DIRECTORY: u64 = 8;
const EXTENDED_FILE: u64 = 9;
const EXTENDED_SYMLINK: u64 = 10;
const NO_FRAGMENT: u64 = 0xFFFF_FFFF;
/// A directory's size counts this much for `.` and `..`, which aren't stored.
const UNSTORED_DIRECTORY_BYTES: u64 = 3;
/// Of all directories together. Devices and repeated names count too, since a few bytes can list any number of them.
const MAX_ENTRIES: usize = MAX_NODES;
const MAX_NAME_BYTES: u64 = 256;
/// With the usual blocks of 128 KiB, that is a file of 128 GiB.
const MAX_BLOCKS_IN_FILE: u64 = 1 << 20;

pub struct Squashfs {
    blocks: Blocks,
    /// The position and entry of each block of the files that were read last.
    block_lists: Recent<Vec<(u64, u64)>>,
    first_failure: OnceLock<String>,
}

/// Where a file's bytes are. Hard links and duplicates have the same.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Extent {
    first_block: u64,
    length: u64,
    /// The block that holds its tail, and the offset there.
    fragment: (u64, u64),
}

enum Contents {
    Directory {
        listing: Cursor,
        bytes: u64,
    },
    File {
        extent: Extent,
        block_list: Cursor,
    },
    Symlink(PathBuf),
    /// A device, pipe or socket.
    Special,
}

struct PackedFile {
    squashfs: Arc<Squashfs>,
    inode: u64,
    extent: Extent,
    block_list: Cursor,
}

fn explain(error: io::Error) -> Error {
    let message = match error.kind() {
        io::ErrorKind::InvalidData => format!("its filesystem is damaged or truncated: {error}"),
        io::ErrorKind::Unsupported => error.to_string(),
        _ => return error.into(),
    };
    Error::new(ErrorKind::BadBase, message)
}

impl Squashfs {
    /// `offset` is where the squashfs starts in the file.
    pub fn open(file: Data, offset: u64) -> Result<Arc<Self>> {
        let blocks = Blocks::open(file, offset).map_err(explain)?;
        Ok(Arc::new(Self { blocks, block_lists: Recent::new(4), first_failure: OnceLock::new() }))
    }

    /// Fails if reading any file has failed. Most readers take such a failure to mean that the file isn't what they seek.
    pub fn check_reads(&self) -> Result<()> {
        self.first_failure.get().map_or(Ok(()), |failure| Err(explain(damaged(failure))))
    }

    pub fn files(self: &Arc<Self>) -> Result<Files> {
        check_count(self.blocks.inode_count as usize, MAX_ENTRIES, "files")?;
        let mut files = Files::default();
        let mut entry_count = 0;
        let mut shared_data = BTreeMap::new();
        let mut seen_directories = BTreeSet::new();
        let mut unlisted = Vec::new();
        let mut add = |path: PathBuf, inode: u64, unlisted: &mut Vec<_>| {
            entry_count += 1;
            check_count(entry_count, MAX_ENTRIES, "files")?;
            let (contents, header) = self.inode(inode).map_err(explain)?;
            let kind = match contents {
                Contents::Directory { .. } if !seen_directories.insert(inode) => {
                    return Err(explain(damaged("a folder is in two places")));
                }
                Contents::Directory { listing, bytes } => {
                    unlisted.push((path.clone(), listing, bytes));
                    Kind::Folder
                }
                Contents::File { extent, block_list } => {
                    let data = shared_data.entry((extent, header.mode, header.owner, header.modified));
                    Kind::File(Arc::clone(data.or_insert_with(|| {
                        let source = Arc::new(PackedFile { squashfs: Arc::clone(self), inode, extent, block_list });
                        Arc::new(Data::Packed { source, offset: 0, length: extent.length })
                    })))
                }
                Contents::Symlink(target) => Kind::Symlink(target),
                Contents::Special => return Ok(()),
            };
            files.put(path, Node { kind, ..header })
        };
        add("/".into(), self.blocks.root_inode, &mut unlisted)?;
        while let Some((folder, mut listing, mut bytes_left)) = unlisted.pop() {
            while bytes_left > 0 {
                for (name, inode) in self.next_entries(&mut listing, &mut bytes_left).map_err(explain)? {
                    add(folder.join(name), inode, &mut unlisted)?;
                }
            }
        }
        Ok(files)
    }

    /// One run of a directory's entries, each with a reference to its inode.
    fn next_entries(&self, listing: &mut Cursor, bytes_left: &mut u64) -> io::Result<Vec<(OsString, u64)>> {
        let [last_index, inode_block, _] = self.blocks.integers(listing, [4, 4, 4])?;
        if last_index > 255 {
            return Err(damaged("a folder's list is malformed"));
        }
        let mut bytes_read = 12;
        let entry = |_| {
            let [inode_offset, _, _, last_byte] = self.blocks.integers(listing, [2, 2, 2, 2])?;
            if last_byte >= MAX_NAME_BYTES {
                return Err(damaged("a file's name is too long"));
            }
            let name = self.blocks.bytes(listing, last_byte as usize + 1)?;
            bytes_read += 8 + name.len() as u64;
            if name == b"." || name == b".." || name.contains(&b'/') || name.contains(&0) {
                return Err(damaged("a file has an impossible name"));
            }
            Ok((OsString::from_vec(name), inode_block << 16 | inode_offset))
        };
        let entries = (0..=last_index).map(entry).collect();
        *bytes_left = bytes_left.saturating_sub(bytes_read);
        entries
    }

    /// Also returns a node with the inode's mode, owner and time.
    fn inode(&self, reference: u64) -> io::Result<(Contents, Node)> {
        let blocks = &self.blocks;
        let at = &mut Cursor::new(blocks.inode_table, reference >> 16, reference & 0xFFFF);
        let [kind, mode, uid, gid, modified, _] = blocks.integers(at, [2, 2, 2, 2, 4, 4])?;
        let directory = |block, offset, size: u64| Contents::Directory {
            listing: Cursor::new(blocks.directory_table, block, offset),
            bytes: size.saturating_sub(UNSTORED_DIRECTORY_BYTES),
        };
        let contents = match kind {
            DIRECTORY => {
                let [block, _, size, offset] = blocks.integers(at, [4, 4, 2, 2])?;
                directory(block, offset, size)
            }
            EXTENDED_DIRECTORY => {
                let [_, size, block, _, _, offset] = blocks.integers(at, [4, 4, 4, 4, 2, 2])?;
                directory(block, offset, size)
            }
            FILE => {
                let [first_block, fragment, offset, length] = blocks.integers(at, [4, 4, 4, 4])?;
                Contents::File { extent: Extent { first_block, length, fragment: (fragment, offset) }, block_list: *at }
            }
            EXTENDED_FILE => {
                let [first_block, length, _, _, fragment, offset, _] = blocks.integers(at, [8, 8, 8, 4, 4, 4, 4])?;
                Contents::File { extent: Extent { first_block, length, fragment: (fragment, offset) }, block_list: *at }
            }
            SYMLINK | EXTENDED_SYMLINK => match blocks.integers(at, [4, 4])? {
                [_, length] if length > MAX_PATH_BYTES as u64 => return Err(damaged("a symlink is too long")),
                [_, length] => Contents::Symlink(OsString::from_vec(blocks.bytes(at, length as usize)?).into()),
            },
            4..=7 | 11..=14 => Contents::Special,
            _ => return Err(damaged("an inode has an unknown type")),
        };
        let id =
            |index| Ok::<_, io::Error>(blocks.integers(&mut blocks.table_entry(blocks.id_table, index, 4)?, [4])?[0]);
        let owner = (id(uid)? as u32, id(gid)? as u32);
        let node =
            Node { owner, modified: modified as u32, ..Node::new(Kind::Folder, Layer::Base, mode as u32 & 0o7777) };
        Ok((contents, node))
    }
}

impl PackedFile {
    fn read_block_list(&self) -> io::Result<Vec<(u64, u64)>> {
        let (blocks, Extent { first_block, length, fragment }) = (&self.squashfs.blocks, self.extent);
        let count =
            if fragment.0 == NO_FRAGMENT { length.div_ceil(blocks.block_bytes) } else { length / blocks.block_bytes };
        if count > MAX_BLOCKS_IN_FILE {
            return Err(damaged(format!("a file has more than {MAX_BLOCKS_IN_FILE} blocks, which is the limit")));
        }
        let (mut cursor, mut end) = (self.block_list, first_block);
        let next = |_| {
            let [entry] = blocks.integers(&mut cursor, [4])?;
            let start = end;
            end = end.saturating_add(stored_bytes(entry));
            Ok((start, entry))
        };
        (0..count).map(next).collect()
    }

    fn read(&self, buffer: &mut [u8], position: u64) -> io::Result<usize> {
        let Squashfs { blocks, block_lists, .. } = &*self.squashfs;
        let (index, within) = (position / blocks.block_bytes, position % blocks.block_bytes);
        match block_lists.get_or_make(self.inode, || self.read_block_list())?.get(index as usize) {
            Some(&(_, entry)) if stored_bytes(entry) == 0 => {
                let length = buffer.len().min((blocks.block_bytes - within) as usize);
                buffer[..length].fill(0);
                Ok(length)
            }
            Some(&(start, entry)) => copy_from_block(&blocks.data(start, entry)?, within, buffer),
            None => {
                let (fragment, offset) = self.extent.fragment;
                let [start, entry] =
                    blocks.integers(&mut blocks.table_entry(blocks.fragment_table, fragment, 16)?, [8, 4])?;
                copy_from_block(&blocks.data(start, entry)?, offset + within, buffer)
            }
        }
    }
}

impl ReadAt for PackedFile {
    fn read_at(&self, buffer: &mut [u8], position: u64) -> io::Result<usize> {
        self.read(buffer, position).inspect_err(|error| drop(self.squashfs.first_failure.set(error.to_string())))
    }
}

impl fmt::Debug for PackedFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("PackedFile").field(&self.inode).finish()
    }
}
