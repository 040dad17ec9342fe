//! The environment as a `.cargo/config.toml`, so that plain `cargo build` works and its binary finds the prefix.

use std::collections::BTreeMap;

use itertools::Itertools;
use serde::Deserialize;

use super::build::cargo_linker_variable;
use super::{LD_LIBRARY_PATH, ShellEnvironment, earlier};
use crate::model::Arch;
use crate::process::Process;
use crate::util::text;

const HEADER: &str = "# Written by `cudapin env --format cargo`.";

/// Quotes as JSON, whose strings are valid in TOML too.
fn quote(text: &str) -> String {
    serde_json::to_string(&text).expect("plain data")
}

pub fn cargo(environment: &ShellEnvironment, process: &Process) -> String {
    let mut variables = environment.apply(process);
    // cargo sets the library path itself. It doesn't read the linker's variable from `[env]`, so that becomes a key.
    variables.remove(LD_LIBRARY_PATH);
    variables.remove(earlier::RECORD);
    let linker = variables
        .remove(cargo_linker_variable(Arch::HOST))
        .map(|path| format!("linker = {}\n", quote(&path.to_string_lossy())));
    let variables = variables
        .iter()
        .map(|(name, value)| format!("{name} = {{ value = {}, force = true }}\n", quote(&value.to_string_lossy())));

    // RPATH, unlike RUNPATH, also applies when NVRTC opens libnvrtc-builtins.
    let rpath = environment.rpath.iter().map(|folder| format!("-rpath={}", folder.display()));
    let to_linker = std::iter::once("--disable-new-dtags".to_owned()).chain(rpath);
    let flags = to_linker.flat_map(|flag| ["-Clink-arg=-Xlinker".to_owned(), format!("-Clink-arg={flag}")]);
    let triple = format!("{}-unknown-linux-gnu", Arch::HOST);
    let configs = user_configs(process);
    let target_flags = configs.iter().find_map(|config| config.target.get(&triple)?.rustflags.as_ref());
    // cargo refuses to merge a list with a string under one key, but it joins the flags of all the tables that match.
    let own_table = match target_flags {
        Some(Flags::SpaceSeparated(_)) => {
            format!("\n[target.'cfg(all(target_os = \"linux\", target_arch = \"{}\"))']\n", Arch::HOST)
        }
        _ => String::new(),
    };
    // cargo ignores `build.rustflags` once a `target` table has flags, so it's copied if it's in use now.
    let displaced = if target_flags.is_none() { build_rustflags(process, &configs) } else { Vec::new() };
    let comment = if displaced.is_empty() {
        ""
    } else {
        "# cargo ignores `build.rustflags` when this key is set, so the first flags are copied from there.\n"
    };
    format!(
        "{HEADER} Its paths are this machine's, so don't commit it.\n\n[env]\n{}\n[target.{triple}]\n{}{own_table}{comment}rustflags = [{}]",
        variables.into_iter().join(""),
        linker.unwrap_or_default(),
        displaced.into_iter().chain(flags).map(|flag| quote(&flag)).join(", ")
    )
}

/// The keys of a cargo configuration file that set compiler flags.
#[derive(Default, Deserialize)]
#[serde(default)]
struct CargoConfig {
    build: FlagTable,
    target: BTreeMap<String, FlagTable>,
}

#[derive(Default, Deserialize)]
struct FlagTable {
    rustflags: Option<Flags>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Flags {
    List(Vec<String>),
    SpaceSeparated(String),
}

fn build_rustflags(process: &Process, configs: &[CargoConfig]) -> Vec<String> {
    let words = |text: &str| text.split_whitespace().map(str::to_owned).collect_vec();
    let mut flags = Vec::new();
    for config in configs.iter().rev() {
        // cargo joins lists across files, but a string overrides.
        match &config.build.rustflags {
            Some(Flags::List(list)) => flags.extend_from_slice(list),
            Some(Flags::SpaceSeparated(text)) => flags = words(text),
            None => {}
        }
    }
    flags.extend(words(&process.text("CARGO_BUILD_RUSTFLAGS").unwrap_or_default()));
    flags
}

/// The files that cargo reads in the working folder, from the highest precedence to the lowest, except cudapin's own.
fn user_configs(process: &Process) -> Vec<CargoConfig> {
    let cargo_home = process.path("CARGO_HOME").or_else(|| Some(process.home()?.join(".cargo")));
    let folders = process.cwd.ancestors().map(|folder| folder.join(".cargo")).chain(cargo_home).unique();
    let texts = folders.filter_map(|folder| {
        ["config", "config.toml"].iter().find_map(|name| text::read_allowing_nul(&folder.join(name), 1 << 20).ok())
    });
    texts.filter(|text| !text.starts_with(HEADER)).filter_map(|text| toml::from_str(&text).ok()).collect()
}
