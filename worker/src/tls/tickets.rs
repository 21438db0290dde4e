//! Session tickets that every worker of a generation can open.
//!
//! rustls rotates its ticket keys in each process, so forked workers would soon disagree. Here the
//! secrets of this period and the last are in memory that the generation shares, and nowhere else.
//! Each ticket has a key of its own, derived from its period's secret and the ticket's random name.
//!
//! A new generation has new secrets, so no ticket outlives a change of `tls-client-ca`.

use std::io;
use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, SystemTime};

use aws_lc_rs::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, Nonce, UnboundKey};
use aws_lc_rs::hmac;
use aws_lc_rs::rand::{self, SystemRandom};
use rustls::server::ProducesTickets;
use tine_shared::{Secret, sys};

/// How long a ticket lasts, and how long one secret is used for new ones.
const PERIOD_SECONDS: u64 = 6 * 3600;
const WORDS_PER_SECRET: usize = 8;

/// The time of issue, and random bytes. It is the first part of a ticket.
type Name = [u8; 32];

static OF_GENERATION: OnceLock<Tickets> = OnceLock::new();

/// Each word has the number of its period in the high half, and random bits in the low. Whoever
/// first finds another period there replaces it, so all agree without a lock that a killed worker
/// could leave behind.
#[derive(Clone, Copy)]
pub(super) struct Tickets(&'static [AtomicU64; 2 * WORDS_PER_SECRET]);

impl Tickets {
    pub fn of_generation() -> io::Result<Self> {
        let file = sys::shared_file::<[AtomicU64; 2 * WORDS_PER_SECRET]>("tine-tickets")?;
        let tickets = Self(sys::map_shared(&file)?);
        Ok(*OF_GENERATION.get_or_init(|| tickets))
    }

    /// It takes the place of the secret of two periods before.
    fn secret(self, period: u64) -> Option<Secret> {
        // Never 0, which is what the memory starts with.
        let mark = (period + 1) << 32;
        let mut secret = Secret::from(vec![0; 4 * WORDS_PER_SECRET]);
        let words = &self.0[period as usize % 2 * WORDS_PER_SECRET..];
        for (bytes, word) in secret.chunks_mut(4).zip(words) {
            let mut value = word.load(Relaxed);
            while value >> 32 != mark >> 32 {
                let random =
                    u32::from_be_bytes(rand::generate(&SystemRandom::new()).ok()?.expose());
                let fresh = mark | u64::from(random);
                value =
                    word.compare_exchange(value, fresh, Relaxed, Relaxed).err().unwrap_or(fresh);
            }
            bytes.copy_from_slice(&(value as u32).to_be_bytes());
        }
        Some(secret)
    }

    fn rotate(self, now: u64) {
        let period = now / PERIOD_SECONDS;
        self.secret(period);
        self.secret(period.saturating_sub(1));
    }

    /// A key seals one ticket only, so its nonce can be constant.
    fn key(self, name: &Name, issued: u64) -> Option<(LessSafeKey, Nonce)> {
        let secret = hmac::Key::new(hmac::HMAC_SHA256, &self.secret(issued / PERIOD_SECONDS)?);
        let key = UnboundKey::new(&CHACHA20_POLY1305, hmac::sign(&secret, name).as_ref()).ok()?;
        Some((LessSafeKey::new(key), Nonce::assume_unique_for_key([0; 12])))
    }

    fn seal(self, plain: &[u8], now: u64) -> Option<Vec<u8>> {
        let mut name: Name = rand::generate(&SystemRandom::new()).ok()?.expose();
        name[..8].copy_from_slice(&now.to_be_bytes());
        let (key, nonce) = self.key(&name, now)?;
        let mut ticket = [&name[..], plain].concat();
        let tag =
            key.seal_in_place_separate_tag(nonce, Aad::empty(), &mut ticket[name.len()..]).ok()?;
        ticket.extend_from_slice(tag.as_ref());
        Some(ticket)
    }

    fn open(self, ticket: &[u8], now: u64) -> Option<Vec<u8>> {
        let (name, sealed) = ticket.split_first_chunk()?;
        let issued = u64::from_be_bytes(*<[u8]>::first_chunk(&name[..])?);
        // First, or a client could name a period, and so have a secret replaced.
        now.checked_sub(issued).filter(|&age| age <= PERIOD_SECONDS)?;
        let ((key, nonce), mut plain) = (self.key(name, issued)?, sealed.to_vec());
        let length = key.open_in_place(nonce, Aad::empty(), &mut plain).ok()?.len();
        plain.truncate(length);
        Some(plain)
    }
}

/// Forgets the secrets whose tickets have all expired, even if no client comes. Returns how soon to
/// call it again, or `None` without TLS.
pub(crate) fn rotate() -> Option<Duration> {
    let (tickets, now) = (OF_GENERATION.get()?, now());
    tickets.rotate(now);
    Some(Duration::from_secs(PERIOD_SECONDS - now % PERIOD_SECONDS))
}

fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}

impl ProducesTickets for Tickets {
    fn enabled(&self) -> bool {
        true
    }

    fn lifetime(&self) -> u32 {
        PERIOD_SECONDS as u32
    }

    fn encrypt(&self, plain: &[u8]) -> Option<Vec<u8>> {
        self.seal(plain, now())
    }

    fn decrypt(&self, ticket: &[u8]) -> Option<Vec<u8>> {
        self.open(ticket, now())
    }
}

impl std::fmt::Debug for Tickets {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str("Tickets")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ticket_outlasts_one_rotation_and_its_secret_is_gone_after_the_next() {
        let tickets = Tickets(Box::leak(Box::default()));
        let issued = 1000 * PERIOD_SECONDS - 1;
        let ticket = tickets.seal(b"session", issued).unwrap();
        for now in [issued, issued + 1, issued + PERIOD_SECONDS] {
            tickets.rotate(now);
            assert_eq!(tickets.open(&ticket, now).unwrap(), b"session");
        }
        assert_eq!(tickets.open(&ticket, issued + PERIOD_SECONDS + 1), None);

        tickets.rotate(issued + PERIOD_SECONDS + 1);
        assert_eq!(tickets.open(&ticket, issued), None, "not even with the clock put back");
    }

    #[test]
    fn a_forged_time_replaces_no_secret() {
        let (tickets, now) = (Tickets(Box::leak(Box::default())), 1000 * PERIOD_SECONDS);
        let ticket = tickets.seal(b"session", now).unwrap();
        for time in [0, now - 2 * PERIOD_SECONDS, now + 2 * PERIOD_SECONDS, u64::MAX] {
            assert_eq!(tickets.open(&[&time.to_be_bytes(), &ticket[8..]].concat(), now), None);
        }
        assert!(tickets.open(&ticket, now).is_some());
    }
}
