//! Anyone's image, opened in order to examine it. Its files stay packed, and nothing in it is run.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::base::{self, Base, Unpacking};
use super::cached_system::Cached;
use super::data::Data;
use super::files::{Files, Kind};
use super::loader::ImageSystem;
use super::read::{Signature, Squashfs};
use crate::activate::LD_LIBRARY_PATH;
use crate::disk::FileSystem;
use crate::elf::loader::System;
use crate::error::{Error, ErrorKind, Result};
use crate::model::{Arch, Version};
use crate::reporter::Reporter;

pub struct ForeignImage {
    files: Arc<Files>,
    /// Those that it sets without running a command.
    pub variables: BTreeMap<String, String>,
    pub arch: Arch,
    /// `None` for an overlay, or an image with another C library.
    pub glibc: Option<Version>,
    libc_folder: PathBuf,
    squashfs: Option<Arc<Squashfs>>,
    path: PathBuf,
}

impl ForeignImage {
    /// Whether `path` starts as a SIF, a squashfs or a tar does, compressed or not, or is an OCI layout folder.
    pub fn is_at(path: &Path) -> bool {
        if !path.is_file() {
            return path.join("oci-layout").is_file();
        }
        Data::of_file(path).and_then(|data| Signature::read(&data)).is_ok_and(|found| found.is_some())
    }

    /// Of an archive for several architectures, this reads `arch`. Only a zstd layer is decompressed into `scratch`.
    pub fn open(path: &Path, arch: Arch, scratch: &Path, reporter: &dyn Reporter) -> Result<Self> {
        let unpacking = Unpacking::new(arch, scratch, reporter).in_place();
        let (Base { files, config }, squashfs) =
            base::read_packed(path, &unpacking).map_err(|it| unreadable(path, it))?;
        let mut variables = config.env;
        if variables.is_empty() {
            // enroot's images keep their variables here.
            let pairs = files.read_text("/etc/environment");
            let pairs = pairs.lines().filter_map(|line| line.split_once('='));
            variables.extend(pairs.map(|(name, value)| (name.to_owned(), value.trim_matches('"').to_owned())));
        }
        let libc = Arch::ALL.iter().find_map(|arch| Some((*arch, base::glibc_in(&files, *arch).ok()?)));
        let (arch, libc_folder, glibc) = match libc {
            Some((arch, (folder, version))) => (arch, folder, Some(version)),
            None => (arch, "/usr/lib64".into(), None),
        };
        Ok(Self { files: Arc::new(files), variables, arch, glibc, libc_folder, squashfs, path: path.to_owned() })
    }

    pub fn file_system(&self) -> Arc<dyn FileSystem> {
        self.files.clone()
    }

    pub fn system(&self) -> impl System {
        let library_path = self.variables.get(LD_LIBRARY_PATH).map_or("", String::as_str);
        Cached::new(ImageSystem::new(&self.files, self.arch, library_path, &self.libc_folder))
    }

    /// Whether its libc or libm has symbols of this version, which may be newer than its own number.
    pub fn defines_glibc(&self, version: &Version) -> bool {
        let libraries = ["libc.so.6", "libm.so.6"].map(|name| self.files.data(self.libc_folder.join(name)));
        let mut opened = libraries.into_iter().filter_map(|data| data?.open().ok());
        opened.any(|library| crate::elf::symbol_versions(library).defines(&format!("GLIBC_{version}")))
    }

    /// Every path, in order.
    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.files.iter().map(|(path, _)| path)
    }

    /// The regular files that are executable, or are named as libraries are.
    pub fn possible_programs(&self) -> impl Iterator<Item = &Path> {
        let is_named_as_library =
            |path: &Path| path.file_name().is_some_and(|name| name.to_string_lossy().contains(".so"));
        let files = self.files.iter().filter(|(_, node)| matches!(node.kind, Kind::File(_)));
        files.filter(move |(path, node)| node.mode & 0o111 != 0 || is_named_as_library(path)).map(|(path, _)| path)
    }

    pub fn size_of(&self, file: &Path) -> Option<u64> {
        self.files.data(file).map(Data::len)
    }

    /// Fails if any part that was read is damaged, since what was concluded from it may be wrong.
    pub fn check_reads(&self) -> Result<()> {
        self.squashfs.iter().try_for_each(|squashfs| squashfs.check_reads()).map_err(|it| unreadable(&self.path, it))
    }
}

/// The readers' kinds and hints are for a base, which this isn't.
fn unreadable(path: &Path, error: Error) -> Error {
    let error = match error.kind {
        ErrorKind::BadBase | ErrorKind::Checksum => Error::invalid_input(error.message).hint(
            "If it's a damaged copy, copy or build it again. An image that runs can also be checked from inside, with `cudapin doctor`.",
        ),
        _ => error,
    };
    error.at(format_args!("can't read the image {}", path.display()))
}
