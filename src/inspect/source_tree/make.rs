//! The `-l` flags of a Makefile.

use super::condition::{Blocks, Condition, Reach};
use super::findings::Findings;

pub fn read(text: &str, findings: &mut Findings) {
    let mut blocks = Blocks::default();
    for line in text.replace("\\\n", " ").lines() {
        let line = line.split('#').next().unwrap_or(line).trim();
        let (keyword, rest) = split_keyword(line);
        if let Some(condition) = condition_of(line) {
            blocks.open(condition);
            continue;
        }
        match keyword {
            "else" => blocks.next_branch(condition_of(rest).unwrap_or(Condition::TRUE)),
            "endif" => blocks.close(),
            "include" | "-include" => {
                rest.split_whitespace().for_each(|file| findings.add_included_file(file, blocks.reach()));
            }
            // These hold prose.
            "$" if ["(info ", "(warning ", "(error "].iter().any(|function| rest.starts_with(function)) => {}
            "echo" | "@echo" => {}
            _ if line.contains("$(if ") => findings.add_link_flags(line, blocks.reach().min(Reach::Sometimes)),
            _ => findings.add_link_flags(line, blocks.reach()),
        }
    }
}

fn split_keyword(line: &str) -> (&str, &str) {
    let end = line.find([' ', '\t', '(']).unwrap_or(line.len());
    (&line[..end], line[end..].trim())
}

/// The condition, if the line opens a block. A plain `if` is Automake's, unless it is a shell command in a recipe.
fn condition_of(line: &str) -> Option<Condition> {
    match split_keyword(line) {
        ("ifeq" | "ifdef", operands) => Some(Condition::parse(operands)),
        ("ifneq" | "ifndef", operands) => Some(Condition::parse(operands).negated()),
        ("if", name) if !name.contains(' ') => Some(Condition::parse(name)),
        _ => None,
    }
}
