//! Whether a lock's release and packages fit the request and the targets that it records.

use itertools::Itertools;

use crate::catalog::{BASELINE, HARDWARE, is_jetson, supports_forward};
use crate::model::{Arch, Compatibility, Component, Gpu, Kind, LockedEnvironment, Package, Target};
use crate::resolve::assess::{branch_of, target_fit};
use crate::resolve::{DriverFit, Obstacle, gpu_obstacle, python};

/// One way in which a lock doesn't fit a target, by today's tables.
pub struct Misfit {
    pub problem: String,
    /// Whether every cudapin has known this limit.
    pub is_in_baseline: bool,
}

impl Misfit {
    fn certain(problem: String) -> Self {
        Self { problem, is_in_baseline: true }
    }
}

fn describe(locked: &LockedEnvironment, obstacle: &Obstacle) -> String {
    format!("its CUDA {} {obstacle}", locked.cuda)
}

pub fn request_problems(locked: &LockedEnvironment) -> Vec<String> {
    let request = &locked.request;
    let mut problems = Vec::new();
    if let Some(range) = request.cuda.as_ref().filter(|range| !range.contains(locked.cuda)) {
        problems.push(describe(locked, &Obstacle::Request(range.clone())));
    }
    problems.extend(python::release_obstacles(request, locked.cuda).map(|obstacle| describe(locked, &obstacle)));
    for Package { component, version, source, .. } in &locked.packages {
        // GCC and the forward-compatibility driver may come from conda-forge whatever the request says.
        if matches!(component.kind(), Kind::Release | Kind::AddOn) && !request.source.contains(source) {
            problems.push(format!("its {component} is from {source}, which `source` leaves out"));
        }
        if component.kind() == Kind::Driver && !request.allows_forward() {
            problems.push("it has a forward-compatibility driver, which `compat` doesn't allow".to_owned());
        }
        if component.kind() == Kind::AddOn && !request.accepts(*component, version) {
            problems.push(format!("its {component} {version} doesn't match {}", request.spec(*component)));
        }
        let has = version.major();
        for consumer in &request.consumers {
            if let Some(needs) = consumer.components.get(component).filter(|it| !it.is_empty() && !it.contains(&has)) {
                let (consumer, needs) = (consumer.location().to_owned(), needs.clone());
                problems.push(format!("it {}", Obstacle::Major { component: *component, consumer, needs, has }));
            }
        }
    }
    problems
}

pub fn glibc_problem(locked: &LockedEnvironment) -> Option<String> {
    let problems = locked.targets.iter().cartesian_product(&locked.packages).filter_map(|(target, package)| {
        // Programs that are linked against a sysroot need its glibc.
        let needs = if package.component == Component::SYSROOT { &package.version } else { package.glibc.as_ref()? };
        (package.arch == target.arch && *needs > target.glibc).then_some((needs, package.component, &target.glibc))
    });
    let (needs, component, has) = problems.max()?;
    Some(describe(locked, &Obstacle::Glibc { component, needs: needs.clone(), has: has.clone() }))
}

pub fn misfits(locked: &LockedEnvironment) -> Vec<Misfit> {
    let mut misfits = driver_misfits(locked);
    for target in &locked.targets {
        misfits.extend(target.gpus.iter().filter_map(|gpu| gpu_misfit(locked, target.arch, gpu)));
    }
    misfits
}

fn driver_misfits(locked: &LockedEnvironment) -> Vec<Misfit> {
    let mut misfits = Vec::new();
    let mut minor_on = None;
    for target in &locked.targets {
        let forward_driver = locked.packages_of(target.arch, Component::COMPAT).next();
        match (target_fit(locked.cuda.series, target), forward_driver) {
            (Ok(DriverFit::Native), _) => {}
            (_, Some(driver)) => misfits.extend(forward_misfit(locked, driver, target)),
            (Ok(DriverFit::Minor), None) => minor_on = Some(target.driver_name()),
            (Err(obstacle), None) => misfits.push(Misfit::certain(describe(locked, &obstacle))),
        }
    }
    if misfits.is_empty() {
        misfits.extend(compatibility_problem(locked, minor_on).map(Misfit::certain));
    }
    misfits
}

/// `minor_on` is a driver that needs minor compatibility, if there is one.
fn compatibility_problem(locked: &LockedEnvironment, minor_on: Option<String>) -> Option<String> {
    let (cuda, stated) = (locked.cuda, locked.compatibility);
    if let Some(driver) = minor_on {
        if let Some(consumer) = locked.request.consumers.iter().find(|consumer| consumer.ptx) {
            return Some(describe(locked, &Obstacle::Ptx { driver, consumer: consumer.location().to_owned() }));
        }
        return (stated != Compatibility::Minor)
            .then(|| format!("it says `{stated}`, but CUDA {cuda} is newer than {driver}"));
    }
    let actual = if locked.packages.iter().any(|package| package.component == Component::COMPAT) {
        Compatibility::Forward
    } else if locked.targets.iter().any(Target::has_driver) {
        Compatibility::Native
    } else {
        Compatibility::Unchecked
    };
    (stated != actual).then(|| format!("it says `{stated}`, but its targets and packages make it `{actual}`"))
}

fn forward_misfit(locked: &LockedEnvironment, driver: &Package, target: &Target) -> Option<Misfit> {
    let subject = format!("its forward-compatibility driver {}", driver.version);
    if let Some(gpu) = target.gpus.iter().find(|gpu| !supports_forward(gpu)) {
        return Some(Misfit::certain(format!("{subject} doesn't work with {gpu}")));
    }
    // A newer cudapin may have locked a driver that these tables say nothing about.
    if HARDWARE.is_newer_driver(&driver.version) {
        return None;
    }
    let (cuda, branch) = (HARDWARE.cuda_for_driver(&driver.version)?, branch_of(target));
    if cuda < locked.cuda.series {
        return Some(Misfit::certain(format!("{subject} is too old for CUDA {}", locked.cuda)));
    }
    (!HARDWARE.runs_forward(cuda, branch)).then(|| Misfit {
        problem: format!("{subject} doesn't run on {}", target.driver_name()),
        is_in_baseline: BASELINE.rules_out_forward(cuda, branch),
    })
}

fn gpu_misfit(locked: &LockedEnvironment, arch: Arch, gpu: &Gpu) -> Option<Misfit> {
    let (series, capability) = (locked.cuda.series, gpu.capability?);
    if let Some(obstacle) = gpu_obstacle(series, gpu) {
        let is_in_baseline = BASELINE.rules_out_release(series, capability);
        return Some(Misfit { problem: describe(locked, &obstacle), is_in_baseline });
    }
    let has_jetson_builds = arch == Arch::Aarch64 && series.major < 13;
    locked.packages.iter().filter(|package| package.arch == arch).find_map(|package| {
        let Package { component, version, .. } = package;
        if !HARDWARE.add_on_supports(package, capability) {
            let problem = format!("its {component} {version} has no code for {gpu}");
            return Some(Misfit { problem, is_in_baseline: BASELINE.rules_out_add_on(package, capability) });
        }
        (has_jetson_builds && component.kind() == Kind::Release && package.jetson != is_jetson(gpu)).then(|| Misfit {
            problem: format!(
                "its {component} is built for {}, not for {gpu}",
                if package.jetson { "Jetson boards" } else { "Arm servers" }
            ),
            is_in_baseline: BASELINE.knows_gpu(capability),
        })
    })
}
