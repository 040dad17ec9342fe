//! One item of `with`: a component, and for an add-on, which versions will do.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use itertools::Itertools;

use super::{Component, Kind, VersionRange};
use crate::util::yaml::{self, serde_as_text};

/// Such as `nvcc`, `cudnn=8.9` or `nccl>=2.20`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ComponentSpec {
    pub component: Component,
    pub versions: Option<VersionRange>,
}

impl ComponentSpec {
    /// The range of each component that has one. One that is named twice must meet both.
    pub fn ranges(specs: &[Self]) -> BTreeMap<Component, VersionRange> {
        let mut ranges = BTreeMap::<_, VersionRange>::new();
        for (component, range) in specs.iter().filter_map(|spec| Some((spec.component, spec.versions.as_ref()?))) {
            ranges.entry(component).or_default().intersect(range);
        }
        ranges
    }

    /// The specs as one word for a shell, which would take a bare `>` as a redirection.
    pub fn shell_list(specs: impl IntoIterator<Item = Self>) -> String {
        let list = specs.into_iter().join(",");
        if list.contains(['<', '>', '!', '*']) { format!("'{list}'") } else { list }
    }

    /// As an item between YAML's brackets.
    pub fn yaml_item(&self) -> String {
        yaml::scalar(&self.to_string())
    }
}

impl FromStr for ComponentSpec {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let Some(operator) = text.find(['=', '<', '>', '!', '~', '^']) else {
            return text.parse().map(|component| Self { component, versions: None }).map_err(|error| {
                let guess = guess_spec(text).map(|spec| format!("`{text}` isn't a component; did you mean `{spec}`?"));
                guess.unwrap_or(error)
            });
        };
        const CHOOSE_RELEASE: &str = "choose the release with --cuda, or with `cuda` in cudapin.yaml";
        let (name, range) = text.split_at(operator);
        let component: Component = match name.trim() {
            "" => return Err(format!("`{text}` names no component; put a range in quotes, like \"cudnn>=9,<9.5\"")),
            name if name.eq_ignore_ascii_case("cuda") => {
                return Err(format!("CUDA isn't a component; {CHOOSE_RELEASE}"));
            }
            name => name.parse()?,
        };
        let reason = match component.kind() {
            Kind::AddOn => return Ok(Self { component, versions: Some(range.parse()?) }),
            Kind::Compiler => "cudapin takes the newest that nvcc accepts".to_owned(),
            _ => format!("the CUDA release decides it, so {CHOOSE_RELEASE}"),
        };
        let add_ons = Component::selectable().filter(|it| it.kind() == Kind::AddOn).join(", ");
        Err(format!("{component} takes no version: {reason}. These take one: {add_ons}"))
    }
}

/// What a spelling such as `cudnn8`, `cudnn@8.9` or `cudnn-8.9` probably means.
fn guess_spec(text: &str) -> Option<ComponentSpec> {
    let (name, number) = text.split_at(text.find(|c: char| c.is_ascii_digit())?);
    let name = name.trim_end_matches(['@', '-', '/', ':', ' ']);
    format!("{name}={number}").parse().ok()
}

impl fmt::Display for ComponentSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.component, self.versions.iter().format(""))
    }
}

serde_as_text!(ComponentSpec);
