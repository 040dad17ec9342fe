//! The files that cudapin generates for a prefix, because no archive has them in a form that fits the prefix's layout.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use serde::Serialize;

use super::launcher;
use crate::model::{Component, Kind, PackageSet, Source, is_name_of};
use crate::store::Entry;
use crate::{disk, elf};

/// Raise this when a change here would alter a file, so that the next install makes a new generation.
pub const REVISION: u32 = 1;
const STUB: &str = "lib/stubs/libcuda.so";
const NVML_STUB: &str = "lib/stubs/libnvidia-ml.so";
/// A folder with the stub under its soname, `libcuda.so.1`. The linker looks for that name when a library on its
/// command line depends on the driver. It can't go in `lib/stubs`, because CMake puts that folder on a program's rpath.
pub const SONAME_STUBS: &str = "lib/soname/stubs";

/// nvcc reads `nvcc.profile` from its own folder. NVIDIA defines the variable names.
const NVCC_PROFILE: &str = r#"TOP = $(_HERE_)/..
CICC_PATH = $(TOP)/nvvm/bin
NVVMIR_LIBRARY_DIR = $(TOP)/nvvm/libdevice
PATH += $(CICC_PATH):$(_HERE_):
INCLUDES += "-I$(TOP)/include" $(_SPACE_)
LIBRARIES =+ $(_SPACE_) "-L$(TOP)/lib/stubs" "-L$(TOP)/lib" -Xlinker "-rpath-link=$(TOP)/lib/soname/stubs"
"#;
const CCCL_INCLUDES: &str = "SYSTEM_INCLUDES += \"-isystem\" \"$(TOP)/include/cccl\" $(_SPACE_)\n";

const CURAND_PLACEHOLDER: &str = "\
// Written by cudapin. clang includes this header in every CUDA file, and needs nothing from it unless the file uses cuRAND.
// The `curand` component replaces it with NVIDIA's.
#if __has_include_next(<curand_mtgp32_kernel.h>)
#include_next <curand_mtgp32_kernel.h>
#endif
";

/// A file from an archive takes precedence over a generated one at the same path.
#[derive(Default)]
pub struct Generated {
    pub files: BTreeMap<String, Vec<u8>>,
    pub links: BTreeMap<String, String>,
}

impl Generated {
    pub fn new(package_set: &PackageSet, entries: &[Entry]) -> io::Result<Self> {
        let mut this = Self::default();
        this.symlink("lib64", "lib");
        this.file("version.json", version_json(package_set));
        let has_cccl_folder = paths(entries).any(|path| path.starts_with("include/cccl/"));
        if package_set.has_headers() {
            if !paths(entries).any(|path| path == STUB) {
                this.file(STUB, elf::driver_stub(package_set.arch(), &header_text(entries, is_driver_header)?));
            }
            this.symlink(&format!("{SONAME_STUBS}/libcuda.so.1"), "../../stubs/libcuda.so");
            this.add_pkg_config(package_set, entries, has_cccl_folder);
        }
        if package_set.has(Component::NVML) {
            if !paths(entries).any(|path| path == NVML_STUB) {
                let header = header_text(entries, |path| path == "include/nvml.h")?;
                this.file(NVML_STUB, elf::nvml_stub(package_set.arch(), &header));
            }
            this.symlink(&format!("{SONAME_STUBS}/libnvidia-ml.so.1"), "../../stubs/libnvidia-ml.so");
        }
        this.add_linker_scripts(package_set);
        this.add_components_links(package_set, entries);
        if package_set.has(Component::NVCC) {
            this.file("bin/nvcc.profile", [NVCC_PROFILE, if has_cccl_folder { CCCL_INCLUDES } else { "" }].concat());
        }
        if package_set.has_nvcc_launcher() {
            this.file(launcher::NVCC, launcher::SCRIPT);
            this.file("include/curand_mtgp32_kernel.h", CURAND_PLACEHOLDER);
        }
        if package_set.has(Component::GCC) {
            this.add_compiler_symlinks(package_set, entries);
        }
        Ok(this)
    }

    fn file(&mut self, path: &str, contents: impl Into<Vec<u8>>) {
        self.files.insert(path.to_owned(), contents.into());
    }

    fn symlink(&mut self, path: &str, target: &str) {
        self.links.insert(path.to_owned(), target.to_owned());
    }

    /// NVIDIA's wheels have `libcublas.so.12` and no `libcublas.so`, so `-lcublas` wouldn't find them. A linker script of
    /// that name sends the linker to the soname on `LIBRARY_PATH`, and so doesn't depend on where the environment is.
    fn add_linker_scripts(&mut self, package_set: &PackageSet) {
        for soname in &package_set.supplied_sonames {
            if let Some((library, _)) = soname.split_once(".so") {
                let script = format!("/* Written by cudapin. The Python environment has it. */\nINPUT(-l:{soname})\n");
                self.file(&format!("lib/stubs/{library}.so"), script);
            }
        }
    }

    /// The `links` of the manifest.
    fn add_components_links(&mut self, package_set: &PackageSet, entries: &[Entry]) {
        for package in &package_set.packages {
            for component in package.components() {
                for (link, target) in &component.definition().links {
                    let target = PathBuf::from(package.fill_platform(component, target));
                    if paths(entries).any(|path| Path::new(path).starts_with(&target)) {
                        let folder = Path::new(link).parent().unwrap_or(Path::new(""));
                        self.symlink(link, &disk::relative(folder, &target).to_string_lossy());
                    }
                }
            }
        }
    }

    fn add_compiler_symlinks(&mut self, package_set: &PackageSet, entries: &[Entry]) {
        let triple = format!("{}-conda-linux-gnu", package_set.arch());
        let tools = [("gcc", "gcc"), ("cc", "gcc"), ("g++", "g++"), ("c++", "g++"), ("ar", "ar"), ("ranlib", "ranlib")];
        for (name, tool) in tools {
            self.symlink(&format!("gcc/bin/{name}"), &format!("{triple}-{tool}"));
        }
        self.symlink(&format!("gcc/{triple}/lib/libgomp.so"), "../../../lib/libgomp.so");
        // This toolchain's linker looks for a CUDA library's own dependencies only in the sysroot.
        for soname in ["libstdc++.so.6", "libgcc_s.so.1"] {
            let has_soname = |path: &&str| path.rsplit('/').next().is_some_and(|name| name.starts_with(soname));
            if let Some(path) = paths(entries).find(has_soname) {
                self.symlink(&format!("gcc/{triple}/sysroot/lib64/{soname}"), &format!("../../../../{path}"));
            }
        }
    }

    /// NVIDIA names its `.pc` files like `cublas-12.4.pc`, so each of ours also gets a symlink with such a name.
    fn add_pkg_config(&mut self, package_set: &PackageSet, entries: &[Entry], has_cccl_folder: bool) {
        // Of a library that was renamed, only one name is there.
        let is_installed = |(_, library): &(&str, &str)| {
            paths(entries)
                .filter_map(|path| path.strip_prefix("lib/"))
                .any(|file| is_name_of(&format!("lib{library}"), file))
        };
        let libraries = package_set.packages.iter().flat_map(|package| {
            let module = |(name, library)| (name, package.version.to_string(), format!("-L${{libdir}} -l{library}"));
            package.components().flat_map(pkg_config_modules).filter(is_installed).map(module)
        });
        let driver = ("cuda", package_set.cuda.to_string(), "-L${libdir}/stubs -lcuda".to_owned());
        let cccl = if has_cccl_folder { " -I${includedir}/cccl" } else { "" };
        for (name, version, flags) in libraries.chain([driver]) {
            let text = format!(
                "prefix=${{pcfiledir}}/../..\nlibdir=${{prefix}}/lib\nincludedir=${{prefix}}/include\n\n\
                 Name: {name}\nDescription: {name} of CUDA {}\nVersion: {version}\nLibs: {flags}\nCflags: -I${{includedir}}{cccl}\n",
                package_set.cuda
            );
            self.file(&format!("lib/pkgconfig/{name}.pc"), text);
            self.symlink(&format!("lib/pkgconfig/{name}-{}.pc", package_set.cuda.series), &format!("{name}.pc"));
        }
    }
}

/// The name of each of a component's `.pc` files, with the library that it links.
fn pkg_config_modules(component: Component) -> Vec<(&'static str, &'static str)> {
    match &component.definition().pkg_config[..] {
        [] => Vec::from_iter(
            component.main_library().map(|library| (component.name(), library.trim_start_matches("lib"))),
        ),
        listed => listed.iter().map(|library| (library.as_str(), library.as_str())).collect(),
    }
}

fn paths(entries: &[Entry]) -> impl Iterator<Item = &str> {
    entries.iter().flat_map(|entry| entry.contents.files.keys()).map(String::as_str)
}

/// `cuda.h`, and its companions such as `cudaGL.h`.
fn is_driver_header(path: &str) -> bool {
    path.strip_prefix("include/cuda").is_some_and(|rest| rest.starts_with(|c: char| c == '.' || c.is_ascii_uppercase()))
}

fn header_text(entries: &[Entry], is_wanted: fn(&str) -> bool) -> io::Result<String> {
    let mut text = String::new();
    for entry in entries {
        for path in entry.contents.files.keys().filter(|path| is_wanted(path)) {
            text += &String::from_utf8_lossy(&fs_err::read(entry.path_of(path))?);
        }
    }
    Ok(text)
}

#[derive(Serialize)]
struct VersionEntry {
    name: &'static str,
    version: String,
}

/// The keys are NVIDIA's, because CMake and others read this file.
fn version_json(package_set: &PackageSet) -> String {
    let sdk = VersionEntry { name: "CUDA SDK", version: package_set.cuda.to_string() };
    let mut versions = BTreeMap::from([("cuda", sdk)]);
    let listed =
        package_set.packages.iter().filter(|package| matches!(package.component.kind(), Kind::Release | Kind::AddOn));
    for package in listed {
        let key =
            package.component.archive_names(Source::Nvidia).first().map_or(package.component.name(), |key| &key.name);
        versions
            .entry(key)
            .or_insert(VersionEntry { name: package.component.name(), version: package.version.to_string() });
    }
    serde_json::to_string_pretty(&versions).expect("plain data") + "\n"
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;

    use super::*;
    use crate::catalog::Catalog;
    use crate::model::{Arch, format_1};

    #[test]
    fn version_json_has_the_keys_that_0_1_0_wrote() {
        let catalog = Catalog::built_in();
        let release = catalog.releases().iter().find(|release| release.cuda.to_string() == "13.0.2").unwrap();
        let packages = release.packages.iter().filter(|package| {
            package.arch == Arch::X86_64
                && package.source == Source::Wheels
                && format_1::knows_component(package.component)
        });
        let json = version_json(&PackageSet::new(release.cuda, packages));
        let versions: BTreeMap<String, serde_json::Value> = serde_json::from_str(&json).unwrap();
        assert_eq!(
            versions.keys().join(" "),
            "cuda cuda_cccl cuda_cudart cuda_nvcc cuda_nvrtc cuda_profiler_api \
             libcublas libcufft libcurand libcusolver libcusparse libnvjitlink libnvvm"
        );
    }
}
