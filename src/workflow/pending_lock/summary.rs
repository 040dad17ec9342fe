//! What a command reports about the lock.

use serde::Serialize;

use super::PendingLock;
use crate::inspect::FileNeed;
use crate::model::{
    Changes, Compatibility, Consumer, EnvironmentName, LockedEnvironment, Package, PackageSet, ReleaseVersion, Target,
};
use crate::project::Advice;
use crate::resolve;

/// The part of an outcome that describes the lock.
#[derive(Clone, Serialize)]
pub struct LockSummary {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub environment: Option<EnvironmentName>,
    pub cuda: ReleaseVersion,
    pub compatibility: Compatibility,
    pub reason: String,
    pub changed: bool,
    pub changes: Changes,
    pub targets: Vec<Target>,
    pub packages: Vec<Package>,
    /// What each file under a `--for` path needs.
    #[serde(rename = "for")]
    pub file_needs: Vec<FileNeed>,
    /// The Python environments and files of pins under `for`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub python: Vec<Consumer>,
    /// The archives to download, for each architecture.
    #[serde(skip)]
    pub package_sets: Vec<PackageSet>,
    #[serde(skip)]
    pub warnings: Vec<String>,
}

impl PendingLock {
    pub fn summary(&self) -> LockSummary {
        let locked = self.environment();
        LockSummary {
            environment: locked.name.clone(),
            cuda: locked.cuda,
            compatibility: locked.compatibility,
            reason: self.reason.clone(),
            changed: self.changed,
            changes: self.changes.clone(),
            targets: locked.targets.clone(),
            packages: locked.packages.clone(),
            file_needs: self.file_needs.clone(),
            python: locked.request.python_consumers().map(|(consumer, _)| consumer.clone()).collect(),
            package_sets: locked.architectures().into_iter().map(|arch| locked.package_set(arch)).collect(),
            warnings: warnings(locked, &self.advice).into_iter().chain(self.split_offer.clone()).collect(),
        }
    }
}

fn warnings(locked: &LockedEnvironment, advice: &Advice) -> Vec<String> {
    let LockedEnvironment { cuda, compatibility, request, targets, packages, .. } = locked;
    let mut warnings = resolve::warnings(*cuda, *compatibility, request, targets, packages);
    let header_clash = resolve::header_clash(*cuda, targets, packages);
    warnings.extend(header_clash.map(|problem| format!("{problem}. {}.", advice.add_gcc())));
    for problem in resolve::soundness::newly_known_problems(locked) {
        warnings.push(format!("The lock predates a limit that cudapin now knows: {problem}. {}.", advice.upgrade()));
    }
    if let Some(glibc) = locked.glibc_beyond_targets() {
        warnings.push(format!(
            "CUDA {cuda} needs glibc {glibc}, which is newer than a target's, so there it runs only in an image."
        ));
    }
    warnings
}
