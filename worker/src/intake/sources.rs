//! One epoll instance for all that an intake waits for, and a memory of what is ready.

use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use nix::poll::{PollFlags, PollTimeout};
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags};
use nix::sys::timerfd::{ClockId, Expiration, TimerFd, TimerFlags, TimerSetTimeFlags};

use tine_shared::message::heartbeat_interval;

use super::epoll_proxy::EpollProxy;
use crate::Worker;

/// Tokens below these are sources: listeners' ids, and the queue's.
const BELL: u64 = 64;
const BROADCAST: u64 = 65;
const ALARM: u64 = 66;

#[derive(Debug)]
pub(super) struct Sources {
    epoll: Epoll,
    epoll_proxy: Option<EpollProxy>,
    /// Rings at the heartbeat's interval, or sooner on request.
    alarm: TimerFd,
    heartbeat: Duration,
    /// The delay of an early ring that is still to come.
    early_ring: Option<Duration>,
    /// A bit per source that may hold a connection. epoll reports only the edge.
    ready: u64,
    /// Where the search for a ready source starts, so that none is starved.
    first: u8,
    pub has_broadcast: bool,
}

impl Sources {
    pub fn new(worker: Worker, broadcast_bell: impl AsFd) -> std::io::Result<Self> {
        let heartbeat = heartbeat_interval(worker.settings().worker_timeout);
        let epoll = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
        let alarm = TimerFd::new(
            ClockId::CLOCK_MONOTONIC,
            TimerFlags::TFD_CLOEXEC | TimerFlags::TFD_NONBLOCK,
        )?;
        alarm.set(Expiration::Interval(heartbeat.into()), TimerSetTimeFlags::empty())?;
        epoll.add(&worker.0.orders.bell, edge(BELL))?;
        epoll.add(broadcast_bell, edge(BROADCAST))?;
        epoll.add(&alarm, edge(ALARM))?;
        let proxy = EpollProxy::is_needed(worker).then(|| EpollProxy::start(epoll.0.as_fd()));
        Ok(Self {
            epoll,
            epoll_proxy: proxy.transpose()?,
            alarm,
            heartbeat,
            early_ring: None,
            ready: 0,
            first: 0,
            has_broadcast: false,
        })
    }

    pub fn add(&mut self, source: u8, socket: impl AsFd) -> nix::Result<()> {
        self.epoll.add(socket, edge(source.into()))
    }

    /// Must come before the socket is closed: other processes keep it, and so its events, alive.
    pub fn remove(&mut self, source: u8, socket: impl AsFd) {
        let _ = self.epoll.delete(socket);
        self.clear(source);
    }

    /// Takes note of what has become ready, and says whether the alarm rang.
    pub fn poll(&mut self) -> bool {
        let mut events = [EpollEvent::empty(); ALARM as usize + 1];
        let count = self.epoll.wait(&mut events, PollTimeout::ZERO).unwrap_or(0);
        self.epoll_proxy.iter().for_each(EpollProxy::rearm);
        let mut has_rung = false;
        for event in &events[..count] {
            match event.data() {
                BELL => {}
                BROADCAST => self.has_broadcast = true,
                ALARM => has_rung = self.alarm.wait().is_ok(),
                source => self.ready |= 1 << source,
            }
        }
        self.early_ring.take_if(|_| has_rung);
        if let Some(first) = self.ready().find(|&source| source != self.first) {
            self.first = first;
        }
        has_rung
    }

    /// The sources that may hold a connection.
    pub fn ready(&self) -> impl Iterator<Item = u8> + use<> {
        let (mut rest, first) = (self.ready.rotate_right(self.first.into()), self.first);
        std::iter::from_fn(move || {
            let lowest = (rest != 0).then(|| rest.trailing_zeros() as u8)?;
            rest &= rest - 1;
            Some((lowest + first) % 64)
        })
    }

    pub fn is_ready(&self, source: u8) -> bool {
        self.ready >> source & 1 == 1
    }

    pub fn clear(&mut self, source: u8) {
        self.ready &= !(1 << source);
    }

    /// Clears a source unless it really holds something.
    pub fn confirm(&mut self, source: u8, socket: impl AsFd) {
        if self.is_ready(source) && !tine_shared::sys::wait_for(socket, PollFlags::POLLIN, Some(0))
        {
            self.clear(source);
        }
    }

    pub fn wake_after(&mut self, delay: Duration) {
        if self.early_ring.is_none_or(|set| delay < set) {
            self.early_ring = Some(delay);
            let _ = self.alarm.set(
                Expiration::IntervalDelayed(delay.into(), self.heartbeat.into()),
                TimerSetTimeFlags::empty(),
            );
        }
    }
}

fn edge(token: u64) -> EpollEvent {
    EpollEvent::new(EpollFlags::EPOLLIN | EpollFlags::EPOLLET, token)
}

impl AsFd for Sources {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.epoll_proxy.as_ref().map_or(self.epoll.0.as_fd(), EpollProxy::as_fd)
    }
}
