//! Which machines a lock is for. They come from the flags, else `cudapin.yaml`, else the lock, else a probe of this machine.

use std::collections::BTreeSet;
use std::path::Path;

use itertools::Itertools;

use super::config::TargetEntry;
use super::{LOCK_FILE, Overrides, SettingSources, WholeLock};
use crate::catalog::{HARDWARE, capability_of};
use crate::error::{Error, Result};
use crate::host::{self, Reading, Status};
use crate::model::{Arch, LockedEnvironment, Target, TargetField};

/// Machines, with the fields of them that came from probing.
pub(super) struct Machines<T> {
    pub list: Vec<T>,
    pub probed: Vec<TargetField>,
}

impl Overrides {
    /// Whether any of `--driver`, `--gpu`, `--glibc` and `--arch` is given.
    pub fn sets_target_fields(&self) -> bool {
        TargetField::ALL.iter().any(|field| self.sets(*field))
    }

    fn sets(&self, field: TargetField) -> bool {
        match field {
            TargetField::Driver => self.driver.is_some(),
            TargetField::Gpus => !self.gpu.is_empty(),
            TargetField::Glibc => self.glibc.is_some(),
            TargetField::Arch => self.arch.is_some(),
        }
    }
}

impl SettingSources<'_> {
    pub(super) fn targets(&self) -> Result<Machines<Target>> {
        let Machines { list: mut readings, mut probed } = self.readings()?;
        probed.retain(|field| !self.overrides.sets(*field));
        readings.iter_mut().for_each(|reading| self.override_with_flags(reading));
        let targets: BTreeSet<Target> = readings.into_iter().map(|reading| self.to_target(reading)).collect();
        Ok(Machines { list: targets.into_iter().collect(), probed })
    }

    /// The targets that a lock would have.
    pub fn target_list(&self) -> Result<Vec<Target>> {
        Ok(self.targets()?.list)
    }

    /// The targets' architectures, found without probing or warning.
    pub(super) fn target_archs(&self) -> Result<Vec<Arch>> {
        // A pipe can be read only once, and that is for the targets themselves.
        let can_read_twice = self.overrides.target.iter().all(|path| self.process.input(path).is_file());
        let mut readings = if can_read_twice { self.read_listed()? } else { Vec::new() };
        if readings.is_empty() {
            readings.extend(self.locked.iter().flat_map(|locked| &locked.targets).map(without_assumptions));
        }
        if readings.is_empty() {
            readings.push(Reading::default());
        }
        readings.iter_mut().for_each(|reading| self.override_with_flags(reading));
        Ok(readings.into_iter().map(|reading| self.to_target(reading).arch).unique().collect())
    }

    /// The machines that the flags, files or lock describe, without probing or assuming anything.
    pub fn stated_readings(&self) -> Result<Vec<Reading>> {
        let mut readings = self.listed_readings()?;
        if readings.is_empty() {
            readings = match self.locked {
                Some(locked) if locked.probed.len() < TargetField::ALL.len() => {
                    locked.targets.iter().map(without_assumptions).collect()
                }
                _ => vec![Reading::default()],
            };
        }
        readings.iter_mut().for_each(|reading| self.override_with_flags(reading));
        readings.retain(|reading| *reading != Reading::default());
        Ok(readings)
    }

    /// The machines of `cudapin.yaml`, else those of the lock, even if it probed them. Empty if there are none.
    pub fn project_readings(&self) -> Result<Vec<Reading>> {
        let listed = self.listed_readings()?;
        Ok(match self.locked {
            Some(locked) if listed.is_empty() => locked.targets.iter().map(without_assumptions).collect(),
            _ => listed,
        })
    }

    /// The machines of `--target`, else those of `cudapin.yaml`.
    fn listed_readings(&self) -> Result<Vec<Reading>> {
        let mut readings = self.read_listed()?;
        readings.iter_mut().for_each(Reading::limit_cuda_to_driver);
        self.process.reporter.warn_all(readings.iter_mut().flat_map(|reading| reading.notes.drain(..)).unique());
        Ok(readings)
    }

    fn read_listed(&self) -> Result<Vec<Reading>> {
        if !self.overrides.target.is_empty() {
            let files = self.overrides.target.iter().map(|path| read_target_file(&self.process.input(path)));
            return files.flatten_ok().collect();
        }
        let configured = self.project.config.as_ref().and_then(|config| config.targets.as_ref());
        let entries = configured.iter().flat_map(|list| &list.0).map(|entry| match entry {
            TargetEntry::Stated(reading) => Ok(vec![reading.clone()]),
            TargetEntry::File(path) => read_target_file(&self.process.resolve(&self.project.root, path)),
        });
        entries.flatten_ok().collect()
    }

    /// The machines before `--driver`, `--gpu`, `--glibc` and `--arch` are applied.
    fn readings(&self) -> Result<Machines<Reading>> {
        let listed = self.listed_readings()?;
        if !listed.is_empty() {
            Ok(Machines { list: listed, probed: Vec::new() })
        } else if let Some(locked) = self.locked {
            self.readings_from_lock(locked)
        } else if self.overrides.driver.is_some() {
            Ok(Machines { list: vec![Reading::default()], probed: Vec::new() })
        } else {
            Ok(Machines { list: vec![self.probe()?.unwrap_or_default()], probed: TargetField::ALL.to_vec() })
        }
    }

    /// The lock's targets. `--upgrade` probes again for the fields that came from a probe.
    fn readings_from_lock(&self, locked: &LockedEnvironment) -> Result<Machines<Reading>> {
        let as_locked =
            Machines { list: locked.targets.iter().map(without_assumptions).collect(), probed: locked.probed.clone() };
        // A cudapin.yaml with no targets means this machine, even if an earlier version of the file listed others.
        let to_probe =
            if locked.probed.is_empty() && self.project.config.is_some() { TargetField::ALL } else { &locked.probed };
        if !self.upgrade || self.overrides.driver.is_some() || !to_probe.contains(&TargetField::Driver) {
            return Ok(as_locked);
        }
        let Some(mut fresh) = self.probe()? else {
            self.process.reporter.warn("This machine has no driver to probe, so the lock's targets are kept.");
            return Ok(as_locked);
        };
        let stated = without_assumptions(&locked.targets[0]);
        if !to_probe.contains(&TargetField::Gpus) {
            fresh.gpus = stated.gpus;
        }
        if !to_probe.contains(&TargetField::Glibc) {
            fresh.glibc = stated.glibc;
        }
        if !to_probe.contains(&TargetField::Arch) {
            fresh.arch = stated.arch;
        }
        Ok(Machines { list: vec![fresh], probed: to_probe.to_vec() })
    }

    /// `None` if this machine has no driver.
    fn probe(&self) -> Result<Option<Reading>> {
        let mut reading = host::probe(self.process)?;
        self.process.reporter.warn_all(reading.notes.drain(..));
        Ok(Some(reading).filter(Reading::has_driver))
    }

    fn override_with_flags(&self, reading: &mut Reading) {
        let flags = self.overrides;
        if let Some(driver) = &flags.driver {
            (reading.driver, reading.cuda) = driver.split();
        }
        if !flags.gpu.is_empty() {
            if flags.target.is_empty() {
                reading.gpus.clear();
            }
            // With --target, --gpu adds to the file's GPUs, and replaces only those that couldn't be identified.
            reading.gpus.retain(|gpu| gpu.capability.is_some());
            reading.gpus.extend(flags.gpu.iter().map(|gpu| gpu.0.clone()));
        }
        reading.glibc = flags.glibc.clone().or(reading.glibc.take());
        reading.arch = flags.arch.or(reading.arch);
    }

    /// Fills in a missing glibc or architecture from this machine. Once a lock has recorded such an assumption, it's
    /// reused, so that the lock is up to date on every machine.
    fn to_target(&self, reading: Reading) -> Target {
        let mut reading = reading.with_inferred_fields();
        let locked_targets = match self.locked {
            Some(locked) if !self.upgrade => &locked.targets[..],
            _ => &[],
        };
        self.undo_newer_table_entries(&mut reading, locked_targets);
        let glibc = || {
            let assumed = locked_targets.iter().find(|target| target.glibc_assumed);
            assumed.map_or_else(host::glibc, |target| target.glibc.clone())
        };
        let arch = || locked_targets.iter().find(|target| target.arch_assumed).map_or(Arch::HOST, |target| target.arch);
        Target {
            glibc_assumed: reading.glibc.is_none(),
            arch_assumed: reading.arch.is_none(),
            glibc: reading.glibc.unwrap_or_else(glibc),
            arch: reading.arch.unwrap_or_else(arch),
            driver: reading.driver,
            cuda: reading.cuda,
            nodes: reading.nodes,
            gpus: reading.gpus.into_iter().collect::<BTreeSet<_>>().into_iter().collect(),
        }
    }

    /// This cudapin's tables may know a driver or GPU that was unknown to the one that made the lock. That isn't a change
    /// to the target, so values that came from the tables go back to what the lock has.
    fn undo_newer_table_entries(&self, reading: &mut Reading, locked_targets: &[Target]) {
        let cuda_in_table = reading.driver.as_ref().and_then(|driver| HARDWARE.cuda_for_driver(driver));
        if cuda_in_table.is_some()
            && reading.cuda == cuda_in_table
            && let Some(locked) = locked_targets.iter().find(|target| target.driver == reading.driver)
        {
            reading.cuda = reading.cuda.min(locked.cuda);
        }
        if !self.overrides.gpu.is_empty() {
            return;
        }
        for gpu in &mut reading.gpus {
            let is_from_table = gpu.capability == gpu.name.as_deref().and_then(capability_of);
            let mut locked_gpus = locked_targets.iter().flat_map(|target| &target.gpus);
            if is_from_table && locked_gpus.any(|locked| locked.name == gpu.name && locked.capability.is_none()) {
                gpu.capability = None;
            }
        }
    }
}

pub fn without_assumptions(target: &Target) -> Reading {
    Reading {
        driver: target.driver.clone(),
        cuda: target.cuda,
        gpus: target.gpus.clone(),
        nodes: target.nodes.clone(),
        glibc: if target.glibc_assumed { None } else { Some(target.glibc.clone()) },
        arch: if target.arch_assumed { None } else { Some(target.arch) },
        ..Reading::default()
    }
}

/// A lock gives its own targets, which is how a machine is added to them.
///
/// A report of a failed probe is an error. Skipping it would silently leave that machine out of the lock.
fn read_target_file(path: &Path) -> Result<Vec<Reading>> {
    if path.ends_with(LOCK_FILE) {
        return Ok(WholeLock::read(path)?
            .environments()
            .flat_map(|locked| &locked.targets)
            .map(without_assumptions)
            .collect());
    }
    let readings = host::read_targets(path)?;
    match readings.iter().find(|reading| reading.status != Status::Ok && !reading.has_driver()) {
        Some(failed) => Err(Error::invalid_input(format!(
            "{} has no driver version: that machine's status was `{}`",
            path.display(),
            failed.status
        ))
        .hint("Save the report on a working GPU node, in a job that asked for a GPU. Or give --driver and --gpu in place of this file.")),
        None => Ok(readings),
    }
}
