//! What the smoke test found.

use serde::{Deserialize, Serialize};

use crate::model::{EnvironmentName, named_enum};

named_enum!(StageName, "stage", {
    Load = "load",
    Compile = "compile",
    Driver = "driver",
    Ptx = "ptx",
    Inference = "inference",
});

named_enum!(Status, "status", {
    Passed = "passed",
    Failed = "failed",
    NotRun = "not-run",
});

named_enum!(Verdict, "verdict", {
    Passed = "passed",
    /// The driver started with a GPU, but a component that inference needs isn't installed.
    Partial = "partial",
    Failed = "failed",
    NoGpu = "no-gpu",
});

/// The detail of a GPU's result until the inference stage has tested it.
pub const NOT_REACHED: &str = "the model wasn't run on it";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Stage {
    pub name: StageName,
    pub status: Status,
    pub detail: String,
}

/// How the GPU stages went on one GPU.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GpuResult {
    pub gpu: String,
    pub status: Status,
    pub detail: String,
}

/// The model's results on one GPU.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Inference {
    pub gpu: String,
    pub predictions: Vec<usize>,
    pub labels: Vec<usize>,
    /// The largest difference from the CPU's results. `None` if a result was NaN or infinite.
    pub largest_error: Option<f64>,
}

/// A message from the test's child process to its parent.
#[derive(Serialize, Deserialize)]
pub enum Event {
    StageEnded(Stage),
    /// A stage is about to work on the GPU of this name, so a crash or a hang from now on is that GPU's.
    GpuStarted(String),
    /// Replaces any earlier result for the same GPU.
    GpuUpdated(GpuResult),
    Inferred(Inference),
    LibrariesLoaded(Vec<String>),
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Report {
    pub verdict: Verdict,
    pub stages: Vec<Stage>,
    /// Empty in a report from cudapin 0.1.0, which an image may hold.
    #[serde(default)]
    pub gpus: Vec<GpuResult>,
    pub inference: Vec<Inference>,
    /// The CUDA files that were mapped into the test's process.
    pub libraries: Vec<String>,
    /// Which of the project's named environments was tested.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub environment: Option<EnvironmentName>,
    /// In a test that involves Python, the reports that this one sums up.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub parts: Vec<Part>,
}

/// The test of one Python framework, or of an image's own CUDA libraries.
#[derive(Clone, Serialize, Deserialize)]
pub struct Part {
    pub name: String,
    /// The interpreter that ran the framework.
    pub python: Option<String>,
    #[serde(flatten)]
    pub report: Report,
}

impl Report {
    pub fn new(stages: Vec<Stage>, gpus: Vec<GpuResult>, inference: Vec<Inference>, libraries: Vec<String>) -> Self {
        let passed = |name| stages.iter().any(|stage| stage.name == name && stage.status == Status::Passed);
        let verdict = if stages.iter().any(|stage| stage.status == Status::Failed) {
            Verdict::Failed
        } else if passed(StageName::Inference) {
            Verdict::Passed
        } else if passed(StageName::Driver) {
            Verdict::Partial
        } else {
            Verdict::NoGpu
        };
        Self { verdict, stages, gpus, inference, libraries, parts: Vec::new(), environment: None }
    }

    pub fn stage(&self, name: StageName) -> &Stage {
        &self.stages[name as usize]
    }

    pub fn passed_gpu_count(&self) -> usize {
        match &self.gpus[..] {
            [] => self.inference.len(),
            gpus => gpus.iter().filter(|gpu| gpu.status == Status::Passed).count(),
        }
    }

    /// A sentence for each GPU that a test which didn't fail has left out for a reason of its own.
    pub fn untested_gpus(&self) -> impl Iterator<Item = String> {
        let untested = self.gpus.iter().filter(|gpu| gpu.status == Status::NotRun && gpu.detail != NOT_REACHED);
        untested
            .filter(|_| self.verdict != Verdict::Failed)
            .map(|gpu| format!("{} wasn't tested: {}", gpu.gpu, gpu.detail))
    }

    pub fn failure(&self) -> Option<&Stage> {
        self.stages.iter().find(|stage| stage.status == Status::Failed)
    }
}
