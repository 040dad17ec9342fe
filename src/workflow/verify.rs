//! Checking every installed file against its hash, and repairing what differs.

use std::collections::BTreeMap;
use std::path::PathBuf;

use itertools::Itertools;
use serde::Serialize;

use super::context::{not_installed, require_installed};
use super::lock_check::CheckedLock;
use super::{Context, DownloadOptions, PerEnvironment, lossy_path, meanwhile};
use crate::error::{Error, ErrorKind, Result};
use crate::model::{Arch, PackageSet, ReleaseVersion};
use crate::prefix::{Finding, Installer, Prefix, State};
use crate::store::{CheckDepth, Fault};
use crate::util::text;

pub struct Options {
    pub repair: bool,
    pub downloads: DownloadOptions,
    pub site_caches: Vec<PathBuf>,
}

#[derive(Clone, Serialize)]
pub struct Outcome {
    #[serde(serialize_with = "lossy_path")]
    pub prefix: PathBuf,
    pub cuda: ReleaseVersion,
    /// What was wrong before any repair.
    pub findings: Vec<Finding>,
    pub repaired: bool,
    /// For a named environment with targets of another architecture too.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub other_prefixes: BTreeMap<Arch, Outcome>,
    #[serde(skip)]
    pub failure: Option<Error>,
}

impl Outcome {
    /// This prefix's outcome, then those of the other architectures.
    pub fn each_prefix(&self) -> impl Iterator<Item = &Self> {
        std::iter::once(self).chain(self.other_prefixes.values())
    }
}

/// `on_findings` is called for each prefix in which something is wrong, before any repair.
pub fn verify(
    context: &Context,
    options: &Options,
    mut on_findings: impl FnMut(&[Finding]) -> Result<()>,
) -> Result<PerEnvironment<Outcome>> {
    let mut outcomes = Vec::new();
    for context in context.in_each_environment(&context.whole_project()?)? {
        let project = context.project()?;
        let lock = CheckedLock::read(&context, &project)?;
        let locked = lock.as_ref().map(|lock| &lock.environment);
        let mut verify_for = |arch| {
            let prefix = context.prefix_for(&project, arch);
            let mut on_findings = |findings: &[Finding]| {
                let in_prefix = |finding: &Finding| Finding {
                    path: context.process.show(&prefix.path().join(&finding.path)),
                    problem: finding.problem,
                };
                // Where there are several prefixes, a path must say which one it's in.
                match project.environment_name {
                    Some(_) => on_findings(&findings.iter().map(in_prefix).collect_vec()),
                    None => on_findings(findings),
                }
            };
            verify_prefix(&context, options, lock.as_ref(), (&prefix, arch), &mut on_findings)
        };
        let mut outcome = verify_for(locked.map_or(Arch::HOST, |locked| locked.install_arch()))?;
        for arch in locked.iter().flat_map(|locked| locked.other_prefix_architectures()) {
            outcome.other_prefixes.insert(arch, verify_for(arch)?);
        }
        outcomes.push((context.environment_name(), outcome));
    }
    Ok(PerEnvironment::with_main(outcomes, |outcome| outcome.each_prefix().any(|it| !it.findings.is_empty())))
}

fn verify_prefix(
    context: &Context,
    options: &Options,
    lock: Option<&CheckedLock>,
    (prefix, arch): (&Prefix, Arch),
    on_findings: &mut dyn FnMut(&[Finding]) -> Result<()>,
) -> Result<Outcome> {
    let (package_set, findings) = examine(context, lock, (prefix, arch), options.repair)?;
    let mut outcome = Outcome {
        prefix: prefix.path().to_owned(),
        cuda: package_set.cuda,
        findings,
        repaired: false,
        other_prefixes: BTreeMap::new(),
        failure: None,
    };
    // A prefix that was installed from an unsound lock matches its own manifest, and is still wrong.
    outcome.failure = lock.and_then(|lock| lock.require_sound().err());
    if outcome.findings.is_empty() {
        return Ok(outcome);
    }
    on_findings(&outcome.findings)?;

    let damaged = |has: &str, problems: usize| {
        let message = format!("{} {has} {}", context.process.show(prefix.path()), text::count(problems, "problem"));
        Error::new(ErrorKind::PrefixDamaged, message)
    };
    if options.repair {
        match repair(context, options, prefix, &package_set, &outcome.findings)?.len() {
            0 => outcome.repaired = true,
            left => {
                outcome.failure = Some(
                    damaged("still has", left)
                        .hint(format!("Delete it, and run `{}`.", context.process.advise("install"))),
                )
            }
        }
    } else {
        let hint = format!("Run `{}`.", context.process.advise("verify --repair"));
        outcome.failure = Some(damaged("has", outcome.findings.len()).hint(hint));
    }
    Ok(outcome)
}

/// The packages that the prefix should hold, and what is wrong with it.
fn examine(
    context: &Context,
    lock: Option<&CheckedLock>,
    (prefix, arch): (&Prefix, Arch),
    repair: bool,
) -> Result<(PackageSet, Vec<Finding>)> {
    if let Some(installed) = prefix.installed()? {
        prefix.check_readable(&installed)?;
        if let Some(lock) = lock {
            lock.matches_or_warn(context, &installed);
        }
        return Ok((installed.manifest.package_set.clone(), prefix.verify(&installed)));
    }
    // The manifest itself is gone, so only the lock says what should be there.
    let can_use_lock = match prefix.state() {
        State::Ours => true,
        State::Absent | State::Empty => repair,
        State::Foreign | State::Unreadable => false,
    };
    match lock {
        Some(lock) if can_use_lock => {
            lock.require_sound()?;
            let finding = Finding { path: "current/manifest.json".to_owned(), problem: Fault::Missing };
            Ok((lock.environment.package_set(arch), vec![finding]))
        }
        _ => Err(not_installed(&context.process, prefix)),
    }
}

/// Returns what is still wrong afterwards.
fn repair(
    context: &Context,
    options: &Options,
    prefix: &Prefix,
    package_set: &PackageSet,
    findings: &[Finding],
) -> Result<Vec<Finding>> {
    context.clean_up_on_interrupt();
    if findings.iter().any(|finding| finding.problem != Fault::Extra) {
        let store = context.store_with_site_caches(&options.site_caches)?;
        let fetcher = context.fetcher(&options.downloads)?;
        let installer = Installer { store: &store, fetcher: &fetcher, depth: CheckDepth::Hashes };
        installer.install(prefix, package_set, || meanwhile::check_prefix(prefix, None, package_set).map(|()| None))?;
    }
    let installed = require_installed(&context.process, prefix)?;
    prefix.set_extras_aside(&installed)?;
    Ok(prefix.verify(&installed))
}
