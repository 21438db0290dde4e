//! A connection's sockets to the sources that are not in its own memory: old instances, and sessions.

use std::collections::BTreeMap;
use std::os::fd::{AsFd, BorrowedFd};
use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::UnixStream;

use super::front::{Front, Source, Wire};
use crate::http::Http;
use crate::http::stream::session::END_MARK;
use crate::{Link, Seat};

const READ_SIZE: usize = 32 << 10;

#[derive(Default)]
pub(super) struct Attachments {
    sockets: BTreeMap<Source, (UnixStream, Seat)>,
    /// The last that was read from. The next round begins behind it, so that none is starved.
    last_read: Option<Source>,
}

impl Attachments {
    pub fn insert(&mut self, source: Source, socket: UnixStream, link: &Link<'_, Http>) {
        self.sockets.insert(source, (socket, Seat::on(&link.meter().row.attachments)));
    }

    pub fn sources(&self) -> Vec<Source> {
        self.sockets.keys().copied().collect()
    }

    /// In the order of [`sources`](Self::sources).
    pub fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        self.sockets.values().map(|(socket, _)| socket.as_fd()).collect()
    }

    /// Gives the front what has come.
    pub fn read(&mut self, front: &mut Front, wire: &mut Wire<'_>, context: &mut Context<'_>) {
        if self.sockets.is_empty() {
            return;
        }
        let (mut buffer, turn) = ([0; READ_SIZE], self.last_read);
        let (done, due): (Vec<_>, Vec<_>) =
            self.sockets.iter_mut().partition(|(source, _)| Some(**source) <= turn);
        for (&source, (socket, _)) in due.into_iter().chain(done) {
            while let room @ 1.. = front.room_for(source, wire).min(READ_SIZE) {
                let mut read = ReadBuf::new(&mut buffer[..room]);
                match Pin::new(&mut *socket).poll_read(context, &mut read) {
                    Poll::Pending => break,
                    Poll::Ready(Ok(())) if !read.filled().is_empty() => {
                        front.receive_from(source, read.filled(), wire);
                        self.last_read = Some(source);
                    }
                    Poll::Ready(_) => front.lose(source, wire),
                }
            }
        }
    }

    /// Ends the sessions' streams properly.
    pub fn end_sessions(&self, front: &mut Front, wire: &mut Wire<'_>) {
        for &source in self.sockets.keys().filter(|source| matches!(source, Source::Session(_))) {
            front.receive_from(source, &[END_MARK], wire);
        }
    }

    /// Writes what the front has for them, and closes those that it is done with.
    pub fn write(&mut self, front: &mut Front, context: &mut Context<'_>) {
        self.sockets.retain(|&source, (socket, _)| {
            while let Some(outbox) = front.outbox(source).filter(|outbox| !outbox.is_empty())
                && let Poll::Ready(written) = Pin::new(&mut *socket).poll_write(context, outbox)
            {
                // After an error there may still be something to read, and that finds the end.
                outbox.drain(..written.unwrap_or(outbox.len()));
            }
            front.needs(source)
        });
    }
}
