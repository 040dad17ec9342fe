//! Finding a package at its source's addresses. The hash pins the bytes, so any address that has the file will do.

use std::sync::PoisonError;

use itertools::Itertools;

use super::transfer::{PinnedFile, TransferError};
use super::{Address, FETCH_ELSEWHERE_HINT, Fetcher, ListedFile, Role, Root, nvidia_root, sources};
use crate::error::{Error, ErrorKind, Result};
use crate::model::{Package, Source};

impl Fetcher {
    /// The places to look for `package`, in order.
    pub(super) fn roots(&self, package: &Package) -> Result<Vec<Root>> {
        if let Some(folder) = &self.from {
            return Ok(vec![Root { address: folder.clone(), role: Role::Main }]);
        }
        let mut roots = self.sources.roots(package.source)?;
        let unreachable = self.unreachable_roots.lock().unwrap_or_else(PoisonError::into_inner);
        roots.sort_by_key(|root| unreachable.contains(root.address.url()));
        Ok([self.sources.cached_by_conda(package), roots].concat())
    }

    pub(super) fn locate(&self, root: &Root, package: &Package) -> Result<Address> {
        let in_folder = |address: &Address| address.child(&package.folder).child(&package.file);
        match package.source {
            _ if self.from.is_some() || root.role == Role::CondaCache => Ok(root.address.child(&package.file)),
            Source::CondaForge => Ok(in_folder(&root.address)),
            Source::Nvidia => Ok(in_folder(&nvidia_root(&root.address, package.component))),
            Source::Wheels if root.role == Role::Flat => self.find_wheel(&root.address, package),
            Source::Wheels => self.find_wheel(&root.address.child(&package.wheel_project()), package),
        }
    }

    fn find_wheel(&self, page: &Address, package: &Package) -> Result<Address> {
        let files = self.http.listing(page)?;
        if files.is_empty() {
            return Err(Error::new(ErrorKind::NotFound, format!("{page} lists no files"))
                .hint("Check that it's a package index, and not a proxy's HTML page."));
        }
        let is_the_package =
            |file: &ListedFile| file.name.eq_ignore_ascii_case(&package.file) || file.sha256 == Some(package.sha256);
        files
            .into_iter()
            .find(is_the_package)
            .map(|file| file.address)
            .ok_or_else(|| Error::new(ErrorKind::NotFound, format!("{page} doesn't list that file")))
    }

    /// Runs `transfer` on the package's address under each root, until one supplies it.
    pub(super) fn try_each_root<T>(
        &self,
        package: &Package,
        mut transfer: impl FnMut(&PinnedFile<'_>) -> Result<T, TransferError>,
    ) -> Result<T> {
        let roots = self.roots(package).map_err(|error| explain_source_error(package, error))?;
        let mut failures = Vec::new();
        for root in roots {
            let outcome = self.locate(&root, package).map_err(TransferError::from_request).and_then(|address| {
                let (label, file) = (package.component.name(), &package.file);
                transfer(&PinnedFile { label, file, size: package.size, sha256: package.sha256, address })
            });
            match outcome {
                Ok(value) => {
                    self.report_passed_over(&failures);
                    if root.role == Role::CondaCache {
                        self.http
                            .reporter()
                            .note(format_args!("Took {} from conda's cache, {}", package.file, root.address));
                    }
                    return Ok(value);
                }
                Err(TransferError::Local(error)) => return Err(error),
                Err(TransferError::Source(error)) if self.from.is_some() => {
                    return Err(error.hint(FETCH_ELSEWHERE_HINT));
                }
                Err(TransferError::Source(error)) => {
                    if error.kind == ErrorKind::Network {
                        let mut unreachable = self.unreachable_roots.lock().unwrap_or_else(PoisonError::into_inner);
                        unreachable.push(root.address.url().clone());
                    }
                    failures.push((root, error));
                }
            }
        }
        Err(explain_source_error(package, combine(failures)))
    }

    /// It's usual for an extra index to lack a file, but a server that fails is worth knowing about.
    fn report_passed_over(&self, failures: &[(Root, Error)]) {
        for (_, error) in failures {
            let message = format!("Used another address, because {error}");
            if matches!(error.kind, ErrorKind::Network | ErrorKind::Checksum) {
                self.http.reporter().note(message);
            } else {
                self.http.reporter().detail(message);
            }
        }
    }
}

/// One error for all the addresses. It leads with the one most likely to need a fix: a failure other than a missing
/// file, and then a main address.
fn combine(mut failures: Vec<(Root, Error)>) -> Error {
    failures.sort_by_key(|(root, error)| (error.kind == ErrorKind::NotFound, root.role != Role::Main));
    let mut failures = failures.into_iter();
    let (root, mut error) = failures.next().expect("a source has at least one root");
    if error.kind == ErrorKind::NotFound && root.is_nvidia_wheel_index() {
        error = error.without_hints().hint(
            "NVIDIA's wheel index, the default when pip isn't installed, lacks some files. Install pip, or name the \
             index that pip or uv would use with --wheel-index URL.",
        );
    }
    error.message.extend(failures.map(|(_, other)| format!("\n  also tried: {other}")));
    error
}

/// Says which package and source failed, and suggests another source.
fn explain_source_error(package: &Package, error: Error) -> Error {
    let others = Source::ALL.iter().filter(|source| **source != package.source).join(",");
    error.at(format_args!("can't fetch {} {} from {}", package.component, package.version, package.source)).hint(
        format!(
            "Pick another source with --source {others}, or a mirror of this one with {} URL.",
            sources::flag(package.source)
        ),
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fetch::Mirrors;
    use crate::model::{Arch, Component, Sha256};
    use crate::process::Process;

    #[test]
    fn a_file_that_nvidias_wheel_index_lacks_names_both_ways_out() {
        let package = Package {
            arch: Arch::X86_64,
            component: Component::NVCC,
            version: "12.4.131".parse().unwrap(),
            source: Source::Wheels,
            folder: "project".to_owned(),
            file: "project-12.4.131-py3-none-any.whl".to_owned(),
            size: 0,
            sha256: Sha256::of(b""),
            glibc: None,
            jetson: false,
            for_cuda: None,
            headers: false,
            also: Vec::new(),
        };
        let mirrors =
            Mirrors { wheel_index: Some(sources::NVIDIA_WHEELS.to_owned()), offline: true, ..Mirrors::default() };
        let root = Fetcher::new(&Process::default(), &mirrors, None).unwrap().roots(&package).unwrap().remove(0);
        let missing = Error::new(ErrorKind::NotFound, "answered 404").hint("Check that it's a package index.");
        let hints = explain_source_error(&package, combine(vec![(root, missing)])).hints;
        assert!(hints[0].contains("lacks some files") && hints[0].contains("--wheel-index URL"), "{hints:?}");
        assert!(hints[1].contains("--source conda-forge,nvidia") && hints.len() == 2, "{hints:?}");
    }
}
