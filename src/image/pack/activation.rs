//! What activating the first packed environment would do, as an image's variables and one script.

use std::collections::BTreeMap;
use std::path::Path;

use itertools::Itertools;
use serde::Deserialize;

use super::PackedEnvironment;
use super::environment::Details;
use crate::activate::{is_variable_name, quote};
use crate::error::Result;
use crate::image::Image;
use crate::image::files::{Layer, Node};
use crate::python::EnvironmentKind;

/// It's sourced when the image starts. Running conda's scripts while packing could change the environment on disk.
pub const ACTIVATION: &str = "/opt/pack/activate.sh";
/// Tools that activation scripts use, and that the default base lacks.
const COMMON_TOOLS: [&str; 5] = ["sed", "grep", "awk", "find", "xargs"];

/// `conda-meta/state`, which `conda env config vars set` writes.
#[derive(Default, Deserialize)]
struct CondaState {
    env_vars: BTreeMap<String, String>,
}

impl Image {
    pub(super) fn activate(&mut self, environment: &PackedEnvironment, details: &Details) -> Result<()> {
        let root = &environment.path;
        // Apptainer mounts the user's home, and packages under ~/.local would come before the image's.
        self.set_default("PYTHONNOUSERSITE", "1");
        if environment.source.kind == EnvironmentKind::Venv {
            self.set_default("VIRTUAL_ENV", &root.to_string_lossy());
            return Ok(());
        }
        self.set_default("CONDA_PREFIX", &root.to_string_lossy());

        let parse = |path: &String| serde_json::from_str(&self.files.read_text(path)).unwrap_or_default();
        let mut variables = BTreeMap::<String, String>::new();
        for from_package in self.files_in(&root.join("etc/conda/env_vars.d"), "json").iter().map(parse) {
            variables.extend::<BTreeMap<_, _>>(from_package);
        }
        let state = self.files.read_text(root.join("conda-meta/state"));
        variables.extend(serde_json::from_str::<CondaState>(&state).unwrap_or_default().env_vars);
        // conda keeps a variable that the user has unset, with this mark.
        for (name, value) in variables.iter().filter(|(name, value)| is_variable_name(name) && *value != "***unset***")
        {
            self.set_default(name, &String::from_utf8_lossy(&details.moves.in_text(value.as_bytes())));
        }

        let scripts = self.files_in(&root.join("etc/conda/activate.d"), "sh");
        if scripts.is_empty() {
            return Ok(());
        }
        if self.glibc.is_some() {
            self.warn_of_missing_tools(&scripts);
        }
        // What a script prints must not mix with the output of the user's command.
        let lines = scripts.iter().map(|script| format!(". {} >&2\n", quote(script))).join("");
        let text = format!("# The environment's activation scripts.\n{lines}true\n");
        self.files.put(ACTIVATION, Node::text(text, Layer::App))
    }

    fn files_in(&self, folder: &Path, ending: &str) -> Vec<String> {
        let inside = self.files.under(folder).map(|(path, _)| path).filter(|path| path.parent() == Some(folder));
        let matching = inside.filter(|path| path.extension().is_some_and(|found| found == ending));
        matching.filter_map(|path| path.to_str().map(str::to_owned)).collect()
    }

    fn warn_of_missing_tools(&mut self, scripts: &[String]) {
        for tool in COMMON_TOOLS {
            let uses_it = |script: &&String| {
                let text = self.files.read_text(script);
                let code = text.lines().filter(|line| !line.trim_start().starts_with('#'));
                let mut commands = code.flat_map(|line| line.split(['|', '(', '`', ';', '&']));
                commands.any(|command| command.split_whitespace().next() == Some(tool))
            };
            if let Some(script) = scripts.iter().find(uses_it).filter(|_| self.find_command(tool).is_none()) {
                self.warnings.push(format!(
                    "The activation script {script} runs {tool}, which isn't in the image. Add `--pack {tool}`."
                ));
            }
        }
    }
}
