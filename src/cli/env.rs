//! `cudapin env`

use std::collections::BTreeMap;

use super::Context;
use crate::activate::{self, Binding};
use crate::error::{Error, Exit, Result};
use crate::model::named_enum;
use crate::ui;

named_enum!(Format, "format", {
    Bash = "bash" | "sh",
    Zsh = "zsh",
    Json = "json",
});

#[derive(clap::Args)]
pub struct Args {
    /// bash, zsh or json
    #[arg(long, value_name = "F", default_value = "bash")]
    format: Format,
    /// The same as --format json
    #[arg(long, conflicts_with = "format")]
    json: bool,
}

pub fn run(context: &Context, args: &Args) -> Result<Exit> {
    let environment = super::run::environment(context, Binding::Following)?;
    if let Some((_, path)) = environment.values.iter().find(|(_, path)| path.to_str().is_none()) {
        return Err(Error::usage(format!("{} isn't valid UTF-8, so it can't be printed exactly", path.display()))
            .hint("Use `cudapin run`, or another --prefix."));
    }
    match if args.json { Format::Json } else { args.format } {
        Format::Bash | Format::Zsh => ui::result(activate::posix(&environment))?,
        Format::Json => {
            let variables = environment.apply(&context.process);
            ui::json(
                &variables.iter().map(|(name, value)| (name, value.to_string_lossy())).collect::<BTreeMap<_, _>>(),
            )?;
        }
    }
    Ok(Exit::Done)
}
