//! `cudapin test`

use super::Context;
use super::testing::{self, LOCK_FOR_THIS_MACHINE, Timeout};
use crate::error::{Error, Exit, Result};
use crate::prefix::State;
use crate::smoke::{self, GpuStages, Report, StageName, Subject, Verdict};
use crate::{host, ui};

#[derive(clap::Args)]
pub struct Args {
    /// Run only the stages that need no GPU: load and compile
    #[arg(long)]
    no_gpu: bool,
    #[command(flatten)]
    timeout: Timeout,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(context: &Context, args: &Args) -> Result<Exit> {
    let report = test(context, args)?;
    if args.json {
        ui::json(&report)?
    } else {
        ui::result(&report)?
    }
    match (report.failure(), report.verdict) {
        (Some(stage), _) => Err(Error::failed(format!("the test failed at {}: {}", stage.name, stage.detail))),
        (None, Verdict::NoGpu) if !args.no_gpu => {
            Err(Error::failed(format!("no GPU was reached: {}", report.stage(StageName::Driver).detail))
                .hint("Run this on a GPU node, or pass --no-gpu for the stages that need none.")
                .exit(Exit::NoGpu))
        }
        _ => Ok(Exit::Done),
    }
}

fn test(context: &Context, args: &Args) -> Result<Report> {
    let limit = args.timeout.limit(context)?;
    let project = context.project()?;
    let prefix = context.prefix(&project);
    let machine = (!args.no_gpu).then(|| host::probe_hardware(&context.process)).transpose()?;
    let gpu = machine.as_ref().map_or(GpuStages::Skip("--no-gpu was given".to_owned()), |machine| GpuStages::Run {
        has_driver: machine.has_driver(),
    });

    if prefix.state() == State::Foreign {
        let folders = smoke::library_folders(prefix.path());
        if folders.is_empty() {
            return Err(Error::usage(format!("{} holds no libcudart, libcublas or libnvrtc", prefix.path().display()))
                .hint(
                    "--prefix takes a CUDA root: a toolkit, a conda or Python environment, or a folder of libraries.",
                ));
        }
        let capabilities = machine
            .iter()
            .flat_map(|machine| &machine.gpus)
            .filter_map(|gpu| gpu.capability)
            .max()
            .into_iter()
            .collect();
        return smoke::run(
            &context.process,
            Subject { root: prefix.path(), folders, packages: None, capabilities },
            gpu,
            limit,
        );
    }

    let installed = context.installed(&prefix)?;
    let selection = &installed.manifest.selection;
    if let Some(reason) = testing::cannot_load(selection) {
        return Err(Error::failed(format!("this machine can't load the prefix: {reason}")).hint(LOCK_FOR_THIS_MACHINE));
    }
    let lock = context.lock_of(&project, &installed)?;
    let unfit = machine.and_then(|machine| testing::cannot_run(selection, lock.as_ref(), &machine));
    let gpu = unfit.map_or(gpu, |reason| GpuStages::Fail(format!("{reason}. {LOCK_FOR_THIS_MACHINE}")));
    testing::test_prefix(context, &prefix, &installed, lock.as_ref(), gpu, limit)
}
