//! Session tickets that every worker of a generation can open.
//!
//! rustls rotates its ticket keys at random, so forked workers would soon disagree. Here each
//! ticket has a key of its own, derived from the generation's secret and the ticket's random name.

use std::time::SystemTime;

use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, Nonce, UnboundKey};
use ring::hmac;
use ring::rand::{SecureRandom, SystemRandom};
use rustls::server::ProducesTickets;

const LIFETIME_SECONDS: u32 = 6 * 3600;

/// The time of issue, and random bytes. It is the first part of a ticket.
type Name = [u8; 32];

#[derive(Debug)]
pub(super) struct Tickets(hmac::Key);

impl Tickets {
    pub fn new() -> Option<Self> {
        hmac::Key::generate(hmac::HMAC_SHA256, &SystemRandom::new()).ok().map(Self)
    }

    /// A key seals one ticket only, so its nonce can be constant.
    fn key(&self, name: &Name) -> Option<(LessSafeKey, Nonce)> {
        let key = UnboundKey::new(&CHACHA20_POLY1305, hmac::sign(&self.0, name).as_ref()).ok()?;
        Some((LessSafeKey::new(key), Nonce::assume_unique_for_key(Default::default())))
    }
}

fn now() -> Option<u64> {
    Some(SystemTime::UNIX_EPOCH.elapsed().ok()?.as_secs())
}

impl ProducesTickets for Tickets {
    fn enabled(&self) -> bool {
        true
    }

    fn lifetime(&self) -> u32 {
        LIFETIME_SECONDS
    }

    fn encrypt(&self, plain: &[u8]) -> Option<Vec<u8>> {
        let mut name = Name::default();
        SystemRandom::new().fill(&mut name).ok()?;
        name[..8].copy_from_slice(&now()?.to_be_bytes());
        let ((key, nonce), mut sealed) = (self.key(&name)?, plain.to_vec());
        key.seal_in_place_append_tag(nonce, Aad::empty(), &mut sealed).ok()?;
        Some([&name[..], &sealed].concat())
    }

    fn decrypt(&self, ticket: &[u8]) -> Option<Vec<u8>> {
        let (name, sealed) = ticket.split_first_chunk()?;
        let (key, nonce) = self.key(name)?;
        let age = now()?.checked_sub(u64::from_be_bytes(*name.first_chunk()?))?;
        let plain = key.open_in_place(nonce, Aad::empty(), &mut sealed.to_vec()).ok()?.to_vec();
        (age <= LIFETIME_SECONDS.into()).then_some(plain)
    }
}
