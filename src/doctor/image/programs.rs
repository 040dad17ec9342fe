//! What uses CUDA in an image outside its Python environments: programs, libraries, and the CUDA runtime itself.

use std::path::Path;

use itertools::Itertools;

use super::libcuda;
use crate::doctor::machines::Machine;
use crate::doctor::verdict::Subject;
use crate::doctor::{Finding, Report, loaded};
use crate::elf::GpuCode;
use crate::elf::loader::{Loader, Route, System};
use crate::image::{self, ForeignImage};
use crate::inspect::{self, Resolved};
use crate::model::{Component, is_driver_library, is_name_of};
use crate::python::Environment;
use crate::toolkit::CudaLibrary;

/// Toolkits' tools and samples are here. They aren't what the image is for.
const NVIDIA_FOLDERS: [&str; 3] = ["/usr/local/cuda", "/opt/nvidia", image::PREFIX];
const FIX: &str = "Use an image that was built for those targets. `cudapin list`, with the same targets, shows the releases that fit.";

struct Program<'a> {
    subject: Subject,
    resolved: Resolved<'a>,
    is_executable: bool,
}

/// Adds to `subjects`, which has the image's Python packages.
pub fn check(
    image: &ForeignImage,
    system: &dyn System,
    machines: &[Machine],
    subjects: &mut Vec<Subject>,
    report: &mut Report,
) {
    let paths = image
        .possible_programs()
        .filter(|path| Environment::site_packages_above(path).is_none() && !super::is_in_package_cache(path));
    let (runtimes, others): (Vec<&Path>, Vec<_>) = paths.partition(|path| {
        path.file_name().and_then(|name| name.to_str()).is_some_and(|name| Component::CUDART.has_library(name))
    });
    let programs =
        others.into_iter().filter(|path| !is_tool(path)).filter_map(|path| read_program(system, path)).collect_vec();
    let has_main_subject =
        subjects.iter().any(|subject| !subject.is_optional) || programs.iter().any(|it| it.is_executable);
    for mut program in programs {
        // A library may be a plug-in that nothing uses.
        program.subject.is_optional = has_main_subject && !program.is_executable;
        check_libraries(image, &mut program, report);
        subjects.push(program.subject);
    }

    let runtimes =
        runtimes.into_iter().filter_map(|path| runtime(system, path)).unique_by(|it| it.name.clone()).collect_vec();
    // Programs and frameworks were judged with the CUDA that they load, so any other matters only if there are none.
    let is_covered = |machine| runtimes.iter().any(|runtime| runtime.runs_on(machine));
    let is_optional = subjects.iter().any(|subject| !subject.is_optional) || machines.iter().all(is_covered);
    subjects.extend(runtimes.into_iter().map(|runtime| Subject { is_optional, ..runtime }));
}

/// Also takes a folder with a version, such as `/usr/local/cuda-12.4`.
fn is_tool(path: &Path) -> bool {
    let path = path.to_string_lossy();
    let after_folder = NVIDIA_FOLDERS.iter().filter_map(|folder| path.strip_prefix(folder));
    after_folder
        .map(|rest| rest.trim_start_matches(|it: char| it.is_ascii_digit() || "-.".contains(it)))
        .any(|rest| rest.starts_with('/'))
}

/// `None` unless it's linked to CUDA or holds GPU code. Only its headers are read.
fn read_program<'a>(system: &'a dyn System, path: &Path) -> Option<Program<'a>> {
    let needs = system.needs(path)?;
    let gpu_code = GpuCode::read(system.files().open(path).ok()?);
    let is_linked = needs.libraries.iter().any(|name| Component::of_library(name).is_some());
    if (gpu_code.is_empty() && !is_linked) || inspect::is_nvidia_file_in(system.files(), path) {
        return None;
    }
    let resolved = Resolved { loader: Loader::start(system, path, &[])?, scans: Vec::new() };
    let own_libraries =
        resolved.loader.loaded().skip(1).filter(|it| !inspect::is_nvidia_file_in(system.files(), &it.path));
    let linked_code = own_libraries.filter_map(|library| {
        let code = GpuCode::read(system.files().open(&library.path).ok()?);
        (!code.is_empty()).then(|| (inspect::file_name(&library.path.to_string_lossy()).to_owned(), code))
    });
    let subject = Subject {
        linked_code: linked_code.collect(),
        name: path.display().to_string(),
        at: path.display().to_string(),
        gpu_code,
        libraries: loaded::identified(&resolved),
        glibc: loaded::glibc_needed(resolved.loader.loaded()),
        arch: needs.arch,
        fix: FIX.to_owned(),
        ..Subject::default()
    };
    Some(Program { subject, resolved, is_executable: needs.interpreter.is_some() })
}

fn check_libraries(
    image: &ForeignImage,
    Program { subject, resolved, is_executable }: &mut Program<'_>,
    report: &mut Report,
) {
    report.details.push(format!("\n{}", subject.name));
    report.details.extend(loaded::tree(resolved));
    if !subject.gpu_code.is_empty() {
        report.details.push(format!("GPU code: {}", subject.gpu_code));
    }
    report.libraries.extend(loaded::locations(resolved));
    let missing = resolved.cuda_libraries().filter(|it| it.component.is_some() && it.object.found.is_none());
    let missing = missing.map(|library| library.object.name.as_str()).collect_vec();
    // The program that loads a library, or a script that starts a program, may add to the search path.
    let (elsewhere, absent): (Vec<&str>, Vec<_>) =
        missing.iter().partition(|name| image.paths().any(|path| path.ends_with(name)));
    if !absent.is_empty() {
        subject.blockers.push(format!("it lacks {}", absent.join(", ")));
        let message = format!("{} needs {}, which the image lacks.", subject.name, absent.join(", "));
        let fix = "Add CUDA with an overlay from `cudapin image -o cuda.sqsh`, or use an image that has it.";
        report
            .findings
            .push(Finding::error("library-missing", &subject.at, message, fix).error_if(!subject.is_optional));
    } else if let Some(name) = elsewhere.first() {
        subject.doubts.push(format!("{name} is in the image, but not on its search path"));
    }
    // An overlay, which has no glibc, leaves the other libraries to the image under it.
    if *is_executable && image.glibc.is_some() {
        check_other_libraries(subject, resolved, report);
    }
    let libcuda =
        resolved.loader.candidates("libcuda.so.1", 0).next().filter(|found| matches!(found.route, Route::Rpath(_)));
    if let Some(stub) = libcuda.filter(|found| *is_executable && libcuda::is_stub(image, &found.path)) {
        subject.blockers.push("its RPATH leads to a stub of libcuda".to_owned());
        let message =
            format!("{} finds a link stub of libcuda through its RPATH, which hides the host's driver.", subject.name);
        report.findings.push(Finding::error(
            "driver-stub",
            stub.path.display(),
            message,
            "Rebuild the image without that stub.",
        ));
    }
}

/// A library such as the site's MPI may be bound in when the image runs, so its absence is only a doubt.
fn check_other_libraries(subject: &mut Subject, resolved: &Resolved<'_>, report: &mut Report) {
    let missing = resolved.loader.objects.iter().filter(|object| object.found.is_none()).map(|object| &object.name);
    // The program names its loader by path, and that is already loaded when a library asks for it.
    let is_other = |name: &&String| {
        Component::of_library(name).is_none() && !is_driver_library(name) && !name.starts_with("ld-linux")
    };
    let names = missing.filter(is_other).join(", ");
    if !names.is_empty() {
        subject.doubts.push(format!("{names} isn't on the image's search path"));
        let message = format!("{} needs {names}, which isn't on the image's search path.", subject.name);
        let fix = "Unless a start script or a bind mount supplies that, rebuild the image with it.";
        report.findings.push(Finding::warning("library-missing", &subject.at, message, fix));
    }
}

/// A cudart, with the cuDNN beside it.
fn runtime(system: &dyn System, path: &Path) -> Option<Subject> {
    let (files, needs) = (system.files(), system.needs(path)?);
    let cudart = CudaLibrary::identify_in(files, path)?;
    let folder = cudart.folder().to_owned();
    let is_cudnn = |name: &str| Component::CUDNN.main_library().is_some_and(|library| is_name_of(library, name));
    let cudnn = files.names_in(&folder).into_iter().find(|name| name.to_str().is_some_and(is_cudnn));
    let cudnn = cudnn.and_then(|name| CudaLibrary::identify_in(files, &folder.join(name)));
    Some(Subject {
        name: format!("CUDA {}", cudart.version.parts().iter().take(2).join(".")),
        at: folder.display().to_string(),
        libraries: [cudart].into_iter().chain(cudnn).collect(),
        glibc: needs.glibc,
        arch: needs.arch,
        fix: FIX.to_owned(),
        ..Subject::default()
    })
}
