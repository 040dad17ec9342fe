//! Which definitions of the components a lock is read with: 0.1.0's, or today's.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use super::{ArchiveNames, Component, Definition, Kind, ScopedName};
use crate::model::{Arch, ReleaseVersion, Request, Source, Version, format_1};

static FORMAT_1: LazyLock<Vec<Definition>> = LazyLock::new(|| {
    yaml_serde::from_str(include_str!("../../../manifests/format-1/components.yaml"))
        .expect("the built-in file is valid")
});

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Definitions {
    /// A component that has since gained a dependency or an archive is whole without it.
    Format1,
    Current,
}

impl Definitions {
    fn of(self, component: Component) -> &'static Definition {
        let frozen = match self {
            Self::Format1 => FORMAT_1.iter().find(|definition| definition.name == component.name()),
            Self::Current => None,
        };
        frozen.unwrap_or_else(|| component.definition())
    }

    /// The requested components and their dependencies.
    pub fn required(self, request: &Request, cuda: ReleaseVersion) -> BTreeSet<Component> {
        match self {
            Self::Format1 => {
                let requested = request.requested_with_defaults(&format_1::defaults());
                requested.into_iter().flat_map(|component| self.with_dependencies(component, Some(cuda))).collect()
            }
            Self::Current => request.components(cuda).into_iter().filter(|it| it.kind() != Kind::Group).collect(),
        }
    }

    pub(super) fn with_dependencies(self, component: Component, cuda: Option<ReleaseVersion>) -> BTreeSet<Component> {
        let applies = |need: &&ScopedName| cuda.map_or(need.scope.is_none(), |cuda| need.applies_to(cuda));
        let needs = self.of(component).needs.iter().filter(applies).filter_map(|need| Component::by_name(&need.name));
        needs.flat_map(|need| self.with_dependencies(need, cuda)).chain([component]).collect()
    }

    /// What a source calls the archives of one version of a component, in one release.
    pub fn archives(
        self,
        component: Component,
        source: Source,
        arch: Arch,
        cuda: ReleaseVersion,
        version: &Version,
    ) -> ArchiveNames {
        let definition = self.of(component);
        let scope = if component.kind() == Kind::AddOn { version.as_release() } else { cuda };
        let applicable = |names: &[ScopedName]| {
            names.iter().filter(|name| name.applies_to(scope)).map(|name| name.for_arch(arch)).collect()
        };
        ArchiveNames {
            main: applicable(definition.archive_names(source)),
            headers: applicable(definition.header_archive_names(source)),
        }
    }
}
