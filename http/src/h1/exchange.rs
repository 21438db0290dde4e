//! A request and its response while either is under way. The two directions run independently,
//! so a handler can answer before it has read the body, or stream one into the other.

use tine_worker::{ActiveRequest, Link};

use super::decode::Decoder;
use super::encode::CONTINUE;
use super::outbound::{Outbound, Progress};
use super::reply::{After, Reply};
use super::{Http, Mode};
use crate::body::Content;
use crate::handler::{Action, Blocking};
use crate::upload::{self, Feed};
use crate::{IntoResponse, Refusal, Request, Response, rules};

/// Why a body is read.
pub(super) enum Purpose {
    Handle(&'static Action, Request),
    /// Only to get past it. The response is known already.
    Skip(Response),
}

enum Inbound {
    Gathering {
        decoder: Decoder,
        body: Vec<u8>,
        purpose: Purpose,
    },
    Feeding {
        decoder: Decoder,
        feed: Feed,
        owes_continue: bool,
    },
    /// The body has been read, or never will be.
    Over,
}

enum Answer {
    Awaited,
    Known(Response),
    Sending(Outbound, After),
}

pub(super) struct Exchange {
    reply: Reply,
    inbound: Inbound,
    answer: Answer,
    has_input_ended: bool,
    _active: ActiveRequest,
}

impl Http {
    /// Applies `change` to the exchange, if one is under way, and then sends what can be sent.
    pub(super) fn step<T: Default>(
        &mut self,
        link: &mut Link<'_, Self>,
        change: impl FnOnce(&mut Exchange, &mut Link<'_, Self>) -> T,
    ) -> T {
        let Mode::Exchange(exchange) = &mut self.mode else { return T::default() };
        let outcome = change(exchange, link);
        if let Some(after) = exchange.send(&mut self.pipelined, link) {
            self.carry_on(after, link);
        }
        outcome
    }

    /// The handler of a streamed body is about to run out of it.
    pub(crate) fn want_body(&mut self, link: &mut Link<'_, Self>) {
        self.step(link, |exchange, link| {
            if let Inbound::Feeding { owes_continue, .. } = &mut exchange.inbound {
                // Only now, so that a handler can refuse a body without having it sent.
                if std::mem::take(owes_continue) {
                    link.send(CONTINUE);
                }
                link.resume();
                await_body(link);
            }
        });
    }
}

impl Exchange {
    pub fn new(reply: Reply, link: &mut Link<'_, Http>) -> Self {
        link.set_timer(None);
        Self {
            reply,
            inbound: Inbound::Over,
            answer: Answer::Awaited,
            has_input_ended: false,
            _active: link.meter().begin_request(),
        }
    }

    pub fn read_body(
        &mut self,
        decoder: Decoder,
        expects_continue: bool,
        purpose: Purpose,
        link: &mut Link<'_, Http>,
    ) {
        match purpose {
            purpose if decoder.is_done() => self.fulfil(purpose, Vec::new(), link),
            Purpose::Handle(Action::Streamed { handler, .. }, mut request) => {
                let (feed, upload) = upload::channel(link.remote());
                request.upload = Some(Box::new(upload));
                self.inbound = Inbound::Feeding { decoder, feed, owes_continue: expects_continue };
                offload(&**handler, request, link);
            }
            purpose => {
                if expects_continue {
                    link.send(CONTINUE);
                }
                self.inbound = Inbound::Gathering { decoder, body: Vec::new(), purpose };
                await_body(link);
            }
        }
    }

    fn fulfil(&mut self, purpose: Purpose, body: Vec<u8>, link: &mut Link<'_, Http>) {
        let (action, mut request) = match purpose {
            Purpose::Handle(action, request) => (action, request),
            Purpose::Skip(response) => return self.respond(response),
        };
        request.body = body.into();
        match action {
            Action::Inline(handler) => self.respond(handler.borrow_mut()(request)),
            Action::Pooled(handler) | Action::Streamed { handler, .. } => {
                offload(&**handler, request, link)
            }
            Action::Deferred(handler) => handler(request, link.defer(on_response)),
            Action::Session(_) => {
                self.respond(Response::failed("a stream cannot be part of an exchange"))
            }
        }
    }

    pub fn respond(&mut self, mut response: Response) {
        self.reply.vet(&mut response);
        self.answer = Answer::Known(response);
    }

    pub fn outbound(&mut self) -> Option<&mut Outbound> {
        if let Answer::Sending(outbound, _) = &mut self.answer { Some(outbound) } else { None }
    }

    pub fn receive(&mut self, input: &[u8], link: &mut Link<'_, Http>) -> usize {
        let (outcome, is_done) = match &mut self.inbound {
            Inbound::Gathering { decoder, body, .. } => {
                (decoder.decode(input, body), decoder.is_done())
            }
            Inbound::Feeding { decoder, feed, owes_continue } if !feed.is_full() => {
                let mut piece = Vec::new();
                let outcome = decoder.decode(input, &mut piece);
                feed.push(piece);
                *owes_continue = false;
                (outcome, decoder.is_done())
            }
            // The handler is behind, or this is the next request. Neither is the client's delay.
            Inbound::Feeding { .. } | Inbound::Over => {
                self.reply.following = input.len();
                link.pause();
                link.set_timer(None);
                return 0;
            }
        };
        let consumed = *outcome.as_ref().unwrap_or(&0);
        (self.reply.length, self.reply.following) =
            (self.reply.length.saturating_add(consumed), input.len() - consumed);
        match outcome {
            Ok(_) if !is_done => await_body(link),
            outcome => self.end_body(outcome.map(drop), link),
        }
        consumed
    }

    fn end_body(&mut self, outcome: Result<(), Refusal>, link: &mut Link<'_, Http>) {
        link.set_timer(None);
        self.reply.is_request_unread &= outcome.is_err();
        match (std::mem::replace(&mut self.inbound, Inbound::Over), outcome) {
            (Inbound::Gathering { body, purpose, .. }, Ok(())) => self.fulfil(purpose, body, link),
            (Inbound::Gathering { .. }, Err(refusal)) => self.respond(refusal.into_response()),
            (Inbound::Feeding { feed, .. }, outcome) => feed.end(outcome),
            (Inbound::Over, _) => {}
        }
    }

    pub fn timer(&mut self, link: &mut Link<'_, Http>) {
        self.end_body(Err(rules::body_too_slow()), link);
    }

    pub fn end_of_input(&mut self, link: &mut Link<'_, Http>) {
        self.has_input_ended = true;
        self.end_body(Err(Refusal::bad_request("the connection ended before the body did")), link);
    }

    /// A response that was broken off still counts, with what was sent of it.
    pub fn closed(&mut self, link: &mut Link<'_, Http>) {
        if let Answer::Sending(outbound, _) = &self.answer {
            self.reply.record(outbound.status, outbound.sent, link);
        }
    }

    /// Sends what can be sent of the response. Once that is all of it, says what comes after.
    fn send(&mut self, pipelined: &mut Option<u32>, link: &mut Link<'_, Http>) -> Option<After> {
        let (mut outbound, after) = match std::mem::replace(&mut self.answer, Answer::Awaited) {
            Answer::Awaited => return None,
            Answer::Sending(outbound, after) => (outbound, after),
            Answer::Known(response) => {
                // A streamed response may yet read the body, and "continue" cannot follow its head.
                if let Inbound::Feeding { owes_continue, .. } = &mut self.inbound
                    && std::mem::take(owes_continue)
                    && matches!(response.body.0, Content::Stream(_))
                {
                    link.send(CONTINUE);
                }
                let (extent, after) = self.reply.write_head(&response, pipelined, link);
                (Outbound::new(response, extent, self.reply.is_head), after)
            }
        };
        let after = match outbound.advance(self.reply.route, link) {
            Progress::UnderWay => {
                self.answer = Answer::Sending(outbound, after);
                return None;
            }
            Progress::Done if !self.has_input_ended => after,
            Progress::Done | Progress::Broken => After::Close,
        };
        self.reply.record(outbound.status, outbound.sent, link);
        Some(after)
    }
}

fn await_body(link: &mut Link<'_, Http>) {
    link.set_timer(Some(link.now() + link.settings().body_timeout));
}

fn offload(handler: &'static Blocking, request: Request, link: &mut Link<'_, Http>) {
    link.offload(move || handler(request), on_response);
}

fn on_response(
    http: &mut Http,
    response: tine_worker::Result<Response>,
    link: &mut Link<'_, Http>,
) {
    http.step(link, |exchange, _| exchange.respond(response.into_response()));
}
