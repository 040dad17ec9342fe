//! This machine as the dynamic loader sees it: its search paths, its cache, and the files that a process has mapped.

use std::path::{Path, PathBuf};

use crate::disk::{FileSystem, Local};
use crate::elf::loader::{self, Loader, System};
use crate::elf::{self, Needs};
use crate::model::{Component, is_name_of};
use crate::process::Process;

pub struct HostSystem {
    library_path: String,
    preload: String,
    default_folders: Vec<PathBuf>,
    cache: Vec<(String, PathBuf)>,
}

impl HostSystem {
    /// The loader's settings for a program that `process` would start.
    pub fn new(process: &Process) -> Self {
        let variable = |name| process.raw(name).unwrap_or_default().to_string_lossy().into_owned();
        let mapped = mapped_files("self").unwrap_or_default();
        let libc = mapped.iter().find(|path| {
            path.file_name()
                .and_then(|name| name.to_str())
                .is_some_and(|name| name.starts_with("libc.so") || name.starts_with("libc-2."))
        });
        Self {
            library_path: variable("LD_LIBRARY_PATH"),
            preload: variable("LD_PRELOAD"),
            default_folders: loader::default_folders(
                libc.and_then(|libc| libc.parent()).unwrap_or(Path::new("/lib64")),
            ),
            cache: loader::parse_cache(&std::fs::read("/etc/ld.so.cache").unwrap_or_default()),
        }
    }

    /// Simulates loading `path` and its dependencies. `None` if it isn't a program or library.
    pub fn load(&self, path: &Path) -> Option<Loader<'_>> {
        Loader::start(self, path, &self.preload())
    }
}

impl System for HostSystem {
    fn needs(&self, path: &Path) -> Option<Needs> {
        elf::needs_of(path)
    }

    fn files(&self) -> &dyn FileSystem {
        &Local
    }

    fn preload(&self) -> Vec<&str> {
        self.preload.split([':', ' ']).filter(|name| !name.is_empty()).collect()
    }

    fn cache(&self) -> &[(String, PathBuf)] {
        &self.cache
    }

    fn default_folders(&self) -> &[PathBuf] {
        &self.default_folders
    }

    fn library_path(&self) -> &str {
        &self.library_path
    }
}

/// The CUDA libraries, including the driver's libcuda, that a process has mapped. `pid` may be `self`.
pub fn mapped_cuda_files(pid: &str) -> std::io::Result<Vec<PathBuf>> {
    let mut files = mapped_files(pid)?;
    files.retain(|path| is_cuda_file(path));
    Ok(files)
}

/// Whether its name is that of the driver or of a component's library.
pub fn is_cuda_file(path: &Path) -> bool {
    let is_cuda = |name: &str| Component::of_library(name).is_some() || is_name_of("libcuda", name);
    path.file_name().and_then(|name| name.to_str()).is_some_and(is_cuda)
}

fn mapped_files(pid: &str) -> std::io::Result<Vec<PathBuf>> {
    let maps = fs_err::read(format!("/proc/{pid}/maps"))?;
    // The kernel writes a newline in a path as an octal escape.
    let path =
        |line: &str| Some(PathBuf::from(line[line.find('/')?..].trim_end_matches(" (deleted)").replace("\\012", "\n")));
    let paths: std::collections::BTreeSet<PathBuf> = String::from_utf8_lossy(&maps).lines().filter_map(path).collect();
    Ok(paths.into_iter().collect())
}
