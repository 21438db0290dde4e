//! Async sessions: an axum handler opens one, and an `async` loop serves it, in one worker after another.

mod session;
mod socket;

use std::sync::{Arc, Mutex};

use axum::extract::{Request, State};
use axum::handler::Handler;
use axum::response::{IntoResponse, Response};
use http::StatusCode;
use http::header::CONTENT_LENGTH;
use serde::Serialize;
use serde::de::DeserializeOwned;
use session::{Loop, Looping};
pub use socket::{Received, Socket};

use crate::Result;
use crate::http::stream::session::Endpoint;
use crate::http::tower::mount;
use crate::http::tower::worker::AsyncWorker;

/// What a handler returns to open an async session, with the state that that begins with.
#[derive(Debug)]
pub struct Open<T>(pub T);

/// An extension has to be `Clone`, and the state need not be.
type Opening<T> = Arc<Mutex<Option<Open<T>>>>;

/// The name of the type in an [`Opening`]. The compiler cannot check that it is the loop's.
#[derive(Clone)]
struct StateType(&'static str);

impl<T: Send + 'static> IntoResponse for Open<T> {
    fn into_response(self) -> Response {
        // This status is seen only if the handler is on an ordinary route.
        let mut response = StatusCode::NOT_IMPLEMENTED.into_response();
        response.extensions_mut().insert::<Opening<T>>(Arc::new(Mutex::new(Some(self))));
        response.extensions_mut().insert(StateType(std::any::type_name::<T>()));
        response
    }
}

fn take_state<T: Send + 'static>(request: &crate::Request) -> Result<Looping<T>> {
    let opening = request.extension::<Opening<T>>().and_then(|opening| opening.lock().ok()?.take());
    Ok(Looping::new(opening.ok_or("its handler has not opened it")?.0))
}

type Run<T> = Box<dyn Fn(Socket<T>) -> Loop + Send + Sync>;
type MakeEndpoint<T> =
    fn(Run<T>, fn(&crate::Request) -> Result<Looping<T>>) -> Endpoint<Looping<T>>;

impl AsyncWorker {
    /// A route for a WebSocket that is served by an `async` loop, and moves at a reload. Call it during set-up.
    ///
    /// `open` is an axum handler, with any extractors. It returns [`Open`], or another response to turn the
    /// client away. `run` is the loop: it is called then, and again in each worker that the [`Socket`] moves to.
    pub fn websocket<S, T, X, F, Outer>(
        self,
        path: &str,
        state: S,
        open: impl Handler<X, S>,
        run: impl Fn(Socket<T>, State<S>) -> F + Send + Sync + 'static,
    ) -> axum::Router<Outer>
    where
        S: Clone + Send + Sync + 'static,
        T: Serialize + DeserializeOwned + Send + 'static,
        F: Future<Output = ()> + 'static,
        Outer: Clone + Send + Sync + 'static,
    {
        route(self, Endpoint::websocket, path, state, open, run)
    }

    /// Like [`websocket`](Self::websocket), for server-sent events.
    pub fn sse<S, T, X, F, Outer>(
        self,
        path: &str,
        state: S,
        open: impl Handler<X, S>,
        run: impl Fn(Socket<T>, State<S>) -> F + Send + Sync + 'static,
    ) -> axum::Router<Outer>
    where
        S: Clone + Send + Sync + 'static,
        T: Serialize + DeserializeOwned + Send + 'static,
        F: Future<Output = ()> + 'static,
        Outer: Clone + Send + Sync + 'static,
    {
        route(self, Endpoint::sse, path, state, open, run)
    }
}

fn route<S, T, X, F, Outer>(
    worker: AsyncWorker,
    endpoint: MakeEndpoint<T>,
    path: &str,
    state: S,
    open: impl Handler<X, S>,
    run: impl Fn(Socket<T>, State<S>) -> F + Send + Sync + 'static,
) -> axum::Router<Outer>
where
    S: Clone + Send + Sync + 'static,
    T: Serialize + DeserializeOwned + Send + 'static,
    F: Future<Output = ()> + 'static,
    Outer: Clone + Send + Sync + 'static,
{
    let for_loops = state.clone();
    let run: Run<T> = Box::new(move |socket| Box::pin(run(socket, State(for_loops.clone()))));
    let mut endpoint = endpoint(run, take_state);
    endpoint.polling = Some(Looping::POLLING);
    let (number, _) = worker.register(crate::Router::new().get(path, endpoint));
    let handler = async move |request: Request| {
        let (mut head, body) = request.into_parts();
        let mut answer = open.call(Request::from_parts(head.clone(), body), state).await;
        let Some(opening) = answer.extensions_mut().remove::<Opening<T>>() else {
            if let Some(StateType(given)) = answer.extensions().get() {
                let wanted = std::any::type_name::<T>();
                tine_shared::note!(
                    Error,
                    "a handler returns Open<{given}>, but its loop takes Socket<{wanted}>"
                );
            }
            return answer;
        };
        head.extensions.insert(opening);
        let mut response = mount::open_session(number, head).await;
        // Such as a cookie that the handler has set.
        answer.headers_mut().remove(CONTENT_LENGTH);
        response.headers_mut().extend(std::mem::take(answer.headers_mut()));
        response
    };
    axum::Router::new().route(path, axum::routing::get(handler))
}
