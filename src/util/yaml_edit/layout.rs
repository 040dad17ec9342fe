//! Where one key and its list's items are in a YAML text. The text is ASCII, so positions are byte offsets.

use std::ops::Range;

use saphyr_parser::{Event, Parser, ScalarStyle, Span};

use super::{Uneditable, skip_comments};
use crate::util::text;

pub struct Layout {
    /// `None` if the key is absent.
    pub entry: Option<Entry>,
    /// Where each key of the mapping starts.
    pub key_starts: Vec<usize>,
    /// Where the mapping's `{` is, if it's written in braces.
    pub brace: Option<usize>,
    pub is_nested: bool,
    /// After the colon of the key that should hold the mapping, if nothing follows that.
    pub empty_scope: Option<usize>,
    /// The end of the text, or the start of a closing `...` line.
    pub end: usize,
}

pub struct Entry {
    pub after_colon: usize,
    pub value: Value,
}

pub enum Value {
    /// Nothing, or a word such as `null`.
    Null(Option<Range<usize>>),
    Single(Scalar),
    /// In brackets. `start` is where they open.
    Flow {
        start: usize,
        items: Vec<Scalar>,
    },
    /// In lines with dashes.
    Block(Vec<Scalar>),
}

pub struct Scalar {
    pub text: String,
    /// With its quotes.
    pub span: Range<usize>,
    /// Empty if it has none.
    pub quote: &'static str,
}

type Events<'a> = [(Event<'a>, Span)];

impl Layout {
    /// `scope` is the keys that lead to the mapping that holds `key`.
    pub fn of(text: &str, scope: &[String], key: &str) -> Result<Self, Uneditable> {
        let events: Vec<_> = Parser::new_from_str(text).collect::<Result<_, _>>().map_err(|_| Uneditable)?;
        let end = ["\n...", "\r..."].iter().find_map(|marker| text.find(marker)).map_or(text.len(), |at| at + 1);
        let mut layout = Self {
            entry: None,
            key_starts: Vec::new(),
            brace: None,
            is_nested: !scope.is_empty(),
            empty_scope: None,
            end,
        };
        let Some(root) = events.iter().position(|(event, _)| matches!(event, Event::MappingStart(..))) else {
            return Ok(layout);
        };
        let mut mapping = &events[root..];
        for (depth, step) in scope.iter().enumerate() {
            let is_step = |name: &str| if depth == 0 { name.eq_ignore_ascii_case(step) } else { name == step };
            let (_, key, value) = entries(mapping).find(|(name, ..)| is_step(name)).ok_or(Uneditable)?;
            if let [(Event::MappingStart(NO_ANCHOR, None), _), ..] = value {
                mapping = value;
                continue;
            }
            let after_colon = after_colon(text, key)?;
            if depth + 1 < scope.len() || !matches!(Value::new(text, after_colon, value)?, Value::Null(None)) {
                return Err(Uneditable);
            }
            return Ok(Self { empty_scope: Some(after_colon), ..layout });
        }
        layout.brace = Some(mapping[0].1.start.index()).filter(|start| text[*start..].starts_with('{'));
        for (name, key_event, value) in entries(mapping) {
            layout.key_starts.push(key_event.1.start.index());
            if name.eq_ignore_ascii_case(key) {
                let after_colon = after_colon(text, key_event)?;
                layout.entry = Some(Entry { after_colon, value: Value::new(text, after_colon, value)? });
            }
        }
        Ok(layout)
    }
}

/// Each key of the mapping that starts `events`: its name, its own event, and the events of its value.
fn entries<'a, 'b>(events: &'a Events<'b>) -> impl Iterator<Item = (&'a str, &'a (Event<'b>, Span), &'a Events<'b>)> {
    let mut rest = &events[1..];
    std::iter::from_fn(move || {
        let [key @ (Event::Scalar(name, ..), _), after_key @ ..] = rest else { return None };
        let (value, after_value) = after_key.split_at(node_length(after_key));
        rest = after_value;
        Some((&**name, key, value))
    })
}

fn after_colon(text: &str, (key, span): &(Event<'_>, Span)) -> Result<usize, Uneditable> {
    let colon = skip_comments(text, Scalar::new(text, key, span)?.span.end);
    if text[colon..].starts_with(':') { Ok(colon + 1) } else { Err(Uneditable) }
}

/// How many events the first node takes.
fn node_length(events: &Events<'_>) -> usize {
    let mut depth = 0;
    let last = events.iter().position(|(event, _)| {
        match event {
            Event::MappingStart(..) | Event::SequenceStart(..) => depth += 1,
            Event::MappingEnd | Event::SequenceEnd => depth -= 1,
            _ => {}
        }
        depth == 0
    });
    last.map_or(events.len(), |last| last + 1)
}

impl Value {
    fn new(text: &str, after_colon: usize, events: &Events<'_>) -> Result<Self, Uneditable> {
        let start = skip_comments(text, after_colon);
        match events {
            [(Event::Scalar(word, ScalarStyle::Plain, ..), _)]
                if ["", "~", "null", "Null", "NULL"].contains(&&**word) =>
            {
                let is_written = !word.is_empty() && text[start..].starts_with(&**word);
                Ok(Self::Null(is_written.then_some(start..start + word.len())))
            }
            [(event, span)] => Scalar::new(text, event, span).map(Self::Single),
            [(Event::SequenceStart(NO_ANCHOR, None), _), items @ .., _] => {
                let items =
                    items.iter().map(|(event, span)| Scalar::new(text, event, span)).collect::<Result<_, _>>()?;
                Ok(if text[start..].starts_with('[') { Self::Flow { start, items } } else { Self::Block(items) })
            }
            _ => Err(Uneditable),
        }
    }
}

/// Changing a node that has an anchor would change its aliases too.
const NO_ANCHOR: usize = 0;

impl Scalar {
    fn new(text: &str, event: &Event<'_>, span: &Span) -> Result<Self, Uneditable> {
        let Event::Scalar(value, style, NO_ANCHOR, None) = event else { return Err(Uneditable) };
        let quote = match style {
            ScalarStyle::Plain => "",
            ScalarStyle::SingleQuoted => "'",
            ScalarStyle::DoubleQuoted => "\"",
            ScalarStyle::Literal | ScalarStyle::Folded => return Err(Uneditable),
        };
        // The parser's span of a quoted value may run on over a comment, so the end is taken from the value itself.
        let (start, written) = (span.start.index(), format!("{quote}{value}{quote}"));
        if !text[start..].starts_with(&written) {
            return Err(Uneditable);
        }
        Ok(Self { text: value.to_string(), span: start..start + written.len(), quote })
    }

    /// The items of a comma-separated value.
    pub fn parts(&self) -> Vec<&str> {
        text::split_list(&self.text).collect()
    }
}
