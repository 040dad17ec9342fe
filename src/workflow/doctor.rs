//! Gathering what doctor's checks need, and running them.

use std::path::{Path, PathBuf};

use itertools::Itertools;
use serde::Serialize;

use super::Context;
use super::lock_check::CheckedLock;
use crate::catalog::Catalog;
use crate::disk::Scratch;
use crate::doctor::{Finding, Inputs, Report};
use crate::error::{Error, ErrorKind, Result};
use crate::host::Reading;
use crate::image::ForeignImage;
use crate::model::{Arch, EnvironmentName};
use crate::prefix::State;
use crate::process::Process;
use crate::project::{Overrides, Project, SettingSources};
use crate::util::text;

pub struct Options {
    pub subject: Subject,
    /// Only the flags that describe machines.
    pub targets: Overrides,
    /// Count a missing driver as an error.
    pub require_gpu: bool,
}

pub enum Subject {
    Machine,
    /// A program, library, folder, Python environment or image, or the name of a command on `PATH`.
    Path(PathBuf),
    Process(u32),
}

#[derive(Serialize)]
pub struct Outcome {
    #[serde(flatten)]
    pub report: Report,
    /// How many findings are errors. Any makes the command fail.
    #[serde(skip)]
    pub errors: usize,
}

pub fn doctor(context: &Context, options: &Options) -> Result<Outcome> {
    let mut unreadable = UnreadableFiles::default();
    let path = match &options.subject {
        Subject::Path(path) => Some(locate(&context.process, path)),
        _ => None,
    };
    let (context, others) = &match context.whole_project() {
        Ok(whole) => {
            let for_path = path.as_deref().map(|path| context.environments_for(&whole, path));
            let chosen =
                choose_environment(context, &whole, for_path.as_deref().unwrap_or_default(), &mut unreadable.0)?;
            (chosen, for_path.map(|names| environments_to_judge(context, &whole, names)).unwrap_or_default())
        }
        // The next step reports it.
        Err(_) => (context.clone(), Vec::new()),
    };
    let process = &context.process;
    let project = unreadable.check("cudapin.yaml", context.project());
    let lock =
        project.as_ref().and_then(|project| unreadable.check("cudapin.lock", CheckedLock::read(context, project))?);
    let unsound = lock
        .as_ref()
        .and_then(|lock| Some(Finding::error("lock-inconsistent", &lock.name, lock.describe_problems()?, &lock.fix)));
    let locked = lock.map(|lock| lock.environment);
    let prefix = match &project {
        Some(project) => Some(context.prefix(project)),
        None => context.given.prefix.clone().map(|path| context.prefix_at(path)),
    };
    let installed = prefix.as_ref().and_then(|prefix| unreadable.check("manifest.json", prefix.installed())?);
    let catalog = unreadable.check("the catalog", context.catalog()).unwrap_or_else(Catalog::built_in);

    let mut toolkit = None;
    if let Some(prefix) = prefix.as_ref().filter(|prefix| prefix.state() == State::Foreign) {
        match super::toolkit::open(context, project.as_ref(), prefix.path()) {
            Ok(check) => toolkit = Some(check),
            Err(Error { message, hints, .. }) => unreadable.0.push(Finding::warning(
                "prefix-missing",
                prefix.path().display(),
                message + ".",
                hints.join(" "),
            )),
        }
    }
    if let Some((check, project)) = toolkit.as_mut().zip(project.as_ref()) {
        unreadable.check("cudapin.yaml", super::toolkit::add_project(check, process, project, locked.as_ref()));
    }

    let has_target_flags = options.targets.changes_targets();
    let outside = Project::new(process.cwd.clone(), None);
    let project = project.as_ref().unwrap_or(&outside);
    let advice = context.advice_with(project, locked.as_ref());
    let sources =
        SettingSources { process, overrides: &options.targets, project, locked: locked.as_ref(), upgrade: false };
    let targets = if has_target_flags {
        sources.stated_readings()?
    } else {
        let of_others = others.iter().flat_map(|project| {
            let locked = project.locked_environment().ok().flatten();
            SettingSources { project, locked: locked.as_ref(), ..sources }.project_readings().unwrap_or_default()
        });
        let own = unreadable.check("cudapin.yaml", sources.project_readings()).unwrap_or_default();
        own.into_iter().chain(of_others).unique().collect()
    };
    let targets: Vec<Reading> = targets.into_iter().map(Reading::with_inferred_fields).collect();
    let inputs = Inputs {
        process,
        catalog: &catalog,
        prefix: prefix.as_ref(),
        installed: installed.as_ref(),
        toolkit: toolkit.as_ref(),
        locked: locked.as_ref(),
        advice: &advice,
        targets: &targets,
        has_target_flags,
        has_only_gpu_flag: has_target_flags
            && !Overrides { gpu: Vec::new(), ..options.targets.clone() }.changes_targets(),
        require_gpu: options.require_gpu,
    };
    let mut report = match (&options.subject, path.as_deref()) {
        (Subject::Process(pid), _) => inputs.examine_process(*pid)?,
        (_, Some(path)) if ForeignImage::is_at(path) => examine_image(context, &inputs, path)?,
        (_, path) => inputs.examine(path)?,
    };
    report.findings.splice(..0, unreadable.0.into_iter().chain(unsound));
    let errors = report.findings.iter().filter(|finding| finding.is_error()).count();
    Ok(Outcome { report, errors })
}

/// A name that is no file here is a command on `PATH`.
fn locate(process: &Process, path: &Path) -> PathBuf {
    let file = process.absolute(path);
    if file.exists() { file } else { process.which(path).unwrap_or(file) }
}

/// The environments on whose targets a path gets verdicts: those that are for it, or else all. None if one is named.
fn environments_to_judge(context: &Context, whole: &Project, for_path: Vec<EnvironmentName>) -> Vec<Project> {
    if !matches!(context.named_environment(whole), Ok(None)) {
        return Vec::new();
    }
    let names = if for_path.is_empty() { whole.environment_names() } else { for_path };
    names.iter().map(|name| whole.environment(name)).collect()
}

/// Where no environment can be chosen, that is a finding, and the first is examined.
fn choose_environment(
    context: &Context,
    whole: &Project,
    for_path: &[EnvironmentName],
    findings: &mut Vec<Finding>,
) -> Result<Context> {
    let (context, problem) = context.here_or_first(whole, for_path)?;
    // The other checks report a lock that is missing or can't be read.
    let is_about_machine =
        |it: &Error| matches!(it.kind, ErrorKind::NothingFits | ErrorKind::NoDriver | ErrorKind::Usage);
    if let Some((Error { kind, message, hints, .. }, first)) =
        problem.filter(is_about_machine).zip(context.environment_name())
    {
        let message = format!("{}. The other findings are for {first}.", message.replace("\n  ", " "));
        let finding = Finding::error("no-environment", whole.lock_name(&context.process), message, hints.join(" "));
        findings.push(finding.error_if(kind != ErrorKind::Usage));
    }
    Ok(context)
}

fn examine_image(context: &Context, inputs: &Inputs<'_>, path: &Path) -> Result<Report> {
    context.clean_up_on_interrupt();
    // The folder is made only if a layer needs it, so a full or read-only disk stops nothing else.
    let scratch = Scratch::name_in(&context.process.path("TMPDIR").unwrap_or_else(|| "/tmp".into()));
    let arch = inputs.targets.iter().find_map(|target| target.arch).unwrap_or(Arch::HOST);
    inputs.examine_image(&ForeignImage::open(path, arch, scratch.path(), context.reporter())?, path)
}

/// A file of cudapin's that can't be read becomes a finding, so that it doesn't hide the other findings.
#[derive(Default)]
struct UnreadableFiles(Vec<Finding>);

impl UnreadableFiles {
    fn check<T>(&mut self, file: &str, read: Result<T>) -> Option<T> {
        read.inspect_err(|error| {
            let fix = error.hints.first().map_or("Fix that file, or move it away.", String::as_str);
            self.0.push(Finding::error("project-unreadable", file, text::hide_logins(error.message.clone()), fix));
        })
        .ok()
    }
}
