//! What the engine does for tine's own HTTP, beyond the public [`Protocol`].

use std::os::fd::BorrowedFd;

use super::{Link, Protocol};

type Callback<P> = fn(&mut P, &mut Link<'_, P>);

pub(crate) struct Hooks<P: Protocol> {
    /// HTTP knows what a client without a certificate may reach, and checks its sessions' states by itself.
    pub is_http: bool,
    /// In place of [`Protocol::ALPN`].
    pub alpn: &'static [&'static str],
    /// [`Link::hang_up`] has changed. Unlike the end of the input, this is told during a pause too.
    pub hung_up: Callback<P>,
    /// A [`Link::waker`] has been woken, or [`Link::streams_end_at`] has changed.
    pub woken: Callback<P>,
    /// Comes before [`Protocol::resumed`], if the connection has been parked: for how long.
    pub excuse_pause: fn(&mut P, std::time::Duration),
    /// Beside a worker without HTTP/2, such a connection stays. No sample has it.
    pub needs_http_2: fn(&P) -> bool,
    /// Comes before each [`Protocol::save`] that is for a move. The move may yet fail.
    pub prepare_to_move: Callback<P>,
    /// Descriptors that move with the state. See [`Link::take_attachments`].
    pub attachments: fn(&P) -> Vec<BorrowedFd<'_>>,
}

impl<P: Protocol> Hooks<P> {
    pub fn none() -> Self {
        Self {
            is_http: false,
            alpn: P::ALPN,
            hung_up: |_, _| (),
            woken: |_, _| (),
            excuse_pause: |_, _| (),
            needs_http_2: |_| false,
            prepare_to_move: |_, _| (),
            attachments: |_| Vec::new(),
        }
    }
}
