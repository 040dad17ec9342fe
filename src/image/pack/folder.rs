//! `--format folder`: the packed programs and CUDA's libraries, laid out under [`PACK`] to run from any path.
//!
//! A program's rpath is `$ORIGIN/../lib`, and it's a `DT_RPATH`, so it also serves NVIDIA's libraries, which are unchanged.

use std::path::{Path, PathBuf};

use super::tree::file_name;
use super::{PACK, PROGRAM_LIBRARIES, Packed};
use crate::error::{Error, Result};
use crate::image::files::{Files, Layer, Node};
use crate::image::{Additions, Image};
use crate::model::{Compatibility, Component};
use crate::prefix::Tree;
use crate::project::LOCK_FILE;
use crate::reporter::Reporter;

const DOCUMENTS: &str = "/opt/pack/share/cudapin";

impl Image {
    pub(in crate::image) fn fill_folder(
        &mut self,
        packed: &Packed,
        cuda: &Tree,
        lock_text: String,
        additions: &Additions,
        reporter: &dyn Reporter,
    ) -> Result<()> {
        if let Some(path) = packed.fixed_paths.keys().next() {
            return Err(Error::invalid_input(format!("a program loads {} by that very path", path.display()))
                .hint("Link it with -L and -l instead, or use --format sif."));
        }
        self.add_packed_files(packed)?;
        for (name, item) in cuda.items() {
            // Each file's name starts with `generations/ID`.
            let name = &Path::new(&name).iter().skip(2).collect::<PathBuf>();
            let is_library =
                name.parent() == Some(Path::new("lib")) && Component::of_library(&file_name(name)).is_some();
            if is_library {
                self.files.put(Path::new(PROGRAM_LIBRARIES).join(file_name(name).as_ref()), Node::of_cuda(item))?;
            } else if name.starts_with("licenses") {
                self.files.put(Path::new(DOCUMENTS).join(name), Node::of_cuda(item))?;
            }
        }
        let mut copies = Files::default();
        additions.copies.add_to(&mut copies, reporter)?;
        for (path, node) in copies.under(Path::new("/")) {
            self.files.put(Path::new(PACK).join(path.strip_prefix("/").unwrap_or(path)), node.clone())?;
        }
        self.warnings.extend_from_slice(&additions.copies.warnings);
        self.files.put(Path::new(DOCUMENTS).join(LOCK_FILE), Node::text(lock_text, Layer::App))?;
        self.files.put(Path::new(DOCUMENTS).join("sbom.cdx.json"), Node::text(self.sbom.clone() + "\n", Layer::App))?;
        self.warn_of_what_a_folder_lacks(packed);
        Ok(())
    }

    fn warn_of_what_a_folder_lacks(&mut self, packed: &Packed) {
        if self.locked.compatibility == Compatibility::Forward {
            self.warnings.push(format!(
                "A folder has no forward-compatibility driver, so it needs a driver that runs CUDA {} by itself.",
                self.locked.cuda
            ));
        }
        let oldest = self.locked.targets_for(self.arch).map(|target| &target.glibc).min();
        if let Some((needed, oldest)) = packed.glibc.as_ref().zip(oldest).filter(|(needed, oldest)| needed > oldest) {
            self.warnings.push(format!(
                "The programs need glibc {needed}, and a target has {oldest}, where they won't start. A SIF brings its own glibc."
            ));
        }
    }
}
