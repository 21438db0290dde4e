//! What another engine needs to exchange connections with this one.

use http::{HeaderMap, StatusCode};
use tine_shared::Moment;
use tine_shared::record::{self, Record};
use tine_worker::{Link, Protocol, Result};

use super::dispatch::STREAM_WITH_BODY;
use super::reply::Reply;
use super::{Http, Saved, Waiting, head};
use crate::{Refusal, Request};

/// An HTTP/1.1 connection between two requests, in the record that both engines use for it.
#[derive(Clone, Copy, Debug)]
pub struct Idle {
    /// When it is closed, if no whole head has arrived.
    pub deadline: Moment,
    /// Whether that is the deadline of `keep-alive`, and not of `header-timeout`.
    pub is_kept_alive: bool,
}

impl Idle {
    /// `None` if the record is of any other kind of connection.
    pub fn from_record(record: &Record) -> Option<Self> {
        match record::decode(&record.state) {
            Ok(Saved::Waiting(Waiting { deadline, is_kept_alive, .. }))
                if record.protocol == Http::NAME =>
            {
                Some(Self { deadline, is_kept_alive })
            }
            Ok(_) | Err(_) => None,
        }
    }

    /// A record without a peer, input or output.
    pub fn to_record(self) -> Result<Record> {
        let mut record = Record::default();
        record.state =
            record::encode(&Saved::Waiting(Waiting::new(self.deadline, self.is_kept_alive)))?;
        (record.protocol, record.timer) = (Http::NAME.to_owned(), Some(self.deadline));
        Ok(record)
    }
}

impl Http {
    /// Opens the stream that the request `head` asks for, with `headers` added to its response.
    pub fn take_over(head: &[u8], headers: HeaderMap, link: &mut Link<'_, Self>) -> Self {
        let (mut http, app) = (Self::open(link), link.context());
        let opened = head::parse(head).and_then(|parsed| {
            let parsed = parsed.ok_or(Refusal::bad_request("malformed request head"))?;
            if parsed.framing != head::Framing::Length(0) {
                return Err(Refusal::bad_request(STREAM_WITH_BODY));
            }
            let mut request = Request::new(head, parsed.line.clone(), link.peer(), app.worker);
            let (opener, route) = app
                .router
                .find_stream(&mut request)
                .ok_or(Refusal::new(StatusCode::NOT_FOUND, "not found"))?;
            let mut reply = Reply::to(&parsed, head, link);
            // A refusal must end the connection, since no other request can be served here.
            (reply.route, reply.is_request_unread) = (route, true);
            http.open_stream(opener, request, headers, reply, link);
            Ok(())
        });
        if let Err(refusal) = opened {
            http.refuse(refusal, head, link);
        }
        http
    }
}
