//! One TLS connection on its socket, with the reads and writes of a plain one.

use std::io::{self, ErrorKind, Read};
use std::sync::Arc;

use rustls::ServerConfig;
use tine_shared::Secret;
use tine_shared::queue::TlsState;

use super::clients;
use super::handshake::Handshake;
use super::records::{Alert, Failed, Reading, RecordLayer, record_length};
use crate::ClientCertificate;

/// The most that is encrypted ahead of the socket.
const SEAL_LIMIT: usize = 64 << 10;
/// What one read of a handshake takes. The records that follow it in that read wait in `unopened`.
const HANDSHAKE_READ: usize = 8 << 10;

#[derive(Default)]
enum Progress {
    Handshaking(Box<Handshake>),
    Established(RecordLayer),
    /// The handshake has failed.
    #[default]
    Refused,
}

#[derive(Default)]
pub(crate) struct Session {
    progress: Progress,
    certificate: Option<ClientCertificate>,
    has_chosen_http_2: bool,
    /// Bytes that were read but not yet decrypted.
    unopened: Vec<u8>,
    /// Whether the last read may have left bytes in the socket.
    has_unread: bool,
    /// Records that the socket has yet to take.
    unsent: Vec<u8>,
    /// Output that is encrypted, but not reported as sent. The last of it is only once all of `unsent`
    /// is, so that the engine neither closes nor exits before then.
    sealed: usize,
}

impl From<Failed> for io::Error {
    fn from(_: Failed) -> Self {
        ErrorKind::InvalidData.into()
    }
}

impl Session {
    pub fn accept(alpn: &[&str]) -> Option<Self> {
        Self::with_config(super::config(alpn)?)
    }

    pub(super) fn with_config(config: Arc<ServerConfig>) -> Option<Self> {
        let progress = Progress::Handshaking(Box::new(Handshake::new(config)?));
        Some(Self { progress, ..Self::default() })
    }

    /// The client's certificate, and whether ALPN has chosen HTTP/2.
    pub fn agreed(&self) -> (Option<ClientCertificate>, bool) {
        (self.certificate.clone(), self.has_chosen_http_2)
    }

    /// Succeeds once the handshake is done. Its last records may be unsent then.
    pub fn shake_hands(
        &mut self,
        mut socket: impl Read,
        mut write: impl FnMut(&[u8], bool) -> io::Result<usize>,
    ) -> io::Result<()> {
        let mut buffer = [0; HANDSHAKE_READ];
        loop {
            self.flush(&mut write, false)?;
            let Progress::Handshaking(handshake) = &mut self.progress else { return Ok(()) };
            let length = socket.read(&mut buffer)?;
            let mut input = &buffer[..length];
            if length == 0 || handshake.receive(&mut input, &mut self.unsent).is_err() {
                let cause = handshake.cause.take();
                self.progress = Progress::Refused;
                return Err(cause
                    .map_or(Failed.into(), |cause| io::Error::new(ErrorKind::InvalidData, cause)));
            }
            if handshake.is_done() {
                self.unopened = input.to_vec();
                return self.establish();
            }
        }
    }

    fn establish(&mut self) -> io::Result<()> {
        let Progress::Handshaking(handshake) = std::mem::take(&mut self.progress) else {
            return Err(Failed.into());
        };
        self.has_chosen_http_2 = handshake.has_chosen_http_2();
        let mut agreement = handshake.finish().ok_or(Failed)?;
        // Each resumption gives new tickets, so they would outlive the certificate.
        let verdict = match agreement.is_resumed {
            true => clients::verify(agreement.certificates),
            false => Ok(clients::describe(agreement.certificates)),
        };
        self.certificate = verdict.map_err(|refused| {
            agreement.records.fail(Alert::AccessDenied, &mut self.unsent);
            io::Error::new(ErrorKind::InvalidData, refused)
        })?;
        self.progress = Progress::Established(agreement.records);
        Ok(())
    }

    /// `buffer` must be larger than any record. After a failure it gets what comes, undecrypted.
    pub fn receive(&mut self, mut socket: impl Read, buffer: &mut [u8]) -> io::Result<usize> {
        let records = match &mut self.progress {
            Progress::Established(records) if records.reading() != Reading::Failed => records,
            _ => return self.has_read(socket.read(buffer), buffer.len()),
        };
        // The record layer's limits end a flood of records without data.
        while records.reading() == Reading::Open {
            let mut filled = self.unopened.len();
            buffer.get_mut(..filled).ok_or(Failed)?.copy_from_slice(&self.unopened);
            if !holds_a_record(&self.unopened) {
                match socket.read(&mut buffer[filled..])? {
                    // Many clients end without a close_notify. What that means is for the protocol to say.
                    0 if filled == 0 => return Ok(0),
                    0 => return Err(records.fail(Alert::DecodeError, &mut self.unsent).into()),
                    length => filled += length,
                }
                self.has_unread = filled == buffer.len();
            } else {
                self.has_unread = true;
            }
            let opened = records.open(&mut buffer[..filled], &mut self.unsent)?;
            self.unopened = buffer[opened.rest..filled].to_vec();
            if opened.length > 0 {
                return Ok(opened.length);
            }
        }
        Ok(0)
    }

    /// For a stream that has ended: whether its close_notify is missing.
    pub fn is_cut_short(&self) -> bool {
        matches!(&self.progress, Progress::Established(records) if records.reading() != Reading::Ended)
    }

    fn has_read(&mut self, outcome: io::Result<usize>, room: usize) -> io::Result<usize> {
        self.has_unread = matches!(outcome, Ok(length) if length == room);
        outcome
    }

    /// Whether [`receive`](Self::receive) may have more, without a new event of the socket.
    pub fn has_input(&self) -> bool {
        self.has_unread
            || holds_a_record(&self.unopened)
            || matches!(&self.progress, Progress::Established(records) if records.reading() == Reading::Ended)
    }

    /// Whether there are records for the socket, beside those of a handshake that is under way.
    pub fn has_unsent(&self) -> bool {
        !self.unsent.is_empty() && !matches!(self.progress, Progress::Handshaking(_))
    }

    /// `bytes` must begin with what the last call did not take. `write` is told which are the last.
    pub fn send(
        &mut self,
        mut write: impl FnMut(&[u8], bool) -> io::Result<usize>,
        bytes: &[u8],
        is_last: bool,
    ) -> io::Result<usize> {
        let (mut sent, mut has_advanced) = (0, false);
        loop {
            if self.unsent.is_empty() && self.sealed == 0 && sent < bytes.len() {
                let Progress::Established(records) = &mut self.progress else {
                    return Err(Failed.into());
                };
                self.sealed = SEAL_LIMIT.min(bytes.len() - sent);
                records.seal(&bytes[sent..][..self.sealed], &mut self.unsent)?;
            }
            let is_end = is_last && sent + self.sealed == bytes.len();
            if is_end {
                self.close();
            }
            let waiting = self.unsent.len();
            let outcome = self.flush(&mut write, is_end);
            has_advanced |= self.unsent.len() < waiting;
            // The rest may come in smaller parts than it first did.
            let done = self.sealed.saturating_sub(self.unsent.len()).min(bytes.len() - sent);
            self.sealed -= done;
            sent += done;
            match outcome {
                Ok(()) if sent < bytes.len() => {}
                Ok(()) => {
                    self.unsent = Vec::new();
                    return Ok(sent);
                }
                Err(error)
                    if error.kind() == ErrorKind::WouldBlock && (has_advanced || sent > 0) =>
                {
                    return Ok(sent);
                }
                Err(error) => return Err(error),
            }
        }
    }

    fn flush(
        &mut self,
        mut write: impl FnMut(&[u8], bool) -> io::Result<usize>,
        is_last: bool,
    ) -> io::Result<()> {
        if !self.unsent.is_empty() {
            let written = write(&self.unsent, is_last)?;
            self.unsent.drain(..written);
        }
        // A short write has filled the socket.
        if self.unsent.is_empty() { Ok(()) } else { Err(ErrorKind::WouldBlock.into()) }
    }

    /// Adds a close_notify to what is unsent, once.
    pub fn close(&mut self) {
        if let Progress::Established(records) = &mut self.progress {
            records.close(&mut self.unsent);
        }
    }

    /// For the hand-off queue. If the queue takes the state, this session must be dropped without another
    /// write. If not, the state must.
    pub fn save(&self) -> io::Result<TlsState> {
        let Progress::Established(records) = &self.progress else { return Err(Failed.into()) };
        let mut keys = Secret::default();
        keys.encode(records)?;
        Ok(TlsState {
            keys,
            unopened: self.unopened.clone(),
            unsent: self.unsent.clone(),
            sealed: self.sealed,
        })
    }

    pub fn restore(TlsState { keys, unopened, unsent, sealed }: TlsState) -> io::Result<Self> {
        let progress = Progress::Established(Secret::decode(&keys)?);
        Ok(Self { progress, unopened, unsent, sealed, ..Self::default() })
    }
}

fn holds_a_record(input: &[u8]) -> bool {
    record_length(input).is_some_and(|length| length <= input.len())
}

impl std::fmt::Debug for Session {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.debug_struct("Session").field("certificate", &self.certificate).finish_non_exhaustive()
    }
}
