//! Checks that the project's prefix is intact, matches the lock, and can still run on this machine.

use super::verdict::Subject;
use super::{Finding, Inputs, Report};
use crate::host::forward::{self, Decision};
use crate::host::{self, Probe};
use crate::model::{Component, Package};
use crate::prefix::State;
use crate::project::LOCK_FILE;
use crate::resolve;
use crate::store::CheckDepth;
use crate::toolkit::CudaLibrary;

pub fn check(inputs: &Inputs<'_>, Probe { reading, .. }: &Probe, report: &mut Report) {
    let Some(prefix) = inputs.prefix else { return };
    let at = prefix.path().display();
    let findings = &mut report.findings;
    let process = inputs.process;
    let run_install = format!("Run `{}`.", process.advise("install"));
    let Some(installed) = inputs.installed else {
        match prefix.state() {
            // Why it can't be read is already a finding.
            _ if prefix.installed().is_err() => {}
            State::Ours => {
                findings.push(Finding::error("prefix-damaged", at, "The prefix is incomplete.", run_install))
            }
            // `toolkit::check` covers it.
            State::Foreign => {}
            _ if inputs.locked.is_some() => {
                let message = format!("There is a {LOCK_FILE}, but nothing is installed.");
                findings.push(Finding::warning("prefix-missing", at, message, run_install));
            }
            _ => {}
        }
        return;
    };
    let package_set = &installed.manifest.package_set;
    report.lines.push(format!("Prefix: CUDA {} in {at}", package_set.cuda));
    if let Err(error) = prefix.check_readable(installed) {
        findings.push(Finding::error("project-unreadable", &at, error.message, error.hints.join(" ")));
    } else if let [first, rest @ ..] = &prefix.damage(installed, CheckDepth::Sizes)[..] {
        let others = if rest.is_empty() { String::new() } else { format!(", as are {} more", rest.len()) };
        findings.push(Finding::error(
            "prefix-damaged",
            prefix.path().join(&first.path).display(),
            format!("{} is {}{others}.", first.path, first.problem),
            format!("Run `{}`.", process.advise("verify --repair")),
        ));
    }
    let matching_lock = inputs.locked.filter(|locked| locked.install_set().is_same(package_set));
    if let Some(locked) = inputs.locked
        && matching_lock.is_none()
    {
        let message = package_set.describe_difference(&locked.install_set());
        findings.push(Finding::warning("prefix-outdated", &at, message, run_install));
    }
    let compatibility = matching_lock.map(|locked| locked.compatibility);
    let driver = (reading.driver.as_ref(), reading.cuda);
    let mut report_unfit = |reason: String, fix: String| {
        let finding = Finding::error("prefix-unfit", &at, format!("The prefix doesn't fit: {reason}."), fix + ".");
        // Only a warning without a GPU: a login node doesn't have to run what the GPU nodes run.
        findings.push(finding.error_if(!reading.gpus.is_empty()));
    };
    if let Some(reason) = resolve::why_cannot_load(&package_set.packages, &host::glibc()) {
        report_unfit(reason, inputs.advice.load_here(package_set));
    }
    if let Some(reason) =
        resolve::why_cannot_run(package_set.cuda, &package_set.packages, compatibility, driver, &reading.gpus)
    {
        report_unfit(reason, inputs.advice.add_this_machine());
    }
    let folder = installed.folder.join("compat");
    if package_set.has(Component::COMPAT)
        && let Ok(Decision::Failed(problem)) = forward::decide(process, &folder, package_set.cuda.series)
    {
        let fix = format!(
            "Forward compatibility needs a data-centre GPU and a supported driver branch. {} to get a release that this driver supports.",
            inputs.advice.set("compat", "none")
        );
        findings.push(Finding::error(
            "forward-failed",
            folder.display(),
            format!("On this machine {problem}, {}.", forward::FALLBACK),
            fix,
        ));
    }
}

/// The prefix, to be judged against other machines.
pub fn subject(inputs: &Inputs<'_>) -> Option<Subject> {
    let package_set = &inputs.installed?.manifest.package_set;
    let path = inputs.prefix?.path();
    let library = |package: &Package| CudaLibrary {
        path: path.to_owned(),
        component: package.component,
        version: package.version.clone(),
    };
    Some(Subject {
        name: format!("the prefix (CUDA {})", package_set.cuda),
        at: path.display().to_string(),
        cuda: package_set.cuda.series.to_string().parse().ok(),
        libraries: package_set.packages.iter().map(library).collect(),
        glibc: package_set.packages.iter().filter_map(|package| package.glibc.clone()).max(),
        arch: package_set.packages.first().map(|package| package.arch),
        fix: format!("Add that machine to the targets, and run `{}`.", inputs.process.advise("install")),
        ..Subject::default()
    })
}
