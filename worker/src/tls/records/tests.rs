use proptest::prelude::*;

use super::check::{SUITES, check, forge, pair, read_in_parts};
use super::*;

const TLS_13: Suite = SUITES[0];
const TLS_12: Suite = SUITES[3];

fn hex(text: &str) -> Vec<u8> {
    let byte = |place| u8::from_str_radix(&text[place..place + 2], 16).unwrap();
    (0..text.len()).step_by(2).map(byte).collect()
}

/// The application data and the alerts of RFC 8448, section 3.
#[test]
fn keys_and_records_are_those_of_rfc_8448() {
    let derive = |secret| Keys::derive(TLS_13, hex(secret).into()).unwrap();
    let client = derive("9e40646ce79a7f9dc05af8889bce6552875afa0b06df0087f792ebb7c17504a5");
    let server = derive("a11af9f05531f856ad47116b45a950328204b4f44bfb6b3a4b4f1f3fcb631643");
    assert_eq!(*client.key, hex("17422dda596ed5d9acd890e3c63f5051"));
    assert_eq!(*client.iv, hex("5b78923dee08579033e523d9"));
    assert_eq!(*server.key, hex("9f02283b6c9c07efc26bb9f2ac92e356"));
    assert_eq!(*server.iv, hex("cf782b88dd83549aadf1e984"));

    // The server's first record was its ticket.
    let mut layer = RecordLayer::new(TLS_13, client, Keys { sequence: 1, ..server });
    let (data, mut wire) = (Vec::from_iter(0..50), Vec::new());
    let mut input =
        hex("1703030043a23f7054b62c94d0affafe8228ba55cbefacea42f914aa66bcab3f2b9819a8a5b4\
        6b395bd54a9a20441e2b62974e1f5a6292a2977014bd1e3deae63aeebb21694915e4\
        1703030013c9872760655666b74d7ff1153efd6db6d0b0e3");
    let opened = layer.open(&mut input, &mut wire).unwrap();
    assert_eq!((&input[..opened.length], layer.reading()), (&data[..], Reading::Ended));

    let wanted =
        hex("17030300432e937e11ef4ac740e538ad36005fc4a46932fc3225d05f82aa1b36e30efaf97d90\
        e6dffc602dcb501a59a8fcc49c4bf2e5f0a21c0047c2abf332540dd032e167c2955d\
        1703030013b58fd67166ebf599d24720cfbe7efa7a8864a9");
    layer.seal(&data, &mut wire).unwrap();
    layer.close(&mut wire);
    assert_eq!(wire, wanted);
}

/// What the server reads of some records, and the alerts that it answers with.
fn answer(suite: Suite, records: &[(u8, &[u8])]) -> (Vec<u8>, Vec<[u8; 2]>, Reading) {
    let ((server, mut client), mut input) = (pair(suite), Vec::new());
    for &(kind, content) in records {
        input.extend(forge(&mut client, kind, content));
        if suite == TLS_13
            && kind == HANDSHAKE
            && client
                .control
                .read(suite.version, kind, content)
                .is_ok_and(|message| message != Message::Nothing)
        {
            client.server.update(suite).unwrap();
            client.control = Control::default();
        }
    }
    let (data, mut wire, reading) = read_in_parts(server, &input, 7);
    let (key, mut alerts) = (client.client.expand(suite).unwrap(), Vec::new());
    while let Some(length) = record_length(&wire) {
        assert_eq!(key.open(&mut client.client.sequence, &mut wire, 0..length), Ok((ALERT, 2)));
        alerts.push([wire[0], wire[1]]);
        wire.drain(..length);
    }
    (data, alerts, reading)
}

#[track_caller]
fn assert_refused(suite: Suite, records: &[(u8, &[u8])], alert: Alert) {
    let (_, alerts, reading) = answer(suite, records);
    assert_eq!((alerts.last(), reading), (Some(&[FATAL, alert as u8]), Reading::Failed));
}

#[test]
fn records_without_data_are_limited_across_moves() {
    let data = (APPLICATION_DATA, &b"x"[..]);
    type Case<'a> = (Suite, (u8, &'a [u8]), usize);
    let cases: [Case<'_>; 6] = [
        (TLS_13, (APPLICATION_DATA, &[]), 32),
        (TLS_12, (APPLICATION_DATA, &[]), 32),
        (TLS_13, (HANDSHAKE, &[24, 0, 0, 1, 1]), 32),
        (TLS_13, (ALERT, &[WARNING, 90]), 4),
        (TLS_12, (ALERT, &[WARNING, 112]), 4),
        (TLS_12, (HANDSHAKE, &[1, 0, 0, 2, 3, 3]), 1),
    ];
    for (suite, record, limit) in cases {
        let allowed = [vec![record; limit], vec![data]].concat();
        let (read, _, reading) = answer(suite, &allowed);
        assert_eq!((&read[..], reading), (data.1, Reading::Open), "{record:?}");
        assert_refused(suite, &vec![record; limit + 1], Alert::UnexpectedMessage);
        assert_eq!(answer(suite, &allowed.repeat(2)).2 == Reading::Open, limit == 32, "{record:?}");
    }
}

#[test]
fn a_renegotiation_gets_one_warning_however_it_is_cut() {
    let hello = [&[1, 0, 0x50, 0][..], &[7; 0x5000]].concat();
    let records = [&hello[..2], &hello[2..9000], &hello[9000..]].map(|part| (HANDSHAKE, part));
    assert_eq!(
        answer(TLS_12, &records),
        (vec![], vec![[WARNING, NO_RENEGOTIATION]], Reading::Open)
    );
}

#[test]
fn padding_is_dropped_and_a_key_update_may_span_records() {
    let records: [(u8, &[u8]); 4] = [
        (0, b"a\0\x17\0\0"),
        (HANDSHAKE, &[24, 0]),
        (HANDSHAKE, &[0, 1, 0]),
        (APPLICATION_DATA, b"b"),
    ];
    assert_eq!(answer(TLS_13, &records), (b"a\0b".to_vec(), vec![], Reading::Open));
}

#[test]
fn a_message_that_is_out_of_place_gets_its_alert() {
    use Alert::*;
    assert_refused(TLS_13, &[(0, &[0; 9])], UnexpectedMessage);
    assert_refused(TLS_13, &[(HANDSHAKE, &[24, 0, 0, 1, 2])], IllegalParameter);
    assert_refused(TLS_13, &[(HANDSHAKE, &[24, 0, 0, 2, 0, 0])], DecodeError);
    assert_refused(TLS_13, &[(HANDSHAKE, &[24, 0, 0, 1, 0, 24])], UnexpectedMessage);
    assert_refused(TLS_13, &[(HANDSHAKE, &[24]), (APPLICATION_DATA, b"x")], UnexpectedMessage);
    assert_refused(TLS_13, &[(HANDSHAKE, &[1, 0, 0, 1, 0])], UnexpectedMessage);
    assert_refused(TLS_12, &[(HANDSHAKE, &KEY_UPDATE)], UnexpectedMessage);
    for suite in SUITES {
        assert_refused(suite, &[(20, &[1])], UnexpectedMessage);
        assert_refused(suite, &[(HANDSHAKE, &[])], UnexpectedMessage);
        assert_refused(suite, &[(ALERT, &[WARNING, 0, 0])], DecodeError);
        assert_refused(suite, &[(ALERT, &[3, 0])], IllegalParameter);
        assert_refused(suite, &[(APPLICATION_DATA, &[7; CONTENT_LIMIT + 1])], RecordOverflow);
        assert_eq!(
            answer(suite, &[(APPLICATION_DATA, &[7; CONTENT_LIMIT])]).0.len(),
            CONTENT_LIMIT
        );
        assert_eq!(answer(suite, &[(ALERT, &[FATAL, 40])]), (vec![], vec![], Reading::Failed));
        let after_close = [(ALERT, &[WARNING, CLOSE_NOTIFY][..]), (APPLICATION_DATA, b"x")];
        assert_eq!(answer(suite, &after_close), (vec![], vec![], Reading::Ended));
    }
    assert_eq!(answer(TLS_13, &[(ALERT, &[WARNING, 112])]).2, Reading::Failed);
}

#[test]
fn a_key_that_is_used_up_is_updated_or_ends_the_connection() {
    for suite in SUITES {
        let ((mut server, mut client), mut wire) = (pair(suite), Vec::new());
        server.server.sequence = suite.record_limit() - 4;
        client.client.sequence = server.server.sequence;
        let outcome = server.seal(&[7; 4 * CONTENT_LIMIT], &mut wire);
        let (data, _, reading) = read_in_parts(client, &wire, 1000);
        match suite.version {
            Version::Tls13 => assert_eq!(
                (outcome, data.len(), server.server.sequence),
                (Ok(()), 4 * CONTENT_LIMIT, 2)
            ),
            Version::Tls12 => assert_eq!((outcome, reading), (Err(Failed), Reading::Failed)),
        }
    }
}

/// **Never change the sample.**
#[test]
fn the_state_is_a_stored_format() {
    let sample = include_bytes!("format_1.cbor");
    let (mut server, mut client) = pair(SUITES[1]);
    let mut input = forge(&mut client, HANDSHAKE, &[24, 0, 0, 1, 1]);
    client.server.update(SUITES[1]).unwrap();
    input.extend(forge(&mut client, HANDSHAKE, &[24, 0]));
    server.open(&mut input, &mut Vec::new()).unwrap();
    let mut restored: RecordLayer = tine_shared::Secret::decode(sample).unwrap();
    let [ours, theirs] = [&mut restored, &mut server].map(|layer| {
        let mut wire = Vec::new();
        layer.seal(b"data", &mut wire).map(|()| wire).unwrap()
    });
    assert_eq!(ours, theirs);

    let mut input = forge(&mut client, HANDSHAKE, &[0, 1, 0]);
    client.server.update(SUITES[1]).unwrap();
    input.extend(forge(&mut client, APPLICATION_DATA, b"data"));
    assert_eq!(restored.open(&mut input, &mut Vec::new()).unwrap().length, 4);
}

proptest! {
    #[test]
    fn any_script_is_read_alike_in_any_parts(script in prop::collection::vec(any::<u8>(), 0..200)) {
        check(&script);
    }
}
