//! The variables that build tools read: cudarc's and candle's build scripts, CMake, nvcc, the linker and pkg-config.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use itertools::Itertools;

use super::{ROOT_VARIABLES, SearchPath, ShellEnvironment, earlier, python, quote_if_needed};
use crate::catalog::HARDWARE;
use crate::host::compiler::{self, GccChoice};
use crate::model::{Arch, Capability, Component, CudaVersion, Gpu, PackageSet};
use crate::prefix::SONAME_STUBS;
use crate::process::Process;
use crate::resolve;

/// From this release on nvcc is known to read NVCC_CCBIN itself.
const FIRST_WITH_NVCC_CCBIN: CudaVersion = CudaVersion { major: 13, minor: 0 };

pub(super) const LINKER_FLAGS: &str = "LDFLAGS";
const NVCC_FLAGS: &str = "NVCC_PREPEND_FLAGS";
/// The variables that an environment appends a flag to.
pub(super) const FLAG_VARIABLES: [&str; 2] = [LINKER_FLAGS, NVCC_FLAGS];

/// The variables that this file sets, besides those that the manifest names.
pub(super) fn computed_variables() -> impl Iterator<Item = &'static str> {
    let linkers = Arch::ALL.iter().copied().map(cargo_linker_variable);
    ["CUDARC_CUDA_VERSION", "CUDA_COMPUTE_CAP", "CUDAARCHS"].into_iter().chain(linkers)
}

pub(super) fn cargo_linker_variable(arch: Arch) -> &'static str {
    match arch {
        Arch::X86_64 => "CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_LINKER",
        Arch::Aarch64 => "CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER",
    }
}

/// A lock may tolerate a display card that its release has dropped, and nvcc would refuse to compile for that.
pub(super) fn supported_gpus(cuda: CudaVersion, gpus: &[Capability]) -> Vec<Capability> {
    let is_supported = |capability: &Capability| {
        resolve::gpu_obstacle(cuda, &Gpu { name: None, capability: Some(*capability) }).is_none()
    };
    gpus.iter().copied().filter(is_supported).collect()
}

/// Whether a program is the compiler, such as `clang++-19`, and not a tool such as `clang-format` or `clangd`.
pub(super) fn is_clang(program: &OsStr) -> bool {
    let name = Path::new(program).file_name().unwrap_or_default().to_string_lossy();
    name.strip_prefix("clang").is_some_and(|rest| !rest.trim_start_matches(['+', '-']).starts_with(char::is_alphabetic))
}

/// A warning if `root` has a character that breaks build tools. cudapin can quote any path, but they don't.
pub fn build_path_warning(root: &Path, package_set: &PackageSet) -> Option<String> {
    let path = root.to_string_lossy();
    let warning = |character: char, effect: &str| {
        format!("The prefix's path contains `{character}`, so {effect}. For builds, install with another --prefix.")
    };
    if package_set.has(Component::NVCC)
        && let Some(character) = path.chars().find(|c| "$`\"\\".contains(*c))
    {
        return Some(warning(character, "nvcc can't compile from it"));
    }
    if package_set.has_build_tools()
        && let Some(character) = path.chars().find(|c| c.is_whitespace() || "$`\"\\'".contains(*c))
    {
        return Some(warning(character, "Makefiles, pkg-config and modulefiles may misquote it"));
    }
    None
}

impl ShellEnvironment {
    /// Sets the variables and search paths that the manifest gives for a component.
    fn add_component(&mut self, component: Component) {
        let root = self.root.clone();
        let definition = component.definition();
        let in_root = |path: &String| if path == "." { root.clone() } else { root.join(path) };
        for (name, path) in &definition.variables {
            self.set(name, in_root(path));
        }
        for (name, folders) in &definition.search_paths {
            let folders = folders.iter().map(in_root);
            match self.paths.iter_mut().find(|path| path.name == name) {
                Some(path) => {
                    path.first.extend(folders);
                    path.first = path.first.drain(..).unique().collect();
                }
                None => self.paths.push(SearchPath {
                    name,
                    first: folders.collect(),
                    last: Vec::new(),
                    replaces: Some(root.clone()),
                }),
            }
        }
    }

    pub(super) fn add_release_variables(&mut self, cuda: CudaVersion, gpus: &[Capability]) {
        if let Some(CudaVersion { major, minor }) = HARDWARE.cudarc_version(cuda) {
            self.set("CUDARC_CUDA_VERSION", format!("{major}0{minor}0"));
        }
        let gpus = supported_gpus(cuda, gpus);
        if let Some(lowest) = gpus.first() {
            // candle accepts only one capability. PTX for the lowest also runs on the newer GPUs.
            self.set("CUDA_COMPUTE_CAP", lowest.number().to_string());
            self.set("CUDAARCHS", gpus.iter().map(|gpu| gpu.number()).join(";"));
        }
    }

    pub(super) fn add_build_variables(&mut self, package_set: &PackageSet, gpus: &[Capability]) {
        let root = self.root.clone();
        self.add_release_variables(package_set.cuda.series, gpus);
        // `headers` may share its archive with another component, and then isn't among the packages.
        let headers = package_set.has_headers().then_some(Component::HEADERS);
        for component in headers.into_iter().chain(package_set.components()).unique() {
            self.add_component(component);
        }
        if package_set.has_headers() {
            // On a machine with no driver, `-rpath-link` lets a program link to a library that depends on libcuda.
            // Unlike `-rpath`, it isn't recorded in the program.
            let stubs = root.join(SONAME_STUBS).display().to_string();
            // `-Wl` splits at commas.
            let option = if stubs.contains(',') { "-Xlinker -rpath-link=" } else { "-Wl,-rpath-link," };
            self.flags.push((LINKER_FLAGS, format!("{option}{}", quote_if_needed(&stubs))));
        }
        if package_set.has(Component::GCC) {
            self.set(
                cargo_linker_variable(package_set.arch()),
                root.join(&Component::GCC.definition().variables["CC"]),
            );
        }
    }

    /// Chooses nvcc's host compiler from this machine, unless the prefix has its own GCC, and sets the variables that
    /// select it. Returns the compiler, or why there is none.
    pub fn choose_compiler(&mut self, process: &Process, cuda: CudaVersion) -> Result<PathBuf, String> {
        let process = &earlier::undone(process);
        // CMake can compile CUDA with clang, which then takes the prefix's headers and ptxas.
        if let Some(users) = process.raw("CUDACXX").filter(|value| is_clang(value)) {
            self.set("CUDACXX", users);
        }
        if let Some(own) = self.value("CUDAHOSTCXX") {
            return Ok(own.into());
        }
        if let Some(other) = compiler::non_gcc_choice(process) {
            self.set_host_compiler(&other);
            return Ok(other);
        }
        let GccChoice { gcc, default, .. } = compiler::choose(process, &self.root, cuda)?;
        self.set_host_compiler(&gcc.path);
        let path = gcc.path.to_string_lossy();
        // nvcc splits this variable at spaces, and doesn't support quotes.
        if cuda < FIRST_WITH_NVCC_CCBIN && default.as_ref() != Some(&gcc) && !path.contains(' ') {
            self.flags.push((NVCC_FLAGS, format!("-ccbin={path}")));
        }
        // Code from a newer GCC needs that GCC's libstdc++, so it must do the linking too.
        let is_newer_than_default = default.is_none_or(|default| default.version < gcc.version);
        if is_newer_than_default && let Some(cc) = gcc.c_compiler() {
            self.set("CC", &cc);
            self.set("CXX", &gcc.path);
            self.set(cargo_linker_variable(Arch::HOST), &cc);
        }
        Ok(gcc.path)
    }

    /// The build variables that the user has set and this environment overrides, each as `NAME (was OLD) with NEW`.
    pub fn overridden(&self, process: &Process) -> Vec<String> {
        let process = &earlier::undone(process);
        let users_often_set = ["CUDAARCHS", "CUDA_COMPUTE_CAP", "CUDAHOSTCXX", "CC", "CXX"];
        // Only a variable that the user has set is looked up, so that most starts don't read the frameworks' manifest.
        let is_often_set = |name: &str| {
            users_often_set.contains(&name)
                || (!ROOT_VARIABLES.contains(&name) && python::value_variables().any(|other| other == name))
        };
        let values = self.values.iter().filter(|(name, _)| process.raw(name).is_some() && is_often_set(name));
        let overridden = values.filter_map(|(name, new)| {
            let old = process.raw(name)?;
            // `CC=gcc` and the full path of that gcc are the same compiler.
            let is_same = old == new || process.which(old).is_some_and(|program| program == *new);
            (!is_same).then(|| format!("{name} (was {}) with {}", old.display(), new.display()))
        });
        overridden.collect()
    }

    fn set_host_compiler(&mut self, cxx: &Path) {
        self.set("CUDAHOSTCXX", cxx);
        self.set("NVCC_CCBIN", cxx);
    }
}
