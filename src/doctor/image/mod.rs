//! `doctor IMAGE`: whether the frameworks, programs and CUDA in an image run on each target.

mod libcuda;
mod programs;

use std::path::Path;

use itertools::Itertools;

use super::machines::Machine;
use super::python::Surroundings;
use super::verdict::Subject;
use super::{Finding, Inputs, Report, driver};
use crate::error::Result;
use crate::host;
use crate::image::ForeignImage;
use crate::process::Process;
use crate::python::Environment;

impl Inputs<'_> {
    pub fn examine_image(&self, image: &ForeignImage, path: &Path) -> Result<Report> {
        let probe = host::examine(self.process)?;
        let (name, system) = (self.process.show(path), image.system());
        let process = Process::with_variables(&image.variables);
        let mut report = Report::default();
        if self.require_gpu {
            report.findings.extend(driver::check(self, &probe));
        }
        let libc = image.glibc.as_ref().map_or("no glibc".to_owned(), |glibc| format!("glibc {glibc}"));
        report.lines.push(format!("Image: {name} is for {}, with {libc}", image.arch));
        let mut machines = self.machines(&probe);
        let driver_doubts = libcuda::check(image, &process, &mut machines, &mut report);

        let sites = image.paths().filter_map(Environment::site_packages_above).dedup();
        // A package may carry a site-packages of its own.
        let sites = sites.filter(|site| Environment::site_packages_above(site).is_none()).unique();
        let environments = sites.filter_map(|site| Environment::in_file_system(image.file_system(), site));
        let environments = environments.filter(|it| !is_in_package_cache(&it.root)).unique_by(|it| it.root.clone());
        let mut subjects = Vec::new();
        for environment in environments {
            subjects
                .extend(Surroundings::new(self, &system, &process, &environment, Some(image.arch)).check(&mut report));
        }
        programs::check(image, &system, &machines, &mut subjects, &mut report);
        if subjects.is_empty() {
            let fix = "It may be for the CPU, or expect CUDA from an overlay or a bind mount. If a program in it has CUDA built in, run `cudapin doctor` on that inside the image.";
            report.findings.push(Finding::warning("no-cuda", &name, "No CUDA was found in this image.", fix));
            let doubts = vec!["no CUDA was found in it".to_owned()];
            subjects.push(Subject {
                name: name.clone(),
                arch: Some(image.arch),
                at: name.clone(),
                doubts,
                ..Subject::default()
            });
        }
        for subject in &mut subjects {
            subject.doubts.extend(driver_doubts.clone());
            report.findings.extend(check_own_glibc(image, subject));
        }
        report.findings.extend(check_targets_glibc(image, &name, &machines));
        image.check_reads()?;
        Ok(self.conclude(report, &subjects, &machines))
    }
}

/// conda keeps each package unpacked in `pkgs`, where nothing imports it.
fn is_in_package_cache(root: &Path) -> bool {
    root.iter().any(|name| name == "pkgs")
}

/// Inside an image only its own glibc counts, so this takes the subject's need away from the targets.
fn check_own_glibc(image: &ForeignImage, subject: &mut Subject) -> Option<Finding> {
    let needs = subject.glibc.take()?;
    let Some(has) = &image.glibc else {
        subject.doubts.push(format!("it needs glibc {needs}, and the image has none, which suits only an overlay"));
        return None;
    };
    // RHEL 9's 2.34 defines `GLIBC_2.35`, for the few symbols that its own compiler uses.
    if needs > *has && image.defines_glibc(&needs) {
        subject.doubts.push(format!("it needs glibc {needs}, and the image's {has} has only parts of that"));
        return None;
    }
    (needs > *has).then(|| {
        subject.blockers.push(format!("it needs glibc {needs}, and the image has {has}"));
        let message = format!("{} needs glibc {needs}, but the image has {has}.", subject.name);
        Finding::error("glibc-too-old", &subject.at, message, "Build the image on a newer base.")
            .error_if(!subject.is_optional)
    })
}

fn check_targets_glibc(image: &ForeignImage, name: &str, machines: &[Machine]) -> Option<Finding> {
    let has = image.glibc.as_ref()?;
    let with_driver = machines.iter().filter(|machine| machine.reading.has_driver());
    let newest =
        with_driver.filter_map(|machine| machine.reading.glibc.as_ref()).max().filter(|newest| *newest > has)?;
    Some(Finding::warning(
        "image-glibc-older",
        name,
        format!(
            "The image has glibc {has}, older than a target's {newest}. libcuda still loads, but other libraries that --nv brings in, such as libGL, may not."
        ),
        "If a program fails with `GLIBC_... not found`, build the image on a newer base.",
    ))
}
