//! The kind of handler that answers every request with a future. `tower` makes one of a tower service.

use std::pin::Pin;
use std::task::Waker;

use http::request::Parts;
use tine_shared::Moment;

use crate::http::Http;
use crate::http::request::admission::Admission;
use crate::http::request::budget::Account;
use crate::http::request::upload::Upload;
use crate::http::response::Response;
use crate::http::stream::Stream;
use crate::{Caller, Link};

/// Answers the requests of an [`App`](crate::App), on the event loop.
pub(crate) trait Service {
    /// Takes up a request. The service sets the limit on its body, if it has one.
    fn call(
        &'static self,
        admission: &Admission,
        head: Parts,
        body: Option<Upload>,
        caller: Caller,
        link: &Link<'_, Http>,
    ) -> Responding;

    /// Whether a path is that of gRPC's health service, and tine lets this caller reach it.
    fn is_grpc_health(&self, path: &str, caller: &Caller) -> bool;

    /// Runs `work` to its end on this event loop, apart from any connection. It is also polled at `alarm`.
    fn spawn(&self, work: Pin<Box<dyn Future<Output = ()>>>, alarm: Option<Moment>);

    /// Polls such work. The event loop calls this between its turns.
    fn run_spawned(&self, waker: &Waker);

    /// The last request is done. A task may be waiting for the application's state to be dropped.
    fn drop_application(&self);
}

/// A request's way to its response. It must not panic.
pub(crate) type Responding = Pin<Box<dyn Future<Output = Outcome>>>;

/// What a request leads to.
pub(crate) struct Outcome {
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
