//! What stands for TLS in a build without it: a session that cannot exist.

use std::convert::Infallible;
use std::io;
use std::time::Duration;

use socket2::Socket;
use tine_shared::queue::TlsState;

use crate::ClientCertificate;

pub(crate) fn rotate_tickets() -> Option<Duration> {
    None
}

pub(crate) fn verify_client(_: Vec<Vec<u8>>) -> Result<Option<ClientCertificate>, Infallible> {
    Ok(None)
}

#[derive(Debug)]
pub(crate) enum Session {}

impl Session {
    pub fn accept(_: &[&str]) -> Option<Self> {
        None
    }

    pub fn restore(_: TlsState) -> io::Result<Self> {
        Err(io::Error::other("this binary has no TLS"))
    }

    pub fn save(&self) -> io::Result<TlsState> {
        match *self {}
    }

    pub fn agreed(&self) -> (Option<ClientCertificate>, bool) {
        match *self {}
    }

    pub fn shake_hands(
        &self,
        _: &Socket,
        _: impl Fn(&[u8], bool) -> io::Result<usize>,
    ) -> io::Result<()> {
        match *self {}
    }

    pub fn receive(&self, _: &Socket, _: &mut [u8]) -> io::Result<usize> {
        match *self {}
    }

    pub fn send(&mut self, _: impl Sized, _: &[u8], _: bool) -> io::Result<usize> {
        match *self {}
    }

    pub fn has_input(&self) -> bool {
        match *self {}
    }

    pub fn is_cut_short(&self) -> bool {
        match *self {}
    }

    pub fn has_unsent(&self) -> bool {
        match *self {}
    }

    pub fn close(&self) {
        match *self {}
    }
}
