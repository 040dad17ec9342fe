//! `--cuda 12.1.105`: the version that `nvcc --version` or `pip list` shows, given where a release belongs.

use crate::catalog::Catalog;
use crate::model::{Component, CudaRange, Numbering, ReleaseVersion, Version};
use crate::reporter::Reporter;

/// No release has had this many updates, and no component's third number is this low.
const FIRST_BUILD_NUMBER: u32 = 10;

/// The release that has a component of this version, or else `range` itself.
///
/// The built-in catalog decides, so that the same `cudapin.yaml` asks for the same release on every machine.
pub fn as_release(range: CudaRange, reporter: &dyn Reporter) -> CudaRange {
    let version = range.to_string().parse::<Version>().ok().filter(|it| it.as_release().update >= FIRST_BUILD_NUMBER);
    let Some((release, component)) = version.as_ref().and_then(release_with) else { return range };
    reporter.note(format_args!("{range} is the version of {component} in CUDA {release}, so that release is meant."));
    release.to_string().parse().unwrap_or(range)
}

/// Updates often keep a library's version, and then the newest is taken. nvcc comes first, since it changes in each.
fn release_with(version: &Version) -> Option<(ReleaseVersion, Component)> {
    let catalog = Catalog::built_in();
    let packages = catalog.releases().iter().flat_map(|release| release.packages.iter().map(|it| (release.cuda, it)));
    let matching = packages.filter(|(cuda, package)| {
        let is_numbered_like_cuda = package.component.definition().numbering == Numbering::CudaMajorMinor;
        package.version == *version
            && cuda.series == version.as_release().series
            && (is_numbered_like_cuda || package.component == Component::NVCC)
    });
    matching.map(|(cuda, package)| (cuda, package.component)).min_by_key(|(_, component)| *component != Component::NVCC)
}
