//! Changing files safely on storage that many machines share, where `flock` and hard links may not work,
//! and reading them through a trait that an image has too.

mod access;
mod file_system;
mod lease;
mod links;
mod owner;
mod scratch;
mod statx;
mod volume;

use std::ffi::OsString;
use std::io::{self, Write};
use std::os::fd::IntoRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use fs_err::os::unix::fs::OpenOptionsExt;

pub use access::{check_reachable, check_readable, check_writable};
pub use file_system::{FileSystem, Local, ReadSeek};
pub use lease::Lease;
pub use links::{check_no_symlink, check_output_symlink, open_to_resume};
pub use scratch::{
    Scratch, abandoned_in, clean_up_on_signal, live_in, remove_abandoned, uninterrupted, wait_for_signal_cleanup,
};
pub use volume::{FreedSpace, Volume};

use crate::error::{Error, ErrorKind};

/// Linux's `PATH_MAX`, which also limits a symlink's target.
pub const MAX_PATH_BYTES: usize = 4096;
/// Linux follows no more symlinks than this in one path.
pub const MAX_SYMLINK_HOPS: usize = 40;

/// Closes a file and reports the result. NFS may report a full disk or quota only on close.
pub fn close(file: fs_err::File) -> io::Result<()> {
    let (file, path) = file.into_parts();
    close_descriptor(file)
        .map_err(|error| io::Error::new(error.kind(), format!("failed to write to file `{}`: {error}", path.display())))
}

fn close_descriptor(file: std::fs::File) -> io::Result<()> {
    // SAFETY: the descriptor was just taken from its only owner.
    if unsafe { libc::close(file.into_raw_fd()) } == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

/// Waits until a file's data is on the disk, where the filesystem supports that.
///
/// NFS reports a failed write only once, so after an error here closing the file succeeds. Don't ignore the error.
pub fn flush(file: &std::fs::File) -> io::Result<()> {
    match file.sync_data() {
        Err(error) if matches!(error.raw_os_error(), Some(libc::EINVAL | libc::ENOSYS | libc::ENOTSUP)) => Ok(()),
        flushed => flushed,
    }
}

/// Writes a new file. Fails if anything is at `path`, even a dangling symlink.
pub fn write(path: &Path, contents: impl AsRef<[u8]>) -> io::Result<()> {
    write_with_mode(path, contents.as_ref(), 0o666)
}

/// Like [`write`], for a script.
pub fn write_executable(path: &Path, contents: &[u8]) -> io::Result<()> {
    write_with_mode(path, contents, 0o777)
}

fn write_with_mode(path: &Path, contents: &[u8], mode: u32) -> io::Result<()> {
    let mut file = fs_err::OpenOptions::new().write(true).create_new(true).mode(mode).open(path)?;
    file.write_all(contents)?;
    close(file)
}

/// Copies a file to a path that must not exist, leaving out its write permissions.
pub fn copy_read_only(from: &Path, to: &Path) -> io::Result<()> {
    let source = fs_err::File::open(from)?;
    let mode = source.metadata()?.mode() & 0o555;
    let copy = fs_err::OpenOptions::new().write(true).create_new(true).mode(mode).open(to)?;
    // Between plain files, the standard library has the kernel, or an NFS server, do the copying.
    io::copy(&mut source.file(), &mut copy.file())
        .map_err(|error| io::Error::new(error.kind(), format!("failed to copy to `{}`: {error}", to.display())))?;
    close(copy)
}

/// New contents for one or more files, written beside them and not yet renamed over them.
pub struct Replacement {
    files: Vec<(Scratch, PathBuf)>,
    preconditions: Vec<Box<dyn FnOnce() -> Result<(), Error>>>,
}

impl Replacement {
    /// If `path` is a symlink, its target is what gets replaced. An existing file keeps its mode.
    pub fn prepare(path: &Path, contents: impl AsRef<[u8]>) -> io::Result<Self> {
        Self::prepare_with(path, |file| file.write_all(contents.as_ref()))
    }

    pub fn prepare_with(path: &Path, write: impl FnOnce(&mut std::fs::File) -> io::Result<()>) -> io::Result<Self> {
        Self::prepare_at(real_path(path), write)
    }

    fn prepare_at(path: PathBuf, write: impl FnOnce(&mut std::fs::File) -> io::Result<()>) -> io::Result<Self> {
        let folder = path.parent().unwrap_or(Path::new("."));
        remove_abandoned(folder);
        let scratch = Scratch::name_in(folder);
        // Not `fs_err`: its errors would name the scratch file, which would only confuse.
        let written = std::fs::File::create_new(scratch.path()).and_then(|mut file| {
            write(&mut file)?;
            flush(&file)?;
            close_descriptor(file)
        });
        written.map_err(|error| io::Error::new(error.kind(), format!("can't write {}: {error}", path.display())))?;
        if let Ok(old) = path.symlink_metadata()
            && old.is_file()
        {
            let _ = std::fs::set_permissions(scratch.path(), old.permissions());
        }
        Ok(Self { files: vec![(scratch, path)], preconditions: Vec::new() })
    }

    /// Has `commit` call `check` right before the rename, and fail if it does.
    pub fn only_if(mut self, check: impl FnOnce() -> Result<(), Error> + 'static) -> Self {
        self.preconditions.push(Box::new(check));
        self
    }

    /// Both, in this order. Neither file changes unless the checks of both pass.
    pub fn and(mut self, other: Self) -> Self {
        self.files.extend(other.files);
        self.preconditions.extend(other.preconditions);
        self
    }

    pub fn commit(self) -> io::Result<()> {
        self.preconditions.into_iter().try_for_each(|check| check()).map_err(io::Error::other)?;
        self.files.into_iter().try_for_each(|(scratch, path)| scratch.rename_to(&path))
    }
}

/// Replaces a file atomically: readers see either the old contents or the new. A symlink is replaced, not followed.
pub fn replace(path: &Path, contents: impl AsRef<[u8]>) -> io::Result<()> {
    Replacement::prepare_at(path.to_owned(), |file| file.write_all(contents.as_ref()))?.commit()
}

/// Like [`replace`], for a path that the user gave. It follows a symlink, so call [`check_output_symlink`] first.
pub fn replace_output(path: &Path, contents: impl AsRef<[u8]>) -> io::Result<()> {
    // A device or pipe, such as /dev/stdout, can only be written to.
    if path.metadata().is_ok_and(|metadata| !metadata.is_file()) {
        return fs_err::write(path, contents);
    }
    Replacement::prepare(path, contents)?.commit()
}

/// Atomically creates or replaces the symlink `link`.
pub fn set_symlink(link: &Path, target: &Path) -> io::Result<()> {
    if std::fs::read_link(link).is_ok_and(|now| now == target) {
        return Ok(());
    }
    let scratch = Scratch::name_in(link.parent().unwrap_or(Path::new(".")));
    fs_err::os::unix::fs::symlink(target, scratch.path())?;
    scratch.rename_to(link)
}

/// Removes a file, symlink or folder. It's renamed away first, so nobody sees a half-deleted folder.
pub fn remove(path: &Path) -> io::Result<()> {
    let scratch = Scratch::name_in(path.parent().unwrap_or(Path::new(".")));
    match fs_err::rename(path, scratch.path()) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        // The new name needs room in the folder, and removing is the only way to get some.
        Err(error) if is_out_of_space(&error) => scratch::remove_in_place(path),
        other => other.and_then(|()| scratch::remove_in_place(scratch.path())),
    }
}

pub fn is_out_of_space(error: &io::Error) -> bool {
    ErrorKind::of_io(error) == ErrorKind::NoSpace
}

/// The names in a folder, sorted. Empty if the folder can't be read.
pub fn names_in(folder: &Path) -> Vec<OsString> {
    let mut names: Vec<_> =
        std::fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.file_name()).collect();
    names.sort();
    names
}

/// Everything under `root` that isn't a folder, without following symlinks.
pub fn walk(root: &Path) -> Vec<(PathBuf, std::fs::Metadata)> {
    match root.symlink_metadata() {
        Ok(metadata) if metadata.is_dir() => names_in(root).iter().flat_map(|name| walk(&root.join(name))).collect(),
        Ok(metadata) => vec![(root.to_owned(), metadata)],
        Err(_) => Vec::new(),
    }
}

/// `path` with its symlinks resolved, or as it is if that fails.
pub fn real_path(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| path.to_owned())
}

/// The relative path from the folder `from` to `to`. Both are absolute or both relative, and neither has `..` in it.
pub fn relative(from: &Path, to: &Path) -> PathBuf {
    let shared = from.components().zip(to.components()).take_while(|(a, b)| a == b).count();
    from.components()
        .skip(shared)
        .map(|_| std::path::Component::ParentDir)
        .chain(to.components().skip(shared))
        .collect()
}

pub fn is_owned_by_another_user(path: &Path) -> bool {
    path.metadata().is_ok_and(|metadata| metadata.uid() != rustix::process::geteuid().as_raw())
}

/// The metadata of a path that the user gave. A failure counts as invalid input.
pub fn stat(path: &Path) -> Result<std::fs::Metadata, Error> {
    std::fs::metadata(path).map_err(|error| {
        Error::invalid_input(match error.kind() {
            io::ErrorKind::NotFound => format!("{} doesn't exist", path.display()),
            _ => format!("{} can't be read: {error}", path.display()),
        })
        .caused_by(error)
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::error::ErrorKind;

    #[test]
    fn a_failed_precondition_leaves_the_file_and_keeps_its_kind() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("file");
        write(&path, "theirs").unwrap();
        let refuse = || Err(Error::new(ErrorKind::ChangedMeanwhile, "changed"));
        let error = Replacement::prepare(&path, "ours").unwrap().only_if(refuse).commit().unwrap_err();
        assert_eq!(Error::from(error).kind, ErrorKind::ChangedMeanwhile);
        assert_eq!(std::fs::read_to_string(path).unwrap(), "theirs");
        assert_eq!(names_in(folder.path()), ["file"]);
    }
}
