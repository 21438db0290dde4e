//! An error that the client is told about.

use std::borrow::Cow;
use std::error::Error;
use std::io;

use http::StatusCode;

/// An error with a status, whose message is sent to the client as plain text.
///
/// Any other error that a handler returns is logged, and the client gets a bare 500.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Refusal {
    pub(crate) status: StatusCode,
    message: Cow<'static, str>,
}

impl Refusal {
    /// Refuses a request with `status`, and tells the client why.
    pub fn new(status: StatusCode, message: impl Into<Cow<'static, str>>) -> Self {
        Self { status, message: message.into() }
    }

    pub(crate) fn bad_request(message: impl Into<Cow<'static, str>>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    /// Finds a refusal among an error and its causes.
    pub(crate) fn within<'a>(error: &'a (dyn Error + 'static)) -> Option<&'a Self> {
        // `io::Error::source` skips the error that it wraps.
        let wrapped = |error: &'a (dyn Error + 'static)| {
            error.downcast_ref::<io::Error>()?.get_ref()?.downcast_ref()
        };
        std::iter::successors(Some(error), |error| (*error).source())
            .find_map(|error| error.downcast_ref().or_else(|| wrapped(error)))
    }
}
