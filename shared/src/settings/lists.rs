//! Settings that take any number of values.

use std::path::PathBuf;

use super::address::split_name;
use super::syntax::{Syntax, Written, route};
use super::{Address, Form, Interfaces};

/// `split` finds the items in a text that may hold several. An item may stand for several values, or for none.
pub(super) fn list<T: 'static>(
    placeholder: &'static str,
    split: fn(&str) -> Vec<&str>,
    parse: fn(&str, Interfaces) -> Result<Vec<T>, String>,
    show: fn(&T) -> String,
) -> Syntax<Vec<T>> {
    let read = move |written: &Written, default_host| {
        let parse = |item: &str| parse(item.trim(), default_host);
        let parse_each = |text: &str| {
            let items: Result<Vec<_>, _> = split(text.trim()).into_iter().map(parse).collect();
            items.map(|items| items.into_iter().flatten().collect::<Vec<_>>())
        };
        match written {
            Written::Text(text) => parse_each(text),
            // An item of an array is taken as it is written, commas and all, if it makes sense so.
            Written::Items(items) => items.iter().try_fold(Vec::new(), |mut values, item| {
                values.extend(parse(item).or_else(|_| parse_each(item))?);
                Ok(values)
            }),
        }
    };
    let write = move |values: &Vec<T>| Written::Items(values.iter().map(show).collect());
    Syntax { placeholder, form: Form::List, read: Box::new(read), write: Box::new(write) }
}

fn at_commas(text: &str) -> Vec<&str> {
    text.split_terminator(',').collect()
}

/// The paths of certificates, each with that of its key.
pub(super) fn key_pairs() -> Syntax<Vec<(PathBuf, PathBuf)>> {
    let parse = |pair: &str, _| match pair.split(':').map(str::trim).collect::<Vec<_>>()[..] {
        [chain, key] if !chain.is_empty() && !key.is_empty() => {
            Ok(vec![(PathBuf::from(chain), PathBuf::from(key))])
        }
        _ => Err("expected two paths with one colon between them, as in cert.pem:key.pem".into()),
    };
    list("CERT:KEY", at_commas, parse, |(chain, key)| {
        format!("{}:{}", chain.display(), key.display())
    })
}

/// The listener that a value of `smoke-path` names, and the path.
pub fn split_smoke_path(target: &str) -> (Option<&str>, &str) {
    split_name(target).ok().filter(|_| !target.starts_with('/')).unwrap_or((None, target))
}

/// Paths that tine itself asks for, each with its query if it has one, and `NAME=` before it for a named listener.
pub(super) fn targets() -> Syntax<Vec<String>> {
    let parse = |target: &str, _| match route().parse(split_smoke_path(target).1)? {
        path if path.bytes().all(|byte| byte.is_ascii_graphic()) => Ok(vec![target.to_owned()]),
        _ => Err("expected a path as in a URL, with %20 for a space".to_owned()),
    };
    list("ROUTE", before_paths, parse, String::clone)
}

/// A comma is at home in a URL, so it parts two only where a path follows.
fn before_paths(text: &str) -> Vec<&str> {
    let text = text.trim_end_matches(',');
    let (mut items, mut start) = (Vec::new(), 0);
    for (comma, _) in text.match_indices(',') {
        if split_smoke_path(text[comma + 1..].trim_start()).1.starts_with('/') {
            items.push(&text[start..comma]);
            start = comma + 1;
        }
    }
    items.extend(Some(&text[start..]).filter(|last| !last.is_empty()));
    items
}

pub(super) fn addresses() -> Syntax<Vec<Address>> {
    list("ADDR", at_commas, Address::parse_all, Address::to_string)
}
