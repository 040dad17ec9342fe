//! CMake's files: `CUDA::` targets, linked libraries, the CUDA language, and the files and folders that they pull in.

use std::path::Path;

use super::condition::{Blocks, Condition, Reach};
use super::findings::{Findings, Reference};
use crate::model::Component;

/// `folder` holds the file, and is relative to the top of the tree.
pub fn read(text: &str, folder: &Path, findings: &mut Findings) {
    let mut blocks = Blocks::default();
    for (command, arguments) in commands(text) {
        match command.as_str() {
            "if" => blocks.open(Condition::parse(&arguments)),
            "elseif" => blocks.next_branch(Condition::parse(&arguments)),
            "else" => blocks.next_branch(Condition::TRUE),
            "endif" => blocks.close(),
            // These hold prose.
            "message" | "option" => {}
            _ => read_command(&command, &arguments, folder, blocks.reach(), findings),
        }
    }
}

fn read_command(command: &str, arguments: &str, folder: &Path, reach: Reach, findings: &mut Findings) {
    let words: Vec<&str> =
        arguments.split(|c: char| c.is_whitespace() || "\";".contains(c)).filter(|word| !word.is_empty()).collect();
    let is_required = words.contains(&"REQUIRED");
    match (command, &words[..]) {
        ("project", [_, languages @ ..]) | ("enable_language", languages) if languages.contains(&"CUDA") => {
            findings.add(Component::NVCC, "the CUDA language", reach);
        }
        // The old FindCUDA module fails without nvcc.
        ("find_package", ["CUDA", ..]) => findings.add(Component::NVCC, "find_package(CUDA)", reach),
        ("find_package", ["CUDAToolkit", ..]) => findings.add(Component::HEADERS, "find_package(CUDAToolkit)", reach),
        ("find_package", [name, ..]) => {
            findings
                .add_included_file(&format!("Find{name}.cmake"), if is_required { reach } else { Reach::Sometimes });
            if is_required {
                findings.add_library(name, &format!("find_package({name})"), reach);
            }
        }
        ("find_library", [_, "NAMES", name, ..] | [_, name, ..]) if is_required => {
            findings.add_library(name, &format!("find_library({name})"), reach);
        }
        ("add_subdirectory", [name, ..]) => {
            findings.references.push((Reference::Folder(folder.join(name.trim_start_matches("./"))), reach));
        }
        ("include", [name, ..]) => {
            findings.add_included_file(&format!("{}.cmake", name.trim_end_matches(".cmake")), reach);
        }
        ("target_link_libraries", [_, libraries @ ..]) | ("link_libraries", libraries) => {
            // `CUDA::` targets are found below, in any command.
            for word in libraries.iter().filter(|word| !word.contains("CUDA::")) {
                findings.add_library(library_name(word), word, reach_of_word(word, reach));
            }
        }
        _ => {}
    }
    for word in words {
        let reach = reach_of_word(word, reach);
        findings.add_link_flags(word, reach);
        for rest in word.split("CUDA::").skip(1) {
            let name = rest.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').next().unwrap_or(rest);
            findings.add_library(name, &format!("CUDA::{name}"), reach);
        }
    }
}

/// A generator expression has a condition of its own.
fn reach_of_word(word: &str, of_command: Reach) -> Reach {
    if word.contains("$<") { of_command.min(Reach::Sometimes) } else { of_command }
}

/// The library that a target such as `CUDNN::cudnn`, or a variable such as `${CUDA_cufft_LIBRARY}` or `${CUDNN_LIBRARIES}`,
/// stands for. Either may end a generator expression. Any other word is kept.
fn library_name(word: &str) -> &str {
    let word = word.rsplit(':').next().unwrap_or(word).trim_end_matches('>');
    let variable = word.strip_prefix("${").and_then(|rest| rest.rsplit_once("_LIB"));
    variable.map_or(word, |(name, _)| name.strip_prefix("CUDA_").unwrap_or(name))
}

/// Each command's name in lower case, and the text between its brackets without comments.
fn commands(text: &str) -> Vec<(String, String)> {
    let mut commands = Vec::new();
    let (mut name, mut arguments) = (String::new(), String::new());
    let mut depth = 0_usize;
    let mut in_string = false;
    let mut chars = text.chars();
    while let Some(c) = chars.next() {
        let rest = chars.as_str();
        match c {
            '\\' => drop(chars.next()),
            '"' if depth > 0 => {
                in_string = !in_string;
                arguments.push(c);
            }
            _ if in_string => arguments.push(c),
            '#' => {
                let after_line = || rest.find('\n').map_or("", |end| &rest[end..]);
                chars = rest.strip_prefix('[').and_then(after_brackets).unwrap_or_else(after_line).chars();
            }
            '[' => chars = after_brackets(rest).unwrap_or(rest).chars(),
            '(' if depth == 0 => depth = 1,
            ')' if depth == 1 => {
                depth = 0;
                commands.push((std::mem::take(&mut name), std::mem::take(&mut arguments)));
            }
            _ if depth > 0 => {
                depth = depth + usize::from(c == '(') - usize::from(c == ')');
                arguments.push(c);
            }
            '\n' => name.clear(),
            _ if c.is_whitespace() => {}
            _ => name.push(c.to_ascii_lowercase()),
        }
    }
    commands
}

/// Skips a bracket comment or argument such as `[==[ text ]==]`. `text` starts after the first `[`.
fn after_brackets(text: &str) -> Option<&str> {
    let after_signs = text.trim_start_matches('=');
    let closing = format!("]{}]", &text[..text.len() - after_signs.len()]);
    Some(after_signs.strip_prefix('[')?.split_once(&closing).map_or("", |(_, rest)| rest))
}
