//! What goes into an image: the `image` key of `cudapin.yaml`, and the flags that add to it.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Component, PathBuf};
use std::str::FromStr;

use oci_spec::distribution::Reference;
use serde::Deserialize;
use serde::de::{self, Deserializer, SeqAccess, Visitor};

use crate::util::yaml::{self, Keys};

#[derive(Clone, Default)]
pub struct ImageSettings {
    pub base: Option<String>,
    pub copy: Vec<Copy>,
    /// Programs and environments, as they were written.
    pub pack: Vec<String>,
    pub run: Option<Vec<String>>,
    pub env: BTreeMap<String, String>,
    pub labels: BTreeMap<String, String>,
    pub tag: Option<Tag>,
}

impl ImageSettings {
    /// For `--env` and `--label`.
    pub fn parse_pair(text: &str) -> Result<(String, String), String> {
        let (name, value) =
            text.split_once('=').filter(|(name, _)| !name.is_empty()).ok_or("write it as NAME=VALUE")?;
        Ok((name.to_owned(), value.to_owned()))
    }

    /// Splits a command as a shell would, and expands nothing.
    pub fn parse_command(text: &str) -> Result<Vec<String>, String> {
        shlex::split(text)
            .filter(|words| !words.is_empty())
            .ok_or_else(|| format!("`{text}` is empty, or has a quote that isn't closed"))
    }
}

/// `SRC:DST`
#[derive(Clone)]
pub struct Copy {
    pub from: PathBuf,
    /// Absolute, inside the image.
    pub to: PathBuf,
    /// `DST` ended with a slash, so it's a folder to copy into.
    pub into_folder: bool,
}

impl FromStr for Copy {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let example = "write it as SRC:DST, like app:/usr/local/bin/app";
        let at = text
            .rfind(":/")
            .filter(|at| *at > 0)
            .ok_or_else(|| format!("`{text}` has no absolute path in the image; {example}"))?;
        let to = PathBuf::from(&text[at + 1..]);
        if to.components().any(|part| part == Component::ParentDir) {
            return Err(format!("`{text}` has `..` in the image's path; {example}"));
        }
        Ok(Self { from: text[..at].into(), to, into_folder: text.ends_with('/') })
    }
}

impl<'de> Deserialize<'de> for Copy {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        yaml::from_text(deserializer)
    }
}

/// The name that `docker load` gives an OCI image.
#[derive(Clone)]
pub struct Tag(Reference);

impl FromStr for Tag {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let reference = text.parse::<Reference>().ok().filter(|reference| reference.digest().is_none());
        reference.map(Self).ok_or_else(|| {
            format!(
                "`{text}` isn't an image's name; write it as NAME:TAG, like lab/app:1.0, with the name in lower case"
            )
        })
    }
}

/// In full, since containerd doesn't fill in the registry or `latest`.
impl fmt::Display for Tag {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl<'de> Deserialize<'de> for Tag {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        yaml::from_text(deserializer)
    }
}

#[derive(Deserialize)]
struct Written {
    base: Option<String>,
    copy: Option<yaml::List<Copy>>,
    pack: Option<yaml::List<String>>,
    run: Option<Command>,
    env: Option<BTreeMap<String, String>>,
    labels: Option<BTreeMap<String, String>>,
    tag: Option<Tag>,
}

impl<'de> Deserialize<'de> for ImageSettings {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let Written { base, copy, pack, run, env, labels, tag } = Keys::read(
            deserializer,
            &["base", "copy", "pack", "run", "env", "labels", "tag"],
            "keys like `base` and `copy`",
        )?;
        let copy = copy.map(|list| list.0).unwrap_or_default();
        Ok(Self {
            base,
            copy,
            pack: pack.map(|list| list.0).unwrap_or_default(),
            run: run.map(|run| run.0),
            env: env.unwrap_or_default(),
            labels: labels.unwrap_or_default(),
            tag,
        })
    }
}

/// One line, or a list of words.
struct Command(Vec<String>);

impl<'de> Deserialize<'de> for Command {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Either;
        impl<'de> Visitor<'de> for Either {
            type Value = Vec<String>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a command, as one line or a list of words")
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<Vec<String>, E> {
                ImageSettings::parse_command(text).map_err(E::custom)
            }

            fn visit_seq<A: SeqAccess<'de>>(self, mut words: A) -> Result<Vec<String>, A::Error> {
                let words: Vec<String> =
                    std::iter::from_fn(|| words.next_element().transpose()).collect::<Result<_, _>>()?;
                if words.is_empty() { Err(de::Error::custom("the command is empty")) } else { Ok(words) }
            }
        }
        deserializer.deserialize_any(Either).map(Self)
    }
}
