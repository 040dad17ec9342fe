//! Running this cudapin on a cluster's nodes, for `probe --slurm` and `test --slurm`.

use std::ffi::OsString;
use std::time::Duration;

use super::Context;
use crate::error::{Error, Result};
use crate::slurm::{self, Cluster, JobResult};
use crate::{disk, host};

/// A slow driver is started once for its libraries, and perhaps again for `nvidia-smi` or forward compatibility. Allowing
/// for more would exceed the time limit of many debug partitions.
pub fn probe_time_limit(context: &Context) -> Result<Duration> {
    Ok(2 * host::probe_timeout(&context.process)?)
}

/// Runs the shell `script` on each kind of node, with this cudapin's path as `$0` and then `arguments`.
pub fn run(
    context: &Context,
    options: &slurm::Options,
    script: &str,
    arguments: Vec<OsString>,
    time_limit: Duration,
) -> Result<Vec<JobResult>> {
    let partitions =
        if options.partitions.is_empty() { locked_partitions(context)? } else { options.partitions.clone() };
    if partitions.is_empty() {
        return Err(Error::usage("--slurm needs a partition, since no lock names one").hint("`sinfo -s` lists them."));
    }
    context.clean_up_on_interrupt();
    let arguments = [vec![std::env::current_exe()?.into()], arguments].concat();
    let results = Cluster { process: &context.process, options }.run(&partitions, script, &arguments, time_limit);
    // After an error, other jobs may still be in the queue.
    slurm::cancel_all();
    // Jobs that an interrupt cancelled must not be reported as failures.
    disk::wait_for_signal_cleanup();
    results
}

/// A target that was probed through Slurm lists its nodes as `partition/node`.
fn locked_partitions(context: &Context) -> Result<Vec<String>> {
    let mut targets = Vec::new();
    for context in context.in_each_environment(&context.whole_project()?)? {
        targets.extend(context.project()?.locked_environment()?.into_iter().flat_map(|locked| locked.targets));
    }
    let nodes = targets.into_iter().flat_map(|target| target.nodes);
    Ok(nodes.filter_map(|node| Some(node.split_once('/')?.0.to_owned())).collect())
}
