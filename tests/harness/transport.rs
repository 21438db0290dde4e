//! A client's socket, with or without TLS.

use std::io::{self, Read, Write};
use std::net::SocketAddr;
use std::ops::Deref;
#[cfg(feature = "full")]
use std::sync::Arc;

use socket2::Socket;

/// Where to connect, and whether with TLS.
#[derive(Clone, Copy, Debug)]
pub struct Target {
    /// The server's address.
    pub address: SocketAddr,
    #[cfg(feature = "full")]
    tls: Option<&'static Arc<rustls::ClientConfig>>,
}

impl From<SocketAddr> for Target {
    fn from(address: SocketAddr) -> Self {
        Self {
            address,
            #[cfg(feature = "full")]
            tls: None,
        }
    }
}

impl Target {
    /// The same address, for a TLS client.
    #[cfg(feature = "full")]
    pub fn with_tls(self, config: rustls::ClientConfig) -> Self {
        Self { tls: Some(Box::leak(Box::new(Arc::new(config)))), ..self }
    }

    /// The handshake takes place at the first read or write.
    pub(crate) fn over(self, socket: Socket) -> Transport {
        Transport {
            socket,
            #[cfg(feature = "full")]
            tls: self.tls.map(|config| {
                let name = self.address.ip().into();
                let mut tls = rustls::ClientConnection::new(Arc::clone(config), name).unwrap();
                tls.set_buffer_limit(None);
                Box::new(tls)
            }),
        }
    }
}

/// Its reads and writes are in plain text. All else is the socket's. With TLS, an end without a
/// close_notify is an error.
#[derive(Debug)]
pub struct Transport {
    /// What is on the wire.
    pub socket: Socket,
    /// The client's side of TLS.
    #[cfg(feature = "full")]
    pub tls: Option<Box<rustls::ClientConnection>>,
}

impl From<Socket> for Transport {
    fn from(socket: Socket) -> Self {
        Target::from(SocketAddr::from(([0; 4], 0))).over(socket)
    }
}

impl Transport {
    /// What a write of `bytes` would put on the wire, for a caller that sends it in parts.
    pub fn seal(&mut self, bytes: &[u8]) -> io::Result<Vec<u8>> {
        #[cfg(feature = "full")]
        if let Some(tls) = &mut self.tls {
            while tls.is_handshaking() {
                tls.complete_io(&mut self.socket)?;
            }
            let mut wire = Vec::new();
            tls.writer().write_all(bytes)?;
            while tls.wants_write() {
                tls.write_tls(&mut wire)?;
            }
            return Ok(wire);
        }
        Ok(bytes.to_vec())
    }
}

impl Deref for Transport {
    type Target = Socket;

    fn deref(&self) -> &Socket {
        &self.socket
    }
}

impl Read for Transport {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        #[cfg(feature = "full")]
        if let Some(tls) = &mut self.tls {
            return rustls::Stream::new(&mut **tls, &mut self.socket).read(buffer);
        }
        self.socket.read(buffer)
    }
}

impl Write for Transport {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        #[cfg(feature = "full")]
        if self.tls.is_some() {
            let wire = self.seal(bytes)?;
            return self.socket.write_all(&wire).map(|()| bytes.len());
        }
        self.socket.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
