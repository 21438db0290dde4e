//! Sending a stream's response, no faster than its windows allow.

use http::{HeaderMap, HeaderValue};
use tine_shared::in_flight::Activity;

use super::{Answer, Exchange, Pace, Rare};
use crate::Link;
use crate::http::Http;
use crate::http::h2::fields;
use crate::http::h2::frame::{Code, DATA, END_STREAM, Frame, HEADERS};
use crate::http::h2::front::Source;
use crate::http::h2::internal::SIZE_LIMIT;
use crate::http::h2::outlet::Outlet;
use crate::http::request::budget::Account;
use crate::http::request::grpc;
use crate::http::request::outbound::{Extent, FRAME_LIMIT, Outbound, Piece};
use crate::http::response::Response;
use crate::http::stream::ending::{Kind, count_broken_off};

impl Exchange {
    pub(super) fn give_to_session(
        &mut self,
        response: &Response,
        socket: tokio::net::UnixStream,
        outlet: &mut Outlet<'_>,
        link: &mut Link<'_, Http>,
    ) {
        let block =
            fields::write_head(response, Extent::Unknown, &link.context().date.at(link.now()));
        outlet.send(&Frame::new(HEADERS, 0, self.id, &block), link);
        self.tally.record(response.status, 0, link);
        self.inbound = None;
        if let Outlet::Front { front, attachments, waker } = outlet {
            front.give_to_session(self.id);
            attachments.insert(Source::Session(self.id), socket, link);
            // Its socket has yet to be polled.
            waker.wake_by_ref();
        }
    }

    pub(super) fn respond(
        &mut self,
        mut response: Response,
        account: Option<Account>,
        outlet: &mut Outlet<'_>,
        link: &mut Link<'_, Http>,
    ) {
        response.vet(self.tally.pattern());
        response.unbuffer_events();
        let extent = Extent::of(&response, self.tally.method);
        let has_body = extent.has_body(self.tally.method);
        // A streamed response may yet read the body, and "continue" cannot follow its head.
        if let Some(inbound) = self
            .inbound
            .as_mut()
            .filter(|inbound| extent == Extent::Unknown && inbound.feed.has_reader())
        {
            inbound.ask_for_body(self.id, outlet, link);
        }
        if let Some(Rare::Watch { is_resumed: true, .. }) = self.rare.as_deref() {
            if !has_body {
                self.send_trailers(response.headers.iter().cloned().collect(), outlet, link);
            }
        } else {
            let block = fields::write_head(&response, extent, &link.context().date.at(link.now()));
            self.send_block(&block, !has_body, outlet, link);
        }
        if has_body {
            let body = Outbound::new(response, extent, self.tally.method, account);
            self.listing.set(if body.is_endless() {
                Activity::Streaming
            } else {
                Activity::Responding
            });
            self.answer = Answer::Sending(body);
        } else {
            self.tally.record(response.status, 0, link);
        }
    }

    fn send_block(
        &self,
        block: &[u8],
        is_last: bool,
        outlet: &mut Outlet<'_>,
        link: &mut Link<'_, Http>,
    ) {
        if block.len() > SIZE_LIMIT {
            return outlet.reset(self.id, Code::INTERNAL_ERROR, link);
        }
        outlet
            .send(&Frame::new(HEADERS, if is_last { END_STREAM } else { 0 }, self.id, block), link);
    }

    fn send_trailers(
        &self,
        trailers: HeaderMap,
        outlet: &mut Outlet<'_>,
        link: &mut Link<'_, Http>,
    ) {
        let mut block = Vec::new();
        fields::write_fields(&mut block, &trailers);
        self.send_block(&block, true, outlet, link);
    }

    pub(super) fn send_body(
        &mut self,
        is_woken: bool,
        pace: Pace,
        outlet: &mut Outlet<'_>,
        link: &mut Link<'_, Http>,
    ) {
        let Answer::Sending(body) = &mut self.answer else { return };
        let must_end = body.end_at(link).is_some_and(|end| end <= link.now());
        // Otherwise its source has the waker, and has not woken it.
        if !is_woken && !must_end && body.held() == 0 && body.sent > 0 {
            return;
        }
        let mut frames = 0;
        let last = loop {
            if frames == FRAME_LIMIT || (pace == Pace::SendOnly && body.held() == 0) {
                // Without a wake, the instance comes back once the pace has changed.
                if frames == FRAME_LIMIT {
                    self.waker.wake_by_ref()
                } else {
                    self.signal.set(true)
                }
                break Piece::Pending;
            }
            frames += 1;
            match body.next(outlet.room(self.id, self.credit, link), &self.waker, &mut self.tally) {
                Piece::Data(piece) => {
                    let flags = if body.is_at_end() { END_STREAM } else { 0 };
                    self.credit = self.credit.saturating_sub(piece.len());
                    outlet.send(&Frame::new(DATA, flags, self.id, &piece), link);
                    if flags == END_STREAM {
                        return self.finish(link);
                    }
                }
                other => break other,
            }
        };
        match last {
            Piece::Data(_) | Piece::Pending if !must_end => return,
            Piece::Data(_) | Piece::Pending => {
                count_broken_off(link);
                // Trailers in the middle of a message would look like a fault of the server's.
                if body.endless.as_ref().is_some_and(|endless| endless.kind == Kind::Grpc)
                    && body.held() == 0
                {
                    self.tally.grpc_status = Some(grpc::UNAVAILABLE);
                    let status = (grpc::STATUS, HeaderValue::from(u16::from(grpc::UNAVAILABLE)));
                    self.send_trailers(HeaderMap::from_iter([status]), outlet, link);
                } else {
                    return self.break_off(outlet, link);
                }
            }
            Piece::End(Some(trailers)) => self.send_trailers(*trailers, outlet, link),
            Piece::End(None) => outlet.send(&Frame::new(DATA, END_STREAM, self.id, &[]), link),
            Piece::Failed | Piece::Fetch(_) => return self.break_off(outlet, link),
        }
        self.finish(link);
    }

    fn break_off(&mut self, outlet: &mut Outlet<'_>, link: &mut Link<'_, Http>) {
        outlet.reset(self.id, Code::INTERNAL_ERROR, link);
        self.detach(link);
    }

    pub(super) fn finish(&mut self, link: &mut Link<'_, Http>) {
        if let Answer::Sending(body) = std::mem::replace(&mut self.answer, Answer::Sent) {
            self.tally.record(body.status, body.sent, link);
        }
    }
}
