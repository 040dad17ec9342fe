//! What the user asks for, apart from the machines to run it on.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::{
    Component, ComponentSpec, CudaRange, Kind, PythonRecord, ReleaseVersion, Source, Version, VersionRange, named_enum,
};

named_enum!(Prefer, "preference", {
    Newest = "newest",
    Smallest = "smallest",
});

named_enum!(
    /// The `--compat` setting: whether a newer libcuda in the prefix may replace the machine's own.
    Compat, "kind of compatibility", {
    None = "none" | "off",
    Forward = "forward",
});

named_enum!(
    /// How a release runs on the targets' drivers.
    Compatibility, "compatibility", {
    Native = "native",
    /// Newer than a driver, within one major: compiled code runs, and PTX doesn't.
    Minor = "minor",
    /// Newer than a driver, and run by a newer libcuda from the prefix.
    Forward = "forward",
    /// No driver is known.
    Unchecked = "unchecked",
});

named_enum!(
    /// Which of a source tree's files its needs came from.
    TreeParts, "part of a source tree", {
    Source = "source",
    SourceAndPrograms = "source-and-programs",
});

/// One value of `--for`, a preset or a path, with what it needs. The lock records it, so that installing works on a
/// machine that doesn't have the program.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Consumer {
    /// A preset's name, or a path relative to the project such as `./bin/app`. A path outside it keeps only its file name.
    pub name: String,
    /// The major versions that it accepts of each component. An empty set means any.
    pub components: BTreeMap<Component, BTreeSet<u32>>,
    /// It loads PTX, which fails under minor compatibility.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub ptx: bool,
    /// Set only for a source tree.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tree: Option<TreeParts>,
    /// If it needs `static`, the libraries whose static forms it links to. An empty set means all.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub static_libraries: BTreeSet<Component>,
    /// Set only for a Python environment or a file of pins.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub python: Option<PythonRecord>,
    /// A preset's warning for the user. It isn't written to the lock.
    #[serde(default, skip_serializing)]
    pub note: Option<String>,
}

impl Consumer {
    /// Its name, or for a Python environment the path to it, which may lead out of the project.
    pub fn location(&self) -> &str {
        self.python.as_ref().and_then(|python| python.path.as_deref()).unwrap_or(&self.name)
    }

    /// Whether this version of the component will do for it.
    pub fn accepts(&self, component: Component, version: &Version) -> bool {
        let majors = self.components.get(&component).filter(|majors| !majors.is_empty());
        majors.is_none_or(|majors| majors.contains(&version.major()))
            && self.python.iter().filter_map(|python| python.versions.get(&component)).all(|it| it.contains(version))
    }

    /// Whether a file's sonames have settled the major version of any component.
    pub fn limits_majors(&self) -> bool {
        self.components.values().any(|majors| !majors.is_empty())
    }

    pub fn has_frameworks(&self) -> bool {
        self.python.as_ref().is_some_and(|python| !python.frameworks.is_empty())
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Request {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cuda: Option<CudaRange>,
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub with: BTreeSet<Component>,
    /// The versions that will do, for those add-ons in `with` that were given any.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub versions: BTreeMap<Component, VersionRange>,
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub without: BTreeSet<Component>,
    #[serde(default, rename = "for", skip_serializing_if = "Vec::is_empty")]
    pub consumers: Vec<Consumer>,
    /// In order of preference.
    pub source: Vec<Source>,
    pub prefer: Prefer,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub compat: Option<Compat>,
}

impl Default for Request {
    fn default() -> Self {
        Self {
            cuda: None,
            with: BTreeSet::new(),
            versions: BTreeMap::new(),
            without: BTreeSet::new(),
            consumers: Vec::new(),
            source: Source::ALL.to_vec(),
            prefer: Prefer::Newest,
            compat: None,
        }
    }
}

impl Request {
    /// The defaults and the components that `with` and `for` name, less those under `without`.
    pub fn requested(&self) -> BTreeSet<Component> {
        self.requested_with_defaults(&Vec::from_iter(Component::defaults()))
    }

    /// The same as `requested`, for a lock whose format has its own defaults.
    pub fn requested_with_defaults(&self, defaults: &[Component]) -> BTreeSet<Component> {
        // The defaults are a guess at what a program needs, and a framework's needs are known.
        let is_only_for_frameworks = !self.consumers.is_empty() && self.consumers.iter().all(Consumer::has_frameworks);
        let defaults = if is_only_for_frameworks { &[] } else { defaults };
        let consumed = self.consumers.iter().flat_map(|consumer| consumer.components.keys());
        let all = defaults.iter().chain(consumed).chain(&self.with);
        all.filter(|component| !self.without.contains(component)).copied().collect()
    }

    /// What to install: the requested components and their dependencies in a release, less those that are supplied.
    pub fn components(&self, cuda: ReleaseVersion) -> BTreeSet<Component> {
        self.requested().into_iter().flat_map(|component| self.to_install_for(component, cuda)).collect()
    }

    /// The same as `needed_for`, less what a Python environment supplies. A build tool gets all of its own dependencies,
    /// because it looks for them beside itself.
    pub fn to_install_for(&self, component: Component, cuda: ReleaseVersion) -> BTreeSet<Component> {
        let mut needed = self.needed_for(component, cuda);
        let build_tools = needed.iter().filter(|it| it.definition().build_only);
        let of_build_tools: BTreeSet<_> = build_tools.flat_map(|tool| tool.with_dependencies(Some(cuda))).collect();
        needed.retain(|it| of_build_tools.contains(it) || !self.is_supplied(*it));
        needed
    }

    /// The consumers that are Python environments or files of pins.
    pub fn python_consumers(&self) -> impl Iterator<Item = (&Consumer, &PythonRecord)> + Clone {
        self.consumers.iter().filter_map(|consumer| Some((consumer, consumer.python.as_ref()?)))
    }

    /// Whether nvcc is there only for a framework, which runs its ptxas and needs no host compiler.
    pub fn has_nvcc_only_for_frameworks(&self) -> bool {
        let needs_nvcc = |component: &Component| component.with_dependencies(None).contains(&Component::NVCC);
        let mut users = self.consumers.iter().filter(|consumer| consumer.components.keys().any(needs_nvcc));
        !self.with.iter().any(needs_nvcc) && users.all(Consumer::has_frameworks)
    }

    /// Whether a Python environment has the component, in a form that serves the rest of the request too.
    fn is_supplied(&self, component: Component) -> bool {
        self.python_consumers().any(|(supplier, python)| {
            let Some(version) = python.supplies.get(&component) else { return false };
            // A version that is too old for the environment's own framework gets a warning, and never a second copy.
            let others = || self.consumers.iter().filter(|other| other.name != supplier.name);
            let suits = |version| self.accepts(component, version) && others().all(|it| it.accepts(component, version));
            let lacks_headers = python.without_headers.contains(&component) && self.builds_with(component);
            version.as_ref().is_none_or(suits) && !lacks_headers
        })
    }

    /// Whether the user means to compile code that includes this library's headers.
    fn builds_with(&self, library: Component) -> bool {
        let others = self.consumers.iter().filter(|consumer| consumer.python.is_none());
        let asked = self.with.iter().chain(others.flat_map(|consumer| consumer.components.keys()));
        let asked: BTreeSet<_> = asked.flat_map(|component| component.with_dependencies(None)).collect();
        let is_for_extensions = self.python_consumers().any(|(_, python)| python.extension_headers.contains(&library));
        asked.contains(&Component::HEADERS) && (asked.contains(&library) || is_for_extensions)
    }

    /// One component with its dependencies, and their static forms if the request asks for those.
    pub fn needed_for(&self, component: Component, cuda: ReleaseVersion) -> BTreeSet<Component> {
        let mut needed = component.with_dependencies(Some(cuda));
        if self.requested().contains(&Component::STATIC) {
            let wanted = needed.iter().filter(|library| self.wants_static(**library));
            let static_forms: Vec<_> = wanted.filter_map(|library| library.static_form()).collect();
            needed.extend(static_forms.into_iter().flat_map(|form| form.with_dependencies(Some(cuda))));
        }
        needed
    }

    /// `with: [static]` covers every library, and a consumer only those that it links to.
    fn wants_static(&self, library: Component) -> bool {
        let links_to_it = |consumer: &Consumer| {
            consumer.components.contains_key(&Component::STATIC)
                && (consumer.static_libraries.is_empty() || consumer.static_libraries.contains(&library))
        };
        self.with.contains(&Component::STATIC) || self.consumers.iter().any(links_to_it)
    }

    /// The components to add where the release has them, in the order in which to try them. `without` rules out those
    /// that it names, and those that need them.
    pub fn optional_components(&self, cuda: ReleaseVersion) -> Vec<Component> {
        let required = self.components(cuda);
        let wanted = required.iter().flat_map(|component| {
            let is_build_tool = component.definition().build_only;
            component.optional_dependencies(cuda).filter(move |it| is_build_tool || !self.is_supplied(*it))
        });
        let is_allowed = |component: &Component| self.needed_for(*component, cuda).is_disjoint(&self.without);
        wanted.filter(|component| !required.contains(component)).filter(is_allowed).unique().collect()
    }

    /// The same request, with these components moved to `without`.
    pub fn leaving_out(&self, components: &[Component]) -> Self {
        let mut request = self.clone();
        request.with.retain(|component| !components.contains(component));
        request.drop_unused_versions();
        request.without.extend(components);
        request
    }

    /// Keeps only the ranges that limit an add-on in `with`.
    pub fn drop_unused_versions(&mut self) {
        self.versions.retain(|component, range| {
            self.with.contains(component) && component.kind() == Kind::AddOn && !range.is_any()
        });
    }

    pub fn accepts(&self, component: Component, version: &Version) -> bool {
        self.versions.get(&component).is_none_or(|range| range.contains(version))
    }

    /// The component as this request asks for it.
    pub fn spec(&self, component: Component) -> ComponentSpec {
        ComponentSpec { component, versions: self.versions.get(&component).cloned() }
    }

    /// `with`, as a user would write it.
    pub fn with_specs(&self) -> impl Iterator<Item = ComponentSpec> {
        self.with.iter().map(|component| self.spec(*component))
    }

    pub fn allows_forward(&self) -> bool {
        self.compat == Some(Compat::Forward)
    }
}
