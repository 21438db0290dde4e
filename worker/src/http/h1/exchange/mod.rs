//! A request and its response while either is under way. The two directions run independently,
//! so a handler can answer before it has read the body, or stream one into the other.

mod giving_up;

use std::task::{Poll, Waker};
use std::time::Duration;

use tine_shared::Moment;
use tine_shared::in_flight::Activity;

use super::decode::Decoder;
use super::encode::CONTINUE;
use super::inbound::{Gathering, Inbound, Purpose, Taken};
use super::queueing::{Need, Queued};
use super::reply::{After, Prelude, Reply};
use super::sending::{Progress, Sending};
use super::{Http1, Mode};
use crate::http::Http;
use crate::http::body::{Chunks, Content};
use crate::http::refusal::Refusal;
use crate::http::request::budget::Account;
use crate::http::request::call::{Call, request_deadline};
use crate::http::request::upload;
use crate::http::request::upload::{Demand, Upload};
use crate::http::response::{IntoResponse, Response};
use crate::http::router::handler::{Action, Blocking};
use crate::http::router::request::Request;
use crate::http::stream::ending::Kind;
use crate::{ActiveRequest, Lane, Link, Listing};

enum Answer {
    /// It is being made on another thread, or its body is being gathered.
    Awaited,
    Polled(Call, Waker),
    /// The handler will not run. This is sent once its completion is back, so that the next request
    /// on the connection cannot take that for its own.
    Withdrawn(Response),
    Known(Response),
    Sending(Sending, After),
    /// The response is over, but the request's body is not.
    Sent(After),
}

pub(super) struct Exchange {
    reply: Reply,
    inbound: Inbound,
    answer: Answer,
    /// Set from when it needs a thread or memory, until it is known to have got that.
    queued: Option<Queued>,
    /// Set while the client is expected to send more of the body.
    body_due: Option<Moment>,
    /// Set while a handler has `request-timeout` to answer.
    answer_due: Option<Moment>,
    /// The threads of its handler, which its response's body uses too.
    lane: Lane,
    /// That of its request's body, which may live on in its response.
    account: Option<Account>,
    has_input_ended: bool,
    /// A handler on another thread has it meanwhile, so that it is listed even if its client goes.
    listing: Listing,
    _active: ActiveRequest,
}

impl Http {
    /// [`Http1::step`], for what another thread has sent.
    pub(super) fn step(
        &mut self,
        link: &mut Link<'_, Self>,
        change: impl FnOnce(&mut Exchange, &mut Link<'_, Self>),
    ) {
        self.with_http_1(link, |http1, link| http1.step(link, change));
    }
}

impl Http1 {
    /// Applies `change` to the exchange, if one is under way, and then sends what can be sent.
    pub(super) fn step<T: Default>(
        &mut self,
        link: &mut Link<'_, Http>,
        change: impl FnOnce(&mut Exchange, &mut Link<'_, Http>) -> T,
    ) -> T {
        let Mode::Exchange(exchange) = &mut self.mode else { return T::default() };
        let outcome = change(exchange, link);
        if let Answer::Polled(call, waker) = &mut exchange.answer
            && let Poll::Ready(ready) =
                call.poll(&mut exchange.reply.tally, &exchange.listing, link.now(), waker)
        {
            if ready.stream.is_some() {
                let reply = exchange.reply.clone();
                self.conclude(reply, ready, link);
                return outcome;
            }
            exchange.on_response(ready.response, ready.account);
        }
        match exchange.send(&mut self.pipelined, link) {
            Some(after) => self.carry_on(after, link),
            None => exchange.keep_watch(link),
        }
        outcome
    }
}

impl Exchange {
    pub fn new(reply: Reply, link: &mut Link<'_, Http>) -> Self {
        Self {
            listing: reply.tally.list(Activity::Waiting, link.worker()),
            reply,
            answer_due: None,
            inbound: Inbound::Over,
            answer: Answer::Awaited,
            queued: None,
            body_due: None,
            lane: Lane::General,
            account: None,
            has_input_ended: false,
            _active: link.meter().begin_request(),
        }
    }

    pub fn read_body(&mut self, decoder: Decoder, purpose: Purpose, link: &mut Link<'_, Http>) {
        match purpose {
            purpose if decoder.is_done() => self.fulfil(purpose, Vec::new(), None, link),
            Purpose::Handle(Action::Streamed { handler, .. }, mut request) => {
                request.upload = Some(Box::new(self.feed_body(decoder, link).into()));
                self.lane = Lane::Uploads;
                self.offload(&**handler, request, None, link);
            }
            purpose => {
                if self.reply.prelude == Prelude::Continue {
                    link.send(CONTINUE);
                }
                let length = decoder.remaining().and_then(|length| length.try_into().ok());
                let account = link.context().budget.open(length, None);
                let (body, waited) = (Vec::new(), Duration::ZERO);
                self.inbound = Inbound::Gathering(Box::new(Gathering {
                    decoder,
                    body,
                    purpose,
                    account,
                    waited,
                }));
                self.await_body(link);
            }
        }
    }

    /// Passes the body on as it arrives.
    pub fn feed_body(&mut self, decoder: Decoder, link: &Link<'_, Http>) -> Upload {
        let owes_continue = self.reply.prelude == Prelude::Continue;
        let (feed, upload) = upload::channel(link.waker(), decoder.remaining(), owes_continue);
        self.inbound = Inbound::Feeding { decoder, feed };
        upload
    }

    /// `max-buffered` has room for the body.
    pub fn on_memory(&mut self, link: &mut Link<'_, Http>) {
        if let Inbound::Gathering(gathering) = &mut self.inbound
            && let Some(queued) = self.queued.take()
        {
            gathering.waited += link.now() - queued.since;
            link.resume();
            self.await_body(link);
        }
    }

    /// Reads on, if the handler is about to run out of body, or has dropped it.
    pub fn meet_demand(&mut self, link: &mut Link<'_, Http>) {
        let Inbound::Feeding { feed, .. } = &self.inbound else { return };
        match feed.take_demand() {
            Demand::NotYet | Demand::BeingMet => {}
            Demand::More => {
                // Only now, so that a handler can refuse a body without having it sent.
                if self.inbound.take_owed_continue() {
                    link.send(CONTINUE);
                }
                link.resume();
                self.await_body(link);
            }
            Demand::NoMore => link.resume(),
        }
    }

    pub fn await_service(&mut self, call: Call, waker: Waker, link: &mut Link<'_, Http>) {
        self.answer_due = call.due;
        self.answer = Answer::Polled(call, waker);
        self.keep_watch(link);
    }

    fn fulfil(
        &mut self,
        purpose: Purpose,
        body: Vec<u8>,
        account: Option<Account>,
        link: &mut Link<'_, Http>,
    ) {
        let (action, mut request) = match purpose {
            Purpose::Handle(action, request) => (action, request),
            Purpose::Skip(response) => return self.respond(response),
        };
        request.body = body.into();
        match action {
            Action::Inline(handler) => {
                self.listing.set(Activity::OnLoop(link.now()));
                self.on_response(handler.borrow_mut()(request), account)
            }
            Action::Pooled(handler) | Action::Streamed { handler, .. } => {
                self.offload(&**handler, request, account, link)
            }
            Action::Deferred(handler) => {
                let call = handler(request, link.defer(self.on_return(account)));
                self.answer_due = request_deadline(link);
                self.wait_for(Need::Serial(call), Duration::ZERO, link);
            }
            Action::Session(_) => {
                self.respond(Response::failed("a stream cannot be part of an exchange"))
            }
        }
    }

    fn offload(
        &mut self,
        handler: &'static Blocking,
        request: Request,
        account: Option<Account>,
        link: &mut Link<'_, Http>,
    ) {
        let begin = self.listing.on_thread();
        let job = move || {
            begin();
            handler(request)
        };
        let ticket = link.offload_to(self.lane, job, self.on_return(account));
        self.answer_due = request_deadline(link);
        self.wait_for(Need::Pool(ticket), Duration::ZERO, link);
    }

    /// The account and the listing go along, so that they last until the handler is done, even if its
    /// client has gone by then.
    fn on_return(
        &mut self,
        account: Option<Account>,
    ) -> impl FnOnce(&mut Http, crate::Result<Response>, &mut Link<'_, Http>) + Send + use<> {
        let listing = std::mem::take(&mut self.listing);
        |http, response, link| {
            http.step(link, |exchange, _| {
                // Otherwise it has timed out.
                if matches!(exchange.answer, Answer::Awaited | Answer::Withdrawn(_)) {
                    exchange.listing = listing;
                    exchange.on_response(response.into_response(), account);
                }
            })
        }
    }

    fn wait_for(&mut self, need: Need, waited: Duration, link: &Link<'_, Http>) {
        let patience = link.settings().queue_timeout.saturating_sub(waited);
        self.queued = Some(Queued::new(need, patience, link.now()));
    }

    fn on_response(&mut self, response: Response, account: Option<Account>) {
        self.queued = None;
        self.account = account;
        match std::mem::replace(&mut self.answer, Answer::Awaited) {
            Answer::Withdrawn(instead) => self.respond(instead),
            _ => self.respond(response),
        }
    }

    pub fn respond(&mut self, mut response: Response) {
        self.answer_due = None;
        let is_endless = Kind::of(&response, self.reply.tally.method).is_some();
        self.listing.set(if is_endless { Activity::Streaming } else { Activity::Responding });
        response.vet(self.reply.tally.pattern());
        response.unbuffer_events();
        self.answer = Answer::Known(response);
    }

    pub fn accept_chunk(&mut self, fetched: crate::Result<Option<(bytes::Bytes, Chunks)>>) {
        if let Answer::Sending(sending, _) = &mut self.answer {
            sending.body.accept(fetched);
        }
    }

    pub fn has_all_input(&self) -> bool {
        matches!(self.inbound, Inbound::Over)
    }

    pub fn receive(&mut self, input: &[u8], link: &mut Link<'_, Http>) -> usize {
        let taken = self.inbound.receive(input, link);
        let consumed = match taken {
            Taken::Part(consumed) | Taken::End(consumed) => consumed,
            Taken::Refused(_) | Taken::NoMemory | Taken::NotWanted => 0,
        };
        self.reply.length = self.reply.length.saturating_add(consumed);
        self.reply.following = input.len() - consumed;
        match (taken, &self.inbound) {
            (Taken::Part(_), _) => self.await_body(link),
            (Taken::End(_), _) => self.end_body(Ok(()), link),
            (Taken::Refused(refusal), _) => self.end_body(Err(refusal), link),
            (Taken::NoMemory, Inbound::Gathering(gathering)) => {
                self.wait_for(Need::Memory, gathering.waited, link);
                self.pause(link);
            }
            (Taken::NoMemory | Taken::NotWanted, _) => self.pause(link),
        }
        consumed
    }

    fn await_body(&mut self, link: &Link<'_, Http>) {
        self.body_due = Some(link.now() + link.settings().body_timeout);
    }

    /// The delay is not the client's, so its `body-timeout` does not run.
    fn pause(&mut self, link: &mut Link<'_, Http>) {
        link.pause();
        self.body_due = None;
    }

    fn end_body(&mut self, outcome: Result<(), Refusal>, link: &mut Link<'_, Http>) {
        self.body_due = None;
        self.reply.is_request_unread &= outcome.is_err();
        match (std::mem::replace(&mut self.inbound, Inbound::Over), outcome) {
            (Inbound::Gathering(gathering), Ok(())) => {
                let Gathering { body, purpose, account, .. } = *gathering;
                self.fulfil(purpose, body, Some(account), link)
            }
            (Inbound::Gathering(_), Err(refusal)) => self.respond(refusal.into_response()),
            (Inbound::Feeding { feed, decoder }, outcome) => {
                // A handler that is stuck in the queue could only fail by now.
                if let Err(refusal) = &outcome
                    && self.queued.as_mut().is_some_and(|queued| queued.is_stuck(link))
                {
                    self.withdraw(refusal.clone().into_response(), link);
                }
                feed.end(outcome, decoder.into_trailers());
            }
            (Inbound::Over, _) => {}
        }
    }

    /// Sends what can be sent of the response. Once the exchange is over, says what comes after.
    fn send(&mut self, pipelined: &mut Option<u32>, link: &mut Link<'_, Http>) -> Option<After> {
        let (mut outbound, after) = match std::mem::replace(&mut self.answer, Answer::Awaited) {
            Answer::Sending(outbound, after) => (outbound, after),
            Answer::Sent(after) => return self.finish(after, link),
            Answer::Known(response) => {
                // A streamed response may yet read the body, and "continue" cannot follow its head.
                if !matches!(response.body.0, Content::Whole(_))
                    && self.inbound.has_reader()
                    && self.inbound.take_owed_continue()
                {
                    link.send(CONTINUE);
                }
                let reads_on = self.inbound.reads_on();
                let (extent, after) = self.reply.write_head(&response, reads_on, pipelined, link);
                if self.inbound.take_owed_continue() {
                    self.inbound = Inbound::Over;
                }
                (
                    Sending::new(
                        response,
                        extent,
                        &self.reply,
                        (self.lane, self.account.take()),
                        link,
                    ),
                    after,
                )
            }
            unknown @ (Answer::Awaited | Answer::Polled(..) | Answer::Withdrawn(_)) => {
                self.answer = unknown;
                return None;
            }
        };
        let progress = outbound.advance(&mut self.reply, link);
        if progress == Progress::UnderWay {
            self.answer = Answer::Sending(outbound, after);
            return None;
        }
        self.reply.tally.record(outbound.body.status, outbound.body.sent, link);
        drop(outbound);
        if progress == Progress::Done { self.finish(after, link) } else { Some(After::Close) }
    }

    /// The response is over. So is the exchange, unless the rest of the body is still of use.
    fn finish(&mut self, after: After, link: &mut Link<'_, Http>) -> Option<After> {
        if self.inbound.reads_on() && (after == After::NextRequest || self.inbound.has_reader()) {
            self.answer = Answer::Sent(after);
            if self.body_due.is_none() && !link.is_paused() {
                self.await_body(link);
            }
            return None;
        }
        Some(if self.has_input_ended || self.reply.is_request_unread {
            After::Close
        } else {
            after
        })
    }
}
