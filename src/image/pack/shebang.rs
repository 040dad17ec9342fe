//! The first lines of a Python script, which name its interpreter.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::LazyLock;

use regex::bytes::Regex;

/// Where a path is too long for a `#!` line, or has a space, installers write lines that are both a shell script and a
/// Python string. pip and uv end the string on a line of its own, and conda on the same one.
static THROUGH_SHELL: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r#"(?-u)\A#!/bin/sh\r?\n'''exec' +['"]?(?<path>.*/'?(?:python|pypy)[\w.]*)['"]?(?<flags>(?: +-\w+)*) +"\$0" +"\$@".*\n(?:' '''\r?\n)?"#;
    Regex::new(pattern).expect("a valid pattern")
});
static DIRECT: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"(?-u)\A#! *"?(?<path>/(?:[^\n]*?/)??(?:python|pypy)[\w.]*)"?(?<flags>(?: +-[^\r\n]*)?) *\r?\n"#)
        .expect("a valid pattern")
});

pub struct Shebang<'a> {
    /// As written. In a relocatable script, its folder is a shell expression.
    pub interpreter: &'a Path,
    flags: &'a [u8],
    body: &'a [u8],
}

impl<'a> Shebang<'a> {
    /// `None` unless the script names a Python by its path.
    pub fn parse(script: &'a [u8]) -> Option<Self> {
        let found = THROUGH_SHELL.captures(script).or_else(|| DIRECT.captures(script))?;
        Some(Self {
            interpreter: Path::new(OsStr::from_bytes(found.name("path")?.as_bytes())),
            flags: found.name("flags")?.as_bytes(),
            body: &script[found.get(0)?.end()..],
        })
    }

    /// The script for another interpreter, whose path is short and plain.
    pub fn with_interpreter(&self, interpreter: &Path) -> Vec<u8> {
        [b"#!", interpreter.as_os_str().as_bytes(), self.flags, b"\n", self.body].concat()
    }
}

#[test]
fn every_installers_form_becomes_one_line() {
    let rewrite = |start: &str| {
        let script = format!("{start}\nimport x\n");
        let new = Shebang::parse(script.as_bytes())?.with_interpreter(Path::new("/p"));
        String::from_utf8(new).ok()
    };
    for start in [
        "#!/a b/.venv/bin/python3.11",
        "#!/python/envs/python3/bin/python\r",
        "#!/bin/sh\n'''exec' \"/a b/bin/python\" \"$0\" \"$@\"\n' '''",
        "#!/bin/sh\n'''exec' /long/bin/python3 \"$0\" \"$@\"\n' '''",
        "#!/bin/sh\n'''exec' \"/long/bin/python3.12\" \"$0\" \"$@\" #'''",
        "#!/bin/sh\n'''exec' \"$(dirname -- \"$(realpath -- \"$0\")\")\"/'python' \"$0\" \"$@\"\n' '''",
    ] {
        assert_eq!(rewrite(start).as_deref(), Some("#!/p\nimport x\n"), "{start}");
    }
    assert_eq!(rewrite("#!/v/bin/python -sE").as_deref(), Some("#!/p -sE\nimport x\n"));
    for other in ["#!/usr/bin/env python", "#!/bin/sh", "#!/python/bin/perl"] {
        assert_eq!(rewrite(other), None, "{other}");
    }
}
