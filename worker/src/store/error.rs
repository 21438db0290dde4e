//! What can go wrong with a call of the store.

use bytesize::ByteSize;
use http::StatusCode;
use tine_shared::store::Failure;

/// Why a call of a [`Store`](crate::Store) has failed. Unless it is [`OutcomeUnknown`](Self::OutcomeUnknown), nothing
/// has changed.
///
/// A handler may return it. Its client then gets the [`status`](Self::status), and the log gets the cause of a 5xx.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum StoreError {
    /// A store's name, a key or a value is over its limit.
    #[error("a {part} of {length} bytes is too large for the store, whose limit is {limit}")]
    #[non_exhaustive]
    TooLarge {
        /// `name`, `key` or `value`.
        part: &'static str,
        /// Its bytes.
        length: usize,
        /// How many are allowed.
        limit: usize,
    },
    /// The entries would take more than `store-size`, which this is.
    #[error(
        "the store is full: it holds {} (remove entries, give them a time to live, or raise --store-size)",
        ByteSize(*.0 as u64)
    )]
    Full(usize),
    /// The type cannot read the value that is there, or cannot write its own.
    #[error("the store {store:?}, key {key:?}: {cause}")]
    #[non_exhaustive]
    Misfit {
        /// The store's name.
        store: String,
        /// The entry's key.
        key: String,
        /// It names the field.
        cause: String,
    },
    /// Redis is away, or another worker is stuck in a write. It is safe to try again.
    #[error("the store is unavailable: {0}")]
    Unavailable(String),
    /// Redis has been sent a write, and has not answered. Trying again could make it twice.
    #[error("a write to the store may or may not have been made: {0}")]
    OutcomeUnknown(String),
    /// A call that blocks has been made where nothing may. This is its name.
    #[error(
        "Store::{0} would block an event loop (await {0}_async, or call it on a thread: in a handler that is not inline, or through offload)"
    )]
    OnEventLoop(&'static str),
}

impl StoreError {
    /// What a client should be told: 413, 507, 503 or 504 for what may be its doing or may pass, and otherwise 500.
    pub fn status(&self) -> StatusCode {
        match self {
            Self::TooLarge { .. } => StatusCode::PAYLOAD_TOO_LARGE,
            Self::Full(_) => StatusCode::INSUFFICIENT_STORAGE,
            Self::Unavailable(_) => StatusCode::SERVICE_UNAVAILABLE,
            Self::OutcomeUnknown(_) => StatusCode::GATEWAY_TIMEOUT,
            Self::Misfit { .. } | Self::OnEventLoop(_) => StatusCode::INTERNAL_SERVER_ERROR,
        }
    }

    /// Logs the cause where it is not the client's business, and returns what is.
    pub(crate) fn for_client(&self) -> (StatusCode, String) {
        let status = self.status();
        if status.is_client_error() {
            return (status, self.to_string());
        }
        tine_shared::note!(Error, "a handler failed: {self}");
        (status, status.canonical_reason().unwrap_or_default().to_owned())
    }
}

impl From<Failure> for StoreError {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Unavailable(cause) => Self::Unavailable(cause),
            Failure::OutcomeUnknown(cause) => Self::OutcomeUnknown(cause),
        }
    }
}

#[cfg(feature = "tower")]
impl axum::response::IntoResponse for StoreError {
    fn into_response(self) -> axum::response::Response {
        self.for_client().into_response()
    }
}
