//! The cache: unpacked packages by hash. An entry appears by one rename, and only after its archive was verified.
//!
//! ```text
//! v1/store/<key>/       entries
//! v1/blobs/             the manifests and layers of base images
//! v1/image-blocks/      where each image that was built here has its compressed blocks
//! v1/partial/<sha256>   downloads to resume
//! v1/work/              leases, packages being unpacked, and the keys that running installs use
//! v1/prefixes/          symlinks to the prefixes filled from here, for `cache prune`
//! v1/bytecode/          the compiled modules of packed environments
//! v1/catalog.json       from `catalog update`
//! ```

pub mod collect;
mod contents;
mod entry;
mod layout;
mod prune;
mod renew;
mod tar_stream;
mod unpack;

use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use contents::{CheckDepth, Contents, Fault, FileRecord, check_symlink};
pub use entry::{Entry, Unusable};
pub use layout::{is_executable, key};
pub use prune::Pruner;

use collect::UnpackError;
use itertools::Itertools;
use unpack::Unpacker;

use crate::disk::{self, Lease, Scratch};
use crate::error::{Error, ErrorKind, Result};
use crate::fetch::{Fetcher, Partial};
use crate::model::{Package, Sha256};
use crate::reporter::Reporter;

const FORMAT: &str = "v1";
const FOLDERS: [&str; 7] = ["store", "blobs", "bytecode", "image-blocks", "partial", "work", "prefixes"];
const PRUNE_LEASE: &str = "prune.lease";
const CLAIM_FILE: &str = "in-use";

pub struct Store {
    root: PathBuf,
    /// A site's read-only caches, which are tried before downloading.
    sites: Vec<PathBuf>,
    reporter: Arc<dyn Reporter>,
}

/// Until it's dropped, `cache prune` spares the claimed entries.
pub struct Claim(#[expect(dead_code, reason = "held for its drop")] Option<Scratch>);

impl Store {
    pub fn new(cache: &Path, sites: &[PathBuf], reporter: Arc<dyn Reporter>) -> Self {
        Self { root: cache.join(FORMAT), sites: sites.iter().map(|site| site.join(FORMAT)).collect(), reporter }
    }

    /// Fails if one of the cache's folders is a symlink, through which a prune would delete someone's files.
    pub fn check_no_symlinks(&self) -> Result<()> {
        let cache = self.root.parent().unwrap_or(&self.root);
        FOLDERS.iter().try_for_each(|name| disk::check_no_symlink(cache, &self.root.join(name)))
    }

    /// Where the cache in the folder `cache` keeps its entries.
    pub fn packages_folder(cache: &Path) -> PathBuf {
        cache.join(FORMAT).join("store")
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// Our own folder of blobs, then the sites'.
    pub fn blob_folders(&self) -> Vec<PathBuf> {
        std::iter::once(&self.root).chain(&self.sites).map(|root| root.join("blobs")).collect()
    }

    pub fn bytecode_folder(&self) -> PathBuf {
        self.root.join("bytecode")
    }

    pub fn catalog_path(&self) -> PathBuf {
        self.root.join("catalog.json")
    }

    pub fn block_indexes(&self) -> PathBuf {
        self.root.join("image-blocks")
    }

    pub fn work_folder(&self) -> PathBuf {
        self.root.join("work")
    }

    fn entry_folder(&self, key: &str) -> PathBuf {
        self.root.join("store").join(key)
    }

    fn lease_path(&self, package: &Package) -> PathBuf {
        self.work_folder().join(format!("{}.lease", package.sha256))
    }

    fn partial_path(&self, package: &Package) -> PathBuf {
        self.root.join("partial").join(package.sha256.to_string())
    }

    /// How much of an earlier download is here to resume from.
    pub fn partial_bytes(&self, package: &Package) -> u64 {
        self.partial_path(package).metadata().map_or(0, |metadata| metadata.len())
    }

    /// The package's entry in our own cache, then those in the sites'. Their files aren't checked.
    fn entries_of(&self, package: &Package) -> impl Iterator<Item = Entry> {
        let key = key(package);
        let own = Entry::open(&self.entry_folder(&key));
        let open_in = move |site: &PathBuf| Entry::open_in_site_cache(&site.join("store").join(&key));
        own.into_iter().chain(self.sites.iter().filter_map(open_in))
    }

    /// An entry that looks complete. This is quick and writes nothing, but is good only for planning, or for an entry
    /// that was just added.
    pub fn find(&self, package: &Package) -> Option<Entry> {
        self.entries_of(package).find(|entry| entry.looks_intact())
    }

    /// An entry whose files may be put in a prefix or an image.
    pub fn find_verified(&self, package: &Package, depth: CheckDepth) -> Option<Entry> {
        self.entries_of(package).find(|entry| entry.verify(depth))
    }

    /// For a package that has no verified entry: warns if it has one that is damaged or unreadable. Fails if an
    /// unreadable one is in the way of fetching it.
    pub fn explain_missing(&self, package: &Package, depth: CheckDepth) -> Result<()> {
        let key = key(package);
        Entry::check_readable(&self.entry_folder(&key)).map_err(|error| {
            error.at("can't read the cache").hint("To use a cache of your own, name it with --cache-dir.")
        })?;
        // A site cache that is wholly unreadable has had its warning.
        let site_stores = self.sites.iter().map(|site| site.join("store"));
        for store in site_stores.filter(|store| disk::check_reachable(&store.join(&key)).is_ok()) {
            if let Err(error) = Entry::check_readable(&store.join(&key)) {
                self.reporter.warn(format_args!("The site cache's {} isn't used: {error}.", package.component));
            }
        }
        // Verified again, because another job may have added the entry since the caller looked.
        let is_damaged = |entry: &Entry| Entry::check_readable(entry.folder()).is_ok() && !entry.verify(depth);
        if let Some(entry) = self.entries_of(package).find(is_damaged) {
            self.reporter.warn(format_args!(
                "{} {} is damaged in the cache ({}), so it must be fetched again. Prefixes that were installed from it \
                 may be damaged too: check them with `cudapin verify`.",
                package.component,
                package.version,
                entry.folder().display()
            ));
        }
        Ok(())
    }

    /// Every key with its entry, or why that can't be opened.
    pub fn entries(&self) -> Vec<(String, Result<Entry, Unusable>)> {
        let names = disk::names_in(&self.root.join("store")).into_iter().filter(|name| !Scratch::is_scratch(name));
        names
            .filter_map(|name| name.into_string().ok())
            .map(|key| (key.clone(), Entry::read(&self.entry_folder(&key))))
            .collect()
    }

    /// An install writes its claim before checking for a prune, and a prune takes its lease before reading claims, so
    /// one always sees the other. A failure is ignored: a user who can't write to the cache can't prune it either.
    pub fn claim(&self, packages: &[Package]) -> Claim {
        let claim = Scratch::folder_in(&self.work_folder()).and_then(|scratch| {
            disk::write(&scratch.path().join(CLAIM_FILE), packages.iter().map(key).join("\n"))?;
            Lease::wait_until_free(&self.work_folder().join(PRUNE_LEASE))?;
            Ok(scratch)
        });
        Claim(claim.ok())
    }

    /// Records a prefix, so that `cache prune` can find its old generations and spare its packages.
    pub fn record_prefix(&self, prefix: &Path) {
        let folder = self.root.join("prefixes");
        let link = folder.join(Sha256::of(prefix.as_os_str().as_encoded_bytes()).short());
        if let Err(error) = fs_err::create_dir_all(&folder).and_then(|()| disk::set_symlink(&link, prefix)) {
            self.reporter.detail(format_args!("Couldn't record the prefix in the cache: {error}"));
        }
    }

    /// Fetches and unpacks packages that aren't here, or are damaged.
    pub fn add(&self, fetcher: &Fetcher, packages: &[&Package], depth: CheckDepth) -> Result<()> {
        for folder in ["store", "partial", "work"].map(|name| self.root.join(name)) {
            fs_err::create_dir_all(&folder).map_err(with_read_only_hint)?;
            disk::remove_abandoned(&folder);
        }
        fetcher.for_each(packages, |package, connections| {
            let path = self.lease_path(package);
            let work = &format!("fetching {}", package.file);
            // Don't poll the entry while waiting, because checking a damaged one means hashing it.
            let lease =
                Lease::acquire(&path, || fetcher.is_cancelled(), work, &*self.reporter).map_err(with_read_only_hint)?;
            if lease.is_none() || self.find_verified(package, depth).is_some() {
                return Ok(());
            }
            let added = self.add_one(fetcher, package, connections, depth);
            // A failure doesn't matter if a process that took over the lease has finished the job.
            added.or_else(|error| self.find_verified(package, depth).map(drop).ok_or(error))
        })
    }

    fn add_one(&self, fetcher: &Fetcher, package: &Package, connections: usize, depth: CheckDepth) -> Result<()> {
        let partial = self.partial_path(package);
        let new_staging_folder = || Scratch::folder_in(&self.work_folder());
        let mut streamable = true;
        let fetched = fetcher.fetch(package, Partial { path: &partial, keep_all: false }, connections, |mut input| {
            let staging = new_staging_folder()?;
            match Unpacker::new(package, &Entry::files_in(staging.path())).stream(&mut input) {
                Err(UnpackError::System(error)) => Err(error.into()),
                Err(UnpackError::NotStreamable) => {
                    streamable = false;
                    Err(Error::new(ErrorKind::Interrupted, "it can't be unpacked as it arrives"))
                }
                // Read the rest even after an error: if the archive's hash is wrong, that is the error to report.
                unpacked => {
                    input.drain();
                    Ok(unpacked.map(|contents| (staging, contents)))
                }
            }
        });
        let unpacked = if streamable {
            fetched?
        } else {
            let archive = fetcher.fetch_to_file(package, &partial, connections)?;
            let staging = new_staging_folder()?;
            Unpacker::new(package, &Entry::files_in(staging.path()))
                .unpack_zip_file(&archive)
                .map(|contents| (staging, contents))
        };
        let (staging, contents) = unpacked.map_err(|error| match error {
            UnpackError::System(error) => error.into(),
            UnpackError::Archive(problem) => discard_archive(package, &partial, &problem),
            UnpackError::NotStreamable => {
                discard_archive(package, &partial, "it uses zip features that aren't supported")
            }
        })?;
        Entry::write_record(staging.path(), package, contents)?;
        let folder = self.entry_folder(&key(package));
        // The rename fails if the entry exists. Keep an intact one, which another process just added, and replace any
        // other.
        if staging.rename_to(&folder).is_err() && !Entry::open(&folder).is_some_and(|entry| entry.verify(depth)) {
            disk::remove(&folder)?;
            staging.rename_to(&folder)?;
        }
        let _ = std::fs::remove_file(partial);
        Ok(())
    }
}

fn discard_archive(package: &Package, partial: &Path, problem: &str) -> Error {
    let _ = std::fs::remove_file(partial);
    Error::new(ErrorKind::BadSource, format!("{} matches the lock, but can't be unpacked: {problem}", package.file))
        .hint("Nothing from it was kept. Pick another source with --source, or tell whoever made the catalog.")
}

fn with_read_only_hint(error: std::io::Error) -> Error {
    let error = Error::from(error);
    match error.kind {
        ErrorKind::PermissionDenied => {
            error.hint("To use a read-only cache beside your own, name it with --site-cache.")
        }
        _ => error,
    }
}

#[cfg(test)]
mod tests {
    use std::fmt::Display;
    use std::sync::Mutex;

    use super::*;
    use crate::catalog::Catalog;
    use crate::model::Blake3;
    use crate::reporter::{Level, Progress, Silent};

    #[derive(Default)]
    struct Messages(Mutex<Vec<String>>);

    impl Reporter for Messages {
        fn message(&self, _: Level, text: &dyn Display) {
            self.0.lock().unwrap().push(text.to_string());
        }

        fn progress(&self, _: &str, _: u64, _: &dyn Display) -> Arc<dyn Progress> {
            Arc::new(Silent)
        }

        fn interrupted(&self, _: &Error) {}
    }

    #[test]
    fn an_entry_that_another_job_has_just_added_is_not_called_damaged() {
        for (on_disk, warnings) in [("good", 0), ("\0\0\0\0", 1)] {
            let (cache, messages) = (tempfile::tempdir().unwrap(), Arc::new(Messages::default()));
            let store = Store::new(cache.path(), &[], messages.clone());
            let package = Catalog::built_in().extras.remove(0);
            let folder = store.entry_folder(&key(&package));
            fs_err::create_dir_all(Entry::files_in(&folder)).unwrap();
            disk::write(&Entry::files_in(&folder).join("file"), on_disk).unwrap();
            let mut contents = Contents::default();
            contents.files.insert("file".to_owned(), FileRecord { size: 4, blake3: Blake3::of("good") });
            Entry::write_record(&folder, &package, contents).unwrap();

            store.explain_missing(&package, CheckDepth::Sizes).unwrap();
            assert_eq!(messages.0.lock().unwrap().len(), warnings);
        }
    }
}
