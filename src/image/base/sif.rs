//! A SIF or a bare squashfs as a base.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use super::layers;
use crate::disk;
use crate::error::{Error, ErrorKind, Result};
use crate::image::files::{Data, Files, Kind, Node};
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
    let unpacked_path = scratch.join("filesystem");
    let mut file = fs_err::File::create(&unpacked_path)?;
    let mut written = 0;
    let (packed_files, mut files) = (squashfs.files()?, Files::default());
    // Hard links and duplicates share their data, and are unpacked once.
    let mut unpacked = BTreeMap::new();
    for (path, node) in packed_files.iter() {
        let Kind::File(data) = &node.kind else {
            files.put(path, node.clone())?;
            continue;
        };
        if let std::collections::btree_map::Entry::Vacant(slot) = unpacked.entry(Arc::as_ptr(data)) {
            let offset = written;
            let copied = layers::copy_with_limit(
                std::io::BufReader::with_capacity(1 << 17, data.open()?),
                packed,
                &mut written,
                &mut file,
            );
            let length = squashfs.check_reads().and(copied)?;
            slot.insert(Arc::new(Data::Slice { path: unpacked_path.clone(), offset, length }));
        }
        files.put(path, Node { kind: Kind::File(Arc::clone(&unpacked[&Arc::as_ptr(data)])), ..node.clone() })?;
    }
    disk::close(file)?;
    Ok(files)
}
