//! The parts of CUDA that an environment has, from NVIDIA's wheels or from conda.

use std::path::PathBuf;

use itertools::Itertools;

use super::{Environment, Installed, Origin};
use crate::disk::FileSystem;
use crate::model::{Arch, Component, Kind, Source, Version, split_wheel_project};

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
    /// A component is listed twice if two packages have it, such as wheels for two CUDA majors.
    pub fn supplied(&self) -> Vec<Supplied> {
        let candidates = self.packages.iter().filter(|package| may_hold_cuda(&package.name));
        candidates.flat_map(|package| supplied_by(&*self.file_system, package)).collect()
    }
}

/// Saves reading the record of every package. Bundles and renamed packages are found by their files.
fn may_hold_cuda(name: &str) -> bool {
    ["cu", "nv", "libcu", "libnv", "libnpp", "nccl", "libnccl"].iter().any(|start| name.starts_with(start))
}

fn supplied_by(file_system: &dyn FileSystem, package: &Installed) -> Vec<Supplied> {
    let Some(version) = package.release() else { return Vec::new() };
    let files = package.files();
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
            None => is_named_for(package, component, &version),
        };
        is_held.then(|| Supplied { component, version: version.clone(), package: package.clone(), libraries })
    };
    Component::all()
        .filter(|component| matches!(component.kind(), Kind::Release | Kind::AddOn))
        .filter_map(supplies)
        .collect()
}

/// For a component with no library, whose packages are numbered like their CUDA release.
fn is_named_for(package: &Installed, component: Component, version: &Version) -> bool {
    let (source, name) = match package.origin {
        Origin::Wheel { .. } => (Source::Wheels, split_wheel_project(&package.name).0),
        Origin::Conda { .. } => (Source::CondaForge, package.name.as_str()),
    };
    let names = component.archive_names(source).iter().filter(|archive| archive.applies_to(version.as_release()));
    names.cartesian_product(Arch::ALL).any(|(archive, arch)| super::normalised_name(&archive.for_arch(*arch)) == name)
}
