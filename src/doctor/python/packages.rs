//! The packages of an environment that aren't frameworks, and are linked to CUDA or hold GPU code, as flash-attn does.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use itertools::Itertools;

use super::Surroundings;
use super::import::Import;
use crate::catalog::is_nvidia_name;
use crate::doctor::verdict::Subject;
use crate::doctor::{Finding, Report};
use crate::elf::{GpuCode, Needs};
use crate::inspect;
use crate::model::Component;
use crate::python::Build;
use crate::toolkit::CudaLibrary;

struct Module {
    path: PathBuf,
    needs: Needs,
    gpu_code: GpuCode,
}

impl Module {
    fn cuda_names(&self) -> impl Iterator<Item = &String> {
        self.needs.libraries.iter().filter(|name| Component::of_library(name).is_some())
    }
}

impl Surroundings<'_> {
    /// The names in site-packages that belong to the frameworks.
    fn folders_of(&self, builds: &[Build]) -> BTreeSet<OsString> {
        let is_of_framework = |name: &str| {
            builds.iter().map(|build| build.framework).any(|framework| {
                let mut plug_ins = framework.needs.requirements_from.iter();
                framework.has_package(name) || plug_ins.any(|pattern| crate::util::text::matches(pattern, name))
            })
        };
        let packages = self.environment.packages.iter().filter(|package| is_of_framework(&package.name));
        let modules =
            builds.iter().flat_map(|build| &build.framework.loading.modules).flat_map(|it| self.site_glob(it));
        let top_name = |file: PathBuf| {
            let relative = self.environment.site_packages.iter().find_map(|site| file.strip_prefix(site).ok())?;
            Some(relative.iter().next()?.to_owned())
        };
        packages.flat_map(|package| package.files()).chain(modules).filter_map(top_name).collect()
    }

    fn read_module(&self, path: PathBuf) -> Option<Module> {
        let name = path.file_name()?.to_str()?;
        if !name.contains(".so") || is_nvidia_name(name) {
            return None;
        }
        let needs = self.system.needs(&path)?;
        let module = Module { gpu_code: GpuCode::read(self.system.files().open(&path).ok()?), needs, path };
        (!module.gpu_code.is_empty() || module.cuda_names().next().is_some()).then_some(module)
    }

    /// `imports` are the frameworks, whose libraries such a package usually relies on being loaded.
    pub fn check_packages(&self, builds: &[Build], imports: &[Import<'_>], report: &mut Report) -> Vec<Subject> {
        let (files, skipped) = (self.system.files(), self.folders_of(builds));
        let mut packages = BTreeMap::new();
        for site in &self.environment.site_packages {
            for name in files.names_in(site).into_iter().filter(|name| name != "nvidia" && !skipped.contains(name)) {
                let top = site.join(&name);
                let paths = if files.is_dir(&top) { files.files_under(&top) } else { vec![top.clone()] };
                let modules = paths.into_iter().filter_map(|path| self.read_module(path)).collect_vec();
                if !modules.is_empty() {
                    packages.entry(name).or_insert((top, modules));
                }
            }
        }
        packages.into_values().map(|(top, modules)| self.check_package(&top, &modules, imports, report)).collect()
    }

    fn find_library(&self, module: &Module, name: &str, imports: &[Import<'_>]) -> Option<PathBuf> {
        let mut already_loaded = imports.iter().flat_map(|import| import.resolved.loader.loaded());
        if let Some(found) = already_loaded.find(|found| found.needs.soname.as_deref() == Some(name)) {
            return Some(found.path.clone());
        }
        let mut loader = self.start_interpreter(Some(&module.path));
        let index = loader.open(&module.path.to_string_lossy(), 0);
        let found = loader.candidates(name, index).next().map(|found| found.path);
        let in_prefix = || self.inputs.library_in_prefix(name).filter(|_| !self.is_image);
        found.or_else(|| self.wheel_named(name).map(Path::to_owned)).or_else(in_prefix)
    }

    /// A package may hold a module for each CUDA major, so only those that can load count.
    fn check_package(&self, top: &Path, modules: &[Module], imports: &[Import<'_>], report: &mut Report) -> Subject {
        let file_name = top.file_name().unwrap_or_default().to_string_lossy();
        let mut subject = Subject {
            name: file_name.split('.').next().unwrap_or_default().to_owned(),
            at: top.display().to_string(),
            is_optional: !imports.is_empty(),
            fix: format!(
                "If you need that package there, install another build of it, or build it from source under `{}`.",
                self.inputs.process.advise("run")
            ),
            ..Subject::default()
        };
        let mut missing = Vec::new();
        for module in modules {
            let find = |name| self.find_library(module, name, imports).ok_or(name);
            let libraries = match module.cuda_names().map(|name| find(name.as_str())).collect::<Result<Vec<_>, _>>() {
                Ok(libraries) => libraries,
                Err(name) => {
                    missing.push(name);
                    continue;
                }
            };
            subject
                .libraries
                .extend(libraries.iter().filter_map(|it| CudaLibrary::identify_in(self.system.files(), it)));
            subject.gpu_code.builds.extend(&module.gpu_code.builds);
            subject.gpu_code.ptx_needs = subject.gpu_code.ptx_needs.max(module.gpu_code.ptx_needs);
            subject.glibc = subject.glibc.max(module.needs.glibc.clone());
            subject.arch = module.needs.arch;
        }
        if let Some(name) = missing.first().filter(|_| missing.len() == modules.len()) {
            subject.blockers.push(format!("it lacks {}", inspect::file_name(name)));
            // Without a framework, the environment's files are checked one by one, which reports this.
            if subject.is_optional || self.is_image {
                let message = format!("{} lacks {name}.", subject.name);
                let finding = Finding::error("library-missing", &subject.at, message, self.advise_install(name));
                report.findings.push(finding.error_if(!subject.is_optional));
            }
        }
        subject
    }
}
