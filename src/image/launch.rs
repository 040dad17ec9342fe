//! How an image starts: Apptainer's scripts, or an OCI image's settings. The user's text is quoted wherever it goes.

use std::collections::BTreeMap;
use std::path::Path;

use itertools::Itertools;
use serde::Serialize;

use super::files::{Kind, Layer, Node};
use super::oci_json::RunConfig;
use super::{CUDAPIN, DEFAULT_PATH, HOME, Image, PREFIX, SCRIPTS, VARIABLE_SCRIPTS};
use crate::activate::{self, APPTAINER_DRIVER, LD_LIBRARY_PATH, ShellEnvironment, is_variable_name, quote};
use crate::catalog::HARDWARE;
use crate::error::Result;
use crate::model::{Compatibility, Component, CudaVersion};
use crate::process::Process;
use crate::util::json::SortedKeys;

/// NVIDIA's own runtime uses the loader's default folders, so only Kubernetes needs these.
const KUBERNETES_DRIVER_FOLDERS: [&str; 2] = crate::host::driver_folders::KUBERNETES;
/// Without an overlay filesystem, Apptainer can bind-mount only onto paths that already exist in the image.
const MOUNT_FOLDERS: [&str; 9] =
    [APPTAINER_DRIVER, "/dev", "/proc", "/sys", "/tmp", "/var/tmp", "/home", "/root", "/usr/bin"];
const MOUNT_FILES: [&str; 5] = ["passwd", "group", "hosts", "resolv.conf", "localtime"];
const SCRIPT_HEADING: &str = "# Added by cudapin.\n";

/// The object in a SIF that `apptainer inspect` reads.
#[derive(Serialize)]
#[serde(tag = "type", content = "data", rename_all = "lowercase")]
enum InspectMetadata {
    Container { attributes: InspectAttributes },
}

#[derive(Serialize)]
struct InspectAttributes {
    labels: BTreeMap<String, String>,
    /// The text of each environment script, by its path.
    environment: BTreeMap<String, String>,
    runscript: String,
    test: String,
    helpfile: String,
    deffile: String,
}

fn exports<'a>(variables: impl IntoIterator<Item = (&'a String, &'a String)>) -> String {
    variables
        .into_iter()
        .filter(|(name, _)| is_variable_name(name))
        .map(|(name, value)| format!("export {name}={}\n", quote(value)))
        .join("")
}

fn is_search_path(name: &str) -> bool {
    name == LD_LIBRARY_PATH || Component::all().any(|component| component.definition().search_paths.contains_key(name))
}

/// Each word quoted for a shell, and followed by a space.
fn shell_words(words: &[String]) -> String {
    words.iter().map(|word| quote(word) + " ").join("")
}

/// A script that runs `setup`, then the container's program. As with Docker, its arguments replace the command and follow
/// the entrypoint.
pub(super) fn exec_script(setup: &str, entrypoint: &[String], command: &[String]) -> String {
    let default =
        if command.is_empty() { String::new() } else { format!("[ $# -gt 0 ] || set -- {}\n", shell_words(command)) };
    format!("#!/bin/sh\n{setup}{default}exec {}\"$@\"\n", shell_words(entrypoint))
}

impl Image {
    fn labels(&self) -> BTreeMap<String, String> {
        let ours =
            [("cudapin.cuda", self.locked.cuda.to_string()), ("cudapin.version", env!("CARGO_PKG_VERSION").to_owned())];
        self.base
            .labels
            .clone()
            .into_iter()
            .chain(ours.map(|(name, value)| (name.to_owned(), value)))
            .chain(self.settings.labels.clone())
            .collect()
    }

    fn environment(&self, driver_folders: &[&str]) -> ShellEnvironment {
        let cudapin = self.has_cudapin.then_some(Path::new(CUDAPIN));
        let (package_set, gpus) = (self.locked.package_set(self.arch), self.locked.capabilities(self.arch));
        let mut environment =
            ShellEnvironment::in_image(Path::new(PREFIX), &package_set, &gpus, driver_folders, cudapin);
        environment.add_framework_variables(&self.locked.request, &package_set, &gpus);
        environment
    }

    /// The user's search paths are set first, so that ours are prepended to them. Their other variables override ours.
    fn environment_script(&self) -> String {
        let (search_paths, others): (Vec<_>, Vec<_>) =
            self.settings.env.iter().partition(|(name, _)| is_search_path(name));
        let ours = activate::posix(&self.environment(&[APPTAINER_DRIVER]));
        let packed = self.packed_path().map(|path| format!("export PATH={}:\"$PATH\"\n", quote(&path)));
        let (search_paths, packed, others) = (exports(search_paths), packed.unwrap_or_default(), exports(others));
        // conda's scripts come last, because they read its variables.
        let activation = self.activation_script().map(|script| format!("if [ -f {script} ]; then . {script}; fi\n"));
        format!("{SCRIPT_HEADING}{search_paths}{ours}\n{packed}{others}{}", activation.unwrap_or_default())
    }

    /// The folders of the packed programs, which go in front of `PATH`.
    fn packed_path(&self) -> Option<String> {
        let folders = self.packed.command_folders();
        (!folders.is_empty()).then(|| folders.iter().map(|folder| folder.display()).join(":"))
    }

    fn entrypoint_and_command(&self) -> (&[String], &[String]) {
        self.settings.run.as_ref().map_or((&self.base.entrypoint, &self.base.command), |run| (run, &[]))
    }

    fn runscript(&self) -> String {
        let (entrypoint, command) = self.entrypoint_and_command();
        exec_script("", entrypoint, command)
    }

    fn put_script(&mut self, name: &str, text: impl Into<Vec<u8>>) -> Result<()> {
        self.files.put(format!("{SCRIPTS}/{name}"), Node::text(text, Layer::App))
    }

    pub(super) fn add_mount_points(&mut self) -> Result<()> {
        for folder in MOUNT_FOLDERS {
            let mode = if folder.ends_with("/tmp") { 0o1777 } else { 0o755 };
            self.files.put_if_absent(folder, Node::new(Kind::Folder, Layer::Base, mode))?;
        }
        MOUNT_FILES
            .iter()
            .try_for_each(|name| self.files.put_if_absent(format!("/etc/{name}"), Node::text("", Layer::Base)))
    }

    /// For the runtimes that use NVIDIA's container toolkit.
    pub(super) fn add_oci_files(&mut self) -> Result<()> {
        // Under CDI the driver is mounted at its path on the host, such as Debian's /usr/lib/x86_64-linux-gnu. The toolkit
        // then adds that folder to the loader's cache, but versions 1.13 to 1.17 do so only if the cache's file exists.
        self.files.put_if_absent("/etc/ld.so.cache", Node::text("", Layer::App))?;
        // So that `apptainer test` works after Apptainer has converted the image.
        self.add_test_script()
    }

    fn add_test_script(&mut self) -> Result<()> {
        self.put_script("test", include_str!("../../containers/test.sh"))
    }

    pub(super) fn add_apptainer_scripts(&mut self) -> Result<()> {
        if !self.base.from_scripts {
            self.put_script("env/10-docker2singularity.sh", format!("#!/bin/sh\n{}", exports(&self.base.env)))?;
        }
        let earlier = self.files.read_text(format!("{SCRIPTS}/env/90-environment.sh"));
        // If cudapin built the base, that CUDA has been removed, so drop the lines that refer to it.
        let is_stale = |line: &&str| {
            ["export ", "if "].iter().any(|start| line.starts_with(start)) && line.contains(&format!("'{PREFIX}"))
        };
        let earlier = earlier.lines().filter(|line| !is_stale(line)).join("\n");

        let earlier = if earlier.is_empty() { "#!/bin/sh\n" } else { &earlier };
        self.put_script("env/90-environment.sh", format!("{}\n{}", earlier.trim_end(), self.environment_script()))?;
        // A base's %post section writes its variables to 91-environment.sh, which runs after ours. So set ours again.
        if self.files.get(format!("{SCRIPTS}/env/91-environment.sh")).is_some() {
            self.put_script("env/92-cuda.sh", format!("#!/bin/sh\n{}", self.environment_script()))?;
        }
        self.files.put_if_absent(
            format!("{SCRIPTS}/env/99-base.sh"),
            Node::text(include_str!("../../containers/99-base.sh"), Layer::App),
        )?;
        if self.settings.run.is_some() || !self.base.from_scripts || self.base.entrypoint.is_empty() {
            self.put_script("runscript", self.runscript())?;
        }
        self.files.put_if_absent(
            format!("{SCRIPTS}/runscript.help"),
            Node::text(include_str!("../../containers/help.txt"), Layer::App),
        )?;
        self.put_script("labels.json", serde_json::to_string_pretty(&self.labels()).expect("plain data") + "\n")?;
        self.add_test_script()
    }

    /// An overlay leaves the image's own scripts alone, unless it's given a command.
    pub(super) fn add_overlay_scripts(&mut self) -> Result<()> {
        self.put_script("env/92-cuda.sh", format!("#!/bin/sh\n{}", self.environment_script()))?;
        if self.settings.run.is_some() { self.put_script("runscript", self.runscript()) } else { Ok(()) }
    }

    /// What `apptainer inspect` shows.
    pub(super) fn inspect_metadata(&self, definition: &str) -> String {
        let script = |name: &str| self.files.read_text(format!("{SCRIPTS}/{name}"));
        let environment =
            VARIABLE_SCRIPTS.map(|name| (format!("{SCRIPTS}/env/{name}"), script(&format!("env/{name}"))));
        let attributes = InspectAttributes {
            labels: self.labels(),
            environment: environment.into_iter().filter(|(_, text)| !text.is_empty()).collect(),
            runscript: script("runscript"),
            test: script("test"),
            helpfile: script("runscript.help"),
            deffile: definition.to_owned(),
        };
        serde_json::to_string(&SortedKeys(InspectMetadata::Container { attributes })).expect("plain data")
    }

    pub(super) fn oci_run_config(&self) -> RunConfig {
        let (own_entrypoint, command) = self.entrypoint_and_command();
        let mut entrypoint = Vec::new();
        if self.forward_driver_cuda().is_some() {
            // An OCI image runs no script when it starts, so `cudapin run` must decide which libcuda to use.
            entrypoint.extend([CUDAPIN, "run", "--project", HOME, "--prefix", PREFIX, "--"].map(str::to_owned));
        }
        if let Some(script) = self.activation_script() {
            // conda's scripts are often written for bash.
            let shell = if self.files.data("/bin/bash").is_some() { "/bin/bash" } else { "/bin/sh" };
            entrypoint.extend([shell, "-c", &format!(". {script}; exec \"$@\""), "activate"].map(str::to_owned));
        }
        entrypoint.extend_from_slice(own_entrypoint);
        RunConfig {
            env: self.oci_variables().iter().map(|(name, value)| format!("{name}={value}")).collect(),
            entrypoint,
            cmd: command.to_vec(),
            labels: self.labels(),
            inherited: self.base.inherited.clone(),
        }
    }

    /// The CUDA version of the image's forward-compatibility driver. Without cudapin in the image, nothing loads it.
    fn forward_driver_cuda(&self) -> Option<CudaVersion> {
        if !self.has_cudapin {
            return None;
        }
        let packages = self.locked.package_set(self.arch).packages;
        let driver = packages.iter().find(|package| package.component == Component::COMPAT)?;
        HARDWARE.cuda_for_driver(&driver.version)
    }

    /// The value of `NVIDIA_REQUIRE_CUDA`. NVIDIA's runtime starts the container if any space-separated clause holds.
    fn driver_requirement(&self) -> String {
        let series = self.locked.cuda.series;
        let oldest =
            if self.locked.compatibility == Compatibility::Minor { CudaVersion { minor: 0, ..series } } else { series };
        let mut clauses = vec![format!("cuda>={oldest}")];
        if let Some(cuda) = self.forward_driver_cuda() {
            let branches =
                HARDWARE.forward_branches().into_iter().filter(|branch| HARDWARE.runs_forward(cuda, *branch));
            clauses.extend(branches.map(|branch| format!("driver>={branch},driver<{}", branch + 1)));
        }
        clauses.join(" ")
    }

    fn oci_variables(&self) -> BTreeMap<String, String> {
        let mut env = self.base.env.clone();
        env.retain(|name, _| !name.contains(char::is_whitespace));

        for (name, value) in [
            ("PATH", DEFAULT_PATH),
            ("NVIDIA_VISIBLE_DEVICES", "all"),
            ("NVIDIA_DRIVER_CAPABILITIES", "compute,utility"),
        ] {
            env.entry(name.to_owned()).or_insert_with(|| value.to_owned());
        }
        env.extend([
            ("NVIDIA_REQUIRE_CUDA".to_owned(), self.driver_requirement()),
            ("CUDA_VERSION".to_owned(), self.locked.cuda.to_string()),
        ]);
        env.extend(self.settings.env.clone());
        let ours = self.environment(&KUBERNETES_DRIVER_FOLDERS).apply(&Process::with_variables(&env));
        let ours = ours.into_iter().filter(|(name, _)| is_search_path(name) || !self.settings.env.contains_key(*name));
        env.extend(ours.map(|(name, value)| (name.to_owned(), value.to_string_lossy().into_owned())));
        if let Some((packed, path)) = self.packed_path().zip(env.get_mut("PATH")) {
            *path = format!("{packed}:{path}");
        }
        env
    }
}
