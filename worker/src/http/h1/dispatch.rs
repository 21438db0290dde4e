//! From a request's head to whatever answers it.

use std::task::Poll;

use http::header::TE;
use http::{Method, StatusCode};
use tine_shared::in_flight::Activity;

use super::decode::Decoder;
use super::exchange::Exchange;
use super::inbound::Purpose;
use super::parts::{to_parts, without_resume};
use super::reply::{After, Reply};
use super::sending::PIECE_SIZE;
use super::{Http1, Mode, Waiting};
use crate::http::body::Content;
use crate::http::refusal::Refusal;
use crate::http::request::admission::{Admission, Arrival, health_answer};
use crate::http::request::call::Call;
use crate::http::request::resume;
use crate::http::request::service::{Outcome, Service};
use crate::http::response::{IntoResponse, Response};
use crate::http::router::handler::Action;
use crate::http::router::request::Request;
use crate::http::rules::SKIP_LIMIT;
use crate::http::syntax::field::has_element;
use crate::http::syntax::head::{self, Framing, Head};
use crate::http::{Http, rules};
use crate::{Caller, Link};

impl Http1 {
    /// Begins to answer a request. `at_hand` is the length of the input that its head begins.
    #[inline]
    pub(super) fn dispatch(
        &mut self,
        head: &Head<'_>,
        at_hand: usize,
        arrival: Arrival,
        link: &mut Link<'_, Http>,
    ) {
        let (app, mut caller) = (link.context(), link.caller());
        let (stripped, reparsed);
        let (mut head, mut at_hand) = (head, at_hand);
        if head.line.has_query()
            && let Some((bytes, token)) = without_resume(head)
        {
            stripped = bytes;
            reparsed = head::parse(&stripped);
            if let Ok(Some(rest)) = &reparsed {
                caller.resume = Some(resume::request(rest, &caller, token));
                at_hand = at_hand - head.bytes.len() + rest.bytes.len();
                head = rest;
            }
        }
        let (admission, tally) = app.admit(head, arrival, &mut caller);
        let mut reply = Reply::to(head, at_hand, tally);
        let routed = match (admission, app.service) {
            (Admission::Answered(response), _) => Err(response),
            (admission, Some(service)) => {
                return self.call_service(service, &admission, head, caller, reply, link);
            }
            (Admission::HealthCheck, None) => app.routers[0]
                .find_health(link.listener(), head.path)
                .ok_or_else(|| Box::new(health_answer(app.worker, head.path, 0))),
            (Admission::Application, None) if head.line.method == Method::CONNECT => {
                let refusal = Refusal::new(StatusCode::NOT_IMPLEMENTED, "this server is no proxy");
                return self.answer(reply.closing(), refusal.into_response(), link);
            }
            (Admission::Application, None) => {
                app.routers[0].for_listener(link.listener()).find(&head.line.method, head.path)
            }
        };
        let found = match routed {
            Ok(found) => found,
            Err(response) => return self.answer_unread(head, reply, *response, link),
        };

        reply.tally.route = found.meter(app.worker);
        let max_body = link.settings().max_body as u64;
        let mut request = Request::new(head.bytes, head.line.clone(), caller, app.worker);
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
                self.begin(head, *limit, reply, Purpose::Handle(found.action, request), link)
            }
            Action::Inline(_) | Action::Pooled(_) | Action::Deferred(_) => {
                self.begin(head, max_body, reply, Purpose::Handle(found.action, request), link);
            }
        }
    }

    /// Not inlined, so that a router pays nothing for it.
    #[inline(never)]
    fn call_service(
        &mut self,
        service: &'static dyn Service,
        admission: &Admission,
        head: &Head<'_>,
        caller: Caller,
        mut reply: Reply,
        link: &mut Link<'_, Http>,
    ) {
        let decoder = Decoder::new(head.framing, u64::MAX, link.settings().max_head);
        let (request, decoder) = match (to_parts(head), decoder) {
            (Ok(request), Ok(decoder)) => (request, decoder),
            (Err(refusal), _) | (_, Err(refusal)) => {
                return self.answer(reply.closing(), refusal.into_response(), link);
            }
        };
        if request.headers.get_all(TE).iter().any(|value| has_element(value.as_bytes(), "trailers"))
        {
            reply.allow_trailers();
        }
        if decoder.is_done() {
            let (active, waker) = (link.meter().begin_request(), link.waker());
            let mut call = Call::new(service, admission, request, None, caller, link);
            let listing = reply.tally.list(Activity::Waiting, link.worker());
            let polled = call.poll(&mut reply.tally, &listing, link.now(), &waker);
            drop((active, listing));
            // The hot path: most futures are ready at once, and leave no state to keep.
            if let Poll::Ready(outcome) = polled {
                return self.conclude(reply, outcome, link);
            }
            let mut exchange = Exchange::new(reply, link);
            exchange.await_service(call, waker, link);
            self.mode = Mode::Exchange(Box::new(exchange));
        } else {
            let is_body_at_hand = reply.following > 0;
            let mut exchange = Exchange::new(reply, link);
            let body = Some(exchange.feed_body(decoder, link));
            let call = Call::new(service, admission, request, body, caller, link);
            exchange.await_service(call, link.waker(), link);
            self.mode = Mode::Exchange(Box::new(exchange));
            // Otherwise the first poll comes with the body, and so is often the last.
            if !is_body_at_hand {
                self.step(link, |_, _| ());
            }
        }
    }

    /// `input` is what is at hand of the head.
    pub(super) fn refuse(&mut self, refusal: Refusal, input: &[u8], link: &mut Link<'_, Http>) {
        self.answer(Reply::to_garbage(input, link), refusal.into_response(), link);
    }

    /// Answers a request whose body nobody will read.
    fn answer_unread(
        &mut self,
        head: &Head<'_>,
        reply: Reply,
        response: Response,
        link: &mut Link<'_, Http>,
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
        link: &mut Link<'_, Http>,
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
    fn answer(&mut self, reply: Reply, mut response: Response, link: &mut Link<'_, Http>) {
        response.vet(reply.tally.pattern());
        match &response.body.0 {
            // The hot path: the whole response at once, and no state to keep.
            Content::Whole(body) if body.len() <= PIECE_SIZE => {
                let (extent, after) = reply.write_head(&response, false, &mut self.pipelined, link);
                let length = if extent.has_body(reply.tally.method) { body.len() } else { 0 };
                if length > 0 {
                    link.lend(body);
                }
                reply.tally.record(response.status, length as u64, link);
                self.carry_on(after, link);
            }
            Content::Whole(_) | Content::Stream(_) | Content::Polled(_) => {
                self.mode = Mode::Exchange(Box::new(Exchange::new(reply, link)));
                self.step(link, |exchange, _| exchange.respond(response));
            }
        }
    }

    #[inline]
    pub(super) fn conclude(&mut self, reply: Reply, outcome: Outcome, link: &mut Link<'_, Http>) {
        match outcome.stream {
            None => self.answer(reply, outcome.response, link),
            stream @ Some(_) => {
                reply.write_head_of_stream(&outcome.response, link);
                self.mode = Mode::Upgraded(stream);
            }
        }
    }

    #[inline]
    pub(super) fn carry_on(&mut self, after: After, link: &mut Link<'_, Http>) {
        self.mode = Mode::Waiting(Waiting::for_next_request(link));
        match after {
            After::NextRequest => link.resume(),
            After::Close => link.close(),
            After::CloseAtOnce => link.close_without_linger(),
        }
    }
}
