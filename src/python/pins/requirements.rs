//! pip's requirements files, with those that they include.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use itertools::Itertools;
use regex::Regex;

use super::pin::{self, Pin};
use super::{Listing, MAX_BYTES, conda};
use crate::disk;
use crate::error::{Error, Result};
use crate::python::normalised_name;
use crate::util::{text, yaml};

const MAX_FILES: usize = 100;

/// A name, its extras, and the rest.
static REQUIREMENT: LazyLock<Regex> = LazyLock::new(|| pattern(r"^([\w.-]+)\s*(?:\[([^\]]*)\])?\s*(.*)$"));
/// An option's name and value, which a short option needn't separate.
static OPTION: LazyLock<Regex> = LazyLock::new(|| pattern(r"^(--[a-z-]+|-[a-z])[=\s]*(.*)$"));
static COMMENT: LazyLock<Regex> = LazyLock::new(|| pattern(r"(^|\s)#.*$"));
/// A line of `conda list --export`, which people save under the same name: `name=version=build`.
static CONDA_EXPORT: LazyLock<Regex> = LazyLock::new(|| pattern(r"^[\w.-]+=[^=\s]+=[^=\s]+$"));

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("a valid pattern")
}

pub fn parse(path: &Path, text: &str) -> Result<Listing> {
    let mut reader = Reader::default();
    reader.add_file(path, text, false)?;
    Ok(reader.listing)
}

#[derive(Default)]
pub struct Reader {
    pub listing: Listing,
    /// Each included file, and whether it was included as constraints.
    included: BTreeSet<(PathBuf, bool)>,
}

impl Reader {
    fn add_file(&mut self, path: &Path, text: &str, is_constraint: bool) -> Result<()> {
        if let Some(index) = yaml::merge_conflict_line(text) {
            return Err(Error::invalid_input("a merge conflict was left here").at(format_args!(
                "{}:{}",
                path.display(),
                index + 1
            )));
        }
        for (number, line) in logical_lines(text) {
            self.add_line(path, &line, is_constraint)
                .map_err(|error| error.at(format_args!("{}:{number}", path.display())))?;
        }
        Ok(())
    }

    /// `path` is the file that has the line.
    pub fn add_line(&mut self, path: &Path, line: &str, is_constraint: bool) -> Result<()> {
        // Options follow a requirement too, as hashes do.
        let words = line.split_whitespace().collect_vec();
        let requirement = words.iter().take_while(|word| !is_option(word)).join(" ");
        if !requirement.is_empty() {
            let pin = parse_requirement(&requirement)?;
            self.listing.pins.extend(pin.map(|pin| Pin { is_constraint, ..pin }));
            return Ok(());
        }
        let words = shlex::split(line).unwrap_or_else(|| words.into_iter().map(str::to_owned).collect());
        let mut words = words.iter().peekable();
        while let Some(word) = words.next() {
            let Some((_, [name, attached])) = OPTION.captures(word).map(|found| found.extract()) else { continue };
            let value = if attached.is_empty() {
                words.next_if(|next| !is_option(next)).map_or("", |next| next)
            } else {
                attached
            };
            match name {
                "-r" | "--requirement" => self.include(path, value, is_constraint)?,
                "-c" | "--constraint" => self.include(path, value, true)?,
                "-i" | "--index-url" => self.listing.indexes = vec![value.to_owned()],
                "-f" | "--find-links" | "--extra-index-url" => self.listing.extra_indexes.push(value.to_owned()),
                _ => {}
            }
        }
        Ok(())
    }

    fn include(&mut self, from: &Path, value: &str, is_constraint: bool) -> Result<()> {
        // `file:` is how an environment.yml often names its requirements.
        let value = value.strip_prefix("file://").or_else(|| value.strip_prefix("file:")).unwrap_or(value);
        if value.contains("://") {
            self.listing
                .warnings
                .push(format!("{} includes {value}, which wasn't downloaded or read.", from.display()));
            return Ok(());
        }
        let path = from.with_file_name("").join(value);
        if !self.included.insert((disk::real_path(&path), is_constraint)) {
            return Ok(());
        }
        if self.included.len() > MAX_FILES {
            return Err(Error::invalid_input(format!("over the limit of {MAX_FILES} included files")));
        }
        // Opening a named pipe would wait for ever.
        if !path.is_file() {
            return Err(Error::invalid_input(format!("it includes `{value}`, and {} isn't a file", path.display())));
        }
        self.add_file(&path, &text::read(&path, MAX_BYTES)?, is_constraint)
    }
}

fn is_option(word: &str) -> bool {
    word.starts_with('-')
}

/// Each line with its number, after continuation lines are joined and comments removed.
fn logical_lines(text: &str) -> Vec<(usize, String)> {
    let mut lines: Vec<(usize, String)> = Vec::new();
    let mut continues = false;
    for (index, line) in text.lines().enumerate() {
        let code = COMMENT.replace(line, "");
        let code = code.trim_end();
        if !continues {
            lines.push((index + 1, String::new()));
        }
        continues = code.ends_with('\\');
        lines.last_mut().expect("a line was added").1.push_str(code.strip_suffix('\\').unwrap_or(code));
    }
    lines
}

/// `None` for a package that has nothing to do with CUDA.
fn parse_requirement(line: &str) -> Result<Option<Pin>> {
    let (requirement, marker) = line.split_once(';').map_or((line, None), |(left, right)| (left.trim(), Some(right)));
    let is_named_url = requirement.split_once('@').is_some_and(|(name, _)| !name.contains(['/', ':']));
    let pin = match Pin::of_file(requirement).filter(|_| !is_named_url) {
        Some(pin) => pin,
        None if CONDA_EXPORT.is_match(line) => return conda::parse_spec(line).map_err(Error::invalid_input),
        None if !pin::is_relevant(&pin::leading_name(line)) => return Ok(None),
        // A folder, such as `torch/`.
        None if requirement.contains('/') && !is_named_url => return Ok(None),
        None => parse_named(requirement).ok_or_else(|| {
            Error::invalid_input(format!("`{line}` isn't a requirement that pip accepts"))
                .hint("Write it like torch==2.6.0.")
        })?,
    };
    let marker = marker.map(pin::parse_marker).transpose().map_err(Error::invalid_input)?.unwrap_or_default();
    Ok(pin::is_relevant(&pin.name).then_some(Pin { marker, ..pin }))
}

/// pep508_rs would parse this too, but it refuses the paths and `${VARIABLES}` that pip allows after `@`.
fn parse_named(requirement: &str) -> Option<Pin> {
    let found = REQUIREMENT.captures(requirement)?;
    let [name, extras, rest] = [1, 2, 3].map(|index| found.get(index).map_or("", |group| group.as_str()));
    let pin = match rest.strip_prefix('@') {
        Some(location) => Pin::of_file(location.trim()).unwrap_or_default(),
        None => Pin { versions: rest.trim_matches(['(', ')', ',', ' ']).parse().ok()?, ..Pin::default() },
    };
    let extras =
        extras.split(',').map(|extra| normalised_name(extra.trim())).filter(|extra| !extra.is_empty()).collect();
    Some(Pin { name: normalised_name(name), extras, ..pin })
}
