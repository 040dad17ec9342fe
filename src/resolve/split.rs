//! Dividing targets into groups that each get their own best release.

use itertools::Itertools;

use super::resolve;
use crate::catalog::Catalog;
use crate::error::{Error, Result};
use crate::model::{Compatibility, ReleaseVersion, Request, Target};

/// Targets that agree on a release.
pub struct Group {
    pub cuda: ReleaseVersion,
    pub compatibility: Compatibility,
    pub targets: Vec<Target>,
}

/// The groups are in the order of their releases, oldest first. Fails if nothing fits some target even alone.
pub fn split(catalog: &Catalog, request: &Request, targets: &[Target]) -> Result<Vec<Group>> {
    let group_of = |targets: Vec<Target>| {
        let resolution = resolve(catalog, request, &targets, None)?;
        Ok(Group { cuda: resolution.cuda, compatibility: resolution.compatibility, targets })
    };
    let mut singles = Vec::new();
    for target in targets {
        let alone = group_of(vec![target.clone()]).map(|group| vec![group]).or_else(|error| {
            // `--gpu k80 --gpu b200` describes two kinds of node as one target.
            let each_gpu = target.gpus.iter().map(|gpu| Target { gpus: vec![gpu.clone()], ..target.clone() });
            let groups: Result<Vec<_>> = each_gpu.map(|target| group_of(vec![target])).collect();
            groups.ok().filter(|groups| !groups.is_empty()).ok_or(error)
        });
        singles.extend(alone.map_err(|error: Error| error.at(format_args!("for {}", target.summary())))?);
    }

    let mut groups: Vec<Group> = Vec::new();
    for single in singles.into_iter().sorted_by_key(|single| single.cuda) {
        // Sharing must cost neither of them anything. They may need different versions of an add-on, say.
        let join = |group: &Group| {
            let joined = group_of([&group.targets[..], &single.targets].concat()).ok()?;
            let is_same = |other: &Group| (other.cuda, other.compatibility) == (joined.cuda, joined.compatibility);
            (is_same(group) && is_same(&single)).then_some(joined)
        };
        let mut same_release = groups.iter_mut().filter(|group| group.cuda == single.cuda);
        match same_release.find_map(|group| Some((join(group)?, group))) {
            Some((joined, group)) => *group = joined,
            None => groups.push(single),
        }
    }
    Ok(groups)
}
