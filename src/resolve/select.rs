//! Which archives hold the requested components of one release, for one architecture.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use itertools::Itertools;

use super::Obstacle;
use super::assess::branch_of;
use crate::catalog::{Catalog, HARDWARE, Release, is_jetson};
use crate::model::{Arch, Component, Gpu, Kind, Package, Request, Source, Target, Version};

/// The archives of one version of one component, from one source. They are installed together. Never empty.
type Candidate = Vec<Package>;

pub struct Selector<'a> {
    catalog: &'a Catalog,
    release: &'a Release,
    request: &'a Request,
    arch: Arch,
    gpus: Vec<&'a Gpu>,
    /// The oldest glibc among the targets.
    glibc: &'a Version,
    needs_jetson_builds: bool,
    components: BTreeSet<Component>,
    pub packages: Vec<Package>,
    pub obstacles: Vec<Obstacle>,
}

fn glibc_needed(packages: &[Package]) -> Option<&Version> {
    packages.iter().filter_map(|package| package.glibc.as_ref()).max()
}

impl<'a> Selector<'a> {
    /// Selects for `first` and the other targets of its architecture.
    pub fn run(
        catalog: &'a Catalog,
        release: &'a Release,
        request: &'a Request,
        first: &'a Target,
        targets: &'a [Target],
    ) -> Self {
        let arch = first.arch;
        let targets = targets.iter().filter(|target| target.arch == arch);
        let gpus: Vec<&Gpu> = targets.clone().flat_map(|target| &target.gpus).collect();
        let needs_jetson_builds =
            arch == Arch::Aarch64 && release.cuda.series.major < 13 && gpus.iter().any(|gpu| is_jetson(gpu));
        let mut obstacles = Vec::new();
        if needs_jetson_builds && !gpus.iter().all(|gpu| is_jetson(gpu)) {
            obstacles.push(Obstacle::JetsonAndServer);
        }
        let mut this = Self {
            catalog,
            release,
            request,
            arch,
            gpus,
            glibc: targets.map(|target| &target.glibc).min().unwrap_or(&first.glibc),
            needs_jetson_builds,
            components: request.components(release.cuda),
            packages: Vec::new(),
            obstacles,
        };
        this.select();
        this
    }

    fn select(&mut self) {
        let components = self.components.clone();
        let sources = self.sources_in_order();
        for &component in components.iter().filter(|component| component.kind() != Kind::Group) {
            match self.suitable_candidates(component, &sources) {
                Ok(candidates) => self.choose(component, candidates),
                Err(obstacle) => self.obstacles.push(obstacle),
            }
        }
        for component in self.request.optional_components(self.release.cuda) {
            self.add_if_available(component, &sources);
        }
        let of_builds = self.packages.iter().flat_map(|package| package.component.dependencies_from(package.source));
        for component in of_builds.unique().collect_vec() {
            self.choose(component, self.conda_candidates(component));
        }
    }

    fn suitable_candidates(&self, component: Component, sources: &[Source]) -> Result<Vec<Candidate>, Obstacle> {
        match component.kind() {
            kind if kind.is_only_on_conda() => Ok(self.conda_candidates(component)),
            Kind::AddOn => self.add_on_candidates(component, sources),
            _ => Ok(self.candidates(component, sources)),
        }
    }

    /// Adds an optional component with its dependencies, if every one of them is available.
    fn add_if_available(&mut self, component: Component, sources: &[Source]) {
        let mut needed = self.request.to_install_for(component, self.release.cuda);
        // A build tool may want its own copy of a supplied component.
        needed.insert(component);
        let absent = needed.into_iter().filter(|it| self.packages.iter().all(|package| package.component != *it));
        let first_fit = |it| self.candidates(it, sources).into_iter().find(|candidate| self.fits_glibc(candidate));
        let chosen: Option<Vec<Candidate>> = absent.map(first_fit).collect();
        self.packages.extend(chosen.into_iter().flatten().flatten());
    }

    /// The request's sources, starting with the first that has all of the release's components. An install then needs
    /// to reach only one host.
    fn sources_in_order(&self) -> Vec<Source> {
        let has_everything = |source: &&Source| {
            self.components.iter().filter(|component| component.kind() == Kind::Release).all(|component| {
                self.candidates(*component, &[**source]).iter().any(|candidate| self.fits_glibc(candidate))
            })
        };
        let complete = self.request.source.iter().find(has_everything);
        complete.into_iter().chain(&self.request.source).copied().unique().collect()
    }

    /// A forward-compatibility driver that runs this release on all of `targets`: the oldest branch that does, at its
    /// newest version.
    pub fn forward_driver(&self, targets: &[&Target]) -> Option<Vec<Package>> {
        let series = self.release.cuda.series;
        let runs_release = |candidate: &Candidate| {
            HARDWARE.cuda_for_driver(&candidate[0].version).is_some_and(|cuda| {
                cuda >= series
                    && cuda.major == series.major
                    && targets.iter().all(|target| HARDWARE.runs_forward(cuda, branch_of(target)))
            })
        };
        // No wheel holds a driver, so conda-forge is always allowed as the last resort.
        let sources = self.request.source.iter().copied().chain([Source::CondaForge]).unique().collect_vec();
        let rank = |candidate: &Candidate| {
            let Package { source, version, .. } = &candidate[0];
            (sources.iter().position(|other| other == source), version.major(), Reverse(version.clone()))
        };
        Component::all()
            .filter(|component| component.kind() == Kind::Driver)
            .flat_map(|driver| self.candidates(driver, &sources))
            .filter(|candidate| runs_release(candidate) && self.fits_glibc(candidate))
            .min_by_key(rank)
    }

    fn fits_glibc(&self, packages: &[Package]) -> bool {
        glibc_needed(packages).is_none_or(|needed| needed <= self.glibc)
    }

    /// The component's candidates in the order of `sources`, and within a source the newest first.
    fn candidates(&self, component: Component, sources: &[Source]) -> Vec<Candidate> {
        let cuda = self.release.cuda;
        let kind = component.kind();
        let listed = if kind == Kind::Release { &self.release.packages } else { &self.catalog.extras };
        let available: Vec<&Package> = listed
            .iter()
            .filter(|package| package.arch == self.arch && package.component == component)
            .filter(|package| kind.is_only_on_conda() || package.jetson == self.needs_jetson_builds)
            .filter(|package| package.for_cuda.is_none_or(|major| major == cuda.series.major))
            .collect();
        let versions: BTreeSet<&Version> = available.iter().map(|package| &package.version).collect();
        let wants_headers =
            matches!(kind, Kind::Release | Kind::AddOn) && self.components.contains(&Component::HEADERS);
        let candidate = |source: Source, version: &Version| {
            let header_names = component.archives(source, self.arch, cuda, version).headers;
            let packages = available.iter().filter(|package| package.source == source && package.version == *version);
            let (header_packages, main_packages): (Vec<&Package>, Vec<&Package>) =
                packages.partition(|package| header_names.iter().any(|name| name == package.name()));
            if main_packages.is_empty() || wants_headers && header_packages.len() < header_names.len() {
                return None;
            }
            // If the headers have their own archives, the main ones aren't marked. They then keep their store keys, and
            // adding `headers` doesn't download the libraries again.
            let headers = wants_headers && header_names.is_empty();
            let mut candidate: Candidate =
                main_packages.into_iter().map(|package| Package { headers, ..package.clone() }).collect();
            if wants_headers {
                candidate
                    .extend(header_packages.into_iter().map(|package| Package { headers: true, ..package.clone() }));
            }
            Some(candidate)
        };
        sources
            .iter()
            .flat_map(|source| versions.iter().rev().filter_map(|version| candidate(*source, version)))
            .collect()
    }

    /// The candidates that support every GPU, newest first. The order of `sources` only decides between equal versions.
    /// Fails if the requested versions or the GPUs rule out every one.
    fn add_on_candidates(&self, component: Component, sources: &[Source]) -> Result<Vec<Candidate>, Obstacle> {
        let supports = |candidate: &Candidate, gpu: &Gpu| {
            gpu.capability.is_none_or(|capability| HARDWARE.add_on_supports(&candidate[0], capability))
        };
        let add_on = self.request.spec(component);
        let (accepted, unwanted): (Vec<_>, Vec<_>) = self
            .candidates(component, sources)
            .into_iter()
            .partition(|candidate| self.request.accepts(component, &candidate[0].version));
        if accepted.is_empty() && !unwanted.is_empty() {
            return Err(Obstacle::AddOnVersion(add_on));
        }
        let (mut fitting, unfit): (Vec<_>, Vec<_>) =
            accepted.into_iter().partition(|candidate| self.gpus.iter().all(|gpu| supports(candidate, gpu)));
        if fitting.is_empty() && !unfit.is_empty() {
            let at_fault = self.gpus.iter().filter(|gpu| unfit.iter().any(|candidate| !supports(candidate, gpu)));
            return Err(Obstacle::AddOnGpus { add_on, gpus: at_fault.copied().unique().cloned().collect() });
        }
        fitting.sort_by_key(|candidate| Reverse(candidate[0].version.clone()));
        Ok(fitting)
    }

    fn conda_candidates(&self, component: Component) -> Vec<Candidate> {
        let mut candidates = self.candidates(component, &[Source::CondaForge]);
        if component == Component::GCC {
            let accepted = HARDWARE.gcc_range(self.release.cuda.series);
            candidates.retain(|candidate| accepted.contains(&candidate[0].version.major()));
        } else if component == Component::SYSROOT {
            // A sysroot's version is its glibc's, which the programs linked against it will need. So prefer the oldest
            // that is still new enough for the CUDA libraries.
            candidates.retain(|candidate| candidate[0].version <= *self.glibc);
            let needed = glibc_needed(&self.packages);
            let oldest_sufficient = candidates.iter().rposition(|candidate| Some(&candidate[0].version) >= needed);
            candidates.drain(..oldest_sufficient.unwrap_or(0));
        }
        candidates
    }

    /// Adds the first candidate that meets every limit. If none does, adds the closest, and records its obstacle.
    fn choose(&mut self, component: Component, mut candidates: Vec<Candidate>) {
        let Some(first) = candidates.first().cloned() else {
            let platform = if self.needs_jetson_builds { "Jetson".to_owned() } else { self.arch.to_string() };
            let sources = if component.kind().is_only_on_conda() {
                vec![Source::CondaForge]
            } else {
                self.request.source.clone()
            };
            self.obstacles.push(Obstacle::Missing { component, platform, sources });
            return;
        };
        for consumer in &self.request.consumers {
            let Some(majors) = consumer.components.get(&component).filter(|majors| !majors.is_empty()) else {
                continue;
            };
            candidates.retain(|candidate| majors.contains(&candidate[0].version.major()));
            if candidates.is_empty() {
                self.obstacles.push(Obstacle::Major {
                    component,
                    consumer: consumer.location().to_owned(),
                    needs: majors.clone(),
                    has: first[0].version.major(),
                });
                self.packages.extend(first);
                return;
            }
        }
        for (consumer, python) in self.request.python_consumers() {
            // A copy for the build tools needn't suit a framework that has its own.
            let Some(needs) = python.versions.get(&component).filter(|_| !python.supplies.contains_key(&component))
            else {
                continue;
            };
            candidates.retain(|candidate| needs.contains(&candidate[0].version));
            if candidates.is_empty() {
                let (consumer, needs) = (consumer.location().to_owned(), needs.clone());
                self.obstacles.push(Obstacle::PythonVersion { component, consumer, needs });
                self.packages.extend(first);
                return;
            }
        }
        let chosen = candidates
            .iter()
            .find(|candidate| self.fits_glibc(candidate))
            .or_else(|| candidates.iter().min_by_key(|candidate| glibc_needed(candidate)))
            .unwrap_or(&first);
        if let Some(needed) = glibc_needed(chosen).filter(|needed| *needed > self.glibc) {
            self.obstacles.push(Obstacle::Glibc { component, needs: needed.clone(), has: self.glibc.clone() });
        }
        self.packages.extend(chosen.iter().cloned());
    }
}
