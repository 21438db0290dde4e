//! What must hold for any input of the record layer. A property test and a fuzz target call it.
//!
//! Random bytes never pass the tag, so the input is a script for a client that has the keys.

use tine_shared::Secret;

use super::{APPLICATION_DATA, Cipher, HANDSHAKE, Keys, Reading, RecordLayer, Suite, Version};

pub(super) const SUITES: [Suite; 6] = {
    use Cipher::*;
    use Version::*;
    const fn suite(version: Version, cipher: Cipher) -> Suite {
        Suite { version, cipher }
    }
    [
        suite(Tls13, Aes128Gcm),
        suite(Tls13, Aes256Gcm),
        suite(Tls13, Chacha20Poly1305),
        suite(Tls12, Aes128Gcm),
        suite(Tls12, Aes256Gcm),
        suite(Tls12, Chacha20Poly1305),
    ]
};

/// A server, and a client that is the same with the directions swapped.
pub(super) fn pair(suite: Suite) -> (RecordLayer, RecordLayer) {
    let keys = |seed| Keys::derive(suite, vec![seed; 32].into()).unwrap();
    (RecordLayer::new(suite, keys(1), keys(2)), RecordLayer::new(suite, keys(2), keys(1)))
}

/// One record of any kind and content.
pub(super) fn forge(client: &mut RecordLayer, kind: u8, content: &[u8]) -> Vec<u8> {
    let (key, mut wire) = (client.server.expand(client.suite).unwrap(), Vec::new());
    key.seal(&mut client.server.sequence, kind, content, &mut wire).unwrap();
    wire
}

/// The data that was read, what was answered, and how the input stands.
type Outcome = (Vec<u8>, Vec<u8>, Reading);

/// Offers `input` in parts, and moves after each.
pub(super) fn read_in_parts(mut server: RecordLayer, input: &[u8], size: usize) -> Outcome {
    let (mut data, mut answers, mut buffer) = (Vec::new(), Vec::new(), Vec::new());
    for part in input.chunks(size) {
        buffer.extend_from_slice(part);
        let Ok(opened) = server.open(&mut buffer, &mut answers) else { break };
        data.extend_from_slice(&buffer[..opened.length]);
        buffer.drain(..opened.rest);
        assert!(buffer.len() < 5 + server.suite.length_limit());

        let mut saved = Secret::default();
        saved.encode(&server).unwrap();
        server = Secret::decode(&saved).unwrap();
    }
    (data, answers, server.reading)
}

/// Nothing panics, only data that the client has sealed is read, the answers are few, and neither
/// the size of reads nor a move changes the outcome.
pub fn check(script: &[u8]) {
    let [suite, size, script @ ..] = script else { return };
    let (suite, mut script) = (SUITES[usize::from(*suite) % SUITES.len()], script);
    let (mut client, mut input, mut sent) = (pair(suite).1, Vec::new(), Vec::new());
    while let [step, length, rest @ ..] = script {
        let (content, after) = rest.split_at(usize::from(length % 16).min(rest.len()));
        script = after;
        match step % 8 {
            0 => input.extend_from_slice(content),
            1 => input.extend(forge(&mut client, step / 8, content)),
            2 => input.extend(forge(&mut client, 21, &[1 + step / 128, *length])),
            3 => input.extend(forge(&mut client, HANDSHAKE, content)),
            4 => {
                input.extend(forge(&mut client, HANDSHAKE, &[24, 0, 0, 1, step / 128]));
                client.server.update(suite).unwrap();
            }
            _ => {
                input.extend(forge(&mut client, APPLICATION_DATA, content));
                sent.extend_from_slice(content);
            }
        }
        // In TLS 1.3 the last byte that is not zero is the kind.
        let padded = content.iter().rposition(|&byte| byte != 0).filter(|_| *step == 1);
        match padded {
            Some(end) if content[end] == APPLICATION_DATA => sent.extend(&content[..end]),
            _ if *step == 1 + 8 * APPLICATION_DATA => sent.extend(content),
            _ => {}
        }
    }
    let whole = read_in_parts(pair(suite).0, &input, usize::MAX);
    let parts = read_in_parts(pair(suite).0, &input, 1 + usize::from(*size));
    assert!(sent.starts_with(&whole.0) && sent.starts_with(&parts.0));
    assert!(whole.1.len() <= 2 * 31, "more than a warning and an alert");
    assert_eq!((&whole.1, whole.2), (&parts.1, parts.2));
    // A read that fails gives none of its data.
    assert!(whole.0 == parts.0 || whole.2 == Reading::Failed);
}
