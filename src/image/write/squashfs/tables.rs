//! The tables of inodes and of folders' listings.

use std::collections::BTreeMap;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

use itertools::Itertools;

use super::bytes;
use super::data::FileLocations;
use super::metadata::{METADATA_BLOCK, Metadata, Position};
use crate::image::data::Data;
use crate::image::files::{Files, Kind, Node};

/// For a fragment or an extended-attribute index that is absent.
const NONE: u32 = u32::MAX;
const MAX_RUN_ENTRIES: usize = 256;
const RUN_HEADER_BYTES: usize = 12;

/// Each value is the "basic" inode type, which is what a folder's listing records.
#[derive(Clone, Copy, PartialEq)]
enum InodeKind {
    Folder = 1,
    File = 2,
    Symlink = 3,
}

impl InodeKind {
    /// The type in the inode itself. Folders and files use the "extended" layouts, which have wider fields.
    fn layout(self) -> u16 {
        match self {
            Self::Folder => 8,
            Self::File => 9,
            Self::Symlink => 3,
        }
    }
}

#[derive(Clone, Copy)]
struct Inode {
    at: Position,
    number: u32,
    kind: InodeKind,
}

#[derive(Default)]
pub struct Tables {
    locations: FileLocations,
    /// The number of hard links to each file, by the address of the `Data` that they share.
    links: BTreeMap<*const Data, u32>,
    pub inodes: Metadata,
    pub folders: Metadata,
    pub ids: Vec<u32>,
}

impl Tables {
    pub fn new(files: &Files, locations: FileLocations) -> Self {
        let links = files.contents().map(Arc::as_ptr).counts();
        Self {
            locations,
            links: links.into_iter().map(|(data, count)| (data, count as u32)).collect(),
            ..Self::default()
        }
    }

    /// Returns the root's reference, and the number of inodes.
    pub fn add_all(&mut self, files: &Files) -> (u64, u32) {
        // A folder's inode holds its parent's number, so folders are numbered first.
        let folders = files.iter().filter(|(_, node)| node.is_folder());
        let folder_numbers: BTreeMap<&Path, u32> = folders.map(|(path, _)| path).zip(1..).collect();
        let mut count = folder_numbers.len() as u32;
        let mut root = Position::default();
        let total = count
            + self.links.len() as u32
            + files.iter().filter(|(_, node)| matches!(node.kind, Kind::Symlink(_))).count() as u32;
        let mut listings = BTreeMap::<&Path, Vec<_>>::new();
        // Hard links share one inode.
        let mut file_inodes = BTreeMap::new();
        // Backward, so that a folder comes after everything in it.
        for (path, node) in files.iter().rev() {
            let mut next = || {
                count += 1;
                count
            };
            let inode = match &node.kind {
                Kind::Folder => {
                    let parent = path.parent().map_or(total + 1, |parent| folder_numbers[parent]);
                    let entries: Vec<_> = listings.remove(path).unwrap_or_default().into_iter().rev().collect();
                    self.add_folder(node, folder_numbers[path], parent, &entries)
                }
                Kind::File(data) => {
                    *file_inodes.entry(Arc::as_ptr(data)).or_insert_with(|| self.add_file(node, next(), data))
                }
                Kind::Symlink(target) => {
                    let target = target.as_os_str().as_bytes();
                    self.add(node, next(), InodeKind::Symlink, &[&bytes![1u32, target.len() as u32], target].concat())
                }
            };
            match path.parent().zip(path.file_name()) {
                Some((parent, name)) => listings.entry(parent).or_default().push((name.as_bytes(), inode)),
                None => root = inode.at,
            }
        }
        (u64::from(root.block) << 16 | u64::from(root.offset), total)
    }

    fn add(&mut self, node: &Node, number: u32, kind: InodeKind, body: &[u8]) -> Inode {
        let [user, group] = [node.owner.0, node.owner.1].map(|id| {
            self.ids.iter().position(|known| *known == id).unwrap_or_else(|| {
                self.ids.push(id);
                self.ids.len() - 1
            }) as u16
        });
        let header = bytes![kind.layout(), node.mode as u16, user, group, node.modified, number];
        Inode { at: self.inodes.add(&[&header, body].concat()), number, kind }
    }

    fn add_file(&mut self, node: &Node, number: u32, data: &Arc<Data>) -> Inode {
        let location = self.locations.of(data);
        let (fragment, offset) = location.fragment.unwrap_or((NONE, 0));
        let mut body = bytes![location.start, data.len(), 0u64, self.links[&Arc::as_ptr(data)], fragment, offset, NONE];
        body.extend(location.blocks.iter().flat_map(|size| size.to_le_bytes()));
        self.add(node, number, InodeKind::File, &body)
    }

    /// The inode ends with the directory index: the first name in each metadata block of the listing. Without it, a
    /// lookup would decompress the whole listing.
    fn add_folder(&mut self, node: &Node, number: u32, parent: u32, entries: &[(&[u8], Inode)]) -> Inode {
        let start = self.folders.end();
        let mut index = Vec::new();
        let mut indexed_block = start.block;
        let mut listing_bytes = 0u32;
        let mut rest = entries;
        while let Some((first_name, _)) = rest.first() {
            let (run, count) = next_run(rest);
            let at = self.folders.add(&run);
            if at.block != indexed_block && index.len() < u16::MAX.into() {
                index.push([&bytes![listing_bytes, at.block, first_name.len() as u32 - 1], *first_name].concat());
                indexed_block = at.block;
            }
            listing_bytes += run.len() as u32;
            rest = &rest[count..];
        }
        let links = 2 + entries.iter().filter(|(_, inode)| inode.kind == InodeKind::Folder).count() as u32;
        // The size counts three bytes for `.` and `..`, which aren't stored.
        let body = bytes![links, listing_bytes + 3, start.block, parent, index.len() as u16, start.offset, NONE];
        self.add(node, number, InodeKind::Folder, &[body, index.concat()].concat())
    }
}

/// A listing is made of runs, each of entries whose inodes are in one metadata block and near in number. Returns the
/// first run of `entries`, and how many of them it holds.
fn next_run(entries: &[(&[u8], Inode)]) -> (Vec<u8>, usize) {
    let first = entries[0].1;
    let mut body = Vec::new();
    let mut count = 0;
    for (name, inode) in entries.iter().take(MAX_RUN_ENTRIES) {
        let Ok(distance) = i16::try_from(i64::from(inode.number) - i64::from(first.number)) else { break };
        // The index can only point to the start of a run, so a run is kept to about one block.
        if inode.at.block != first.at.block || RUN_HEADER_BYTES + body.len() >= METADATA_BLOCK {
            break;
        }
        body.extend(bytes![inode.at.offset, distance, inode.kind as u16, name.len() as u16 - 1].iter().chain(*name));
        count += 1;
    }
    ([bytes![count as u32 - 1, first.at.block, first.number], body].concat(), count)
}
