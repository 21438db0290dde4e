//! What stands for TLS in a build without it: a session that cannot exist.

use std::convert::Infallible;
use std::io;
use std::time::Duration;

use socket2::Socket;
use tine_shared::parcel::{Enclosure, Parcel};
use tine_shared::record::Record;

use super::ClientCertificate;

pub(in crate::engine) fn rotate_tickets() -> Option<Duration> {
    None
}

pub(super) fn verify_client(_: Vec<Vec<u8>>) -> Result<Option<ClientCertificate>, Infallible> {
    Ok(None)
}

#[derive(Debug)]
pub(super) enum Session {}

impl Session {
    pub fn accept(_: &[&str]) -> Option<Self> {
        None
    }

    pub fn unpack(_: &mut Enclosure, _: &mut Vec<u8>) -> io::Result<Self> {
        Err(io::Error::other("this binary has no TLS"))
    }

    pub fn pack(&self, _: Record) -> io::Result<Parcel> {
        match *self {}
    }

    pub fn certificate(&self) -> Option<ClientCertificate> {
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

    pub fn send(&self, _: impl Sized, _: &[u8], _: bool) -> io::Result<usize> {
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
