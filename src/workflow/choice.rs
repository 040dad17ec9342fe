//! Choosing among a project's named environments by the node that the command is on.

use std::ffi::OsStr;
use std::path::Path;

use itertools::Itertools;

use super::Context;
use super::environments::VARIABLE;
use crate::error::{Error, ErrorKind, Result};
use crate::host;
use crate::model::{EnvironmentName, LockedEnvironment, Target};
use crate::project::{CONFIG_FILE, Project};
use crate::python::Environment;
use crate::resolve::{self, Choice};
use crate::util::text;

struct Chosen {
    name: EnvironmentName,
    /// Completes "because ...".
    reason: &'static str,
    warnings: Vec<String>,
}

impl Context {
    /// The context of the environment that is named, or else of the one for this node.
    pub(super) fn on_this_node(&self) -> Result<Self> {
        self.on_node_in(&self.whole_project()?, &[])
    }

    /// Like [`Self::on_this_node`], for running `program`. Only Python is looked for on `PATH`, to keep `run` quick.
    pub(super) fn on_this_node_for(&self, program: &OsStr) -> Result<Self> {
        let whole = self.whole_project()?;
        let path = match program.to_string_lossy() {
            _ if whole.environment_names().is_empty() || self.named_environment(&whole)?.is_some() => None,
            name if name.contains('/') => Some(program.into()),
            name if name.starts_with("python") => self.process.which(program),
            _ => None,
        };
        self.on_node_in(&whole, &path.map(|path| self.environments_for(&whole, &path)).unwrap_or_default())
    }

    /// `for_subject` is [`Self::environments_for`] the program or Python environment that the command is about. If there
    /// are any, the choice is among those.
    pub(super) fn on_node_in(&self, whole: &Project, for_subject: &[EnvironmentName]) -> Result<Self> {
        if whole.environment_names().is_empty() || self.named_environment(whole)?.is_some() {
            return Ok(self.with_project(self.narrow(whole.clone())?));
        }
        let Chosen { name, reason, warnings } = self.choose_here(whole, for_subject)?;
        self.reporter().detail(format_args!("The environment is {name}, because {reason}"));
        self.reporter().warn_all(warnings);
        Ok(self.with_project(whole.environment(&name)))
    }

    /// For a command that reports on the project even where no environment can be chosen. It then gets the first, and the
    /// reason why.
    pub(super) fn here_or_first(
        &self,
        whole: &Project,
        for_subject: &[EnvironmentName],
    ) -> Result<(Self, Option<Error>)> {
        self.named_environment(whole)?;
        let first = for_subject.iter().cloned().chain(whole.environment_names()).next();
        match (self.on_node_in(whole, for_subject), first) {
            (Err(error), Some(first)) => Ok((self.with_project(whole.environment(&first)), Some(error))),
            (context, _) => Ok((context?, None)),
        }
    }

    /// The environments that have `subject` under `for`, or a Python environment that holds it.
    pub(super) fn environments_for(&self, whole: &Project, subject: &Path) -> Vec<EnvironmentName> {
        let subject = self.process.absolute(subject);
        // Each folder is resolved by itself, because a venv's `python` is a symlink that leads out of it.
        let around = subject.ancestors().filter_map(|path| path.canonicalize().ok()).collect_vec();
        let is_for_subject = |name: &EnvironmentName| {
            let project = whole.environment(name);
            let locked = project.locked_environment().ok().flatten();
            let consumers = locked.iter().flat_map(|locked| &locked.request.consumers);
            let in_lock = consumers.filter_map(|consumer| project.consumer_path(&self.process, consumer));
            let in_config = project.configured_consumer_paths(&self.process);
            // Any other folder is a source tree, which may hold several environments' programs.
            let in_config = in_config.filter(|path| path.is_file() || Environment::at(path).is_some());
            in_lock.chain(in_config).any(|path| path.canonicalize().is_ok_and(|real| around.contains(&real)))
        };
        whole.environment_names().into_iter().filter(is_for_subject).collect()
    }

    /// The project must have named environments.
    fn choose_here(&self, whole: &Project, for_subject: &[EnvironmentName]) -> Result<Chosen> {
        let names = whole.environment_names();
        let lock = whole.read_whole_lock()?;
        let entry = |name| Some(&lock.as_ref()?.entry(Some(name))?.file.environment);
        let mut locked = names.iter().filter_map(entry).collect_vec();
        let is_for_subject = |locked: &&LockedEnvironment| for_subject.contains(&name_of(locked));
        if locked.iter().any(is_for_subject) {
            locked.retain(is_for_subject);
        }
        if locked.is_empty() {
            if self.outer_prefix(whole).is_toolkit() {
                return Ok(Chosen { name: names[0].clone(), reason: "it's the first", warnings: Vec::new() });
            }
            let hint = format!("Run `{}`.", self.process.advise("install"));
            return Err(whole.no_lock(&self.process).without_hints().hint(hint));
        }
        let unlocked = names.iter().filter(|name| entry(name).is_none()).join(" or ");
        let unlocked = (!unlocked.is_empty()).then(|| {
            let (lock, install) = (whole.lock_name(&self.process), self.process.advise("install"));
            format!("{lock} doesn't have the environment {unlocked}, which may suit this machine. Run `{install}`.")
        });
        let node = host::this_node(&self.process).map_err(|error| error.hint(name_one(&locked)))?;
        let mut chosen = choose(&locked, &node.target).map_err(|error| match error.kind {
            _ if node.is_overridden => error.hint("There is no driver here, so CONDA_OVERRIDE_CUDA stands for one. Unset it to take the first environment."),
            ErrorKind::NothingFits => error.hint(unlocked.clone().unwrap_or_else(|| self.add_this_node(whole))),
            _ => error,
        })?;
        chosen.warnings.extend(unlocked);
        Ok(chosen)
    }

    fn add_this_node(&self, whole: &Project) -> String {
        let names = whole.environment_names();
        let is_free = |name: &String| {
            names.iter().all(|it| it.as_str() != name) && !whole.root.join(format!("{name}.yaml")).exists()
        };
        let name = (1..).map(|number| format!("node-{number}")).find(is_free).unwrap_or_default();
        let file = text::shell_word(&self.process.show(&whole.root.join(format!("{name}.yaml"))));
        let install = self.process.advise("install");
        if whole.config.is_none() {
            return format!("Adding an environment for this machine takes the {CONFIG_FILE} that made the lock.");
        }
        format!(
            "To give this machine an environment, run `cudapin probe -o {file}`, add `{name}: {{targets: [{name}.yaml]}}` \
             to `environments` in {CONFIG_FILE}, and run `{install}`."
        )
    }
}

fn choose(locked: &[&LockedEnvironment], node: &Target) -> Result<Chosen> {
    match resolve::choose_environment(locked, node) {
        Choice::One { environment, reason, caveats } => {
            let name = name_of(environment);
            let warning = |caveat| format!("The environment {name} has CUDA {}, which {caveat}.", environment.cuda);
            let mut warnings = caveats.into_iter().map(warning).collect_vec();
            // Where there is a driver, two such environments are a tie.
            if let Some(other) = resolve::other_stack(locked, environment) {
                warnings.push(format!(
                    "Using the environment {name} because it's first, though {} is for the same machines. {}",
                    name_of(other),
                    name_one(&[environment, other])
                ));
            }
            Ok(Chosen { name, reason, warnings })
        }
        Choice::Tie(tied) => Err(tie(&tied, "this machine")),
        Choice::UnknownGpu(gpu, possible) => {
            Err(Error::usage(format!("this machine has {gpu}, so there is no telling which environment supports it"))
                .hint(name_one(&possible)))
        }
        Choice::Nothing(problems) => {
            let lines =
                problems.iter().map(|(locked, problem)| format!("\n  {}: {problem}", name_of(locked))).join(";");
            Err(Error::new(ErrorKind::NothingFits, format!("no environment runs on this machine, with {node}:{lines}")))
        }
    }
}

/// For something that will choose later, where nobody can add `-e`: fails if one of the lock's targets would need it.
pub(super) fn check_no_ties(whole: &Project) -> Result<()> {
    let Some(lock) = whole.read_whole_lock()? else { return Ok(()) };
    let locked = lock.environments().filter(|locked| locked.name.is_some()).collect_vec();
    for target in locked.iter().flat_map(|locked| &locked.targets) {
        if let Choice::Tie(tied) = resolve::choose_environment(&locked, target) {
            return Err(tie(&tied, "the same machines"));
        }
    }
    Ok(())
}

fn tie(tied: &[&LockedEnvironment], machine: &str) -> Error {
    let names = tied.iter().map(|locked| name_of(locked)).join(" and ");
    Error::usage(format!("the environments {names} suit {machine} equally, and hold different things"))
        .hint(name_one(tied))
}

fn name_of(locked: &LockedEnvironment) -> EnvironmentName {
    locked.name.clone().expect("only named environments are chosen among")
}

fn name_one(possible: &[&LockedEnvironment]) -> String {
    let flags = possible.iter().map(|locked| format!("`-e {}`", name_of(locked))).join(" or ");
    format!("Name one with {flags}, or set {VARIABLE}.")
}
