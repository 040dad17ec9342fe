//! Whether a program in an image would start, worked out from its files.

use std::cell::RefCell;
use std::collections::HashMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::cached_system::Cached;
use super::data::Data;
use super::files::{Files, Layer};
use super::loader::ImageSystem;
use super::pack::{dependencies, is_glibc_library};
use super::{Image, PREFIX};
use crate::activate::LD_LIBRARY_PATH;
use crate::elf::loader::{Found, Loader, System};
use crate::elf::{self, SymbolVersions};
use crate::error::{Error, ErrorKind, Result};
use crate::model::{Version, is_driver_library};
use crate::util::text;

/// The kernel follows this many scripts that name another script as their interpreter.
const MAX_SCRIPT_DEPTH: usize = 4;

/// What a file needs, and the image lacks.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub enum Obstacle {
    /// A library, or the program's loader.
    Missing(String),
    Glibc {
        needed: Version,
        base: Version,
    },
    SymbolVersion {
        library: String,
        version: String,
    },
}

impl fmt::Display for Obstacle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Missing(name) => f.write_str(name),
            Self::Glibc { needed, base } => write!(f, "glibc {needed} (the base has {base})"),
            Self::SymbolVersion { library, version } => write!(f, "a {library} that has {version}"),
        }
    }
}

impl Obstacle {
    /// A clause that says that `file`, which `program` loads or is, needs this.
    pub fn of(&self, file: &Path, program: &Path) -> String {
        let name = file.file_name().unwrap_or_default().display().to_string();
        let subject = if file.file_name() == program.file_name() { "it" } else { &name };
        let ending = if matches!(self, Self::Missing(_)) { ", which isn't found" } else { "" };
        format!("{subject} needs {self}{ending}")
    }
}

pub struct StartCheck<'a> {
    files: &'a Files,
    system: Cached<ImageSystem<'a>>,
    /// `None` without a base, whose files are then assumed to be there.
    glibc: Option<&'a Version>,
    versions: RefCell<HashMap<PathBuf, Rc<SymbolVersions>>>,
}

impl<'a> StartCheck<'a> {
    pub fn new(image: &'a Image, libc_folder: Option<&Path>) -> Self {
        Self::with_library_path(image, libc_folder, image.library_path())
    }

    pub fn with_library_path(image: &'a Image, libc_folder: Option<&Path>, library_path: &'a str) -> Self {
        let libc_folder = libc_folder.unwrap_or(Path::new("/usr/lib64"));
        let system = ImageSystem::new(&image.files, image.arch, library_path, libc_folder);
        Self {
            files: &image.files,
            system: Cached::new(system),
            glibc: image.glibc.as_ref(),
            versions: RefCell::default(),
        }
    }

    pub fn system(&self) -> &dyn System {
        &self.system
    }

    /// Each obstacle to starting the program at `path`, with the file that meets it.
    pub fn obstacles_to(&self, path: &Path) -> Vec<(PathBuf, Obstacle)> {
        Loader::start(&self.system, path, &[]).map(|loader| self.obstacles_in(&loader)).unwrap_or_default()
    }

    pub fn obstacles_in(&self, loader: &Loader<'_>) -> Vec<(PathBuf, Obstacle)> {
        let mut obstacles = Vec::new();
        for (index, object) in loader.objects.iter().enumerate() {
            let Some(file) = &object.found else { continue };
            let mut add = |obstacle| obstacles.push((file.path.clone(), obstacle));
            let interpreter = file.needs.interpreter.as_ref().filter(|_| index == 0 && self.glibc.is_some());
            if let Some(missing) = interpreter.filter(|path| self.files.data(path).is_none()) {
                add(Obstacle::Missing(missing.clone()));
            }
            // NVIDIA's libraries need only the C++ runtime and zlib, which an unknown base is trusted to have.
            let is_from_lock = self.files.get(&file.path).is_some_and(|node| node.layer == Layer::Cuda);
            let is_left_to_base = |name| self.glibc.is_none() && (is_glibc_library(name) || is_from_lock);
            for (name, found) in dependencies(loader, index) {
                match found {
                    None if is_driver_library(name) || is_left_to_base(name) => {}
                    None => add(Obstacle::Missing(name.to_owned())),
                    Some(_) if self.glibc.is_none() && is_glibc_library(name) => {}
                    Some(library) => self.unmet_version(file, name, &library).into_iter().for_each(&mut add),
                }
            }
        }
        obstacles
    }

    /// glibc is asked like any other library, because distributions backport versions: RHEL 9's 2.34 defines `GLIBC_2.35`.
    fn unmet_version(&self, file: &Found, name: &str, library: &Found) -> Option<Obstacle> {
        let version = self.versions(&file.path).first_unmet(name, &self.versions(&library.path))?.to_owned();
        Some(match file.needs.glibc.as_ref().zip(self.glibc) {
            Some((needed, base)) if is_glibc_library(name) && needed > base => {
                Obstacle::Glibc { needed: needed.clone(), base: base.clone() }
            }
            _ => Obstacle::SymbolVersion { library: name.to_owned(), version },
        })
    }

    fn versions(&self, path: &Path) -> Rc<SymbolVersions> {
        let read = || self.files.data(path)?.open().ok().map(elf::symbol_versions);
        Rc::clone(
            self.versions.borrow_mut().entry(path.to_owned()).or_insert_with(|| read().unwrap_or_default().into()),
        )
    }
}

impl Image {
    /// The `LD_LIBRARY_PATH` that the user or the base sets.
    pub(super) fn library_path(&self) -> &str {
        self.settings.env.get(LD_LIBRARY_PATH).or(self.base.env.get(LD_LIBRARY_PATH)).map_or("", String::as_str)
    }

    /// The file that the image would run for `command`, a name or an absolute path.
    pub(super) fn find_command(&self, command: &str) -> Option<PathBuf> {
        let path =
            self.settings.env.get("PATH").or(self.base.env.get("PATH")).map_or(super::DEFAULT_PATH, String::as_str);
        let cuda = ["bin", "gcc/bin"].map(|folder| Path::new(PREFIX).join(folder));
        let folders = self.packed.command_folders().into_iter().chain(cuda).chain(path.split(':').map(PathBuf::from));
        folders.map(|folder| folder.join(command)).find(|path| self.files.data(path).is_some())
    }

    /// Fails if the run command is in the image and can't start. One that isn't there may be on a bind mount.
    pub(super) fn check_run_command(&mut self, libc_folder: &Path) -> Result<()> {
        let Some(command) = self.settings.run.iter().flatten().next().cloned() else { return Ok(()) };
        if !self.has_command(&command) {
            self.warnings.push(format!("The run command {command} isn't in the image."));
        }
        let fail = |reason: String, hint: String| {
            Err(Error::new(ErrorKind::BadCopy, format!("the run command {command} can't start: {reason}")).hint(hint))
        };
        let Some(mut path) = self.find_command(&command).filter(|_| !is_relative_path(&command)) else { return Ok(()) };
        if self.files.get(&path).is_some_and(|node| node.mode & 0o111 == 0) {
            let file = self.source_of(&path).unwrap_or_else(|| "FILE".to_owned());
            return fail(
                "it isn't executable".to_owned(),
                format!("Run `chmod +x {file}`, or put its interpreter first in --run."),
            );
        }
        for _ in 0..MAX_SCRIPT_DEPTH {
            let Some(interpreter) = self.interpreter_of(&path).filter(|name| !is_relative_path(name)) else { break };
            let Some(found) = self.find_command(&interpreter) else {
                return fail(
                    format!("its interpreter, {interpreter}, isn't in the image"),
                    "Add that program or its Python environment with --pack, and start the script with `#!/usr/bin/env NAME`.".to_owned(),
                );
            };
            path = found;
        }
        let Some((file, obstacle)) = StartCheck::new(self, Some(libc_folder)).obstacles_to(&path).into_iter().next()
        else {
            return Ok(());
        };
        let reason = obstacle.of(&file, &path);
        // A folder that the image lacks may be bound when it's run, as a site's MPI is.
        let is_absent = |folder: &str| !folder.is_empty() && self.files.get(folder).is_none();
        let may_be_bound = self.settings.env.get(LD_LIBRARY_PATH).is_some_and(|list| list.split(':').any(is_absent));
        match &obstacle {
            Obstacle::Missing(_) if may_be_bound => Ok(()),
            Obstacle::Missing(name) => fail(reason, self.how_to_add(name, &path, libc_folder)),
            _ => fail(reason, "Use a newer --base.".to_owned()),
        }
    }

    /// A hint for getting the library `name`, which the file at `dependent` needs, into the image.
    pub(super) fn how_to_add(&self, name: &str, dependent: &Path, libc_folder: &Path) -> String {
        let copy = format!("give the library's path in `--copy PATH:{}`", libc_folder.join(name).display());
        match self.source_of(dependent).filter(|_| !name.contains('/')) {
            Some(source) => format!("Add `--pack {source}`, which brings its libraries, or {copy}."),
            None => format!("Use a --base that has it, or {copy}."),
        }
    }

    /// The file on this machine that a copied one came from, quoted for a shell.
    fn source_of(&self, path: &Path) -> Option<String> {
        let is_copied = self.files.get(path)?.layer == Layer::App;
        match self.files.data(path)? {
            Data::Slice { path, .. } if is_copied => Some(text::shell_word(&path.to_string_lossy())),
            _ => None,
        }
    }
}

/// What it names depends on where the container is started.
pub fn is_relative_path(command: &str) -> bool {
    command.contains('/') && !command.starts_with('/')
}
