//! The command line: flags in, text or JSON out. Each command's file parses its flags, calls its workflow, and prints.

mod add_remove;
mod cache;
mod catalog;
mod changes;
mod completions;
mod doctor;
mod env;
mod fetch;
mod flags;
mod image;
mod init;
mod install;
mod kernel;
mod list;
mod lock;
mod lock_summary;
mod out_of_memory;
mod pick;
mod probe;
mod rpath;
mod run;
mod sbom;
mod status;
mod table;
mod terminal;
mod test;
mod test_report;
mod usage_error;
mod verify;

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use clap::{Parser, Subcommand};

use flags::PlaceFlags;
use terminal::{Terminal, Verbosity};

use crate::activate::CHOOSER_SUBCOMMAND;
use crate::error::{Error, ErrorKind, Exit, Result};
use crate::host::forward::{self, Decision};
use crate::host::libraries;
use crate::model::CudaVersion;
use crate::process::Process;
use crate::util::{child, limits};
use crate::workflow::{self, Context};
use crate::{disk, smoke};

const AFTER_HELP: &str = "\
Start with:
  cudapin install                              on a machine with a GPU
  cudapin install --driver 550.54 --gpu a100   on a login node
  cudapin run -- ./your-program

Exit codes: 0 done, 1 failed, 2 bad usage or an unreadable input file, 3 a GPU was needed and none was reachable.";

/// The right CUDA for your driver and GPU, without root: minimal, pinned by hash, and tested
#[derive(Parser)]
#[command(version, after_help = AFTER_HELP, max_term_width = 120)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    places: PlaceFlags,
    /// Print no progress or notes, only results, warnings and errors
    #[arg(short, long, global = true, conflicts_with = "verbose", help_heading = "Output")]
    quiet: bool,
    /// Also say where settings came from and what is being tried
    #[arg(short, long, global = true, help_heading = "Output")]
    verbose: bool,
}

#[derive(Subcommand)]
enum Command {
    /// Lock if needed, fetch, verify, lay out the prefix, and test it
    Install(install::Args),
    /// Add components, keep the rest, and install; cudapin.yaml is edited if there is one
    Add(add_remove::AddArgs),
    /// Remove components, keep the rest, and install; cudapin.yaml is edited if there is one
    Remove(add_remove::RemoveArgs),
    /// Show which project, lock and prefix apply here, and whether they are current and fit this machine
    Status(status::Args),
    /// Run a command with the prefix's CUDA
    Run(run::Args),
    /// Print the prefix's environment, for `eval "$(cudapin env)"`
    Env(env::Args),
    /// Make your own programs find the prefix with no environment at all
    Rpath(rpath::Args),
    /// Run a small model on each GPU, with the prefix or any other CUDA root
    Test(test::Args),
    /// Say why CUDA fails here, or for a program or a running process
    Doctor(doctor::Args),
    /// Name the newest build of a Python framework that runs on every target, for `pip install $(cudapin pick torch)`
    Pick(pick::Args),
    /// Register a Jupyter kernel that starts with the prefix's CUDA
    Kernel(kernel::Args),
    /// Build an Apptainer or OCI image from the lock, with no root and no container tools
    Image(image::Args),
    /// Describe this machine's driver and GPUs or a cluster's, or read a saved report
    Probe(probe::Args),
    /// Write a commented cudapin.yaml from the flags given
    Init(init::Args),
    /// Choose a release and write cudapin.lock, with no network
    Lock(lock::Args),
    /// Show the releases, their sizes, and why each does or doesn't fit
    List(list::Args),
    /// Save the lock's archives in one folder, for `install --from`
    Fetch(fetch::Args),
    /// Check each installed file against its hash
    Verify(verify::Args),
    /// Print what the lock pins, as a CycloneDX bill of materials
    Sbom(sbom::Args),
    /// Show or prune the cache
    #[command(subcommand)]
    Cache(cache::Command),
    /// Update the list of releases
    #[command(subcommand)]
    Catalog(catalog::Command),
    /// Print a shell's completions
    Completions(completions::Args),
    #[command(name = completions::MANUAL, hide = true)]
    Manual { folder: PathBuf },
    #[command(name = libraries::SUBCOMMAND, hide = true)]
    ProbeChild { api: libraries::Api, candidates: Vec<PathBuf> },
    #[command(name = smoke::SUBCOMMAND, hide = true)]
    TestChild { plan: String },
    #[command(name = forward::SUBCOMMAND, hide = true)]
    ForwardCheck { folder: PathBuf, cuda: CudaVersion },
    #[command(name = CHOOSER_SUBCOMMAND, hide = true)]
    ChooseEnvironment(env::ChooserArgs),
}

/// Runs the command in this process's arguments.
pub fn main() -> ExitCode {
    limits::adapt();
    let Cli { command, places, quiet, verbose } = Cli::try_parse().unwrap_or_else(|error| usage_error::exit(&error));
    let verbosity = match (quiet, verbose) {
        (true, _) => Verbosity::Quiet,
        (_, true) => Verbosity::Verbose,
        _ => Verbosity::Normal,
    };
    let terminal = Arc::new(Terminal::new(verbosity, command.wants_json()));
    out_of_memory::prepare(command.wants_json());
    let result = Process::current(terminal.clone())
        .and_then(|process| command.run(&Context::new(process, places.into()), &terminal));
    disk::wait_for_signal_cleanup();
    if let Err(refusal) = child::check_none_refused()
        && !result.as_ref().is_err_and(|error| error.kind == ErrorKind::ResourceLimit)
    {
        terminal
            .reporter()
            .warn(format_args!("A program that cudapin needed didn't run, so the result may be wrong ({refusal})."));
    }
    let exit = result.unwrap_or_else(|error| {
        let error = limits::explain(error);
        terminal.error(&error);
        error.kind.exit()
    });
    ExitCode::from(exit as u8)
}

impl Command {
    fn wants_json(&self) -> bool {
        match self {
            Self::Install(args) => args.json,
            Self::Add(args) => args.install.json,
            Self::Remove(args) => args.install.json,
            Self::Status(args) => args.json,
            Self::Rpath(args) => args.json,
            Self::Test(args) => args.json,
            Self::Doctor(args) => args.json,
            Self::Pick(args) => args.json,
            Self::Kernel(args) => args.json,
            Self::Image(args) => args.json,
            Self::Probe(args) => args.json,
            Self::Lock(args) => args.json,
            Self::List(args) => args.json,
            Self::Fetch(args) => args.json,
            Self::Verify(args) => args.json,
            Self::Sbom(args) => args.json,
            Self::Env(args) => args.format() == workflow::env::Format::Json,
            Self::Catalog(catalog::Command::Update(args)) => args.json,
            Self::Cache(
                cache::Command::Dir { json } | cache::Command::List { json } | cache::Command::Prune { json, .. },
            ) => *json,
            Self::Run(_)
            | Self::Init(_)
            | Self::Completions(_)
            | Self::ChooseEnvironment(_)
            | Self::Manual { .. }
            | Self::ProbeChild { .. }
            | Self::TestChild { .. }
            | Self::ForwardCheck { .. } => false,
        }
    }

    fn run(self, context: &Context, terminal: &Terminal) -> Result<Exit> {
        // These open only a few files, and must not stand between a user and a program that would run.
        if !matches!(
            self,
            Self::Run(_)
                | Self::Env(_)
                | Self::ChooseEnvironment(_)
                | Self::ForwardCheck { .. }
                | Self::ProbeChild { .. }
        ) {
            limits::check_open_files()?;
        }
        if self.wants_json() {
            // So that an interrupted command prints its error object, even one that has nothing to clean up.
            context.clean_up_on_interrupt();
        }
        match self {
            Self::Run(args) => run::run(context, args),
            Self::Install(args) => install::run(context, terminal, args),
            Self::Add(args) => add_remove::add(context, terminal, args),
            Self::Remove(args) => add_remove::remove(context, terminal, args),
            Self::Status(_) => status::run(context, terminal),
            Self::Env(args) => env::run(context, terminal, args),
            Self::ChooseEnvironment(args) => env::choose(context, terminal, args),
            Self::Rpath(args) => rpath::run(context, terminal, args),
            Self::Test(args) => test::run(context, terminal, args),
            Self::Doctor(args) => doctor::run(context, terminal, args),
            Self::Pick(args) => pick::run(context, terminal, args),
            Self::Kernel(args) => kernel::run(context, terminal, args),
            Self::Image(args) => image::run(context, terminal, args),
            Self::Probe(args) => probe::run(context, terminal, args),
            Self::Init(args) => init::run(context, terminal, args),
            Self::Lock(args) => lock::run(context, terminal, args),
            Self::List(args) => list::run(context, terminal, args),
            Self::Fetch(args) => fetch::run(context, terminal, args),
            Self::Verify(args) => verify::run(context, terminal, args),
            Self::Sbom(args) => sbom::run(context, terminal, args),
            Self::Cache(command) => cache::run(context, terminal, command),
            Self::Catalog(command) => catalog::run(context, terminal, command),
            Self::Completions(args) => completions::run(terminal, args),
            Self::Manual { folder } => completions::write_manual(&folder),
            Self::ProbeChild { api, candidates } => {
                libraries::answer(api, &candidates);
                Ok(Exit::Done)
            }
            Self::TestChild { plan } => smoke::run_stages(&plan).map(|()| Exit::Done),
            Self::ForwardCheck { folder, cuda } => {
                let decision = forward::decide_for_script(&context.process, &folder, cuda)?;
                if let Decision::Failed(problem) = &decision {
                    terminal.reporter().warn(format_args!("{problem}, {}.", forward::FALLBACK));
                }
                Ok(if decision == Decision::Use { Exit::Done } else { Exit::Failed })
            }
        }
    }
}

/// Ends a command whose result has been printed, with its outcome's `failure` if there is one.
fn finish(failure: Option<Error>) -> Result<Exit> {
    failure.map_or(Ok(Exit::Done), Err)
}

#[test]
fn the_flags_are_consistent() {
    <Cli as clap::CommandFactory>::command().debug_assert();
}
