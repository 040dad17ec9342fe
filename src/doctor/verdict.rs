//! Whether one subject, such as a framework's build or a program, runs on one machine, and why.

use itertools::Itertools;
use serde::Serialize;

use super::gpu_code::RequiredGpu;
use super::machines::Machine;
use super::{Finding, Report};
use crate::catalog::HARDWARE;
use crate::elf::GpuCode;
use crate::model::{Arch, Component, CudaVersion, Gpu, Kind, Numbering, Target, Version};
use crate::resolve::{DriverFit, driver_fit, gpu_obstacle};
use crate::toolkit::CudaLibrary;

const ANOTHER_PYTHON: &str = "Make the environment again with another Python: the target's own, or one from uv or conda, which runs on an older glibc.";

#[derive(Serialize)]
pub struct Verdict {
    pub subject: String,
    pub target: String,
    /// `None` if it can't be known.
    pub runs: Option<bool>,
    pub reason: String,
}

/// Something that uses CUDA, with what it asks of a machine.
#[derive(Default)]
pub struct Subject {
    pub name: String,
    /// Its file or folder, for findings.
    pub at: String,
    /// The CUDA major or series that it's built for.
    pub cuda: Option<Version>,
    /// Empty if it has none, or that is unknown.
    pub gpu_code: GpuCode,
    /// Its own libraries that hold GPU code and are loaded when it starts, by name.
    pub linked_code: Vec<(String, GpuCode)>,
    /// NVIDIA's libraries that it loads.
    pub libraries: Vec<CudaLibrary>,
    /// It compiles kernels as it runs, and may hand them to the driver as PTX.
    pub may_load_ptx: bool,
    /// The newest that its files need. `None` in an image, which brings its own.
    pub glibc: Option<Version>,
    /// The file that needs that glibc, if it's one of many.
    pub glibc_file: Option<GlibcFile>,
    pub arch: Option<Arch>,
    /// What stops it on any machine. Each has its own finding.
    pub blockers: Vec<String>,
    /// What may stop it on any machine.
    pub doubts: Vec<String>,
    /// What the user must do for it to run, such as "under `cudapin run`".
    pub conditions: Vec<String>,
    /// The user may not mean to run it, so its problems are only warnings.
    pub is_optional: bool,
    /// What to do when a machine doesn't fit.
    pub fix: String,
}

pub struct GlibcFile {
    pub name: String,
    /// It belongs to the Python that loads the subject, so another build of the subject wouldn't help.
    pub is_pythons: bool,
}

/// What is known about a subject on one machine.
#[derive(Default)]
struct Assessment {
    /// Each with its finding's code.
    obstacles: Vec<(&'static str, String)>,
    doubts: Vec<String>,
    supports: Vec<String>,
    /// How many of the machine's GPUs have an obstacle.
    unusable_gpus: usize,
}

/// The series of a version that states one, and otherwise the first of its major.
fn first_series(cuda: &Version) -> CudaVersion {
    cuda.as_release().series
}

impl Subject {
    /// The oldest series among the libraries whose version gives it.
    fn series_of_libraries(&self) -> Option<CudaVersion> {
        let is_telling = |library: &&CudaLibrary| {
            let numbering = library.component.definition().numbering;
            numbering == Numbering::CudaMajorMinor && library.version.parts().len() > 1
        };
        self.libraries.iter().filter(is_telling).map(|library| first_series(&library.version)).min()
    }

    /// The oldest series that it can be using.
    fn series(&self) -> Option<CudaVersion> {
        let major_of_libraries = self.libraries.iter().filter_map(|library| {
            let is_telling = library.component.definition().numbering != Numbering::Independent;
            is_telling.then(|| CudaVersion { major: library.version.major(), minor: 0 })
        });
        let stated = [self.cuda.as_ref().map(first_series), self.series_of_libraries(), self.gpu_code.ptx_needs];
        stated.into_iter().flatten().chain(major_of_libraries).max()
    }

    pub fn runs_on(&self, machine: &Machine) -> bool {
        self.blockers.is_empty() && self.assess(machine).obstacles.is_empty()
    }

    fn assess(&self, machine: &Machine) -> Assessment {
        let mut assessment = Assessment::default();
        self.check_system(machine, &mut assessment);
        self.check_driver(machine, &mut assessment);
        if machine.reading.gpus.is_empty() {
            assessment.doubts.push("no GPU is known".to_owned());
        }
        for gpu in machine.reading.gpus.iter().unique_by(|gpu| gpu.capability) {
            let before = assessment.obstacles.len();
            self.check_gpu(machine, gpu, &mut assessment);
            assessment.unusable_gpus += usize::from(assessment.obstacles.len() > before);
        }
        for (name, gpu_code) in &self.linked_code {
            let library = Self { gpu_code: gpu_code.clone(), ..Self::default() }.assess(machine);
            let new = library.obstacles.into_iter().filter(|it| !assessment.obstacles.contains(it)).collect_vec();
            assessment.obstacles.extend(new.into_iter().map(|(code, reason)| (code, format!("in {name}, {reason}"))));
            assessment.unusable_gpus = assessment.unusable_gpus.max(library.unusable_gpus);
        }
        assessment
    }

    fn check_system(&self, machine: &Machine, assessment: &mut Assessment) {
        let Machine { reading, .. } = machine;
        if let Some(arch) = self.arch.filter(|arch| *arch != reading.arch.unwrap_or(Arch::HOST)) {
            match reading.arch {
                Some(other) => assessment.obstacles.push(("wrong-arch", format!("it's built for {arch}, not {other}"))),
                None => assessment.doubts.push(format!("it's built for {arch}, and no --arch is given")),
            }
        }
        let it = match &self.glibc_file {
            Some(GlibcFile { name, is_pythons: true }) => format!("its Python's {name}"),
            Some(GlibcFile { name, .. }) => format!("its {name}"),
            None => "it".to_owned(),
        };
        match (&self.glibc, &reading.glibc) {
            (Some(needs), Some(has)) if needs > has => {
                assessment.obstacles.push(("glibc-too-old", format!("{it} needs glibc {needs}, not {has}")));
            }
            (Some(needs), None) if *needs > crate::host::glibc() => {
                assessment.doubts.push(format!("{it} needs glibc {needs}, and no --glibc is given"));
            }
            _ => {}
        }
    }

    fn check_driver(&self, machine: &Machine, assessment: &mut Assessment) {
        let Machine { reading, .. } = machine;
        assessment.obstacles.extend(machine.hidden_driver.clone());
        if !reading.has_driver() {
            return assessment.doubts.push("no driver is known".to_owned());
        }
        let Some(series) = self.series() else {
            return assessment.doubts.push("its CUDA version is unknown".to_owned());
        };
        let fit = driver_fit(series, reading.driver.as_ref(), reading.cuda);
        let forward = machine.forward.as_ref().filter(|forward| forward.cuda.major >= series.major);
        match (fit, forward) {
            (Ok(DriverFit::Native), _) => assessment.supports.push(format!("the driver runs CUDA {}", series.major)),
            (_, Some(forward)) if forward.is_loaded => assessment.supports.push(forward.describe()),
            (Err(_), Some(forward)) => assessment.doubts.push(forward.describe()),
            (Err(obstacle), None) => {
                assessment.obstacles.push(("driver-too-old", format!("CUDA {} {obstacle}", series.major)));
            }
            (Ok(DriverFit::Minor), _) if self.may_load_ptx => assessment
                .doubts
                .push(format!("CUDA {series} is newer than the driver, so any PTX that it compiles won't load")),
            (Ok(DriverFit::Minor), _) => assessment.supports.push("under minor compatibility".to_owned()),
        }
    }

    fn check_gpu(&self, machine: &Machine, gpu: &Gpu, assessment: &mut Assessment) {
        let Some(capability) = gpu.capability else {
            return assessment.doubts.push(format!("{gpu} isn't recognised"));
        };
        let (code, sm) = (&self.gpu_code, capability.sm());
        let required = RequiredGpu { capability, driver_cuda: machine.driver_cuda() };
        if !code.is_empty() && !required.may_be_covered_by(code) {
            return assessment.obstacles.push(("no-code-for-gpu", format!("it has no code for {sm}, only {code}")));
        }
        if required.has_only_ptx_in(code) {
            let built_with = code.ptx_needs.or(self.cuda.as_ref().map(first_series));
            if let Some((built_with, _)) = built_with.zip(required.driver_cuda).filter(|(built, runs)| built > runs) {
                let reason = format!("for {sm} it has only PTX from CUDA {built_with}, which the driver can't compile");
                return assessment.obstacles.push(("ptx-too-new", reason));
            }
        }
        let same_major = Gpu { name: None, capability: Some(crate::model::Capability { minor: 0, ..capability }) };
        let series = self.series().filter(|series| gpu_obstacle(*series, &same_major).is_some());
        if let Some((series, obstacle)) = series.and_then(|series| Some((series, gpu_obstacle(series, gpu)?))) {
            let states_series = self.cuda.as_ref().is_some_and(|cuda| cuda.parts().len() > 1);
            let is_exact = states_series || self.series_of_libraries().is_some();
            let cuda = if is_exact { series.to_string() } else { series.major.to_string() };
            let reason = format!("CUDA {cuda} {obstacle}");
            if obstacle.is_dropped_gpu() || (is_exact && code.is_empty()) {
                return assessment.obstacles.push(("gpu-unsupported", reason));
            }
            // Its own PTX runs on a newer GPU, but NVIDIA's libraries may not.
            if code.is_empty() || self.libraries.iter().any(|library| library.component != Component::CUDART) {
                return assessment.doubts.push(reason);
            }
        }
        // Programs work around the other add-ons on GPUs that those lack.
        let unfit = self.libraries.iter().find(|CudaLibrary { component, version, .. }| {
            let is_essential = component.kind() == Kind::AddOn && component.definition().essential;
            is_essential && version.parts().len() > 1 && !HARDWARE.version_supports(*component, version, capability)
        });
        match unfit {
            Some(CudaLibrary { component, version, .. }) => {
                assessment
                    .obstacles
                    .push(("gpu-unsupported", format!("its {component} {version} has no code for {sm}")));
            }
            None if code.is_empty() => assessment.supports.push(format!("its CUDA supports {sm}")),
            None if !required.is_covered_by(code) => assessment.doubts.push(format!("{sm} needs a newer driver")),
            None if required.has_only_ptx_in(code) => assessment.supports.push(format!("it has PTX for {sm}")),
            None => assessment.supports.push(format!("it has code for {sm}")),
        }
    }

    fn verdict(&self, machine: &Machine, assessment: &Assessment) -> Verdict {
        let obstacles = self.blockers.iter().chain(assessment.obstacles.iter().map(|(_, reason)| reason)).collect_vec();
        let doubts = self.doubts.iter().chain(&assessment.doubts).collect_vec();
        let (runs, reasons) = match (obstacles.is_empty(), doubts.is_empty()) {
            (false, _) => (Some(false), obstacles),
            (true, false) => (None, doubts),
            (true, true) => (Some(true), self.conditions.iter().chain(&assessment.supports).collect()),
        };
        Verdict { subject: self.name.clone(), target: machine.name(), runs, reason: reasons.iter().unique().join("; ") }
    }

    fn findings(&self, machine: &Machine, assessment: &Assessment) -> Vec<Finding> {
        let Machine { reading, .. } = machine;
        // An old card beside a usable one may just drive a display.
        let kinds_of_gpu = reading.gpus.iter().unique_by(|gpu| gpu.capability).count();
        let has_usable_gpu = assessment.unusable_gpus < kinds_of_gpu;
        let is_tolerated = machine.is_here && has_usable_gpu && assessment.obstacles.len() == assessment.unusable_gpus;
        let place = if reading.gpus.is_empty() {
            Target::describe_driver(reading.driver.as_ref(), reading.cuda)
        } else {
            machine.name()
        };
        let finding = |(code, reasons): (&'static str, Vec<String>)| {
            let message = format!("{} doesn't run on {place}: {}.", self.name, reasons.join("; "));
            let is_pythons = code == "glibc-too-old" && self.glibc_file.as_ref().is_some_and(|file| file.is_pythons);
            let fix = if is_pythons { ANOTHER_PYTHON } else { self.fix.as_str() };
            Finding::error(code, &self.at, message, fix).error_if(!self.is_optional && !is_tolerated)
        };
        let own = assessment.obstacles.iter().filter(|obstacle| Some(*obstacle) != machine.hidden_driver.as_ref());
        own.cloned().into_group_map().into_iter().sorted().map(finding).collect()
    }
}

impl Report {
    /// Adds a verdict for each subject on each machine, and a finding for each problem that no check has reported.
    pub(super) fn judge(&mut self, subjects: &[Subject], machines: &[Machine]) {
        let reported = self.findings.iter().filter(|it| it.is_error()).map(|it| it.code).collect_vec();
        for (subject, machine) in subjects.iter().cartesian_product(machines) {
            let assessment = subject.assess(machine);
            self.verdicts.push(subject.verdict(machine, &assessment));
            let findings = subject.findings(machine, &assessment);
            self.findings.extend(findings.into_iter().filter(|finding| !reported.contains(&finding.code)));
        }
    }
}
