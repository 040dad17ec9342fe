//! Using a prefix that cudapin didn't install, for `run`, `env`, `rpath` and `doctor`.

use std::path::Path;

use super::Context;
use crate::activate::without_earlier_environment;
use crate::doctor::{Finding, ToolkitCheck};
use crate::error::Result;
use crate::host::{self, Reading};
use crate::model::{Arch, LockedEnvironment, Request};
use crate::process::Process;
use crate::project::{Overrides, Project, SettingSources};
use crate::toolkit::{Sharing, Toolkit};
use crate::util::text;

/// The toolkit at `path`, with no project's expectations yet.
pub fn open(context: &Context, project: Option<&Project>, path: &Path) -> Result<ToolkitCheck> {
    let root = project.map_or(&context.process.cwd, |project| &project.root);
    Ok(ToolkitCheck {
        toolkit: Toolkit::open(path)?,
        targets: Vec::new(),
        request: None,
        locked_release: None,
        with_own_prefix: process_with_own_prefix(context, root, path),
    })
}

/// Adds the project's targets and request. Nothing is probed or scanned.
pub fn add_project(
    check: &mut ToolkitCheck,
    process: &Process,
    project: &Project,
    locked: Option<&LockedEnvironment>,
) -> Result<()> {
    check.locked_release = locked.map(|locked| locked.cuda);
    let consumers = locked.map(|locked| locked.request.consumers.clone()).unwrap_or_default();
    check.request = match &project.config {
        Some(config) => Some(Request { consumers, ..config.request() }),
        None => locked.map(|locked| locked.request.clone()),
    };
    let sources = SettingSources { process, overrides: &Overrides::default(), project, locked, upgrade: false };
    check.targets = sources.project_readings()?.into_iter().map(Reading::with_inferred_fields).collect();
    Ok(())
}

/// Opens the toolkit, says that it isn't pinned, and warns of each way in which it doesn't fit. Also returns the machines
/// that it was checked against: the targets, or else this one.
///
/// A misfit stops nothing, because the user may mean the toolkit for only some of the targets.
pub fn open_and_report(context: &Context, project: &Project, path: &Path) -> Result<(ToolkitCheck, Vec<Reading>)> {
    let (process, reporter) = (&context.process, context.reporter());
    let mut check = open(context, Some(project), path)?;
    check.toolkit.check_hides_no_driver()?;
    let locked = project.locked_environment().inspect_err(|error| reporter.warn(error)).ok().flatten();
    reporter.warn_all(add_project(&mut check, process, project, locked.as_ref()).err());
    reporter.note(check.describe_unpinned());

    for folder in check.toolkit.layout.folders.iter().filter(|folder| folder.sharing == Sharing::WithOtherLibraries) {
        let folder = folder.path.display();
        reporter
            .note(format_args!("{folder} also holds other libraries than CUDA's, which will override the system's."));
    }

    let (machines, misfits) = if check.targets.is_empty() {
        let machine = host::probe(process)?;
        (vec![machine.clone()], check.check_this_machine(&machine))
    } else {
        // The targets may have a newer glibc than the machine that runs this command.
        let here = Reading { glibc: Some(host::glibc()), ..Reading::default() };
        let here = if check.toolkit.arch == Some(Arch::HOST) { check.check_this_machine(&here) } else { Vec::new() };
        (check.targets.clone(), [check.check_targets(), here].concat())
    };
    if !machines.iter().any(Reading::has_driver) {
        reporter.note("It wasn't checked against a driver: none is here, and no `targets` in cudapin.yaml name one.");
    }
    let warning = |Finding { message, fix, .. }| format!("{message} {fix}");
    reporter
        .warn_all(misfits.into_iter().chain(check.check_contents(&without_earlier_environment(process))).map(warning));
    Ok((check, machines))
}

/// For advice that installs something. It can't go into the toolkit, so the advice names a prefix in the project.
pub fn process_with_own_prefix(context: &Context, project_root: &Path, toolkit: &Path) -> Process {
    let mut process = context.process.clone();
    let name = if project_root.join(".cuda") == toolkit { ".cuda-pinned" } else { ".cuda" };
    let own = text::shell_word(&process.show(&project_root.join(name)));
    process.place_flags.retain(|flag| !flag.starts_with("--prefix "));
    process.place_flags.push(format!("--prefix {own}"));
    process
}
