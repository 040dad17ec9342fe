//! pip's settings: `pip.conf` files, and the variables that override their keys.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use ini::Ini;
use itertools::Itertools;

use super::{AddressSetting, Files, Origin, Role, Setting, ToolSettings, parse_bool, system_config_folders};
use crate::fetch::connection::{ClientCertificate, Connection, HostPattern};
use crate::fetch::proxy::{self, LetterCase, ProxyRule};
use crate::process::{Process, parse_seconds};
use crate::util::child;

/// A command's section overrides `global`, even the `global` of a file with higher precedence.
const SECTIONS: [&str; 3] = ["install", "download", "global"];

pub fn read(process: &Process) -> ToolSettings {
    let files = Files::read(search_path(process), |_, text| parse(text));
    let lookup = |key: &str| {
        let variable = format!("PIP_{}", key.to_uppercase().replace('-', "_"));
        let in_files = || SECTIONS.iter().find_map(|section| files.first(|file| value_in(file, section, key)));
        Setting::from_variables(process, &[&variable]).or_else(in_files)
    };
    let list = |key: &str| lookup(key).map(Setting::words).unwrap_or_default().into_iter();
    let path = |key: &str| lookup(key).map(|setting| process.absolute(Path::new(&setting.value)));

    let mut indexes = list("find-links").map(|folder| AddressSetting::new(folder, Role::Flat)).collect_vec();
    indexes.extend(lookup("index-url").map(|index| AddressSetting::new(index, Role::Main)));
    indexes.extend(list("extra-index-url").map(|index| AddressSetting::new(index, Role::Extra)));

    // Either of these settings makes pip ignore the proxy variables, `NO_PROXY` included.
    let proxy = lookup("proxy");
    let ignores_variables = lookup("no-proxy-env").is_some_and(|setting| parse_bool(&setting.value) == Some(true));
    let proxies = if proxy.is_some() || ignores_variables {
        vec![ProxyRule { scheme: None, hosts: HostPattern::Any, proxy }]
    } else {
        proxy::from_variables(process, LetterCase::Lower)
    };
    let timeout = lookup("timeout").or_else(|| lookup("default-timeout"));
    let connection = Connection {
        proxies,
        unverified: list("trusted-host").map(|host| host.map(|host| HostPattern::exact(&host))).collect(),
        client_certificate: path("client-cert").map(|certificate| ClientCertificate { certificate, key: None }),
        timeout: timeout.and_then(|seconds| parse_seconds(&seconds.value).ok()),
        logins: Vec::new(),
    };
    ToolSettings { channels: Vec::new(), indexes, ca_bundle: path("cert"), connection }
}

/// From the highest precedence to the lowest.
fn search_path(process: &Process) -> Vec<PathBuf> {
    let named = process.path("PIP_CONFIG_FILE");
    // This tells pip to read no file at all.
    if named.as_deref() == Some(Path::new("/dev/null")) {
        return Vec::new();
    }
    // pip reads the file in its own Python's prefix.
    let installation = process.which("pip").and_then(|pip| Some(pip.parent()?.parent()?.to_owned()));
    let mut folders = Vec::from_iter(process.path("VIRTUAL_ENV").or_else(|| process.path("CONDA_PREFIX")));
    folders.extend(installation);
    if !named.as_ref().is_some_and(|file| file.exists()) {
        folders.extend(process.xdg("XDG_CONFIG_HOME", ".config").map(|config| config.join("pip")));
        folders.extend(process.home().map(|home| home.join(".pip")));
    }
    folders.push("/etc".into());
    folders.extend(system_config_folders(process).iter().rev().map(|config| config.join("pip")));
    named.into_iter().chain(folders.iter().map(|folder| folder.join("pip.conf"))).collect()
}

fn parse(text: &str) -> Option<Ini> {
    let options =
        ini::ParseOption { enabled_escape: false, enabled_indented_mutiline_value: true, ..Default::default() };
    Ini::load_from_str_opt(text, options).ok()
}

/// As in pip, an empty value counts as unset.
fn value_in(file: &Ini, section: &str, key: &str) -> Option<String> {
    let is_key = |name: &str| name.to_lowercase().replace('_', "-").trim_start_matches("--") == key;
    let (_, value) = file.section(Some(section))?.iter().find(|(name, _)| is_key(name))?;
    Some(value.trim().to_owned()).filter(|value| !value.is_empty())
}

/// pip's help shows the index that it would use. It masks any password with stars, and then `pip config list` has it.
pub fn ask_pip(process: &Process) -> Option<Setting<String>> {
    let find = |pip: &[&str], arguments: [&str; 2], pattern: &str| {
        let mut command = Command::new(process.which(pip[0])?);
        // From `/`, so that `-m` can't import a `pip` folder that happens to be here.
        command.args(&pip[1..]).args(arguments).current_dir("/").env("COLUMNS", "2000").env("NO_COLOR", "1");
        let output = child::run(&mut command, Duration::from_secs(30)).ok()?.stdout;
        Some(regex::Regex::new(pattern).expect("a valid pattern").captures(&output)?[1].to_owned())
    };
    [&["pip"][..], &["pip3"], &["python3", "-m", "pip"]].into_iter().find_map(|pip| {
        let index = match find(pip, ["download", "--help"], r"--index-url[^(]*\(default\s+(\S+?)\)")? {
            hidden if hidden.contains("****") => find(pip, ["config", "list"], r"\.index-url='(\S+)'")?,
            plain => plain,
        };
        Some(Setting { value: index, origin: Origin::Other("pip") })
    })
}
