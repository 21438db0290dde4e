//! One direction's keys, and the protection of a single record with them.
//!
//! The formats are those of RFC 8446, section 5, and for TLS 1.2 of RFC 5246, section 6.2.3.3, with
//! the nonces of RFC 5288 and RFC 7905.

use std::ops::Range;

use aws_lc_rs::aead::{self, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use aws_lc_rs::hkdf::{self, KeyType, Prk};
use serde::{Deserialize, Serialize};
use tine_shared::Secret;

use super::{APPLICATION_DATA, Alert};

pub(super) const HEADER_SIZE: usize = 5;
/// The most content in one record.
pub(super) const CONTENT_LIMIT: usize = 1 << 14;
const TAG_SIZE: usize = 16;
/// The most that protection adds to our own records.
pub(super) const OVERHEAD: usize = HEADER_SIZE + 8 + TAG_SIZE;

/// This is a stored format.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Version {
    #[serde(rename = "1.2")]
    Tls12,
    #[serde(rename = "1.3")]
    Tls13,
}

/// This is a stored format.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Cipher {
    Aes128Gcm,
    Aes256Gcm,
    Chacha20Poly1305,
}

/// This is a stored format.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Suite {
    pub version: Version,
    pub cipher: Cipher,
}

impl Suite {
    fn algorithms(self) -> (&'static aead::Algorithm, hkdf::Algorithm) {
        match self.cipher {
            Cipher::Aes128Gcm => (&aead::AES_128_GCM, hkdf::HKDF_SHA256),
            Cipher::Aes256Gcm => (&aead::AES_256_GCM, hkdf::HKDF_SHA384),
            Cipher::Chacha20Poly1305 => (&aead::CHACHA20_POLY1305, hkdf::HKDF_SHA256),
        }
    }

    /// How much of the nonce is in each record.
    fn explicit_nonce_size(self) -> usize {
        if self.version == Version::Tls12 && self.cipher != Cipher::Chacha20Poly1305 {
            8
        } else {
            0
        }
    }

    /// How many records one key may protect (RFC 8446, section 5.5).
    pub(super) fn record_limit(self) -> u64 {
        if self.cipher == Cipher::Chacha20Poly1305 { u64::MAX } else { 1 << 24 }
    }

    /// The longest record that a peer may send, without its header.
    pub(super) fn length_limit(self) -> usize {
        CONTENT_LIMIT + if self.version == Version::Tls13 { 256 } else { 2048 }
    }
}

/// This is a stored format.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Keys {
    /// What the key comes from, and the next one will. TLS 1.2 has none.
    pub secret: Secret,
    pub key: Secret,
    pub iv: Secret,
    /// The number of the next record.
    pub sequence: u64,
}

impl Keys {
    /// The keys of a TLS 1.3 traffic secret (RFC 8446, section 7.3).
    pub fn derive(suite: Suite, secret: Secret) -> Result<Self, Alert> {
        let key = expand_label(suite, &secret, "key", suite.algorithms().0.key_len())?;
        let iv = expand_label(suite, &secret, "iv", NONCE_LEN)?;
        Ok(Self { secret, key, iv, sequence: 0 })
    }

    /// Goes on to the next traffic secret (RFC 8446, section 7.2).
    pub(super) fn update(&mut self, suite: Suite) -> Result<(), Alert> {
        let secret = expand_label(suite, &self.secret, "traffic upd", suite.algorithms().1.len())?;
        *self = Self::derive(suite, secret)?;
        Ok(())
    }

    /// Makes the key ready for use. That takes less time than a system call, and over 500 bytes, so
    /// it is done for each read and write, and not kept.
    pub(super) fn expand(&self, suite: Suite) -> Result<Expanded, Alert> {
        let key = UnboundKey::new(suite.algorithms().0, &self.key).or(Err(Alert::InternalError))?;
        let iv = self.iv[..].try_into().or(Err(Alert::InternalError))?;
        Ok(Expanded { suite, key: LessSafeKey::new(key), iv })
    }
}

struct Length(usize);

impl KeyType for Length {
    fn len(&self) -> usize {
        self.0
    }
}

/// HKDF-Expand-Label without a context (RFC 8446, section 7.1).
fn expand_label(suite: Suite, secret: &[u8], label: &str, length: usize) -> Result<Secret, Alert> {
    const PREFIX: &[u8] = b"tls13 ";
    let lengths = [0, length as u8, (PREFIX.len() + label.len()) as u8];
    let mut output = Secret::from(vec![0; length]);
    Prk::new_less_safe(suite.algorithms().1, secret)
        .expand(&[&lengths, PREFIX, label.as_bytes(), &[0]], Length(length))
        .and_then(|material| material.fill(&mut output))
        .or(Err(Alert::InternalError))?;
    Ok(output)
}

/// A key that is ready for use.
pub(super) struct Expanded {
    suite: Suite,
    key: LessSafeKey,
    iv: [u8; NONCE_LEN],
}

impl Expanded {
    /// Gives out a record's number and its nonce. The number never wraps.
    fn next(&self, sequence: &mut u64) -> Result<([u8; 8], [u8; NONCE_LEN]), Alert> {
        let (number, mut nonce) = (sequence.to_be_bytes(), self.iv);
        *sequence = sequence.checked_add(1).ok_or(Alert::InternalError)?;
        nonce[NONCE_LEN - 8..].iter_mut().zip(number).for_each(|(byte, mask)| *byte ^= mask);
        Ok((number, nonce))
    }

    /// Appends one record to `wire`.
    pub fn seal(
        &self,
        sequence: &mut u64,
        kind: u8,
        content: &[u8],
        wire: &mut Vec<u8>,
    ) -> Result<(), Alert> {
        let (number, nonce) = self.next(sequence)?;
        let explicit = &nonce[NONCE_LEN - self.suite.explicit_nonce_size()..];
        let (outer_kind, inner_kind) = match self.suite.version {
            Version::Tls12 => (kind, &[][..]),
            Version::Tls13 => (APPLICATION_DATA, &[kind][..]),
        };
        let length = explicit.len() + content.len() + inner_kind.len() + TAG_SIZE;
        let [high, low] = (length as u16).to_be_bytes();
        let (header, start) = ([outer_kind, 3, 3, high, low], wire.len());
        for part in [&header, explicit, content, inner_kind] {
            wire.extend_from_slice(part);
        }
        let (data, data_size) = self.associated_data(number, header, content.len());
        let sealed = self.key.seal_in_place_separate_tag(
            Nonce::assume_unique_for_key(nonce),
            Aad::from(&data[..data_size]),
            &mut wire[start + HEADER_SIZE + explicit.len()..],
        );
        let Ok(tag) = sealed else {
            wire.truncate(start);
            return Err(Alert::InternalError);
        };
        wire.extend_from_slice(tag.as_ref());
        Ok(())
    }

    /// Decrypts the `record` within `buffer` to that buffer's start. Returns its kind and length.
    pub fn open(
        &self,
        sequence: &mut u64,
        buffer: &mut [u8],
        record: Range<usize>,
    ) -> Result<(u8, usize), Alert> {
        let (number, mut nonce) = self.next(sequence)?;
        let explicit_size = self.suite.explicit_nonce_size();
        let (&header, body) =
            buffer[record.clone()].split_first_chunk().ok_or(Alert::DecodeError)?;
        let length = body.len().checked_sub(explicit_size + TAG_SIZE).ok_or(Alert::BadRecordMac)?;
        nonce[NONCE_LEN - explicit_size..].copy_from_slice(&body[..explicit_size]);

        let (data, data_size) = self.associated_data(number, header, length);
        let opened = self.key.open_within(
            Nonce::assume_unique_for_key(nonce),
            Aad::from(&data[..data_size]),
            &mut buffer[..record.end],
            record.start + HEADER_SIZE + explicit_size..,
        );
        let plain = opened.or(Err(Alert::BadRecordMac))?;
        match self.suite.version {
            Version::Tls12 if length <= CONTENT_LIMIT => Ok((header[0], length)),
            Version::Tls13 if length <= CONTENT_LIMIT + 1 => {
                // Zeros after the kind are padding.
                let end = plain.iter().rposition(|&byte| byte != 0);
                end.map(|end| (plain[end], end)).ok_or(Alert::UnexpectedMessage)
            }
            Version::Tls12 | Version::Tls13 => Err(Alert::RecordOverflow),
        }
    }

    /// What is authenticated beside a record's content, and how long that is.
    fn associated_data(
        &self,
        number: [u8; 8],
        header: [u8; HEADER_SIZE],
        content_size: usize,
    ) -> ([u8; 13], usize) {
        let mut data = [0; 13];
        if self.suite.version == Version::Tls13 {
            data[..HEADER_SIZE].copy_from_slice(&header);
            return (data, HEADER_SIZE);
        }
        data[..8].copy_from_slice(&number);
        data[8..11].copy_from_slice(&header[..3]);
        data[11..].copy_from_slice(&(content_size as u16).to_be_bytes());
        (data, data.len())
    }
}
