//! The machines that verdicts are given for.

use std::path::PathBuf;

use itertools::Itertools;

use super::Inputs;
use crate::host::{self, Probe, Reading};
use crate::model::{Arch, Compatibility, CudaVersion, Gpu, LockedEnvironment, Target};
use crate::resolve::can_use_forward_driver;

#[derive(Clone)]
pub struct Machine {
    pub reading: Reading,
    /// It's the machine that doctor runs on.
    pub is_here: bool,
    pub forward: Option<ForwardDriver>,
    /// Why a file in an image keeps programs from the machine's driver, with the finding's code.
    pub hidden_driver: Option<(&'static str, String)>,
}

/// A forward-compatibility libcuda that works on the machine.
#[derive(Clone)]
pub struct ForwardDriver {
    pub cuda: CudaVersion,
    pub folder: PathBuf,
    /// If not, that depends on the container runtime.
    pub is_loaded: bool,
}

impl ForwardDriver {
    pub fn describe(&self) -> String {
        if self.is_loaded {
            "under forward compatibility".to_owned()
        } else {
            format!("it runs only with {} first on LD_LIBRARY_PATH", self.folder.display())
        }
    }
}

impl Machine {
    pub fn elsewhere(reading: Reading) -> Self {
        Self { reading, is_here: false, forward: None, hidden_driver: None }
    }

    pub fn name(&self) -> String {
        let Reading { driver, cuda, gpus, nodes, glibc, arch, .. } = &self.reading;
        if self.is_here {
            return "this machine".to_owned();
        }
        let driver = match driver {
            Some(driver) => Some(format!("driver {driver}")),
            None => cuda.map(|cuda| Target::describe_driver(None, Some(cuda))),
        };
        let gpus = (!gpus.is_empty()).then(|| Gpu::summary(gpus));
        let glibc = glibc.as_ref().map(|glibc| format!("glibc {glibc}"));
        let arch = arch.filter(|arch| *arch != Arch::HOST).map(|arch| arch.to_string());
        let parts = [driver, gpus, glibc, arch].into_iter().flatten().join(", ");
        match &nodes[..] {
            [] if parts.is_empty() => "an unknown machine".to_owned(),
            [] => parts,
            [first, ..] => format!("{first}: {parts}"),
        }
    }

    /// The newest CUDA whose PTX loads there.
    pub fn driver_cuda(&self) -> Option<CudaVersion> {
        self.reading.cuda.max(self.forward.as_ref().filter(|forward| forward.is_loaded).map(|forward| forward.cuda))
    }
}

impl Inputs<'_> {
    /// The machines of the flags. Without flags, the project's, and this one if it has a driver or there is no other.
    pub(super) fn machines(&self, here: &Probe) -> Vec<Machine> {
        let here = Reading { glibc: Some(host::glibc()), arch: Some(Arch::HOST), ..here.reading.clone() };
        let here = here.with_inferred_fields();
        let mut targets = self.targets.to_vec();
        if self.has_target_flags {
            // As for `install`, this machine's driver stands in for one that no flag or file gives.
            for target in targets.iter_mut().filter(|target| !target.has_driver() && here.has_driver()) {
                (target.driver, target.cuda) = (here.driver.clone(), here.cuda);
                if target.gpus.is_empty() {
                    target.gpus.clone_from(&here.gpus);
                }
            }
        }
        let includes_here = !self.has_target_flags && (here.has_driver() || targets.is_empty());
        let is_like_here = |target: &Reading| {
            let capabilities =
                |reading: &Reading| reading.gpus.iter().map(|gpu| gpu.capability).sorted().dedup().collect_vec();
            let same_system = target.glibc.as_ref().is_none_or(|glibc| Some(glibc) == here.glibc.as_ref())
                && target.arch.is_none_or(|arch| arch == Arch::HOST);
            target.driver == here.driver && capabilities(target) == capabilities(&here) && same_system
        };
        targets.retain(|target| !includes_here || !is_like_here(target));
        let others = targets.into_iter().unique().map(Machine::elsewhere);
        includes_here
            .then(|| Machine { is_here: true, ..Machine::elsewhere(here.clone()) })
            .into_iter()
            .chain(others)
            .collect()
    }

    /// Gives each machine the lock's forward-compatibility driver, where that works.
    pub(super) fn with_locked_driver(&self, machines: Vec<Machine>) -> Vec<Machine> {
        match self.locked {
            Some(locked) => add_forward_driver(machines, locked),
            None => machines,
        }
    }
}

pub fn add_forward_driver(mut machines: Vec<Machine>, locked: &LockedEnvironment) -> Vec<Machine> {
    if locked.compatibility != Compatibility::Forward {
        return machines;
    }
    let can_use_it =
        |reading: &Reading| can_use_forward_driver(&locked.packages, reading.driver.as_ref(), &reading.gpus);
    for machine in machines.iter_mut().filter(|machine| can_use_it(&machine.reading)) {
        machine.forward = Some(ForwardDriver { cuda: locked.cuda.series, folder: PathBuf::new(), is_loaded: true });
    }
    machines
}
