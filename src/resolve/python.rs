//! What a Python environment among the consumers means for the choice of a release.

use itertools::Itertools;

use super::{Assessment, Obstacle};
use crate::catalog::{Catalog, HARDWARE};
use crate::elf::{FeatureSet, GpuBuild};
use crate::model::{Capability, FrameworkRecord, Gpu, Kind, Package, ReleaseVersion, Request, Target};

pub fn release_obstacles(request: &Request, release: ReleaseVersion) -> impl Iterator<Item = Obstacle> {
    let unsuited =
        request.python_consumers().filter(move |(_, python)| !python.accepts(release, request.cuda.as_ref()));
    unsuited.filter_map(|(consumer, python)| {
        Some(Obstacle::PythonRelease { consumer: consumer.location().to_owned(), needs: python.cuda.clone()? })
    })
}

/// Whether an environment settles the series, as `--cuda` would, so that no driver need be known.
pub fn names_series(request: &Request) -> bool {
    request.python_consumers().any(|(_, python)| python.cuda.as_ref().is_some_and(|cuda| cuda.parts().len() > 1))
}

/// The candidates that have the most supplied components in their exact versions. That tells 12.8.1 from 12.8.2.
pub fn closest_to_supplied<'a>(
    catalog: &Catalog,
    request: &Request,
    candidates: Vec<&'a Assessment>,
) -> Vec<&'a Assessment> {
    let supplied = request.python_consumers().flat_map(|(_, python)| &python.supplies).collect_vec();
    let matches = |candidate: &&Assessment| {
        let packages = catalog.release(candidate.cuda).map_or(&[][..], |release| &release.packages);
        let has =
            |component, version| packages.iter().any(|it| (it.component, Some(&it.version)) == (component, version));
        supplied.iter().filter(|(component, version)| has(**component, version.as_ref())).count()
    };
    candidates.into_iter().max_set_by_key(matches)
}

/// Why the release was chosen, if an environment left no choice of series.
pub fn reason(request: &Request, release: ReleaseVersion) -> Option<String> {
    let (consumer, _) = request.python_consumers().find(|(_, python)| {
        python.cuda.as_ref().is_some_and(|cuda| cuda.parts().len() > 1) && python.is_of_release(release)
    })?;
    Some(format!("the release that {} uses", consumer.location()))
}

/// For when nothing fits: the way out is another build of the framework.
pub fn hints(request: &Request, nearest: &Assessment) -> Vec<String> {
    let mut hints = Vec::new();
    for (consumer, python) in request.python_consumers() {
        let is_build_at_fault = nearest.obstacles.iter().any(|obstacle| !matches!(obstacle, Obstacle::Missing { .. }));
        if let Some(first) = python.frameworks.keys().next().filter(|_| is_build_at_fault) {
            hints.push(format!(
                "{} has {}. `cudapin pick {first}`, with the same targets, names a build that runs on them.",
                consumer.location(),
                python.describe_frameworks()
            ));
        }
    }
    hints
}

/// A clause about an environment whose framework has no code for one of a node's GPUs.
pub fn framework_problem(request: &Request, gpu: &Gpu, node: &Target) -> Option<String> {
    let capability = gpu.capability?;
    let mut frameworks = request.python_consumers().flat_map(|(_, python)| &python.frameworks);
    let (name, build) = frameworks.find(|(_, build)| lacks_code(build, capability, node))?;
    Some(format!("comes with {}, with no code for {gpu}", build.describe(name)))
}

/// False if the build doesn't say which GPUs it has code for.
fn lacks_code(framework: &FrameworkRecord, gpu: Capability, target: &Target) -> bool {
    let build =
        |ptx, capability: &Capability| GpuBuild { ptx, capability: *capability, features: FeatureSet::Baseline };
    let cubins = framework.gpus.iter().map(|capability| build(false, capability));
    let mut builds = cubins.chain(framework.ptx.iter().map(|capability| build(true, capability)));
    !framework.gpus.is_empty() && !builds.any(|build| HARDWARE.runs(gpu, target.cuda, &build))
}

/// Why the build won't load on a target, and what to do.
fn platform_problem(name: &str, build: &FrameworkRecord, targets: &[Target]) -> Option<String> {
    if let Some(arch) = build.arch
        && let Some(target) = targets.iter().find(|target| target.arch != arch)
    {
        return Some(format!(
            "built for {arch}, and a target is {}. Make another environment on that machine",
            target.arch
        ));
    }
    let (needs, oldest) = (build.glibc.as_ref()?, targets.iter().map(|target| &target.glibc).min()?);
    (needs > oldest).then(|| {
        format!(
            "built for glibc {needs}, and a target has {oldest}. Run it there in an image, or use the build that `cudapin pick {name}` names"
        )
    })
}

pub fn warnings(request: &Request, release: ReleaseVersion, targets: &[Target], packages: &[Package]) -> Vec<String> {
    let mut warnings = Vec::new();
    for (consumer, python) in request.python_consumers() {
        let name = consumer.location();
        match &python.cuda {
            None if request.cuda.is_none() && consumer.has_frameworks() && !consumer.limits_majors() => warnings.push(format!(
                "Nothing in {name} says which CUDA major its {} is for, so {} is a guess. Name it with --cuda, like --cuda 12.",
                python.describe_frameworks(),
                release.series.major
            )),
            Some(own) if !python.is_of_release(release) => warnings.push(format!(
                "{name} uses CUDA {own}, and the lock has {release}, as `cuda` asks. Some extensions refuse to build with another version."
            )),
            _ => {}
        }
        for (framework, build) in &python.frameworks {
            warnings.extend(
                platform_problem(framework, build, targets)
                    .map(|problem| format!("{name} has {}, {problem}.", build.describe(framework))),
            );
            let unserved = targets.iter().flat_map(|target| {
                target.gpus.iter().filter(|gpu| gpu.capability.is_some_and(|it| lacks_code(build, it, target)))
            });
            let unserved = unserved.unique().join(" or ");
            if !unserved.is_empty() {
                warnings.push(format!(
                    "{name} has {}, with no code for {unserved}. `cudapin pick {framework}`, with the same targets, names a build that has.",
                    build.describe(framework)
                ));
            }
        }
        for (&component, version) in &python.supplies {
            let Some(version) = version else { continue };
            if let Some(needs) = python.versions.get(&component).filter(|needs| !needs.contains(version)) {
                warnings.push(format!(
                    "{name} has {component} {version}, and its frameworks ask for {component}{needs}. cudapin adds no second copy, so change it there."
                ));
            }
            let has_same_soname = |package: &&Package| {
                package.component == component
                    && package.version.major() == version.major()
                    && package.version != *version
            };
            if let Some(hidden) = packages.iter().find(has_same_soname).filter(|_| component.kind() == Kind::AddOn) {
                warnings.push(format!(
                    "{name} has {component} {version}, which programs will load in place of the lock's {}. Change it there.",
                    hidden.version
                ));
            }
        }
    }
    warnings
}
