//! A socket on the runtime, with or without TLS.

use std::io;
use std::net::SocketAddr;
use std::os::fd::AsFd;

use socket2::Socket;
use tine_worker::{Adoptee, Seat};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;

pub(crate) trait Duplex: AsyncRead + AsyncWrite + Unpin {}
impl<T: AsyncRead + AsyncWrite + Unpin> Duplex for T {}

/// A unix socket is a `TcpStream` here too: it is only read, written and shut down.
pub(crate) enum Stream {
    Plain(TcpStream),
    #[cfg(feature = "tls")]
    Tls(Box<tokio_rustls::server::TlsStream<TcpStream>>),
}

impl Stream {
    /// Includes the TLS handshake.
    pub async fn accept(socket: Socket, is_tls: bool) -> io::Result<Self> {
        let stream = TcpStream::from_std(socket.into())?;
        #[cfg(feature = "tls")]
        if is_tls && let Some(config) = tine_worker::tls::config(&["h2", "http/1.1", "http/1.0"]) {
            return Ok(Self::Tls(Box::new(
                Box::pin(tokio_rustls::TlsAcceptor::from(config).accept(stream)).await?,
            )));
        }
        if is_tls { Err(io::ErrorKind::Unsupported.into()) } else { Ok(Self::Plain(stream)) }
    }

    pub fn get(&mut self) -> &mut (dyn Duplex + Send) {
        match self {
            Self::Plain(stream) => stream,
            #[cfg(feature = "tls")]
            Self::Tls(stream) => stream,
        }
    }

    /// Output that has not left this host, because the client reads slowly.
    pub fn backlog(&self) -> u32 {
        tine_shared::sys::unsent_bytes(match self {
            Self::Plain(stream) => stream.as_fd(),
            #[cfg(feature = "tls")]
            Self::Tls(stream) => stream.get_ref().0.as_fd(),
        })
    }

    /// Takes a plain socket off the runtime.
    pub fn into_socket(self) -> io::Result<Socket> {
        match self {
            Self::Plain(stream) => Ok(stream.into_std()?.into()),
            #[cfg(feature = "tls")]
            Self::Tls(_) => Err(io::ErrorKind::Unsupported.into()),
        }
    }

    pub fn into_adoptee(
        self,
        peer: Option<SocketAddr>,
        input: Vec<u8>,
        seat: Seat,
    ) -> io::Result<Adoptee> {
        let adoptee = |stream: TcpStream| {
            Ok(Adoptee::new(stream.into_std()?.into(), peer, input, Some(seat)))
        };
        match self {
            Self::Plain(stream) => adoptee(stream),
            #[cfg(feature = "tls")]
            Self::Tls(stream) => {
                let (stream, session) = stream.into_inner();
                adoptee(stream).map(|adoptee| adoptee.with_tls(session))
            }
        }
    }
}
