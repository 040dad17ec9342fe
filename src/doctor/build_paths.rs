//! Finds other toolkits, such as a site module's, among the places where a build looks for CUDA.

use std::path::{Path, PathBuf};

use indexmap::IndexMap;
use itertools::Itertools;

use super::{Finding, Inputs};
use crate::activate::RUNTIME_HEADER;
use crate::disk;
use crate::model::Component;
use crate::process::Process;
use crate::toolkit::release_in_headers;

/// Lists of folders that compilers, linkers and build systems search.
const SEARCH_PATHS: [&str; 9] = [
    "CPATH",
    "C_INCLUDE_PATH",
    "CPLUS_INCLUDE_PATH",
    "LIBRARY_PATH",
    "PKG_CONFIG_PATH",
    "CMAKE_PREFIX_PATH",
    "CMAKE_INCLUDE_PATH",
    "CMAKE_LIBRARY_PATH",
    "CUDA_LIBRARY_PATH",
];
/// Variables that CMake's modules and common Makefiles take the toolkit, or one of its folders, from.
const ROOTS: [&str; 11] = [
    "CUDA_HOME",
    "CUDA_PATH",
    "CUDA_ROOT",
    "CUDA_DIR",
    "CUDAToolkit_ROOT",
    "CUDA_TOOLKIT_ROOT",
    "CUDA_TOOLKIT_ROOT_DIR",
    "CUDA_INSTALL_PATH",
    "CUDA_BIN_PATH",
    "CUDA_INC_PATH",
    "CUDA_LIB_PATH",
];
const FLAGS: [&str; 7] =
    ["CPPFLAGS", "CFLAGS", "CXXFLAGS", "CUDAFLAGS", "LDFLAGS", "NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS"];
/// A folder is a toolkit's if it has one of these. `stubs` and `pkgconfig` lie below the libraries.
const TOOLKIT_FILES: [&str; 5] = [RUNTIME_HEADER, "include/cuda_runtime.h", "libcudart.so", "../libcudart.so", "nvcc"];

pub fn check(inputs: &Inputs<'_>) -> Vec<Finding> {
    let (Some(prefix), Some(installed)) = (inputs.prefix, inputs.installed) else { return Vec::new() };
    let package_set = &installed.manifest.package_set;
    if !package_set.has_headers() {
        return Vec::new();
    }
    let own = disk::real_path(prefix.path());
    let mut places = build_folders(inputs.process);
    // Without an nvcc in the prefix, the check of nvcc covers the one on PATH.
    if package_set.has(Component::NVCC) {
        places.extend(inputs.process.which("nvcc").and_then(|nvcc| Some(("PATH", nvcc.parent()?.to_owned()))));
    }
    let mut toolkits: IndexMap<PathBuf, Vec<&str>> = IndexMap::new();
    for (variable, folder) in places {
        if let Some(root) = toolkit_of(&folder).filter(|root| !root.starts_with(&own)) {
            toolkits.entry(root).or_default().push(variable);
        }
    }
    let describe = |(root, variables): (PathBuf, Vec<&str>)| {
        let toolkit = release_in_headers(&root.join("include"))
            .map_or("Another CUDA toolkit".to_owned(), |cuda| format!("CUDA {cuda}"));
        let message = format!(
            "{toolkit} is in {}, so a build may mix its headers or libraries with the prefix's CUDA {}.",
            variables.iter().unique().join(", "),
            package_set.cuda
        );
        let fix = format!(
            "Unload the module that set this, or take the folder out of each variable. `{}` puts the prefix \
             first, but a flag, or a library that the prefix lacks, can still lead to that toolkit.",
            inputs.process.advise("run")
        );
        Finding::warning("other-toolkit", root.display(), message, fix)
    };
    toolkits.into_iter().map(describe).collect()
}

/// Each folder that a build may search, with the variable that names it.
fn build_folders(process: &Process) -> Vec<(&'static str, PathBuf)> {
    let listed = SEARCH_PATHS.into_iter().chain(ROOTS).map(|name| (name, process.path_list(name)));
    let in_flags = FLAGS.into_iter().map(|name| {
        let words = process.text(name).and_then(|flags| shlex::split(&flags)).unwrap_or_default();
        // The folder is joined to its flag, or is the next word.
        let folders = words.iter().map(|word| {
            let joined = ["-I", "-L", "-isystem"].into_iter().find_map(|flag| word.strip_prefix(flag));
            PathBuf::from(joined.unwrap_or(word))
        });
        (name, folders.filter(|folder| folder.is_absolute()).collect())
    });
    listed.chain(in_flags).flat_map(|(name, folders)| folders.into_iter().map(move |folder| (name, folder))).collect()
}

/// The root of the toolkit that `folder` belongs to, with symlinks resolved.
fn toolkit_of(folder: &Path) -> Option<PathBuf> {
    if !TOOLKIT_FILES.iter().any(|file| folder.join(file).is_file()) {
        return None;
    }
    let real = folder.canonicalize().ok()?;
    // The outermost, because NVIDIA's `include` and `lib64` are symlinks into `targets/ARCH`, which looks like a root too.
    let root = real.ancestors().take(5).filter(|folder| folder.join("include").join(RUNTIME_HEADER).is_file()).last();
    Some(root.unwrap_or(&real).to_owned())
}
