//! Bytecode for a packed environment's modules. An image is read-only, so without it every start would compile them again.
//!
//! The environment's own interpreter compiles them. The result is cached as one file for each environment, which spares
//! the user's file quota. That file is a series of records: a module's key, the hash of its bytecode, a 4-byte length and
//! the bytecode. The first record holds the interpreter's tag, such as `cpython-311`.

use std::collections::HashMap;
use std::fmt::Display;
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use blake3::Hash;

use super::Packed;
use super::interpreter::broken;
use super::tree::{BYTECODE_FOLDER, file_name, unreadable};
use crate::activate::LD_LIBRARY_PATH;
use crate::disk::{self, Scratch};
use crate::error::{Error, Result};
use crate::image::data::Data;
use crate::image::files::{Files, Kind, Layer, Node};
use crate::model::Arch;
use crate::process::Process;
use crate::util::child::{self, Ending};
use crate::util::{parallel, text};

const SCRIPT: &str = include_str!("compile.py");
/// Starting Python costs about as much as compiling five modules.
const BATCH_MODULES: usize = 250;
const BATCH_TIME_LIMIT: Duration = Duration::from_mins(20);
/// The first with hash-based bytecode.
const OLDEST_PYTHON: [u32; 2] = [3, 7];
const TAG_KEY: Hash = Hash::from_bytes([0; 32]);
const HEADER_BYTES: u64 = 32 + 32 + 4;

struct Module {
    /// In the image. The bytecode holds it too, for tracebacks.
    path: PathBuf,
    source: Data,
    key: Hash,
}

/// Where each key's bytecode is.
type Records = HashMap<Hash, Data>;

impl Packed {
    /// `cache` is the folder that keeps the bytecode between runs.
    pub fn add_bytecode(&mut self, arch: Arch, cache: &Path, process: &Process) -> Result<()> {
        for (summary, details) in self.summary.environments.iter().zip(&self.environments) {
            let Some(interpreter) = &details.host_interpreter else { continue };
            let shown = process.show(&summary.source.root);
            let slow = format!("{shown} is packed without bytecode, so its imports will be slow");
            if arch != Arch::HOST {
                self.warnings
                    .push(format!("{slow}: its Python can't run here. Build the image on {arch} to avoid that."));
                continue;
            }
            if summary.python.as_ref().is_some_and(|python| python.parts() < &OLDEST_PYTHON[..]) {
                self.warnings.push(format!("{slow}: before 3.7, Python's bytecode depends on a file's time."));
                continue;
            }
            let modules = modules_in(&self.files, &details.folders)?;
            let compiler = Compiler { interpreter, cache, shown: &shown, process };
            let records = compiler.records(&summary.source.root, &modules);
            let records = records.map_err(|error| error.at(format_args!("can't pack {shown}")))?;
            let tag = records.get(&TAG_KEY).map(|tag| tag.head(64)).transpose()?.unwrap_or_default();
            let ending = format!("{}.pyc", String::from_utf8_lossy(&tag));
            for module in &modules {
                // Some packages hold templates, or tests, that aren't valid Python.
                let Some(bytecode) = records.get(&module.key).filter(|data| data.len() > 0) else { continue };
                let name = module.path.with_extension(&ending);
                let path = module.path.with_file_name(BYTECODE_FOLDER).join(name.file_name().unwrap_or_default());
                // A name near the limit has no room for the longer ending, and Python then does without.
                let _ = self.files.put(path, Node::file(bytecode.clone(), false, Layer::App));
            }
        }
        Ok(())
    }
}

fn modules_in(files: &Files, folders: &[PathBuf]) -> Result<Vec<Module>> {
    let nodes = folders.iter().flat_map(|folder| files.under(folder));
    let sources = nodes.filter(|(path, _)| path.extension().is_some_and(|ending| ending == "py"));
    let sources = sources.filter_map(|(path, node)| match node.kind {
        Kind::Folder => None,
        _ => Some((path, files.data(path)?)),
    });
    let mut modules = Vec::new();
    let key = |(path, source): &(&Path, &Data)| {
        let mut hasher = blake3::Hasher::new();
        Ok(hasher.update(path.as_os_str().as_bytes()).update(&[0]).update_reader(source.open()?)?.finalize())
    };
    let keep = |(path, source): &(&Path, &Data), key| {
        modules.push(Module { path: path.to_path_buf(), source: (*source).clone(), key });
        Ok(())
    };
    parallel::ordered(&sources.collect::<Vec<_>>(), || key, keep).map_err(unreadable)?;
    Ok(modules)
}

struct Compiler<'a> {
    interpreter: &'a Path,
    cache: &'a Path,
    /// The environment's name, for messages.
    shown: &'a str,
    process: &'a Process,
}

impl Compiler<'_> {
    /// A cache file is named for its environment and its contents, and never changes, since an image is written from it.
    fn records(&self, root: &Path, modules: &[Module]) -> Result<Records> {
        let metadata = disk::stat(self.interpreter)?;
        let identity = (root.canonicalize()?, self.interpreter, metadata.len(), metadata.mtime(), SCRIPT);
        let owner = format!("{}-", &blake3::hash(format!("{identity:?}").as_bytes()).to_hex()[..16]);
        let mut contents = blake3::Hasher::new();
        for module in modules {
            contents.update(module.key.as_bytes());
        }
        let path = self.cache.join(format!("{owner}{}", &contents.finalize().to_hex()[..16]));
        let earlier = disk::names_in(self.cache).into_iter().map(|name| self.cache.join(name));
        let earlier: Vec<PathBuf> = earlier.filter(|file| file_name(file).starts_with(&owner)).collect();

        let known = earlier.iter().find(|file| **file == path).or(earlier.first());
        let known = known.map(|file| read_records(file)).unwrap_or_default();
        let missing: Vec<&Module> = modules.iter().filter(|module| !known.contains_key(&module.key)).collect();
        if earlier.contains(&path) && missing.is_empty() && known.contains_key(&TAG_KEY) {
            return Ok(known);
        }
        fs_err::create_dir_all(self.cache)?;
        disk::remove_abandoned(self.cache);
        let scratch = Scratch::folder_in(self.cache)?;
        let new = scratch.path().join("records");
        let mut out = BufWriter::new(fs_err::File::create(&new)?);
        self.compile(&missing, scratch.path(), &mut out)?;
        for module in modules {
            if let Some(data) = known.get(&module.key) {
                write_record(&mut out, module.key, &data.head(u64::MAX)?)?;
            }
        }
        disk::close(out.into_inner().map_err(io::IntoInnerError::into_error)?)?;
        // Another run may be reading a sound file of this name, whose records are in another order.
        let is_whole = |records: &Records| modules.iter().all(|module| records.contains_key(&module.key));
        if !is_whole(&read_records(&path)) || !path.exists() {
            fs_err::rename(&new, &path)?;
        }
        earlier.iter().filter(|file| **file != path).for_each(|file| drop(std::fs::remove_file(file)));
        Ok(read_records(&path))
    }

    /// Writes the tag's record, then one for each module.
    fn compile(&self, modules: &[&Module], scratch: &Path, out: &mut impl Write) -> Result<()> {
        let size = |modules: &[&Module]| modules.iter().map(|module| module.source.len()).sum();
        let announcement = format!("Compiling {} of {}", text::count(modules.len(), "module"), self.shown);
        let progress = self.process.reporter.progress("bytecode", size(modules), &announcement);
        // The empty batch finds a broken interpreter before many are started.
        let tag =
            self.run_batch(&[], scratch.join("tag")).and_then(|folder| self.results_in(&folder, 0))?.swap_remove(0);
        write_record(out, TAG_KEY, &tag)?;
        let batches: Vec<_> = modules.chunks(BATCH_MODULES).enumerate().collect();
        // Results wait on disk, or memory would grow with the number of cores.
        let run = |(index, batch): &(usize, &[&Module])| Ok(self.run_batch(batch, scratch.join(index.to_string())));
        let mut failure = None;
        let written = parallel::ordered(
            &batches,
            || run,
            |(_, batch), folder| {
                let compiled = folder.and_then(|folder| self.results_in(&folder, batch.len()));
                let compiled = compiled.map_err(|error| io::Error::other(failure.insert(error).clone()))?;
                progress.advance(size(batch));
                batch.iter().zip(&compiled[1..]).try_for_each(|(module, bytes)| write_record(out, module.key, bytes))
            },
        );
        failure.map_or_else(|| Ok(written?), Err)
    }

    fn failed(&self, how: impl Display) -> Error {
        broken(format!("its interpreter, {}, {how}", self.interpreter.display()))
    }

    /// Makes `folder` for the batch's files, and returns it.
    fn run_batch(&self, modules: &[&Module], folder: PathBuf) -> Result<PathBuf> {
        fs_err::create_dir(&folder)?;
        let mut jobs = Vec::new();
        for (index, module) in modules.iter().enumerate() {
            let source = match &module.source {
                Data::Slice { path, .. } => path.clone(),
                relocated => {
                    let copy = folder.join(format!("source-{index}"));
                    fs_err::write(&copy, relocated.head(u64::MAX)?).map(|()| copy)?
                }
            };
            jobs.extend([source.as_os_str().as_bytes(), b"\0", module.path.as_os_str().as_bytes(), b"\0"].concat());
        }
        fs_err::write(folder.join("jobs"), jobs)?;
        // No package's code runs, and nothing is written beside the sources. The seed fixes the order of a set's items.
        let mut command = Command::new(self.interpreter);
        command.args(["-B", "-S", "-s", "-W", "ignore", "-c", SCRIPT, "jobs", "output"]).current_dir(&folder);
        command
            .env_clear()
            .env("PYTHONHASHSEED", "0")
            .envs(self.process.raw(LD_LIBRARY_PATH).map(|it| (LD_LIBRARY_PATH, it)));
        let outcome = child::run(&mut command, BATCH_TIME_LIMIT);
        child::check_none_refused()?;
        let outcome = outcome.map_err(|error| self.failed(format!("doesn't start: {error}")).caused_by(error))?;
        if outcome.ending != Ending::Exited(0) {
            let last_line = outcome.stderr.lines().last().map(|line| format!(": {line}")).unwrap_or_default();
            return Err(self.failed(format!("{}{last_line}", outcome.ending)));
        }
        Ok(folder)
    }

    /// The tag, then the bytecode of each of the batch's `modules`. It removes the batch's folder.
    fn results_in(&self, folder: &Path, modules: usize) -> Result<Vec<Vec<u8>>> {
        let output = std::fs::read(folder.join("output")).unwrap_or_default();
        fs_err::remove_dir_all(folder)?;
        let mut rest = &output[..];
        let next = || {
            let (length, after) = rest.split_first_chunk()?;
            let (record, after) = after.split_at_checked(u32::from_le_bytes(*length) as usize)?;
            rest = after;
            Some(record.to_vec())
        };
        let records: Vec<_> = std::iter::from_fn(next).collect();
        if records.len() == modules + 1 { Ok(records) } else { Err(self.failed("didn't compile the modules")) }
    }
}

fn write_record(out: &mut impl Write, key: Hash, bytes: &[u8]) -> io::Result<()> {
    let length = u32::try_from(bytes.len()).map_err(io::Error::other)?;
    out.write_all(&[key.as_bytes(), blake3::hash(bytes).as_bytes(), &length.to_le_bytes()[..], bytes].concat())
}

/// The records up to the first damaged one. Empty if the file can't be read.
fn read_records(path: &Path) -> Records {
    let Ok(mut file) = std::fs::File::open(path).map(BufReader::new) else { return Records::new() };
    let mut offset = 0;
    let next = || {
        let (mut key, mut hash, mut length) = ([0; 32], [0; 32], [0; 4]);
        [&mut key[..], &mut hash, &mut length].into_iter().try_for_each(|field| file.read_exact(field)).ok()?;
        let length = u32::from_le_bytes(length).into();
        let found = blake3::Hasher::new().update_reader(file.by_ref().take(length)).ok()?.finalize();
        let data = Data::Slice { path: path.to_owned(), offset: offset + HEADER_BYTES, length };
        offset += HEADER_BYTES + length;
        (found == hash).then_some((Hash::from_bytes(key), data))
    };
    std::iter::from_fn(next).collect()
}
