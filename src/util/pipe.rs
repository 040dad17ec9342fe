//! Bytes passed between threads in reused buffers, with a bound on how many are in flight.

use std::io::{self, BufRead, Read};
use std::ops::Deref;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::sync::{Mutex, PoisonError};

const CHUNK_BYTES: usize = 128 * 1024;
const MAX_CHUNKS_IN_FLIGHT: usize = 8;

/// Buffers for reuse. Fresh memory costs a page fault every 4 KiB, which at a gigabyte a second is most of a core.
static BUFFER_POOL: Mutex<Vec<Vec<u8>>> = Mutex::new(Vec::new());

pub struct Chunk {
    buffer: Vec<u8>,
    length: usize,
}

impl Chunk {
    /// Reads until the chunk is full or `reader` ends or fails. Bytes read before a failure are kept.
    pub fn fill(reader: &mut impl Read) -> (Self, io::Result<()>) {
        let reused = BUFFER_POOL.lock().unwrap_or_else(PoisonError::into_inner).pop();
        let mut chunk = Self { buffer: reused.unwrap_or_else(|| vec![0; CHUNK_BYTES]), length: 0 };
        while chunk.length < CHUNK_BYTES {
            match reader.read(&mut chunk.buffer[chunk.length..]) {
                Ok(0) => break,
                Ok(length) => chunk.length += length,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return (chunk, Err(error)),
            }
        }
        (chunk, Ok(()))
    }

    /// The next chunk of `reader`, or `None` at its end.
    pub fn read(reader: &mut impl Read) -> io::Result<Option<Self>> {
        let (chunk, outcome) = Self::fill(reader);
        outcome.map(|()| Some(chunk).filter(|chunk| !chunk.is_empty()))
    }
}

impl Deref for Chunk {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.buffer[..self.length]
    }
}

impl Drop for Chunk {
    fn drop(&mut self) {
        BUFFER_POOL.lock().unwrap_or_else(PoisonError::into_inner).push(std::mem::take(&mut self.buffer));
    }
}

pub fn pipe() -> (SyncSender<Chunk>, Reader) {
    let (sender, chunks) = sync_channel(MAX_CHUNKS_IN_FLIGHT);
    (sender, Reader { chunks, current: None, position: 0 })
}

/// Reaches EOF when the sender is dropped, even after an error. Check the sending thread's result to tell the two
/// apart.
pub struct Reader {
    chunks: Receiver<Chunk>,
    current: Option<Chunk>,
    position: usize,
}

impl Reader {
    pub fn drain(self) {
        self.chunks.into_iter().for_each(drop);
    }
}

impl BufRead for Reader {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        if self.current.as_ref().is_none_or(|chunk| self.position == chunk.len()) {
            self.current = self.chunks.iter().find(|chunk| !chunk.is_empty());
            self.position = 0;
        }
        Ok(self.current.as_ref().map_or(&[], |chunk| &chunk[self.position..]))
    }

    fn consume(&mut self, amount: usize) {
        self.position += amount;
    }
}

impl Read for Reader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.fill_buf()?.read(buffer)?;
        self.consume(length);
        Ok(length)
    }
}

/// Skips exactly `count` bytes, without copying them.
pub fn skip(reader: &mut impl BufRead, count: u64) -> io::Result<()> {
    let mut rest = reader.take(count);
    while let length @ 1.. = rest.fill_buf()?.len() {
        rest.consume(length);
    }
    if rest.limit() == 0 { Ok(()) } else { Err(io::Error::new(io::ErrorKind::UnexpectedEof, "it ends early")) }
}
