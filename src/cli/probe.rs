//! `cudapin probe`

use std::path::PathBuf;

use super::Context;
use crate::error::{Error, Exit, Result};
use crate::host::{self, Reading, Status};
use crate::util::text;
use crate::{disk, ui};

#[derive(clap::Args)]
pub struct Args {
    /// Save the result, for --target; - prints it
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Read this saved report in place of probing; repeatable
    #[arg(long, value_name = "FILE")]
    target: Vec<PathBuf>,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(context: &Context, args: &Args) -> Result<Exit> {
    let process = &context.process;
    let mut readings = if args.target.is_empty() { vec![host::probe(process)?] } else { Vec::new() };
    for path in &args.target {
        readings.extend(host::read_targets(&process.input(path))?);
    }
    let file = host::to_file(&readings);
    let yaml = format!(
        "# Written by `cudapin probe`. Use it with --target.\n{}",
        yaml_serde::to_string(&file).expect("plain data")
    );
    let saved = args.output.as_ref().filter(|path| path.as_os_str() != "-");
    match &args.output {
        _ if args.json => ui::json(&file)?,
        Some(_) if saved.is_none() => ui::result(yaml.trim_end())?,
        _ => ui::result(text::join(readings.iter().map(describe), "\n\n"))?,
    }
    readings.iter().flat_map(|reading| &reading.notes).for_each(ui::warn);

    if let Some(reading) = readings.iter().find(|reading| !reading.has_driver()) {
        let unsaved = if saved.is_some() { ", so nothing was saved" } else { "" };
        return Err(match reading.status {
            _ if args.target.is_empty() => {
                Error::failed(format!("no NVIDIA driver was found on this machine{unsaved}"))
                    .hint("On a cluster, probe a GPU node: srun --gpus 1 cudapin probe -o node.yaml")
            }
            Status::Ok => Error::failed(format!("the report doesn't state a driver version{unsaved}"))
                .hint("Plain `nvidia-smi` prints one. Or add --driver when you lock."),
            status => Error::failed(format!("the report has no driver version: its status is `{status}`{unsaved}"))
                .hint("Save it again on a working GPU node."),
        });
    }
    if let Some(path) = saved {
        disk::replace(&process.absolute(path), yaml)?;
        ui::note(format_args!("Saved {}", path.display()));
    }
    Ok(Exit::Done)
}

/// People save this too, so it's worded for `--target` to read back.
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
    text::table(&rows)
}
