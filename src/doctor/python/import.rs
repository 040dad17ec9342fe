//! What importing and using a framework would load, by the `loading` key of `manifests/frameworks.yaml`. Nothing is run.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use itertools::Itertools;

use super::Surroundings;
use crate::catalog::SearchStep;
use crate::elf::Needs;
use crate::elf::loader::Loader;
use crate::inspect::{Resolved, file_name};
use crate::model::{Component, Kind, Version, VersionRange, is_name_of, major_of, split_library};
use crate::python::{Build, EnvironmentKind};
use crate::toolkit::CudaLibrary;

/// Where frameworks look last for a toolkit.
const USUAL_ROOT: &str = "/usr/local/cuda";

pub struct Import<'a> {
    /// Starts at the interpreter.
    pub resolved: Resolved<'a>,
    /// The versions that it accepts of each component that it needs.
    pub needs: BTreeMap<Component, VersionRange>,
    pub lacks: Vec<Lack>,
}

/// Something that the framework looks for and doesn't find.
pub struct Lack {
    pub component: Component,
    /// A file's name.
    pub name: String,
    /// Without it the framework can't use a GPU, and doesn't just lose a feature.
    pub is_required: bool,
}

struct Importer<'a, 'b> {
    around: &'b Surroundings<'a>,
    build: &'b Build,
    /// The CUDA major or series that the build is for.
    cuda: Option<&'b Version>,
    loader: Loader<'a>,
    /// The index of the module that opens libraries by name.
    opener: usize,
}

impl<'a> Surroundings<'a> {
    /// A process of the environment's interpreter, whose RPATH applies to every module. `module` gives the architecture,
    /// because a venv for other machines may point to this one's Python, or to none.
    pub fn start_interpreter(&self, module: Option<&Path>) -> Loader<'a> {
        let path = self.environment.interpreter().unwrap_or_else(|| self.environment.root.join("bin/python"));
        let interpreter = self.system.needs(&path);
        let arch = module.and_then(|module| self.system.needs(module)?.arch);
        let arch = arch.or_else(|| interpreter.as_ref()?.arch).or(Some(self.default_arch));
        let needs = interpreter.filter(|needs| needs.arch == arch).unwrap_or(Needs { arch, ..Needs::default() });
        Loader::start_with(self.system, self.system.files().real_path(&path), needs, &self.system.preload())
    }

    pub fn site_glob(&self, pattern: &str) -> Vec<PathBuf> {
        let files = self.system.files();
        let mut matches = self.environment.site_packages.iter().map(|site| files.glob(site, pattern));
        matches.find(|paths| !paths.is_empty()).unwrap_or_default()
    }

    pub fn import(&self, build: &Build, cuda: Option<&Version>) -> Import<'a> {
        let loading = &build.framework.loading;
        let modules = loading.modules.iter().flat_map(|pattern| self.site_glob(pattern)).collect_vec();
        let loader = self.start_interpreter(modules.first().map(PathBuf::as_path));
        let mut importer = Importer { around: self, build, cuda, loader, opener: 0 };
        let needs = self.environment.framework_facts(build).needs(cuda);
        if loading.search.first() == Some(&SearchStep::Wheels) {
            importer.preload_wheels(&needs);
        }
        for module in &modules {
            let index = importer.loader.open(&module.to_string_lossy(), 0);
            if importer.loader.objects[index].found.is_some() {
                importer.opener = index;
            }
        }
        let mut lacks = Vec::new();
        if !loading.links_all || importer.opener == 0 {
            lacks.extend(needs.iter().filter_map(|(component, range)| importer.open_component(*component, range)));
        }
        importer.open_sub_libraries();
        lacks.extend(importer.find_linked());
        lacks.extend(needs.keys().filter_map(|component| importer.find_file(*component)));
        let lacks =
            lacks.into_iter().sorted_by_key(|lack| !lack.is_required).unique_by(|lack| lack.component).collect();
        Import { resolved: Resolved { loader: importer.loader, scans: Vec::new() }, needs, lacks }
    }
}

impl Importer<'_, '_> {
    fn preload_wheels(&mut self, needs: &BTreeMap<Component, VersionRange>) {
        for (component, range) in needs {
            let names = self.names_of(*component, range);
            if let Some(wheel) = names.iter().find_map(|name| self.around.wheel_named(name)) {
                self.loader.open(&wheel.to_string_lossy(), 0);
            }
        }
    }

    /// The sonames that a build for this CUDA may ask for, the likeliest first.
    fn names_of(&self, component: Component, range: &VersionRange) -> Vec<String> {
        let Some(library) = component.main_library() else { return Vec::new() };
        let packages = self
            .around
            .inputs
            .catalog
            .releases()
            .iter()
            .filter(|release| self.cuda.is_none_or(|cuda| cuda.major() == release.cuda.series.major));
        let of_releases = packages.flat_map(|release| &release.packages);
        let majors: BTreeSet<u32> = if component.kind() == Kind::AddOn {
            let all = self.around.inputs.catalog.packages().filter(|package| package.component == component);
            all.map(|package| &package.version).filter(|version| range.contains(version)).map(Version::major).collect()
        } else {
            of_releases.filter(|package| package.component == component).map(|it| it.version.major()).collect()
        };
        let accepts = |name: &&String| {
            let is_any = majors.is_empty() || component.definition().own_soname;
            is_name_of(library, name) && major_of(name).is_some_and(|major| is_any || majors.contains(&major))
        };
        // Some of CUDA 11's sonames have a minor version, so the names that exist come first.
        let existing = self.around.library_names.iter().filter(accepts).sorted_by_key(|name| name.len()).cloned();
        existing.chain(majors.iter().rev().map(|major| format!("{library}.so.{major}"))).unique().collect()
    }

    fn is_loaded(&self, name: &str) -> bool {
        let is_it = |object: &crate::elf::loader::Object| {
            let has_name = |soname: Option<&str>| soname == Some(name) || file_name(&object.name) == name;
            object.found.as_ref().is_some_and(|found| has_name(found.needs.soname.as_deref()))
        };
        self.loader.objects.iter().any(is_it)
    }

    fn open_component(&mut self, component: Component, range: &VersionRange) -> Option<Lack> {
        let names = self.names_of(component, range);
        let library = component.main_library()?;
        let name = names.first().cloned().unwrap_or_else(|| format!("{library}.so"));
        // A wheel that bundles a library gives it a hash, as in `libcudart-9335f6a2.so.12`.
        let bundled = format!("{library}-");
        let is_bundled =
            self.loader.loaded().any(|found| file_name(&found.path.to_string_lossy()).starts_with(&bundled));
        let is_found = is_bundled || names.iter().any(|name| self.is_loaded(name)) || self.search(&names);
        let is_required = !self.build.framework.loading.optional.contains(&component);
        (!is_found).then_some(Lack { component, name, is_required })
    }

    /// Opens the first of the names that the framework's search finds.
    fn search(&mut self, names: &[String]) -> bool {
        let Surroundings { environment, system, .. } = self.around;
        let in_folders = |folders: Vec<PathBuf>, name: &str| {
            folders.into_iter().map(|folder| folder.join(name)).find(|path| system.files().is_file(path))
        };
        let found =
            self.build.framework.loading.search.iter().cartesian_product(names).find_map(|(step, name)| match step {
                SearchStep::Loader => self.loader.candidates(name, self.opener).next().map(|_| PathBuf::from(name)),
                SearchStep::Wheels => self.around.wheel_named(name).map(Path::to_owned),
                SearchStep::Conda if environment.kind != EnvironmentKind::Conda => None,
                SearchStep::Conda => in_folders(vec![environment.root.join("lib")], name),
                SearchStep::Roots => {
                    let roots = self.named_roots();
                    in_folders(roots.iter().flat_map(|root| [root.join("lib64"), root.join("lib")]).collect(), name)
                }
            });
        found.is_some_and(|file| {
            let index = self.loader.open(&file.to_string_lossy(), self.opener);
            self.loader.objects[index].found.is_some()
        })
    }

    /// cuDNN and NVRTC open their other libraries by name, so those follow `LD_LIBRARY_PATH` even when the first doesn't.
    fn open_sub_libraries(&mut self) {
        let files = self.around.system.files();
        for index in 0..self.loader.objects.len() {
            let Some(found) = &self.loader.objects[index].found else { continue };
            let Some(soname) = found.needs.soname.clone() else { continue };
            let is_main = |component: &Component| component.main_library().is_some_and(|it| is_name_of(it, &soname));
            let Some(component) = [Component::CUDNN, Component::NVRTC].into_iter().find(is_main) else { continue };
            let Some(CudaLibrary { version, .. }) = CudaLibrary::identify_in(files, &found.path) else { continue };
            // The builtins' soname has NVRTC's minor version.
            let parts = if component == Component::NVRTC { 2 } else { 1 };
            let suffix = version.parts().iter().take(parts).join(".");
            let real = files.real_path(&found.path);
            for name in files.names_in(real.parent().unwrap_or(&real)).iter().filter_map(|name| name.to_str()) {
                let has_suffix = split_library(name).is_some_and(|(_, version)| version == suffix);
                if has_suffix
                    && component.has_library(name)
                    && !is_name_of(split_library(&soname).map_or("", |it| it.0), name)
                {
                    self.loader.open(name, index);
                }
            }
        }
    }

    /// The CUDA libraries that loaded files are linked to, and that neither the loader nor the framework's search finds.
    fn find_linked(&mut self) -> Vec<Lack> {
        let mut lacks = Vec::new();
        // A search adds to the list, so this can't be an iterator.
        let mut index = 0;
        while let Some(object) = self.loader.objects.get(index) {
            index += 1;
            let name = file_name(&object.name).to_owned();
            let Some(component) = Component::of_library(&name).filter(|_| object.found.is_none()) else { continue };
            if self.is_loaded(&name) || self.search(std::slice::from_ref(&name)) {
                // It's found after all, so the tree shouldn't show the failed attempt.
                self.loader.objects[index - 1].parent = None;
            } else {
                lacks.push(Lack { component, name, is_required: true });
            }
        }
        lacks
    }

    /// The toolkits that the framework's variables name.
    fn named_roots(&self) -> Vec<PathBuf> {
        let (variables, process) = (&self.build.framework.variables, self.around.process);
        let from_flag = variables.root_flag.as_ref().and_then(|flag| {
            let words = shlex::split(&process.text(&flag.variable)?)?;
            words.iter().rev().find_map(|word| word.strip_prefix(&flag.option).map(PathBuf::from))
        });
        variables.roots.keys().filter_map(|name| process.path(name)).chain(from_flag).collect()
    }

    /// For a component that the framework finds below a toolkit's root: headers, libdevice or libnvvm.
    fn find_file(&mut self, component: Component) -> Option<Lack> {
        let (framework, files) = (self.build.framework, self.around.system.files());
        let patterns = framework.loading.files.get(&component)?;
        let mut roots = self.around.site_glob("nvidia/*");
        roots.push(self.around.environment.root.clone());
        roots.extend(self.named_roots().into_iter().chain([USUAL_ROOT.into()]));
        if framework.loading.search.contains(&SearchStep::Roots) {
            let libraries = self
                .loader
                .loaded()
                .filter(|found| Component::of_library(file_name(&found.path.to_string_lossy())).is_some());
            roots.extend(
                libraries.filter_map(|found| Some(files.real_path(&found.path).parent()?.parent()?.to_owned())),
            );
        }
        let mut places = roots.iter().cartesian_product(patterns);
        let Some(file) = places.find_map(|(root, pattern)| files.glob(root, pattern).into_iter().next()) else {
            let name = file_name(patterns.first()?).trim_end_matches('*').to_owned();
            return Some(Lack { component, name, is_required: !framework.loading.optional.contains(&component) });
        };
        let file = file.to_string_lossy();
        if Component::of_library(file_name(&file)).is_some() {
            self.loader.open(&file, self.opener);
        }
        None
    }
}
