//! A request's body on its way from the front to its handler.

use std::task::Waker;

use http::HeaderMap;
use tine_shared::Moment;

use super::fields::Malformed;
use super::frame::{Frame, WINDOW_UPDATE};
use super::internal::CONTINUE;
use super::outlet::Outlet;
use crate::Link;
use crate::http::Http;
use crate::http::request::upload;
use crate::http::request::upload::{Demand, Feed, Upload};

pub(super) struct Inbound {
    pub feed: Feed,
    /// What is still to come, if the request has stated its length.
    remaining: Option<u64>,
    /// What the front takes to be unread.
    unread: usize,
    /// Set while the client is expected to send more.
    pub due: Option<Moment>,
}

impl Inbound {
    pub fn new(length: Option<u64>, owes_continue: bool, waker: Waker) -> (Self, Upload) {
        let (feed, upload) = upload::channel(waker, length, owes_continue);
        (Self { feed, remaining: length, unread: 0, due: None }, upload)
    }

    pub fn push(&mut self, data: &[u8]) -> Result<(), Malformed> {
        if let Some(remaining) = &mut self.remaining {
            *remaining = remaining.checked_sub(data.len() as u64).ok_or(Malformed)?;
        }
        self.unread += data.len();
        self.due = None;
        self.feed.push(data.to_vec());
        Ok(())
    }

    pub fn end(self, trailers: Option<HeaderMap>) -> Result<(), Malformed> {
        if self.remaining.is_some_and(|remaining| remaining > 0) {
            return Err(Malformed);
        }
        self.feed.end(Ok(()), trailers);
        Ok(())
    }

    /// Whether the rest will be read, even once the response is over.
    pub fn reads_on(&self) -> bool {
        self.feed.reads_on(self.remaining)
    }

    /// Only once the handler wants the body, so that it can refuse one without having it sent.
    pub fn ask_for_body(
        &mut self,
        stream: u32,
        outlet: &mut Outlet<'_>,
        link: &mut Link<'_, Http>,
    ) {
        if std::mem::take(&mut self.feed.owes_continue) {
            outlet.send(&Frame::new(CONTINUE, 0, stream, &[]), link);
        }
    }

    /// Tells the front what the handler has read. The client is timed only while that waits for it.
    pub fn report(&mut self, stream: u32, outlet: &mut Outlet<'_>, link: &mut Link<'_, Http>) {
        let demand = self.feed.take_demand();
        if demand == Demand::More {
            self.ask_for_body(stream, outlet, link);
        }
        let unread = self.feed.unread();
        if let read @ 1.. = std::mem::replace(&mut self.unread, unread) - unread {
            outlet.send(&Frame::new(WINDOW_UPDATE, 0, stream, &(read as u32).to_be_bytes()), link);
        }
        let is_awaited = unread == 0 && demand != Demand::NotYet && !self.feed.may_rest();
        self.due =
            is_awaited.then(|| self.due.unwrap_or(link.now() + link.settings().body_timeout));
    }
}
