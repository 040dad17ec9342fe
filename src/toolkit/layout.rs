//! Where the files of a CUDA root are: NVIDIA's own layout, the HPC SDK, a conda environment, wheels, or Debian's `/usr`.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use itertools::Itertools;

use super::files::{cuda_files, files_of};
use crate::disk::real_path;
use crate::inspect::wheel_library_folders;
use crate::model::{Arch, Component, CudaVersion};
use crate::python::Environment;
use crate::{disk, elf};

/// Below a toolkit's top folder, besides `targets/*/lib`.
const LIBRARY_FOLDERS: [&str; 6] =
    ["lib64", "lib", "lib/x86_64-linux-gnu", "lib/aarch64-linux-gnu", "extras/CUPTI/lib64", "nvvm/lib64"];
const SYSTEM_ROOTS: [&str; 3] = ["/", "/usr", "/usr/local"];
/// Libraries that shells, ssh and compilers load. A conda environment's `lib` has some of them.
const COMMON_LIBRARIES: [&str; 5] = ["libstdc++", "libgcc_s", "libtinfo", "libcrypto", "libz"];

/// What a folder holds besides CUDA, which decides whether it may go on a search path.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Sharing {
    OnlyCuda,
    /// It's used only for the CUDA libraries that no other folder has.
    WithOtherLibraries,
    /// It never goes on a path, where it would override the libraries of every module and program.
    System,
}

pub struct LibraryFolder {
    pub path: PathBuf,
    pub sharing: Sharing,
}

pub struct Layout {
    /// The value of `CUDA_HOME`.
    pub home: PathBuf,
    /// The folders that hold CUDA libraries, in search order. Never a `stubs` or `compat` folder.
    pub folders: Vec<LibraryFolder>,
    pub nvcc: Option<PathBuf>,
}

impl Layout {
    pub fn of(root: &Path) -> Self {
        let home = in_hpc_sdk(root).or_else(|| debian_usr(root)).unwrap_or_else(|| root.to_owned());
        let tops = std::iter::once(home.clone()).chain(hpc_sdk_parts(&home));
        let wheels = wheel_folders(&home);
        let candidates = tops.flat_map(|top| folders_below(&top)).chain([home.clone()]).chain(wheels.clone());
        let folders = library_folders(candidates);

        // The nvcc wheel is a toolkit of its own, which builds expect CUDA_HOME to name.
        let mut homes = std::iter::once(home.as_path()).chain(wheels.iter().filter_map(|lib| lib.parent()));
        match homes.find(|home| home.join("bin/nvcc").is_file()) {
            Some(home) => Self { home: home.to_owned(), folders, nvcc: Some(home.join("bin/nvcc")) },
            None => Self { home, folders, nvcc: None },
        }
    }

    pub fn all_folders(&self) -> Vec<PathBuf> {
        self.folders.iter().map(|folder| folder.path.clone()).collect()
    }

    /// The folders to put on the library path, or in an rpath.
    pub fn search_folders(&self) -> Vec<PathBuf> {
        let allowed = self.folders.iter().filter(|folder| folder.sharing != Sharing::System);
        allowed.map(|folder| folder.path.clone()).collect()
    }

    /// Whether `home` is a tree such as `/usr`, whose `bin` and `include` must stay where they are in the search order.
    pub fn is_system_wide(&self) -> bool {
        is_system_root(&self.home) || self.folders.iter().any(|folder| folder.sharing == Sharing::System)
    }

    /// Whether `bin` has nvcc or a tool such as cuobjdump.
    pub fn has_programs(&self) -> bool {
        self.nvcc.is_some() || Component::all().any(|component| self.has_command_of(component))
    }

    pub fn has_command_of(&self, component: Component) -> bool {
        component.definition().command.as_ref().is_some_and(|command| self.home.join("bin").join(command).is_file())
    }

    /// Debian's nvcc chooses a GCC by itself, through a wrapper.
    pub fn nvcc_needs_host_compiler(&self) -> bool {
        self.nvcc.is_some() && !self.home.join("lib/nvidia-cuda-toolkit/bin/g++").exists()
    }

    /// The `include` folders that hold CUDA's headers, one beside each library folder.
    pub fn header_folders(&self) -> Vec<PathBuf> {
        let parents = self.folders.iter().filter_map(|folder| folder.path.parent());
        let beside = parents.filter(|parent| !is_system_root(parent)).map(|parent| parent.join("include"));
        let has_cuda = |folder: &PathBuf| {
            let is_cuda = |name: &str| Component::libraries().any(|it| name.starts_with(it.symbol_prefix()));
            disk::names_in(folder).iter().any(|name| is_cuda(&name.to_string_lossy().to_lowercase()))
        };
        beside.chain([self.home.join("include")]).filter(has_cuda).unique_by(|folder| real_path(folder)).collect()
    }
}

pub(super) fn children(folder: &Path) -> Vec<PathBuf> {
    disk::names_in(folder).into_iter().map(|name| folder.join(name)).collect()
}

fn folders_below(top: &Path) -> Vec<PathBuf> {
    let targets = children(&top.join("targets")).into_iter().map(|target| target.join("lib"));
    let [lib64, others @ ..] = LIBRARY_FOLDERS.map(|name| top.join(name));
    std::iter::once(lib64).chain(targets).chain(others).collect()
}

/// `root` is a Python environment, a site-packages folder, or the `nvidia` folder in one.
fn wheel_folders(root: &Path) -> Vec<PathBuf> {
    // The wheels in a system's Python aren't part of its toolkit.
    if is_system_root(root) {
        return Vec::new();
    }
    let sites = Environment::at(root).map(|environment| environment.site_packages).unwrap_or_default();
    let above_nvidia = root.parent().filter(|_| root.ends_with("nvidia")).map(Path::to_owned);
    sites
        .into_iter()
        .chain([root.to_owned()])
        .chain(above_nvidia)
        .flat_map(|site| wheel_library_folders(&disk::Local, &site))
        .collect()
}

/// The candidates that add a CUDA library to those before them.
fn library_folders(candidates: impl Iterator<Item = PathBuf>) -> Vec<LibraryFolder> {
    let with_files = candidates.filter(|path| !is_never_searched(path)).map(|path| (cuda_files(&path), path));
    let mut found = with_files.filter(|(files, _)| !files.is_empty()).collect_vec();
    // A toolkit that can cross-compile also has the other architecture's libraries.
    let is_for_another_arch =
        |files: &[PathBuf]| elf::needs_of(&files[0]).is_some_and(|needs| needs.arch != Some(Arch::HOST));
    if found.iter().any(|(files, _)| !is_for_another_arch(files)) {
        found.retain(|(files, _)| !is_for_another_arch(files));
    }

    let folders = found.into_iter().map(|(files, path)| (files, LibraryFolder { sharing: sharing(&path), path }));
    let mut seen = BTreeSet::new();
    let adding = folders.sorted_by_key(|(_, folder)| folder.sharing).filter(|(files, _)| {
        let count = seen.len();
        seen.extend(files.iter().map(|file| real_path(file)));
        seen.len() > count
    });
    adding.map(|(_, folder)| folder).collect()
}

/// Link stubs do nothing, and a forward-compatibility libcuda breaks every machine that doesn't need it.
fn is_never_searched(folder: &Path) -> bool {
    [folder, &real_path(folder)].iter().any(|path| path.ends_with("stubs") || path.ends_with("compat"))
}

fn sharing(folder: &Path) -> Sharing {
    let real = real_path(folder);
    let is_system_lib = (real.ends_with("lib") || real.ends_with("lib64")) && real.parent().is_some_and(is_system_root);
    if is_system_lib || folder.join("libc.so.6").exists() {
        Sharing::System
    } else if COMMON_LIBRARIES.iter().any(|library| !files_of(library, folder).is_empty()) {
        Sharing::WithOtherLibraries
    } else {
        Sharing::OnlyCuda
    }
}

fn is_system_root(folder: &Path) -> bool {
    let real = real_path(folder);
    SYSTEM_ROOTS.iter().any(|root| real == Path::new(root))
}

/// Debian's `/usr/lib/cuda` and `/usr/lib/nvidia-cuda-toolkit` look like toolkits, but the libraries are under `/usr`.
fn debian_usr(root: &Path) -> Option<PathBuf> {
    let usr = root.parent().filter(|lib| lib.ends_with("lib") && lib.join("nvidia-cuda-toolkit").is_dir())?.parent()?;
    (root.ends_with("cuda") || root.ends_with("nvidia-cuda-toolkit")).then(|| usr.to_owned())
}

/// The default toolkit, if `root` is a version of the HPC SDK or its `cuda` folder. An SDK can hold several toolkits, such
/// as `24.5/cuda/11.8` and `24.5/cuda/12.4`, and `cuda/lib64` is a symlink into the default one.
fn in_hpc_sdk(root: &Path) -> Option<PathBuf> {
    let real = real_path(root);
    let is_in_sdk = |cuda: &PathBuf| cuda.ends_with("cuda") && cuda.with_file_name("math_libs").is_dir();
    let cuda = [root.join("cuda"), root.to_owned(), real].into_iter().find(is_in_sdk)?;
    let toolkits = children(&cuda).into_iter().filter(|folder| series_in_name(folder).is_some()).collect_vec();
    let default = real_path(&cuda.join("lib64"));
    let is_default = |toolkit: &&PathBuf| toolkits.len() == 1 || default.starts_with(real_path(toolkit));
    toolkits.iter().find(is_default).cloned()
}

/// The HPC SDK keeps cuBLAS and NCCL outside `cuda/12.4`. Their unversioned folders, such as `math_libs/lib64`, belong
/// to the default toolkit, which may be another one.
fn hpc_sdk_parts(home: &Path) -> Vec<PathBuf> {
    let parts = |toolkit: &Path| {
        let series = series_in_name(toolkit)?.to_string();
        let sdk = toolkit.parent().filter(|parent| parent.ends_with("cuda"))?.parent()?;
        let communication = sdk.join("comm_libs").join(&series);
        let parts =
            vec![sdk.join("math_libs").join(&series), communication.join("nccl"), communication.join("nvshmem")];
        parts[0].is_dir().then_some(parts)
    };
    parts(home).or_else(|| parts(&real_path(home))).unwrap_or_default()
}

fn series_in_name(folder: &Path) -> Option<CudaVersion> {
    folder.file_name()?.to_str()?.parse().ok()
}
