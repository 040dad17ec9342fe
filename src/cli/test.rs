//! `cudapin test`

use std::path::PathBuf;

use super::flags::{SlurmFlags, TimeoutFlag};
use super::table::Table;
use super::{Terminal, finish, test_report};
use crate::catalog::Framework;
use crate::error::{Exit, Result};
use crate::util::text;
use crate::workflow::Context;
use crate::workflow::test::{Answer, ClusterOutcome, Options, test, test_image, test_nodes};

#[derive(clap::Args)]
pub struct Args {
    /// Run only the stages that need no GPU: load and compile
    #[arg(long)]
    no_gpu: bool,
    /// Test inside this image, with Apptainer or Singularity and --nv
    #[arg(long, value_name = "FILE")]
    image: Option<PathBuf>,
    /// Test this interpreter's PyTorch, JAX and other frameworks. With --image, it's a path in the image
    #[arg(long, value_name = "FILE")]
    python: Option<PathBuf>,
    /// Test only this Python framework; repeat for more [default: all that are installed]
    #[arg(long, value_name = "NAME", value_delimiter = ',', value_parser = parse_framework)]
    framework: Vec<String>,
    /// Find what to test, in an image that this cudapin was mounted into
    #[arg(long, hide = true)]
    guest: bool,
    #[command(flatten)]
    timeout: TimeoutFlag,
    /// Print the result as JSON
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    cluster: SlurmFlags,
}

fn parse_framework(word: &str) -> Result<String, String> {
    let names: Vec<&str> = Framework::all().iter().map(|framework| framework.name.as_str()).collect();
    text::choose("framework", word, &names).map(|index| names[index].to_owned())
}

pub fn run(context: &Context, terminal: &Terminal, args: Args) -> Result<Exit> {
    let options = Options {
        no_gpu: args.no_gpu,
        timeout: args.timeout.timeout,
        python: args.python,
        frameworks: args.framework,
        is_guest: args.guest,
    };
    match (args.cluster.options(), args.image.as_deref()) {
        (Some(slurm), image) => {
            let outcome = test_nodes(context, &options, &slurm, image)?;
            terminal.result(&outcome, || node_table(&outcome))?;
            finish(outcome.failure)
        }
        (None, Some(image)) => {
            let outcome =
                test_image(context, &options, image, |text| text.lines().for_each(|line| terminal.stderr(line)))?;
            if let Answer::Report(report) = &outcome.answer {
                terminal.text(test_report::full(report))?;
            }
            terminal.json(&outcome)?;
            Ok(outcome.exit)
        }
        (None, None) => {
            let outcome = test(context, &options)?;
            terminal.result(&outcome, || test_report::full(&outcome.report))?;
            finish(outcome.failure)
        }
    }
}

fn node_table(outcome: &ClusterOutcome) -> String {
    let has_environments = outcome.nodes.iter().any(|node| node.environment.is_some());
    let row = |[node, partition, environment, verdict, detail]: [&str; 5]| {
        let environment = has_environments.then_some(environment);
        [node, partition].into_iter().chain(environment).chain([verdict, detail]).map(str::to_owned).collect()
    };
    let rows = outcome.nodes.iter().map(|node| {
        let environment = node.environment.as_ref().map_or("-", |name| name.as_str());
        row([&node.node, &node.partition, environment, &node.verdict.to_string(), &node.detail])
    });
    Table::default().rows([row(["Node", "Partition", "Environment", "Verdict", "Detail"])]).rows(rows).render()
}
