//! Libraries on `LD_LIBRARY_PATH` that are loaded in place of a wheel's. That path beats a RUNPATH, which NVIDIA's wheels
//! use, but not an RPATH, which PyTorch does, so this goes by what each framework would really load.

use std::path::{Path, PathBuf};

use itertools::Itertools;

use super::Surroundings;
use crate::activate::LD_LIBRARY_PATH;
use crate::doctor::{Finding, Inputs, loaded};
use crate::host::HostSystem;
use crate::python::{Build, Environment};
use crate::toolkit::CudaLibrary;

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

impl Surroundings<'_> {
    /// The clashes among `libraries`: one for each folder, and a downgrade if it has any.
    fn clashes(&self, libraries: &[CudaLibrary]) -> Vec<Clash> {
        let (files, entries) = (self.system.files(), self.process.path_list(LD_LIBRARY_PATH));
        let clash = |on_path: &CudaLibrary| {
            let wheel = CudaLibrary::identify_in(files, self.wheel_named(on_path.path.file_name()?.to_str()?)?)?;
            let is_same_file = files.real_path(&on_path.path) == files.real_path(&wheel.path);
            let is_same_version =
                on_path.version.parts().len() >= 3 && !on_path.is_older_than(&wheel) && !wheel.is_older_than(on_path);
            (!is_same_file && !is_same_version).then(|| Clash { wheel, on_path: on_path.clone() })
        };
        let on_path = libraries.iter().filter(|library| entries.iter().any(|entry| entry == library.folder()));
        let clashes = on_path.filter_map(clash).sorted_by_key(|clash| !clash.is_downgrade());
        clashes.unique_by(|clash| clash.on_path.folder().to_owned()).collect()
    }

    /// The first file on the library path with each wheel's name. Without a framework, any of them may be loaded.
    pub fn rivals_of_wheels(&self) -> Vec<CudaLibrary> {
        let (files, entries) = (self.system.files(), self.process.path_list(LD_LIBRARY_PATH));
        let rival = |wheel: &PathBuf| {
            let name = wheel.file_name()?;
            let path = entries.iter().map(|entry| entry.join(name)).find(|path| files.exists(path))?;
            CudaLibrary::identify_in(files, &path)
        };
        self.wheels.iter().filter_map(rival).collect()
    }
}

pub fn check(around: &Surroundings<'_>, libraries: &[CudaLibrary]) -> Vec<Finding> {
    let finding = |clash: &Clash| {
        let Clash { wheel, on_path } = clash;
        let entry = on_path.folder().display();
        let message =
            format!("{on_path} is loaded in place of the wheel's {wheel}, because {entry} is on {LD_LIBRARY_PATH}.");
        let is_prefix = around.inputs.prefix.is_some_and(|prefix| on_path.path.starts_with(prefix.path()));
        let fix = if is_prefix && around.inputs.installed.is_some() && !around.is_image {
            let install = around.inputs.advice.add_program(&around.environment.root, "");
            format!("{install}, so that the prefix holds only what the environment lacks.")
        } else {
            format!(
                "Remove {entry} from {LD_LIBRARY_PATH} when you run this Python. The wheels find their own libraries."
            )
        };
        Finding::error("wheel-clash", on_path.path.display(), message, fix).error_if(clash.is_downgrade())
    };
    around.clashes(libraries).iter().map(finding).collect()
}

/// Warnings about the wheels in the active Python environment that `lib` would override, if it went on the library
/// path.
pub fn wheel_clash_warnings(process: &crate::process::Process, lib: &Path) -> Vec<String> {
    let Some(environment) = Environment::active(process) else { return Vec::new() };
    let process = process.with_changes([(LD_LIBRARY_PATH.to_owned(), Some(lib.into()))]);
    // Following the frameworks takes the catalog, and most starts have no two libraries of one name.
    let has_rival = |wheel: &PathBuf| wheel.file_name().is_some_and(|name| lib.join(name).exists());
    if !super::wheel_libraries(&environment).iter().any(has_rival) {
        return Vec::new();
    }
    let (catalog, advice) = (crate::catalog::Catalog::built_in(), crate::project::Advice::default());
    let (inputs, system) = (Inputs::without_project(&process, &catalog, &advice), HostSystem::new(&process));
    let around = Surroundings::on_host(&inputs, &system, &environment);
    let builds = environment.cuda_builds();
    let of_build = |build: &Build| loaded::identified(&around.import(build, build.cuda()).resolved);
    let libraries =
        if builds.is_empty() { around.rivals_of_wheels() } else { builds.iter().flat_map(of_build).collect() };
    let warning = |Clash { wheel, on_path }| {
        format!(
            "{on_path} will be loaded in place of the active Python environment's {wheel}. Run packages such as torch without cudapin, or install with --for and that environment."
        )
    };
    around.clashes(&libraries).into_iter().map(warning).collect()
}
