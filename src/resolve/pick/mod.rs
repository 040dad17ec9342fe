//! Choosing the newest build of a Python framework that runs on every target.

mod conflict;
mod fit;
#[cfg(test)]
mod tests;

use itertools::Itertools;

use super::warnings::contradictions;
use super::{DriverFit, no_driver, unknown_gpus};
use crate::catalog::{FrameworkSpec, PublishedBuild};
use crate::error::Result;
use crate::model::{Capability, Compatibility, CudaRange, Gpu, PythonVersion, Target};

#[derive(Clone, Copy)]
pub struct Query<'a> {
    pub spec: &'a FrameworkSpec,
    pub cuda: Option<&'a CudaRange>,
    /// `None` if it isn't known, so that any will do.
    pub python: Option<PythonVersion>,
    pub targets: &'a [Target],
}

/// A build that runs on every target.
pub struct Choice {
    pub build: PublishedBuild,
    pub requirements: Vec<String>,
    pub compatibility: Compatibility,
}

pub struct Pick {
    /// From the default index.
    pub choice: Choice,
    /// Why it was chosen, as a phrase for the user.
    pub reason: String,
    /// A newer version that only the project's own index has.
    pub own_index: Option<Choice>,
    pub notes: Vec<String>,
    pub warnings: Vec<String>,
}

#[derive(Clone, Copy, PartialEq)]
enum Index {
    Default,
    Own,
}

pub fn pick(given: Query<'_>) -> Result<Pick> {
    if given.cuda.is_none() && !given.targets.iter().any(Target::has_driver) {
        return Err(no_driver(given.targets));
    }
    let cautious = unknown_gpus::cautious_targets(given.targets);
    let queries = cautious.iter().map(|targets| Query { targets, ..given }).chain([given]);
    let mut answers = queries.filter_map(|query| Some((query, query.newest(Index::Default)?)));
    let (query, choice) = answers.next().ok_or_else(|| conflict::explain(given))?;
    Ok(Pick {
        reason: query.why_newest(&choice.build),
        own_index: query.newest(Index::Own).filter(|own| own.build.version > choice.build.version),
        notes: query.notes(&choice),
        warnings: given.warnings(&choice),
        choice,
    })
}

impl Choice {
    /// How to install a build from the project's own index, as a sentence.
    pub fn own_index_advice(&self) -> Option<String> {
        let (build, url, index) = (self.build, self.build.index_url()?, self.build.index()?);
        let requirements = self.requirements.join(" ");
        Some(format!(
            "{}'s own index has {build}, which runs on every target according to its documents: \
             `pip install {requirements} --index-url {url}`, or `uv pip install {requirements} --torch-backend {index}`.",
            build.framework.title
        ))
    }
}

impl Query<'_> {
    /// The builds that the user will accept, newest first.
    fn candidates(&self, index: Index) -> Vec<PublishedBuild> {
        let mut builds = self.spec.framework.published_builds();
        builds.retain(|build| {
            build.index().is_some() == (index == Index::Own)
                && self.spec.accepts(build)
                && self.cuda.is_none_or(|range| range.overlaps(build.cuda()))
        });
        builds
    }

    fn misfits(&self, build: &PublishedBuild) -> Vec<fit::Misfit> {
        self.targets.iter().flat_map(|target| fit::misfits(build, target, self.python)).unique().collect()
    }

    fn newest(&self, index: Index) -> Option<Choice> {
        let build = self.candidates(index).into_iter().find(|build| self.misfits(build).is_empty())?;
        let compatibility = if self.minor_targets(&build).next().is_some() {
            Compatibility::Minor
        } else if self.targets.iter().any(Target::has_driver) {
            Compatibility::Native
        } else {
            Compatibility::Unchecked
        };
        let gpus = self.targets.iter().flat_map(|target| &target.gpus).filter_map(|gpu| gpu.capability);
        Some(Choice { build, requirements: build.requirements(gpus), compatibility })
    }

    fn minor_targets(&self, build: &PublishedBuild) -> impl Iterator<Item = &Target> {
        self.targets.iter().filter(|target| fit::driver_fit(build, target) == Ok(DriverFit::Minor))
    }

    /// Names what rules out the next newer build.
    fn why_newest(&self, chosen: &PublishedBuild) -> String {
        let mut newer = self.candidates(Index::Default);
        newer.retain(|build| (build.version, build.cuda()) > (chosen.version, chosen.cuda()));
        // Of one version's builds, the nearest miss says the most.
        let next = newer.iter().min_by_key(|build| (build.version, self.misfits(build).len()));
        match next {
            Some(next) => format!("the newest that runs on every target; {next} {}", self.describe_misfits(next)),
            None if self.candidates(Index::Default).len() < self.default_builds().len() => {
                "the newest of those that were asked for".to_owned()
            }
            None => "the newest that cudapin knows".to_owned(),
        }
    }

    fn default_builds(&self) -> Vec<PublishedBuild> {
        self.spec.framework.published_builds().into_iter().filter(|build| build.index().is_none()).collect()
    }

    fn describe_misfits(&self, build: &PublishedBuild) -> String {
        self.misfits(build).iter().join(", and ")
    }

    /// The build that another Python would get, and the Pythons that it has wheels for.
    fn with_another_python(&self) -> Option<(PublishedBuild, String)> {
        let build = Query { python: None, ..*self }.newest(Index::Default)?.build;
        (!build.pythons.contains(&self.python?)).then(|| (build, describe_pythons(&build)))
    }

    fn notes(&self, Choice { build, requirements, .. }: &Choice) -> Vec<String> {
        let mut notes = Vec::new();
        if let Some(target) = self.minor_targets(build).min_by_key(|target| target.cuda) {
            let consequence = if build.framework.loading.may_load_ptx {
                "it compiles kernels as it runs, and any that it gives the driver as PTX won't load"
            } else {
                "its own kernels work, but other code that is only PTX won't load"
            };
            notes.push(format!(
                "Its CUDA libraries are newer than {}, so it runs under minor compatibility: {consequence}.",
                target.driver_name()
            ));
        }
        notes.extend(
            requirements.iter().skip(1).map(|limit| format!("{limit} keeps a version that supports the oldest GPU.")),
        );
        if !build.brings_libraries() {
            notes.push("It brings no CUDA libraries. Add them afterwards with `cudapin install --for ENV`.".to_owned());
        }
        if let Some(target) = self.targets.iter().find(|target| !build.is_checked_on(target.arch)) {
            notes.push(format!("Its GPUs on {} weren't checked against a real wheel.", target.arch));
        }
        if let Some((newer, pythons)) = self.with_another_python() {
            notes.push(format!("With {pythons}, {newer} would run too."));
        }
        notes
    }

    fn warnings(&self, Choice { build, .. }: &Choice) -> Vec<String> {
        let mut warnings = Vec::new();
        if self.python.is_none() {
            let pythons = describe_pythons(build);
            warnings.push(format!("No Python was found, and {build} needs {pythons}. Name yours with --python."));
        }
        for target in self.targets {
            if !target.has_driver() {
                warnings.push(format!(
                    "No driver is known, so {build} is unchecked. Give --driver or --target to check it."
                ));
            }
            warnings.extend(contradictions(target));
            warnings.extend(unknown_gpu_warning(build, target));
        }
        warnings.into_iter().unique().collect()
    }
}

fn unknown_gpu_warning(build: &PublishedBuild, target: &Target) -> Option<String> {
    let unknown = match target.gpus.iter().find(|gpu| gpu.capability.is_none()) {
        Some(gpu) => format!("A target has {gpu}"),
        None if target.gpus.is_empty() => "A target names no GPU".to_owned(),
        None => return None,
    };
    let is_unsupported = |capability: &Capability| {
        let gpus = vec![Gpu { name: None, capability: Some(*capability) }];
        !fit::misfits(build, &Target { gpus, ..target.clone() }, None).is_empty()
    };
    let unsupported =
        unknown_gpus::possible_gpus(target).into_iter().filter(is_unsupported).map(Capability::sm).join(", ");
    let risk = if unsupported.is_empty() {
        String::new()
    } else {
        format!(", and {build} doesn't support {unsupported}, which {} does", target.driver_name())
    };
    Some(format!("{unknown}{risk}. Name it with --gpu, like --gpu a100."))
}

/// Such as `Python 3.10 to 3.14`.
fn describe_pythons(build: &PublishedBuild) -> String {
    let usual = build.pythons.iter().filter(|python| !python.free_threaded).minmax().into_option();
    usual.map_or("another Python".to_owned(), |(oldest, newest)| format!("Python {oldest} to {newest}"))
}
