//! Taking one connection from a listener, and what each failure of that means.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};

use socket2::Socket;
use tine_shared::message::ProxyHeader;
use tine_shared::queue::Moving;
use tine_shared::record::Record;
use tine_shared::{Moment, note, port};

use super::{Event, Incoming, Intake, Listener, Purpose, STARVATION};
use crate::Seat;

fn excuse_pause(Moving { parked_at, record, .. }: &mut Moving) -> Option<std::time::Duration> {
    let pause = Moment::now() - (*parked_at)?;
    for deadline in record.timer.iter_mut().chain(&mut record.stall) {
        *deadline = *deadline + pause;
    }
    Some(pause)
}

impl Intake {
    pub(super) fn accept_from(&mut self, source: u8) -> io::Result<()> {
        let Some((info, listener)) =
            self.supply.listeners.iter().find(|(info, _)| info.id == source)
        else {
            return Err(nix::errno::Errno::EAGAIN.into());
        };
        let (socket, peer) =
            listener.accept4(nix::libc::SOCK_CLOEXEC | nix::libc::SOCK_NONBLOCK)?;
        let peer = peer.as_socket();
        // The master's own listeners pass this option on.
        if info.inherited && peer.is_some() {
            let _ = socket.set_tcp_nodelay(true);
        }
        self.worker.0.row.accepted.add(1);
        let has_proxy_header = match info.proxy_header {
            ProxyHeader::AsSet => self.worker.settings().expects_proxy_header(info.name.as_deref()),
            ProxyHeader::Expected => true,
            ProxyHeader::Absent => false,
        };
        let client = self.client(socket, peer, info.name.as_deref(), info.is_plain);
        self.events.push_back(Event::Connection(Incoming { has_proxy_header, ..client }));
        Ok(())
    }

    /// For a client that is this worker itself.
    pub(super) fn admit_own(&mut self, socket: Socket, listener: Option<&str>) {
        let own = self.client(socket, Some((Ipv4Addr::LOCALHOST, 0).into()), listener, true);
        self.events.push_back(Event::Connection(Incoming { purpose: Purpose::SmokeTest, ..own }));
    }

    /// For a connection from the hand-off queue: in mid-life, or straight from a listener's backlog.
    pub(super) fn admit_moved(&mut self, socket: Socket, mut moving: Moving) {
        let Record { peer, ref listener, is_plain, has_proxy_header, .. } = moving.record;
        let client = self.client(socket, peer, listener.as_deref(), is_plain);
        if moving.record.protocol.is_empty() {
            return self
                .events
                .push_back(Event::Connection(Incoming { has_proxy_header, ..client }));
        }
        let header = &self.worker.scoreboard().header;
        // What goes to a new release has moved as at a reload.
        let is_spread =
            header.receiver.get() != 0 && self.worker.generation() <= header.generation.get();
        self.events.push_back(Event::Connection(Incoming {
            is_tls: false,
            attachments: moving.take_attachments(),
            pause: excuse_pause(&mut moving),
            record: Some(Box::new(moving.record)),
            tls: moving.tls,
            purpose: if is_spread { Purpose::Spreading } else { Purpose::Usual },
            ..client
        }));
    }

    fn client(
        &self,
        socket: Socket,
        peer: Option<SocketAddr>,
        listener: Option<&str>,
        is_plain: bool,
    ) -> Incoming {
        // A listener on `[::]` shows an IPv4 client as `::ffff:a.b.c.d`.
        let peer = peer.map(|peer| SocketAddr::new(peer.ip().to_canonical(), peer.port()));
        Incoming {
            is_tls: !is_plain && self.worker.settings().tls_cert.is_some(),
            listener: listener.and_then(Listener::named),
            ..Incoming::plain(socket, peer, Seat::on(&self.worker.0.row.connections))
        }
    }

    /// Whether a client that came by the same address now would have to show a certificate.
    pub(crate) fn demands_certificate(&self, connection: &Socket) -> bool {
        let is_same = |listener: &Socket| {
            let (open, reached) = (listener.local_addr().ok()?, connection.local_addr().ok()?);
            Some(match open.as_socket() {
                Some(open) if open.ip().is_unspecified() => {
                    reached.as_socket()?.port() == open.port()
                }
                _ => open == reached,
            })
        };
        self.worker.settings().tls_client_ca.is_some()
            && (self.supply.listeners.iter())
                .any(|(info, listener)| !info.is_plain && is_same(listener) == Some(true))
    }

    pub(super) fn on_failure(&mut self, source: u8, error: &io::Error, now: Moment) {
        use nix::errno::Errno::{self, *};
        match error.raw_os_error().map_or(UnknownErrno, Errno::from_raw) {
            // `EINVAL`: the master has shut the listener down, and its command is on the way.
            EAGAIN | EINVAL => self.sources.clear(source),
            _ if port::is_one_clients(error) => {}
            _ => {
                self.starved_until = now + STARVATION;
                self.report_starvation(error, now);
            }
        }
    }

    pub(super) fn report_starvation(&mut self, error: &io::Error, now: Moment) {
        if crate::lock(&self.common.starvation_warnings).allows(now) {
            note!(
                Warn,
                "cannot take connections for now, so they wait: {error} (raise the descriptor limit, or lower --max-connections)"
            );
        }
    }
}
