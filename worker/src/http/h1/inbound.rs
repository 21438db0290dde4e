//! A request's body on its way in: gathered in memory, or fed to its handler bit by bit.

use std::time::Duration;

use super::decode::Decoder;
use crate::Link;
use crate::http::Http;
use crate::http::refusal::Refusal;
use crate::http::request::budget::{Account, Wake};
use crate::http::request::upload::Feed;
use crate::http::response::Response;
use crate::http::router::handler::Action;
use crate::http::router::request::Request;

/// Why a body is read.
pub(super) enum Purpose {
    Handle(&'static Action, Request),
    /// Only to get past it. The response is known already.
    Skip(Response),
}

pub(super) struct Gathering {
    pub decoder: Decoder,
    pub body: Vec<u8>,
    pub purpose: Purpose,
    pub account: Account,
    /// How long it has waited for memory so far.
    pub waited: Duration,
}

pub(super) enum Inbound {
    Gathering(Box<Gathering>),
    Feeding {
        decoder: Decoder,
        feed: Feed,
    },
    /// The body has been read, or never will be.
    Over,
}

/// What became of the input that an [`Inbound`] was offered.
pub(super) enum Taken {
    /// So many bytes were of the body, and more are to come.
    Part(usize),
    /// So many bytes were the last of the body.
    End(usize),
    Refused(Refusal),
    /// `max-buffered` leaves no room.
    NoMemory,
    /// The handler is behind, or this is the next request.
    NotWanted,
}

impl Inbound {
    pub fn receive(&mut self, input: &[u8], link: &mut Link<'_, Http>) -> Taken {
        let (outcome, decoder) = match self {
            Self::Gathering(gathering) => {
                let Gathering { decoder, body, account, .. } = &mut **gathering;
                if !account.may_grow(body.len(), input.len(), || wake(link)) {
                    return Taken::NoMemory;
                }
                (decoder.decode(input, body), decoder)
            }
            Self::Feeding { decoder, feed } if feed.has_room() => {
                let mut piece = Vec::new();
                let outcome = decoder.decode(input, &mut piece);
                feed.push(piece);
                (outcome, decoder)
            }
            Self::Feeding { .. } | Self::Over => return Taken::NotWanted,
        };
        match outcome {
            Ok(consumed) if decoder.is_done() => Taken::End(consumed),
            Ok(consumed) => Taken::Part(consumed),
            Err(refusal) => Taken::Refused(refusal),
        }
    }

    /// Whether the rest of the body will be read, even once the response is over: because its
    /// handler still holds it, or because it is short enough to skip.
    pub fn reads_on(&self) -> bool {
        matches!(self, Self::Feeding { decoder, feed } if feed.reads_on(decoder.remaining()))
    }

    pub fn has_reader(&self) -> bool {
        matches!(self, Self::Feeding { feed, .. } if feed.has_reader())
    }

    /// Whether the client still waits for `100 Continue`. From now on it is taken not to.
    pub fn take_owed_continue(&mut self) -> bool {
        match self {
            Self::Feeding { feed, .. } => std::mem::take(&mut feed.owes_continue),
            Self::Gathering(_) | Self::Over => false,
        }
    }
}

fn wake(link: &mut Link<'_, Http>) -> Wake {
    let connection = link.remote();
    // If the connection has gone, so has its account.
    Box::new(move || {
        _ = connection.call(0, |http, link| http.step(link, super::Exchange::on_memory))
    })
}
