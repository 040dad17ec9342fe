//! Small programs and libraries, built for a test with the C compiler.

use std::path::PathBuf;
use std::process::Command;

use super::{Run, World};

/// C source that calls cudart, so its program must link to libcudart.
pub const CALLS_CUDART: &str =
    "int cudaRuntimeGetVersion(int *); int version(void) { int v = 0; return cudaRuntimeGetVersion(&v), v; }\n";
pub const MAIN: &str =
    "#include <stdio.h>\nint version(void); int main(void) { return printf(\"version %d\\n\", version()) < 0; }\n";

impl World {
    /// Builds `source` into `output` in the project. `flags` are split at spaces.
    pub fn compile(&self, output: &str, source: &str, flags: &str) -> PathBuf {
        let (output, input) = (self.path(output), self.outside("source.c"));
        std::fs::write(&input, source).unwrap();
        std::fs::create_dir_all(output.parent().unwrap()).unwrap();
        let mut cc = Command::new("cc");
        cc.current_dir(self.path("")).arg(input).arg("-o").arg(&output).arg("-Wl,--no-as-needed");
        cc.args(flags.split_whitespace()).ran().ok();
        output
    }

    /// A library whose soname is its file's name.
    pub fn library(&self, output: &str, source: &str, flags: &str) -> PathBuf {
        self.compile(
            output,
            source,
            &format!("-shared -fPIC -Wl,-soname,{} {flags}", output.rsplit('/').next().unwrap()),
        )
    }

    /// Builds a program that contains `strings`, and is linked to libraries with these `names`, which are then deleted.
    pub fn linked_to(&self, output: &str, names: &[&str], strings: &[&str]) -> PathBuf {
        let libraries: Vec<_> =
            names.iter().map(|name| self.library(&format!("../gone/{name}"), "", "").display().to_string()).collect();
        let strings: String = strings.iter().map(|text| format!("puts(\"{text}\");")).collect();
        let path = self.compile(
            output,
            &format!("#include <stdio.h>\nint main(void) {{ {strings} return 0; }}"),
            &libraries.join(" "),
        );
        let _ = std::fs::remove_dir_all(self.outside("gone"));
        path
    }

    /// Builds a libm in the folder `glibc-VERSION`, whose function `version` has that symbol version. Returns its path.
    pub fn libm(&self, version: &str) -> String {
        let (script, library) = (format!("glibc-{version}/map"), format!("glibc-{version}/libm.so.6"));
        self.write(&script, format!("GLIBC_{version} {{ version; }};"));
        self.library(&library, "int version(void) { return 1; }", &format!("-Wl,--version-script,{script}"));
        library
    }

    /// A double of `g++` that reports this version.
    pub fn gcc(&self, name: &str, version: &str) {
        self.script(
            name,
            &format!("echo 'gcc version {version} (double)' >&2; test -z \"$BROKEN_GCC\" -o \"$1\" = -v"),
        );
        self.script(&name.replace("g++", "gcc"), "");
    }

    /// Runs a program in the project with no environment variables, as under `env -i`.
    pub fn bare_run(&self, program: &str) -> super::Ran {
        Command::new(self.path(program)).env_clear().stdin(std::process::Stdio::null()).ran()
    }
}
