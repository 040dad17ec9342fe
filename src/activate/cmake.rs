//! The environment as a CMake toolchain file, so that plain `cmake` and IDEs use the prefix.
//!
//! CMake reads the file when it configures, and the build then runs without cudapin's variables. So whatever the
//! compilers and the linker need has to become a flag.

use std::path::PathBuf;

use itertools::Itertools;

use super::build::LINKER_FLAGS;
use super::headers::HEADER_PATH;
use super::{ShellEnvironment, quote_if_needed};
use crate::error::Result;

/// For each of the environment's variables, the CMake variables that take its value unless `-D` has set them.
const SETTINGS: [(&str, &[&str]); 5] = [
    ("CUDAToolkit_ROOT", &["CUDAToolkit_ROOT", "CUDA_TOOLKIT_ROOT_DIR"]),
    ("CUDACXX", &["CMAKE_CUDA_COMPILER"]),
    ("CUDAHOSTCXX", &["CMAKE_CUDA_HOST_COMPILER", "CUDA_HOST_COMPILER"]),
    ("CC", &["CMAKE_C_COMPILER"]),
    ("CXX", &["CMAKE_CXX_COMPILER"]),
];
/// The search paths that CMake or pkg-config reads while configuring.
const SEARCH_PATHS: [&str; 3] = ["CMAKE_PREFIX_PATH", "CMAKE_LIBRARY_PATH", "PKG_CONFIG_PATH"];

fn escape(text: &str) -> String {
    text.replace('\\', r"\\").replace('"', "\\\"").replace('$', r"\$")
}

pub fn cmake(environment: &ShellEnvironment) -> Result<String> {
    // CMake turns a backslash in a path into a slash, and cuts a cached value at a line's end.
    environment.check_expressible("cmake", &["\n", "\r", "\\", "\""])?;
    let heading = "# Written by `cudapin env --format cmake`. Its paths are this machine's, so don't commit it.\n\
                   # Use it with `cmake --toolchain FILE`, or as a preset's `toolchainFile`.\n\
                   include_guard()";
    let sections = [
        heading.to_owned(),
        toolkit(environment),
        architectures(environment),
        linking(environment),
        other_headers(environment),
    ];
    Ok(sections.into_iter().filter(|section| !section.is_empty()).join("\n\n"))
}

fn toolkit(environment: &ShellEnvironment) -> String {
    let mut lines = Vec::new();
    for (variable, settings) in SETTINGS {
        let Some(value) = environment.value(variable) else { continue };
        let value = escape(&value.to_string_lossy());
        lines.extend(settings.iter().map(|name| format!("set({name} \"{value}\" CACHE STRING \"\")")));
    }
    lines.push("# A site's module may have set these, and some of them outrank the settings above.".to_owned());
    let root = escape(&environment.root.to_string_lossy());
    lines.extend(super::ROOT_VARIABLES.map(|name| format!("set(ENV{{{name}}} \"{root}\")")));
    lines.push("unset(ENV{CUDAToolkit_ROOT})".to_owned());
    if environment.value("CUDAHOSTCXX").is_some() {
        lines.push("unset(ENV{CUDAHOSTCXX})".to_owned());
    }
    for path in environment.paths.iter().filter(|path| SEARCH_PATHS.contains(&path.name)) {
        let (name, first) = (path.name, escape(&super::join_paths(&path.first)));
        lines.push(format!("string(REGEX REPLACE \":$\" \"\" _cudapin_path \"{first}:$ENV{{{name}}}\")"));
        lines.push(format!("set(ENV{{{name}}} \"${{_cudapin_path}}\")"));
    }
    lines.join("\n")
}

fn architectures(environment: &ShellEnvironment) -> String {
    let Some(gpus) = environment.value("CUDAARCHS") else { return String::new() };
    let gpus = gpus.display();
    format!(
        r#"# The lock's GPUs. They replace those of an earlier version of this file, but not a list that you gave with -D.
if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES OR "${{CMAKE_CUDA_ARCHITECTURES}}" STREQUAL "${{_cudapin_gpus}}")
  set(CMAKE_CUDA_ARCHITECTURES "{gpus}" CACHE STRING "CUDA architectures" FORCE)
endif()
set(_cudapin_gpus "{gpus}" CACHE INTERNAL "")"#
    )
}

fn linking(environment: &ShellEnvironment) -> String {
    let lib = environment.rpath.iter().map(|folder| folder.display()).join(";");
    let folders =
        environment.first_on("LIBRARY_PATH").map(|folder| format!("-L{}", quote_if_needed(&folder.to_string_lossy())));
    let own_flags = environment.flags.iter().filter(|(name, _)| *name == LINKER_FLAGS).map(|(_, flag)| flag.clone());
    let flags = folders.chain(own_flags).chain(["-Wl,--disable-new-dtags".to_owned()]).join(" ");
    format!(
        r#"# Programs find the prefix through an RPATH. Unlike a RUNPATH, it outranks LD_LIBRARY_PATH and applies to NVRTC's builtins.
list(APPEND CMAKE_BUILD_RPATH "{}")
foreach(_cudapin_kind EXE SHARED MODULE)
  string(APPEND CMAKE_${{_cudapin_kind}}_LINKER_FLAGS_INIT " {}")
endforeach()"#,
        escape(&lib),
        escape(&flags)
    )
}

fn other_headers(environment: &ShellEnvironment) -> String {
    if environment.main_headers.is_empty() {
        return String::new();
    }
    let is_not = |own: &PathBuf| format!(r#"NOT "${{_cudapin_folder}}" STREQUAL "{}""#, escape(&own.to_string_lossy()));
    let is_other = environment.header_folders().map(is_not).join(" AND ");
    let headers = environment.main_headers.join(" ");
    format!(
        r#"# Another toolkit on {HEADER_PATH} would outrank this one's headers. -idirafter moves its folder to the end of the search.
string(REPLACE ":" ";" _cudapin_folders "$ENV{{{HEADER_PATH}}}")
foreach(_cudapin_folder ${{_cudapin_folders}})
  foreach(_cudapin_header {headers})
    if(EXISTS "${{_cudapin_folder}}/${{_cudapin_header}}" AND {is_other})
      string(APPEND CMAKE_C_FLAGS_INIT " -idirafter \"${{_cudapin_folder}}\"")
      string(APPEND CMAKE_CXX_FLAGS_INIT " -idirafter \"${{_cudapin_folder}}\"")
      break()
    endif()
  endforeach()
endforeach()"#
    )
}
