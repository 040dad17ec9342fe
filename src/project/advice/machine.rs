//! Advice for a lock that doesn't fit this machine. It keeps the targets that the lock already has.

use super::Advice;
use crate::host;
use crate::model::{Arch, PackageSet};
use crate::project::{LOCK_FILE, exists};
use crate::util::text;

impl Advice {
    /// For a prefix that this machine's driver or GPUs can't run.
    pub fn add_this_machine(&self) -> String {
        let install = self.process.advise("install");
        if self.config_has_targets {
            let name = self.unused_target_file();
            let path = self.quoted_path(&name);
            format!(
                "To lock for this machine too, run `cudapin probe -o {path}`, add `{name}` to `targets` in {}, and run `{install}`",
                self.config_place
            )
        } else if exists(&self.root.join(LOCK_FILE)) {
            let lock = self.quoted_path(LOCK_FILE);
            format!("To lock for this machine too, run `cudapin probe --json | {install} --target {lock} --target -`")
        } else {
            format!("To install for this machine, run `{install}`")
        }
    }

    /// For a prefix of another architecture, or one that needs a newer glibc. This machine may have no driver to probe.
    pub fn load_here(&self, package_set: &PackageSet) -> String {
        if package_set.arch() == Arch::HOST {
            return self.add_this_glibc();
        }
        format!("Run this on a machine whose architecture is {}", package_set.arch())
    }

    pub fn add_this_glibc(&self) -> String {
        let (install, glibc) = (self.process.advise("install"), host::glibc());
        if self.config_has_targets {
            format!(
                "To lock for this glibc too, add `{{glibc: \"{glibc}\"}}` to `targets` in {}, and run `{install}`",
                self.config_place
            )
        } else {
            format!("To lock for this glibc too, run `{install} --glibc {glibc}`")
        }
    }

    /// `probe -o` replaces its file, which may be the report of another node.
    fn unused_target_file(&self) -> String {
        let mut names = (1..).map(|number| format!("node-{number}.yaml"));
        names.find(|name| !exists(&self.root.join(name))).expect("the names never run out")
    }

    fn quoted_path(&self, name_in_project: &str) -> String {
        text::shell_word(&self.process.show(&self.root.join(name_in_project)))
    }
}
