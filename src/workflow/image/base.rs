//! Choosing an image's base, pinning it in the lock and loading it, for `image` and `fetch --image`.

use std::collections::BTreeMap;
use std::path::Path;

use super::contents::Contents;
use crate::error::{Error, ErrorKind, Result};
use crate::fetch::{Fetcher, Registry};
use crate::image::base::{self, Base, BaseSpec};
use crate::image::{Additions, Data, Packed};
use crate::model::{Arch, BasePin, Blob, Component, LockedEnvironment, Version};
use crate::project::{Overrides, Project, SavedLock};
use crate::store::{Claim, Store};
use crate::workflow::pending_lock::PendingLock;
use crate::workflow::{Context, LockMode};

pub struct BaseResolver<'a> {
    context: &'a Context,
    mode: LockMode,
    pub spec: BaseSpec,
    /// Present when the base is a `docker://` reference.
    pub registry: Option<Registry<'a>>,
    /// Starts as the lock's pin, if that is for the same base. Each architecture is added as it's pinned.
    pin: BasePin,
    loaded: BTreeMap<Arch, Base>,
    /// Where layers are unpacked.
    scratch: &'a Path,
    /// Stops `cache prune` from removing the base's blobs.
    _claim: Claim,
}

impl<'a> BaseResolver<'a> {
    pub fn new(
        context: &'a Context,
        contents: &Contents,
        locked_pin: Option<&BasePin>,
        mode: LockMode,
        store: &Store,
        fetcher: &'a Fetcher,
        scratch: &'a Path,
    ) -> Result<Self> {
        let spec = contents.base.clone();
        let registry = match &spec {
            BaseSpec::Docker(reference) => {
                Some(Registry::new(fetcher, &context.process, reference, store.blob_folders())?)
            }
            BaseSpec::Default | BaseSpec::Local(_) => None,
        };
        let pin = match locked_pin {
            Some(pin) if pin.base == spec.name() && mode != LockMode::Upgrade => pin.clone(),
            _ => BasePin { base: spec.name(), ..BasePin::default() },
        };
        Ok(Self { context, mode, spec, registry, pin, loaded: BTreeMap::new(), scratch, _claim: store.claim(&[]) })
    }

    /// Brings the lock up to date. A new lock's release is chosen for the base's glibc, not the targets'.
    pub fn update_lock(
        &mut self,
        project: &Project,
        on_disk: Option<SavedLock>,
        overrides: &Overrides,
    ) -> Result<PendingLock> {
        let context = self.context;
        let mode = self.mode;
        let mut glibc = |arch| match self.spec {
            BaseSpec::Default => Ok(base::newest_glibc(&context.catalog()?, arch)),
            _ => {
                let (_folder, glibc) = base::glibc_in(&self.load(arch)?.files, arch)?;
                Ok(Some(glibc))
            }
        };
        PendingLock::update_from(context, project, on_disk, overrides, mode, Some(&mut glibc))
    }

    /// Records the base for `arch` in the pending lock. An existing pin is kept for as long as it's usable.
    pub fn pin(
        &mut self,
        project: &Project,
        lock: &mut PendingLock,
        arch: Arch,
        additions: &Additions,
        packed: &Packed,
    ) -> Result<()> {
        match &self.spec {
            BaseSpec::Default => {
                let needed =
                    packed.glibc.iter().cloned().fold(additions.glibc_needed(lock.environment(), arch), Version::max);
                self.pin_default(lock.environment(), arch, &needed)?;
            }
            BaseSpec::Docker(_) => drop(self.manifest(arch)?),
            BaseSpec::Local(path) => self.pin.digests.extend(base::digest_of(path)?.map(|blob| (arch, blob))),
        }
        if lock.file.image.as_ref() == Some(&self.pin) {
            return Ok(());
        }
        match (self.mode, &lock.file.image) {
            (LockMode::Frozen, _) => {
                let message = format!(
                    "{} doesn't pin this base ({}) for {arch}",
                    project.lock_name(&self.context.process),
                    self.pin.base
                );
                return Err(Error::new(ErrorKind::LockOutdated, message).hint("Run the command once without --locked."));
            }
            (LockMode::AsNeeded, Some(old)) => self.context.reporter().warn_all(self.changed_base_warning(old, arch)),
            _ => {}
        }
        lock.file.image = Some(self.pin.clone());
        lock.changed = true;
        lock.check_may_write(self.context, project)
    }

    fn changed_base_warning(&self, old: &BasePin, arch: Arch) -> Option<String> {
        if old.base != self.pin.base {
            return Some(format!("The lock's base changes from {} to {}.", old.base, self.pin.base));
        }
        (Some(old.digests.get(&arch)?) != self.pin.digests.get(&arch))
            .then(|| format!("The base {} isn't the file that was pinned, so it's pinned again.", old.base))
    }

    /// The default base is pinned again only to get a newer glibc that the image's contents need.
    fn pin_default(&mut self, locked: &LockedEnvironment, arch: Arch, needed_glibc: &Version) -> Result<()> {
        let glibc = self.pin.packages.iter().find(|it| it.arch == arch && it.component == Component::GLIBC);
        let pinned_glibc = glibc.map(|package| &package.version);
        if pinned_glibc >= Some(needed_glibc) {
            return Ok(());
        }
        let packages = base::pin_default(&self.context.catalog()?, arch, needed_glibc)?;
        // The first package is glibc. The catalog may have none that is newer than the pinned one.
        if pinned_glibc < Some(&packages[0].version) {
            self.pin.packages.retain(|package| package.arch != arch && locked.architectures().contains(&package.arch));
            self.pin.packages.extend(packages);
            self.pin.packages.sort();
        }
        Ok(())
    }

    /// The registry's manifest for `arch`: the pinned one, or else the one that the tag names now, which is then pinned.
    /// `None` for a base that isn't in a registry.
    pub fn manifest(&mut self, arch: Arch) -> Result<Option<Blob>> {
        let Some(registry) = &self.registry else { return Ok(None) };
        if !self.pin.digests.contains_key(&arch) {
            let read_blob = |blob: &Blob, is_manifest| Ok(Data::of_file(&registry.get(blob, is_manifest)?)?);
            let manifest = registry.resolve().and_then(|tagged| base::pick_manifest(&read_blob, tagged, arch));
            self.pin.digests.insert(arch, manifest.map_err(|error| self.name_base(error))?);
        }
        Ok(self.pin.digests.get(&arch).copied())
    }

    /// The registry's manifest, followed by its configuration and layers. Empty for a base that isn't in a registry.
    /// When offline, one error lists every blob that is missing.
    pub fn blobs(&mut self, arch: Arch) -> Result<Vec<Blob>> {
        let (Some(manifest), Some(registry)) = (self.manifest(arch)?, &self.registry) else { return Ok(Vec::new()) };
        let blobs = base::blobs_of(&Data::of_file(&registry.get(&manifest, true)?)?)?;
        if !registry.is_reachable() {
            let missing: Vec<Blob> = blobs.iter().filter(|blob| registry.local_copy(blob).is_none()).copied().collect();
            if !missing.is_empty() {
                return Err(Registry::missing(&missing));
            }
        }
        Ok([vec![manifest], blobs].concat())
    }

    /// Reads a registry or local base, once. The default base is made from packages instead, so here it's empty.
    pub fn load(&mut self, arch: Arch) -> Result<&Base> {
        if !self.loaded.contains_key(&arch) {
            let reporter = self.context.reporter();
            let base = match (self.blobs(arch)?.first(), &self.registry, &self.spec) {
                (Some(manifest), Some(registry), _) => {
                    Base::from_registry(registry, manifest, arch, self.scratch, reporter)
                        .map_err(|error| self.name_base(error))?
                }
                (.., BaseSpec::Local(path)) => Base::from_path(path, arch, self.scratch, reporter)?,
                _ => Base::default(),
            };
            self.loaded.insert(arch, base);
        }
        Ok(&self.loaded[&arch])
    }

    fn name_base(&self, error: Error) -> Error {
        error.at(format_args!("the base {}", self.pin.base))
    }
}
