//! Naming the environments that `--split` makes.

use itertools::Itertools;

use crate::catalog::card_named_in;
use crate::model::{EnvironmentName, Gpu};
use crate::resolve::Group;

/// More GPUs than this make a name that is tiresome to type.
const MAX_GPUS: usize = 3;

/// After their GPUs if that tells them apart, as in `v100`, since that stays true after an upgrade. Otherwise after their
/// drivers too, or else their releases.
pub fn name_groups(groups: &[Group]) -> Vec<EnvironmentName> {
    let schemes: [fn(&Group) -> Option<String>; 3] = [
        gpus,
        |group| Some(format!("{}-{}", gpus(group)?, driver_branch(group)?)),
        |group| Some(format!("cuda-{}", group.cuda.series)),
    ];
    let names_by = |scheme: &fn(&Group) -> Option<String>| {
        let names: Vec<EnvironmentName> = groups.iter().map(|it| scheme(it)?.parse().ok()).collect::<Option<_>>()?;
        names.iter().all_unique().then_some(names)
    };
    let numbered = |number| format!("nodes-{number}").parse().expect("a valid name");
    schemes.iter().find_map(names_by).unwrap_or_else(|| (1..=groups.len()).map(numbered).collect())
}

fn gpus(group: &Group) -> Option<String> {
    let gpus = group.targets.iter().flat_map(|target| &target.gpus).sorted_by_key(|gpu| gpu.capability);
    let names = gpus.map(short_name).unique().collect::<Option<Vec<_>>>()?;
    (1..=MAX_GPUS).contains(&names.len()).then(|| names.join("-"))
}

fn short_name(gpu: &Gpu) -> Option<String> {
    let card = gpu.name.as_deref().and_then(card_named_in).and_then(|card| card.name);
    card.map(|card| card.to_lowercase().replace(' ', "")).or_else(|| Some(gpu.capability?.sm()))
}

fn driver_branch(group: &Group) -> Option<u32> {
    group.targets.iter().filter_map(|target| Some(target.driver.as_ref()?.major())).min()
}
