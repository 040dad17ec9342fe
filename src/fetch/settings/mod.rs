//! The user's conda, pixi, pip and uv settings: which mirrors each tool uses, and how it connects to them.
//!
//! The files are read directly, so that installing needs none of those tools. A broken file is skipped, and so is a key
//! of an unexpected type: its own tool will report it.

mod conda;
mod pip;
mod pixi;
mod uv;

use std::fmt;
use std::path::{Path, PathBuf};

pub use conda::{default_channel, package_caches};
pub use pip::ask_pip;

use super::address::Login;
use super::connection::Connection;
use crate::process::Process;
use crate::util::{text, yaml};

pub const CHANNEL: &str = "conda-forge";

/// Whose settings files are read.
#[derive(Clone, Copy, PartialEq)]
pub enum Scope {
    /// The user's and the system's.
    User,
    /// Also those of the uv or pixi project around the working folder.
    Project,
}

/// Where a value was set, for messages.
#[derive(Clone, Debug, PartialEq)]
pub enum Origin {
    Variable(String),
    File(PathBuf),
    /// A flag, a program or a default.
    Other(&'static str),
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Variable(name) => f.write_str(name),
            Self::File(path) => path.display().fmt(f),
            Self::Other(name) => f.write_str(name),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Setting<T> {
    pub value: T,
    pub origin: Origin,
}

impl<T> Setting<T> {
    pub fn map<U>(self, convert: impl FnOnce(T) -> U) -> Setting<U> {
        Setting { value: convert(self.value), origin: self.origin }
    }

    /// A setting for each item of a list.
    pub fn flat_map<U>(self, split: impl FnOnce(T) -> Vec<U>) -> Vec<Setting<U>> {
        split(self.value).into_iter().map(|value| Setting { value, origin: self.origin.clone() }).collect()
    }
}

impl Setting<String> {
    /// The first of these variables that is set.
    pub fn from_variables(process: &Process, names: &[&str]) -> Option<Self> {
        names
            .iter()
            .find_map(|name| Some(Self { value: process.text(name)?, origin: Origin::Variable((*name).to_owned()) }))
    }

    /// Splits a list that is separated by white space.
    fn words(self) -> Vec<Self> {
        self.flat_map(|list| list.split_whitespace().map(str::to_owned).collect())
    }
}

/// What an address is to its source.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    /// The source itself, or a mirror that replaces it.
    Main,
    /// Searched besides the main address. It may hold only part of the source.
    Extra,
    /// A conda channel with another name. It may proxy conda-forge, so archives are looked for there. Its metadata
    /// isn't read, since it may describe other builds.
    OtherChannel,
    /// One folder of wheels, as for pip's `find-links`.
    Flat,
    /// A folder of conda's or mamba's package cache, which has the archive that is wanted.
    CondaCache,
}

/// An address from a tool's settings, not parsed yet.
#[derive(Clone)]
pub struct AddressSetting {
    pub text: Setting<String>,
    pub role: Role,
    /// A login that the tool keeps apart from the address.
    pub login: Option<Login>,
}

impl AddressSetting {
    pub fn new(text: Setting<String>, role: Role) -> Self {
        Self { text, role, login: None }
    }
}

#[derive(Default)]
pub struct ToolSettings {
    /// Where conda-forge's packages may be, in the order to try.
    pub channels: Vec<AddressSetting>,
    /// Where wheels may be, in the order to try.
    pub indexes: Vec<AddressSetting>,
    pub ca_bundle: Option<PathBuf>,
    pub connection: Connection,
}

pub struct UserSettings {
    pub conda: ToolSettings,
    pub pixi: ToolSettings,
    pub pip: ToolSettings,
    pub uv: ToolSettings,
}

impl UserSettings {
    pub fn read(process: &Process, scope: Scope) -> Self {
        Self {
            conda: conda::read(process),
            pixi: pixi::read(process, scope),
            pip: pip::read(process),
            uv: uv::read(process, scope),
        }
    }

    pub fn ca_bundles(&self) -> impl Iterator<Item = PathBuf> {
        [&self.conda, &self.pixi, &self.pip, &self.uv].into_iter().filter_map(|tool| tool.ca_bundle.clone())
    }
}

/// One tool's parsed files, from the highest precedence to the lowest.
struct Files<T>(Vec<(PathBuf, T)>);

impl<T> Files<T> {
    fn read(paths: impl IntoIterator<Item = PathBuf>, parse: impl Fn(&Path, &str) -> Option<T>) -> Self {
        let read = |path: PathBuf| {
            let contents = parse(&path, &text::read_allowing_nul(&path, yaml::MAX_BYTES).ok()?)?;
            Some((path, contents))
        };
        Self(paths.into_iter().filter_map(read).collect())
    }

    /// For a key where one file overrides the others.
    fn first<V>(&self, get: impl Fn(&T) -> Option<V>) -> Option<Setting<V>> {
        self.0.iter().find_map(|(path, file)| Some(Setting { value: get(file)?, origin: Origin::File(path.clone()) }))
    }

    /// For a list that is joined across files.
    fn all<V>(&self, get: impl Fn(&T) -> Vec<V>) -> Vec<Setting<V>> {
        let items =
            |(path, file): &(PathBuf, T)| Setting { value: file, origin: Origin::File(path.clone()) }.flat_map(&get);
        self.0.iter().flat_map(items).collect()
    }
}

/// The folders to search for a project's settings, nearest first. As for cudapin's own project, the search stops before
/// a parent that another user owns, since anyone can put a file in `/tmp`.
fn project_folders(process: &Process, scope: Scope) -> Vec<&Path> {
    if scope == Scope::User {
        return Vec::new();
    }
    let parents = process.cwd.ancestors().skip(1).take_while(|folder| !crate::disk::is_owned_by_another_user(folder));
    std::iter::once(process.cwd.as_path()).chain(parents).collect()
}

/// The system's configuration folders, by the XDG convention.
fn system_config_folders(process: &Process) -> Vec<PathBuf> {
    let listed = process.path_list("XDG_CONFIG_DIRS");
    if listed.is_empty() { vec!["/etc/xdg".into()] } else { listed }
}

/// The spellings of a boolean that these tools accept.
fn parse_bool(text: &str) -> Option<bool> {
    match text.to_lowercase().as_str() {
        "true" | "yes" | "on" | "y" | "1" => Some(true),
        "false" | "no" | "off" | "n" | "0" => Some(false),
        _ => None,
    }
}

fn is_switched_on(process: &Process, variable: &str) -> bool {
    process.text(variable).and_then(|value| parse_bool(&value)) == Some(true)
}
