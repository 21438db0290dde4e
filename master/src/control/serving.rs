//! What serves once a command is done, for its last line.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::BuildStatus;

/// This is a stored format.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Serving {
    pub generation: u64,
    #[serde(flatten)]
    pub build: BuildStatus,
    /// `good`, `unjudged` or `suspect`. There is none after a start, a rollback or a forced reload.
    pub verdict: Option<String>,
    pub canary: Option<BuildStatus>,
}

impl fmt::Display for Serving {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "serving {}", self.build.name())?;
        if let Some(verdict) = self.verdict.as_ref().filter(|verdict| *verdict != "good") {
            write!(out, " ({verdict})")?;
        }
        self.canary
            .iter()
            .try_for_each(|canary| write!(out, ", and as the canary {}", canary.name()))
    }
}

impl BuildStatus {
    /// As a sentence has it.
    pub fn name(&self) -> String {
        let version = self.version.as_ref().map(|version| format!("version {version}, "));
        format!(
            "{}binary {}",
            version.unwrap_or_default(),
            self.hash.as_deref().unwrap_or("unknown")
        )
    }
}
