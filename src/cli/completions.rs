//! `cudapin completions`, and the man pages. Both come from the definitions that `--help` comes from.

use std::path::Path;

use clap::CommandFactory;
use clap_complete::Shell;

use super::{Cli, Terminal};
use crate::catalog::PRESETS;
use crate::error::{Exit, Result};
use crate::image;
use crate::model::{Arch, Compat, Component, Prefer, Source};
use crate::workflow::env;

pub const MANUAL: &str = "__manual";

#[derive(clap::Args)]
pub struct Args {
    /// The shell to print them for
    #[arg(ignore_case = true)]
    shell: Shell,
}

/// Without the hidden subcommands, which the completion scripts would offer.
fn command() -> clap::Command {
    let whole = Cli::command();
    let shown = whole.get_subcommands().filter(|command| !command.is_hide_set()).cloned();
    let bare = clap::Command::new("cudapin").version(env!("CARGO_PKG_VERSION")).args(whole.get_arguments().cloned());
    bare.about(whole.get_about().cloned().unwrap_or_default()).after_help(super::AFTER_HELP).subcommands(shown)
}

/// Lists the values of flags, for completion only. Parsing also accepts aliases and other letter cases.
fn with_values(command: clap::Command) -> clap::Command {
    fn names(values: impl IntoIterator<Item = impl ToString>) -> Vec<String> {
        values.into_iter().map(|value| value.to_string()).collect()
    }
    let is_env = command.get_name() == "env";
    command.mut_args(|arg| {
        let values = match arg.get_id().as_str() {
            "format" if is_env => names(env::Format::ALL),
            "format" => names(image::Format::ALL),
            "with" | "without" | "components" => names(Component::selectable()),
            "source" => names(Source::ALL),
            "arch" => names(Arch::ALL),
            "prefer" => names(Prefer::ALL),
            "compat" => names(Compat::ALL),
            "consumers" => names(PRESETS.iter().map(|preset| &preset.name)),
            "command" => return arg.value_hint(clap::ValueHint::CommandName),
            _ => return arg,
        };
        arg.value_parser(clap::builder::PossibleValuesParser::new(values))
    })
}

pub fn run(terminal: &Terminal, args: Args) -> Result<Exit> {
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut command().mut_subcommands(with_values), "cudapin", &mut script);
    terminal.text(String::from_utf8_lossy(&script).trim_end()).map(|()| Exit::Done)
}

/// For packaging: a page for each command.
pub fn write_manual(folder: &Path) -> Result<Exit> {
    fs_err::create_dir_all(folder)?;
    clap_mangen::generate_to(command(), folder)?;
    Ok(Exit::Done)
}
