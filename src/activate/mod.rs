//! The environment variables that make programs and builds use a prefix. They are computed once, then applied to a
//! child process or rendered in one of several formats.

mod build;
mod cargo;
mod chooser;
mod cmake;
mod csh;
mod earlier;
mod env_files;
mod fish;
mod headers;
mod modulefile;
mod posix;
mod python;
mod toolkit;
mod warnings;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use itertools::Itertools;

pub use build::build_path_warning;
pub use cargo::cargo;
pub use chooser::{CHOOSER_SUBCOMMAND, Chooser};
pub use cmake::cmake;
pub use csh::csh;
pub use earlier::undone as without_earlier_environment;
pub use env_files::{dotenv, github, renviron};
pub use fish::fish;
pub use headers::{HEADER_PATH, RUNTIME_HEADER};
pub use modulefile::{lua, tcl, tcl_warning};
pub use posix::{is_variable_name, posix, quote};

use crate::error::{Error, Result};
use crate::host::driver_folders;
use crate::host::forward::{self, Decision};
use crate::model::{Capability, Component, CudaVersion, EnvironmentName, PackageSet};
use crate::prefix::{Installed, Prefix};
use crate::process::Process;

pub const LD_LIBRARY_PATH: &str = "LD_LIBRARY_PATH";
pub const APPTAINER_DRIVER: &str = driver_folders::APPTAINER;
/// The name of the project's environment that is in use. It never selects one, because Slurm carries a login node's
/// variables into jobs.
const ACTIVE_ENVIRONMENT: &str = "CUDAPIN_ACTIVE_ENVIRONMENT";
pub const ROOT_VARIABLES: [&str; 3] = ["CUDA_HOME", "CUDA_PATH", "CUDA_ROOT"];
/// What `execvp` searches when PATH isn't set.
const DEFAULT_PATH: &str = "/bin:/usr/bin";

/// Which libraries a program gets if the prefix is upgraded after the environment was made.
#[derive(Clone, Copy, PartialEq)]
pub enum Binding {
    /// The generation that is current now. Used for a program that is about to start.
    Pinned,
    /// Whichever generation `current` points to when the program starts, then today's for libraries that it lacks. Used
    /// for scripts and files, which may outlive an upgrade.
    Following,
}

/// A change to a search path such as PATH: `first`, then the existing entries, then `last`. Empty entries and those
/// that cudapin added earlier are dropped, so that applying it twice changes nothing.
pub struct SearchPath {
    pub name: &'static str,
    pub first: Vec<PathBuf>,
    /// Each is appended only if it's absent. Moving the driver's folder back could put another libcuda in front of it.
    pub last: Vec<PathBuf>,
    /// Existing entries under this folder are dropped.
    /// They come from an earlier activation, perhaps of another generation.
    pub replaces: Option<PathBuf>,
}

impl SearchPath {
    /// Link stubs belong on the linker's path. On the loader's path they would hide the driver.
    fn drops_stubs(&self) -> bool {
        self.name == LD_LIBRARY_PATH
    }
}

/// A forward-compatibility driver, which goes first on the library path on the machines that need it.
pub struct ForwardDriver {
    folder: PathBuf,
    cuda: CudaVersion,
    /// The cudapin binary that scripts call, to find out whether their machine needs this driver.
    cudapin: PathBuf,
}

impl ForwardDriver {
    /// A command that succeeds on machines that should use this driver.
    fn check_command(&self, quote: fn(&str) -> String) -> String {
        self.check_words().iter().map(|word| quote(word)).join(" ")
    }

    fn check_words(&self) -> [String; 4] {
        [
            self.cudapin.display().to_string(),
            forward::SUBCOMMAND.to_owned(),
            self.folder.display().to_string(),
            self.cuda.to_string(),
        ]
    }
}

pub struct ShellEnvironment {
    root: PathBuf,
    /// The root, if it's a prefix of cudapin's on this machine.
    prefix: Option<PathBuf>,
    /// What a toolkit or a Python environment puts on each search path, for a later environment to remove.
    outside_entries: Vec<(&'static str, PathBuf)>,
    is_image: bool,
    /// Variables that are set outright.
    values: Vec<(&'static str, OsString)>,
    /// `LD_LIBRARY_PATH` is always the first.
    paths: Vec<SearchPath>,
    /// Flags to append to a variable such as LDFLAGS, unless it already has them.
    flags: Vec<(&'static str, String)>,
    forward: Option<ForwardDriver>,
    /// A folder that has one of these headers is dropped from `CPATH`.
    main_headers: Vec<String>,
    /// The folders that a program built in this environment should search by itself.
    rpath: Vec<PathBuf>,
    /// The root has an nvcc that ignores `CUDAARCHS`, and an upgrade would replace it.
    lacks_nvcc_launcher: bool,
}

impl ShellEnvironment {
    /// `gpus` are those that builds should compile for, lowest first.
    pub fn of_prefix(prefix: &Prefix, installed: &Installed, gpus: &[Capability], binding: Binding) -> Result<Self> {
        let this_generation = installed.folder.join("lib");
        let through_current = prefix.path().join("lib");
        let libraries = match binding {
            Binding::Pinned => vec![this_generation, through_current],
            Binding::Following => vec![through_current, this_generation],
        };
        let mut environment = Self::of_root(prefix.path(), libraries)?;
        environment.library_path().replaces = Some(prefix.path().to_owned());
        environment.prefix = Some(prefix.path().to_owned());
        environment.main_headers = headers::main_headers(&installed.manifest);
        let package_set = &installed.manifest.package_set;
        environment.lacks_nvcc_launcher = package_set.has(Component::NVCC) && !package_set.has_nvcc_launcher();
        environment.add_build_variables(package_set, gpus);
        let compat_parent = if binding == Binding::Pinned { &installed.folder } else { prefix.path() };
        environment.add_forward(package_set, compat_parent, &std::env::current_exe()?);
        Ok(environment)
    }

    /// The environment inside an image, which must not depend on this machine. `driver` lists the folders where the
    /// container runtime puts the host's driver.
    pub fn in_image(
        prefix: &Path,
        package_set: &PackageSet,
        gpus: &[Capability],
        driver: &[&str],
        cudapin: Option<&Path>,
    ) -> Self {
        let first = std::iter::once(prefix.join("lib")).chain(driver.iter().map(PathBuf::from)).collect();
        let mut environment = Self { is_image: true, ..Self::new(prefix, first, Vec::new()) };
        environment.library_path().replaces = Some(prefix.to_owned());
        environment.add_build_variables(package_set, gpus);
        if let Some(cudapin) = cudapin {
            environment.add_forward(package_set, prefix, cudapin);
        }
        environment
    }

    /// For any CUDA root, given its library folders.
    pub fn of_root(root: &Path, libraries: Vec<PathBuf>) -> Result<Self> {
        libraries.iter().try_for_each(|folder| check_searchable(folder))?;
        Ok(Self::new(root, libraries, driver_folders::for_library_path()))
    }

    fn new(root: &Path, first: Vec<PathBuf>, last: Vec<PathBuf>) -> Self {
        Self {
            root: root.to_owned(),
            prefix: None,
            outside_entries: Vec::new(),
            is_image: false,
            values: ROOT_VARIABLES.map(|name| (name, root.into())).into(),
            paths: vec![SearchPath { name: LD_LIBRARY_PATH, first, last, replaces: None }],
            flags: Vec::new(),
            forward: None,
            main_headers: Vec::new(),
            rpath: vec![root.join("lib")],
            lacks_nvcc_launcher: false,
        }
    }

    /// Records which of the project's named environments this is.
    pub fn set_name(&mut self, name: &EnvironmentName) {
        self.set(ACTIVE_ENVIRONMENT, name.as_str());
    }

    /// Replaces any value that the variable was given before.
    fn set(&mut self, name: &'static str, value: impl Into<OsString>) {
        self.values.retain(|(other, _)| *other != name);
        self.values.push((name, value.into()));
    }

    fn value(&self, name: &str) -> Option<&OsString> {
        self.values.iter().find(|(other, _)| *other == name).map(|(_, value)| value)
    }

    /// The variables that are set outright, with the record that lets a later environment undo this one.
    fn assignments(&self) -> impl Iterator<Item = (&'static str, OsString)> {
        self.values.iter().cloned().chain(self.record().map(|record| (earlier::RECORD, record.into())))
    }

    /// The root, and the folders outside it that go on a search path.
    pub fn folders(&self) -> impl Iterator<Item = &PathBuf> {
        std::iter::once(&self.root).chain(self.outside_entries.iter().map(|(_, folder)| folder))
    }

    /// The folders that this environment puts at the front of a search path.
    fn first_on(&self, name: &'static str) -> impl Iterator<Item = &PathBuf> {
        self.paths.iter().filter(move |path| path.name == name).flat_map(|path| &path.first)
    }

    fn library_path(&mut self) -> &mut SearchPath {
        &mut self.paths[0]
    }

    fn add_forward(&mut self, package_set: &PackageSet, compat_parent: &Path, cudapin: &Path) {
        self.forward = package_set.has(Component::COMPAT).then(|| ForwardDriver {
            folder: compat_parent.join("compat"),
            cuda: package_set.cuda.series,
            cudapin: cudapin.to_owned(),
        });
    }

    /// Decides now whether this machine uses the forward-compatibility driver, instead of leaving that to a script.
    /// `None` if the prefix has no such driver.
    pub fn choose_driver(&mut self, process: &Process) -> Result<Option<Decision>> {
        let Some(ForwardDriver { folder, cuda, .. }) = self.forward.take() else { return Ok(None) };
        let decision = forward::decide(process, &folder, cuda)?;
        if decision == Decision::Use {
            self.library_path().first.insert(0, folder);
        }
        Ok(Some(decision))
    }

    /// Puts `folder` first on the library path.
    pub fn search_first(&mut self, folder: &Path) {
        self.library_path().first.insert(0, folder.to_owned());
    }

    /// The new value of each variable, given its value in `process` before any earlier environment was loaded.
    pub fn apply(&self, process: &Process) -> BTreeMap<&'static str, OsString> {
        let process = &earlier::undone(process);
        let paths = self.paths.iter().map(|path| {
            let is_dropped = |entry: &PathBuf| {
                path.first.contains(entry)
                    || path.replaces.as_ref().is_some_and(|root| entry.starts_with(root))
                    || path.drops_stubs() && is_stubs_folder(entry)
                    || self.clashing_files(path).iter().any(|name| entry.join(name).is_file())
            };
            let old = match process.raw(path.name) {
                None if path.name == "PATH" => std::env::split_paths(DEFAULT_PATH).collect(),
                _ => process.path_list(path.name),
            };
            let absent = path.last.iter().filter(|entry| !old.contains(entry)).cloned().collect_vec();
            let entries =
                path.first.iter().cloned().chain(old.into_iter().filter(|entry| !is_dropped(entry))).chain(absent);
            (path.name, entries.map(PathBuf::into_os_string).collect::<Vec<_>>().join(":".as_ref()))
        });
        let flags = self.flags.iter().map(|(name, flag)| match process.text(name) {
            Some(old) if format!(" {old} ").contains(&format!(" {flag} ")) => (*name, old.into()),
            Some(old) => (*name, format!("{old} {flag}").into()),
            None => (*name, flag.into()),
        });
        self.assignments().chain(paths).chain(flags).collect()
    }

    /// Fails if a variable's value, a folder, or the forward driver's check command contains any of `characters`, which
    /// `format` can't escape.
    fn check_expressible(&self, format: &str, characters: &[&str]) -> Result<()> {
        let values = self.values.iter().map(|(_, value)| value.to_string_lossy().into_owned());
        let folders = self.folders().map(|folder| folder.to_string_lossy().into_owned());
        let mut texts = values.chain(folders).chain(self.forward.iter().flat_map(ForwardDriver::check_words));
        texts.try_for_each(|text| check_text(&text, format, characters))
    }
}

fn check_text(text: &str, format: &str, characters: &[&str]) -> Result<()> {
    match characters.iter().find(|character| text.contains(**character)) {
        Some(character) => {
            Err(Error::usage(format!("the {format} format can't express {text:?}, because it contains {character:?}"))
                .hint("Use `cudapin run`, or install with another --prefix."))
        }
        None => Ok(()),
    }
}

fn needs_no_quotes(text: &str) -> bool {
    text.chars().all(|c| c.is_alphanumeric() || "/:.,_-+@".contains(c))
}

/// For a path in a flag. make and CMake pass flags through a shell, but a configure script doesn't.
fn quote_if_needed(text: &str) -> String {
    if needs_no_quotes(text) { text.to_owned() } else { quote(text) }
}

fn join_paths(paths: &[PathBuf]) -> String {
    paths.iter().map(|path| path.display()).join(":")
}

/// Whether this is a toolkit's folder of link stubs, whose `libcuda.so` would be loaded in place of the driver.
pub fn is_stubs_folder(folder: &Path) -> bool {
    folder.file_name().is_some_and(|name| name == "stubs")
}

/// Fails if `folder` can't go on the library path. The loader splits that at `:` and `;`, and expands `$ORIGIN`, `$LIB`
/// and `$PLATFORM`, with no way to escape any of them.
pub fn check_searchable(folder: &Path) -> Result<()> {
    let path = folder.to_string_lossy();
    let expands = |word: &&str| {
        let is_whole_word = |(at, found): (usize, &str)| {
            !path[at + found.len()..].starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_')
        };
        path.contains(&format!("${{{word}}}")) || path.match_indices(&format!("${word}")).any(is_whole_word)
    };
    let words = ["ORIGIN", "LIB", "PLATFORM"].into_iter().filter(expands).map(|word| format!("${word}"));
    let special: Vec<String> =
        [":", ";"].into_iter().filter(|mark| path.contains(mark)).map(str::to_owned).chain(words).collect();
    if special.is_empty() {
        return Ok(());
    }
    Err(Error::usage(format!(
        "{path} can't go on {LD_LIBRARY_PATH}, because it contains `{}`",
        special.into_iter().join("` and `")
    ))
    .hint("Choose another folder with --prefix."))
}
