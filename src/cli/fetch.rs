//! `cudapin fetch`

use std::path::{Path, PathBuf};

use serde_json::json;

use super::context::{Context, Supply, handle_interrupts};
use super::locking::{Locking, Policy};
use crate::disk::{self, Lease, Scratch, Volume};
use crate::error::{Error, Exit, Result};
use crate::fetch::Fetcher;
use crate::model::{Package, Sha256};
use crate::project::{Choices, LOCK_FILE};
use crate::ui;
use crate::util::text;

#[derive(clap::Args)]
pub struct Args {
    /// The folder to fill
    #[arg(long, value_name = "DIR")]
    to: PathBuf,
    /// Fail if the lock is missing or would change
    #[arg(long)]
    locked: bool,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    choices: Choices,
    #[command(flatten)]
    supply: Supply,
}

pub fn run(context: &Context, args: &Args) -> Result<Exit> {
    let project = context.project()?;
    let locking = Locking::decide(context, &project, &args.choices, Policy::new(args.locked, false))?;
    if !args.json {
        ui::result(locking.describe())?;
    }
    locking.warn();
    let folder = context.process.absolute(&args.to);
    let mut packages: Vec<&Package> = locking.lock.packages.iter().collect();
    packages.sort_by_key(|package| (&package.file, package.sha256));
    packages.dedup_by_key(|package| (&package.file, package.sha256));
    if let Some(pair) = packages.windows(2).find(|pair| pair[0].file == pair[1].file) {
        return Err(Error::failed(format!("two different archives are named {}", pair[0].file))
            .hint("Lock and fetch each architecture in a project of its own."));
    }
    let missing: Vec<&Package> = packages.iter().copied().filter(|package| !is_saved(package, &folder)).collect();
    let fetcher = context.fetcher(&args.supply)?;
    fetcher.check_available(&missing)?;
    let begun = |package: &&Package| partial(package, &folder).metadata().map_or(0, |metadata| metadata.len());
    let bytes = Package::total_size(missing.iter().copied()).saturating_sub(missing.iter().map(begun).sum());
    if let Some(volume) = Volume::of(&folder) {
        volume
            .check_room(&folder, bytes, missing.len() as u64)
            .map_err(|error| error.hint("Free some space, or give another folder to --to."))?;
    }
    handle_interrupts();
    fs_err::create_dir_all(&folder)?;
    disk::sweep(&folder);
    fetcher.for_each(&missing, |package, connections| save(&fetcher, package, &folder, connections))?;
    locking.save(&project)?;

    if args.json {
        let mut result = locking.to_json();
        result["folder"] = json!(folder.to_string_lossy());
        ui::json(&result)?;
    } else {
        let (shown, wrote) =
            (args.to.display(), if locking.changed { format!(", wrote {LOCK_FILE}") } else { String::new() });
        ui::result(format_args!(
            "{} in {shown} ({} new){wrote}",
            text::count(packages.len(), "archive"),
            missing.len()
        ))?;
        ui::result(format_args!(
            "Next, wherever {LOCK_FILE} and that folder are: cudapin install --locked --offline --from {shown}"
        ))?;
    }
    Ok(Exit::Done)
}

fn is_saved(package: &Package, folder: &Path) -> bool {
    Sha256::of_file(&folder.join(&package.file)).is_ok_and(|found| found == package.sha256)
}

fn partial(package: &Package, folder: &Path) -> PathBuf {
    folder.join(format!(".{}.part", package.file))
}

/// An archive gets its name only once it's whole and verified.
fn save(fetcher: &Fetcher, package: &Package, folder: &Path, connections: usize) -> Result<()> {
    let (partial, destination) = (partial(package, folder), folder.join(&package.file));
    let waiting = || ui::note(format_args!("Waiting for another cudapin that is fetching {}", package.file));
    let lease = Lease::acquire(&partial.with_extension("lease"), || fetcher.is_called_off(), waiting)?;
    if lease.is_none() || is_saved(package, folder) {
        return Ok(());
    }
    let archive = fetcher.fetch_whole(package, &partial, connections)?;
    if archive == partial {
        return Ok(fs_err::rename(partial, destination)?);
    }
    let copy = Scratch::name_in(folder);
    fs_err::copy(archive, copy.path())?;
    Ok(copy.rename_to(&destination)?)
}
