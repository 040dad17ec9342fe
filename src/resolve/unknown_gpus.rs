//! Choosing safely for a GPU that a report mentions, but that can't be identified.
//!
//! It could be any GPU that its driver supports. A release that supports the oldest and the newest of those supports
//! them all.

use crate::catalog::HARDWARE;
use crate::model::{Capability, CudaVersion, Gpu, Target};

/// Versions of `targets` to try, the most cautious first, with known GPUs standing in for each unknown one. Empty if
/// every GPU is known.
pub fn cautious_targets(targets: &[Target]) -> Vec<Vec<Target>> {
    if targets.iter().all(|target| target.gpus.iter().all(|gpu| gpu.capability.is_some())) {
        return Vec::new();
    }
    // An old glibc may rule out the newest GPUs. The oldest should still be covered then.
    [true, false].map(|with_newest| targets.iter().map(|it| with_stand_ins(it, with_newest)).collect()).into()
}

fn with_stand_ins(target: &Target, with_newest: bool) -> Target {
    let possible = possible_gpus(target);
    let mut extremes = vec![("oldest", possible.first())];
    if with_newest {
        // By first release, since a higher capability doesn't always need a newer CUDA.
        extremes.push(("newest", possible.iter().max_by_key(|capability| HARDWARE.limits(**capability).0)));
    }
    let mut target = target.clone();
    for gpu in target.gpus.clone().iter().filter(|gpu| gpu.capability.is_none()) {
        let name = gpu.name.as_deref().unwrap_or("an unknown GPU");
        target.gpus.extend(extremes.iter().filter_map(|(which, capability)| {
            Some(Gpu { name: Some(format!("the {which} GPU that {name} could be")), capability: Some(*(*capability)?) })
        }));
    }
    target
}

/// The GPUs that the target's driver supports and `series` doesn't, lowest first.
pub fn unsupported(target: &Target, series: CudaVersion) -> Vec<Capability> {
    let is_unsupported = |capability: &Capability| {
        super::gpu_obstacle(series, &Gpu { name: None, capability: Some(*capability) }).is_some()
    };
    possible_gpus(target).into_iter().filter(is_unsupported).collect()
}

pub fn possible_gpus(target: &Target) -> Vec<Capability> {
    target.cuda.map(|cuda| HARDWARE.gpus_of_driver(cuda)).unwrap_or_default()
}
