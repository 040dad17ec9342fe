//! The three archive formats. The calling thread only decompresses; a second one hashes and writes.

use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use zip::CompressionMethod;
use zip::read::ZipFile;
use zip::result::ZipError;

use super::collect::{Collector, Trouble, damaged};
use super::contents::Contents;
use crate::model::{Package, Source};
use crate::util::pipe::{self, Piece};
use crate::util::text;

/// Real packages grow less than tenfold.
const MAX_GROWTH: u64 = 30;
const FREE_BYTES: u64 = 64 << 20;
const MAX_XZ_MEMORY: u64 = 1 << 30;

pub struct Unpacker<'a> {
    source: Source,
    collector: Collector<'a>,
    limit: u64,
    unpacked: u64,
}

impl<'a> Unpacker<'a> {
    pub fn new(package: &'a Package, root: &'a Path) -> Self {
        let limit = package.size.saturating_mul(MAX_GROWTH).saturating_add(FREE_BYTES);
        Self { source: package.source, collector: Collector::new(package, root), limit, unpacked: 0 }
    }

    /// Unpacks an archive as it arrives.
    pub fn stream(mut self, input: &mut pipe::Reader) -> Result<Contents, Trouble> {
        if self.source == Source::Nvidia {
            let stream = liblzma::stream::Stream::new_stream_decoder(MAX_XZ_MEMORY, liblzma::stream::CONCATENATED)
                .map_err(damaged)?;
            self.pump(liblzma::bufread::XzDecoder::new_stream(input, stream), |collector, tar| collector.add_tar(tar))?;
            return self.collector.finish();
        }
        loop {
            let header = match zip::read::read_zipfile_from_stream(input) {
                Ok(Some(entry)) => {
                    let header = Header::of(&entry);
                    // The zip crate would copy the body through a buffer of its own and checksum it, which the archive's
                    // hash makes needless. Forgetting the entry leaves `input` at the start of the body.
                    std::mem::forget(entry);
                    header
                }
                Ok(None) => return self.collector.finish(),
                Err(ZipError::UnsupportedArchive(_)) => return Err(Trouble::NotStreamable),
                Err(error) => return Err(damaged(error)),
            };
            let mut body = input.take(header.length);
            self.zip_entry(&header, &mut body)?;
            let rest = body.limit();
            pipe::skip(&mut body, rest).map_err(damaged)?;
        }
    }

    /// Unpacks a zip by its directory, once all of it is on disk.
    pub fn whole_zip(mut self, path: &Path) -> Result<Contents, Trouble> {
        let file = fs_err::File::open(path).map_err(Trouble::Disk)?;
        let mut archive = zip::ZipArchive::new(BufReader::new(file)).map_err(damaged)?;
        for index in 0..archive.len() {
            let entry = archive.by_index_raw(index).map_err(damaged)?;
            self.zip_entry(&Header::of(&entry), BufReader::new(entry))?;
        }
        self.collector.finish()
    }

    fn zip_entry(&mut self, header: &Header, body: impl BufRead) -> Result<(), Trouble> {
        let kept = self
            .collector
            .admit(&header.name)?
            .filter(|_| self.source == Source::Wheels && !header.name.ends_with(b"/"));
        let is_tar = self.source == Source::CondaForge && header.name.ends_with(b".tar.zst");
        let mut contents: Box<dyn BufRead> = match header.method {
            _ if kept.is_none() && !is_tar => return Ok(()),
            CompressionMethod::Stored => Box::new(body),
            // With no buffer to speak of, a large read goes straight through.
            CompressionMethod::Deflated => {
                Box::new(BufReader::with_capacity(64, flate2::bufread::DeflateDecoder::new(body)))
            }
            method => return Err(damaged(format!("it uses the compression method {method}"))),
        };
        match kept {
            Some(path) => self.pump(&mut contents, |collector, file| collector.add_file(path, file)),
            None => self
                .pump(zstd::Decoder::with_buffer(contents).map_err(damaged)?, |collector, tar| collector.add_tar(tar)),
        }
    }

    fn pump(
        &mut self,
        mut decoder: impl Read,
        collect: impl FnOnce(&mut Collector<'a>, &mut pipe::Reader) -> Result<(), Trouble> + Send,
    ) -> Result<(), Trouble> {
        let (sender, mut reader) = pipe::pipe();
        let collector = &mut self.collector;
        std::thread::scope(|scope| {
            let writer = scope.spawn(move || collect(collector, &mut reader).map(|()| reader.drain()));
            let decoded = (|| {
                while let Some(piece) = Piece::read(&mut decoder).map_err(damaged)? {
                    self.unpacked += piece.len() as u64;
                    if self.unpacked > self.limit {
                        return Err(damaged(format!(
                            "it unpacks to more than the limit of {} for its size",
                            text::size(self.limit)
                        )));
                    }
                    if sender.send(piece).is_err() {
                        break;
                    }
                }
                Ok(())
            })();
            drop(sender);
            decoded.and(pipe::join(writer))
        })
    }
}

struct Header {
    name: Vec<u8>,
    method: CompressionMethod,
    /// Of the body as it is in the archive.
    length: u64,
}

impl Header {
    fn of(entry: &ZipFile<'_, impl Read>) -> Self {
        Self { name: entry.name_raw().to_vec(), method: entry.compression(), length: entry.compressed_size() }
    }
}
