//! Build files in other languages, such as `build.rs` and `setup.py`. Their conditions aren't read, so any line may be skipped.

use std::sync::LazyLock;

use regex::Regex;

use super::condition::Reach;
use super::findings::Findings;

/// Cargo's `rustc-link-lib=dylib=NAME`, setuptools' `libraries=[NAMES]`, and Meson's `modules: [NAMES]`. The closing
/// bracket isn't required, because each search for a missing one would read to the end of the file.
static LIBRARY_LISTS: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"rustc-link-lib=(?:[\w:+,-]+=)?([\w-]+)|\b(?:libraries\s*=|modules\s*:)\s*\[([^\]]*)")
        .expect("a valid pattern")
});

pub fn read(text: &str, findings: &mut Findings) {
    let is_comment = |line: &&str| ["#", "//", "dnl "].iter().any(|start| line.trim_start().starts_with(start));
    let code: String = text.split_inclusive('\n').filter(|line| !is_comment(line)).collect();
    findings.add_link_flags(&code, Reach::Sometimes);
    for found in LIBRARY_LISTS.captures_iter(&code) {
        let (_, [list]) = found.extract();
        for name in list.split(',').map(|item| item.trim().trim_matches(['"', '\''])) {
            findings.add_library(name, &format!("-l{name}"), Reach::Sometimes);
        }
    }
}
