//! What this process gets from outside: its variables and working folder, read once, and where its messages go.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use crate::error::{Error, Result};
use crate::reporter::{Reporter, Silent};

#[derive(Clone)]
pub struct Process {
    variables: BTreeMap<OsString, OsString>,
    pub cwd: PathBuf,
    pub reporter: Arc<dyn Reporter>,
    /// The flags that said where the project, prefix, cache and catalog are, each quoted for a shell.
    pub place_flags: Vec<String>,
}

/// No variables, and no messages.
impl Default for Process {
    fn default() -> Self {
        Self { variables: BTreeMap::new(), cwd: PathBuf::new(), reporter: Arc::new(Silent), place_flags: Vec::new() }
    }
}

impl Process {
    pub fn current(reporter: Arc<dyn Reporter>) -> Result<Self> {
        let cwd = std::env::current_dir().map_err(|error| {
            Error::usage(format!("can't find the working folder: {error}"))
                .caused_by(error)
                .hint("Change to a folder that exists.")
        })?;
        Ok(Self { variables: std::env::vars_os().collect(), cwd, reporter, place_flags: Vec::new() })
    }

    /// The same process, whose messages go nowhere.
    pub fn silenced(&self) -> Self {
        Self { reporter: Arc::new(Silent), ..self.clone() }
    }

    /// Describes another process, such as one that would start in an image.
    pub fn with_variables<'a>(variables: impl IntoIterator<Item = (&'a String, &'a String)>) -> Self {
        Self {
            variables: variables.into_iter().map(|(name, value)| (name.into(), value.into())).collect(),
            cwd: "/".into(),
            ..Self::default()
        }
    }

    /// This process with some variables changed. `None` unsets one.
    pub fn with_changes(&self, changes: impl IntoIterator<Item = (String, Option<OsString>)>) -> Self {
        let mut changed = self.clone();
        for (name, value) in changes {
            match value {
                Some(value) => changed.variables.insert(name.into(), value),
                None => changed.variables.remove(OsStr::new(&name)),
            };
        }
        changed
    }

    pub fn names(&self) -> impl Iterator<Item = String> {
        self.variables.keys().map(|name| name.to_string_lossy().into_owned())
    }

    pub fn is_in_apptainer(&self) -> bool {
        ["APPTAINER_CONTAINER", "SINGULARITY_CONTAINER"].iter().any(|name| self.raw(name).is_some())
    }

    /// For the few variables where being empty means something.
    pub fn raw(&self, name: &str) -> Option<&OsStr> {
        self.variables.get(OsStr::new(name)).map(OsString::as_os_str)
    }

    /// An empty variable counts as unset.
    pub fn text(&self, name: &str) -> Option<String> {
        let value = self.raw(name)?.to_string_lossy();
        Some(value.trim().to_owned()).filter(|value| !value.is_empty())
    }

    pub fn path(&self, name: &str) -> Option<PathBuf> {
        let value = self.raw(name).filter(|value| !value.is_empty())?;
        Some(self.absolute(Path::new(value)))
    }

    /// The non-empty entries of a variable such as `PATH`.
    pub fn path_list(&self, name: &str) -> Vec<PathBuf> {
        let entries = std::env::split_paths(self.raw(name).unwrap_or_default());
        entries.filter(|entry| !entry.as_os_str().is_empty()).collect()
    }

    /// The program that a shell would run for `name`.
    pub fn which(&self, name: impl AsRef<Path>) -> Option<PathBuf> {
        let name = name.as_ref();
        let is_program =
            |path: &PathBuf| path.is_file() && rustix::fs::access(path, rustix::fs::Access::EXEC_OK).is_ok();
        let folders = if name.components().count() > 1 { vec![PathBuf::new()] } else { self.path_list("PATH") };
        folders.into_iter().map(|folder| self.absolute(&folder.join(name))).find(is_program)
    }

    pub fn seconds(&self, name: &str, default: u64) -> Result<Duration> {
        let Some(text) = self.text(name) else {
            return Ok(Duration::from_secs(default));
        };
        parse_seconds(&text).map_err(|message| Error::usage(message).at(name))
    }

    pub fn home(&self) -> Option<PathBuf> {
        self.raw("HOME").map(PathBuf::from).filter(|home| home.is_absolute())
    }

    /// An XDG base folder, such as `XDG_CACHE_HOME` with its default `.cache`.
    pub fn xdg(&self, name: &str, under_home: &str) -> Option<PathBuf> {
        let set = self.raw(name).map(PathBuf::from).filter(|path| path.is_absolute());
        set.or_else(|| Some(self.home()?.join(under_home)))
    }

    /// A file to read, where `-` is standard input.
    pub fn input(&self, path: &Path) -> PathBuf {
        if path == Path::new("-") { "/dev/stdin".into() } else { self.absolute(path) }
    }

    pub fn absolute(&self, path: &Path) -> PathBuf {
        self.resolve(&self.cwd, path)
    }

    /// Makes `path` absolute against `base`. Expands `~`, which shells leave alone in `--flag=~/x`.
    pub fn resolve(&self, base: &Path, path: &Path) -> PathBuf {
        let full = match (path.strip_prefix("~"), self.home()) {
            (Ok(rest), Some(home)) => home.join(rest),
            _ => base.join(path),
        };
        full.components().collect()
    }

    /// `path` as a user would type it from the working folder.
    pub fn show(&self, path: &Path) -> String {
        let short = path.strip_prefix(&self.cwd).ok().filter(|rest| !rest.as_os_str().is_empty());
        short.unwrap_or(path).display().to_string()
    }

    /// A command for a hint, such as `cudapin install --prefix x`. It repeats the flags that said where things are,
    /// since without them it would act on another project or prefix.
    pub fn advise(&self, arguments: &str) -> String {
        let flags: String = self.place_flags.iter().map(|flag| format!(" {flag}")).collect();
        format!("cudapin {arguments}{flags}")
    }
}

pub fn parse_seconds(text: &str) -> Result<Duration, String> {
    const DAY: f64 = 86_400.0;
    match text.parse::<f64>() {
        Ok(seconds) if seconds > 0.0 && seconds <= DAY => Ok(Duration::from_secs_f64(seconds)),
        _ => Err(format!("`{text}` isn't a number of seconds above 0 and up to {DAY}")),
    }
}
