//! A CUDA that something else installed, such as a site's module. cudapin only ever reads it.

mod files;
mod layout;
mod library;
mod release;

use std::path::{Path, PathBuf};

use itertools::Itertools;

pub use files::{files_of, main_file};
pub use layout::{Layout, Sharing};
pub use library::CudaLibrary;
pub use release::{KnownRelease, nvcc_release, release_in_headers};

use crate::disk::real_path;
use crate::elf;
use crate::error::{Error, ErrorKind, Result};
use crate::host::driver_folders;
use crate::model::{Arch, Component, Version};
use crate::util::text;
use layout::children;

pub const WHAT_PREFIX_TAKES: &str =
    "--prefix takes a CUDA root: a toolkit, a conda or Python environment, or a folder of libraries.";

pub struct Toolkit {
    /// The folder that the user gave.
    pub path: PathBuf,
    pub layout: Layout,
    pub release: KnownRelease,
    /// Each component's main library, once for each major version. The loader finds these first.
    pub libraries: Vec<CudaLibrary>,
    /// `None` if its files don't say.
    pub arch: Option<Arch>,
    /// The newest glibc that one of `libraries` needs.
    pub glibc: Option<Version>,
}

impl Toolkit {
    pub fn open(path: &Path) -> Result<Self> {
        let layout = Layout::of(path);
        let files = layout.folders.iter().flat_map(|folder| files::cuda_files(&folder.path));
        let libraries: Vec<CudaLibrary> = files
            .filter_map(|file| CudaLibrary::identify(&file))
            .unique_by(|library| (library.component, library.version.major()))
            .collect();
        let release = if layout.folders.is_empty() { None } else { KnownRelease::of(&layout, &libraries) };
        let release = release.ok_or_else(|| not_a_toolkit(path))?;
        let needs = libraries.iter().filter_map(|library| elf::needs_of(&library.path)).collect_vec();
        let arch = needs.iter().find_map(|needs| needs.arch);
        let glibc = needs.into_iter().filter_map(|needs| needs.glibc).max();
        Ok(Self { path: path.to_owned(), layout, release, libraries, arch, glibc })
    }

    pub fn has(&self, component: Component) -> bool {
        main_file(component, &self.layout.all_folders()).is_some()
    }

    /// The toolkit's library with this file name.
    pub fn library_named(&self, name: &str) -> Option<PathBuf> {
        self.layout.folders.iter().map(|folder| folder.path.join(name)).find(|path| path.exists())
    }

    /// Whether `file` is one of the toolkit's libraries, under any name.
    pub fn has_library_file(&self, file: &Path) -> bool {
        let own = file.file_name().and_then(|name| self.library_named(name.to_str()?));
        own.is_some_and(|own| real_path(&own) == real_path(file))
    }

    /// Whether `file` lies anywhere inside the toolkit.
    pub fn contains(&self, file: &Path) -> bool {
        let file = real_path(file);
        let folders = [self.path.clone(), self.layout.home.clone()].into_iter().chain(self.layout.all_folders());
        folders.into_iter().any(|folder| file.starts_with(real_path(&folder)))
    }

    /// A file named `name`, such as `libcuda.so.1`, that lies among the libraries and isn't the machine's driver. Sites
    /// sometimes link the stub or the forward-compatibility driver there.
    pub fn stray_driver(&self, name: &str) -> Option<PathBuf> {
        let is_machines = |file: &Path| {
            let real = real_path(file);
            driver_folders::all().any(|folder| real_path(&folder.join(driver_folders::LIBCUDA)) == real)
        };
        let mut files = self.layout.search_folders().into_iter().map(|folder| folder.join(name));
        files.find(|file| file.exists() && !is_machines(file))
    }

    /// Fails if its libraries can't go on a run-time path.
    pub fn check_hides_no_driver(&self) -> Result<()> {
        let Some(file) = self.stray_driver(driver_folders::LIBCUDA) else { return Ok(()) };
        let message = format!("{} can't be used: its {} would hide the driver", self.path.display(), file.display());
        Err(Error::new(ErrorKind::PrefixDamaged, message).hint(
            "Ask whoever maintains it to move that file to a `stubs` or `compat` folder, or choose another --prefix.",
        ))
    }
}

fn not_a_toolkit(path: &Path) -> Error {
    let message =
        format!("{} wasn't installed by cudapin, and holds no libcudart, libcublas or libnvrtc", path.display());
    let error = Error::new(ErrorKind::PrefixMissing, message);
    if real_path(path).ends_with("stubs") {
        return error.hint("Link stubs can't run anything. Give the toolkit's top folder as --prefix.");
    }
    match &toolkits_below(path)[..] {
        [] => error.hint(WHAT_PREFIX_TAKES),
        toolkits => {
            let flags = toolkits.iter().map(|path| format!("--prefix {}", text::shell_word(&path.to_string_lossy())));
            error.hint(format!("Choose a toolkit inside it: {}", flags.into_iter().join(", or ")))
        }
    }
}

/// For a folder of versions, such as `/apps/cuda` or `/opt/nvidia/hpc_sdk`.
fn toolkits_below(folder: &Path) -> Vec<PathBuf> {
    let parents = [folder.to_owned(), folder.join("cuda"), folder.join(format!("Linux_{}", Arch::HOST))];
    let has_version = |path: &PathBuf| {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        name.trim_start_matches("cuda-").parse::<Version>().is_ok()
    };
    let versions = parents.iter().flat_map(|parent| children(parent)).filter(has_version);
    versions.filter(|path| !Layout::of(path).folders.is_empty()).collect()
}
