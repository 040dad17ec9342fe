//! The environment as a script for bash, zsh and any POSIX shell.
//!
//! The script reads the old values when it's loaded, so it can be saved and used in another shell. Every line ends in
//! `;` and there are no comments, so it also survives an `eval` with no quotes.

use std::fmt::Write;
use std::path::{Path, PathBuf};

use super::{Environment, SearchPath};
use crate::util::text;

/// A quote goes in double quotes, since the shell built into Apptainer keeps the backslash of `\'` in an `export`.
pub fn quote(text: &str) -> String {
    format!("'{}'", text.replace('\'', r#"'"'"'"#))
}

pub fn is_variable_name(name: &str) -> bool {
    !name.is_empty()
        && !name.starts_with(|c: char| c.is_ascii_digit())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

fn quote_path(path: &Path) -> String {
    quote(&path.to_string_lossy())
}

fn quote_list(paths: &[PathBuf]) -> String {
    quote(&text::join(paths.iter().map(|path| path.display()), ":"))
}

pub fn posix(environment: &Environment) -> String {
    let mut script = String::new();
    for (name, value) in &environment.values {
        let _ = writeln!(script, "export {name}={};", quote_path(value));
    }
    for SearchPath { name, first, last, replaces } in &environment.paths {
        let ours =
            first.iter().chain(last).filter(|entry| replaces.as_ref().is_none_or(|root| !entry.starts_with(root)));
        let ours =
            ours.map(|entry| quote_path(entry)).chain(replaces.iter().map(|root| format!("{}/*", quote_path(root))));
        let (ours, first) = (text::join(ours, "|"), quote_list(first));
        let last = if last.is_empty() { String::new() } else { format!(":{}", quote_list(last)) };
        let _ = write!(
            script,
            r#"_cudapin_old="${{{name}-}}:";
_cudapin_new={first};
while test -n "$_cudapin_old"; do
  case "${{_cudapin_old%%:*}}" in
    ''|*/stubs|*/stubs/|{ours}) ;;
    *) _cudapin_new="$_cudapin_new:${{_cudapin_old%%:*}}" ;;
  esac;
  _cudapin_old="${{_cudapin_old#*:}}";
done;
export {name}="$_cudapin_new"{last};
"#
        );
    }
    script + "unset _cudapin_old _cudapin_new;"
}
