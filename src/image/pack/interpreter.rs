//! The Python that a venv was made from, and which of its files the venv needs.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use itertools::Itertools;

use super::tree::{Tree, file_name, replace_data, unreadable};
use crate::disk::{self, FileSystem, Local};
use crate::error::{Error, Result};
use crate::image::data::Data;
use crate::image::files::{Layer, Node};
use crate::python::{Environment, has_site_packages_name, normalised_name};
use crate::util::text;

/// Where a conda installation keeps its cache and its other environments.
const CONDA_OWN_FOLDERS: [&str; 3] = ["pkgs", "envs", "conda-bld"];
/// Data that a self-contained Python, such as uv's, keeps beside its standard library.
const PRIVATE_DATA: [&str; 5] = ["lib/tcl*", "lib/tk*", "lib/itcl*", "lib/thread*", "share/terminfo"];

/// Its paths have no symlinks.
pub struct BasePython {
    pub prefix: PathBuf,
    pub executable: PathBuf,
    /// The name of the standard library's folder, such as `python3.11`.
    library_name: String,
}

pub fn is_conda(root: &Path) -> bool {
    root.join("conda-meta").is_dir()
}

pub fn add_conda_root(tree: &mut Tree<'_>, root: &Path, to: &Path, generated: &[PathBuf]) -> Result<()> {
    let own_folders = CONDA_OWN_FOLDERS.map(|name| root.join(name));
    tree.add(root, to, &|path| !own_folders.iter().chain(generated).any(|other| other == path))
}

pub fn broken(message: String) -> Error {
    Error::invalid_input(message).hint("Make the environment again, or load the module that has its Python.")
}

/// The real path of an environment's interpreter.
pub fn real_interpreter(link: &Path) -> Result<PathBuf> {
    link.canonicalize().map_err(|error| {
        let last =
            std::iter::successors(Some(link.to_owned()), |link| Some(link.parent()?.join(link.read_link().ok()?)));
        let target = last.take(40).last().unwrap_or_default();
        broken(format!("its interpreter, {}, can't be read: {error}", target.display())).caused_by(error)
    })
}

impl BasePython {
    pub fn of(venv: &Environment, real_root: &Path) -> Result<Self> {
        let link = venv.interpreter().ok_or_else(|| broken("it has no bin/python".to_owned()))?;
        let mut executable = real_interpreter(&link)?;
        let site = venv.site_packages.first().filter(|site| site.starts_with(&venv.root));
        let library_name = site.and_then(|site| site.parent()).map(|folder| file_name(folder).into_owned());
        let library_name = library_name.ok_or_else(|| broken("it has no site-packages folder".to_owned()))?;
        // With `--copies`, only pyvenv.cfg says where the interpreter came from.
        if executable.starts_with(real_root) {
            let home = venv.venv_config().remove("home").unwrap_or_default();
            executable = real_interpreter(&Path::new(&home).join(&library_name))?;
        }
        let has_library = |prefix: &&Path| {
            ["lib", "lib64"].iter().any(|lib| prefix.join(lib).join(&library_name).join("os.py").is_file())
        };
        let prefix = executable.ancestors().nth(2).filter(has_library).ok_or_else(|| {
            broken(format!("it's for {library_name}, and {} has no such standard library", executable.display()))
        })?;
        Ok(Self { prefix: prefix.to_owned(), executable, library_name })
    }

    /// Whether its prefix also holds the rest of the system.
    pub fn is_system(&self) -> bool {
        ["/", "/usr", "/usr/local"].iter().any(|prefix| self.prefix == Path::new(prefix))
    }

    /// Returns the interpreter's path in the image.
    pub fn add_to(&self, tree: &mut Tree<'_>, to: &Path, with_packages: bool) -> Result<PathBuf> {
        match (is_conda(&self.prefix), with_packages) {
            (true, true) => add_conda_root(tree, &self.prefix, to, &[])?,
            (true, false) => self.add_conda_dependencies(tree, to)?,
            (false, _) => self.add_installation(tree, to, with_packages)?,
        }
        let interpreter = to.join("bin").join(file_name(&self.executable).as_ref());
        if tree.place_of(&self.executable) != Some(&interpreter) {
            tree.add(&self.executable, &interpreter, &|_| true)?;
        }
        // Python looks for itself in `home` under the name that it was started by.
        for alias in self.names().map(|name| to.join("bin").join(name)) {
            if alias != interpreter {
                tree.link(&alias, &interpreter)?;
            }
        }
        Ok(interpreter)
    }

    pub fn names(&self) -> [&str; 3] {
        ["python", "python3", &self.library_name]
    }

    fn add_installation(&self, tree: &mut Tree<'_>, to: &Path, with_packages: bool) -> Result<()> {
        let name = &self.library_name;
        let mut patterns = vec![format!("lib*/{name}"), format!("lib*/lib{name}.so*"), format!("include/{name}*")];
        if with_packages {
            // Where Debian's and Red Hat's Pythons also look.
            patterns.extend(["lib/python3/dist-packages".to_owned(), format!("local/lib*/{name}")]);
        }
        if !self.is_system() {
            patterns.extend(PRIVATE_DATA.map(str::to_owned));
        }
        let wanted = |path: &Path| {
            let is_at_top = path.parent().is_some_and(|folder| folder.ends_with(name));
            // CPython's own test suite and its static library are half of an installation.
            let is_unused = is_at_top && path.ends_with("test") || text::matches("libpython*.a", &file_name(path));
            !is_unused && (with_packages || !(is_at_top && has_site_packages_name(path)))
        };
        for relative in patterns.iter().flat_map(|pattern| self.matching(pattern)) {
            let from = self.prefix.join(&relative);
            let folder = from.parent().unwrap_or(&from).canonicalize().map_err(unreadable)?;
            let real = folder.join(file_name(&from).as_ref());
            match tree.place_of(&real).filter(|_| real != from).cloned() {
                // `lib64` may be a symlink to `lib`.
                Some(copy) => tree.link(&to.join(relative), &copy)?,
                None => tree.add(&real, &to.join(relative), &wanted)?,
            }
        }
        // Debian's pyconfig.h only includes the real one, from a folder that just the system's compiler searches.
        for real in self.matching(&format!("include/*-linux-gnu/{name}/pyconfig.h")).iter().take(1) {
            let data = Data::of_file(&self.prefix.join(real)).map_err(unreadable)?;
            tree.files.put(to.join("include").join(name).join("pyconfig.h"), Node::file(data, false, Layer::App))?;
        }
        Ok(())
    }

    /// The paths below the prefix that match, relative to it.
    fn matching(&self, pattern: &str) -> Vec<PathBuf> {
        Local.glob(&self.prefix, pattern).into_iter().map(|path| disk::relative(&self.prefix, &path)).collect()
    }

    /// A conda installation can hold gigabytes that the venv can't see, so this takes only what Python depends on.
    fn add_conda_dependencies(&self, tree: &mut Tree<'_>, to: &Path) -> Result<()> {
        let packages = Environment::at(&self.prefix).map(|conda| conda.packages).unwrap_or_default();
        // conda makes Python depend on pip, which the venv has its own copy of, or none.
        let mut seen = BTreeSet::from(["pip".to_owned()]);
        let mut names = vec!["python".to_owned()];
        let mut files = BTreeSet::new();
        while let Some(name) = names.pop() {
            for package in packages.iter().filter(|package| package.name == name && seen.insert(name.clone())) {
                let requirements = package.requirements();
                names.extend(requirements.iter().filter_map(|spec| spec.split(' ').next()).map(normalised_name));
                files.extend(package.files());
                package.check_records_were_read()?;
            }
        }
        let folders: BTreeSet<&Path> = files.iter().flat_map(|file| file.ancestors()).collect();
        tree.add(&self.prefix, to, &|path| folders.contains(path))
    }
}

/// Points a packed venv at `interpreter`, the packed copy of its base.
pub fn repoint_venv(tree: &mut Tree<'_>, venv: &Environment, root: &Path, interpreter: &Path) -> Result<()> {
    let home = interpreter.parent().unwrap_or(interpreter);
    let prefix = home.parent().unwrap_or(home);
    let mut config = venv.venv_config();
    // It's the command line that made the venv, with this machine's paths.
    config.remove("command");
    for (key, value) in &mut config {
        let path = match key.as_str() {
            "executable" | "base-executable" => interpreter,
            "base-prefix" | "base-exec-prefix" => prefix,
            _ => continue,
        };
        *value = path.display().to_string();
    }
    config.insert("home".to_owned(), home.display().to_string());
    let text = config.iter().map(|(key, value)| format!("{key} = {value}\n")).join("");
    replace_data(tree.files, &root.join("pyvenv.cfg"), Data::Bytes(text.into()))
}
