//! Reading a base's variables, labels and entrypoint from the Apptainer scripts in it.

use std::collections::BTreeMap;

use super::{Base, Config};
use crate::image::files::Files;
use crate::image::{DEFAULT_PATH, SCRIPTS, VARIABLE_SCRIPTS};

/// A SIF keeps these scripts as they are. An OCI image can't run them, so their simple assignments are extracted.
pub fn read_config(files: Files) -> Base {
    let mut config = Config { from_scripts: true, ..Config::default() };
    for script in VARIABLE_SCRIPTS {
        // An assignment inside a conditional or a loop may not run, so it's skipped.
        let mut depth = 0;
        for line in files.read_text(format!("{SCRIPTS}/env/{script}")).lines() {
            let commands = line.split(';').filter_map(|command| command.split_whitespace().next());
            depth += commands
                .map(|word| {
                    i32::from(["if", "case", "for", "while"].contains(&word))
                        - i32::from(["fi", "esac", "done"].contains(&word))
                })
                .sum::<i32>();
            if depth == 0 {
                config.env.extend(parse_assignment(line, &config.env));
            }
        }
    }
    config.labels = serde_json::from_str(&files.read_text(format!("{SCRIPTS}/labels.json"))).unwrap_or_default();
    let runscript = format!("{SCRIPTS}/runscript");
    if files.data(&runscript).is_some() {
        config.entrypoint.push(runscript);
    }
    Base { files, config }
}

/// Parses `export NAME=value`, where the value may use earlier variables, or be Apptainer's `"${NAME:-"value"}"`.
/// `None` for any line that only a shell could evaluate.
fn parse_assignment(line: &str, earlier: &BTreeMap<String, String>) -> Option<(String, String)> {
    const ESCAPED_DOLLAR: &str = "\u{1}";
    let (name, value) = line.trim().trim_end_matches(';').strip_prefix("export ")?.split_once('=')?;
    let value =
        value.strip_prefix(&format!("\"${{{name}:-")).and_then(|rest| rest.strip_suffix("}\"")).unwrap_or(value);
    let one_word = |text: &str| shlex::split(text).filter(|words| words.len() <= 1).map(|words| words.concat());
    if value.starts_with('\'') && value.ends_with('\'') {
        return Some((name.to_owned(), one_word(value)?));
    }
    let word = one_word(&value.replace("\\$", ESCAPED_DOLLAR))?;
    let variable = regex::Regex::new(r"\$(?:\{(\w+)\}|(\w+))").expect("a valid pattern");
    let expanded = variable.replace_all(&word, |found: &regex::Captures<'_>| {
        let used = found.get(1).or(found.get(2)).map_or("", |used| used.as_str());
        match earlier.get(used) {
            Some(known) => known.replace('$', ESCAPED_DOLLAR),
            None if used == "PATH" => DEFAULT_PATH.to_owned(),
            None if used == name => String::new(),
            None => found[0].to_owned(),
        }
    });
    (!expanded.contains(['$', '`'])).then(|| (name.to_owned(), expanded.replace(ESCAPED_DOLLAR, "$")))
}

#[test]
fn only_plain_assignments_are_read() {
    let value =
        |line: &str| parse_assignment(line, &BTreeMap::from([("A".to_owned(), "/a".to_owned())])).map(|pair| pair.1);
    assert_eq!(value(r#"export G="${G:-"price \$5"}""#).unwrap(), "price $5");
    assert_eq!(value("export B=${A}/bin").unwrap(), "/a/bin");
    assert_eq!(value("export B='$A c'").unwrap(), "$A c");
    assert_eq!([value("export E=$HOME/data"), value("export B=1 C=2"), value("export D=$(date)")], [None, None, None]);
}
