//! The environment that makes programs use a prefix: computed once, then applied or rendered.

mod shell;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

pub use shell::{is_variable_name, posix, quote};

use crate::error::{Error, Result};
use crate::host::WSL_LIBRARIES;
use crate::prefix::{Installed, Prefix};
use crate::process::Process;
use crate::util::text;

pub const LIBRARY_PATH: &str = "LD_LIBRARY_PATH";
const ROOT_VARIABLES: [&str; 3] = ["CUDA_HOME", "CUDA_PATH", "CUDA_ROOT"];

/// Which libraries a program gets if the prefix is upgraded after the environment was made.
#[derive(Clone, Copy, PartialEq)]
pub enum Binding {
    /// Those of the generation that is current now. For a program that is about to start.
    Pinned,
    /// The newest, then this generation's for names that the newest lacks. For text, which may be kept.
    Following,
}

/// A change to a search path. Stubs folders, empty entries and our own earlier entries are dropped from what was there.
pub struct SearchPath {
    pub name: &'static str,
    pub first: Vec<PathBuf>,
    pub last: Vec<PathBuf>,
    /// Entries under this are from an earlier load, perhaps of another generation.
    pub replaces: Option<PathBuf>,
}

pub struct Environment {
    pub values: Vec<(&'static str, PathBuf)>,
    pub paths: Vec<SearchPath>,
}

impl Environment {
    pub fn of_prefix(prefix: &Prefix, installed: &Installed, binding: Binding) -> Result<Self> {
        let mut libraries = vec![installed.folder.join("lib"), prefix.path().join("lib")];
        if binding == Binding::Following {
            libraries.reverse();
        }
        let mut environment = Self::of_root(prefix.path(), libraries)?;
        environment.paths[0].replaces = Some(prefix.path().to_owned());
        Ok(environment)
    }

    /// Inside an image, where nothing of this machine may show. `driver` is where the runtime puts the host's driver.
    pub fn in_image(prefix: &Path, driver: &[&str]) -> Self {
        let first = std::iter::once(prefix.join("lib")).chain(driver.iter().map(PathBuf::from)).collect();
        Self::new(prefix, first, Vec::new())
    }

    fn new(root: &Path, first: Vec<PathBuf>, last: Vec<PathBuf>) -> Self {
        Self {
            values: ROOT_VARIABLES.map(|name| (name, root.to_owned())).into(),
            paths: vec![SearchPath { name: LIBRARY_PATH, first, last, replaces: None }],
        }
    }

    /// For any CUDA root, given its library folders.
    pub fn of_root(root: &Path, libraries: Vec<PathBuf>) -> Result<Self> {
        libraries.iter().try_for_each(|folder| check_searchable(folder))?;
        // WSL2 keeps the driver where the loader may not have been told to look.
        let wsl = Some(PathBuf::from(WSL_LIBRARIES)).filter(|folder| folder.join("libcuda.so.1").exists());
        Ok(Self::new(root, libraries, wsl.into_iter().collect()))
    }

    /// The variables' new values, given those of `process`.
    pub fn apply(&self, process: &Process) -> BTreeMap<&'static str, OsString> {
        let values = self.values.iter().map(|(name, value)| (*name, value.clone().into_os_string()));
        let paths = self.paths.iter().map(|path| {
            let ours = |entry: &PathBuf| {
                path.first.contains(entry)
                    || path.last.contains(entry)
                    || path.replaces.as_ref().is_some_and(|root| entry.starts_with(root))
            };
            let kept = process.path_list(path.name).into_iter().filter(|entry| !ours(entry) && !is_stubs(entry));
            let entries = path.first.iter().cloned().chain(kept).chain(path.last.iter().cloned());
            (path.name, entries.map(PathBuf::into_os_string).collect::<Vec<_>>().join(":".as_ref()))
        });
        values.chain(paths).collect()
    }
}

/// Its `libcuda.so` would be loaded in place of the driver.
pub fn is_stubs(folder: &Path) -> bool {
    folder.file_name().is_some_and(|name| name == "stubs")
}

/// The loader splits at `:` and `;` and expands three words, with no way to escape any of them.
pub fn check_searchable(folder: &Path) -> Result<()> {
    let path = folder.to_string_lossy();
    let expands = |word: &&str| {
        let ends_there = |(at, found): (usize, &str)| {
            !path[at + found.len()..].starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_')
        };
        path.contains(&format!("${{{word}}}")) || path.match_indices(&format!("${word}")).any(ends_there)
    };
    let words = ["ORIGIN", "LIB", "PLATFORM"].into_iter().filter(expands).map(|word| format!("${word}"));
    let special: Vec<String> =
        [":", ";"].into_iter().filter(|mark| path.contains(mark)).map(str::to_owned).chain(words).collect();
    if special.is_empty() {
        return Ok(());
    }
    Err(Error::usage(format!(
        "{path} can't go on {LIBRARY_PATH}, because it has `{}` in it",
        text::join(special, "` and `")
    ))
    .hint("Choose another folder with --prefix."))
}
