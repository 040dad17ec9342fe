//! `cudapin run`

use std::ffi::OsString;
use std::io::ErrorKind;
use std::os::unix::process::CommandExt;
use std::process::Command;

use super::Context;
use crate::activate::{Binding, Environment, LIBRARY_PATH, is_stubs};
use crate::error::{Error, Exit, Result};
use crate::model::Arch;
use crate::store::Depth;
use crate::ui;

#[derive(clap::Args)]
pub struct Args {
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

pub fn run(context: &Context, args: &Args) -> Result<Exit> {
    let variables = environment(context, Binding::Pinned)?.apply(&context.process);
    let error = Command::new(&args.command[0]).args(&args.command[1..]).envs(variables).exec();
    let program = args.command[0].to_string_lossy();
    let failed = Error::failed(format!("can't run {program}: {error}"));
    Err(match error.kind() {
        ErrorKind::NotFound if !program.contains('/') && context.process.cwd.join(&*program).is_file() => {
            failed.hint(format!("Write ./{program} for the one in this folder.")).exit(Exit::CommandNotFound)
        }
        ErrorKind::NotFound => failed.exit(Exit::CommandNotFound),
        _ => failed.exit(Exit::CannotExecute),
    })
}

/// The prefix's environment. A damaged prefix is an error, since the program would quietly use another CUDA or the CPU.
pub fn environment(context: &Context, binding: Binding) -> Result<Environment> {
    let project = context.project()?;
    let prefix = context.prefix(&project);
    let installed = context.installed(&prefix)?;
    let arch = installed.manifest.selection.arch();
    if arch != Arch::HOST {
        return Err(Error::failed(format!(
            "{} is for {arch}, and this machine is {}",
            prefix.path().display(),
            Arch::HOST
        ))
        .hint("Run this on a GPU node, or install for this machine with --arch and another --prefix."));
    }
    if let Some(first) =
        prefix.damage(&installed, Depth::Sizes).iter().find(|finding| !finding.path.starts_with("licenses"))
    {
        return Err(Error::failed(format!(
            "{} is damaged: {} is {}",
            prefix.path().display(),
            first.path,
            first.problem
        ))
        .hint("Run `cudapin verify --repair`."));
    }
    // Only for its warning: the prefix runs as it is, whatever has become of the lock.
    if let Err(error) = context.lock_of(&project, &installed) {
        ui::warn(error);
    }
    for folder in context.process.path_list(LIBRARY_PATH).iter().filter(|folder| is_stubs(folder)) {
        ui::note(format_args!("Leaving {} off {LIBRARY_PATH}: a stub there would hide the driver.", folder.display()));
    }
    Environment::of_prefix(&prefix, &installed, binding)
}
