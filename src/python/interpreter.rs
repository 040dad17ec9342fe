//! Which version of Python a user means.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use super::{Environment, EnvironmentKind};
use crate::error::{Error, Result};
use crate::model::PythonVersion;
use crate::process::Process;
use crate::util::child;

/// An interpreter on a cold network filesystem can take many seconds to start.
const START_LIMIT: Duration = Duration::from_secs(60);
/// Python 2 runs this too.
const PRINT_VERSION: &str =
    "import sys; print('%d.%d' % sys.version_info[:2] + ('t' if 't' in getattr(sys, 'abiflags', '') else ''))";

/// A Python's version, with the interpreter or environment that gave it, if any did.
pub struct FoundPython {
    pub version: PythonVersion,
    pub path: Option<PathBuf>,
}

impl FoundPython {
    /// `value` is a version, an environment, or an interpreter's path or name.
    pub fn named(process: &Process, value: &str) -> Result<Self> {
        if let Ok(version) = value.parse() {
            return Ok(Self { version, path: None });
        }
        let path = process.which(value).unwrap_or_else(|| process.absolute(Path::new(value)));
        Self::at(path).ok_or_else(|| {
            Error::usage(format!("--python: `{value}` is neither a Python version nor a Python that starts"))
                .hint("Give a version such as 3.12, an interpreter, or a venv or conda environment.")
        })
    }

    /// That of the activated environment, else the first on `PATH`.
    pub fn active(process: &Process) -> Option<Self> {
        let activated = Environment::active(process).map(|environment| environment.root);
        let on_path = ["python3", "python"].into_iter().filter_map(|name| process.which(name));
        activated.into_iter().chain(on_path).find_map(Self::at)
    }

    fn at(path: PathBuf) -> Option<Self> {
        let version = version_of_environment(&path).or_else(|| ask(&path))?;
        Some(Self { version, path: Some(path) })
    }
}

/// This runs nothing, so it works for another architecture too.
fn version_of_environment(path: &Path) -> Option<PythonVersion> {
    // Any other installation may hold several Pythons.
    let environment =
        Environment::at(path).filter(|it| matches!(it.kind, EnvironmentKind::Venv | EnvironmentKind::Conda))?;
    environment.python_tag()?.parse().ok()
}

/// A name says nothing for a wrapper such as pyenv's.
fn ask(interpreter: &Path) -> Option<PythonVersion> {
    let outcome = child::run(Command::new(interpreter).args(["-E", "-S", "-c", PRINT_VERSION]), START_LIMIT).ok()?;
    outcome.stdout.lines().last()?.parse().ok()
}

/// Whether a Python's file belongs to the system. Each machine has its own copy of those, so the glibc that this copy needs
/// says nothing about another machine. `real_path` has no symlinks.
pub fn is_system_file(real_path: &Path) -> bool {
    ["/usr", "/bin", "/lib", "/lib64"].iter().any(|folder| real_path.starts_with(folder))
}
