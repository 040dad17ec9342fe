//! Stacking an OCI image's layers.

use std::cell::Cell;
use std::ffi::OsStr;
use std::io::{self, BufReader, Read, Seek, SeekFrom, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::Unpacking;
use crate::disk::{self, MAX_PATH_BYTES};
use crate::error::{Error, ErrorKind, Result};
use crate::image::data::Data;
use crate::image::files::{Files, Kind, Layer, Node};
use crate::image::read::{Gzip, Signature};
use crate::reporter::Reporter;
use crate::util::text;

const WHITEOUT_PREFIX: &[u8] = b".wh.";
const OPAQUE_WHITEOUT: &[u8] = b".wh..wh..opq";
/// A guard against decompression bombs: data may grow by this factor, plus the allowance. Layers hold text and zeros,
/// so they compress far better than CUDA's packages do.
const MAX_GROWTH: u64 = 200;
const GROWTH_ALLOWANCE: u64 = 256 << 20;

/// For one entry's headers, which the `tar` crate reads into memory.
const MAX_HEADER_BYTES: u64 = 1 << 20;
const MAX_MEMBERS: usize = 2_000_000;
const MAX_NAME_BYTES_IN_ALL: usize = 256 << 20;
const BUFFER_BYTES: usize = 256 << 10;

/// How much more may be unpacked. An image's layers share one, or many small layers could fill the disk.
pub struct Budget {
    limit: u64,
    used: u64,
}

impl Budget {
    pub fn for_archive_of(bytes: u64) -> Self {
        Self { limit: bytes.saturating_mul(MAX_GROWTH).saturating_add(GROWTH_ALLOWANCE), used: 0 }
    }

    fn left(&self) -> u64 {
        self.limit.saturating_sub(self.used)
    }

    fn exceeded(&self) -> Error {
        let limit = text::size(self.limit);
        Error::new(ErrorKind::BadBase, format!("it unpacks to more than {limit}, the limit for an archive of its size"))
    }

    pub fn spend(&mut self, bytes: u64) -> Result<()> {
        self.used = self.used.saturating_add(bytes);
        if self.used > self.limit { Err(self.exceeded()) } else { Ok(()) }
    }
}

impl Unpacking<'_> {
    /// Data that isn't gzip or zstd is returned unchanged. `name` is for the file in the scratch folder, if one is needed.
    pub(super) fn decompress(&self, data: Data, name: &str, budget: &mut Budget) -> Result<Data> {
        let reader = || data.open().map(|reader| BufReader::with_capacity(BUFFER_BYTES, reader));
        let decoder: Box<dyn Read> = match Signature::read(&data)? {
            Some(Signature::Gzip) if self.in_place => return index_gzip(data.clone(), budget),
            Some(Signature::Gzip) => Box::new(flate2::bufread::MultiGzDecoder::new(reader()?)),
            Some(Signature::Zstd) => Box::new(zstd::Decoder::with_buffer(reader()?)?),
            _ => return Ok(data),
        };
        fs_err::create_dir_all(self.scratch)?;
        decode_to_file(decoder, self.scratch.join(format!("{name}-{}", self.arch)), budget)
    }
}

fn index_gzip(data: Data, budget: &mut Budget) -> Result<Data> {
    let indexed = Gzip::index(data, budget.left()).map_err(|error| match error.kind() {
        io::ErrorKind::InvalidData => Error::from_cause(ErrorKind::BadBase, error),
        _ => error.into(),
    });
    let (gzip, length) = indexed?.ok_or_else(|| budget.exceeded())?;
    budget.spend(length)?;
    Ok(Data::Packed { source: Arc::new(gzip), offset: 0, length })
}

/// Unlike `io::copy`, this tells damaged input from a failure to write.
fn decode_to_file(mut decoder: impl Read, path: PathBuf, budget: &mut Budget) -> Result<Data> {
    let damaged = |error: io::Error| {
        Error::new(ErrorKind::BadBase, format!("its compressed data is damaged or truncated: {error}")).caused_by(error)
    };
    let mut file = fs_err::File::create(&path)?;
    let mut buffer = vec![0; BUFFER_BYTES];
    let mut length = 0;
    while let read @ 1.. = decoder.read(&mut buffer).map_err(damaged)? {
        budget.spend(read as u64)?;
        file.write_all(&buffer[..read])?;
        length += read as u64;
    }
    disk::close(file)?;
    Ok(Data::Slice { path, offset: 0, length })
}

/// Fails once it has read more than the allowance. Seeking is free.
struct Rationed<'a, R> {
    reader: R,
    allowance: &'a Cell<u64>,
}

impl<R: Read> Read for Rationed<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.reader.read(buffer)?;
        let left = self.allowance.get().checked_sub(length as u64);
        self.allowance.set(left.ok_or_else(|| io::Error::other("an entry's header is too long"))?);
        Ok(length)
    }
}

impl<R: Seek> Seek for Rationed<'_, R> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.reader.seek(to)
    }
}

pub enum Member {
    Node(Node),
    HardLink(PathBuf),
    /// A device or pipe, which a runtime supplies by itself.
    Special,
}

/// The entries of an uncompressed tar. Each file refers to its range within the tar, so nothing is extracted.
pub fn members(tar: &Data) -> Result<Vec<(PathBuf, Member)>> {
    let damaged = |error: io::Error| {
        Error::new(ErrorKind::BadBase, format!("it isn't a valid tar archive: {error}")).caused_by(error)
    };
    let allowance = Cell::new(MAX_HEADER_BYTES);
    let mut archive = tar::Archive::new(Rationed { reader: tar.open()?, allowance: &allowance });
    let mut members = Vec::new();
    let mut name_bytes = 0;
    for entry in archive.entries_with_seek().map_err(damaged)? {
        let entry = entry.map_err(damaged)?;
        allowance.set(MAX_HEADER_BYTES);
        let lengths = [entry.path_bytes().len(), entry.link_name_bytes().map_or(0, |target| target.len())];
        if lengths.iter().any(|length| *length > MAX_PATH_BYTES) {
            let message = format!("a path or a link's target is over the limit of {MAX_PATH_BYTES} bytes");
            return Err(Error::new(ErrorKind::BadBase, message));
        }
        name_bytes += lengths.iter().sum::<usize>();
        if members.len() == MAX_MEMBERS || name_bytes > MAX_NAME_BYTES_IN_ALL {
            let names = text::size(MAX_NAME_BYTES_IN_ALL as u64);
            return Err(Error::new(
                ErrorKind::BadBase,
                format!("it's over the limit of {MAX_MEMBERS} files, or {names} of names"),
            ));
        }
        let as_path = |bytes: &[u8]| PathBuf::from(OsStr::from_bytes(bytes));
        let path = Path::new("/").join(as_path(&entry.path_bytes()));
        let header = entry.header();
        let target = || as_path(&entry.link_name_bytes().unwrap_or_default());
        let number = |value: io::Result<u64>| value.ok().and_then(|value| u32::try_from(value).ok()).unwrap_or(0);
        let node = |kind| {
            let mode = header.mode().unwrap_or(0o644) & 0o7777;
            Member::Node(Node {
                kind,
                layer: Layer::Base,
                mode,
                owner: (number(header.uid()), number(header.gid())),
                modified: number(header.mtime()),
            })
        };
        let member = match header.entry_type() {
            tar::EntryType::Directory => node(Kind::Folder),
            tar::EntryType::Symlink => node(Kind::Symlink(target())),
            tar::EntryType::Link => Member::HardLink(target()),
            tar::EntryType::Regular | tar::EntryType::Continuous => {
                node(Kind::File(Arc::new(slice(tar, entry.raw_file_position(), entry.size())?)))
            }
            tar::EntryType::GNUSparse => {
                return Err(Error::new(
                    ErrorKind::BadBase,
                    format!("{} is a sparse file, which cudapin doesn't read", path.display()),
                ));
            }
            tar::EntryType::XGlobalHeader => continue,
            _ => Member::Special,
        };
        members.push((path, member));
    }
    Ok(members)
}

fn slice(whole: &Data, start: u64, length: u64) -> Result<Data> {
    match whole {
        _ if start.saturating_add(length) > whole.len() => Err(Error::new(ErrorKind::BadBase, "it ends early")),
        Data::Slice { path, offset, .. } => Ok(Data::Slice { path: path.clone(), offset: offset + start, length }),
        Data::Packed { source, offset, .. } => {
            Ok(Data::Packed { source: Arc::clone(source), offset: offset + start, length })
        }
        Data::Bytes(_) | Data::Patched { .. } => {
            let mut bytes = Vec::new();
            whole.append_to(&mut bytes, start, length as usize)?;
            Ok(Data::Bytes(bytes))
        }
    }
}

/// Stacks one layer on top of `files`. A whiteout is an entry named `.wh.NAME`, which deletes `NAME`.
pub fn apply(files: &mut Files, tar: &Data, reporter: &dyn Reporter) -> Result<()> {
    let is_whiteout = |path: &Path| path.file_name().is_some_and(|name| name.as_bytes().starts_with(WHITEOUT_PREFIX));
    let (whiteouts, members): (Vec<_>, Vec<_>) = members(tar)?.into_iter().partition(|(path, _)| is_whiteout(path));
    // Whiteouts go first: they hide only the files of lower layers, whatever their position in this tar.
    for (path, _) in whiteouts {
        let folder = path.parent().unwrap_or(&path);
        let name = path.file_name().unwrap_or_default().as_bytes();
        match &name[WHITEOUT_PREFIX.len()..] {
            _ if name == OPAQUE_WHITEOUT => files.remove_contents(&files.resolve_parent(folder)),
            b"" | b"." | b".." => {}
            hidden => files.remove(folder.join(OsStr::from_bytes(hidden))),
        }
    }
    for (path, member) in members {
        match member {
            Member::Node(node) => files.put(path, node)?,
            Member::HardLink(target) => {
                let broken = || {
                    Error::new(
                        ErrorKind::BadBase,
                        format!("{} is a hard link to {}, which isn't there", path.display(), target.display()),
                    )
                };
                let node = files.get_no_follow(&target).filter(|node| !node.is_folder()).cloned().ok_or_else(broken)?;
                files.put(path, node)?;
            }
            Member::Special => {
                reporter.detail(format_args!("Leaving out {}, which is a device or pipe", path.display()));
                files.remove(path);
            }
        }
    }
    Ok(())
}
