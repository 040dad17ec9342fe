//! Checks the glibc that a program needs against this machine's, and against each of the lock's targets.

use super::{Finding, Inputs, loaded};
use crate::elf::loader::{Found, Loader};
use crate::inspect::{self, Resolved};
use crate::model::Component;
use crate::{elf, host};

pub fn check(inputs: &Inputs<'_>, resolved: &Resolved<'_>) -> Option<Finding> {
    check_this_machine(resolved).or_else(|| check_targets(inputs, resolved))
}

fn check_this_machine(Resolved { loader, .. }: &Resolved<'_>) -> Option<Finding> {
    let glibc = host::glibc();
    let (path, needed) = loader.loaded().find_map(|file| {
        let needed = file.needs.glibc.as_ref().filter(|needed| **needed > glibc)?;
        lacks_glibc_version(loader, file).then_some((&file.path, needed))
    })?;
    Some(Finding::error(
        "glibc-too-old",
        path.display(),
        format!("This file needs glibc {needed}, but this machine has {glibc}."),
        "Use a build for an older system, or run it in a container image from `cudapin image`.",
    ))
}

/// glibc's own number doesn't settle this, because distributions backport versions: RHEL 9's 2.34 defines `GLIBC_2.35`.
fn lacks_glibc_version(loader: &Loader<'_>, file: &Found) -> bool {
    let versions = |file: &Found| loader.system.files().open(&file.path).map(elf::symbol_versions).unwrap_or_default();
    let needed = versions(file);
    loader.loaded().any(|library| {
        let Some(name) = library.needs.soname.as_ref().filter(|name| file.needs.libraries.contains(name)) else {
            return false;
        };
        needed.first_unmet(name, &versions(library)).is_some_and(|version| version.starts_with("GLIBC_"))
    })
}

fn check_targets(inputs: &Inputs<'_>, resolved: &Resolved<'_>) -> Option<Finding> {
    let locked = inputs.locked?;
    // An image brings its own glibc to each target.
    if inputs.process.is_in_apptainer() || locked.glibc_beyond_targets().is_some() {
        return None;
    }
    // A target has its own copies of the system's libraries and the driver, and the lock has chosen NVIDIA's to fit it.
    let mut users_files = resolved
        .loader
        .loaded()
        .filter(|found| loaded::goes_with_program(found) && !inspect::is_nvidia_file(&found.path));
    let (path, needed, target) = users_files.find_map(|found| {
        let needed = found.needs.glibc.as_ref()?;
        let oldest = locked.targets_for(found.needs.arch?).min_by_key(|target| &target.glibc)?;
        (*needed > oldest.glibc).then_some((&found.path, needed, oldest))
    })?;
    let has_gcc = locked.packages.iter().any(|package| package.component == Component::GCC);
    let run = inputs.advise_pinned("run");
    let fix = if has_gcc {
        format!("Rebuild it from clean under `{run}`, with the prefix's GCC, or get a build for an older system.")
    } else {
        format!(
            "{} to get a GCC that links for that glibc. Then rebuild from clean under `{run}`.",
            inputs.advice.add(&[Component::GCC])
        )
    };
    let has = if target.glibc_assumed { "is assumed to have" } else { "has" };
    let message = format!("This file needs glibc {needed}, but one of the lock's targets {has} {}.", target.glibc);
    Some(Finding::error("glibc-too-old", path.display(), message, fix).error_if(!target.glibc_assumed))
}
