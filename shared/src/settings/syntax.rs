//! How each kind of setting is written.

use std::marker::PhantomData;
use std::path::PathBuf;
use std::time::Duration;

use bytesize::ByteSize;

use super::Interfaces;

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

/// How a setting of any form is read and written.
pub(super) trait Setting {
    type Value;
    const PLACEHOLDER: &str;
    const FORM: Form;

    /// The error says what is expected. `default_host` is for a port that stands alone.
    fn read(written: &Written, default_host: Interfaces) -> Result<Self::Value, String>;
    fn write(value: &Self::Value) -> Written;
}

impl<S: Syntax> Setting for S {
    type Value = S::Value;
    const PLACEHOLDER: &str = S::PLACEHOLDER;
    const FORM: Form = S::FORM;

    fn read(written: &Written, _: Interfaces) -> Result<S::Value, String> {
        S::parse(written.to_string().trim())
    }

    fn write(value: &S::Value) -> Written {
        Written::Text(S::show(value))
    }
}

/// How a single value is written.
pub(super) trait Syntax {
    type Value;
    const PLACEHOLDER: &str;
    const FORM: Form = Form::Single;

    /// The error says what is expected.
    fn parse(text: &str) -> Result<Self::Value, String>;
    fn show(value: &Self::Value) -> String;
}

/// The one of `choices` that `text` names, in any case.
fn choose<S: Syntax>(text: &str, choices: impl IntoIterator<Item = S::Value>) -> Option<S::Value> {
    choices.into_iter().find(|choice| S::show(choice).eq_ignore_ascii_case(text))
}

pub(super) struct Count<const MOST: usize = { usize::MAX }>;

impl<const MOST: usize> Syntax for Count<MOST> {
    type Value = usize;
    const PLACEHOLDER: &str = "N";

    fn parse(text: &str) -> Result<usize, String> {
        text.parse().ok().filter(|count| (1..=MOST).contains(count)).ok_or_else(|| match MOST {
            usize::MAX => "expected a whole number from 1 up".to_owned(),
            _ => format!("expected a whole number from 1 to {MOST}"),
        })
    }

    fn show(count: &usize) -> String {
        count.to_string()
    }
}

/// A count, or `auto` for one per usable CPU.
pub(super) struct PerCpu<const MOST: usize>;

impl<const MOST: usize> Syntax for PerCpu<MOST> {
    type Value = usize;
    const PLACEHOLDER: &str = "N";

    fn parse(text: &str) -> Result<usize, String> {
        Ok(Auto::<Count<MOST>>::parse(text)?.unwrap_or_else(super::platform::usable_cpus))
    }

    fn show(count: &usize) -> String {
        count.to_string()
    }
}

pub(super) struct Span;

impl Syntax for Span {
    type Value = Duration;
    const PLACEHOLDER: &str = "TIME";

    fn parse(text: &str) -> Result<Duration, String> {
        let duration = match text.parse() {
            Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
            // humantime would take `5M` for five months.
            Err(_) if text.contains('M') => None,
            Err(_) => humantime::parse_duration(text).ok(),
        };
        duration
            .filter(|duration| duration.as_secs() <= u32::MAX.into())
            .ok_or_else(|| "expected a duration such as 500ms, 20s or 2m".to_owned())
    }

    fn show(duration: &Duration) -> String {
        humantime::format_duration(*duration).to_string()
    }
}

/// A duration that cannot be zero.
pub(super) struct Timeout;

impl Syntax for Timeout {
    type Value = Duration;
    const PLACEHOLDER: &str = <Span as Syntax>::PLACEHOLDER;

    fn parse(text: &str) -> Result<Duration, String> {
        Some(Span::parse(text)?)
            .filter(|duration| !duration.is_zero())
            .ok_or_else(|| "expected a duration above zero, such as 20s".to_owned())
    }

    fn show(duration: &Duration) -> String {
        Span::show(duration)
    }
}

pub(super) struct Size;

impl Syntax for Size {
    type Value = usize;
    const PLACEHOLDER: &str = "SIZE";

    fn parse(text: &str) -> Result<usize, String> {
        // `1.000` is a thousand to some, and a part of a byte is never meant.
        let is_bare_fraction = text.contains('.') && text.parse::<f64>().is_ok();
        let bytes = text.parse::<ByteSize>().ok().and_then(|size| size.0.try_into().ok());
        bytes
            .filter(|&bytes| bytes > 0 && !is_bare_fraction)
            .ok_or_else(|| "expected a size above zero, such as 512MiB, 10MB or 4096".to_owned())
    }

    fn show(bytes: &usize) -> String {
        let units = [(30, "GiB"), (20, "MiB"), (10, "KiB")];
        let whole = units.into_iter().find(|(shift, _)| bytes.trailing_zeros() >= *shift);
        whole.map_or_else(|| bytes.to_string(), |(shift, unit)| format!("{}{unit}", bytes >> shift))
    }
}

/// A size that a whole process could fit in.
pub(super) struct ProcessSize;

impl Syntax for ProcessSize {
    type Value = usize;
    const PLACEHOLDER: &str = <Size as Syntax>::PLACEHOLDER;

    fn parse(text: &str) -> Result<usize, String> {
        Some(Size::parse(text)?).filter(|&bytes| bytes >= 1_000_000).ok_or_else(|| {
            "no worker could be so small; expected 1MB or more, with its unit, such as 512MiB"
                .to_owned()
        })
    }

    fn show(bytes: &usize) -> String {
        Size::show(bytes)
    }
}

pub(super) struct Percent;

impl Syntax for Percent {
    type Value = f64;
    const PLACEHOLDER: &str = "PERCENT";

    /// The sign is required, since `0.5` could be a half, or half a percent.
    fn parse(text: &str) -> Result<f64, String> {
        let number = text.strip_suffix('%').and_then(|number| number.trim_end().parse().ok());
        number
            .filter(|number| (0.0..=100.0).contains(number))
            .ok_or_else(|| "expected from 0% to 100%, with the percent sign".to_owned())
    }

    fn show(number: &f64) -> String {
        format!("{number}%")
    }
}

pub(super) struct Switch;

impl Syntax for Switch {
    type Value = bool;
    const PLACEHOLDER: &str = "BOOL";
    const FORM: Form = Form::Switch;

    fn parse(text: &str) -> Result<bool, String> {
        match text.to_ascii_lowercase().as_str() {
            "true" | "yes" | "on" | "1" => Ok(true),
            "false" | "no" | "off" | "0" => Ok(false),
            _ => Err("expected true or false".to_owned()),
        }
    }

    fn show(on: &bool) -> String {
        on.to_string()
    }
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

impl Syntax for CancelOnDisconnect {
    type Value = Self;
    const PLACEHOLDER: &str = "WHICH";

    fn parse(text: &str) -> Result<Self, String> {
        choose::<Self>(text, [Self::Safe, Self::All, Self::None])
            .ok_or_else(|| "expected safe, all or none".to_owned())
    }

    fn show(choice: &Self) -> String {
        format!("{choice:?}").to_lowercase()
    }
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

impl Syntax for LogFormat {
    type Value = Self;
    const PLACEHOLDER: &str = "FORMAT";

    fn parse(text: &str) -> Result<Self, String> {
        choose::<Self>(text, [Self::Text, Self::Json])
            .ok_or_else(|| "expected text or json".to_owned())
    }

    fn show(format: &Self) -> String {
        format!("{format:?}").to_lowercase()
    }
}

/// A file's permissions, as chmod(1) takes them in digits.
pub(super) struct Mode;

impl Syntax for Mode {
    type Value = u32;
    const PLACEHOLDER: &str = "MODE";

    fn parse(text: &str) -> Result<u32, String> {
        let digits = text.strip_prefix("0o").unwrap_or(text);
        let mode = u32::from_str_radix(digits, 8).ok().filter(|mode| (1..=0o777).contains(mode));
        mode.ok_or_else(|| "expected octal permissions, such as 0660".to_owned())
    }

    fn show(mode: &u32) -> String {
        format!("{mode:04o}")
    }
}

/// Any text, even none.
pub(super) struct OptionalName;

impl Syntax for OptionalName {
    type Value = String;
    const PLACEHOLDER: &str = <Name as Syntax>::PLACEHOLDER;

    fn parse(text: &str) -> Result<String, String> {
        Ok(text.to_owned())
    }

    fn show(name: &String) -> String {
        name.clone()
    }
}

pub(super) struct Name;

impl Syntax for Name {
    type Value = String;
    const PLACEHOLDER: &str = "NAME";

    fn parse(text: &str) -> Result<String, String> {
        if text.is_empty() { Err("expected a value".to_owned()) } else { Ok(text.to_owned()) }
    }

    fn show(name: &String) -> String {
        name.clone()
    }
}

pub(super) struct Path;

impl Syntax for Path {
    type Value = PathBuf;
    const PLACEHOLDER: &str = "PATH";

    fn parse(text: &str) -> Result<PathBuf, String> {
        Name::parse(text).map(PathBuf::from)
    }

    fn show(path: &PathBuf) -> String {
        path.display().to_string()
    }
}

pub(super) struct Route;

impl Syntax for Route {
    type Value = String;
    const PLACEHOLDER: &str = "ROUTE";

    fn parse(text: &str) -> Result<String, String> {
        if text.starts_with('/') {
            Ok(text.to_owned())
        } else {
            Err("expected a path that starts with /".to_owned())
        }
    }

    fn show(route: &String) -> String {
        route.clone()
    }
}

/// A value, or `off`. A zero that the value's own syntax refuses means `off` too.
pub(super) struct Off<S>(PhantomData<S>);

impl<S: Syntax> Syntax for Off<S> {
    type Value = Option<S::Value>;
    const PLACEHOLDER: &str = S::PLACEHOLDER;

    fn parse(text: &str) -> Result<Self::Value, String> {
        match S::parse(text) {
            _ if text.eq_ignore_ascii_case("off") || text == "false" => Ok(None),
            Err(_) if text == "0" || text == "0s" => Ok(None),
            parsed => parsed.map(Some).map_err(|expected| expected + ", or off"),
        }
    }

    fn show(value: &Self::Value) -> String {
        value.as_ref().map_or_else(|| "off".to_owned(), S::show)
    }
}

/// A value, or `auto`.
pub(super) struct Auto<S>(PhantomData<S>);

impl<S: Syntax> Syntax for Auto<S> {
    type Value = Option<S::Value>;
    const PLACEHOLDER: &str = S::PLACEHOLDER;

    fn parse(text: &str) -> Result<Self::Value, String> {
        if text.eq_ignore_ascii_case("auto") {
            return Ok(None);
        }
        S::parse(text).map(Some).map_err(|expected| expected + ", or auto")
    }

    fn show(value: &Self::Value) -> String {
        value.as_ref().map_or_else(|| "auto".to_owned(), S::show)
    }
}
