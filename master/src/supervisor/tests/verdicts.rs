//! Judging a release by its errors, under all kinds of traffic.

use std::time::Duration;

use tine_shared::message::Plan;

use super::traffic::Client;
use super::world::{Build, World, millis, plan};
use crate::supervisor::{Event, Notice, ReloadKind, ServerState, Standing};

pub const STEADY: Client =
    Client { per_second: 100.0, pool: 1, keeps_for: u64::MAX, malice: 0.0, bursts: (1, 1) };
const RATES: [f64; 7] = [0.1, 0.5, 2.0, 5.0, 30.0, 300.0, 10_000.0];

pub fn deploy(world: &mut World, build: Build, kind: ReloadKind) {
    world.on_disk.0 = build;
    world.send(Event::Reload(kind));
}

/// Runs until the reload has ended, and the watch after it. Returns the cause, if it was rolled back.
pub fn outcome(world: &mut World) -> Option<String> {
    while world.supervisor.state() != ServerState::Serving || world.supervisor.error_watch.is_some()
    {
        world.run(millis(1000));
    }
    world.notices.drain(..).find_map(|notice| match notice {
        Notice::ReloadFailed { cause, .. } | Notice::ReleaseFailed { cause, .. } => Some(cause),
        _ => None,
    })
}

/// A server with random settings and latencies, and clients that are at no fault. Also returns their rate.
fn world_with_clients(seed: u64, rates: &[f64]) -> (World, fastrand::Rng, f64) {
    let mut random = fastrand::Rng::with_seed(seed);
    let probation = millis(random.choice([200, 1000, 1000, 3000]).unwrap());
    let mut world = World::serving(Plan { probation, ..plan(random.usize(1..=6)) });
    world.random = random.fork();
    world.traffic.latencies =
        random.choice([[0, 0], [0, 0], [50, 5], [3000, 0], [5, 2000]]).unwrap().map(millis);
    let (rate, clients) = (*random.choice(rates).unwrap(), random.usize(1..=3));
    for _ in 0..clients {
        let (pool, keeps_for) =
            (random.choice([1, 1, 8]).unwrap(), random.choice([1, 10, u64::MAX]).unwrap());
        world.traffic.add(
            Client { per_second: rate / clients as f64, pool, keeps_for, ..STEADY },
            world.now,
        );
    }
    (world, random, rate)
}

/// Long enough for some thirty responses.
fn warm_up(world: &mut World, random: &mut fastrand::Rng, rate: f64) {
    world.run(Duration::from_secs_f64(30.0 / rate) + millis(random.u64(4000..8000)));
}

#[test]
fn a_healthy_release_is_not_rolled_back_in_ten_thousand_runs_unless_an_outage_begins_just_at_the_roll()
 {
    let (mut at_the_roll, mut wrong) = (0, Vec::new());
    for seed in 0..10_000 {
        let (mut world, mut random, rate) = world_with_clients(seed, &RATES);
        if random.u8(..3) == 0 {
            let noisy = Client {
                per_second: random.choice([5.0, 30.0, 300.0]).unwrap(),
                pool: 1,
                keeps_for: random.choice([1, 1, 50, u64::MAX]).unwrap(),
                malice: random.choice([0.5, 1.0]).unwrap(),
                bursts: random.choice([(1, 1), (1, 1), (300, 1000), (500, 1500)]).unwrap(),
            };
            world.traffic.add(noisy, world.now);
        }
        let outage = random.choice([0.0, 0.1, 0.25, 0.5, 0.9, 1.0, 1.0]).unwrap();
        let begin_outage = |world: &mut World| {
            world.advance_traffic();
            world.traffic.outage = outage;
            world.now
        };
        // It begins long before, a little before, or during or after the deploy.
        let when = random.u8(..4);
        let mut began = (when == 0).then(|| begin_outage(&mut world));
        warm_up(&mut world, &mut random, rate);
        if when == 1 {
            began = Some(begin_outage(&mut world));
            world.run(millis(random.choice([0, 300, 5000]).unwrap()));
        }
        let kind = if random.u8(..5) == 0 { ReloadKind::Canary } else { ReloadKind::Plain };
        deploy(&mut world, Build::Good, kind);
        let (start, mut roll) = (world.now, None);
        let outage_at = start + millis(random.u64(..if when == 2 { 4000 } else { 20_000 }));
        while roll.is_none() || began.is_none() {
            world.run(millis(100));
            if world.now - start >= millis(3000) {
                world.send(Event::Promote { is_forced: true });
            }
            began = began.or((world.now >= outage_at).then(|| begin_outage(&mut world)));
            roll = roll.or((world.supervisor.generation() > 1
                || world.supervisor.state() == ServerState::Serving)
                .then_some(world.now));
        }
        while world.supervisor.error_watch.is_some() {
            world.run(millis(100));
        }
        let asked = world.traffic.asked.clone();
        if let Some(cause) = outcome(&mut world) {
            // Neither has the old generation had a fair look at it, nor the new one at the time before.
            let asked = |generation: u64| asked.get(&generation).copied().unwrap_or_default();
            let is_near = began.max(roll).unwrap() - began.min(roll).unwrap() <= millis(200);
            match outage >= 0.5 && (is_near || (asked(1)[1] < 5 && asked(2)[0] < 5)) {
                true => at_the_roll += 1,
                false => wrong.push(format!(
                    "seed {seed}, rate {rate}, outage {outage} {when} {:?} {:?}: {cause}",
                    world.traffic.asked, world.traffic.latencies
                )),
            }
        }
    }
    println!("{at_the_roll} were rolled back for an outage that began at the roll");
    assert!(wrong.is_empty(), "{} in all: {:#?}", wrong.len(), &wrong[..wrong.len().min(25)]);
}

#[test]
fn a_release_that_fails_everything_is_always_rolled_back_and_at_low_rates_within_twenty_errors() {
    let mut wrong = Vec::new();
    for seed in 0..2000 {
        let (mut world, mut random, rate) = world_with_clients(seed, &RATES);
        if rate >= 300.0 {
            world.traffic.outage = random.choice([0.0, 0.05]).unwrap();
        }
        warm_up(&mut world, &mut random, rate);
        // The one before must not become the measure.
        for _ in 0..2 {
            deploy(&mut world, Build::Errors, ReloadKind::Plain);
            let generation = world.supervisor.newest();
            let errors = outcome(&mut world).and_then(|cause| {
                cause.split_once("errors in ")?.1.split(' ').next()?.parse::<u64>().ok()
            });
            if !errors.is_some_and(|errors| rate > 5.0 || errors <= 20)
                || world.generations().contains(&generation)
            {
                wrong.push(format!(
                    "seed {seed}, rate {rate}, gen {generation}, {errors:?} errors, {} {:?}",
                    world.traffic.outage, world.traffic.latencies
                ));
                break;
            }
            warm_up(&mut world, &mut random, rate);
        }
    }
    assert!(wrong.is_empty(), "{} in all: {:#?}", wrong.len(), &wrong[..wrong.len().min(25)]);
}

#[test]
fn errors_roll_nothing_back_when_forced_or_off() {
    let cause = |new, kind| {
        let mut world = World::serving(plan(2));
        world.traffic.add(STEADY, world.now);
        world.run(millis(1000));
        world.on_disk.1 = new;
        deploy(&mut world, Build::Errors, kind);
        outcome(&mut world)
    };
    assert!(cause(plan(2), ReloadKind::Plain).is_some());
    assert_eq!(cause(plan(2), ReloadKind::Forced), None);
    assert_eq!(cause(Plan { max_error_rate: None, ..plan(2) }, ReloadKind::Plain), None);
}

#[test]
fn the_watch_ends_with_a_verdict_after_ten_minutes_or_at_the_next_command() {
    let deployed = |build, rate| {
        let mut world = World::serving(plan(2));
        world.traffic.add(Client { per_second: rate, ..STEADY }, world.now);
        world.run(millis(20_000));
        deploy(&mut world, build, ReloadKind::Plain);
        world.run(millis(3000));
        assert_eq!(
            (world.supervisor.state(), world.supervisor.standing()),
            (ServerState::Serving, Some(Standing::Unjudged))
        );
        world
    };
    for (rate, outage, standing) in
        [(0.5, 0.0, Standing::Good), (0.0, 0.0, Standing::Unjudged), (0.5, 1.0, Standing::Suspect)]
    {
        let mut world = deployed(Build::Good, rate);
        world.run(millis(10_000));
        world.advance_traffic();
        world.traffic.outage = outage;
        world.run(millis(590_000));
        assert!(world.supervisor.error_watch.is_none());
        assert_eq!(
            (world.supervisor.generation(), world.supervisor.standing()),
            (2, Some(standing))
        );
    }
    let mut world = deployed(Build::Errors, 0.5);
    deploy(&mut world, Build::Good, ReloadKind::Plain);
    assert_eq!((outcome(&mut world), world.generations()), (None, vec![3, 3]));
}
