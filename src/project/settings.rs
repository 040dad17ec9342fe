//! Where each setting comes from: the flag, else `cudapin.yaml`, else the lock. Probing is the last resort.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::config::TargetEntry;
use super::lock::Field;
use super::{Config, Lock, Project, consumers};
use crate::catalog::{TypedDriver, TypedGpu};
use crate::error::{Error, Result};
use crate::host::{self, Reading, Status};
use crate::inspect::Reason;
use crate::model::{Arch, Compat, Component, CudaRange, Prefer, Request, Source, Target, Version};
use crate::process::Process;
use crate::ui;
use crate::util::text;
use crate::util::yaml::List;

/// The flags that say what to install and for which machines.
#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Choosing")]
pub struct Choices {
    /// The driver's version (550, 550.54.15), or the CUDA version that it reports (12.4)
    #[arg(long, value_name = "V")]
    pub driver: Option<TypedDriver>,
    /// A GPU's name (a100, "RTX 4090") or capability (sm_80, 8.0); repeatable
    #[arg(long, value_name = "G", value_delimiter = ',')]
    pub gpu: Vec<TypedGpu>,
    /// The targets' glibc [default: this machine's]
    #[arg(long, value_name = "V", value_parser = Version::parse_glibc)]
    pub glibc: Option<Version>,
    /// x86_64 or aarch64 [default: this machine's]
    #[arg(long, value_name = "A")]
    pub arch: Option<Arch>,
    /// What `probe -o` wrote, or saved nvidia-smi output in any form; repeatable
    #[arg(long, value_name = "FILE")]
    pub target: Vec<PathBuf>,
    /// Which releases will do: 12, 12.4, 12.4.1 or ">=12.2,<13"
    #[arg(long, value_name = "REQ")]
    pub cuda: Option<CudaRange>,
    /// Components beyond the default cudart,cublas,nvrtc: headers, nvcc, gcc, curand, cufft, cusparse, cusolver, nvjitlink, cudnn, nccl
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    pub with: Vec<Component>,
    /// Components to leave out
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    pub without: Vec<Component>,
    /// Install what this needs: cudarc, candle, burn, llama.cpp, cmake, ctranslate2, onnxruntime, or the path of a program, library or folder; repeatable
    #[arg(long = "for", value_name = "WHAT")]
    pub consumers: Vec<String>,
    /// Sources in order of preference [default: conda-forge,wheels,nvidia]
    #[arg(long, value_name = "S,...", value_delimiter = ',')]
    pub source: Vec<Source>,
    /// Which of the fitting releases: newest or smallest [default: newest]
    #[arg(long, value_name = "WHICH")]
    pub prefer: Option<Prefer>,
    /// forward: on an old data-centre driver, bring a newer libcuda [default: none]
    #[arg(long, value_name = "KIND")]
    pub compat: Option<Compat>,
}

impl Choices {
    fn states(&self, field: Field) -> bool {
        match field {
            Field::Driver => self.driver.is_some(),
            Field::Gpus => !self.gpu.is_empty(),
            Field::Glibc => self.glibc.is_some(),
            Field::Arch => self.arch.is_some(),
        }
    }
}

/// The resolver's input.
#[derive(Clone, Debug)]
pub struct Wanted {
    pub request: Request,
    pub targets: Vec<Target>,
    pub probed: Vec<Field>,
    /// What the files of `--for PATH` asked for.
    pub reasons: Vec<Reason>,
}

impl Wanted {
    /// How this differs from what `lock` was made for. Empty when the lock is up to date.
    pub fn changes_from(&self, lock: &Lock) -> Vec<String> {
        let (old, new) = (&lock.request, &self.request);
        let range = |request: &Request| request.cuda.as_ref().map_or("any".to_owned(), ToString::to_string);
        // Whether a value was assumed, and where it was seen, don't change the value.
        let plain = |targets: &[Target]| {
            let targets = targets.iter().map(|target| Target {
                glibc_assumed: false,
                arch_assumed: false,
                nodes: Vec::new(),
                ..target.clone()
            });
            text::join(targets.collect::<BTreeSet<_>>(), "; ")
        };
        let pairs = [
            ("cuda", range(old), range(new)),
            ("components", text::join(old.asked(), ","), text::join(new.asked(), ",")),
            ("for", consumers::describe(&old.consumers), consumers::describe(&new.consumers)),
            ("compat", old.compat.unwrap_or(Compat::None).to_string(), new.compat.unwrap_or(Compat::None).to_string()),
            ("source", text::join(&old.source, ","), text::join(&new.source, ",")),
            ("prefer", old.prefer.to_string(), new.prefer.to_string()),
            ("targets", plain(&lock.targets), plain(&self.targets)),
        ];
        pairs
            .into_iter()
            .filter(|(_, old, new)| old != new)
            .map(|(name, old, new)| format!("{name} changed from `{old}` to `{new}`"))
            .collect()
    }
}

pub struct Settings<'a> {
    pub process: &'a Process,
    pub choices: &'a Choices,
    pub project: &'a Project,
    pub lock: Option<&'a Lock>,
    /// Forget what was probed or assumed for the lock.
    pub afresh: bool,
}

impl Settings<'_> {
    pub fn wanted(&self) -> Result<Wanted> {
        let (request, reasons) = self.request()?;
        let (mut readings, mut probed) = self.readings()?;
        probed.retain(|field| !self.choices.states(*field));
        for reading in &mut readings {
            self.override_with_flags(reading);
        }
        let targets: BTreeSet<Target> = readings.into_iter().map(|reading| self.complete(reading)).collect();
        Ok(Wanted { request, targets: targets.into_iter().collect(), probed, reasons })
    }

    pub fn request(&self) -> Result<(Request, Vec<Reason>)> {
        let flags = self.choices;
        let mut request = match (&self.project.config, self.lock) {
            (Some(config), _) => from_config(config),
            (None, Some(lock)) => lock.request.clone(),
            (None, None) => Request::default(),
        };
        request.cuda = flags.cuda.clone().or(request.cuda);
        request.prefer = flags.prefer.unwrap_or(request.prefer);
        request.compat = flags.compat.or(request.compat).filter(|compat| *compat != Compat::None);
        let reasons = consumers::settle(self, &mut request)?;
        if !flags.source.is_empty() {
            request.source = text::unique(flags.source.iter().copied());
        }
        request.with.retain(|component| flags.with.is_empty() && !flags.without.contains(component));
        request.without.retain(|component| flags.without.is_empty() && !flags.with.contains(component));
        request.with.extend(&flags.with);
        request.without.extend(&flags.without);
        if let Some(both) = request.with.intersection(&request.without).next() {
            return Err(Error::usage(format!("{both} is under both `with` and `without`")).hint("Keep one of them."));
        }
        for component in request.asked() {
            if let Some(needed) = component.with_needs(None).intersection(&request.without).next() {
                return Err(Error::usage(format!("{needed} is under `without`, and {component} needs it"))
                    .hint("Keep both, or leave out both."));
            }
        }
        if request.asked().is_empty() {
            return Err(Error::usage("`without` leaves nothing to install").hint("Keep at least one component."));
        }
        Ok((request, reasons))
    }

    /// The machines that flags, files or the lock name, with nothing probed or assumed.
    pub fn named_readings(&self) -> Result<Vec<Reading>> {
        let mut readings = self.listed()?;
        if readings.is_empty() {
            let locked = self.lock.filter(|lock| lock.probed.len() < Field::ALL.len());
            readings =
                locked.map_or_else(|| vec![Reading::default()], |lock| lock.targets.iter().map(stated_part).collect());
        }
        readings.iter_mut().for_each(|reading| self.override_with_flags(reading));
        readings.retain(|reading| *reading != Reading::default());
        Ok(readings)
    }

    /// The machines of `--target`, else those of `cudapin.yaml`.
    fn listed(&self) -> Result<Vec<Reading>> {
        let flags = self.choices;
        let mut named = Vec::new();
        for path in &flags.target {
            named.extend(read_usable(&self.process.input(path))?);
        }
        let configured = self.project.config.as_ref().and_then(|config| config.targets.as_ref());
        for entry in configured.iter().flat_map(|list| &list.0).filter(|_| flags.target.is_empty()) {
            match entry {
                TargetEntry::Stated(reading) => named.push(reading.clone()),
                TargetEntry::File(path) => named.extend(read_usable(&self.process.resolve(&self.project.root, path))?),
            }
        }
        Ok(named)
    }

    /// The machines before the flags are applied, and which of their parts come from a probe.
    fn readings(&self) -> Result<(Vec<Reading>, Vec<Field>)> {
        let listed = self.listed()?;
        if !listed.is_empty() {
            return Ok((listed, Vec::new()));
        }
        let Some(lock) = self.lock else {
            return Ok(match self.choices.driver {
                Some(_) => (vec![Reading::default()], Vec::new()),
                None => (vec![self.probe()?.unwrap_or_default()], Field::ALL.to_vec()),
            });
        };
        let locked: Vec<Reading> = lock.targets.iter().map(stated_part).collect();
        // A cudapin.yaml that names no target asks for this machine, whatever an earlier one named.
        let fields = if lock.probed.is_empty() && self.project.config.is_some() { Field::ALL } else { &lock.probed };
        if !self.afresh || self.choices.driver.is_some() || !fields.contains(&Field::Driver) {
            return Ok((locked, lock.probed.clone()));
        }
        let Some(mut fresh) = self.probe()? else {
            ui::warn("This machine has no driver to probe, so the lock's targets are kept.");
            return Ok((locked, lock.probed.clone()));
        };
        let stated = |field| (!fields.contains(&field)).then(|| locked[0].clone());
        fresh.gpus = stated(Field::Gpus).map_or(fresh.gpus, |stated| stated.gpus);
        fresh.glibc = stated(Field::Glibc).map_or(fresh.glibc, |stated| stated.glibc);
        fresh.arch = stated(Field::Arch).map_or(fresh.arch, |stated| stated.arch);
        Ok((vec![fresh], fields.to_vec()))
    }

    fn probe(&self) -> Result<Option<Reading>> {
        let mut reading = host::probe(self.process)?;
        reading.notes.drain(..).for_each(ui::warn);
        Ok(Some(reading).filter(Reading::has_driver))
    }

    fn override_with_flags(&self, reading: &mut Reading) {
        let flags = self.choices;
        if let Some(driver) = &flags.driver {
            (reading.driver, reading.cuda) = driver.split();
        }
        if !flags.gpu.is_empty() {
            // Beside --target, --gpu adds a GPU, or settles one whose name the file doesn't give in full.
            reading.gpus.retain(|gpu| !flags.target.is_empty() && gpu.capability.is_some());
            reading.gpus.extend(flags.gpu.iter().map(|gpu| gpu.0.clone()));
        }
        reading.glibc = flags.glibc.clone().or(reading.glibc.take());
        reading.arch = flags.arch.or(reading.arch);
    }

    /// What nothing states is assumed from this machine, once: after that the lock's assumption holds on every machine.
    fn complete(&self, reading: Reading) -> Target {
        let reading = reading.completed();
        let earlier = self.lock.filter(|_| !self.afresh).map(|lock| &lock.targets[..]).unwrap_or_default();
        let glibc = || {
            earlier.iter().find(|target| target.glibc_assumed).map_or_else(host::glibc, |target| target.glibc.clone())
        };
        let arch = || earlier.iter().find(|target| target.arch_assumed).map_or(Arch::HOST, |target| target.arch);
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
}

fn from_config(config: &Config) -> Request {
    fn items<T: Copy>(list: Option<&List<T>>) -> impl Iterator<Item = T> {
        list.into_iter().flat_map(|list| list.0.iter().copied())
    }
    let default = Request::default();
    Request {
        cuda: config.cuda.clone(),
        with: items(config.with.as_ref()).collect(),
        without: items(config.without.as_ref()).collect(),
        source: Some(text::unique(items(config.source.as_ref())))
            .filter(|sources| !sources.is_empty())
            .unwrap_or(default.source),
        prefer: config.prefer.unwrap_or(default.prefer),
        compat: config.compat,
        consumers: Vec::new(),
    }
}

fn stated_part(target: &Target) -> Reading {
    Reading {
        driver: target.driver.clone(),
        cuda: target.cuda,
        gpus: target.gpus.clone(),
        nodes: target.nodes.clone(),
        glibc: Some(target.glibc.clone()).filter(|_| !target.glibc_assumed),
        arch: Some(target.arch).filter(|_| !target.arch_assumed),
        ..Reading::default()
    }
}

/// A report of a failure says nothing about the machine, and passing over it would lock for the wrong ones.
fn read_usable(path: &Path) -> Result<Vec<Reading>> {
    let readings = host::read_targets(path)?;
    match readings.iter().find(|reading| reading.status != Status::Ok && !reading.has_driver()) {
        Some(failed) => Err(Error::usage(format!(
            "{} has no driver version: that machine's status was `{}`",
            path.display(),
            failed.status
        ))
        .hint("Save the report on a working GPU node, in a job that asked for a GPU. Or give --driver and --gpu.")),
        None => Ok(readings),
    }
}
