//! The text of a new `cudapin.yaml`. Every key has a comment, and one that isn't set appears as a commented example.

use std::fmt::Display;

use itertools::Itertools;

use crate::catalog::{GpuSpec, HARDWARE};
use crate::host::Reading;
use crate::model::{Component, EnvironmentName, Gpu, Request};

const HEADER: &str = "# What `cudapin install` installs. Every key is optional, and a flag overrides it.\nversion: 1\n";

pub struct Template {
    pub defaults: Settings,
    pub environments: Vec<(EnvironmentName, Settings)>,
    pub prefix: Option<String>,
    pub base: Option<String>,
}

/// The keys that choose CUDA.
#[derive(Default)]
pub struct Settings {
    pub request: Request,
    /// The values of `for`, with paths relative to the project.
    pub consumers: Vec<String>,
    pub targets: Vec<TargetEntry>,
}

pub enum TargetEntry {
    File(String),
    Inline(Reading),
}

struct Key {
    comment: String,
    name: &'static str,
    /// `None` if it has its default.
    value: Option<String>,
    example: &'static str,
}

impl Template {
    pub fn render(&self) -> String {
        let Self { defaults, environments, prefix, base } = self;
        let others = [
            Key::new("Where CUDA goes.", "prefix", prefix.as_ref().map(quote), ".cuda"),
            Key::new(
                "What `cudapin image` builds on.",
                "image",
                base.as_ref().map(|base| format!("{{base: {}}}", quote(base))),
                "{base: \"docker://ubuntu:24.04\"}",
            ),
        ];
        let sections = defaults.keys().into_iter().chain(others).map(|key| key.section());
        [HEADER.to_owned()].into_iter().chain(sections).chain([environments_section(environments)]).join("\n")
    }
}

pub fn environments_section(environments: &[(EnvironmentName, Settings)]) -> String {
    let render = |(name, settings): &(EnvironmentName, Settings)| {
        let keys = settings.keys().into_iter().filter_map(|key| Some(entry(key.name, &key.value?))).join("");
        format!("\n  {name}:{}", keys.lines().map(|line| format!("\n    {line}")).join(""))
    };
    Key::new(
        "A CUDA for each kind of node, or for each stack. The keys above are their defaults.\n\
         `cudapin run` takes the one that suits its node, or the first if there is no driver.",
        "environments",
        (!environments.is_empty()).then(|| environments.iter().map(render).join("")),
        "\n  volta: {targets: [{driver: \"535\", gpus: [v100]}]}\n  blackwell: {targets: [{driver: \"580\", gpus: [b200]}]}",
    )
    .section()
}

impl Settings {
    fn keys(&self) -> [Key; 8] {
        let Self { request, consumers, targets } = self;
        let default = Request::default();
        let default_components = Component::defaults().join(", ");
        let target_lines = targets.iter().map(|target| format!("\n  - {}", target.render())).join("");
        [
            Key::new(
                "Which releases are acceptable. The default is the newest that every target runs natively.",
                "cuda",
                request.cuda.as_ref().map(quote),
                "\">=12.2,<13\"",
            ),
            Key::new(
                &format!("Components to add to the defaults ({default_components})."),
                "with",
                list(request.with_specs().map(|spec| spec.yaml_item())),
                "[]",
            ),
            Key::new("Components to leave out.", "without", list(&request.without), "[nvrtc]"),
            Key::new(
                "Presets, or paths of programs, whose needs are installed too.",
                "for",
                list(consumers.iter().map(quote)),
                "[candle]",
            ),
            Key::new(
                "Sources, in order of preference.",
                "source",
                if request.source == default.source { None } else { list(&request.source) },
                "[conda-forge, wheels, nvidia]",
            ),
            Key::new(
                "Which of the releases that fit: newest or smallest.",
                "prefer",
                (request.prefer != default.prefer).then(|| request.prefer.to_string()),
                "smallest",
            ),
            Key::new(
                "Whether to bring a newer libcuda for an old data-centre driver.",
                "compat",
                request.compat.map(|compat| compat.to_string()),
                "forward",
            ),
            Key::new(
                "The machines that it must run on: written out, or saved from `cudapin probe -o` or `nvidia-smi`.\n\
                 The default is the machine that first locks.",
                "targets",
                (!targets.is_empty()).then_some(target_lines),
                "\n  - {driver: \"535.183.01\", gpus: [v100], glibc: \"2.28\"}\n  - targets/h100.yaml",
            ),
        ]
    }
}

impl Key {
    fn new(comment: &str, name: &'static str, value: Option<String>, example: &'static str) -> Self {
        Self { comment: comment.to_owned(), name, value, example }
    }

    fn section(&self) -> String {
        let commented = |text: &str| text.lines().map(|line| format!("# {line}\n")).join("");
        let own = self.value.as_ref().map(|value| entry(self.name, value));
        commented(&self.comment) + &own.unwrap_or_else(|| commented(&entry(self.name, self.example)))
    }
}

fn entry(key: &str, value: &str) -> String {
    format!("{key}:{}{value}\n", if value.starts_with('\n') { "" } else { " " })
}

/// `None` for no items.
fn list(items: impl IntoIterator<Item = impl Display>) -> Option<String> {
    let items = items.into_iter().join(", ");
    (!items.is_empty()).then(|| format!("[{items}]"))
}

/// Unlike `yaml::scalar` it always quotes, so that no other tool takes a version such as 2.20 for a number. Any JSON string
/// is also a valid YAML string.
fn quote(text: impl Display) -> String {
    serde_json::to_string(&text.to_string()).expect("plain data")
}

impl TargetEntry {
    fn render(&self) -> String {
        let reading = match self {
            Self::File(path) => return quote(path),
            Self::Inline(reading) => reading,
        };
        // `driver` also takes a CUDA version. So `cuda` is written only when the driver's version doesn't imply it.
        let (driver, cuda) = match &reading.driver {
            Some(driver) => {
                (Some(quote(driver)), reading.cuda.filter(|cuda| HARDWARE.cuda_for_driver(driver) != Some(*cuda)))
            }
            None => (reading.cuda.map(quote), None),
        };
        let fields = [
            ("driver", driver),
            ("cuda", cuda.map(quote)),
            ("gpus", list(reading.gpus.iter().unique().map(render_gpu))),
            ("glibc", reading.glibc.as_ref().map(quote)),
            ("arch", reading.arch.map(|arch| arch.to_string())),
            ("nodes", list(reading.nodes.iter().map(quote))),
        ];
        format!("{{{}}}", fields.into_iter().filter_map(|(key, value)| Some(format!("{key}: {}", value?))).join(", "))
    }
}

/// The shortest form that reads back as the same GPU.
fn render_gpu(gpu: &Gpu) -> String {
    match (&gpu.name, gpu.capability) {
        (Some(name), _) if name.parse::<GpuSpec>().is_ok_and(|parsed| parsed.0 == *gpu) => quote(name),
        (None, Some(capability)) => capability.sm(),
        _ => serde_json::to_string(gpu).expect("plain data"),
    }
}
