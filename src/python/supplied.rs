//! The parts of CUDA that an environment has, from NVIDIA's wheels or from conda.

use std::path::PathBuf;

use itertools::Itertools;

use super::{Environment, Installed, Origin};
use crate::model::{Arch, Component, Kind, Source, Version, is_name_of, split_wheel_project};

/// One component in one installed package.
#[derive(Clone, Debug)]
pub struct Supplied {
    pub component: Component,
    /// The package's version. For a bundle such as conda's `cudatoolkit`, that isn't the library's own.
    pub version: Version,
    pub package: Installed,
    /// The component's shared libraries that are on disk. Empty if it has none, as with headers.
    pub libraries: Vec<PathBuf>,
}

impl Environment {
    /// A component is listed twice if there are two copies, such as wheels for two CUDA majors.
    pub fn supplied(&self) -> Vec<Supplied> {
        let candidates = self.packages.iter().filter(|package| may_hold_cuda(&package.name));
        let mut all: Vec<Supplied> = Vec::new();
        for found in candidates.flat_map(|package| supplied_by(self, package)) {
            // conda splits one copy among packages: the files in one, and symlinks to them in another.
            let is_from_conda = |it: &Supplied| matches!(it.package.origin, Origin::Conda { .. });
            let is_same_copy = |it: &&mut Supplied| {
                (it.component, &it.version) == (found.component, &found.version)
                    && is_from_conda(it)
                    && is_from_conda(&found)
            };
            match all.iter_mut().find(is_same_copy) {
                Some(first) => first.libraries.extend(found.libraries),
                None => all.push(found),
            }
        }
        // A package may have only a component's lesser libraries, as CUPTI's -dev package does.
        all.retain(Supplied::has_main_library);
        all
    }
}

impl Supplied {
    fn has_main_library(&self) -> bool {
        let main = self.component.main_library_names();
        let names = self.libraries.iter().filter_map(|file| file.file_name()?.to_str());
        main.is_empty() || names.cartesian_product(main).any(|(name, library)| is_name_of(library, name))
    }
}

/// Saves reading the record of every package. Bundles and renamed packages are found by their files.
fn may_hold_cuda(name: &str) -> bool {
    ["cu", "nv", "libcu", "libnv", "libnpp", "nccl", "libnccl"].iter().any(|start| name.starts_with(start))
}

fn supplied_by(environment: &Environment, package: &Installed) -> Vec<Supplied> {
    let file_system = &environment.file_system;
    let Some(version) = package.release() else { return Vec::new() };
    let mut files = package.files();
    files.retain(|file| file.file_name().is_some_and(|name| name.to_string_lossy().contains(".so")));
    let supplies = |component: Component| {
        let is_library = |file: &&PathBuf| {
            let is_stub = file.parent().is_some_and(|folder| folder.ends_with("stubs"));
            file.file_name().and_then(|name| name.to_str()).is_some_and(|name| component.has_library(name)) && !is_stub
        };
        // conda's -dev packages hold only the unversioned symlink, which the linker uses.
        let is_for_linker =
            |file: &&PathBuf| file_system.is_symlink(file) && file.extension().is_some_and(|ending| ending == "so");
        let libraries = files
            .iter()
            .filter(is_library)
            .filter(|file| file_system.exists(file) && !is_for_linker(file))
            .cloned()
            .collect_vec();
        let is_held = match component.main_library() {
            Some(_) => !libraries.is_empty(),
            None => is_whole_with(environment, package, component, &version),
        };
        is_held.then(|| Supplied { component, version: version.clone(), package: package.clone(), libraries })
    };
    Component::all()
        .filter(|component| matches!(component.kind(), Kind::Release | Kind::AddOn))
        .filter_map(supplies)
        .collect()
}

/// For a component with no library, whose packages are numbered like their CUDA release: whether `package` is the first of
/// them, and the others are installed too.
fn is_whole_with(environment: &Environment, package: &Installed, component: Component, version: &Version) -> bool {
    let (source, name) = match package.origin {
        Origin::Wheel { .. } => (Source::Wheels, split_wheel_project(&package.name).0),
        Origin::Conda { .. } => (Source::CondaForge, package.name.as_str()),
    };
    Arch::ALL.iter().any(|arch| {
        let archives = component.archives(source, *arch, version.as_release(), version).main;
        let mut names = archives.iter().map(|archive| super::normalised_name(archive));
        names.next().is_some_and(|first| first == name) && names.all(|other| environment.package(&other).is_some())
    })
}
