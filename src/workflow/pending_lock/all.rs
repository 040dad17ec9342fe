//! Bringing every environment that a command covers up to date, and writing them in one step.

use itertools::Itertools;

use super::write::{self, OtherEnvironments};
use super::{LockMode, LockSummary, PendingLock, hints};
use crate::disk::{self, Lease, Replacement};
use crate::error::Result;
use crate::project::{EditedConfig, Overrides, Project};
use crate::workflow::environments::needs_flag;
use crate::workflow::{Context, PerEnvironment};

const LEASE: &str = ".cudapin-lease-cudapin.lock";

pub struct PendingLocks {
    /// Each with the context of its environment. A project with no named environments has one.
    pub each: Vec<(Context, PendingLock)>,
    /// What `add` or `remove` makes of `cudapin.yaml`. It's written together with the lock.
    pub config: Option<EditedConfig>,
    whole: Project,
    others: OtherEnvironments,
    /// The lock has an environment that the project has dropped, or has them in another order.
    names_changed: bool,
}

impl PendingLocks {
    pub fn update(context: &Context, whole: &Project, overrides: &Overrides, mode: LockMode) -> Result<Self> {
        Self::update_with(context, whole, overrides, mode, |context| {
            PendingLock::update(context, &context.project()?, overrides, mode)
        })
    }

    /// `update` gives the lock of the one environment that its context has.
    pub fn update_with(
        context: &Context,
        whole: &Project,
        overrides: &Overrides,
        mode: LockMode,
        mut update: impl FnMut(&Context) -> Result<PendingLock>,
    ) -> Result<Self> {
        let names = whole.environment_names();
        let covers_all = !names.is_empty() && context.named_environment(whole)?.is_none();
        if covers_all && names.len() > 1 && overrides.changes_targets() {
            return Err(needs_flag("the flags that describe a target are for one environment", &names));
        }
        let mut each = Vec::new();
        for context in context.in_each_environment(whole)? {
            let lock = update(&context).map_err(|error| context.name_environment(error))?;
            each.push((context, lock));
        }

        let on_disk = if covers_all { whole.read_whole_lock()? } else { None };
        let locked_names = on_disk.iter().flat_map(|lock| lock.names()).collect_vec();
        let dropped = locked_names.iter().filter(|name| !names.contains(name));
        let dropped = dropped.map(|name| format!("the project no longer has the environment {name}")).collect_vec();
        if mode == LockMode::Frozen && !dropped.is_empty() {
            return Err(hints::outdated(context, whole, overrides, &dropped));
        }
        dropped.iter().for_each(|change| context.reporter().note(format_args!("Locking again: {change}")));
        let names_changed = covers_all && mode != LockMode::Frozen && !locked_names.into_iter().eq(&names);
        if names_changed {
            whole.check_lock_may_change(&context.process)?;
        }
        let others = if covers_all { OtherEnvironments::Drop } else { OtherEnvironments::Keep };
        Ok(Self { each, config: None, whole: whole.clone(), others, names_changed })
    }

    /// Whether the file will change.
    pub fn changed(&self) -> bool {
        self.names_changed || self.each.iter().any(|(_, lock)| lock.changed)
    }

    pub fn summaries(&self) -> PerEnvironment<LockSummary> {
        let summaries = self.each.iter().map(|(context, lock)| (context.environment_name(), lock.summary()));
        let mut summaries = PerEnvironment::new(summaries.collect());
        summaries.main.changed = self.changed();
        summaries
    }

    /// Writes `cudapin.yaml` and the lock, whichever have changed, to temporary files for the caller to commit. `None` if
    /// neither has.
    pub fn prepare(&self) -> Result<Option<Replacement>> {
        let config = self.config.clone().map(write::prepare_config).transpose()?;
        let locks = self.each.iter().map(|(_, lock)| lock).collect_vec();
        let lock = match locks[..] {
            [only] if only.environment().name.is_none() => only.prepare(&self.whole)?,
            _ => self.changed().then(|| write::prepare_named(&self.whole, &locks, self.others)).transpose()?,
        };
        // `cudapin.yaml` goes first. After a kill between the two, the next install then finishes the change.
        Ok(config.into_iter().chain(lock).reduce(Replacement::and))
    }

    /// Jobs that lock different environments each merge theirs into the file, so they write one at a time. Without the
    /// lease, one may fail with `changed-meanwhile`. Taking a lease that a killed run left also removes it.
    fn take_turn(&self) -> Option<Lease> {
        let (context, lock) = &self.each[0];
        let path = self.whole.root.join(LEASE);
        let is_needed = lock.environment().name.is_some() && (self.changed() || path.exists());
        is_needed.then(|| Lease::acquire(&path, || false, "writing the lock", context.reporter()).ok().flatten())?
    }

    pub fn save(&self) -> Result<()> {
        let _turn = self.take_turn();
        let replacement = self.prepare()?;
        Ok(disk::uninterrupted(|| replacement.map_or(Ok(()), Replacement::commit))?)
    }
}
