//! Finding each source's addresses: the flag, the variable, the user's conda, pixi, pip or uv settings, then the
//! default.

use std::sync::OnceLock;

use itertools::Itertools;

use super::Address;
use super::conda_caches::CondaCaches;
use super::connection::Connection;
use super::proxy::{self, LetterCase};
use super::settings::{self, AddressSetting, CHANNEL, Origin, Role, Scope, Setting, UserSettings};
use crate::error::{Error, Result};
use crate::model::{Component, Kind, Package, Source};
use crate::process::Process;

const NVIDIA_ARCHIVES: &str = "https://developer.download.nvidia.com/compute/cuda/redist";
pub(super) const NVIDIA_WHEELS: &str = "https://pypi.nvidia.com";

/// The sources' addresses from the command line. These override variables and other tools' settings.
#[derive(Clone, Debug, Default)]
pub struct Mirrors {
    pub conda_channel: Option<String>,
    pub wheel_index: Option<String>,
    pub nvidia_mirror: Option<String>,
    /// Open no connection.
    pub offline: bool,
}

impl Mirrors {
    /// Refuses a URL that could never work, before the command has done anything else.
    pub fn check(&self, process: &Process) -> Result<()> {
        let given = Source::ALL.iter().filter_map(|source| self.given(*source, process));
        given
            .filter(|given| given.value.contains("://"))
            .try_for_each(|url| Address::folder(&url.value, process).map(drop).map_err(|error| error.at(&url.origin)))
    }

    /// The flag, or else cudapin's variable.
    fn given(&self, source: Source, process: &Process) -> Option<Setting<String>> {
        let (from_flag, variable) = match source {
            Source::CondaForge => (&self.conda_channel, "CUDAPIN_CONDA_CHANNEL"),
            Source::Wheels => (&self.wheel_index, "CUDAPIN_WHEEL_INDEX"),
            Source::Nvidia => (&self.nvidia_mirror, "CUDAPIN_NVIDIA_MIRROR"),
        };
        let from_flag = from_flag.clone().map(|value| Setting { value, origin: Origin::Other(flag(source)) });
        from_flag.or_else(|| Setting::from_variables(process, &[variable]))
    }
}

pub fn flag(source: Source) -> &'static str {
    match source {
        Source::CondaForge => "--conda-channel",
        Source::Wheels => "--wheel-index",
        Source::Nvidia => "--nvidia-mirror",
    }
}

/// An add-on's archives are beside the toolkit's: in `cudnn/redist`, next to `cuda/redist`.
pub fn nvidia_root(toolkit: &Address, component: Component) -> Address {
    if component.kind() == Kind::AddOn {
        toolkit.with_folder_renamed("cuda", component.name())
    } else {
        toolkit.clone()
    }
}

/// One place where a source's packages may be.
#[derive(Clone)]
pub struct Root {
    pub address: Address,
    pub role: Role,
}

impl Root {
    pub fn is_nvidia_wheel_index(&self) -> bool {
        self.address.url().origin().ascii_serialization() == NVIDIA_WHEELS
    }
}

/// Looks each source up once, and only if it's needed: asking pip takes a while.
pub struct Sources {
    mirrors: Mirrors,
    process: Process,
    scope: Scope,
    roots: [OnceLock<Result<Vec<Root>>>; 3],
    conda_caches: OnceLock<CondaCaches>,
}

impl Sources {
    pub fn new(mirrors: &Mirrors, process: &Process, scope: Scope) -> Result<Self> {
        mirrors.check(process)?;
        Ok(Self {
            mirrors: mirrors.clone(),
            process: process.clone(),
            scope,
            roots: Default::default(),
            conda_caches: OnceLock::new(),
        })
    }

    /// In the order to try. One of them at least has the role [`Role::Main`].
    pub fn roots(&self, source: Source) -> Result<Vec<Root>> {
        self.roots[source as usize].get_or_init(|| self.find(source)).clone()
    }

    /// The folders in which conda or mamba has already saved the package's archive.
    pub fn cached_by_conda(&self, package: &Package) -> Vec<Root> {
        if package.source != Source::CondaForge {
            return Vec::new();
        }
        let caches = self.conda_caches.get_or_init(|| CondaCaches::new(settings::package_caches(&self.process)));
        let addresses =
            caches.folders_with(package).filter_map(|folder| Address::folder(folder.to_str()?, &self.process).ok());
        addresses.map(|address| Root { address, role: Role::CondaCache }).collect()
    }

    fn find(&self, source: Source) -> Result<Vec<Root>> {
        let reporter = &self.process.reporter;
        let mut roots = Vec::new();
        let mut unusable: Vec<(Role, Error)> = Vec::new();
        for (setting, connection) in self.candidates(source) {
            let (role, origin) = (setting.role, setting.text.origin.clone());
            match self.parse(setting, connection) {
                Ok(root) => {
                    let verb = if role == Role::Main { "is" } else { "may also be" };
                    reporter.detail(format_args!("{source} {verb} at {}, from {origin}", root.address));
                    roots.push(root);
                }
                Err(error) => unusable.push((role, error.at(origin))),
            }
        }
        // The default isn't used in place of a mirror that the user has chosen.
        let has_main = roots.iter().any(|root| root.role == Role::Main);
        for (role, error) in unusable {
            if role == Role::Main && !has_main {
                return Err(error);
            }
            reporter.detail(format_args!("Skipping an address of {source}: {error}"));
        }
        Ok(roots)
    }

    /// Each address, with the way to reach it. An address from a tool's settings is reached as that tool would.
    fn candidates(&self, source: Source) -> Vec<(AddressSetting, Connection)> {
        let process = &self.process;
        // The bare channel name means wherever conda would find it, unless a local folder has that name.
        let is_channel_name = |given: &Setting<String>| {
            source == Source::CondaForge && given.value == CHANNEL && !process.cwd.join(CHANNEL).is_dir()
        };
        let given = self.mirrors.given(source, process).filter(|given| !is_channel_name(given));
        // An address that the user gave may hold a login, so a cloned project can't send it through a proxy of its own.
        let settings = UserSettings::read(process, if given.is_some() { Scope::User } else { self.scope });
        let tools = match source {
            Source::CondaForge => vec![&settings.conda, &settings.pixi],
            Source::Wheels => vec![&settings.pip, &settings.uv, &settings.pixi],
            Source::Nvidia => Vec::new(),
        };
        // For an address that is no tool's own. `NO_PROXY` comes first, as the way to bypass a tool's proxy.
        let direct = Connection { proxies: proxy::exceptions(process, LetterCase::Upper), ..Connection::default() };
        let shared = tools.iter().fold(direct, |merged, tool| merged.merge(&tool.connection));
        if let Some(given) = given {
            return vec![(AddressSetting::new(given, Role::Main), shared)];
        }
        let mut candidates = Vec::new();
        for tool in tools {
            let addresses = if source == Source::CondaForge { &tool.channels } else { &tool.indexes };
            let addresses = addresses.iter().unique_by(|address| address.text.value.trim_end_matches('/'));
            candidates.extend(addresses.map(|address| (address.clone(), tool.connection.clone())));
        }
        // One tool's variable is a more recent choice than another tool's file.
        candidates.sort_by_key(|(address, _)| !matches!(address.text.origin, Origin::Variable(_)));
        if !candidates.iter().map(|(address, _)| address.role).contains(&Role::Main) {
            let default = self.default_address(source);
            // The index that pip reports may hold a login too, and `shared` may have a project's proxy.
            let connection = if default.value.contains('@') { settings.pip.connection.clone() } else { shared };
            candidates.push((AddressSetting::new(default, Role::Main), connection));
        }
        candidates
    }

    fn default_address(&self, source: Source) -> Setting<String> {
        let built_in = |address: &str| Setting { value: address.to_owned(), origin: Origin::Other("the default") };
        match source {
            Source::CondaForge => settings::default_channel(&self.process),
            Source::Wheels => settings::ask_pip(&self.process).unwrap_or_else(|| built_in(NVIDIA_WHEELS)),
            Source::Nvidia => built_in(NVIDIA_ARCHIVES),
        }
    }

    fn parse(&self, setting: AddressSetting, connection: Connection) -> Result<Root> {
        let mut address = Address::folder(&setting.text.value, &self.process)?.with_connection(connection);
        if setting.login.is_some() {
            address = address.with_login(setting.login);
        }
        Ok(Root { address, role: setting.role })
    }
}
