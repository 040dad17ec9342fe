//! Checking the GPU code of what `image --pack` takes against the lock's targets.

use super::Report;
use super::machines::{Machine, add_forward_driver};
use super::verdict::Subject;
use crate::elf::GpuCode;
use crate::model::{Arch, LockedEnvironment};
use crate::project::without_assumptions;

/// A warning for each file, given by its name and code, that won't run on a target.
pub fn packed_code_warnings(files: Vec<(String, GpuCode)>, locked: &LockedEnvironment, arch: Arch) -> Vec<String> {
    let subject = |(name, gpu_code)| Subject { name, gpu_code, ..Subject::default() };
    let subjects: Vec<_> = files.into_iter().map(subject).collect();
    let machines = locked.targets_for(arch).map(|target| Machine::elsewhere(without_assumptions(target)));
    let mut report = Report::default();
    report.judge(&subjects, &add_forward_driver(machines.collect(), locked));
    let advice = "Rebuild it under `cudapin run`, or pack another build.";
    report.findings.iter().map(|finding| format!("{} {advice}", finding.message)).collect()
}
