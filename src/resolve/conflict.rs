//! The error when no release fits: what rules out the nearest one, and which changes would help.

use itertools::Itertools;

use super::{Assessment, Obstacle, add_on_versions, assess_all, best_fits, python};
use crate::catalog::{Catalog, HARDWARE, supports_forward};
use crate::error::{Error, ErrorKind, Result};
use crate::model::{Compat, Component, ComponentSpec, CudaRange, Gpu, ReleaseVersion, Request, Source, Target};

/// Refuses `--compat forward` if a target that would need it can't use it with any release.
pub fn check_forward(request: &Request, targets: &[Target]) -> Result<()> {
    if !request.allows_forward() {
        return Ok(());
    }
    // When the drivers differ, the newest can run the release natively while the others use forward compatibility.
    let newest = targets.iter().map(|target| target.cuda).max().flatten();
    let drivers_differ = !targets.iter().map(|target| target.cuda).all_equal();
    for target in targets.iter().filter(|target| !drivers_differ || target.cuda != newest) {
        let refuse = |why: String| {
            Error::new(ErrorKind::NothingFits, why)
                .hint("Lock with --compat none, for the newest CUDA that the driver runs itself.")
        };
        if let Some(gpu) = target.gpus.iter().find(|gpu| !supports_forward(gpu)) {
            return Err(refuse(format!(
                "forward compatibility is for data-centre GPUs, and {gpu} would fail with error 804"
            )));
        }
        let branches = HARDWARE.forward_branches();
        if !branches.contains(&super::assess::branch_of(target)) {
            return Err(refuse(format!(
                "no forward-compatibility driver is known for {}. The branches that have one: {}",
                target.driver_name(),
                branches.into_iter().join(", ")
            )));
        }
    }
    Ok(())
}

pub fn explain(catalog: &Catalog, request: &Request, targets: &[Target], all: &[Assessment]) -> Error {
    let in_range =
        all.iter().filter(|assessment| request.cuda.as_ref().is_none_or(|range| range.contains(assessment.cuda)));
    let Some(nearest) = in_range.min_by_key(|assessment| Distance::of(assessment, request)) else {
        return match &request.cuda {
            Some(range) => no_such_release(range, all),
            None => Error::new(ErrorKind::NothingFits, "the catalog has no releases")
                .hint("Run `cudapin catalog update`, or drop --catalog."),
        };
    };
    if let Some(error) =
        add_on_versions::explain_unknown(catalog, request).or_else(|| explain_gpu_clash(catalog, request, targets))
    {
        return error;
    }
    let scope = request.cuda.as_ref().map(|range| format!(" matching {range}")).unwrap_or_default();
    let obstacles = Obstacle::describe(&nearest.obstacles, ", and ");
    let error = Error::new(
        ErrorKind::NothingFits,
        format!("no CUDA release{scope} fits. The nearest, {}, {obstacles}", nearest.cuda),
    );
    major_version_hint(request, all)
        .into_iter()
        .chain(python::hints(request, nearest))
        .chain(limiting_gpu_hint(nearest, all))
        .chain(add_on_versions::hints(catalog, request, targets))
        .chain(other_flag_hints(catalog, request, targets))
        .chain(separate_target_hints(catalog, request, targets))
        .chain(nearest.obstacles.iter().filter_map(|obstacle| obstacle_hint(obstacle, request)))
        .chain(leave_out_hint(nearest, request))
        .unique()
        .fold(error, Error::hint)
        .hint("`cudapin list`, with the same flags, shows what stops each release.")
}

/// The error for two GPUs of which one was dropped before the other came out. No release is near to fitting then.
fn explain_gpu_clash(catalog: &Catalog, request: &Request, targets: &[Target]) -> Option<Error> {
    let gpus = || targets.iter().flat_map(|target| target.gpus.iter().map(move |gpu| (target, gpu)));
    let limits = |gpu: &Gpu| gpu.capability.map_or((None, None), |capability| HARDWARE.limits(capability));
    let (last, old) = gpus().filter_map(|it| Some((limits(it.1).1?, it))).min_by_key(|(last, _)| *last)?;
    let (first, new) = gpus().filter_map(|it| Some((limits(it.1).0?, it))).max_by_key(|(first, _)| *first)?;
    if first <= last {
        return None;
    }
    let message = format!(
        "no CUDA release supports both {}, whose last CUDA is {last}, and {}, whose first CUDA is {first}",
        old.1, new.1
    );
    let alone = |(target, gpu): (&Target, &Gpu)| {
        let outcome = describe_fit_alone(catalog, request, &Target { gpus: vec![gpu.clone()], ..target.clone() });
        let nodes = if target.nodes.is_empty() { String::new() } else { format!(" on {}", target.nodes.join(" and ")) };
        format!("For {gpu}{nodes} alone, {outcome}.")
    };
    Some(Error::new(ErrorKind::NothingFits, message).hint(alone(old)).hint(alone(new)))
}

/// The nearest release supports the GPUs, so its obstacles don't show when a GPU is what rules out the easier releases.
fn limiting_gpu_hint(nearest: &Assessment, all: &[Assessment]) -> Option<String> {
    if nearest.obstacles.iter().any(Obstacle::is_about_gpu_support) {
        return None;
    }
    let other = all.iter().find(|assessment| assessment.obstacles.iter().all(Obstacle::is_about_gpu_support))?;
    Some(format!(
        "CUDA {} meets every other limit, but {}.",
        other.cuda,
        Obstacle::describe(&other.obstacles, ", and ")
    ))
}

/// Suggests leaving out the components that have no package. A flag replaces its list, so this gives both lists whole.
fn leave_out_hint(nearest: &Assessment, request: &Request) -> Option<String> {
    let is_source_at_fault =
        |obstacle: &&Obstacle| matches!(obstacle, Obstacle::Missing { .. }) && request.source.len() < Source::ALL.len();
    let obstacles = nearest.obstacles.iter().filter(|obstacle| !is_source_at_fault(obstacle));
    let unavailable = obstacles.filter_map(Obstacle::unavailable_component).collect_vec();
    let needs_one = |component: &Component| {
        component.with_dependencies(Some(nearest.cuda)).iter().any(|needed| unavailable.contains(needed))
    };
    let left_out = request.requested().into_iter().filter(needs_one).collect_vec();
    let rest = request.leaving_out(&left_out);
    if left_out.is_empty() || rest.requested().is_empty() {
        return None;
    }
    let with = if rest.with.is_empty() {
        String::new()
    } else {
        format!("--with {} ", ComponentSpec::shell_list(rest.with_specs()))
    };
    Some(format!(
        "If your program doesn't need {}, use `{with}--without {}` in place of any --with and --without.",
        left_out.iter().join(" or "),
        rest.without.iter().join(",")
    ))
}

fn describe_fit_alone(catalog: &Catalog, request: &Request, target: &Target) -> String {
    let cuda = newest_fit(catalog, request, std::slice::from_ref(target));
    cuda.map_or("nothing fits".to_owned(), |cuda| format!("CUDA {cuda} fits"))
}

/// Hints call this to try a change before they suggest it, so that they never suggest one that wouldn't work.
fn newest_fit(catalog: &Catalog, request: &Request, targets: &[Target]) -> Option<ReleaseVersion> {
    best_fits(&assess_all(catalog, request, targets)).first().map(|best| best.cuda)
}

/// Names the programs and presets that rule out releases by needing one major version of a library.
fn major_version_hint(request: &Request, all: &[Assessment]) -> Option<String> {
    let needs = request.consumers.iter().filter_map(|consumer| {
        all.iter().flat_map(|assessment| &assessment.obstacles).find_map(|obstacle| match obstacle {
            Obstacle::Major { component, consumer: name, needs, .. } if name == consumer.location() => {
                Some(format!("{name} needs {component} {}", needs.iter().join(" or ")))
            }
            _ => None,
        })
    });
    let needs = needs.collect_vec();
    (!needs.is_empty())
        .then(|| format!("{}. A build for another CUDA version would lift that limit.", needs.join(", and ")))
}

fn other_flag_hints(catalog: &Catalog, request: &Request, targets: &[Target]) -> Vec<String> {
    let mut hints = Vec::new();
    if request.cuda.is_some()
        && let Some(cuda) = newest_fit(catalog, &Request { cuda: None, ..request.clone() }, targets)
    {
        hints.push(format!("CUDA {cuda} fits: --cuda {}", cuda.series));
    }
    if request.source.len() < Source::ALL.len()
        && let Some(cuda) = newest_fit(catalog, &Request { source: Source::ALL.to_vec(), ..request.clone() }, targets)
    {
        hints.push(format!("Another source has CUDA {cuda}: --source {}", Source::ALL.iter().join(",")));
    }
    let forward = Request { compat: Some(Compat::Forward), ..request.clone() };
    if !request.allows_forward()
        && check_forward(&forward, targets).is_ok()
        && let Some(cuda) = newest_fit(catalog, &forward, targets)
    {
        hints
            .push(format!("On a data-centre GPU, a newer libcuda in the prefix can run CUDA {cuda}: --compat forward"));
    }
    hints
}

/// Says what would fit if the targets didn't have to share a release.
fn separate_target_hints(catalog: &Catalog, request: &Request, targets: &[Target]) -> Vec<String> {
    let hint = |target: &Target| {
        let outcome = describe_fit_alone(catalog, request, target);
        if target.nodes.is_empty() {
            return format!("For {} alone, {outcome}.", target.summary());
        }
        let (nodes, driver, gpus) = (target.nodes.join(" and "), target.driver_name(), Gpu::summary(&target.gpus));
        format!("For {nodes} alone, {outcome}: {driver}, {gpus}.")
    };
    if targets.len() > 1 { targets.iter().map(hint).collect() } else { Vec::new() }
}

/// How far a release is from fitting. The fields are compared in order, and the smallest is the nearest.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Distance {
    /// How hard its obstacles are to remove. A GPU can't be changed, a driver needs an admin, and the user can do the rest.
    difficulty: u32,
    /// Its CUDA major, if it's too new for a driver. An older major needs a smaller driver upgrade.
    major_beyond_driver: Option<u32>,
    needs_minor_compatibility: bool,
}

impl Distance {
    fn of(assessment: &Assessment, request: &Request) -> Self {
        let has_required_major = |component: &Component| {
            let mut majors = request.consumers.iter().filter_map(|consumer| consumer.components.get(component));
            majors.any(|majors| !majors.is_empty())
        };
        let difficulty = |obstacle: &Obstacle| match obstacle {
            // What stops the environment's own release is the answer that the user needs.
            Obstacle::PythonRelease { .. } => 1000,
            Obstacle::GpuDropped { .. } | Obstacle::GpuTooNew { .. } => 100,
            // With no package to check, the release may have the wrong major version as well.
            Obstacle::Missing { component, .. } if has_required_major(component) => 60,
            Obstacle::Major { .. } => 50,
            Obstacle::Driver { .. } => 10,
            // A release that has the version is nearer, since it shows what else is wrong with that version.
            Obstacle::AddOnVersion(_) => 5,
            _ => 1,
        };
        let is_too_new = assessment.obstacles.iter().any(|obstacle| matches!(obstacle, Obstacle::Driver { .. }));
        Self {
            difficulty: assessment.obstacles.iter().map(difficulty).sum(),
            major_beyond_driver: is_too_new.then_some(assessment.cuda.series.major),
            needs_minor_compatibility: assessment.needs_minor_compatibility(),
        }
    }
}

fn obstacle_hint(obstacle: &Obstacle, request: &Request) -> Option<String> {
    Some(match obstacle {
        Obstacle::Driver { needs: Some(needs), .. } => {
            format!("An admin could upgrade the driver to {needs} or later.")
        }
        Obstacle::Glibc { needs, .. } => {
            format!(
                "An image brings its own glibc, {needs} or later: with no lock yet, run `cudapin image -o app.sif` with the same flags."
            )
        }
        Obstacle::Missing { component, .. } if let [only] = &request.source[..] => {
            component.definition().absent_from.get(only)?.clone()
        }
        _ => return None,
    })
}

fn no_such_release(range: &CudaRange, all: &[Assessment]) -> Error {
    let error = Error::new(ErrorKind::NothingFits, format!("the catalog has no CUDA release matching {range}"));
    let update = "`cudapin list` shows the releases, and `cudapin catalog update` looks for new ones.";
    // Suggest the releases on either side of the first version that the range mentions.
    let text = range.to_string();
    let mut numbers = text.split(|c: char| !c.is_ascii_digit()).filter_map(|part| part.parse::<u32>().ok());
    let asked = [(); 3].map(|()| numbers.next().unwrap_or(0));
    let key = |release: ReleaseVersion| [release.series.major, release.series.minor, release.update];
    let below = all.iter().find(|assessment| key(assessment.cuda) < asked);
    let above = all.iter().rfind(|assessment| key(assessment.cuda) > asked);
    match below.into_iter().chain(above).map(|assessment| assessment.cuda).join(" or ") {
        near if near.is_empty() => error.hint(update),
        near => error.hint(format!("Did you mean {near}?")).hint(update),
    }
}
