//! Taking one connection from a listener, and what each failure of that means.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};

use socket2::Socket;
use tine_shared::message::ProxyHeader;
use tine_shared::queue::Moving;
use tine_shared::{Moment, note, port};

use super::{Event, Incoming, Intake, Listener, Purpose, STARVATION, Seat};

/// How a connection has come.
pub(super) struct Origin {
    pub peer: Option<SocketAddr>,
    pub listener: Option<Listener>,
    pub is_plain: bool,
    /// Whether that is still to be read.
    pub has_proxy_header: bool,
}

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
        let listener = info.name.as_deref().and_then(Listener::named);
        self.admit(
            socket,
            Origin { peer, listener, is_plain: info.is_plain, has_proxy_header },
            None,
        );
        Ok(())
    }

    /// For a client that is this worker itself.
    pub(super) fn admit_own(&mut self, socket: Socket, listener: Option<Listener>) {
        let origin = Origin {
            peer: Some((Ipv4Addr::LOCALHOST, 0).into()),
            listener,
            is_plain: true,
            has_proxy_header: false,
        };
        self.admit(socket, origin, None);
        if let Some(Event::Connection(own)) = self.events.back_mut() {
            own.purpose = Purpose::SmokeTest;
        }
    }

    pub(super) fn admit(&mut self, socket: Socket, origin: Origin, mut moving: Option<Moving>) {
        let Origin { peer, listener, is_plain, has_proxy_header } = origin;
        let attachments = moving.as_mut().map(Moving::take_attachments).unwrap_or_default();
        let pause = moving.as_mut().and_then(excuse_pause);
        let (record, tls) =
            moving.map_or((None, None), |moving| (Some(Box::new(moving.record)), moving.tls));
        let is_tls = !is_plain && record.is_none() && self.worker.settings().tls_cert.is_some();
        let header = &self.worker.scoreboard().header;
        // What goes to a new release has moved as at a reload.
        let is_spread = record.is_some()
            && header.receiver.get() != 0
            && self.worker.generation() <= header.generation.get();
        // A listener on `[::]` shows an IPv4 client as `::ffff:a.b.c.d`.
        let peer = peer.map(|peer| SocketAddr::new(peer.ip().to_canonical(), peer.port()));
        self.events.push_back(Event::Connection(Incoming {
            socket,
            peer,
            is_tls,
            listener,
            has_proxy_header,
            record,
            tls,
            attachments,
            purpose: if is_spread { Purpose::Spreading } else { Purpose::Usual },
            pause,
            seat: Seat::for_connection(self.meter()),
        }));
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
