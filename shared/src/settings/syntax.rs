//! How each kind of setting is written.

use std::fmt::Debug;
use std::path::PathBuf;
use std::time::Duration;

use bytesize::ByteSize;

use super::{Interfaces, WORKER_LIMIT, usable_cpus};

/// How many values a setting takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    /// One.
    Single,
    /// None as a flag; `true` or `false` elsewhere.
    Switch,
    /// Any number: a repeated flag, an array, or a list with commas.
    List,
}

/// A setting's value as somebody has written it.
#[derive(Clone, Debug, PartialEq)]
pub enum Written {
    /// A flag's, a variable's, or a single one of the settings file.
    Text(String),
    /// The items of an array.
    Items(Vec<String>),
}

impl std::fmt::Display for Written {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Text(text) => out.write_str(text),
            Self::Items(items) => out.write_str(&items.join(",")),
        }
    }
}

/// The error says what is expected. The interfaces are those of a port that stands alone.
type Read<T> = dyn Fn(&Written, Interfaces) -> Result<T, String>;

/// How a setting is read and written.
pub(super) struct Syntax<T> {
    pub placeholder: &'static str,
    pub form: Form,
    pub read: Box<Read<T>>,
    pub write: Box<dyn Fn(&T) -> Written>,
}

impl<T: 'static> Syntax<T> {
    /// For one value.
    pub fn new(
        placeholder: &'static str,
        parse: impl Fn(&str) -> Result<T, String> + 'static,
        show: fn(&T) -> String,
    ) -> Self {
        Self {
            placeholder,
            form: Form::Single,
            read: Box::new(move |written, _| parse(written.to_string().trim())),
            write: Box::new(move |value| Written::Text(show(value))),
        }
    }

    pub fn parse(&self, text: &str) -> Result<T, String> {
        (self.read)(&Written::Text(text.to_owned()), Interfaces::Loopback)
    }

    /// Refuses the values that fail `test`.
    fn only_if(self, test: fn(&T) -> bool, expected: &'static str) -> Self {
        let read = move |written: &Written, host| {
            Some((self.read)(written, host)?).filter(test).ok_or_else(|| expected.to_owned())
        };
        Self { read: Box::new(read), ..self }
    }

    /// A zero that the value's own syntax refuses means `off` too.
    pub fn or_off(self) -> Syntax<Option<T>> {
        self.or_none("off", |text, is_value| {
            text == "false" || (!is_value && matches!(text, "0" | "0s"))
        })
    }

    pub fn or_auto(self) -> Syntax<Option<T>> {
        self.or_none("auto", |_, _| false)
    }

    fn or_none(self, word: &'static str, is_synonym: fn(&str, bool) -> bool) -> Syntax<Option<T>> {
        let Self { placeholder, form, read, write } = self;
        let read = move |written: &Written, host| {
            let (text, parsed) = (written.to_string(), read(written, host));
            if text.trim().eq_ignore_ascii_case(word) || is_synonym(text.trim(), parsed.is_ok()) {
                return Ok(None);
            }
            parsed.map(Some).map_err(|expected| format!("{expected}, or {word}"))
        };
        let write =
            move |value: &Option<T>| value.as_ref().map_or(Written::Text(word.into()), &write);
        Syntax { placeholder, form, read: Box::new(read), write: Box::new(write) }
    }
}

pub(super) fn count(most: usize) -> Syntax<usize> {
    let parse = move |text: &str| {
        text.parse().ok().filter(|count| (1..=most).contains(count)).ok_or_else(|| match most {
            usize::MAX => "expected a whole number from 1 up".to_owned(),
            _ => format!("expected a whole number from 1 to {most}"),
        })
    };
    Syntax::new("N", parse, usize::to_string)
}

/// A count, or `auto` for one per usable CPU.
pub(super) fn per_cpu() -> Syntax<usize> {
    let parse =
        |text: &str| Ok(count(WORKER_LIMIT).or_auto().parse(text)?.unwrap_or_else(usable_cpus));
    Syntax::new("N", parse, usize::to_string)
}

/// Reads a time as a setting is written.
pub fn parse_time(text: &str) -> Result<Duration, String> {
    let duration = match text.trim().parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        // humantime would take `5M` for five months.
        Err(_) if text.contains('M') => None,
        Err(_) => humantime::parse_duration(text).ok(),
    };
    duration
        .filter(|duration| duration.as_secs() <= u32::MAX.into())
        .ok_or_else(|| "expected a duration such as 500ms, 20s or 2m".to_owned())
}

pub(super) fn span() -> Syntax<Duration> {
    Syntax::new("TIME", parse_time, |duration| humantime::format_duration(*duration).to_string())
}

pub(super) fn timeout() -> Syntax<Duration> {
    span().only_if(|duration| !duration.is_zero(), "expected a duration above zero, such as 20s")
}

pub(super) fn size() -> Syntax<usize> {
    Syntax::new("SIZE", parse_size, show_size)
}

fn parse_size(text: &str) -> Result<usize, String> {
    // `1.000` is a thousand to some, and a part of a byte is never meant.
    let is_bare_fraction = text.contains('.') && text.parse::<f64>().is_ok();
    let bytes = text.parse::<ByteSize>().ok().and_then(|size| size.0.try_into().ok());
    bytes
        .filter(|&bytes| bytes > 0 && !is_bare_fraction)
        .ok_or_else(|| "expected a size above zero, such as 512MiB, 10MB or 4096".to_owned())
}

fn show_size(bytes: &usize) -> String {
    let units = [(30, "GiB"), (20, "MiB"), (10, "KiB")];
    let whole = units.into_iter().find(|(shift, _)| bytes.trailing_zeros() >= *shift);
    whole.map_or_else(|| bytes.to_string(), |(shift, unit)| format!("{}{unit}", bytes >> shift))
}

/// A size that a whole process could fit in.
pub(super) fn process_size() -> Syntax<usize> {
    size().only_if(
        |&bytes| bytes >= 1_000_000,
        "no worker could be so small; expected 1MB or more, with its unit, such as 512MiB",
    )
}

/// The sign is required, since `0.5` could be a half, or half a percent.
pub(super) fn percent() -> Syntax<f64> {
    let parse = |text: &str| {
        let number = text.strip_suffix('%').and_then(|number| number.trim_end().parse().ok());
        number
            .filter(|number| (0.0..=100.0).contains(number))
            .ok_or_else(|| "expected from 0% to 100%, with the percent sign".to_owned())
    };
    Syntax::new("PERCENT", parse, |number| format!("{number}%"))
}

pub(super) fn switch() -> Syntax<bool> {
    let parse = |text: &str| match text.to_ascii_lowercase().as_str() {
        "true" | "yes" | "on" | "1" => Ok(true),
        "false" | "no" | "off" | "0" => Ok(false),
        _ => Err("expected true or false".to_owned()),
    };
    Syntax { form: Form::Switch, ..Syntax::new("BOOL", parse, bool::to_string) }
}

/// One of an enum's `variants`, by its name in any case.
fn choice<T: Copy + Debug>(
    placeholder: &'static str,
    variants: &'static [T],
    expected: &'static str,
) -> Syntax<T> {
    let show = |variant: &T| format!("{variant:?}").to_lowercase();
    let parse = move |text: &str| {
        let named = variants.iter().find(|variant| show(variant).eq_ignore_ascii_case(text));
        named.copied().ok_or_else(|| expected.to_owned())
    };
    Syntax::new(placeholder, parse, show)
}

/// Which async handlers of HTTP/1.1 requests are dropped when their client has gone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum CancelOnDisconnect {
    /// Those of `GET` and `HEAD`. The others finish their writes.
    Safe,
    /// Every one, as under `axum::serve`.
    All,
    /// Each runs to its end.
    None,
}

pub(super) fn cancelling() -> Syntax<CancelOnDisconnect> {
    use CancelOnDisconnect::{All, None, Safe};
    choice("WHICH", &[Safe, All, None], "expected safe, all or none")
}

/// How tine's own logger writes a line.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum LogFormat {
    /// For people.
    Text,
    /// An object per line, with a field for each value.
    Json,
}

pub(super) fn log_format() -> Syntax<LogFormat> {
    choice("FORMAT", &[LogFormat::Text, LogFormat::Json], "expected text or json")
}

/// A file's permissions, as chmod(1) takes them in digits.
pub(super) fn mode() -> Syntax<u32> {
    let parse = |text: &str| {
        let digits = text.strip_prefix("0o").unwrap_or(text);
        let mode = u32::from_str_radix(digits, 8).ok().filter(|mode| (1..=0o777).contains(mode));
        mode.ok_or_else(|| "expected octal permissions, such as 0660".to_owned())
    };
    Syntax::new("MODE", parse, |mode| format!("{mode:04o}"))
}

/// Any text, even none.
pub(super) fn text(placeholder: &'static str) -> Syntax<String> {
    Syntax::new(placeholder, |text| Ok(text.to_owned()), String::clone)
}

pub(super) fn name() -> Syntax<String> {
    text("NAME").only_if(|name| !name.is_empty(), "expected a value")
}

pub(super) fn path() -> Syntax<PathBuf> {
    let parse = |text: &str| name().parse(text).map(PathBuf::from);
    Syntax::new("PATH", parse, |path| path.display().to_string())
}

pub(super) fn route() -> Syntax<String> {
    text("ROUTE").only_if(|path| path.starts_with('/'), "expected a path that starts with /")
}
