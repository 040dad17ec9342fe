//! The environment as a script for fish, where a variable whose name ends in PATH is a list.

use std::path::{Path, PathBuf};

use itertools::Itertools;

use super::earlier::{self, PREFIX_KEY, RECORD, SAVED};
use super::{LD_LIBRARY_PATH, SearchPath, ShellEnvironment};

pub(super) fn quote(text: &str) -> String {
    format!("'{}'", text.replace('\\', r"\\").replace('\'', r"\'"))
}

/// Each path quoted, with a space before it.
fn words(paths: &[PathBuf]) -> String {
    paths.iter().map(|path| format!(" {}", quote(&path.to_string_lossy()))).join("")
}

pub fn fish(environment: &ShellEnvironment) -> String {
    let values =
        environment.assignments().map(|(name, value)| format!("set -gx {name} {};", quote(&value.to_string_lossy())));
    let flags = environment.flags.iter().map(|(name, flag)| {
        let pattern = quote(&format!(" {} ", regex::escape(flag)));
        let flag = quote(flag);
        format!(r#"string match -qr -- {pattern} " ${name} "; or set -gx {name} (string trim -- "${name} "{flag} | string collect);"#)
    });
    let forward = environment.forward.iter().map(|forward| {
        let check = forward.check_command(quote);
        format!(
            "if {check}; set -gx {LD_LIBRARY_PATH} {} ${LD_LIBRARY_PATH}; end;",
            quote(&forward.folder.to_string_lossy())
        )
    });
    let paths = environment.paths.iter().map(|path| change_path(path, environment.clashing_files(path)));
    std::iter::once(undo_earlier(environment)).chain(values).chain(paths).chain(flags).chain(forward).join("\n")
}

/// Does what [`earlier::undo`] does, then saves the user's values that `environment` is about to override.
fn undo_earlier(environment: &ShellEnvironment) -> String {
    let values = earlier::value_variables().join(" ");
    let flags = earlier::flag_variables().join(" ");
    let paths = earlier::path_variables().join(" ");
    let save = environment.values.iter().map(|(name, _)| name);
    let save = save.map(|name| format!("\ntest -z \"${name}\"; or set -gx {SAVED}{name} ${name};")).join("");
    format!(
        r#"if test -n "${RECORD}";
  set -l items (string split -- : ${RECORD});
  set -l name; set -l item;
  for name in {values};
    set -l saved {SAVED}$name;
    if contains -- "$name=$$name" $items;
      if set -q $saved; set -gx $name $$saved; else; set -e $name; end;
    end;
    set -e $saved;
  end;
  for name in {flags};
    for item in (string replace -rf -- "^$name=" '' $items);
      set -gx $name (string replace -- " $item " ' ' " $$name " | string trim | string collect);
      test -n "$$name"; or set -e $name;
    end;
  end;
  for item in (string replace -rf -- '^{PREFIX_KEY}=' '' $items | string escape --style=regex);
    for name in {paths};
      string match -qr -- "^$item(/|\$)" '' $$name; or continue;
      set -gx $name (string match -rv -- "^\$|^$item(/|\$)" $$name);
      test -n "$$name"; or set -e $name;
    end;
  end;
  for name in {paths};
    for item in (string replace -rf -- "^$name=" '' $items | string escape --style=regex);
      set -gx $name (string match -rv -- "^\$|^$item\$" '' $$name);
      test -n "$$name"; or set -e $name;
    end;
  end;
end;{save}"#
    )
}

fn change_path(path: &SearchPath, clashing_files: &[String]) -> String {
    let SearchPath { name, first, last, replaces } = path;
    let literal = |path: &Path| regex::escape(&path.to_string_lossy());
    let added_earlier =
        first.iter().map(|entry| literal(entry)).chain(replaces.iter().map(|root| format!("{}/.*", literal(root))));
    let drop_pattern = quote(&format!(
        "(?s)^(|{})$",
        added_earlier.chain(path.drops_stubs().then(|| ".*/stubs/?".to_owned())).join("|")
    ));
    let unless_clashing = clashing_files.iter().map(|name| format!("or test -f $_cudapin_entry/{name}; ")).join("");
    let append = |entry: String| format!("contains -- {entry} $_cudapin_kept; or set -a _cudapin_kept {entry};\n");
    let append_last = last.iter().map(|entry| append(quote(&entry.to_string_lossy()))).join("");
    format!(
        "set -l _cudapin_kept;\nfor _cudapin_entry in ${name}; string match -qr -- {drop_pattern} $_cudapin_entry; {unless_clashing}or set -a _cudapin_kept $_cudapin_entry; end;\n\
         {append_last}set -gx {name}{} $_cudapin_kept;\nset -e _cudapin_kept; set -e _cudapin_entry; true;",
        words(first)
    )
}
