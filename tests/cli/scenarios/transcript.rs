//! Records commands and their output, with placeholders for what differs between machines and runs.

use regex::{Regex, escape};

use super::padding::ARCHIVES;
use crate::support::packages::{ARCH, NVIDIA_PLATFORM, SUBDIR};
use crate::support::{BINARY, Ran, Run, World, doubles, sha256};

pub struct Transcript {
    /// For setup, which isn't recorded.
    pub world: World,
    text: String,
    /// Patterns and their replacements, applied in order.
    redactions: Vec<(String, String)>,
    runs: Vec<(String, Ran)>,
}

pub struct Recording {
    /// Redacted, for the snapshot.
    pub text: String,
    /// Each command's arguments and its unredacted output.
    pub runs: Vec<(String, Ran)>,
}

impl Transcript {
    /// With the built-in catalog, whose hashes and sizes are real. Commands must give `--arch` if they print one.
    pub fn built_in() -> Self {
        Self::of(World::bare())
    }

    /// With the doubles' catalog and mirror, and no driver.
    pub fn login_node() -> Self {
        let mut transcript = Self::of(World::with_extras());
        for archive in ARCHIVES.iter() {
            transcript.world.replace(archive);
            transcript.redact_text(&sha256(&archive.bytes), &format!("[SHA256 of {}]", archive.file));
        }
        transcript.redact(r"\b[0-9a-f]{64}\b", "[SHA256]");
        transcript.redact(r"(generations/[0-9.\\]+-)[0-9a-f]+", "$1[HASH]");
        transcript.redact_text(NVIDIA_PLATFORM, "[NVIDIA_PLATFORM]");
        transcript.redact_text(SUBDIR, "[SUBDIR]");
        transcript.redact_text(ARCH, "[ARCH]");
        // The rounding error of inference depends on the C compiler and its libm.
        transcript.redact(r"\b\d\.\d+e-[5-9]\b|\b0\.0000\d+", "[ROUNDING_ERROR]");
        transcript.redact(r#"("largest_error": 0\.\d{3})\d+"#, "$1[DIGITS]");
        transcript
    }

    /// The same, with driver 550.54.15 and an A100.
    pub fn gpu_node() -> Self {
        let mut transcript = Self::login_node();
        transcript.world.add_driver();
        transcript
    }

    fn of(world: World) -> Self {
        let (root, port) = (world.outside(""), world.server.port);
        let mut transcript = Self { world, text: String::new(), redactions: Vec::new(), runs: Vec::new() };
        let doubles = doubles::path("");
        for (path, placeholder) in [(root, "[TMP]"), (doubles, "[DOUBLES]"), (BINARY.into(), "[CUDAPIN]")] {
            // The kernel reports a mapped or running file by its real path.
            for path in [path.canonicalize().unwrap(), path] {
                // fish's script has paths inside regular expressions, with their punctuation escaped.
                let characters = path.to_str().unwrap().trim_end_matches('/').chars();
                let pattern: Vec<_> = characters.map(|character| escape(&character.to_string())).collect();
                transcript.redact(&pattern.join(r"\\*"), placeholder);
            }
        }
        // On a busy machine, even the doubles can be slow enough for this note.
        transcript.redact(r"(?m)^Waiting for the NVIDIA driver.*\n", "");
        transcript.redact(r"(?m)^--- stderr\n(--- exit code)", "$1");
        transcript.redact(&format!(r"127\.0\.0\.1:{port}\b"), "[MIRROR]");
        transcript.redact(
            &format!(r#"(cudapin |version": "|version"="){}\b"#, escape(env!("CARGO_PKG_VERSION"))),
            "$1[VERSION]",
        );
        transcript
    }

    pub fn redact(&mut self, pattern: &str, replacement: &str) {
        self.redactions.push((pattern.to_owned(), replacement.to_owned()));
    }

    pub fn redact_text(&mut self, text: &str, placeholder: &str) {
        self.redact(&escape(text), placeholder);
    }

    /// Tells the snapshot's reader about setup that the commands don't show.
    pub fn comment(&mut self, text: &str) {
        self.text += &format!("# {text}\n\n");
    }

    /// Records what [`run_line`] gives.
    pub fn run(&mut self, line: &str) {
        let (prompt, output) = self.execute(line);
        self.text += &format!("{prompt}\n{output}\n");
    }

    /// Runs `line`, and then runs it again with `--json`.
    pub fn run_both(&mut self, line: &str) {
        let (prompt, output) = self.execute(line);
        let (json_prompt, json_output) = self.execute(&format!("{line} --json"));
        self.text += &if output == json_output {
            format!("{prompt}\n{json_prompt}\n{output}\n")
        } else {
            format!("{prompt}\n{output}\n{json_prompt}\n{json_output}\n")
        };
    }

    /// Records the contents of a file in the project.
    pub fn show(&mut self, name: &str) {
        self.text += &format!("$ cat {name}\n{}\n", section("contents", &self.world.read(name)));
    }

    /// Writes a file in the project, and records it.
    pub fn write(&mut self, name: &str, contents: &str) {
        self.world.write(name, format!("{contents}\n"));
        self.show(name);
    }

    /// Removes a file or folder from the project, and records that.
    pub fn remove(&mut self, name: &str) {
        let path = self.world.path(name);
        if path.is_dir() { std::fs::remove_dir_all(path) } else { std::fs::remove_file(path) }.unwrap();
        self.text += &format!("$ rm -r {name}\n\n");
    }

    pub fn finish(self) -> Recording {
        let text = self.redactions.iter().fold(self.text, |text, (pattern, replacement)| {
            Regex::new(pattern).unwrap().replace_all(&text, replacement).into_owned()
        });
        Recording { text, runs: self.runs }
    }

    /// Returns the line as typed at a prompt, and all that the command gave back.
    fn execute(&mut self, line: &str) -> (String, String) {
        let (assignments, rest) = split_assignments(line);
        let ran = run_line(&self.world, line);
        let output = format!(
            "{}{}--- exit code {}\n",
            section("stdout", &ran.stdout),
            section("stderr", &sort_parallel_lines(&ran.stderr)),
            ran.code.expect("cudapin was killed by a signal")
        );
        self.runs.push((rest.to_owned(), ran));
        (format!("$ {assignments}cudapin {rest}").trim_end().to_owned(), output)
    }
}

/// Runs cudapin. `line` is split as a shell would, and may start with `NAME=VALUE` words.
pub fn run_line(world: &World, line: &str) -> Ran {
    let (assignments, arguments) = split_assignments(line);
    let assignments = shlex::split(assignments).unwrap();
    let variables = assignments.iter().map(|word| word.split_once('=').unwrap());
    world.program(BINARY).envs(variables).args(shlex::split(arguments).unwrap()).ran()
}

fn split_assignments(line: &str) -> (&str, &str) {
    line.split_at(Regex::new(r"^([A-Z_]+=('[^']*'|\S*) )*").unwrap().find(line).unwrap().end())
}

/// An empty stream is left out.
fn section(title: &str, text: &str) -> String {
    match text {
        "" => String::new(),
        _ if text.ends_with('\n') => format!("--- {title}\n{text}"),
        _ => format!("--- {title}\n{text}\n--- no newline at the end\n"),
    }
}

/// Parallel downloads announce themselves in any order, so each run of such lines is sorted.
fn sort_parallel_lines(stderr: &str) -> String {
    let is_parallel = |line: &str| line.starts_with("Fetching ");
    let mut lines: Vec<&str> = stderr.split_inclusive('\n').collect();
    lines.chunk_by_mut(|a, b| is_parallel(a) && is_parallel(b)).for_each(<[_]>::sort_unstable);
    lines.concat()
}
