//! Properties of every resolution, checked against limits that are restated here and not taken from the resolver.

use std::sync::LazyLock;

use proptest::prelude::*;
use proptest::sample::{select, subsequence};
use proptest::test_runner::RngSeed;

use super::resolve;
use crate::catalog::{Catalog, Release};
use crate::model::{Arch, Compatibility, Component, Gpu, Prefer, Request, Source, Target};

static CATALOG: LazyLock<Catalog> = LazyLock::new(Catalog::built_in);

type Series = (u32, u32);

/// A driver, the CUDA that it reports, and whether it's at or above the floor for minor compatibility.
const DRIVERS: &[(&str, Series, bool)] = &[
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

/// A capability with its first and last CUDA.
const GPUS: &[(&str, Series, Series)] = &[
    ("3.7", (0, 0), (11, 8)),
    ("6.0", (0, 0), (12, 9)),
    ("7.0", (0, 0), (12, 9)),
    ("7.5", (0, 0), (99, 0)),
    ("8.0", (11, 0), (99, 0)),
    ("8.9", (11, 8), (99, 0)),
    ("9.0", (11, 8), (99, 0)),
    ("10.3", (12, 9), (99, 0)),
    ("12.0", (12, 8), (99, 0)),
];

fn targets() -> impl Strategy<Value = Vec<Target>> {
    let parts = (
        select(DRIVERS),
        subsequence(GPUS, 0..3),
        select(&["2.12", "2.17", "2.27", "2.28", "2.39"][..]),
        select(Arch::ALL),
    );
    let target = parts.prop_map(|((driver, (major, minor), _), gpus, glibc, arch)| Target {
        driver: driver.parse().ok(),
        cuda: format!("{major}.{minor}").parse().ok(),
        gpus: gpus.iter().map(|gpu| Gpu { name: None, capability: gpu.0.parse().ok() }).collect(),
        glibc: glibc.parse().unwrap(),
        arch,
        glibc_assumed: false,
        arch_assumed: false,
        nodes: Vec::new(),
    });
    prop::collection::vec(target, 1..3)
}

fn requests() -> impl Strategy<Value = Request> {
    let ranges = prop::option::weighted(0.4, select(&["11", "12", "12.4", "12.8.1", ">=12.2,<13", ">=13"][..]));
    let without =
        subsequence(Component::offered().filter(|component| component.definition().default).collect::<Vec<_>>(), 0..2);
    (ranges, without, subsequence(Source::ALL, 1..=3).prop_shuffle(), select(Prefer::ALL)).prop_map(
        |(cuda, without, source, prefer)| Request {
            cuda: cuda.map(|range| range.parse().unwrap()),
            without: without.into_iter().collect(),
            source,
            prefer,
            ..Request::default()
        },
    )
}

/// How the release runs on every target, or nothing if it breaks a limit.
fn fit(release: &Release, request: &Request, targets: &[Target]) -> Option<Compatibility> {
    let series = (release.cuda.series.major, release.cuda.series.minor);
    let mut fit =
        request.cuda.as_ref().is_none_or(|range| range.contains(release.cuda)).then_some(Compatibility::Native)?;
    for target in targets {
        let (_, runs, above_floor) = DRIVERS.iter().find(|driver| driver.0.parse().ok() == target.driver)?;
        if series > *runs {
            fit = (series.0 == runs.0 && *above_floor).then_some(Compatibility::Minor)?;
        }
        let supports = |gpu: &Gpu| {
            GPUS.iter().any(|known| known.0.parse().ok() == gpu.capability && (known.1..=known.2).contains(&series))
        };
        let exists = |component: &Component| {
            release.packages.iter().any(|package| {
                (package.component, package.arch, package.jetson) == (*component, target.arch, false)
                    && request.source.contains(&package.source)
                    && package.glibc.as_ref().is_some_and(|needs| *needs <= target.glibc)
            })
        };
        (target.gpus.iter().all(supports) && request.asked().iter().all(exists)).then_some(())?;
    }
    Some(fit)
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1500, rng_seed: RngSeed::Fixed(12), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn no_resolution_breaks_a_limit_or_mixes_releases(targets in targets(), request in requests(), keep in prop::option::of(0..50usize)) {
        let fits: Vec<_> = CATALOG.releases().iter().filter_map(|release| Some((fit(release, &request, &targets)?, release))).collect();
        let keep = keep.map(|index| CATALOG.releases()[index].cuda);
        let resolution = match resolve(&CATALOG, &request, &targets, keep) {
            Ok(resolution) => resolution,
            Err(error) => {
                prop_assert!(fits.is_empty() && !error.hints.is_empty(), "{error}");
                return Ok(());
            }
        };
        let best = fits.iter().map(|(fit, _)| *fit).min();
        let candidates: Vec<&Release> = fits.iter().filter(|(fit, _)| Some(*fit) == best).map(|(_, release)| *release).collect();
        let release = candidates.iter().find(|release| release.cuda == resolution.cuda).expect("it is among the best fits");
        prop_assert_eq!(Some(resolution.compatibility), best);
        match candidates.iter().find(|release| Some(release.cuda) == keep) {
            Some(kept) => prop_assert_eq!(resolution.cuda, kept.cuda),
            None => prop_assert!(request.prefer == Prefer::Smallest || resolution.cuda == candidates[0].cuda),
        }
        prop_assert!(resolution.packages.iter().all(|package| release.packages.contains(package) && request.source.contains(&package.source)));
        for target in &targets {
            let packages: Vec<_> = resolution.packages.iter().filter(|package| package.arch == target.arch).collect();
            prop_assert_eq!(packages.iter().map(|package| package.component).collect::<Vec<_>>(), Vec::from_iter(request.asked()));
            prop_assert!(packages.iter().all(|package| package.glibc.as_ref().is_some_and(|needs| *needs <= target.glibc)));
        }
    }
}
