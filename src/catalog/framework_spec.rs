//! How people name a framework's build: `torch<2.9`, `jax[cuda12]`, or a tag such as `cu124`.

use std::fmt;
use std::str::FromStr;
use std::sync::LazyLock;

use itertools::Itertools;
use pep440_rs::VersionSpecifiers;
use regex::Regex;

use super::{Framework, PublishedBuild};
use crate::model::Version;
use crate::util::text;

static CUDA_TAG: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?:^|[^a-z])cu(?:da)?-?(1\d|[89])(?:\.?(\d))?").expect("a valid pattern"));

/// The CUDA major or series in a name such as `cupy-cuda12x`, `2.6.0+cu124` or `py3.9_cuda11.6_cudnn8.3.2_0`.
pub fn cuda_tag(text: &str) -> Option<Version> {
    let text = text.to_lowercase();
    CUDA_TAG.captures(&text)?.iter().skip(1).flatten().map(|part| part.as_str()).join(".").parse().ok()
}

/// Whether two CUDA majors or series can be the same release.
pub fn cuda_agrees(one: &Version, other: &Version) -> bool {
    one.parts().iter().zip(other.parts()).take(2).all(|(a, b)| a == b)
}

/// Compares as pip does.
pub fn specifiers_accept(specifiers: &VersionSpecifiers, version: &Version) -> bool {
    specifiers.contains(&pep440_rs::Version::new(version.parts().iter().map(|part| u64::from(*part))))
}

/// A framework, with the builds of it that will do.
#[derive(Clone, Debug)]
pub struct FrameworkSpec {
    pub framework: &'static Framework,
    versions: VersionSpecifiers,
    /// From a tag in the name, the extras or the version.
    cuda: Option<Version>,
    text: String,
}

impl FrameworkSpec {
    pub fn accepts(&self, build: &PublishedBuild) -> bool {
        specifiers_accept(&self.versions, build.version)
            && self.cuda.as_ref().is_none_or(|cuda| cuda_agrees(cuda, build.cuda()))
    }
}

impl FromStr for FrameworkSpec {
    type Err = String;

    fn from_str(input: &str) -> Result<Self, String> {
        let compact = input.to_lowercase().split_whitespace().join("");
        let (name_and_extras, range) =
            compact.split_at(compact.find(['<', '>', '=', '!', '~']).unwrap_or(compact.len()));
        let name = name_and_extras.split('[').next().unwrap_or_default().replace('_', "-");
        let frameworks = Framework::all();
        let framework = match frameworks.iter().find(|it| it.has_package(&name) && !name.ends_with("-cpu")) {
            Some(framework) => framework,
            None => {
                &frameworks[text::choose("framework", &name, &frameworks.iter().map(|it| &*it.name).collect_vec())?]
            }
        };
        // A local version, such as `+cu124`, is read as a tag.
        let range = range.split(',').filter_map(|clause| clause.split('+').next()).join(",");
        // conda writes `=2.6` for every 2.6.x.
        let range = match range.strip_prefix('=').filter(|rest| !rest.starts_with('=')) {
            Some(series) => format!("=={}.*", series.trim_end_matches(".*")),
            None => range,
        };
        let versions = range.parse().map_err(|_| {
            format!("`{input}` has no valid range of versions; write it like '{framework}<2.9' or '{framework}==2.6.*'")
        })?;
        Ok(Self { framework, versions, cuda: cuda_tag(&compact), text: compact })
    }
}

impl fmt::Display for FrameworkSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

#[test]
fn a_local_version_hides_no_later_clause() {
    let spec: FrameworkSpec = "torch!=2.5.0+cu124,<2.6".parse().unwrap();
    let accepts = |version: &str| specifiers_accept(&spec.versions, &version.parse().unwrap());
    assert_eq!(["2.5.0", "2.5.1", "2.6.0"].map(accepts), [false, true, false]);
}

#[test]
fn tags_as_the_packages_write_them() {
    for (text, cuda) in [
        ("2.6.0+cu124", Some("12.4")),
        ("cupy-cuda12x", Some("12")),
        ("cupy-cuda110", Some("11.0")),
        ("cuda12_local", Some("12")),
        ("cuda11.cudnn86", Some("11")),
        ("py3.9_cuda11.6_cudnn8.3.2_0", Some("11.6")),
        ("cuda126_mkl_py312_h30b5a27_304", Some("12.6")),
        ("nvidia/label/cuda-11.8.0", Some("11.8")),
        ("cu92", Some("9.2")),
        ("cudnn8", None),
        ("docu12", None),
    ] {
        assert_eq!(cuda_tag(text).map(|it| it.to_string()).as_deref(), cuda, "{text}");
    }
}
