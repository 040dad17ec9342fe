//! Which build of each framework a file's pins install on one platform, and what comes with it.

use indexmap::IndexMap;
use itertools::Itertools;

use super::pin::Pin;
use super::{Listing, Platform, cuda_packages};
use crate::catalog::{
    Framework, FrameworkPins, PINNED_PACKAGES, PublishedBuild, WheelDependencies, cuda_agrees, cuda_tag,
    specifiers_accept,
};
use crate::model::Version;
use crate::python::{BuiltFor, Facts, FrameworkFacts};
use crate::util::text;

/// The words that mark a build for the CPU, or for another maker's GPUs.
const NOT_CUDA: [&str; 3] = ["cpu", "rocm", "xpu"];

/// What a file installs on one platform.
#[derive(Default)]
pub struct Installation {
    pub facts: Facts,
    /// The frameworks whose builds can't use CUDA.
    pub cpu_builds: Vec<String>,
    /// A framework whose CUDA isn't known, and which won't use the one that the other pins state.
    pub unknown_build: Option<FrameworkFacts>,
}

/// The pins of one framework.
struct PinnedFramework<'a> {
    framework: &'static Framework,
    names: &'static FrameworkPins,
    /// The one that gives the version comes first.
    pins: Vec<&'a Pin>,
}

impl Installation {
    /// `None` if the file can't be installed there, because a framework has no wheel for that Python.
    pub fn of(listing: &Listing, platform: &Platform) -> Option<Self> {
        let pins = applicable_pins(listing, platform);
        let (of_conda, of_wheels) = (cuda_packages::stated_cuda(&pins, true), cuda_packages::stated_cuda(&pins, false));
        let mut this = Self::default();
        let (incidental, others): (Vec<_>, Vec<_>) = Framework::all()
            .iter()
            .filter_map(|framework| PinnedFramework::find(framework, &pins))
            .partition(PinnedFramework::is_incidental);
        let has_cuda = of_conda.is_some() || of_wheels.is_some();
        for pinned in if others.is_empty() && has_cuda { incidental } else { others } {
            let (built_for, published) = if pinned.main().is_conda {
                (pinned.conda_build(&pins, of_conda.as_ref()), None)
            } else {
                pinned.wheel_build(listing, platform)?
            };
            let version = published.map(|build| build.version.to_string());
            let version = pinned
                .main()
                .version_text()
                .filter(|_| pinned.main().is_exact())
                .or(version)
                .or(pinned.main().version_text());
            let cuda = match built_for {
                BuiltFor::Cpu => {
                    this.cpu_builds.push(pinned.framework.name.clone());
                    continue;
                }
                BuiltFor::Cuda(cuda) => Some(cuda),
                BuiltFor::Unknown => None,
            };
            let requirements = pinned.requirements(version.as_deref());
            let found = FrameworkFacts { framework: pinned.framework, version, cuda, requirements };
            if !listing.is_complete {
                pinned.add_dependencies(&found, &mut this.facts);
            }
            if found.cuda.is_none() && pinned.brings_libraries(&found) && !cuda_packages::has_runtime_wheel(&pins) {
                this.unknown_build.get_or_insert_with(|| found.clone());
            }
            this.facts.frameworks.push(found);
        }
        this.facts.cuda = of_wheels.or(this.facts.cuda.take()).or(of_conda);
        let major = this.facts.release().map(|cuda| cuda.major());
        cuda_packages::add_supplies(&mut this.facts, &pins, major);
        Some(this)
    }

    pub fn uses_cuda(&self) -> bool {
        !self.facts.frameworks.is_empty() || !self.facts.supplies.is_empty() || self.facts.cuda.is_some()
    }
}

/// One pin for each package that is installed on the platform, with its constraints merged in.
fn applicable_pins(listing: &Listing, platform: &Platform) -> Vec<Pin> {
    let mut by_package = IndexMap::<(&str, bool), Vec<&Pin>>::new();
    for pin in listing.pins.iter().filter(|pin| platform.satisfies(&pin.marker)).sorted_by_key(|pin| pin.is_constraint)
    {
        by_package.entry((&pin.name, pin.is_conda)).or_default().push(pin);
    }
    by_package.values().filter_map(|pins| Pin::merged(pins)).collect()
}

/// What a name, version or build string says of its build.
fn tag_in(text: &str) -> Option<BuiltFor> {
    let mut words = text.split(|character: char| !character.is_ascii_alphabetic());
    cuda_tag(text).map(BuiltFor::Cuda).or_else(|| words.any(|word| NOT_CUDA.contains(&word)).then_some(BuiltFor::Cpu))
}

/// A series says more than a major, and that says more than an extra such as `[cpu]` beside it.
fn most_telling(tags: impl Iterator<Item = BuiltFor>) -> Option<BuiltFor> {
    tags.max_by_key(|tag| if let BuiltFor::Cuda(cuda) = tag { cuda.parts().len() } else { 0 })
}

impl<'a> PinnedFramework<'a> {
    fn find(framework: &'static Framework, all: &'a [Pin]) -> Option<Self> {
        let names = PINNED_PACKAGES.frameworks.get(&framework.name)?;
        let named = |pattern: &'static String| all.iter().filter(move |pin| text::matches(pattern, &pin.name));
        // conda runs pip last, so a wheel replaces conda's package.
        let is_conda = names.packages.iter().flat_map(named).all(|pin| pin.is_conda);
        let pins = names.packages.iter().flat_map(named).filter(|pin| pin.is_conda == is_conda).collect_vec();
        (!pins.is_empty()).then_some(Self { framework, names, pins })
    }

    fn main(&self) -> &'a Pin {
        let is_same_build = |pin: &&&Pin| {
            self.names.cpu_wheels.contains(&pin.name) == self.names.cpu_wheels.contains(&self.pins[0].name)
        };
        self.pins
            .iter()
            .filter(is_same_build)
            .find(|pin| !pin.versions.is_empty() && !self.is_incidental_pin(pin))
            .unwrap_or(&self.pins[0])
    }

    fn is_incidental_pin(&self, pin: &Pin) -> bool {
        self.framework.needs.incidental.contains(&pin.name)
    }

    fn is_incidental(&self) -> bool {
        self.pins.iter().all(|pin| self.is_incidental_pin(pin))
    }

    fn extras(&self) -> impl Iterator<Item = &String> {
        self.pins.iter().flat_map(|pin| &pin.extras)
    }

    fn conda_build(&self, all: &[Pin], of_environment: Option<&Version>) -> BuiltFor {
        let tags = self.pins.iter().flat_map(|pin| [&pin.name, &pin.origin]).filter_map(|text| tag_in(text));
        let is_switched = all.iter().any(|pin| PINNED_PACKAGES.cpu_switches.contains(&pin.name));
        let otherwise =
            if is_switched { BuiltFor::Cpu } else { of_environment.cloned().map_or(BuiltFor::Unknown, BuiltFor::Cuda) };
        most_telling(tags).unwrap_or(otherwise)
    }

    /// What the folder of the project's own index says, such as `cu124`.
    fn tag_of_index(&self, address: &str) -> Option<BuiltFor> {
        let is_own = self.names.indexes.iter().any(|mark| address.contains(mark));
        // A page such as `torch-2.1.0+cu121.html` belongs to an extension.
        address.split('/').skip(1).filter(|folder| is_own && !folder.contains('+')).filter_map(tag_in).last()
    }

    /// The build, with its row in the table if it has one. `None` if it has no wheel for the platform's Python.
    fn wheel_build(&self, listing: &Listing, platform: &Platform) -> Option<(BuiltFor, Option<PublishedBuild>)> {
        let extras = self.extras().map(|extra| self.names.aliases.get(extra).unwrap_or(extra).clone());
        let words =
            self.pins.iter().flat_map(|pin| [Some(pin.name.clone()), pin.version_text()]).flatten().chain(extras);
        let indexes = self.pins.iter().map(|pin| &pin.origin).chain(&listing.indexes);
        let tag = most_telling(words.filter_map(|word| tag_in(&word)))
            .or_else(|| indexes.filter_map(|it| self.tag_of_index(it)).next());
        let cuda = match &tag {
            Some(BuiltFor::Cuda(cuda)) => Some(cuda),
            Some(_) => return Some((BuiltFor::Cpu, None)),
            None if self.pins.iter().all(|pin| self.names.cpu_wheels.contains(&pin.name)) => {
                return Some((BuiltFor::Cpu, None));
            }
            None => None,
        };
        let mut builds = self.published_builds();
        builds.retain(|build| cuda.is_none_or(|cuda| cuda_agrees(cuda, build.cuda())));
        if builds.is_empty() {
            // For a version that the table lacks, a further index is the only clue.
            let offered = listing.extra_indexes.iter().find_map(|address| self.tag_of_index(address));
            return Some((tag.or(offered.filter(|_| self.main().is_exact())).unwrap_or(BuiltFor::Unknown), None));
        }
        // An exact version is the same on every Python, and a file that can't be installed isn't cudapin's to refuse.
        let newest = builds.iter().find(|it| self.main().is_exact() || it.pythons.contains(&platform.python))?.version;
        builds.retain(|build| build.version == newest);
        Some(match tag {
            Some(tag) => (tag, builds.first().copied()),
            None => self.choose_among(&builds, listing, platform),
        })
    }

    /// Chooses among the builds of one version, for a pin with no tag.
    fn choose_among(
        &self,
        builds: &[PublishedBuild],
        listing: &Listing,
        platform: &Platform,
    ) -> (BuiltFor, Option<PublishedBuild>) {
        // pip prefers a version with a tag, so a further index wins if it has this version.
        let offered = listing.extra_indexes.iter().filter_map(|address| self.tag_of_index(address)).collect_vec();
        if let Some(own) = builds.iter().find(|build| offered.contains(&BuiltFor::Cuda(build.cuda().clone()))) {
            return (BuiltFor::Cuda(own.cuda().clone()), Some(*own));
        }
        match builds.iter().filter(|build| build.index().is_none()).exactly_one() {
            _ if offered.contains(&BuiltFor::Cpu) => (BuiltFor::Cpu, None),
            Ok(build) if build.wheel(platform.arch).is_none() => (BuiltFor::Cpu, None),
            Ok(build) => (BuiltFor::Cuda(build.cuda().clone()), Some(*build)),
            Err(_) => (BuiltFor::Unknown, None),
        }
    }

    /// The builds in the table that the pin accepts, newest first. Empty if a later release could be installed instead.
    fn published_builds(&self) -> Vec<PublishedBuild> {
        let pin = self.main();
        let mut builds = self.framework.published_builds();
        match pin.version().filter(|_| pin.is_exact()) {
            _ if pin.is_open_ended() => builds.clear(),
            Some(version) => builds.retain(|build| *build.version == version),
            None => builds.retain(|build| specifiers_accept(&pin.versions, build.version)),
        }
        builds
    }

    /// Adds the parts of CUDA that the package manager installs with the framework.
    fn add_dependencies(&self, found: &FrameworkFacts, facts: &mut Facts) {
        let needs = &self.framework.needs;
        if self.main().is_conda {
            if !self.is_incidental() {
                let components = needs.components(found.cuda.as_ref()).map(|it| *needs.met_by.get(&it).unwrap_or(&it));
                cuda_packages::supply(facts, components, None, false);
            }
            return;
        }
        for rule in self.supply_rules(found) {
            cuda_packages::supply(facts, rule.components.iter().copied(), None, !rule.without_headers);
            // What cudapin adds must match those libraries.
            facts.cuda = facts.cuda.take().or(found.cuda.clone());
        }
    }

    /// Whether it's a wheel that comes with CUDA libraries of its own choice.
    fn brings_libraries(&self, found: &FrameworkFacts) -> bool {
        !self.main().is_conda && !self.supply_rules(found).is_empty()
    }

    fn supply_rules(&self, found: &FrameworkFacts) -> Vec<&'static WheelDependencies> {
        let version = self.installed_version(found.version.as_deref());
        let applies = |rule: &&WheelDependencies| {
            let is_asked = rule.extras.is_empty() || self.extras().any(|extra| rule.extras.contains(extra));
            is_asked && version.as_ref().is_some_and(|version| rule.versions.contains(version))
        };
        self.names.supplies.iter().filter(applies).collect()
    }

    /// What its wheels will require of NVIDIA's.
    fn requirements(&self, pinned: Option<&str>) -> Vec<String> {
        let Some(version) = self.installed_version(pinned).filter(|_| !self.main().is_conda) else { return Vec::new() };
        let applicable = self.names.requires.iter().filter(|(versions, _)| versions.contains(&version));
        applicable.flat_map(|(_, lines)| lines).cloned().collect()
    }

    /// A framework that isn't pinned gets its newest version.
    fn installed_version(&self, pinned: Option<&str>) -> Option<Version> {
        let newest = || self.framework.published_builds().first().map(|build| build.version.clone());
        pinned.and_then(crate::python::release_of).or_else(newest)
    }
}
