//! A connection's sockets to the sources that are not in its own memory: old instances, and sessions.

use std::collections::BTreeMap;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::pin::Pin;
use std::task::{Context, Poll};

use tine_http::h2::{Front, Source, Wire};
use tokio::io::{self, AsyncRead, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio::net::UnixStream;

const READ_SIZE: usize = 32 << 10;

#[derive(Default)]
pub(super) struct Attachments {
    sockets: BTreeMap<Source, UnixStream>,
    /// The last that was read from. The next round begins behind it, so that none is starved.
    last_read: Option<Source>,
}

impl Attachments {
    pub fn insert(&mut self, source: Source, socket: UnixStream) {
        self.sockets.insert(source, socket);
    }

    /// Takes up a descriptor that has come with a move.
    pub fn adopt(&mut self, source: Source, descriptor: OwnedFd) {
        if let Ok(socket) = UnixStream::from_std(descriptor.into()) {
            self.insert(source, socket);
        }
    }

    pub fn has(&self, source: Source) -> bool {
        self.sockets.contains_key(&source)
    }

    pub fn sources(&self) -> Vec<Source> {
        self.sockets.keys().copied().collect()
    }

    /// In the order of [`sources`](Self::sources).
    pub fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        self.sockets.values().map(AsFd::as_fd).collect()
    }

    /// Gives the front what has come.
    pub fn read(&mut self, front: &mut Front, wire: &mut Wire<'_>, context: &mut Context<'_>) {
        if self.sockets.is_empty() {
            return;
        }
        let (mut buffer, turn) = ([0; READ_SIZE], self.last_read);
        let (done, due): (Vec<_>, Vec<_>) =
            self.sockets.iter_mut().partition(|(source, _)| Some(**source) <= turn);
        for (&source, socket) in due.into_iter().chain(done) {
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

    /// Writes what the front has for them, and closes those that it is done with.
    pub fn write(&mut self, front: &mut Front, wire: &mut Wire<'_>, context: &mut Context<'_>) {
        for (&source, socket) in &mut self.sockets {
            while let Some(outbox) = front.outbox(source).filter(|outbox| !outbox.is_empty())
                && let Poll::Ready(written) = Pin::new(&mut *socket).poll_write(context, outbox)
            {
                // After an error there may still be something to read, and that finds the end.
                outbox.drain(..written.unwrap_or(outbox.len()));
            }
        }
        let done: Vec<_> = self.sockets.extract_if(.., |&source, _| !front.needs(source)).collect();
        for (source, socket) in done {
            front.lose(source, wire);
            if matches!(source, Source::Instance(_)) {
                tokio::task::spawn_local(linger(socket));
            }
        }
    }
}

/// An instance may have yet to read the end of a request, and would not once a write had failed.
async fn linger(mut socket: UnixStream) -> io::Result<u64> {
    socket.shutdown().await?;
    io::copy(&mut socket, &mut io::sink()).await
}
