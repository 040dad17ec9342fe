//! The files' contents: blocks of large files, and fragments that each hold several small ones.

use std::collections::HashMap;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::sync::Arc;

use super::reuse::{Block, BlockReuse};
use super::stamp::Stamp;
use super::{BLOCK, Output, bytes, deflate};
use crate::image::data::{Data, Reader};
use crate::image::files::Files;
use crate::image::write::duplicates::Duplicates;
use crate::image::write::{compressor, progress};
use crate::reporter::Reporter;
use crate::util::parallel;

/// A flag in a block's size.
const UNCOMPRESSED_BLOCK: u32 = 1 << 24;

/// Where one file's data is in the filesystem.
#[derive(Default)]
pub struct FileLocation {
    pub start: u64,
    /// The size of each block on disk.
    pub blocks: Vec<u32>,
    /// The fragment, and the offset in it.
    pub fragment: Option<(u32, u32)>,
}

#[derive(Default)]
pub struct FileLocations {
    duplicates: Duplicates,
    /// By the memory address of each file that is stored.
    stored: HashMap<*const Data, FileLocation>,
}

impl FileLocations {
    pub fn of(&self, data: &Arc<Data>) -> &FileLocation {
        &self.stored[&self.duplicates.original(data)]
    }
}

enum Job<'a> {
    Block {
        data: &'a Data,
        offset: u64,
    },
    /// Files smaller than a block, packed together.
    Fragment(Vec<&'a Data>),
}

impl Job<'_> {
    fn plain_bytes(&self) -> usize {
        match self {
            Self::Block { data, offset } => (data.len() - offset).min(BLOCK as u64) as usize,
            Self::Fragment(files) => files.iter().map(|data| data.len() as usize).sum(),
        }
    }
}

struct OpenFile<'a> {
    data: &'a Data,
    reader: Reader<'a>,
    stamp: Option<Stamp>,
}

/// Reads one thread's jobs. It keeps a large file open between blocks, since on NFS or Lustre each open asks the server.
struct JobReader<'a> {
    buffer: Vec<u8>,
    open: Option<OpenFile<'a>>,
}

impl<'a> JobReader<'a> {
    fn open<'s>(slot: &'s mut Option<OpenFile<'a>>, data: &'a Data) -> io::Result<&'s mut OpenFile<'a>> {
        let file = match slot.take() {
            Some(file) if std::ptr::eq(file.data, data) => file,
            _ => {
                let reader = data.open()?;
                OpenFile { data, stamp: Stamp::of(data, &reader), reader }
            }
        };
        Ok(slot.insert(file))
    }

    /// A fragment has none, since opening its files takes about as long as reading them.
    fn stamp(&mut self, job: &Job<'a>) -> io::Result<Option<blake3::Hash>> {
        let Job::Block { data, offset } = *job else { return Ok(None) };
        Ok(Self::open(&mut self.open, data)?.stamp.map(|stamp| stamp.of_block_at(offset)))
    }

    fn read(&mut self, job: &Job<'a>) -> io::Result<&[u8]> {
        let plain = &mut self.buffer[..job.plain_bytes()];
        match *job {
            Job::Block { data, offset } => {
                let reader = &mut Self::open(&mut self.open, data)?.reader;
                reader.seek(SeekFrom::Start(offset))?;
                reader.read_exact(plain)?;
            }
            Job::Fragment(ref files) => {
                let mut start = 0;
                for data in files {
                    data.open()?.read_exact(&mut plain[start..][..data.len() as usize])?;
                    start += data.len() as usize;
                }
            }
        }
        Ok(plain)
    }
}

/// Divides the files into jobs, and gives each small file its place in a fragment. Also returns the bytes to read.
fn plan<'a>(files: &'a Files, locations: &mut FileLocations) -> (Vec<Job<'a>>, u64) {
    let mut jobs = Vec::new();
    let mut total = 0;
    // The files in the fragment that is being filled.
    let mut small = Vec::new();
    let mut small_bytes = 0;
    let mut fragment_count = 0;
    for data in files.contents() {
        let original = locations.duplicates.original(data);
        if locations.stored.contains_key(&original) {
            continue;
        }
        let location = locations.stored.entry(original).or_default();
        total += data.len();
        if data.len() >= BLOCK as u64 {
            jobs.extend((0..data.len()).step_by(BLOCK).map(|offset| Job::Block { data, offset }));
        } else if data.len() > 0 {
            if small_bytes + data.len() > BLOCK as u64 {
                jobs.push(Job::Fragment(std::mem::take(&mut small)));
                small_bytes = 0;
                fragment_count += 1;
            }
            location.fragment = Some((fragment_count, small_bytes as u32));
            small_bytes += data.len();
            small.push(&**data);
        }
    }
    if !small.is_empty() {
        jobs.push(Job::Fragment(small));
    }
    (jobs, total)
}

/// Returns where each file went, and the fragment table.
pub fn write<'a>(
    files: &'a Files,
    out: &mut Output<impl Write>,
    reuse: &mut BlockReuse,
    reporter: &dyn Reporter,
) -> io::Result<(FileLocations, Vec<u8>)> {
    let mut locations = FileLocations { duplicates: Duplicates::among(files, 1)?, stored: HashMap::new() };
    let (jobs, total) = plan(files, &mut locations);
    let progress = progress(total, reporter);
    let mut fragments = Vec::new();
    let earlier = &reuse.earlier;
    let worker = || {
        let mut compressor = compressor();
        let mut reader = JobReader { buffer: vec![0; BLOCK], open: None };
        move |job: &Job<'a>| -> io::Result<(Block, Option<blake3::Hash>)> {
            let stamp = reader.stamp(job)?;
            if let Some(block) = stamp.and_then(|stamp| earlier.find_by_stamp(stamp)) {
                return Ok((block, stamp));
            }
            let plain = reader.read(job)?;
            let plain_hash = blake3::hash(plain);
            let block = earlier.find(plain_hash).unwrap_or_else(|| {
                Block::new(plain_hash, deflate(&mut compressor, plain).unwrap_or_else(|| plain.to_vec()))
            });
            Ok((block, stamp))
        }
    };
    parallel::ordered(&jobs, worker, |job, (block, stamp)| {
        let start = out.write_block(&block)?;
        reuse.written.add(&block, stamp, out.origin + start);
        progress.advance(job.plain_bytes() as u64);
        let is_compressed = block.stored.len() < job.plain_bytes();
        let size = block.stored.len() as u32 | if is_compressed { 0 } else { UNCOMPRESSED_BLOCK };
        match job {
            Job::Block { data, offset } => {
                let location = locations.stored.entry(std::ptr::from_ref(*data)).or_default();
                if *offset == 0 {
                    location.start = start;
                }
                location.blocks.push(size);
            }
            Job::Fragment(_) => fragments.extend(bytes![start, size, 0u32]),
        }
        Ok(())
    })?;
    Ok((locations, fragments))
}
