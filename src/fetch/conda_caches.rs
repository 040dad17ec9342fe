//! The archives that conda and mamba have already downloaded. They are only read, and are checked like any download.

use std::path::{Path, PathBuf};

use itertools::Itertools;

use crate::disk;
use crate::model::Package;

/// Bounds the search below a cache, for a mirror with a long address.
const MAX_CHANNEL_DEPTH: usize = 6;

pub struct CondaCaches {
    /// conda keeps its archives directly in a cache.
    caches: Vec<PathBuf>,
    /// Newer versions of mamba keep them in `SCHEME/HOST/CHANNEL/SUBDIR/`. These are the channels' folders.
    channels: Vec<PathBuf>,
}

impl CondaCaches {
    pub fn new(caches: Vec<PathBuf>) -> Self {
        let schemes = caches.iter().cartesian_product(["https", "http"]).map(|(cache, scheme)| cache.join(scheme));
        let channels = schemes.flat_map(|folder| channels_under(&folder, MAX_CHANNEL_DEPTH)).collect();
        Self { caches, channels }
    }

    /// The folders that hold a file with the package's name and size.
    pub fn folders_with<'a>(&'a self, package: &'a Package) -> impl Iterator<Item = PathBuf> {
        let subdirs = self.channels.iter().map(|channel| channel.join(&package.folder));
        self.caches.iter().cloned().chain(subdirs).filter(|folder| {
            let archive = folder.join(&package.file);
            archive.metadata().is_ok_and(|found| found.is_file() && found.len() == package.size)
                && disk::check_readable(&archive).is_ok()
        })
    }
}

/// The search stops at a channel, since its subdirs hold thousands of unpacked files.
fn channels_under(folder: &Path, depth: usize) -> Vec<PathBuf> {
    let names = disk::names_in(folder);
    if names.iter().filter_map(|name| name.to_str()).any(|name| name == "noarch" || name.starts_with("linux-")) {
        return vec![folder.to_owned()];
    }
    let Some(depth) = depth.checked_sub(1) else { return Vec::new() };
    names.iter().sorted().flat_map(|name| channels_under(&folder.join(name), depth)).collect()
}
