//! `.cudapinignore` files, which keep paths out of a copied folder. They have the syntax of `.gitignore`.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::path::{Path, PathBuf};

use ignore::gitignore::{Gitignore, GitignoreBuilder};

use crate::error::{Error, Result};
use crate::util::text;

pub const IGNORE_FILE: &str = ".cudapinignore";
const MAX_BYTES: u64 = 1 << 20;

pub struct IgnoreFiles<'a> {
    /// The outermost folder whose file applies.
    top: &'a Path,
    by_folder: HashMap<PathBuf, Gitignore>,
}

impl<'a> IgnoreFiles<'a> {
    pub fn below(top: &'a Path) -> Self {
        Self { top, by_folder: HashMap::new() }
    }

    /// The nearest file that has a pattern for the path decides.
    pub fn ignores(&mut self, path: &Path, is_folder: bool) -> Result<bool> {
        for folder in path.ancestors().skip(1).take_while(|folder| folder.starts_with(self.top)) {
            let patterns = match self.by_folder.entry(folder.to_owned()) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(new) => new.insert(read(folder)?),
            };
            let found = patterns.matched(path, is_folder);
            if !found.is_none() {
                return Ok(found.is_ignore());
            }
        }
        Ok(false)
    }
}

fn read(folder: &Path) -> Result<Gitignore> {
    let file = folder.join(IGNORE_FILE);
    if file.symlink_metadata().is_err() {
        return Ok(Gitignore::empty());
    }
    let invalid = |place: String, error: ignore::Error| {
        Error::invalid_input(format!("{place}: {error}")).hint("Write each pattern as in a .gitignore.")
    };
    let mut builder = GitignoreBuilder::new(folder);
    for (line, number) in text::read(&file, MAX_BYTES)?.lines().zip(1..) {
        // A .dockerignore allows `./data`, which git's rules would never match.
        let line = line.strip_prefix('.').filter(|rest| rest.starts_with('/')).unwrap_or(line);
        builder.add_line(None, line).map_err(|error| invalid(format!("{}:{number}", file.display()), error))?;
    }
    builder.build().map_err(|error| invalid(file.display().to_string(), error))
}
