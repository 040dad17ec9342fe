//! Listing and pruning the cache, and the old generations of the prefixes that were filled from it.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use serde::Serialize;

use super::{Context, lossy_path};
use crate::disk;
use crate::error::{Error, ErrorKind, Result};
use crate::model::Package;
use crate::prefix::{Prefix, State};
use crate::store::{Pruner, Store, Unusable};

#[derive(Serialize)]
pub struct Location {
    #[serde(serialize_with = "lossy_path")]
    pub dir: PathBuf,
}

pub fn location(context: &Context) -> Result<Location> {
    Ok(Location { dir: context.cache_dir()? })
}

#[derive(Serialize)]
pub struct Listing {
    #[serde(serialize_with = "lossy_path")]
    pub dir: PathBuf,
    /// The size of everything in the cache, including partial downloads and the layers of bases.
    pub bytes: u64,
    pub packages: Vec<CachedPackage>,
}

#[derive(Serialize)]
pub struct CachedPackage {
    #[serde(flatten)]
    pub package: Package,
    /// Its unpacked size.
    pub bytes: u64,
    /// The prefixes that use it.
    pub prefixes: Vec<String>,
}

pub fn list(context: &Context) -> Result<Listing> {
    let store = readable_store(context)?;
    let users = known_prefixes(context, &store)?.into_iter().map(|prefix| (prefix.store_keys(), prefix)).collect_vec();
    let packages = store.entries().into_iter().filter_map(|(key, entry)| {
        let entry = match entry {
            Ok(entry) => entry,
            Err(Unusable::Damaged) => return None,
            Err(Unusable::Newer { file }) => {
                context.reporter().note(format_args!("The cache also holds {file}, which only a newer cudapin knows."));
                return None;
            }
            Err(Unusable::Forbidden(error)) => {
                context.reporter().warn(format_args!("A package isn't listed: {error}."));
                return None;
            }
        };
        let users = users.iter().filter(|(keys, _)| keys.iter().any(|start| key.starts_with(start)));
        let prefixes = users.map(|(_, prefix)| prefix.path().display().to_string()).collect();
        Some(CachedPackage { bytes: entry.contents.bytes(), package: entry.package, prefixes })
    });
    let files = disk::walk(store.root()).into_iter().filter(|(_, metadata)| metadata.is_file());
    Ok(Listing {
        dir: context.cache_dir()?,
        bytes: files.map(|(_, metadata)| metadata.len()).sum(),
        packages: packages.sorted_by(|a, b| a.package.cmp(&b.package)).collect(),
    })
}

#[derive(Clone, Copy)]
pub struct PruneOptions {
    /// Also remove the packages that prefixes use. A prefix has its own links or copies, so it keeps working.
    pub all: bool,
    pub dry_run: bool,
}

#[derive(Serialize)]
pub struct Pruned {
    pub removed: Vec<Removed>,
    /// The space that is freed. A file that is still hard-linked from a prefix doesn't count.
    pub bytes: u64,
    pub dry_run: bool,
}

#[derive(Serialize)]
pub struct Removed {
    #[serde(serialize_with = "lossy_path")]
    pub path: PathBuf,
    pub what: String,
}

pub fn prune(
    context: &Context,
    PruneOptions { all, dry_run }: PruneOptions,
    mut on_removed: impl FnMut(&Removed) -> Result<()>,
) -> Result<Pruned> {
    let store = readable_store(context)?;
    let mut removed = Vec::new();
    let mut freed = disk::FreedSpace::default();
    // The output may be a log on the full disk, so a failure to print must not stop the prune.
    let mut printed = Ok(());
    let mut remove = |path: &Path, what: String| -> Result<()> {
        let files = disk::walk(path);
        if !dry_run {
            disk::remove(path).map_err(Error::io)?;
        }
        freed.add(files.into_iter().map(|(_, metadata)| metadata));
        if let Err(error) = on_removed(removed.push_mut(Removed { path: path.to_owned(), what })) {
            printed = Err(error);
        }
        Ok(())
    };
    let leftover = |path: &Path| format!("the leftover {}", path.display());

    // A shared cache also records other users' prefixes, which are theirs to prune.
    for prefix in known_prefixes(context, &store)?.iter().filter(|it| !disk::is_owned_by_another_user(it.path())) {
        let pruned = prefix.leftovers().iter().try_for_each(|path| remove(path, leftover(path))).and_then(|()| {
            prefix.prune(dry_run, |path| remove(path, format!("the old generation {}", path.display())))
        });
        if let Err(error) = pruned {
            context.reporter().warn(format_args!("{} wasn't pruned: {error}", prefix.path().display()));
        }
    }

    let pruner = Pruner::new(&store, dry_run)?;
    // The prefixes are read again under the pruner's lease, to include installs that finished in the meantime.
    let prefixes = known_prefixes(context, &store)?;
    let in_use = if all { BTreeSet::new() } else { prefixes.iter().flat_map(Prefix::store_keys).collect() };
    for path in pruner.leftovers() {
        remove(&path, leftover(&path))?;
    }
    for (path, name) in pruner.unused(&in_use) {
        match disk::check_writable(&path).and_then(|()| remove(&path, name)) {
            // In a group's cache, a colleague's package mustn't stop the rest from being pruned.
            Err(error) if error.kind == ErrorKind::PermissionDenied => {
                context.reporter().warn(format_args!("{} wasn't pruned: {error}", path.display()));
            }
            removed => removed?,
        }
    }
    if let Some(path) = pruner.bytecode() {
        remove(&path, "the bytecode of packed environments".to_owned())?;
    }
    if let Some(path) = pruner.blobs() {
        remove(&path, "the layers of images' bases".to_owned())?;
    }
    if store.block_indexes().exists() {
        remove(&store.block_indexes(), "the indexes that make rebuilding an image quick".to_owned())?;
    }
    if !dry_run && !pruner.has_installs_under_way() {
        forget_deleted_prefixes(context, &store)?;
    }
    printed.map(|()| Pruned { removed, bytes: freed.bytes(), dry_run })
}

fn readable_store(context: &Context) -> Result<Store> {
    disk::check_readable(&Store::packages_folder(&context.cache_dir()?))
        .map_err(|error| error.at("can't read the cache"))?;
    context.store()
}

fn forget_deleted_prefixes(context: &Context, store: &Store) -> Result<()> {
    for (path, record) in store.prefixes() {
        if !matches!(context.prefix_at(path).state(), State::Ours | State::Unreadable) {
            disk::remove(&record).map_err(Error::io)?;
        }
    }
    Ok(())
}

/// The prefixes that the store has recorded, and this project's, which may have been moved since it was recorded.
fn known_prefixes(context: &Context, store: &Store) -> Result<Vec<Prefix>> {
    let outer = context.outer_prefix(&context.whole_project()?);
    let current = outer.environment_prefixes().chain([outer.clone()]).map(|prefix| prefix.path().to_owned());
    let paths = store.prefixes().into_iter().map(|(path, _)| path).chain(current);
    Ok(paths.unique().map(|path| context.prefix_at(path)).collect())
}
