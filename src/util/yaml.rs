//! Reading untrusted YAML, with limits on size and depth, and with errors that give the file and line.

use std::fmt;
use std::hash::Hash;
use std::marker::PhantomData;
use std::path::Path;
use std::str::FromStr;

use indexmap::IndexMap;
use saphyr_parser::{Event, Parser};
use serde::Deserialize;
use serde::de::value::{MapAccessDeserializer, StrDeserializer};
use serde::de::{self, DeserializeOwned, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};

use super::text;
use crate::error::{Error, ErrorKind, Result};

pub const MAX_BYTES: u64 = 512 * 1024;
const MAX_DEPTH: usize = 16;

/// YAML text that is within the limits.
pub struct Document<'a> {
    path: &'a Path,
    text: &'a str,
}

/// The index of the line at which git's first conflict marker stands.
pub fn merge_conflict_line(text: &str) -> Option<usize> {
    text.lines().position(|line| line.starts_with("<<<<<<< "))
}

impl<'a> Document<'a> {
    pub fn new(path: &'a Path, text: &'a str) -> Result<Self> {
        Self::with_limit(path, text, MAX_BYTES)
    }

    pub fn with_limit(path: &'a Path, text: &'a str, max_bytes: u64) -> Result<Self> {
        let document = Self { path, text };
        if text.len() as u64 > max_bytes {
            return Err(Error::invalid_input(format!("over the limit of {} for YAML", text::size(max_bytes)))
                .at(path.display()));
        }
        if let Some(line) = merge_conflict_line(text) {
            return Err(document
                .error(line + 1, "a merge conflict was left here")
                .hint("Keep what you want of each side, and delete the markers."));
        }
        let has_no_break_space = |line: &str| {
            line.split('#').next().is_some_and(|code| {
                code.contains(":\u{a0}") || code.trim_start_matches([' ', '-']).starts_with('\u{a0}')
            })
        };
        if let Some(line) = text.lines().position(has_no_break_space) {
            return Err(document
                .error(line + 1, "this line has a no-break space, as text pasted from a web page often does")
                .hint("Retype the spaces on that line."));
        }
        document.check_depth()?;
        Ok(document)
    }

    /// `yaml_serde` reads a whole document before it counts levels, in time that grows with the square of the depth.
    /// So a streaming parser goes first, and stops at the limit.
    fn check_depth(&self) -> Result<()> {
        let too_deep = |line| self.error(line, &format!("nested deeper than the limit of {MAX_DEPTH} levels"));
        let mut depth = 0;
        for event in Parser::new_from_str(self.text) {
            match event {
                Ok((Event::MappingStart(..) | Event::SequenceStart(..), span)) => {
                    depth += 1;
                    if depth > MAX_DEPTH {
                        return Err(too_deep(span.start.line()));
                    }
                }
                Ok((Event::MappingEnd | Event::SequenceEnd, _)) => depth -= 1,
                Ok(_) => {}
                Err(error) if self.is_past_scanner_depth(error.marker().index()) => {
                    return Err(too_deep(error.marker().line()));
                }
                Err(error) => {
                    let error = self.error(error.marker().line(), &format!("not valid YAML: {}", error.info()));
                    return Err(error.hint(
                        "Indent with spaces, close each bracket and quote, and quote a value that starts with `>`.",
                    ));
                }
            }
        }
        Ok(())
    }

    /// Inside brackets the scanner reads ahead, so it can reach its own depth limit before it yields any event. Its
    /// errors have no kind, but that one points at an opening bracket which follows at least that many others.
    fn is_past_scanner_depth(&self, error_index: usize) -> bool {
        const SCANNER_MAX_DEPTH: usize = u8::MAX as usize;
        let opens = |c: &char| matches!(c, '[' | '{');
        self.text.chars().nth(error_index).as_ref().is_some_and(opens)
            && self.text.chars().take(error_index).filter(opens).count() >= SCANNER_MAX_DEPTH
    }

    fn error(&self, line: usize, message: &str) -> Error {
        Error::invalid_input(message).at(format_args!("{}:{line}", self.path.display()))
    }

    /// Refuses a format newer than `known`, before any other key can cause a misleading error.
    pub fn check_version(&self, known: u32) -> Result<()> {
        #[derive(Deserialize)]
        struct Header {
            #[serde(alias = "Version", alias = "VERSION")]
            version: Option<String>,
        }
        let Ok(Header { version: Some(version) }) = yaml_serde::from_str(self.text) else { return Ok(()) };
        match version.trim_end_matches(".0").parse() {
            Ok(version) => check_format(self.path, version, known),
            Err(_) => Err(Error::invalid_input(format!(
                "{} has format version {version}, which doesn't exist",
                self.path.display()
            ))
            .hint(format!("Use version {known}. CUDA's version goes under `cuda`."))),
        }
    }

    pub fn parse<T: DeserializeOwned>(&self) -> Result<T> {
        yaml_serde::from_str(self.text).map_err(|error| {
            let message = error.to_string();
            let Some(position) = error.location() else {
                return Error::from_cause(ErrorKind::InvalidInput, error).at(self.path.display());
            };
            // The message will start with `file:line`, so drop the position that the library appends.
            let suffix = format!(" at line {} column {}", position.line(), position.column());
            self.error(position.line(), &message.replace(&suffix, "")).caused_by(error)
        })
    }
}

/// Every file format carries a version, and they are all checked here.
pub fn check_format(path: &Path, found: u32, known: u32) -> Result<()> {
    let path = path.display();
    match found {
        0 => Err(Error::invalid_input(format!("{path} has format version 0, which doesn't exist"))
            .hint(format!("Use version {known}."))),
        _ if found > known => {
            let message =
                format!("{path} has format version {found}, which is newer than this cudapin reads ({known})");
            Err(Error::new(ErrorKind::NewerFormat, message).hint("Upgrade cudapin. The file was left as it is."))
        }
        _ => Ok(()),
    }
}

/// `text` as an item of a list or the value of a key, in quotes unless it's safe without them even inside brackets.
pub fn scalar(text: &str) -> String {
    let is_plain = text.starts_with(|c: char| c.is_ascii_alphanumeric() || "./_".contains(c))
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "./_-=<>!*".contains(c));
    // Any JSON string is also a valid YAML string.
    if is_plain { text.to_owned() } else { serde_json::Value::from(text).to_string() }
}

/// Parses a scalar from its text, so that an unquoted `12.10` stays `12.10`.
pub fn from_text<'de, D: Deserializer<'de>, T: FromStr<Err = String>>(deserializer: D) -> Result<T, D::Error> {
    deserializer.deserialize_str(TextVisitor(str::parse))
}

struct TextVisitor<F>(F);

impl<T, F: FnOnce(&str) -> Result<T, String>> Visitor<'_> for TextVisitor<F> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a single value")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<T, E> {
        (self.0)(text).map_err(E::custom)
    }
}

/// Implements `Serialize` and `Deserialize` through a type's `Display` and `FromStr`.
macro_rules! serde_as_text {
    ($($type:ty),+) => {$(
        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }
        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                $crate::util::yaml::from_text(deserializer)
            }
        }
    )+};
}
pub(crate) use serde_as_text;

/// A list that may also be written as one value, or as comma-separated values.
#[derive(Clone, Debug)]
pub struct List<T>(pub Vec<T>);

impl<'de, T: Deserialize<'de>> Deserialize<'de> for List<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(ListVisitor(PhantomData)).map(List)
    }
}

struct ListVisitor<T>(PhantomData<T>);

impl<'de, T: Deserialize<'de>> Visitor<'de> for ListVisitor<T> {
    type Value = Vec<T>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Vec<T>, E> {
        text::split_list(text).map(|item| T::deserialize(StrDeserializer::new(item))).collect()
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<Vec<T>, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_f64<E: de::Error>(self, number: f64) -> Result<Vec<T>, E> {
        self.visit_str(&format!("{number:?}"))
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Vec<T>, A::Error> {
        Ok(vec![T::deserialize(MapAccessDeserializer::new(map))?])
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Vec<T>, A::Error> {
        std::iter::from_fn(|| items.next_element().transpose()).collect()
    }
}

/// Reads a mapping in its order. A repeated key is an error, where serde would keep only its last value.
pub fn unique_keys<'de, D, K, V>(deserializer: D) -> Result<IndexMap<K, V>, D::Error>
where
    D: Deserializer<'de>,
    K: Deserialize<'de> + Hash + Eq + fmt::Display,
    V: Deserialize<'de>,
{
    struct Mapping<K, V>(PhantomData<(K, V)>);
    impl<'de, K: Deserialize<'de> + Hash + Eq + fmt::Display, V: Deserialize<'de>> Visitor<'de> for Mapping<K, V> {
        type Value = IndexMap<K, V>;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("names, each followed by a colon and its own keys")
        }

        fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
            let mut entries = IndexMap::new();
            while let Some(key) = map.next_key()? {
                if entries.contains_key(&key) {
                    return Err(de::Error::custom(format!("`{key}` is there twice")));
                }
                entries.insert(key, map.next_value()?);
            }
            Ok(entries)
        }
    }
    deserializer.deserialize_map(Mapping(PhantomData))
}

/// A mapping whose keys may be in any letter case. A key that isn't listed gets a suggestion.
pub struct Keys<A> {
    pub map: A,
    pub known: &'static [&'static str],
}

impl Keys<()> {
    /// Reads a struct from a mapping with these keys. `example` ends the sentence "expected ...".
    pub fn read<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
        deserializer: D,
        known: &'static [&'static str],
        example: &'static str,
    ) -> Result<T, D::Error> {
        struct Mapping<T> {
            known: &'static [&'static str],
            example: &'static str,
            target: PhantomData<T>,
        }
        impl<'de, T: Deserialize<'de>> Visitor<'de> for Mapping<T> {
            type Value = T;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(self.example)
            }

            fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<T, A::Error> {
                Keys { map, known: self.known }.into_struct()
            }
        }
        deserializer.deserialize_map(Mapping { known, example, target: PhantomData })
    }
}

impl<'de, A: MapAccess<'de>> Keys<A> {
    pub fn into_struct<T: Deserialize<'de>>(self) -> Result<T, A::Error> {
        T::deserialize(MapAccessDeserializer::new(self))
    }
}

impl<'de, A: MapAccess<'de>> MapAccess<'de> for Keys<A> {
    type Error = A::Error;

    fn next_key_seed<K: DeserializeSeed<'de>>(&mut self, seed: K) -> Result<Option<K::Value>, A::Error> {
        let key = self.map.next_key_seed(KnownKey(self.known))?;
        key.map(|key| seed.deserialize(StrDeserializer::new(key))).transpose()
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, A::Error> {
        self.map.next_value_seed(seed)
    }
}

struct KnownKey(&'static [&'static str]);

impl<'de> DeserializeSeed<'de> for KnownKey {
    type Value = &'static str;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Self::Value, D::Error> {
        deserializer
            .deserialize_str(TextVisitor(|key: &str| text::choose("key", key, self.0).map(|index| self.0[index])))
    }
}
