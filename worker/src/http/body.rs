//! The body of a response.

use std::fmt;
use std::io::{self, ErrorKind, Read};
use std::pin::Pin;

use bytes::Bytes;

use crate::Error;

/// How much is read from a [`Body::reader`] at a time.
const READ_SIZE: usize = 64 << 10;

pub(crate) type Chunks = Box<dyn Iterator<Item = io::Result<Bytes>> + Send>;
pub(crate) type Frames = Pin<Box<dyn http_body::Body<Data = Bytes, Error = Error> + Send>>;

/// The body of a response: bytes that are at hand, or a stream.
#[derive(Default)]
pub struct Body(pub(crate) Content);

pub(crate) enum Content {
    Whole(Bytes),
    Stream(Chunks),
    /// It is polled on the event loop.
    Polled(Frames),
}

impl Default for Content {
    fn default() -> Self {
        Self::Whole(Bytes::new())
    }
}

impl Body {
    /// A body that is produced as fast as the client reads it.
    ///
    /// Each chunk is taken on the pool, so the iterator may block; between two chunks it holds no
    /// thread. An error breaks the connection off, so that the client can tell. The body is
    /// chunked unless the response has a `content-length`.
    pub fn stream<T: Into<Bytes>>(
        chunks: impl IntoIterator<Item = io::Result<T>, IntoIter: Send + 'static>,
    ) -> Self {
        let mut chunks = chunks.into_iter();
        Self(Content::Stream(Box::new(std::iter::from_fn(move || {
            Some(chunks.next()?.map(Into::into))
        }))))
    }

    /// The body of a [`Service`](crate::Service)'s response. It must not panic.
    pub(crate) fn polled(
        frames: impl http_body::Body<Data = Bytes, Error = Error> + Send + 'static,
    ) -> Self {
        Self(Content::Polled(Box::pin(frames)))
    }

    /// A [`stream`](Self::stream) of all that `reader` gives.
    pub fn reader(mut reader: impl Read + Send + 'static) -> Self {
        Self::stream(std::iter::from_fn(move || {
            let mut chunk = vec![0; READ_SIZE];
            match reader.read(&mut chunk) {
                Ok(0) => return None,
                Ok(length) => chunk.truncate(length),
                Err(error) if error.kind() == ErrorKind::Interrupted => chunk.clear(),
                Err(error) => return Some(Err(error)),
            }
            Some(Ok(chunk))
        }))
    }
}

impl<T: Into<Bytes>> From<T> for Body {
    #[inline]
    fn from(bytes: T) -> Self {
        Self(Content::Whole(bytes.into()))
    }
}

impl fmt::Debug for Body {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Content::Whole(bytes) => write!(out, "Body({} bytes)", bytes.len()),
            Content::Stream(_) | Content::Polled(_) => write!(out, "Body(stream)"),
        }
    }
}
