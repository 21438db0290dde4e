//! Every kind of traffic, checked to the byte, while the server is upset at random.
//!
//! | variable | default | meaning |
//! |---|---|---|
//! | `CHAOS_SEED` | random, and printed | Fixes the upsets and the payloads, but not their timing |
//! | `CHAOS_SECONDS` | 8 | How long the upsets go on |
//! | `CHAOS_RELOADS` | 50 | Over how many reloads memory and descriptors are watched |

mod clients;
pub mod havoc;
pub mod pressure;
pub mod traffic;

use std::fs;
use std::time::Duration;

use havoc::{GRACEFUL, Havoc, Upset};
use tine_tests::{Process, Server, wait_for};
use traffic::{Kind, Traffic};

use crate::fixture;
use crate::hand_off::hand_offs;

/// The shapes that a tower service is tried in.
pub const LOOPS: [&str; 2] = ["--workers 1 --loops 4", "--workers 2 --loops 2"];

pub fn variable(name: &str, default: u64) -> u64 {
    let value = std::env::var(name).map_or(default, |text| text.parse().expect(name));
    println!("{name}={value}");
    value
}

pub fn seeded() -> fastrand::Rng {
    fastrand::Rng::with_seed(variable("CHAOS_SEED", fastrand::u64(..)))
}

/// Returns how many connections broke with a worker that was killed. No other may.
fn run(upsets: &[Upset], flags: &str, more: &[Kind]) -> u64 {
    let shapes = if crate::IS_TOWER { &LOOPS[..] } else { &["--workers 3"] };
    shapes.iter().map(|shape| run_once(upsets, &format!("{shape} {flags}"), more)).sum()
}

fn run_once(upsets: &[Upset], flags: &str, more: &[Kind]) -> u64 {
    let (mut random, seconds) = (seeded(), variable("CHAOS_SECONDS", 8));
    let mut server = havoc::site().start(&format!("--max-requests 200 {flags}"));
    let traffic = Traffic::start(server.target, more, &mut random);
    Havoc::new(&server, &traffic, random.fork()).run(upsets, Duration::from_secs(seconds));

    let casualties = traffic.finish();
    assert_all_moved(&server);
    assert_eq!(server.stop(), 0);
    casualties
}

pub fn assert_all_moved(server: &Server) {
    assert!(hand_offs(server, "moved") > 0.0);
    assert_none_closed(server);
}

fn assert_none_closed(server: &Server) {
    assert_eq!(["unmovable", "lost"].map(|outcome| hand_offs(server, outcome)), [0.0; 2]);
}

#[test]
fn nothing_is_lost_and_no_connection_closes() {
    assert_eq!(run(&GRACEFUL, "", &[]), 0);
}

#[test]
fn a_killed_worker_takes_only_its_own_connections_with_it() {
    assert!(run(&[&GRACEFUL[..], &[Upset::KillAny, Upset::KillBusiest]].concat(), "", &[]) > 0);
}

/// The limits leave one worker room for the lasting clients, and little more.
#[test]
fn nothing_is_lost_under_overload_at_low_limits_beside_clients_that_leave() {
    let limits = "--threads 3 --max-connections 30 --max-body 700KiB --max-buffered 1MiB";
    assert_eq!(run(&GRACEFUL, limits, &pressure::ALL), 0);
}

/// What some processes hold together.
#[derive(Clone, Copy, Debug)]
pub struct Size {
    pub descriptors: usize,
    pub kibibytes: u64,
}

impl Size {
    /// Returns `None` if one of them has ended.
    fn of(processes: &[Process]) -> Option<Self> {
        let mut size = Self { descriptors: 0, kibibytes: 0 };
        for process in processes {
            size.descriptors += fs::read_dir(format!("/proc/{}/fd", process.0)).ok()?.count();
            let status = process.read("status");
            let memory = status.split_once("RssAnon:")?.1.split_whitespace().next()?;
            size.kibibytes += memory.parse::<u64>().unwrap();
        }
        Some(size)
    }
}

/// The sizes of the master, the template and the workers, once no older process is left.
pub fn sizes(server: &Server, traffic: &Traffic) -> [Size; 3] {
    server.await_workers(2, &[]);
    let template =
        wait_for("one template", || Some(server.templates()).filter(|all| all.len() == 1));
    traffic.await_progress();
    // With `max-requests`, a worker can be replaced at any moment.
    let workers = wait_for("workers that last", || Size::of(&server.await_workers(2, &[])));
    [Size::of(&[server.master]).unwrap(), Size::of(&template).unwrap(), workers]
}

#[test]
fn memory_and_descriptors_stay_flat_over_many_reloads_under_traffic() {
    const STAGES: u64 = 5;
    /// For the connections that come and go.
    const SPARE_DESCRIPTORS: usize = 6;
    /// For the allocator, and in the workers for the pool's threads and the messages under way.
    const SPARE_KIBIBYTES: [u64; 3] = [384, 128, 6144];

    let (mut random, reloads) = (seeded(), variable("CHAOS_RELOADS", 50));
    let server = fixture("").start("--probation 5ms");
    let traffic = Traffic::start(server.target, &[], &mut random);
    let mut done = 0;
    let mut sizes_after = |count| {
        (0..count).for_each(|_| _ = server.reload());
        done += count;
        let sizes @ [master, template, workers] = sizes(&server, &traffic);
        println!("{done} reloads: master {master:?}, template {template:?}, workers {workers:?}");
        sizes
    };
    let first = sizes_after(10);
    for _ in 0..STAGES {
        let later = sizes_after(reloads.div_ceil(STAGES));
        for ((first, later), spare) in first.into_iter().zip(later).zip(SPARE_KIBIBYTES) {
            assert!(
                later.descriptors <= first.descriptors + SPARE_DESCRIPTORS
                    && later.kibibytes <= first.kibibytes + spare,
                "{first:?} grew to {later:?}"
            );
        }
    }
    assert_eq!(traffic.finish(), 0);
    assert_all_moved(&server);
}
