//! From a request's head to whatever answers it.

use std::task::Poll;

use http::{Method, StatusCode};
use tine_shared::in_flight::Activity;
use tine_worker::{Caller, Link, Listing, Weight};

use super::decode::Decoder;
use super::encode::Extent;
use super::exchange::Exchange;
use super::head::{self, Framing, Head};
use super::inbound::Purpose;
use super::outbound::PIECE_SIZE;
use super::reply::{After, Reply};
use super::service_call::{self, ServiceCall};
use super::{Http, Mode, Waiting};
use crate::app::Responder;
use crate::body::Content;
use crate::handler::Action;
use crate::rules::{self, SKIP_LIMIT};
use crate::{
    Admission, FORWARDED_FOR, IntoResponse, Outcome, Refusal, Request, Response, Service,
    health_answer, real_client,
};

impl Http {
    /// Begins to answer the request whose head is at the start of `input`. Returns its length.
    #[inline]
    pub(super) fn dispatch(
        &mut self,
        head: Head<'_>,
        input: &[u8],
        began_after_stop: bool,
        link: &mut Link<'_, Self>,
    ) -> usize {
        let (app, length) = (link.context(), head.length);
        let mut caller = link.caller();
        caller.peer = real_client(&caller, link.settings(), || {
            head::values(&input[..length], FORWARDED_FOR).collect()
        });
        let mut reply = Reply::to(&head, input, caller.peer, link);
        let (method, path) = (&head.line.method, head.path);
        let header = |name: &str| {
            Request::new(&input[..length], head.line.clone(), Caller::default(), app.worker)
                .header(name)
                .map(str::to_owned)
        };
        let admission = app.admit(method, path, &caller, began_after_stop, header);
        if !matches!(admission, Admission::Application) {
            reply.tally.mark_as_answered_by_server(path, app.worker);
        } else if matches!(&self.mode, Mode::Waiting(waiting) if waiting.is_for_first_request()) {
            reply.tally.weight = Weight::First;
        }
        let routed = match (admission, &app.responder) {
            (Admission::Answered(response), _) => Err(response),
            (Admission::HealthCheck, Responder::Router(router)) => router
                .find_health(link.listener(), path)
                .ok_or_else(|| Box::new(health_answer(app.worker, path))),
            (Admission::HealthCheck, Responder::Service { service, .. }) => {
                self.check_health(*service, &head, &input[..length], caller, reply, link);
                return length;
            }
            (Admission::Application, Responder::Service { service, .. }) => {
                self.call_service(*service, &head, &input[..length], caller, reply, link);
                return length;
            }
            (Admission::Application, Responder::Router(_)) if method == Method::CONNECT => {
                self.refuse(
                    Refusal::new(StatusCode::NOT_IMPLEMENTED, "this server is no proxy"),
                    input,
                    link,
                );
                return length;
            }
            (Admission::Application, Responder::Router(router)) => {
                router.for_listener(link.listener()).find(method, path)
            }
        };
        let found = match routed {
            Ok(found) => found,
            Err(response) => {
                self.answer_unread(&head, reply, *response, link);
                return length;
            }
        };

        reply.tally.route = found.meter(app.worker);
        let max_body = link.settings().max_body as u64;
        let mut request = Request::new(&input[..length], head.line.clone(), caller, app.worker);
        request.params = found.params;
        match found.action {
            Action::Inline(handler) if !reply.is_request_unread => {
                let active = link.meter().begin_request();
                let listing = reply.tally.list(Activity::OnLoop(link.now()), app.worker);
                let response = handler.borrow_mut()(request);
                drop((active, listing));
                self.answer(reply, response, link);
            }
            Action::Session(_) if reply.is_request_unread => {
                self.answer(reply, rules::stream_with_body().into_response(), link);
            }
            Action::Session(opener) => {
                self.conclude(reply, opener.open(request, found.pattern), link)
            }
            Action::Streamed { limit, .. } => {
                self.begin(&head, *limit, reply, Purpose::Handle(found.action, request), link)
            }
            Action::Inline(_) | Action::Pooled(_) | Action::Deferred(_) => {
                self.begin(&head, max_body, reply, Purpose::Handle(found.action, request), link);
            }
        }
        length
    }

    /// Not inlined, so that a router pays nothing for it.
    #[inline(never)]
    fn call_service(
        &mut self,
        service: &'static dyn Service,
        head: &Head<'_>,
        bytes: &[u8],
        caller: Caller,
        mut reply: Reply,
        link: &mut Link<'_, Self>,
    ) {
        let decoder = Decoder::new(head.framing, u64::MAX, link.settings().max_head);
        let (request, decoder) = match (service_call::to_parts(bytes, &head.line), decoder) {
            (Ok(request), Ok(decoder)) => (request, decoder),
            (Err(refusal), _) | (_, Err(refusal)) => {
                let mut closing = Reply::to_garbage(bytes, link);
                closing.tally = reply.tally;
                return self.answer(closing, refusal.into_response(), link);
            }
        };
        reply.accepts_trailers = service_call::accepts_trailers(&request.headers);
        if decoder.is_done() {
            let active = link.meter().begin_request();
            let mut call = ServiceCall::new(service, request, None, caller, link);
            let listing = reply.tally.list(Activity::Waiting, link.worker());
            let polled = reply.tally.poll(&listing, link.now(), || call.poll());
            drop((active, listing));
            // The hot path: most futures are ready at once, and leave no state to keep.
            if let Poll::Ready(outcome) = polled {
                return self.conclude(reply, outcome, link);
            }
            let mut exchange = Exchange::new(reply, link);
            exchange.await_service(call, link);
            self.mode = Mode::Exchange(Box::new(exchange));
        } else {
            let is_body_at_hand = reply.following > 0;
            let mut exchange = Exchange::new(reply, link);
            let body = Some(exchange.feed_body(decoder, link));
            exchange.await_service(ServiceCall::new(service, request, body, caller, link), link);
            self.mode = Mode::Exchange(Box::new(exchange));
            // Otherwise the first poll comes with the body, and so is often the last.
            if !is_body_at_hand {
                self.step(link, |_, _| ());
            }
        }
    }

    /// Its body, if it has one, is left unread.
    #[cold]
    fn check_health(
        &mut self,
        service: &'static dyn Service,
        head: &Head<'_>,
        bytes: &[u8],
        caller: Caller,
        reply: Reply,
        link: &mut Link<'_, Self>,
    ) {
        let request = match service_call::to_parts(bytes, &head.line) {
            Ok(request) => request,
            Err(refusal) => return self.answer(reply, refusal.into_response(), link),
        };
        let mut call = ServiceCall::for_health(service, request, caller, link);
        let listing = Listing::default();
        match listing.poll(link.now(), || call.poll()).0 {
            Poll::Ready(outcome) => self.answer_unread(head, reply, outcome.response, link),
            Poll::Pending => {
                let mut exchange = Exchange::new(reply, link);
                exchange.await_service(call, link);
                self.mode = Mode::Exchange(Box::new(exchange));
            }
        }
    }

    /// `input` is what is at hand of the head.
    pub(super) fn refuse(&mut self, refusal: Refusal, input: &[u8], link: &mut Link<'_, Self>) {
        self.answer(Reply::to_garbage(input, link), refusal.into_response(), link);
    }

    /// Answers a request whose body nobody will read.
    fn answer_unread(
        &mut self,
        head: &Head<'_>,
        reply: Reply,
        response: Response,
        link: &mut Link<'_, Self>,
    ) {
        match head.framing {
            Framing::Length(1..=SKIP_LIMIT) if !head.expects_continue => {
                self.begin(head, SKIP_LIMIT, reply, Purpose::Skip(response), link)
            }
            Framing::Length(_) | Framing::Chunked => self.answer(reply, response, link),
        }
    }

    fn begin(
        &mut self,
        head: &Head<'_>,
        limit: u64,
        reply: Reply,
        purpose: Purpose,
        link: &mut Link<'_, Self>,
    ) {
        match Decoder::new(head.framing, limit, link.settings().max_head) {
            Ok(decoder) => {
                self.mode = Mode::Exchange(Box::new(Exchange::new(reply, link)));
                self.step(link, |exchange, link| exchange.read_body(decoder, purpose, link));
            }
            Err(refusal) => self.answer(reply, refusal.into_response(), link),
        }
    }

    #[inline]
    fn answer(&mut self, reply: Reply, mut response: Response, link: &mut Link<'_, Self>) {
        reply.vet(&mut response);
        match &response.body.0 {
            // The hot path: the whole response at once, and no state to keep.
            Content::Whole(body) if body.len() <= PIECE_SIZE => {
                let (extent, after) = reply.write_head(&response, false, &mut self.pipelined, link);
                let body = if reply.is_head || extent != Extent::Length(body.len() as u64) {
                    &[]
                } else {
                    &body[..]
                };
                link.send(body);
                reply.record(response.status, body.len() as u64, link);
                self.carry_on(after, link);
            }
            Content::Whole(_) | Content::Stream(_) | Content::Polled(_) => {
                self.mode = Mode::Exchange(Box::new(Exchange::new(reply, link)));
                self.step(link, |exchange, _| exchange.respond(response));
            }
        }
    }

    #[inline]
    pub(super) fn conclude(&mut self, reply: Reply, outcome: Outcome, link: &mut Link<'_, Self>) {
        match outcome.stream {
            None => self.answer(reply, outcome.response, link),
            Some(stream) => {
                reply.write_head_of_stream(&outcome.response, link);
                self.become_stream(stream, link);
            }
        }
    }

    #[inline]
    pub(super) fn carry_on(&mut self, after: After, link: &mut Link<'_, Self>) {
        self.mode = Mode::Waiting(Waiting::for_next_request(link));
        match after {
            After::NextRequest => link.resume(),
            After::Close => link.close(),
            After::CloseAtOnce => link.close_without_linger(),
        }
    }
}
