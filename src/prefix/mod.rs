//! The installed folder. It is always one complete generation or another, because `current` changes by one rename.
//!
//! ```text
//! .cudapin-prefix            marks that cudapin made this folder
//! generations/<id>/          lib/, lib64, licenses/, version.json, manifest.json
//! current -> generations/<id>
//! lib -> current/lib         and so on
//! environments/<name>-<arch>  a prefix of its own for each named environment
//! ```

mod environments;
mod generated;
mod install;
mod launcher;
mod manifest;
mod prune;
mod publish;
mod tree;
mod verify;

use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use generated::SONAME_STUBS;
pub use install::{InstallCost, Installer};
pub use manifest::Manifest;
pub use tree::{Item, Tree};
pub use verify::Finding;

use crate::disk::{self, Lease, Scratch};
use crate::error::{Error, ErrorKind, Result};
use crate::model::PackageSet;
use crate::reporter::Reporter;
use crate::store::{self, CheckDepth};

pub const MARKER: &str = ".cudapin-prefix";
const GENERATIONS: &str = "generations";
const CURRENT: &str = "current";
const LEASE: &str = ".cudapin-lease";
const PYTHON_SURVEYS: &str = ".cudapin-python";
/// Where files that cudapin didn't make go when they are in the way. They are never deleted.
const SET_ASIDE: &str = "set-aside";

#[derive(Clone, Copy, PartialEq)]
pub enum State {
    Absent,
    Empty,
    /// Made by cudapin.
    Ours,
    /// Something that cudapin didn't make, and will never change.
    Foreign,
    /// Permissions hide what it is.
    Unreadable,
}

#[derive(Clone)]
pub struct Prefix {
    path: PathBuf,
    reporter: Arc<dyn Reporter>,
}

/// The generation that `current` points to.
pub struct Installed {
    pub folder: PathBuf,
    pub manifest: Manifest,
}

impl Prefix {
    pub fn new(path: PathBuf, reporter: Arc<dyn Reporter>) -> Self {
        Self { path, reporter }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The file that caches what the lock's Python environments hold.
    pub fn python_surveys(&self) -> PathBuf {
        self.path.join(PYTHON_SURVEYS)
    }

    pub fn state(&self) -> State {
        let purged = |name: &std::ffi::OsString| name == GENERATIONS && disk::walk(&self.path.join(name)).is_empty();
        // List the folder before checking for the marker. A concurrent install writes the marker before any other file,
        // so in this order its files are never mistaken for someone else's.
        let is_empty = std::fs::read_dir(&self.path).map(|entries| {
            entries.flatten().map(|entry| entry.file_name()).all(|name| {
                purged(&name)
                    || name == LEASE
                    || name == PYTHON_SURVEYS
                    || name == "lost+found"
                    || Scratch::is_scratch(&name)
                    || self.is_environments_folder(&name)
            })
        });
        match is_empty {
            // Clusters purge old files from scratch storage. That deletes the marker, and may leave symlinks or
            // folders.
            _ if self.path.join(MARKER).exists() || self.current_id().is_some() => State::Ours,
            Ok(true) if self.path.join(GENERATIONS).is_dir() => State::Ours,
            Ok(true) => State::Empty,
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => State::Absent,
            _ if self.check_reachable().is_err() => State::Unreadable,
            _ => State::Foreign,
        }
    }

    fn check_reachable(&self) -> Result<()> {
        disk::check_reachable(&self.path.join(MARKER)).map_err(|error| self.unreadable(error))
    }

    fn unreadable(&self, error: Error) -> Error {
        error.at(format_args!("can't read the prefix {}", self.path.display()))
    }

    pub fn check_usable(&self) -> Result<()> {
        self.check_reachable()?;
        if self.state() != State::Foreign {
            return self.check_no_symlinks();
        }
        let problem = match std::fs::read_dir(&self.path) {
            Ok(_) => "already holds files that cudapin didn't put there".to_owned(),
            Err(error) => format!("can't be used as a folder: {error}"),
        };
        Err(Error::new(ErrorKind::WouldOverwrite, format!("{} {problem}", self.path.display()))
            .hint("It was left as it is. Choose a new or empty folder with --prefix."))
    }

    /// Fails if a folder that cudapin writes into is a symlink, as it may be in a prefix that came with a repository.
    fn check_no_symlinks(&self) -> Result<()> {
        let mut folders =
            [GENERATIONS, SET_ASIDE].map(|name| self.path.join(name)).into_iter().chain(self.generation_folders());
        folders.try_for_each(|folder| disk::check_no_symlink(&self.path, &folder))
    }

    /// The prefix's path with symlinks followed, even if their target doesn't exist yet or was purged.
    fn real_path(&self) -> PathBuf {
        let follow = |link: &PathBuf| Some(link.parent()?.join(std::fs::read_link(link).ok()?));
        std::iter::successors(Some(self.path.clone()), follow).take(16).last().unwrap_or_default()
    }

    fn parent(&self) -> PathBuf {
        self.real_path().parent().unwrap_or(Path::new("/")).to_owned()
    }

    fn current_id(&self) -> Option<String> {
        let target = std::fs::read_link(self.path.join(CURRENT)).ok()?;
        target.strip_prefix(GENERATIONS).ok()?.to_str().filter(|id| PackageSet::is_id(id)).map(str::to_owned)
    }

    fn generation(&self, id: &str) -> PathBuf {
        self.path.join(GENERATIONS).join(id)
    }

    fn generation_ids(&self) -> Vec<String> {
        let names = disk::names_in(&self.path.join(GENERATIONS)).into_iter();
        names.filter_map(|name| name.into_string().ok()).filter(|id| PackageSet::is_id(id)).collect()
    }

    fn generation_folders(&self) -> Vec<PathBuf> {
        self.generation_ids().iter().map(|id| self.generation(id)).collect()
    }

    pub fn installed(&self) -> Result<Option<Installed>> {
        let Some(id) = self.current_id() else { return self.check_reachable().map(|()| None) };
        let folder = self.generation(&id);
        disk::check_readable(&folder.join(manifest::MANIFEST)).map_err(|error| self.unreadable(error))?;
        Ok(Manifest::read(&folder)?.map(|manifest| Installed { folder, manifest }))
    }

    /// The store keys of the installed packages. Only a newer cudapin can work out the keys for a prefix that it
    /// installed, so for one of those these are the archives' hashes, which the keys start with.
    pub fn store_keys(&self) -> Vec<String> {
        match (self.installed(), self.current_id()) {
            (Ok(Some(installed)), _) => installed.manifest.package_set.packages.iter().map(store::key).collect(),
            (_, Some(id)) => Manifest::archive_hashes(&self.generation(&id)).iter().map(ToString::to_string).collect(),
            _ => Vec::new(),
        }
    }

    /// Fails if what looks like damage is a file that this user may not read.
    pub fn check_readable(&self, installed: &Installed) -> Result<()> {
        installed.manifest.contents.check_readable(&installed.folder).map_err(|error| self.unreadable(error))
    }

    /// Whether `package_set` is installed with no file missing. This writes nothing.
    pub fn is_up_to_date(&self, package_set: &PackageSet) -> Result<bool> {
        let installed = self.installed()?.filter(|installed| installed.folder == self.generation(&package_set.id()));
        Ok(installed.is_some_and(|installed| self.damage(&installed, CheckDepth::Sizes).is_empty()))
    }

    /// The lease file for a prefix that doesn't exist yet, which has to go in the parent folder.
    fn lease_in_parent(&self) -> PathBuf {
        let name = self.real_path().file_name().unwrap_or_default().to_string_lossy().into_owned();
        self.parent().join(format!("{LEASE}-{name}"))
    }

    /// Waits for other installs into this prefix. Returns `None` if `done` became true meanwhile.
    fn acquire_lease(&self, done: impl FnMut() -> bool) -> Result<Option<Lease>> {
        let path = if self.state() == State::Absent {
            fs_err::create_dir_all(self.parent())?;
            self.lease_in_parent()
        } else {
            self.path.join(LEASE)
        };
        let work = &format!("changing {}", self.path.display());
        let lease = Lease::acquire(&path, done, work, &*self.reporter)
            .map_err(|error| Error::from(error).at(format_args!("can't change {}", self.path.display())))?;
        if lease.is_some() {
            disk::remove_abandoned(&self.parent());
            disk::remove_abandoned(&self.path);
        }
        Ok(lease)
    }
}
