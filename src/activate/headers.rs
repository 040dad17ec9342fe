//! Keeping another toolkit's headers out of a build.
//!
//! GCC and clang search `CPATH` before any `-isystem` folder, which is how CMake names the toolkit's. Putting the prefix
//! first on `CPATH` isn't enough, because they then treat that entry as the `-isystem` one. So the other toolkit, which a
//! site's module usually put there, has to come off.

use std::path::{Path, PathBuf};

use itertools::Itertools;

use super::{SearchPath, ShellEnvironment, earlier};
use crate::model::Component;
use crate::prefix::Manifest;
use crate::process::Process;

pub const HEADER_PATH: &str = "CPATH";
pub const RUNTIME_HEADER: &str = "cuda_runtime.h";

/// One header for each of the prefix's libraries, by which a folder with another copy is recognised.
pub fn main_headers(manifest: &Manifest) -> Vec<String> {
    let mut headers = headers_of(manifest.package_set.components());
    headers.retain(|name| manifest.contents.files.contains_key(&format!("include/{name}")));
    headers
}

/// The names that the components' main headers would have.
pub(super) fn headers_of(components: impl Iterator<Item = Component>) -> Vec<String> {
    let libraries = components.filter_map(Component::main_library);
    let named_for_library = libraries.map(|library| format!("{}.h", library.trim_start_matches("lib")));
    std::iter::once(RUNTIME_HEADER.to_owned()).chain(named_for_library).unique().collect()
}

impl ShellEnvironment {
    /// The folders that this environment puts on [`HEADER_PATH`].
    pub(super) fn header_folders(&self) -> impl Iterator<Item = &PathBuf> {
        self.first_on(HEADER_PATH)
    }

    /// An existing entry of `path` is dropped if it holds one of these files.
    pub(super) fn clashing_files(&self, path: &SearchPath) -> &[String] {
        if path.name == HEADER_PATH { &self.main_headers } else { &[] }
    }

    fn clashing_header_in(&self, folder: &Path) -> Option<&str> {
        self.main_headers.iter().map(String::as_str).find(|header| folder.join(header).is_file())
    }

    /// The folders that come off [`HEADER_PATH`], each with a header that it shares with the prefix.
    pub fn dropped_header_folders(&self, process: &Process) -> Vec<(PathBuf, &str)> {
        let folders = earlier::undone(process).path_list(HEADER_PATH).into_iter().unique();
        let foreign =
            folders.filter(|folder| !folder.starts_with(&self.root) && !self.header_folders().contains(folder));
        foreign.filter_map(|folder| self.clashing_header_in(&folder).map(|header| (folder, header))).collect()
    }
}
