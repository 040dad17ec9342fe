//! Replacing a folder's old path with its path in the image, in text and in the strings of binary files.

use std::io::{self, BufReader};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use aho_corasick::AhoCorasick;

use crate::elf::Patch;
use crate::image::data::Data;

/// Text is edited in memory, so a larger file is treated as binary.
pub const MAX_TEXT_BYTES: u64 = 16 << 20;
/// How far before a match to look for the start of a longer path.
const CONTEXT_BYTES: u64 = 256;
/// Compiler flags that a library records can be a few KiB long.
const MAX_STRING_BYTES: u64 = 256 << 10;

/// Old paths, each with its new one.
#[derive(Clone, Default)]
pub struct Moves(Vec<(PathBuf, PathBuf)>);

pub enum Relocated {
    Unchanged,
    Changed(Data),
    /// A string in a binary file has no room for the new path.
    NoRoom,
}

fn is_name_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || b"._-+".contains(&byte) || !byte.is_ascii()
}

/// Whether a path that follows `before` is only the end of a longer one, as `/env` is in `/usr/bin/env`. A flag such as
/// `-L` may come before a path.
fn continues_a_path(before: &[u8]) -> bool {
    let name_length = before.iter().rev().take_while(|byte| is_name_byte(**byte)).count();
    name_length > 0 && before[..before.len() - name_length].ends_with(b"/")
}

impl Moves {
    pub fn add(&mut self, old: &Path, new: &Path) {
        if old.parent().is_some() && self.0.iter().all(|(known, _)| known != old) {
            self.0.push((old.components().collect(), new.to_owned()));
            // The longest must match first, since a venv is often inside its project.
            self.0.sort_by_key(|(old, _)| std::cmp::Reverse(old.as_os_str().len()));
        }
    }

    pub fn in_text(&self, text: &[u8]) -> Vec<u8> {
        self.replace_from(text, 0)
    }

    /// The bytes before `start` are only context, and aren't returned.
    fn replace_from(&self, text: &[u8], start: usize) -> Vec<u8> {
        let mut result = Vec::with_capacity(text.len());
        let mut at = start;
        while let Some(byte) = text.get(at) {
            let matches = |(old, _): &&(PathBuf, PathBuf)| {
                let rest = text[at..].strip_prefix(old.as_os_str().as_bytes());
                rest.is_some_and(|rest| !rest.first().is_some_and(|next| is_name_byte(*next)))
                    && !continues_a_path(&text[..at])
            };
            match if *byte == b'/' { self.0.iter().find(matches) } else { None } {
                Some((old, new)) => {
                    result.extend_from_slice(new.as_os_str().as_bytes());
                    at += old.as_os_str().len();
                }
                None => {
                    result.push(*byte);
                    at += 1;
                }
            }
        }
        result
    }

    /// A binary file keeps its length, and is never held in memory.
    pub fn in_file(&self, data: &Data) -> io::Result<Relocated> {
        if data.len() <= MAX_TEXT_BYTES && !data.head(4096)?.contains(&0) {
            let text = data.head(MAX_TEXT_BYTES)?;
            if !text.contains(&0) {
                let moved = self.in_text(&text);
                return Ok(if moved == text { Relocated::Unchanged } else { Relocated::Changed(Data::Bytes(moved)) });
            }
        }
        let search = AhoCorasick::new(self.0.iter().map(|(old, _)| old.as_os_str().as_bytes()));
        let search = search.map_err(io::Error::other)?;
        let mut patches = Vec::new();
        let mut done = 0;
        for found in search.stream_find_iter(BufReader::with_capacity(1 << 20, data.open()?)) {
            let offset = found?.start() as u64;
            if offset < done {
                continue;
            }
            let window_start = offset.saturating_sub(CONTEXT_BYTES).max(done);
            let mut window = Vec::new();
            data.append_to(&mut window, window_start, (data.len() - window_start).min(MAX_STRING_BYTES) as usize)?;
            // The search may have found a short path inside a longer one, so this takes the whole string.
            let (before, after) = window.split_at((offset - window_start) as usize);
            let start = before.iter().rposition(|byte| *byte == 0).map_or(0, |nul| nul + 1);
            let Some(end) = after.iter().position(|byte| *byte == 0).map(|length| before.len() + length) else {
                return Ok(Relocated::NoRoom);
            };
            done = window_start + end as u64;
            let mut moved = self.replace_from(&window[..end], start);
            // conda pads the string with NULs to the length of its long placeholder, and a longer path can use those.
            let padding = window[end..].iter().take_while(|byte| **byte == 0).count() - 1;
            if moved.len() > end - start + padding {
                return Ok(Relocated::NoRoom);
            }
            if moved != window[start..end] {
                moved.resize(moved.len().max(end - start), 0);
                patches.push(Patch(window_start + start as u64, moved));
            }
        }
        Ok(if patches.is_empty() { Relocated::Unchanged } else { Relocated::Changed(data.clone().patched(patches)) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn moves(old: &str) -> Moves {
        let mut moves = Moves::default();
        moves.add(Path::new(old), Path::new("/opt/pack/e"));
        moves
    }

    #[test]
    fn only_whole_paths_move() {
        let text = b"#!/usr/bin/env sh\n/env/bin:/env2:/env -L/env/lib file:///env/x '/env'";
        let expected =
            "#!/usr/bin/env sh\n/opt/pack/e/bin:/env2:/opt/pack/e -L/opt/pack/e/lib file:///opt/pack/e/x '/opt/pack/e'";
        assert_eq!(String::from_utf8(moves("/env").in_text(text)).unwrap(), expected);
    }

    #[test]
    fn a_binary_file_keeps_its_length_and_its_other_strings() {
        let relocate = |old: &str, bytes: &[u8]| match moves(old).in_file(&Data::Bytes(bytes.to_vec())).unwrap() {
            Relocated::Changed(data) => Some(data.head(1000).unwrap()),
            Relocated::NoRoom => None,
            Relocated::Unchanged => Some(bytes.to_vec()),
        };
        assert_eq!(
            relocate("/home/me/envs", b"\0x=/home/me/envs/a:/home/me/envs\0next\0").unwrap(),
            b"\0x=/opt/pack/e/a:/opt/pack/e\0\0\0\0\0next\0"
        );
        assert_eq!(relocate("/my/env/e", b"\0/my/env/e/a\0\0\0next\0").unwrap(), b"\0/opt/pack/e/a\0next\0");
        assert_eq!(relocate("/my/env/e", b"\0/my/env/e/a\0\0next\0"), None);
    }
}
