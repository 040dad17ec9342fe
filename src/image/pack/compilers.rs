//! Packages such as Triton that build C code while they run. `manifests/run-time-compilers.yaml` lists them.

use std::path::Path;

use super::environment::Details;
use super::{PACK, PackedEnvironment};
use crate::catalog::RunTimeCompiler;
use crate::elf;
use crate::error::Result;
use crate::image::Image;
use crate::image::data::Data;
use crate::image::files::{Layer, Node};
use crate::model::Component;

impl Image {
    /// `add_gcc` is the advice for getting a compiler into the lock.
    pub(super) fn meet_compiler_needs(
        &mut self,
        environment: &PackedEnvironment,
        details: &Details,
        add_gcc: &str,
    ) -> Result<()> {
        for needs in RunTimeCompiler::all()
            .iter()
            .filter(|it| environment.packages.iter().any(|package| it.packages.contains(&package.name)))
        {
            // The linker needs a libcuda, in a folder that is the same under every container runtime.
            let header = environment.source.site_file(&needs.driver_header);
            let header = header.and_then(|path| std::fs::read(path).ok()).unwrap_or_default();
            let stubs = Path::new(PACK).join("lib/stubs");
            let stub = Data::Bytes(elf::driver_stub(self.arch, &String::from_utf8_lossy(&header)));
            self.files.put(stubs.join("libcuda.so.1"), Node::file(stub, true, Layer::App))?;
            self.files.put(stubs.join("libcuda.so"), Node::symlink("libcuda.so.1", Layer::App))?;
            self.set_default(&needs.driver_variable, &stubs.to_string_lossy());

            let problem = format!("{} compiles C code when it runs, and", needs.title);
            let mut packed = details.folders.iter().flat_map(|folder| self.files.under(folder));
            if !packed.any(|(path, _)| path.ends_with("Python.h")) {
                self.warnings.push(format!(
                    "{problem} the environment's Python has no headers. Make it from a Python that has them, such as uv's or conda's."
                ));
            }
            let has_compiler = self.locked.package_set(self.arch).has(Component::GCC)
                || self.settings.env.contains_key("CC")
                || ["gcc", "clang"].iter().any(|name| self.find_command(name).is_some())
                // conda's compiler has a longer name, and its activation script sets CC.
                || environment.commands.iter().any(|command| command.name.ends_with("-linux-gnu-cc"));
            if !has_compiler && self.glibc.is_some() {
                self.warnings.push(format!("{problem} the image has no C compiler. {add_gcc} if you use it."));
            }
        }
        Ok(())
    }
}
