//! What can be removed from the cache without harming an install in progress.

use std::collections::BTreeSet;
use std::path::PathBuf;

use super::{CLAIM_FILE, PRUNE_LEASE, Store, Unusable};
use crate::disk::{self, Lease, Scratch};
use crate::error::Result;

/// Holds the prune lease, if there is room for it. An install that starts meanwhile waits before it reads the store.
pub struct Pruner<'a> {
    store: &'a Store,
    claimed: BTreeSet<String>,
    has_claims: bool,
    _lease: Option<Lease>,
}

impl Store {
    /// Each recorded prefix, with the symlink that records it. The prefix may be gone.
    pub fn prefixes(&self) -> Vec<(PathBuf, PathBuf)> {
        let folder = self.root.join("prefixes");
        let links =
            disk::names_in(&folder).into_iter().filter(|name| !Scratch::is_scratch(name)).map(|name| folder.join(name));
        links.filter_map(|link| Some((std::fs::read_link(&link).ok()?, link))).collect()
    }
}

impl<'a> Pruner<'a> {
    /// A dry run takes no lease, and so writes nothing.
    pub fn new(store: &'a Store, dry_run: bool) -> Result<Self> {
        let work = store.work_folder();
        let mut lease = None;
        if !dry_run && store.root.is_dir() {
            let acquire = |()| Lease::acquire(&work.join(PRUNE_LEASE), || false, "pruning the cache", &*store.reporter);
            lease = match fs_err::create_dir_all(&work).and_then(acquire) {
                // At worst, an install that starts during this prune loses a package, and says to run it again.
                Err(error) if disk::is_out_of_space(&error) => None,
                lease => lease?,
            };
        }
        let claims: Vec<String> = disk::live_in(&work)
            .iter()
            .filter_map(|folder| std::fs::read_to_string(folder.join(CLAIM_FILE)).ok())
            .collect();
        Ok(Self {
            store,
            claimed: claims.iter().flat_map(|claim| claim.lines()).map(str::to_owned).collect(),
            has_claims: !claims.is_empty(),
            _lease: lease,
        })
    }

    pub fn has_installs_under_way(&self) -> bool {
        self.has_claims
    }

    /// Scratch files, stale leases and partial downloads that killed or failed runs left behind.
    pub fn leftovers(&self) -> Vec<PathBuf> {
        let root = &self.store.root;
        let files_in = |name: &str| {
            let folder = root.join(name);
            disk::names_in(&folder)
                .into_iter()
                .filter(|name| !Scratch::is_scratch(name))
                .map(move |name| (folder.join(&name), name.to_string_lossy().into_owned()))
        };
        let scratch = ["", "work", "store", "partial", "prefixes"]
            .into_iter()
            .flat_map(|name| disk::abandoned_in(&root.join(name)));
        let leases = files_in("work").filter(|(path, name)| name.ends_with(".lease") && !Lease::is_held(path));
        let downloads = files_in("partial").filter(|(_, hash)| !self.claimed.iter().any(|key| key.starts_with(hash)));
        scratch.chain(leases.chain(downloads).map(|(path, _)| path)).collect()
    }

    /// The folder of base images' layers, which no prefix uses. Claims don't list blobs, so any claim spares them all.
    pub fn blobs(&self) -> Option<PathBuf> {
        let folder = self.store.blob_folders().swap_remove(0);
        (folder.exists() && !self.has_installs_under_way()).then_some(folder)
    }

    /// The folder of packed environments' bytecode. An image that is being written reads from it, and holds a claim.
    pub fn bytecode(&self) -> Option<PathBuf> {
        Some(self.store.bytecode_folder()).filter(|folder| folder.exists() && !self.has_installs_under_way())
    }

    /// The entries that neither an install in progress nor `keep` names, each with a description. `keep` holds keys, or
    /// the archives' hashes that keys start with.
    pub fn unused(&self, keep: &BTreeSet<String>) -> Vec<(PathBuf, String)> {
        let is_kept = |key: &str| keep.iter().any(|start| key.starts_with(start));
        let entries = self.store.entries().into_iter().filter(|(key, _)| !is_kept(key) && !self.claimed.contains(key));
        entries
            .filter_map(|(key, entry)| {
                let folder = self.store.entry_folder(&key);
                let description = match entry {
                    Ok(entry) => format!("the unpacked {}", entry.package.file),
                    Err(Unusable::Newer { file }) => format!("the unpacked {file}, which a newer cudapin cached"),
                    Err(Unusable::Damaged) => "a damaged package".to_owned(),
                    Err(Unusable::Forbidden(error)) => {
                        self.store.reporter.note(format_args!("Keeping a package that can't be read: {error}"));
                        return None;
                    }
                };
                Some((folder, description))
            })
            .collect()
    }
}
