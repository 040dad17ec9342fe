//! Adding or removing components, keeping the rest, and installing the result.

use itertools::Itertools;

use super::install::{Options, Outcome, Step, install_with_edit};
use super::{Context, LockMode, PerEnvironment};
use crate::error::{Error, Result};
use crate::model::{Component, ComponentSpec, Consumer, ReleaseVersion, Request};
use crate::process::Process;
use crate::project::{ComponentEdit, ListEdit, Overrides, Project, SettingSources};

pub enum Action {
    Add(Vec<ComponentSpec>),
    Remove(Vec<Component>),
}

pub fn change_components(
    context: &Context,
    action: &Action,
    options: &Options,
    on_step: &mut dyn FnMut(Step<'_>, &Outcome) -> Result<()>,
) -> Result<PerEnvironment<Outcome>> {
    let plan_edit = |context: &Context| match action {
        Action::Add(specs) => plan_addition(specs, &options.overrides),
        Action::Remove(components) => plan_removal(context, &context.project()?, components, options),
    };
    install_with_edit(context, options, plan_edit, on_step)
}

fn plan_addition(specs: &[ComponentSpec], flags: &Overrides) -> Result<ComponentEdit> {
    let components = specs.iter().map(|spec| spec.component).collect_vec();
    let needed = components.iter().flat_map(|component| component.with_dependencies(None)).unique().collect_vec();
    if let Some(both) = needed.iter().find(|component| flags.without.contains(component)) {
        return Err(
            Error::usage(format!("this would add {both}, which --without names")).hint("Take it off --without.")
        );
    }
    let beyond_defaults = components.iter().copied().filter(|component| !component.definition().default);
    Ok(ComponentEdit {
        with: ListEdit { add: beyond_defaults.unique().collect(), remove: Vec::new() },
        without: ListEdit { add: Vec::new(), remove: needed },
        versions: ComponentSpec::ranges(specs),
    })
}

/// A component leaves `with`. It joins `without` only if a default, `for` or a group would otherwise bring it back.
fn plan_removal(
    context: &Context,
    project: &Project,
    components: &[Component],
    options: &Options,
) -> Result<ComponentEdit> {
    let components = components.iter().copied().unique().collect_vec();
    if let Some(both) = components.iter().find(|component| options.overrides.with.contains(component)) {
        return Err(Error::usage(format!("this would remove {both}, which --with names")).hint("Take it off --with."));
    }
    let locked = project.locked_environment()?;
    // The install reads the settings again, and gives their notes and warnings then.
    let silent = context.silenced();
    let upgrade = options.mode == LockMode::Upgrade;
    let sources = SettingSources {
        process: &silent.process,
        overrides: &options.overrides,
        project,
        locked: locked.as_ref(),
        upgrade,
    };
    let (before, _) = sources.request()?;
    let cuda = locked.as_ref().map(|locked| locked.cuda);
    check_rest(&context.process, &before, &components, cuda)?;

    let rest =
        Request { with: before.with.iter().copied().filter(|it| !components.contains(it)).collect(), ..before.clone() };
    // With no lock yet, the newest release stands in: it has the most optional components.
    let release = match cuda {
        Some(cuda) => Some(cuda),
        None => silent.catalog()?.releases().first().map(|newest| newest.cuda),
    };
    let optional = release.into_iter().flat_map(|release| rest.optional_components(release));
    let implied = rest.requested().into_iter().chain(optional).collect_vec();
    for component in &components {
        let is_there = before.requested().iter().any(|it| it.with_dependencies(cuda).contains(component))
            || implied.contains(component)
            || locked.iter().flat_map(|locked| &locked.packages).any(|package| package.component == *component);
        let consumers = before.consumers.iter().filter(|consumer| consumer.components.contains_key(component));
        if !is_there {
            let place = project.environment_name.as_ref().map(|name| format!(" from {name}")).unwrap_or_default();
            context.reporter().warn(format_args!("There is no {component} to remove{place}."));
        } else if let names = consumers.map(Consumer::location).join(" and ")
            && !names.is_empty()
        {
            context.reporter().warn(format_args!("Without {component}, {names} may not build or run."));
        }
    }
    let excluded = components.iter().copied().filter(|component| implied.contains(component)).collect();
    Ok(ComponentEdit {
        with: ListEdit { add: Vec::new(), remove: components },
        without: ListEdit { add: excluded, remove: Vec::new() },
        ..ComponentEdit::default()
    })
}

/// Fails if nothing would be left, or if what is left needs a removed component.
fn check_rest(process: &Process, before: &Request, removed: &[Component], cuda: Option<ReleaseVersion>) -> Result<()> {
    let rest = before.leaving_out(removed).requested();
    if rest.is_empty() {
        return Err(Error::usage("this would leave nothing to install").hint("Keep at least one component."));
    }
    let needs = |component: &Component| component.with_dependencies(cuda);
    let dependents = rest.iter().filter(|it| removed.iter().any(|gone| needs(it).contains(gone))).collect_vec();
    if dependents.is_empty() {
        return Ok(());
    }
    let needed = removed.iter().filter(|gone| dependents.iter().any(|it| needs(it).contains(gone))).join(" or ");
    let names = dependents.iter().join(" and ");
    let command = process.advise(&format!("remove {}", removed.iter().chain(dependents).join(" ")));
    Err(Error::usage(format!("{names} can't work without {needed}"))
        .hint(format!("To remove {names} too, run `{command}`.")))
}
