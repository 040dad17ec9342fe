//! Phrases that several of an image's warnings share.

use std::fmt::Display;
use std::path::PathBuf;

use itertools::Itertools;

/// The first `limit` items, and how many more there are.
pub fn first_few(items: impl ExactSizeIterator<Item = impl Display>, limit: usize) -> String {
    let more = items.len().saturating_sub(limit);
    let named = items.take(limit).join(", ");
    if more == 0 { named } else { format!("{named} and {more} more") }
}

/// "FILE needs", or "FILE and 2 more need". There is at least one file.
pub fn files_need(files: &[&PathBuf]) -> String {
    let verb = if files.len() == 1 { "needs" } else { "need" };
    format!("{} {verb}", first_few(files.iter().map(|file| file.display()), 1))
}
