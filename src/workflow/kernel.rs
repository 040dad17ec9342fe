//! Registering a Jupyter kernel that starts in the prefix's environment.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use itertools::Itertools;
use serde::Serialize;

use super::activation::Activation;
use super::choice::check_no_ties;
use super::{Context, lossy_path};
use crate::activate::Binding;
use crate::error::{Error, ErrorKind, Result};
use crate::jupyter::{self, KernelSpec};
use crate::util::child::{self, Ending};
use crate::util::text;

pub struct Options {
    pub name: Option<String>,
    pub display_name: Option<String>,
    pub inner: InnerKernel,
}

/// What the new kernel runs.
pub enum InnerKernel {
    /// ipykernel, in this Python or else the one on `PATH`.
    Python(Option<PathBuf>),
    /// The registered kernel of this name.
    Registered(String),
}

#[derive(Serialize)]
pub struct Outcome {
    pub name: String,
    #[serde(serialize_with = "lossy_path")]
    pub file: PathBuf,
    pub kernel: KernelSpec,
}

pub fn register(context: &Context, options: &Options) -> Result<Outcome> {
    let project = context.whole_project()?;
    let environment = context.named_environment(&project)?;
    let chooses = environment.is_none() && project.environment_names().len() > 1;
    if chooses {
        check_no_ties(&project)?;
    }
    let here = context.here_or_first(&project, &[])?.0;
    let cuda = Activation::new(&here, Binding::Following)?.cuda;
    let cuda = if chooses { "for the node".to_owned() } else { cuda.series_name() };
    let folder_name = project.root.file_name().unwrap_or_default().to_string_lossy();
    let project_name = [&*folder_name].into_iter().chain(environment.iter().map(|name| name.as_str())).join(" ");
    let name = options.name.clone().unwrap_or_else(|| {
        format!("cudapin-{}", project_name.to_lowercase().replace(|c| !jupyter::is_name_character(c), "-"))
    });
    let file = jupyter::user_kernel_file(&context.process, &name)?;
    let mut kernel = match &options.inner {
        InnerKernel::Python(python) => python_kernel(context, python.as_deref())?,
        InnerKernel::Registered(name) => registered_kernel(context, name)?,
    };

    // It starts through `cudapin run`, so that the environment is worked out each time, on the node that runs it.
    let (cudapin, prefix) = (std::env::current_exe()?, context.outer_prefix(&project));
    let root = utf8(&project.root)?;
    let launcher = [utf8(&cudapin)?, "run", "--project", root, "--prefix", utf8(prefix.path())?];
    let flags = environment.iter().flat_map(|name| ["-e", name.as_str()]).chain(["--"]);
    kernel.argv.splice(..0, launcher.into_iter().chain(flags).map(str::to_owned));
    kernel.display_name = options.display_name.clone().or(Some(format!("{project_name} (CUDA {cuda})")));
    kernel.set_project(root);

    if file.exists() && KernelSpec::read(&file).is_none_or(|existing| existing.project() != Some(root)) {
        let message = format!("there is already a kernel named {name}, and it isn't this project's");
        return Err(Error::new(ErrorKind::WouldOverwrite, message)
            .hint(format!("Choose another with --name, or remove it: jupyter kernelspec remove {name}")));
    }
    kernel.write(&file)?;
    Ok(Outcome { name, file, kernel })
}

fn utf8(path: &Path) -> Result<&str> {
    path.to_str()
        .ok_or_else(|| Error::usage("a kernel's paths must be valid UTF-8").hint("Use another --project or --prefix."))
}

fn python_kernel(context: &Context, given: Option<&Path>) -> Result<KernelSpec> {
    let process = &context.process;
    // Symlinks aren't resolved, because a venv's Python is a symlink whose own location selects the venv.
    let python = match given {
        Some(given) => process.which(given),
        None => process.which("python3").or_else(|| process.which("python")),
    };
    let python = python.ok_or_else(|| {
        Error::usage(format!("there is no program {}", given.unwrap_or(Path::new("python3")).display()))
            .hint("Activate your environment first, or name its Python with --python.")
    })?;
    let has_ipykernel = has_package(&python, "ipykernel")?;
    let python = python.to_string_lossy();
    if !has_ipykernel {
        context.reporter().warn(format_args!(
            "The kernel won't start until that Python has ipykernel: {} -m pip install ipykernel",
            text::shell_word(&python)
        ));
    }
    Ok(KernelSpec::ipykernel(&python))
}

/// Jupyter replaces a bare `python` with its own interpreter, but only as the command's first word. Behind
/// `cudapin run` it's no longer first, so it's replaced here.
fn registered_kernel(context: &Context, name: &str) -> Result<KernelSpec> {
    let process = &context.process;
    let (mut kernel, folder) = KernelSpec::find(process, name)?;
    let Some(program) = kernel.bare_python() else { return Ok(kernel) };

    let prefixes =
        jupyter::prefix_of(&folder).map(Path::to_owned).into_iter().chain(jupyter::installation_prefix(process));
    let folders = prefixes.map(|prefix| prefix.join("bin")).chain(process.path_list("PATH"));
    let candidates =
        folders.cartesian_product([program, "python3"]).filter_map(|(folder, name)| process.which(folder.join(name)));
    let can_start_it =
        |python: &PathBuf| kernel.python_package().is_none_or(|package| has_package(python, package).unwrap_or(false));
    let python = candidates.unique().find(can_start_it).ok_or_else(|| {
        Error::usage(format!("the kernel {name} uses Jupyter's own Python, and no Python here can start it"))
            .hint("Activate Jupyter's environment first, or use --python FILE in place of --wrap.")
    })?;
    kernel.argv[0] = utf8(&python)?.to_owned();
    Ok(kernel)
}

fn has_package(python: &Path, package: &str) -> Result<bool> {
    let find = "import importlib.util as u, sys; sys.exit(not u.find_spec(sys.argv[1]))";
    let outcome = child::run(Command::new(python).args(["-c", find, package]), Duration::from_secs(30))?;
    Ok(outcome.ending == Ending::Exited(0))
}
