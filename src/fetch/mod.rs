//! A package's bytes, from wherever they are, checked against the lock.

mod address;
mod http;
mod index;
mod partial;
mod ranges;
mod sources;

use std::io::{self, Read, Seek};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::SyncSender;

use sha2::Digest;

pub use address::Address;
pub use http::Http;
pub use index::Listed;
pub use partial::Partial;
pub use sources::{Mirrors, Sources};

use crate::error::{Error, Result};
use crate::model::{Package, Sha256, Source};
use crate::process::Process;
use crate::ui;
use crate::util::pipe::{self, Piece};
use crate::util::text;

/// Connections for the packages fetched at once. The largest goes first, and sets the pace.
const LANES: [usize; 2] = [8, 4];

pub struct Fetcher {
    http: Arc<Http>,
    sources: Sources,
    from: Option<Address>,
    offline: bool,
    /// Set when one package has failed, so that the others stop too.
    called_off: AtomicBool,
}

/// What came of a fetch whose bytes matched the lock.
pub struct Fetched<T> {
    pub consumed: T,
    /// The local original, or the download, which is whole if that was asked for.
    pub archive: PathBuf,
}

impl Fetcher {
    pub fn new(process: &Process, mirrors: &Mirrors, from: Option<&str>) -> Result<Self> {
        let from = from.map(|text| Address::folder(text, process).map_err(|error| error.at("--from"))).transpose()?;
        let (http, sources) = (Http::new(process, mirrors.offline), Sources::new(mirrors, process));
        Ok(Self { http, sources, from, offline: mirrors.offline, called_off: AtomicBool::new(false) })
    }

    pub fn is_called_off(&self) -> bool {
        self.called_off.load(Ordering::Relaxed)
    }

    /// Whether fetching `package` means a download, which takes room on disk until it's unpacked.
    pub fn is_remote(&self, package: &Package) -> bool {
        let root = self.from.clone().map_or_else(|| self.sources.root(package.source), Ok);
        root.is_ok_and(|root| root.local().is_none())
    }

    /// With only local files to go on, names everything that is missing at once.
    pub fn check_available(&self, packages: &[&Package]) -> Result<()> {
        let folder = self.from.as_ref().and_then(Address::local);
        if !self.offline && folder.is_none() {
            return Ok(());
        }
        let is_here = |package: &Package| {
            self.locate(package).ok().and_then(|address| address.local()).is_some_and(|path| path.is_file())
        };
        let missing: Vec<_> = packages.iter().filter(|package| !is_here(package)).collect();
        if missing.is_empty() {
            return Ok(());
        }
        let place = match folder {
            Some(folder) if folder.is_dir() => format!("the cache and from {}", folder.display()),
            Some(folder) => format!("the cache, and there is no folder {}", folder.display()),
            None => "the cache, and --offline is set".to_owned(),
        };
        let list = text::join(
            missing.iter().map(|package| format!("\n  {} ({})", package.file, text::size(package.size))),
            "",
        );
        Err(Error::failed(format!("{} missing from {place}:{list}", text::count(missing.len(), "archive")))
            .hint("With this lock, run `cudapin fetch --to DIR` on a machine that has a connection. Then pass --from DIR here."))
    }

    /// Runs `work` on each package, a few at a time, with the number of connections that it may use.
    pub fn for_each(&self, packages: &[&Package], work: impl Fn(&Package, usize) -> Result<()> + Sync) -> Result<()> {
        let mut packages = packages.to_vec();
        packages.sort_by_key(|package| std::cmp::Reverse(package.size));
        let mut queue = packages.into_iter();
        let firsts: Vec<_> = LANES.iter().zip(queue.by_ref()).collect();
        let queue = std::sync::Mutex::new(queue);
        let lane = |connections: usize, first: &Package| {
            let mut next = Some(first);
            while let Some(package) = next.filter(|_| !self.is_called_off()) {
                // Only the first failure is a cause. The others are its effects.
                if let Err(error) = work(package, connections)
                    && !self.called_off.swap(true, Ordering::Relaxed)
                {
                    return Err(error);
                }
                next = queue.lock().ok().and_then(|mut queue| queue.next());
            }
            Ok(())
        };
        std::thread::scope(|scope| {
            let lanes: Vec<_> =
                firsts.into_iter().map(|(connections, first)| scope.spawn(|| lane(*connections, first))).collect();
            lanes.into_iter().try_for_each(pipe::join)
        })
    }

    fn locate(&self, package: &Package) -> Result<Address> {
        if let Some(folder) = &self.from {
            return Ok(folder.child(&package.file));
        }
        let root = self.sources.root(package.source)?;
        if package.source != Source::Wheels {
            return Ok(root.child(&package.folder).child(&package.file));
        }
        let project = package.file.split('-').next().unwrap_or_default().replace('_', "-");
        let page = root.child(if package.folder.is_empty() { &project } else { &package.folder });
        let files = self.http.listing(&page)?;
        if files.is_empty() {
            return Err(Error::failed(format!("{page} lists no files"))
                .hint("Check that it's a package index, and not a proxy's HTML page."));
        }
        let same = |file: &Listed| file.name.eq_ignore_ascii_case(&package.file) || file.sha256 == Some(package.sha256);
        files
            .into_iter()
            .find(same)
            .map(|file| file.address)
            .ok_or_else(|| Error::failed(format!("{page} doesn't list that file")))
    }

    /// Streams a package to `consume` as it arrives, and succeeds only if all of it matched the lock.
    ///
    /// So `consume` sees bytes that aren't verified yet, and must publish nothing. It drains the reader, or drops it to
    /// stop the download. A download is also written to `partial`, from which a later run resumes; the caller removes it.
    pub fn fetch<T>(
        &self,
        package: &Package,
        partial: Partial<'_>,
        connections: usize,
        mut consume: impl FnMut(pipe::Reader) -> Result<T>,
    ) -> Result<Fetched<T>> {
        let blame = |error| self.blame(package, error);
        let address = self.locate(package).map_err(blame)?;
        loop {
            let resumed = address.local().is_none() && partial.path.metadata().is_ok_and(|metadata| metadata.len() > 0);
            let (sender, reader) = pipe::pipe();
            let (produced, consumed) = std::thread::scope(|scope| {
                let producer = scope.spawn(|| self.produce(package, &address, partial, connections, sender));
                let consumed = consume(reader);
                (pipe::join(producer), consumed)
            });
            match produced {
                Ok(sha256) if sha256 == package.sha256 => {
                    return Ok(Fetched {
                        consumed: consumed?,
                        archive: address.local().unwrap_or_else(|| partial.path.to_owned()),
                    });
                }
                Ok(sha256) => {
                    let removed = std::fs::remove_file(partial.path).is_ok();
                    if !(resumed && removed) {
                        let message = format!(
                            "{address} has the wrong SHA-256\n  locked: {}\n  found:  {sha256}",
                            package.sha256
                        );
                        return Err(blame(
                            Error::failed(message)
                                .hint("That copy is damaged, or is another file. Nothing of it was kept."),
                        ));
                    }
                    ui::note(format_args!("The saved part of {} was damaged. Starting it again.", package.file));
                }
                Err(Stopped::Source(error)) => return Err(blame(error)),
                Err(Stopped::Disk(error)) => return Err(error.into()),
                Err(Stopped::Unwanted) => {
                    return Err(consumed.err().unwrap_or_else(|| Error::failed("the download was called off")));
                }
            }
        }
    }

    /// The verified archive as a file: a local original, or else `partial`.
    pub fn fetch_whole(&self, package: &Package, partial: &Path, connections: usize) -> Result<PathBuf> {
        let drain = |input: pipe::Reader| {
            input.drain();
            Ok(())
        };
        Ok(self.fetch(package, Partial { path: partial, whole: true }, connections, drain)?.archive)
    }

    fn produce(
        &self,
        package: &Package,
        address: &Address,
        partial: Partial<'_>,
        connections: usize,
        sender: SyncSender<Piece>,
    ) -> Result<Sha256, Stopped> {
        let announcement = format!("Fetching {} ({})", package.file, text::size(package.size));
        let bar = ui::bar(package.component.name(), package.size, announcement);
        let mut hasher = sha2::Sha256::new();
        let mut pass_on = |piece: Piece| {
            hasher.update(&*piece);
            if self.is_called_off() {
                Err(Stopped::Unwanted)
            } else {
                sender.send(piece).map_err(|_| Stopped::Unwanted)
            }
        };
        let mut file = match address.local() {
            Some(path) => open_local(&path, address, package.size).map_err(Stopped::Source)?,
            None => {
                fs_err::OpenOptions::new().read(true).write(true).create(true).truncate(false).open(partial.path)?
            }
        };
        // Only what is there now: a second process may be writing the same bytes further on.
        let length = file.metadata()?.len().min(package.size);
        let mut at_hand = Read::by_ref(&mut file).take(length);
        while let Some(piece) = Piece::read(&mut at_hand)? {
            bar.inc(piece.len() as u64);
            pass_on(piece)?;
        }
        let start = file.stream_position()?;
        if address.local().is_none() {
            if start > 0 {
                ui::note(format_args!("Resuming {} after {}", package.file, text::size(start)));
                bar.reset_eta();
            }
            let (mut saver, mut stopped) = (partial::Saver::new(file, partial.whole), None);
            let download = ranges::Download {
                http: Arc::clone(&self.http),
                address: address.clone(),
                size: package.size,
                bar: bar.clone(),
            };
            let outcome = download.run(start, connections, &mut |piece| {
                stopped = saver.receive(piece, &mut pass_on).map_err(Stopped::Disk).flatten().err();
                if stopped.is_some() { Err(Error::failed("stopped")) } else { Ok(()) }
            });
            bar.finish_and_clear();
            outcome.map_err(|error| stopped.unwrap_or(Stopped::Source(error)))?;
            saver.finish(package.size)?;
        }
        Ok(hasher.into())
    }

    fn blame(&self, package: &Package, error: Error) -> Error {
        if self.from.is_some() {
            return error.hint("`cudapin fetch --to DIR` fills, and mends, a folder for --from.");
        }
        let others = text::join(Source::ALL.iter().filter(|source| **source != package.source), ",");
        error.at(format_args!("can't fetch {} {} from {}", package.component, package.version, package.source)).hint(
            format!(
                "Pick another source with --source {others}, or a mirror of this one with {} URL.",
                sources::flag(package.source)
            ),
        )
    }
}

enum Stopped {
    Source(Error),
    Disk(io::Error),
    /// The consumer or another package failed, and has the error.
    Unwanted,
}

impl From<io::Error> for Stopped {
    fn from(error: io::Error) -> Self {
        Self::Disk(error)
    }
}

fn open_local(path: &Path, address: &Address, expected: u64) -> Result<fs_err::File> {
    let unreadable = |error: io::Error| Error::failed(error.to_string());
    let file = fs_err::File::open(path).map_err(unreadable)?;
    match file.metadata().map_err(unreadable)?.len() {
        size if size == expected => Ok(file),
        size => Err(ranges::wrong_size(address, size, expected)),
    }
}
