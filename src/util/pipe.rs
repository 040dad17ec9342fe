//! Bytes passed between threads in reused buffers, with a bound on how many are in flight.

use std::io::{self, BufRead, Read};
use std::ops::Deref;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::sync::{Mutex, PoisonError};

const PIECE: usize = 256 * 1024;
const DEPTH: usize = 16;

/// Fresh memory costs a page fault every 4 KiB, which at a gigabyte a second is most of a core.
static SPARE: Mutex<Vec<Vec<u8>>> = Mutex::new(Vec::new());

pub struct Piece {
    buffer: Vec<u8>,
    length: usize,
}

impl Piece {
    /// Reads until the piece is full or `reader` ends or fails. What came before a failure is kept.
    pub fn fill(reader: &mut impl Read) -> (Self, io::Result<()>) {
        let spare = SPARE.lock().unwrap_or_else(PoisonError::into_inner).pop();
        let mut piece = Self { buffer: spare.unwrap_or_else(|| vec![0; PIECE]), length: 0 };
        while piece.length < PIECE {
            match reader.read(&mut piece.buffer[piece.length..]) {
                Ok(0) => break,
                Ok(length) => piece.length += length,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return (piece, Err(error)),
            }
        }
        (piece, Ok(()))
    }

    /// The next piece of `reader`, or nothing at its end.
    pub fn read(reader: &mut impl Read) -> io::Result<Option<Self>> {
        let (piece, outcome) = Self::fill(reader);
        outcome.map(|()| Some(piece).filter(|piece| !piece.is_empty()))
    }
}

impl Deref for Piece {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.buffer[..self.length]
    }
}

impl Drop for Piece {
    fn drop(&mut self) {
        SPARE.lock().unwrap_or_else(PoisonError::into_inner).push(std::mem::take(&mut self.buffer));
    }
}

pub fn pipe() -> (SyncSender<Piece>, Reader) {
    let (sender, pieces) = sync_channel(DEPTH);
    (sender, Reader { pieces, current: None, position: 0 })
}

/// Ends when the sender is dropped, for whatever reason: the sender's own result says whether that was early.
pub struct Reader {
    pieces: Receiver<Piece>,
    current: Option<Piece>,
    position: usize,
}

impl Reader {
    pub fn drain(self) {
        self.pieces.into_iter().for_each(drop);
    }
}

impl BufRead for Reader {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        if self.current.as_ref().is_none_or(|piece| self.position == piece.len()) {
            (self.current, self.position) = (self.pieces.iter().find(|piece| !piece.is_empty()), 0);
        }
        Ok(self.current.as_ref().map_or(&[], |piece| &piece[self.position..]))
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

/// Passes over exactly `count` bytes, without copying them.
pub fn skip(reader: &mut impl BufRead, count: u64) -> io::Result<()> {
    let mut rest = reader.take(count);
    while let length @ 1.. = rest.fill_buf()?.len() {
        rest.consume(length);
    }
    if rest.limit() == 0 { Ok(()) } else { Err(io::Error::new(io::ErrorKind::UnexpectedEof, "it ends early")) }
}

/// The result of a scoped thread. Its panic becomes ours.
pub fn join<T>(thread: std::thread::ScopedJoinHandle<'_, T>) -> T {
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
