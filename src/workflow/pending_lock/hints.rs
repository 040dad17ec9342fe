//! Errors about the lock, and what the project's settings add to the resolver's.

use crate::catalog::Catalog;
use crate::error::{Error, ErrorKind};
use crate::model::Request;
use crate::project::{CONFIG_FILE, Config, Overrides, Project};
use crate::workflow::Context;

pub(super) fn outdated(context: &Context, project: &Project, overrides: &Overrides, changes: &[String]) -> Error {
    let hint = match project.config {
        _ if !overrides.edit.is_empty() => "Changing the components changes the lock, so leave out --locked.",
        Some(_) => "Run `cudapin lock`, with the same flags. To keep what the lock has, put it in cudapin.yaml.",
        None => "Run `cudapin lock`, with the same flags.",
    };
    Error::new(
        ErrorKind::LockOutdated,
        format!("{} is out of date:\n  {}", project.lock_name(&context.process), changes.join("\n  ")),
    )
    .hint(hint)
}

/// Adds to a resolver's error whether the `cuda` range came from a flag, `cudapin.yaml` or the old lock.
pub(super) fn say_where_cuda_was_set(
    error: Error,
    catalog: &Catalog,
    request: &Request,
    project: &Project,
    overrides: &Overrides,
) -> Error {
    let Some(range) = &request.cuda else { return error };
    let matches_no_release = !catalog.releases().iter().any(|release| range.contains(release.cuda));
    match (&overrides.cuda, &project.config) {
        (Some(_), _) if matches_no_release => error.at("--cuda"),
        (None, Some(config)) if matches_no_release => {
            error.at(format_args!("{}:{}", project.root.join(CONFIG_FILE).display(), config.cuda_line))
        }
        (None, None) => error.hint("The lock remembers the last --cuda. To take any release, pass --cuda '>=11'."),
        _ => error,
    }
}

/// The settings that caused the error may come from a project that the user didn't mean to use.
pub(super) fn name_project_above(error: Error, project: &Project) -> Error {
    if !project.is_found_above {
        return error;
    }
    let lock = project.lock_path();
    error.hint(format!("The lock in use is {}. For a separate one in this folder, add `--project .`", lock.display()))
}

/// Whether a flag replaces something that the next run will take from `cudapin.yaml` again.
pub(super) fn is_overridden(config: &Config, overrides: &Overrides) -> bool {
    overrides.changes_request() || (config.targets.is_some() && overrides.changes_targets())
}

/// The resolver's hints name flags, and a project with `cudapin.yaml` forgets a flag after one run.
pub(super) fn point_to_config(error: Error, project: &Project) -> Error {
    if project.config.is_none() || error.kind != ErrorKind::NothingFits {
        return error;
    }
    error.hint(format!("A flag overrides {CONFIG_FILE} for one run. To keep such a change, make it in that file."))
}
