//! The application as the handler of tine's HTTP/1.1.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use axum::body::Body;
use http::Request;
use http::request::Parts;
use hyper::ext::ReasonPhrase;
use pin_project_lite::pin_project;
use tine_http::h2::SavedFront;
use tine_http::{Http, Outcome, Response, Service, Stream, Upload};
use tine_worker::{Caller, Link};

use crate::body::{self, Source};
use crate::http2::Http2;
use crate::service::{Application, Gateway, Responding};
use crate::upgrade::Upgrade;
use crate::{AsyncWorker, mount};

pub(crate) struct Http1<A: 'static>(pub &'static Gateway<A>);

impl<A: Application> Service for Http1<A> {
    fn call(
        &'static self,
        mut head: Parts,
        upload: Option<Upload>,
        caller: Caller,
        link: &Link<'_, Http>,
    ) -> tine_http::Responding {
        let worker = self.0.worker;
        let (body, rules) = match upload {
            Some(upload) => {
                body::with_rules(Source::Http1(upload), &mut head, worker, link.context())
            }
            None => (Body::empty(), None),
        };
        let upgrade = Upgrade::offer(&mut head, link);
        let responding = self.0.respond(Request::from_parts(head, body), rules, caller);
        Box::pin(Concluding { responding, upgrade, worker })
    }

    fn check_health(&'static self, head: Parts, caller: Caller) -> tine_http::Responding {
        let responding = self.0.check_health(head, caller);
        Box::pin(Concluding { responding, upgrade: None, worker: self.0.worker })
    }

    fn spawn(&self, work: Pin<Box<dyn Future<Output = ()>>>) {
        tokio::task::spawn_local(work);
    }

    fn sleep(&self, duration: Duration) -> Pin<Box<dyn Future<Output = ()>>> {
        self.0.worker.sleep(duration)
    }

    fn open_http_2(&'static self, link: &mut Link<'_, Http>) -> Box<dyn Stream> {
        Box::new(Http2::new(self.0, link))
    }

    fn restore_http_2(&'static self, saved: SavedFront) -> Box<dyn Stream> {
        Box::new(Http2::restore(self.0, saved))
    }
}

pin_project! {
    /// Puts the application's response into the engine's form.
    struct Concluding<F> {
        #[pin]
        responding: Responding<F>,
        upgrade: Option<Box<Upgrade>>,
        worker: AsyncWorker,
    }
}

impl<F> Future for Concluding<F>
where
    Responding<F>: Future<Output = http::Response<Body>>,
{
    type Output = Outcome;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Outcome> {
        let mut this = self.project();
        let (mut head, body) = ready!(this.responding.as_mut().poll(context)).into_parts();
        let stream = mount::take_session(&mut head)
            .or_else(|| this.upgrade.take()?.accept(&head, *this.worker));
        let body =
            if stream.is_some() { Default::default() } else { body::for_engine(body, context) };
        let reason = head.extensions.get::<ReasonPhrase>().map(ReasonPhrase::as_bytes);
        let response = Response::from_http(head.status, reason, head.headers, body);
        Poll::Ready(Outcome { response, stream, account: this.responding.take_account() })
    }
}
