//! What every use case starts from: the process, and where the project, prefix, cache and catalog are.

use std::path::PathBuf;
use std::sync::{Arc, Once, OnceLock};

use crate::catalog::Catalog;
use crate::error::{Error, ErrorKind, Result};
use crate::fetch::{Fetcher, Mirrors};
use crate::model::{Arch, LockedEnvironment};
use crate::prefix::{Installed, Prefix, State};
use crate::process::Process;
use crate::project::{Advice, Project};
use crate::reporter::Reporter;
use crate::store::Store;
use crate::util::text;
use crate::{disk, slurm};

/// The locations that the user gave. `None` means the default.
#[derive(Clone)]
pub struct Places {
    pub project: Option<PathBuf>,
    pub prefix: Option<PathBuf>,
    pub cache_dir: Option<PathBuf>,
    pub catalog: Option<PathBuf>,
    /// The name of one of the project's environments.
    pub environment: Option<String>,
}

/// Where packages come from when the cache lacks them.
pub struct DownloadOptions {
    pub mirrors: Mirrors,
    /// A flat folder of archives that replaces every source.
    pub from: Option<String>,
}

#[derive(Clone)]
pub struct Context {
    pub process: Process,
    /// Absolute paths, from flags or variables.
    pub given: Places,
    /// Set once the project has been found, and narrowed to an environment if it has any.
    pub(super) selected: Option<Project>,
    /// Shared by the contexts of all environments, so that the file is read once.
    catalog: Arc<OnceLock<Result<LoadedCatalog>>>,
    catalog_warning: Arc<Once>,
}

struct LoadedCatalog {
    catalog: Catalog,
    /// Why the last `catalog update` isn't part of it.
    update_error: Option<Error>,
}

impl Context {
    /// A place that has no flag is taken from its variable.
    pub fn new(mut process: Process, flags: Places) -> Self {
        let mut place = |flag: Option<PathBuf>, name: &str, variable: &str| match flag {
            Some(path) => {
                process.place_flags.push(format!("{name} {}", text::shell_word(&path.to_string_lossy())));
                Some(process.absolute(&path))
            }
            None => process
                .path(variable)
                .inspect(|path| process.reporter.detail(format_args!("{name} is {}, from {variable}", path.display()))),
        };
        let given = Places {
            project: place(flags.project, "--project", "CUDAPIN_PROJECT"),
            prefix: place(flags.prefix, "--prefix", "CUDAPIN_PREFIX"),
            cache_dir: place(flags.cache_dir, "--cache-dir", "CUDAPIN_CACHE_DIR"),
            catalog: place(flags.catalog, "--catalog", "CUDAPIN_CATALOG"),
            environment: flags.environment,
        };
        Self { process, given, selected: None, catalog: Arc::default(), catalog_warning: Arc::new(Once::new()) }
    }

    pub(super) fn reporter(&self) -> &dyn Reporter {
        &*self.process.reporter
    }

    /// For work whose notes and warnings the user gets from another step.
    pub(super) fn silenced(&self) -> Self {
        // A warning that nobody sees must not count as given.
        Self { process: self.process.silenced(), catalog_warning: Arc::new(Once::new()), ..self.clone() }
    }

    /// If the project has named environments, it's narrowed to the one that was selected or named.
    pub(super) fn project(&self) -> Result<Project> {
        match &self.selected {
            Some(project) => Ok(project.clone()),
            None => self.narrow(self.whole_project()?),
        }
    }

    /// The project with all its environments.
    pub(super) fn whole_project(&self) -> Result<Project> {
        Project::find(&self.process, self.given.project.clone())
    }

    /// For a command that chooses a release. It names a project that was found above the working folder.
    pub(super) fn announced_project(&self) -> Result<Project> {
        let project = self.project()?;
        self.announce(&project);
        Ok(project)
    }

    pub(super) fn announce(&self, project: &Project) {
        if project.is_found_above {
            self.reporter()
                .note(format_args!("Using {}, from a folder above this one.", project.lock_path().display()));
        }
    }

    /// For a named environment with two architectures, it's the prefix of this machine's.
    pub(super) fn prefix(&self, project: &Project) -> Prefix {
        let locked = project.environment_name.as_ref().and_then(|_| project.locked_environment().ok().flatten());
        self.prefix_for(project, locked.map_or(Arch::HOST, |locked| locked.install_arch()))
    }

    pub(super) fn prefix_for(&self, project: &Project, arch: Arch) -> Prefix {
        let outer = self.outer_prefix(project);
        match &project.environment_name {
            Some(name) if !outer.is_toolkit() => outer.of_environment(name, arch),
            _ => outer,
        }
    }

    /// The project's one prefix, or the folder that holds those of its environments.
    pub(super) fn outer_prefix(&self, project: &Project) -> Prefix {
        self.prefix_at(self.given.prefix.clone().unwrap_or_else(|| project.prefix(&self.process)))
    }

    pub(super) fn prefix_at(&self, path: PathBuf) -> Prefix {
        Prefix::new(path, Arc::clone(&self.process.reporter))
    }

    /// For wording a hint. A lock that can't be read adds nothing to it, and is reported elsewhere.
    pub(super) fn advice(&self, project: &Project) -> Advice {
        self.advice_with(project, project.locked_environment().ok().flatten().as_ref())
    }

    pub(super) fn advice_with(&self, project: &Project, locked: Option<&LockedEnvironment>) -> Advice {
        let prefix = self.prefix(project);
        if prefix.state() == State::Foreign {
            return project
                .advice(&super::toolkit::process_with_own_prefix(self, &project.root, prefix.path()), locked);
        }
        project.advice(&self.process, locked)
    }

    pub(super) fn cache_dir(&self) -> Result<PathBuf> {
        let default = || Some(self.process.xdg("XDG_CACHE_HOME", ".cache")?.join("cudapin"));
        self.given.cache_dir.clone().or_else(default).ok_or_else(|| {
            Error::usage("HOME isn't set, so there is no default cache folder")
                .hint("Give --cache-dir, or set CUDAPIN_CACHE_DIR.")
        })
    }

    /// The user's own store alone.
    pub(super) fn store(&self) -> Result<Store> {
        self.open_store(&[])
    }

    /// A store that also reads from site caches: those in `flags`, or else those in the variable.
    pub(super) fn store_with_site_caches(&self, flags: &[PathBuf]) -> Result<Store> {
        let sites = if flags.is_empty() { self.process.path_list("CUDAPIN_SITE_CACHE") } else { flags.to_vec() };
        let sites: Vec<PathBuf> = sites.iter().map(|site| self.process.absolute(site)).collect();
        for site in &sites {
            if let Err(error) = disk::check_reachable(&Store::packages_folder(site).join(".")) {
                self.reporter().warn(format_args!("The site cache isn't used: {error}."));
            } else if !site.is_dir() {
                self.reporter().warn(format_args!("The site cache {} isn't there.", site.display()));
            }
        }
        self.open_store(&sites)
    }

    fn open_store(&self, sites: &[PathBuf]) -> Result<Store> {
        let store = Store::new(&self.cache_dir()?, sites, Arc::clone(&self.process.reporter));
        store.check_no_symlinks()?;
        Ok(store)
    }

    pub(super) fn fetcher(&self, options: &DownloadOptions) -> Result<Fetcher> {
        let from = options.from.clone().or_else(|| self.process.text("CUDAPIN_FROM"));
        Fetcher::new(&self.process, &options.mirrors, from.as_deref())
    }

    /// The catalog that was given. Otherwise the built-in one, merged with the last `catalog update`.
    pub(super) fn catalog(&self) -> Result<Catalog> {
        let loaded = self.catalog.get_or_init(|| self.load_catalog()).as_ref().map_err(Error::clone)?;
        if let Some(error) = &loaded.update_error {
            self.catalog_warning.call_once(|| {
                self.reporter()
                    .warn(format_args!("{error}. The built-in catalog is used until `cudapin catalog update`."));
            });
        }
        Ok(loaded.catalog.clone())
    }

    fn load_catalog(&self) -> Result<LoadedCatalog> {
        if let Some(path) = &self.given.catalog {
            return Ok(LoadedCatalog { catalog: Catalog::read(path)?, update_error: None });
        }
        let updated = self.store().ok().map(|store| store.catalog_path()).filter(|path| path.exists());
        Ok(match updated.map(|path| Catalog::read(&path)) {
            Some(Ok(updated)) => {
                LoadedCatalog { catalog: updated.merged_with(Catalog::built_in()), update_error: None }
            }
            unread => LoadedCatalog { catalog: Catalog::built_in(), update_error: unread.and_then(Result::err) },
        })
    }

    /// From now on, Ctrl-C or SIGTERM cancels Slurm jobs, removes temporary files and reports an error before the
    /// process ends. Calling it again does nothing.
    pub fn clean_up_on_interrupt(&self) {
        static HANDLER: Once = Once::new();
        let reporter = Arc::clone(&self.process.reporter);
        let on_signal = move || {
            let error = if slurm::cancel_all() > 0 {
                Error::new(ErrorKind::Interrupted, "interrupted. The jobs were cancelled")
            } else {
                Error::new(ErrorKind::Interrupted, "interrupted. Nothing was left half done")
                    .hint("Run the same command again; any download resumes where it stopped.")
            };
            reporter.interrupted(&error);
        };
        HANDLER.call_once(|| disk::clean_up_on_signal(on_signal));
    }
}

/// What is installed in `prefix`, or an error that says why nothing is.
pub fn require_installed(process: &Process, prefix: &Prefix) -> Result<Installed> {
    prefix.installed()?.ok_or_else(|| not_installed(process, prefix))
}

pub fn not_installed(process: &Process, prefix: &Prefix) -> Error {
    let install = process.advise("install");
    let path = prefix.path().display();
    match prefix.state() {
        State::Foreign => Error::new(ErrorKind::PrefixMissing, format!("{path} wasn't installed by cudapin"))
            .hint("This command needs a prefix from `cudapin install`. `run`, `env`, `rpath`, `doctor` and `test` take any CUDA root."),
        State::Unreadable => Error::new(ErrorKind::PermissionDenied, format!("can't read the prefix {path}")),
        State::Ours => {
            Error::new(ErrorKind::PrefixDamaged, format!("{path} is incomplete")).hint(format!("Run `{install}`."))
        }
        State::Absent | State::Empty => Error::new(ErrorKind::PrefixMissing, format!("no CUDA is installed at {path}"))
            .hint(format!("Run `{install}`. If it's installed elsewhere, give --prefix or --project.")),
    }
}

/// Like [`require_installed`], and also refuses a prefix with a damaged library or program. A program that started
/// with one would silently use another CUDA, or the CPU.
pub fn require_undamaged(process: &Process, prefix: &Prefix) -> Result<Installed> {
    let installed = require_installed(process, prefix)?;
    match prefix.damage_to_code(&installed).iter().find(|finding| finding.path != "licenses") {
        Some(first) => {
            prefix.check_readable(&installed)?;
            let message = format!("{} is damaged: {} is {}", prefix.path().display(), first.path, first.problem);
            Err(Error::new(ErrorKind::PrefixDamaged, message)
                .hint(format!("Run `{}`.", process.advise("verify --repair"))))
        }
        None => Ok(installed),
    }
}
