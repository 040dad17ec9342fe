//! Reading a base's variables, labels and entrypoint from the Apptainer scripts in it.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex::{Captures, Regex};

use super::{Base, Config};
use crate::error::{Error, ErrorKind, Result};
use crate::image::files::Files;
use crate::image::{DEFAULT_PATH, SCRIPTS, VARIABLE_SCRIPTS};
use crate::util::text;

/// For all the text that takes the place of a `$NAME`. Each `export A=$A$A` doubles a value.
const MAX_SUBSTITUTED_BYTES: usize = 64 << 20;

static VARIABLE: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\$(?:\{(\w+)\}|(\w+))").expect("a valid pattern"));

/// A SIF keeps these scripts as they are. An OCI image can't run them, so their simple assignments are extracted.
pub fn read_config(files: Files) -> Result<Base> {
    let mut substituted = 0;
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
                config.env.extend(parse_assignment(line, &config.env, &mut substituted));
            }
            if substituted > MAX_SUBSTITUTED_BYTES {
                let limit = text::size(MAX_SUBSTITUTED_BYTES as u64);
                let message = format!("the variables in its {script} expand to more than {limit}, which is the limit");
                return Err(Error::new(ErrorKind::BadBase, message));
            }
        }
    }
    config.labels = serde_json::from_str(&files.read_text(format!("{SCRIPTS}/labels.json"))).unwrap_or_default();
    let runscript = format!("{SCRIPTS}/runscript");
    if files.data(&runscript).is_some() {
        config.entrypoint.push(runscript);
    }
    Ok(Base { files, config })
}

/// Parses `export NAME=value`, where the value may use earlier variables, or be Apptainer's `"${NAME:-"value"}"`.
/// `None` for any line that only a shell could evaluate. `substituted` counts the bytes that variables expand to, and
/// past the limit none is expanded.
fn parse_assignment(
    line: &str,
    earlier: &BTreeMap<String, String>,
    substituted: &mut usize,
) -> Option<(String, String)> {
    const ESCAPED_DOLLAR: &str = "\u{1}";
    let (name, value) = line.trim().trim_end_matches(';').strip_prefix("export ")?.split_once('=')?;
    let value =
        value.strip_prefix(&format!("\"${{{name}:-")).and_then(|rest| rest.strip_suffix("}\"")).unwrap_or(value);
    let one_word = |text: &str| shlex::split(text).filter(|words| words.len() <= 1).map(|words| words.concat());
    if value.starts_with('\'') && value.ends_with('\'') {
        return Some((name.to_owned(), one_word(value)?));
    }
    let word = one_word(&value.replace("\\$", ESCAPED_DOLLAR))?;
    let expanded = VARIABLE.replace_all(&word, |found: &Captures<'_>| {
        let used = found.get(1).or(found.get(2)).map_or("", |used| used.as_str());
        match earlier.get(used) {
            _ if *substituted > MAX_SUBSTITUTED_BYTES => String::new(),
            Some(known) => {
                *substituted += known.len();
                known.replace('$', ESCAPED_DOLLAR)
            }
            None if used == "PATH" => DEFAULT_PATH.to_owned(),
            None if used == name => String::new(),
            None => found[0].to_owned(),
        }
    });
    (!expanded.contains(['$', '`'])).then(|| (name.to_owned(), expanded.replace(ESCAPED_DOLLAR, "$")))
}

#[test]
fn only_plain_assignments_are_read() {
    let value = |line: &str| {
        parse_assignment(line, &BTreeMap::from([("A".to_owned(), "/a".to_owned())]), &mut 0).map(|pair| pair.1)
    };
    assert_eq!(value(r#"export G="${G:-"price \$5"}""#).unwrap(), "price $5");
    assert_eq!(value("export B=${A}/bin").unwrap(), "/a/bin");
    assert_eq!(value("export B='$A c'").unwrap(), "$A c");
    assert_eq!([value("export E=$HOME/data"), value("export B=1 C=2"), value("export D=$(date)")], [None, None, None]);
}

#[test]
fn a_value_that_keeps_doubling_is_refused() {
    use crate::image::files::{Layer, Node};
    let read = |doublings: usize| {
        let script = format!("export A=x\n{}", "export A=$A$A\n".repeat(doublings));
        let mut files = Files::default();
        files.put("/.singularity.d/env/90-environment.sh", Node::text(script, Layer::Base))?;
        read_config(files).map(|base| base.config.env["A"].len())
    };
    assert_eq!(read(10).unwrap(), 1024);
    assert!(read(60).unwrap_err().message.contains("more than 64 MiB"));
}
