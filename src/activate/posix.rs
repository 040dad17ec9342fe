//! The environment as a script for bash, zsh and any POSIX shell.
//!
//! The script reads the old values when it's loaded, so it can be saved and used in another shell. Every line ends in
//! `;` and there are no comments, so it also survives an `eval` with no quotes.

use std::path::Path;

use itertools::Itertools;

use super::earlier::{self, PREFIX_KEY, RECORD, SAVED};
use super::{ForwardDriver, LD_LIBRARY_PATH, SearchPath, ShellEnvironment, join_paths};

/// Writes a single quote as `"'"` rather than `\'`, because Apptainer's built-in shell keeps that backslash in an
/// `export`.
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

/// Defines `_cudapin_put NAME VALUE`, which unsets the variable if the value is empty. `report` runs first.
pub(super) fn define_put(report: &str) -> String {
    format!(r#"_cudapin_put() {{ {report}if test -n "$2"; then export "$1=$2"; else unset "$1"; fi; }};"#)
}

pub fn posix(environment: &ShellEnvironment) -> String {
    let values =
        environment.assignments().map(|(name, value)| format!("export {name}={};", quote(&value.to_string_lossy())));
    let changes = changes(environment).into_iter().map(|(_, script)| script);
    let script = values.chain(changes).join("\n") + "\nunset _cudapin_old _cudapin_new;";
    if environment.is_image {
        return script;
    }
    format!(
        "{}\n{}\n{script}\nunset -f _cudapin_put; unset _cudapin_name _cudapin_item;",
        define_put(""),
        undo_earlier(environment)
    )
}

/// Does what [`earlier::undo`] does, then saves the user's values that `environment` is about to override.
pub(super) fn undo_earlier(environment: &ShellEnvironment) -> String {
    let values = earlier::value_variables().join(" ");
    let flags = earlier::flag_variables().join(" ");
    let paths = earlier::path_variables().join(" ");
    let read = r#"eval "_cudapin_old=\${$_cudapin_name-}";"#;
    let recorded =
        |key: &str| format!(r#"_cudapin_item="${{{RECORD}#*:{key}=}}"; _cudapin_item="${{_cudapin_item%%:*}}";"#);
    let (flag, prefix) = (recorded("$_cudapin_name"), recorded(PREFIX_KEY));
    let save = environment.values.iter().map(|(name, _)| name);
    let save = save.map(|name| format!("\n_cudapin_put {SAVED}{name} \"${{{name}-}}\";")).join("");
    // An absent key leaves `_cudapin_item` empty, because the record starts with a colon.
    format!(
        r#"if test -n "${{{RECORD}-}}"; then
  for _cudapin_name in {values}; do
    {read} eval "_cudapin_new=\${{{SAVED}$_cudapin_name-}}";
    case "${RECORD}" in *":$_cudapin_name=$_cudapin_old:"*) _cudapin_put "$_cudapin_name" "$_cudapin_new" ;; esac;
    _cudapin_put "{SAVED}$_cudapin_name" '';
  done;
  for _cudapin_name in {flags}; do
    {read} _cudapin_old=" $_cudapin_old "; {flag}
    test -n "$_cudapin_item" || continue;
    case "$_cudapin_old" in *" $_cudapin_item "*)
      _cudapin_new="${{_cudapin_old%%" $_cudapin_item "*}} ${{_cudapin_old#*" $_cudapin_item "}}";
      _cudapin_new="${{_cudapin_new# }}"; _cudapin_put "$_cudapin_name" "${{_cudapin_new% }}" ;;
    esac;
  done;
  {prefix}
  for _cudapin_name in {paths}; do
    {read} _cudapin_old="$_cudapin_old:"; _cudapin_new='';
    test -n "$_cudapin_item" || break;
    case "$_cudapin_old" in *"$_cudapin_item"*) ;; *) continue ;; esac;
    while test -n "$_cudapin_old"; do
      case "${{_cudapin_old%%:*}}" in
        ''|"$_cudapin_item"|"$_cudapin_item"/*) ;;
        *) _cudapin_new="$_cudapin_new:${{_cudapin_old%%:*}}" ;;
      esac;
      _cudapin_old="${{_cudapin_old#*:}}";
    done;
    _cudapin_put "$_cudapin_name" "${{_cudapin_new#:}}";
  done;
  for _cudapin_name in {paths}; do
    case "${RECORD}" in *":$_cudapin_name="*) ;; *) continue ;; esac;
    {read} _cudapin_old="$_cudapin_old:"; _cudapin_new='';
    while test -n "$_cudapin_old"; do
      _cudapin_item="${{_cudapin_old%%:*}}"; _cudapin_old="${{_cudapin_old#*:}}";
      case "${RECORD}" in *":$_cudapin_name=$_cudapin_item:"*) ;; *) _cudapin_new="$_cudapin_new${{_cudapin_item:+:}}$_cudapin_item" ;; esac;
    done;
    _cudapin_put "$_cudapin_name" "${{_cudapin_new#:}}";
  done;
fi;{save}"#
    )
}

/// For each variable whose new value depends on its old one, the commands that change it.
pub(super) fn changes(environment: &ShellEnvironment) -> Vec<(&'static str, String)> {
    let paths = environment.paths.iter().map(|path| (path.name, change_path(path, environment.clashing_files(path))));
    let flags = environment.flags.iter().map(|(name, flag)| {
        let flag = quote(flag);
        (
            *name,
            format!(
                r#"case " ${{{name}-}} " in *' '{flag}' '*) ;; *) export {name}="${{{name}:+${name} }}"{flag} ;; esac;"#
            ),
        )
    });
    paths
        .chain(flags)
        .chain(environment.forward.iter().map(|forward| (LD_LIBRARY_PATH, add_forward(forward))))
        .collect()
}

fn change_path(path: &SearchPath, clashing_files: &[String]) -> String {
    let SearchPath { name, first, last, replaces } = path;
    let added_earlier =
        first.iter().filter(|entry| replaces.as_ref().is_none_or(|root| *entry == root || !entry.starts_with(root)));
    let added_earlier = added_earlier
        .map(|entry| quote_path(entry))
        .chain(replaces.iter().map(|root| format!("{}/*", quote_path(root))));
    let stubs = if path.drops_stubs() { "|*/stubs|*/stubs/" } else { "" };
    let added_earlier = added_earlier.map(|pattern| format!("|{pattern}")).join("");
    // With nothing to put first, the new value would start with an empty entry.
    let trim = if first.is_empty() { "{_cudapin_new#:}" } else { "_cudapin_new" };
    let unless_clashing = match clashing_files.join(" ") {
        names if names.is_empty() => names,
        names => format!(
            r#"for _cudapin_name in {names}; do test -f "${{_cudapin_old%%:*}}/$_cudapin_name" && break; done || "#
        ),
    };
    let first = quote(&join_paths(first));
    let append = |entry: String| {
        format!(r#"case ":$_cudapin_new:" in *:{entry}:*) ;; *) _cudapin_new="$_cudapin_new:"{entry} ;; esac;"#)
    };
    let append_last = last.iter().map(|entry| append(quote_path(entry)) + "\n").join("");
    format!(
        r#"_cudapin_old="${{{name}-}}:";
_cudapin_new={first};
while test -n "$_cudapin_old"; do
  case "${{_cudapin_old%%:*}}" in
    ''{stubs}{added_earlier}) ;;
    *) {unless_clashing}_cudapin_new="$_cudapin_new:${{_cudapin_old%%:*}}" ;;
  esac;
  _cudapin_old="${{_cudapin_old#*:}}";
done;
{append_last}export {name}="${trim}";"#
    )
}

fn add_forward(forward: &ForwardDriver) -> String {
    let check = forward.check_command(quote);
    let folder = quote_path(&forward.folder);
    format!(r#"if {check}; then export {LD_LIBRARY_PATH}={folder}":${LD_LIBRARY_PATH}"; fi;"#)
}
