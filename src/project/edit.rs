//! What `add` and `remove` do to the lists `with` and `without`, in the request and in `cudapin.yaml`.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use itertools::Itertools;

use super::{CONFIG_FILE, Config, Project};
use crate::error::{Error, ErrorKind, Result};
use crate::model::{Component, ComponentSpec, EnvironmentName, Request, VersionRange};
use crate::process::Process;
use crate::util::text;
use crate::util::yaml_edit::{Editor, Uneditable};

/// Unlike a flag, it keeps the rest of each list.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ComponentEdit {
    pub with: ListEdit,
    pub without: ListEdit,
    /// New ranges for add-ons that are being added. One that gets none keeps the range that it has.
    pub versions: BTreeMap<Component, VersionRange>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ListEdit {
    pub add: Vec<Component>,
    pub remove: Vec<Component>,
}

/// New contents for `cudapin.yaml`, not yet written.
#[derive(Clone)]
pub struct EditedConfig {
    pub path: PathBuf,
    pub old: Vec<u8>,
    pub new: Vec<u8>,
}

impl ComponentEdit {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub(super) fn apply(&self, request: &mut Request) {
        self.with.apply(&mut request.with);
        self.without.apply(&mut request.without);
        request.versions.extend(self.versions.clone());
        request.drop_unused_versions();
    }

    /// The edits differ only in what joins `without`, which depends on each environment's `for`.
    fn common_to(edits: &[(Option<EnvironmentName>, Self)]) -> Self {
        let mut common = edits.first().map(|(_, edit)| edit.clone()).unwrap_or_default();
        common.without.add.retain(|component| edits.iter().all(|(_, edit)| edit.without.add.contains(component)));
        common
    }

    /// An environment's own list replaces the top-level one, so a new list starts with what it had from there.
    fn write_environment(
        &self,
        bytes: &[u8],
        name: &EnvironmentName,
        now: &Request,
        wanted: &Request,
    ) -> Result<Vec<u8>, Uneditable> {
        let mut editor = Editor::new(bytes).within(&["environments", name.as_str()]);
        if !self.with.add.is_empty() || now.with != wanted.with {
            editor.set_if_absent("with", &now.with_specs().map(|spec| spec.to_string()).collect_vec())?;
        }
        if !self.without.add.is_empty() || now.without != wanted.without {
            editor.set_if_absent("without", &now.without.iter().map(ToString::to_string).collect_vec())?;
        }
        self.write(editor)
    }

    fn write(&self, mut editor: Editor) -> Result<Vec<u8>, Uneditable> {
        self.with.write(&mut editor, "with")?;
        for (&component, range) in &self.versions {
            let spec = ComponentSpec { component, versions: Some(range.clone()).filter(|range| !range.is_any()) };
            let places = listed(&editor, "with")?.iter().positions(|it| *it == component).collect_vec();
            let (first, repeats) = places.split_first().ok_or(Uneditable)?;
            repeats.iter().rev().try_for_each(|index| editor.remove("with", *index))?;
            editor.replace("with", *first, &spec.to_string())?;
        }
        self.without.write(&mut editor, "without")?;
        Ok(editor.to_bytes())
    }
}

impl ListEdit {
    fn apply(&self, list: &mut BTreeSet<Component>) {
        list.retain(|component| !self.remove.contains(component));
        list.extend(&self.add);
    }

    fn write(&self, editor: &mut Editor, key: &str) -> Result<(), Uneditable> {
        let listed = listed(editor, key)?;
        for index in listed.iter().positions(|component| self.remove.contains(component)).rev() {
            editor.remove(key, index)?;
        }
        self.add.iter().filter(|it| !listed.contains(it)).try_for_each(|component| editor.push(key, component.name()))
    }
}

fn listed(editor: &Editor, key: &str) -> Result<Vec<Component>, Uneditable> {
    let component = |item: &String| item.parse::<ComponentSpec>().map(|spec| spec.component).map_err(|_| Uneditable);
    editor.items(key)?.iter().map(component).collect()
}

impl Project {
    /// `edits` has one edit for each environment that changes, with its name. If they are for all environments, the
    /// top-level lists change, and then only those environments that don't follow them.
    ///
    /// `None` if there is no `cudapin.yaml`, or it already says so.
    pub fn edit_config(
        &self,
        process: &Process,
        edits: &[(Option<EnvironmentName>, ComponentEdit)],
        is_for_all: bool,
    ) -> Result<Option<EditedConfig>> {
        let Some(config) = &self.config else { return Ok(None) };
        let wanted = |name: Option<&EnvironmentName>, edit: &ComponentEdit| {
            let mut request = request_of(config, name);
            edit.apply(&mut request);
            request
        };
        if edits.iter().all(|(name, edit)| wanted(name.as_ref(), edit) == request_of(config, name.as_ref())) {
            return Ok(None);
        }
        let path = self.root.join(CONFIG_FILE);
        let old = fs_err::read(&path)?;
        let mut new = old.clone();
        let parse = |bytes: &[u8]| Config::parse(&path, &text::decode(bytes)).map_err(|_| Uneditable);
        if is_for_all && let Ok(edited) = ComponentEdit::common_to(edits).write(Editor::new(&old)) {
            new = edited;
        }
        for (name, edit) in edits {
            let (name, wanted) = (name.as_ref(), wanted(name.as_ref(), edit));
            let edit_own = |bytes: Vec<u8>| match (name, request_of(&parse(&bytes)?, name)) {
                (Some(name), now) if now != wanted => edit.write_environment(&bytes, name, &now, &wanted),
                _ => Ok(bytes),
            };
            // Reading the result back guards against a layout that the editor misjudges.
            let is_right = |bytes: &Vec<u8>| parse(bytes).is_ok_and(|config| request_of(&config, name) == wanted);
            new = edit_own(new).ok().filter(is_right).ok_or_else(|| {
                let place = name.map_or(self.config_place(), |name| self.environment(name).config_place());
                cannot_edit(process, &process.show(&path), &place, &wanted)
            })?;
        }
        Ok(Some(EditedConfig { path, old, new }))
    }

    /// `cudapin.yaml` with `section` at its end, which is the key `environments` and its value.
    pub fn add_environments_to_config(&self, process: &Process, section: &str) -> Result<EditedConfig> {
        let path = self.root.join(CONFIG_FILE);
        let old = fs_err::read(&path)?;
        let mut editor = Editor::new(&old);
        editor.append(section);
        let new = editor.to_bytes();
        if Config::parse(&path, &text::decode(&new)).is_ok_and(|config| !config.environments.is_empty()) {
            return Ok(EditedConfig { path, old, new });
        }
        let message = format!("{} has a layout that cudapin can't add to", process.show(&path));
        Err(Error::new(ErrorKind::WouldOverwrite, message).hint(format!("Add this to it:\n{section}")))
    }
}

fn request_of(config: &Config, environment: Option<&EnvironmentName>) -> Request {
    environment.map_or_else(|| config.request(), |name| config.for_environment(name).request())
}

fn cannot_edit(process: &Process, name: &str, place: &str, wanted: &Request) -> Error {
    let with = wanted.with_specs().map(|spec| spec.yaml_item()).join(", ");
    let without = wanted.without.iter().join(", ");
    let install = process.advise("install");
    Error::new(ErrorKind::WouldOverwrite, format!("{name} has a layout that cudapin can't edit, such as a YAML anchor"))
        .hint(format!("Set `with: [{with}]` and `without: [{without}]` in {place} and run `{install}`."))
}
