//! Undoing the environment that was loaded earlier, so that nothing of one project stays in another's.
//!
//! Each environment describes itself in one variable, as `:prefix=PATH:NAME=VALUE:NAME=FLAG:NAME=ENTRY:`. A saved script
//! must undo what it finds when it's loaded, so `posix` and `fish` have the steps of [`undo`] in their own languages.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use itertools::Itertools;

use super::{ACTIVE_ENVIRONMENT, LD_LIBRARY_PATH, ROOT_VARIABLES, ShellEnvironment, build, python};
use crate::model::Component;
use crate::process::Process;

pub const RECORD: &str = "_CUDAPIN_LOADED";
/// With a variable's name after it, this holds the user's own value while cudapin overrides it.
pub const SAVED: &str = "_CUDAPIN_SAVED_";
pub const PREFIX_KEY: &str = "prefix";

/// A new value for each variable. `None` unsets it.
pub type Changes = BTreeMap<String, Option<OsString>>;

/// The variables that an environment may set outright.
pub fn value_variables() -> Vec<&'static str> {
    let in_manifest = Component::all().flat_map(|component| component.definition().variables.keys());
    let others = build::computed_variables().chain(ROOT_VARIABLES).chain(python::value_variables());
    in_manifest.map(String::as_str).chain(others).chain([ACTIVE_ENVIRONMENT]).sorted().dedup().collect()
}

/// The variables that an environment may append a flag to.
pub fn flag_variables() -> Vec<&'static str> {
    build::FLAG_VARIABLES.into_iter().chain(python::flag_variables()).unique().collect()
}

pub fn path_variables() -> Vec<&'static str> {
    let in_manifest = Component::all().flat_map(|component| component.definition().search_paths.keys());
    in_manifest.map(String::as_str).chain([LD_LIBRARY_PATH]).sorted().dedup().collect()
}

/// What takes the earlier environment out of `process`. A value that the user has changed since is kept.
pub fn undo(process: &Process) -> Changes {
    let mut changes = Changes::new();
    let Some(record) = process.text(RECORD) else { return changes };
    let recorded = |key: &str| record.split(':').find_map(|item| item.strip_prefix(key)?.strip_prefix('='));
    let mut put = |name: &str, value: OsString| {
        changes.insert(name.to_owned(), (!value.is_empty()).then_some(value));
    };
    for name in value_variables() {
        let saved = format!("{SAVED}{name}");
        if process.raw(name).is_some_and(|value| record.contains(&format!(":{name}={}:", value.display()))) {
            put(name, process.raw(&saved).unwrap_or_default().to_owned());
        }
        put(&saved, OsString::new());
    }
    for name in flag_variables() {
        let flags = format!(" {} ", process.text(name).unwrap_or_default());
        if let Some((before, after)) = recorded(name).and_then(|flag| flags.split_once(&format!(" {flag} "))) {
            put(name, format!("{before} {after}").trim().into());
        }
    }
    for name in path_variables() {
        let is_earlier = |entry: &PathBuf| {
            let entry = entry.to_string_lossy();
            recorded(PREFIX_KEY).is_some_and(|prefix| Path::new(&*entry).starts_with(prefix))
                || record.contains(&format!(":{name}={entry}:"))
        };
        let (dropped, kept): (Vec<_>, Vec<_>) = process.path_list(name).into_iter().partition(is_earlier);
        if !dropped.is_empty() {
            put(name, kept.into_iter().map(PathBuf::into_os_string).collect_vec().join(":".as_ref()));
        }
    }
    put(RECORD, OsString::new());
    changes
}

/// `process` as it was before the earlier environment was loaded.
pub fn undone(process: &Process) -> Process {
    process.with_changes(undo(process))
}

impl ShellEnvironment {
    /// The value of [`RECORD`]. An image has none, because its environment is never replaced.
    pub(super) fn record(&self) -> Option<String> {
        if self.is_image {
            return None;
        }
        // Other entries are listed one by one, because beside them lie folders that the user had on the paths.
        let prefix = self.prefix.iter().map(|path| format!("{PREFIX_KEY}={}:", path.display()));
        let values = self.values.iter().map(|(name, value)| format!("{name}={}:", value.display()));
        let flags = self.flags.iter().map(|(name, flag)| format!("{name}={flag}:"));
        let entries = self.outside_entries.iter().map(|(name, entry)| format!("{name}={}:", entry.display()));
        Some(format!(":{}", prefix.chain(values).chain(flags).chain(entries).join("")))
    }

    /// What undoing the earlier environment changes, among the variables that this one doesn't set.
    pub fn leftovers(&self, process: &Process) -> Changes {
        let own = self.apply(process);
        let mut changes = undo(process);
        changes.retain(|name, _| !own.contains_key(name.as_str()) && !name.starts_with(SAVED));
        changes
    }

    /// Gives `command` this environment in place of any earlier one.
    pub fn apply_to(&self, command: &mut std::process::Command, process: &Process) {
        for (name, value) in undo(process) {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        let before = undone(process);
        let overridden = self.values.iter().filter_map(|(name, _)| Some((name, before.raw(name)?)));
        command.envs(overridden.map(|(name, value)| (format!("{SAVED}{name}"), value))).envs(self.apply(process));
    }
}
