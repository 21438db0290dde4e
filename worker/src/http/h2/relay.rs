//! A session or a tunnel on an HTTP/2 stream. That has no socket of its own, so it gets a socket pair.
//!
//! A session writes its plain body there, and moves like any other connection, to whichever worker. The other
//! end is attached to the HTTP/2 connection, and moves with that.

use std::future::poll_fn;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http_body::{Body as _, Frame};
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};

use crate::http::Http;
use crate::http::body::Body;
use crate::http::request::upload::Upload;
use crate::http::stream::Stream;
use crate::http::stream::session::END_MARK;
use crate::{Adoptee, Caller, Error, Link};
use tine_shared::in_flight::ShortMethod;

/// One end for the runtime, and one for the engine.
pub(super) fn socket_pair() -> io::Result<(UnixStream, OwnedFd)> {
    let (ours, theirs) = UnixStream::pair()?;
    Ok((ours, theirs.into_std()?.into()))
}

/// Has the engine take `stream` up, and returns the other end of its socket, unless the worker is full.
/// One that is not to move stays with its instance, and ends with it.
pub(super) fn open(
    stream: Box<dyn Stream>,
    caller: Caller,
    moves: bool,
    link: &mut Link<'_, Http>,
) -> Option<UnixStream> {
    let (ours, theirs) = socket_pair().ok()?;
    let seat = link.take_seat(theirs.as_fd())?;
    let mut adoptee = Adoptee::new(theirs.into(), None, Vec::new(), moves.then_some(seat));
    adoptee.caller = caller;
    link.adopt(adoptee, |link| Http::of_stream(stream, link));
    Some(ours)
}

/// The body of a stream that stays. A tunnel is given its `upload`.
pub(super) fn body(socket: UnixStream, method: ShortMethod, upload: Option<Upload>) -> Body {
    let (reader, writer) = socket.into_split();
    match upload {
        Some(upload) => drop(tokio::spawn(pass_on(upload, writer))),
        None => writer.forget(),
    }
    Body::polled(Relayed {
        reader: BufReader::new(reader),
        has_end_mark: method != ShortMethod::CONNECT,
    })
}

async fn pass_on(mut upload: Upload, mut writer: OwnedWriteHalf) -> io::Result<()> {
    while let Some(Ok(frame)) = poll_fn(|context| Pin::new(&mut upload).poll_frame(context)).await {
        writer.write_all(&frame.into_data().unwrap_or_default()).await?;
    }
    Ok(())
}

struct Relayed {
    reader: BufReader<OwnedReadHalf>,
    has_end_mark: bool,
}

impl http_body::Body for Relayed {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Error>>> {
        let mut data = ready!(Pin::new(&mut self.reader).poll_fill_buf(context))?.to_vec();
        self.reader.consume(data.len());
        data.pop_if(|last| self.has_end_mark && *last == END_MARK);
        Poll::Ready((!data.is_empty()).then(|| Ok(Frame::data(data.into()))))
    }
}
