//! The known CUDA releases with their packages, and the known drivers and GPUs.

mod baseline;
mod cards;
mod crates;
mod framework_builds;
mod framework_loading;
mod framework_needs;
mod framework_spec;
mod frameworks;
mod hardware;
pub mod import;
mod names;
mod nvidia_files;
mod pinned_packages;
mod presets;
mod run_time_compilers;

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::LazyLock;

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

pub use baseline::BASELINE;
pub use crates::{crate_features, crate_needs};
pub use framework_builds::{PublishedBuild, Wheel};
pub use framework_loading::SearchStep;
pub use framework_spec::{FrameworkSpec, cuda_agrees, cuda_tag, specifiers_accept};
pub use frameworks::{Clue, CluePlace, Framework, Listing};
pub use hardware::HARDWARE;
pub use names::{
    DriverSpec, GpuSpec, capability_of, card_named_in, implies_arm, is_driver_version, is_jetson, supports_forward,
};
pub use nvidia_files::{is_not_redistributable, is_nvidia_name, is_unavailable_library};
pub use pinned_packages::{FrameworkPins, PINNED_PACKAGES, ReleasePackages, WheelDependencies};
pub use presets::{PRESETS, preset};
pub use run_time_compilers::RunTimeCompiler;

use crate::error::{Error, Result};
use crate::model::{Component, Kind, LockedEnvironment, Package, ReleaseVersion, Source};
use crate::util::{text, yaml};

const BUILT_IN: &str = include_str!("../../manifests/releases.json");
const FORMAT: u32 = 1;
const MAX_BYTES: u64 = 64 << 20;

#[derive(Clone, Debug, PartialEq)]
pub struct Release {
    pub cuda: ReleaseVersion,
    pub packages: Vec<Package>,
}

#[derive(Clone, Debug, Default)]
pub struct Catalog {
    /// Newest first.
    releases: Vec<Release>,
    /// The packages that belong to no release: add-ons, compilers, drivers, and the default base of an image.
    pub extras: Vec<Package>,
}

#[derive(Deserialize)]
struct Header {
    version: u32,
}

#[derive(Deserialize)]
struct CatalogFile<'a> {
    #[serde(borrow)]
    releases: Vec<StoredRelease<'a>>,
    #[serde(borrow, default)]
    extras: Vec<StoredPackage<'a>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct StoredRelease<'a> {
    cuda: ReleaseVersion,
    #[serde(borrow)]
    packages: Vec<StoredPackage<'a>>,
}

/// A package that isn't parsed yet, because one of an unknown component may also have unknown keys.
#[derive(Deserialize)]
struct StoredPackage<'a>(#[serde(borrow)] &'a RawValue);

impl Catalog {
    pub fn new(mut releases: Vec<Release>, mut extras: Vec<Package>) -> Self {
        extras.sort();
        releases.retain(|release| !release.packages.is_empty());
        releases.sort_by_key(|release| std::cmp::Reverse(release.cuda));
        releases.iter_mut().for_each(|release| release.packages.sort());
        Self { releases, extras }
    }

    /// A command may ask for it once for each environment, and a copy costs far less than parsing.
    pub fn built_in() -> Self {
        static PARSED: LazyLock<Catalog> =
            LazyLock::new(|| Catalog::parse(Path::new("built-in"), BUILT_IN).expect("the built-in catalog is valid"));
        PARSED.clone()
    }

    /// One release of the built-in catalog, for the commands that are too quick to afford parsing them all. This relies
    /// on the layout that `to_json` writes.
    pub fn built_in_release(cuda: ReleaseVersion) -> Option<Release> {
        let start = BUILT_IN.find(&format!("{{\"cuda\": \"{cuda}\""))?;
        let stored = StoredRelease::deserialize(&mut serde_json::Deserializer::from_str(&BUILT_IN[start..]));
        stored.ok()?.parse().ok()
    }

    pub fn read(path: &Path) -> Result<Self> {
        Self::parse(path, &text::read(path, MAX_BYTES)?)
    }

    fn parse(path: &Path, json: &str) -> Result<Self> {
        let invalid = |problem: String| {
            Error::invalid_input(format!("{} isn't a valid catalog: {problem}", path.display()))
                .hint("`cudapin catalog update` writes one, with -o FILE for a site's own.")
        };
        let header: Header = serde_json::from_str(json).map_err(|error| invalid(error.to_string()).caused_by(error))?;
        yaml::check_format(path, header.version, FORMAT)?;
        let file: CatalogFile<'_> =
            serde_json::from_str(json).map_err(|error| invalid(error.to_string()).caused_by(error))?;
        let mut releases: Vec<Release> = Vec::new();
        for stored in file.releases {
            let cuda = stored.cuda;
            if releases.iter().any(|release| release.cuda == cuda) {
                return Err(invalid(format!("CUDA {cuda} is listed twice")));
            }
            releases.push(stored.parse().map_err(|problem| invalid(format!("CUDA {cuda}: {problem}")))?);
        }
        let extras = parse_known_packages(&file.extras, |kind| kind != Kind::Release).map_err(invalid)?;
        Ok(Self::new(releases, extras))
    }

    pub fn releases(&self) -> &[Release] {
        &self.releases
    }

    pub fn packages(&self) -> impl Iterator<Item = &Package> {
        self.releases.iter().flat_map(|release| &release.packages).chain(&self.extras)
    }

    pub fn release(&self, cuda: ReleaseVersion) -> Option<&Release> {
        self.releases.iter().find(|release| release.cuda == cuda)
    }

    /// Adds what only `other` has, so that a catalog saved by an older cudapin hides nothing that a newer one has built in.
    /// That is its further releases, each release's further components, and its newer extras.
    pub fn merged_with(mut self, other: Self) -> Self {
        // `catalog update --only` leaves out the sources that the user can't reach. One is added back only for a
        // component that would otherwise be unknown.
        let sources: BTreeSet<Source> = self.packages().map(|package| package.source).collect();
        let components: BTreeSet<Component> = self.packages().map(|package| package.component).collect();
        let is_wanted =
            |package: &Package| sources.contains(&package.source) || !components.contains(&package.component);
        for release in other.releases {
            let Some(own) = self.releases.iter_mut().find(|own| own.cuda == release.cuda) else {
                self.releases.push(release);
                continue;
            };
            let present: BTreeSet<Component> = own.packages.iter().map(|package| package.component).collect();
            let further = release.packages.into_iter().filter(|package| !present.contains(&package.component));
            own.packages.extend(further.filter(is_wanted));
        }

        let major_line =
            |package: &Package| (package.arch, package.component, package.for_cuda, package.version.major());
        let is_new = |package: &Package| {
            let mut same_major = self.extras.iter().filter(|own| major_line(own) == major_line(package)).peekable();
            if same_major.peek().is_none() {
                return true;
            }
            let is_same_build = |own: &Package| {
                (own.source, own.jetson, &own.version) == (package.source, package.jetson, &package.version)
            };
            // A base is made of every package listed for it, so it can't have two versions of one.
            package.component.kind() != Kind::Base && is_wanted(package) && !same_major.any(is_same_build)
        };
        let new_extras: Vec<Package> = other.extras.into_iter().filter(is_new).collect();
        self.extras.extend(new_extras);
        Self::new(self.releases, self.extras)
    }

    /// Adds the locked packages of the add-ons that were asked for by version, if this catalog lacks that version. Someone
    /// else may have locked it with a catalog that has every patch.
    pub fn add_versioned_add_ons_of(&mut self, locked: &LockedEnvironment) {
        let version = |package: &Package| {
            (package.arch, package.component, package.source, package.for_cuda, package.version.clone())
        };
        let versioned =
            locked.packages.iter().filter(|package| locked.request.versions.contains_key(&package.component));
        let absent = versioned.filter(|package| self.extras.iter().all(|own| version(own) != version(package)));
        let absent = absent.map(|package| Package { headers: false, ..package.clone() }).collect_vec();
        self.extras.extend(absent);
    }

    /// The catalog with no other versions of the add-ons among `locked`.
    pub fn limited_to_add_ons_of(mut self, locked: &[Package]) -> Self {
        let add_ons = locked.iter().filter(|package| package.component.kind() == Kind::AddOn).collect_vec();
        self.extras.retain(|package| {
            let mut same = add_ons.iter().filter(|it| it.component == package.component && it.arch == package.arch);
            same.all(|locked| locked.version == package.version)
        });
        self
    }

    /// One line for each package, so that a change reads well in a diff.
    pub fn to_json(&self) -> String {
        fn line(value: &impl Serialize) -> String {
            serde_json::to_string(value).expect("plain data")
        }
        let releases = self.releases.iter().map(|release| {
            let packages = release.packages.iter().map(line).join(",\n    ");
            format!("  {{\"cuda\": {}, \"packages\": [\n    {packages}\n  ]}}", line(&release.cuda))
        });
        let releases = releases.into_iter().join(",\n");
        let extras = self.extras.iter().map(line).join(",\n  ");
        format!("{{\"version\": {FORMAT}, \"releases\": [\n{releases}\n], \"extras\": [\n  {extras}\n]}}\n")
    }
}

/// Many versions of cudapin share a site's catalog. So this skips the packages of a component that this version doesn't
/// know, or knows as a kind that doesn't belong in the list.
fn parse_known_packages(stored: &[StoredPackage<'_>], belongs: fn(Kind) -> bool) -> Result<Vec<Package>, String> {
    let is_known = |name: String| Component::by_name(&name).is_some_and(|component| belongs(component.kind()));
    stored.iter().filter(|package| package.component_name().is_none_or(is_known)).map(StoredPackage::parse).collect()
}

impl StoredPackage<'_> {
    fn component_name(&self) -> Option<String> {
        #[derive(Deserialize)]
        struct Named {
            component: String,
        }
        serde_json::from_str::<Named>(self.0.get()).ok().map(|named| named.component)
    }

    fn parse(&self) -> Result<Package, String> {
        serde_json::from_str(self.0.get()).map_err(|error| {
            // The position counts from the start of this package, so it would point at the wrong place in the file.
            let position = format!(" at line {} column {}", error.line(), error.column());
            error.to_string().replace(&position, "")
        })
    }
}

impl StoredRelease<'_> {
    fn parse(self) -> Result<Release, String> {
        let packages = parse_known_packages(&self.packages, |kind| kind == Kind::Release)?;
        for package in &packages {
            if let Some(other) =
                packages.iter().find(|other| other.component == package.component && other.version != package.version)
            {
                return Err(format!(
                    "{} has two versions, {} and {}",
                    package.component, package.version, other.version
                ));
            }
        }
        Ok(Release { cuda: self.cuda, packages })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Arch;

    #[test]
    fn the_built_in_file_is_exactly_what_the_generator_writes() {
        assert_eq!(Catalog::built_in().to_json(), include_str!("../../manifests/releases.json"));
    }

    #[test]
    fn each_built_in_release_can_be_read_alone() {
        for release in Catalog::built_in().releases() {
            assert_eq!(Catalog::built_in_release(release.cuda).as_ref(), Some(release));
        }
    }

    #[test]
    fn only_packages_of_known_components_are_checked() {
        let parse = |package: &str| {
            let json = format!(r#"{{"version": 1, "releases": [{{"cuda": "12.4.1", "packages": [{package}]}}]}}"#);
            Catalog::parse(Path::new("site.json"), &json)
        };
        assert_eq!(parse(r#"{"component": "later", "new_key": 1}"#).unwrap().packages().count(), 0);
        assert_eq!(
            parse(r#"{"component": "cudart"}"#).unwrap_err().message,
            "site.json isn't a valid catalog: CUDA 12.4.1: missing field `arch`"
        );
    }

    #[test]
    fn an_old_update_hides_nothing_that_is_built_in() {
        let mut old = Catalog::built_in();
        old.releases.remove(0);
        old.releases
            .iter_mut()
            .for_each(|release| release.packages.retain(|package| package.component != Component::NVJITLINK));
        old.releases[0].packages.retain(|package| package.component != Component::NVCC);
        old.extras.retain(|package| package.for_cuda != Some(13));
        old.extras.retain(|package| package.component != Component::CUDNN || package.version < "9.20".parse().unwrap());
        assert!(old.merged_with(Catalog::built_in()).to_json() == Catalog::built_in().to_json());
    }

    #[test]
    fn an_update_of_one_source_gains_no_add_on_from_another() {
        let is_cudnn_9 = |package: &Package| {
            package.component == Component::CUDNN && package.arch == Arch::X86_64 && package.version.major() == 9
        };
        let mut only_conda = Catalog::built_in();
        only_conda.extras.retain(|package| package.source == Source::CondaForge);
        for release in &mut only_conda.releases {
            release.packages.retain(|package| package.source == Source::CondaForge);
        }
        let merged = only_conda.merged_with(Catalog::built_in());
        let sources: BTreeSet<_> = merged.extras.iter().filter(|it| is_cudnn_9(it)).map(|it| it.source).collect();
        assert_eq!(sources, BTreeSet::from([Source::CondaForge]));
    }

    #[test]
    fn every_built_in_release_is_whole_on_both_architectures() {
        let catalog = Catalog::built_in();
        assert!(catalog.releases().len() >= 53);
        for release in catalog.releases() {
            for component in Component::defaults() {
                for arch in Arch::ALL {
                    let wanted = |package: &&Package| package.component == component && package.arch == *arch;
                    let package = release.packages.iter().find(wanted);
                    assert!(
                        package.is_some_and(|package| package.glibc.is_some()),
                        "{} {component} {arch}",
                        release.cuda
                    );
                }
            }
        }
    }
}
