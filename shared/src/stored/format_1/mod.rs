//! Pins records, a message of the hand-off queue, and the packets that it travels in.
//!
//! **Never change a sample.** Each must go on being read with the same meaning, and what is written now must
//! hold all that it holds.

use std::fs::File;
use std::io::{IoSlice, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::FileExt;
use std::time::Duration;

use ciborium::{Value, cbor};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::socket::{ControlMessage, MsgFlags, sendmsg};

use crate::queue::{self, BATCH, Moving, TlsState};
use crate::record::{self, Record};
use crate::subscriptions::Subscriptions;
use crate::{Moment, packet, sys};

/// Whether `now` is `sample`, but for fields that have been added.
fn holds(now: &Value, sample: &Value) -> bool {
    match (now, sample) {
        (Value::Map(now), Value::Map(sample)) => sample.iter().all(|(name, value)| {
            now.iter().any(|(own_name, own)| own_name == name && holds(own, value))
        }),
        (Value::Array(now), Value::Array(sample)) => {
            now.len() == sample.len()
                && now.iter().zip(sample).all(|(own, value)| holds(own, value))
        }
        _ => now == sample,
    }
}

#[test]
fn a_batch_of_records() {
    let second = |number| Moment::default() + Duration::from_secs(number);
    let position = cbor!({ "offset" => 900, "sequence" => 17 }).unwrap().deserialized().unwrap();
    let from_a_backlog =
        Record { is_plain: true, peer: "[::1]:50001".parse().ok(), ..Record::default() };
    // No `..`, so that a new field has to be thought about here.
    let in_mid_life = Record {
        is_plain: false,
        has_proxy_header: false,
        is_anonymous: false,
        peer: "192.0.2.7:50002".parse().ok(),
        protocol: "tcp".into(),
        route: "/rooms/{name}".into(),
        state: vec![7],
        input: b"unread".into(),
        output: b"unsent".into(),
        farewell: b"goodbye".into(),
        timer: Some(second(1)),
        stall: Some(second(2)),
        subscriptions: Some(Subscriptions {
            topics: vec![("news".into(), second(3))],
            position,
            resume: None,
        }),
        opened: None,
        listener: None,
        certificates: Vec::new(),
    };
    let (batch, sample) = ([from_a_backlog, in_mid_life], include_bytes!("batch.cbor"));
    assert_eq!(record::decode::<Vec<Record>>(sample).unwrap(), batch);
    let written: Value = record::decode(&record::encode(&batch[..]).unwrap()).unwrap();
    assert!(holds(&written, &record::decode(sample).unwrap()), "{written:?}");
}

#[test]
fn a_message_with_tls_and_attachments() {
    let (sender, receiver) = packet::pair().unwrap();
    let record = Record {
        opened: Some(Moment::default()),
        certificates: vec![b"certificate".to_vec().into()],
        ..Record::default()
    };
    let (keys, unopened, unsent) =
        (b"keys".to_vec().into(), b"half a record".into(), b"records".into());
    let tls = Some(TlsState { keys, unopened, unsent, sealed: 3 }.into());
    let batch = [Moving::new(record, tls, &[sender.as_fd(); 600]).unwrap(), Moving::default()];
    queue::send(&sender, &batch, &[sender.as_fd(); 2]).unwrap();
    let mut message = packet::receive(&receiver, u64::MAX).unwrap().unwrap();
    assert_eq!((message.descriptors.len(), BATCH), (3, 16));

    let sample = include_bytes!("message.cbor");
    let written = std::mem::replace(&mut message.payload, sample.to_vec());
    assert!(holds(&record::decode(&written).unwrap(), &record::decode(sample).unwrap()));

    let (mut read, lost) = queue::decode(message).unwrap();
    let describe = |moving: &Moving| format!("{:?} {:?}", moving.record, moving.tls);
    assert!(
        lost == 0 && read.iter().map(|(moving, _)| describe(moving)).eq(batch.iter().map(describe))
    );
    assert_eq!(&read[0].0.tls.as_ref().unwrap().keys[..], b"keys");
    assert_eq!([0, 1].map(|place| read[place].0.take_attachments().len()), [600, 0]);
}

#[test]
fn a_record_from_a_later_release_is_read_without_its_new_fields() {
    let later = cbor!({ "route" => "/ws", "colour" => ["red"] }).unwrap();
    assert_eq!(
        later.deserialized::<Record>().unwrap(),
        Record { route: "/ws".into(), ..Record::default() }
    );
}

#[test]
fn up_to_32_kib_follow_a_zero() {
    let ((sender, receiver), payload) = (packet::pair().unwrap(), vec![7; 32 << 10]);
    let (sample, mut written) = ([&[0], &payload[..]].concat(), vec![0; 1 << 16]);
    sender.send(&sample).unwrap();
    assert!(packet::receive(&receiver, u64::MAX).unwrap().unwrap().payload == payload);

    packet::send(&sender, &payload, &[]).unwrap();
    let (size, descriptors) =
        sys::receive_with_descriptors(receiver.as_fd(), &mut written).unwrap();
    assert!(written[..size] == sample && descriptors.is_empty());
}

#[test]
fn more_is_a_one_and_a_memfd_ahead_of_the_other_descriptors() {
    let ((sender, receiver), payload) = (packet::pair().unwrap(), vec![7; (32 << 10) + 1]);
    let mut file = File::from(memfd_create("sample", MFdFlags::MFD_CLOEXEC).unwrap());
    file.write_all(&payload).unwrap();
    let rights = [ControlMessage::ScmRights(&[file.as_raw_fd(), sender.as_raw_fd()])];
    sendmsg::<()>(sender.as_raw_fd(), &[IoSlice::new(&[1])], &rights, MsgFlags::empty(), None)
        .unwrap();
    let read = packet::receive(&receiver, u64::MAX).unwrap().unwrap();
    assert!(read.payload == payload && read.descriptors.len() == 1);

    packet::send(&sender, &payload, &[sender.as_fd()]).unwrap();
    let mut written = vec![0; 1 << 16];
    let (size, mut descriptors) =
        sys::receive_with_descriptors(receiver.as_fd(), &mut written).unwrap();
    assert_eq!((&written[..size], descriptors.len()), (&[1][..], 2));
    let length = File::from(descriptors.remove(0)).read_at(&mut written, 0).unwrap();
    assert!(written[..length] == payload);
}

#[test]
fn the_manifest_of_a_restart() {
    use crate::restart::*;
    let second = |number| Moment::default() + Duration::from_secs(number);
    let place = |sequence: u64| {
        cbor!({ "offset" => 100 * sequence, "sequence" => sequence })
            .unwrap()
            .deserialized()
            .unwrap()
    };
    let pinned = |path: &str, index| PinnedFile { path: path.into(), file: Index(index) };
    let message = || Message { topic: "news".into(), payload: b"\xfftea".into(), time: second(2) };
    let id = || crate::subscriptions::parse_id("1700000000000-3");
    // No `..`, so that a new field has to be thought about here.
    let manifest = Manifest {
        format: 1,
        parked_at: second(3),
        summary: "finished 1 request, cut none".into(),
        listeners: vec![Listener {
            address: "unix:app.sock".into(),
            name: Some("admin".into()),
            is_plain: true,
            has_proxy_header: true,
            socket: Index(0),
            file: Some(pinned("app.sock", 1)),
        }],
        queues: vec![Index(2), Index(3)],
        store: Some(Index(4)),
        log: CopiedLog {
            start: place(7),
            end: place(8),
            first_id: Some(id()),
            messages: vec![message()],
        },
        schedules: vec![(u64::MAX, second(1))],
        fleet: Some(Membership {
            fleet: "shop redis://127.0.0.1".into(),
            host: 77,
            unsent: vec![message()],
            sending: 1,
            serial: 9,
            cursor: (id(), "77:8".into()),
        }),
        process: Some(Process {
            launch: ("/srv/app/current/app".into(), "/srv/app/current".into()),
            home: Some(Index(5)),
            identity: (Some("app".into()), None),
            activated: vec![("web".into(), Index(6))],
            samples: Some(Index(7)),
            pidfile: Some(pinned("master.pid", 8)),
            control: Some((Index(9), pinned("control.sock", 10))),
            waiting: vec![Index(11)],
            next: Some(Release { path: "/srv/app/releases/2/app".into(), ..Release::default() }),
            previous: Release {
                path: "/srv/app/releases/1/app".into(),
                binary: Index(12),
                directory: Some(Index(13)),
                files: [("app.toml".into(), "workers = 2".into())].into(),
            },
        }),
    };
    let written = record::encode(&manifest).unwrap();
    let mut file = File::from(memfd_create("sample", MFdFlags::MFD_CLOEXEC).unwrap());
    let sample = include_bytes!("manifest.cbor");
    file.write_all(sample).unwrap();
    assert_eq!(Manifest::read(&file).unwrap(), manifest);
    assert!(holds(&record::decode(&written).unwrap(), &record::decode(sample).unwrap()));

    let later = Manifest { format: FORMAT + 1, ..manifest }.write().unwrap();
    assert!(Manifest::read(&later).unwrap_err().to_string().contains("from a later tine"));
}
