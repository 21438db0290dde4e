//! The kind of handler that answers every request with a future. `tine-tower` makes one of a tower service.

use std::fmt;
use std::pin::Pin;
use std::time::Duration;

use http::request::Parts;
use tine_worker::{Caller, Link};

use crate::h2::SavedFront;
use crate::{Account, Http, Response, Stream, Upload};

/// A request's way to its response. It must not panic.
pub type Responding = Pin<Box<dyn Future<Output = Outcome>>>;

/// Answers the requests of an [`App`](crate::App), on the event loop.
pub trait Service {
    /// Takes up a request. The service sets the limit on its body, if it has one.
    fn call(
        &'static self,
        head: Parts,
        body: Option<Upload>,
        caller: Caller,
        link: &Link<'_, Http>,
    ) -> Responding;

    /// Takes up a [health check](crate::Admission::HealthCheck).
    fn check_health(&'static self, head: Parts, caller: Caller) -> Responding;

    /// Runs `work` to its end, apart from any connection.
    fn spawn(&self, work: Pin<Box<dyn Future<Output = ()>>>);

    /// A timer for such work.
    fn sleep(&self, duration: Duration) -> Pin<Box<dyn Future<Output = ()>>>;

    /// Takes over a connection whose input begins with the preface of HTTP/2.
    fn open_http_2(&'static self, link: &mut Link<'_, Http>) -> Box<dyn Stream>;

    /// Takes over such a connection from another worker.
    fn restore_http_2(&'static self, saved: SavedFront) -> Box<dyn Stream>;
}

/// What a request leads to.
pub struct Outcome {
    /// With a `stream`, only its head is sent.
    pub response: Response,
    /// What the connection becomes after that head.
    pub stream: Option<Box<dyn Stream>>,
    /// That of the request's body, which may live on in the response.
    pub account: Option<Account>,
}

impl From<Response> for Outcome {
    #[inline]
    fn from(response: Response) -> Self {
        Self { response, stream: None, account: None }
    }
}

impl fmt::Debug for Outcome {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Outcome").field("response", &self.response).finish_non_exhaustive()
    }
}

impl fmt::Debug for dyn Service {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("Service")
    }
}
