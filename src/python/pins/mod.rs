//! Files of pins: what a `requirements.txt`, `environment.yml`, `uv.lock` or `pylock.toml` will install of CUDA and of
//! the frameworks. Each format is read into the same [`Listing`], and that is then judged for each platform.

mod conda;
mod cuda_packages;
mod frameworks;
mod locks;
mod pin;
mod platform;
mod requirements;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::path::Path;

use itertools::Itertools;
use pep440_rs::VersionSpecifiers;
use regex::Regex;

use super::{Facts, FrameworkFacts};
use crate::catalog::Framework;
use crate::disk::{FileSystem, Local};
use crate::error::{Error, Result};
use crate::model::{Arch, PythonVersion};
use crate::process::Process;
use crate::util::text;
use frameworks::Installation;
use pin::Pin;
use platform::Platform;

/// A large project's `uv.lock` is about 3 MiB.
const MAX_BYTES: u64 = 16 << 20;
/// For the pins of CUDA and frameworks. Each is judged with each extra on each platform.
const MAX_PINS: usize = 1000;
/// Where uv and pyenv keep a project's version of Python.
const PYTHON_VERSION_FILE: &str = ".python-version";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PinFormat {
    Requirements,
    Conda,
    UvLock,
    PyLock,
    /// Another tool's file, with the command that exports it as requirements.
    Exportable(&'static str),
}

/// What a file lists, before any marker is evaluated.
#[derive(Default)]
struct Listing {
    pins: Vec<Pin>,
    /// Addresses from `--index-url`, where pip looks alone.
    indexes: Vec<String>,
    /// Addresses that pip searches as well.
    extra_indexes: Vec<String>,
    /// The project's own extras and dependency groups, each with the further names that markers have for it.
    extras: BTreeMap<String, Vec<String>>,
    python: Option<VersionSpecifiers>,
    /// It lists every dependency too, as a lock does.
    is_complete: bool,
    warnings: Vec<String>,
}

impl PinFormat {
    /// Goes by the file's name, as the tools that read them do.
    pub fn of(path: &Path) -> Option<Self> {
        let name = path.file_name()?.to_str()?.to_lowercase();
        let is = |patterns: &[&str]| patterns.iter().any(|pattern| text::matches(pattern, &name));
        Some(match &*name {
            "cmakelists.txt" => return None,
            "pyproject.toml" => Self::Exportable("uv pip compile pyproject.toml -o requirements.txt"),
            "poetry.lock" => Self::Exportable("poetry export -o requirements.txt"),
            "pdm.lock" => Self::Exportable("pdm export -o requirements.txt"),
            "pipfile" | "pipfile.lock" => Self::Exportable("pipenv requirements > requirements.txt"),
            "pixi.toml" | "pixi.lock" => Self::Exportable("pixi workspace export conda-environment environment.yml"),
            _ if is(&["uv.lock", "*.py.lock"]) => Self::UvLock,
            _ if is(&["pylock*.toml"]) => Self::PyLock,
            _ if is(&["*.yml", "*.yaml"]) => Self::Conda,
            _ if is(&["*.txt", "*.in", "*.pip", "requirements*.lock"]) => Self::Requirements,
            _ => return None,
        })
    }

    /// `path` is for messages, and for the files that it includes.
    fn parse(self, path: &Path, text: &str) -> Result<Listing> {
        match self {
            Self::Requirements => requirements::parse(path, text),
            Self::Conda => conda::parse(path, text),
            Self::UvLock => locks::parse_uv_lock(path, text),
            Self::PyLock => locks::parse_pylock(path, text),
            Self::Exportable(command) => Err(Error::invalid_input(format!("cudapin doesn't read {}", path.display()))
                .hint(format!("Pass the environment that it makes to --for, or the file that `{command}` writes."))),
        }
    }
}

/// A file of pins, and the architectures that it will be installed on.
pub struct PinFile<'a> {
    pub path: &'a Path,
    pub format: PinFormat,
    pub archs: &'a [Arch],
}

/// What a file of pins will install.
pub struct Pinned {
    pub facts: Facts,
    pub has_conda_packages: bool,
    /// A framework that may be installed for any CUDA.
    pub unknown_build: Option<FrameworkFacts>,
}

impl PinFile<'_> {
    /// It fails if the file pins nothing that uses CUDA, or if its CUDA depends on something that the file doesn't say.
    pub fn read(&self, process: &Process) -> Result<Pinned> {
        self.evaluate(process, &text::read(self.path, MAX_BYTES)?)
    }

    /// As `read`, given the file's text.
    pub fn evaluate(&self, process: &Process, text: &str) -> Result<Pinned> {
        let listing = self.format.parse(self.path, text)?;
        let shown = process.show(self.path);
        if listing.pins.len() > MAX_PINS {
            let message = format!("{shown} is over the limit of {MAX_PINS} pins of CUDA and frameworks");
            return Err(Error::invalid_input(message).hint("Install it, and pass the environment to --for."));
        }
        process.reporter.warn_all(&listing.warnings);
        let platforms = Platform::all(self.archs, self.python_of_project(), listing.python.as_ref());
        let install = |platform: Platform| Some((Installation::of(&listing, &platform)?, platform));
        let mut installations = platforms.iter().cloned().filter_map(install).collect_vec();
        if installations.is_empty() {
            let pythons = platforms.iter().map(|platform| platform.python).unique().join(" or ");
            return Err(Error::invalid_input(format!(
                "{shown} pins a framework to versions with no wheel for Python {pythons}"
            )));
        }
        if !installations.iter().any(|(it, _)| it.uses_cuda()) {
            let with_extras = platforms.iter().cartesian_product(&listing.extras);
            installations.extend(
                with_extras.map(|(platform, (extra, aliases))| platform.with_extra(extra, aliases)).filter_map(install),
            );
        }
        let cpu_builds = installations.iter().flat_map(|(it, _)| &it.cpu_builds).unique().join(" and ");
        installations.retain(|(it, _)| it.uses_cuda());
        if installations.is_empty() {
            return Err(nothing_pinned(&shown, &cpu_builds));
        }
        check_agreement(&shown, &installations)?;
        let with_own_libraries = installations.iter().find_map(|(it, _)| it.unknown_build.clone());
        let mut all = installations.into_iter().map(|(it, _)| it);
        let first = all.next().expect("there is one");
        if !first.cpu_builds.is_empty() {
            process.reporter.warn(format_args!("{shown} pins a CPU build of {}.", first.cpu_builds.join(" and ")));
        }
        let facts = all.fold(first.facts, |common, other| in_common(common, &other.facts));
        let unknown_build =
            with_own_libraries.or_else(|| facts.frameworks.first().filter(|_| facts.release().is_none()).cloned());
        Ok(Pinned { facts, unknown_build, has_conda_packages: listing.pins.iter().any(|pin| pin.is_conda) })
    }

    /// The active interpreter isn't asked, because the lock must come out the same on every machine.
    fn python_of_project(&self) -> Option<PythonVersion> {
        let contents = Local.text(&self.path.with_file_name(PYTHON_VERSION_FILE), MAX_BYTES)?;
        // uv and pyenv put more around it, as in `cpython-3.13.0rc1+freethreaded-linux-x86_64-gnu` or `3.12.4/envs/app`.
        let version = Regex::new(
            r"(?im)^\s*(?:c?python[-@]?)?(\d\.\d+)(?:\.\d+)?(?:(?:a|b|rc)\d+)?(t|\+freethreaded)?(?:$|[^\w.])",
        );
        let found = version.expect("a valid pattern").captures(&contents)?;
        Some(PythonVersion { free_threaded: found.get(2).is_some(), ..found[1].parse().ok()? })
    }
}

fn nothing_pinned(shown: &str, cpu_builds: &str) -> Error {
    if !cpu_builds.is_empty() {
        return Error::invalid_input(format!("{shown} pins a CPU build of {cpu_builds}, so it can't use any CUDA"))
            .hint("`cudapin pick torch`, or the same for another framework, names a build for the targets' GPUs.");
    }
    Error::invalid_input(format!("{shown} pins neither CUDA nor a framework"))
        .hint(format!("The frameworks are {}.", Framework::all().iter().join(", ")))
        .hint("If another package brings one, install the file, and pass the environment to --for.")
}

fn check_agreement(shown: &str, installations: &[(Installation, Platform)]) -> Result<()> {
    let cuda = |installation: &Installation| installation.facts.release().map(|cuda| cuda.to_string());
    let Some(((one, ones), (other, others))) = installations.iter().unique_by(|(it, _)| cuda(it)).next_tuple() else {
        return Ok(());
    };
    let describe = |it| cuda(it).map_or("an unknown CUDA".to_owned(), |cuda| format!("CUDA {cuda}"));
    let (here, there) = (ones.difference_from(others), others.difference_from(ones));
    let error =
        Error::invalid_input(format!("{shown} installs {} {here}, and {} {there}", describe(one), describe(other)));
    let error = match &ones.extra {
        Some(extra) if ones.extra != others.extra => error.hint(format!(
            "Export one of them, as with `uv export --extra {} -o requirements.txt`, and pass that file to --for.",
            text::shell_word(extra)
        )),
        _ if ones.python != others.python => error
            .hint(format!("Write your Python's version, such as {}, in {PYTHON_VERSION_FILE} beside it.", ones.python)),
        _ => error,
    };
    Err(error.hint("Or install it, and pass the environment to --for."))
}

/// What holds on both of two platforms that have the same CUDA.
fn in_common(mut facts: Facts, other: &Facts) -> Facts {
    facts.supplies.retain(|component, _| other.supplies.contains_key(component));
    for (component, version) in &mut facts.supplies {
        version.take_if(|version| other.supplies[component].as_ref() != Some(version));
    }
    facts.without_headers.extend(&other.without_headers);
    for theirs in &other.frameworks {
        match facts.frameworks.iter_mut().find(|ours| ours.framework == theirs.framework) {
            Some(ours) => drop(ours.version.take_if(|version| theirs.version.as_ref() != Some(version))),
            None => facts.frameworks.push(theirs.clone()),
        }
    }
    facts
}
