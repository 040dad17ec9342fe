//! An image's files as its loader sees them.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::files::Files;
use crate::disk::FileSystem;
use crate::elf::loader::{self, Loader, System};
use crate::elf::{self, Needs};
use crate::model::{Arch, is_driver_library};

pub struct ImageSystem<'a> {
    files: &'a Files,
    arch: Arch,
    library_path: &'a str,
    folders: Vec<PathBuf>,
    /// The base's `ld.so.cache`. cudapin can't run `ldconfig`, so this doesn't list any added library.
    cache: Vec<(String, PathBuf)>,
}

impl<'a> ImageSystem<'a> {
    /// `library_path` is the image's own `LD_LIBRARY_PATH`.
    pub fn new(files: &'a Files, arch: Arch, library_path: &'a str, libc_folder: &Path) -> Self {
        let cache = files.data("/etc/ld.so.cache").and_then(|data| data.head(16 << 20).ok()).unwrap_or_default();
        Self {
            files,
            arch,
            library_path,
            folders: loader::default_folders(libc_folder),
            cache: loader::parse_cache(&cache),
        }
    }

    /// The direct and indirect dependencies of `path` that the image lacks, apart from the driver, which the host
    /// supplies.
    pub fn missing(&self, path: &Path) -> BTreeSet<String> {
        let Some(loader) = Loader::start(self, path, &[]) else { return BTreeSet::new() };
        let interpreters = loader.loaded().filter_map(|found| found.needs.interpreter.clone());
        let absent = loader.objects.iter().filter(|object| object.found.is_none() && !is_driver_library(&object.name));
        interpreters
            .filter(|interpreter| self.files.data(interpreter).is_none())
            .chain(absent.map(|object| object.name.clone()))
            .collect()
    }
}

impl System for ImageSystem<'_> {
    fn needs(&self, path: &Path) -> Option<Needs> {
        elf::needs(self.files.data(path)?.open().ok()?).filter(|needs| needs.arch == Some(self.arch))
    }

    fn files(&self) -> &dyn FileSystem {
        self.files
    }

    fn cache(&self) -> &[(String, PathBuf)] {
        &self.cache
    }

    fn default_folders(&self) -> &[PathBuf] {
        &self.folders
    }

    fn library_path(&self) -> &str {
        self.library_path
    }
}

/// The folders in which distributions keep their C library.
pub fn libc_folders(arch: Arch) -> Vec<PathBuf> {
    let multiarch = format!("lib/{arch}-linux-gnu");
    [&multiarch, "lib64", "lib"]
        .into_iter()
        .flat_map(|name| [Path::new("/usr").join(name), Path::new("/").join(name)])
        .collect()
}
