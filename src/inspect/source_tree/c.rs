//! The `#include` lines of C, C++ and CUDA.

use std::collections::HashSet;

use super::condition::{Blocks, Condition};
use super::findings::Findings;
use crate::inspect::file_name;

/// `own_names` has the names of the tree's files, to tell its own `"nccl.h"` from NVIDIA's.
pub fn read(text: &str, own_names: &HashSet<&str>, findings: &mut Findings) {
    let directives = directives(text);
    let mut directives = directives.iter().map(|line| split_keyword(line)).peekable();
    let mut blocks = Blocks::default();
    while let Some((keyword, rest)) = directives.next() {
        match keyword {
            "if" | "ifndef" if directives.peek().is_some_and(|next| is_include_guard((keyword, rest), *next)) => {
                blocks.open(Condition::TRUE);
            }
            "if" | "ifdef" => blocks.open(Condition::parse(rest)),
            "ifndef" => blocks.open(Condition::parse(rest).negated()),
            "elif" | "elifdef" => blocks.next_branch(Condition::parse(rest)),
            "elifndef" => blocks.next_branch(Condition::parse(rest).negated()),
            "else" => blocks.next_branch(Condition::TRUE),
            "endif" => blocks.close(),
            "include" => {
                let Some(header) = rest.split(['"', '<', '>']).nth(1) else { continue };
                let is_in_tree = own_names.contains(file_name(header));
                if is_in_tree {
                    findings.add_included_file(header, blocks.reach());
                }
                if !(is_in_tree && rest.starts_with('"')) {
                    findings.add_header(header, blocks.reach());
                }
            }
            _ => {}
        }
    }
}

/// Whether two directives are `#ifndef NAME`, or `#if !defined(NAME)`, and then `#define NAME`.
fn is_include_guard((keyword, condition): (&str, &str), (next_keyword, definition): (&str, &str)) -> bool {
    let tested = if keyword == "ifndef" { Some(condition) } else { condition.strip_prefix("!defined") };
    next_keyword == "define"
        && tested.is_some_and(|name| name.trim_matches(['(', ')', ' ']) == split_keyword(definition).0)
}

fn split_keyword(directive: &str) -> (&str, &str) {
    let end = directive.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(directive.len());
    (&directive[..end], directive[end..].trim())
}

/// What follows the `#` of each directive, with continued lines joined and without comments.
fn directives(text: &str) -> Vec<String> {
    let mut directives = Vec::new();
    let mut in_comment = false;
    let mut lines = text.lines();
    while let Some(line) = lines.next() {
        // Most lines can neither be a directive nor start or end a comment.
        if !line.trim_start().starts_with('#') && !line.contains(if in_comment { "*/" } else { "/*" }) {
            continue;
        }
        let code = strip_comments(line, &mut in_comment);
        let Some(directive) = code.trim().strip_prefix('#') else { continue };
        let mut directive = directive.trim_start().to_owned();
        while directive.ends_with('\\') {
            directive.pop();
            directive += strip_comments(lines.next().unwrap_or_default(), &mut in_comment).trim_end();
        }
        directives.push(directive);
    }
    directives
}

/// `in_comment` carries a `/* */` comment from one line to the next.
fn strip_comments(line: &str, in_comment: &mut bool) -> String {
    let mut code = String::new();
    let mut in_string = false;
    let mut chars = line.chars().peekable();
    while let Some(c) = chars.next() {
        match c {
            '*' if *in_comment && chars.next_if_eq(&'/').is_some() => *in_comment = false,
            _ if *in_comment => {}
            '/' if !in_string && chars.peek() == Some(&'/') => break,
            '/' if !in_string && chars.next_if_eq(&'*').is_some() => *in_comment = true,
            '\\' if in_string => code.extend([c].into_iter().chain(chars.next())),
            _ => {
                in_string ^= c == '"';
                code.push(c);
            }
        }
    }
    code
}
