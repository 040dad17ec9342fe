//! Reading the parts of an ELF file with a limit on memory, since a damaged header can claim a table of any size.

use std::cell::Cell;
use std::io::{Read, Seek};
use std::ops::Range;

use object::{ReadCache, ReadRef};

/// The symbols of the largest libraries take about 100 MiB.
const MAX_BYTES: u64 = 256 << 20;
/// Roughly what the cache spends to remember one read.
const BYTES_PER_READ: u64 = 64;

/// Reads fail once the limit is reached.
pub struct LimitedCache<R: Read + Seek> {
    cache: ReadCache<R>,
    bytes_left: Cell<u64>,
}

impl<R: Read + Seek> LimitedCache<R> {
    pub fn new(file: R) -> Self {
        Self { cache: ReadCache::new(file), bytes_left: Cell::new(MAX_BYTES) }
    }

    fn spend(&self, bytes: u64) -> Result<(), ()> {
        self.bytes_left.set(self.bytes_left.get().checked_sub(bytes.saturating_add(BYTES_PER_READ)).ok_or(())?);
        Ok(())
    }
}

impl<'a, R: Read + Seek> ReadRef<'a> for &'a LimitedCache<R> {
    fn len(self) -> Result<u64, ()> {
        (&self.cache).len()
    }

    fn read_bytes_at(self, offset: u64, size: u64) -> Result<&'a [u8], ()> {
        self.spend(size)?;
        (&self.cache).read_bytes_at(offset, size)
    }

    fn read_bytes_at_until(self, range: Range<u64>, delimiter: u8) -> Result<&'a [u8], ()> {
        self.spend(0)?;
        let bytes = (&self.cache).read_bytes_at_until(range, delimiter)?;
        self.spend(bytes.len() as u64).map(|()| bytes)
    }
}
