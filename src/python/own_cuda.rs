//! The CUDA that an installed environment's frameworks use: its facts for the lock, and its folders for search paths.

use std::path::{Path, PathBuf};

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::requirement::is_wheel_for;
use super::{Build, BuiltFor, Environment, Facts, FrameworkFacts, Installed, Origin, Supplied};
use crate::disk::FileSystem;
use crate::model::{Component, Numbering, Version};
use crate::util::text;

#[derive(Default)]
pub struct OwnCuda {
    pub facts: Facts,
    pub folders: CudaFolders,
}

/// Where the supplied libraries and their headers are, with symlinks resolved.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct CudaFolders {
    pub libraries: Vec<PathBuf>,
    pub headers: Vec<PathBuf>,
    /// conda's `lib`, if it has some of the libraries and no framework needs it on the library path. It also holds libraries
    /// such as OpenSSL, which may break the system's programs.
    pub conda_lib: Option<PathBuf>,
}

impl Environment {
    pub fn own_cuda(&self) -> OwnCuda {
        let builds = self.cuda_builds();
        let frameworks = builds.iter().map(|build| self.framework_facts(build)).collect();
        let mut own = OwnCuda { facts: Facts { frameworks, ..Facts::default() }, ..OwnCuda::default() };
        let all = self.supplied();
        let cudart = all.iter().find(|found| found.component == Component::CUDART);
        let major = own.facts.release().as_ref().or(cudart.map(|found| &found.version)).map(Version::major);
        // Changing a framework's build often leaves the other major's wheels behind.
        let usable = all.iter().filter(|found| major.is_none_or(|major| self.is_for(&found.package, major)));
        for found in usable.unique_by(|found| found.component) {
            own.add(&*self.file_system, found.component, version_of(found, &all), &found.libraries);
        }
        self.add_bundled(&builds, &mut own);
        own.facts.cuda = self.conda_cuda().filter(|_| !builds.is_empty());
        // conda's own builds search its `lib` by themselves.
        if builds.iter().all(|build| self.is_from_conda(build)) {
            let lib = self.file_system.real_path(&self.root.join("lib"));
            own.folders.conda_lib = own.folders.libraries.extract_if(.., |folder| *folder == lib).next();
        }
        own
    }

    /// The frameworks that use CUDA, or may.
    pub fn cuda_builds(&self) -> Vec<Build> {
        let builds = self.builds().into_iter().filter(|build| build.built_for != BuiltFor::Cpu);
        let (incidental, others): (Vec<_>, Vec<_>) = builds.partition(Build::is_incidental);
        if others.is_empty() { incidental } else { others }
    }

    pub fn framework_facts(&self, build: &Build) -> FrameworkFacts {
        let further = &build.framework.needs.requirements_from;
        let plug_ins = self.packages.iter().filter(|it| further.iter().any(|pattern| text::matches(pattern, &it.name)));
        let wheels = [&build.package].into_iter().chain(plug_ins).filter(|_| !self.is_from_conda(build));
        FrameworkFacts {
            framework: build.framework,
            version: Some(build.package.version.clone()),
            cuda: build.cuda().cloned(),
            requirements: wheels.flat_map(Installed::requirements).collect(),
        }
    }

    /// conda's builds have a wheel's metadata too.
    fn is_from_conda(&self, build: &Build) -> bool {
        self.packages
            .iter()
            .any(|it| matches!(it.origin, Origin::Conda { .. }) && build.framework.has_package(&it.name))
    }

    fn conda_cuda(&self) -> Option<Version> {
        self.package("cuda-version").or_else(|| self.package("cudatoolkit"))?.release()
    }

    fn is_for(&self, package: &Installed, major: u32) -> bool {
        match package.origin {
            Origin::Wheel { .. } => is_wheel_for(&package.name, major),
            Origin::Conda { .. } => self.conda_cuda().is_none_or(|cuda| cuda.major() == major),
        }
    }

    fn add_bundled(&self, builds: &[Build], own: &mut OwnCuda) {
        for folder in builds.iter().filter_map(|build| self.site_file(build.framework.needs.bundled_in.as_ref()?)) {
            for name in self.file_system.names_in(&folder) {
                let component = Component::of_library(&name.to_string_lossy());
                if let Some(component) = component.filter(|it| !own.facts.supplies.contains_key(it)) {
                    own.add(&*self.file_system, component, None, &[folder.join(name)]);
                }
            }
        }
    }
}

impl OwnCuda {
    fn add(&mut self, files: &dyn FileSystem, component: Component, version: Option<Version>, libraries: &[PathBuf]) {
        self.facts.supplies.insert(component, version);
        // conda has a toolkit library in `lib` and under `targets`. The second folder holds nothing but CUDA.
        let in_targets =
            libraries.iter().find(|file| file.ancestors().nth(3).is_some_and(|it| it.ends_with("targets")));
        let Some(folder) = in_targets.or(libraries.first()).and_then(|file| file.parent()) else { return };
        let folder = files.real_path(folder);
        let headers = folder.with_file_name("include");
        if has_headers_of(files, component, &headers) {
            push_new(&mut self.folders.headers, headers);
        } else {
            self.facts.without_headers.insert(component);
        }
        push_new(&mut self.folders.libraries, folder);
    }
}

fn push_new(folders: &mut Vec<PathBuf>, folder: PathBuf) {
    if !folders.contains(&folder) {
        folders.push(folder);
    }
}

fn has_headers_of(files: &dyn FileSystem, component: Component, folder: &Path) -> bool {
    // The manifest lists the runtime's headers under `headers`.
    let is_its_header = |name: &str| match Component::of_header(name) {
        Some(owner) if owner == Component::HEADERS => name.starts_with(component.symbol_prefix()),
        owner => owner == Some(component),
    };
    files.names_in(folder).iter().filter_map(|name| name.to_str()).any(is_its_header)
}

/// A bundle such as conda's `cudatoolkit` has the release's number, which only some of its libraries share.
fn version_of(found: &Supplied, all: &[Supplied]) -> Option<Version> {
    let in_package = all.iter().filter(|other| other.package.name == found.package.name && !other.libraries.is_empty());
    let is_bundle = in_package.map(|other| other.component).unique().count() > 1;
    (!is_bundle || found.component.definition().numbering == Numbering::CudaMajorMinor).then(|| found.version.clone())
}
