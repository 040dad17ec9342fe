//! `--for`: turning presets and paths into what they need.

use std::path::Path;

use itertools::Itertools;

use super::python::check_supplies_agree;
use super::source_tree::SourceTree;
use super::{LOCK_FILE, SettingSources, for_flags};
use crate::catalog::{PRESETS, preset};
use crate::error::{Error, Result};
use crate::inspect::{self, FileNeed};
use crate::model::{Component, Consumer, CudaRange, Request, format_1};
use crate::python::Environment;
use crate::util::text;

/// One value of `--for`.
enum Entry {
    /// Its needs are known without a scan: a preset, or the lock's record of a program that isn't on this machine.
    Known(Consumer),
    /// A path that was scanned. `name` is what the lock calls it.
    Scanned {
        name: String,
        needs: Vec<FileNeed>,
    },
    Tree(SourceTree),
    /// A Python environment, or a file of pins. An environment's files are scanned only if no framework says what it needs.
    Python(Consumer, Vec<FileNeed>),
    /// A Python environment, with the consumer that a lock in format 1 has for it.
    Unrecorded(Consumer, Environment),
}

impl SettingSources<'_> {
    /// Sets the request's consumers from the flags or `cudapin.yaml`, and returns what their files need. The rest of the
    /// request must be final.
    pub(super) fn set_consumers(&self, request: &mut Request) -> Result<Vec<FileNeed>> {
        let configured = self.project.config.as_ref().and_then(|config| config.consumers.as_ref());
        let (values, base) = match configured {
            _ if !self.overrides.consumers.is_empty() => (&self.overrides.consumers, &self.process.cwd),
            Some(list) => (&list.0, &self.project.root),
            None => return self.review_locked_environments(request).map(|()| Vec::new()),
        };
        let values = values.iter().flat_map(|value| split_presets(value));
        // `--for none` is how users remove the lock's consumers.
        let values = values.filter(|value| !value.eq_ignore_ascii_case("none"));
        let mut entries: Vec<Entry> =
            values.map(|value| self.read_entry(value, base, request.cuda.as_ref())).try_collect()?;
        // The old consumers are being replaced, so they must not count in the check of the format.
        request.consumers.clear();
        if self.keeps_format_1(request, &entries) {
            self.drop_needs_beyond_format_1(&mut entries);
        }

        let mut consumers = Vec::new();
        let mut file_needs = Vec::new();
        let mut optional = Vec::new();
        let mut unrecorded = Vec::new();
        for entry in entries {
            match entry {
                Entry::Known(consumer) => consumers.push(consumer),
                Entry::Python(consumer, needs) => {
                    consumers.push(consumer);
                    file_needs.extend(needs);
                }
                Entry::Unrecorded(consumer, environment) => {
                    unrecorded.push((consumer.name.clone(), environment));
                    consumers.push(consumer);
                }
                Entry::Tree(tree) => {
                    consumers.push(tree.consumer);
                    file_needs.extend(tree.needs);
                    optional.extend(tree.optional);
                }
                Entry::Scanned { name, needs } => {
                    let components = inspect::accepted_majors(&needs)?;
                    consumers.push(Consumer { name, components, ..Consumer::default() });
                    file_needs.extend(needs);
                }
            }
        }
        consumers.sort_by(|a, b| a.name.cmp(&b.name));
        request.consumers = consumers.into_iter().unique().collect();
        file_needs.extend(self.review_unrecorded(request, &unrecorded)?);
        check_supplies_agree(request)?;
        self.mention_optional(&optional, request);
        Ok(file_needs)
    }

    /// A path in `value` is relative to `base`.
    fn read_entry(&self, value: &str, base: &Path, cuda: Option<&CudaRange>) -> Result<Entry> {
        if let Some(preset) = preset(value) {
            return Ok(Entry::Known(match self.locked_consumer(&preset.name) {
                // Use the lock's copy, so that a change to the preset in a later cudapin doesn't make the lock outdated.
                Some(locked) if !self.upgrade => locked.clone(),
                _ => Consumer { note: None, ..preset.clone() },
            }));
        }
        let path = self.process.resolve(base, Path::new(value));
        let name = inspect::name_of(&path, &self.project.root);
        if let Some(consumer) = self.read_pin_file(&path, &name, cuda)? {
            return Ok(Entry::Python(consumer, Vec::new()));
        }
        if let Some(environment) =
            Environment::at(&path).filter(|_| !value.is_empty() && !inspect::is_source_tree(&path))
        {
            if let Some(locked) = self.locked_without_record(&name, &environment) {
                return Ok(Entry::Unrecorded(locked.clone(), environment));
            }
            if let Some((consumer, needs)) = self.read_environment(&environment, &name)? {
                return Ok(Entry::Python(consumer, needs));
            }
            // Other packages may use CUDA, and those of an interpreter are in its environment.
            let folder = if path.is_dir() { &path } else { &environment.root };
            let needs = inspect::file_needs(self.process, folder);
            if needs.is_err() {
                self.check_not_for_cpu(&environment)?;
            }
            return Ok(Entry::Scanned { name, needs: needs? });
        }
        if path.exists() && !value.is_empty() {
            return Ok(match self.read_source_tree(&path, &name)? {
                Some(tree) => Entry::Tree(tree),
                None => Entry::Scanned { name, needs: inspect::file_needs(self.process, &path)? },
            });
        }
        // A program that the lock has may not be built on this machine, and `--for` must still be able to repeat its name.
        // In a flag, any other missing path is a mistake.
        if let Some(locked) = self.locked_consumer(&name)
            && (self.overrides.consumers.is_empty()
                || [&name, locked.location()].iter().any(|it| path == self.project.root.join(it)))
        {
            self.process.reporter.note(format_args!("{value} wasn't found, so its needs are taken from the lock."));
            return Ok(Entry::Known(locked.clone()));
        }
        let presets = || PRESETS.iter().map(|preset| preset.name.as_str());
        let guess = text::did_you_mean(text::nearest(value, presets()));
        Err(Error::usage(format!("for: `{value}` is neither a preset nor a file or folder{guess}"))
            .hint(format!("The presets are {}.", presets().join(", ")))
            .hint("To name a program, build it first."))
    }

    pub(super) fn locked_consumer(&self, name: &str) -> Option<&Consumer> {
        self.locked?.request.consumers.iter().find(|consumer| consumer.name == name)
    }

    /// Whether the lock is in format 1, and nothing that the user newly asks for requires format 2. Then it stays in
    /// format 1: updating cudapin must not, by itself, make a lock outdated or unreadable to a colleague's older version.
    fn keeps_format_1(&self, request: &Request, entries: &[Entry]) -> bool {
        let allows_format_1 = |entry: &Entry| match entry {
            Entry::Known(consumer) | Entry::Python(consumer, _) | Entry::Tree(SourceTree { consumer, .. }) => {
                format_1::can_parse_consumer(consumer)
            }
            Entry::Unrecorded(..) => true,
            Entry::Scanned { name, needs } => self.locked_consumer(name).is_some() || needs.iter().all(is_in_format_1),
        };
        !self.upgrade
            && self.locked.is_some_and(|locked| format_1::can_keep(locked, request))
            && entries.iter().all(allows_format_1)
    }

    /// Drops the needs that format 1 can't record, with a warning. This comes before the major versions are worked out,
    /// because a linked library also changes how the file's other needs are read.
    fn drop_needs_beyond_format_1(&self, entries: &mut [Entry]) {
        let mut dropped = Vec::new();
        for entry in entries {
            if let Entry::Scanned { needs, .. } = entry {
                dropped.extend(needs.extract_if(.., |need| !is_in_format_1(need)));
            }
        }
        let components: Vec<Component> =
            dropped.iter().map(|found| found.need.component.requested_as()).unique().collect();
        if let Some(first) = dropped.first() {
            let files = match dropped.iter().map(|found| &found.file).unique().count() {
                1 => format!("{} needs", first.file),
                count => format!("{} and {} need", first.file, text::count(count - 1, "other file")),
            };
            self.process.reporter.warn(format_args!(
                "{files} {}, which {LOCK_FILE} lacks. {}",
                components.iter().join(" and "),
                self.upgrade_advice()
            ));
        }
    }

    pub(super) fn upgrade_advice(&self) -> String {
        format!(
            "Run `{}` to add what is missing. That may choose a newer release, and cudapin 0.1.0 won't read the new lock.",
            self.upgrade_command()
        )
    }

    pub(super) fn upgrade_command(&self) -> String {
        // Without cudapin.yaml, a path is scanned again only if --for is repeated.
        self.process.advise("lock --upgrade") + &for_flags(&self.overrides.consumers)
    }
}

fn is_in_format_1(found: &FileNeed) -> bool {
    format_1::can_request(found.need.component)
}

/// A comma separates presets. In any other value it's part of a path.
fn split_presets(value: &str) -> Vec<&str> {
    let names: Vec<&str> = value.split(',').collect();
    if names.iter().all(|name| preset(name).is_some()) { names } else { vec![value] }
}

/// A summary such as `./app (cudart 12, cudnn)`.
pub fn describe(consumers: &[Consumer]) -> String {
    if consumers.is_empty() { "none".to_owned() } else { consumers.iter().map(describe_consumer).join(", ") }
}

fn describe_consumer(consumer: &Consumer) -> String {
    if consumer.components.is_empty() || (consumer.has_frameworks() && !consumer.limits_majors()) {
        return consumer.location().to_owned();
    }
    // A source tree can gain a crate that loads PTX, and nothing else.
    let ptx = (consumer.tree.is_some() && consumer.ptx).then(|| "PTX".to_owned());
    let components = consumer.components.iter().map(|(component, majors)| {
        if *component == Component::STATIC && !consumer.static_libraries.is_empty() {
            format!("static {}", consumer.static_libraries.iter().join(" and "))
        } else if majors.is_empty() {
            component.to_string()
        } else {
            format!("{component} {}", majors.iter().join(" or "))
        }
    });
    format!("{} ({})", consumer.location(), components.chain(ptx).format(", "))
}
