//! A SIF or a bare squashfs as a base.

use std::collections::BTreeMap;
use std::io::{self, BufReader};
use std::path::Path;
use std::sync::Arc;

use itertools::Itertools;

use super::layers::Budget;
use crate::disk;
use crate::error::{Error, ErrorKind, Result};
use crate::image::data::Data;
use crate::image::files::{Files, Kind, Node};
use crate::image::read::{Signature, Squashfs};
use crate::image::write::sif;

/// The descriptors come first, and take about 32 KiB.
const MAX_SIF_HEADER_BYTES: u64 = 1 << 20;

/// `None` for a file that is neither a SIF nor a squashfs.
pub fn squashfs_offset(file: &Data) -> Result<Option<u64>> {
    match Signature::read(file)? {
        Some(Signature::Squashfs) => Ok(Some(0)),
        Some(Signature::Sif) => {
            sif::root_squashfs_offset(&file.head(MAX_SIF_HEADER_BYTES)?).map(Some).ok_or_else(|| {
                Error::new(
                    ErrorKind::BadBase,
                    "it has no plain squashfs partition, so it's damaged, encrypted, ext3 or an OCI-SIF",
                )
                .hint("Use the docker:// image that it came from.")
            })
        }
        _ => Ok(None),
    }
}

/// Unpacks every file's bytes, one after another, into one file in `scratch`. `packed` is the size of the image.
pub fn unpack(squashfs: &Arc<Squashfs>, packed: u64, scratch: &Path) -> Result<Files> {
    let packed_files = squashfs.files()?;
    // Hard links and duplicates share their data, and are unpacked once.
    let distinct = packed_files.contents().unique_by(|data| Arc::as_ptr(data)).collect_vec();
    let mut budget = Budget::for_archive_of(packed);
    distinct.iter().try_for_each(|data| budget.spend(data.len()))?;

    let unpacked_path = scratch.join("filesystem");
    let mut file = fs_err::File::create(&unpacked_path)?;
    let (mut unpacked, mut offset) = (BTreeMap::new(), 0);
    for data in distinct {
        let copied = io::copy(&mut BufReader::with_capacity(1 << 17, data.open()?), &mut file);
        squashfs.check_reads()?;
        let length = copied?;
        unpacked.insert(Arc::as_ptr(data), Arc::new(Data::Slice { path: unpacked_path.clone(), offset, length }));
        offset += length;
    }
    disk::close(file)?;

    let mut files = Files::default();
    for (path, node) in packed_files.iter() {
        let kind = match &node.kind {
            Kind::File(data) => Kind::File(Arc::clone(&unpacked[&Arc::as_ptr(data)])),
            other => other.clone(),
        };
        files.put(path, Node { kind, ..*node })?;
    }
    Ok(files)
}
