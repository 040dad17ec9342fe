//! `--for FOLDER` when the folder is a source tree: whether its source counts, its built programs, or both.

use std::path::Path;

use itertools::Itertools;

use super::{LOCK_FILE, SettingSources};
use crate::error::Result;
use crate::inspect::{self, FileNeed, SourceNeeds};
use crate::model::{Consumer, Request, TreeParts};

/// What the lock calls a source tree that is the project itself. The folder's own name differs between clones.
pub const PROJECT_TREE: &str = ".";

pub struct SourceTree {
    pub consumer: Consumer,
    pub needs: Vec<FileNeed>,
    /// Large components that it uses only conditionally.
    pub optional: Vec<FileNeed>,
}

impl SettingSources<'_> {
    /// `None` if `path` is to be read as built programs alone. `name` is what the lock would call it then.
    pub(super) fn read_source_tree(&self, path: &Path, name: &str) -> Result<Option<SourceTree>> {
        let is_project =
            path.canonicalize().is_ok_and(|real| self.project.root.canonicalize().is_ok_and(|it| it == real));
        let tree_name = if is_project { PROJECT_TREE } else { name };
        let locked = self.locked_consumer(tree_name).filter(|locked| locked.tree.is_some());
        // Source that is compiled by hand has no build file. Once locked, it stays a tree when a program is built there.
        let is_loose_source =
            || inspect::has_source_at_top(path) && (locked.is_some() || inspect::files_under(path).is_empty());
        if !inspect::is_source_tree(path) && !is_loose_source() {
            // A container build may copy only cudapin.yaml and the lock.
            let Some(locked) = locked.filter(|_| !self.upgrade) else { return Ok(None) };
            self.process
                .reporter
                .note(format_args!("{tree_name} has no build file, so its needs are taken from the lock."));
            return Ok(Some(SourceTree { consumer: locked.clone(), needs: Vec::new(), optional: Vec::new() }));
        }
        let source = SourceNeeds::of(self.process, path);
        if locked.is_none() && !self.upgrade && self.locked_consumer(name).is_some() {
            // The lock was made from this folder's programs. It must stay valid even if the source can't be read.
            if let Ok(source) = source {
                self.warn_of_unlocked_source(&source);
            }
            return Ok(None);
        }
        let SourceNeeds { required, optional, ptx, static_libraries } = source?;
        if required.is_empty() && optional.is_empty() {
            return Ok(None);
        }

        // Programs that appear after the tree was locked were built with the lock's own CUDA. If they counted, building
        // would make the lock outdated, and would hold an upgrade to the old major version.
        let locked_parts = locked.and_then(|locked| locked.tree);
        let programs = match locked_parts {
            Some(TreeParts::Source) => Vec::new(),
            _ => inspect::needs_of_built_programs(self.process, path)?,
        };
        let (parts, mut components) = match locked {
            _ if !programs.is_empty() => (TreeParts::SourceAndPrograms, inspect::accepted_majors(&programs)?),
            // The programs aren't built on this machine.
            Some(locked) if locked_parts == Some(TreeParts::SourceAndPrograms) && !self.upgrade => {
                (TreeParts::SourceAndPrograms, locked.components.clone())
            }
            _ => (TreeParts::Source, Default::default()),
        };
        for found in &required {
            components.entry(found.need.component).or_default();
        }
        let consumer = Consumer {
            name: tree_name.to_owned(),
            components,
            ptx,
            static_libraries,
            tree: Some(parts),
            ..Consumer::default()
        };
        Ok(Some(SourceTree { consumer, needs: [required, programs].concat(), optional }))
    }

    fn warn_of_unlocked_source(&self, source: &SourceNeeds) {
        let packages = self.locked.iter().flat_map(|locked| &locked.packages);
        let is_declined =
            |found: &FileNeed| self.locked.is_some_and(|locked| locked.request.without.contains(&found.need.component));
        let locked = packages.map(|package| package.component).collect_vec();
        let missing = source.required.iter().filter(|it| !locked.contains(&it.need.component) && !is_declined(it));
        let missing = missing.map(|found| format!("{} ({})", found.need.component, found.file)).join(", ");
        if !missing.is_empty() {
            self.process.reporter.warn(format_args!(
                "Building the source needs {missing}, which {LOCK_FILE} lacks. {}",
                self.upgrade_advice()
            ));
        }
    }

    /// Mentions the conditional components that the final request neither has nor declines.
    pub(super) fn mention_optional(&self, optional: &[FileNeed], request: &Request) {
        let decided = &request.requested() | &request.without;
        let left_out = optional.iter().filter(|found| !decided.contains(&found.need.component));
        let left_out = left_out.unique_by(|found| found.need.component).collect_vec();
        if left_out.is_empty() {
            return;
        }
        let uses = left_out.iter().map(|FileNeed { file, need }| {
            format!("{} ({} in {file})", need.component, need.names.iter().format(", "))
        });
        let components = left_out.iter().map(|found| found.need.component);
        let advice = self.project.advice(self.process, self.locked).add(&components.collect_vec());
        self.process.reporter.note(format_args!(
            "Not installing what the source uses only conditionally: {}. {advice} if your build turns that on.",
            uses.format(", ")
        ));
    }
}
