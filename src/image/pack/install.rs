//! Putting what was packed into an image, on top of its base and its CUDA.

use std::path::Path;

use super::activation::ACTIVATION;
use super::{PACK, Packed, Remedies};
use crate::disk;
use crate::error::Result;
use crate::image::files::{Layer, Node};
use crate::image::{Image, PREFIX};
use crate::model::Component;

impl Image {
    /// `libc_folder` is where the base's loader always looks. It's `None` without a base.
    pub(in crate::image) fn add_packed(
        &mut self,
        packed: &Packed,
        libc_folder: Option<&Path>,
        remedies: &Remedies,
    ) -> Result<()> {
        self.add_packed_files(packed)?;
        self.share_cuda_libraries(packed)?;
        for (path, target) in &packed.fixed_paths {
            self.files.put_if_absent(path, Node::symlink(target, Layer::App))?;
        }
        if let Some(libc_folder) = libc_folder {
            self.offer_libraries(packed, libc_folder)?;
            packed.certificates.iter().try_for_each(|certificates| self.add_certificates(certificates))?;
            self.add_time_zones(packed)?;
        } else {
            // As for the lock's CUDA: every loader searches one of the two.
            ["/usr/lib", "/usr/lib64"].iter().try_for_each(|folder| self.offer_cuda(packed, Path::new(folder)))?;
        }

        let environments = packed.summary.environments.iter().zip(&packed.environments);
        for (index, (environment, details)) in environments.enumerate() {
            if index == 0 {
                self.activate(environment, details)?;
            }
            self.meet_compiler_needs(environment, details, &remedies.add(Component::GCC))?;
        }
        Ok(())
    }

    pub(super) fn add_packed_files(&mut self, packed: &Packed) -> Result<()> {
        self.packed = packed.summary.clone();
        self.warnings.extend(packed.warnings.iter().cloned());
        // A base that cudapin built may hold an earlier version of the same environment.
        for folder in packed.environments.iter().flat_map(|details| &details.folders) {
            self.files.remove(folder);
            self.files.remove(ACTIVATION);
        }
        let mut nodes = packed.files.iter().filter(|(path, _)| path.starts_with(PACK));
        nodes.try_for_each(|(path, node)| self.files.put(path, node.clone()))
    }

    /// A lock with nvcc has cudart even if an environment supplies it, because nvcc looks for it beside itself. The prefix's
    /// file becomes a symlink to the environment's, so that no process can load both. `prefix/verify.rs` allows it.
    fn share_cuda_libraries(&mut self, packed: &Packed) -> Result<()> {
        for library in packed.environments.iter().flat_map(|details| &details.cuda_libraries) {
            let in_prefix = Path::new(PREFIX).join("lib").join(library.file_name().unwrap_or_default());
            if self.files.get(&in_prefix).is_some_and(|node| node.layer == Layer::Cuda) {
                let (file, library) = (self.files.resolve(in_prefix), self.files.resolve_parent(library));
                let target = disk::relative(file.parent().unwrap_or(&file), &library);
                self.files.put(file, Node::symlink(target, Layer::Cuda))?;
            }
        }
        Ok(())
    }

    /// Links the libraries from the loader's own folder, for files that no rpath leads to them. The base's own are left
    /// as they are, since its programs were built for them.
    fn offer_libraries(&mut self, packed: &Packed, libc_folder: &Path) -> Result<()> {
        for library in &packed.libraries {
            let default = libc_folder.join(library.path.file_name().unwrap_or_default());
            let is_too_new = library.glibc > self.glibc;
            if is_too_new && self.files.get(&default).is_some_and(|node| node.layer == Layer::Base) {
                self.files.remove(&library.path);
            }
            self.files.put_if_absent(default, Node::symlink(&library.path, Layer::App))?;
        }
        self.offer_cuda(packed, libc_folder)
    }

    /// An environment's CUDA stands in for the components that the image leaves out, so other programs must find it too.
    fn offer_cuda(&mut self, packed: &Packed, folder: &Path) -> Result<()> {
        for library in packed.environments.iter().flat_map(|details| &details.cuda_libraries) {
            let link = folder.join(library.file_name().unwrap_or_default());
            self.files.put_if_absent(link, Node::symlink(library, Layer::App))?;
        }
        Ok(())
    }

    /// Sets a variable, unless the user has.
    pub(super) fn set_default(&mut self, name: &str, value: &str) {
        self.settings.env.entry(name.to_owned()).or_insert_with(|| value.to_owned());
    }

    /// The script that activates the packed environment, if it has one.
    pub(in crate::image) fn activation_script(&self) -> Option<&'static str> {
        self.files.data(ACTIVATION).map(|_| ACTIVATION)
    }
}

impl Packed {
    /// Whether `--pack` put this very node in the image, and no `--copy` has replaced it.
    pub(in crate::image) fn holds(&self, path: &Path, node: &Node) -> bool {
        use crate::image::files::Kind::{File, Symlink};
        match (self.files.get_no_follow(path).map(|own| &own.kind), &node.kind) {
            (Some(File(own)), File(data)) => std::sync::Arc::ptr_eq(own, data),
            (Some(_), _) => true,
            (None, Symlink(target)) => target.starts_with(PACK),
            (None, _) => false,
        }
    }
}
