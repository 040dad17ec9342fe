//! The state of each of a project's named environments, and which of them each known kind of node will use.

use std::collections::BTreeMap;

use indexmap::IndexMap;
use itertools::Itertools;
use serde::Serialize;

use super::{LockState, LockStatus, PrefixState, PrefixStatus};
use crate::error::Result;
use crate::model::{Arch, EnvironmentName, Target};
use crate::project::Project;
use crate::resolve::{self, Choice};
use crate::workflow::Context;
use crate::workflow::lock_check::CheckedLock;

#[derive(Serialize)]
pub struct Environments {
    /// The one that is named, or that this machine would use. `None` if none can be chosen here.
    pub environment: Option<EnvironmentName>,
    /// Only the one that is named, if one is.
    pub environments: IndexMap<EnvironmentName, EnvironmentStatus>,
    pub nodes: Vec<NodeStatus>,
    /// Those that the lock has and the project no longer does.
    #[serde(skip)]
    pub dropped: Vec<EnvironmentName>,
}

#[derive(Serialize)]
pub struct EnvironmentStatus {
    pub current: bool,
    pub lock: LockStatus,
    pub prefix: PrefixStatus,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub other_prefixes: BTreeMap<Arch, PrefixStatus>,
}

/// One of the lock's targets.
#[derive(Serialize)]
pub struct NodeStatus {
    #[serde(flatten)]
    pub target: Target,
    /// What `run` chooses there. `None` if it needs `-e`, or if nothing runs there.
    pub environment: Option<EnvironmentName>,
    /// The environments among which `-e` must choose.
    pub tied: Vec<EnvironmentName>,
}

impl Environments {
    pub(super) fn new(context: &Context, whole: &Project, here: Option<EnvironmentName>) -> Result<Self> {
        let mut environments = IndexMap::new();
        for context in context.in_each_environment(whole)? {
            let status = EnvironmentStatus::new(&context)?;
            environments.extend(context.environment_name().map(|name| (name, status)));
        }
        let (names, lock) = (whole.environment_names(), whole.read_whole_lock()?);
        let locked = names.iter().filter_map(|name| Some(&lock.as_ref()?.entry(Some(name))?.file.environment));
        let locked = locked.collect_vec();
        let node_status = |target: &Target| {
            let (environment, tied) = match resolve::choose_environment(&locked, target) {
                Choice::One { environment, .. } => (environment.name.clone(), Vec::new()),
                Choice::Tie(tied) | Choice::UnknownGpu(_, tied) => (None, tied),
                Choice::Nothing(_) => (None, Vec::new()),
            };
            NodeStatus {
                target: target.clone(),
                environment,
                tied: tied.iter().filter_map(|it| it.name.clone()).collect(),
            }
        };
        let nodes = locked.iter().flat_map(|locked| &locked.targets).unique().map(node_status).collect();
        let mut dropped = Vec::new();
        if context.named_environment(whole)?.is_none() {
            dropped.extend(lock.iter().flat_map(|lock| lock.names()).filter(|name| !names.contains(name)).cloned());
        }
        Ok(Self { environment: here, environments, nodes, dropped })
    }

    pub fn are_current(&self) -> bool {
        self.dropped.is_empty() && self.environments.values().all(|status| status.current)
    }
}

impl EnvironmentStatus {
    fn new(context: &Context) -> Result<Self> {
        let project = context.project()?;
        let checked = CheckedLock::read(context, &project)?;
        let locked = checked.as_ref().map(|checked| &checked.environment);
        let status_for = |arch| {
            let prefix = context.prefix_for(&project, arch);
            PrefixStatus::new(context, &project, &prefix, prefix.installed()?.as_ref(), locked)
        };
        let others = locked.iter().flat_map(|locked| locked.other_prefix_architectures());
        let mut status = Self {
            current: false,
            lock: LockStatus::new(context, &project, checked.as_ref()),
            prefix: status_for(locked.map_or(Arch::HOST, |locked| locked.install_arch()))?,
            other_prefixes: others.map(|arch| Ok((arch, status_for(arch)?))).collect::<Result<_>>()?,
        };
        status.current = (status.lock.state, status.prefix_state()) == (LockState::Current, PrefixState::Current);
        Ok(status)
    }

    /// That of its first prefix that isn't current, if it has such a prefix.
    pub fn prefix_state(&self) -> PrefixState {
        let mut states = std::iter::once(&self.prefix).chain(self.other_prefixes.values()).map(|prefix| prefix.state);
        states.find(|state| *state != PrefixState::Current).unwrap_or(PrefixState::Current)
    }
}
