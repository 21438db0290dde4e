//! From a request's head to whatever answers it.

use http::HeaderMap;
use tine_worker::Link;

use super::decode::Decoder;
use super::encode::Extent;
use super::exchange::Exchange;
use super::head::{Framing, Head};
use super::inbound::Purpose;
use super::outbound::PIECE_SIZE;
use super::reply::{After, Reply};
use super::{Http, Mode, Waiting};
use crate::body::Content;
use crate::handler::Action;
use crate::rules::SKIP_LIMIT;
use crate::session::Opener;
use crate::{IntoResponse, Refusal, Request, Response, answer_for_server};

pub(super) const STREAM_WITH_BODY: &str = "a request for a stream has no body";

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
        let mut reply = Reply::to(&head, input, link);
        let (method, path) = (&head.line.method, head.path);
        let header = |name: &str| {
            Request::new(&input[..length], head.line.clone(), None, app.worker)
                .header(name)
                .map(str::to_owned)
        };
        let routed = match answer_for_server(app.worker, method, path, began_after_stop, header) {
            Some(response) => Err(Box::new(response)),
            None => app.router.find(method, path),
        };
        let found = match routed {
            Ok(found) => found,
            Err(response) => {
                self.answer_unread(&head, reply, *response, link);
                return length;
            }
        };

        reply.route = found.pattern;
        let (peer, max_body) = (link.peer(), link.settings().max_body as u64);
        let request = || {
            let mut request = Request::new(&input[..length], head.line.clone(), peer, app.worker);
            request.params = found.params;
            request
        };
        match found.action {
            Action::Inline(handler) if !reply.is_request_unread => {
                let active = link.meter().begin_request();
                let response = handler.borrow_mut()(request());
                drop(active);
                self.answer(reply, response, link);
            }
            Action::Session(_) if reply.is_request_unread => {
                self.answer(reply, Refusal::bad_request(STREAM_WITH_BODY).into_response(), link);
            }
            Action::Session(opener) => {
                self.open_stream(&**opener, request(), HeaderMap::new(), reply, link)
            }
            Action::Streamed { limit, .. } => {
                self.begin(&head, *limit, reply, Purpose::Handle(found.action, request()), link)
            }
            Action::Inline(_) | Action::Pooled(_) | Action::Deferred(_) => {
                self.begin(&head, max_body, reply, Purpose::Handle(found.action, request()), link);
            }
        }
        length
    }

    /// `input` is what is at hand of the head.
    pub(super) fn refuse(&mut self, refusal: Refusal, input: &[u8], link: &mut Link<'_, Self>) {
        let mut reply = Reply::to_garbage(link);
        reply.is_head = input.starts_with(b"HEAD ");
        self.answer(reply, refusal.into_response(), link);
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
                self.step(link, |exchange, link| {
                    exchange.read_body(decoder, head.expects_continue, purpose, link)
                });
            }
            Err(refusal) => self.answer(reply, refusal.into_response(), link),
        }
    }

    #[inline]
    fn answer(&mut self, mut reply: Reply, mut response: Response, link: &mut Link<'_, Self>) {
        reply.vet(&mut response);
        match &response.body.0 {
            // The hot path: the whole response at once, and no state to keep.
            Content::Whole(body) if body.len() <= PIECE_SIZE => {
                let (extent, after) = reply.write_head(&response, &mut self.pipelined, link);
                let body = if reply.is_head || extent != Extent::Length(body.len() as u64) {
                    &[]
                } else {
                    &body[..]
                };
                link.send(body);
                reply.record(response.status, body.len() as u64, link);
                self.carry_on(after, link);
            }
            Content::Whole(_) | Content::Stream(_) => {
                self.mode = Mode::Exchange(Box::new(Exchange::new(reply, link)));
                self.step(link, |exchange, _| exchange.respond(response));
            }
        }
    }

    pub(super) fn open_stream(
        &mut self,
        opener: &'static dyn Opener,
        request: Request,
        headers: HeaderMap,
        mut reply: Reply,
        link: &mut Link<'_, Self>,
    ) {
        match opener.open(request, headers, reply.route, link) {
            Ok((status, stream)) => {
                reply.record(status, 0, link);
                self.mode = Mode::Stream(stream);
                self.stream().into_iter().for_each(|stream| stream.begin(link));
            }
            Err(response) => self.answer(reply, *response, link),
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
