//! A small cache that forgets the entry that was used longest ago.

use std::collections::VecDeque;
use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

pub struct Recent<V> {
    entries: Mutex<VecDeque<(u64, Arc<V>)>>,
    capacity: usize,
}

impl<V> Recent<V> {
    pub fn new(capacity: usize) -> Self {
        Self { entries: Mutex::default(), capacity }
    }

    /// `make` may use this cache too.
    pub fn get_or_make(&self, key: u64, make: impl FnOnce() -> io::Result<V>) -> io::Result<Arc<V>> {
        let mut entries = self.lock();
        let known = entries.iter().position(|(other, _)| *other == key).and_then(|index| entries.remove(index));
        drop(entries);
        let value = match known {
            Some((_, value)) => value,
            None => Arc::new(make()?),
        };
        let mut entries = self.lock();
        entries.push_front((key, Arc::clone(&value)));
        entries.truncate(self.capacity);
        Ok(value)
    }

    /// The entry with the highest key below `key`.
    pub fn last_before(&self, key: u64) -> Option<(u64, Arc<V>)> {
        self.lock().iter().filter(|(other, _)| *other < key).max_by_key(|(other, _)| *other).cloned()
    }

    fn lock(&self) -> MutexGuard<'_, VecDeque<(u64, Arc<V>)>> {
        self.entries.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
