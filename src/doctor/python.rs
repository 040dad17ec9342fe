//! Checks NVIDIA's wheels in a Python environment. Their libraries find each other by RUNPATH, which `LD_LIBRARY_PATH`
//! overrides.

use std::path::{Path, PathBuf};

use itertools::Itertools;

use super::Finding;
use crate::activate::LIBRARY_PATH;
use crate::disk;
use crate::inspect::wheel_library_folders;
use crate::process::Process;
use crate::toolkit::CudaLibrary;

/// The `site-packages` folders of a Python environment.
/// `path` is the environment's root, its `python`, or such a folder.
pub fn site_packages(path: &Path) -> Vec<PathBuf> {
    if path.ends_with("site-packages") || path.ends_with("dist-packages") {
        return vec![path.to_owned()];
    }
    let is_python = |name: &std::ffi::OsStr| name.as_encoded_bytes().starts_with(b"python");
    let is_interpreter = path.is_file() && path.file_name().is_some_and(is_python);
    let root = if is_interpreter { path.ancestors().nth(2).unwrap_or(path) } else { path };
    let pythons = disk::names_in(&root.join("lib")).into_iter().filter(|name| is_python(name));
    let folders =
        pythons.map(|python| root.join("lib").join(python).join("site-packages")).filter(|site| site.is_dir());
    // conda has a symlink from python3.1 to python3.11, which would list the folder twice.
    folders.filter_map(|site| site.canonicalize().ok()).unique().collect_vec()
}

pub fn active_site_packages(process: &Process) -> Vec<PathBuf> {
    process
        .path("VIRTUAL_ENV")
        .or_else(|| process.path("CONDA_PREFIX"))
        .map(|root| site_packages(&root))
        .unwrap_or_default()
}

pub fn wheel_libraries(site: &Path) -> Vec<CudaLibrary> {
    wheel_library_folders(&disk::Local, site)
        .into_iter()
        .flat_map(|folder| {
            disk::names_in(&folder).into_iter().filter_map(move |name| CudaLibrary::identify(&folder.join(name)))
        })
        .collect()
}

/// A library on the library path that would be loaded instead of a wheel's.
struct Clash {
    wheel: CudaLibrary,
    on_path: CudaLibrary,
}

impl Clash {
    /// An older library may lack symbols that the wheels need. A newer one usually works.
    fn is_downgrade(&self) -> bool {
        self.on_path.is_older_than(&self.wheel)
    }
}

/// The clashes between the wheels in `site` and the library path `folders`, downgrades first.
fn find_clashes(site: &Path, folders: &[PathBuf]) -> Vec<Clash> {
    let clash_with = |wheel: CudaLibrary| {
        let name = wheel.path.file_name().unwrap_or_default();
        let path = folders.iter().map(|folder| folder.join(name)).find(|path| path.exists())?;
        let on_path = CudaLibrary::identify(&path)?;
        let is_same_file = on_path.path.canonicalize().ok() == wheel.path.canonicalize().ok();
        let is_same_version =
            on_path.version.parts().len() >= 3 && !on_path.is_older_than(&wheel) && !wheel.is_older_than(&on_path);
        (!is_same_file && !is_same_version).then_some(Clash { wheel, on_path })
    };
    wheel_libraries(site).into_iter().filter_map(clash_with).sorted_by_key(|clash| !clash.is_downgrade()).collect()
}

pub fn check(process: &Process, site: &Path) -> Vec<Finding> {
    let finding = |clash: &Clash| {
        let Clash { wheel, on_path } = clash;
        let entry = on_path.folder().display();
        let message =
            format!("{on_path} is loaded in place of the wheel's {wheel}, because {entry} is on {LIBRARY_PATH}.");
        let fix = format!(
            "Remove {entry} from {LIBRARY_PATH} when you run this Python. The wheels find their own libraries."
        );
        Finding::error("wheel-clash", on_path.path.display(), message, fix).error_if(clash.is_downgrade())
    };
    find_clashes(site, &process.path_list(LIBRARY_PATH)).iter().map(finding).collect()
}

/// Warnings about the wheels in the active Python environment that `lib` would override, if it went on the library
/// path.
pub fn wheel_clash_warnings(process: &Process, lib: &Path) -> Vec<String> {
    let warning = |Clash { wheel, on_path }| {
        format!(
            "{on_path} will be loaded in place of the active Python environment's {wheel}. Run packages such as torch without cudapin, or install the CUDA release that they use."
        )
    };
    active_site_packages(process)
        .into_iter()
        .filter_map(|site| find_clashes(&site, &[lib.to_owned()]).into_iter().next())
        .map(warning)
        .collect()
}
