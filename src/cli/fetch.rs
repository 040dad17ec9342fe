//! `cudapin fetch`

use std::path::PathBuf;

use super::flags::{DownloadFlags, ImageFlags, OverrideFlags, lock_mode};
use super::{Terminal, lock_summary};
use crate::error::{Error, Exit, Result};
use crate::project::LOCK_FILE;
use crate::util::text;
use crate::workflow::Context;
use crate::workflow::fetch::{Options, Outcome, fetch};
use crate::workflow::image::ContentOptions;

#[derive(clap::Args)]
pub struct Args {
    /// The folder to fill
    #[arg(long, value_name = "DIR")]
    to: PathBuf,
    /// Also pin and save the base of an image
    #[arg(long)]
    image: bool,
    /// Fail if the lock is missing or would change
    #[arg(long)]
    locked: bool,
    /// Print the result as JSON
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    overrides: OverrideFlags,
    #[command(flatten)]
    downloads: DownloadFlags,
    #[command(flatten)]
    contents: ImageFlags,
}

pub fn run(context: &Context, terminal: &Terminal, args: Args) -> Result<Exit> {
    let contents = ContentOptions::from(args.contents);
    if !args.image && !contents.is_empty() {
        return Err(Error::usage("the flags that describe an image need --image"));
    }
    let options = Options {
        folder: args.to,
        image: args.image.then_some(contents),
        overrides: args.overrides.into(),
        mode: lock_mode(args.locked, false),
        downloads: args.downloads.into(),
    };
    let outcome = fetch(context, &options, |lock| lock_summary::announce(terminal, lock))?;
    terminal.result(&outcome, || describe(&outcome, &options))?;
    Ok(Exit::Done)
}

fn describe(outcome: &Outcome, options: &Options) -> String {
    let folder = text::shell_word(&options.folder.to_string_lossy());
    let mut saved = format!("{} in {folder} ({} new)", text::count(outcome.archives, "archive"), outcome.new_archives);
    if outcome.base_files > 0 {
        saved += &format!(", and {} of the base", text::count(outcome.base_files, "file"));
    }
    if outcome.lock.main.changed {
        saved += &format!(", wrote {LOCK_FILE}");
    }
    let next = if options.image.is_some() { "image -o app.sif" } else { "install" };
    // `install` covers every environment, and the folder may hold only one. An image is always of one.
    let environments = &outcome.lock.environments;
    let environment = match environments.keys().next() {
        Some(name) if environments.len() == 1 || options.image.is_some() => format!(" -e {name}"),
        _ => String::new(),
    };
    format!(
        "{saved}\nNext, wherever {LOCK_FILE} and that folder are: cudapin {next}{environment} --locked --offline --from {folder}"
    )
}
