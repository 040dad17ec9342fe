//! `cudapin completions`, and the man pages. Both come from the definitions that `--help` comes from.

use std::path::Path;

use clap::CommandFactory;
use clap_complete::Shell;

use super::Cli;
use crate::error::{Exit, Result};
use crate::ui;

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

pub fn run(args: &Args) -> Result<Exit> {
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut command(), "cudapin", &mut script);
    ui::result(String::from_utf8_lossy(&script).trim_end()).map(|()| Exit::Done)
}

/// For packaging: a page for each command.
pub fn write_manual(folder: &Path) -> Result<Exit> {
    fs_err::create_dir_all(folder)?;
    clap_mangen::generate_to(command(), folder)?;
    Ok(Exit::Done)
}
