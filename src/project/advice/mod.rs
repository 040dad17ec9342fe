//! Wording a suggested change to the request, so that following it keeps everything else.
//!
//! A flag such as `--with` replaces its whole list, and overrides `cudapin.yaml` for one run only. So advice to
//! add a component uses `cudapin add`. Other advice gives the whole new list, as a line of `cudapin.yaml` if there is one.

mod machine;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use itertools::Itertools;

use super::Project;
use crate::catalog::preset;
use crate::model::{Component, ComponentSpec, Consumer, LockedEnvironment, format_1};
use crate::process::Process;
use crate::util::{text, yaml};
use crate::{disk, inspect};

/// What the project asks for now. Advice is a sentence with no full stop, so that a purpose can follow it.
#[derive(Clone, Default)]
pub struct Advice {
    process: Process,
    root: PathBuf,
    has_config: bool,
    /// `cudapin.yaml`, or one of its environments.
    config_place: String,
    config_has_targets: bool,
    /// The components that a flag added to what `cudapin.yaml` asks for. The next install drops them.
    added_by_flag: Vec<ComponentSpec>,
    without: BTreeSet<Component>,
    consumers: Vec<ConsumerValue>,
    /// The paths under `for` in `cudapin.yaml`.
    configured_paths: Vec<PathBuf>,
    /// The consumers of a format 1 lock, which take on a newer component only with `--upgrade`.
    format_1_consumers: Vec<String>,
}

/// One value of `for`.
#[derive(Clone)]
struct ConsumerValue {
    /// What the lock calls it.
    name: String,
    /// A preset, or a path relative to the project.
    value: String,
}

impl Project {
    pub fn advice(&self, process: &Process, locked: Option<&LockedEnvironment>) -> Advice {
        let mut advice = Advice {
            process: process.clone(),
            root: self.root.clone(),
            has_config: self.config.is_some(),
            config_place: self.config_place(),
            configured_paths: self.configured_consumer_paths(process).collect(),
            ..Advice::default()
        };
        if let Some(config) = &self.config {
            advice.config_has_targets = config.targets.as_ref().is_some_and(|targets| !targets.0.is_empty());

            for value in config.consumers.iter().flat_map(|list| &list.0) {
                let name = match preset(value) {
                    Some(preset) => preset.name.clone(),
                    None => inspect::name_of(&process.resolve(&self.root, Path::new(value)), &self.root),
                };
                advice.consumers.push(ConsumerValue { name, value: value.clone() });
            }
        }
        // Flags may have added to what `cudapin.yaml` asks for, and that must be kept too.
        if let Some(locked) = locked {
            if let Some(config) = &self.config {
                let configured = config.request().with;
                advice.added_by_flag =
                    locked.request.with_specs().filter(|spec| !configured.contains(&spec.component)).collect();
            }
            advice.without.clone_from(&locked.request.without);
            let names = || locked.request.consumers.iter().map(|consumer| consumer.name.clone());
            let value_of = |it: &Consumer| ConsumerValue { name: it.name.clone(), value: it.location().to_owned() };
            advice.consumers.extend(locked.request.consumers.iter().map(value_of));
            if format_1::can_read(locked) {
                advice.format_1_consumers = names().collect();
            }
        }
        advice
    }
}

impl Advice {
    /// How to get a GCC and system headers that nvcc accepts.
    pub fn add_gcc(&self) -> String {
        format!("{} to get a compatible GCC and system headers", self.add(&[Component::NVCC, Component::GCC]))
    }

    pub fn add(&self, components: &[Component]) -> String {
        let specs = components.iter().map(|&component| ComponentSpec { component, versions: None });
        let names =
            specs.chain(self.added_by_flag.clone()).unique().map(|spec| ComponentSpec::shell_list([spec])).join(" ");
        format!("Run `{}`", self.process.advise(&format!("add {names}")))
    }

    /// How to install what `program` needs, which includes the library file `library`.
    pub fn add_program(&self, program: &Path, library: &str) -> String {
        // `without` overrides what any program needs.
        if let Some(component) = Component::of_library(library).filter(|it| self.without.contains(it)) {
            return format!("{component} is under `without`. {}", self.add(&[component]));
        }
        let name = inspect::name_of(program, &self.root);
        let others = self.consumers.iter().unique_by(|other| &other.name).filter(|other| other.name != name);
        let is_newer = Component::of_library(library).is_some_and(|component| !format_1::can_request(component));
        let needs_upgrade = is_newer && self.format_1_consumers.contains(&name);
        let command = self.process.advise(if needs_upgrade { "install --upgrade" } else { "install" });
        if self.configured_paths.iter().any(|path| disk::real_path(path) == disk::real_path(program)) {
            return format!("Run `{command}`");
        }
        if self.has_config {
            // The lock's name for a program outside the project is only its file name.
            let is_inside = program == self.root.join(&name);
            let from_project =
                if is_inside { Path::new(&name) } else { program.strip_prefix(&self.root).unwrap_or(program) };
            let values = others.map(|other| other.value.clone()).chain([from_project.display().to_string()]);
            let values = values.unique().map(|value| yaml::scalar(&value)).join(", ");
            return format!("Set `for: [{values}]` in {} and run `{command}`", self.config_place);
        }
        let values = others.map(|other| self.as_typed(&other.value)).chain([self.path_as_typed(program)]);
        format!("Run `{command}{}`", for_flags(values))
    }

    /// How to choose the release and packages again.
    pub fn upgrade(&self) -> String {
        format!("Run `{}`", self.process.advise("lock --upgrade"))
    }

    /// How to lock again for what the paths under `for` hold now.
    pub fn read_consumers_again(&self) -> String {
        let values = self.consumers.iter().filter(|_| !self.has_config).map(|it| self.as_typed(&it.value));
        format!("Run `{}{}`", self.process.advise("install"), for_flags(values))
    }

    /// A value of `for`, as `--for` takes it in the working folder.
    pub fn as_typed(&self, value: &str) -> String {
        match preset(value) {
            Some(_) => value.to_owned(),
            None => self.path_as_typed(&self.process.resolve(&self.root, Path::new(value))),
        }
    }

    /// How to change a setting that has one value, such as `cuda`.
    pub fn set(&self, key: &str, value: &str) -> String {
        let install = self.process.advise("install");
        if self.has_config {
            format!("Set `{key}: {}` in {} and run `{install}`", yaml::scalar(value), self.config_place)
        } else {
            format!("Run `{install} --{key} {}`", text::shell_word(value))
        }
    }

    /// A file that is named like a preset needs its `./`.
    fn path_as_typed(&self, path: &Path) -> String {
        let shown = if path == self.process.cwd { ".".to_owned() } else { self.process.show(path) };
        if preset(&shown).is_some() { format!("./{shown}") } else { shown }
    }
}

/// A `--for` for each value, each with a space before it.
pub fn for_flags(values: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    values.into_iter().map(|value| format!(" --for {}", text::shell_word(value.as_ref()))).join("")
}
