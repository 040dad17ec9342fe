//! Random access to gzip data. One pass checks it, and saves the decoder's state at intervals. A later read starts from
//! the nearest saved state. This uses `miniz_oxide`, because flate2's decoder can't be cloned.

use std::fmt;
use std::io;

use miniz_oxide::inflate::stream::{InflateState, inflate};
use miniz_oxide::{DataFormat, MZError, MZFlush, MZStatus};

use super::recent::Recent;
use super::{copy_from_block, damaged};
use crate::image::data::{Data, ReadAt};

const BLOCK_BYTES: u64 = 256 << 10;
const CACHED_BLOCKS: usize = 8;
/// A saved state takes 43 KiB. When there are too many, every second one is dropped.
const MAX_CHECKPOINTS: usize = 1024;
const FIRST_STRIDE_BLOCKS: u64 = 16;
const INPUT_BYTES: u64 = 64 << 10;
const TRAILER_BYTES: usize = 8;

pub struct Gzip {
    compressed: Data,
    /// The decoder at the start of every `stride`th block.
    checkpoints: Vec<Decoder>,
    stride: u64,
    /// Each with the decoder at its end.
    blocks: Recent<(Vec<u8>, Decoder)>,
}

#[derive(Clone, Default)]
struct Decoder {
    /// In the compressed data.
    position: u64,
    /// `None` between members, of which a file may have many.
    member: Option<Box<InflateState>>,
    /// Of the member so far. It's kept only in the first pass.
    crc: Option<u32>,
}

impl Gzip {
    /// Returns it with its decompressed length, or `None` if that is over `limit`.
    pub fn index(compressed: Data, limit: u64) -> io::Result<Option<(Self, u64)>> {
        let mut gzip = Self {
            compressed,
            checkpoints: Vec::new(),
            stride: FIRST_STRIDE_BLOCKS,
            blocks: Recent::new(CACHED_BLOCKS),
        };
        let mut decoder = Decoder { crc: Some(0), ..Decoder::default() };
        let mut length = 0;
        while length <= limit {
            if length % (gzip.stride * BLOCK_BYTES) == 0 {
                if gzip.checkpoints.len() == MAX_CHECKPOINTS {
                    gzip.checkpoints = gzip.checkpoints.into_iter().step_by(2).collect();
                    gzip.stride *= 2;
                }
                gzip.checkpoints.push(Decoder { crc: None, ..decoder.clone() });
            }
            let block_length = decoder.next_block(&gzip.compressed)?.len() as u64;
            length += block_length;
            if block_length < BLOCK_BYTES {
                return Ok(Some((gzip, length)));
            }
        }
        Ok(None)
    }

    fn decode(&self, index: u64) -> io::Result<(Vec<u8>, Decoder)> {
        let checkpoint = (index / self.stride).min(self.checkpoints.len() as u64 - 1);
        let (start, mut decoder) = match self.blocks.last_before(index) {
            Some((cached, block)) if cached >= checkpoint * self.stride => (cached + 1, block.1.clone()),
            _ => (checkpoint * self.stride, self.checkpoints[checkpoint as usize].clone()),
        };
        for _ in start..index {
            decoder.next_block(&self.compressed)?;
        }
        Ok((decoder.next_block(&self.compressed)?, decoder))
    }
}

impl Decoder {
    /// It's short only at the end of the data.
    fn next_block(&mut self, compressed: &Data) -> io::Result<Vec<u8>> {
        let mut block = vec![0; BLOCK_BYTES as usize];
        let mut filled = 0;
        while filled < block.len() {
            let mut input = Vec::new();
            let available = compressed.len().saturating_sub(self.position).min(INPUT_BYTES);
            compressed.append_to(&mut input, self.position, available as usize)?;
            let Some(member) = &mut self.member else {
                // Some writers pad the file with zeros.
                if self.position > 0 && input.iter().all(|byte| *byte == 0) {
                    break;
                }
                self.position += header_length(&input)?;
                self.member = Some(InflateState::new_boxed(DataFormat::Raw));
                continue;
            };
            let step = inflate(member, &input, &mut block[filled..], MZFlush::None);
            self.crc = self.crc.map(|crc| zlib_rs::crc32::crc32(crc, &block[filled..][..step.bytes_written]));
            self.position += step.bytes_consumed as u64;
            filled += step.bytes_written;
            match step.status {
                Ok(MZStatus::StreamEnd) => self.end_member(compressed)?,
                Ok(_) | Err(MZError::Buf) if step.bytes_consumed + step.bytes_written > 0 => {}
                Ok(_) | Err(MZError::Buf) => return Err(damaged("its gzip data ends early")),
                Err(_) => return Err(damaged("its gzip data is damaged")),
            }
        }
        block.truncate(filled);
        Ok(block)
    }

    fn end_member(&mut self, compressed: &Data) -> io::Result<()> {
        let mut trailer = Vec::new();
        compressed
            .append_to(&mut trailer, self.position, TRAILER_BYTES)
            .map_err(|_| damaged("its gzip data ends early"))?;
        if self.crc.is_some_and(|crc| !trailer.starts_with(&crc.to_le_bytes())) {
            return Err(damaged("its gzip data has the wrong checksum"));
        }
        *self = Self { position: self.position + TRAILER_BYTES as u64, member: None, crc: self.crc.and(Some(0)) };
        Ok(())
    }
}

fn header_length(start: &[u8]) -> io::Result<u64> {
    let decoder = flate2::bufread::GzDecoder::new(start);
    decoder.header().ok_or_else(|| damaged("its gzip header is damaged"))?;
    Ok((start.len() - decoder.get_ref().len()) as u64)
}

impl ReadAt for Gzip {
    fn read_at(&self, buffer: &mut [u8], position: u64) -> io::Result<usize> {
        let index = position / BLOCK_BYTES;
        copy_from_block(&self.blocks.get_or_make(index, || self.decode(index))?.0, position % BLOCK_BYTES, buffer)
    }
}

impl fmt::Debug for Gzip {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Gzip").field(&self.compressed).finish()
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    fn compress(bytes: &[u8]) -> Vec<u8> {
        let mut encoder = flate2::GzBuilder::new().filename("layer").write(Vec::new(), flate2::Compression::fast());
        encoder.write_all(bytes).unwrap();
        encoder.finish().unwrap()
    }

    #[test]
    fn any_range_of_several_members_reads_back() {
        let plain: Vec<u8> = (0..2_500_000u32).flat_map(|number| (number / 3).to_le_bytes()).collect();
        let compressed = plain.chunks(3_000_001).flat_map(compress).collect();
        let (gzip, length) = Gzip::index(Data::Bytes(compressed), u64::MAX).unwrap().unwrap();
        assert_eq!(length, plain.len() as u64);
        let data = Data::Packed { source: std::sync::Arc::new(gzip), offset: 0, length };
        for start in [9_400_000, 5, 2_999_990, 4 << 20, 3_500_000, 8_388_000] {
            let mut read = Vec::new();
            data.append_to(&mut read, start as u64, 600_000).unwrap();
            assert!(read == plain[start..][..600_000], "at {start}");
        }
    }

    #[test]
    fn damage_and_bombs_are_refused() {
        let whole = compress(&vec![7; 1 << 20]);
        let index = |bytes: &[u8], limit| Gzip::index(Data::Bytes(bytes.to_vec()), limit).map_err(|it| it.to_string());
        assert!(index(&whole, 1 << 19).unwrap().is_none());
        for length in [5, whole.len() / 2, whole.len() - 3] {
            assert!(index(&whole[..length], u64::MAX).is_err(), "{length}");
        }
        let mut flipped = whole.clone();
        flipped[whole.len() - 6] ^= 1;
        assert!(index(&flipped, u64::MAX).unwrap_err().contains("checksum"));
    }
}
