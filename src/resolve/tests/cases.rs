//! Generating machines and requests.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use proptest::prelude::*;
use proptest::sample::{select, subsequence};

use super::CATALOG;
use super::tables::{COMPAT_DRIVERS, Class, DEFAULTS, DRIVERS, DriverRow, GPUS, GpuRow, OPTIONAL, Series};
use crate::catalog::PRESETS;
use crate::model::{Arch, Compat, Component, Consumer, Gpu, Prefer, ReleaseVersion, Request, Source, Target, Version};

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

pub fn component(name: &str) -> Component {
    Component::by_name(name).expect(name)
}

/// A target, as rows of the tables above.
#[derive(Clone, Debug)]
pub struct Machine {
    pub driver: DriverRow,
    pub gpus: Vec<GpuRow>,
    pub glibc: Version,
    pub arch: Arch,
}

impl Machine {
    pub fn target(&self) -> Target {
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

    pub fn branch(&self) -> u32 {
        self.driver.0.split('.').next().unwrap().parse().unwrap()
    }

    pub fn has(&self, class: Class) -> bool {
        self.gpus.iter().any(|gpu| gpu.2 == class)
    }

    pub fn runs_natively(&self, series: Series) -> bool {
        series <= self.driver.1
    }

    pub fn runs_under_minor_compatibility(&self, series: Series) -> bool {
        let (_, (major, _), above_floor) = self.driver;
        series.0 == major && above_floor
    }

    pub fn supports_forward_compatibility(&self) -> bool {
        let is_listed = COMPAT_DRIVERS.iter().any(|(.., hosts)| hosts.contains(&self.branch()));
        is_listed && !self.has(Class::GeForce) && !self.has(Class::Jetson)
    }
}

#[derive(Clone, Debug)]
pub struct Case {
    pub machines: Vec<Machine>,
    pub request: Request,
    pub keep: Option<ReleaseVersion>,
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

pub fn cases() -> impl Strategy<Value = Case> {
    let releases: Vec<_> = CATALOG.releases().iter().map(|release| release.cuda).collect();
    (prop::collection::vec(machines(), 1..3), requests(), prop::option::of(select(releases)))
        .prop_map(|(machines, request, keep)| Case { machines, request, keep })
}
