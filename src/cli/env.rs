//! `cudapin env`

use super::Terminal;
use crate::error::{Exit, Result};
use crate::model::{CudaVersion, EnvironmentName};
use crate::workflow::Context;
use crate::workflow::env::{Format, Outcome, TorchCuda, choose_for_script, env};

#[derive(clap::Args)]
pub struct Args {
    /// bash, zsh, fish, csh, dotenv, json, github, tcl, lmod, cargo, cmake or renviron [default: bash]
    #[arg(long, value_name = "F")]
    format: Option<Format>,
    /// The same as --format json
    #[arg(long, conflicts_with = "format")]
    json: bool,
    /// With renviron: the version for R's torch package to see [default with no value: the prefix's]
    #[arg(long, value_name = "V", num_args = 0..=1)]
    torch_cuda: Option<Option<CudaVersion>>,
}

impl Args {
    pub fn format(&self) -> Format {
        if self.json { Format::Json } else { self.format.unwrap_or(Format::Bash) }
    }
}

pub fn run(context: &Context, terminal: &Terminal, args: Args) -> Result<Exit> {
    let torch_cuda = args.torch_cuda.map(|value| value.map_or(TorchCuda::OfPrefix, TorchCuda::Given));
    print(terminal, env(context, args.format(), torch_cuda)?)
}

/// What a script or a modulefile passes when it asks which environment suits this node.
#[derive(clap::Args)]
pub struct ChooserArgs {
    shell: Option<Format>,
    loaded: Option<EnvironmentName>,
}

pub fn choose(context: &Context, terminal: &Terminal, args: ChooserArgs) -> Result<Exit> {
    print(terminal, choose_for_script(context, args.shell.zip(args.loaded))?)
}

fn print(terminal: &Terminal, outcome: Outcome) -> Result<Exit> {
    match outcome {
        Outcome::Text(text) => terminal.text(text)?,
        variables => terminal.json(&variables)?,
    }
    Ok(Exit::Done)
}
