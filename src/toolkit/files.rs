//! Finding a library's files in a folder.

use std::path::{Path, PathBuf};

use itertools::Itertools;

use crate::disk;
use crate::model::{Component, Version, is_name_of, split_library};

/// The files in `folder` of every component's main library.
pub(super) fn cuda_files(folder: &Path) -> Vec<PathBuf> {
    let is_main =
        |name: &str| Component::libraries().flat_map(Component::main_library_names).any(|it| is_name_of(it, name));
    files_named(folder, is_main)
}

/// The files of `library` in `folder`, with or without a version in their names.
pub fn files_of(library: &str, folder: &Path) -> Vec<PathBuf> {
    files_named(folder, |name| is_name_of(library, name))
}

fn files_named(folder: &Path, is_wanted: impl Fn(&str) -> bool) -> Vec<PathBuf> {
    let names = disk::names_in(folder).into_iter().filter(|name| name.to_str().is_some_and(&is_wanted));
    names.map(|name| folder.join(name)).filter(|path| path.is_file()).collect()
}

/// The component's main library: the unversioned file that a program would link to, or else the newest version.
pub fn main_file(component: Component, folders: &[PathBuf]) -> Option<PathBuf> {
    let places = folders.iter().cartesian_product(component.main_library_names());
    let files = places.map(|(folder, library)| files_of(library, folder)).find(|files| !files.is_empty())?;
    let version = |path: &&PathBuf| split_library(path.file_name()?.to_str()?)?.1.parse::<Version>().ok();
    let unversioned = files.iter().find(|path| path.extension().is_some_and(|extension| extension == "so"));
    unversioned.or_else(|| files.iter().max_by_key(version)).cloned()
}

#[test]
fn the_main_file_is_the_unversioned_one_or_else_the_newest() {
    let folder = tempfile::tempdir().unwrap();
    for (added, chosen) in [("9.2", "9.2"), ("12.9.79", "12.9.79"), ("12.10.3", "12.10.3"), ("8", "12.10.3"), ("", "")]
    {
        let file = |version: &str| folder.path().join(format!("libcudart.so.{version}").trim_end_matches('.'));
        std::fs::write(file(added), "").unwrap();
        assert_eq!(main_file(Component::CUDART, &[folder.path().to_owned()]), Some(file(chosen)));
    }
}
