//! The prefix's environment, in the format of a shell or another tool.

use std::collections::BTreeMap;

use itertools::Itertools;
use serde::Serialize;

use super::Context;
use super::activation::Activation;
use super::environments::needs_flag;
use crate::activate::{self, Binding, CHOOSER_SUBCOMMAND, Chooser, ShellEnvironment};
use crate::error::{Error, ErrorKind, Result};
use crate::model::{Arch, CudaVersion, EnvironmentName, named_enum};
use crate::project::Project;
use crate::toolkit::KnownRelease;

named_enum!(Format, "format", {
    Bash = "bash" | "sh",
    Zsh = "zsh",
    Fish = "fish",
    Csh = "csh" | "tcsh",
    Dotenv = "dotenv",
    Json = "json",
    Github = "github",
    Tcl = "tcl",
    Lmod = "lmod" | "lua",
    Cargo = "cargo",
    Cmake = "cmake",
    Renviron = "renviron",
});

/// The CUDA version that R's torch package is told to expect.
#[derive(Clone, Copy)]
pub enum TorchCuda {
    OfPrefix,
    Given(CudaVersion),
}

#[derive(Serialize)]
#[serde(untagged)]
pub enum Outcome {
    /// A script or file, to print as it is.
    Text(String),
    Variables(BTreeMap<String, String>),
}

pub fn env(context: &Context, format: Format, torch_cuda: Option<TorchCuda>) -> Result<Outcome> {
    if torch_cuda.is_some() && format != Format::Renviron {
        return Err(Error::usage("--torch-cuda is for --format renviron"));
    }
    let whole = context.whole_project()?;
    let names = whole.environment_names();
    if names.len() < 2 || context.named_environment(&whole)?.is_some() {
        // A shell loads its script here, and a file may be written for other machines.
        let is_script = matches!(format, Format::Bash | Format::Zsh | Format::Fish | Format::Csh);
        let context = if is_script { context.on_this_node()? } else { context.with_project(context.narrow(whole)?) };
        return render(&context, format, torch_cuda);
    }
    let chooser = chooser(context, &whole)?;
    let script = |last_line: &dyn Fn(&EnvironmentName) -> Result<String>| {
        let here = context.on_this_node()?;
        match (render(&here, format, None)?, here.environment_name()) {
            (Outcome::Text(script), Some(name)) => Ok(Outcome::Text(script + &last_line(&name)?)),
            (outcome, _) => Ok(outcome),
        }
    };
    match format {
        Format::Bash | Format::Zsh => script(&|name| Ok(chooser.posix(name))),
        Format::Fish => script(&|name| Ok(chooser.fish(name))),
        Format::Csh => script(&|name| chooser.csh(name)),
        Format::Tcl | Format::Lmod => modulefile_for_all(context, &whole, &chooser, format).map(Outcome::Text),
        Format::Dotenv | Format::Json | Format::Github | Format::Cargo | Format::Cmake | Format::Renviron => {
            Err(needs_flag(
                &format!("the {format} format holds fixed values, so it needs -e to name an environment"),
                &names,
            ))
        }
    }
}

/// What a [`Chooser`] prints. `loaded` is the shell that asks, with the environment that its script has just loaded.
pub fn choose_for_script(context: &Context, loaded: Option<(Format, EnvironmentName)>) -> Result<Outcome> {
    let Some((format, loaded)) = loaded else {
        return Ok(Outcome::Text(context.on_this_node()?.environment_name().iter().join("")));
    };
    // If the choice stands, `env` has just given its warnings.
    if context.silenced().on_this_node()?.environment_name() == Some(loaded) {
        return Ok(Outcome::Text(String::new()));
    }
    render(&context.on_this_node()?, format, None)
}

fn chooser(context: &Context, whole: &Project) -> Result<Chooser> {
    let (cudapin, prefix) = (std::env::current_exe()?, context.outer_prefix(whole));
    let [cudapin, root, prefix] = [&*cudapin, &whole.root, prefix.path()].map(|path| path.display().to_string());
    Ok(Chooser([&*cudapin, CHOOSER_SUBCOMMAND, "--project", &root, "--prefix", &prefix].map(str::to_owned).into()))
}

/// It calls this cudapin, so it serves only machines of this architecture.
fn modulefile_for_all(context: &Context, whole: &Project, chooser: &Chooser, format: Format) -> Result<String> {
    let mut activations = Vec::new();
    for name in whole.environment_names() {
        let project = whole.environment(&name);
        if project.locked_environment()?.is_some_and(|locked| locked.install_arch() != Arch::HOST) {
            context.reporter().note(format_args!("Leaving out {name}: write its modulefile on its own architecture."));
        } else {
            activations.push((name, Activation::new(&context.with_project(project), Binding::Following)?));
        }
    }
    let Some((_, first)) = activations.first() else {
        return Err(Error::new(ErrorKind::WrongMachine, format!("no environment is for {}", Arch::HOST))
            .hint("Run this on a GPU node."));
    };
    let releases = activations.iter().map(|(_, activation)| activation.cuda.to_string()).unique().join(" or ");
    let description = format!("CUDA {releases}, whichever suits the node, installed by cudapin");
    let environments = activations.iter().map(|(name, activation)| (name, &activation.environment)).collect_vec();
    if format == Format::Lmod {
        return chooser.lua(&environments, &description);
    }
    context.reporter().warn_all(activate::tcl_warning(&first.environment));
    chooser.tcl(&environments, &description)
}

/// For the one environment that `context` has.
fn render(context: &Context, format: Format, torch_cuda: Option<TorchCuda>) -> Result<Outcome> {
    let (process, reporter) = (&context.process, context.reporter());
    let mut activation = Activation::new(context, Binding::Following)?;
    let holds_fixed_values = matches!(format, Format::Dotenv | Format::Json | Format::Github | Format::Renviron);
    if holds_fixed_values && activation.choose_driver(context)?.is_some() {
        reporter.note(
            "This format can't choose a driver when it's loaded, so it fits only machines with this one's driver.",
        );
    }
    let Activation { environment, cuda, compiler_problem, .. } = &activation;
    if let Some(problem) = compiler_problem {
        reporter.note(format_args!("For builds: {problem}."));
    }
    if matches!(format, Format::Cargo | Format::Cmake) {
        activation.warn_of_unpinned_nvcc(context)?;
    }
    if let Some(path) = environment.folders().find(|path| path.to_str().is_none()) {
        return Err(Error::usage(format!("{} isn't valid UTF-8, so it can't be printed exactly", path.display()))
            .hint("Use `cudapin run`, or another --prefix."));
    }
    let text = match format {
        Format::Json => return Ok(Outcome::Variables(values_for_this_process(context, environment))),
        Format::Bash | Format::Zsh => activate::posix(environment),
        Format::Fish => activate::fish(environment),
        Format::Csh => activate::csh(environment)?,
        Format::Dotenv => activate::dotenv(environment, process)?,
        Format::Github => activate::github(&values_for_this_process(context, environment))?,
        Format::Tcl => {
            let modulefile = activate::tcl(environment, &activation.describe())?;
            reporter.warn_all(activate::tcl_warning(environment));
            modulefile
        }
        Format::Lmod => activate::lua(environment, &activation.describe())?,
        Format::Cargo => activate::cargo(environment, process),
        Format::Cmake => activate::cmake(environment)?,
        Format::Renviron => {
            let torch_version = torch_cuda.map(|torch_cuda| torch_cuda.version(context, *cuda)).transpose()?;
            reporter.note("R finds the libraries only with one more step, which the file's first lines give.");
            activate::renviron(environment, process, torch_version.map(|version| version.to_string()))?
        }
    };
    Ok(Outcome::Text(text))
}

/// For the formats that are applied on top of this process's variables, and so must also clean up after an earlier
/// environment. They can give a variable a new value, but can't unset one.
fn values_for_this_process(context: &Context, environment: &ShellEnvironment) -> BTreeMap<String, String> {
    let own = environment.apply(&context.process).into_iter();
    let mut values: BTreeMap<_, _> = own.map(|(name, value)| (name.to_owned(), value.display().to_string())).collect();
    let mut to_unset = Vec::new();
    for (name, value) in environment.leftovers(&context.process) {
        match value {
            Some(value) => drop(values.insert(name, value.display().to_string())),
            None => to_unset.push(name),
        }
    }
    if !to_unset.is_empty() {
        context.reporter().warn(format_args!(
            "This format can't unset {}, which an earlier environment set. Use `cudapin run` instead.",
            to_unset.join(", ")
        ));
    }
    values
}

impl TorchCuda {
    fn version(self, context: &Context, installed: KnownRelease) -> Result<CudaVersion> {
        match self {
            Self::OfPrefix => installed.series().ok_or_else(|| {
                Error::usage(format!("the toolkit is only known to be CUDA {installed}"))
                    .hint("Give --torch-cuda a version.")
            }),
            Self::Given(version) if version.major == installed.oldest_series().major => Ok(version),
            Self::Given(version) => {
                let fix = context.advice(&context.project()?).set("cuda", &version.major.to_string());
                Err(Error::usage(format!("torch for CUDA {version} can't use the libraries of CUDA {installed}"))
                    .hint(format!("{fix}.")))
            }
        }
    }
}
