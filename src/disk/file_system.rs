//! Read-only access to a tree of files, so that the same code can examine this machine or the inside of an image.

use std::ffi::OsString;
use std::fmt::Debug;
use std::io::{self, Read, Seek};
use std::path::{Path, PathBuf};

use crate::util::text;

pub trait ReadSeek: Read + Seek {}

impl<T: Read + Seek> ReadSeek for T {}

/// Every method but `is_symlink` follows symlinks.
pub trait FileSystem: Debug + Send + Sync {
    /// Fails for anything but a regular file.
    fn open(&self, path: &Path) -> io::Result<Box<dyn ReadSeek + '_>>;
    /// Sorted. Empty if the folder can't be read.
    fn names_in(&self, folder: &Path) -> Vec<OsString>;
    fn is_file(&self, path: &Path) -> bool;
    fn is_dir(&self, path: &Path) -> bool;
    fn is_symlink(&self, path: &Path) -> bool;
    fn real_path(&self, path: &Path) -> PathBuf;
    /// The regular files below a folder, sorted. Symlinks inside the folder are left out.
    fn files_under(&self, folder: &Path) -> Vec<PathBuf>;

    fn exists(&self, path: &Path) -> bool {
        self.is_file(path) || self.is_dir(path)
    }

    /// Up to `limit` bytes from the start of a file.
    fn head(&self, path: &Path, limit: u64) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.open(path)?.take(limit).read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    /// `None` if the file can't be read, or has more than `limit` bytes.
    fn text(&self, path: &Path, limit: u64) -> Option<String> {
        let bytes = self.head(path, limit + 1).ok()?;
        (bytes.len() as u64 <= limit).then(|| text::decode(&bytes))
    }

    /// What exists at the relative path `pattern` below `folder`. In each of its names, one `*` matches any text.
    fn glob(&self, folder: &Path, pattern: &str) -> Vec<PathBuf> {
        let mut paths = vec![folder.to_owned()];
        for part in pattern.split('/') {
            let children = |parent: &PathBuf| {
                let names = if part.contains('*') { self.names_in(parent) } else { vec![part.into()] };
                let matching = names.into_iter().filter(|name| text::matches(part, &name.to_string_lossy()));
                matching.map(|name| parent.join(name)).collect::<Vec<_>>()
            };
            paths = paths.iter().flat_map(children).collect();
        }
        paths.retain(|path| self.exists(path));
        paths
    }
}

/// This machine's files.
#[derive(Debug)]
pub struct Local;

impl FileSystem for Local {
    fn open(&self, path: &Path) -> io::Result<Box<dyn ReadSeek + '_>> {
        // Opening a named pipe would block for ever.
        if !fs_err::metadata(path)?.is_file() {
            return Err(io::Error::other(format!("{} isn't a regular file", path.display())));
        }
        Ok(Box::new(fs_err::File::open(path)?))
    }

    fn names_in(&self, folder: &Path) -> Vec<OsString> {
        super::names_in(folder)
    }

    fn is_file(&self, path: &Path) -> bool {
        path.is_file()
    }

    fn is_dir(&self, path: &Path) -> bool {
        path.is_dir()
    }

    fn is_symlink(&self, path: &Path) -> bool {
        path.is_symlink()
    }

    fn real_path(&self, path: &Path) -> PathBuf {
        super::real_path(path)
    }

    /// Unlike [`super::walk`] this stats nothing, which matters on a network filesystem.
    fn files_under(&self, folder: &Path) -> Vec<PathBuf> {
        let mut files = Vec::new();
        let mut folders = vec![folder.to_owned()];
        while let Some(folder) = folders.pop() {
            for entry in std::fs::read_dir(folder).into_iter().flatten().flatten() {
                match entry.file_type() {
                    Ok(kind) if kind.is_dir() => folders.push(entry.path()),
                    Ok(kind) if kind.is_file() => files.push(entry.path()),
                    _ => {}
                }
            }
        }
        files.sort();
        files
    }
}
