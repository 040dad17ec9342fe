//! `cudapin image`

use std::path::{Path, PathBuf};

use itertools::Itertools;

use super::flags::{DownloadFlags, ImageFlags, OverrideFlags, SiteCacheFlags, lock_mode};
use super::{Terminal, lock_summary};
use crate::error::{Exit, Result};
use crate::image::Format;
use crate::project::LOCK_FILE;
use crate::util::text;
use crate::workflow::Context;
use crate::workflow::image::{Copied, Options, Outcome, build};

#[derive(clap::Args)]
pub struct Args {
    /// The file to write
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// sif, oci, overlay, enroot, folder, def or dockerfile [default: by the file's name, else sif]
    #[arg(long, value_name = "F")]
    format: Option<Format>,
    /// Write a script into DIR for each packed program, which runs it in the image
    #[arg(long, value_name = "DIR")]
    wrappers: Option<PathBuf>,
    /// Leave out compilers, headers and tools; the lock keeps them
    #[arg(long)]
    runtime: bool,
    /// Fail if the lock is missing, would change, or doesn't pin the base
    #[arg(long)]
    locked: bool,
    /// Choose the release and pin the base afresh
    #[arg(long, conflicts_with = "locked")]
    upgrade: bool,
    /// Print the result as JSON
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    contents: ImageFlags,
    #[command(flatten)]
    overrides: OverrideFlags,
    #[command(flatten)]
    downloads: DownloadFlags,
    #[command(flatten)]
    site_caches: SiteCacheFlags,
}

pub fn run(context: &Context, terminal: &Terminal, args: Args) -> Result<Exit> {
    let options = Options {
        output: args.output,
        format: args.format,
        contents: args.contents.into(),
        wrappers: args.wrappers,
        runtime: args.runtime,
        overrides: args.overrides.into(),
        mode: lock_mode(args.locked, args.upgrade),
        downloads: args.downloads.into(),
        site_caches: args.site_caches.site_cache,
    };
    let outcome = build(context, &options, |lock| lock_summary::announce(terminal, lock))?;
    terminal.result(&outcome, || describe(&outcome, &options.output))?;
    Ok(Exit::Done)
}

fn describe(Outcome { lock, image }: &Outcome, output: &Path) -> String {
    let file = text::shell_word(&output.to_string_lossy());
    let file_name = image.file.file_name().unwrap_or_default().display();
    let base = match (&image.base, &image.glibc) {
        (Some(name), Some(glibc)) => format!("Base: {name}, glibc {glibc}\n"),
        _ => String::new(),
    };
    let copied = image.copied.iter().map(|Copied { from, to, files, size }| {
        format!(
            "Copied {} to {} ({}, {})\n",
            from.display(),
            to.display(),
            text::count(*files, "file"),
            text::size(*size)
        )
    });
    let copied: String = copied.collect();
    let environments = image.packed.environments.iter().map(|environment| {
        let name = environment.source.root.file_name().unwrap_or_default().display();
        let count = environment.packages.iter().unique_by(|package| &package.name).count();
        format!("Packed {name} as {} ({})\n", environment.path.display(), text::count(count, "package"))
    });
    let programs = image.packed.programs.iter().map(|program| format!("Packed {}\n", program.name));
    let packed: String = environments.chain(programs).collect();
    let detail = if image.format.is_recipe() {
        format!("and {}", image.files_folder)
    } else {
        format!("({})", text::size(image.size))
    };
    let and_lock = if lock.changed { format!(", and {LOCK_FILE}") } else { String::new() };
    let wrappers = image.wrappers.first().and_then(|first| first.parent()).map(|folder| {
        let (count, folder) =
            (text::count(image.wrappers.len(), "wrapper"), text::shell_word(&folder.to_string_lossy()));
        format!("\nWrote {count}. To use them by name: export PATH={folder}:\"$PATH\"")
    });
    let wrappers = wrappers.unwrap_or_default();
    let next = match image.format {
        Format::Sif if image.smoke_test => format!("apptainer test --nv {file}"),
        Format::Sif => format!("apptainer exec --nv {file} PROGRAM"),
        Format::Oci => format!("docker load -i {file} && docker run --gpus all {}", image.oci_name),
        Format::Overlay => format!("apptainer exec --nv --overlay {file}:ro IMAGE PROGRAM"),
        // Pyxis takes a name with no leading `./` or `/` to be in a registry.
        Format::Enroot => format!(
            "srun --gpus 1 --container-image {} PROGRAM",
            text::shell_word(&Path::new(".").join(output).to_string_lossy())
        ),
        Format::Folder => {
            let program = image.packed.programs.first().map_or("PROGRAM", |program| &program.name);
            text::shell_word(&output.join("bin").join(program).to_string_lossy())
        }
        Format::Def => format!("in its folder, apptainer build app.sif {file_name}"),
        Format::Dockerfile => format!("in its folder, docker build -f {file_name} ."),
    };
    format!("{base}{packed}{copied}Wrote {file} {detail}{and_lock}{wrappers}\nNext: {next}")
}
