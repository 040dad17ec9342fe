//! The platforms that a file's markers are evaluated for.

use std::ops::RangeInclusive;

use itertools::Itertools;
use pep440_rs::VersionSpecifiers;
use pep508_rs::{ExtraName, MarkerEnvironment, MarkerEnvironmentBuilder, MarkerTree};

use crate::model::{Arch, PythonVersion};

/// The Pythons to consider for a file that doesn't name its own.
const PYTHON_3_MINORS: RangeInclusive<u32> = 7..=15;
/// Stands for the latest patch release of a Python.
const LATE_PATCH: u32 = 99;

#[derive(Clone)]
pub struct Platform {
    pub arch: Arch,
    pub python: PythonVersion,
    /// One of the project's extras or dependency groups.
    pub extra: Option<String>,
    extra_names: Vec<ExtraName>,
    environment: MarkerEnvironment,
}

impl Platform {
    /// Newest Python first. `accepted` is what the file itself allows.
    pub fn all(archs: &[Arch], of_project: Option<PythonVersion>, accepted: Option<&VersionSpecifiers>) -> Vec<Self> {
        // Only the major and minor version of each bound count.
        let is_accepted = |python: &PythonVersion| {
            let patch = |patch: u32| pep440_rs::Version::new([python.major, python.minor, patch].map(u64::from));
            accepted.is_none_or(|range| (0..=LATE_PATCH).any(|number| range.contains(&patch(number))))
        };
        let known = PYTHON_3_MINORS.rev().map(|minor| PythonVersion { free_threaded: false, major: 3, minor });
        let mut pythons = of_project.filter(is_accepted).into_iter().collect_vec();
        if pythons.is_empty() {
            pythons.extend(known.clone().filter(is_accepted));
        }
        if pythons.is_empty() {
            pythons.extend(known);
        }
        pythons.into_iter().cartesian_product(archs).map(|(python, arch)| Self::new(*arch, python)).collect()
    }

    fn new(arch: Arch, python: PythonVersion) -> Self {
        let short = format!("{}.{}", python.major, python.minor);
        let full = format!("{short}.{LATE_PATCH}");
        let environment = MarkerEnvironment::try_from(MarkerEnvironmentBuilder {
            implementation_name: "cpython",
            implementation_version: &full,
            os_name: "posix",
            platform_machine: &arch.to_string(),
            platform_python_implementation: "CPython",
            platform_release: "",
            platform_system: "Linux",
            platform_version: "",
            python_full_version: &full,
            python_version: &short,
            sys_platform: "linux",
        });
        Self {
            arch,
            python,
            extra: None,
            extra_names: Vec::new(),
            environment: environment.expect("the versions are valid"),
        }
    }

    pub fn with_extra(&self, extra: &str, aliases: &[String]) -> Self {
        let names = aliases.iter().map(String::as_str).chain([extra]).filter_map(|name| name.parse().ok());
        Self { extra: Some(extra.to_owned()), extra_names: names.collect(), ..self.clone() }
    }

    pub fn satisfies(&self, marker: &MarkerTree) -> bool {
        marker.evaluate(&self.environment, &self.extra_names)
    }

    /// A phrase such as `with Python 3.9`.
    pub fn difference_from(&self, other: &Self) -> String {
        match &self.extra {
            Some(extra) if self.extra != other.extra => format!("with the extra {extra}"),
            _ if self.python != other.python => format!("with Python {}", self.python),
            _ => format!("on {}", self.arch),
        }
    }
}
