//! Which folders are source trees, and which of their files are read.

use std::ffi::OsStr;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use ignore::{DirEntry, WalkBuilder};

use crate::disk;
use crate::error::{Error, Result};
use crate::inspect::is_users_program;
use crate::process::Process;
use crate::python::has_site_packages_name;

/// Files and folders that are listed before giving up, not counting the skipped ones.
const MAX_ENTRIES: usize = 1_000_000;

const MAKEFILES: [&str; 3] = ["Makefile", "makefile", "GNUmakefile"];
const OTHER_BUILD_FILES: [&str; 8] = [
    "CMakeLists.txt",
    "Cargo.toml",
    "meson.build",
    "configure.ac",
    "setup.py",
    "pyproject.toml",
    "MODULE.bazel",
    "WORKSPACE",
];
const CMAKE_CACHE: &str = "CMakeCache.txt";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Language {
    Cuda,
    /// C, C++, and any header.
    C,
    CMake,
    Make,
    CargoManifest,
    CargoLock,
    Rust,
    /// A build file whose conditions aren't understood.
    Script,
}

impl Language {
    fn of(name: &str) -> Option<Self> {
        let extension = name.rsplit_once('.').map_or("", |(_, extension)| extension);
        Some(match (name, extension) {
            ("CMakeLists.txt", _) | (_, "cmake") => Self::CMake,
            ("Cargo.toml", _) => Self::CargoManifest,
            ("Cargo.lock", _) => Self::CargoLock,
            ("build.rs" | "meson.build" | "configure.ac" | "setup.py" | "BUILD" | "BUILD.bazel", _) => Self::Script,
            (_, "cu") => Self::Cuda,
            (_, "c" | "cc" | "cpp" | "cxx" | "C" | "h" | "hh" | "hpp" | "hxx" | "cuh" | "inl" | "ipp" | "tpp") => {
                Self::C
            }
            (_, "rs") => Self::Rust,
            _ if extension == "mk" || MAKEFILES.contains(&name) || name.starts_with("Makefile.") => Self::Make,
            _ => return None,
        })
    }
}

pub struct SourceFile {
    /// Relative to the top of the tree.
    pub path: PathBuf,
    pub language: Language,
}

impl SourceFile {
    pub fn name(&self) -> &str {
        self.path.file_name().and_then(OsStr::to_str).unwrap_or_default()
    }

    pub fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(Path::new(""))
    }

    pub fn depth(&self) -> usize {
        self.folder().iter().count()
    }
}

/// Whether its top has a build file. A Makefile that CMake wrote doesn't count, nor does an installed Python package's.
pub fn is_source_tree(folder: &Path) -> bool {
    let has = |name: &&str| folder.join(name).is_file();
    let has_build_file = OTHER_BUILD_FILES.iter().any(has) || (MAKEFILES.iter().any(has) && !has(&CMAKE_CACHE));
    has_build_file && !folder.ancestors().any(has_site_packages_name)
}

/// Whether its top has C, C++ or CUDA source, other than what CMake generated or an installed Python package has.
pub fn has_source_at_top(folder: &Path) -> bool {
    let is_source = |name: &str| matches!(Language::of(name), Some(Language::C | Language::Cuda));
    let mut entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    entries.any(|entry| entry.file_name().to_str().is_some_and(is_source))
        && !folder.join(CMAKE_CACHE).exists()
        && !folder.ancestors().any(has_site_packages_name)
}

/// A prefix, another CUDA toolkit, or an environment of Python, conda or Node.
fn holds_installed_software(folder: &DirEntry) -> bool {
    let markers = [crate::prefix::MARKER, "pyvenv.cfg", "conda-meta", "nvvm/libdevice"];
    has_site_packages_name(folder.path())
        || folder.file_name() == "node_modules"
        || markers.iter().any(|marker| folder.path().join(marker).exists())
}

/// CMake and Cargo generate source files, such as the one that CMake tries each compiler on.
fn holds_build_output(folder: &DirEntry) -> bool {
    let has = |name| folder.path().join(name).exists();
    folder.file_name() == "CMakeFiles" || has("CACHEDIR.TAG") || (has(CMAKE_CACHE) && !has("CMakeLists.txt"))
}

fn is_folder(entry: &DirEntry) -> bool {
    entry.file_type().is_some_and(|kind| kind.is_dir())
}

/// The files to read, in a fixed order.
pub fn source_files(process: &Process, root: &Path) -> Result<Vec<SourceFile>> {
    // An unpacked release has a .gitignore but no repository. The files above it then belong to something else.
    let is_in_repository = root.ancestors().any(|folder| folder.join(".git").exists());
    let mut walk = WalkBuilder::new(root);
    walk.ignore(false).git_global(false).parents(is_in_repository).require_git(is_in_repository);
    walk.filter_entry(|entry| !(is_folder(entry) && (holds_installed_software(entry) || holds_build_output(entry))));

    let is_configured_in_place = root.join(CMAKE_CACHE).exists();
    let mut files = Vec::new();
    for (count, entry) in walk.build().enumerate() {
        if count == MAX_ENTRIES {
            let message = format!("{} has more than {MAX_ENTRIES} files that git doesn't ignore", root.display());
            return Err(Error::invalid_input(message).hint("Add its data folders to .gitignore, or give a subfolder."));
        }
        let entry = match entry {
            Ok(entry) => entry,
            Err(error) => {
                process.reporter.warn(format_args!("Skipping part of {}: {error}", process.show(root)));
                continue;
            }
        };
        let Some(language) = entry.file_name().to_str().and_then(Language::of) else { continue };
        let is_generated = language == Language::Make && is_configured_in_place;
        // This follows a symlink, and leaves out a pipe, which would block the read.
        if !is_generated && entry.path().is_file() {
            let path = entry.path().strip_prefix(root).unwrap_or(entry.path()).to_owned();
            files.push(SourceFile { path, language });
        }
    }
    files.sort_by(|a, b| a.path.cmp(&b.path));
    Ok(files)
}

/// The programs and libraries in a tree, outside installed software. Git usually ignores them, so its rules don't apply.
pub fn built_programs(root: &Path) -> Vec<PathBuf> {
    let mut walk = WalkBuilder::new(disk::real_path(root));
    walk.standard_filters(false).sort_by_file_name(Ord::cmp);
    walk.filter_entry(|entry| !(is_folder(entry) && (entry.file_name() == ".git" || holds_installed_software(entry))));
    // Opening every file of a data set would be slow.
    let may_be_program = |entry: &DirEntry| {
        let name = entry.file_name().to_string_lossy();
        entry.file_type().is_some_and(|kind| kind.is_file())
            && (name.contains(".so")
                || !name.contains('.')
                || entry.metadata().is_ok_and(|metadata| metadata.permissions().mode() & 0o111 != 0))
    };
    walk.build().flatten().filter(may_be_program).map(DirEntry::into_path).filter(|it| is_users_program(it)).collect()
}
