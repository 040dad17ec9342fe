//! Putting a base, CUDA and the user's files together, and finding what would go wrong in the result.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::base::{self, Base, Config};
use super::files::{Data, Files, Kind, Layer, Node};
use super::loader::ImageSystem;
use super::{CUDAPIN, HOME, PREFIX};
use crate::activate::{LIBRARY_PATH, is_stubs, is_variable_name};
use crate::elf;
use crate::error::{Error, Result};
use crate::model::{Arch, Compatibility, Component, Version, is_name_of};
use crate::prefix::{Item, Tree};
use crate::project::{Copy, ImageSettings, LOCK_FILE, Lock};

use crate::util::text;

/// NVIDIA's licence lets the run-time libraries be passed on, and not the compiler, most headers or the tools.
const NOT_TO_PASS_ON: [&str; 8] =
    ["nvcc", "ptxas", "cicc", "nvlink", "cuobjdump", "cuda-gdb", "cublas_api.h", "cuda_runtime.h"];

/// What the user adds. It's read before the base is chosen, because it decides how new the base must be.
pub struct Additions {
    pub settings: ImageSettings,
    /// What cudapin itself writes, by real path. A copied folder would otherwise differ on each run.
    generated: Vec<PathBuf>,
    /// The cudapin to put inside, if there is one for the architecture.
    cudapin: Option<(Data, Option<Version>)>,
    /// The newest glibc that a copied program needs, and that program.
    copied_glibc: Option<(Version, PathBuf)>,
}

impl Additions {
    /// The copies' sources are absolute. `cudapin` is a build for `arch`, when this one isn't.
    pub fn new(settings: ImageSettings, arch: Arch, cudapin: Option<&Path>, generated: Vec<PathBuf>) -> Result<Self> {
        if let Some(name) = settings.env.keys().find(|name| !is_variable_name(name)) {
            return Err(Error::usage(format!("`{name}` isn't a variable's name"))
                .hint("Use letters, digits and underscores, with no digit first."));
        }
        let mut copied_glibc = None;
        for copy in &settings.copy {
            let mut files = Files::default();
            add_copy(&mut files, &Copy { to: "/copy".into(), into_folder: false, ..copy.clone() }, &generated)?;
            for (path, node) in files.iter() {
                let Kind::File(data) = &node.kind else { continue };
                let Some(needs) = elf::needs(data.open()?) else { continue };
                let source: PathBuf = copy.from.join(path.strip_prefix("/copy").unwrap_or(path)).components().collect();
                match needs.arch {
                    Some(found) if found == arch => {
                        copied_glibc = copied_glibc.max(needs.glibc.map(|glibc| (glibc, source)))
                    }
                    // A folder may well hold files for several processors.
                    Some(other) if source == copy.from => {
                        return Err(Error::usage(format!(
                            "{} is for {other}, and the image is for {arch}",
                            source.display()
                        )));
                    }
                    _ => {}
                }
            }
        }
        let data = Data::of_file(&cudapin.map_or_else(std::env::current_exe, |path| Ok(path.to_owned()))?)
            .map_err(|error| Error::usage(error.to_string()))?;
        let needs = elf::needs(data.open()?).filter(|needs| needs.arch == Some(arch));
        if let Some(path) = cudapin.filter(|_| needs.is_none()) {
            return Err(Error::usage(format!("--cudapin: {} isn't a program for {arch}", path.display())));
        }
        Ok(Self { settings, generated, cudapin: needs.map(|needs| (data, needs.glibc)), copied_glibc })
    }

    /// The glibc that a base should have, for these and for the lock.
    pub fn glibc_needed(&self, lock: &Lock, arch: Arch) -> Version {
        let own = [
            self.copied_glibc.as_ref().map(|(glibc, _)| glibc),
            self.cudapin.as_ref().and_then(|(_, glibc)| glibc.as_ref()),
        ];
        let all = own.into_iter().chain([libraries_glibc(lock, arch), targets_glibc(lock, arch)]);
        all.flatten().max().unwrap_or(&crate::catalog::HARDWARE.oldest_glibc).clone()
    }
}

fn libraries_glibc(lock: &Lock, arch: Arch) -> Option<&Version> {
    lock.packages.iter().filter(|package| package.arch == arch).filter_map(|package| package.glibc.as_ref()).max()
}

fn targets_glibc(lock: &Lock, arch: Arch) -> Option<&Version> {
    lock.targets.iter().filter(|target| target.arch == arch).map(|target| &target.glibc).max()
}

/// As `cp` does, except that a folder's contents go to `DST` itself unless that ends with a slash.
fn add_copy(files: &mut Files, copy: &Copy, skip: &[PathBuf]) -> Result<()> {
    let unreadable = |error| {
        Error::usage(format!("can't copy {}: {error}", copy.from.display()))
            .hint("In cudapin.yaml, a path is relative to that file.")
    };
    let metadata = copy.from.metadata().map_err(unreadable)?;
    let is_folder = |path: &Path| files.get(path).is_some_and(Node::is_folder);
    let inside = copy.into_folder || !metadata.is_dir() && is_folder(&copy.to);
    let to = if inside { copy.to.join(copy.from.file_name().unwrap_or_default()) } else { copy.to.clone() };
    match (metadata.is_dir(), is_folder(&to)) {
        (true, exists) => {
            if !exists {
                files.put(&to, Node::folder(Layer::App))?;
            }
            base::add_folder(files, &copy.from.canonicalize().map_err(unreadable)?, &to, Layer::App, skip)
        }
        (false, false) if metadata.is_file() => files.put(
            to,
            Node::file(Data::of_file(&copy.from).map_err(unreadable)?, metadata.mode() & 0o100 != 0, Layer::App),
        ),
        (false, false) => Err(Error::usage(format!("{} isn't a file or folder", copy.from.display()))),
        (false, true) => {
            Err(Error::usage(format!("{} would replace the image's folder {}", copy.from.display(), to.display())))
        }
    }
}

pub struct Parts<'a> {
    /// None for an overlay whose image isn't known.
    pub base: Option<Base>,
    /// Whether files can be left out of the base. A recipe or an overlay can only add to it.
    pub base_is_ours: bool,
    pub cuda: &'a Tree,
    pub lock: &'a Lock,
    pub additions: &'a Additions,
}

pub struct Image {
    pub(super) files: Files,
    pub(super) base: Config,
    pub(super) settings: ImageSettings,
    pub(super) lock: Lock,
    pub arch: Arch,
    pub glibc: Option<Version>,
    pub has_test: bool,
    pub warnings: Vec<String>,
}

impl Image {
    pub fn assemble(Parts { base, base_is_ours, cuda, lock, additions }: Parts<'_>) -> Result<Self> {
        let arch = cuda.manifest.selection.arch();
        let libc = base.as_ref().map(|base| base::glibc_in(&base.files, arch)).transpose()?;
        let (Base { files, config }, (system, glibc)) = (base.unwrap_or_default(), libc.unzip());
        let settings = additions.settings.clone();
        let mut image = Self {
            files,
            base: config,
            settings,
            lock: lock.clone(),
            arch,
            glibc,
            has_test: false,
            warnings: Vec::new(),
        };
        image.check_glibc(additions)?;
        image.clear_base(base_is_ours);
        if system.is_some() {
            image.add_mount_points()?;
        }
        for folder in ["/usr/bin", "/usr/local/bin"] {
            image.files.put_if_absent(folder, Node::folder(Layer::Base))?;
        }
        image.add_cuda(cuda, system.as_deref())?;
        for copy in &additions.settings.copy {
            add_copy(&mut image.files, copy, &additions.generated)?;
        }
        image.check_copies(system.as_deref())?;
        image.add_own_files(additions)?;
        Ok(image)
    }

    fn check_glibc(&mut self, additions: &Additions) -> Result<()> {
        let Some(has) = &self.glibc else { return Ok(()) };
        if let Some(needs) = libraries_glibc(&self.lock, self.arch).filter(|needs| *needs > has) {
            return Err(Error::failed(format!("the base has glibc {has}, and CUDA {} needs {needs}", self.lock.cuda))
                .hint(format!("Use a newer base, or an older CUDA: `cudapin lock --glibc {has}`.")));
        }
        if let Some(target) = targets_glibc(&self.lock, self.arch).filter(|target| *target > has) {
            self.warnings.push(format!("The base has glibc {has}, older than a target's {target}, so host libraries that --nv brings in may not load."));
        }
        if let Some((needs, program)) = additions.copied_glibc.as_ref().filter(|(needs, _)| needs > has) {
            self.warnings.push(format!(
                "{} needs glibc {needs}, and the base has {has}, so it won't start. Use a newer --base.",
                program.display()
            ));
        }
        Ok(())
    }

    /// Looks for another CUDA, and takes out what would hide the host's driver.
    fn clear_base(&mut self, can_remove: bool) {
        // An earlier cudapin's files would otherwise stay beside the new ones.
        let links =
            self.files.iter().filter(|(_, node)| matches!(&node.kind, Kind::Link(target) if target.starts_with(HOME)));
        for path in links.map(|(path, _)| path.to_owned()).chain([HOME.into()]).collect::<Vec<_>>() {
            self.files.remove(path);
        }
        let is_cuda = |name: &str| Component::of_library(name).is_some();
        let folders = text::unique(
            self.named(Layer::Base, is_cuda).iter().filter_map(|path| Some(path.parent()?.display().to_string())),
        );
        if !folders.is_empty() {
            self.warnings.push(format!(
                "The base holds another CUDA, in {}. Programs get it in place of the locked one if their rpath names it, or if LD_LIBRARY_PATH is overridden.",
                folders.join(", ")
            ));
        }
        let drivers = self.drivers(Layer::Base);
        if let Some(first) = drivers.first() {
            let (count, first) = (text::count(drivers.len(), "driver file"), first.display());
            self.warnings.push(match can_remove {
                true => format!("Left out the base's {count}, such as {first}, which could hide the host's driver."),
                false => format!("The base has {count}, such as {first}, which could hide the host's driver. This format can't leave them out."),
            });
        }
        drivers.iter().filter(|_| can_remove).for_each(|path| self.files.remove(path));
    }

    fn named(&self, layer: Layer, wanted: impl Fn(&str) -> bool) -> Vec<PathBuf> {
        let nodes = self.files.iter().filter(|(_, node)| node.layer == layer && !node.is_folder());
        nodes
            .filter(|(path, _)| path.file_name().and_then(|name| name.to_str()).is_some_and(&wanted))
            .map(|(path, _)| path.to_owned())
            .collect()
    }

    /// A `stubs` folder is for linking, and is kept off the library path instead.
    fn drivers(&self, layer: Layer) -> Vec<PathBuf> {
        let is_driver = |name: &str| {
            ["libcuda", "libnvidia-ml", "libnvidia-ptxjitcompiler", "libnvidia-nvvm"]
                .iter()
                .any(|library| is_name_of(library, name))
        };
        self.named(layer, is_driver).into_iter().filter(|path| !path.parent().is_some_and(is_stubs)).collect()
    }

    /// `system` is the folder that the base's loader always searches.
    fn add_cuda(&mut self, cuda: &Tree, system: Option<&Path>) -> Result<()> {
        for (name, item) in cuda.items() {
            let node = match item {
                Item::Stored { path, size, executable } => {
                    Node::file(Data::Slice { path, offset: 0, length: size }, executable, Layer::Cuda)
                }
                Item::Bytes(bytes) => Node::text(bytes, Layer::Cuda),
                Item::Link(target) => Node::link(target, Layer::Cuda),
            };
            self.files.put(Path::new(PREFIX).join(name), node)?;
        }
        // These links are what finds CUDA when LD_LIBRARY_PATH is overridden. Every loader searches one of the two.
        let folders = system.map_or(vec![Path::new("/usr/lib"), Path::new("/usr/lib64")], |folder| vec![folder]);
        let contents = &cuda.manifest.contents;
        let names = contents.files.keys().chain(contents.links.keys()).filter_map(|path| path.strip_prefix("lib/"));
        for name in names.filter(|name| Component::of_library(name).is_some()) {
            folders.iter().try_for_each(|folder| {
                self.files.put(folder.join(name), Node::link(format!("{PREFIX}/lib/{name}"), Layer::Cuda))
            })?;
        }
        if system.is_some() {
            self.files.put_if_absent("/usr/local/cuda", Node::link(PREFIX, Layer::Cuda))?;
        }
        Ok(())
    }

    fn check_copies(&mut self, system: Option<&Path>) -> Result<()> {
        if let Some(path) = self.drivers(Layer::App).first() {
            return Err(Error::usage(format!("{} in the image would hide the host's driver", path.display()))
                .hint("Leave it out: --nv brings the driver in."));
        }
        let copied = self.named(Layer::App, |_| true);
        if let Some(path) = copied.iter().find(|path| path.starts_with(self.files.resolve(HOME))) {
            return Err(Error::usage(format!("{} is inside {HOME}, which cudapin fills", path.display()))
                .hint("Copy it somewhere else."));
        }
        let restricted: Vec<_> = [Layer::Base, Layer::Cuda, Layer::App]
            .into_iter()
            .flat_map(|layer| self.named(layer, |name| NOT_TO_PASS_ON.contains(&name)))
            .collect();
        if !restricted.is_empty() {
            let examples = text::join(restricted.iter().take(3).map(|path| path.display()), ", ");
            self.warnings.push(format!("The image holds files that NVIDIA's licence doesn't allow to be passed on, such as {examples}. Keep it within your organisation."));
        }
        let Some(system) = system else {
            // In most images these are links into /usr, and a real folder on top would hide all that they lead to.
            let Some(top) = ["/bin", "/sbin", "/lib", "/lib64"].into_iter().find(|top| self.files.entry(top).is_some())
            else {
                return Ok(());
            };
            return Err(Error::usage(format!("an overlay's {top} could hide the image's own"))
                .hint(format!("Copy to /usr{top}, or name the image with --base.")));
        };
        if let Some(path) = copied.iter().find(|path| self.files.get(path).is_none()) {
            self.warnings
                .push(format!("{} is a link to something that isn't in the image. Copy that too.", path.display()));
        }
        if let Some(path) = copied
            .iter()
            .find(|path| ["/tmp", "/var/tmp", "/dev", "/proc", "/sys"].iter().any(|mount| path.starts_with(mount)))
        {
            self.warnings.push(format!("{} will be hidden, because Apptainer mounts over its folder.", path.display()));
        }
        let library_path =
            self.settings.env.get(LIBRARY_PATH).or(self.base.env.get(LIBRARY_PATH)).map_or("", String::as_str);
        let loader = ImageSystem::new(&self.files, self.arch, library_path, system);
        // A copied library is loaded by some program, which may well have loaded its neighbours first.
        let peers: BTreeSet<String> =
            copied.iter().filter_map(|path| path.file_name()?.to_str().map(str::to_owned)).collect();
        let mut lacking = BTreeMap::<String, Vec<&PathBuf>>::new();
        for path in
            copied.iter().filter(|path| self.files.entry(path).is_some_and(|node| matches!(node.kind, Kind::File(_))))
        {
            let is_library = path.to_string_lossy().contains(".so");
            let mut missing = loader.missing(path);
            missing.retain(|name| !is_library || !peers.contains(name));
            missing.extend(self.interpreter_of(path).filter(|interpreter| !self.has_command(interpreter)));
            missing.into_iter().for_each(|name| lacking.entry(name).or_default().push(path));
        }
        for (name, users) in lacking {
            let fix = if peers.contains(&name) {
                "Put its folder on LD_LIBRARY_PATH with --env"
            } else {
                "Add it with --copy, or use a --base that has it"
            };
            let others =
                if users.len() > 1 { format!(" and {} more need", users.len() - 1) } else { " needs".to_owned() };
            self.warnings
                .push(format!("{}{others} {name}, which isn't found in the image. {fix}.", users[0].display()));
        }
        if let Some(command) = self.settings.run.iter().flatten().next().filter(|command| !self.has_command(command)) {
            self.warnings.push(format!("The run command {command} isn't in the image."));
        }
        if self.files.data("/bin/sh").is_none() {
            self.warnings.push("The base has no /bin/sh, so only `apptainer exec` works. For a default base with one, try `cudapin catalog update`, then --upgrade.".to_owned());
        }
        Ok(())
    }

    /// The program that an executable script's first line names.
    fn interpreter_of(&self, path: &Path) -> Option<String> {
        let start =
            self.files.get(path).filter(|node| node.mode & 0o100 != 0).and(self.files.data(path))?.head(256).ok()?;
        let line = String::from_utf8_lossy(start.strip_prefix(b"#!")?).into_owned();
        line.lines()
            .next()?
            .split_whitespace()
            .find(|word| *word != "/usr/bin/env" && !word.starts_with('-'))
            .map(str::to_owned)
    }

    /// A relative path depends on where the container is started, so it can't be judged.
    fn has_command(&self, command: &str) -> bool {
        let path =
            self.settings.env.get("PATH").or(self.base.env.get("PATH")).map_or(super::DEFAULT_PATH, String::as_str);
        command.contains('/') && !command.starts_with('/')
            || path.split(':').any(|folder| self.files.data(Path::new(folder).join(command)).is_some())
    }

    fn add_own_files(&mut self, additions: &Additions) -> Result<()> {
        self.files.put(format!("{HOME}/{LOCK_FILE}"), Node::text(self.lock.to_yaml(), Layer::App))?;
        self.files
            .put(format!("{HOME}/sbom.cdx.json"), Node::text(super::sbom(&self.lock, self.arch) + "\n", Layer::App))?;
        let problem = match (&additions.cudapin, &self.glibc) {
            (None, _) => {
                format!("this cudapin is for {}. Give a build for {} with --cudapin FILE", Arch::HOST, self.arch)
            }
            (Some((_, Some(needs))), Some(has)) if needs > has => format!(
                "this cudapin needs glibc {needs}, and the base has {has}. Give a build that runs on it with --cudapin FILE"
            ),
            (Some((data, _)), _) => {
                self.has_test = true;
                self.files.put(CUDAPIN, Node::file(data.clone(), true, Layer::App))?;
                return self.files.put_if_absent("/usr/local/bin/cudapin", Node::link(CUDAPIN, Layer::App));
            }
        };
        let also = if self.lock.compatibility == Compatibility::Forward {
            ", and the forward-compatibility driver is never used"
        } else {
            ""
        };
        self.warnings.push(format!("The smoke test isn't included{also}, because {problem}."));
        Ok(())
    }
}
