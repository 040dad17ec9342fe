//! The environment of a toolkit that something else installed, whose folders can be anywhere.

use std::path::PathBuf;

use super::headers::headers_of;
use super::{HEADER_PATH, SearchPath, ShellEnvironment};
use crate::error::Result;
use crate::model::{Capability, Component};
use crate::toolkit::Toolkit;

impl ShellEnvironment {
    /// `gpus` are those that builds should compile for, lowest first.
    pub fn of_toolkit(toolkit: &Toolkit, gpus: &[Capability]) -> Result<Self> {
        toolkit.check_hides_no_driver()?;
        let layout = &toolkit.layout;
        super::check_searchable(&layout.home)?;
        let libraries = layout.search_folders();
        let mut environment = Self::of_root(&layout.home, libraries.clone())?;
        environment.rpath.clone_from(&libraries);
        if let Some(series) = toolkit.release.series() {
            environment.add_release_variables(series, gpus);
        }
        if let Some(nvcc) = &layout.nvcc {
            environment.set("CUDACXX", nvcc);
            environment.set("NVCC", nvcc);
        }
        let headers = layout.header_folders();
        if !headers.is_empty() {
            environment.set("CUDAToolkit_ROOT", &layout.home);
        }
        if layout.is_system_wide() {
            return Ok(environment);
        }

        if layout.has_programs() {
            environment.put_first("PATH", vec![layout.home.join("bin")]);
        }
        if !headers.is_empty() {
            let stubs: Vec<PathBuf> =
                libraries.iter().map(|folder| folder.join("stubs")).filter(|stubs| stubs.is_dir()).collect();
            // CMake would write a stubs folder into a program's rpath, unless LIBRARY_PATH has that folder too.
            let for_linker = [libraries, stubs].concat();
            environment.main_headers = headers_of(Component::libraries());
            environment.main_headers.retain(|name| headers.iter().any(|folder| folder.join(name).is_file()));
            environment.put_first(HEADER_PATH, headers);
            // cust takes roots from this, and ignores CUDA_PATH.
            environment.put_first("CUDA_LIBRARY_PATH", vec![layout.home.clone()]);
            environment.put_first("LIBRARY_PATH", for_linker.clone());
            environment.put_first("CMAKE_LIBRARY_PATH", for_linker);
        }
        // The `bin` of a conda environment has the user's other programs, so it stays when another CUDA is loaded.
        let has_other_programs = layout.home.join("conda-meta").is_dir();
        let removable = environment.paths.iter().filter(|path| path.name != "PATH" || !has_other_programs);
        environment.outside_entries =
            removable.flat_map(|path| path.first.iter().map(|entry| (path.name, entry.clone()))).collect();
        Ok(environment)
    }

    fn put_first(&mut self, name: &'static str, first: Vec<PathBuf>) {
        if !first.is_empty() {
            self.paths.push(SearchPath { name, first, last: Vec::new(), replaces: None });
        }
    }
}
