//! `cudapin probe`

use std::path::{Path, PathBuf};

use itertools::Itertools;

use super::flags::SlurmFlags;
use super::table::Table;
use super::{Terminal, finish};
use crate::error::{Exit, Result};
use crate::host::Reading;
use crate::util::text;
use crate::workflow::Context;
use crate::workflow::probe::{Machines, probe};

#[derive(clap::Args)]
pub struct Args {
    /// Save the result, for --target; - prints it [default with --slurm: cluster.yaml]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Read this saved report in place of probing; repeatable
    #[arg(long, value_name = "FILE", conflicts_with = "slurm")]
    target: Vec<PathBuf>,
    /// Print the result as JSON
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    cluster: SlurmFlags,
}

pub fn run(context: &Context, terminal: &Terminal, args: Args) -> Result<Exit> {
    let machines = match args.cluster.options() {
        Some(slurm) => Machines::Cluster(slurm),
        None if args.target.is_empty() => Machines::ThisOne,
        None => Machines::SavedReports(args.target),
    };
    let on_cluster = matches!(machines, Machines::Cluster(_));
    let output = args.output.as_deref().or(on_cluster.then_some(Path::new("cluster.yaml")));
    let to_stdout = output == Some(Path::new("-"));
    let outcome = probe(context, &machines, if to_stdout { None } else { output })?;

    terminal.json(&outcome)?;
    if !outcome.readings.is_empty() {
        let text = if to_stdout { outcome.to_yaml() } else { outcome.readings.iter().map(describe).join("\n\n") };
        terminal.text(text.trim_end())?;
    }
    terminal.reporter().warn_all(outcome.readings.iter().flat_map(|reading| &reading.notes));
    if let Some(path) = &outcome.saved {
        terminal.reporter().note(format_args!("Saved {}", path.display()));
        if on_cluster {
            let file = text::shell_word(&path.to_string_lossy());
            let install = context.advise(&format!("install --target {file}"));
            terminal.reporter().note(format_args!("Next: {install}"));
        }
    }
    finish(outcome.failure)
}

/// People also save this text and pass it to `--target`, so the report reader must understand its labels.
fn describe(reading: &Reading) -> String {
    fn row(label: &str, value: Option<impl ToString>) -> Vec<String> {
        vec![format!("{label}:"), value.map_or("unknown".to_owned(), |value| value.to_string())]
    }
    let mut rows = vec![row("Driver version", reading.driver.as_ref()), row("CUDA version", reading.cuda)];
    rows.extend(reading.gpus.iter().enumerate().map(|(index, gpu)| row(&format!("GPU {index}"), Some(gpu))));
    rows.extend([
        row("glibc", reading.glibc.as_ref()),
        row("Architecture", reading.arch),
        row("Status", Some(reading.status)),
    ]);
    rows.extend((!reading.nodes.is_empty()).then(|| row("Nodes", Some(reading.nodes.join(", ")))));
    Table::default().rows(rows).render()
}
