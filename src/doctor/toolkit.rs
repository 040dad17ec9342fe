//! Checks a toolkit that something else installed against the machines that it must run on. `run`, `env` and `rpath`
//! show the same findings as warnings.

use std::collections::BTreeSet;
use std::path::Path;

use itertools::Itertools;

use super::fit::{self, UnsupportedGpus};
use super::libraries::find_visible;
use super::{Finding, Inputs, Report};
use crate::activate::LD_LIBRARY_PATH;
use crate::catalog::HARDWARE;
use crate::host::{HostSystem, Probe, Reading};
use crate::model::{Capability, Component, ComponentSpec, CudaVersion, ReleaseVersion, Request, Target};
use crate::process::Process;
use crate::resolve::{DriverFit, driver_fit, gpu_obstacle};
use crate::toolkit::{CudaLibrary, KnownRelease, Sharing, Toolkit};

/// A toolkit, and what the project expects of it.
pub struct ToolkitCheck {
    pub toolkit: Toolkit,
    /// From `cudapin.yaml` or the lock. Empty if neither has any.
    pub targets: Vec<Reading>,
    /// `None` outside a project.
    pub request: Option<Request>,
    pub locked_release: Option<ReleaseVersion>,
    /// For hints about a pinned CUDA, which must name a prefix of the user's own.
    pub with_own_prefix: Process,
}

impl ToolkitCheck {
    fn install(&self) -> String {
        self.with_own_prefix.advise("install")
    }

    pub fn describe_unpinned(&self) -> String {
        let Toolkit { release, path, .. } = &self.toolkit;
        let unused = self.locked_release.map(|locked| format!(" The lock's CUDA {locked} isn't used."));
        format!(
            "CUDA {release} in {} isn't pinned: cudapin didn't install it, and can't tell if it changes.{}",
            path.display(),
            unused.unwrap_or_default()
        )
    }

    /// The GPUs of `machines` that this release can compile for, lowest first.
    pub fn gpus_to_build_for(&self, machines: &[Reading]) -> Vec<Capability> {
        let Some(series) = self.toolkit.release.series() else { return Vec::new() };
        let gpus = machines.iter().filter(|machine| self.has_arch_of(machine)).flat_map(|machine| &machine.gpus);
        let supported = gpus.filter(|gpu| gpu_obstacle(series, gpu).is_none());
        supported.filter_map(|gpu| gpu.capability).sorted().dedup().collect()
    }

    fn has_arch_of(&self, machine: &Reading) -> bool {
        machine.arch.zip(self.toolkit.arch).is_none_or(|(machine, toolkit)| machine == toolkit)
    }

    pub fn check_targets(&self) -> Vec<Finding> {
        let name = |target: &Reading| match &target.nodes[..] {
            [] => "a target".to_owned(),
            nodes => format!("the target {}", nodes.join(" and ")),
        };
        self.targets.iter().flat_map(|target| self.check_machine(target, &name(target))).unique().collect()
    }

    pub fn check_this_machine(&self, machine: &Reading) -> Vec<Finding> {
        // Only warnings without a GPU: a login node doesn't have to run what the GPU nodes run.
        let on_login_node = |finding: Finding| if machine.gpus.is_empty() { finding.into_warning() } else { finding };
        self.check_machine(machine, "this machine").into_iter().map(on_login_node).collect()
    }

    fn check_machine(&self, machine: &Reading, name: &str) -> Vec<Finding> {
        let toolkit = &self.toolkit;
        let release = toolkit.release;
        let unfit = |problem: String| {
            let message = format!("CUDA {release} doesn't fit {name}: it {problem}.");
            let fix = format!("Choose another toolkit, or run `{}` to get one that fits.", self.install());
            Finding::error("prefix-unfit", toolkit.path.display(), message, fix)
        };
        if let Some((own, other)) = toolkit.arch.zip(machine.arch).filter(|(own, other)| own != other) {
            return vec![unfit(format!("is for {own}, not {other}"))];
        }
        let mut findings = Vec::new();
        if let Some((needs, has)) =
            toolkit.glibc.as_ref().zip(machine.glibc.as_ref()).filter(|(needs, has)| needs > has)
        {
            findings.push(unfit(format!("needs glibc {needs}, not {has}")));
        }
        match driver_fit(release.oldest_series(), machine.driver.as_ref(), machine.cuda) {
            Ok(DriverFit::Native) => {}
            Ok(DriverFit::Minor) => {
                let driver = Target::describe_driver(machine.driver.as_ref(), machine.cuda);
                let loads_ptx = self.request.iter().flat_map(|request| &request.consumers).any(|it| it.ptx);
                let finding = unfit(format!("is newer than {driver}, so cubins run but PTX wouldn't load (error 222)"));
                findings.push(finding.error_if(loads_ptx));
            }
            Err(obstacle) => findings.push(unfit(obstacle.to_string())),
        }
        if let Some(UnsupportedGpus { reason, affects_all }) = fit::unsupported_gpus(release, &machine.gpus) {
            findings.push(unfit(reason).error_if(affects_all));
        }
        findings.extend(self.check_add_ons(machine).into_iter().map(|problem| unfit(problem).into_warning()));
        findings
    }

    /// Leaves out those whose files give only a major version, such as `libcudnn.so.9`.
    fn libraries_of_known_version(&self) -> impl Iterator<Item = &CudaLibrary> {
        self.toolkit.libraries.iter().filter(|library| library.version.parts().len() >= 3)
    }

    /// An add-on such as cuDNN can drop a GPU before its release does.
    fn check_add_ons(&self, machine: &Reading) -> Vec<String> {
        let pairs = self.libraries_of_known_version().cartesian_product(&machine.gpus);
        let unsupported = pairs.filter(|(library, gpu)| {
            gpu.capability.is_some_and(|gpu| !HARDWARE.version_supports(library.component, &library.version, gpu))
        });
        unsupported.map(|(it, gpu)| format!("has {} {}, with no code for {gpu}", it.component, it.version)).collect()
    }

    /// The problems that don't depend on a machine's driver or GPUs.
    pub fn check_contents(&self, process: &Process) -> Vec<Finding> {
        let checks = [self.check_known(), self.check_range(), self.check_components(), self.check_stub()];
        checks
            .into_iter()
            .flatten()
            .chain(self.check_add_on_versions())
            .chain(self.check_system_libraries(process))
            .collect()
    }

    fn unfit_warning(&self, message: String) -> Finding {
        let fix = format!("Choose another toolkit, or run `{}`.", self.install());
        Finding::warning("prefix-unfit", self.toolkit.path.display(), message, fix)
    }

    fn check_known(&self) -> Option<Finding> {
        let KnownRelease::Major(major) = self.toolkit.release else { return None };
        Some(self.unfit_warning(format!(
            "Nothing in the toolkit says which CUDA {major} it is, so it may be too new for a driver or too old for a GPU."
        )))
    }

    fn check_range(&self) -> Option<Finding> {
        let (range, release) = (self.request.as_ref()?.cuda.as_ref()?, self.toolkit.release);
        let may_match = match release {
            KnownRelease::Exact(exact) => range.contains(exact),
            KnownRelease::Series(series) => (0..10).any(|update| range.contains(ReleaseVersion { series, update })),
            KnownRelease::Major(major) => (0..20)
                .cartesian_product(0..10)
                .any(|(minor, update)| range.contains(ReleaseVersion { series: CudaVersion { major, minor }, update })),
        };
        (!may_match)
            .then(|| self.unfit_warning(format!("The project asks for CUDA {range}, and the toolkit is {release}.")))
    }

    fn check_add_on_versions(&self) -> Vec<Finding> {
        let outside_range = |CudaLibrary { component, version, .. }: &CudaLibrary| {
            let range = self.request.as_ref()?.versions.get(component).filter(|range| !range.contains(version))?;
            let asked = ComponentSpec { component: *component, versions: Some(range.clone()) };
            Some(self.unfit_warning(format!("The project asks for {asked}, and the toolkit has {version}.")))
        };
        self.libraries_of_known_version().filter_map(outside_range).collect()
    }

    fn check_components(&self) -> Option<Finding> {
        let is_missing = |component: &Component| match *component {
            Component::NVCC => self.toolkit.layout.nvcc.is_none(),
            Component::HEADERS => self.toolkit.layout.header_folders().is_empty(),
            tool if tool.definition().command.is_some() => !self.toolkit.layout.has_command_of(tool),
            other => other.main_library().is_some() && !self.toolkit.has(other),
        };
        let missing: BTreeSet<Component> = self.request.as_ref()?.requested().into_iter().filter(is_missing).collect();
        let message = format!("The project asks for {}, which the toolkit lacks.", missing.iter().join(", "));
        (!missing.is_empty()).then(|| self.unfit_warning(message))
    }

    /// A `libcuda.so.1` there rules the toolkit out. The unversioned name only affects programs that open it, as cudarc does.
    fn check_stub(&self) -> Option<Finding> {
        let file = self.toolkit.stray_driver("libcuda.so")?;
        let message =
            format!("{} isn't the driver, and a program that opens it by that name will fail.", file.display());
        let fix = format!("Ask whoever maintains the toolkit to remove it, or run `{}`.", self.install());
        Some(Finding::warning("driver-stub", file.display(), message, fix))
    }

    /// A system folder never goes on the library path, so the loader has to find its libraries unaided.
    fn check_system_libraries(&self, process: &Process) -> Option<Finding> {
        let toolkit = &self.toolkit;
        let system_folders = toolkit.layout.folders.iter().filter(|folder| folder.sharing == Sharing::System);
        let system_folders = system_folders.map(|folder| folder.path.as_path()).collect_vec();
        if system_folders.is_empty() {
            return None;
        }
        let visible = find_visible(process, &HostSystem::new(process));
        toolkit.libraries.iter().filter(|library| system_folders.contains(&library.folder())).find_map(|library| {
            let name = crate::elf::needs_of(&library.path)?.soname?;
            let is_in_stubs = |path: &Path| path.parent().is_some_and(crate::activate::is_stubs_folder);
            let chosen = visible.get(&name).into_iter().flatten().map(|it| &it.path).find(|path| !is_in_stubs(path));
            let own = library.folder().display();
            let (problem, fix) = match chosen {
                Some(chosen) if toolkit.has_library_file(chosen) => return None,
                Some(chosen) => (
                    format!("will come from {}", chosen.display()),
                    format!("Unload that CUDA's module, or remove it from {LD_LIBRARY_PATH}. If neither added it, run"),
                ),
                None => ("won't be found".to_owned(), "Run".to_owned()),
            };
            let message = format!("{name} {problem}, because the system folder {own} can't go on {LD_LIBRARY_PATH}.");
            Some(Finding::warning("library-shadowed", own, message, format!("{fix} `{}`.", self.install())))
        })
    }
}

pub fn check(inputs: &Inputs<'_>, probe: &Probe, report: &mut Report) {
    let Some(check) = inputs.toolkit else { return };
    let toolkit = &check.toolkit;
    let at = toolkit.path.display();
    report.lines.push(format!("Prefix: CUDA {} in {at}, not pinned", toolkit.release));
    let findings = &mut report.findings;
    let fix = format!("For a CUDA that a lock pins, run `{}`.", check.install());
    findings.push(Finding::warning("prefix-unpinned", &at, check.describe_unpinned(), fix));
    if let Err(error) = toolkit.check_hides_no_driver() {
        findings.push(Finding::error("prefix-damaged", &at, format!("{}.", error.message), error.hints.join(" ")));
    }
    findings.extend(check.check_targets());
    findings.extend(check.check_this_machine(&probe.reading));
    findings.extend(check.check_contents(inputs.process));
    findings.extend(fit::check_mixed_releases(inputs, &toolkit.libraries));
}
