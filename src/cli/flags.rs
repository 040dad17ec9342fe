//! Groups of flags that several commands share, and the plain values that they become.
//!
//! The structs have no doc comments, because clap would print them as the help of each command that includes one.

use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use itertools::Itertools;

use crate::catalog::{DriverSpec, GpuSpec, PRESETS};
use crate::fetch::Mirrors;
use crate::model::{Arch, Compat, Component, ComponentSpec, CudaRange, Prefer, Source, Version};
use crate::process::parse_seconds;
use crate::project::{Copy, ImageSettings, Overrides, Tag};
use crate::slurm;
use crate::util::text;
use crate::workflow::image::ContentOptions;
use crate::workflow::{DownloadOptions, LockMode, Places};

#[derive(clap::Args)]
#[command(next_help_heading = "Choosing")]
pub struct TargetFlags {
    /// The driver's version (550, 550.54.15), or the CUDA version that it reports (12.4)
    #[arg(long, value_name = "V")]
    driver: Option<DriverSpec>,
    /// A GPU's name (a100, "RTX 4090") or capability (sm_80, 8.0); repeatable
    #[arg(long, value_name = "G", value_delimiter = ',')]
    gpu: Vec<GpuSpec>,
    /// The targets' glibc [default: this machine's]
    #[arg(long, value_name = "V", value_parser = Version::parse_glibc)]
    glibc: Option<Version>,
    /// x86_64 or aarch64 [default: this machine's]
    #[arg(long, value_name = "A")]
    arch: Option<Arch>,
    /// What `probe -o` wrote, saved nvidia-smi output in any form, or a cudapin.lock; repeatable
    #[arg(long, value_name = "FILE")]
    target: Vec<PathBuf>,
}

impl From<TargetFlags> for Overrides {
    fn from(TargetFlags { driver, gpu, glibc, arch, target }: TargetFlags) -> Self {
        Self { driver, gpu, glibc, arch, target, ..Self::default() }
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Choosing")]
pub struct OverrideFlags {
    #[command(flatten)]
    targets: TargetFlags,
    /// Which releases will do: 12, 12.4, 12.4.1 or ">=12.2,<13"
    #[arg(long, value_name = "REQ")]
    cuda: Option<CudaRange>,
    #[arg(long, value_name = "A,B", help = components_help())]
    with: Vec<SpecList>,
    /// Components to leave out
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    without: Vec<Component>,
    #[arg(long = "for", value_name = "WHAT", help = for_help())]
    consumers: Vec<String>,
    /// Sources in order of preference [default: conda-forge,wheels,nvidia]
    #[arg(long, value_name = "S,...", value_delimiter = ',')]
    source: Vec<Source>,
    /// Which of the fitting releases: newest or smallest [default: newest]
    #[arg(long, value_name = "WHICH")]
    prefer: Option<Prefer>,
    /// forward: on an old data-centre driver, bring a newer libcuda [default: none]
    #[arg(long, value_name = "KIND")]
    compat: Option<Compat>,
}

impl From<OverrideFlags> for Overrides {
    fn from(flags: OverrideFlags) -> Self {
        let OverrideFlags { targets, cuda, with, without, consumers, source, prefer, compat } = flags;
        let specs = SpecList::concat(with);
        let with = specs.iter().map(|spec| spec.component).collect();
        let versions = ComponentSpec::ranges(&specs);
        Self { cuda, with, versions, without, consumers, source, prefer, compat, ..targets.into() }
    }
}

// One argument. clap can't split it, because a range may hold a comma too.
#[derive(Clone)]
pub struct SpecList(Vec<ComponentSpec>);

impl SpecList {
    pub fn concat(lists: Vec<Self>) -> Vec<ComponentSpec> {
        lists.into_iter().flat_map(|list| list.0).collect()
    }
}

impl FromStr for SpecList {
    type Err = String;

    fn from_str(argument: &str) -> Result<Self, String> {
        let specs: Vec<ComponentSpec> = text::split_list(argument).map(str::parse).try_collect()?;
        if specs.is_empty() { Err("it names no component".to_owned()) } else { Ok(Self(specs)) }
    }
}

pub fn components_help() -> String {
    let extras = Component::selectable().filter(|component| !component.definition().default);
    let (for_building, libraries): (Vec<_>, Vec<_>) = extras.partition(|component| component.definition().build_only);
    let extras = for_building.iter().chain(&libraries).join(", ");
    format!(
        "Components beyond the default {}: {extras}. An add-on may have a version: cudnn=8.9 or 'nccl>=2.20'",
        Component::defaults().join(",")
    )
}

fn for_help() -> String {
    let presets = PRESETS.iter().map(|preset| &preset.name).join(", ");
    format!(
        "Install what this needs: {presets}, or the path of a program, library, folder, source tree, Python environment \
         or file of pins; repeatable"
    )
}

#[derive(clap::Args)]
#[command(next_help_heading = "Sources")]
pub struct MirrorFlags {
    /// A mirror of conda-forge [env: CUDAPIN_CONDA_CHANNEL]
    #[arg(long, value_name = "URL")]
    conda_channel: Option<String>,
    /// A Python package index with NVIDIA's wheels [env: CUDAPIN_WHEEL_INDEX]
    #[arg(long, value_name = "URL")]
    wheel_index: Option<String>,
    /// A mirror of NVIDIA's compute/cuda/redist folder [env: CUDAPIN_NVIDIA_MIRROR]
    #[arg(long, value_name = "URL")]
    nvidia_mirror: Option<String>,
    /// Open no connection
    #[arg(long)]
    offline: bool,
}

impl From<MirrorFlags> for Mirrors {
    fn from(MirrorFlags { conda_channel, wheel_index, nvidia_mirror, offline }: MirrorFlags) -> Self {
        Self { conda_channel, wheel_index, nvidia_mirror, offline }
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Slurm")]
pub struct SlurmFlags {
    /// Run on each kind of node in this partition; repeatable [default with no value: the lock's partitions]
    #[arg(long, value_name = "PARTITION", value_delimiter = ',', num_args = 0..=1)]
    slurm: Option<Vec<String>>,
    /// The account to charge
    #[arg(long, short = 'A', value_name = "NAME", requires = "slurm")]
    account: Option<String>,
    /// For srun's --gpus [default: one, where Slurm manages GPUs]
    #[arg(long, value_name = "SPEC", requires = "slurm")]
    gpus: Option<String>,
    /// Run on every node, and not on one of each kind
    #[arg(long, requires = "slurm")]
    all_nodes: bool,
    /// Seconds to wait in the queue [default: 600] [env: CUDAPIN_SLURM_WAIT]
    #[arg(long, value_name = "SECONDS", value_parser = parse_seconds, requires = "slurm")]
    wait: Option<Duration>,
    /// Further options for srun, such as --qos=debug
    #[arg(last = true, value_name = "SRUN_OPTIONS", requires = "slurm")]
    srun: Vec<String>,
}

impl SlurmFlags {
    /// `None` without `--slurm`.
    pub fn options(self) -> Option<slurm::Options> {
        let Self { slurm, account, gpus, all_nodes, wait, srun } = self;
        Some(slurm::Options { partitions: slurm?, account, gpus, all_nodes, wait, srun })
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Places")]
pub struct PlaceFlags {
    /// The folder of cudapin.yaml and cudapin.lock [default: found upward from here] [env: CUDAPIN_PROJECT]
    #[arg(long, global = true, value_name = "DIR")]
    project: Option<PathBuf>,
    /// Where CUDA goes [default: .cuda in the project] [env: CUDAPIN_PREFIX]
    #[arg(long, global = true, value_name = "DIR")]
    prefix: Option<PathBuf>,
    /// Where unpacked packages are kept [default: ~/.cache/cudapin] [env: CUDAPIN_CACHE_DIR]
    #[arg(long, global = true, value_name = "DIR")]
    cache_dir: Option<PathBuf>,
    /// A site's own catalog, in place of the built-in one [env: CUDAPIN_CATALOG]
    #[arg(long, global = true, value_name = "FILE")]
    catalog: Option<PathBuf>,
    /// One of the project's environments [default: all, or the one for this node] [env: CUDAPIN_ENVIRONMENT]
    #[arg(short, long, global = true, value_name = "NAME")]
    environment: Option<String>,
}

impl From<PlaceFlags> for Places {
    fn from(PlaceFlags { project, prefix, cache_dir, catalog, environment }: PlaceFlags) -> Self {
        Self { project, prefix, cache_dir, catalog, environment }
    }
}

#[derive(clap::Args)]
pub struct DownloadFlags {
    #[command(flatten)]
    mirrors: MirrorFlags,
    /// Take what the cache lacks only from this flat folder, as `fetch --to` fills it [env: CUDAPIN_FROM]
    #[arg(long, value_name = "DIR|URL")]
    from: Option<String>,
}

impl From<DownloadFlags> for DownloadOptions {
    fn from(DownloadFlags { mirrors, from }: DownloadFlags) -> Self {
        Self { mirrors: mirrors.into(), from }
    }
}

#[derive(clap::Args)]
pub struct SiteCacheFlags {
    /// A read-only cache to take packages from; repeatable [env: CUDAPIN_SITE_CACHE]
    #[arg(long, value_name = "DIR", help_heading = "Sources")]
    pub site_cache: Vec<PathBuf>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Image")]
pub struct ImageFlags {
    /// docker://NAME:TAG, an OCI archive, a SIF, a folder, or `default` for a small one from conda-forge
    #[arg(long, value_name = "REF")]
    base: Option<String>,
    /// Add a file or folder; repeatable
    #[arg(long, value_name = "SRC:DST")]
    copy: Vec<Copy>,
    /// Add a program, a venv, or a conda or pixi environment, with everything that it needs; repeatable
    #[arg(long, value_name = "PATH")]
    pack: Vec<PathBuf>,
    /// The command for `apptainer run`, split into words as a shell would
    #[arg(long, value_name = "COMMAND")]
    run: Option<String>,
    /// Set a variable; repeatable
    #[arg(long, value_name = "NAME=VALUE", value_parser = ImageSettings::parse_pair)]
    env: Vec<(String, String)>,
    /// Set a label; repeatable
    #[arg(long, value_name = "NAME=VALUE", value_parser = ImageSettings::parse_pair)]
    label: Vec<(String, String)>,
    /// The name of an OCI image [default: localhost/cudapin:RELEASE]
    #[arg(long, value_name = "NAME:TAG")]
    tag: Option<Tag>,
    /// The cudapin to put inside for the smoke test, when this one wouldn't run there
    #[arg(long, value_name = "FILE")]
    cudapin: Option<PathBuf>,
}

impl From<ImageFlags> for ContentOptions {
    fn from(ImageFlags { base, copy, pack, run, env, label, tag, cudapin }: ImageFlags) -> Self {
        Self { base, copy, pack, run, env, labels: label, tag, cudapin }
    }
}

#[derive(clap::Args)]
pub struct TimeoutFlag {
    /// Seconds before a test that hangs is stopped [default: 180] [env: CUDAPIN_TEST_TIMEOUT]
    #[arg(long, value_name = "SECONDS", value_parser = parse_seconds)]
    pub timeout: Option<Duration>,
}

pub fn lock_mode(locked: bool, upgrade: bool) -> LockMode {
    match (locked, upgrade) {
        (true, _) => LockMode::Frozen,
        (_, true) => LockMode::Upgrade,
        _ => LockMode::AsNeeded,
    }
}
