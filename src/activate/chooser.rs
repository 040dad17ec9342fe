//! Scripts and modulefiles for a project with several environments. They may be saved on one node and loaded on another,
//! so they ask cudapin which environment suits the node that loads them.

use itertools::Itertools;

use super::modulefile::{lua_commands, lua_header, lua_string, tcl_commands, tcl_header, tcl_string};
use super::{ACTIVE_ENVIRONMENT, ShellEnvironment, check_text, csh, fish, posix};
use crate::error::Result;
use crate::model::EnvironmentName;

pub const CHOOSER_SUBCOMMAND: &str = "__choose";
const NOT_IN_FILE: &str =
    "This module has no environment for this machine. If the project has gained one, write it again.";

/// The command that prints the name of this node's environment. Given a shell and the name of the environment that has just
/// been loaded, it prints a script instead: an empty one if that is the right environment, or else one that replaces it.
pub struct Chooser(pub Vec<String>);

type Named<'a> = (&'a EnvironmentName, &'a ShellEnvironment);

impl Chooser {
    fn correction(&self, shell: &str, loaded: &EnvironmentName, quote: fn(&str) -> String) -> String {
        format!("{} {shell} {loaded}", self.0.iter().map(|word| quote(word)).join(" "))
    }

    /// The last line of a script for a POSIX shell.
    pub fn posix(&self, loaded: &EnvironmentName) -> String {
        format!("\neval \"$({} || echo false)\";", self.correction("bash", loaded, posix::quote))
    }

    pub fn fish(&self, loaded: &EnvironmentName) -> String {
        format!("\nbegin; {}; or echo false; end | source;", self.correction("fish", loaded, fish::quote))
    }

    pub fn csh(&self, loaded: &EnvironmentName) -> Result<String> {
        self.check_expressible("csh")?;
        let command = self.correction("csh", loaded, posix::quote);
        let script = csh::quote(&format!("echo 'unsetenv _CUDAPIN;'; {command} || echo false"));
        Ok(format!("\nsetenv _CUDAPIN {script};\neval \"`printenv _CUDAPIN | /bin/sh`\";"))
    }

    /// Unloading must undo the environment that was loaded, whichever node it's now on.
    pub fn tcl(&self, environments: &[Named<'_>], description: &str) -> Result<String> {
        self.check_expressible("tcl")?;
        let command = self.0.iter().map(|word| tcl_string(word)).join(" ");
        let mut lines = vec![
            tcl_header(description),
            format!("set environment {}", environments[0].0),
            "if {[module-info mode load]} {".to_owned(),
            format!("    if {{[catch {{exec -ignorestderr {command}}} environment]}} {{set environment \"\"}}"),
            format!("}} elseif {{[info exists env({ACTIVE_ENVIRONMENT})]}} {{"),
            format!("    set environment $env({ACTIVE_ENVIRONMENT})\n}}"),
        ];
        for (index, (name, environment)) in environments.iter().enumerate() {
            let keyword = if index == 0 { "if" } else { "} elseif" };
            lines.push(format!("{keyword} {{$environment eq \"{name}\"}} {{\n{}", tcl_commands(environment)?));
        }
        lines.push(format!("}} elseif {{[module-info mode load]}} {{\n    error \"{NOT_IN_FILE}\"\n}}"));
        Ok(lines.join("\n"))
    }

    pub fn lua(&self, environments: &[Named<'_>], description: &str) -> Result<String> {
        self.check_expressible("lmod")?;
        let command = lua_string(&self.0.iter().map(|word| posix::quote(word)).join(" "));
        let mut lines = vec![
            lua_header(description),
            format!("local environment = os.getenv(\"{ACTIVE_ENVIRONMENT}\") or \"{}\"", environments[0].0),
            format!("if mode() == \"load\" then\n    environment = subprocess({command}):match(\"%S*\")\nend"),
        ];
        for (index, (name, environment)) in environments.iter().enumerate() {
            let keyword = if index == 0 { "if" } else { "elseif" };
            lines.push(format!("{keyword} environment == \"{name}\" then\n{}", lua_commands(environment)?));
        }
        lines.push(format!("elseif mode() == \"load\" then\n    LmodError(\"{NOT_IN_FILE}\")\nend"));
        Ok(lines.join("\n"))
    }

    fn check_expressible(&self, format: &str) -> Result<()> {
        self.0.iter().try_for_each(|word| check_text(word, format, &["\n", "\r"]))
    }
}
