//! conda's `environment.yml`.
//!
//! rattler's type for it refuses the whole file over one line that it can't parse, and over selectors such as `sel(linux)`.

use std::path::Path;

use rattler_conda_types::{MatchSpec, ParseStrictness};
use serde::Deserialize;
use yaml_serde::Value;

use super::Listing;
use super::pin::{self, Pin};
use super::requirements::Reader;
use crate::error::{Error, Result};
use crate::util::yaml::Document;

const OTHER_SYSTEMS: [&str; 4] = ["osx", "win", "win64", "not linux"];
/// Parsing a range recurses once for each parenthesis.
const MAX_SPEC_BYTES: usize = 256;

#[derive(Deserialize)]
struct EnvironmentFile {
    channels: Option<Vec<Value>>,
    dependencies: Option<Vec<Value>>,
    /// A common mistake: it belongs in `dependencies`.
    pip: Option<Value>,
}

pub fn parse(path: &Path, text: &str) -> Result<Listing> {
    let for_linux = without_other_systems(text);
    let file: EnvironmentFile = Document::new(path, &for_linux)?.parse()?;
    let dependencies = file.dependencies.ok_or_else(|| {
        Error::invalid_input(format!("{} has no `dependencies`, so it isn't a conda environment file", path.display()))
    })?;
    let mut reader = Reader::default();
    // Selectors may have removed every item of the list.
    let has_selectors = for_linux.lines().ne(text.lines());
    let is_emptied = |dependency: &&Value| has_selectors && dependency.get("pip").is_some_and(Value::is_null);
    for dependency in dependencies.iter().filter(|dependency| !is_emptied(dependency)) {
        add_dependency(&mut reader, path, dependency).map_err(|error| error.at(path.display()))?;
    }
    // A channel such as nvidia/label/cuda-12.1.0 holds one release.
    let label = file.channels.iter().flatten().filter_map(Value::as_str).find(|name| name.contains("label/cuda-"));
    let mut listing = reader.listing;
    if file.pip.is_some() {
        listing.warnings.push(format!(
            "{} has `pip:` at its top level, where conda ignores it. Make it an item of `dependencies`.",
            path.display()
        ));
    }
    listing.pins.extend(label.and_then(|channel| {
        Some(Pin { is_conda: true, ..Pin::exact("cuda-version", channel.rsplit_once("cuda-")?.1) })
    }));
    Ok(listing)
}

/// conda-lock's selectors are comments, such as `# [osx]`. The lines are kept empty, so that their numbers stay.
fn without_other_systems(text: &str) -> String {
    let is_for_other = |line: &str| {
        let selector =
            line.rsplit_once('#').and_then(|(_, comment)| comment.trim().strip_prefix('[')?.strip_suffix(']'));
        selector.is_some_and(|selector| OTHER_SYSTEMS.contains(&selector))
    };
    text.lines().flat_map(|line| [if is_for_other(line) { "" } else { line }, "\n"]).collect()
}

fn add_dependency(reader: &mut Reader, path: &Path, dependency: &Value) -> Result<()> {
    let Value::Mapping(sections) = dependency else {
        return text_of(dependency)?.map_or(Ok(()), |spec| add_spec(&mut reader.listing, spec));
    };
    sections.iter().try_for_each(|(key, value)| match (key.as_str().unwrap_or_default(), value) {
        ("pip", Value::Sequence(items)) => {
            items.iter().try_for_each(|item| text_of(item)?.map_or(Ok(()), |line| reader.add_item(path, line)))
        }
        ("pip", _) => Err(Error::invalid_input("`pip:` isn't followed by a list")
            .hint("Indent each requirement under it, like `- torch==2.6.0`. For pip itself, write `- pip`.")),
        // mamba's selectors.
        ("sel(linux)" | "sel(unix)", _) => add_dependency(reader, path, value),
        (key, _) if key.starts_with("sel(") => Ok(()),
        _ => Err(not_a_package(dependency)),
    })
}

/// `None` for an empty item.
fn text_of(item: &Value) -> Result<Option<&str>> {
    match item {
        Value::Null => Ok(None),
        Value::String(text) if text.contains(" - ") => {
            Err(Error::invalid_input(format!("`{text}` is several items that YAML reads as one"))
                .hint("Indent every item of a list by the same amount."))
        }
        Value::String(text) => Ok(Some(text)),
        _ => Err(not_a_package(item)),
    }
}

fn not_a_package(item: &Value) -> Error {
    let yaml = yaml_serde::to_string(item).unwrap_or_default();
    Error::invalid_input(format!("`{}` isn't a package", yaml.lines().next().unwrap_or_default()))
        .hint("Write it with no colon, like cudatoolkit=11.6, or torch==2.6.0 for pip.")
        .hint("The only section in `dependencies` is `pip:`, in lower case.")
}

fn add_spec(listing: &mut Listing, spec: &str) -> Result<()> {
    if name_in(spec) == "python" {
        listing.python = parse_any_spec(spec).ok().map(|pin| pin.versions);
    }
    listing.pins.extend(parse_spec(spec).map_err(Error::invalid_input)?);
    Ok(())
}

fn name_in(spec: &str) -> String {
    pin::leading_name(spec.rsplit("::").next().unwrap_or(spec).trim())
}

/// `None` for a package that has nothing to do with CUDA.
pub fn parse_spec(spec: &str) -> Result<Option<Pin>, String> {
    // `conda list --export` lists pip's packages too, and their versions may be ones that conda can't parse.
    if let Some((name, version)) = spec.strip_suffix("=pypi_0").and_then(|rest| rest.split_once('=')) {
        return Ok(Some(Pin::exact(name, version)).filter(|pin| pin::is_relevant(&pin.name)));
    }
    pin::is_relevant(&name_in(spec)).then(|| parse_any_spec(spec)).transpose()
}

fn parse_any_spec(spec: &str) -> Result<Pin, String> {
    let (channel, rest) = spec.rsplit_once("::").unwrap_or(("", spec));
    if rest.len() > MAX_SPEC_BYTES {
        return Err(format!("the line for {} is over the limit of {MAX_SPEC_BYTES} bytes", name_in(spec)));
    }
    let parsed = MatchSpec::from_str(rest, ParseStrictness::Lenient)
        .map_err(|error| format!("`{spec}` isn't a package that conda accepts: {error}"))?;
    // conda's ranges are pip's, apart from alternatives, which are left open.
    let range = parsed.version.map(|range| range.to_string()).unwrap_or_default();
    let range = if range.starts_with(|first: char| first.is_ascii_digit()) { format!("=={range}") } else { range };
    let build = parsed.build.map(|build| build.to_string()).unwrap_or_default();
    Ok(Pin {
        name: name_in(spec),
        is_conda: true,
        versions: range.parse().unwrap_or_default(),
        origin: format!("{build} {channel}"),
        ..Pin::default()
    })
}
