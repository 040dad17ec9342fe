//! conda's and mamba's settings: `.condarc` files, and the variables that override their keys.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use rattler_conda_types::{Channel, ChannelConfig};
use serde::Deserialize;
use serde_with::{DefaultOnError, MapSkipError, VecSkipError, serde_as};

use super::{AddressSetting, CHANNEL, Files, Origin, Role, Setting, ToolSettings, parse_bool};
use crate::fetch::connection::{ClientCertificate, Connection, HostPattern};
use crate::fetch::proxy::{self, LetterCase, ProxyRule};
use crate::process::{Process, parse_seconds};
use crate::util::yaml;

#[serde_as]
#[derive(Default, Deserialize)]
#[serde(default)]
struct Condarc {
    #[serde_as(as = "DefaultOnError<VecSkipError<_>>")]
    channels: Vec<String>,
    #[serde_as(as = "DefaultOnError<VecSkipError<_>>")]
    default_channels: Vec<String>,
    #[serde_as(as = "DefaultOnError")]
    mirrored_channels: ByChannel<Vec<String>>,
    #[serde_as(as = "DefaultOnError")]
    custom_multichannels: ByChannel<Vec<String>>,
    #[serde_as(as = "DefaultOnError")]
    custom_channels: ByChannel<String>,
    #[serde_as(as = "DefaultOnError")]
    channel_alias: Option<String>,
    #[serde_as(as = "DefaultOnError")]
    #[serde(alias = "verify_ssl")]
    ssl_verify: Option<Scalar>,
    #[serde_as(as = "DefaultOnError")]
    #[serde(alias = "client_cert")]
    client_ssl_cert: Option<String>,
    #[serde_as(as = "DefaultOnError")]
    #[serde(alias = "client_cert_key")]
    client_ssl_cert_key: Option<String>,
    /// The keys are `SCHEME` or `SCHEME://HOST`, where the scheme may be `all`.
    #[serde_as(as = "DefaultOnError<MapSkipError<_, _>>")]
    proxy_servers: BTreeMap<String, Scalar>,
    #[serde_as(as = "DefaultOnError")]
    remote_read_timeout_secs: Option<Scalar>,
    #[serde_as(as = "DefaultOnError<VecSkipError<_>>")]
    pkgs_dirs: Vec<String>,
}

/// A mapping from channel names, of which only one matters here.
#[derive(Default, Deserialize)]
struct ByChannel<T> {
    #[serde(rename = "conda-forge")]
    conda_forge: Option<T>,
}

/// conda converts between these, so each is handled as text.
#[derive(Deserialize)]
#[serde(untagged)]
enum Scalar {
    Bool(bool),
    Number(f64),
    Text(String),
}

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bool(value) => value.fmt(f),
            Self::Number(value) => value.fmt(f),
            Self::Text(value) => value.fmt(f),
        }
    }
}

impl Condarc {
    /// The addresses that are given for conda-forge in particular. They take precedence over any channel alias.
    fn mirrors(&self) -> Option<Vec<String>> {
        let listed = [&self.mirrored_channels, &self.custom_multichannels];
        let listed = listed.into_iter().flat_map(|by_channel| by_channel.conda_forge.iter().flatten());
        let mut mirrors = listed.filter(|url| url.contains('/')).cloned().collect_vec();
        mirrors.extend(self.channels.iter().filter(|channel| channel_role(channel) == Some(Role::Main)).cloned());
        mirrors.extend(self.custom_channels.conda_forge.as_deref().map(channel_under));
        (!mirrors.is_empty()).then_some(mirrors)
    }
}

fn read_files(process: &Process) -> Files<Condarc> {
    Files::read(search_path(process), |path, text| yaml::Document::new(path, text).ok()?.parse().ok())
}

pub fn read(process: &Process) -> ToolSettings {
    let files = read_files(process);
    let lookup = |keys: &[&str], get: fn(&Condarc) -> Option<String>| {
        let names = keys.iter().flat_map(|key| [format!("CONDA_{key}"), format!("MAMBA_{key}")]).collect_vec();
        let setting = Setting::from_variables(process, &names.iter().map(String::as_str).collect_vec());
        Some(setting.or_else(|| files.first(get))?.map(|text| expand_variables(&text, process)))
    };
    let path = |setting: Setting<String>| process.absolute(Path::new(&setting.value));

    let mut settings = ToolSettings {
        channels: channels(process, &files, lookup(&["CHANNEL_ALIAS"], |file| file.channel_alias.clone())),
        connection: Connection { proxies: proxies(process, &files), ..Connection::default() },
        ..ToolSettings::default()
    };
    if let Some(verify) = lookup(&["SSL_VERIFY", "VERIFY_SSL"], |file| Some(file.ssl_verify.as_ref()?.to_string())) {
        match parse_bool(&verify.value) {
            Some(false) => settings.connection.unverified.push(verify.map(|_| HostPattern::Any)),
            // `truststore` means the system's certificates, which are always trusted.
            None if verify.value != "truststore" => settings.ca_bundle = Some(path(verify)),
            _ => {}
        }
    }
    let key = lookup(&["CLIENT_SSL_CERT_KEY"], |file| file.client_ssl_cert_key.clone()).map(path);
    settings.connection.client_certificate = lookup(&["CLIENT_SSL_CERT"], |file| file.client_ssl_cert.clone())
        .map(|certificate| ClientCertificate { certificate: path(certificate), key });
    settings.connection.timeout =
        lookup(&["REMOTE_READ_TIMEOUT_SECS"], |file| Some(file.remote_read_timeout_secs.as_ref()?.to_string()))
            .and_then(|seconds| parse_seconds(&seconds.value).ok());
    settings
}

/// The folders in which conda, mamba or micromamba may keep archives. A setting doesn't hide the default ones, which may
/// hold what was downloaded before it was made.
pub fn package_caches(process: &Process) -> Vec<PathBuf> {
    let in_variables = ["CONDA_PKGS_DIRS", "MAMBA_PKGS_DIRS"].into_iter().filter_map(|name| process.text(name));
    let in_variables = in_variables.flat_map(|list| list.split(',').map(|it| it.trim().to_owned()).collect_vec());
    let in_files = read_files(process).all(|file| file.pkgs_dirs.clone()).into_iter().map(|folder| folder.value);
    let configured = in_variables.chain(in_files).filter(|folder| !folder.is_empty());
    let configured = configured.map(|folder| process.absolute(Path::new(&expand_variables(&folder, process))));

    let in_home = [".conda", ".mamba", "micromamba"].map(|name| process.home().map(|home| home.join(name)));
    let micromamba = process.xdg("XDG_DATA_HOME", ".local/share").map(|data| data.join("mamba"));
    let roots = installations(process).into_iter().chain(in_home).chain([micromamba]).flatten();
    configured.chain(roots.map(|root| root.join("pkgs"))).unique().collect()
}

/// The root folders of conda and mamba.
fn installations(process: &Process) -> [Option<PathBuf>; 3] {
    // conda sets CONDA_ROOT only for itself, so the root is usually known only from where the program is.
    let program = process.path("CONDA_EXE").or_else(|| process.which("conda")?.canonicalize().ok());
    let above_program = program.and_then(|program| Some(program.parent()?.parent()?.to_owned()));
    [process.path("CONDA_ROOT"), process.path("MAMBA_ROOT_PREFIX"), above_program]
}

/// Where conda finds conda-forge when nothing is set.
pub fn default_channel(process: &Process) -> Setting<String> {
    let channel = Channel::from_name(CHANNEL, &ChannelConfig::default_with_root_dir(process.cwd.clone()));
    Setting { value: channel.base_url.as_str().to_owned(), origin: Origin::Other("conda's default") }
}

/// What an entry in a list of channels is to conda-forge. `None` for a bare name, which gives no address.
pub(super) fn channel_role(channel: &str) -> Option<Role> {
    let name = channel.split_once("://")?.1.trim_end_matches('/').rsplit('/').next()?;
    Some(match name {
        CHANNEL => Role::Main,
        // Such as Artifactory's `conda-forge-remote`.
        _ if name.contains(CHANNEL) => Role::Extra,
        _ => Role::OtherChannel,
    })
}

fn channel_under(server: &str) -> String {
    format!("{}/{CHANNEL}", server.trim_end_matches('/'))
}

fn channels(process: &Process, files: &Files<Condarc>, alias: Option<Setting<String>>) -> Vec<AddressSetting> {
    let in_variable = Setting::from_variables(process, &["CONDA_CHANNELS"])
        .map(|list| list.flat_map(|list| list.split(',').map(|channel| channel.trim().to_owned()).collect()));
    let in_files = files.all(|file| [&file.channels[..], &file.default_channels[..]].concat());
    let with_role = |channel: Setting<String>| {
        let role = channel_role(&channel.value)?;
        Some(AddressSetting::new(channel, role))
    };
    let mirrors = match files.first(Condarc::mirrors) {
        Some(mirrors) => mirrors.flat_map(|list| list),
        None => Vec::from_iter(alias.map(|alias| alias.map(|server| channel_under(&server)))),
    };

    let mut channels = in_variable.into_iter().flatten().filter_map(with_role).collect_vec();
    channels.extend(mirrors.into_iter().map(|mirror| AddressSetting::new(mirror, Role::Main)));
    channels.extend(in_files.into_iter().filter_map(with_role));
    channels.sort_by_key(|channel| channel.role != Role::Main);
    for channel in &mut channels {
        channel.text.value = expand_variables(&channel.text.value, process);
    }
    channels
}

/// When conda downloads a package, `proxy_servers` overrides the variables, `NO_PROXY` included.
fn proxies(process: &Process, files: &Files<Condarc>) -> Vec<ProxyRule> {
    let entries =
        files.all(|file| file.proxy_servers.iter().map(|(key, proxy)| (key.clone(), proxy.to_string())).collect());
    let rule = |Setting { value: (key, proxy), origin }: Setting<(String, String)>| {
        let (scheme, hosts) = match key.split_once("://") {
            Some((scheme, host)) => (scheme, HostPattern::exact(host)),
            None => (key.as_str(), HostPattern::Any),
        };
        let is_direct = proxy.is_empty() || parse_bool(&proxy) == Some(false);
        let proxy = (!is_direct).then(|| Setting { value: expand_variables(&proxy, process), origin });
        ProxyRule { scheme: (scheme != "all").then(|| scheme.to_owned()), hosts, proxy }
    };
    // The order in which `requests`, conda's HTTP library, tries the keys.
    let configured = entries.into_iter().map(rule);
    let configured = configured.sorted_by_key(|rule| (rule.scheme.is_none(), rule.hosts == HostPattern::Any));
    configured.chain(proxy::from_variables(process, LetterCase::Lower)).collect()
}

/// conda's `SEARCH_PATH` with mamba's additions, from the highest precedence to the lowest.
fn search_path(process: &Process) -> Vec<PathBuf> {
    let in_home = |name: &str| process.home().map(|home| home.join(name));
    let in_folder = |folder: Option<PathBuf>| {
        let names = [".mambarc", "condarc.d", "condarc", ".condarc"];
        folder.into_iter().flat_map(move |folder| names.map(|name| folder.join(name)))
    };

    let mut paths = [process.path("MAMBARC"), process.path("CONDARC")].into_iter().flatten().collect_vec();
    paths.extend(in_folder(process.path("CONDA_PREFIX")));
    paths.extend([in_home(".mambarc"), in_home(".condarc")].into_iter().flatten());
    let folders = [
        in_home(".conda"),
        in_home(".config/conda"),
        process.path("XDG_CONFIG_HOME").map(|config| config.join("conda")),
    ];
    let system = ["/var/lib/conda", "/etc/conda"].map(|folder| Some(folder.into()));
    paths.extend(folders.into_iter().chain(installations(process)).chain(system).flat_map(in_folder));
    paths.into_iter().unique().flat_map(expand_folder).collect()
}

/// A folder stands for its YAML files, of which the last by name has the highest precedence.
fn expand_folder(path: PathBuf) -> Vec<PathBuf> {
    if !path.is_dir() {
        return vec![path];
    }
    let files = crate::disk::names_in(&path).into_iter().sorted().rev().map(|name| path.join(name));
    files.filter(|file| file.extension().is_some_and(|ending| ending == "yml" || ending == "yaml")).collect()
}

/// conda expands `$NAME` and `${NAME}` in values, which is how tokens are kept out of the file.
fn expand_variables(text: &str, process: &Process) -> String {
    let pattern = regex::Regex::new(r"\$\{?(\w+)\}?").expect("a valid pattern");
    pattern
        .replace_all(text, |found: &regex::Captures<'_>| process.text(&found[1]).unwrap_or_else(|| found[0].to_owned()))
        .into_owned()
}
