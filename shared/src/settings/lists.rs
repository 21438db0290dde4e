//! Settings that take any number of values.

use std::marker::PhantomData;
use std::path::PathBuf;

use super::address::{bare_port, split_name};
use super::syntax::{Route, Setting, Syntax, Written};
use super::{Address, Form, Interfaces};

/// One value of a list.
pub(super) trait Item {
    type Value;
    const PLACEHOLDER: &str;

    /// Finds the items in a text that may hold several.
    fn split(text: &str) -> Vec<&str> {
        text.split_terminator(',').collect()
    }

    /// An item may stand for several values, or for none. The error says what is expected.
    fn parse(item: &str, default_host: Interfaces) -> Result<Vec<Self::Value>, String>;

    fn show(value: &Self::Value) -> String;
}

pub(super) struct List<I>(PhantomData<I>);

impl<I: Item> Setting for List<I> {
    type Value = Vec<I::Value>;
    const PLACEHOLDER: &str = I::PLACEHOLDER;
    const FORM: Form = Form::List;

    /// An item of an array is taken as it is written, commas and all, if it makes sense so.
    fn read(written: &Written, default_host: Interfaces) -> Result<Self::Value, String> {
        let parse = |item: &str| I::parse(item.trim(), default_host);
        let parse_each = |text: &str| {
            let items: Result<Vec<_>, _> = I::split(text.trim()).into_iter().map(parse).collect();
            items.map(|items| items.into_iter().flatten().collect::<Vec<_>>())
        };
        match written {
            Written::Text(text) => parse_each(text),
            Written::Items(items) => items.iter().try_fold(Vec::new(), |mut values, item| {
                values.extend(parse(item).or_else(|_| parse_each(item))?);
                Ok(values)
            }),
        }
    }

    fn write(values: &Self::Value) -> Written {
        Written::Items(values.iter().map(I::show).collect())
    }
}

/// The path of a certificate, with that of its key.
pub(super) struct KeyPair;

impl Item for KeyPair {
    type Value = (PathBuf, PathBuf);
    const PLACEHOLDER: &str = "CERT:KEY";

    fn parse(pair: &str, _: Interfaces) -> Result<Vec<Self::Value>, String> {
        match pair.split(':').map(str::trim).collect::<Vec<_>>()[..] {
            [chain, key] if !chain.is_empty() && !key.is_empty() => {
                Ok(vec![(chain.into(), key.into())])
            }
            _ => {
                Err("expected two paths with one colon between them, as in cert.pem:key.pem".into())
            }
        }
    }

    fn show((chain, key): &Self::Value) -> String {
        format!("{}:{}", chain.display(), key.display())
    }
}

/// A path that tine itself asks for, with its query if it has one, and `NAME=` before it for a named listener.
pub(super) struct Target;

/// The listener that a value of `smoke-path` names, and the path.
pub fn split_smoke_path(target: &str) -> (Option<&str>, &str) {
    split_name(target).ok().filter(|_| !target.starts_with('/')).unwrap_or((None, target))
}

impl Item for Target {
    type Value = String;
    const PLACEHOLDER: &str = <Route as Syntax>::PLACEHOLDER;

    /// A comma is at home in a URL, so it parts two only where a path follows.
    fn split(text: &str) -> Vec<&str> {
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

    fn parse(target: &str, _: Interfaces) -> Result<Vec<String>, String> {
        match Route::parse(split_smoke_path(target).1)? {
            path if path.bytes().all(|byte| byte.is_ascii_graphic()) => Ok(vec![target.to_owned()]),
            _ => Err("expected a path as in a URL, with %20 for a space".to_owned()),
        }
    }

    fn show(path: &String) -> String {
        path.clone()
    }
}

impl Item for Address {
    type Value = Self;
    const PLACEHOLDER: &str = "ADDR";

    fn parse(item: &str, default_host: Interfaces) -> Result<Vec<Self>, String> {
        let (name, item) = split_name(item)?;
        // A listener with a name is often a private one, which no platform should open to the world.
        let default_host = if name.is_some() { Interfaces::Loopback } else { default_host };
        let found = match bare_port(item, default_host) {
            Some((interfaces, port)) => interfaces.with_port(port),
            None => vec![Self::parse_bare(item)?],
        };
        Ok(found.into_iter().map(|address| address.named(name)).collect())
    }

    fn show(address: &Self) -> String {
        address.to_string()
    }
}
