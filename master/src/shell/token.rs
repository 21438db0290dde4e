//! What an epoll token stands for.

use std::os::fd::{AsFd, AsRawFd};

use mio::unix::SourceFd;
use mio::{Interest, Registry, Token};

use crate::supervisor::WorkerId;

const KINDS: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Source {
    Signals,
    ControlListener,
    Publishers,
    ControlClient(usize),
    /// A generation's template: its socket, or its captured standard error.
    Template(u64),
    Worker(WorkerId),
}

impl Source {
    /// Has the loop woken when `descriptor` is readable.
    pub fn watch(self, registry: &Registry, descriptor: impl AsFd) -> std::io::Result<()> {
        let raw = descriptor.as_fd().as_raw_fd();
        registry.register(&mut SourceFd(&raw), self.into(), Interest::READABLE)
    }

    /// Has the loop woken again for what was left unread, which an edge-triggered epoll would not do.
    pub fn watch_again(self, registry: &Registry, descriptor: impl AsFd) {
        let raw = descriptor.as_fd().as_raw_fd();
        let _ = registry.reregister(&mut SourceFd(&raw), self.into(), Interest::READABLE);
    }
}

impl From<Source> for Token {
    fn from(source: Source) -> Self {
        let (kind, number) = match source {
            Source::Signals => (0, 0),
            Source::ControlListener => (0, 1),
            Source::Publishers => (0, 2),
            Source::ControlClient(client) => (1, client),
            Source::Template(generation) => (2, generation as usize),
            Source::Worker(id) => (3, id.0),
        };
        Self(number * KINDS + kind)
    }
}

impl From<Token> for Source {
    fn from(token: Token) -> Self {
        match (token.0 % KINDS, token.0 / KINDS) {
            (0, 0) => Self::Signals,
            (0, 1) => Self::ControlListener,
            (0, _) => Self::Publishers,
            (1, client) => Self::ControlClient(client),
            (2, generation) => Self::Template(generation as u64),
            (_, row) => Self::Worker(WorkerId(row)),
        }
    }
}
