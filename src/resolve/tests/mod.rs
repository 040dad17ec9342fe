//! Properties of every resolution. The limits and dependencies are restated here, and only the list of packages comes
//! from the catalog, so a mistake in the resolver can't also be in what it's checked against.

mod cases;
mod oracle;
mod tables;

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use proptest::prelude::*;
use proptest::test_runner::{RngSeed, TestCaseResult, TestRunner};

use super::{Resolution, resolve};
use crate::catalog::Catalog;
use crate::error::{Error, Result};
use crate::model::{Arch, Compat, Compatibility, Definitions, LockedEnvironment, Package, Prefer, Request, format_1};
use crate::resolve::soundness;
use cases::{Case, Machine, cases};
use tables::{Class, DRIVERS, GPUS, WANTED, series_of};

const CASES: u32 = 500;
/// How many cases of each kind in [`Case::kinds`] must come up, so that no property holds for lack of cases.
const MIN_CASES_OF_EACH_KIND: usize = 5;

static CATALOG: LazyLock<Catalog> = LazyLock::new(Catalog::built_in);

impl Case {
    fn resolve(&self) -> Result<Resolution> {
        let targets: Vec<_> = self.machines.iter().map(Machine::target).collect();
        resolve(&CATALOG, &self.request, &targets, self.keep)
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
        let check = soundness::Check { locked: &locked, definitions, has_base: false, catalog: &|| &CATALOG };
        let problems = [check.problems(), soundness::newly_known_problems(&locked)].concat();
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
