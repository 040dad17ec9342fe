//! The contents of a file in an image, and reading them. They aren't copied until the image is written.

use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::elf::Patch;

/// Bytes that are decompressed as they are read.
pub trait ReadAt: std::fmt::Debug + Send + Sync {
    /// Reads at least one byte. The caller doesn't read past the end.
    fn read_at(&self, buffer: &mut [u8], position: u64) -> io::Result<usize>;
}

/// A file's contents: in memory, or a range of a file on disk or of compressed data.
#[derive(Clone, Debug)]
pub enum Data {
    Bytes(Vec<u8>),
    Slice {
        path: PathBuf,
        offset: u64,
        length: u64,
    },
    /// Other data with some bytes replaced or added, so that a large file can be edited without a copy.
    Patched {
        original: Box<Data>,
        patches: Vec<Patch>,
    },
    Packed {
        source: Arc<dyn ReadAt>,
        offset: u64,
        length: u64,
    },
}

impl Data {
    pub fn of_file(path: &Path) -> io::Result<Self> {
        Ok(Self::Slice { path: path.to_owned(), offset: 0, length: fs_err::File::open(path)?.metadata()?.len() })
    }

    #[cfg_attr(feature = "fuzz", expect(clippy::len_without_is_empty, reason = "only the fuzzer makes it public"))]
    pub fn len(&self) -> u64 {
        match self {
            Self::Bytes(bytes) => bytes.len() as u64,
            Self::Slice { length, .. } | Self::Packed { length, .. } => *length,
            Self::Patched { original, patches } => {
                patches.iter().map(|Patch(offset, bytes)| offset + bytes.len() as u64).fold(original.len(), u64::max)
            }
        }
    }

    /// A later patch overrides an earlier one.
    pub fn patched(self, more: Vec<Patch>) -> Self {
        match self {
            Self::Patched { original, patches } => Self::Patched { original, patches: [patches, more].concat() },
            original => Self::Patched { original: Box::new(original), patches: more },
        }
    }

    fn unpatched(&self) -> &Self {
        if let Self::Patched { original, .. } = self { original } else { self }
    }

    pub fn open(&self) -> io::Result<Reader<'_>> {
        let file = if let Self::Slice { path, .. } = self.unpatched() { Some(fs_err::File::open(path)?) } else { None };
        Ok(Reader { data: self, file, position: 0 })
    }

    /// Up to `limit` bytes from the start.
    pub fn head(&self, limit: u64) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.open()?.take(limit).read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    /// Adds `length` bytes from `offset` to the end of `buffer`.
    pub fn append_to(&self, buffer: &mut Vec<u8>, offset: u64, length: usize) -> io::Result<()> {
        let start = buffer.len();
        let mut reader = self.open()?;
        reader.position = offset;
        buffer.resize(start + length, 0);
        reader.read_exact(&mut buffer[start..])
    }
}

pub struct Reader<'a> {
    data: &'a Data,
    file: Option<fs_err::File>,
    position: u64,
}

impl Read for Reader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut length = self.read_unpatched(buffer)?;
        if let Data::Patched { patches, .. } = self.data {
            if length == 0 {
                // Past the original's end, there are zeros wherever no patch is.
                length = self.data.len().saturating_sub(self.position).min(buffer.len() as u64) as usize;
                buffer[..length].fill(0);
            }
            for Patch(offset, bytes) in patches {
                let start = self.position.max(*offset);
                let end = (self.position + length as u64).min(offset + bytes.len() as u64);
                let part = |base: u64| (start - base) as usize..(end - base) as usize;
                if start < end {
                    buffer[part(self.position)].copy_from_slice(&bytes[part(*offset)]);
                }
            }
        }
        self.position += length as u64;
        Ok(length)
    }
}

impl Reader<'_> {
    /// The open file, if the data is in one.
    pub fn file(&self) -> Option<&std::fs::File> {
        self.file.as_ref().map(fs_err::File::file)
    }

    fn read_unpatched(&self, buffer: &mut [u8]) -> io::Result<usize> {
        let data = self.data.unpatched();
        let wanted = data.len().saturating_sub(self.position).min(buffer.len() as u64) as usize;
        Ok(match (data, &self.file) {
            _ if wanted == 0 => 0,
            (Data::Slice { offset, path, .. }, Some(file)) => {
                match file.file().read_at(&mut buffer[..wanted], offset + self.position) {
                    Ok(0) => {
                        return Err(io::Error::other(format!(
                            "{} ends early, or changed while it was read",
                            path.display()
                        )));
                    }
                    read => read.map_err(|error| {
                        io::Error::new(error.kind(), format!("can't read {}: {error}", path.display()))
                    })?,
                }
            }
            (Data::Packed { source, offset, .. }, _) => {
                source.read_at(&mut buffer[..wanted], offset + self.position)?
            }
            (Data::Bytes(bytes), _) => (&bytes[self.position as usize..]).read(buffer)?,
            _ => 0,
        })
    }
}

impl Seek for Reader<'_> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(position) => Some(position),
            SeekFrom::Current(distance) => self.position.checked_add_signed(distance),
            SeekFrom::End(distance) => self.data.len().checked_add_signed(distance),
        };
        self.position = position.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.position)
    }
}
