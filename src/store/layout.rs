//! Which files of an archive are kept, and where they go in a toolkit folder.

use crate::model::{Package, Sha256, Source};

/// Raise this when a change here would unpack an archive differently, so that old store entries aren't reused.
const RULES: u32 = 1;

/// Names an archive together with the files selected from it.
pub fn key(package: &Package) -> String {
    let definition = package.component.definition();
    let selection =
        format!("{RULES} {} {} {:?} {:?}", package.source, definition.name, definition.libraries, definition.keep);
    format!("{}-{}", package.sha256, Sha256::of(selection).short())
}

/// Where a path in the archive goes, if it's kept.
pub fn destination(package: &Package, path: &[String]) -> Option<String> {
    if package.component.is_base() {
        let (whole, options) =
            (path.join("/"), glob::MatchOptions { require_literal_separator: true, ..glob::MatchOptions::new() });
        let matches =
            |pattern: &String| glob::Pattern::new(pattern).is_ok_and(|pattern| pattern.matches_with(&whole, options));
        let (folder, _) =
            package.component.definition().keep.iter().find(|(_, patterns)| patterns.iter().any(matches))?;
        return Some(format!("{folder}/{}", path.last()?));
    }
    let path: Vec<&str> = path.iter().map(String::as_str).collect();
    let in_toolkit = match (package.source, &path[..]) {
        (Source::CondaForge, ["info", "licenses", name]) | (Source::Nvidia, [_, name]) => {
            return licence(package, name);
        }
        (Source::Wheels, [info, .., name]) if info.ends_with(".dist-info") => return licence(package, name),
        (Source::CondaForge, ["targets", _, rest @ ..] | rest)
        | (Source::Wheels, ["nvidia", _, rest @ ..])
        | (Source::Nvidia, [_, rest @ ..]) => rest,
        _ => return None,
    };
    match in_toolkit {
        ["lib" | "lib64", name]
            if package.component.definition().libraries.iter().any(|library| is_name_of(library, name)) =>
        {
            Some(format!("lib/{name}"))
        }
        _ => None,
    }
}

/// Whether a kept file is code.
pub fn is_executable(destination: &str) -> bool {
    matches!(destination.rsplit('/').nth(1), Some("lib" | "lib64" | "bin"))
}

fn licence(package: &Package, name: &str) -> Option<String> {
    ["license", "license.txt", "eula.txt"]
        .contains(&name.to_lowercase().as_str())
        .then(|| format!("licenses/{}.txt", package.component))
}

/// `libcublas.so` and `libcublas.so.12.4` are names of `libcublas`. `libcublasLt.so` and `libcublas.alt.so` aren't.
pub fn is_name_of(library: &str, file: &str) -> bool {
    let version = file.strip_prefix(library).and_then(|rest| rest.strip_prefix(".so"));
    version.is_some_and(|version| {
        version.is_empty()
            || version.starts_with('.') && version.bytes().all(|byte| byte == b'.' || byte.is_ascii_digit())
    })
}
