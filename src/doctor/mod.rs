//! Diagnosing why CUDA fails. The checks are read-only and independent, so one finding never hides another.

mod build_paths;
mod driver;
mod finding;
mod fit;
mod glibc;
mod gpu_code;
mod image;
mod libraries;
mod loaded;
mod machines;
mod nvcc;
mod packed;
mod prefix;
mod program;
mod python;
mod running;
mod toolkit;
mod verdict;

use std::path::{Path, PathBuf};

use itertools::Itertools;
use serde::Serialize;

pub use finding::{Finding, Severity};
pub use packed::packed_code_warnings;
pub use python::wheel_clash_warnings;
pub use toolkit::ToolkitCheck;
pub use verdict::Verdict;

use crate::catalog::Catalog;
use crate::disk::FileSystem;
use crate::error::Result;
use crate::host::{self, HostSystem, Probe, Reading};
use crate::model::{Gpu, LockedEnvironment, Target};
use crate::prefix::{Installed, Prefix};
use crate::process::Process;
use crate::project::Advice;
use crate::python::Environment;
use crate::{disk, inspect};
use machines::Machine;
use python::Surroundings;
use verdict::Subject;

/// What every check may look at.
pub struct Inputs<'a> {
    pub process: &'a Process,
    pub catalog: &'a Catalog,
    pub prefix: Option<&'a Prefix>,
    pub installed: Option<&'a Installed>,
    /// The prefix, if something else installed it.
    pub toolkit: Option<&'a ToolkitCheck>,
    pub locked: Option<&'a LockedEnvironment>,
    pub advice: &'a Advice,
    /// The machines that the flags describe, or else the project's.
    pub targets: &'a [Reading],
    pub has_target_flags: bool,
    /// `--gpu` is the only such flag. For a program, it then adds GPUs to check its code against, and describes no machine.
    pub has_only_gpu_flag: bool,
    pub require_gpu: bool,
}

#[derive(Default, Serialize)]
pub struct Report {
    pub verdicts: Vec<Verdict>,
    pub findings: Vec<Finding>,
    /// Each CUDA library that was searched for or is loaded.
    pub libraries: Vec<LibraryLocation>,
    /// The description of the machine and its libraries that the text output prints above the findings.
    #[serde(skip)]
    pub lines: Vec<String>,
    /// More of that, for `--verbose`.
    #[serde(skip)]
    pub details: Vec<String>,
}

#[derive(Serialize)]
pub struct LibraryLocation {
    pub name: String,
    pub path: Option<String>,
    pub needed_by: Option<String>,
    /// How the loader found it, such as through an rpath.
    pub why: Option<String>,
}

impl<'a> Inputs<'a> {
    fn without_project(process: &'a Process, catalog: &'a Catalog, advice: &'a Advice) -> Self {
        Self {
            process,
            catalog,
            prefix: None,
            installed: None,
            toolkit: None,
            locked: None,
            advice,
            targets: &[],
            has_target_flags: false,
            has_only_gpu_flag: false,
            require_gpu: false,
        }
    }

    /// Checks the driver, then `path`: a program, folder or Python environment. Without a path, it checks the prefix,
    /// the libraries on the loader's path, nvcc and the active Python environment.
    pub fn examine(&self, path: Option<&Path>) -> Result<Report> {
        let system = HostSystem::new(self.process);
        let probe = host::examine(self.process)?;
        let mut report = Report::default();
        report.lines.push(describe_machine(&probe));
        report.findings.extend(driver::check(self, &probe));
        toolkit::check(self, &probe, &mut report);
        let subjects = match (path, path.and_then(Environment::at)) {
            (Some(path), Some(environment)) => {
                // The verdicts say when there is no driver to compare with.
                report.findings.retain(|finding| finding.code != "driver-absent" || finding.is_error());
                self.check_environment(&environment, path, &probe, &system, &mut report)?
            }
            (Some(path), None) => self.check_files(path, &probe, &system, &mut report)?,
            (None, _) => self.check_machine(&probe, &system, &mut report),
        };
        Ok(self.conclude(report, &subjects, &self.with_locked_driver(self.machines(&probe))))
    }

    fn conclude(&self, mut report: Report, subjects: &[Subject], machines: &[Machine]) -> Report {
        if !subjects.is_empty() && !self.has_target_flags && !machines.iter().any(|it| it.reading.has_driver()) {
            report.lines.push("To check it against a GPU node, give --target FILE, or --driver and --gpu.".to_owned());
        }
        report.judge(subjects, machines);
        report.merged_and_sorted()
    }

    fn check_machine(&self, probe: &Probe, system: &HostSystem, report: &mut Report) -> Vec<Subject> {
        prefix::check(self, probe, report);
        libraries::check(self, probe, system, report);
        nvcc::check(self, probe, report);
        report.findings.extend(build_paths::check(self));
        let mut subjects = Vec::from_iter(prefix::subject(self).filter(|_| self.has_target_flags));
        if let Some(environment) = Environment::active(self.process) {
            subjects.extend(Surroundings::on_host(self, system, &environment).check(report));
        }
        subjects
    }

    fn check_environment(
        &self,
        environment: &Environment,
        path: &Path,
        probe: &Probe,
        system: &HostSystem,
        report: &mut Report,
    ) -> Result<Vec<Subject>> {
        let mut subjects = Surroundings::on_host(self, system, environment).check(report);
        if environment.cuda_builds().is_empty() {
            // With no framework to follow, every compiled file is scanned for the libraries that it opens.
            let files = environment.site_packages.iter().flat_map(|site| inspect::files_under(site)).collect_vec();
            let summary_length = report.lines.len();
            let scanned = program::check(self, probe, system, path, &files, report)?;
            report.details.extend(report.lines.drain(summary_length..));
            let is_judged = |file: &Subject| {
                subjects
                    .iter()
                    .any(|package| Path::new(&file.at).starts_with(disk::Local.real_path(package.at.as_ref())))
            };
            subjects.extend(scanned.into_iter().filter(|file| !is_judged(file)).collect_vec());
        }
        Ok(subjects)
    }

    /// For a program, a library or a folder. Python environments inside a folder are checked as such.
    fn check_files(
        &self,
        path: &Path,
        probe: &Probe,
        system: &HostSystem,
        report: &mut Report,
    ) -> Result<Vec<Subject>> {
        let mut files = if disk::stat(path)?.is_dir() { inspect::files_under(path) } else { vec![path.to_owned()] };
        let real = disk::Local.real_path(path);
        let sites = files.iter().filter_map(|file| Environment::site_packages_above(file)).unique();
        let environments = sites
            .filter(|site| site.starts_with(&real))
            .filter_map(|site| Some((site.to_owned(), Environment::at(site)?)));
        let mut subjects = Vec::new();
        for (site, environment) in environments.filter(|(_, it)| !it.cuda_builds().is_empty()).collect_vec() {
            subjects.extend(Surroundings::on_host(self, system, &environment).check(report));
            files.retain(|file| !file.starts_with(&site));
        }
        let programs = program::check(self, probe, system, path, &files, report)?;
        if programs.is_empty() && subjects.is_empty() {
            report.findings.push(program::no_cuda(path));
        }
        subjects.extend(programs.into_iter().filter(|_| self.has_target_flags && !self.has_only_gpu_flag));
        Ok(subjects)
    }

    pub fn examine_process(&self, pid: u32) -> Result<Report> {
        running::check(self, pid).map(Report::merged_and_sorted)
    }

    /// A command that installs or uses a pinned CUDA. If the prefix is a toolkit, it names another one.
    fn advise_pinned(&self, arguments: &str) -> String {
        self.toolkit.map_or(self.process, |check| &check.with_own_prefix).advise(arguments)
    }

    fn advise_using_prefix(&self) -> String {
        let (install, run) = (self.advise_pinned("install"), self.advise_pinned("run"));
        format!("Run `{install}` to get compatible libraries, and start the program with `{run}`.")
    }

    /// The prefix's library of this name, if it has one.
    fn library_in_prefix(&self, name: &str) -> Option<PathBuf> {
        let installed = self.installed.map(|installed| installed.folder.join("lib").join(name));
        installed.filter(|path| path.exists()).or_else(|| self.toolkit?.toolkit.library_named(name))
    }

    fn prefix_has(&self, name: &str) -> bool {
        self.library_in_prefix(name).is_some()
    }
}

impl Report {
    fn merged_and_sorted(mut self) -> Self {
        // Findings that differ only in their message read better as one.
        for finding in std::mem::take(&mut self.findings).into_iter().unique() {
            match self.findings.iter_mut().find(|earlier| earlier.is_same_apart_from_message(&finding)) {
                Some(earlier) => earlier.message += &format!(" {}", finding.message),
                None => self.findings.push(finding),
            }
        }
        self.findings.sort_by_key(|finding| finding.severity);
        self
    }
}

fn describe_machine(Probe { reading, .. }: &Probe) -> String {
    let gpus = if reading.gpus.is_empty() { "no GPU".to_owned() } else { Gpu::summary(&reading.gpus) };
    format!(
        "Machine: {}, {gpus}, glibc {}",
        Target::describe_driver(reading.driver.as_ref(), reading.cuda),
        host::glibc()
    )
}
