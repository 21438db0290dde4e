//! One stream's request and response, in the worker that has its handler.

mod responding;

use std::sync::Arc;
use std::task::{Poll, Waker};

use tine_shared::Moment;
use tine_shared::in_flight::{Activity, ShortMethod};

use super::fields::{Malformed, Request};
use super::frame::{Code, DATA, END_STREAM, Frame, HEADERS, RST_STREAM, WINDOW_UPDATE};
use super::inbound::Inbound;
use super::instance::{Shared, Signal};
use super::internal::{EXEMPT, RESUMED, TRAILERS};
use super::outlet::Outlet;
use super::{fields, frame, relay};
use crate::http::request::admission::{Admission, Arrival};
use crate::http::request::call::Call;
use crate::http::request::grpc;
use crate::http::request::outbound::Outbound;
use crate::http::request::service::Outcome;
use crate::http::request::tally::Tally;
use crate::http::request::upload::Upload;
use crate::http::response::IntoResponse;
use crate::http::stream::ending::{call_ends_at, count_broken_off};
use crate::http::{Http, rules};
use crate::{ActiveRequest, Caller, Link, Listing};

/// A request that is larger is not kept for a restart.
const RESTART_LIMIT: usize = 16 << 10;

/// What the exchanges of a connection may do, given how much of their responses is unread.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Pace {
    Free,
    BeginNone,
    SendOnly,
}

enum Answer {
    /// It has not been polled yet.
    Waiting(Call),
    Running(Call),
    /// It goes on to its end, though its stream has been reset.
    Detached(Call),
    Sending(Outbound),
    /// The request's body may still be of use.
    Sent,
}

pub(super) struct Exchange {
    pub id: u32,
    inbound: Option<Inbound>,
    answer: Answer,
    /// How much of the response a front in another worker has room for.
    credit: usize,
    rare: Option<Box<Rare>>,
    signal: Arc<Signal>,
    waker: Waker,
    tally: Tally,
    listing: Listing,
    _active: ActiveRequest,
}

/// What few requests need.
enum Rare {
    /// A `Watch` of gRPC's health service only reads, so the next instance can serve it anew from these frames.
    Watch { frames: Vec<u8>, is_resumed: bool },
    /// The body of a CONNECT, which is for its tunnel.
    Tunnel(Upload),
    /// The real client, if that is not the connection's peer, for a session.
    Client(Caller),
}

impl Exchange {
    /// Returns `None` for a request that is malformed.
    pub fn open(
        frame: &Frame<'_>,
        shared: &mut Shared,
        outlet: &mut Outlet<'_>,
        link: &mut Link<'_, Http>,
    ) -> Option<Self> {
        let is_whole =
            |request: &Request| !frame.has(END_STREAM) || request.length.unwrap_or(0) == 0;
        let Some(mut request) = fields::read_request(&frame.payload).ok().filter(is_whole) else {
            outlet.reset(frame.stream, Code::PROTOCOL_ERROR, link);
            return None;
        };
        let (app, mut caller, signal) =
            (link.context(), shared.caller.clone(), Signal::new(shared));
        caller.resume = request.take_resume(&caller);
        let began_after_stop = app.worker.is_server_stopping();
        let arrival = Arrival { now: link.now(), weight: link.weigh_request(), began_after_stop };
        let (admission, tally) = app.admit(&request, arrival, &mut caller);
        let Request { head, length, verdict, .. } = request;
        let waker = Waker::from(Arc::clone(&signal));
        let (inbound, mut body) = (!frame.has(END_STREAM))
            .then(|| Inbound::new(length, verdict == Ok(true), waker.clone()))
            .unzip();
        if let Some(body) = &mut body {
            body.share = Some(Arc::clone(shared.budget.get_or_insert_with(|| app.budget.half())));
        }
        let rare = if tally.method == ShortMethod::CONNECT {
            body.take().inspect(|body| body.let_rest(true)).map(Rare::Tunnel)
        } else if head.uri.path() == grpc::HEALTH_WATCH {
            let mut frames = Vec::new();
            frame::write(&mut frames, HEADERS, frame.flags, frame.stream, &frame.payload);
            Some(Rare::Watch { frames, is_resumed: frame.has(RESUMED) })
        } else {
            (caller.peer != shared.caller.peer).then(|| Rare::Client(caller.clone()))
        };
        let mut exchange = Self {
            id: frame.stream,
            inbound,
            answer: Answer::Sent,
            credit: 0,
            rare: rare.map(Box::new),
            signal,
            waker,
            listing: tally.list(Activity::Waiting, app.worker),
            tally,
            _active: link.meter().begin_request(),
        };
        match (verdict, admission) {
            (Err(refusal), _) => exchange.respond(refusal.into_response(), None, outlet, link),
            (_, Admission::Answered(response)) => exchange.respond(*response, None, outlet, link),
            (_, admission) => {
                exchange.answer =
                    Answer::Waiting(Call::new(app.service?, &admission, head, body, caller, link));
            }
        }
        Some(exchange)
    }

    /// Takes a later frame of its stream.
    pub fn take(&mut self, frame: &Frame<'_>, outlet: &mut Outlet<'_>, link: &mut Link<'_, Http>) {
        self.signal.set(true);
        match frame.kind {
            WINDOW_UPDATE => self.credit += frame.number().unwrap_or(0) as usize,
            RST_STREAM => self.detach(link),
            _ if self.take_body(frame).is_err() => {
                outlet.reset(self.id, Code::PROTOCOL_ERROR, link);
                self.detach(link);
            }
            _ => {}
        }
    }

    fn take_body(&mut self, frame: &Frame<'_>) -> Result<(), Malformed> {
        if let Some(Rare::Watch { frames, .. }) =
            self.rare.as_deref_mut().filter(|_| self.inbound.is_some())
            && frames.len() <= RESTART_LIMIT
        {
            frame::write(frames, frame.kind, frame.flags, frame.stream, &frame.payload);
        }
        let trailers =
            (frame.kind == TRAILERS).then(|| fields::read_trailers(&frame.payload)).transpose()?;
        if let (DATA, Some(inbound)) = (frame.kind, &mut self.inbound) {
            inbound.push(&frame.payload)?;
        }
        let is_last = trailers.is_some() || frame.has(END_STREAM);
        self.inbound.take_if(|_| is_last).map_or(Ok(()), |inbound| inbound.end(trailers))
    }

    /// The stream has been reset. A response that was broken off still counts, with what was sent of it.
    fn detach(&mut self, link: &mut Link<'_, Http>) {
        self.inbound = None;
        match std::mem::replace(&mut self.answer, Answer::Sent) {
            Answer::Running(call) | Answer::Detached(call) if !call.is_cancellable(&self.tally) => {
                self.answer = Answer::Detached(call);
            }
            Answer::Sending(body) => self.tally.record(body.status, body.sent, link),
            _ => {}
        }
    }

    /// The way to the front has closed.
    pub fn abandon(mut self, link: &mut Link<'_, Http>) {
        self.detach(link);
        if let Answer::Detached(call) = self.answer {
            call.abandon(self.tally, self.listing, link);
        }
    }

    /// Does what it can, and what is due.
    pub fn advance(
        &mut self,
        pace: Pace,
        shared: &Shared,
        outlet: &mut Outlet<'_>,
        link: &mut Link<'_, Http>,
    ) {
        let now = link.now();
        if let Some(Inbound { due: Some(due), .. }) = &mut self.inbound
            && shared.is_client_held_back
        {
            *due = now + link.settings().body_timeout;
        }
        if let Some(inbound) =
            self.inbound.take_if(|inbound| inbound.due.is_some_and(|due| due <= now))
        {
            self.signal.set(true);
            inbound.feed.end(Err(rules::body_too_slow()), None);
            if let Answer::Sent = self.answer {
                outlet.reset(self.id, Code::NO_ERROR, link);
            }
        }
        let may_run = pace == Pace::Free || (pace == Pace::BeginNone && self.has_begun());
        let is_woken = may_run && self.signal.is_set();
        if is_woken {
            self.signal.set(false);
        }
        self.await_response(is_woken, shared, outlet, link);
        self.send_body(is_woken, pace, outlet, link);
        if let Some(inbound) = &mut self.inbound {
            if matches!(self.answer, Answer::Sent) && !inbound.reads_on() {
                self.inbound = None;
                outlet.reset(self.id, Code::NO_ERROR, link);
            } else if is_woken {
                inbound.report(self.id, outlet, link);
            }
        }
    }

    fn await_response(
        &mut self,
        is_woken: bool,
        shared: &Shared,
        outlet: &mut Outlet<'_>,
        link: &mut Link<'_, Http>,
    ) {
        if is_woken {
            self.answer = match std::mem::replace(&mut self.answer, Answer::Sent) {
                Answer::Waiting(call) => Answer::Running(call),
                other => other,
            };
        }
        let (Answer::Waiting(call) | Answer::Running(call) | Answer::Detached(call)) =
            &mut self.answer
        else {
            return;
        };
        let polled = match is_woken {
            true => call.poll(&mut self.tally, &self.listing, link.now(), &self.waker),
            false => Poll::Pending,
        };
        // A client that streams its messages may have no response until it has sent the last.
        let is_streaming = call_ends_at(self.tally.started, link)
            .is_some_and(|end| end <= link.now())
            && self.inbound.as_ref().is_some_and(|inbound| inbound.feed.may_rest());
        let outcome = match polled {
            Poll::Ready(outcome) => outcome,
            Poll::Pending if call.due.is_some_and(|due| due <= link.now()) => {
                call.time_out(&mut self.tally, link.worker()).into()
            }
            Poll::Pending if is_streaming && call.is_grpc(&self.tally) => {
                count_broken_off(link);
                grpc::failure(grpc::UNAVAILABLE, "its worker has been replaced", &mut self.tally)
                    .into()
            }
            Poll::Pending => return,
        };
        if call.is_grpc(&self.tally) {
            outlet.send(&Frame::new(EXEMPT, 0, self.id, &[]), link);
        }
        match (std::mem::replace(&mut self.answer, Answer::Sent), outcome) {
            (Answer::Detached(_), outcome) => self.tally.record(outcome.response.status, 0, link),
            (_, Outcome { response, stream: None, account }) => {
                self.respond(response, account, outlet, link)
            }
            (_, Outcome { mut response, stream: Some(stream), .. }) => {
                let (caller, upload) = match self.rare.take().map(|rare| *rare) {
                    Some(Rare::Client(caller)) => (caller, None),
                    Some(Rare::Tunnel(upload)) => (shared.caller.clone(), Some(upload)),
                    Some(Rare::Watch { .. }) | None => (shared.caller.clone(), None),
                };
                let moves = self.tally.method != ShortMethod::CONNECT
                    && matches!(outlet, Outlet::Front { .. });
                match relay::open(stream, caller, moves, link) {
                    None => response = rules::refuse(rules::overloaded()),
                    Some(socket) if moves => {
                        return self.give_to_session(&response, socket, outlet, link);
                    }
                    Some(socket) => response.body = relay::body(socket, self.tally.method, upload),
                }
                self.respond(response, None, outlet, link);
            }
        }
    }

    pub fn deadline(&mut self, link: &mut Link<'_, Http>) -> Option<Moment> {
        let of_answer = match &mut self.answer {
            Answer::Waiting(call) | Answer::Running(call) | Answer::Detached(call) => call.due,
            Answer::Sending(body) => body.end_at(link),
            Answer::Sent => None,
        };
        let of_body = self.inbound.as_ref().and_then(|inbound| inbound.due);
        let of_calls = call_ends_at(self.tally.started, link).filter(|&end| end > link.now());
        [of_answer, of_body, of_calls].into_iter().flatten().min()
    }

    pub fn has_begun(&self) -> bool {
        !matches!(self.answer, Answer::Waiting(_)) && !self.is_over()
    }

    /// Whether its handler waits for a thread of the runtime, or takes its first step on one.
    pub fn is_queued(&self) -> bool {
        matches!(&self.answer, Answer::Running(call) if call.is_queued)
    }

    pub fn is_over(&self) -> bool {
        matches!(self.answer, Answer::Sent) && self.inbound.is_none()
    }

    /// How much of its response waits for the client.
    pub fn held(&self) -> usize {
        if let Answer::Sending(body) = &self.answer { body.held() } else { 0 }
    }

    pub fn sent(&self) -> u64 {
        if let Answer::Sending(body) = &self.answer { body.sent } else { 0 }
    }

    pub fn can_restart(&self) -> bool {
        matches!(self.rare.as_deref(), Some(Rare::Watch { frames, .. }) if frames.len() <= RESTART_LIMIT)
            && !matches!(self.answer, Answer::Detached(_) | Answer::Sent)
            && self.held() == 0
    }

    pub fn into_restart(mut self, link: &mut Link<'_, Http>) -> Vec<u8> {
        let Some(Rare::Watch { mut frames, .. }) = self.rare.take().map(|rare| *rare) else {
            return Vec::new();
        };
        if let Answer::Sending(_) = self.answer {
            frames[frame::FLAGS_PLACE] |= RESUMED;
        }
        self.finish(link);
        frames
    }
}
