//! Checks the CUDA libraries on the loader's path, which a program gets when it has no rpath.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use itertools::Itertools;

use super::{Finding, Inputs, LibraryLocation, Report, fit};
use crate::activate::{LD_LIBRARY_PATH, is_stubs_folder};
use crate::disk;
use crate::elf::loader::{Route, System};
use crate::host::{HostSystem, Probe};
use crate::inspect::Resolved;
use crate::model::{Arch, Component, split_library};
use crate::prefix::MARKER;
use crate::process::Process;
use crate::toolkit::{CudaLibrary, Layout};

/// A file that the loader could use for a library, and how it would find the file.
pub struct Candidate {
    pub path: PathBuf,
    route: Route,
}

/// The candidates for each CUDA library's name, in search order. The loader uses the first.
pub type VisibleLibraries = BTreeMap<String, Vec<Candidate>>;

pub fn find_visible(process: &Process, system: &HostSystem) -> VisibleLibraries {
    let files_in = |folder: PathBuf, route: Route| {
        disk::names_in(&folder).into_iter().map(move |name| Candidate { path: folder.join(name), route: route.clone() })
    };
    let on_library_path = process
        .path_list(LD_LIBRARY_PATH)
        .into_iter()
        .flat_map(|entry| files_in(entry.clone(), Route::LibraryPath(entry)));
    let in_cache = system.cache().iter().map(|(_, path)| Candidate { path: path.clone(), route: Route::Cache });
    let in_defaults = system.default_folders().iter().flat_map(|folder| files_in(folder.clone(), Route::Default));
    let mut visible = VisibleLibraries::new();
    for candidate in on_library_path.chain(in_cache).chain(in_defaults) {
        let name = candidate.path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        if Component::of_library(&name).is_none() {
            continue;
        }
        let Some(needs) = system.needs(&candidate.path) else { continue };
        // Programs ask for the soname or the unversioned name, never for `libcudart.so.12.4.127`.
        let is_requested_name = needs.soname.is_none_or(|soname| soname == name) || name.ends_with(".so");
        if needs.arch == Some(Arch::HOST) && is_requested_name {
            visible.entry(name).or_default().push(candidate);
        }
    }
    visible
}

pub fn check(inputs: &Inputs<'_>, probe: &Probe, system: &HostSystem, report: &mut Report) {
    let visible = find_visible(inputs.process, system);
    let chosen: Vec<(&String, &Candidate)> =
        visible.iter().filter_map(|(name, candidates)| Some((name, candidates.first()?))).collect();
    let versioned = || chosen.iter().filter(|(name, _)| !name.ends_with(".so"));
    for (name, Candidate { path, route }) in versioned() {
        report.libraries.push(LibraryLocation {
            name: (*name).clone(),
            path: Some(path.display().to_string()),
            needed_by: None,
            why: Some(route.to_string()),
        });
    }
    // libnvrtc-builtins has a different soname in each release, so NVRTC can't load the wrong one.
    let libraries: Vec<CudaLibrary> = versioned()
        .filter(|(name, _)| !name.contains("builtins"))
        .filter_map(|(_, candidate)| CudaLibrary::identify(&candidate.path))
        .collect();
    let is_main = |library: &&CudaLibrary| {
        split_library(&library.path.file_name().unwrap_or_default().to_string_lossy()).map(|(name, _)| name)
            == library.component.main_library()
    };
    let main_libraries: Vec<&CudaLibrary> = libraries.iter().filter(is_main).collect();
    report.lines.extend(describe_by_folder(&main_libraries));

    let findings = &mut report.findings;
    findings.extend(fit::check_mixed_releases(inputs, &libraries));
    // The prefix has its own check, which allows for a forward-compatibility driver.
    let outside_prefix = main_libraries
        .iter()
        .copied()
        .filter(|library| match inputs.toolkit {
            Some(check) => !check.toolkit.has_library_file(&library.path),
            None => inputs.prefix.is_none_or(|prefix| !library.path.starts_with(prefix.path())),
        })
        .collect_vec();
    for finding in fit::check_against_machine(inputs, &outside_prefix, &probe.reading) {
        // With a prefix installed, `cudapin run` bypasses these libraries.
        let has_prefix = inputs.installed.is_some() || inputs.toolkit.is_some();
        findings.push(if has_prefix { finding.into_warning() } else { finding });
    }
    findings.extend(main_libraries.iter().flat_map(|library| check_dependencies(inputs, system, &library.path)));
    findings.extend(check_shadowing(inputs, &visible));
    let stub = chosen.iter().find(|(_, candidate)| candidate.path.parent().is_some_and(is_stubs_folder));
    if let Some((name, Candidate { path, route })) = stub {
        let message = format!("{name} is a link stub, which does nothing. It's found through {route}.");
        let fix = "Remove the stubs folder from the library path.";
        findings.push(Finding::error("library-stub", path.display(), message, fix));
    }
}

fn describe_by_folder(libraries: &[&CudaLibrary]) -> Vec<String> {
    if libraries.is_empty() {
        let line =
            "Libraries: none on the loader's path, so a program needs `cudapin run`, an rpath, or bundled libraries";
        return vec![line.to_owned()];
    }
    let describe = |folder: &Path| {
        let in_folder = libraries.iter().filter(|library| library.folder() == folder);
        let names = in_folder.map(|library| format!("{} {}", library.component, library.version)).join(", ");
        format!("Libraries: {names} in {}", folder.display())
    };
    libraries.iter().map(|library| library.folder()).unique().map(describe).collect()
}

/// The CUDA libraries that `library` depends on must be found too.
fn check_dependencies(inputs: &Inputs<'_>, system: &HostSystem, library: &Path) -> Vec<Finding> {
    let Some(resolved) = Resolved::new(system, library) else { return Vec::new() };
    resolved
        .cuda_libraries()
        .filter(|dependency| dependency.component.is_some() && dependency.object.found.is_none())
        .map(|dependency| {
            let dependent = dependency.needed_by.path.display();
            let name = &dependency.object.name;
            let message = format!("{dependent} needs {name}, which isn't in its folder or on the library path.");
            Finding::error("library-missing", dependent, message, inputs.advise_using_prefix())
        })
        .collect()
}

/// Finds libraries that hide the one the user intends: the prefix's, `CUDA_HOME`'s, or else a newer one later on the
/// library path.
fn check_shadowing(inputs: &Inputs<'_>, visible: &VisibleLibraries) -> Vec<Finding> {
    let process = inputs.process;
    let root_variable = ["CUDA_HOME", "CUDA_PATH"].into_iter().find_map(|name| Some((name, process.path(name)?)));
    if let Some((name, root)) = root_variable.as_ref().filter(|(_, root)| !root.is_dir()) {
        return vec![Finding::warning(
            "root-missing",
            name,
            format!("{name} is {}, which doesn't exist.", root.display()),
            format!("Unset it, or run `eval \"$({})\"` to point it at the prefix.", process.advise("env")),
        )];
    }
    let is_on_path = |root: &Path| process.path_list(LD_LIBRARY_PATH).iter().any(|entry| entry.starts_with(root));
    // Another project's environment may still be loaded, and then it isn't what this project intends.
    let is_any_prefix_loaded = root_variable.as_ref().is_some_and(|(_, root)| root.join(MARKER).exists());
    let intended_root = match inputs.prefix {
        Some(prefix) if inputs.installed.is_some() && (is_on_path(prefix.path()) || is_any_prefix_loaded) => {
            Some(prefix.path().to_owned())
        }
        _ => root_variable.map(|(_, root)| root),
    };
    let intended_folders = intended_root.map(|root| Layout::of(&root).all_folders()).unwrap_or_default();
    let mut findings: Vec<Finding> = Vec::new();
    for (name, candidates) in visible {
        let [Candidate { path: chosen, route }, later @ ..] = &candidates[..] else { continue };
        let intended = intended_folders.iter().map(|folder| folder.join(name)).find(|path| path.exists());
        let Some(shadowed) = intended.or_else(|| newer_on_library_path(chosen, later)) else { continue };
        let is_same_file = shadowed.canonicalize().ok() == chosen.canonicalize().ok();
        let folder_is_reported = findings.iter().any(|earlier| Path::new(&earlier.at).parent() == chosen.parent());
        if is_same_file || folder_is_reported {
            continue;
        }
        let message =
            format!("{name} comes from {}, through {route}, and not from {}.", chosen.display(), shadowed.display());
        let fix = format!(
            "Put {} first on {LD_LIBRARY_PATH}, as `cudapin run` does for a prefix.",
            shadowed.parent().unwrap_or(&shadowed).display()
        );
        findings.push(Finding::warning("library-shadowed", chosen.display(), message, fix));
    }
    findings
}

/// The first of `later` that is on `LD_LIBRARY_PATH`, and is newer than `chosen` within the same major version.
fn newer_on_library_path(chosen: &Path, later: &[Candidate]) -> Option<PathBuf> {
    let chosen = CudaLibrary::identify(chosen)?;
    later
        .iter()
        .filter(|candidate| matches!(candidate.route, Route::LibraryPath(_)))
        .filter_map(|candidate| CudaLibrary::identify(&candidate.path))
        .find(|other| chosen.version.major() == other.version.major() && chosen.is_older_than(other))
        .map(|other| other.path)
}
