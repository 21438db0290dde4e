//! The chaos test with everything on at once: axum, several loops, the store, TLS, HTTP/2, overload and restarts.
//!
//! `CHAOS_SECONDS=600` makes it a soak.

use std::io;
use std::sync::Mutex;
use std::time::Duration;

use tine_tests::{Connection, Target};

use super::peer::{Peer, WINDOW_UPDATE};
use crate::chaos::havoc::{self, GRACEFUL, Havoc};
use crate::chaos::traffic::{Client, Traffic};
use crate::chaos::{LOOPS, assert_all_moved, pressure, seeded, sizes, variable};

const FLAGS: &str = "--max-requests 200 --threads 3 --max-connections 35 --max-body 700KiB \
    --max-buffered 1MiB --request-timeout 1m --access-log --log-format json";
/// For the connections that come and go.
const SPARE_DESCRIPTORS: usize = 40;
/// For the allocator, and in the workers for the bodies under way.
const SPARE_KIBIBYTES: [u64; 3] = [1024, 128, 16 << 10];

/// The server, for a client that offers HTTP/2 in its handshake.
static OVER_HTTP2: Mutex<Option<Target>> = Mutex::new(None);

/// Keeps one connection, with a slow and a large response under way on it.
fn multiplexer(over_http1: Connection, client: &mut Client) -> io::Result<()> {
    drop(over_http1);
    let target = OVER_HTTP2.lock().unwrap().unwrap();
    let mut peer = Peer::over(Connection::open(target)?);
    for stream in (1..).step_by(4) {
        let length = client.random.usize(1..60_000);
        peer.ask(stream, &format!("/sleep?ms={}", client.random.u32(..60)));
        assert_eq!(peer.get(stream + 2, &format!("/bytes?n={length}")).len(), length);
        assert_eq!(peer.body(stream).unwrap(), "slept");
        peer.send(WINDOW_UPDATE, 0, 0, &(length as u32 + 5).to_be_bytes());
        client.succeed();
        if !client.rest(10) {
            break;
        }
    }
    Ok(())
}

/// Each request adds one to a number in the store.
fn storer(mut connection: Connection, client: &mut Client) -> io::Result<()> {
    let mut count = 0;
    while client.rest(20) {
        count += 1;
        assert_eq!(connection.post("/store", b"")?.text(), count.to_string());
        client.succeed();
    }
    Ok(())
}

#[test]
fn with_everything_on_nothing_is_lost_and_memory_and_descriptors_stay_flat() {
    for loops in LOOPS {
        soak(loops);
    }
}

fn soak(shape: &str) {
    let (mut random, seconds, site) = (seeded(), variable("CHAOS_SECONDS", 8), havoc::site());
    site.certify();
    let mut server = site.start(&format!("{shape} {FLAGS}"));
    *OVER_HTTP2.lock().unwrap() =
        Some(crate::tls::offering(&server, &rustls::version::TLS13, &["h2"]));
    let traffic = Traffic::start(
        server.target,
        &[&pressure::ALL[..], &[("multiplexer", 3, multiplexer), ("storer", 1, storer)]].concat(),
        &mut random,
    );
    let stages = (seconds / 60).max(2);
    let mut first = None;
    for stage in 0..stages {
        Havoc::new(&server, &traffic, random.fork())
            .run(&GRACEFUL, Duration::from_secs(seconds / stages));
        let now @ [master, template, workers] = sizes(&server, &traffic);
        println!("stage {stage}: master {master:?}, template {template:?}, workers {workers:?}");
        for ((first, now), spare) in first.get_or_insert(now).iter().zip(now).zip(SPARE_KIBIBYTES) {
            let is_flat = now.descriptors <= first.descriptors + SPARE_DESCRIPTORS
                && now.kibibytes <= first.kibibytes + spare;
            assert!(is_flat, "{first:?} grew to {now:?}");
        }
    }
    assert_eq!(traffic.finish(), 0);
    assert_all_moved(&server);
    assert_eq!(server.stop(), 0);
}
