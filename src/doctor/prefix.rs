//! Whether the project's prefix is whole, is what the lock says, and still fits this machine.

use super::{Finding, Patient, Report};
use crate::host::forward::{self, Decision};
use crate::host::{self, Probe};
use crate::prefix::State;
use crate::project::LOCK_FILE;
use crate::resolve;
use crate::store::Depth;

pub const LOCK_FOR_THIS_MACHINE: &str =
    "To lock for this machine: cudapin probe -o here.yaml && cudapin install --target here.yaml";

pub fn check(patient: &Patient<'_>, Probe { reading, .. }: &Probe, report: &mut Report) {
    let Some(prefix) = patient.prefix else { return };
    let (at, findings) = (prefix.path().display(), &mut report.findings);
    let Some(installed) = patient.installed else {
        return findings.extend(match prefix.state() {
            State::Ours => {
                Some(Finding::error("prefix-damaged", at, "The prefix is incomplete.", "Run `cudapin install`."))
            }
            State::Foreign => None,
            _ => patient.lock.map(|_| {
                Finding::warning(
                    "prefix-missing",
                    at,
                    format!("There is a {LOCK_FILE}, and nothing is installed."),
                    "Run `cudapin install`.",
                )
            }),
        });
    };
    let selection = &installed.manifest.selection;
    report.lines.push(format!("Prefix: CUDA {} in {at}", selection.cuda));
    if let [first, rest @ ..] = &prefix.damage(installed, Depth::Sizes)[..] {
        let others = if rest.is_empty() { String::new() } else { format!(", as are {} more", rest.len()) };
        findings.push(Finding::error(
            "prefix-damaged",
            prefix.path().join(&first.path).display(),
            format!("{} is {}{others}.", first.path, first.problem),
            "Run `cudapin verify --repair`.",
        ));
    }
    let current = patient.lock.filter(|lock| lock.selection(lock.install_arch()).is_same(selection));
    if let Some(lock) = patient.lock.filter(|_| current.is_none()) {
        let message = selection.differs_from(&lock.selection(lock.install_arch()));
        findings.push(Finding::warning("prefix-outdated", &at, message, "Run `cudapin install`."));
    }
    let (promised, driver) = (current.map(|lock| lock.compatibility), (reading.driver.as_ref(), reading.cuda));
    let reasons = [
        resolve::cannot_load(&selection.packages, &host::glibc()),
        resolve::cannot_run(selection.cuda, &selection.packages, promised, driver, &reading.gpus),
    ];
    // A login node need not run what its GPU nodes do.
    let has_gpu = !reading.gpus.is_empty();
    findings.extend(reasons.into_iter().flatten().map(|reason| {
        Finding::error("prefix-unfit", &at, format!("The prefix doesn't fit: {reason}."), LOCK_FOR_THIS_MACHINE)
            .fatal_if(has_gpu)
    }));
    let folder = installed.folder.join("compat");
    if selection.has("compat")
        && let Ok(Decision::Failed(problem)) = forward::decide(patient.process, &folder, selection.cuda.series)
    {
        let fix = "It needs a data-centre GPU and a supported driver branch. Lock with --compat none for a CUDA that this driver runs.";
        findings.push(Finding::error("forward-failed", folder.display(), format!("On this machine {problem}."), fix));
    }
}
