//! Checks one installed framework: what it lacks, and what it would load from the wrong place.

use itertools::Itertools;

use super::import::{Import, Lack};
use super::{Surroundings, clashes};
use crate::activate::{LD_LIBRARY_PATH, is_stubs_folder};
use crate::doctor::verdict::{GlibcFile, Subject};
use crate::doctor::{Finding, Report, fit, loaded};
use crate::elf::GpuCode;
use crate::elf::loader::Object;
use crate::inspect::file_name;
use crate::model::{Component, Version, major_of};
use crate::python::{Build, is_system_file};
use crate::toolkit::CudaLibrary;

fn describe(lacks: &[&Lack]) -> String {
    lacks.iter().map(|lack| format!("{} ({})", lack.component, lack.name)).join(", ")
}

fn components(lacks: &[&Lack]) -> String {
    lacks.iter().map(|lack| lack.component).join(", ")
}

/// The newest glibc that the process's libraries need, and the last one that needs it. The interpreter counts too, unless
/// it's the system's.
fn newest_glibc(objects: &[Object]) -> Option<(Version, GlibcFile)> {
    let has_systems_python = objects.first()?.found.as_ref().is_some_and(|python| is_system_file(&python.path));
    let own = objects.iter().skip(usize::from(has_systems_python));
    let needs = own.filter_map(|object| Some((loaded::glibc_needed(object.found.iter())?, object)));
    let (glibc, object) = needs.max_by(|(one, _), (other, _)| one.cmp(other))?;
    let mut chain = std::iter::successors(Some(object), |object| objects.get(object.parent?));
    let is_pythons = !chain.any(|object| object.by_dlopen);
    Some((glibc, GlibcFile { name: file_name(&object.name).to_owned(), is_pythons }))
}

impl<'a> Surroundings<'a> {
    fn subject_for(&self, build: &Build) -> Subject {
        let kind = build.cuda().map(|cuda| format!(" (CUDA {cuda})")).unwrap_or_default();
        let pick =
            format!("`cudapin pick {}`, with the same targets, names a build that runs on them all.", build.framework);
        // numba-cuda's version isn't numba's.
        let is_variant = build.package.name.starts_with(&format!("{}-", build.framework));
        let name = if is_variant { &build.package.name } else { &build.framework.name };
        Subject {
            name: format!("{name} {}{kind}", build.package.version),
            at: self.environment.root.display().to_string(),
            may_load_ptx: build.framework.loading.may_load_ptx,
            is_optional: build.is_incidental(),
            fix: if self.is_image {
                format!("Use an image with another build. {pick}")
            } else {
                format!("Install another build. {pick}")
            },
            ..Subject::default()
        }
    }

    pub fn check_cpu_build(&self, build: &Build, report: &mut Report) -> Subject {
        let subject = self.subject_for(build);
        let message = format!("{} is a build without CUDA.", subject.name);
        report.findings.push(Finding::warning("no-cuda", &subject.at, message, &subject.fix));
        Subject { blockers: vec!["it's a build without CUDA".to_owned()], is_optional: true, ..subject }
    }

    /// `cuda` is the build's own CUDA, or else the environment's.
    pub fn check_framework(&self, build: &Build, cuda: Option<&Version>, report: &mut Report) -> (Subject, Import<'a>) {
        let import = self.import(build, cuda);
        let Import { resolved, .. } = &import;
        let (glibc, glibc_file) = newest_glibc(&resolved.loader.objects).unzip();
        let mut subject = Subject {
            cuda: cuda.cloned(),
            gpu_code: self.gpu_code_of(build),
            libraries: loaded::identified(resolved),
            glibc,
            glibc_file,
            arch: resolved.loader.loaded().next().and_then(|interpreter| interpreter.needs.arch),
            ..self.subject_for(build)
        };
        report.details.push(format!("\n{}", subject.name));
        report.details.extend(loaded::tree(resolved));
        if !subject.gpu_code.is_empty() {
            report.details.push(format!("GPU code: {}", subject.gpu_code));
        }
        report.libraries.extend(loaded::locations(resolved));

        let mut findings = self.check_loaded(&import, &mut subject);
        findings.extend(self.check_lacks(&import, &mut subject));
        findings.extend(self.check_versions(build, &import, &mut subject));
        let weigh = |finding: Finding| if subject.is_optional { finding.into_warning() } else { finding };
        report.findings.extend(findings.into_iter().map(weigh));
        (subject, import)
    }

    fn gpu_code_of(&self, build: &Build) -> GpuCode {
        if let Some(builds) = self.environment.gpu_code(build.framework) {
            return GpuCode { builds, ..GpuCode::default() };
        }
        let file = build.framework.loading.gpu_code_in.as_ref().and_then(|path| self.environment.site_file(path));
        file.and_then(|file| self.system.files().open(&file).ok()).map(GpuCode::read).unwrap_or_default()
    }

    fn check_loaded(&self, Import { resolved, .. }: &Import<'_>, subject: &mut Subject) -> Vec<Finding> {
        let fix = format!(
            "Remove the other CUDA from {LD_LIBRARY_PATH}, or install the versions that the framework asks for."
        );
        let mut findings = loaded::check_symbols(resolved, &fix);
        if !findings.is_empty() {
            subject.blockers.push("a CUDA library is too old for it".to_owned());
        }
        let files = self.system.files();
        let is_stub = |library: &&CudaLibrary| files.real_path(&library.path).parent().is_some_and(is_stubs_folder);
        if let Some(stub) = subject.libraries.iter().find(is_stub) {
            let message = format!("{} loads a link stub of {}, which does nothing.", subject.name, stub.component);
            let fix = "Remove the stubs folder from the library path.";
            findings.push(Finding::error("library-stub", stub.path.display(), message, fix));
            subject.blockers.push(format!("its {} is a link stub", stub.component));
        }
        let clashes = clashes::check(self, &subject.libraries);
        let mut mixes = fit::check_mixed_releases(self.inputs, &subject.libraries);
        // pip often combines libraries of neighbouring releases, and they work.
        mixes.retain(Finding::is_error);
        if !mixes.is_empty() || clashes.iter().any(Finding::is_error) {
            subject.doubts.push("it loads libraries that don't belong together".to_owned());
        }
        // A clash is the cause of a mix, and has the better fix.
        let is_mixed = !mixes.is_empty();
        findings.extend(if clashes.is_empty() { mixes } else { Vec::new() });
        findings.extend(clashes.into_iter().map(|clash| if is_mixed { clash.error_if(true) } else { clash }));
        findings
    }

    /// Whether `cudapin run` would supply it.
    fn prefix_has(&self, lack: &Lack) -> bool {
        if self.is_image {
            return false;
        }
        if major_of(&lack.name).is_some() {
            return self.inputs.prefix_has(&lack.name);
        }
        self.inputs.installed.is_some_and(|installed| installed.manifest.package_set.has(lack.component))
    }

    fn check_lacks(&self, import: &Import<'_>, subject: &mut Subject) -> Vec<Finding> {
        let (in_wheels, others): (Vec<&Lack>, Vec<_>) =
            import.lacks.iter().partition(|lack| self.wheel_named(&lack.name).is_some());
        let (in_prefix, absent): (Vec<&Lack>, Vec<_>) = others.into_iter().partition(|lack| self.prefix_has(lack));
        let (name, at) = (&subject.name, &subject.at);
        let run = self.inputs.process.advise("run");
        let mut findings = Vec::new();
        if !in_wheels.is_empty() {
            let wheels = in_wheels.iter().filter_map(|lack| self.wheel_named(&lack.name)).collect_vec();
            let folders = wheels.iter().filter_map(|wheel| wheel.parent()).unique().map(|it| it.display()).join(":");
            let message = format!("{name} doesn't look in the wheels that have {}.", describe(&in_wheels));
            let fix = format!("Import torch first, or put {folders} on {LD_LIBRARY_PATH}.");
            findings.push(Finding::warning("wheel-off-path", at, message, fix));
            subject.conditions.push("if the wheels' libraries are loaded first".to_owned());
            subject.libraries.extend(wheels.iter().filter_map(|it| CudaLibrary::identify_in(self.system.files(), it)));
        }
        if !in_prefix.is_empty() {
            let message = format!("{name} needs {}, which only the prefix has.", describe(&in_prefix));
            findings.push(Finding::warning("library-missing", at, message, format!("Start Python with `{run}`.")));
            subject.conditions.push(format!("only under `{run}`"));
            let files = in_prefix.iter().filter_map(|lack| self.inputs.library_in_prefix(&lack.name));
            subject.libraries.extend(files.filter_map(|file| CudaLibrary::identify(&file)));
        }
        if let Some(first) = absent.first() {
            let required = absent.iter().copied().filter(|lack| lack.is_required).collect_vec();
            let effect = if required.is_empty() { ", so some of its features fail" } else { "" };
            let message = format!("{name} lacks {}{effect}.", describe(&absent));
            let fix = self.advise_install(&first.name);
            findings.push(Finding::error("library-missing", at, message, fix).error_if(!required.is_empty()));
            subject.blockers.extend((!required.is_empty()).then(|| format!("it lacks {}", components(&required))));
        }
        findings
    }

    fn check_versions(&self, build: &Build, import: &Import<'_>, subject: &mut Subject) -> Vec<Finding> {
        let loading = &build.framework.loading;
        let mut findings = Vec::new();
        // A name may have only the major version, and CUPTI's has a year in place of its package's version.
        let is_comparable = |version: &Version| version.parts().len() > 2 && version.major() < 2000;
        let known = subject.libraries.iter().filter(|library| is_comparable(&library.version));
        for CudaLibrary { component, version, path } in known.unique_by(|library| library.component) {
            let is_essential = !loading.optional.contains(component) && *component != Component::NVJITLINK;
            let Some(range) = import.needs.get(component).filter(|range| !range.contains(version)) else { continue };
            let reason = format!("it asks for {component}{range}, and gets {version}");
            let is_refused = is_essential && loading.checks_versions;
            let message = format!("{} asks for {component}{range}, and would load {version}.", subject.name);
            let fix = if path.starts_with(&self.environment.root) {
                format!("Install {component}{range} in the environment, with the tool that made it.")
            } else {
                self.advise_install(&path.file_name().unwrap_or_default().to_string_lossy())
            };
            findings.push(Finding::error("library-wrong-version", path.display(), message, fix).error_if(is_refused));
            if is_refused {
                subject.blockers.push(reason);
            }
        }
        findings
    }

    pub fn advise_install(&self, library: &str) -> String {
        if self.is_image {
            return "Use an image that has it, or pack the environment with `cudapin image --pack ENV -o FILE`, which adds what it lacks.".to_owned();
        }
        let (install, run) =
            (self.inputs.advice.add_program(&self.environment.root, library), self.inputs.process.advise("run"));
        match self.inputs.toolkit {
            Some(_) => format!("{install}, and use that prefix in place of the toolkit."),
            None => format!("{install}, and start Python with `{run}`."),
        }
    }
}
