//! Running the smoke test inside an image, with Apptainer or Singularity.

use std::ffi::OsString;
use std::path::Path;
use std::process::{Command, Output};

use serde::Serialize;

use super::{Answer, Options};
use crate::activate::ROOT_VARIABLES;
use crate::error::{Error, ErrorKind, Exit, Result};
use crate::workflow::Context;
use crate::{disk, image, smoke};

#[derive(Serialize)]
pub struct ImageOutcome {
    #[serde(flatten)]
    pub answer: Answer,
    /// The exit code of the cudapin inside, which has already printed any error to stderr.
    #[serde(skip)]
    pub exit: Exit,
}

/// Where this cudapin is mounted in an image that has none of its own.
const GUEST: &str = "/.cudapin";
/// Apptainer passes the user's variables in and mounts their folders, so these could lead to the host's CUDA or packages.
const HOST_VARIABLES: [&str; 6] =
    ["CONDA_PREFIX", "VIRTUAL_ENV", "PYTHONHOME", "PYTHONPATH", "CUDAPIN_PROJECT", "CUDAPIN_PREFIX"];

/// Runs the image's own cudapin, or else mounts this one into it. `apptainer test` isn't used, because it passes on an
/// image that has no test. `on_stderr` gets the messages of the runtime and of the cudapin inside.
pub fn test_image(
    context: &Context,
    options: &Options,
    path: &Path,
    on_stderr: impl FnOnce(&str),
) -> Result<ImageOutcome> {
    let path = context.process.absolute(path);
    disk::stat(&path)?;
    let find = |name| Some((name, context.process.which(name)?));
    let (runtime, program) = ["apptainer", "singularity"].into_iter().find_map(find).ok_or_else(|| {
        Error::new(ErrorKind::ExternalTool, "neither apptainer nor singularity is on PATH")
            .hint("On many clusters: module load apptainer")
    })?;
    let arguments = options.arguments(context)?;
    let exec = || {
        let mut command = Command::new(&program);
        command.arg("exec").args((!options.no_gpu).then_some("--nv"));
        for name in HOST_VARIABLES.iter().chain(&ROOT_VARIABLES) {
            command.env_remove(name);
        }
        // The cudapin inside may be too old to set these itself.
        command.envs(smoke::FIXED_VARIABLES).env("PYTHONNOUSERSITE", "1");
        command
    };
    let cant_start =
        |error| Error::from_cause(ErrorKind::ExternalTool, error).at(format_args!("can't start {runtime}"));

    let mut own = exec();
    own.arg(&path).arg(image::CUDAPIN).args(&arguments).args(["--project", image::HOME, "--prefix", image::PREFIX]);
    let mut output = own.output().map_err(cant_start)?;
    if needs_guest(&output) {
        let mut guest = exec();
        guest.arg("--bind").arg(guest_mount()?).arg(&path).arg(GUEST).args(&arguments);
        output = guest.args(["--guest", "--project", "/"]).output().map_err(cant_start)?;
    }
    on_stderr(&String::from_utf8_lossy(&output.stderr));
    let exit = [Exit::Done, Exit::Failed, Exit::Usage, Exit::NoGpu]
        .into_iter()
        .find(|exit| output.status.code() == Some(*exit as i32));
    match (Answer::find_in(&String::from_utf8_lossy(&output.stdout)), exit) {
        (Some(answer), Some(exit)) => Ok(ImageOutcome { answer, exit }),
        // A cudapin inside that is older prints no error object, and one that is newer may have other stages.
        (None, Some(_)) => {
            let message = format!("the test in {} gave no report that this cudapin can read", path.display());
            Err(Error::new(ErrorKind::TestFailed, message)
                .hint("Any error of its own is above.")
                .hint(format!("To see its own output, run `{runtime} test --nv` on the image.")))
        }
        (_, None) => {
            let message = format!("{runtime} couldn't run the test in {} ({})", path.display(), output.status);
            Err(Error::new(ErrorKind::ExternalTool, message).hint(
                "Its own message is above. The image must be for this machine's architecture, with a glibc that cudapin runs on.",
            ))
        }
    }
}

/// Whether the image has no cudapin, or one that is too old to know the flags.
fn needs_guest(output: &Output) -> bool {
    let has_answer = Answer::find_in(&String::from_utf8_lossy(&output.stdout)).is_some();
    // Apptainer gives 255 for a command that isn't there, and Singularity gives the shell's 127.
    !has_answer && matches!(output.status.code(), Some(2 | 127 | 255))
}

fn guest_mount() -> Result<OsString> {
    let mut mount = std::env::current_exe()?.into_os_string();
    if mount.to_string_lossy().contains([',', ':']) {
        return Err(Error::usage(format!(
            "can't mount {} in the image: its path has a comma or a colon",
            mount.display()
        ))
        .hint("Copy cudapin to another folder, and run it from there."));
    }
    mount.push(format!(":{GUEST}:ro"));
    Ok(mount)
}
