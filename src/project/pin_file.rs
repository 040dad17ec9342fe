//! `--for requirements.txt` and its like: reading a file of pins into a consumer.

use std::path::Path;

use super::{LOCK_FILE, SettingSources};
use crate::catalog::{Framework, cuda_agrees};
use crate::error::{Error, Result};
use crate::model::{Arch, Consumer, CudaRange, PythonRecord};
use crate::python::{FrameworkFacts, PinFile, PinFormat, Pinned, release_of};

impl SettingSources<'_> {
    /// `None` if `path` isn't a file of pins. `name` is what the lock calls it, and `cuda` is what the user asked for.
    pub(super) fn read_pin_file(&self, path: &Path, name: &str, cuda: Option<&CudaRange>) -> Result<Option<Consumer>> {
        let Some(format) = PinFormat::of(path).filter(|_| path.is_file()) else { return Ok(None) };
        let archs = self.target_archs()?;
        let Pinned { facts, has_conda_packages, unknown_build } =
            PinFile { path, format, archs: &archs }.read(self.process)?;
        if let Some(found) = unknown_build.filter(|_| cuda.is_none()) {
            return Err(self.unknown_cuda(path, &found));
        }
        self.process.reporter.warn_all(facts.conflicts(name));
        // The lock's copy stays, so that a change to a later cudapin's manifests doesn't make the lock outdated.
        let is_unchanged = |locked: &&Consumer| {
            !self.upgrade && locked.python.as_ref().is_some_and(|old| facts.contents().changes_from(old).is_empty())
        };
        if let Some(locked) = self.locked_consumer(name).filter(is_unchanged) {
            return Ok(Some(locked.clone()));
        }
        let mut consumer = facts.consumer(name, None)?;
        // The table has only wheels, and each architecture's has other GPUs.
        if let ([arch], Some(record), false) = (&archs[..], &mut consumer.python, has_conda_packages) {
            add_published_platform(record, *arch);
        }
        Ok(Some(consumer))
    }

    /// With no `for` in the flags or `cudapin.yaml`, the lock's consumer stays. Only `--upgrade` replaces it.
    pub(super) fn review_locked_pin_file(&self, consumer: &mut Consumer, cuda: Option<&CudaRange>) -> Result<()> {
        let Some(old) = consumer.python.as_ref().filter(|record| record.path.is_none()) else { return Ok(()) };
        let Some(path) = self.project.consumer_path(self.process, consumer) else { return Ok(()) };
        let change = match self.read_pin_file(&path, &consumer.name, cuda) {
            Ok(Some(read)) if self.upgrade => {
                *consumer = read;
                return Ok(());
            }
            Err(error) if self.upgrade => return Err(error),
            Err(error) => Some(error.message),
            Ok(read) => read.and_then(|read| read.python?.changes_from(old).into_iter().next()),
        };
        if let Some(change) = change {
            let advice = self.project.advice(self.process, self.locked).read_consumers_again();
            let name = &consumer.name;
            self.process
                .reporter
                .warn(format_args!("{name} has changed since {LOCK_FILE} was written: {change}. {advice}."));
        }
        Ok(())
    }

    /// pip takes the newest build of a framework that isn't pinned, whichever CUDA that is for.
    fn unknown_cuda(&self, path: &Path, found: &FrameworkFacts) -> Error {
        let (shown, framework) = (self.process.show(path), found.framework);
        let pinned = found.version.as_ref().map_or(framework.to_string(), |version| format!("{framework} {version}"));
        Error::invalid_input(format!("{shown} doesn't say which CUDA its {pinned} is for"))
            .hint(format!(
                "Pin a build that runs on the targets. `cudapin pick {}` prints one for pip; for conda, pin cuda-version.",
                framework.name
            ))
            .hint("Or install the file and pass the environment to --for, or name its CUDA, like --cuda 12.4.")
    }
}

/// So that the lock can warn of a target whose GPU or glibc a pinned wheel isn't built for.
fn add_published_platform(record: &mut PythonRecord, arch: Arch) {
    for (name, pinned) in &mut record.frameworks {
        let Some((version, cuda)) = pinned.version.as_deref().and_then(release_of).zip(pinned.cuda.as_ref()) else {
            continue;
        };
        let builds = Framework::named(name).map(Framework::published_builds).unwrap_or_default();
        let mut matching = builds.iter().filter(|build| *build.version == version && cuda_agrees(cuda, build.cuda()));
        if let Some(wheel) = matching.find_map(|build| build.wheel(arch)) {
            pinned.gpus = wheel.cubins.iter().flatten().map(|cubin| cubin.capability).collect();
            pinned.ptx = wheel.ptx;
            pinned.glibc = Some(wheel.glibc.clone());
        }
    }
}
