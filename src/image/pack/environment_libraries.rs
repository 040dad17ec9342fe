//! The libraries that an environment's programs and modules load from this machine, and the rpaths that lead to them.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use itertools::Itertools;

use super::PACK;
use super::environment::Packer;
use super::libraries::{self, LibraryFolder, PackableFiles, dependencies};
use super::tree::file_name;
use crate::disk;
use crate::elf::loader::{Loader, Route, System};
use crate::error::Result;
use crate::model::{Arch, Version};

impl Packer<'_> {
    /// Returns the environment's programs and libraries, and the newest glibc that they or their dependencies need.
    pub(super) fn bring_libraries(
        &mut self,
        folder: &mut LibraryFolder<'_>,
        interpreter: Option<&Path>,
        arch: Arch,
    ) -> Result<(Vec<PathBuf>, Option<Version>)> {
        let own_folders = self.tree.copied.iter().filter_map(|(from, _)| from.parent()).dedup();
        let system = PackableFiles::new(self.process, own_folders.map(Path::to_owned).collect());
        let may_be_binary = |(from, to): &&(PathBuf, PathBuf)| {
            let is_executable = self.tree.files.get(to).is_some_and(|node| node.mode & 0o100 != 0);
            // A compiler's sysroot and NVIDIA's stubs are for linking, and are never loaded.
            let is_for_linking = to.iter().any(|name| name == "sysroot" || name == "stubs");
            (is_executable || file_name(from).contains(".so")) && !is_for_linking && from.to_str().is_some()
        };
        let is_binary = |(from, _): &&(PathBuf, PathBuf)| system.needs(from).is_some_and(|it| it.arch == Some(arch));
        // The interpreter goes first, because its choice of a library holds for everything that it loads.
        let binaries = self.tree.copied.iter().filter(may_be_binary).filter(is_binary).cloned();
        let binaries = binaries.sorted_by_key(|(from, _)| Some(from.as_path()) != interpreter).collect_vec();

        let mut glibc = None;
        let mut rpaths = Vec::new();
        for (from, to) in &binaries {
            let Some((loader, index)) = super::verify::load(&system, from, interpreter) else { continue };
            folder.bring(&mut self.tree, &loader)?;
            glibc = glibc.max(loader.loaded().filter_map(|found| found.needs.glibc.clone()).max());
            rpaths.push((to, self.new_rpath(&loader, index, to), Some(from.as_path()) == interpreter));
        }
        let has_libraries = self.tree.files.get(folder.path).is_some();
        for (path, (mut entries, is_changed), is_interpreter) in rpaths {
            // An interpreter's RPATH also serves the modules that it loads, so that they prefer these libraries to the base's.
            if is_changed || is_interpreter && has_libraries {
                entries.push(from_origin(path, folder.path));
                // If that fails, the check of the finished image says whether it matters.
                let _ = libraries::set_rpath(self.tree.files, path, entries)?;
            }
            if is_interpreter || path.parent().is_some_and(|folder| folder.ends_with("bin")) {
                libraries::use_standard_loader(self.tree.files, path)?;
            }
        }
        Ok((binaries.iter().map(|(_, to)| to.clone()).collect(), glibc))
    }

    /// A file's search path without this machine's folders, and whether it must change for the file to load.
    fn new_rpath(&self, loader: &Loader<'_>, index: usize, path: &Path) -> (Vec<String>, bool) {
        let Some(found) = &loader.objects[index].found else { return (Vec::new(), false) };
        let old = found.needs.runpath.as_deref().or(found.needs.rpath.as_deref()).unwrap_or_default();
        let mut entries = Vec::new();
        let mut folders_left = BTreeSet::new();
        for entry in old.split(':').filter(|entry| !entry.is_empty()) {
            let moved = PathBuf::from(String::from_utf8_lossy(&self.moves.in_text(entry.as_bytes())).as_ref());
            let copy = || self.tree.place_of(Path::new(entry)).or((moved != Path::new(entry)).then_some(&moved));
            if !entry.starts_with('/') {
                entries.push(entry.to_owned());
            } else {
                entries.extend(copy().map(|copy| from_origin(path, copy)));
                folders_left.insert(Path::new(entry));
            }
        }
        // Many wheels name the folders that they were built in, which matters only if something is found there.
        let is_found_in_left_folder = dependencies(loader, index).filter_map(|(_, found)| found).any(|library| {
            matches!(library.route, Route::Rpath(_) | Route::Runpath(_))
                && library.path.parent().is_some_and(|folder| folders_left.contains(folder))
        });
        // A RUNPATH would keep the interpreter's RPATH from applying.
        let names_packed_folder = found.needs.runpath.is_some()
            && folders_left
                .iter()
                .any(|folder| self.moves.in_text(folder.as_os_str().as_encoded_bytes()).starts_with(PACK.as_bytes()));
        (entries, is_found_in_left_folder || names_packed_folder)
    }
}

/// The rpath entry that leads from `file` to `folder`.
fn from_origin(file: &Path, folder: &Path) -> String {
    format!("$ORIGIN/{}", disk::relative(file.parent().unwrap_or(file), folder).display())
}
