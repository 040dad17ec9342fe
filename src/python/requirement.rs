//! A framework's requirement for one of NVIDIA's wheels, such as `nvidia-cudnn-cu12<10.0,>=9.8; extra == "with-cuda"`.

use itertools::Itertools;

use super::normalised_name;
use crate::model::{Component, Kind, Source, VersionRange, split_wheel_project};

/// From this CUDA major on, most of NVIDIA's wheels have no suffix such as `-cu12`.
const FIRST_WITHOUT_SUFFIX: u32 = 13;
/// Real ranges have up to three. Intersecting them takes quadratic time, so the rest are ignored.
const MAX_CLAUSES: usize = 8;

pub struct NvidiaRequirement {
    project: String,
    pub component: Component,
    pub versions: VersionRange,
    /// It belongs to an extra.
    pub is_optional: bool,
}

impl NvidiaRequirement {
    /// `None` for a requirement for anything else.
    pub fn parse(line: &str) -> Option<Self> {
        let (requirement, marker) = line.split_once(';').unwrap_or((line, ""));
        let end = requirement.find(|c: char| !c.is_ascii_alphanumeric() && !"-_.".contains(c));
        let (name, clauses) = requirement.split_at(end.unwrap_or(requirement.len()));
        let project = normalised_name(name);
        let wheel = split_wheel_project(&project).0;
        let component =
            Component::selectable().find(|it| it.archive_names(Source::Wheels).iter().any(|it| it.name == wheel))?;
        let is_optional = marker.contains("extra");
        let mut versions = VersionRange::default();
        for clause in clauses.trim_matches([' ', '(', ')']).split(',').take(MAX_CLAUSES) {
            versions.intersect(&range_of(component, clause.trim(), is_optional).unwrap_or_default());
        }
        Some(Self { project, component, versions, is_optional })
    }

    pub fn is_for(&self, cuda_major: u32) -> bool {
        is_wheel_for(&self.project, cuda_major)
    }
}

/// Whether one of NVIDIA's wheels is built for this CUDA major, going by its name.
pub fn is_wheel_for(project: &str, cuda_major: u32) -> bool {
    split_wheel_project(project).1.map_or(cuda_major >= FIRST_WITHOUT_SUFFIX, |major| major == cuda_major)
}

/// An exact pin is loosened: the release decides a toolkit library's version, and the catalog has only the newest patch of
/// an add-on's line. The runtime in an extra is the one that the framework was built with, so none older will do.
fn range_of(component: Component, clause: &str, is_optional: bool) -> Option<VersionRange> {
    let range = if let Some(exact) = clause.strip_prefix("==") {
        let line = exact.split('.').take(2).join(".");
        match component.kind() {
            Kind::AddOn => format!("={line}"),
            _ if component == Component::CUDART && is_optional => format!(">={line}"),
            _ => return None,
        }
    } else if let Some(compatible) = clause.strip_prefix("~=") {
        format!(">={compatible},={}", compatible.rsplit_once('.')?.0)
    } else {
        clause.to_owned()
    };
    range.parse().ok()
}

#[test]
fn requirements_as_the_frameworks_write_them() {
    for (line, expected) in [
        ("nvidia-cudnn-cu12 (==9.1.0.70) ; platform_system == \"Linux\"", "cudnn=9.1 false"),
        ("nvidia-cublas-cu12==12.4.5.8", "cublas=* false"),
        ("nvidia-cuda-nvcc-cu12>=12.6.85; extra == \"with-cuda\"", "nvcc>=12.6.85 true"),
        ("nvidia_cudnn_cu12<10.0,>=9.8", "cudnn<10.0,>=9.8 false"),
        ("nvidia-cufft~=12.0; extra == \"cuda\"", "cufft>=12.0,=12 true"),
    ] {
        let found = NvidiaRequirement::parse(line).unwrap();
        assert_eq!(format!("{}{} {}", found.component, found.versions, found.is_optional), expected);
    }
    assert!(NvidiaRequirement::parse("nvidia-ml-py>=12").is_none());
}
