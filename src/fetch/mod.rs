//! Fetching packages from a server or a local folder, and checking them against the lock.

mod address;
mod clients;
mod conda_caches;
mod connection;
mod http;
mod index;
mod locate;
mod logins;
mod partial;
mod proxy;
mod ranges;
mod registry;
mod registry_login;
mod settings;
mod sources;
mod tls;
mod transfer;

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

pub use address::Address;
pub use http::Http;
pub use index::ListedFile;
pub use partial::Partial;
pub use registry::Registry;
pub use settings::{Role, Scope};
pub use sources::{Mirrors, Root, Sources, nvidia_root};

use itertools::Itertools;
use url::Url;

use crate::error::{Error, ErrorKind, Result};
use crate::model::Package;
use crate::process::Process;

use crate::util::pipe;
use crate::util::{text, threads};

const FETCH_ELSEWHERE_HINT: &str = "Run `cudapin fetch --to DIR` on a machine with a connection, then use --from DIR here. \
    Give fetch the same lock or flags, no --from or CUDAPIN_FROM, and --image for a base. The cache keeps no archives.";

/// Two workers fetch packages, with this many connections each. The first starts on the largest package, which decides
/// the total time.
const CONNECTIONS_PER_WORKER: [usize; 2] = [7, 3];

pub struct Fetcher {
    http: Arc<Http>,
    sources: Sources,
    from: Option<Address>,
    offline: bool,
    /// Set when one package has failed, so that the others stop too.
    cancelled: AtomicBool,
    /// The roots that couldn't be reached. Later packages try them last.
    unreachable_roots: Mutex<Vec<Url>>,
}

impl Fetcher {
    pub fn new(process: &Process, mirrors: &Mirrors, from: Option<&str>) -> Result<Self> {
        let from = from.map(|text| Address::folder(text, process).map_err(|error| error.at("--from"))).transpose()?;
        let http = Http::new(process, mirrors.offline);
        let sources = Sources::new(mirrors, process, Scope::Project)?;
        Ok(Self {
            http,
            sources,
            from,
            offline: mirrors.offline,
            cancelled: AtomicBool::new(false),
            unreachable_roots: Mutex::default(),
        })
    }

    pub fn is_cancelled(&self) -> bool {
        self.cancelled.load(Ordering::Relaxed)
    }

    /// Whether fetching `package` means a download, which takes room on disk until it's unpacked.
    pub fn is_remote(&self, package: &Package) -> bool {
        self.roots(package).is_ok_and(|roots| {
            roots.iter().take_while(|root| root.role != Role::CondaCache).any(|root| root.address.local().is_none())
        })
    }

    /// When only local files may be used, fails with a list of all the missing ones, so that one trip can fetch them.
    pub fn check_available(&self, packages: &[&Package]) -> Result<()> {
        let folder = self.from.as_ref().and_then(Address::local);
        if !self.offline && folder.is_none() {
            return Ok(());
        }
        let is_here = |package: &Package| {
            let roots = self.roots(package).unwrap_or_default();
            roots.iter().filter_map(|root| self.locate(root, package).ok()?.local()).any(|path| path.is_file())
        };
        let missing: Vec<_> = packages.iter().filter(|package| !is_here(package)).collect();
        if missing.is_empty() {
            return Ok(());
        }
        if let Some(folder) = &folder {
            crate::disk::check_reachable(&folder.join(&missing[0].file)).map_err(|error| error.at("--from"))?;
        }
        let place = match folder {
            Some(folder) if folder.is_dir() => format!(" from {}", folder.display()),
            Some(folder) => format!(", and there is no folder {}", folder.display()),
            None => ", and --offline is set".to_owned(),
        };
        let list =
            missing.iter().map(|package| format!("\n  {} ({})", package.file, text::size(package.size))).join("");
        Err(Error::new(ErrorKind::Offline, format!("{} missing{place}:{list}", text::count(missing.len(), "archive")))
            .hint(FETCH_ELSEWHERE_HINT))
    }

    /// Runs `work` on each package, a few at a time, with the number of connections that it may use.
    pub fn for_each(&self, packages: &[&Package], work: impl Fn(&Package, usize) -> Result<()> + Sync) -> Result<()> {
        let mut packages = packages.to_vec();
        packages.sort_by_key(|package| std::cmp::Reverse(package.size));
        let mut queue = packages.into_iter();
        let workers = if threads::are_scarce() { &[1][..] } else { &CONNECTIONS_PER_WORKER };
        let first_jobs: Vec<_> = workers.iter().zip(queue.by_ref()).collect();
        let queue = Mutex::new(queue);
        let worker = |connections: usize, first: &Package| {
            let mut next = Some(first);
            while let Some(package) = next
                && !self.is_cancelled()
            {
                // Report only the first failure. Later ones just come from the cancellation.
                if let Err(error) = work(package, connections)
                    && !self.cancelled.swap(true, Ordering::Relaxed)
                {
                    return Err(error);
                }
                next = queue.lock().ok().and_then(|mut queue| queue.next());
            }
            Ok(())
        };
        std::thread::scope(|scope| {
            let mut first_jobs = first_jobs.into_iter();
            let own = first_jobs.next();
            let others: Vec<_> = first_jobs
                .map(|(connections, first)| threads::spawn_scoped(scope, || worker(*connections, first)))
                .try_collect()?;
            own.map_or(Ok(()), |(connections, first)| worker(*connections, first))?;
            others.into_iter().try_for_each(threads::join)
        })
    }

    /// Streams a package to `consume`, as [`Self::transfer`] does.
    pub fn fetch<T>(
        &self,
        package: &Package,
        partial: Partial<'_>,
        connections: usize,
        mut consume: impl FnMut(pipe::Reader) -> Result<T>,
    ) -> Result<T> {
        self.try_each_root(package, |pinned| self.transfer(pinned, partial, connections, &mut consume))
    }

    /// Returns the path of the verified archive: the source's own file if that is local, or else `partial`.
    pub fn fetch_to_file(&self, package: &Package, partial: &Path, connections: usize) -> Result<PathBuf> {
        self.try_each_root(package, |pinned| self.transfer_whole(pinned, partial, connections))
    }
}
