//! Copying folders into an image so that their symlinks still work there, and remembering where each file went.

use std::collections::{HashMap, VecDeque};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::activate::is_stubs_folder;
use crate::disk::{self, Scratch};
use crate::error::{Error, ErrorKind, Result};
use crate::image::data::Data;
use crate::image::files::{Files, Layer, Node};
use crate::model::is_driver_library;
use crate::reporter::Reporter;
use crate::util::text;

/// Python's cache of bytecode. Its files are checked against their source's time, which an image resets.
pub const BYTECODE_FOLDER: &str = "__pycache__";

pub struct Tree<'a> {
    pub files: &'a mut Files,
    /// Each file on this machine with its path in the image, in the order in which they were added.
    pub copied: Vec<(PathBuf, PathBuf)>,
    /// Where each file and folder went. The keys' parents have no symlinks.
    places: HashMap<PathBuf, PathBuf>,
    /// Symlinks wait until every folder is in, since one may point into another.
    pending_links: VecDeque<(PathBuf, PathBuf)>,
    broken_links: Vec<PathBuf>,
    drivers: Vec<PathBuf>,
}

pub fn unreadable(error: std::io::Error) -> Error {
    Error::from_cause(ErrorKind::InvalidInput, error)
}

pub fn file_name(path: &Path) -> std::borrow::Cow<'_, str> {
    path.file_name().unwrap_or_default().to_string_lossy()
}

impl<'a> Tree<'a> {
    pub fn new(files: &'a mut Files) -> Self {
        Self {
            files,
            copied: Vec::new(),
            places: HashMap::new(),
            pending_links: VecDeque::new(),
            broken_links: Vec::new(),
            drivers: Vec::new(),
        }
    }

    /// Adds a file, a symlink, or a folder with those of its contents that are `wanted`. The parent of `from` must have
    /// no symlinks.
    pub fn add(&mut self, from: &Path, to: &Path, wanted: &dyn Fn(&Path) -> bool) -> Result<()> {
        let metadata = fs_err::symlink_metadata(from).map_err(unreadable)?;
        if is_driver_library(&file_name(from)) && !from.parent().is_some_and(is_stubs_folder) {
            self.drivers.push(from.to_owned());
        } else if metadata.is_symlink() {
            self.pending_links.push_back((from.to_owned(), to.to_owned()));
        } else if metadata.is_file() {
            self.add_file(from, to, &metadata)?;
        } else if metadata.is_dir() {
            self.files.put(to, Node::folder(Layer::App))?;
            self.places.entry(from.to_owned()).or_insert_with(|| to.to_owned());
            let entries = fs_err::read_dir(from).and_then(Iterator::collect::<Result<Vec<_>, _>>);
            let mut names: Vec<_> = entries.map_err(unreadable)?.iter().map(fs_err::DirEntry::file_name).collect();
            names.sort();
            for name in names.iter().filter(|name| *name != BYTECODE_FOLDER && !Scratch::is_scratch(name)) {
                let inner = from.join(name);
                if wanted(&inner) {
                    self.add(&inner, &to.join(name), wanted)?;
                }
            }
        }
        Ok(())
    }

    fn add_file(&mut self, from: &Path, to: &Path, metadata: &std::fs::Metadata) -> Result<()> {
        let data = Data::Slice { path: from.to_owned(), offset: 0, length: metadata.len() };
        self.files.put(to, Node::file(data, metadata.mode() & 0o100 != 0, Layer::App))?;
        self.places.insert(from.to_owned(), to.to_owned());
        self.copied.push((from.to_owned(), to.to_owned()));
        Ok(())
    }

    /// Puts a relative symlink at `path`.
    pub fn link(&mut self, path: &Path, target: &Path) -> Result<()> {
        let relative = disk::relative(path.parent().unwrap_or(path), target);
        let relative = if relative.as_os_str().is_empty() { ".".into() } else { relative };
        self.files.put(path, Node::symlink(relative, Layer::App))
    }

    /// Ends the copying. A symlink to something that was copied points to the copy. Any other is replaced by what it
    /// points to, as uv's `--link-mode symlink` needs. Returns warnings.
    pub fn add_links(&mut self, reporter: &dyn Reporter) -> Result<Vec<String>> {
        let mut warnings = Vec::new();
        while let Some((from, to)) = self.pending_links.pop_front() {
            let Ok((target, metadata)) = from.canonicalize().and_then(|target| Ok((target, from.metadata()?))) else {
                self.broken_links.push(from);
                continue;
            };
            if let Some(copy) = self.places.get(&target).cloned() {
                self.link(&to, &copy)?;
                self.places.insert(from, to);
            } else if is_driver_library(&file_name(&target)) && !target.parent().is_some_and(is_stubs_folder) {
                self.drivers.push(from);
            } else if metadata.is_file() {
                // The link's own path is kept, because a library's $ORIGIN is where it was found.
                self.add_file(&from, &to, &metadata)?;
                self.places.insert(target, to);
            } else if from.starts_with(&target) {
                warnings.push(format!(
                    "Left out the symlink {}, which points to a folder above it, {}.",
                    from.display(),
                    target.display()
                ));
            } else if metadata.is_dir() {
                reporter.note(format_args!("Packing {}, which {} points to.", target.display(), from.display()));
                self.add(&target, &to, &|_| true)?;
            }
        }
        if let Some(first) = self.broken_links.first() {
            let count = text::count(self.broken_links.len(), "symlink");
            warnings.push(format!("Left out {count} to nothing, such as {}.", first.display()));
        }
        if let Some(first) = self.drivers.first() {
            let count = text::count(self.drivers.len(), "driver file");
            warnings
                .push(format!("Left out {count}, such as {}, which could hide the host's driver.", first.display()));
        }
        Ok(warnings)
    }

    /// Where a file or folder of this machine is in the image.
    pub fn place_of(&self, path: &Path) -> Option<&PathBuf> {
        let in_real_folder = || self.places.get(&path.parent()?.canonicalize().ok()?.join(path.file_name()?));
        self.places.get(path).or_else(in_real_folder).or_else(|| self.places.get(&path.canonicalize().ok()?))
    }
}

/// Gives a file new contents, and keeps its mode.
pub fn replace_data(files: &mut Files, path: &Path, data: Data) -> Result<()> {
    let executable = files.get(path).is_some_and(|node| node.mode & 0o100 != 0);
    files.put(path, Node::file(data, executable, Layer::App))
}
