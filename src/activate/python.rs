//! What the Python environments under `for` change: their own CUDA comes first, and their frameworks' variables say only
//! what is true.

use std::collections::BTreeSet;
use std::path::PathBuf;

use itertools::Itertools;

use super::build::supported_gpus;
use super::{HEADER_PATH, ROOT_VARIABLES, ShellEnvironment, check_searchable, needs_no_quotes};
use crate::catalog::Framework;
use crate::error::Result;
use crate::model::{Capability, Component, PackageSet, PythonRecord, Request};
use crate::python::CudaFolders;

/// The frameworks' variables that are set outright.
pub(super) fn value_variables() -> impl Iterator<Item = &'static str> {
    Framework::all().iter().filter_map(|framework| framework.variables.gpus.as_deref())
}

/// The frameworks' variables that get a flag appended.
pub(super) fn flag_variables() -> impl Iterator<Item = &'static str> {
    Framework::all().iter().filter_map(|framework| Some(framework.variables.root_flag.as_ref()?.variable.as_str()))
}

/// A framework in one of the lock's environments.
struct Locked<'a> {
    framework: &'static Framework,
    environment: &'a PythonRecord,
}

impl Locked<'_> {
    /// Whether the framework should look for the component in the prefix.
    fn takes(&self, component: Component, package_set: &PackageSet) -> bool {
        let is_installed =
            if component == Component::HEADERS { package_set.has_headers() } else { package_set.provides(component) };
        is_installed && !self.framework.needs.is_met_in(self.environment, component)
    }
}

impl ShellEnvironment {
    /// Sets the variables that the request's frameworks need, and takes back those that would mislead them. `gpus` are
    /// those that builds should compile for, lowest first.
    pub fn add_framework_variables(&mut self, request: &Request, package_set: &PackageSet, gpus: &[Capability]) {
        let records = request.python_consumers().map(|(_, environment)| environment);
        let frameworks = records.flat_map(|environment| {
            let known = environment.frameworks.keys().filter_map(|name| Framework::named(name));
            known.map(move |framework| Locked { framework, environment })
        });
        let frameworks = frameworks.collect_vec();

        let misleads = |variable: &str| {
            let readers = frameworks.iter().filter_map(|it| Some((it, it.framework.variables.roots.get(variable)?)));
            let taken = readers.map(|(locked, component)| locked.takes(*component, package_set)).collect_vec();
            package_set.packages.is_empty() || (!taken.is_empty() && !taken.contains(&true))
        };
        self.values.retain(|(name, _)| !(ROOT_VARIABLES.contains(name) && misleads(name)));

        for locked in frameworks.iter().unique_by(|locked| &locked.framework.name) {
            let variables = &locked.framework.variables;
            if let Some(flag) = variables.root_flag.as_ref().filter(|flag| locked.takes(flag.component, package_set)) {
                let root = self.root.to_string_lossy();
                let root = if needs_no_quotes(&root) { root.into_owned() } else { format!("\"{root}\"") };
                self.flags.push((&flag.variable, format!("{}{root}", flag.option)));
            }
            if let Some(variable) = variables.gpus.as_ref().filter(|_| package_set.has(Component::NVCC)) {
                // On a login node the framework has no GPU to detect, so with no target's GPU it gets its own list.
                let own: &BTreeSet<_> = &locked.environment.frameworks[&locked.framework.name].gpus;
                let wanted = if gpus.is_empty() { own.iter().copied().collect() } else { gpus.to_vec() };
                let supported = supported_gpus(package_set.cuda.series, &wanted);
                if !supported.is_empty() {
                    self.set(variable, supported.iter().join(";"));
                }
            }
        }
    }

    /// Puts an environment's own libraries in front of every other copy, and lets builds find them and their headers.
    pub fn add_python_folders(&mut self, folders: &CudaFolders) -> Result<()> {
        let CudaFolders { libraries, headers, .. } = folders;
        for folder in libraries {
            check_searchable(folder).map_err(|error| error.without_hints().hint("Move the Python environment."))?;
        }
        self.library_path().first.splice(..0, libraries.iter().cloned());
        self.rpath.splice(..0, libraries.iter().cloned());
        self.note_entries(super::LD_LIBRARY_PATH, libraries);
        // A build takes the prefix's headers first, because those match its nvcc.
        for (name, folders) in [(HEADER_PATH, headers), ("LIBRARY_PATH", libraries)] {
            if let Some(path) = self.paths.iter_mut().find(|path| path.name == name) {
                path.first.extend(folders.iter().cloned());
                self.note_entries(name, folders);
            }
        }
        Ok(())
    }

    fn note_entries(&mut self, name: &'static str, folders: &[PathBuf]) {
        self.outside_entries.extend(folders.iter().map(|folder| (name, folder.clone())));
    }
}
