//! Properties of every resolution. The limits and dependencies are restated here, and only the list of packages comes
//! from the catalog, so a mistake in the resolver can't also be in what it's checked against.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::sync::LazyLock;

use proptest::prelude::*;
use proptest::sample::{select, subsequence};
use proptest::test_runner::{RngSeed, TestCaseResult, TestRunner};

use super::{Resolution, resolve};
use crate::catalog::{Catalog, PRESETS, Release};
use crate::error::{Error, Result};
use crate::model::{
    Arch, Compat, Compatibility, Component, Consumer, Definitions, Gpu, LockedEnvironment, Package, Prefer,
    ReleaseVersion, Request, Source, Target, Version, format_1,
};

const CASES: u32 = 500;
/// How many cases of each kind in [`Case::kinds`] must come up, so that no property holds for lack of cases.
const MIN_CASES_OF_EACH_KIND: usize = 5;

static CATALOG: LazyLock<Catalog> = LazyLock::new(Catalog::built_in);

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

/// A CUDA version's major and minor.
type Series = (u32, u32);

/// A driver, the CUDA that it reports, and whether it's at or above the floor for minor compatibility.
type DriverRow = (&'static str, Series, bool);

const DRIVERS: &[DriverRow] = &[
    ("440.33.01", (10, 2), false),
    ("450.57", (11, 0), false),
    ("460.91.03", (11, 2), true),
    ("470.256.02", (11, 4), true),
    ("515.65.01", (11, 7), true),
    ("525.60.11", (12, 0), false),
    ("535.183.01", (12, 2), true),
    ("550.54.15", (12, 4), true),
    ("565.57.01", (12, 7), true),
    ("570.86.15", (12, 8), true),
    ("580.65.06", (13, 0), true),
    ("595.80", (13, 2), true),
    ("700.10", (14, 0), true),
];

/// A forward-compatibility driver's branch, the CUDA that it runs, and the host branches that it works on.
const COMPAT_DRIVERS: &[(u32, Series, &[u32])] = &[
    (515, (11, 7), &[470]),
    (520, (11, 8), &[470]),
    (525, (12, 0), &[470]),
    (530, (12, 1), &[470, 525]),
    (535, (12, 2), &[470, 525]),
    (545, (12, 3), &[470, 525, 535]),
    (550, (12, 4), &[470, 525, 535]),
    (555, (12, 5), &[470, 535, 550]),
    (560, (12, 6), &[470, 535, 550]),
    (570, (12, 8), &[470, 535, 550, 560, 565]),
    (575, (12, 9), &[535, 550, 560, 565, 570]),
    (580, (13, 0), &[535, 550, 565, 570, 575]),
    (590, (13, 1), &[535, 550, 570, 575, 580]),
    (595, (13, 2), &[535, 570, 580, 590]),
    (610, (13, 3), &[535, 570, 580]),
];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Class {
    DataCentre,
    GeForce,
    Jetson,
}

/// A GPU's name, capability and class, and its first and last CUDA.
type GpuRow = (&'static str, (u32, u32), Class, Series, Series);

const GPUS: &[GpuRow] = &[
    ("Tesla K80", (3, 7), Class::DataCentre, (0, 0), (11, 8)),
    ("Tesla M60", (5, 2), Class::DataCentre, (0, 0), (12, 9)),
    ("Tesla P100", (6, 0), Class::DataCentre, (0, 0), (12, 9)),
    ("Tesla V100", (7, 0), Class::DataCentre, (0, 0), (12, 9)),
    ("Tesla T4", (7, 5), Class::DataCentre, (0, 0), (99, 0)),
    ("A100", (8, 0), Class::DataCentre, (11, 0), (99, 0)),
    ("L4", (8, 9), Class::DataCentre, (11, 8), (99, 0)),
    ("H100", (9, 0), Class::DataCentre, (11, 8), (99, 0)),
    ("B300", (10, 3), Class::DataCentre, (12, 9), (99, 0)),
    ("GeForce RTX 4090", (8, 9), Class::GeForce, (11, 8), (99, 0)),
    ("GeForce RTX 5090", (12, 0), Class::GeForce, (12, 8), (99, 0)),
    ("Xavier", (7, 2), Class::Jetson, (0, 0), (12, 9)),
    ("Orin", (8, 7), Class::Jetson, (11, 4), (99, 0)),
    ("Thor", (11, 0), Class::Jetson, (13, 0), (99, 0)),
];

const DEFAULTS: &[&str] = &["cudart", "cublas", "nvrtc"];
const OPTIONAL: &[&str] = &[
    "curand",
    "cufft",
    "cusparse",
    "cusolver",
    "nvjitlink",
    "cudnn",
    "nccl",
    "nvcc",
    "headers",
    "gcc",
    "cupti",
    "cufile",
    "nvvm",
    "cuobjdump",
];
/// These have versions of their own, each built for one CUDA major.
const ADD_ONS: &[&str] = &["cudnn", "nccl"];
/// These come from conda-forge whatever the request's sources, and have no separate Jetson builds.
const TOOLCHAIN: &[&str] = &["gcc", "binutils", "zstd", "sysroot", "libgomp"];

/// A component, another that it needs, and the first CUDA in which it does.
const DEPENDENCIES: &[(&str, &str, Series)] = &[
    ("cufft", "nvjitlink", (12, 4)),
    ("cusparse", "nvjitlink", (12, 0)),
    ("cusolver", "cublas", (0, 0)),
    ("cusolver", "cusparse", (0, 0)),
    ("cudnn", "cublas", (0, 0)),
    ("cudnn", "nvrtc", (0, 0)),
    ("nvcc", "headers", (0, 0)),
    ("nvcc", "cudart-static", (0, 0)),
    ("nvcc", "nvvm", (13, 0)),
    ("cuobjdump", "nvdisasm", (0, 0)),
    ("headers", "cudart", (0, 0)),
    ("headers", "cccl", (0, 0)),
    ("gcc", "binutils", (0, 0)),
    ("gcc", "sysroot", (0, 0)),
    ("gcc", "libgomp", (0, 0)),
    ("binutils", "zstd", (0, 0)),
];

/// A component, and another that it brings where the release has it.
const WANTED: &[(&str, &str)] = &[
    ("headers", "cudart-static"),
    ("headers", "profiler-api"),
    ("headers", "nvtx"),
    ("headers", "nvml"),
    ("nvcc", "libnvvm"),
    ("nvvm", "libnvvm"),
];

/// From each CUDA on, the newest GCC that nvcc accepts.
const NEWEST_GCC: &[(Series, u32)] =
    &[((0, 0), 11), ((12, 0), 12), ((12, 4), 13), ((12, 8), 14), ((13, 0), 15), ((13, 4), 16)];

/// A component that a generated program is linked to, and the major versions that will do.
const LINKED: &[(&str, &[u32])] = &[
    ("cudart", &[11]),
    ("cudart", &[12, 13]),
    ("cublas", &[12]),
    ("cublas", &[13]),
    ("cufft", &[11]),
    ("cudnn", &[8]),
    ("cudnn", &[9]),
    ("nccl", &[2]),
    ("curand", &[]),
];

fn component(name: &str) -> Component {
    Component::by_name(name).expect(name)
}

fn series_of(cuda: ReleaseVersion) -> Series {
    (cuda.series.major, cuda.series.minor)
}

/// A target, as rows of the tables above.
#[derive(Clone, Debug)]
struct Machine {
    driver: DriverRow,
    gpus: Vec<GpuRow>,
    glibc: Version,
    arch: Arch,
}

impl Machine {
    fn target(&self) -> Target {
        let (driver, (major, minor), _) = self.driver;
        let gpu = |(name, (major, minor), ..): &GpuRow| Gpu {
            name: Some((*name).to_owned()),
            capability: Some(format!("{major}.{minor}").parse().unwrap()),
        };
        Target {
            driver: Some(driver.parse().unwrap()),
            cuda: Some(format!("{major}.{minor}").parse().unwrap()),
            gpus: self.gpus.iter().map(gpu).collect(),
            glibc: self.glibc.clone(),
            arch: self.arch,
            glibc_assumed: false,
            arch_assumed: false,
            nodes: Vec::new(),
        }
    }

    fn branch(&self) -> u32 {
        self.driver.0.split('.').next().unwrap().parse().unwrap()
    }

    fn has(&self, class: Class) -> bool {
        self.gpus.iter().any(|gpu| gpu.2 == class)
    }

    fn runs_natively(&self, series: Series) -> bool {
        series <= self.driver.1
    }

    fn runs_under_minor_compatibility(&self, series: Series) -> bool {
        let (_, (major, _), above_floor) = self.driver;
        series.0 == major && above_floor
    }

    fn supports_forward_compatibility(&self) -> bool {
        let is_listed = COMPAT_DRIVERS.iter().any(|(.., hosts)| hosts.contains(&self.branch()));
        is_listed && !self.has(Class::GeForce) && !self.has(Class::Jetson)
    }
}

#[derive(Clone, Debug)]
struct Case {
    machines: Vec<Machine>,
    request: Request,
    keep: Option<ReleaseVersion>,
}

fn machines() -> impl Strategy<Value = Machine> {
    let gpus =
        |class: Class, count| subsequence(GPUS.iter().copied().filter(|gpu| gpu.2 == class).collect::<Vec<_>>(), count);
    let drivers = |series: RangeInclusive<Series>| {
        select(DRIVERS.iter().copied().filter(|driver| series.contains(&driver.1)).collect::<Vec<_>>())
    };
    // Old drivers and old glibcs are rarer, because almost nothing resolves for them.
    let hardware = prop_oneof![
        3 => (select(DRIVERS), gpus(Class::DataCentre, 0..3), select(Arch::ALL)),
        7 => (drivers((12, 2)..=(13, 0)), gpus(Class::DataCentre, 0..2), select(Arch::ALL)),
        2 => (drivers((12, 2)..=(13, 2)), gpus(Class::GeForce, 1..2), Just(Arch::X86_64)),
        2 => (drivers((11, 4)..=(12, 8)), gpus(Class::Jetson, 1..2), Just(Arch::Aarch64)),
        2 => (drivers((13, 0)..=(13, 2)), gpus(Class::Jetson, 1..2), Just(Arch::Aarch64)),
    ];
    let glibc = prop_oneof![1 => select(&["2.12", "2.17", "2.27"][..]), 6 => select(&["2.28", "2.39"][..])];
    (hardware, glibc).prop_map(|((driver, gpus, arch), glibc)| Machine {
        driver,
        gpus,
        glibc: glibc.parse().unwrap(),
        arch,
    })
}

/// A preset, or a program as `--for PATH` would describe it.
fn consumers() -> impl Strategy<Value = Consumer> {
    let program = (subsequence(LINKED, 1..3), any::<bool>()).prop_map(|(linked, ptx)| Consumer {
        tree: None,
        python: None,
        static_libraries: BTreeSet::new(),
        name: "./app".to_owned(),
        components: linked.iter().map(|(name, majors)| (component(name), majors.iter().copied().collect())).collect(),
        ptx,
        note: None,
    });
    prop_oneof![select(PRESETS.clone()), program]
}

fn requests() -> impl Strategy<Value = Request> {
    let range = prop::option::weighted(0.4, select(&["11", "12", "12.4", "12.8.1", "12.9", ">=12.2,<13", ">=13"][..]));
    let with = prop_oneof![Just(Vec::new()), subsequence(OPTIONAL, 1..4)];
    let consumers = prop_oneof![Just(Vec::new()), prop::collection::vec(consumers(), 1..3)];
    let sources = prop_oneof![Just(Source::ALL.to_vec()), subsequence(Source::ALL, 1..=3)].prop_shuffle();
    let compat = select(&[None, Some(Compat::None), Some(Compat::Forward)][..]);
    (range, with, subsequence(DEFAULTS, 0..2), consumers, sources, select(Prefer::ALL), compat).prop_map(
        |(range, with, without, consumers, source, prefer, compat)| Request {
            versions: Default::default(),
            cuda: range.map(|range| range.parse().unwrap()),
            with: with.into_iter().map(component).collect(),
            without: without.into_iter().map(component).collect(),
            consumers,
            source,
            prefer,
            compat,
        },
    )
}

fn cases() -> impl Strategy<Value = Case> {
    let releases: Vec<_> = CATALOG.releases().iter().map(|release| release.cuda).collect();
    (prop::collection::vec(machines(), 1..3), requests(), prop::option::of(select(releases)))
        .prop_map(|(machines, request, keep)| Case { machines, request, keep })
}

impl Case {
    fn resolve(&self) -> Result<Resolution> {
        let targets: Vec<_> = self.machines.iter().map(Machine::target).collect();
        resolve(&CATALOG, &self.request, &targets, self.keep)
    }

    fn arches(&self) -> BTreeSet<Arch> {
        self.machines.iter().map(|machine| machine.arch).collect()
    }

    /// The machines of one architecture share their packages.
    fn machines_of(&self, arch: Arch) -> impl Iterator<Item = &Machine> {
        self.machines.iter().filter(move |machine| machine.arch == arch)
    }

    fn asks_for_forward(&self) -> bool {
        self.request.compat == Some(Compat::Forward)
    }

    fn loads_ptx(&self) -> bool {
        self.request.consumers.iter().any(|consumer| consumer.ptx)
    }

    fn needs_jetson_builds(&self, arch: Arch, series: Series) -> bool {
        series.0 < 13 && self.machines_of(arch).any(|machine| machine.has(Class::Jetson))
    }

    /// The components that are asked for, and all that they depend on.
    fn required(&self, series: Series) -> BTreeSet<&'static str> {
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
    fn broken_rule(&self, package: &Package, series: Series) -> Option<&'static str> {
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
    fn best_fits(&self) -> Vec<(ReleaseVersion, Compatibility)> {
        let fits = CATALOG.releases().iter().filter_map(|release| Some((release.cuda, self.fit(release)?)));
        let (minor, full): (Vec<_>, Vec<_>) = fits.partition(|(_, fit)| *fit == Compatibility::Minor);
        if full.is_empty() { minor } else { full }
    }

    fn check_packages(&self, resolution: &Resolution) -> TestCaseResult {
        let release = CATALOG.release(resolution.cuda).unwrap();
        let series = series_of(resolution.cuda);
        for package in &resolution.packages {
            prop_assert_eq!(self.broken_rule(package, series), None, "{} in CUDA {}", package.file, resolution.cuda);
            // Only a lock sets `headers`.
            let listed = Package { headers: false, ..package.clone() };
            let is_listed = release.packages.contains(&listed) || CATALOG.extras.contains(&listed);
            prop_assert!(is_listed, "{} is from another release than {}", package.file, resolution.cuda);
            prop_assert!(self.arches().contains(&package.arch), "{} is for no target", package.file);
        }
        let required = self.required(series);
        for arch in self.arches() {
            let packages = resolution.packages.iter().filter(|package| package.arch == arch);
            let mut names: BTreeSet<_> = packages.map(|package| package.component.name()).collect();
            let has_compat = names.remove("compat");
            let needs_help = self.machines_of(arch).any(|machine| !machine.runs_natively(series));
            prop_assert!(
                has_compat || !needs_help || resolution.compatibility == Compatibility::Minor,
                "no forward-compatibility driver for {arch}"
            );
            let wanted = WANTED.iter().filter(|(by, _)| required.contains(by)).map(|(_, wanted)| *wanted);
            names.retain(|name| required.contains(name) || wanted.clone().all(|wanted| wanted != *name));
            prop_assert_eq!(&names, &required, "the components for {}", arch);
        }
        Ok(())
    }

    fn check_resolution(&self, resolution: &Resolution) -> TestCaseResult {
        prop_assert!(
            !(self.loads_ptx() && resolution.compatibility == Compatibility::Minor),
            "PTX doesn't load under minor compatibility"
        );
        self.check_packages(resolution)?;
        self.check_lock_is_sound(resolution)?;
        let best = self.best_fits();
        let chosen = (resolution.cuda, resolution.compatibility);
        prop_assert!(best.contains(&chosen), "{chosen:?} isn't among {best:?}");
        if let Some(kept) = best.iter().find(|(cuda, _)| Some(*cuda) == self.keep) {
            prop_assert_eq!(chosen, *kept, "the locked release still fits");
        } else if self.request.prefer == Prefer::Newest {
            prop_assert_eq!(chosen, best[0], "a newer release fits");
        }
        Ok(())
    }

    fn check_lock_is_sound(&self, resolution: &Resolution) -> TestCaseResult {
        let locked = LockedEnvironment {
            name: None,
            cuda: resolution.cuda,
            compatibility: resolution.compatibility,
            request: self.request.clone(),
            probed: Vec::new(),
            targets: self.machines.iter().map(Machine::target).collect(),
            packages: resolution.packages.clone(),
        };
        let is_format_1 = format_1::can_read(&locked);
        let definitions = if is_format_1 { Definitions::Format1 } else { Definitions::Current };
        let check = super::soundness::Check { locked: &locked, definitions, has_base: false, catalog: &|| &CATALOG };
        let problems = [check.problems(), super::soundness::newly_known_problems(&locked)].concat();
        prop_assert!(problems.is_empty(), "{problems:?}");
        Ok(())
    }

    fn check_refusal(&self, error: &Error) -> TestCaseResult {
        prop_assert!(!error.hints.is_empty(), "no hint for: {error}");
        let may_refuse_forward =
            self.asks_for_forward() && !self.machines.iter().all(Machine::supports_forward_compatibility);
        if !(may_refuse_forward && refuses_forward(error)) {
            prop_assert_eq!(self.best_fits(), [], "{}", error);
        }
        Ok(())
    }

    /// Each kind of case that the properties need, and whether this is one.
    fn kinds(&self, result: &Result<Resolution>) -> Vec<(&'static str, bool)> {
        let resolution = result.as_ref().ok();
        let is_forward_refused = result.as_ref().is_err_and(refuses_forward);
        let has_jetson = self.machines.iter().any(|machine| machine.has(Class::Jetson));
        let has_geforce = self.machines.iter().any(|machine| machine.has(Class::GeForce));
        let resolved = |is_kind: &dyn Fn(&Resolution) -> bool| resolution.is_some_and(is_kind);
        let runs = |compatibility| resolved(&|resolution| resolution.compatibility == compatibility);
        let holds =
            |name| resolved(&|resolution| resolution.packages.iter().any(|package| package.component.name() == name));
        let mut majors = self.request.consumers.iter().flat_map(|consumer| consumer.components.values());
        // Refused only because of PTX: the same request resolves once nothing loads any.
        let is_refused_for_ptx = resolution.is_none() && self.loads_ptx() && {
            let mut relaxed = self.clone();
            relaxed.request.consumers.iter_mut().for_each(|consumer| consumer.ptx = false);
            self.best_fits().is_empty() && !relaxed.best_fits().is_empty()
        };
        vec![
            ("native", runs(Compatibility::Native)),
            ("minor", runs(Compatibility::Minor)),
            ("forward", runs(Compatibility::Forward)),
            ("forward, refused for GeForce", is_forward_refused && has_geforce),
            ("forward, refused for Jetson", is_forward_refused && has_jetson),
            ("with", resolution.is_some() && !self.request.with.is_empty()),
            ("without", resolution.is_some() && !self.request.without.is_empty()),
            ("a dependency that is never asked for", holds("cccl")),
            ("an add-on", holds("cudnn")),
            ("a compiler", holds("gcc")),
            ("for, with a major version", resolution.is_some() && majors.any(|majors| !majors.is_empty())),
            ("for, with PTX", resolution.is_some() && self.loads_ptx()),
            ("for, refused for PTX", is_refused_for_ptx),
            ("Jetson before CUDA 13", has_jetson && resolved(&|resolution| resolution.cuda.series.major < 13)),
            ("Jetson from CUDA 13", has_jetson && resolved(&|resolution| resolution.cuda.series.major >= 13)),
            ("two architectures", resolution.is_some() && self.arches().len() == 2),
            ("the locked release is kept", resolved(&|resolution| Some(resolution.cuda) == self.keep)),
        ]
    }
}

fn refuses_forward(error: &Error) -> bool {
    error.hints.iter().any(|hint| hint.contains("--compat none"))
}

fn cudnn_supports(version: &Version, capability: (u32, u32)) -> bool {
    let version = series_of(version.as_release());
    let oldest = match version {
        _ if version >= (9, 11) => (7, 5),
        _ if version >= (8, 8) => (5, 0),
        _ => (0, 0),
    };
    capability >= oldest && (capability < (10, 0) || version >= (9, 7))
}

fn nccl_supports(package: &Package, capability: (u32, u32)) -> bool {
    package.version.parts()[1] < 28 || capability >= (6, 0)
}

#[test]
fn no_resolution_breaks_a_limit_or_mixes_releases() {
    let config =
        ProptestConfig { cases: CASES, rng_seed: RngSeed::Fixed(12), failure_persistence: None, ..Default::default() };
    let counts = RefCell::new(BTreeMap::<_, usize>::new());
    let outcome = TestRunner::new(config).run(&cases(), |case| {
        let result = case.resolve();
        match &result {
            Ok(resolution) => case.check_resolution(resolution)?,
            Err(error) => case.check_refusal(error)?,
        }
        for (kind, is_one) in case.kinds(&result) {
            *counts.borrow_mut().entry(kind).or_default() += usize::from(is_one);
        }
        Ok(())
    });
    outcome.unwrap_or_else(|failure| panic!("{failure}"));
    let counts = counts.into_inner();
    let rarest = counts.values().min().expect("some cases ran");
    assert!(*rarest >= MIN_CASES_OF_EACH_KIND, "too few cases of some kind: {counts:#?}");
}

#[test]
fn a_geforce_on_the_newest_driver_never_depends_on_forward_compatibility() {
    let machine = |driver: &str, gpu: &str| Machine {
        driver: *DRIVERS.iter().find(|row| row.0 == driver).unwrap(),
        gpus: vec![*GPUS.iter().find(|row| row.0 == gpu).unwrap()],
        glibc: "2.28".parse().unwrap(),
        arch: Arch::X86_64,
    };
    let case = Case {
        machines: vec![machine("535.183.01", "A100"), machine("570.86.15", "GeForce RTX 4090")],
        request: Request { compat: Some(Compat::Forward), ..Request::default() },
        keep: None,
    };
    let resolution = case.resolve().unwrap_or_else(|error| panic!("{error}"));
    assert_eq!(series_of(resolution.cuda), (12, 8), "the newest that the GeForce's own driver runs");
    case.check_resolution(&resolution).unwrap();
}
