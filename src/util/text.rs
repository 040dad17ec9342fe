//! Reading text files in whatever encoding an editor saved them, and helpers for wording messages.

use std::fmt::Display;
use std::io::Read;
use std::path::Path;

use crate::error::{Error, Result};

/// Reads and [decodes](decode) an input file of at most `limit` bytes. A NUL is refused: it's the sign of UTF-16 that
/// wasn't decoded, in which no name or pattern would match.
pub fn read(path: &Path, limit: u64) -> Result<String> {
    let text = read_allowing_nul(path, limit)?;
    if let Some(index) = text.lines().position(|line| line.contains('\0')) {
        return Err(Error::invalid_input("this line has a NUL character, so the file is damaged or partly UTF-16")
            .at(format_args!("{}:{}", path.display(), index + 1))
            .hint("Save the whole file as UTF-8."));
    }
    Ok(text)
}

/// As [`read`], for a job's log or another tool's file, whose other lines are still of use, and for the lock, whose
/// parser has better advice.
pub fn read_allowing_nul(path: &Path, limit: u64) -> Result<String> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)
        .and_then(|file| file.take(limit + 1).read_to_end(&mut bytes))
        .map_err(|error| Error::invalid_input(format!("can't read {}: {error}", path.display())).caused_by(error))?;
    if bytes.len() as u64 > limit {
        let message = format!("{} is over the limit of {} for this kind of file", path.display(), size(limit));
        return Err(Error::invalid_input(message).hint("Check that it's the file you meant."));
    }
    Ok(decode(&bytes))
}

/// A byte-order mark picks the encoding; UTF-8 is the default. Every kind of line end becomes `\n`.
pub fn decode(bytes: &[u8]) -> String {
    encoding_rs::UTF_8.decode(bytes).0.replace("\r\n", "\n").replace('\r', "\n")
}

/// The items of a comma-separated list. A comma before a comparison is inside a range, as in `cudnn>=9,<9.5`.
pub fn split_list(text: &str) -> impl Iterator<Item = &str> {
    let separates = |comma: &usize| !text[comma + 1..].trim_start().starts_with(['<', '>', '=', '!']);
    let ends = text.match_indices(',').map(|(comma, _)| comma).filter(separates).chain([text.len()]);
    let items = ends.scan(0, |start, end| Some(text[std::mem::replace(start, end + 1)..end].trim()));
    items.filter(|item| !item.is_empty())
}

/// The candidate that `word` is most likely a typo for.
pub fn nearest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = word.to_lowercase();
    let max_distance = (word.chars().count() / 3).max(1);
    candidates
        .into_iter()
        .map(|candidate| {
            let lower = candidate.to_lowercase();
            let is_prefix = word.len() >= 3 && (lower.starts_with(&word) || word.starts_with(&lower));
            let distance = strsim::damerau_levenshtein(&word, &lower);
            let score = if is_prefix { distance.min(max_distance) } else { distance };
            (score, -strsim::jaro_winkler(&word, &lower), candidate)
        })
        .filter(|(score, ..)| *score <= max_distance)
        .min_by(|a, b| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1)))
        .map(|(.., candidate)| candidate)
}

/// A clause to append to an error message. Empty if there is no guess.
pub fn did_you_mean(guess: Option<impl Display>) -> String {
    guess.map(|guess| format!("; did you mean `{guess}`?")).unwrap_or_default()
}

/// Finds `word` among `choices` in any letter case, or says what it might have meant.
pub fn choose(kind: &str, word: &str, choices: &[&str]) -> Result<usize, String> {
    let word = word.trim();
    choices.iter().position(|choice| choice.eq_ignore_ascii_case(word)).ok_or_else(|| {
        format!(
            "unknown {kind} `{word}`{} (one of: {})",
            did_you_mean(nearest(word, choices.iter().copied())),
            choices.join(", ")
        )
    })
}

pub fn size(bytes: u64) -> String {
    let value = bytes as f64;
    match bytes {
        0..1024 => format!("{bytes} B"),
        1024..1_048_576 => format!("{:.0} KiB", value / 1024.0),
        1_048_576..1_073_741_824 => format!("{:.0} MiB", value / 1_048_576.0),
        _ => format!("{:.1} GiB", value / 1_073_741_824.0),
    }
}

/// Quoted only if it needs to be, for a command that the user may paste.
pub fn shell_word(text: &str) -> String {
    shlex::try_quote(text).map_or_else(|_| text.to_owned(), Into::into)
}

/// A `*` in the pattern matches any text. It may have only one.
pub fn matches(pattern: &str, text: &str) -> bool {
    match pattern.split_once('*') {
        Some((start, end)) => text.strip_prefix(start).is_some_and(|rest| rest.ends_with(end)),
        None => pattern == text,
    }
}

pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// An `Address` never prints its login. This catches a URL that was given where a path belongs.
pub fn hide_logins(text: String) -> String {
    if !text.contains('@') {
        return text;
    }
    regex::Regex::new(r"(https?:/+)[^/\s]+@").expect("a valid pattern").replace_all(&text, "$1***@").into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn utf_16_is_refused_unless_it_can_be_decoded() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let read_bytes = |bytes: &[u8]| {
            std::fs::write(&file, bytes).unwrap();
            read(file.path(), 100).map_err(|error| error.message)
        };
        assert_eq!(read_bytes(b"\xff\xfea\0\r\0\n\0").unwrap(), "a\n");
        assert!(read_bytes(b"a\0\n\0").unwrap_err().contains(":1: this line has a NUL"));
        assert!(read_bytes(b"a\nb\0").unwrap_err().contains(":2: this line has a NUL"));
        assert_eq!(read_allowing_nul(file.path(), 100).unwrap(), "a\nb\0");
    }

    #[test]
    fn suggests_only_near_words() {
        let words = ["cudart", "cublas", "nvrtc", "conda-forge"];
        assert_eq!(nearest("cubals", words), Some("cublas"));
        assert_eq!(nearest("conda", words), Some("conda-forge"));
        assert_eq!(nearest("tensorrt", words), None);
    }
}
