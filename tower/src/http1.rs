//! The application as the handler of tine's HTTP/1.1.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::Poll;

use axum::body::Body;
use http::Request;
use hyper::ext::ReasonPhrase;
use tine_http::{Http, Outcome, Responding, Response, Service, Stream, Upload};
use tine_worker::Link;

use crate::body::{self, Source};
use crate::http2::Http2;
use crate::mount;
use crate::service::{Application, Gateway};
use crate::upgrade::Upgrade;

pub(crate) struct Http1<A: 'static>(pub &'static Gateway<A>);

impl<A: Application> Service for Http1<A> {
    fn call(&'static self, request: Request<Option<Upload>>, link: &Link<'_, Http>) -> Responding {
        let (gateway, peer) = (self.0, link.peer());
        let source = |upload: Option<Upload>| upload.map(Source::Http1);
        let (mut request, rules) =
            body::with_rules(request.map(source), gateway.worker, link.context());
        let upgrade = Upgrade::offer(&mut request, link);
        Box::pin(async move {
            let (mut head, body) =
                gateway.respond(request, rules.as_deref(), peer).await.into_parts();
            let stream =
                mount::take_session(&mut head).or_else(|| upgrade?.accept(&head, gateway.worker));
            let mut body = if stream.is_some() { Body::empty() } else { body };
            let body = poll_fn(|context| {
                Poll::Ready(body::for_engine(std::mem::take(&mut body), context))
            })
            .await;
            let reason = head.extensions.get::<ReasonPhrase>().map(ReasonPhrase::as_bytes);
            let response = Response::from_http(head.status, reason, head.headers, body);
            Outcome { response, stream, account: rules.and_then(|rules| rules.take_account()) }
        })
    }

    fn spawn(&self, work: Pin<Box<dyn Future<Output = ()>>>) {
        tokio::task::spawn_local(work);
    }

    fn open_http_2(&'static self, link: &mut Link<'_, Http>) -> Box<dyn Stream> {
        Box::new(Http2::new(self.0, link))
    }
}
