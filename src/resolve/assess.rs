//! How one release fits the targets and the request.

use std::fmt;

use crate::catalog::{HARDWARE, Release, is_jetson};
use crate::model::{
    Arch, Compatibility, Component, CudaRange, CudaVersion, Gpu, Package, ReleaseVersion, Request, Source, Target,
    Version,
};
use crate::util::text;

/// A reason why a release can't be used.
#[derive(Clone, Debug, PartialEq)]
pub enum Obstacle {
    Request(CudaRange),
    /// `needs` is the oldest driver that runs it at all.
    Driver {
        driver: String,
        needs: Option<Version>,
    },
    GpuDropped {
        gpu: Gpu,
        last: CudaVersion,
    },
    GpuTooNew {
        gpu: Gpu,
        first: CudaVersion,
    },
    Glibc {
        component: Component,
        needs: Version,
        has: Version,
    },
    Missing {
        component: Component,
        platform: String,
        sources: Vec<Source>,
    },
    /// One architecture gets one set of packages, and before CUDA 13 these two need different ones.
    JetsonAndServer,
}

#[derive(Clone, Debug)]
pub struct Assessment {
    pub cuda: ReleaseVersion,
    pub obstacles: Vec<Obstacle>,
    /// The driver on which it would run only under minor compatibility.
    pub newer_than: Option<String>,
    /// What would be installed, as far as it exists.
    pub packages: Vec<Package>,
}

impl Assessment {
    pub fn new(release: &Release, request: &Request, targets: &[Target]) -> Self {
        let series = release.cuda.series;
        let mut this = Self { cuda: release.cuda, obstacles: Vec::new(), newer_than: None, packages: Vec::new() };
        let refusing = request.cuda.iter().filter(|range| !range.contains(release.cuda));
        this.obstacles.extend(refusing.cloned().map(Obstacle::Request));
        // The oldest driver limits the most, so it's the one to name.
        if let Some(oldest) = targets
            .iter()
            .filter(|target| target.has_driver())
            .min_by_key(|target| (target.cuda, target.driver.is_none(), &target.driver))
        {
            let mut fits = std::iter::once(oldest)
                .chain(targets)
                .map(|target| driver_fit(series, target.driver.as_ref(), target.cuda));
            match fits.clone().find_map(Result::err) {
                Some(obstacle) => this.obstacles.push(obstacle),
                None => this.newer_than = fits.any(|native| native == Ok(false)).then(|| oldest.driver_name()),
            }
        }
        this.obstacles
            .extend(targets.iter().flat_map(|target| &target.gpus).filter_map(|gpu| gpu_obstacle(series, gpu)));
        for arch in text::unique(targets.iter().map(|target| target.arch)) {
            let targets: Vec<&Target> = targets.iter().filter(|target| target.arch == arch).collect();
            this.select(release, request, arch, &targets);
        }
        // One glibc is enough to name: the newest that is needed.
        let glibc_of = |obstacle: &Obstacle| obstacle.glibc_needed().cloned();
        let worst = this.obstacles.iter().rev().max_by_key(|obstacle| glibc_of(obstacle)).cloned();
        this.obstacles.retain(|obstacle| obstacle.glibc_needed().is_none() || Some(obstacle) == worst.as_ref());
        this.obstacles = text::unique(this.obstacles);
        this
    }

    fn select(&mut self, release: &Release, request: &Request, arch: Arch, targets: &[&Target]) {
        let boards: Vec<bool> = targets.iter().flat_map(|target| &target.gpus).map(is_jetson).collect();
        let jetson = arch == Arch::Aarch64 && release.cuda.series.major < 13 && boards.contains(&true);
        if jetson && boards.contains(&false) {
            self.obstacles.push(Obstacle::JetsonAndServer);
        }
        let Some(glibc) = targets.iter().map(|target| &target.glibc).min() else { return };
        let offer = |component: Component, source: Source| -> Vec<&Package> {
            let wanted = (arch, component, source, jetson);
            release
                .packages
                .iter()
                .filter(|package| (package.arch, package.component, package.source, package.jetson) == wanted)
                .collect()
        };
        let needs = |offer: &[&Package]| offer.iter().filter_map(|package| package.glibc.clone()).max();
        let loads = |offer: &Vec<&Package>| !offer.is_empty() && needs(offer).is_none_or(|needs| needs <= *glibc);

        // One source for everything, where there is one, means one host to reach.
        let components = request.components();
        let whole =
            request.source.iter().find(|source| components.iter().all(|component| loads(&offer(*component, **source))));
        for component in components {
            let offers: Vec<_> =
                whole.into_iter().chain(&request.source).map(|source| offer(component, *source)).collect();
            if let Some(offer) = offers.iter().find(|offer| loads(offer)) {
                self.packages.extend(offer.iter().copied().cloned());
            } else if let Some(offer) = offers.iter().filter(|offer| !offer.is_empty()).min_by_key(|offer| needs(offer))
            {
                self.packages.extend(offer.iter().copied().cloned());
                self.obstacles.extend(needs(offer).map(|needs| Obstacle::Glibc {
                    component,
                    needs,
                    has: glibc.clone(),
                }));
            } else {
                let platform = if jetson { "Jetson".to_owned() } else { arch.to_string() };
                self.obstacles.push(Obstacle::Missing { component, platform, sources: request.source.clone() });
            }
        }
    }

    /// Unknown when a component is missing.
    pub fn download(&self) -> Option<u64> {
        let whole = !self.obstacles.iter().any(|obstacle| matches!(obstacle, Obstacle::Missing { .. }));
        whole.then(|| Package::total_size(&self.packages))
    }

    /// `checked` says that some target has a known driver.
    pub fn compatibility(&self, checked: bool) -> Compatibility {
        match self.newer_than {
            Some(_) => Compatibility::Minor,
            None if checked => Compatibility::Native,
            None => Compatibility::Unchecked,
        }
    }

    /// For `list` and `--explain`.
    pub fn verdict(&self) -> String {
        match (&self.obstacles[..], &self.newer_than) {
            ([], None) => "fits".to_owned(),
            ([], Some(driver)) => format!("minor compatibility only: newer than {driver}"),
            (obstacles, _) => text::join(obstacles, "; "),
        }
    }
}

/// Whether the driver runs `series` natively (true) or under minor compatibility (false). An unknown driver runs all.
pub fn driver_fit(series: CudaVersion, driver: Option<&Version>, runs: Option<CudaVersion>) -> Result<bool, Obstacle> {
    let floor = HARDWARE.minor_floors.get(&series.major);
    let below_floor = driver.zip(floor).is_some_and(|(driver, floor)| driver.is_known_below(floor));
    match runs {
        None if driver.is_none() => Ok(true),
        Some(runs) if series <= runs => Ok(true),
        Some(runs) if series.major == runs.major && !below_floor => Ok(false),
        _ => Err(Obstacle::Driver { driver: Target::describe_driver(driver, runs), needs: floor.cloned() }),
    }
}

pub fn gpu_obstacle(series: CudaVersion, gpu: &Gpu) -> Option<Obstacle> {
    match HARDWARE.limits(gpu.capability?) {
        (Some(first), _) if series < first => Some(Obstacle::GpuTooNew { gpu: gpu.clone(), first }),
        (_, Some(last)) if series > last => Some(Obstacle::GpuDropped { gpu: gpu.clone(), last }),
        _ => None,
    }
}

impl Obstacle {
    pub fn glibc_needed(&self) -> Option<&Version> {
        if let Self::Glibc { needs, .. } = self { Some(needs) } else { None }
    }

    /// Ends the sentence "the newest that ...".
    pub fn as_limit(&self, native: bool) -> String {
        match self {
            Self::Request(range) => format!("matches cuda {range}"),
            Self::Driver { driver, .. } => format!("{driver} runs{}", if native { " natively" } else { "" }),
            Self::GpuDropped { gpu, .. } | Self::GpuTooNew { gpu, .. } => format!("supports {gpu}"),
            Self::Glibc { has, .. } => format!("loads on glibc {has}"),
            Self::Missing { platform, sources, .. } => {
                format!("is whole for {platform} in {}", text::join(sources, " or "))
            }
            Self::JetsonAndServer => "serves both Jetson boards and Arm servers".to_owned(),
        }
    }
}

impl fmt::Display for Obstacle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Request(range) => write!(f, "doesn't match cuda {range}"),
            Self::Driver { driver, needs: Some(needs) } => write!(f, "needs driver {needs} or later, not {driver}"),
            Self::Driver { driver, needs: None } => write!(f, "is too new for {driver}"),
            Self::GpuDropped { gpu, last } => write!(f, "has dropped {gpu}, whose last CUDA is {last}"),
            Self::GpuTooNew { gpu, first } => write!(f, "doesn't support {gpu}, whose first CUDA is {first}"),
            Self::Glibc { component, needs, has } => write!(f, "needs glibc {needs} for {component}, not {has}"),
            Self::Missing { component, platform, sources } => {
                write!(f, "has no {component} for {platform} in {}", text::join(sources, " or "))
            }
            Self::JetsonAndServer => f.write_str("has different builds for Jetson boards and Arm servers"),
        }
    }
}
