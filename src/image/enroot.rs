//! The files through which enroot, and so Pyxis, starts a container. They say what an OCI image's settings say.

use std::path::Path;

use itertools::Itertools;

use super::Image;
use super::files::{Layer, Node};
use super::launch::exec_script;
use crate::activate::{is_variable_name, quote};
use crate::error::{Error, Result};

impl Image {
    pub(super) fn add_enroot_files(&mut self) -> Result<()> {
        let config = self.oci_run_config();
        if let Some((name, problem)) =
            config.variables().find_map(|(name, value)| Some((name, misreading(name, value)?)))
        {
            return Err(Error::usage(format!(
                "enroot can't take the variable {name} from an image, because {problem}"
            ))
            .hint("Give it another value with --env, or set it in the job instead."));
        }
        // enroot's own importer keeps labels as comments too.
        let labels = config.labels.iter().map(|(name, value)| format!("{name} {value}").replace(char::is_control, " "));
        let mut setup = labels.map(|label| format!("# {label}\n")).join("");
        if let Some(folder) = config.inherited.working_dir.as_ref().filter(|folder| !folder.is_empty()) {
            self.files.put_if_absent(Path::new("/").join(folder), Node::folder(Layer::App))?;
            setup += &format!("cd {} || exit\n", quote(folder));
        }
        let shell = ["/bin/sh".to_owned()];
        let has_no_command = config.entrypoint.is_empty() && config.cmd.is_empty();
        let rc = exec_script(&setup, &config.entrypoint, if has_no_command { &shell } else { &config.cmd });
        let environment = config.env.iter().map(|assignment| format!("{assignment}\n")).join("");
        // A base's own fstab is for booting a machine, and enroot would try to mount what it lists.
        [("/etc/rc", rc), ("/etc/environment", environment), ("/etc/fstab", String::new())]
            .into_iter()
            .try_for_each(|(path, text)| self.files.put(path, Node::text(text, Layer::App)))
    }
}

/// Why enroot wouldn't read the variable back unchanged. Its `/etc/environment` has no way to escape anything.
fn misreading(name: &str, value: &str) -> Option<&'static str> {
    const QUOTES: [char; 2] = ['"', '\''];
    let mut references = value.split("${").skip(1).filter_map(|rest| rest.split_once('}'));
    if name.starts_with("ENROOT_") {
        Some("it reserves such names")
    } else if value.contains('\n') {
        Some("the value has several lines")
    } else if references.any(|(name, _)| is_variable_name(name)) {
        Some("it would fill in the value's ${...} from the host")
    } else if value.strip_prefix(QUOTES).is_some_and(|rest| rest.trim_end().ends_with(QUOTES)) {
        Some("it would remove the quotes around the value")
    } else {
        None
    }
}
