//! The file `cudapin.lock`. It holds no URL, absolute path or timestamp, and needs no catalog to install.
//!
//! Only this module knows the file's layout. Other modules work with the `LockedEnvironment` that it holds.

use std::path::Path;
use std::sync::Arc;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::model::{
    BasePin, Compatibility, Definitions, EnvironmentName, LockedEnvironment, Package, ReleaseVersion, Request, Target,
    TargetField, format_1,
};
use crate::util::text;
use crate::util::yaml::{self, Document};

pub const LOCK_FILE: &str = "cudapin.lock";
const NEWEST_FORMAT: u32 = 2;
const HEADER: &str = "# Written by cudapin. Commit it, and change it with `cudapin lock`.\n";

/// What the lock holds for one environment.
#[derive(Clone, Debug, PartialEq)]
pub struct LockFile {
    pub environment: LockedEnvironment,
    /// Only `image` and `fetch --image` change this.
    pub image: Option<BasePin>,
}

/// One environment of a lock, as it was read. It may be unsound, which `resolve::soundness` tells.
#[derive(Clone)]
pub struct SavedLock {
    pub file: LockFile,
    pub definitions: Definitions,
    /// The whole file's, for noticing that someone has changed it since.
    pub text: Arc<str>,
}

/// The file as it was read: one environment with no name, or any number of named ones.
pub struct WholeLock {
    /// In the file's order.
    pub entries: Vec<SavedLock>,
    pub text: Arc<str>,
}

/// The keys of one environment, in the order in which they are written.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Layout {
    /// Only a file with no named environments has it here.
    #[serde(skip_serializing_if = "Option::is_none")]
    version: Option<u32>,
    cuda: ReleaseVersion,
    compatibility: Compatibility,
    request: Request,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    probed: Vec<TargetField>,
    targets: Vec<Target>,
    /// A lock that has lost them all still opens, so that it can be mended.
    #[serde(default)]
    packages: Vec<Package>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    image: Option<BasePin>,
}

/// The environments share nothing, so a change to one leaves the lines of the others alone.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct NamedLayout {
    version: u32,
    #[serde(deserialize_with = "yaml::unique_keys")]
    environments: IndexMap<EnvironmentName, Layout>,
}

impl WholeLock {
    pub fn read(path: &Path) -> Result<Self> {
        Self::parse(path, text::read_allowing_nul(path, yaml::MAX_BYTES)?.into())
    }

    pub(super) fn parse(path: &Path, text: Arc<str>) -> Result<Self> {
        let advise_restore = |error: Error| {
            error
                .hint(format!(
                    "Restore {LOCK_FILE} from version control. It may be the only record of your request and targets."
                ))
                .hint("If only its `packages` are damaged, delete that section, and `cudapin lock` will restore it.")
                .hint("To start again, move it aside, and run `cudapin lock` with the flags that made it.")
        };
        let invalid = |problem: &str| advise_restore(Error::invalid_input(problem).at(path.display()));
        let document = Document::new(path, &text).map_err(|error| match yaml::merge_conflict_line(&text) {
            Some(_) => error.hint(
                "Only `request` and `targets` need merging. Keep either side of the keys above them, delete the whole `packages` section, and run `cudapin lock`.",
            ),
            None => advise_restore(error),
        })?;
        let layouts = if text.lines().any(|line| line.starts_with("environments:")) {
            document.parse().map(|NamedLayout { version, environments }| {
                (Some(version), environments.into_iter().map(|(name, layout)| (Some(name), layout)).collect())
            })
        } else {
            document.parse().map(|layout: Layout| (layout.version, vec![(None, layout)]))
        };
        // A newer format explains any other error. Looking for it is another pass over the text, which `run` is spared.
        if !matches!(layouts, Ok((Some(1..=NEWEST_FORMAT), _))) {
            document.check_version(NEWEST_FORMAT)?;
        }
        let (version, layouts) =
            layouts.map_err(|error| advise_restore(error).hint("If a newer cudapin wrote it, upgrade this one."))?;
        let version = version.ok_or_else(|| invalid("it has no `version`"))?;
        if layouts.is_empty() {
            return Err(invalid("it has no environments"));
        }
        let mut entries = Vec::new();
        for (name, Layout { version: _, cuda, compatibility, request, probed, targets, packages, image }) in layouts {
            if targets.is_empty() {
                let subject = name.map_or("it".to_owned(), |name| format!("its environment {name}"));
                return Err(invalid(&format!("{subject} has no targets")));
            }
            let environment = LockedEnvironment { name, cuda, compatibility, request, probed, targets, packages };
            // A merge can leave `version: 1` above newer components. Their meaning is clear, so that is read as format 2.
            let is_format_1 = version == 1 && format_1::can_parse(&environment);
            let definitions = if is_format_1 { Definitions::Format1 } else { Definitions::Current };
            entries.push(SavedLock { file: LockFile { environment, image }, definitions, text: Arc::clone(&text) });
        }
        Ok(Self { entries, text })
    }

    /// `None` asks for the environment that has no name.
    pub fn entry(&self, name: Option<&EnvironmentName>) -> Option<&SavedLock> {
        self.entries.iter().find(|saved| saved.file.environment.name.as_ref() == name)
    }

    pub fn environments(&self) -> impl Iterator<Item = &LockedEnvironment> {
        self.entries.iter().map(|saved| &saved.file.environment)
    }

    pub fn names(&self) -> impl Iterator<Item = &EnvironmentName> {
        self.environments().filter_map(|locked| locked.name.as_ref())
    }

    /// The text of a lock that holds these named environments.
    pub fn render(entries: &[&LockFile]) -> Result<String> {
        let named = entries.iter().filter_map(|entry| Some((entry.environment.name.clone()?, entry.layout(None))));
        let text = to_text(&NamedLayout { version: NEWEST_FORMAT, environments: named.collect() });
        check_size(&text, entries.iter().map(|entry| entry.environment.targets.len()).sum())?;
        Ok(text)
    }
}

impl LockFile {
    /// The oldest format that can hold the contents, so that as many versions of cudapin as possible read the file.
    fn format(&self) -> u32 {
        let fits_format_1 = format_1::can_read(&self.environment) && self.image.iter().all(format_1::can_parse_image);
        if fits_format_1 { 1 } else { NEWEST_FORMAT }
    }

    pub fn check_size(&self) -> Result<()> {
        check_size(&self.to_yaml(), self.environment.targets.len())
    }

    /// A lock of this environment alone, without its name.
    pub fn to_yaml(&self) -> String {
        to_text(&self.layout(Some(self.format())))
    }

    fn layout(&self, version: Option<u32>) -> Layout {
        let Self { environment, image } = self.clone();
        let LockedEnvironment { name: _, cuda, compatibility, request, probed, targets, packages } = environment;
        Layout { version, cuda, compatibility, request, probed, targets, packages, image }
    }
}

fn to_text(layout: &impl Serialize) -> String {
    format!("{HEADER}{}", yaml_serde::to_string(layout).expect("plain data"))
}

/// Refuses a lock that no cudapin could read back.
fn check_size(lock: &str, targets: usize) -> Result<()> {
    let size = lock.len() as u64;
    if size <= yaml::MAX_BYTES {
        return Ok(());
    }
    let targets = text::count(targets, "target");
    let (size, limit) = (text::size(size), text::size(yaml::MAX_BYTES));
    Err(Error::invalid_input(format!("with {targets}, {LOCK_FILE} would take {size}, and its limit is {limit}"))
        .hint("Describe each kind of machine once, and shorten any long list of `nodes` in the target file."))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fixture(format: u32) -> (LockFile, String) {
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/fixtures/format-{format}/{LOCK_FILE}"));
        (WholeLock::read(&path).unwrap().entries.remove(0).file, std::fs::read_to_string(path).unwrap())
    }

    #[test]
    fn a_lock_of_each_format_is_written_back_byte_for_byte() {
        for format in 1..=NEWEST_FORMAT {
            let (mut lock, text) = fixture(format);
            // Locking sorts the packages by their components' order in the manifest.
            lock.environment.packages.sort();
            assert_eq!(lock.to_yaml(), text);
        }
    }

    #[test]
    fn a_newer_package_needs_format_2_even_if_the_request_doesnt_name_it() {
        let newer = fixture(2).0.environment.packages.pop().unwrap();
        let (mut as_dependency, _) = fixture(1);
        as_dependency.environment.packages.push(newer.clone());
        assert_eq!(as_dependency.format(), 2);

        let (mut in_image_base, _) = fixture(1);
        in_image_base.image.as_mut().unwrap().packages.push(newer);
        assert_eq!(in_image_base.format(), 2);
    }

    #[test]
    fn a_lock_that_lacks_a_default_of_format_1_needs_format_2() {
        let (mut lock, _) = fixture(1);
        // This is what a cudapin whose defaults leave out NVRTC would lock.
        lock.environment.request.without.clear();
        assert_eq!(lock.format(), 2);
    }
}
