//! A session against rustls's client, with a move through a real queue after every step.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read, Write};
use std::sync::Arc;

use rustls::crypto::CryptoProvider;
use rustls::{
    AlertDescription, ClientConfig, ClientConnection, RootCertStore, ServerConfig,
    SupportedCipherSuite,
};
use tine_shared::packet;
use tine_shared::queue::{self, Moving};
use tine_shared::record::Record;

use super::{Session, handshake, provider};

/// Bytes on their way to the server.
#[derive(Default)]
struct Inbound {
    bytes: VecDeque<u8>,
    has_ended: bool,
}

impl Read for Inbound {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.bytes.is_empty() && !self.has_ended {
            return Err(ErrorKind::WouldBlock.into());
        }
        self.bytes.make_contiguous();
        self.bytes.read(buffer)
    }
}

/// A server that echoes.
struct Rig {
    client: ClientConnection,
    session: Session,
    inbound: Inbound,
    is_established: bool,
    /// The engine's output, and how much its socket takes in one step.
    output: Vec<u8>,
    window: usize,
    /// What the client has read, and how that ended.
    echoed: Vec<u8>,
    end: Option<Result<(), rustls::Error>>,
}

fn each_suite() -> impl Iterator<Item = SupportedCipherSuite> {
    let suites = provider().cipher_suites.into_iter();
    suites.filter(|suite| !format!("{suite:?}").contains("RSA"))
}

impl Rig {
    fn new(suite: SupportedCipherSuite) -> Self {
        let made = rcgen::generate_simple_self_signed(["test".to_owned()]).unwrap();
        let key = made.signing_key.serialize_der().try_into().unwrap();
        let mut server = ServerConfig::builder_with_provider(provider().into())
            .with_safe_default_protocol_versions()
            .and_then(|config| {
                config.with_no_client_auth().with_single_cert(vec![made.cert.der().clone()], key)
            })
            .unwrap();
        handshake::allow_extraction(&mut server);

        let mut roots = RootCertStore::empty();
        roots.add(made.cert.der().clone()).unwrap();
        let only = CryptoProvider { cipher_suites: vec![suite], ..provider() };
        let client = ClientConfig::builder_with_provider(only.into())
            .with_protocol_versions(&[suite.version()])
            .unwrap()
            .with_root_certificates(roots)
            .with_no_client_auth();
        let mut client =
            ClientConnection::new(Arc::new(client), "test".try_into().unwrap()).unwrap();
        client.set_buffer_limit(None);
        Self {
            client,
            session: Session::with_config(Arc::new(server)).unwrap(),
            inbound: Inbound::default(),
            is_established: false,
            output: Vec::new(),
            window: usize::MAX,
            echoed: Vec::new(),
            end: None,
        }
    }

    fn established(suite: SupportedCipherSuite) -> Self {
        let mut rig = Self::new(suite);
        rig.run(usize::MAX);
        assert!(rig.is_established);
        rig
    }

    /// What the client has to send, with `data` at its end.
    fn records(&mut self, data: &[u8]) -> Vec<u8> {
        self.client.writer().write_all(data).unwrap();
        let mut wire = Vec::new();
        while self.client.wants_write() {
            self.client.write_tls(&mut wire).unwrap();
        }
        wire
    }

    /// Passes the client's bytes in parts of `size`, until both sides are silent.
    fn run(&mut self, size: usize) {
        loop {
            let wire = self.records(&[]);
            wire.chunks(size).for_each(|part| self.step(part));
            if wire.is_empty() && self.output.is_empty() && !self.session.has_unsent() {
                return;
            }
            self.step(&[]);
        }
    }

    fn step(&mut self, input: &[u8]) {
        self.inbound.bytes.extend(input);
        let (mut wire, mut window) = (Vec::new(), self.window);
        let mut write = |bytes: &[u8], _| {
            let length = bytes.len().min(window);
            window -= length;
            wire.extend_from_slice(&bytes[..length]);
            if length == 0 { Err(ErrorKind::WouldBlock.into()) } else { Ok(length) }
        };
        self.is_established =
            self.session.shake_hands(&mut self.inbound, &mut write).is_ok() || self.is_established;
        if self.is_established {
            let (mut buffer, mut has_ended) = (vec![0; 20_000], false);
            loop {
                match self.session.receive(&mut self.inbound, &mut buffer) {
                    Ok(length @ 1..) => self.output.extend_from_slice(&buffer[..length]),
                    Ok(0) => break has_ended = true,
                    Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                    Err(_) => break self.output.clear(),
                }
            }
            let sent = self.session.send(&mut write, &self.output, has_ended).unwrap_or(0);
            self.output.drain(..sent);
            let Moving { record, tls, .. } = self.through_the_queue(&[]);
            self.session = Session::restore(*tls.unwrap()).unwrap();
            self.output = record.output;
        }
        self.deliver(&wire);
    }

    fn through_the_queue(&self, farewell: &[u8]) -> Moving {
        let ((sender, receiver), mut record) = (packet::pair().unwrap(), Record::default());
        record.output = self.output.clone();
        record.farewell = farewell.to_vec();
        queue::send(
            &sender,
            &[Moving::new(record, Some(self.session.save().unwrap().into()), &[]).unwrap()],
            &[std::os::fd::AsFd::as_fd(&sender)],
        )
        .unwrap();
        queue::decode(packet::receive(&receiver, u64::MAX).unwrap().unwrap()).unwrap().0.remove(0).0
    }

    fn deliver(&mut self, mut wire: &[u8]) {
        while !wire.is_empty() && self.end.is_none() {
            self.client.read_tls(&mut wire).unwrap();
            let outcome = self.client.process_new_packets();
            let _ = self.client.reader().read_to_end(&mut self.echoed);
            self.end = outcome.map(|state| state.peer_has_closed().then_some(())).transpose();
        }
    }
}

fn noise(length: usize) -> Vec<u8> {
    (0..length).map(|index| (index % 251) as u8).collect()
}

#[test]
fn every_suite_echoes_with_a_move_at_every_byte_of_input_and_of_output() {
    for suite in each_suite() {
        // The first data goes out with the end of the handshake.
        let (mut rig, mut sent) = (Rig::new(suite), noise(30));
        rig.client.writer().write_all(&sent).unwrap();
        for (round, (length, size, window)) in [
            (0, 1, 999),
            (200, 1, 999),
            (200, 999, 1),
            (100_000, 7001, 3001),
            (16_385, 16_390, 99_999),
        ]
        .into_iter()
        .enumerate()
        {
            if round > 0 && suite.tls13().is_some() {
                rig.client.refresh_traffic_keys().unwrap();
            }
            rig.client.writer().write_all(&noise(length)).unwrap();
            sent.extend(noise(length));
            rig.window = window;
            rig.run(size);
            assert!(rig.echoed == sent && rig.end.is_none(), "{suite:?} {round}: {:?}", rig.end);
        }
        rig.client.send_close_notify();
        rig.run(1);
        assert_eq!(rig.end, Some(Ok(())));
    }
}

#[test]
fn records_that_come_with_the_end_of_the_handshake_are_not_lost() {
    for suite in each_suite() {
        let mut rig = Rig::new(suite);
        (0..400).for_each(|_| rig.client.writer().write_all(&[7; 100]).unwrap());
        rig.run(usize::MAX);
        assert_eq!(rig.echoed.len(), 40_000);
    }
}

#[test]
fn a_cover_alone_gives_the_unsent_output_the_farewell_and_a_clean_end() {
    for (suite, window) in
        each_suite().flat_map(|suite| [1, 20_000, 70_000].map(|window| (suite, window)))
    {
        let mut rig = Rig::established(suite);
        rig.window = window;
        rig.output = noise(200_000);
        rig.step(&[]);
        let (moving, mut wire) = (rig.through_the_queue(b"farewell"), Vec::<u8>::new());
        let write = |bytes: &[u8], _| std::io::Write::write(&mut wire, bytes);
        let words = [moving.record.output, moving.record.farewell].concat();
        assert_eq!(
            Session::restore(*moving.tls.unwrap()).unwrap().send(write, &words, true).unwrap(),
            words.len()
        );
        rig.deliver(&wire);
        assert!(rig.echoed == [&noise(200_000)[..], b"farewell"].concat());
        assert_eq!(rig.end, Some(Ok(())));
    }
}

#[test]
fn a_state_that_the_queue_refused_leaves_the_session_as_it_was() {
    for suite in each_suite() {
        let mut rig = Rig::established(suite);
        rig.output = noise(50);
        drop(rig.through_the_queue(b"farewell"));
        rig.run(1);
        assert_eq!((rig.echoed, rig.end), (noise(50), None));
    }
}

/// The alert that the client gets when its two records are changed.
fn alert_after(
    suite: SupportedCipherSuite,
    change: impl FnOnce([Vec<u8>; 2]) -> Vec<u8>,
) -> AlertDescription {
    let mut rig = Rig::established(suite);
    let input = change([rig.records(b"one"), rig.records(b"two")]);
    rig.inbound.has_ended = true;
    rig.step(&input);
    match rig.end {
        Some(Err(rustls::Error::AlertReceived(alert))) => alert,
        other => panic!("{suite:?}: {other:?}"),
    }
}

#[test]
fn a_record_that_was_tampered_with_ends_the_connection_with_its_alert() {
    use AlertDescription::{BadRecordMac, DecodeError, RecordOverflow, UnexpectedMessage};
    for suite in each_suite() {
        let length = Rig::established(suite).records(b"one").len();
        for place in 0..length {
            let alert = alert_after(suite, |[mut first, second]| {
                first[place] ^= 1;
                [first, second].concat()
            });
            let wanted = match place {
                0 if suite.tls13().is_some() => UnexpectedMessage,
                // It waits for the 256 bytes more that its length now claims.
                3 => DecodeError,
                _ => BadRecordMac,
            };
            assert_eq!(alert, wanted, "{suite:?}, byte {place}");
        }
        assert_eq!(alert_after(suite, |[first, _]| first.repeat(2)), BadRecordMac);
        assert_eq!(alert_after(suite, |[first, second]| [second, first].concat()), BadRecordMac);
        assert_eq!(alert_after(suite, |[first, _]| first[..first.len() - 1].to_vec()), DecodeError);
        assert_eq!(alert_after(suite, |_| vec![23, 3, 3, 0, 1, 0]), BadRecordMac);
        assert_eq!(alert_after(suite, |_| vec![23, 3, 3, 0x48, 1]), RecordOverflow);
    }
}
