//! What goes into an image, from the flags, `cudapin.yaml` and the lock.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use itertools::Itertools;

use crate::error::{Error, Result};
use crate::image::base::BaseSpec;
use crate::image::{Additions, CopyRules, Format, Output, Packable, Packed};
use crate::model::{Arch, BasePin};
use crate::process::Process;
use crate::project::{CONFIG_FILE, Copy, ImageSettings, Project, Tag};
use crate::workflow::Context;

/// The flags' values. They add to the copies, packed paths, variables and labels of `cudapin.yaml`, and replace its base and command.
#[derive(Default)]
pub struct ContentOptions {
    pub base: Option<String>,
    pub copy: Vec<Copy>,
    pub pack: Vec<PathBuf>,
    /// A command line, not yet split into words.
    pub run: Option<String>,
    pub env: Vec<(String, String)>,
    pub labels: Vec<(String, String)>,
    pub tag: Option<Tag>,
    /// The cudapin binary to put inside, in place of this one.
    pub cudapin: Option<PathBuf>,
}

impl ContentOptions {
    pub fn is_empty(&self) -> bool {
        let Self { base, copy, pack, run, env, labels, tag, cudapin } = self;
        base.is_none()
            && copy.is_empty()
            && pack.is_empty()
            && run.is_none()
            && env.is_empty()
            && labels.is_empty()
            && tag.is_none()
            && cudapin.is_none()
    }
}

/// The merged settings, with absolute paths.
pub struct Contents {
    pub base: BaseSpec,
    /// Whether a flag or `cudapin.yaml` names the base. Otherwise it's the lock's, or the default.
    pub base_is_named: bool,
    /// The lock's base, when that is a local file and nothing says where the file is.
    unlocated_base: Option<String>,
    settings: ImageSettings,
    pub to_pack: Vec<Packable>,
    cudapin: Option<PathBuf>,
    copy_rules: CopyRules,
    has_tag_flag: bool,
}

impl Contents {
    pub fn new(context: &Context, project: &Project, flags: &ContentOptions, locked: Option<&BasePin>) -> Result<Self> {
        let process = &context.process;
        let mut settings = project.config.as_ref().and_then(|config| config.image.clone()).unwrap_or_default();
        for copy in &mut settings.copy {
            copy.from = process.resolve(&project.root, &copy.from);
        }
        settings.copy.extend(flags.copy.iter().map(|copy| Copy { from: process.absolute(&copy.from), ..copy.clone() }));
        let configured = settings.pack.iter().map(|path| locate(process, &project.root, Path::new(path)));
        let to_pack = configured.chain(flags.pack.iter().map(|path| locate(process, &process.cwd, path)));
        let to_pack: Vec<Packable> = to_pack.map(|path| Packable::at(&path, process)).try_collect()?;
        let to_pack = to_pack
            .into_iter()
            .unique_by(|item| (real_path(item.path()), item.path().file_name().map(OsStr::to_owned)))
            .collect();
        settings.env.extend(flags.env.clone());
        settings.labels.extend(flags.labels.clone());
        settings.tag = flags.tag.clone().or(settings.tag);
        if let Some(command) = &flags.run {
            settings.run = Some(ImageSettings::parse_command(command).map_err(|it| Error::usage(it).at("--run"))?);
        }

        // With no `cudapin.yaml`, the lock is what remembers the last --base.
        let remembered = if project.config.is_none() { locked.map(|pin| &pin.base) } else { None };
        let mut unlocated_base = None;
        let base = match (&flags.base, &settings.base, remembered) {
            (Some(text), ..) => BaseSpec::parse(text, &process.cwd, process)?,
            (None, None, Some(name)) if name.starts_with("local:") => {
                unlocated_base = Some(name.clone());
                BaseSpec::Default
            }
            (None, Some(text), _) | (None, None, Some(text)) => BaseSpec::parse(text, &project.root, process)?,
            (None, None, None) => BaseSpec::Default,
        };
        Ok(Self {
            base,
            base_is_named: flags.base.is_some() || settings.base.is_some(),
            unlocated_base,
            settings,
            to_pack,
            cudapin: flags.cudapin.as_ref().map(|path| process.absolute(path)),
            copy_rules: CopyRules {
                project: real_path(&project.root),
                generated: vec![real_path(&project.lock_path()), real_path(context.outer_prefix(project).path())],
                named: flags.copy.iter().map(|copy| real_path(&process.absolute(&copy.from))).collect(),
            },
            has_tag_flag: flags.tag.is_some(),
        })
    }

    /// Stops the default base from silently replacing a local one that the lock pins.
    pub fn check_base_is_located(&self) -> Result<()> {
        self.unlocated_base.as_ref().map_or(Ok(()), |base| {
            Err(Error::usage(format!("the lock's base is {base}, and a lock holds no path"))
                .hint("Name it again with --base, or take --base default."))
        })
    }

    pub fn check_suits_folder(&self) -> Result<()> {
        if let Some(item) = self.to_pack.iter().find(|item| matches!(item, Packable::Environment(_))) {
            let path = item.path().display();
            return Err(Error::usage(format!("{path} is a Python environment, which can't run from just any folder"))
                .hint("Use --format sif for it."));
        }
        if self.to_pack.is_empty() {
            return Err(Error::usage("--format folder needs a program").hint("Name it with --pack."));
        }
        Ok(())
    }

    /// Refuses an output that is also an input, and keeps it out of copied folders.
    pub fn exclude_output(&mut self, project: &Project, output: &Output) -> Result<()> {
        let mut inputs = vec![project.lock_path(), project.root.join(CONFIG_FILE)];
        inputs.extend(self.settings.copy.iter().map(|copy| copy.from.clone()));
        inputs.extend(self.to_pack.iter().map(|item| item.path().to_owned()));
        inputs.extend(self.cudapin.clone());
        if let BaseSpec::Local(path) = &self.base {
            inputs.push(path.clone());
        }
        if inputs.iter().any(|input| real_path(input).starts_with(real_path(&output.path))) {
            return Err(Error::usage(format!("-o would replace {}, which this command reads", output.path.display()))
                .hint("Give -o another name."));
        }
        self.exclude([output.path.clone(), output.files_folder()]);
        Ok(())
    }

    /// Keeps files that cudapin writes out of copied folders.
    pub fn exclude(&mut self, generated: impl IntoIterator<Item = PathBuf>) {
        self.copy_rules.generated.extend(generated.into_iter().map(|path| real_path(&path)));
    }

    pub fn additions(&self, arch: Arch) -> Result<Additions> {
        Additions::new(self.settings.clone(), arch, self.cudapin.as_deref(), &self.copy_rules)
    }

    /// A warning for each setting that the format has no place for.
    pub fn unused_by(&self, format: Format) -> Vec<String> {
        let mut warnings = Vec::new();
        if format == Format::Overlay && !self.settings.labels.is_empty() {
            warnings.push("An overlay can't hold labels, so they are left out.".to_owned());
        }
        let ImageSettings { run, env, labels, .. } = &self.settings;
        if format == Format::Folder && (self.base_is_named || run.is_some() || !env.is_empty() || !labels.is_empty()) {
            warnings.push("A folder has no base, run command, variables or labels, so those are ignored.".to_owned());
        }
        // The tag in cudapin.yaml is there for whenever the project builds an OCI image.
        if format != Format::Oci && self.has_tag_flag {
            warnings.push(format!("--tag is ignored, because it names an OCI image, and this format is {format}."));
        }
        warnings
    }

    pub fn packed(&self, arch: Arch, process: &Process) -> Result<Packed> {
        Packed::collect(&self.to_pack, arch, &self.copy_rules.generated, process)
    }
}

/// A bare name that isn't in `folder` is looked for on `PATH`, as in `--pack ffmpeg`.
fn locate(process: &Process, folder: &Path, path: &Path) -> PathBuf {
    let in_folder = process.resolve(folder, path);
    let is_bare_name = path.components().count() == 1;
    if is_bare_name && in_folder.symlink_metadata().is_err() {
        process.which(path).unwrap_or(in_folder)
    } else {
        in_folder
    }
}

/// Follows symlinks, even for a file that doesn't exist yet.
fn real_path(path: &Path) -> PathBuf {
    let in_real_folder = || Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?));
    path.canonicalize().ok().or_else(in_real_folder).unwrap_or_else(|| path.to_owned())
}
