//! What one line of a report says.
//!
//! A job's log may put a label or a time before each line, so patterns aren't anchored to the start of the line.

use std::sync::LazyLock;

use regex::Regex;

use crate::catalog::is_driver_version;
use crate::host::Status;
use crate::model::{Arch, Capability, CudaVersion, Gpu, Version};

/// The words that start a GPU's name, as the driver gives it.
pub const BRANDS: &[&str] = &["NVIDIA ", "Tesla ", "Quadro ", "GeForce ", "TITAN ", "GRID ", "Orin"];
const VERSION: &[&str] = &["ersion", "ERSION"];

/// A regex that runs only on lines that contain one of `words`, which keeps a log of a million lines fast.
struct Pattern {
    words: &'static [&'static str],
    regex: LazyLock<Regex>,
}

impl Pattern {
    /// The first group that took part in the match.
    fn find<'a>(&self, line: &'a str) -> Option<&'a str> {
        let captures = self.words.iter().any(|word| line.contains(word)).then(|| self.regex.captures(line))??;
        captures.iter().skip(1).flatten().next().map(|found| found.as_str().trim())
    }
}

macro_rules! patterns {
    ($($name:ident = $words:expr, $regex:expr;)+) => {
        $(static $name: Pattern =
            Pattern { words: $words, regex: LazyLock::new(|| Regex::new($regex).expect("a valid pattern")) };)+
    };
}

patterns! {
    DRIVER = VERSION, r"(?i)(?:(?:driver|kmd)[ _]version\s*[:>]\s*|NVRM version:.*?\s)(\d{3}\.\d+(?:\.\d+)?)";
    CUDA = VERSION, r"(?i)cuda[ _](?:umd[ _])?version\s*[:>]\s*(\d+\.\d+)";
    CUDA_OF_DRIVER = &["CUDA Driver Version", "__cuda="],
        r"(?:CUDA Driver Version(?: / Runtime Version\s+| = )|\b__cuda=)([1-9]\d?\.\d+)";
    PROBED_GLIBC = &["glibc:"], r"\bglibc:\s+(2\.\d+)";
    SYSTEM_GLIBC = &["ldd (", "glibc-", "__glibc="], r"(?:\bldd \(.*\)\s+|Libc version\s*: glibc-|\b__glibc=)(2\.\d+)";
    ARCH = &["x86_64", "aarch64"],
        r"(?:\bArchitecture:|Kernel Module for|NVIDIA UNIX|EABI:)\s+(x86_64|aarch64)|\b(x86_64|aarch64) GNU/Linux|\bOS\s*:.*\((x86_64|aarch64)\)";
    CONDA_PLATFORM = &["linux-"], r"(?i)\bplatform\s*: linux-(64|aarch64)$";
    STATUS = &["Status:"], r"\bStatus:\s+(no-driver|stub|mismatch|no-device)\b";

    TABLE_ROW = &["On ", "Off", "N/A", "TCC", "DDM", "MCDM"],
        r"\|\s+\d+\s+([^|\s][^|]*?)\s+(?:On|Off|N/A|TCC|WDDM|MCDM)\s*\|\s*(?:[0-9A-Fa-f]{4,8}:|N/A)";
    LIST_ROW = &["GPU "], r"\bGPU \d+:\s+(.+?) \((?:UUID|capability unknown|sm_\d+)";
    LIST_ROW_CAPABILITY = &["(sm_"], r"\((sm_\d+)";
    // `dmidecode` prints a product name too, but never with space before the colon.
    PRODUCT_NAME = &["Product Name ", "<product_name>", "Model: "],
        r"Product Name\s*:\s*(.+)|<product_name>(.+?)</|\bModel: \t+ (.+)";
    DEVICE_QUERY_NAME = &["Device "], r#"\bDevice \d+: "(.+)""#;
    DEVICE_QUERY_CAPABILITY = &["CUDA Capability"], r"Major/Minor version number:\s+(\d+\.\d)$";
    TORCH_GPUS = &["GPU models"], r"GPU models and configuration\s*:(.*)";
    UNREAD_GPU = &["UUID: GPU-", ":00.0", "device handle", "GPU is lost"],
        r"(UUID: GPU-|\|\s*[0-9A-Fa-f]{8}:[0-9A-Fa-f]{2}:00\.0|determine the device handle for GPU|GPU is lost)";
    BRANDED_NAME = BRANDS, r#"\b((?:NVIDIA|Tesla|Quadro|GeForce|TITAN|GRID) [^,;|)"']{2,60})"#;
    TEGRA_RELEASE = &["(release), REVISION"], r"# (R\d+) \(release\)";

    TABLE_MEMORY = &["MiB"], r"(\d+MiB /\s*\d+MiB)\s*\|\s*(?:\d+%|N/A|ERR!)\s";
    UUID = &["GPU-"], r"(?:GPU UUID\s*:\s*|<uuid>)(GPU-[0-9a-f-]+)";
    GPU_COUNT = &["ttached", "CUDA Capable"], r"(?:Attached GPUs\s*:\s*|<attached_gpus>|Detected )(\d{1,4})\b";
}

/// The forms in which a report can list GPUs. One log may list the same GPUs in several.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Listing {
    /// Plain `nvidia-smi`, which truncates long names.
    Table,
    /// `nvidia-smi -L`, or `cudapin probe`.
    List,
    /// `nvidia-smi -q` as text or XML, or the kernel's `information` file.
    Product,
    Csv,
    DeviceQuery,
    /// PyTorch's `collect_env`, which vLLM and others copy.
    Torch,
}

/// Text that one machine's report has only once. Seeing it again means that the next machine has begun.
pub fn heading(line: &str) -> Option<&'static str> {
    let headings =
        ["| NVIDIA-SMI ", "| GPU  Name ", "=NVSMI LOG=", "Attached GPUs", "GPU models and", "CUDA Capable device"];
    headings.into_iter().find(|heading| line.contains(heading))
}

pub fn driver(line: &str) -> Option<Version> {
    DRIVER.find(line)?.parse().ok().filter(is_driver_version)
}

/// A CUDA version that may be the driver's or a toolkit's.
pub fn cuda(line: &str) -> Option<CudaVersion> {
    CUDA.find(line)?.parse().ok()
}

/// A CUDA version that can only be the driver's, from deviceQuery or conda.
pub fn cuda_of_driver(line: &str) -> Option<CudaVersion> {
    CUDA_OF_DRIVER.find(line)?.parse().ok()
}

/// From `cudapin probe`, which prints it with the rest of its machine.
pub fn probed_glibc(line: &str) -> Option<Version> {
    PROBED_GLIBC.find(line)?.parse().ok()
}

/// From another tool, which may print it before or after the driver.
pub fn system_glibc(line: &str) -> Option<Version> {
    SYSTEM_GLIBC.find(line)?.parse().ok()
}

pub fn arch(line: &str) -> Option<Arch> {
    match CONDA_PLATFORM.find(line) {
        Some("64") => Some(Arch::X86_64),
        Some(_) => Some(Arch::Aarch64),
        None => ARCH.find(line)?.parse().ok(),
    }
}

pub fn status(line: &str) -> Option<Status> {
    let messages = [
        ("Driver/library version mismatch", Status::Mismatch),
        ("communicate with the NVIDIA driver", Status::NoDriver),
        ("nvidia-smi: command not found", Status::NoDriver),
        ("No devices were found", Status::NoDevice),
        ("No devices found", Status::NoDevice),
    ];
    let failure = messages.iter().find(|(message, _)| line.contains(message)).map(|(_, status)| *status);
    failure.or_else(|| STATUS.find(line)?.parse().ok())
}

pub fn listed_gpu(line: &str) -> Option<(Listing, Gpu)> {
    let forms = [
        (Listing::List, &LIST_ROW),
        (Listing::Table, &TABLE_ROW),
        (Listing::Product, &PRODUCT_NAME),
        (Listing::DeviceQuery, &DEVICE_QUERY_NAME),
    ];
    let (listing, name) = forms.into_iter().find_map(|(listing, pattern)| Some((listing, pattern.find(line)?)))?;
    let capability = LIST_ROW_CAPABILITY.find(line).and_then(|sm| sm.parse().ok());
    Some((listing, Gpu { name: Some(name.to_owned()), capability }))
}

/// deviceQuery prints this a few lines below the GPU's name.
pub fn device_query_capability(line: &str) -> Option<Capability> {
    DEVICE_QUERY_CAPABILITY.find(line)?.parse().ok()
}

/// What follows the heading of `collect_env`'s list of GPUs. With one GPU, that is its name.
pub fn after_torch_heading(line: &str) -> Option<&str> {
    TORCH_GPUS.find(line)
}

/// For a line that `listed_gpu` didn't read: whether it is about one GPU all the same.
pub fn is_about_a_gpu(line: &str) -> bool {
    UNREAD_GPU.find(line).is_some()
}

/// Text that starts with one of NVIDIA's brands, and so may name a GPU.
pub fn branded_name(line: &str) -> Option<&str> {
    BRANDED_NAME.find(line)
}

/// The first line of a Jetson board's `/etc/nv_tegra_release`, which doesn't say which board it is.
pub fn is_tegra_release(line: &str) -> bool {
    TEGRA_RELEASE.find(line).is_some()
}

/// The second line of a GPU's entry in the table.
pub fn is_table_memory_row(line: &str) -> bool {
    TABLE_MEMORY.find(line).is_some()
}

pub fn uuid(line: &str) -> Option<&str> {
    UUID.find(line)
}

pub fn gpu_count(line: &str) -> Option<usize> {
    GPU_COUNT.find(line)?.parse().ok()
}
