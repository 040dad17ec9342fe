//! `--pack`: programs and Python environments, with everything that they need, as files for an image.
//!
//! ```text
//! /opt/pack/bin, lib     the programs, and the libraries that they load
//! /opt/pack/NAME         an environment
//! /opt/pack/NAME.base    the Python that a venv was made from
//! /opt/pack/NAME.libs    the libraries that it took from this machine
//! /opt/pack/NAME.src     the source of its editable installs
//! ```
//!
//! Nothing keeps its own path, because Apptainer mounts the user's folders over the image, and the copy would be hidden.
//! Files on disk are only read: a change to one is held in memory, and applied as the image is written.

mod activation;
mod bytecode;
mod certificates;
mod compilers;
mod editable;
mod environment;
mod environment_libraries;
mod folder;
mod install;
mod interpreter;
mod libraries;
mod program;
mod relocate;
mod shebang;
mod summary;
mod time_zones;
mod tree;
mod verify;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

pub(super) use libraries::{dependencies, is_glibc_library};
pub use summary::{PackedCommand, PackedEnvironment, PackedFile, PackedPackage, PackedSummary};
pub use verify::Remedies;
#[cfg(feature = "fuzz")]
pub use {
    relocate::{Moves, Relocated},
    shebang::Shebang,
};

use super::files::Files;
use crate::disk::{self, FileSystem};
use crate::error::{Error, Result};
use crate::model::{Arch, Version};
use crate::process::Process;
use crate::python::{Environment, EnvironmentKind};
use libraries::BroughtLibrary;

pub const PACK: &str = "/opt/pack";
const PROGRAMS: &str = "/opt/pack/bin";
const PROGRAM_LIBRARIES: &str = "/opt/pack/lib";
/// Programs that can't be given an rpath. `containers/launcher.sh` starts them.
const LAUNCHED_PROGRAMS: &str = "/opt/pack/libexec";

/// One value of `--pack`.
#[derive(Clone)]
pub enum Packable {
    /// A program, or a shared library that one opens.
    Binary(PathBuf),
    Environment(Environment),
}

impl Packable {
    /// `path` is absolute.
    pub fn at(path: &Path, process: &Process) -> Result<Self> {
        let shown = process.show(path);
        // The loader's search paths and Python's settings are read as text.
        if disk::real_path(path).to_str().is_none() {
            return Err(Error::invalid_input(format!("can't pack {shown}, because its path isn't UTF-8"))
                .hint("Move it, or make it again in another folder."));
        }
        match Environment::at(path) {
            Some(found) if matches!(found.kind, EnvironmentKind::Venv | EnvironmentKind::Conda) => {
                return Ok(Self::Environment(found));
            }
            Some(found) if found.kind == EnvironmentKind::Installation => {
                return Err(Error::invalid_input(format!("{shown} is Python's own installation, not an environment"))
                    .hint("Make a venv from it with `python -m venv --system-site-packages .venv`, and pack that."));
            }
            _ => {}
        }
        let metadata = path.metadata().map_err(|error| {
            Error::invalid_input(format!("can't pack {shown}: {error}"))
                .caused_by(error)
                .hint("In cudapin.yaml, a path is relative to that file.")
        })?;
        if !metadata.is_dir() {
            program::check_is_binary(path, process)?;
            return Ok(Self::Binary(path.to_owned()));
        }
        let error = Error::invalid_input(format!("{shown} isn't a venv, a conda or pixi environment, or a program"));
        let inside = [".venv", "venv", ".pixi/envs/default"].map(|name| path.join(name));
        Err(match inside.iter().find(|folder| Environment::at(folder).is_some()) {
            Some(folder) => error.hint(format!("To pack the environment in it, give {}.", process.show(folder))),
            None => error.hint("To add the folder as it is, use --copy."),
        })
    }

    pub fn path(&self) -> &Path {
        match self {
            Self::Binary(path) => path,
            Self::Environment(environment) => &environment.root,
        }
    }
}

/// Everything that `--pack` adds to an image. It doesn't depend on the base or the lock.
#[derive(Default)]
pub struct Packed {
    pub summary: PackedSummary,
    files: Files,
    environments: Vec<environment::Details>,
    /// The programs and libraries that were named themselves, by their paths in the image.
    binaries: Vec<PathBuf>,
    /// The libraries that came from this machine and belong to no packed environment.
    libraries: Vec<BroughtLibrary>,
    /// Paths outside [`PACK`] that a program names outright, each with the file that it should lead to.
    fixed_paths: BTreeMap<PathBuf, PathBuf>,
    /// The newest glibc that any file needs.
    pub glibc: Option<Version>,
    certificates: Option<certificates::Certificates>,
    warnings: Vec<String>,
}

impl Packed {
    /// `generated` holds the real paths of cudapin's own outputs, which an editable install may lie beside.
    pub fn collect(items: &[Packable], arch: Arch, generated: &[PathBuf], process: &Process) -> Result<Self> {
        let mut packed = Self::default();
        for item in items {
            match item {
                Packable::Binary(path) => packed.add_binary(path, arch, process),
                Packable::Environment(environment) => packed.add_environment(environment, arch, generated, process),
            }
            .map_err(|error| error.at(format_args!("can't pack {}", process.show(item.path()))))?;
        }
        packed.find_certificates(process);
        packed.find_time_zones(process)?;
        for library in packed.libraries.iter().filter(|library| !packed.files.is_symlink(&library.path)) {
            packed.summary.files.push(PackedFile::new(library.path.clone(), &library.source)?);
        }
        Ok(packed)
    }
}

/// Inside an image, the interpreter of each environment that was packed.
pub fn packed_interpreters() -> Vec<PathBuf> {
    let roots = crate::disk::names_in(Path::new(PACK)).into_iter().map(|name| Path::new(PACK).join(name));
    let environments = roots.filter(|root| root.extension().is_none());
    environments.filter_map(|root| Environment::at(&root)?.interpreter()).collect()
}

fn check_arch(path: &Path, found: Option<Arch>, image: Arch) -> Result<()> {
    if found == Some(image) {
        return Ok(());
    }
    let error = |built_for: &str| {
        Error::invalid_input(format!("{} is for {built_for}, and the image is for {image}", path.display()))
    };
    Err(match found {
        Some(arch) => error(&arch.to_string()).hint(format!("Add --arch {arch}.")),
        None => error("a processor that CUDA doesn't run on"),
    })
}
