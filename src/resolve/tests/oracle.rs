//! Which packages and releases a case allows, worked out without the resolver.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use super::CATALOG;
use super::cases::{Case, Machine, component};
use super::tables::{
    ADD_ONS, COMPAT_DRIVERS, Class, DEFAULTS, DEPENDENCIES, NEWEST_GCC, Series, TOOLCHAIN, cudnn_supports,
    nccl_supports, series_of,
};
use crate::catalog::Release;
use crate::model::{Arch, Compat, Compatibility, Package, ReleaseVersion, Source};

/// The archives of one version of a component from one source, which are installed together.
type Build = Vec<&'static Package>;
/// A release, or `None` for the packages that belong to none; a component; and an architecture.
type BuildKey = (Option<ReleaseVersion>, &'static str, Arch);

/// An index of the catalog, since scanning it for each release of each case is slow.
static BUILDS: LazyLock<BTreeMap<BuildKey, Vec<Build>>> = LazyLock::new(|| {
    let releases = CATALOG.releases().iter().map(|release| (Some(release.cuda), &release.packages));
    let mut index = BTreeMap::<BuildKey, BTreeMap<_, Build>>::new();
    for (cuda, packages) in releases.chain([(None, &CATALOG.extras)]) {
        for package in packages {
            let builds = index.entry((cuda, package.component.name(), package.arch)).or_default();
            builds
                .entry((package.source, &package.version, package.jetson, package.for_cuda))
                .or_default()
                .push(package);
        }
    }
    index.into_iter().map(|(key, builds)| (key, builds.into_values().collect())).collect()
});

impl Case {
    pub fn arches(&self) -> BTreeSet<Arch> {
        self.machines.iter().map(|machine| machine.arch).collect()
    }

    /// The machines of one architecture share their packages.
    pub fn machines_of(&self, arch: Arch) -> impl Iterator<Item = &Machine> {
        self.machines.iter().filter(move |machine| machine.arch == arch)
    }

    pub fn asks_for_forward(&self) -> bool {
        self.request.compat == Some(Compat::Forward)
    }

    pub fn loads_ptx(&self) -> bool {
        self.request.consumers.iter().any(|consumer| consumer.ptx)
    }

    fn needs_jetson_builds(&self, arch: Arch, series: Series) -> bool {
        series.0 < 13 && self.machines_of(arch).any(|machine| machine.has(Class::Jetson))
    }

    /// The components that are asked for, and all that they depend on.
    pub fn required(&self, series: Series) -> BTreeSet<&'static str> {
        let consumed = self.request.consumers.iter().flat_map(|consumer| consumer.components.keys());
        let named = self.request.with.iter().chain(consumed).map(|component| component.name());
        let mut pending: Vec<_> = named.chain(DEFAULTS.iter().copied()).collect();
        pending.retain(|name| !self.request.without.contains(&component(name)));
        let mut required = BTreeSet::new();
        while let Some(name) = pending.pop() {
            required.insert(name);
            pending.extend(DEPENDENCIES.iter().filter(|row| row.0 == name && series >= row.2).map(|row| row.1));
        }
        required
    }

    /// Which rule forbids this package in a lock for `series`, if any does.
    pub fn broken_rule(&self, package: &Package, series: Series) -> Option<&'static str> {
        let name = package.component.name();
        let major = package.version.major();
        let machines = || self.machines_of(package.arch);
        let is_toolchain = TOOLCHAIN.contains(&name);
        let is_conda = package.source == Source::CondaForge;
        let is_from_allowed_source = match name {
            _ if is_toolchain => is_conda,
            "compat" => is_conda || self.request.source.contains(&package.source),
            _ => self.request.source.contains(&package.source),
        };
        let mut majors =
            self.request.consumers.iter().filter_map(|consumer| consumer.components.get(&package.component));
        let mut gpus = machines().flat_map(|machine| &machine.gpus);

        if !is_from_allowed_source {
            Some("its source isn't allowed")
        } else if !is_toolchain && package.jetson != self.needs_jetson_builds(package.arch, series) {
            Some("Jetson builds are for Jetson before CUDA 13, and no others are")
        } else if ADD_ONS.contains(&name) && package.for_cuda != Some(series.0) {
            Some("it's built for another CUDA major")
        } else if machines().any(|machine| package.glibc.as_ref().is_some_and(|needs| *needs > machine.glibc)) {
            Some("it needs a newer glibc")
        } else if majors.any(|majors| !majors.is_empty() && !majors.contains(&major)) {
            Some("a program needs another major version")
        } else if name == "cudnn" && gpus.any(|gpu| !cudnn_supports(&package.version, gpu.1)) {
            Some("it has no code for a GPU")
        } else if name == "nccl" && gpus.any(|gpu| !nccl_supports(package, gpu.1)) {
            Some("it has no code for a GPU below sm_60")
        } else if name == "gcc" && NEWEST_GCC.iter().rfind(|row| row.0 <= series).is_some_and(|row| major > row.1) {
            Some("nvcc refuses this GCC")
        } else if name == "sysroot" && machines().any(|machine| package.version > machine.glibc) {
            Some("what it links wouldn't run on a target's glibc")
        } else if name == "compat" {
            self.broken_forward_rule(package, series)
        } else {
            None
        }
    }

    fn broken_forward_rule(&self, compat: &Package, series: Series) -> Option<&'static str> {
        let users: Vec<_> = self.machines_of(compat.arch).filter(|machine| !machine.runs_natively(series)).collect();
        let Some((_, runs, hosts)) = COMPAT_DRIVERS.iter().find(|row| row.0 == compat.version.major()) else {
            return Some("it isn't a known forward-compatibility driver");
        };
        if !self.asks_for_forward() || users.is_empty() {
            Some("forward compatibility wasn't asked for, or isn't needed")
        } else if runs.0 != series.0 || *runs < series {
            Some("it doesn't run the release")
        } else if users.iter().any(|machine| !hosts.contains(&machine.branch())) {
            Some("it doesn't work on a target's driver branch")
        } else if users.iter().any(|machine| !machine.supports_forward_compatibility()) {
            Some("forward compatibility is only for data-centre GPUs")
        } else {
            None
        }
    }

    /// Whether some source has a version of the component whose archives break no rule.
    fn is_available(&self, name: &'static str, release: &Release, arch: Arch) -> bool {
        let mut builds =
            [Some(release.cuda), None].into_iter().filter_map(|cuda| BUILDS.get(&(cuda, name, arch))).flatten();
        builds.any(|build| build.iter().all(|package| self.broken_rule(package, series_of(release.cuda)).is_none()))
    }

    /// How the release runs on every target, or nothing if it breaks a limit.
    fn fit(&self, release: &Release) -> Option<Compatibility> {
        let series = series_of(release.cuda);
        let mut gpus = self.machines.iter().flat_map(|machine| &machine.gpus);
        if self.request.cuda.as_ref().is_some_and(|range| !range.contains(release.cuda))
            || gpus.any(|(.., first, last)| !(*first..=*last).contains(&series))
        {
            return None;
        }
        let mut fits = Vec::new();
        for arch in self.arches() {
            let older: Vec<_> = self.machines_of(arch).filter(|machine| !machine.runs_natively(series)).collect();
            fits.push(if older.is_empty() {
                Compatibility::Native
            } else if self.asks_for_forward() && self.is_available("compat", release, arch) {
                Compatibility::Forward
            } else if !self.loads_ptx() && older.iter().all(|machine| machine.runs_under_minor_compatibility(series)) {
                Compatibility::Minor
            } else {
                return None;
            });
            let has_server = self.machines_of(arch).any(|machine| machine.has(Class::DataCentre));
            if has_server && self.needs_jetson_builds(arch, series)
                || !self.required(series).iter().all(|name| self.is_available(name, release, arch))
            {
                return None;
            }
        }
        [Compatibility::Minor, Compatibility::Forward, Compatibility::Native].into_iter().find(|fit| fits.contains(fit))
    }

    /// The releases that may be chosen, newest first. Minor compatibility is the last resort.
    pub fn best_fits(&self) -> Vec<(ReleaseVersion, Compatibility)> {
        let fits = CATALOG.releases().iter().filter_map(|release| Some((release.cuda, self.fit(release)?)));
        let (minor, full): (Vec<_>, Vec<_>) = fits.partition(|(_, fit)| *fit == Compatibility::Minor);
        if full.is_empty() { minor } else { full }
    }
}
