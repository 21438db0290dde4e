//! What a protocol can do to its connection.

use std::fmt;
use std::net::SocketAddr;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use bytes::Bytes;
use tine_shared::Moment;
use tine_shared::scoreboard::ConnectionKind;
use tine_shared::settings::Settings;

use super::mailbox::{Completion, ConnectionWaker};
use super::pool::{Lane, Ticket};
use super::state::{ConnectionState, EngineState, HangUp, Life, Mobility, PeerKind};
use super::{Adoptee, Caller, ClientCertificate, Protocol};
use crate::{Listener, Meter, Phase, Result, RouteMeter, Seat, Weight, Worker, catch_handler};

/// Less is cheaper to copy.
const LEAST_LENT: usize = 16 << 10;

/// A protocol's means to act on its connection, during one callback.
pub struct Link<'a, P: Protocol> {
    pub(super) state: &'a mut ConnectionState,
    pub(super) engine: &'a mut EngineState<P>,
}

impl<P: Protocol> Link<'_, P> {
    /// The same link, for a shorter time: to be put into a struct that has one lifetime.
    pub(crate) fn reborrow(&mut self) -> Link<'_, P> {
        Link { state: self.state, engine: self.engine }
    }

    /// What the worker's set-up returned.
    #[inline]
    pub fn context(&self) -> &'static P::Context {
        self.engine.context
    }

    /// The worker that serves this connection now.
    #[inline]
    pub fn worker(&self) -> Worker {
        self.engine.worker
    }

    /// The settings of the worker's generation.
    #[inline]
    pub fn settings(&self) -> &'static Settings {
        self.engine.worker.settings()
    }

    /// The worker's phase.
    #[inline]
    pub fn phase(&self) -> Phase {
        self.engine.phase
    }

    /// Whether the connection should end at its next natural break: the server is stopping, or
    /// the worker retires and the connection cannot move.
    #[inline]
    pub fn is_ending(&self) -> bool {
        self.state.mobility == Mobility::Stays
            || self.engine.phase >= Phase::Drain
            || self.engine.worker.is_server_stopping()
    }

    /// The client's address, unless it came over a unix socket. With `proxy-protocol` it is the header's.
    #[inline]
    pub fn peer(&self) -> Option<SocketAddr> {
        self.state.peer
    }

    /// The certificate that the client has shown, where `tls-client-ca` asks for one.
    #[inline]
    pub fn client_certificate(&self) -> Option<&ClientCertificate> {
        self.state.certificate.as_ref()
    }

    /// The name of the listener that the connection came by, if that has one.
    pub fn listener(&self) -> Option<&'static str> {
        self.state.listener.map(Listener::name)
    }

    /// All that is known of the client.
    #[inline]
    pub(crate) fn caller(&self) -> Caller {
        let ConnectionState { peer, peer_kind, ref certificate, listener, .. } = *self.state;
        Caller {
            peer,
            certificate: certificate.clone(),
            listener,
            is_anonymous: peer_kind == PeerKind::Anonymous,
            lacks_certificate: self.state.lacks_certificate(self.settings()),
            resume: None,
        }
    }

    /// When the connection reaches `max-connection-age`, in whichever worker.
    #[inline]
    pub(crate) fn too_old_at(&self) -> Option<Moment> {
        Some(self.state.opened + self.settings().max_connection_age?)
    }

    pub(crate) fn opened(&self) -> Moment {
        self.state.opened
    }

    pub(crate) fn is_tls(&self) -> bool {
        self.state.is_tls
    }

    pub(crate) fn has_chosen_http_2(&self) -> bool {
        self.state.has_chosen_http_2
    }

    /// Set from the last call on: when the streams that could go on for ever are to be broken off.
    pub(crate) fn streams_end_at(&self) -> Option<Moment> {
        self.engine.streams_end_at
    }

    /// Whether the worker retires with no successor beside it, so that its connections wait for its exit.
    pub(crate) fn is_parking(&self) -> bool {
        self.engine.phase == Phase::Retire && self.engine.worker.is_parking()
    }

    /// Has the protocol told again if the input has ended, for its successor on this connection.
    pub(crate) fn repeat_end_of_input(&mut self) {
        self.state.is_end_told = false;
    }

    /// Within [`Protocol::resumed`]: the descriptors that have moved with it, as far as there was room.
    pub(crate) fn take_attachments(&mut self) -> Vec<OwnedFd> {
        std::mem::take(&mut self.engine.attachments)
    }

    /// Whether the workers that take over have room for one more attachment, which is then counted on.
    pub(crate) fn reserve_descriptor(&mut self) -> bool {
        self.engine
            .spare_descriptors
            .checked_sub(1)
            .inspect(|&left| self.engine.spare_descriptors = left)
            .is_some()
    }

    /// A seat for a socket that is to be [adopted](Self::adopt), unless the worker is full.
    pub(crate) fn take_seat(&self, socket: BorrowedFd<'_>) -> Option<Seat> {
        self.engine
            .capacity?
            .has_room_for_a_session(self.worker().sum(|row| row.connections.get()), socket)
            .then(|| Seat::on(&self.meter().row.connections))
    }

    /// Has the event loop take up a socket, after this callback.
    pub(crate) fn adopt(
        &mut self,
        adoptee: Adoptee,
        open: impl FnOnce(&mut Link<'_, P>) -> P + 'static,
    ) {
        self.engine.adoptees.push((adoptee, Box::new(open)));
    }

    /// Whether the client has hung up, even if some of its input has yet to be delivered.
    pub(crate) fn hang_up(&self) -> Option<HangUp> {
        self.state.hang_up
    }

    /// Marks the output as ending with a stream's close. At a stop, a client that does not read on
    /// then has a second in place of `body-timeout`.
    pub(crate) fn mark_parting(&mut self) {
        self.state.is_parting = true;
    }

    /// The time at which this event was taken up.
    #[inline]
    pub fn now(&self) -> Moment {
        self.engine.now
    }

    /// The meter on which to count requests.
    #[inline]
    pub fn meter(&self) -> Meter {
        self.engine.meter
    }

    /// Reads the clock again, after work that may have taken a while.
    #[inline]
    pub fn refresh_clock(&mut self) -> Moment {
        self.engine.refresh_clock();
        self.engine.now
    }

    /// How the response to a request that has just come counts for the release.
    #[inline]
    pub(crate) fn weigh_request(&mut self) -> Weight {
        match std::mem::replace(&mut self.state.has_had_request, true) {
            true => Weight::Later,
            false if self.state.peer_kind == PeerKind::SmokeTest => Weight::Check,
            false => Weight::First,
        }
    }

    /// Counts a response to a request that began [now](Self::now). It is timed when it is written.
    /// Returns `false`, and does not, if others wait for that which are counted elsewhere.
    #[inline]
    pub(crate) fn count_prompt_response(
        &mut self,
        status: u16,
        weight: Weight,
        route: &'static RouteMeter,
    ) -> bool {
        let (others_route, others_status) =
            *self.engine.untimed_kind.get_or_insert((route, status));
        let is_alike = std::ptr::eq(others_route, route) && others_status == status;
        if is_alike {
            self.engine.untimed += 1;
            self.engine.meter.count_status(status, weight);
        }
        is_alike
    }

    /// Says what is spoken on the connection, for the metrics.
    pub(crate) fn count_as(&mut self, kind: Option<ConnectionKind>) {
        self.state.count_as(kind, self.engine.worker);
    }

    /// For a connection that is one client's from now on, though it has come through a proxy.
    pub(crate) fn set_peer(&mut self, peer: Option<SocketAddr>) {
        self.state.peer = peer;
    }

    /// Queues bytes for the client. See [`output`](Self::output).
    #[inline]
    pub fn send(&mut self, bytes: impl AsRef<[u8]>) {
        self.output().extend_from_slice(bytes.as_ref());
    }

    /// Like [`send`](Self::send), but a large piece is written from where it lies. TLS has to copy it anyway.
    #[inline]
    pub(crate) fn lend(&mut self, bytes: &Bytes) {
        if bytes.len() < LEAST_LENT || self.state.is_tls {
            self.send(bytes);
        } else {
            self.state.output.push(bytes.clone());
        }
    }

    /// The queue of bytes for the client, to append to.
    ///
    /// No input is delivered while more than 64 KiB is unsent. The connection is reset if the
    /// client reads nothing for `body-timeout`, or if a callback adds to `max-unsent` or more.
    #[inline]
    pub fn output(&mut self) -> &mut Vec<u8> {
        &mut self.state.output.own.bytes
    }

    /// How many bytes are queued.
    #[inline]
    pub fn unsent(&self) -> usize {
        self.state.output.len()
    }

    /// Sets the connection's one timer, or with `None` cancels it.
    #[inline]
    pub fn set_timer(&mut self, due: Option<Moment>) {
        self.state.timer = due;
    }

    /// Delivers no input until [`resume`](Self::resume). TCP then slows the client down.
    #[inline]
    pub fn pause(&mut self) {
        self.state.is_paused = true;
    }

    /// Whether [`pause`](Self::pause) is in force.
    pub(crate) fn is_paused(&self) -> bool {
        self.state.is_paused
    }

    /// Delivers input again, beginning with what is unconsumed.
    #[inline]
    pub fn resume(&mut self) {
        self.state.is_paused = false;
        self.state.needs_more = false;
    }

    /// Writes the output and closes the connection, in a way that gets that output to a client
    /// that is still sending.
    pub fn close(&mut self) {
        self.end(Life::Closing { linger: true });
    }

    /// Like [`close`](Self::close), but sooner and cheaper: for a client that is known to send
    /// nothing more.
    pub fn close_without_linger(&mut self) {
        self.end(Life::Closing { linger: false });
    }

    /// Closes the connection after `delay`, or later, once its offloaded work is back.
    pub fn close_after(&mut self, delay: Duration) {
        self.state.close_at = Some(self.engine.now + delay);
    }

    /// Drops the output, and resets the connection.
    pub fn reset(&mut self) {
        self.state.life = Life::Reset;
    }

    fn end(&mut self, life: Life) {
        if self.state.life == Life::Open {
            self.state.life = life;
        }
    }

    /// How long a stream should wait before it closes at a stop. Successive calls spread evenly
    /// over `close-spread`, or over nine tenths of `drain-timeout` if that is less.
    pub fn next_close_delay(&mut self) -> Duration {
        // Multiples of the golden ratio fill an interval evenly, however many there turn out to be.
        const GOLDEN_RATIO: f64 = 1.618_033_988_749_895;
        if self.is_parking() {
            return Duration::ZERO;
        }
        self.engine.streams_closed = self.engine.streams_closed.wrapping_add(1);
        let own_loop = self.worker().index() * self.worker().loops().len() + self.worker().0.number;
        let number = f64::from(self.engine.streams_closed) + 1000.0 * own_loop as f64;
        self.close_spread().mul_f64((number * GOLDEN_RATIO).fract())
    }

    /// `close-spread`, as far as it leaves the last stream time to close.
    pub(crate) fn close_spread(&self) -> Duration {
        self.settings().close_spread.min(self.settings().drain_timeout / 10 * 9)
    }

    /// Runs `work` on the pool, where it may block, and then `done` on the event loop. `done`
    /// gets an error if `work` panicked, and is not called if the connection has closed.
    ///
    /// A drain waits for the work, and the connection moves only once it is back. No input is
    /// delivered while 16 pieces of a connection's work are out.
    pub fn offload<T: Send + 'static>(
        &mut self,
        work: impl FnOnce() -> T + Send + 'static,
        done: impl FnOnce(&mut P, Result<T>, &mut Link<'_, P>) + Send + 'static,
    ) {
        self.offload_to(Lane::InOrder, work, done);
    }

    /// Like [`offload`](Self::offload), for work that can be withdrawn. Its lane says whether it keeps its order.
    pub(crate) fn offload_to<T: Send + 'static>(
        &mut self,
        lane: Lane,
        work: impl FnOnce() -> T + Send + 'static,
        done: impl FnOnce(&mut P, Result<T>, &mut Link<'_, P>) + Send + 'static,
    ) -> Ticket {
        let completion = self.defer(done);
        let job = Box::new(move || completion.complete(catch_handler(work)));
        self.engine.pool.add(lane, job, self.engine.now)
    }

    /// Whether work has not begun, and no thread is free for it.
    pub(crate) fn is_waiting(&self, ticket: Ticket) -> bool {
        self.engine.pool.is_waiting(ticket)
    }

    /// Drops work, unless it has begun, and returns whether it did. Its `done` then gets an error.
    pub(crate) fn withdraw(&mut self, ticket: Ticket) -> bool {
        self.engine.pool.withdraw(ticket)
    }

    /// Like [`offload`](Self::offload), for work that is done elsewhere: `done` runs once the
    /// completion is given the result.
    pub fn defer<T: Send + 'static>(
        &mut self,
        done: impl FnOnce(&mut P, Result<T>, &mut Link<'_, P>) + Send + 'static,
    ) -> Completion<T> {
        self.state.jobs += 1;
        if self.engine.phase == Phase::Retire && self.state.mobility == Mobility::Free {
            self.state.mobility = Mobility::Restless;
        }
        self.engine.open_jobs += 1;
        Completion::new(self.state.id, Arc::clone(&self.engine.mailbox), done)
    }

    /// A waker for futures that the protocol polls.
    pub(crate) fn waker(&self) -> Waker {
        let mailbox = Arc::clone(&self.engine.mailbox);
        Arc::new(ConnectionWaker { to: self.state.id, mailbox, is_posted: false.into() }).into()
    }

    /// Has every [`Remote`](super::Remote) fail from now on. What they have sent comes before any later completion.
    pub(crate) fn close_remotes(&mut self) {
        let _gate = self.engine.mailbox.close_gate();
        self.state.close_remotes();
    }
}

impl<P: Protocol> fmt::Debug for Link<'_, P> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Link")
            .field("peer", &self.state.peer)
            .field("unsent", &self.unsent())
            .finish_non_exhaustive()
    }
}
