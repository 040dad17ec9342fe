//! An image's filesystem, held in memory. A file's contents aren't copied: it refers to a range of some file on disk.
//!
//! Paths and symlinks are resolved within the image, so no path in a base can reach the build machine's files.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io;
use std::ops::Bound;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use super::data::Data;
use crate::disk::{FileSystem, MAX_PATH_BYTES, MAX_SYMLINK_HOPS, ReadSeek};
use crate::error::{Error, ErrorKind, Result};
use crate::util::text;

const MAX_NAME_BYTES: usize = 255;
pub const MAX_NODES: usize = 5_000_000;
/// For all paths and symlink targets together.
const MAX_PATH_BYTES_IN_ALL: usize = 512 << 20;

#[derive(Clone, Debug)]
pub enum Kind {
    Folder,
    /// Nodes that share one `Data` are hard links to each other.
    File(Arc<Data>),
    Symlink(PathBuf),
}

/// In the order in which they are stacked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Layer {
    Base,
    Cuda,
    /// The lock, cudapin, the scripts and the user's files.
    App,
}

#[derive(Clone, Debug)]
pub struct Node {
    pub kind: Kind,
    pub layer: Layer,
    pub mode: u32,
    /// The uid and gid.
    pub owner: (u32, u32),
    /// In seconds since 1970.
    pub modified: u32,
}

impl Node {
    /// Owned by root and dated 1970, so that it's the same whoever builds it, and whenever.
    pub fn new(kind: Kind, layer: Layer, mode: u32) -> Self {
        Self { kind, layer, mode, owner: (0, 0), modified: 0 }
    }

    pub fn folder(layer: Layer) -> Self {
        Self::new(Kind::Folder, layer, 0o755)
    }

    pub fn file(data: Data, executable: bool, layer: Layer) -> Self {
        Self::new(Kind::File(Arc::new(data)), layer, if executable { 0o755 } else { 0o644 })
    }

    /// Executable if it starts with `#!`.
    pub fn text(text: impl Into<Vec<u8>>, layer: Layer) -> Self {
        let bytes = text.into();
        let is_script = bytes.starts_with(b"#!");
        Self::file(Data::Bytes(bytes), is_script, layer)
    }

    pub fn symlink(target: impl Into<PathBuf>, layer: Layer) -> Self {
        Self::new(Kind::Symlink(target.into()), layer, 0o777)
    }

    pub fn is_folder(&self) -> bool {
        matches!(self.kind, Kind::Folder)
    }
}

/// Nodes by absolute path. Sorting puts each folder just before its contents.
#[derive(Clone, Debug)]
pub struct Files {
    nodes: BTreeMap<PathBuf, Node>,
    /// Of everything that was ever put, to bound the memory that an archive can take.
    path_bytes: usize,
}

impl Default for Files {
    fn default() -> Self {
        Self { nodes: BTreeMap::from([("/".into(), Node::folder(Layer::Base))]), path_bytes: 0 }
    }
}

impl Files {
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (&Path, &Node)> {
        self.nodes.iter().map(|(path, node)| (path.as_path(), node))
    }

    /// The contents of each regular file, in the order of their paths.
    pub fn contents(&self) -> impl Iterator<Item = &Arc<Data>> {
        self.nodes.values().filter_map(|node| if let Kind::File(data) = &node.kind { Some(data) } else { None })
    }

    /// Everything below a resolved path.
    pub fn under<'a>(&'a self, folder: &'a Path) -> impl Iterator<Item = (&'a Path, &'a Node)> {
        let after = self.nodes.range::<Path, _>((Bound::Excluded(folder), Bound::Unbounded));
        after.map(|(path, node)| (path.as_path(), node)).take_while(move |(path, _)| path.starts_with(folder))
    }

    /// `path` with every symlink followed, as in the running image. The result need not exist.
    pub fn resolve(&self, path: impl AsRef<Path>) -> PathBuf {
        // Every ancestor of a stored path is a folder. One lookup then saves one for each component.
        if let Some((stored, node)) = self.nodes.get_key_value(path.as_ref())
            && !matches!(node.kind, Kind::Symlink(_))
        {
            return stored.clone();
        }
        let mut resolved = PathBuf::from("/");
        let mut hops = 0;
        let mut rest: Vec<Component<'_>> = path.as_ref().components().rev().collect();
        while let Some(part) = rest.pop() {
            match part {
                Component::RootDir => resolved = "/".into(),
                Component::ParentDir => drop(resolved.pop()),
                Component::Normal(name) => {
                    resolved.push(name);
                    if hops < MAX_SYMLINK_HOPS
                        && let Some(Node { kind: Kind::Symlink(target), .. }) = self.nodes.get(&resolved)
                    {
                        hops += 1;
                        resolved.pop();
                        rest.extend(target.components().rev());
                    }
                }
                Component::CurDir | Component::Prefix(_) => {}
            }
        }
        resolved
    }

    /// Like [`Self::resolve`], but doesn't follow a symlink in the last component.
    pub fn resolve_parent(&self, path: impl AsRef<Path>) -> PathBuf {
        let path = path.as_ref();
        path.parent()
            .zip(path.file_name())
            .map_or_else(|| self.resolve(path), |(parent, name)| self.resolve(parent).join(name))
    }

    pub fn get(&self, path: impl AsRef<Path>) -> Option<&Node> {
        self.nodes.get(&self.resolve(path))
    }

    /// Like [`Self::get`], but returns a symlink itself and not its target.
    pub fn get_no_follow(&self, path: impl AsRef<Path>) -> Option<&Node> {
        self.nodes.get(&self.resolve_parent(path))
    }

    pub fn data(&self, path: impl AsRef<Path>) -> Option<&Data> {
        if let Kind::File(data) = &self.get(path)?.kind { Some(data) } else { None }
    }

    /// The first MiB of a file, as text. Empty if the file is missing or unreadable.
    pub fn read_text(&self, path: impl AsRef<Path>) -> String {
        String::from_utf8_lossy(&self.data(path).and_then(|data| data.head(1 << 20).ok()).unwrap_or_default())
            .into_owned()
    }

    /// Replaces what is there, but a folder put on a folder keeps its contents. Missing parents are made.
    pub fn put(&mut self, path: impl AsRef<Path>, node: Node) -> Result<()> {
        let path = self.resolve_parent(path);
        let kind = if node.layer == Layer::App { ErrorKind::BadCopy } else { ErrorKind::BadBase };
        let refuse = |why: &str| Err(Error::new(kind, format!("{} can't be put in the image: {why}", path.display())));
        if self.nodes.len() > MAX_NODES || path.iter().any(|name| name.len() > MAX_NAME_BYTES) {
            return refuse(&format!("the limits are {MAX_NODES} files, and {MAX_NAME_BYTES} bytes in a name"));
        }
        if path.as_os_str().len() > MAX_PATH_BYTES || self.path_bytes > MAX_PATH_BYTES_IN_ALL {
            return refuse(&format!(
                "the limits are {MAX_PATH_BYTES} bytes in a path, and {} in all",
                text::size(MAX_PATH_BYTES_IN_ALL as u64)
            ));
        }
        let missing =
            path.ancestors().skip(1).take_while(|parent| !self.nodes.contains_key(*parent)).collect::<Vec<_>>();
        if let Some(parent) = path.ancestors().nth(missing.len() + 1).filter(|it| !self.nodes[*it].is_folder()) {
            return refuse(&format!("{} isn't a folder", parent.display()));
        }
        let target = if let Kind::Symlink(target) = &node.kind { target.as_path() } else { Path::new("") };
        self.path_bytes +=
            missing.iter().chain([&path.as_path(), &target]).map(|it| it.as_os_str().len()).sum::<usize>();
        self.nodes.extend(missing.into_iter().map(|parent| (parent.to_owned(), Node::folder(node.layer))));
        if !node.is_folder() && self.nodes.get(&path).is_some_and(Node::is_folder) {
            if path.parent().is_none() {
                return refuse("the root must be a folder");
            }
            self.remove_contents(&path);
        }
        self.nodes.insert(path, node);
        Ok(())
    }

    pub fn put_if_absent(&mut self, path: impl AsRef<Path>, node: Node) -> Result<()> {
        if self.get_no_follow(&path).is_some() { Ok(()) } else { self.put(path, node) }
    }

    pub fn remove(&mut self, path: impl AsRef<Path>) {
        let path = self.resolve_parent(path);
        self.remove_contents(&path);
        if path.parent().is_some() {
            self.nodes.remove(&path);
        }
    }

    /// Removes everything below a resolved path.
    pub fn remove_contents(&mut self, folder: &Path) {
        for path in self.under(folder).map(|(path, _)| path.to_owned()).collect::<Vec<_>>() {
            self.nodes.remove(&path);
        }
    }

    /// The nodes of the given layers, with their parent folders.
    pub fn only_layers(&self, layers: &[Layer]) -> Self {
        let wanted =
            self.iter().filter(|(_, node)| layers.contains(&node.layer)).flat_map(|(path, _)| path.ancestors());
        let nodes = wanted.chain([Path::new("/")]).map(|path| (path.to_owned(), self.nodes[path].clone())).collect();
        Self { nodes, ..*self }
    }
}

impl FileSystem for Files {
    fn open(&self, path: &Path) -> io::Result<Box<dyn ReadSeek + '_>> {
        Ok(Box::new(self.data(path).ok_or(io::ErrorKind::NotFound)?.open()?))
    }

    fn names_in(&self, folder: &Path) -> Vec<OsString> {
        let folder = self.resolve(folder);
        let first_after = |path: &Path| {
            let (next, _) = self.nodes.range::<Path, _>((Bound::Excluded(path), Bound::Unbounded)).next()?;
            next.starts_with(&folder).then_some(next)
        };
        // No name sorts after this one, so it skips everything below a child.
        let last_name = OsStr::from_bytes(&[0xFF; MAX_NAME_BYTES + 1]);
        let children = std::iter::successors(first_after(&folder), |child| first_after(&child.join(last_name)));
        children.filter_map(|path| Some(path.file_name()?.to_owned())).collect()
    }

    fn is_file(&self, path: &Path) -> bool {
        self.data(path).is_some()
    }

    fn is_dir(&self, path: &Path) -> bool {
        self.get(path).is_some_and(Node::is_folder)
    }

    fn is_symlink(&self, path: &Path) -> bool {
        self.get_no_follow(path).is_some_and(|node| matches!(node.kind, Kind::Symlink(_)))
    }

    fn real_path(&self, path: &Path) -> PathBuf {
        self.resolve(path)
    }

    fn files_under(&self, folder: &Path) -> Vec<PathBuf> {
        let real = self.resolve(folder);
        let files = self.under(&real).filter(|(_, node)| matches!(node.kind, Kind::File(_)));
        files.filter_map(|(path, _)| Some(folder.join(path.strip_prefix(&real).ok()?))).collect()
    }
}
