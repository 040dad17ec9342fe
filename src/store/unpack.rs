//! The three archive formats. The calling thread only decompresses; a second one hashes and writes.

use std::io::{BufReader, Read};
use std::path::Path;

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
            match zip::read::read_zipfile_from_stream(input) {
                Ok(Some(entry)) => self.zip_entry(entry)?,
                Ok(None) => return self.collector.finish(),
                Err(ZipError::UnsupportedArchive(_)) => return Err(Trouble::NotStreamable),
                Err(error) => return Err(damaged(error)),
            }
        }
    }

    /// Unpacks a zip by its directory, once all of it is on disk.
    pub fn whole_zip(mut self, path: &Path) -> Result<Contents, Trouble> {
        let file = fs_err::File::open(path).map_err(Trouble::Disk)?;
        let mut archive = zip::ZipArchive::new(BufReader::new(file)).map_err(damaged)?;
        for index in 0..archive.len() {
            self.zip_entry(archive.by_index(index).map_err(damaged)?)?;
        }
        self.collector.finish()
    }

    fn zip_entry(&mut self, entry: ZipFile<'_, impl Read>) -> Result<(), Trouble> {
        match (self.collector.admit(entry.name_raw())?, self.source) {
            (_, Source::CondaForge) if entry.name_raw().ends_with(b".tar.zst") => {
                self.pump(zstd::Decoder::new(entry).map_err(damaged)?, |collector, tar| collector.add_tar(tar))
            }
            (Some(path), Source::Wheels) if !entry.is_dir() => {
                self.pump(entry, |collector, file| collector.add_file(path, file))
            }
            _ => Ok(()),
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
