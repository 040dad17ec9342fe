//! Which of a project's environments a node should use. It goes by the lock and the hardware tables, with no catalog.

use std::collections::BTreeSet;

use itertools::Itertools;

use super::machine::why_cannot_load_on;
use super::python::framework_problem;
use super::{DriverFit, can_use_forward_driver, driver_fit, gpu_problem, why_cannot_run};
use crate::model::{Capability, Compatibility, Consumer, Gpu, LockedEnvironment, Package, Target};

pub enum Choice<'a> {
    One {
        environment: &'a LockedEnvironment,
        /// Completes "because ...".
        reason: &'static str,
        /// What won't work on this node, each as a clause about the environment.
        caveats: Vec<String>,
    },
    /// They suit the node equally, and hold different things.
    Tie(Vec<&'a LockedEnvironment>),
    /// The node has a GPU whose capability is unknown, and the answer may depend on it.
    UnknownGpu(Gpu, Vec<&'a LockedEnvironment>),
    /// Why each environment doesn't run there.
    Nothing(Vec<(&'a LockedEnvironment, String)>),
}

/// How closely an environment was made for a node, from least to most.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Match {
    OnlyRuns,
    Native,
    /// A target has the node's driver CUDA version, and its capabilities among others.
    PartOfTarget,
    Target,
}

/// An environment that runs on the node.
struct Candidate<'a> {
    locked: &'a LockedEnvironment,
    closeness: Match,
    is_native: bool,
    /// A target has the node's very driver and glibc.
    has_same_system: bool,
    /// The node's GPUs that it doesn't support, with the reason. It does support another.
    left_out: Vec<(Gpu, String)>,
    needs_minor_compatibility: bool,
}

/// `environments` are in the order of the file, and there is at least one.
pub fn choose_environment<'a>(environments: &[&'a LockedEnvironment], node: &Target) -> Choice<'a> {
    if !node.has_driver() {
        let loads = |locked: &&&LockedEnvironment| {
            why_cannot_load_on(&packages_for(locked, node), node.arch, &node.glibc).is_none()
        };
        let environment = environments.iter().find(loads).unwrap_or(&environments[0]);
        return Choice::One { environment, reason: "it's the first, and there is no driver here", caveats: Vec::new() };
    }
    let assess = |locked: &&'a LockedEnvironment| Candidate::new(locked, node).map_err(|problem| (*locked, problem));
    let (mut candidates, problems): (Vec<_>, Vec<_>) = environments.iter().map(assess).partition_result();
    let supports_every_gpu = candidates.iter().any(|candidate| candidate.left_out.is_empty());
    if supports_every_gpu {
        candidates.retain(|candidate| candidate.left_out.is_empty());
    }
    // Of several equals `max_by_key` gives the last, and the first in the file should win.
    let rank = |it: &&Candidate<'_>| (it.closeness, it.is_native, it.has_same_system, it.locked.cuda);
    let Some(best) = candidates.iter().rev().max_by_key(rank) else { return Choice::Nothing(problems) };
    let is_for_a_target = best.closeness >= Match::PartOfTarget;

    if let Some(gpu) = node.gpus.iter().find(|gpu| gpu.capability.is_none())
        && !candidates.iter().map(|candidate| candidate.locked.cuda).all_equal()
        && !best.locked.targets.iter().any(|target| gpu.name.is_some() && target.gpus.contains(gpu))
    {
        return Choice::UnknownGpu(gpu.clone(), candidates.iter().map(|candidate| candidate.locked).collect());
    }
    let is_rival = |other: &&Candidate<'_>| {
        // Two stacks for the same machines are rivals on any node, even if one has a newer release.
        let is_equally_good =
            other.closeness == best.closeness && (is_for_a_target || other.locked.cuda == best.locked.cuda);
        let is_other_stack = !has_same_contents(other.locked, best.locked);
        let serves_other_gpus = !other.left_out.iter().map(|it| &it.0).eq(best.left_out.iter().map(|it| &it.0));
        serves_other_gpus || (is_other_stack && (is_equally_good || other.locked.targets == best.locked.targets))
    };
    if candidates.iter().any(|other| is_rival(&other)) {
        let tied = candidates.iter().filter(|other| std::ptr::eq(*other, best) || is_rival(other));
        return Choice::Tie(tied.map(|candidate| candidate.locked).collect());
    }
    // The job may be written for the stack that doesn't run here.
    if let Some(other) = other_stack(environments, best.locked) {
        return Choice::Tie(vec![best.locked, other]);
    }
    let mut caveats = best.caveats(node);
    let has_nodes_gpus = |locked: &LockedEnvironment| {
        !node.gpus.is_empty() && locked.targets_for(node.arch).any(|target| capabilities(target) == capabilities(node))
    };
    if !is_for_a_target
        && !has_nodes_gpus(best.locked)
        && let Some(name) =
            candidates.iter().find(|it| has_nodes_gpus(it.locked)).and_then(|it| it.locked.name.as_ref())
    {
        caveats.push(format!(
            "wasn't locked for these GPUs. {name} was, with another driver: update its target, or use `-e {name}`"
        ));
    }
    let reason = match best.closeness {
        Match::Target | Match::PartOfTarget => "one of its targets is like this machine",
        Match::Native => "it's the newest that this machine's driver runs natively",
        Match::OnlyRuns => "it runs here, and none runs natively",
    };
    Choice::One { environment: best.locked, reason, caveats }
}

/// The first environment that is for the same machines as `locked`, and holds other things.
pub fn other_stack<'a>(
    environments: &[&'a LockedEnvironment],
    locked: &LockedEnvironment,
) -> Option<&'a LockedEnvironment> {
    environments.iter().copied().find(|other| other.targets == locked.targets && !has_same_contents(other, locked))
}

impl<'a> Candidate<'a> {
    /// The error says why it doesn't run on the node.
    fn new(locked: &'a LockedEnvironment, node: &Target) -> Result<Self, String> {
        let (packages, series) = (packages_for(locked, node), locked.cuda.series);
        // Minor compatibility will do, unless something that the environment is for is known to load PTX.
        let needs_ptx = locked.request.consumers.iter().any(|consumer| consumer.ptx).then_some(Compatibility::Native);
        let driver = (node.driver.as_ref(), node.cuda);
        let problem = why_cannot_load_on(&packages, node.arch, &node.glibc)
            .or_else(|| why_cannot_run(locked.cuda, &packages, needs_ptx, driver, &node.gpus));
        if let Some(problem) = problem {
            return Err(problem);
        }
        let is_native = driver_fit(series, driver.0, driver.1) == Ok(DriverFit::Native);
        let own = capabilities(node);
        let closeness_of = |target: &Target| match capabilities(target) {
            _ if target.cuda != node.cuda => None,
            theirs if theirs == own => Some(Match::Target),
            // A job may see only some of a node's GPUs, and a target with no GPUs listed is for any.
            theirs if theirs.is_superset(&own) || theirs.is_empty() => Some(Match::PartOfTarget),
            _ => None,
        };
        let targets = || locked.targets_for(node.arch);
        let otherwise = if is_native { Match::Native } else { Match::OnlyRuns };
        let closeness = targets().filter_map(closeness_of).max().unwrap_or(otherwise);
        let problem_of =
            |gpu| gpu_problem(series, &packages, gpu).or_else(|| framework_problem(&locked.request, gpu, node));
        let left_out = node.gpus.iter().unique().filter_map(|gpu| Some((gpu.clone(), problem_of(gpu)?))).collect_vec();
        // On its own target, locking has warned of the framework, which may be meant for the CPU.
        if let Some((_, problem)) = left_out.first()
            && left_out.len() == node.gpus.iter().unique().count()
            && closeness < Match::PartOfTarget
        {
            return Err(format!("it {problem}"));
        }
        Ok(Self {
            locked,
            closeness,
            is_native,
            has_same_system: targets()
                .any(|it| closeness_of(it).is_some() && (&it.driver, &it.glibc) == (&node.driver, &node.glibc)),
            left_out,
            needs_minor_compatibility: !is_native && !can_use_forward_driver(&packages, driver.0, &node.gpus),
        })
    }

    /// A lock that was made for minor compatibility has given that warning already.
    fn caveats(&self, node: &Target) -> Vec<String> {
        let is_news = self.needs_minor_compatibility && self.locked.compatibility != Compatibility::Minor;
        let minor = is_news.then(|| format!("is newer than {}, so PTX won't load (error 222)", node.driver_name()));
        minor.into_iter().chain(self.left_out.iter().map(|(_, problem)| problem.clone())).collect()
    }
}

/// Those of the node's architecture, or else those that show why it doesn't load there.
fn packages_for(locked: &LockedEnvironment, node: &Target) -> Vec<Package> {
    let arch = if locked.architectures().contains(&node.arch) { node.arch } else { locked.install_arch() };
    locked.packages.iter().filter(|package| package.arch == arch).cloned().collect()
}

fn capabilities(target: &Target) -> BTreeSet<Capability> {
    target.gpus.iter().filter_map(|gpu| gpu.capability).collect()
}

/// Whether they differ at most in their releases and machines.
fn has_same_contents(one: &LockedEnvironment, other: &LockedEnvironment) -> bool {
    let (one, other) = (&one.request, &other.request);
    (&one.with, &one.versions, &one.without) == (&other.with, &other.versions, &other.without)
        && one.consumers.iter().map(Consumer::location).eq(other.consumers.iter().map(Consumer::location))
}
