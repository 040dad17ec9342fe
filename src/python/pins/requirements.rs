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
/// The first line of `conda list --explicit`.
const CONDA_EXPLICIT: &str = "@EXPLICIT";

/// What one of pip's options means here.
#[derive(Clone, Copy, PartialEq)]
enum Effect {
    Requirements,
    Constraints,
    Index,
    ExtraIndex,
    UnusedValue,
    UnusedSwitch,
}

/// Every option that pip allows in a requirements file, and some that it once did.
const OPTIONS: [(Effect, &[&str]); 6] = [
    (Effect::Requirements, &["-r", "--requirement"]),
    (Effect::Constraints, &["-c", "--constraint"]),
    (Effect::Index, &["-i", "--index-url", "--pypi-url"]),
    (Effect::ExtraIndex, &["-f", "--find-links", "--extra-index-url"]),
    (
        Effect::UnusedValue,
        &[
            "-e",
            "--editable",
            "-C",
            "--config-settings",
            "--hash",
            "--no-binary",
            "--only-binary",
            "--trusted-host",
            "--use-feature",
            "--all-releases",
            "--only-final",
            "--global-option",
            "--install-option",
        ],
    ),
    (Effect::UnusedSwitch, &["--no-index", "--pre", "--prefer-binary", "--require-hashes"]),
];

impl Effect {
    /// pip accepts any start of a long option that no other option shares.
    fn of(option: &str) -> Result<Self> {
        let all = || OPTIONS.iter().flat_map(|(effect, names)| names.iter().map(move |name| (*name, *effect)));
        let found = all()
            .find(|(name, _)| *name == option)
            .or_else(|| all().filter(|(name, _)| name.starts_with(option)).exactly_one().ok());
        found.map(|(_, effect)| effect).ok_or_else(|| {
            let guess = if option == "-" { None } else { text::nearest(option, all().map(|(name, _)| name)) };
            let (option, guess) = (visible(option), text::did_you_mean(guess));
            Error::invalid_input(format!("`{option}` isn't an option that pip accepts in a requirements file{guess}"))
        })
    }
}

/// A name, its extras, and the rest.
static REQUIREMENT: LazyLock<Regex> = LazyLock::new(|| pattern(r"^([\w.-]+)\s*(?:\[([^\]]*)\])?\s*(.*)$"));
/// The outline of a requirement for any package: a name, its extras, and an address or versions. It's looser than pip is
/// about versions, which matter for only a few packages.
static ANY_REQUIREMENT: LazyLock<Regex> = LazyLock::new(|| {
    let version = r"\s*[[:word:].*+!${}-]+\s*";
    let versions = format!(r"\(?\s*[<>=!~]+{version}((,\s*[<>=!~]+|[<>]=?){version})*,?\s*\)?");
    pattern(&format!(r"^[[:word:]][[:word:].-]*\s*(\[[^\]]*\])?\s*(@.*|{versions})?$"))
});
/// The start of a path, a URL, or a variable that may hold one.
static LOCATION: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"^([./~]|\$\{|\w[\w.+@%-]*([/\\]|:[^\s:]|\.(whl|zip|tar|tgz|conda)\b))"));
static FIRST_OPTION: LazyLock<Regex> = LazyLock::new(|| pattern(r"(^|\s)-"));
/// An option's name and value, which a short option needn't separate.
static OPTION: LazyLock<Regex> = LazyLock::new(|| pattern(r"^(--[^=\s]*|-.?)[=\s]*(.*)$"));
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

    /// An item under `pip:` in the `environment.yml` at `path`. conda gives it to pip as a line of a requirements file.
    pub fn add_item(&mut self, path: &Path, item: &str) -> Result<()> {
        logical_lines(item).iter().try_for_each(|(_, line)| self.add_line(path, line, false))
    }

    /// `path` is the file that has the line.
    fn add_line(&mut self, path: &Path, line: &str, is_constraint: bool) -> Result<()> {
        // Options follow a requirement too, as hashes do.
        let (requirement, options) = line.split_at(FIRST_OPTION.find(line).map_or(line.len(), |found| found.start()));
        let (requirement, options) = (requirement.split_whitespace().join(" "), options.trim_start());
        if !requirement.is_empty() {
            let pin = parse_requirement(&requirement)?;
            self.listing.pins.extend(pin.map(|pin| Pin { is_constraint, ..pin }));
        }
        let words = shlex::split(options).unwrap_or_else(|| options.split_whitespace().map(str::to_owned).collect());
        let mut words = words.iter().map(String::as_str);
        let mut ignored = Vec::new();
        while let Some(word) = words.next() {
            let Some((_, [name, attached])) = OPTION.captures(word).map(|found| found.extract()) else {
                ignored.push(word);
                continue;
            };
            let effect = Effect::of(name)?;
            let value = if attached.is_empty() && effect != Effect::UnusedSwitch {
                words.next().ok_or_else(|| Error::invalid_input(format!("`{name}` needs a value on the same line")))?
            } else {
                attached
            };
            match effect {
                Effect::UnusedValue | Effect::UnusedSwitch => {}
                _ if !requirement.is_empty() => ignored.extend([name, value]),
                Effect::Requirements => self.include(path, value, is_constraint)?,
                Effect::Constraints => self.include(path, value, true)?,
                Effect::Index => self.listing.indexes = vec![value.to_owned()],
                Effect::ExtraIndex => self.listing.extra_indexes.push(value.to_owned()),
            }
        }
        if !ignored.is_empty() {
            self.listing.warnings.push(format!(
                "{}: pip ignores `{}` in the line `{}`. Give each requirement and each option a line of its own.",
                path.display(),
                ignored.join(" "),
                line.trim()
            ));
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

/// Spells out the characters that are invisible or look like others, such as a zero-width space or an en dash.
fn visible(text: &str) -> String {
    text.chars().map(|c| if c.is_ascii() { c.to_string() } else { c.escape_unicode().to_string() }).collect()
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
    let invalid = || {
        Error::invalid_input(format!("`{}` isn't a requirement that pip accepts", visible(line)))
            .hint("Write it like torch==2.6.0, alone on its line.")
    };
    // A line of no known form may hide a pin.
    let forms = [&ANY_REQUIREMENT, &LOCATION, &CONDA_EXPORT];
    if line != CONDA_EXPLICIT && !forms.iter().any(|form| form.is_match(requirement)) {
        return Err(invalid());
    }
    let is_named_url = requirement.split_once('@').is_some_and(|(name, _)| !name.contains(['/', ':']));
    let pin = match Pin::of_file(requirement).filter(|_| !is_named_url) {
        Some(pin) => pin,
        None if CONDA_EXPORT.is_match(line) => return conda::parse_spec(line).map_err(Error::invalid_input),
        None if !pin::is_relevant(&pin::leading_name(line)) => return Ok(None),
        // A folder, such as `torch/`.
        None if requirement.contains('/') && !is_named_url => return Ok(None),
        None => parse_named(requirement).ok_or_else(invalid)?,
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
