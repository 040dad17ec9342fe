//! Finding the files of an image that have the same contents, so that those are stored once.
//!
//! Contents decide, and not whether the files are hard links on disk, which differs between copies of one folder.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;

use itertools::Itertools;

use crate::image::data::Data;
use crate::image::files::Files;
use crate::util::parallel;

/// For each file that repeats an earlier one, that one. Both are given by memory address.
#[derive(Default)]
pub struct Duplicates(HashMap<*const Data, *const Data>);

impl Duplicates {
    /// Compares the files of at least `min_bytes`. It reads only those that have the size of another.
    pub fn among(files: &Files, min_bytes: u64) -> io::Result<Self> {
        let contents =
            files.contents().filter(|data| data.len() >= min_bytes).unique_by(|data| Arc::as_ptr(data)).collect_vec();
        let count_by_size = contents.iter().counts_by(|data| data.len());
        let candidates = contents.into_iter().filter(|data| count_by_size[&data.len()] > 1).collect_vec();
        let hash = |data: &&Arc<Data>| Ok(blake3::Hasher::new().update_reader(data.open()?)?.finalize());
        let mut first_by_hash = HashMap::new();
        let mut originals = HashMap::new();
        parallel::ordered(
            &candidates,
            || hash,
            |data, hash| {
                originals.insert(Arc::as_ptr(data), *first_by_hash.entry(hash).or_insert(Arc::as_ptr(data)));
                Ok(())
            },
        )?;
        Ok(Self(originals))
    }

    /// The first file in the image with the same contents, which may be this one.
    pub fn original(&self, data: &Arc<Data>) -> *const Data {
        self.0.get(&Arc::as_ptr(data)).copied().unwrap_or(Arc::as_ptr(data))
    }
}
