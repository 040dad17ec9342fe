//! From plain facts about frameworks and supplied components to the consumer that the lock records. It reads no files, so
//! it serves both an installed environment and a file of pins.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;

use super::requirement::NvidiaRequirement;
use crate::catalog::Framework;
use crate::error::{Error, ErrorKind, Result};
use crate::model::{Component, Consumer, FrameworkRecord, PythonRecord, Version, VersionRange};

/// A framework requires a few dozen of NVIDIA's wheels at most. This bounds the work for damaged metadata.
const MAX_REQUIREMENTS: usize = 500;

#[derive(Clone, Debug, Default)]
pub struct Facts {
    /// Only those that use CUDA.
    pub frameworks: Vec<FrameworkFacts>,
    /// The components that it has or will have, each with its version if that is known.
    pub supplies: BTreeMap<Component, Option<Version>>,
    /// The supplied libraries that have no headers.
    pub without_headers: BTreeSet<Component>,
    /// A CUDA major or series that something else states, such as conda's `cuda-version`.
    pub cuda: Option<Version>,
}

#[derive(Clone, Debug)]
pub struct FrameworkFacts {
    pub framework: &'static Framework,
    /// As written, such as `2.6.0+cu124`.
    pub version: Option<String>,
    /// The CUDA major or series that it's built for.
    pub cuda: Option<Version>,
    /// The `Requires-Dist` lines of its wheels, if they are known.
    pub requirements: Vec<String>,
}

impl FrameworkFacts {
    /// Each component that it needs, with the versions that will do. `cuda` is used if the build doesn't state its own.
    pub fn needs(&self, cuda: Option<&Version>) -> BTreeMap<Component, VersionRange> {
        let (table, cuda) = (&self.framework.needs, self.cuda.as_ref().or(cuda));
        let mut needs: BTreeMap<_, _> = table.components(cuda).map(|it| (it, VersionRange::default())).collect();
        let requirements =
            self.requirements.iter().filter_map(|line| NvidiaRequirement::parse(line)).take(MAX_REQUIREMENTS);
        for requirement in requirements.filter(|it| cuda.is_some_and(|cuda| it.is_for(cuda.major()))) {
            if !requirement.is_optional || needs.contains_key(&requirement.component) {
                needs.entry(requirement.component).or_default().intersect(&requirement.versions);
            }
        }
        // The table is for builds whose metadata is silent.
        let release = self.version.as_deref().and_then(super::release_of);
        for add_on in release.iter().flat_map(|release| table.add_ons(release)) {
            if let Some(range) = needs.get_mut(&add_on.component).filter(|range| range.is_any()) {
                *range = add_on.versions.clone().unwrap_or_default();
            }
        }
        needs
    }

    fn record(&self) -> FrameworkRecord {
        FrameworkRecord { version: self.version.clone(), cuda: self.cuda.clone(), ..FrameworkRecord::default() }
    }
}

impl Facts {
    /// Whether it has neither a framework nor CUDA of its own.
    pub fn is_empty(&self) -> bool {
        self.frameworks.is_empty() && self.supplies.is_empty()
    }

    /// `name` is what the lock calls it. `path` is an environment's root, relative to the project; a file of pins has none.
    pub fn consumer(&self, name: &str, path: Option<String>) -> Result<Consumer> {
        self.check_one_major(path.as_deref().unwrap_or(name))?;
        let contents = self.contents();
        let mut needs = BTreeMap::<Component, VersionRange>::new();
        for found in &self.frameworks {
            for (component, range) in found.needs(contents.cuda.as_ref()) {
                if !found.framework.needs.is_met_in(&contents, component) {
                    needs.entry(component).or_default().intersect(&range);
                }
            }
        }
        let components = needs.keys().map(|component| (*component, BTreeSet::new())).collect();
        needs.retain(|_, range| !range.is_any());
        let extension_headers = self.frameworks.iter().flat_map(|it| &it.framework.needs.extension_headers);
        let python =
            PythonRecord { path, versions: needs, extension_headers: extension_headers.copied().collect(), ..contents };
        Ok(Consumer { name: name.to_owned(), components, python: Some(python), ..Consumer::default() })
    }

    /// The part of the lock's record that says what the environment holds.
    pub fn contents(&self) -> PythonRecord {
        // A build tool is always the release's own, and the lock can name only the components that users can.
        let mut supplies = self.supplies.clone();
        supplies.retain(|component, _| component.is_selectable() && !component.definition().build_only);
        PythonRecord {
            frameworks: self.frameworks.iter().map(|it| (it.framework.name.clone(), it.record())).collect(),
            cuda: self.release(),
            without_headers: self.without_headers.iter().copied().filter(|it| supplies.contains_key(it)).collect(),
            supplies,
            ..PythonRecord::default()
        }
    }

    /// The CUDA major or series to install from. What is added must match what is there, so the supplied libraries narrow a
    /// major down to their series.
    pub fn release(&self) -> Option<Version> {
        let of_frameworks = self.frameworks.iter().filter_map(|found| {
            first_parts(found.cuda.as_ref()?, if found.framework.needs.same_series { 2 } else { 1 })
        });
        let supplied = [Component::CUDART, Component::NVRTC].map(|component| self.supplies.get(&component)?.as_ref());
        let others = supplied.into_iter().flatten().chain(&self.cuda).filter_map(|version| first_parts(version, 2));
        first_with_its_series(of_frameworks.chain(others))
    }

    /// A warning for each two frameworks that accept no version of a component in common.
    pub fn conflicts(&self, name: &str) -> Vec<String> {
        let cuda = self.release();
        let all = self.frameworks.iter().map(|it| (it.record().describe(&it.framework.name), it.needs(cuda.as_ref())));
        let mut warnings = Vec::new();
        for [(one, ones), (other, others)] in all.array_combinations() {
            let conflict = ones.iter().find_map(|(component, range)| {
                let (theirs, mut common) = (others.get(component)?, range.clone());
                common.intersect(theirs);
                common.is_empty().then(|| format!("{component}{range}, and {other} needs {component}{theirs}"))
            });
            warnings.extend(conflict.map(|needs| {
                format!(
                    "In {name}, {one} needs {needs}. One of them may fail or use the CPU. \
                     Choose versions that agree, or give each a Python environment of its own."
                )
            }));
        }
        warnings
    }

    /// Several libraries have one soname in two CUDA majors, so no library path can serve both.
    fn check_one_major(&self, name: &str) -> Result<()> {
        let stated = self.frameworks.iter().filter(|found| found.cuda.is_some());
        let mut by_major = stated.unique_by(|found| found.cuda.as_ref().map(Version::major));
        let Some((one, other)) = by_major.next_tuple() else { return Ok(()) };
        let describe = |found: &FrameworkFacts| found.record().describe(&found.framework.name);
        let message = format!("{name} has {} and {}, and a prefix holds one CUDA", describe(one), describe(other));
        Err(Error::new(ErrorKind::NothingFits, message)
            .hint("Install builds for the same CUDA major, or give each framework a Python environment of its own."))
    }
}

/// `12.4` for two parts of `12.4.127`.
pub(super) fn first_parts(version: &Version, count: usize) -> Option<Version> {
    version.parts().iter().take(count).join(".").parse().ok()
}

/// The first of these CUDA versions. If that is only a major, the first series of that major is taken in its place.
pub(super) fn first_with_its_series(stated: impl Iterator<Item = Version>) -> Option<Version> {
    let mut stated = stated.peekable();
    let first = stated.peek()?.clone();
    Some(stated.find(|other| other.major() == first.major() && other.parts().len() > 1).unwrap_or(first))
}
