//! The syntax of `--env-file`: `NAME=value` lines.
//!
//! Nothing is expanded, so a `$` in a password stays a `$`; the dotenv crates expand it. Errors
//! never quote a value, which may be a secret.

use std::collections::BTreeMap;

/// Returns the variables, or the number of the first bad line and what is wrong with it.
pub(super) fn parse(text: &str) -> Result<BTreeMap<String, String>, (usize, String)> {
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let mut variables = BTreeMap::new();
    let mut rest = text.trim_start();
    while !rest.is_empty() {
        let at_this_line = |cause| (text[..text.len() - rest.len()].split('\n').count(), cause);
        let after = if rest.starts_with(['#', ';']) {
            split_line(rest).1
        } else {
            let (name, value, after) = assignment(rest).map_err(at_this_line)?;
            variables.insert(name.to_owned(), value);
            after
        };
        rest = after.trim_start();
    }
    Ok(variables)
}

fn split_line(text: &str) -> (&str, &str) {
    text.split_once('\n').unwrap_or((text, ""))
}

/// Reads one assignment, and returns its name, its value and the text after it.
fn assignment(text: &str) -> Result<(&str, String, &str), String> {
    let (name, rest) = text.split_once('=').unwrap_or_default();
    let exported = name.strip_prefix("export").filter(|rest| rest.starts_with([' ', '\t']));
    let name = exported.unwrap_or(name).trim_matches([' ', '\t']);
    if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || "_.-".contains(c)) {
        return Err("expected NAME=value, or a comment that starts with #".to_owned());
    }
    let value = rest.trim_start_matches(|c: char| c.is_whitespace() && c != '\n');
    match value.chars().next() {
        Some(quote @ ('"' | '\'')) => {
            let (value, after) = quoted(&value[1..], quote)
                .ok_or_else(|| format!("the value of {name} lacks its closing {quote}"))?;
            let (tail, after) = split_line(after);
            match tail.trim_start().chars().next() {
                None | Some('#') => Ok((name, value, after)),
                Some(_) => Err(format!("the value of {name} goes on after its closing {quote}")),
            }
        }
        Some('“' | '”' | '‘' | '’' | '„') => {
            Err(format!("the value of {name} is in typographic quotes (use \" or ')"))
        }
        _ => {
            let (line, after) = split_line(rest);
            let comment = [" #", "\t#"].into_iter().filter_map(|mark| line.find(mark)).min();
            Ok((name, line[..comment.unwrap_or(line.len())].trim().to_owned(), after))
        }
    }
}

/// Reads up to the closing quote, over several lines if need be.
fn quoted(text: &str, quote: char) -> Option<(String, &str)> {
    let mut value = String::new();
    let mut characters = text.chars();
    loop {
        match characters.next()? {
            character if character == quote => return Some((value, characters.as_str())),
            '\\' if quote == '"' => match characters.next()? {
                'n' => value.push('\n'),
                escaped @ ('"' | '\\' | '$') => value.push(escaped),
                other => value.extend(['\\', other]),
            },
            character => value.push(character),
        }
    }
}
