//! `--with`, `--without`, `--for` and `--gpu` each replace a list, so someone who meant to add to it would lose the rest.

use itertools::Itertools;

use crate::catalog::card_named_in;
use crate::inspect;
use crate::model::{Component, ComponentSpec, Consumer, Gpu, LockedEnvironment, Request, Target};
use crate::process::Process;
use crate::project::{Overrides, PROJECT_TREE, Project, for_flags};
use crate::util::text;

/// A warning for each flag that drops something from the lock's list, with the flag that would keep it.
pub fn warnings(
    process: &Process,
    project: &Project,
    old: &LockedEnvironment,
    new: &Request,
    flags: &Overrides,
) -> Vec<String> {
    let installed = new.components(old.cuda);
    let names = |components: &[&Component]| components.iter().join(" and ");
    let mut warnings = Vec::new();

    let is_removed =
        |component: &Component| new.without.contains(component) || flags.edit.with.remove.contains(component);
    let loses_range = |spec: &ComponentSpec| {
        let is_restated = [&flags.versions, &flags.edit.versions].iter().any(|it| it.contains_key(&spec.component));
        spec.versions.is_some() && !is_restated
    };
    let is_lost = |spec: &ComponentSpec| !installed.contains(&spec.component) || loses_range(spec);
    let dropped = old.request.with_specs().filter(|spec| is_lost(spec) && !is_removed(&spec.component)).collect_vec();
    if !flags.with.is_empty() && !dropped.is_empty() {
        warnings.push(format!(
            "This drops {}, because --with replaces the list. To add to it: --with {}",
            dropped.iter().join(" and "),
            ComponentSpec::shell_list(dropped.iter().cloned().chain(new.with_specs()).unique_by(|spec| spec.component))
        ));
    }

    // One that --with names, or that such a component needs, is meant to come back.
    let is_wanted = |component: &Component| new.with.iter().any(|it| it.with_dependencies(None).contains(component));
    let back = old.request.without.iter().filter(|it| installed.contains(it) && !is_wanted(it)).collect_vec();
    if !flags.without.is_empty() && !back.is_empty() {
        warnings.push(format!(
            "This brings back {}, because --without replaces the list. To add to it: --without {}",
            names(&back),
            back.iter().copied().chain(&new.without).join(",")
        ));
    }

    // The project's folder has one name as a folder of programs, and another as a source tree.
    let own_names = [PROJECT_TREE.to_owned(), inspect::name_of(&project.root, &project.root)];
    let is_same = |a: &String, b: &String| a == b || (own_names.contains(a) && own_names.contains(b));
    let is_kept = |old: &Consumer| new.consumers.iter().any(|consumer| is_same(&consumer.name, &old.name));
    let dropped = old.request.consumers.iter().filter(|it| !is_kept(it)).map(Consumer::location).collect_vec();
    // `--for none` leaves no consumer, and means to drop them all.
    if !flags.consumers.is_empty() && !new.consumers.is_empty() && !dropped.is_empty() {
        let advice = project.advice(process, Some(old));
        let values = dropped.iter().map(|location| advice.as_typed(location)).chain(flags.consumers.clone());
        warnings.push(format!(
            "This drops what {} needs, because --for replaces the list. To add to it:{}",
            dropped.iter().join(" or "),
            for_flags(values)
        ));
    }
    warnings
}

/// Without `--target`, `--gpu` replaces the GPUs of every target.
pub fn dropped_gpus_warning(old: &LockedEnvironment, new: &[Target], flags: &Overrides) -> Option<String> {
    let kept = new.iter().flat_map(|target| &target.gpus).unique().collect_vec();
    let is_dropped = |gpu: &&Gpu| gpu.capability.is_some() && kept.iter().all(|it| it.capability != gpu.capability);
    let dropped = old.targets.iter().flat_map(|target| &target.gpus).unique().filter(is_dropped).collect_vec();
    // A name also tells a GeForce card from a data-centre one, but `--gpu` takes only the names that it knows.
    let as_typed = |gpu: &Gpu| {
        let card = gpu.name.as_deref().and_then(card_named_in).filter(|card| card.capability == gpu.capability);
        card.and_then(|card| card.name).or_else(|| Some(gpu.capability?.sm()))
    };
    (!flags.gpu.is_empty() && flags.target.is_empty() && !dropped.is_empty()).then(|| {
        let all = dropped.iter().chain(&kept).filter_map(|gpu| as_typed(gpu)).join(",");
        format!(
            "This drops {}, because --gpu replaces the list. To add to it: --gpu {}",
            dropped.iter().join(" and "),
            text::shell_word(&all)
        )
    })
}
