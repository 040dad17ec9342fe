//! Writing the kept files of one archive into a folder.
//!
//! The layout decides every output path, never the archive. Links are only recorded, never created, so no file can be
//! written through a symlink.

use std::collections::BTreeMap;
use std::io::{self, BufRead, Write};
use std::path::Path;

use fs_err::os::unix::fs::OpenOptionsExt;

use super::contents::{Contents, FileRecord};
use super::layout;
use super::tar_stream::TarStream;
use crate::disk::{self, MAX_PATH_BYTES};
use crate::elf;
use crate::model::{Component, Kind, Package, format_1, split_library};

const MAX_ENTRIES: usize = 200_000;
const MAX_LINK_HOPS: usize = 16;

pub enum UnpackError {
    /// What is wrong with the archive.
    Archive(String),
    /// A failure of this machine, such as a full disk.
    System(io::Error),
    /// A zip that gives its sizes only at the end, and so can't be read as it arrives.
    NotStreamable,
}

pub fn damaged(error: impl std::fmt::Display) -> UnpackError {
    UnpackError::Archive(error.to_string())
}

/// A path inside the archive, as its parts.
type ArchivePath = Vec<String>;

pub struct Collector<'a> {
    package: &'a Package,
    root: &'a Path,
    contents: Contents,
    /// The destination of each kept file.
    destinations: BTreeMap<ArchivePath, String>,
    /// What each kept link points to.
    links: BTreeMap<ArchivePath, ArchivePath>,
    entry_count: usize,
}

impl<'a> Collector<'a> {
    pub fn new(package: &'a Package, root: &'a Path) -> Self {
        Self {
            package,
            root,
            contents: Contents::default(),
            destinations: BTreeMap::new(),
            links: BTreeMap::new(),
            entry_count: 0,
        }
    }

    /// Counts and checks an entry. Returns its path if the layout keeps it.
    pub fn check_entry(&mut self, name: &[u8]) -> Result<Option<ArchivePath>, UnpackError> {
        self.entry_count += 1;
        if self.entry_count > MAX_ENTRIES || name.len() > MAX_PATH_BYTES {
            return Err(damaged(format!(
                "it is over the limit of {MAX_ENTRIES} entries, or of {MAX_PATH_BYTES} bytes in a path"
            )));
        }
        let name = String::from_utf8_lossy(name);
        let has_dot_dot = name.split('/').any(|part| part == "..");
        let path = match resolve(&[], &name) {
            Some(path) if !has_dot_dot => path,
            _ => return Err(damaged(format!("its entry {name:?} leads outside the archive's folder"))),
        };
        Ok(layout::destination(self.package, &path).is_some().then_some(path))
    }

    pub fn add_file(&mut self, path: ArchivePath, reader: &mut impl BufRead) -> Result<(), UnpackError> {
        let Some(destination) = layout::destination(self.package, &path) else { return Ok(()) };
        if !self.contents.files.contains_key(&destination) {
            let record = write(&self.root.join(&destination), layout::is_executable(&destination), reader)?;
            self.contents.files.insert(destination.clone(), record);
        }
        self.destinations.insert(path, destination);
        Ok(())
    }

    pub fn add_tar(&mut self, reader: impl BufRead) -> Result<(), UnpackError> {
        let stream = TarStream::new(reader);
        for entry in tar::Archive::new(&stream).entries_with_seek().map_err(damaged)? {
            let entry = entry.map_err(damaged)?;
            let Some(path) = self.check_entry(&entry.path_bytes())? else { continue };
            let kind = entry.header().entry_type();
            if kind.is_file() {
                stream.with_body(entry.size(), |mut body| self.add_file(path, &mut body))?;
            } else if kind.is_symlink() || kind.is_hard_link() {
                let target = String::from_utf8_lossy(&entry.link_name_bytes().unwrap_or_default()).into_owned();
                let from = if kind.is_symlink() { &path[..path.len() - 1] } else { &[] };
                let outside = || damaged(format!("its link {:?} leads outside the archive's folder", path.join("/")));
                if target.len() > MAX_PATH_BYTES {
                    return Err(outside());
                }
                let target = resolve(from, &target).ok_or_else(outside)?;
                self.links.insert(path, target);
            }
        }
        Ok(())
    }

    /// Records the links whose target was kept, and gives each library a symlink with its unversioned name.
    pub fn finish(mut self) -> Result<Contents, UnpackError> {
        // Each symlink to make, and its target.
        let mut symlinks: Vec<(String, String)> = Vec::new();
        for path in self.links.keys() {
            let mut chain = std::iter::successors(Some(path), |path| self.links.get(*path)).take(MAX_LINK_HOPS);
            let target =
                chain.find_map(|path| self.destinations.get(path).cloned().or_else(|| self.folder_destination(path)));
            symlinks.extend(layout::destination(self.package, path).zip(target));
        }
        let component = self.package.component;
        let is_driver = component.kind() == Kind::Driver;
        for path in self.contents.files.keys() {
            let (folder, name) = path.rsplit_once('/').unwrap_or_default();
            if (folder == "lib" || is_driver)
                && let Some((library, _)) = split_library(name)
            {
                symlinks.push((format!("{folder}/{library}.so"), path.clone()));
                // The driver's archive has no soname symlinks, because its installer normally makes them. A wheel has libnvvm
                // only under its unversioned name.
                if (is_driver || Component::of_library(name).is_some_and(|it| !format_1::knows_component(it)))
                    && let Some(soname) = elf::needs_of(&self.root.join(path)).and_then(|needs| needs.soname)
                    && Package::is_plain_name(&soname)
                {
                    symlinks.push((format!("{folder}/{soname}"), path.clone()));
                }
            }
        }
        let is_for_headers = component
            .header_archive_names(self.package.source)
            .iter()
            .any(|name| name.for_arch(self.package.arch) == self.package.name());
        for component in self.package.components().filter(|_| !is_for_headers) {
            let is_its_library = |path: &str| path.strip_prefix("lib/").is_some_and(|name| component.has_library(name));
            if let Some(library) = component.main_library()
                && !symlinks.iter().any(|(name, _)| is_its_library(name))
            {
                return Err(damaged(format!("it has no {library}.so in the usual place for {}", self.package.source)));
            }
        }
        if self.contents.files.is_empty() {
            return Err(damaged("it has none of the expected files"));
        }
        for (name, target) in symlinks.into_iter().filter(|(name, _)| !self.contents.files.contains_key(name)) {
            let target = disk::relative(Path::new(&name).parent().unwrap_or(Path::new("")), Path::new(&target));
            self.contents.links.entry(name).or_insert_with(|| target.to_string_lossy().into_owned());
        }
        if self.contents.stays_inside() {
            Ok(self.contents)
        } else {
            Err(damaged("it has a symlink and a folder at the same path"))
        }
    }

    /// The destination of one of the archive's folders. Only components that keep their folder structure have one.
    fn folder_destination(&self, path: &ArchivePath) -> Option<String> {
        let (archive_path, destination) = self
            .destinations
            .range(path.clone()..)
            .next()
            .filter(|(archive_path, _)| archive_path.starts_with(path))?;
        let folder = destination.strip_suffix(&format!("/{}", archive_path[path.len()..].join("/")))?;
        (!self.package.component.definition().tree.is_empty()).then(|| folder.to_owned())
    }
}

/// Resolves `path` relative to the folder `from`. `None` if it's absolute or leaves the archive.
fn resolve(from: &[String], path: &str) -> Option<ArchivePath> {
    let mut parts = from.to_vec();
    for part in path.split('/') {
        match part {
            "" | "." => {}
            ".." => drop(parts.pop()?),
            name => parts.push(name.to_owned()),
        }
    }
    (!path.starts_with('/')).then_some(parts)
}

/// Creates the file read-only, because a prefix may share the file with the store and with other prefixes.
fn write(path: &Path, executable: bool, reader: &mut impl BufRead) -> Result<FileRecord, UnpackError> {
    path.parent().map_or(Ok(()), fs_err::create_dir_all).map_err(UnpackError::System)?;
    let mode = if executable { 0o555 } else { 0o444 };
    let mut file =
        fs_err::OpenOptions::new().write(true).create_new(true).mode(mode).open(path).map_err(UnpackError::System)?;
    let mut size = 0;
    let mut hasher = blake3::Hasher::new();
    while let bytes @ [_, ..] = reader.fill_buf().map_err(damaged)? {
        let length = bytes.len();
        hasher.update(bytes);
        file.write_all(bytes).map_err(UnpackError::System)?;
        reader.consume(length);
        size += length as u64;
    }
    disk::close(file).map_err(UnpackError::System)?;
    Ok(FileRecord { size, blake3: hasher.into() })
}
