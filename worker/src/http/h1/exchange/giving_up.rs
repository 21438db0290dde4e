//! Giving up on an exchange: when one of its deadlines passes, or its client goes.

use super::{Answer, Exchange};
use crate::http::h1::inbound::Inbound;
use crate::http::h1::queueing::{Need, Queued};
use crate::http::response::{IntoResponse, Response};
use crate::http::{Http, rules};
use crate::{HangUp, Link};

impl Exchange {
    /// Answers with `instead`, unless the request has begun.
    pub(super) fn withdraw(&mut self, instead: Response, link: &mut Link<'_, Http>) {
        let Some(queued) = self.queued.take() else { return };
        if let Need::Memory = queued.need {
            self.inbound = Inbound::Over;
            self.respond(instead);
        } else if queued.withdraw(link) {
            self.answer = Answer::Withdrawn(instead);
        }
    }

    pub fn timer(&mut self, link: &mut Link<'_, Http>) {
        if self.body_due.take_if(|due| *due <= link.now()).is_some()
            && !matches!(&self.inbound, Inbound::Feeding { feed, .. } if feed.may_rest())
        {
            self.end_body(Err(rules::body_too_slow()), link);
        }
        if self.queued.as_ref().is_some_and(|queued| queued.is_overdue(link.now())) {
            self.withdraw(rules::refuse(rules::overloaded()), link);
        }
        if self.answer_due.take_if(|due| *due <= link.now()).is_some() {
            self.time_out(link);
        }
    }

    /// The handler has not answered within `request-timeout`.
    fn time_out(&mut self, link: &mut Link<'_, Http>) {
        if let Answer::Polled(call, _) = &self.answer {
            let response = call.time_out(&mut self.reply.tally, link.worker());
            return self.respond(response);
        }
        if !matches!(self.answer, Answer::Awaited) {
            return;
        }
        let refusal = self.reply.tally.time_out(link.worker());
        self.withdraw(refusal.clone().into_response(), link);
        if let Answer::Awaited = self.answer {
            // Its thread runs on. That would keep the connection from moving, and its result must not be
            // taken for that of the next request.
            self.end_body(Err(refusal.clone()), link);
            self.respond(refusal.into_response().header("connection", "close"));
        }
    }

    pub fn end_of_input(&mut self, link: &mut Link<'_, Http>) {
        self.has_input_ended = true;
        self.end_body(Err(rules::body_cut_short()), link);
    }

    pub fn watch_for_silence(&mut self, link: &mut Link<'_, Http>) {
        if matches!(&self.answer, Answer::Sending(sending, _) if sending.body.endless.is_some()) {
            self.keep_watch(link);
        }
    }

    /// Frees what waits for a client that has gone, and sets the timer.
    pub(super) fn keep_watch(&mut self, link: &mut Link<'_, Http>) {
        if let Some(hang_up) = link.hang_up().or(self.has_input_ended.then_some(HangUp::Finished)) {
            self.on_hang_up(hang_up, link);
        }
        let end_at = match &mut self.answer {
            Answer::Sending(sending, _) => sending.body.end_at(link),
            _ => None,
        };
        let due =
            [self.body_due, self.answer_due, self.queued.as_ref().map(Queued::deadline), end_at];
        link.set_timer(due.into_iter().flatten().min());
    }

    /// A client that has gone and one that has only stopped sending both look like the end of the
    /// input. Writing tells them apart, since a closed socket answers with a reset.
    fn on_hang_up(&mut self, hang_up: HangUp, link: &mut Link<'_, Http>) {
        // A reset may destroy what the kernel holds of the body, which a call that goes on needs.
        let is_body_safe = match hang_up {
            HangUp::Finished => matches!(self.inbound, Inbound::Over),
            HangUp::Gone => matches!(self.inbound, Inbound::Over) || link.is_paused(),
        };
        let is_waiting = match &self.answer {
            Answer::Polled(call, _) => call.is_cancellable(&self.reply.tally) || is_body_safe,
            Answer::Sending(..) | Answer::Sent(_) => is_body_safe,
            Answer::Awaited | Answer::Withdrawn(_) | Answer::Known(_) => {
                self.queued.as_mut().is_some_and(|queued| queued.is_stuck(link))
            }
        };
        match (hang_up, &mut self.answer) {
            _ if !is_waiting => {}
            (HangUp::Gone, _) => link.reset(),
            (HangUp::Finished, Answer::Sending(outbound, _)) => outbound.probe(link),
            (HangUp::Finished, Answer::Sent(_)) => {}
            (HangUp::Finished, _) => {
                // It has sent all that it will, and nothing may come before the status line now.
                self.inbound.take_owed_continue();
                self.reply.begin_status_line(link);
            }
        }
    }

    /// A request that has not begun never will. A response that was broken off still counts, with
    /// what was sent of it.
    pub fn closed(&mut self, link: &mut Link<'_, Http>) {
        if let Some(queued) = self.queued.take() {
            queued.withdraw(link);
        }
        match std::mem::replace(&mut self.answer, Answer::Awaited) {
            Answer::Polled(call, _) => {
                call.abandon(self.reply.tally.clone(), std::mem::take(&mut self.listing), link)
            }
            Answer::Sending(mut outbound, _) => {
                outbound.abandon(link);
                self.reply.tally.record(outbound.body.status, outbound.body.sent, link);
            }
            Answer::Awaited | Answer::Withdrawn(_) | Answer::Known(_) | Answer::Sent(_) => {}
        }
    }
}
