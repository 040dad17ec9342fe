//! How one release fits the targets and the request.

use itertools::Itertools;

use super::select::Selector;
use super::{Obstacle, python};
use crate::catalog::{Catalog, HARDWARE, Release, supports_forward};
use crate::model::{Compatibility, CudaVersion, Gpu, Kind, Package, ReleaseVersion, Request, Target, Version};

#[derive(Clone, Debug)]
pub struct Assessment {
    pub cuda: ReleaseVersion,
    /// Empty if the release can be used.
    pub obstacles: Vec<Obstacle>,
    /// Set only if the release needs minor compatibility. It describes the oldest driver on which it does.
    pub minor_compatibility_on: Option<String>,
    /// What would be installed. A component that no source has is left out.
    pub packages: Vec<Package>,
}

impl Assessment {
    pub fn new(catalog: &Catalog, release: &Release, request: &Request, targets: &[Target]) -> Self {
        let series = release.cuda.series;
        let mut this =
            Self { cuda: release.cuda, obstacles: Vec::new(), minor_compatibility_on: None, packages: Vec::new() };
        let mut targets_with_old_drivers = Vec::new();
        let mut package_obstacles = Vec::new();
        // Packages are selected once for each architecture. `first` is the first target that has it.
        for first in targets.iter().unique_by(|target| target.arch) {
            let mut selector = Selector::run(catalog, release, request, first, targets);
            let not_native: Vec<&Target> = targets
                .iter()
                .filter(|target| target.arch == first.arch && target_fit(series, target) != Ok(DriverFit::Native))
                .collect();
            let may_use_forward = request.allows_forward()
                && !not_native.is_empty()
                && not_native.iter().flat_map(|target| &target.gpus).all(supports_forward);
            let forward_driver = if may_use_forward { selector.forward_driver(&not_native) } else { None };
            match forward_driver {
                Some(packages) => selector.packages.extend(packages),
                None => targets_with_old_drivers.extend(not_native),
            }
            this.packages.extend(selector.packages);
            package_obstacles.extend(selector.obstacles);
        }

        if let Some(range) = &request.cuda
            && !range.contains(release.cuda)
        {
            this.obstacles.push(Obstacle::Request(range.clone()));
        }
        this.obstacles.extend(python::release_obstacles(request, release.cuda));
        this.check_old_drivers(targets_with_old_drivers, request);
        let gpus = targets.iter().flat_map(|target| &target.gpus);
        this.obstacles.extend(gpus.filter_map(|gpu| gpu_obstacle(series, gpu)));
        this.obstacles.extend(without_repeated_causes(package_obstacles));
        this.obstacles = this.obstacles.into_iter().unique().collect();
        this
    }

    /// For the targets whose drivers don't run the release natively, records an obstacle or minor compatibility.
    fn check_old_drivers(&mut self, mut targets: Vec<&Target>, request: &Request) {
        // The oldest driver limits the most, so it's the one to name. Among those with the same CUDA version, prefer a
        // target that states its driver version.
        targets.sort_by_key(|target| (target.cuda, target.driver.is_none(), &target.driver));
        let Some(driver) = targets.first().map(|oldest| oldest.driver_name()) else { return };
        if let Some(obstacle) = targets.iter().find_map(|target| target_fit(self.cuda.series, target).err()) {
            self.obstacles.push(obstacle);
        } else if let Some(consumer) = request.consumers.iter().find(|consumer| consumer.ptx) {
            // Minor compatibility runs machine code only: a driver can't compile PTX from a newer release.
            self.obstacles.push(Obstacle::Ptx { driver, consumer: consumer.location().to_owned() });
        } else {
            self.minor_compatibility_on = Some(driver);
        }
    }

    pub(super) fn needs_minor_compatibility(&self) -> bool {
        self.minor_compatibility_on.is_some()
    }

    pub(super) fn has_forward_driver(&self) -> bool {
        self.packages.iter().any(|package| package.component.kind() == Kind::Driver)
    }

    /// The size of the download in bytes. Unknown when a component is missing.
    pub fn download_size(&self) -> Option<u64> {
        let is_complete = self.obstacles.iter().all(|obstacle| obstacle.unavailable_component().is_none());
        is_complete.then(|| Package::total_size(&self.packages))
    }

    pub fn compatibility(&self, any_driver_is_known: bool) -> Compatibility {
        match self.minor_compatibility_on {
            Some(_) => Compatibility::Minor,
            None if self.has_forward_driver() => Compatibility::Forward,
            None if any_driver_is_known => Compatibility::Native,
            None => Compatibility::Unchecked,
        }
    }

    /// One line for `list` and `--explain`.
    pub fn verdict(&self) -> String {
        match (&self.obstacles[..], &self.minor_compatibility_on) {
            ([], None) if self.has_forward_driver() => "fits under forward compatibility".to_owned(),
            ([], None) => "fits".to_owned(),
            ([], Some(driver)) => format!("minor compatibility only: newer than {driver}"),
            (obstacles, _) => Obstacle::describe(obstacles, "; "),
        }
    }
}

/// Keeps a message short when several packages fail for the same reason.
fn without_repeated_causes(mut obstacles: Vec<Obstacle>) -> Vec<Obstacle> {
    // A program built for another CUDA major disagrees with every library of the release, so name only the first.
    let is_major_mismatch = |obstacle: &Obstacle| matches!(obstacle, Obstacle::Major { component, .. } if component.kind() == Kind::Release);
    keep_first(&mut obstacles, is_major_mismatch);
    // A framework's limits on the release's libraries all say the same.
    let is_python_limit = |obstacle: &Obstacle| matches!(obstacle, Obstacle::PythonVersion { component, .. } if component.kind() == Kind::Release);
    keep_first(&mut obstacles, is_python_limit);
    // Meeting the newest glibc requirement meets the others too.
    let newest = obstacles.iter().rev().max_by_key(|obstacle| obstacle.glibc_needed()).cloned();
    obstacles.retain(|obstacle| obstacle.glibc_needed().is_none() || Some(obstacle) == newest.as_ref());
    obstacles
}

fn keep_first(obstacles: &mut Vec<Obstacle>, is_of_kind: impl Fn(&Obstacle) -> bool) {
    let first = obstacles.iter().find(|obstacle| is_of_kind(obstacle)).cloned();
    obstacles.retain(|obstacle| !is_of_kind(obstacle) || Some(obstacle) == first.as_ref());
}

pub(super) fn target_fit(series: CudaVersion, target: &Target) -> Result<DriverFit, Obstacle> {
    driver_fit(series, target.driver.as_ref(), target.cuda)
}

/// The two ways in which a driver can run a release without forward compatibility.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DriverFit {
    Native,
    /// Minor version compatibility: the release is newer than the driver, within the same major.
    Minor,
}

/// How a driver runs `series`. `driver_cuda` is the CUDA version that it reports.
///
/// With neither known, nothing rules a release out, so the answer is `Native`. The lock then says `unchecked`.
pub fn driver_fit(
    series: CudaVersion,
    driver: Option<&Version>,
    driver_cuda: Option<CudaVersion>,
) -> Result<DriverFit, Obstacle> {
    let floor = HARDWARE.minor_floors.get(&series.major);
    let below_floor = driver.zip(floor).is_some_and(|(driver, floor)| driver.is_known_below(floor));
    match driver_cuda {
        None if driver.is_none() => Ok(DriverFit::Native),
        Some(newest) if series <= newest => Ok(DriverFit::Native),
        Some(newest) if series.major == newest.major && !below_floor => Ok(DriverFit::Minor),
        _ => Err(Obstacle::Driver { driver: Target::describe_driver(driver, driver_cuda), needs: floor.cloned() }),
    }
}

/// Why `series` doesn't support the GPU. `None` if it does, or if the GPU's capability is unknown.
pub fn gpu_obstacle(series: CudaVersion, gpu: &Gpu) -> Option<Obstacle> {
    match HARDWARE.limits(gpu.capability?) {
        (Some(first), _) if series < first => Some(Obstacle::GpuTooNew { gpu: gpu.clone(), first }),
        (_, Some(last)) if series > last => Some(Obstacle::GpuDropped { gpu: gpu.clone(), last }),
        _ => None,
    }
}

/// The driver's branch, such as 550. For a target that gives only a CUDA version, the oldest branch that runs it.
pub fn branch_of(target: &Target) -> u32 {
    target.driver.as_ref().map(Version::major).or_else(|| HARDWARE.branch_for(target.cuda?)).unwrap_or(0)
}
