//! `cudapin add` and `cudapin remove`

use super::flags::{SpecList, components_help};
use super::{Terminal, install};
use crate::error::{Exit, Result};
use crate::model::Component;
use crate::workflow::Context;
use crate::workflow::add_remove::{Action, change_components};

#[derive(clap::Args)]
pub struct AddArgs {
    #[arg(required = true, value_name = "COMPONENT", help = components_help())]
    components: Vec<SpecList>,
    #[command(flatten)]
    pub install: install::Args,
}

#[derive(clap::Args)]
pub struct RemoveArgs {
    /// The components to remove, which may be default ones
    #[arg(required = true, value_name = "COMPONENT", value_delimiter = ',')]
    components: Vec<Component>,
    #[command(flatten)]
    pub install: install::Args,
}

pub fn add(context: &Context, terminal: &Terminal, args: AddArgs) -> Result<Exit> {
    run(context, terminal, &Action::Add(SpecList::concat(args.components)), args.install)
}

pub fn remove(context: &Context, terminal: &Terminal, args: RemoveArgs) -> Result<Exit> {
    run(context, terminal, &Action::Remove(args.components), args.install)
}

fn run(context: &Context, terminal: &Terminal, action: &Action, args: install::Args) -> Result<Exit> {
    let options = args.into_options();
    let mut on_step = install::step_printer(context, terminal, options.dry_run);
    let outcome = change_components(context, action, &options, &mut on_step)?;
    install::conclude(context, terminal, outcome, options.dry_run)
}
