//! Replacing this process with the user's program, in the prefix's environment.

use std::convert::Infallible;
use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use super::Context;
use super::activation::Activation;
use crate::activate::Binding;
use crate::error::{Error, ErrorKind, Result};
use crate::model::Component;

const BUILD_TOOLS: [&str; 8] = ["nvcc", "cargo", "cmake", "make", "ninja", "meson", "pip", "uv"];

/// Returns only if the program can't be started.
pub fn run(context: &Context, program: &OsStr, arguments: &[OsString]) -> Result<Infallible> {
    let context = &context.on_this_node_for(program)?;
    let mut activation = Activation::new(context, Binding::Pinned)?;
    activation.choose_driver(context)?;
    // The same prefix serves GPU nodes that have no compiler and need none, so only a build gets this warning.
    let is_build = BUILD_TOOLS.iter().any(|tool| Path::new(program).ends_with(tool));
    if is_build && let Some(problem) = &activation.compiler_problem {
        context.reporter().warn(format_args!("{problem}."));
    }
    if is_build {
        activation.warn_of_unpinned_nvcc(context)?;
    }
    context.reporter().warn_all(activation.environment.ignored_gpus_warning(&context.process, program, arguments));
    let mut command = Command::new(program);
    activation.environment.apply_to(&mut command, &context.process);
    let cause = command.args(arguments).exec();

    let name = program.to_string_lossy();
    let is_missing = cause.kind() == io::ErrorKind::NotFound;
    let kind = if is_missing { ErrorKind::CommandNotFound } else { ErrorKind::CannotExecute };
    let error = Error::new(kind, format!("can't run {name}: {cause}")).caused_by(cause);
    if is_missing && !name.contains('/') && context.process.cwd.join(program).is_file() {
        return Err(error.hint(format!("Write ./{name} for the one in this folder.")));
    }
    if is_missing && let Some(component) = Component::of_program(&name) {
        let add = context.advice(&context.project()?).add(&[component]);
        return Err(error.hint(format!("It's in the component {component}. {add}.")));
    }
    Err(error)
}
