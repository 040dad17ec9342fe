//! Reads `cudapin.yaml`.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};

use indexmap::IndexMap;
use itertools::Itertools;
use serde::Deserialize;
use serde::de::{self, Deserializer, MapAccess, Visitor};

use crate::catalog::DriverSpec;
use crate::error::{Error, Result};
use crate::host::Reading;
use crate::model::{Compat, Component, ComponentSpec, CudaRange, EnvironmentName, Prefer, Request, Source};
use crate::util::text;
use crate::util::yaml::{self, Document, Keys, List};

pub const CONFIG_FILE: &str = "cudapin.yaml";
const FORMAT: u32 = 1;
const KEYS: &[&str] = &[
    "version",
    "cuda",
    "with",
    "without",
    "for",
    "source",
    "prefer",
    "compat",
    "targets",
    "prefix",
    "image",
    "environments",
];
/// The keys that choose CUDA, which an environment may set for itself.
const ENVIRONMENT_KEYS: &[&str] = &["cuda", "with", "without", "for", "source", "prefer", "compat", "targets"];

#[derive(Clone, Default, Deserialize)]
pub struct Config {
    pub cuda: Option<CudaRange>,
    pub with: Option<List<ComponentSpec>>,
    pub without: Option<List<Component>>,
    pub source: Option<List<Source>>,
    pub prefer: Option<Prefer>,
    #[serde(rename = "for")]
    pub consumers: Option<List<String>>,
    pub compat: Option<Compat>,
    pub targets: Option<List<TargetEntry>>,
    pub prefix: Option<PathBuf>,
    pub image: Option<super::ImageSettings>,
    /// Each has only the keys that it sets itself.
    #[serde(default, deserialize_with = "read_environments")]
    pub environments: IndexMap<EnvironmentName, Config>,
    #[serde(rename = "version")]
    _version: Option<crate::model::Version>,
    /// The line of the `cuda` key, for errors that are found only once the catalog is read.
    #[serde(skip)]
    pub cuda_line: usize,
}

/// One item under `targets`.
#[derive(Clone)]
pub enum TargetEntry {
    /// Written in `cudapin.yaml` itself.
    Stated(Reading),
    /// The path of a target file, relative to the project.
    File(PathBuf),
}

impl Config {
    pub fn read(path: &Path) -> Result<Self> {
        Self::parse(path, &text::read(path, yaml::MAX_BYTES)?)
    }

    pub(super) fn parse(path: &Path, text: &str) -> Result<Self> {
        let document = Document::new(path, text)?;
        document.check_version(FORMAT)?;
        let mut config = document
            .parse::<Option<Root>>()
            .map_err(|error| hint_at_targets(&document, error))?
            .map(|root| root.0)
            .unwrap_or_default();
        config.cuda_line = text.lines().position(|line| line.to_lowercase().starts_with("cuda")).unwrap_or(0) + 1;
        for (name, own) in &mut config.environments {
            own.cuda_line = cuda_line_of(name, text).unwrap_or(config.cuda_line);
        }
        let has_variable = |path: &Path| path.iter().any(|part| part.as_encoded_bytes().starts_with(b"$"));
        if config.prefix.as_deref().is_some_and(|prefix| prefix.as_os_str().is_empty() || has_variable(prefix)) {
            return Err(Error::invalid_input("`prefix` must be a path, and variables in it aren't expanded")
                .at(path.display())
                .hint("Write the path out, start it with ~, or set CUDAPIN_PREFIX."));
        }
        Ok(config)
    }

    /// The settings of one environment: its own keys, and the top level's for the rest.
    pub(super) fn for_environment(&self, name: &EnvironmentName) -> Self {
        let own = self.environments.get(name).cloned().unwrap_or_default();
        let mut defaults = Self { environments: IndexMap::new(), ..self.clone() };
        // As with the flags, naming a component in one list takes it off the other.
        if let Some((with, without)) = own.with.as_ref().zip(defaults.without.as_mut()) {
            without.0.retain(|component| with.0.iter().all(|spec| spec.component != *component));
        }
        if let Some((without, with)) = own.without.as_ref().zip(defaults.with.as_mut()) {
            with.0.retain(|spec| !without.0.contains(&spec.component));
        }
        Self {
            cuda_line: if own.cuda.is_some() { own.cuda_line } else { defaults.cuda_line },
            cuda: own.cuda.or(defaults.cuda),
            with: own.with.or(defaults.with),
            without: own.without.or(defaults.without),
            source: own.source.or(defaults.source),
            prefer: own.prefer.or(defaults.prefer),
            consumers: own.consumers.or(defaults.consumers),
            compat: own.compat.or(defaults.compat),
            targets: own.targets.or(defaults.targets),
            ..defaults
        }
    }

    /// Without `for`, whose values must be looked up or scanned.
    pub fn request(&self) -> Request {
        fn items<T: Copy>(list: Option<&List<T>>) -> impl Iterator<Item = T> {
            list.into_iter().flat_map(|list| list.0.iter().copied())
        }
        let default = Request::default();
        let sources = items(self.source.as_ref()).unique().collect_vec();
        let with = self.with.as_ref().map_or(&[][..], |list| &list.0);
        let mut request = Request {
            cuda: self.cuda.clone(),
            with: with.iter().map(|spec| spec.component).collect(),
            versions: ComponentSpec::ranges(with),
            without: items(self.without.as_ref()).collect(),
            source: if sources.is_empty() { default.source } else { sources },
            prefer: self.prefer.unwrap_or(default.prefer),
            compat: self.compat,
            consumers: Vec::new(),
        };
        request.drop_unused_versions();
        request
    }
}

/// The first line with a `cuda` key, from the one that names the environment on.
fn cuda_line_of(name: &EnvironmentName, text: &str) -> Option<usize> {
    let lines = text.lines().map(|line| line.split('#').next().unwrap_or_default());
    let mut own = (1..).zip(lines).skip_while(|(_, line)| !line.contains(&format!("{name}:")));
    own.find(|(_, line)| line.to_lowercase().contains("cuda:")).map(|(number, _)| number)
}

/// An environment with no keys takes all its settings from the top level.
fn read_environments<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<IndexMap<EnvironmentName, Config>, D::Error> {
    #[derive(Deserialize)]
    struct Own(#[serde(deserialize_with = "read_own_keys")] Config);

    let environments: IndexMap<_, Option<Own>> = yaml::unique_keys(deserializer)?;
    Ok(environments.into_iter().map(|(name, own)| (name, own.map(|own| own.0).unwrap_or_default())).collect())
}

fn read_own_keys<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Config, D::Error> {
    Keys::read(deserializer, ENVIRONMENT_KEYS, "keys like `{targets: [v100.yaml]}`")
}

/// `--driver` and `--gpu` are ordinary flags, so people often write them as top-level keys too.
fn hint_at_targets(document: &Document<'_>, error: Error) -> Error {
    let top_level: BTreeMap<String, de::IgnoredAny> = document.parse().unwrap_or_default();
    let is_target_field =
        |key: &String| ["driver", "gpu", "gpus", "glibc", "arch"].contains(&key.to_lowercase().as_str());
    if top_level.keys().any(is_target_field) {
        error.hint("Put it in a target: `targets: [{driver: 550, gpus: [a100]}]`.")
    } else {
        error
    }
}

/// Reads a `Config` with keys in any letter case, and suggests a correction for a misspelt key.
struct Root(Config);

impl<'de> Deserialize<'de> for Root {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Keys::read(deserializer, KEYS, "lines like `cuda: \"12\"`, with a space after the colon").map(Self)
    }
}

impl<'de> Deserialize<'de> for TargetEntry {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct PathOrTarget;
        impl<'de> Visitor<'de> for PathOrTarget {
            type Value = TargetEntry;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a file's path, or a target like {driver: \"550.54.15\", gpus: [a100]}")
            }

            fn visit_str<E: de::Error>(self, path: &str) -> Result<TargetEntry, E> {
                match path.parse::<DriverSpec>() {
                    Ok(_) if path.starts_with(|c: char| c.is_ascii_digit()) => Err(E::custom(format!(
                        "`{path}` would be read as a file's path; did you mean `{{driver: \"{path}\"}}`?"
                    ))),
                    _ => Ok(TargetEntry::File(path.into())),
                }
            }

            fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<TargetEntry, A::Error> {
                Reading::deserialize(de::value::MapAccessDeserializer::new(map)).map(TargetEntry::Stated)
            }
        }
        deserializer.deserialize_any(PathOrTarget)
    }
}
