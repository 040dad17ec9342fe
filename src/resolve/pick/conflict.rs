//! Saying why no build fits, and what would.

use std::slice;

use itertools::Itertools;

use super::{Index, Query};
use crate::catalog::PublishedBuild;
use crate::error::{Error, ErrorKind};
use crate::model::Target;
use crate::util::text;

pub fn explain(query: Query<'_>) -> Error {
    let any_python = Query { python: None, ..query };
    let mut error = if query.candidates(Index::Default).is_empty() {
        unknown_build(query)
    } else if let Some((build, pythons)) = query.with_another_python() {
        let python = query.python.iter().join("");
        nothing_fits(format!("no build of {} that runs on every target has a wheel for Python {python}", query.spec))
            .hint(format!(
                "{build} runs there with {pythons}. Make a venv with one of those, and name it with --python."
            ))
    } else {
        conflict_of_targets(any_python)
    };
    error.hints.extend(query.newest(Index::Own).and_then(|own| own.own_index_advice()));
    let whole = query.spec.framework.name.parse();
    let without_range = whole.ok().and_then(|spec| Query { spec: &spec, cuda: None, ..query }.newest(Index::Default));
    error.hints.extend(without_range.map(|it| format!("Outside that range, {} runs on every target.", it.build)));
    error
}

fn nothing_fits(message: String) -> Error {
    Error::new(ErrorKind::NothingFits, message)
}

fn unknown_build(query: Query<'_>) -> Error {
    let cuda = query.cuda.map(|range| format!(" for CUDA {range}")).unwrap_or_default();
    let versions = query.default_builds().into_iter().map(|build| build.version).minmax().into_option();
    let known = versions.map(|(oldest, newest)| {
        format!("It knows {} {oldest} to {newest}. A newer cudapin may know more.", query.spec.framework)
    });
    let error = nothing_fits(format!("cudapin knows no build of {}{cuda} on the default index", query.spec));
    known.into_iter().fold(error, Error::hint)
}

/// Each kind of GPU counts as a machine of its own, because `--gpu v100,b200` is one target.
fn conflict_of_targets(query: Query<'_>) -> Error {
    let machines = query.targets.iter().flat_map(split_by_gpu).unique().collect_vec();
    let on = |machine| Query { targets: slice::from_ref(machine), ..query };
    let fitting = |machine| {
        let mut builds = query.candidates(Index::Default);
        builds.retain(|build| on(machine).misfits(build).is_empty());
        builds
    };
    let spec = query.spec;
    if let Some(machine) = machines.iter().find(|machine| fitting(machine).is_empty()) {
        // One build for each distinct cause, fewest obstacles first.
        let builds = query.candidates(Index::Default).into_iter().sorted_by_key(|it| on(machine).misfits(it).len());
        let nearest = builds.unique_by(|build| on(machine).misfits(build)).take(2);
        let causes = nearest.map(|build| format!("\n  {build} {}", on(machine).describe_misfits(&build))).join("");
        return nothing_fits(format!("no build of {spec} on the default index runs on {machine}{causes}"));
    }
    let conflicts = |pair: &[Target; 2]| Query { targets: pair, ..query }.newest(Index::Default).is_none();
    let pair = machines.iter().array_combinations().find(|pair| conflicts(&pair.map(Target::clone)));
    let conflicting = pair.map_or_else(|| machines.iter().collect(), Vec::from);
    let lines = conflicting.iter().map(|machine| format!("\n  {machine} runs {}", span(&fitting(machine)))).join("");
    let commands = conflicting.iter().map(|machine| format!("`{}`", pick_command(query, machine))).join(" and ");
    nothing_fits(format!("no one build of {spec} on the default index runs on every target. These conflict:{lines}"))
        .hint(format!("Give each kind of machine a venv of its own, from {commands}."))
}

fn split_by_gpu(target: &Target) -> Vec<Target> {
    if target.gpus.is_empty() {
        return vec![target.clone()];
    }
    target.gpus.iter().map(|gpu| Target { gpus: vec![gpu.clone()], ..target.clone() }).collect()
}

/// `builds` are newest first.
fn span(builds: &[PublishedBuild]) -> String {
    match builds {
        [newest, .., oldest] => format!("from {oldest} to {newest}"),
        _ => format!("only {}", builds.iter().join("")),
    }
}

fn pick_command(query: Query<'_>, machine: &Target) -> String {
    let driver = machine.driver.as_ref().map(ToString::to_string).or(machine.cuda.map(|cuda| cuda.to_string()));
    let flags = [
        ("cuda", query.cuda.map(ToString::to_string)),
        ("driver", driver),
        ("gpu", machine.gpus.iter().find_map(|gpu| Some(gpu.capability?.sm()))),
        ("glibc", (!machine.glibc_assumed).then(|| machine.glibc.to_string())),
        ("arch", (!machine.arch_assumed).then(|| machine.arch.to_string())),
    ];
    let flags = flags.into_iter().filter_map(|(name, value)| Some(format!(" --{name} {}", text::shell_word(&value?))));
    format!("cudapin pick {}{}", text::shell_word(&query.spec.to_string()), flags.format(""))
}
