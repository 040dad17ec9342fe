//! Which CUDA libraries a program or source tree needs, and which of its files say so. Nothing is run.

mod resolved;
mod scan;
mod source_tree;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use itertools::Itertools;
use serde::Serialize;

pub use resolved::{Library, Resolved};
pub use scan::{LibraryUse, Linkage, Scan};
pub use source_tree::{SourceNeeds, has_source_at_top, is_source_tree};

use crate::catalog::{is_nvidia_name, is_unavailable_library};
use crate::disk::{FileSystem, Local};
use crate::error::{Error, ErrorKind, Result};
use crate::host::HostSystem;
use crate::model::{Component, Kind, major_of};
use crate::process::Process;
use crate::{disk, elf};

/// A component that one file needs.
#[derive(Clone, Debug, Serialize)]
pub struct FileNeed {
    pub file: String,
    #[serde(flatten)]
    pub need: LibraryUse,
}

/// The last part of a path that is held as text, as the loader's names and `#include` lines are.
pub fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// NVIDIA's own files are never edited, and never scanned: they contain the names of libraries that they seldom open,
/// and their real dependencies are installed with their component.
pub fn is_nvidia_file(path: &Path) -> bool {
    is_nvidia_file_in(&Local, path)
}

pub fn is_nvidia_file_in(files: &dyn FileSystem, path: &Path) -> bool {
    is_nvidia_name(&path.file_name().unwrap_or_default().to_string_lossy())
        || path.to_string_lossy().contains("-packages/nvidia/")
        || elf::needs_in(files, path).and_then(|needs| needs.soname).is_some_and(|soname| is_nvidia_name(&soname))
}

/// The ELF programs and libraries under a folder, except NVIDIA's and those inside a cudapin prefix.
pub fn files_under(folder: &Path) -> Vec<PathBuf> {
    let real = disk::real_path(folder);
    let files = disk::walk(&real);
    let prefixes: Vec<&Path> = files
        .iter()
        .filter(|(path, _)| path.ends_with(crate::prefix::MARKER))
        .filter_map(|(path, _)| path.parent())
        .collect();
    let candidates = files
        .iter()
        .filter(|(path, metadata)| metadata.is_file() && !prefixes.iter().any(|prefix| path.starts_with(prefix)));
    candidates.map(|(path, _)| path.clone()).filter(|path| is_users_program(path)).collect()
}

fn is_users_program(path: &Path) -> bool {
    elf::needs_of(path).is_some_and(|needs| needs.arch.is_some()) && !is_nvidia_file(path)
}

/// The `lib` folders of the components' wheels that are installed in a site-packages folder.
pub fn wheel_library_folders(files: &dyn FileSystem, site: &Path) -> Vec<PathBuf> {
    let patterns = Component::libraries().flat_map(Component::wheel_folders).unique();
    patterns.flat_map(|folder| files.glob(site, &format!("{folder}/lib"))).collect()
}

pub fn not_a_program(path: &Path) -> Error {
    let error = Error::invalid_input(format!("{} isn't a 64-bit ELF program or shared library", path.display()));
    match path.extension().and_then(|extension| extension.to_str()) {
        Some("whl" | "conda" | "zip" | "gz" | "xz") => error.hint("Install or unpack it, and give the folder."),
        Some("sif") => error.hint(
            "To check an image, run `cudapin doctor FILE`. If that is what gave this error, the file isn't a SIF.",
        ),
        _ => error.hint("For a script, give the folder of the package that it imports."),
    }
}

/// What the lock calls the program at `path`: its path within the project, or its file name if it's outside.
pub fn name_of(path: &Path, project: &Path) -> String {
    let stays_inside = |inside: &&Path| inside.file_name().is_some() && inside.iter().all(|part| part != "..");
    if let Some(inside) = path.strip_prefix(project).ok().filter(stays_inside) {
        return format!("./{}", inside.components().collect::<PathBuf>().display());
    }
    // A path that ends in `..` has no file name until it's resolved.
    let resolved = if path.file_name().is_none() { path.canonicalize().ok() } else { None };
    format!("./{}", resolved.as_deref().unwrap_or(path).file_name().unwrap_or_default().to_string_lossy())
}

/// A program or library, and the libraries that it loads, except NVIDIA's and those from `LD_PRELOAD`.
fn file_and_dependencies(process: &Process, path: &Path) -> Result<Vec<PathBuf>> {
    // The loader would report an unreadable file as not being a program, so open it first to get the real error.
    if disk::stat(path)?.is_file() {
        fs_err::File::open(path).map_err(|error| Error::from_cause(ErrorKind::InvalidInput, error))?;
    }
    let system = HostSystem::new(process);
    let loader = system.load(path).ok_or_else(|| not_a_program(path))?;
    let users_files =
        loader.loaded().filter(|found| !is_nvidia_file(&found.path) && found.route != elf::loader::Route::Preload);
    Ok(users_files.map(|found| disk::real_path(&found.path)).collect())
}

/// What the files need, and whether any of them uses the driver.
fn scan_files(process: &Process, files: Vec<PathBuf>) -> Result<(Vec<FileNeed>, bool)> {
    let mut file_needs = Vec::new();
    let mut uses_driver = false;
    for file in files {
        let scan = Scan::of(&file)?;
        let shown = process.show(&file);
        for name in scan.needs.libraries.iter().filter(|name| is_unavailable_library(name)) {
            process.reporter.warn(format_args!("{shown} is linked to {name}, which cudapin doesn't install."));
        }
        uses_driver |= scan.uses_driver;
        file_needs.extend(scan.uses.into_iter().map(|need| FileNeed { file: shown.clone(), need }));
    }
    Ok((file_needs, uses_driver))
}

/// Scans the programs that have been built in a source tree. There may be none.
pub fn needs_of_built_programs(process: &Process, tree: &Path) -> Result<Vec<FileNeed>> {
    Ok(scan_files(process, source_tree::built_programs(tree))?.0)
}

/// Scans every file of a folder. None of them need use CUDA.
pub fn needs_under(process: &Process, folder: &Path) -> Result<Vec<FileNeed>> {
    Ok(scan_files(process, files_under(folder))?.0)
}

/// Scans every file of a folder, or one file and the libraries that it loads.
pub fn file_needs(process: &Process, path: &Path) -> Result<Vec<FileNeed>> {
    let files = if path.is_dir() { files_under(path) } else { file_and_dependencies(process, path)? };
    let (file_needs, uses_driver) = scan_files(process, files)?;
    if file_needs.is_empty() && !uses_driver {
        let error =
            Error::invalid_input(format!("{} names no CUDA library, so it may be a build for the CPU", path.display()));
        let error =
            error.hint("If its GPU code is in a plug-in, or in a wheel's `.libs`, give the folder that holds both.");
        return Err(if is_source_tree(path) {
            error.hint("If its source uses CUDA in a way that cudapin can't see, name the components with --with.")
        } else if path.is_dir() {
            error.hint("For source code, give the folder that has its top CMakeLists.txt, Makefile or Cargo.toml.")
        } else {
            error
        });
    }
    if file_needs.is_empty() {
        process.reporter.note(format_args!(
            "{} needs only the driver: the rest of its CUDA is statically linked. Run `cudapin doctor` on it to check that it can run.",
            process.show(path)
        ));
    }
    Ok(file_needs)
}

/// Whether a program, or a file in a folder, loads one of CUDA's libraries.
pub fn names_cuda_library(process: &Process, path: &Path) -> bool {
    let files = if path.is_dir() { Ok(files_under(path)) } else { file_and_dependencies(process, path) };
    files.and_then(|files| scan_files(process, files)).is_ok_and(|(needs, _)| !needs.is_empty())
}

/// For each component, the major versions that every file accepts. An empty set means any.
pub fn accepted_majors(file_needs: &[FileNeed]) -> Result<BTreeMap<Component, BTreeSet<u32>>> {
    let mut accepted = BTreeMap::<Component, BTreeSet<u32>>::new();
    // For the error message: the first need that limited each component's version.
    let mut limited_by = BTreeMap::<Component, &FileNeed>::new();
    for found in file_needs {
        let accepted = accepted.entry(found.need.component.requested_as()).or_default();
        let majors = required_majors(found, file_needs);
        if majors.is_empty() {
            continue;
        }
        let first = *limited_by.entry(found.need.component).or_insert(found);
        *accepted = if accepted.is_empty() { majors } else { &*accepted & &majors };
        if accepted.is_empty() {
            let describe = |found: &FileNeed| format!("{} needs {}", found.file, found.need.names.iter().join(" or "));
            return Err(Error::new(ErrorKind::NothingFits, format!("{}, and {}", describe(first), describe(found)))
                .hint("A prefix holds one version of each library. Pass only one of these files to --for, and give the other an environment of its own in cudapin.yaml."));
        }
    }
    Ok(accepted)
}

/// The major versions in one need's library names. An empty set means any.
fn required_majors(found: &FileNeed, all: &[FileNeed]) -> BTreeSet<u32> {
    if found.need.component.definition().own_soname {
        return BTreeSet::new();
    }
    // Linking to a library of the release fixes a file's CUDA major. The names that it may open then prove nothing,
    // because they often come from code that supports several majors.
    let is_of_release = |found: &FileNeed| {
        found.need.component.kind() == Kind::Release && !found.need.component.definition().own_soname
    };
    let is_linked_to_release =
        all.iter().any(|other| other.file == found.file && other.need.how == Linkage::Linked && is_of_release(other));
    if found.need.how == Linkage::Opened && is_of_release(found) && is_linked_to_release {
        return BTreeSet::new();
    }
    found.need.names.iter().filter_map(|name| major_of(name)).collect()
}
