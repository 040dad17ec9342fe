//! Writing files into a plain folder, and replacing an earlier `--format folder`.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use rustix::fs::{CWD, RenameFlags, renameat_with};

use crate::disk;
use crate::error::{Error, ErrorKind, Result};
use crate::image::files::{Files, Kind};
use crate::model::Blake3;
use crate::util::text;

/// Lists the folder's files with their hashes, which shows what cudapin made and so may replace.
const FILE_LIST: &str = "share/cudapin/files.txt";
const MAX_LIST_BYTES: u64 = 64 << 20;

/// Writes what is at `top` and below it into `folder`.
pub fn write_tree(files: &Files, top: &Path, folder: &Path) -> io::Result<()> {
    for (path, node) in files.iter() {
        let Ok(relative) = path.strip_prefix(top) else { continue };
        let path = folder.join(relative);
        // The owner must be able to read everything, and to delete it afterwards.
        let required_bits = match &node.kind {
            Kind::Folder => fs_err::create_dir_all(&path).map(|()| 0o700)?,
            Kind::Symlink(target) => {
                fs_err::os::unix::fs::symlink(target, path)?;
                continue;
            }
            Kind::File(data) => {
                let mut file = fs_err::File::create(&path)?;
                io::copy(&mut io::BufReader::with_capacity(1 << 20, data.open()?), &mut file)?;
                disk::close(file).map(|()| 0o400)?
            }
        };
        // Drop setuid and setgid, which would give others the rights of the user who ran cudapin.
        fs_err::set_permissions(&path, PermissionsExt::from_mode(node.mode & 0o1777 | required_bits))?;
    }
    Ok(())
}

/// Like [`write_tree`], with the list that lets a later run replace the folder.
pub fn write(files: &Files, top: &Path, folder: &Path) -> io::Result<()> {
    write_tree(files, top, folder)?;
    let list = folder.join(FILE_LIST);
    list.parent().map_or(Ok(()), fs_err::create_dir_all)?;
    disk::write(&list, files_in(folder)?.iter().map(|(name, hash)| format!("{hash} {name}\n")).join(""))
}

/// The name of each file and symlink, as one line of text, with a hash of its contents or its target.
fn files_in(folder: &Path) -> io::Result<BTreeMap<String, Blake3>> {
    let files = disk::walk(folder).into_iter().filter(|(_, metadata)| !metadata.is_dir());
    let describe = |(path, metadata): (PathBuf, std::fs::Metadata)| {
        // Anything else, such as a pipe, could block when it's read.
        let hash = if metadata.is_file() {
            Blake3::of_file(&path)?
        } else {
            Blake3::of(std::fs::read_link(&path).unwrap_or_default().as_os_str().as_encoded_bytes())
        };
        Ok((disk::relative(folder, &path).to_string_lossy().escape_debug().to_string(), hash))
    };
    files.map(describe).collect()
}

pub fn is_ours(folder: &Path) -> bool {
    folder.join(FILE_LIST).is_file()
}

/// People run programs from such a folder, so it may have gained results that must not be lost.
pub fn check_replaceable(folder: &Path) -> Result<()> {
    let refuse = |why: String| {
        Err(Error::new(ErrorKind::WouldOverwrite, format!("{} already exists, and {why}", folder.display()))
            .hint("Give -o another name, or move that away."))
    };
    if folder.symlink_metadata().is_err() || std::fs::read_dir(folder).is_ok_and(|mut names| names.next().is_none()) {
        return Ok(());
    }
    if !is_ours(folder) {
        return refuse("isn't a folder that `cudapin image` made".to_owned());
    }
    let list = text::read(&folder.join(FILE_LIST), MAX_LIST_BYTES)?;
    let listed: HashMap<&str, &str> =
        list.lines().filter_map(|line| line.split_once(' ')).map(|(hash, name)| (name, hash)).collect();
    for (name, hash) in files_in(folder)?.iter().filter(|(name, _)| *name != FILE_LIST) {
        match listed.get(name.as_str()) {
            None => return refuse(format!("holds {name}, which cudapin didn't put there")),
            Some(written) if *written != hash.to_string() => return refuse(format!("its {name} has been changed")),
            Some(_) => {}
        }
    }
    Ok(())
}

/// Moves `new` to `folder`. The old folder ends up beside `new`, for the caller to delete.
pub fn replace(new: &Path, folder: &Path) -> io::Result<()> {
    if renameat_with(CWD, new, CWD, folder, RenameFlags::EXCHANGE).is_ok() {
        return Ok(());
    }
    // There is nothing to exchange with, or the filesystem can't, as NFS can't.
    let old = new.with_extension("old");
    if folder.exists() {
        fs_err::rename(folder, &old)?;
    }
    fs_err::rename(new, folder).inspect_err(|_| drop(std::fs::rename(&old, folder)))
}
