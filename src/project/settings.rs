//! Where each setting comes from: the flag, else `cudapin.yaml`, else the lock.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use itertools::Itertools;

use super::python::summarize_changes;
use super::targets::Machines;
use super::{ComponentEdit, Project, component_version, consumers};
use crate::catalog::{DriverSpec, GpuSpec};
use crate::error::{Error, Result};
use crate::inspect::FileNeed;
use crate::model::{
    Arch, Compat, Component, ComponentSpec, CudaRange, LockedEnvironment, Prefer, Request, Source, Target, TargetField,
    Version, VersionRange,
};
use crate::process::Process;

/// What the command line says to install, and for which machines. These override `cudapin.yaml` and the lock.
#[derive(Clone, Debug, Default)]
pub struct Overrides {
    pub driver: Option<DriverSpec>,
    pub gpu: Vec<GpuSpec>,
    pub glibc: Option<Version>,
    pub arch: Option<Arch>,
    /// Files that describe machines.
    pub target: Vec<PathBuf>,
    pub cuda: Option<CudaRange>,
    pub with: Vec<Component>,
    /// The ranges that `--with` gives.
    pub versions: BTreeMap<Component, VersionRange>,
    pub without: Vec<Component>,
    /// The values of `--for`: presets and paths.
    pub consumers: Vec<String>,
    /// `--for` wasn't typed: `consumers` holds what is packed, after `cudapin.yaml`'s list.
    pub consumers_extend_config: bool,
    pub source: Vec<Source>,
    pub prefer: Option<Prefer>,
    pub compat: Option<Compat>,
    /// What `add` or `remove` changes, on top of the other settings.
    pub edit: ComponentEdit,
}

impl Overrides {
    /// Whether any flag changes what to install. Flags that describe the targets don't count.
    pub fn changes_request(&self) -> bool {
        self.cuda.is_some()
            || self.prefer.is_some()
            || self.compat.is_some()
            || !self.with.is_empty()
            || !self.without.is_empty()
            || (!self.consumers.is_empty() && !self.consumers_extend_config)
            || !self.source.is_empty()
    }

    pub fn changes_targets(&self) -> bool {
        self.sets_target_fields() || !self.target.is_empty()
    }
}

/// The resolver's input.
#[derive(Clone, Debug)]
pub struct LockInput {
    pub request: Request,
    pub targets: Vec<Target>,
    /// The fields of the targets that came from probing this machine.
    pub probed: Vec<TargetField>,
    /// What the files under each `--for PATH` need.
    pub file_needs: Vec<FileNeed>,
}

impl LockInput {
    /// How this differs from what the lock was made for. Empty when the lock is up to date.
    pub fn changes_from(&self, locked: &LockedEnvironment) -> Vec<String> {
        let (old, new) = (&locked.request, &self.request);
        let range = |request: &Request| request.cuda.as_ref().map_or("any".to_owned(), ToString::to_string);
        let defaults = locked.defaults();
        let components = |request: &Request| {
            // `static` means less when only a source tree asks for it.
            let is_partial = |component| component == Component::STATIC && !request.with.contains(&component);
            let name = |component: Component| {
                if is_partial(component) { "some static".to_owned() } else { request.spec(component).to_string() }
            };
            request.requested_with_defaults(&defaults).into_iter().map(name).join(",")
        };
        // `without` can also name an optional component, such as a member of `all`.
        let only_optional_differ = components(old) == components(new)
            && old.optional_components(locked.cuda) != new.optional_components(locked.cuda);
        let without = |request: &Request| {
            if only_optional_differ && !request.without.is_empty() {
                request.without.iter().join(",")
            } else {
                "none".to_owned()
            }
        };
        let pairs = [
            ("cuda", range(old), range(new)),
            ("components", components(old), components(new)),
            ("without", without(old), without(new)),
            ("for", consumers::describe(&old.consumers), consumers::describe(&new.consumers)),
            ("compat", old.compat.unwrap_or(Compat::None).to_string(), new.compat.unwrap_or(Compat::None).to_string()),
            ("source", old.source.iter().join(","), new.source.iter().join(",")),
            ("prefer", old.prefer.to_string(), new.prefer.to_string()),
            ("targets", describe_targets(&locked.targets), describe_targets(&self.targets)),
        ];
        let of_python = new.consumers.iter().filter_map(|consumer| {
            let before = old.consumers.iter().find(|it| it.name == consumer.name)?.python.clone().unwrap_or_default();
            let changes = consumer.python.clone().unwrap_or_default().changes_from(&before);
            Some(format!("in {}, {}", consumer.location(), summarize_changes(&changes)?))
        });
        pairs
            .into_iter()
            .filter(|(_, old, new)| old != new)
            .map(|(name, old, new)| format!("{name} changed from `{old}` to `{new}`"))
            .chain(of_python)
            .collect()
    }

    pub fn has_targets_of(&self, locked: &LockedEnvironment) -> bool {
        describe_targets(&self.targets) == describe_targets(&locked.targets)
    }
}

/// Only the machines' values, and not whether they were assumed or on which nodes they were probed.
fn describe_targets(targets: &[Target]) -> String {
    let targets = targets.iter().map(|target| Target {
        glibc_assumed: false,
        arch_assumed: false,
        nodes: Vec::new(),
        ..target.clone()
    });
    targets.collect::<BTreeSet<_>>().into_iter().join("; ")
}

/// Everything that a setting can come from. Its methods merge them into the resolver's input.
pub struct SettingSources<'a> {
    pub process: &'a Process,
    pub overrides: &'a Overrides,
    pub project: &'a Project,
    pub locked: Option<&'a LockedEnvironment>,
    /// Set by `--upgrade`: probe, assume and scan afresh, instead of reusing what the lock recorded.
    pub upgrade: bool,
}

impl SettingSources<'_> {
    pub fn lock_input(&self) -> Result<LockInput> {
        let (request, file_needs) = self.request()?;
        let Machines { list: targets, probed } = self.targets()?;
        Ok(LockInput { request, targets, probed, file_needs })
    }

    pub fn request(&self) -> Result<(Request, Vec<FileNeed>)> {
        let flags = self.overrides;
        let mut request = match (&self.project.config, self.locked) {
            (Some(config), _) => config.request(),
            (None, Some(locked)) => locked.request.clone(),
            (None, None) => Request::default(),
        };
        request.cuda = flags
            .cuda
            .clone()
            .or(request.cuda)
            .map(|range| component_version::as_release(range, &*self.process.reporter));
        request.prefer = flags.prefer.unwrap_or(request.prefer);
        request.compat = flags.compat.or(request.compat).filter(|compat| *compat != Compat::None);
        if !flags.source.is_empty() {
            request.source = flags.source.iter().copied().unique().collect_vec();
        }
        request.with = override_list(request.with, &flags.with, &flags.without);
        request.without = override_list(request.without, &flags.without, &flags.with);
        if !flags.with.is_empty() {
            request.versions.clone_from(&flags.versions);
        }
        flags.edit.apply(&mut request);
        let file_needs = self.set_consumers(&mut request)?;
        if let Some(both) = request.with.intersection(&request.without).next() {
            return Err(Error::usage(format!("{both} is under both `with` and `without`"))
                .hint("Remove it from one of the two."));
        }
        for component in request.requested() {
            if let Some(needed) = component.with_dependencies(None).intersection(&request.without).next() {
                let hint = if self.project.config.is_some() || flags.without.contains(needed) {
                    format!("Remove {needed} from `without`, or leave out {component} too.")
                } else {
                    let with = ComponentSpec::shell_list(request.with_specs().chain([request.spec(*needed)]));
                    format!("The lock remembers an earlier --without. To bring {needed} back: --with {with}")
                };
                return Err(Error::usage(format!("{needed} is under `without`, and {component} needs it")).hint(hint));
            }
        }
        if request.requested().is_empty() {
            return Err(Error::usage("`without` leaves nothing to install").hint("Keep at least one component."));
        }
        Ok((request, file_needs))
    }
}

/// A flag replaces its own list. Without the flag, the list only loses what the opposite flag names.
fn override_list(list: BTreeSet<Component>, flag: &[Component], opposite_flag: &[Component]) -> BTreeSet<Component> {
    if flag.is_empty() {
        list.into_iter().filter(|component| !opposite_flag.contains(component)).collect()
    } else {
        flag.iter().copied().collect()
    }
}
