//! `doctor PATH`: which file a program would get for each CUDA library, why, and whether it could then run.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use itertools::Itertools;

use super::libraries::{self, VisibleLibraries};
use super::verdict::Subject;
use super::{Finding, Inputs, Report, fit, glibc, gpu_code, loaded, python};
use crate::activate::is_stubs_folder;
use crate::disk;
use crate::elf::loader::{Object, Route};
use crate::error::Result;
use crate::host::{HostSystem, Probe};
use crate::inspect::{self, Library, Resolved, Scan};
use crate::model::{Component, major_of, split_library};
use crate::python::Environment;
use crate::util::text;

struct Checker<'a> {
    inputs: &'a Inputs<'a>,
    probe: &'a Probe,
    /// The path that the user gave.
    path: &'a Path,
    visible: VisibleLibraries,
    /// The libraries of NVIDIA's wheels in the program's Python environment.
    wheels: Vec<PathBuf>,
}

/// Checks `files`, which are `path` or are below it. Returns those that use CUDA, to be judged against other machines.
pub fn check(
    inputs: &Inputs<'_>,
    probe: &Probe,
    system: &HostSystem,
    path: &Path,
    files: &[PathBuf],
    report: &mut Report,
) -> Result<Vec<Subject>> {
    let sites = files.iter().filter_map(|file| Environment::site_packages_above(file)).unique();
    let wheels =
        sites.filter_map(Environment::at).flat_map(|environment| python::wheel_libraries(&environment)).collect();
    let checker = Checker { inputs, probe, path, visible: libraries::find_visible(inputs.process, system), wheels };
    let is_unrelated_to_cuda =
        |file: &Path| Scan::of(file).is_ok_and(|scan| scan.uses.is_empty() && scan.gpu_code.is_empty());
    let mut seen = BTreeSet::new();
    let mut subjects = Vec::new();
    for file in files {
        if seen.contains(file) || (file != path && is_unrelated_to_cuda(file)) {
            continue;
        }
        let resolved = Resolved::new(system, file).ok_or_else(|| inspect::not_a_program(file))?;
        seen.extend(resolved.loader.loaded().filter_map(|found| found.path.canonicalize().ok()));
        subjects.extend(checker.check(&resolved, report));
    }
    Ok(subjects)
}

pub fn no_cuda(path: &Path) -> Finding {
    let fix = "It may be a CPU-only build. If it loads its GPU code from a plug-in, run doctor on the folder that holds both.";
    Finding::warning("no-cuda", path.display(), "This program refers to no CUDA library.", fix)
}

impl Checker<'_> {
    fn check(&self, resolved: &Resolved<'_>, report: &mut Report) -> Option<Subject> {
        let program = Path::new(&resolved.loader.objects[0].name);
        report.lines.push(format!("\n{}", self.inputs.process.show(program)));
        report.lines.extend(loaded::tree(resolved));
        report.libraries.extend(loaded::locations(resolved));
        let mut findings =
            resolved.cuda_libraries().filter_map(|library| self.check_library(resolved, &library)).collect_vec();
        let libraries = loaded::identified(resolved);
        findings.extend(fit::check_mixed_releases(self.inputs, &libraries));
        let set_cuda = self.inputs.advice.set("cuda", "VERSION");
        let fix = format!("{set_cuda}, with a CUDA at least as new as the one that built the program.");
        findings.extend(loaded::check_symbols(resolved, &fix));
        let errors = findings.iter().filter(|finding| finding.is_error()).map(|finding| finding.code).unique();
        let mut subject = Subject {
            name: self.inputs.process.show(program),
            at: program.display().to_string(),
            glibc: loaded::glibc_needed(resolved.loader.loaded()),
            arch: resolved.loader.loaded().next().and_then(|found| found.needs.arch),
            blockers: errors.map(|code| format!("see {code} below")).collect(),
            fix: gpu_code::advise_compatible_nvcc(self.inputs),
            ..Subject::default()
        };
        report.findings.extend(findings);
        let machine = &self.probe.reading;
        report.findings.extend(fit::check_against_machine(self.inputs, &Vec::from_iter(&libraries), machine));
        report.findings.extend(glibc::check(self.inputs, resolved));

        for (path, scan) in resolved.scans.iter().filter(|(_, scan)| !scan.gpu_code.is_empty()) {
            gpu_code::check(self.inputs, self.probe, path, &scan.gpu_code, report);
            // The file with the fewest builds limits the GPUs most.
            if subject.gpu_code.is_empty() || scan.gpu_code.builds.len() < subject.gpu_code.builds.len() {
                subject.gpu_code = scan.gpu_code.clone();
            }
        }
        resolved.cuda_libraries().next().map(|_| Subject { libraries, ..subject })
    }

    fn advise_install(&self, library: &str) -> String {
        self.inputs.advice.add_program(self.path, library)
    }

    /// The path that the user gave, quoted for use in a suggested command.
    fn quoted_path(&self) -> String {
        text::shell_word(&self.inputs.process.show(self.path))
    }

    fn rpath_command(&self) -> String {
        self.inputs.process.advise(&format!("rpath {}", self.quoted_path()))
    }

    fn check_library(&self, resolved: &Resolved<'_>, library: &Library<'_>) -> Option<Finding> {
        let Library { object: Object { name, parent, by_dlopen, found }, needed_by, component, .. } = library;
        // The only CUDA library without a component is the driver's libcuda.
        let is_driver = component.is_none();
        let Some(found) = found else {
            // `driver::check` reports a missing driver.
            if is_driver {
                return None;
            }
            // A linked library is always required. A program may cope when `dlopen` fails, but NVIDIA's libraries don't.
            let is_required = !by_dlopen || inspect::is_nvidia_file(&needed_by.path);
            // A name with no version is only a guess from a function's name, and any version that is loaded answers it.
            let is_loaded = |other: Library<'_>| other.component == *component && other.object.found.is_some();
            if *by_dlopen && name.ends_with(".so") && resolved.cuda_libraries().any(is_loaded) {
                return None;
            }
            return self.check_missing(name, &needed_by.path, is_required);
        };
        let rpath = self.rpath_command();
        let at = found.path.display();
        let route = &found.route;
        if found.path.parent().is_some_and(is_stubs_folder) {
            let message = format!("{name} is a link stub, found through {route}.");
            let fix = format!("Remove the stubs folder from that path. If it's an rpath, run `{rpath}`.");
            return match route {
                // `driver::check` reports this one.
                Route::LibraryPath(_) if is_driver => None,
                _ if is_driver => Some(Finding::error("driver-stub", at, message, fix)),
                _ => Some(Finding::error("library-stub", at, message, fix)),
            };
        }
        if let Some(soname) = &found.needs.soname
            && major_of(name).zip(major_of(soname)).is_some_and(|(requested, actual)| requested != actual)
        {
            let message = format!("{name} is really {soname}, and major versions aren't interchangeable.");
            let fix = format!("Remove that symlink. {}.", self.advise_install(name));
            return Some(Finding::error("library-wrong-major", at, message, fix));
        }
        let in_prefix = self.inputs.library_in_prefix(name)?.canonicalize().ok()?;
        let is_prefix_copy = |path: &Path| path.canonicalize().is_ok_and(|real| real == in_prefix);
        // A Python environment's own libraries are meant to win.
        if is_prefix_copy(&found.path) || Environment::site_packages_above(&found.path).is_some() {
            return None;
        }
        let shadowed =
            resolved.loader.candidates(name, (*parent)?).find(|candidate| is_prefix_copy(&candidate.path))?;
        let message =
            format!("{name} comes from {at}, through {route}, and not from the prefix's {}.", shadowed.path.display());
        let fix = format!("Run `{rpath}`, which puts the prefix first.");
        Some(Finding::warning("library-shadowed", at, message, fix))
    }

    /// Reports the library `name`, which `dependent` asks for and the loader doesn't find.
    fn check_missing(&self, name: &str, dependent: &Path, is_required: bool) -> Option<Finding> {
        let is_match = |other: &str| other == name || (name.ends_with(".so") && stem(other) == stem(name));
        if let Some(wheel) = self.find_in_wheels(is_match) {
            // A Python package that opens a library with `dlopen` has usually preloaded it.
            if !is_required {
                return None;
            }
            let message = format!(
                "This file needs {name}, but {} isn't on its search path. It works only if Python has already loaded that library.",
                wheel.display()
            );
            let fix =
                format!("Import torch first, or put {} on LD_LIBRARY_PATH.", wheel.parent().unwrap_or(wheel).display());
            return Some(Finding::warning("wheel-off-path", dependent.display(), message, fix));
        }

        let is_in_prefix = self.inputs.prefix_has(name);
        let other_major = if is_in_prefix { None } else { self.find_other_major(name) };
        let message = match (other_major, stem(name), major_of(name)) {
            (Some(other), Some(stem), Some(major)) => {
                let found = other.file_name().and_then(|name| major_of(name.to_str()?)).unwrap_or_default();
                let library = stem.trim_start_matches("lib");
                format!(
                    "This file needs {library} {major}, but only version {found} was found: {} isn't {name}.",
                    other.display()
                )
            }
            _ if is_required => format!("{name} isn't found."),
            _ => format!("{name}, which this file may open at run time, isn't found."),
        };
        let (run, rpath) = (self.inputs.process.advise("run"), self.rpath_command());
        let start = match Environment::site_packages_above(dependent) {
            Some(_) => format!("Start Python with `{run}`."),
            None => format!("Start the program with `{run}`, or run `{rpath}` once."),
        };
        let fix = match self.inputs.toolkit {
            _ if is_in_prefix => start,
            Some(_) => format!("{}, and use that prefix in place of the toolkit.", self.advise_install(name)),
            None => format!("{}. {start}", self.advise_install(name)),
        };
        // Without cuBLAS or cuDNN a program falls back to the CPU. Without the others it usually only loses a feature.
        let means_cpu_fallback = Component::of_library(name).is_some_and(|component| component.definition().essential);
        let finding = Finding::warning("library-missing", dependent.display(), message, fix);
        Some(finding.error_if(is_required || means_cpu_fallback))
    }

    fn find_in_wheels(&self, is_match: impl Fn(&str) -> bool) -> Option<&PathBuf> {
        self.wheels.iter().find(|wheel| wheel.file_name().and_then(|name| name.to_str()).is_some_and(&is_match))
    }

    /// Another major version of the missing library `name`: on the loader's path, in a wheel, or in the prefix.
    fn find_other_major(&self, name: &str) -> Option<PathBuf> {
        let is_match = |other: &str| stem(other) == stem(name) && major_of(other).is_some();
        let on_path = self.visible.iter().filter(|(other, _)| is_match(other)).find_map(|(_, files)| files.first());
        let in_wheel = || self.find_in_wheels(is_match).cloned();
        let in_prefix = || {
            let lib = self.inputs.installed?.folder.join("lib");
            let other = disk::names_in(&lib).into_iter().find(|other| other.to_str().is_some_and(is_match))?;
            Some(lib.join(other))
        };
        on_path.map(|candidate| candidate.path.clone()).or_else(in_wheel).or_else(in_prefix)
    }
}

/// `libcublas` for `libcublas.so.12`.
fn stem(name: &str) -> Option<&str> {
    split_library(name).map(|(stem, _)| stem)
}
