//! The environment as a modulefile. It never removes an entry, so that unloading can restore everything.

use itertools::Itertools;

use super::{HEADER_PATH, LD_LIBRARY_PATH, ShellEnvironment, join_paths, quote};
use crate::error::Result;

/// Only one module of a family can be loaded, so loading a second project's unloads the first's.
const FAMILY: &str = "cudapin";
/// Set while another of the family is loaded. Lmod is then about to unload it, and to read this file again.
const FAMILY_IS_LOADED: &str = "LMOD_FAMILY_CUDAPIN";
/// Follows the name of a folder on `CPATH`, which a modulefile can't remove.
const CLASH_WARNING: &str =
    "has another CUDA's headers, which CMake builds would use. Unload the module that added it.";

pub(super) fn tcl_string(text: &str) -> String {
    let escaped = text.chars().flat_map(|c| r#"\"$[]{}"#.contains(c).then_some('\\').into_iter().chain([c]));
    format!("\"{}\"", escaped.collect::<String>())
}

pub(super) fn lua_string(text: &str) -> String {
    format!("\"{}\"", text.replace('\\', r"\\").replace('"', "\\\""))
}

/// For Environment Modules, and for Lmod too.
pub fn tcl(environment: &ShellEnvironment, description: &str) -> Result<String> {
    Ok(format!("{}\n{}", tcl_header(description), tcl_commands(environment)?))
}

pub(super) fn tcl_header(description: &str) -> String {
    format!("#%Module1.0\nmodule-whatis \"{description}\"")
}

pub(super) fn tcl_commands(environment: &ShellEnvironment) -> Result<String> {
    // Environment Modules can't pass a value with a newline on to the shell, and Tcl reads a carriage return as one.
    environment.check_expressible("tcl", &["\n", "\r"])?;
    let string = tcl_string;
    let mut lines = vec![
        format!("set is_swapping [info exists env({FAMILY_IS_LOADED})]"),
        format!("if {{[llength [info commands family]]}} {{family {FAMILY}}}"),
        "# pushenv puts an earlier value back on unloading. Modules has it from 5.1 on, and Lmod's doesn't unload in Tcl.".to_owned(),
        r#"set assign [expr {[llength [info commands pushenv]] && [info exists ModuleTool] && $ModuleTool eq "Modules" ? "pushenv" : "setenv"}]"#.to_owned(),
    ];
    if !environment.main_headers.is_empty() {
        let headers = environment.main_headers.join(" ");
        let is_other = environment
            .header_folders()
            .map(|own| format!("$folder ne {}", string(&own.to_string_lossy())))
            .join(" && ");
        lines.push(format!(
            r#"if {{[module-info mode load] && [info exists env({HEADER_PATH})] && !$is_swapping}} {{
    foreach folder [split $env({HEADER_PATH}) :] {{
        foreach header {{{headers}}} {{
            if {{{is_other} && [file isfile $folder/$header]}} {{
                puts stderr "warning: $folder, on {HEADER_PATH}, {CLASH_WARNING}"
                break
            }}
        }}
    }}
}}"#
        ));
    }
    lines.extend(
        environment.assignments().map(|(name, value)| format!("$assign {name} {}", string(&value.to_string_lossy()))),
    );
    for path in &environment.paths {
        if !path.first.is_empty() {
            lines.push(format!("prepend-path {} {}", path.name, string(&join_paths(&path.first))));
        }
        lines.extend(
            path.last.iter().map(|entry| format!("append-path {} {}", path.name, string(&entry.to_string_lossy()))),
        );
    }
    lines.extend(
        expressible_flags(environment).map(|(name, flag)| format!("append-path --delim \" \" {name} {}", string(flag))),
    );
    lines.extend(environment.forward.iter().map(|forward| {
        let check = forward.check_command(string);
        let folder = string(&forward.folder.to_string_lossy());
        format!("if {{[module-info mode remove] || ![catch {{exec {check}}}]}} {{\n    prepend-path {LD_LIBRARY_PATH} {folder}\n}}")
    }));
    Ok(lines.join("\n"))
}

/// Lmod's Tcl translator fails on a tab, and encodes UTF-8 a second time. Environment Modules reads both correctly, so
/// this is only a warning.
pub fn tcl_warning(environment: &ShellEnvironment) -> Option<String> {
    let root = environment.root.to_string_lossy();
    let character = root.chars().find(|c| !c.is_ascii() || c.is_ascii_control())?;
    Some(format!("Lmod misreads the {character:?} in {root:?} in a Tcl modulefile. For Lmod, use --format lmod."))
}

/// For Lmod.
pub fn lua(environment: &ShellEnvironment, description: &str) -> Result<String> {
    Ok(format!("{}\n{}", lua_header(description), lua_commands(environment)?))
}

pub(super) fn lua_header(description: &str) -> String {
    format!("whatis(\"{description}\")")
}

pub(super) fn lua_commands(environment: &ShellEnvironment) -> Result<String> {
    environment.check_expressible("lmod", &["\n", "\r"])?;
    let string = lua_string;
    let mut lines = Vec::new();
    if !environment.main_headers.is_empty() {
        let headers = environment.main_headers.iter().map(|header| string(header)).join(", ");
        let is_other = environment
            .header_folders()
            .map(|own| format!("folder ~= {}", string(&own.to_string_lossy())))
            .join(" and ");
        lines.push(format!(
            r#"for folder in (mode() == "load" and not os.getenv("{FAMILY_IS_LOADED}") and os.getenv("{HEADER_PATH}") or ""):gmatch("[^:]+") do
    for _, header in ipairs({{{headers}}}) do
        if {is_other} and isFile(folder .. "/" .. header) then
            LmodMessage("warning: " .. folder .. ", on {HEADER_PATH}, {CLASH_WARNING}")
            break
        end
    end
end"#
        ));
    }
    lines.push(format!("family(\"{FAMILY}\")"));
    lines.extend(
        environment
            .assignments()
            .map(|(name, value)| format!("pushenv(\"{name}\", {})", string(&value.to_string_lossy()))),
    );
    for path in &environment.paths {
        if !path.first.is_empty() {
            lines.push(format!("prepend_path(\"{}\", {})", path.name, string(&join_paths(&path.first))));
        }
        lines.extend(
            path.last
                .iter()
                .map(|entry| format!("append_path(\"{}\", {})", path.name, string(&entry.to_string_lossy()))),
        );
    }
    lines.extend(
        expressible_flags(environment).map(|(name, flag)| format!("append_path(\"{name}\", {}, \" \")", string(flag))),
    );
    lines.extend(environment.forward.iter().map(|forward| {
        let check = string(&forward.check_command(quote));
        let folder = string(&forward.folder.to_string_lossy());
        // On success, `os.execute` returns 0 in Lua 5.1, and true in later versions.
        format!("local status = mode() == \"unload\" or os.execute({check})\nif status == true or status == 0 then\n    prepend_path(\"{LD_LIBRARY_PATH}\", {folder})\nend")
    }));
    Ok(lines.join("\n"))
}

/// Leaves out flags that contain a space or a quote. Both tools split a flag at a space and then can't unload it, and
/// Lmod's Tcl translator can't pass on a quote.
fn expressible_flags(environment: &ShellEnvironment) -> impl Iterator<Item = &(&'static str, String)> {
    environment.flags.iter().filter(|(_, flag)| !flag.contains([' ', '\'']))
}
