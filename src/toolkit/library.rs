//! Identifying a CUDA library's version and release without loading it: from its file name, or from the metadata of the
//! prefix or wheel that holds it.

use std::collections::BTreeSet;
use std::fmt;
use std::path::{Path, PathBuf};

use crate::catalog::Catalog;
use crate::disk::{FileSystem, Local};
use crate::model::{Component, CudaVersion, Kind, Numbering, Source, Version, split_library, split_wheel_project};
use crate::prefix::Manifest;

const MAX_RECORD_BYTES: u64 = 16 << 20;

#[derive(Clone)]
pub struct CudaLibrary {
    pub path: PathBuf,
    pub component: Component,
    /// May be only the major version.
    pub version: Version,
}

impl fmt::Display for CudaLibrary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.path.display(), self.version)
    }
}

impl CudaLibrary {
    /// `None` if the file belongs to no component, or its version can't be found.
    pub fn identify(path: &Path) -> Option<Self> {
        Self::identify_in(&Local, path)
    }

    pub fn identify_in(files: &dyn FileSystem, path: &Path) -> Option<Self> {
        let component = Component::of_library(path.file_name()?.to_str()?)?;
        let real = files.real_path(path);
        let version_in_name =
            real.file_name().and_then(|name| split_library(name.to_str()?)?.1.parse::<Version>().ok());
        let full = version_in_name.clone().filter(|version| version.parts().len() >= 3);
        let version = full
            .or_else(|| version_in_prefix(files, &real, component))
            .or_else(|| version_in_wheel(files, &real, component))
            .or(version_in_name)?;
        Some(Self { path: path.to_owned(), component, version })
    }

    pub fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(&self.path)
    }

    /// Compares only the parts that both versions have.
    pub fn is_older_than(&self, other: &Self) -> bool {
        self.version.is_known_below(&other.version)
    }

    /// The CUDA releases that ship this version of the library. Empty if unknown.
    pub fn possible_series(&self, catalog: &Catalog) -> BTreeSet<CudaVersion> {
        match *self.version.parts() {
            [major, minor, _, ..] if self.component.definition().numbering == Numbering::CudaMajorMinor => {
                [CudaVersion { major, minor }].into()
            }
            [_, _, _, ..] if self.component.kind() == Kind::Release => {
                let is_this_version = |package: &crate::model::Package| {
                    package.component == self.component && package.version.as_release() == self.version.as_release()
                };
                catalog
                    .releases()
                    .iter()
                    .filter(|release| release.packages.iter().any(is_this_version))
                    .map(|release| release.cuda.series)
                    .collect()
            }
            _ => BTreeSet::new(),
        }
    }
}

fn version_in_prefix(files: &dyn FileSystem, file: &Path, component: Component) -> Option<Version> {
    let manifest = Manifest::read_in(files, file.parent()?.parent()?)?;
    manifest.package_set.packages.into_iter().find(|package| package.holds(component)).map(|package| package.version)
}

/// For `site-packages/nvidia/cublas/lib/libcublas.so.12`, reads the version from the name of
/// `site-packages/nvidia_cublas_cu12-12.4.5.8.dist-info`.
fn version_in_wheel(files: &dyn FileSystem, file: &Path, component: Component) -> Option<Version> {
    // The file is in `lib`, inside the wheel's folder.
    let (site, relative_path) = component.wheel_folders().into_iter().find_map(|folder| {
        let site = file.ancestors().nth(folder.split('/').count() + 2)?;
        let relative_path = file.strip_prefix(site).ok()?.to_str()?;
        glob::Pattern::new(&format!("{folder}/*")).ok()?.matches(relative_path).then_some((site, relative_path))
    })?;
    files.names_in(site).iter().find_map(|name| {
        let (project, version) = name.to_str()?.strip_suffix(".dist-info")?.split_once('-')?;
        let project = project.replace('_', "-");
        component.archive_names(Source::Wheels).iter().find(|wheel| wheel.name == split_wheel_project(&project).0)?;
        // Wheels for two CUDA majors can share a folder, so check which one installed this file.
        let owns_file = files
            .text(&site.join(name).join("RECORD"), MAX_RECORD_BYTES)
            .is_none_or(|record| record.contains(relative_path));
        if !owns_file {
            return None;
        }
        version.split(".post").next()?.parse().ok()
    })
}
