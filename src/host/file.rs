//! Target files: what `probe -o` writes, what people write by hand, and saved reports.

use std::fmt;
use std::ops::Range;
use std::path::Path;

use indexmap::IndexMap;
use itertools::Itertools;
use serde::de::{self, Deserializer, IgnoredAny, MapAccess, Visitor};
use serde::{Deserialize, Serialize};
use serde_with::{DisplayFromStr, PickFirst, serde_as};

use super::{Reading, Status, report};
use crate::catalog::{DriverSpec, GpuSpec};
use crate::error::{Error, ErrorKind, Result};
use crate::model::{Arch, CudaVersion, Gpu, Version};
use crate::util::text;
use crate::util::yaml::{self, Document, Keys, List};

const FORMAT: u32 = 1;
const EXAMPLE: &str = "a target, like {driver: \"550.54.15\", gpus: [a100]}";
const MAX_BYTES: u64 = 64 << 20;
/// Enough for about 25,000 nodes with eight GPUs each, even if no two are alike.
const MAX_YAML_BYTES: u64 = 16 << 20;
/// Keys allowed in a single-target file: `version`, then the target's fields.
const SINGLE_TARGET_KEYS: &[&str] = &["version", "driver", "cuda", "gpus", "glibc", "arch", "status", "nodes"];
const TARGET_KEYS: &[&str] = SINGLE_TARGET_KEYS.split_at(1).1;

#[serde_as]
#[derive(Serialize, Deserialize)]
pub struct TargetFile {
    #[serde(default = "first_format")]
    #[serde_as(as = "PickFirst<(_, DisplayFromStr)>")]
    version: u32,
    targets: Vec<Reading>,
}

fn first_format() -> u32 {
    1
}

/// The value that `probe` prints as JSON and saves as YAML.
pub fn to_file(targets: &[Reading]) -> TargetFile {
    TargetFile { version: FORMAT, targets: targets.to_vec() }
}

pub fn read_targets(path: &Path) -> Result<Vec<Reading>> {
    parse_targets(path, &text::read_allowing_nul(path, MAX_BYTES)?)
}

/// Tries each format in turn: a YAML target file, the output of `probe --json`, then a report such as `nvidia-smi`'s.
/// `path` names the text in errors, and its extension helps to recognise YAML.
pub fn parse_targets(path: &Path, text: &str) -> Result<Vec<Reading>> {
    let text = &without_error_objects(text);
    let readings = if is_target_yaml(path, text) { read_target_yaml(path, text)? } else { read_log(path, text)? };
    if readings.is_empty() {
        return Err(Error::invalid_input(format!("{} names no driver and no GPU", path.display()))
            .hint(format!("cudapin reads the output of {}.", report::KNOWN_FORMS))
            .hint("To make a target file, run `cudapin probe -o FILE` or `nvidia-smi > FILE` on a GPU node."));
    }
    // Two readings that are alike but for their notes are one machine.
    let mut machines = IndexMap::<Reading, Vec<String>>::new();
    for mut reading in readings.into_iter().map(Reading::with_inferred_fields) {
        reading.limit_cuda_to_driver();
        let notes = std::mem::take(&mut reading.notes).into_iter().map(|note| format!("{}: {note}", path.display()));
        machines.entry(reading).or_default().extend(notes);
    }
    let with_notes =
        |(reading, notes): (Reading, Vec<String>)| Reading { notes: notes.into_iter().unique().collect(), ..reading };
    Ok(machines.into_iter().map(with_notes).collect())
}

fn read_log(path: &Path, text: &str) -> Result<Vec<Reading>> {
    let readings = read_probe_json(path, text)?;
    if !readings.is_empty() {
        return Ok(readings);
    }
    report::parse(text).map_err(|report::ParseError { line, problem }| {
        Error::invalid_input(problem).at(format_args!("{}:{line}", path.display()))
    })
}

/// The text before the line's first colon, in lower case and without quotes.
fn key_of(line: &str) -> Option<String> {
    line.split_once(':').map(|(key, _)| key.trim_matches([' ', '{', '"', '\'']).to_lowercase())
}

fn has_key(text: &str, wanted: &str) -> bool {
    text.lines().filter_map(key_of).any(|key| key == wanted)
}

/// Tells a YAML target file from a report, which also has `key: value` lines.
fn is_target_yaml(path: &Path, text: &str) -> bool {
    // JSON is YAML too, but the output of several nodes isn't a single document.
    if text.trim_start().starts_with('{') && text.contains("\"targets\"") {
        return false;
    }
    let describes_machine = has_key(text, "driver") || has_key(text, "gpus");
    let has_yaml_extension = path.extension().is_some_and(|extension| extension == "yaml" || extension == "yml");
    if has_yaml_extension && (describes_machine || has_key(text, "cuda")) {
        return true;
    }
    let first_line =
        text.lines().map(str::trim).find(|line| !line.is_empty() && !line.starts_with('#') && *line != "---");
    let starts_with_known_key =
        first_line.and_then(key_of).is_some_and(|key| key == "targets" || SINGLE_TARGET_KEYS.contains(&key.as_str()));
    starts_with_known_key && (describes_machine || has_key(text, "targets"))
}

fn read_target_yaml(path: &Path, text: &str) -> Result<Vec<Reading>> {
    let document = Document::with_limit(path, text, MAX_YAML_BYTES)?;
    document.check_version(FORMAT)?;
    if has_key(text, "targets") {
        Ok(document.parse::<TargetList>()?.0.targets)
    } else {
        Ok(vec![document.parse::<SingleTarget>()?.0.into()])
    }
}

struct TargetList(TargetFile);

impl<'de> Deserialize<'de> for TargetList {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Keys::read(deserializer, &["version", "targets"], "a list under `targets`").map(Self)
    }
}

struct SingleTarget(TargetFields);

impl<'de> Deserialize<'de> for SingleTarget {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Keys::read(deserializer, SINGLE_TARGET_KEYS, EXAMPLE).map(Self)
    }
}

/// Enough of an object to recognise it as the output of `probe --json`, in any format version.
#[derive(Deserialize)]
struct ProbeHeader {
    version: Option<StatedVersion>,
    #[serde(rename = "targets")]
    _targets: Vec<IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum StatedVersion {
    Number(u64),
    /// Checked when the whole object is read as a `TargetFile`.
    Invalid(IgnoredAny),
}

/// Reads every output of `probe --json` in the text, which may be a job's log with other lines around them.
fn read_probe_json(path: &Path, text: &str) -> Result<Vec<Reading>> {
    let mut readings = Vec::new();
    for (_, object) in json_objects(text, &["\"version\"", "\"targets\""]) {
        // Other programs' JSON can start with the same keys.
        let Ok(header) = ProbeHeader::deserialize(&object) else { continue };
        if let Some(StatedVersion::Number(version)) = header.version {
            yaml::check_format(path, version.try_into().unwrap_or(u32::MAX), FORMAT)?;
        }
        let file = TargetFile::deserialize(object)
            .map_err(|error| Error::from_cause(ErrorKind::InvalidInput, error).at(path.display()))?;
        // The header misses a version that is in quotes.
        yaml::check_format(path, file.version, FORMAT)?;
        readings.extend(file.targets);
    }
    Ok(readings)
}

/// What a `--json` command prints when it fails.
#[derive(Deserialize)]
struct ErrorObject {
    #[serde(rename = "error")]
    _error: ErrorFields,
}

/// Not `Error` itself, which would refuse a kind that a newer cudapin has added.
#[derive(Deserialize)]
struct ErrorFields {
    #[serde(rename = "kind")]
    _kind: String,
    #[serde(rename = "message")]
    _message: String,
}

/// Blanks out cudapin's own error objects, and keeps the line numbers. Their messages can name a driver and GPUs, which
/// would otherwise be read as a machine.
fn without_error_objects(text: &str) -> String {
    let mut kept = String::new();
    let mut position = 0;
    for (range, object) in json_objects(text, &["\"error\""]) {
        if range.start >= position && ErrorObject::deserialize(object).is_ok() {
            kept += &text[position..range.start];
            position = range.end;
            kept.extend(text[range].matches('\n'));
        }
    }
    kept + &text[position..]
}

/// Each valid JSON object in `text` that starts with one of `first_keys`, and its byte range.
///
/// Callers deserialize it into a type. Buffering it first limits its depth, allows repeated keys, and keeps line
/// numbers that count from the object's start out of error messages.
fn json_objects(text: &str, first_keys: &[&str]) -> impl Iterator<Item = (Range<usize>, serde_json::Value)> {
    text.match_indices('{').filter_map(move |(start, _)| {
        let body = text[start + 1..].trim_start();
        if !first_keys.iter().any(|key| body.starts_with(key)) {
            return None;
        }
        let mut stream = serde_json::Deserializer::from_str(&text[start..]).into_iter();
        let object = stream.next()?.ok()?;
        Some((start..start + stream.byte_offset(), object))
    })
}

/// A target as it appears in a file, with the shorthands that people may type.
#[derive(Deserialize)]
struct TargetFields {
    status: Option<Status>,
    driver: Option<DriverSpec>,
    cuda: Option<CudaVersion>,
    gpus: Option<List<GpuEntry>>,
    glibc: Option<Glibc>,
    arch: Option<Arch>,
    nodes: Option<List<String>>,
}

impl<'de> Deserialize<'de> for Reading {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Keys::read::<_, TargetFields>(deserializer, TARGET_KEYS, EXAMPLE).map(Self::from)
    }
}

impl From<TargetFields> for Reading {
    fn from(fields: TargetFields) -> Self {
        let (driver, cuda) = fields.driver.as_ref().map(DriverSpec::split).unwrap_or_default();
        let reading = Self {
            status: fields.status.unwrap_or(Status::Ok),
            driver,
            cuda: fields.cuda.or(cuda),
            glibc: fields.glibc.map(|glibc| glibc.0),
            arch: fields.arch,
            gpus: fields.gpus.into_iter().flat_map(|list| list.0).map(|gpu| gpu.0).collect(),
            nodes: fields.nodes.map(|list| list.0).unwrap_or_default(),
            notes: Vec::new(),
        };
        reading.with_inferred_fields()
    }
}

struct Glibc(Version);

impl std::str::FromStr for Glibc {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Version::parse_glibc(text).map(Self)
    }
}

impl<'de> Deserialize<'de> for Glibc {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        yaml::from_text(deserializer)
    }
}

/// A GPU as a user types it (`a100`, `8.0`), or as the mapping that `probe` writes.
struct GpuEntry(Gpu);

impl<'de> Deserialize<'de> for GpuEntry {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct AnyForm;
        impl<'de> Visitor<'de> for AnyForm {
            type Value = Gpu;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a GPU, like a100 or sm_80")
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<Gpu, E> {
                text.parse::<GpuSpec>().map(|gpu| gpu.0).map_err(E::custom)
            }

            fn visit_u64<E: de::Error>(self, number: u64) -> Result<Gpu, E> {
                self.visit_str(&number.to_string())
            }

            fn visit_f64<E: de::Error>(self, number: f64) -> Result<Gpu, E> {
                self.visit_str(&format!("{number:?}"))
            }

            fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Gpu, A::Error> {
                Keys { map, known: &["name", "capability"] }.into_struct()
            }
        }
        deserializer.deserialize_any(AnyForm).map(Self)
    }
}
