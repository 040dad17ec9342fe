//! A project: a folder with `cudapin.yaml`, `cudapin.lock`, or both.

mod advice;
mod component_version;
mod config;
mod consumers;
mod edit;
mod environments;
mod image;
mod lock;
mod pin_file;
mod python;
mod settings;
mod source_tree;
mod targets;

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

pub use advice::{Advice, for_flags};
pub use config::{CONFIG_FILE, Config};
pub use edit::{ComponentEdit, EditedConfig, ListEdit};
pub use image::{Copy, ImageSettings, Tag};
pub use lock::{LOCK_FILE, LockFile, SavedLock, WholeLock};
pub use python::{check_supplies_agree, describe_python_change};
pub use settings::{LockInput, Overrides, SettingSources};
pub use source_tree::PROJECT_TREE;
pub use targets::without_assumptions;

use crate::disk;
use crate::error::{Error, ErrorKind, Result};
use crate::model::{EnvironmentName, LockedEnvironment};
use crate::process::Process;
use crate::util::{text, yaml};

/// A project with named environments is narrowed to one of them by [`Project::environment`]. Its settings, lock and prefix
/// are then that environment's, so that most code needn't know that there are others.
#[derive(Clone)]
pub struct Project {
    pub root: PathBuf,
    pub config: Option<Config>,
    /// Whether it was found in a folder above the working one, where the user may not expect it.
    pub is_found_above: bool,
    /// The environment that it's narrowed to.
    pub environment_name: Option<EnvironmentName>,
    /// `config` before it was narrowed.
    whole_config: Option<Arc<Config>>,
    /// Spares parsing the lock again while its text is the same.
    parsed_lock: Arc<Mutex<Option<Arc<WholeLock>>>>,
}

impl Project {
    pub fn new(root: PathBuf, config: Option<Config>) -> Self {
        let whole_config = config.clone().map(Arc::new);
        Self { root, config, is_found_above: false, environment_name: None, whole_config, parsed_lock: Arc::default() }
    }

    /// The folder given, else the nearest project at or above the working folder, else the working folder.
    pub fn find(process: &Process, given: Option<PathBuf>) -> Result<Self> {
        let is_given = given.is_some();
        if let Some(root) = &given {
            disk::check_reachable(&root.join(CONFIG_FILE)).map_err(|error| error.at("can't read the project"))?;
        }
        let root = match given {
            Some(root) if root.is_dir() => root,
            Some(root) => {
                return Err(Error::usage(format!("the project folder {} doesn't exist", root.display()))
                    .hint("--project takes the folder that holds, or will hold, cudapin.lock."));
            }
            None => find_root(&process.cwd).unwrap_or(&process.cwd).to_owned(),
        };
        let path = root.join(CONFIG_FILE);
        let config = exists(&path).then(|| Config::read(&path)).transpose()?;
        if config.is_none() && root.join("cudapin.yml").exists() {
            process.reporter.warn(format_args!("cudapin.yml isn't read. Rename it to {CONFIG_FILE}."));
        }
        process.reporter.detail(format_args!(
            "The project is {}, with {} {CONFIG_FILE}",
            root.display(),
            if config.is_some() { "a" } else { "no" }
        ));
        Ok(Self { is_found_above: !is_given && root != process.cwd, ..Self::new(root, config) })
    }

    pub fn lock_path(&self) -> PathBuf {
        self.root.join(LOCK_FILE)
    }

    /// The lock, for messages: its whole path, unless it's in the working folder.
    pub fn lock_name(&self, process: &Process) -> String {
        process.show(&self.lock_path())
    }

    /// A lock in the home folder is found from every folder below it. From inside a repository, changing it is almost
    /// never what was meant.
    pub fn check_lock_may_change(&self, process: &Process) -> Result<()> {
        let is_home = || process.home().and_then(|home| home.canonicalize().ok()).is_some_and(|home| home == self.root);
        if !self.is_found_above || !is_home() {
            return Ok(());
        }
        let mut below_home = process.cwd.ancestors().take_while(|folder| *folder != self.root);
        let is_repository =
            |folder: &&Path| [".git", ".hg", ".jj", ".svn"].iter().any(|name| exists(&folder.join(name)));
        let Some(repository) = below_home.find(is_repository) else { return Ok(()) };
        let flag = |folder: &Path| format!("--project {}", text::shell_word(&folder.to_string_lossy()));
        let (lock, name) = (self.lock_path(), repository.display());
        Err(Error::usage(format!(
            "this would change {}, in your home folder, from inside the repository {name}",
            lock.display()
        ))
        .hint(format!("To give the repository a lock of its own, add {}", flag(repository)))
        .hint(format!("To change the one in your home folder, add {}", flag(&self.root))))
    }

    /// The lock as it is on disk now, with all its environments.
    pub fn read_whole_lock(&self) -> Result<Option<Arc<WholeLock>>> {
        let path = self.lock_path();
        if !exists(&path) {
            return Ok(None);
        }
        let text = text::read_allowing_nul(&path, yaml::MAX_BYTES)?;
        let mut parsed = self.parsed_lock.lock().unwrap_or_else(PoisonError::into_inner);
        if parsed.as_ref().is_none_or(|lock| *lock.text != text) {
            *parsed = Some(Arc::new(WholeLock::parse(&path, text.into())?));
        }
        Ok(parsed.clone())
    }

    /// `None` also if the lock lacks this environment.
    pub fn read_lock(&self) -> Result<Option<SavedLock>> {
        Ok(self.read_whole_lock()?.and_then(|lock| lock.entry(self.environment_name.as_ref()).cloned()))
    }

    /// What the lock records, unchecked. It's for a command that uses only the request or the targets.
    pub fn locked_environment(&self) -> Result<Option<LockedEnvironment>> {
        Ok(self.read_lock()?.map(|lock| lock.file.environment))
    }

    pub fn no_lock(&self, process: &Process) -> Error {
        let (kind, message) = if exists(&self.lock_path()) {
            let problem = match &self.environment_name {
                Some(name) => format!("lacks the environment {name}"),
                None => format!("doesn't have the environments of {CONFIG_FILE}"),
            };
            (ErrorKind::LockOutdated, format!("{} {problem}", self.lock_name(process)))
        } else {
            (ErrorKind::LockMissing, format!("there is no {LOCK_FILE} in {}", self.root.display()))
        };
        Error::new(kind, message).hint(format!("Run `{}` first.", process.advise("lock")))
    }

    /// The values of `for` in `cudapin.yaml`, read as paths.
    pub fn configured_consumer_paths(&self, process: &Process) -> impl Iterator<Item = PathBuf> {
        let values = self.config.iter().flat_map(|config| &config.consumers).flat_map(|list| &list.0);
        values.map(|value| process.resolve(&self.root, Path::new(value)))
    }

    /// Named environments have their prefixes inside this folder.
    pub fn prefix(&self, process: &Process) -> PathBuf {
        let configured = self.config.as_ref().and_then(|config| config.prefix.as_deref());
        process.resolve(&self.root, configured.unwrap_or(Path::new(".cuda")))
    }
}

/// A dangling symlink counts as existing, so that it's reported and not silently ignored.
fn exists(path: &Path) -> bool {
    path.symlink_metadata().is_ok()
}

/// The nearest project folder at or above `start`. The search stops at a parent that another user owns, because their
/// project must not decide which libraries this user loads.
fn find_root(start: &Path) -> Option<&Path> {
    let is_trusted = |folder: &&Path| *folder == start || !disk::is_owned_by_another_user(folder);
    start
        .ancestors()
        .take_while(is_trusted)
        .find(|folder| [CONFIG_FILE, LOCK_FILE].iter().any(|name| exists(&folder.join(name))))
}
