//! Changing a list in a YAML file that a person wrote. Everything else stays, byte for byte: comments, line
//! ends, indentation and the encoding.

mod buffer;
mod layout;
#[cfg(test)]
mod tests;

use std::ops::Range;

use itertools::Itertools;
use saphyr_parser::Parser;

use super::yaml;
use buffer::Buffer;
use layout::{Entry, Layout, Scalar, Value};

/// The list is written in a way that can't be edited in place, such as through an alias.
#[derive(Debug)]
pub struct Uneditable;

/// Keys match in any letter case. A list may be in brackets, in lines with dashes, or one comma-separated value.
pub struct Editor {
    buffer: Buffer,
    /// The keys that lead to the mapping whose lists are edited. Empty for the top level.
    scope: Vec<String>,
}

/// A part of the text, and what replaces it.
type Splice = (Range<usize>, String);

impl Editor {
    pub fn new(bytes: &[u8]) -> Self {
        Self { buffer: Buffer::new(bytes), scope: Vec::new() }
    }

    /// Edits the mapping under these keys, which match exactly except for the first.
    pub fn within(self, scope: &[&str]) -> Self {
        Self { scope: scope.iter().map(|key| (*key).to_owned()).collect(), ..self }
    }

    /// Adds the key with these items, unless it has a list already.
    pub fn set_if_absent(&mut self, key: &str, items: &[String]) -> Result<(), Uneditable> {
        let text = self.buffer.ascii();
        let layout = Layout::of(&text, &self.scope, key)?;
        let bracketed = format!("[{}]", items.iter().map(|item| quoted(item, "")).join(", "));
        self.apply(match layout.entry.as_ref().map(|entry| (entry.after_colon, &entry.value)) {
            None => vec![new_entry(&text, &layout, key, &bracketed)],
            Some((after_colon, Value::Null(None))) => vec![insert(after_colon, format!(" {bracketed}"))],
            Some((_, Value::Null(Some(word)))) => vec![(word.clone(), bracketed)],
            Some(_) => Vec::new(),
        });
        Ok(())
    }

    /// Adds a blank line and these lines at the end, with the file's own line ends.
    pub fn append(&mut self, lines: &str) {
        let text = self.buffer.ascii();
        let gap = if text.ends_with(['\n', '\r']) { "\n" } else { "\n\n" };
        self.apply(vec![insert(text.len(), format!("{gap}{lines}").replace('\n', newline(&text)))]);
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        self.buffer.to_bytes()
    }

    pub fn items(&self, key: &str) -> Result<Vec<String>, Uneditable> {
        Ok(match Layout::of(&self.buffer.ascii(), &self.scope, key)?.entry.map(|entry| entry.value) {
            Some(Value::Flow { items, .. } | Value::Block(items)) => items.into_iter().map(|item| item.text).collect(),
            Some(Value::Single(scalar)) => scalar.parts().into_iter().map(str::to_owned).collect(),
            Some(Value::Null(_)) | None => Vec::new(),
        })
    }

    /// Adds the key too, if it's absent.
    pub fn push(&mut self, key: &str, item: &str) -> Result<(), Uneditable> {
        self.set_if_absent(key, &[])?;
        let text = self.buffer.ascii();
        self.apply(match &Layout::of(&text, &self.scope, key)?.entry.ok_or(Uneditable)?.value {
            Value::Null(_) => return Err(Uneditable),
            Value::Single(scalar) => vec![rewrite(scalar, |parts| parts.push(item))],
            Value::Flow { start, items } => push_in_brackets(&text, *start, items, item),
            Value::Block(items) => {
                let last = items.last().ok_or(Uneditable)?;
                let dash = dash_before(&text, last)?;
                let line = format!("{}{}{}", newline(&text), &text[dash], quoted(item, last.quote));
                vec![insert(line_end(&text, last.span.end), line)]
            }
        });
        Ok(())
    }

    /// `index` is a position in `items`.
    pub fn replace(&mut self, key: &str, index: usize, item: &str) -> Result<(), Uneditable> {
        let text = self.buffer.ascii();
        self.apply(match Layout::of(&text, &self.scope, key)?.entry.ok_or(Uneditable)?.value {
            Value::Flow { items, .. } | Value::Block(items) => {
                vec![(items[index].span.clone(), quoted(item, items[index].quote))]
            }
            Value::Single(scalar) => vec![rewrite(&scalar, |parts| parts[index] = item)],
            Value::Null(_) => return Err(Uneditable),
        });
        Ok(())
    }

    /// An item that has its own line and a comment is commented out, so that the comment
    /// doesn't seem to be about the next one.
    pub fn remove(&mut self, key: &str, index: usize) -> Result<(), Uneditable> {
        let text = self.buffer.ascii();
        let Entry { after_colon, value } = Layout::of(&text, &self.scope, key)?.entry.ok_or(Uneditable)?;
        self.apply(match value {
            Value::Single(scalar) => vec![rewrite(&scalar, |parts| _ = parts.remove(index))],
            Value::Flow { items, .. } => remove_in_brackets(&text, &items, index),
            Value::Block(items) => {
                let dash = dash_before(&text, &items[index])?;
                let removal = cut(&text, skip_spaces(&text, dash.start)..items[index].span.end);
                if items.len() == 1 { vec![insert(after_colon, " []".to_owned()), removal] } else { vec![removal] }
            }
            Value::Null(_) => return Err(Uneditable),
        });
        Ok(())
    }

    /// The splices are in the order of the text, and don't overlap.
    fn apply(&mut self, splices: Vec<Splice>) {
        splices.into_iter().rev().for_each(|(range, text)| self.buffer.splice(range, &text));
        // YAML wants a closing bracket indented. The parser excuses that only while the list has an unquoted item.
        let text = self.buffer.ascii();
        let error_at = Parser::new_from_str(&text).find_map(Result::err).map(|error| error.marker().index());
        if let Some(bracket) = error_at.filter(|at| text.get(*at..).is_some_and(|rest| rest.starts_with(']'))) {
            self.buffer.splice(bracket..bracket, "  ");
        }
    }
}

fn insert(at: usize, text: String) -> Splice {
    (at..at, text)
}

/// In the neighbours' quotes. If they have none, it's quoted only if it must be.
fn quoted(item: &str, quote: &str) -> String {
    if quote.is_empty() { yaml::scalar(item) } else { format!("{quote}{item}{quote}") }
}

/// A new key goes under its commented-out example, as `cudapin init` writes them, or else at the end. In a nested
/// mapping it goes first.
fn new_entry(text: &str, layout: &Layout, key: &str, value: &str) -> Splice {
    if let Some(after_colon) = layout.empty_scope {
        return insert(after_colon, format!(" {{{key}: {value}}}"));
    }
    if let Some(brace) = layout.brace {
        let comma = if layout.key_starts.is_empty() { "" } else { ", " };
        return insert(brace + 1, format!("{key}: {value}{comma}"));
    }
    let indent = layout.key_starts.first().map_or("", |start| &text[line_start(text, *start)..*start]);
    if let Some(first) = layout.key_starts.first().filter(|_| layout.is_nested) {
        return insert(*first, format!("{key}: {value}{}{indent}", newline(text)));
    }
    let is_between_entries = |at: &usize| {
        let next = skip_comments(text, *at);
        !layout.key_starts.is_empty() && (next == layout.end || layout.key_starts.contains(&next))
    };
    let example = format!("# {key}:");
    // A line that is indented further than the keys may be text in a multi-line value, not a comment.
    let is_comment = |at: &usize| starts_line(text, *at) && at - line_start(text, *at) <= indent.len();
    let mut examples = text[..layout.end].match_indices(&example).map(|(at, _)| at).filter(is_comment);
    let (line, newline) = (format!("{indent}{key}: {value}"), newline(text));
    match examples.find(is_between_entries) {
        Some(at) => insert(line_end(text, at), format!("{newline}{line}")),
        None if line_start(text, layout.end) == layout.end => insert(layout.end, format!("{line}{newline}")),
        None => insert(layout.end, format!("{newline}{line}")),
    }
}

/// A comma-separated value stays one, and a lone item becomes a list once it has company.
fn rewrite<'a>(scalar: &'a Scalar, change: impl FnOnce(&mut Vec<&'a str>)) -> Splice {
    let mut parts = scalar.parts();
    change(&mut parts);
    let text = if let [only] = parts[..] {
        quoted(only, scalar.quote)
    } else if !parts.is_empty() && scalar.parts().len() > 1 {
        let separator = if scalar.text.contains(", ") { ", " } else { "," };
        format!("{0}{1}{0}", scalar.quote, parts.join(separator))
    } else {
        format!("[{}]", parts.iter().map(|part| quoted(part, scalar.quote)).join(", "))
    };
    (scalar.span.clone(), text)
}

/// `bracket` is where the list opens.
fn push_in_brackets(text: &str, bracket: usize, items: &[Scalar], item: &str) -> Vec<Splice> {
    let Some(last) = items.last() else { return vec![insert(bracket + 1, quoted(item, ""))] };
    let (item, end) = (quoted(item, last.quote), last.span.end);
    if !starts_line(text, last.span.start) {
        let is_tight = items.iter().tuple_windows().any(|(a, b)| &text[a.span.end..b.span.start] == ",");
        return vec![insert(end, format!(",{}{item}", if is_tight { "" } else { " " }))];
    }
    let line = format!("{}{}{item}", newline(text), &text[line_start(text, last.span.start)..last.span.start]);
    let comma = comma_after(text, end);
    let closing = skip_comments(text, comma.map_or(end, |comma| comma + 1));
    match comma {
        _ if closing < line_end(text, end) => vec![insert(end, format!(",{line}"))],
        Some(comma) => vec![insert(line_end(text, comma).min(closing), format!("{line},"))],
        None => vec![insert(end, ",".to_owned()), insert(line_end(text, end), line)],
    }
}

fn remove_in_brackets(text: &str, items: &[Scalar], index: usize) -> Vec<Splice> {
    let span = items[index].span.clone();
    let before = index.checked_sub(1).and_then(|previous| comma_after(text, items[previous].span.end));
    let is_blank = |range: Range<usize>| text[range].bytes().all(|byte| byte == b' ');
    let delete = |range| (range, String::new());
    match (before, comma_after(text, span.end)) {
        (Some(comma), _) if is_blank(comma + 1..span.start) => vec![delete(comma..span.end)],
        (_, Some(comma)) if is_blank(span.end..comma) => vec![cut(text, span.start..comma + 1)],
        (_, Some(comma)) => vec![cut(text, span), delete(comma..comma + 1)],
        (Some(comma), None) => vec![delete(comma..comma + 1), cut(text, span)],
        (None, None) => vec![cut(text, span)],
    }
}

/// Deletes a range with the spaces after it, and its line too if nothing else is on that. If only a comment is, it
/// comments the range out.
fn cut(text: &str, range: Range<usize>) -> Splice {
    let end = skip_spaces(text, range.end);
    let start = line_start(text, range.start);
    if starts_line(text, range.start) && end == line_end(text, end) {
        let line_break = if text[..start].ends_with("\r\n") { 2 } else { 1 };
        return (start.saturating_sub(line_break)..end, String::new());
    }
    if starts_line(text, range.start) && text[end..].starts_with('#') {
        return insert(range.start, "# ".to_owned());
    }
    // A comment needs a space before it.
    let would_touch_comment = text[end..].starts_with('#') && !text[..range.start].ends_with(char::is_whitespace);
    (range.start..if would_touch_comment { range.end } else { end }, String::new())
}

/// The indentation and dash on the line of a block list's item.
fn dash_before(text: &str, item: &Scalar) -> Result<Range<usize>, Uneditable> {
    let range = line_start(text, item.span.start)..item.span.start;
    if text[range.clone()].trim() == "-" { Ok(range) } else { Err(Uneditable) }
}

fn comma_after(text: &str, at: usize) -> Option<usize> {
    Some(skip_comments(text, at)).filter(|next| text[*next..].starts_with(','))
}

/// The next position that isn't white space or in a comment.
fn skip_comments(text: &str, mut at: usize) -> usize {
    loop {
        at = text.len() - text[at..].trim_start().len();
        if !text[at..].starts_with('#') {
            return at;
        }
        at = line_end(text, at);
    }
}

fn skip_spaces(text: &str, at: usize) -> usize {
    text.len() - text[at..].trim_start_matches([' ', '\t']).len()
}

fn starts_line(text: &str, at: usize) -> bool {
    skip_spaces(text, line_start(text, at)) == at
}

fn line_start(text: &str, at: usize) -> usize {
    text[..at].rfind(['\r', '\n']).map_or(0, |line_break| line_break + 1)
}

fn line_end(text: &str, at: usize) -> usize {
    text[at..].find(['\r', '\n']).map_or(text.len(), |length| at + length)
}

/// The line break that the file uses.
fn newline(text: &str) -> &'static str {
    let rest = &text[line_end(text, 0)..];
    ["\r\n", "\r"].into_iter().find(|line_break| rest.starts_with(line_break)).unwrap_or("\n")
}
