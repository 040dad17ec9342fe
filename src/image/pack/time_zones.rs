//! The time zone database. Python's `zoneinfo` and glibc read it from the system, and a small base has none.

use std::path::Path;

use super::Packed;
use super::tree::Tree;
use crate::error::Result;
use crate::image::Image;
use crate::process::Process;
use crate::reporter::Silent;

const FOLDER: &str = "/usr/share/zoneinfo";
/// glibc's variable for another folder.
const VARIABLE: &str = "TZDIR";
/// Every database has this zone.
const UTC: &str = "UTC";
/// Two more copies of every zone, which few programs read, and this machine's own zone. The rest is under 1 MiB.
const LEFT_OUT: [&str; 3] = ["posix", "right", "localtime"];

impl Packed {
    /// A conda environment needs nothing here: its Python depends on conda's own database.
    pub(super) fn find_time_zones(&mut self, process: &Process) -> Result<()> {
        if !self.summary.has_venv() {
            return Ok(());
        }
        let mut candidates = process.path(VARIABLE).into_iter().chain([FOLDER.into()]);
        let found = candidates.find(|folder| folder.join(UTC).is_file());
        let Some(folder) = found.and_then(|folder| folder.canonicalize().ok()) else { return Ok(()) };
        let left_out = LEFT_OUT.map(|name| folder.join(name));
        let mut tree = Tree::new(&mut self.files);
        tree.add(&folder, Path::new(FOLDER), &|path| !left_out.iter().any(|other| other == path))?;
        // The user didn't name this folder, so its broken symlinks aren't worth a warning.
        tree.add_links(&Silent).map(drop)
    }
}

impl Image {
    /// A base's own database is preferred to this machine's.
    pub(super) fn add_time_zones(&mut self, packed: &Packed) -> Result<()> {
        if self.files.data(Path::new(FOLDER).join(UTC)).is_some() {
            return Ok(());
        }
        packed.files.under(Path::new(FOLDER)).try_for_each(|(path, node)| self.files.put_if_absent(path, node.clone()))
    }
}
