//! Checks a Python environment, on this machine or in an image: its frameworks, and its other packages that use CUDA.

mod clashes;
mod framework;
mod import;
mod packages;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use itertools::Itertools;

pub use clashes::wheel_clash_warnings;

use super::verdict::Subject;
use super::{Inputs, Report};
use crate::activate::LD_LIBRARY_PATH;
use crate::elf::loader::System;
use crate::inspect::wheel_library_folders;
use crate::model::{Arch, Component, Version};
use crate::process::Process;
use crate::python::{BuiltFor, Environment, EnvironmentKind};
use crate::toolkit::CudaLibrary;

/// An environment, with the loader and the variables that its Python would start with.
pub struct Surroundings<'a> {
    inputs: &'a Inputs<'a>,
    system: &'a dyn System,
    process: &'a Process,
    environment: &'a Environment,
    is_image: bool,
    /// For an environment none of whose files shows one.
    default_arch: Arch,
    /// The libraries of NVIDIA's wheels.
    wheels: Vec<PathBuf>,
    /// The names of the CUDA libraries that exist in the places where a framework may look.
    library_names: BTreeSet<String>,
}

pub fn wheel_libraries(environment: &Environment) -> Vec<PathBuf> {
    let files = &*environment.file_system;
    let folders = environment.site_packages.iter().flat_map(|site| wheel_library_folders(files, site));
    let libraries_in = |folder: PathBuf| {
        let names = files.names_in(&folder).into_iter();
        names.filter(|name| name.to_str().and_then(Component::of_library).is_some()).map(move |name| folder.join(name))
    };
    folders.flat_map(libraries_in).collect()
}

impl<'a> Surroundings<'a> {
    pub fn on_host(inputs: &'a Inputs<'a>, system: &'a dyn System, environment: &'a Environment) -> Self {
        Self::new(inputs, system, inputs.process, environment, None)
    }

    /// `image_arch` is `None` for an environment on this machine.
    pub fn new(
        inputs: &'a Inputs<'a>,
        system: &'a dyn System,
        process: &'a Process,
        environment: &'a Environment,
        image_arch: Option<Arch>,
    ) -> Self {
        let wheels = wheel_libraries(environment);
        let prefix = inputs.installed.filter(|_| image_arch.is_none()).map(|installed| installed.folder.join("lib"));
        let folders =
            process.path_list(LD_LIBRARY_PATH).into_iter().chain([environment.root.join("lib")]).chain(prefix);
        let in_folders = folders.flat_map(|folder| system.files().names_in(&folder));
        let in_wheels = wheels.iter().filter_map(|wheel| Some(wheel.file_name()?.to_owned()));
        let names = in_folders.chain(in_wheels).filter_map(|name| name.into_string().ok());
        let names = names.chain(system.cache().iter().map(|(name, _)| name.clone()));
        Self {
            inputs,
            system,
            process,
            environment,
            is_image: image_arch.is_some(),
            default_arch: image_arch.unwrap_or(Arch::HOST),
            library_names: names.filter(|name| Component::of_library(name).is_some()).collect(),
            wheels,
        }
    }

    fn wheel_named(&self, name: &str) -> Option<&Path> {
        self.wheels.iter().find(|wheel| wheel.ends_with(name)).map(PathBuf::as_path)
    }

    /// Reports what is wrong on any machine, and returns what is to be judged against each.
    pub fn check(&self, report: &mut Report) -> Vec<Subject> {
        let environment = self.environment;
        let (builds, cuda_builds) = (environment.builds(), environment.cuda_builds());
        let facts = environment.own_cuda().facts;
        let cuda_of_environment = facts.release();
        let (mut subjects, imports): (Vec<_>, Vec<_>) = cuda_builds
            .iter()
            .map(|build| self.check_framework(build, build.cuda().or(cuda_of_environment.as_ref()), report))
            .unzip();
        let cpu_builds = builds.iter().filter(|build| build.built_for == BuiltFor::Cpu);
        subjects.extend(cpu_builds.map(|build| self.check_cpu_build(build, report)));
        subjects.extend(self.check_packages(&builds, &imports, report));
        if imports.is_empty() {
            report.findings.extend(clashes::check(self, &self.rivals_of_wheels()));
            subjects.extend(self.runtimes());
        }
        if let Err(error) = environment.check_records_were_read() {
            self.inputs.process.reporter.warn(format_args!("{error}, so the findings may be wrong."));
        }
        // Most images have a system's Python, which is worth a line only if it uses CUDA.
        let is_users_own = matches!(environment.kind, EnvironmentKind::Venv | EnvironmentKind::Conda);
        if !subjects.is_empty() || !self.is_image || is_users_own {
            let supplied = facts.supplies.iter().filter(|(component, _)| component.definition().essential);
            let version = |version: &Option<Version>| version.iter().map(|version| format!(" {version}")).join("");
            let main = supplied.map(|(component, it)| format!("{component}{}", version(it))).collect_vec();
            report.lines.push(self.describe(&main, facts.supplies.len()));
        }
        subjects
    }

    /// With no framework, the environment's own cudart is what it says about its CUDA.
    fn runtimes(&self) -> Vec<Subject> {
        let supplied = self.environment.supplied().into_iter().filter(|found| found.component == Component::CUDART);
        let runtimes =
            supplied.filter_map(|found| CudaLibrary::identify_in(self.system.files(), found.libraries.first()?));
        let runtimes = runtimes.collect_vec();
        let subject = |cudart: &CudaLibrary| Subject {
            name: format!("cudart {}", cudart.version),
            at: cudart.path.display().to_string(),
            libraries: vec![cudart.clone()],
            is_optional: runtimes.len() > 1,
            fix: "Install NVIDIA's packages for a release that `cudapin list` shows as fitting those targets."
                .to_owned(),
            ..Subject::default()
        };
        runtimes.iter().map(subject).collect()
    }

    fn describe(&self, main_components: &[String], count: usize) -> String {
        let Environment { root, kind, .. } = self.environment;
        let kind = match kind {
            EnvironmentKind::Venv => "a venv",
            EnvironmentKind::Conda => "a conda environment",
            EnvironmentKind::Installation => "an installation",
            EnvironmentKind::Folder => "a folder of packages",
        };
        let python = self.environment.python().map(|python| format!(" of Python {python}")).unwrap_or_default();
        let cuda = match (main_components, count - main_components.len()) {
            ([], 0) => "no CUDA of its own".to_owned(),
            ([], others) => format!("{} of CUDA", crate::util::text::count(others, "component")),
            (main, 0) => main.join(", "),
            (main, others) => format!("{} and {others} more of CUDA's components", main.join(", ")),
        };
        let shown = if self.is_image { root.display().to_string() } else { self.process.show(root) };
        format!("Environment: {shown} is {kind}{python}, with {cuda}")
    }
}
