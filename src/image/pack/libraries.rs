//! Finding the shared libraries that packed files load on this machine, and bringing them along.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

use itertools::Itertools;

use super::tree::{Tree, file_name, replace_data, unreadable};
use crate::catalog::is_nvidia_name;
use crate::disk::FileSystem;
use crate::elf::loader::{Found, Loader, Route, System};
use crate::elf::{self, Needs};
use crate::error::{Error, Result};
use crate::host::HostSystem;
use crate::image::cached_system::Cached;
use crate::image::data::Data;
use crate::image::files::{Files, Layer, Node};
use crate::model::{Component, Sha256, Version, is_driver_library, is_name_of};
use crate::process::Process;

/// These work only with the loader that they were built with, so they always come from the base.
const GLIBC_LIBRARIES: [&str; 14] = [
    "ld-linux*",
    "libBrokenLocale",
    "libanl",
    "libc",
    "libc_malloc_debug",
    "libdl",
    "libm",
    "libmvec",
    "libnss_*",
    "libpthread",
    "libresolv",
    "librt",
    "libthread_db",
    "libutil",
];

pub fn is_glibc_library(name: &str) -> bool {
    // libnsl.so.2 and later are a separate project.
    name == "libnsl.so.1" || GLIBC_LIBRARIES.iter().any(|library| is_name_of(library, name))
}

/// A library from this machine, or a symlink to one that a packed environment holds.
pub struct BroughtLibrary {
    /// In the image. Its file name is the one that the loader is asked for.
    pub path: PathBuf,
    /// On this machine, with no symlinks.
    pub source: PathBuf,
    pub glibc: Option<Version>,
}

/// This machine's loader, except that it never finds glibc, the driver, or a CUDA library outside `own_folders`. The image
/// gets those from its base, the host and the lock.
pub struct PackableFiles {
    host: HostSystem,
    /// They have no symlinks.
    own_folders: HashSet<PathBuf>,
}

impl PackableFiles {
    pub fn new(process: &Process, own_folders: HashSet<PathBuf>) -> Cached<Self> {
        Cached::new(Self { host: HostSystem::new(process), own_folders })
    }

    fn is_own(&self, path: &Path) -> bool {
        self.own_folders.contains(&self.real_path(path.parent().unwrap_or(path)))
    }
}

impl System for PackableFiles {
    fn needs(&self, path: &Path) -> Option<Needs> {
        let name = file_name(path);
        let is_supplied_otherwise = is_glibc_library(&name)
            || is_driver_library(&name)
            || Component::of_library(&name).is_some() && !self.is_own(path);
        if is_supplied_otherwise { None } else { self.host.needs(path) }
    }

    fn files(&self) -> &dyn FileSystem {
        self.host.files()
    }

    fn cache(&self) -> &[(String, PathBuf)] {
        self.host.cache()
    }

    fn default_folders(&self) -> &[PathBuf] {
        self.host.default_folders()
    }

    fn library_path(&self) -> &str {
        self.host.library_path()
    }
}

/// The file that satisfies each dependency of the loaded object at `index`, with the name that it's asked for by.
pub fn dependencies<'a>(loader: &'a Loader<'_>, index: usize) -> impl Iterator<Item = (&'a str, Option<Found>)> {
    let names = loader.objects[index].found.iter().flat_map(|found| &found.needs.libraries);
    names.map(move |name| {
        let mut loaded = loader.objects.iter().filter_map(|object| {
            object.found.as_ref().filter(|found| object.name == *name || found.needs.soname.as_ref() == Some(name))
        });
        // The loader lists a file once, even if it's asked for under two names.
        (name.as_str(), loaded.next().cloned().or_else(|| loader.candidates(name, index).next()))
    })
}

/// One folder of libraries in the image.
pub struct LibraryFolder<'a> {
    pub path: &'a Path,
    pub libraries: &'a mut Vec<BroughtLibrary>,
    pub fixed_paths: &'a mut BTreeMap<PathBuf, PathBuf>,
    /// Whether two different files of one name are an error. Within one environment they aren't: as in a process, the
    /// first is used.
    pub refuses_clashes: bool,
}

impl LibraryFolder<'_> {
    /// Brings each library that `loader` found, unless the packed files already lead to it.
    pub fn bring(&mut self, tree: &mut Tree<'_>, loader: &Loader<'_>) -> Result<()> {
        for (index, object) in loader.objects.iter().enumerate() {
            let Some(dependent) = &object.found else { continue };
            for (name, found) in dependencies(loader, index) {
                let Some(found) = found else { continue };
                let packed = tree.place_of(&found.path).cloned();
                let is_by_rpath = matches!(found.route, Route::Rpath(_) | Route::Runpath(_) | Route::Named);
                if packed.is_some() && is_by_rpath && !name.starts_with('/') && tree.place_of(&dependent.path).is_some()
                {
                    continue;
                }
                let path = self.path.join(file_name(Path::new(name)).as_ref());
                if name.starts_with('/') {
                    self.fixed_paths.insert(name.into(), path.clone());
                }
                self.add(tree, path, &found, packed)?;
            }
        }
        Ok(())
    }

    /// `packed` is where the library is in the image, if it's there already.
    pub fn add(&mut self, tree: &mut Tree<'_>, path: PathBuf, found: &Found, packed: Option<PathBuf>) -> Result<()> {
        let earlier = self.libraries.iter().find(|library| library.path == path);
        if earlier.is_some() && !self.refuses_clashes {
            return Ok(());
        }
        let source = found.path.canonicalize().map_err(unreadable)?;
        if let Some(earlier) = earlier {
            return check_same(&earlier.source, &source);
        }
        let under_other_name = self.libraries.iter().find(|it| it.source == source && it.path.starts_with(self.path));
        match packed.or_else(|| under_other_name.map(|library| library.path.clone())) {
            Some(copy) => tree.link(&path, &copy)?,
            None => {
                tree.files.put(&path, Node::file(Data::of_file(&source).map_err(unreadable)?, true, Layer::App))?;
                // Its own search path leads to this machine's folders, and a RUNPATH would also turn off the program's.
                let search_path = found.needs.runpath.as_ref().or(found.needs.rpath.as_ref());
                if search_path.is_some_and(|entries| entries != "$ORIGIN") {
                    // If that fails, the check of the finished image says whether it matters.
                    let _ = set_rpath(tree.files, &path, vec!["$ORIGIN".to_owned()])?;
                }
            }
        }
        self.libraries.push(BroughtLibrary { path, source, glibc: found.needs.glibc.clone() });
        Ok(())
    }
}

fn check_same(first: &Path, second: &Path) -> Result<()> {
    let hash = |path| Sha256::of_file(path).map_err(unreadable);
    if first == second || hash(first)? == hash(second)? {
        return Ok(());
    }
    Err(Error::invalid_input(format!("it loads {}, and another program loads {}", second.display(), first.display()))
        .hint("Packed programs share one folder of libraries. Link both to the same one, or pack them separately."))
}

/// Gives a file in the image this `DT_RPATH`. The inner error says why that file can't have one.
pub fn set_rpath(files: &mut Files, path: &Path, entries: Vec<String>) -> Result<Result<(), &'static str>> {
    let Some(data) = files.data(path) else { return Ok(Err("it isn't a file")) };
    if is_nvidia_name(&file_name(path)) {
        return Ok(Err("it is NVIDIA's, and their licence doesn't allow changes"));
    }
    let entries = entries.into_iter().unique().map(String::into_bytes).collect();
    match elf::set_rpath(data.open().map_err(unreadable)?, |_| entries) {
        Ok(patches) => {
            let patched = data.clone().patched(patches);
            replace_data(files, path, patched).map(Ok)
        }
        Err(reason) => Ok(Err(reason)),
    }
}

/// A program from Nix, or from a site's own software stack, names a loader that the image doesn't have.
pub fn use_standard_loader(files: &mut Files, path: &Path) -> Result<()> {
    let Some(data) = files.data(path) else { return Ok(()) };
    let Some(patch) = elf::use_standard_loader(data.open().map_err(unreadable)?) else { return Ok(()) };
    let patched = data.clone().patched(vec![patch]);
    replace_data(files, path, patched)
}
