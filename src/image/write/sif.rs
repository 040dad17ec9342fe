//! The Singularity Image Format. Integers are little-endian, and text is padded with NULs.
//!
//! ```text
//! 0      header: launch line (32), magic (10), version (3), architecture (3), UUID (16), then 64-bit created,
//!        modified, free and total descriptors, offset and size of the descriptors, offset and size of the data
//! 4096   48 descriptors of 585 bytes: kind (4), in use (1), id, group, link (4 each), then 64-bit offset, size,
//!        size with padding, created, modified, uid, gid, then name (128) and details (384)
//! 32176  the objects, with the filesystem last and on a 4 KiB boundary
//! ```

use std::io::{self, Seek, SeekFrom, Write};

use super::squashfs::{self, BlockReuse, bytes};
use crate::image::files::Files;
use crate::model::Arch;
use crate::reporter::Reporter;

const LAUNCH_LINE: &[u8] = b"#!/usr/bin/env run-singularity\n";
pub const MAGIC: &[u8] = b"SIF_MAGIC";
const TABLE_OFFSET: u64 = 4096;
/// More descriptors than cudapin uses, to leave room for signatures.
const DESCRIPTOR_COUNT: u64 = 48;
const DESCRIPTOR_BYTES: usize = 585;
const DATA_OFFSET: u64 = TABLE_OFFSET + DESCRIPTOR_COUNT * DESCRIPTOR_BYTES as u64;
/// Within a descriptor.
const DETAILS_OFFSET: usize = 201;
const GROUP: u32 = 0xF000_0001;

// The kinds of object.
const DEFINITION: u32 = 0x4001;
const PARTITION: u32 = 0x4004;
const JSON: u32 = 0x4006;
const SBOM: u32 = 0x4009;

// Values in a descriptor's details.
const SQUASHFS: u32 = 1;
const PRIMARY: u32 = 2;
const CYCLONEDX_JSON: u32 = 1;

/// What a SIF carries beside its filesystem.
pub struct Objects<'a> {
    pub definition: &'a str,
    /// Lets `apptainer inspect` answer without starting the container.
    pub metadata: &'a str,
    pub sbom: &'a str,
}

fn padded(bytes: &[u8], length: usize) -> Vec<u8> {
    bytes.iter().copied().chain(std::iter::repeat(0)).take(length).collect()
}

pub fn write(
    files: &Files,
    arch: Arch,
    objects: &Objects<'_>,
    out: &mut (impl Write + Seek),
    reuse: &mut BlockReuse,
    reporter: &dyn Reporter,
) -> io::Result<()> {
    let arch = match arch {
        Arch::X86_64 => b"02\0",
        Arch::Aarch64 => b"04\0",
    };
    let mut table = Vec::new();
    let mut end = DATA_OFFSET;
    let mut hasher = blake3::Hasher::new();
    let mut add_descriptor = |kind: u32, name: &str, details: &[u8], offset: u64, size: u64| {
        let id = (table.len() / DESCRIPTOR_BYTES) as u32 + 1;
        table.extend(bytes![kind, 1u8, id, GROUP, 0u32, offset, size, offset + size - end, 0u64, 0u64, 0u64, 0u64]);
        table.extend([padded(name.as_bytes(), 128), padded(details, DESCRIPTOR_BYTES - DETAILS_OFFSET)].concat());
        end = offset + size;
    };
    out.write_all(&[0; DATA_OFFSET as usize])?;
    for (kind, name, details, text) in [
        (DEFINITION, "", &[][..], objects.definition),
        (JSON, "inspect-metadata.json", &[], objects.metadata),
        (SBOM, "sbom.cdx.json", &CYCLONEDX_JSON.to_le_bytes(), objects.sbom),
    ] {
        add_descriptor(kind, name, details, out.stream_position()?, text.len() as u64);
        hasher.update(text.as_bytes());
        out.write_all(text.as_bytes())?;
    }
    let start = out.stream_position()?.next_multiple_of(4096);
    out.seek(SeekFrom::Start(start))?;
    hasher.update(squashfs::write(files, out, reuse, reporter)?.as_bytes());
    add_descriptor(
        PARTITION,
        "",
        &[&bytes![SQUASHFS, PRIMARY], &arch[..]].concat(),
        start,
        out.stream_position()? - start,
    );

    let free = DESCRIPTOR_COUNT - (table.len() / DESCRIPTOR_BYTES) as u64;
    let numbers = bytes![
        0u64,
        0u64,
        free,
        DESCRIPTOR_COUNT,
        TABLE_OFFSET,
        DATA_OFFSET - TABLE_OFFSET,
        DATA_OFFSET,
        end - DATA_OFFSET
    ];
    let header = [
        &padded(LAUNCH_LINE, 32)[..],
        &padded(MAGIC, 10),
        b"01\0",
        arch,
        &crate::image::uuid(hasher.finalize()),
        &numbers,
    ]
    .concat();
    out.rewind()?;
    out.write_all(&[padded(&header, TABLE_OFFSET as usize), table].concat())
}

pub fn is_sif(start: &[u8]) -> bool {
    start.get(32..).is_some_and(|rest| rest.starts_with(MAGIC))
}

/// `start` is the beginning of a SIF, including its descriptors.
pub fn root_squashfs_offset(start: &[u8]) -> Option<u64> {
    let read_u64 = |bytes: &[u8], at: usize| Some(u64::from_le_bytes(*bytes.get(at..)?.first_chunk()?));
    let descriptor_count = usize::try_from(read_u64(start, 88)?).ok()?;
    let table_offset = usize::try_from(read_u64(start, 96)?).ok()?;
    let mut descriptors = start.get(table_offset..)?.chunks_exact(DESCRIPTOR_BYTES).take(descriptor_count);
    let root = descriptors.find(|descriptor| {
        descriptor.starts_with(&bytes![PARTITION, 1u8])
            && descriptor[DETAILS_OFFSET..].starts_with(&bytes![SQUASHFS, PRIMARY])
    })?;
    // The object's offset follows the descriptor's kind, in-use flag, id, group and link.
    read_u64(root, 17)
}
