//! The smoke test. The stages run in a child process with a time limit, so that a crash or a hang is a result too.

mod compile;
mod errors;
mod gpu;
mod load;
mod model;
mod report;
mod root;
mod stages;

use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use report::{Report, StageName, Status, Verdict};
pub use root::library_folders;
pub use stages::{SUBCOMMAND, run_stages};

use report::{Event, Stage};

use crate::activate::Environment;
use crate::error::{Error, Result};
use crate::model::{Capability, Component, Package, Version};
use crate::process::Process;
use crate::util::child;
use crate::util::text;

/// Whether the stages that need a GPU are to run.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum GpuStages {
    /// `has_driver` is what probing found, and tells a stub that hides a driver from a stub alone.
    Run {
        has_driver: bool,
    },
    Skip(String),
    /// They are wanted, and are known not to work here.
    Fail(String),
}

/// What to test.
pub struct Subject<'a> {
    pub root: &'a Path,
    pub folders: Vec<PathBuf>,
    /// What must be there. None for a root that cudapin didn't install, where whatever is there is tested.
    pub packages: Option<&'a [Package]>,
    /// The GPUs to compile for, whether or not they are here.
    pub capabilities: Vec<Capability>,
}

#[derive(Serialize, Deserialize)]
struct Library {
    component: Component,
    file: PathBuf,
    locked: Option<Version>,
}

/// The child's instructions.
#[derive(Serialize, Deserialize)]
struct Plan {
    folders: Vec<PathBuf>,
    libraries: Vec<Library>,
    capabilities: Vec<Capability>,
    gpu: GpuStages,
}

impl Plan {
    fn has(&self, name: &str) -> bool {
        self.libraries.iter().any(|library| library.component.name() == name)
    }
}

pub fn run(process: &Process, subject: Subject<'_>, gpu: GpuStages, limit: Duration) -> Result<Report> {
    let Subject { root, folders, packages, capabilities } = subject;
    let libraries: Vec<Library> = match packages {
        Some(packages) => {
            let file = |package: &Package| folders[0].join(format!("{}.so", package.component.main_library()));
            packages
                .iter()
                .map(|package| Library {
                    component: package.component,
                    file: file(package),
                    locked: Some(package.version.clone()),
                })
                .collect()
        }
        None => Component::all()
            .filter_map(|component| {
                Some(Library { component, file: root::main_file(component, &folders)?, locked: None })
            })
            .collect(),
    };
    let aliases = unversioned_names(&libraries)?;
    let search = aliases.iter().map(|folder| folder.path().to_owned()).chain(folders.iter().cloned());
    let variables = Environment::of_root(root, search.collect())?.apply(process);
    let plan = serde_json::to_string(&Plan { folders, libraries, capabilities, gpu })
        .map_err(|error| Error::usage(format!("can't test {}: {error}", root.display())))?;
    // With no cache, the driver really compiles the PTX, and writes nothing to the home folder.
    let outcome = child::ourselves(SUBCOMMAND)
        .and_then(|mut command| child::run(command.arg(plan).envs(variables).env("CUDA_CACHE_DISABLE", "1"), limit))
        .map_err(|error| Error::failed(format!("can't start the test's process: {error}")))?;
    Ok(assemble(&outcome))
}

/// cudarc looks a library up by its unversioned name, which wheels and runtime-only toolkits don't have.
fn unversioned_names(libraries: &[Library]) -> Result<Option<tempfile::TempDir>> {
    let versioned: Vec<_> =
        libraries.iter().filter(|library| library.file.extension().is_none_or(|extension| extension != "so")).collect();
    if versioned.is_empty() {
        return Ok(None);
    }
    let folder = tempfile::Builder::new().prefix("cudapin-test-").tempdir()?;
    for library in versioned {
        fs_err::os::unix::fs::symlink(
            &library.file,
            folder.path().join(format!("{}.so", library.component.main_library())),
        )?;
    }
    Ok(Some(folder))
}

fn assemble(outcome: &child::Outcome) -> Report {
    let (mut stages, mut inference, mut libraries) = (Vec::<Stage>::new(), Vec::new(), Vec::new());
    for event in outcome.messages() {
        match event {
            Event::Ended(stage) => stages.push(stage),
            Event::Inferred(result) => inference.push(result),
            Event::Loaded(files) => libraries = text::unique([libraries, files].concat()),
        }
    }
    // The child reports every stage in order, so the first that it didn't report is where it died.
    let mut missing = StageName::ALL.iter().skip(stages.len());
    if let Some(&name) = missing.next() {
        let last_words =
            outcome.stderr.lines().filter(|line| !line.trim().is_empty() && !line.starts_with("note:")).take(3);
        let last_words = text::join(last_words.map(|line| format!(" It said: {}", line.trim())), "");
        let advice = match outcome.ending {
            child::Ending::Hung(_) => "The driver may be stuck; on slow storage, raise the limit with --timeout.",
            _ => "Run `cudapin verify`; if the files are sound, the driver may be faulty.",
        };
        stages.push(Stage {
            name,
            status: Status::Failed,
            detail: format!("the test's process {}.{last_words} {advice}", outcome.ending),
        });
        stages.extend(missing.map(|&later| Stage {
            name: later,
            status: Status::NotRun,
            detail: format!("{name} failed"),
        }));
    }
    Report::new(stages, inference, libraries)
}
