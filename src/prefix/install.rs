//! From locked packages to a published prefix: check the free space, fill the store, then publish the tree.

use serde::Serialize;

use super::Prefix;
use super::tree::Tree;
use crate::disk::{Replacement, Volume};
use crate::error::{Error, ErrorKind, Result};
use crate::fetch::Fetcher;
use crate::model::{Package, PackageSet};
use crate::store::{CheckDepth, Entry, Store};

/// About how many files, links and folders every prefix has.
const FILES_PER_PREFIX: u64 = 15;
const MAKE_ROOM: &str =
    "Free some space (`cudapin cache prune`), or point --prefix and --cache-dir at a larger filesystem.";
const MOVE_PREFIX: &str = "Or point --prefix at a larger filesystem.";
const MOVE_CACHE: &str = "Or point --cache-dir at a larger filesystem.";

pub struct Installer<'a> {
    pub store: &'a Store,
    pub fetcher: &'a Fetcher,
    /// How closely what is already in the store and the prefix is checked.
    pub depth: CheckDepth,
}

/// What an install will use. `disk_bytes` is exact for cached packages, and an estimate for the others.
#[derive(Clone, Default, Serialize)]
pub struct InstallCost {
    pub download_bytes: u64,
    pub disk_bytes: u64,
    pub files: u64,
}

impl Installer<'_> {
    fn find_entries(&self, packages: &[Package]) -> Vec<Option<Entry>> {
        packages.iter().map(|package| self.store.find(package)).collect()
    }

    pub fn cost(&self, package_set: &PackageSet) -> InstallCost {
        let found = self.find_entries(&package_set.packages);
        let sizes =
            package_set.packages.iter().zip(&found).map(|(package, entry)| {
                entry.as_ref().map_or(package.disk_estimate().1, |entry| entry.contents.bytes())
            });
        InstallCost {
            download_bytes: Package::total_size(missing(&package_set.packages, &found)),
            disk_bytes: sizes.fold(0, u64::saturating_add),
            files: FILES_PER_PREFIX + package_set.packages.iter().map(Package::file_estimate).sum::<u64>(),
        }
    }

    pub fn download_bytes(&self, packages: &[Package]) -> u64 {
        Package::total_size(missing(packages, &self.find_entries(packages)))
    }

    /// For a dry run: fails if an archive is known to be unavailable.
    pub fn check_available(&self, packages: &[Package]) -> Result<()> {
        self.fetcher.check_available(&missing(packages, &self.find_entries(packages)))
    }

    /// `companion` prepares a file that must change together with the prefix. Returns false, without calling it, when
    /// another process has meanwhile installed the same packages.
    pub fn install(
        &self,
        prefix: &Prefix,
        package_set: &PackageSet,
        companion: impl FnOnce() -> Result<Option<Replacement>>,
    ) -> Result<bool> {
        let done = || self.depth == CheckDepth::Sizes && prefix.is_up_to_date(package_set).unwrap_or(false);
        let advise = |error: Error| error.hint_if(ErrorKind::NoSpace, MOVE_PREFIX);
        let Some(_lease) = prefix.acquire_lease(done).map_err(advise)? else { return Ok(false) };
        let _claim = self.store.claim(&package_set.packages);
        self.store.record_prefix(prefix.path());
        // An existing generation is only repaired, so it needs no more space.
        let is_new_generation = !prefix.generation(&package_set.id()).is_dir();
        let entries = self.fetch_entries(&package_set.packages, is_new_generation.then_some(prefix))?;
        if is_new_generation {
            let generations = prefix.generation_folders();
            entries.iter().for_each(|entry| self.store.renew(entry, &prefix.real_path(), &generations));
        }
        prefix.publish(&Tree::new(package_set, &entries)?, self.depth, companion()?).map_err(advise)?;
        Ok(true)
    }

    /// The packages' store entries, after fetching any that are missing. The caller must hold a claim on them.
    /// If `prefix` is given, its filesystem is checked for space too.
    pub fn fetch_entries(&self, packages: &[Package], prefix: Option<&Prefix>) -> Result<Vec<Entry>> {
        let mut found: Vec<_> = packages.iter().map(|package| self.store.find_verified(package, self.depth)).collect();
        let to_fetch = missing(packages, &found);
        to_fetch.iter().try_for_each(|package| self.store.explain_missing(package, self.depth))?;
        self.fetcher.check_available(&to_fetch)?;
        self.check_free_space(prefix, &to_fetch, &found)?;
        if !to_fetch.is_empty() {
            self.store
                .add(self.fetcher, &to_fetch, self.depth)
                .map_err(|error| error.hint_if(ErrorKind::NoSpace, MOVE_CACHE))?;
            for (package, entry) in packages.iter().zip(&mut found).filter(|(_, entry)| entry.is_none()) {
                *entry = self.store.find(package);
            }
        }
        let vanished = || {
            Error::new(ErrorKind::Io, "a package was removed from the cache while it was in use")
                .hint("Run the command again.")
        };
        found.into_iter().collect::<Option<_>>().ok_or_else(vanished)
    }

    /// Fails only if even the low estimate doesn't fit. Quotas can't be queried, so one shows up only when a write
    /// fails.
    fn check_free_space(&self, prefix: Option<&Prefix>, to_fetch: &[&Package], found: &[Option<Entry>]) -> Result<()> {
        let unpacked = to_fetch.iter().map(|package| package.disk_estimate().0).fold(0, u64::saturating_add);
        let downloads = to_fetch.iter().filter(|package| self.fetcher.is_remote(package));
        let largest_download =
            downloads.map(|package| package.size.saturating_sub(self.store.partial_bytes(package))).max().unwrap_or(0);
        let Some(cache) = Volume::of(self.store.root()) else {
            return Ok(());
        };
        let files = to_fetch.iter().map(|package| package.file_estimate()).sum();
        let advise = |error: Error| error.hint(MAKE_ROOM);
        cache.check_free_space(self.store.root(), unpacked.saturating_add(largest_download), files).map_err(advise)?;
        let Some((prefix, target)) = prefix.and_then(|prefix| Some((prefix, Volume::of(&prefix.real_path())?))) else {
            return Ok(());
        };
        // Files are copied, not hard-linked, across filesystems and from a site's cache.
        let other_filesystem = cache.device != target.device;
        let copied = found
            .iter()
            .flatten()
            .filter(|entry| other_filesystem || entry.borrowed)
            .map(|entry| entry.contents.bytes())
            .sum::<u64>();
        target
            .check_free_space(
                prefix.path(),
                copied.saturating_add(if other_filesystem { unpacked } else { 0 }),
                FILES_PER_PREFIX,
            )
            .map_err(advise)
    }
}

fn missing<'a>(packages: &'a [Package], found: &[Option<Entry>]) -> Vec<&'a Package> {
    packages.iter().zip(found).filter(|(_, entry)| entry.is_none()).map(|(package, _)| package).collect()
}
