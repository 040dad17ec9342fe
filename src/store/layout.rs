//! Which files of an archive are kept, and where they go in a toolkit folder.

use crate::model::{Kind, Package, Sha256, Source};

/// Raise this when a change here would unpack an archive differently, so that old store entries aren't reused.
const RULES: u32 = 1;
/// The only static libraries that are kept: nvcc links the first two into every program.
const STATIC_RUNTIME: [&str; 3] = ["libcudart_static.a", "libcudadevrt.a", "libculibos.a"];

/// Names an archive together with the files selected from it.
pub fn key(package: &Package) -> String {
    let definition = package.component.definition();
    let rules = serde_json::json!([definition.libraries, definition.keep, definition.tree, package.headers]);
    let selection = format!("{RULES} {} {} {rules}", package.source, definition.name);
    format!("{}-{}", package.sha256, Sha256::of(selection).short())
}

/// Where a path in the archive goes, if it's kept.
pub fn destination(package: &Package, path: &[String]) -> Option<String> {
    let (definition, whole) = (package.component.definition(), path.join("/"));
    if let Some((folder, _)) = definition.keep.iter().find(|(_, patterns)| matches(patterns, &whole)) {
        return Some(format!("{folder}/{}", path.last()?));
    }
    if let Some((folder, _)) = definition.tree.iter().find(|(_, patterns)| matches(patterns, &whole)) {
        return Some(format!("{folder}/{whole}"));
    }
    let path: Vec<&str> = path.iter().map(String::as_str).collect();
    let in_toolkit = match (package.source, &path[..]) {
        _ if definition.kind == Kind::Base => return None,
        (Source::CondaForge, ["info", "licenses", .., name]) | (Source::Nvidia, [_, name]) => {
            return licence(package, name);
        }
        (Source::Wheels, [info, .., name]) if info.ends_with(".dist-info") => return licence(package, name),
        (Source::CondaForge, ["targets", _, rest @ ..] | rest)
        | (Source::Wheels, ["nvidia", _, rest @ ..])
        | (Source::Nvidia, [_, rest @ ..]) => rest,
        _ => return None,
    };
    let is_nvcc = package.component.is("nvcc") || package.component.is("nvvm");
    match in_toolkit {
        ["lib" | "lib64", name]
            if package.component.has_library(name) || package.headers && STATIC_RUNTIME.contains(name) =>
        {
            Some(format!("lib/{name}"))
        }
        ["lib" | "lib64", rest @ ..]
            if package.headers && matches!(rest, ["stubs", "libcuda.so"] | ["cmake", _, _, ..]) =>
        {
            Some(format!("lib/{}", rest.join("/")))
        }
        ["include", .., name] if package.headers && !name.ends_with(".py") => Some(in_toolkit.join("/")),
        ["bin", "crt", _] if package.headers => Some(in_toolkit.join("/")),
        // The prefix gets one for its own layout.
        ["bin", "nvcc.profile"] => None,
        ["bin", _, ..] | ["nvvm", "bin" | "libdevice", _] if is_nvcc => Some(in_toolkit.join("/")),
        _ => None,
    }
}

/// Some pattern takes the path, and none that starts with `!` does.
fn matches(patterns: &[String], path: &str) -> bool {
    let options = glob::MatchOptions { require_literal_separator: true, ..glob::MatchOptions::new() };
    let takes = |pattern: &str| glob::Pattern::new(pattern).is_ok_and(|pattern| pattern.matches_with(path, options));
    patterns.iter().any(|pattern| takes(pattern))
        && !patterns.iter().filter_map(|pattern| pattern.strip_prefix('!')).any(takes)
}

/// Whether a kept file is code.
pub fn is_executable(destination: &str) -> bool {
    is_program(destination) || destination.rsplit('/').next().is_some_and(|name| name.contains(".so"))
}

/// Unlike a library, it's of no use without its mode.
pub(super) fn is_program(destination: &str) -> bool {
    let (folder, name) = destination.rsplit_once('/').unwrap_or(("", destination));
    (folder.rsplit('/').next() == Some("bin") || folder.contains("/libexec/")) && !name.ends_with(".profile")
}

fn licence(package: &Package, name: &str) -> Option<String> {
    ["license", "license.txt", "eula.txt", "copying3", "nss-license"]
        .contains(&name.to_lowercase().as_str())
        .then(|| format!("licenses/{}.txt", package.component))
}
