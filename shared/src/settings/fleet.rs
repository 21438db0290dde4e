//! The address of a fleet's Redis, whose password is never shown.

use std::convert::Infallible;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::syntax::Syntax;
use super::{Settings, SettingsError};

const SCHEMES: [&str; 6] =
    ["redis://", "rediss://", "redis+unix://", "valkey://", "valkeys://", "valkey+unix://"];

/// With a default, two applications on one Redis would get each other's messages and leases.
pub fn require_fleet_name(settings: &Settings) -> Result<(), SettingsError> {
    if settings.fleet.is_none() || !settings.fleet_name.is_empty() {
        return Ok(());
    }
    let cause = "it needs --fleet-name, which keeps applications on one Redis apart (add the line \
             fleet-name = \"my-app\"; fleet-name = \"tine\" continues a fleet that ran without one)";
    Err(SettingsError::invalid("--fleet", cause))
}

/// Redis' client would pass over a parameter that it does not know.
fn check_query(url: &str) -> Result<(), &'static str> {
    let Some((place, query)) = url.split_once('?') else { return Ok(()) };
    let mut names = query.split(['&', '#']).map(|pair| pair.split('=').next().unwrap_or(pair));
    if place.contains("+unix://") {
        let is_known = |name| matches!(name, "" | "db" | "user" | "pass" | "protocol");
        names.all(is_known).then_some(()).ok_or("expected only db, user and pass in its query")
    } else {
        names.all(|name| matches!(name, "" | "protocol" | "insecure")).then_some(()).ok_or(
            "its query is not understood; expected redis://USER:PASSWORD@HOST:PORT/DATABASE, such \
             as redis://HOST:6379/2 for the database 2, with %3F for a ? in a password",
        )
    }
}

/// The value of `fleet`, such as `redis://:PASSWORD@HOST:6379`. Make one from text. Neither `Display` nor
/// `Debug` shows its password.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct FleetUrl(String);

impl FleetUrl {
    /// The whole of it.
    #[doc(hidden)]
    pub fn with_password(&self) -> &str {
        &self.0
    }

    /// The parts that say which database it is.
    pub(crate) fn without_password(&self) -> Vec<&str> {
        let (scheme, rest) = self.0.split_once("://").unwrap_or_default();
        let (place, query) = rest.split_once('?').unwrap_or((rest, ""));
        let is_kept = |part: &&str| {
            !part.is_empty() && !part.starts_with("pass=") && !part.starts_with("user=")
        };
        [scheme, place.rsplit('@').next().unwrap_or(place)]
            .into_iter()
            .chain(query.split('&').filter(is_kept))
            .collect()
    }
}

impl From<String> for FleetUrl {
    fn from(url: String) -> Self {
        Self(url)
    }
}

impl From<&str> for FleetUrl {
    fn from(url: &str) -> Self {
        Self(url.to_owned())
    }
}

impl FromStr for FleetUrl {
    type Err = Infallible;

    fn from_str(url: &str) -> Result<Self, Infallible> {
        Ok(url.into())
    }
}

/// It leaves out all that can hold a password: what is before the host, and the query.
impl fmt::Display for FleetUrl {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(scheme) = SCHEMES.into_iter().find(|scheme| self.0.starts_with(scheme)) else {
            return out.write_str("***");
        };
        let rest = &self.0[scheme.len()..];
        let (user, place) = rest.rsplit_once('@').map_or(("", rest), |(_, place)| ("***@", place));
        let (place, query) =
            place.split_once('?').map_or((place, ""), |(place, _)| (place, "?***"));
        // An `@` after the `?` may be within either of the two.
        let is_ambiguous = rest.split_once('?').is_some_and(|(_, after)| after.contains('@'));
        if is_ambiguous {
            write!(out, "{scheme}***")
        } else {
            write!(out, "{scheme}{user}{place}{query}")
        }
    }
}

impl fmt::Debug for FleetUrl {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, out)
    }
}

pub(super) fn redis_url() -> Syntax<FleetUrl> {
    let parse = |text: &str| {
        if !SCHEMES.iter().any(|scheme| text.starts_with(scheme)) {
            return Err("expected redis://HOST:PORT, rediss://HOST:PORT or redis+unix://PATH, or \
                the same with valkey"
                .to_owned());
        }
        check_query(text)?;
        Ok(FleetUrl::from(text))
    };
    Syntax::new("URL", parse, |url| url.0.clone())
}
