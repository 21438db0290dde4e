//! What a master can do beyond the first release.
//!
//! A master passes over a field that it does not know. So a template asks first: what the user has
//! asked for and the master cannot do fails the reload, and a mere default falls back with a warning.

use serde::{Deserialize, Serialize};

use crate::settings::{Address, LogFormat, Settings, SettingsError, abstract_name};

/// Something that not every master can do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ability {
    /// It binds `unix:@NAME` as an abstract socket, and not as a file.
    AbstractSockets,
    /// It logs the warnings of a template's first message.
    Warnings,
    /// It rolls a reload back for its errors.
    ErrorRate,
    /// It says which workers have to pass a smoke test.
    SmokeTest,
    /// It gives `before_release` its time, and says when that is not to run.
    BeforeRelease,
    /// It tells workers the names of the listeners.
    ListenerNames,
    /// It opens `log-file`, and obeys `log-format`.
    LogFile,
    /// It gives socket files their mode and group.
    SocketAccess,
    /// It reloads when the binary changes.
    Watch,
    /// It can be a member of a fleet. A master that is built without the feature `redis` cannot.
    Fleet,
    /// An ability of a later release.
    #[serde(other)]
    Unknown,
}

impl Ability {
    /// Those of this release's master.
    pub const ALL: [Self; 10] = [
        Self::AbstractSockets,
        Self::Warnings,
        Self::ErrorRate,
        Self::SmokeTest,
        Self::BeforeRelease,
        Self::ListenerNames,
        Self::LogFile,
        Self::SocketAccess,
        Self::Watch,
        Self::Fleet,
    ];

    /// The setting that depends on it, if one does, as the user wrote it.
    fn needed_by(self, settings: &Settings) -> Option<String> {
        let flag = |name: &str, is_given: bool| is_given.then(|| name.to_owned());
        match self {
            Self::AbstractSockets => (settings.bind.iter().chain(&settings.plain_bind))
                .find(|address| matches!(address, Address::Unix(path) if abstract_name(path).is_some()))
                .map(Address::to_string),
            Self::ListenerNames => (settings.bind.iter().chain(&settings.plain_bind))
                .find(|address| address.name().is_some())
                .map(Address::to_string)
                .or_else(|| flag("--proxy-protocol", settings.proxied_listeners().next().is_some())),
            Self::LogFile => flag("--log-file", settings.log_file.is_some())
                .or_else(|| flag("--log-format", settings.log_format != LogFormat::Text)),
            Self::SocketAccess => flag("--socket-mode", settings.socket_mode.is_some())
                .or_else(|| flag("--socket-group", settings.socket_group.is_some())),
            Self::Fleet => flag("--fleet", settings.fleet.is_some()),
            Self::Watch => flag("--watch", settings.watch),
            Self::ErrorRate => (settings.max_error_rate)
                .filter(|&rate| Some(rate) != Settings::default().max_error_rate)
                .map(|_| "--max-error-rate".to_owned()),
            Self::SmokeTest => flag("--smoke-path", !settings.smoke_path.is_empty()),
            Self::Warnings | Self::BeforeRelease | Self::Unknown => None,
        }
    }

    /// Fails if `settings` ask for something that a master with `abilities` would get wrong.
    pub fn require(settings: &Settings, abilities: &[Self]) -> Result<(), SettingsError> {
        let mut lacking = Self::ALL.into_iter().filter(|ability| !abilities.contains(ability));
        let Some(place) = lacking.find_map(|ability| ability.needed_by(settings)) else {
            return Ok(());
        };
        let cause = "the running master is too old for this (restart the server to use it)".into();
        Err(SettingsError::Invalid { place, cause })
    }
}
