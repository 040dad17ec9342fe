//! `image --without` and `--runtime`: leaving components out of the image, while the lock keeps them.

use std::collections::BTreeSet;

use itertools::Itertools;

use crate::error::{Error, Result};
use crate::model::{Component, Consumer, Kind, LockedEnvironment, Package, ReleaseVersion, Source};
use crate::project::{Overrides, Project, SavedLock};
use crate::reporter::Reporter;

pub struct LeftOut(Vec<Component>);

impl LeftOut {
    /// Takes `--without` out of the flags that decide the lock. In a new project it stays, since the flags are then all
    /// that says what to lock.
    pub fn take_from(flags: &mut Overrides, project: &Project, saved: Option<&SavedLock>) -> Self {
        if saved.is_none() && project.config.is_none() {
            return Self(Vec::new());
        }
        let components = std::mem::take(&mut flags.without);
        // A lock that was made with this flag, against cudapin.yaml, is up to date only while the flag is repeated.
        if let Some(locked) = saved.map(|saved| &saved.file.environment.request.without)
            && components.iter().any(|component| locked.contains(component))
        {
            flags.without.extend(locked);
        }
        // A component under both flags is still an error.
        flags.without.extend(components.iter().filter(|component| flags.with.contains(component)));
        Self(components)
    }

    /// Adds the compilers, headers and tools, except those that a consumer uses while it runs, as JAX uses nvcc's `ptxas`.
    pub fn add_build_tools(&mut self, locked: &mut LockedEnvironment, reporter: &dyn Reporter) {
        let (cuda, all) = (locked.cuda, installed(locked));
        let runs_with_all_it_names = |consumer: &&Consumer| {
            consumer.python.is_some() || consumer.tree.is_none() && !consumer.components.contains_key(&Component::NVCC)
        };
        let mut kept = BTreeSet::new();
        for consumer in locked.request.consumers.iter().filter(runs_with_all_it_names) {
            let tools = consumer.components.keys().filter(|it| is_build_tool(**it) && all.contains(it));
            for tool in tools.filter(|tool| !self.0.contains(tool)) {
                reporter.note(format_args!("Keeping {tool}, which {} uses when it runs.", consumer.location()));
                kept.extend(tool.with_dependencies(Some(cuda)));
            }
        }
        // A group goes, because it has tools, so its libraries must be named themselves.
        let groups = locked.request.requested().into_iter().filter(|component| component.kind() == Kind::Group);
        let members = groups.flat_map(|group| group.optional_dependencies(cuda));
        let members = members.filter(|member| locked.packages.iter().any(|package| package.component == *member));
        locked.request.with.extend(members.filter(|member| member.is_selectable() && !is_build_tool(*member)));
        let tools = all.difference(&kept).filter(|it| it.is_selectable() && is_build_tool(**it));
        self.0 = self.0.iter().chain(tools).copied().unique().collect();
    }

    /// Removes the components from the image's copy of the lock, with whatever only they needed. Returns all that went.
    pub fn remove_from(
        mut self,
        locked: &mut LockedEnvironment,
        reporter: &dyn Reporter,
    ) -> Result<BTreeSet<Component>> {
        let before = installed(locked);
        self.0.retain(|component| before.contains(component));
        if self.0.is_empty() {
            return Ok(BTreeSet::new());
        }
        locked.request = locked.request.leaving_out(&self.0);
        if locked.request.requested().is_empty() && locked.request.python_consumers().next().is_none() {
            return Err(
                Error::usage("--without leaves nothing to put in the image").hint("Keep at least one component.")
            );
        }
        for component in locked.request.requested() {
            if let Some(needed) = component.with_dependencies(Some(locked.cuda)).iter().find(|it| self.0.contains(it)) {
                return Err(Error::usage(format!("--without names {needed}, and {component} needs it"))
                    .hint(format!("Remove {needed} from --without, or leave out {component} too.")));
            }
        }
        drop_unneeded_packages(locked);
        reporter
            .note(format_args!("Leaving {} out of the image, but not out of the lock.", self.0.iter().join(" and ")));
        Ok(&before - &installed(locked))
    }
}

fn is_build_tool(component: Component) -> bool {
    let definition = component.definition();
    definition.build_only || definition.command.is_some() || matches!(component.kind(), Kind::Compiler | Kind::Group)
}

/// Keeps the packages that the request still installs.
pub fn drop_unneeded_packages(locked: &mut LockedEnvironment) {
    let after = installed(locked);
    locked.packages.retain(|package| after.contains(&package.component) || package.component.kind() == Kind::Driver);
    if !after.contains(&Component::HEADERS) {
        remove_headers(&mut locked.packages, locked.cuda);
    }
}

/// The components that the request installs, with the optional ones.
fn installed(locked: &LockedEnvironment) -> BTreeSet<Component> {
    let LockedEnvironment { request, cuda, .. } = locked;
    let optional = request.optional_components(*cuda).into_iter().flat_map(|it| request.needed_for(it, *cuda));
    let components = optional.chain(request.components(*cuda));
    components.flat_map(|component| component.dependencies_from(Source::CondaForge).chain([component])).collect()
}

fn remove_headers(packages: &mut Vec<Package>, cuda: ReleaseVersion) {
    packages.retain(|package| {
        let names = package.component.archives(package.source, package.arch, cuda, &package.version);
        names.headers.iter().all(|name| name != package.name())
    });
    packages.iter_mut().for_each(|package| package.headers = false);
}
