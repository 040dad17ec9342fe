//! Finding a Python environment's parts from any path that a user might give for it.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use itertools::Itertools;

use super::Installed;
use crate::disk::{FileSystem, Local};
use crate::error::Result;
use crate::model::Version;
use crate::process::Process;
use crate::util::text;

const VENV_CONFIG: &str = "pyvenv.cfg";
const MAX_VENV_CONFIG_BYTES: u64 = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum EnvironmentKind {
    /// Made by `venv`, virtualenv or uv.
    Venv,
    /// Made by conda, mamba or pixi.
    Conda,
    /// Python's own installation, such as pyenv's.
    Installation,
    /// A bare folder of packages, such as `pip install --target` fills.
    Folder,
}

#[derive(Clone, Debug)]
pub struct Environment {
    /// As the user gave it: symlinks aren't resolved.
    pub root: PathBuf,
    pub kind: EnvironmentKind,
    /// In the order of Python's search. A venv's base comes last, if the venv uses its packages.
    pub site_packages: Vec<PathBuf>,
    /// Wheels first, then conda's packages. A Python package from conda may be listed as both.
    pub packages: Vec<Installed>,
    /// This machine's, or an image's. Read the environment through it.
    pub file_system: Arc<dyn FileSystem>,
}

impl Environment {
    /// `path` is the environment's root, its `python`, or its site-packages. `None` if it's something else.
    pub fn at(path: &Path) -> Option<Self> {
        Self::in_file_system(Arc::new(Local), path)
    }

    pub fn in_file_system(files: Arc<dyn FileSystem>, path: &Path) -> Option<Self> {
        let file_system = Arc::clone(&files);
        let Some((root, kind)) = root_of(&*files, path) else {
            let packages = Installed::wheels_in(&files, path);
            let site_packages = vec![path.to_owned()];
            return (!packages.is_empty() || is_site_packages(&*files, path)).then(|| Self {
                root: path.to_owned(),
                kind: EnvironmentKind::Folder,
                site_packages,
                packages,
                file_system,
            });
        };
        let site_packages = site_packages_under(&*files, &root);
        let mut environment = Self { site_packages, root, kind, packages: Vec::new(), file_system };
        let shared_base = environment.base().filter(|_| environment.uses_base_packages());
        environment.site_packages.extend(shared_base.iter().flat_map(|base| site_packages_under(&*files, base)));
        let wheels = environment.site_packages.iter().flat_map(|site| Installed::wheels_in(&files, site));
        let conda_roots = [&environment.root].into_iter().chain(&shared_base);
        environment.packages =
            wheels.chain(conda_roots.flat_map(|root| Installed::conda_packages_in(&files, root))).collect();
        Some(environment)
    }

    /// The venv or conda environment that the shell has activated.
    pub fn active(process: &Process) -> Option<Self> {
        Self::at(&Self::active_root(process)?)
    }

    pub fn active_root(process: &Process) -> Option<PathBuf> {
        process.path("VIRTUAL_ENV").or_else(|| process.path("CONDA_PREFIX"))
    }

    /// The nearest venv or conda environment that holds `path`, or else the environment that `path` is.
    pub fn around(path: &Path) -> Option<Self> {
        Self::at(path.ancestors().find(|folder| is_venv_or_conda(&Local, folder)).unwrap_or(path))
    }

    /// The site-packages folder that holds `file`, going by its path.
    pub fn site_packages_above(file: &Path) -> Option<&Path> {
        file.ancestors().skip(1).find(|folder| has_site_packages_name(folder))
    }

    /// It may be a symlink whose target is missing.
    pub fn interpreter(&self) -> Option<PathBuf> {
        ["bin/python", "bin/python3"]
            .map(|name| self.root.join(name))
            .into_iter()
            .find(|path| is_file_or_symlink(&*self.file_system, path))
    }

    /// Python's major and minor version.
    pub fn python(&self) -> Option<Version> {
        self.python_tag()?.trim_end_matches('t').parse().ok()
    }

    /// `3.11` for `lib/python3.11`. A free-threaded build's ends in `t`.
    pub(super) fn python_tag(&self) -> Option<&str> {
        self.site_packages.first()?.parent()?.file_name()?.to_str()?.strip_prefix("python")
    }

    /// The keys and values of a venv's `pyvenv.cfg`. Empty for other kinds.
    pub fn venv_config(&self) -> BTreeMap<String, String> {
        let config = self.file_system.text(&self.root.join(VENV_CONFIG), MAX_VENV_CONFIG_BYTES).unwrap_or_default();
        let pairs = config.lines().filter_map(|line| line.split_once('='));
        pairs.map(|(key, value)| (key.trim().to_lowercase(), value.trim().to_owned())).collect()
    }

    /// The root of the Python that a venv was made from.
    pub fn base(&self) -> Option<PathBuf> {
        Some(Path::new(self.venv_config().get("home")?).parent()?.to_owned())
    }

    pub fn uses_base_packages(&self) -> bool {
        self.venv_config().get("include-system-site-packages").is_some_and(|value| value.eq_ignore_ascii_case("true"))
    }

    /// The installed package that `pattern` matches, in which one `*` stands for any text.
    pub fn package(&self, pattern: &str) -> Option<&Installed> {
        self.packages.iter().find(|package| text::matches(pattern, &package.name))
    }

    /// Call this before relying on what was read from the packages. See [`Installed::check_records_were_read`].
    pub fn check_records_were_read(&self) -> Result<()> {
        self.packages.iter().try_for_each(Installed::check_records_were_read)
    }

    /// The file that Python would find at this path below site-packages.
    pub fn site_file(&self, relative: &str) -> Option<PathBuf> {
        self.site_packages.iter().map(|site| site.join(relative)).find(|path| self.file_system.exists(path))
    }
}

fn is_python(name: &OsStr) -> bool {
    name.as_encoded_bytes().starts_with(b"python")
}

fn is_file_or_symlink(files: &dyn FileSystem, path: &Path) -> bool {
    files.is_file(path) || files.is_symlink(path)
}

fn is_site_packages(files: &dyn FileSystem, path: &Path) -> bool {
    files.is_dir(path) && has_site_packages_name(path)
}

pub fn has_site_packages_name(path: &Path) -> bool {
    path.ends_with("site-packages") || path.ends_with("dist-packages")
}

fn is_venv_or_conda(files: &dyn FileSystem, root: &Path) -> bool {
    files.is_file(&root.join(VENV_CONFIG)) || files.is_dir(&root.join("conda-meta"))
}

fn root_of(files: &dyn FileSystem, path: &Path) -> Option<(PathBuf, EnvironmentKind)> {
    let is_interpreter =
        path.file_name().is_some_and(is_python) && !files.is_dir(path) && is_file_or_symlink(files, path);
    let root = if is_interpreter {
        path.parent().filter(|folder| folder.ends_with("bin"))?.parent()?
    } else if is_site_packages(files, path) {
        // Only when it belongs to a venv or conda: Debian's Python has several such folders, and one was named.
        path.ancestors().nth(3).filter(|root| is_venv_or_conda(files, root))?
    } else {
        path
    };
    let kind = if files.is_file(&root.join(VENV_CONFIG)) {
        EnvironmentKind::Venv
    } else if files.is_dir(&root.join("conda-meta")) {
        EnvironmentKind::Conda
    } else if !site_packages_under(files, root).is_empty() {
        EnvironmentKind::Installation
    } else {
        return None;
    };
    Some((root.to_owned(), kind))
}

fn site_packages_under(files: &dyn FileSystem, root: &Path) -> Vec<PathBuf> {
    // Red Hat's Python keeps compiled packages in lib64, and Debian's calls the folder dist-packages.
    let pythons = ["lib", "lib64", "local/lib"].into_iter().flat_map(|lib| {
        let lib = root.join(lib);
        files.names_in(&lib).into_iter().filter(|name| is_python(name)).map(move |name| lib.join(name))
    });
    // conda has a symlink from python3.1 to python3.11.
    let pythons = pythons.filter(|python| !files.is_symlink(python));
    let sites = pythons.flat_map(|python| ["site-packages", "dist-packages"].map(|name| python.join(name)));
    sites.filter(|site| files.is_dir(site)).unique_by(|site| files.real_path(site)).collect()
}
