//! The environment as a file of `NAME=value` lines. These formats can't run code, so each search path includes the
//! entries that it has when the file is written.

use std::collections::BTreeMap;
use std::fmt::Display;

use itertools::Itertools;

use super::{APPTAINER_DRIVER, LD_LIBRARY_PATH, ShellEnvironment, check_text, needs_no_quotes};
use crate::error::Result;
use crate::process::Process;

/// The loader reads LD_LIBRARY_PATH once, when R starts, and R reads `.Renviron` after that.
const R_ADVICE: &str = r#"# R reads this file too late for LD_LIBRARY_PATH. Start R with `cudapin run -- R`, or put this line in .Rprofile:
# for (f in list.files(file.path(Sys.getenv("CUDA_HOME"), "lib"), "[.]so$", full.names = TRUE)) dyn.load(f)"#;

const R_ADVICE_FOR_TOOLKITS: &str =
    "# R reads this file too late for LD_LIBRARY_PATH. Start R with `cudapin run -- R`.";

fn assignments(
    variables: impl IntoIterator<Item = (impl Display, String)>,
    write: impl Fn(&str) -> Result<String>,
) -> Result<String> {
    let assignments = variables.into_iter().map(|(name, value)| Ok(format!("{name}={}", write(&value)?)));
    Ok(assignments.collect::<Result<Vec<_>>>()?.into_iter().join("\n"))
}

fn final_values(
    environment: &ShellEnvironment,
    process: &Process,
) -> impl Iterator<Item = (&'static str, String)> + use<> {
    environment.apply(process).into_iter().map(|(name, value)| (name, value.to_string_lossy().into_owned()))
}

/// Follows VS Code's parser, which strips one pair of quotes, has no escape for them, and expands `${NAME}` inside
/// either kind.
pub fn dotenv(environment: &ShellEnvironment, process: &Process) -> Result<String> {
    // The file is often written outside a container and used inside it, where it replaces the path that --nv has set.
    let variables = final_values(environment, process).map(|(name, value)| match name {
        LD_LIBRARY_PATH if !value.split(':').any(|entry| entry == APPTAINER_DRIVER) => {
            (name, format!("{value}:{APPTAINER_DRIVER}").trim_start_matches(':').to_owned())
        }
        _ => (name, value),
    });
    assignments(variables, |value| quote_without_escapes(value, "dotenv"))
}

/// For `>> "$GITHUB_ENV"`, which takes each value literally.
pub fn github(variables: &BTreeMap<String, String>) -> Result<String> {
    assignments(variables.clone(), |value| check_text(value, "github", &["\n", "\r"]).map(|()| value.to_owned()))
}

/// `torch_cuda` sets `CUDA`, which R's torch package reads as a version number, not a path.
pub fn renviron(environment: &ShellEnvironment, process: &Process, torch_cuda: Option<String>) -> Result<String> {
    // Leave the library path alone: by the time R reads this file, it has added its own libraries there.
    let variables = final_values(environment, process)
        .filter(|(name, _)| *name != LD_LIBRARY_PATH)
        .chain(torch_cuda.map(|version| ("CUDA", version)));
    let has_plain_lib = environment.rpath == [environment.root.join("lib")];
    let advice = if has_plain_lib { R_ADVICE } else { R_ADVICE_FOR_TOOLKITS };
    Ok(format!("{advice}\n{}", assignments(variables, |value| quote_without_escapes(value, "renviron"))?))
}

/// Uses the kind of quote that the value doesn't contain, and fails if it contains both, or anything that needs an escape.
fn quote_without_escapes(value: &str, format: &str) -> Result<String> {
    check_text(value, format, &["\n", "\r", "${", "\\"])?;
    if needs_no_quotes(value) {
        Ok(value.to_owned())
    } else if !value.contains('\'') {
        Ok(format!("'{value}'"))
    } else {
        check_text(value, format, &["\""])?;
        Ok(format!("\"{value}\""))
    }
}
