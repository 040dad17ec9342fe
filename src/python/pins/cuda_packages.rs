//! What pins of NVIDIA's own packages say: which CUDA, and which components.

use itertools::Itertools;

use super::pin::Pin;
use crate::catalog::{PINNED_PACKAGES, ReleasePackages, cuda_tag, specifiers_accept};
use crate::model::{Component, Kind, Numbering, Source, Version, split_wheel_project};
use crate::python::facts::{first_parts, first_with_its_series};
use crate::python::requirement::is_wheel_for;
use crate::python::{Facts, normalised_name};

/// The CUDA versions that a range is tried against.
const MAJORS: std::ops::RangeInclusive<u32> = 8..=20;
const MINORS: std::ops::RangeInclusive<u32> = 0..=9;

pub fn is_cuda_package(name: &str) -> bool {
    release_package(name).is_some()
        || PINNED_PACKAGES.majors.iter().any(|major| major == name)
        || [Source::Wheels, Source::CondaForge].into_iter().any(|source| !components_named(name, source).is_empty())
}

fn release_package(name: &str) -> Option<&'static ReleasePackages> {
    PINNED_PACKAGES.releases.iter().find(|packages| packages.names.iter().any(|known| known == name))
}

/// A conda package of headers counts as its library, which it depends on.
fn components_named(name: &str, source: Source) -> Vec<Component> {
    let name = if source == Source::Wheels { split_wheel_project(name).0 } else { name.trim_end_matches("-dev") };
    let is_named = |component: &Component| {
        let mut archives = component.archive_names(source).iter();
        archives.any(|archive| normalised_name(archive.name.trim_end_matches("_{subdir}")) == name)
    };
    let is_nvidias = |component: &Component| matches!(component.kind(), Kind::Release | Kind::AddOn);
    Component::selectable().filter(is_nvidias).filter(is_named).collect()
}

fn components_of(pin: &Pin) -> Vec<Component> {
    components_named(&pin.name, if pin.is_conda { Source::CondaForge } else { Source::Wheels })
}

/// The series or major that every version in the pin's range shares.
fn series_of(pin: &Pin) -> Option<Version> {
    let parse = |text: String| text.parse::<Version>().ok();
    if let Some(version) = pin.version() {
        return first_parts(&version, 2);
    }
    let is_accepted = |(major, minor): &(u32, u32)| {
        ["0", "999"]
            .into_iter()
            .filter_map(|patch| parse(format!("{major}.{minor}.{patch}")))
            .any(|it| specifiers_accept(&pin.versions, &it))
    };
    match MAJORS.cartesian_product(MINORS).filter(is_accepted).minmax().into_option()? {
        (oldest, newest) if oldest == newest => parse(format!("{}.{}", oldest.0, oldest.1)),
        (oldest, newest) if oldest.0 == newest.0 => parse(oldest.0.to_string()),
        _ => None,
    }
}

/// The CUDA series or major that the pins of one ecosystem state, the most telling first.
pub fn stated_cuda(pins: &[Pin], is_conda: bool) -> Option<Version> {
    let pins = || pins.iter().filter(|pin| pin.is_conda == is_conda);
    let numbered = |numbering| {
        pins().filter(move |pin| components_of(pin).iter().any(|it| it.definition().numbering == numbering))
    };
    let of_release = pins().filter(|pin| release_package(&pin.name).is_some());
    // nvJitLink is often newer than the rest, so the runtime comes before it.
    let of_library =
        numbered(Numbering::CudaMajorMinor).sorted_by_key(|pin| !components_of(pin).contains(&Component::CUDART));
    let series = of_release
        .chain(of_library)
        .filter_map(|pin| series_of(pin).or_else(|| cuda_tag(&pin.origin).filter(|_| is_conda)));
    let of_major =
        numbered(Numbering::CudaMajor).chain(pins().filter(|pin| PINNED_PACKAGES.majors.contains(&pin.name)));
    let majors = of_major.filter_map(|pin| first_parts(&series_of(pin)?, 1));
    let tagged = pins().filter(|pin| !components_of(pin).is_empty());
    let tags = tagged.filter_map(|pin| cuda_tag(if is_conda { &pin.origin } else { &pin.name }));
    first_with_its_series(series.chain(majors).chain(tags))
}

/// Whether NVIDIA's wheel of the runtime is held to one series, as in the output of `pip freeze`.
pub fn has_runtime_wheel(pins: &[Pin]) -> bool {
    let is_runtime =
        |pin: &&Pin| release_package(&pin.name).is_some() || components_of(pin).contains(&Component::CUDART);
    pins.iter().filter(|pin| !pin.is_conda).filter(is_runtime).filter_map(series_of).any(|it| it.parts().len() > 1)
}

/// Adds the components that the pins install for this CUDA major. A version replaces an unknown one.
pub fn add_supplies(facts: &mut Facts, pins: &[Pin], major: Option<u32>) {
    let conda_agrees = stated_cuda(pins, true).zip(major).is_none_or(|(cuda, major)| cuda.major() == major);
    for pin in pins.iter().filter(|pin| !pin.is_conda || conda_agrees) {
        if let Some(packages) = release_package(&pin.name) {
            let is_asked =
                |component: &Component| pin.extras.iter().any(|extra| extra == component.name() || extra == "all");
            if pin.is_conda {
                supply(facts, packages.components.iter().copied(), None, !packages.without_headers);
            } else {
                let asked = Component::selectable().filter(|it| it.kind() == Kind::Release).filter(is_asked);
                supply(facts, asked.filter(|it| !it.archive_names(Source::Wheels).is_empty()), None, true);
            }
        } else if pin.is_conda || major.is_none_or(|major| is_wheel_for(&pin.name, major)) {
            for component in components_of(pin) {
                let has_headers = !pin.is_conda || component.kind() == Kind::AddOn || pin.name.ends_with("-dev");
                supply(facts, [component], pin.version().filter(|_| pin.is_exact()).as_ref(), has_headers);
            }
        }
    }
}

pub fn supply(
    facts: &mut Facts,
    components: impl IntoIterator<Item = Component>,
    version: Option<&Version>,
    has_headers: bool,
) {
    for component in components {
        if has_headers {
            facts.without_headers.remove(&component);
        } else if !facts.supplies.contains_key(&component) {
            facts.without_headers.insert(component);
        }
        let known = facts.supplies.entry(component).or_default();
        *known = known.take().or(version.cloned());
    }
}
