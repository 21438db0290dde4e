//! Judging by errors, canaries, rollbacks on request, and `before_release`.

use tine_shared::message::{Plan, Report, Restart};

use super::traffic::Client;
use super::world::{Build, World, millis, plan};
use crate::supervisor::{Event, Notice, ReloadKind, Scale, ServerState, StopSignal, WorkerId};

const STEADY: Client =
    Client { per_second: 100.0, keeps_for: u64::MAX, malice: 0.0, bursts: (1, 1) };

fn deploy(world: &mut World, build: Build, kind: ReloadKind) {
    world.on_disk.0 = build;
    world.send(Event::Reload(kind));
}

/// Runs until the reload has ended. Returns the cause, if it was rolled back.
fn outcome(world: &mut World) -> Option<String> {
    for _ in 0..400 {
        if world.supervisor.state() == ServerState::Serving {
            let failure = |notice| {
                if let Notice::ReloadFailed { cause, .. } = notice { Some(cause) } else { None }
            };
            return world.notices.drain(..).find_map(failure);
        }
        world.run(millis(200));
    }
    panic!("the reload never ends");
}

/// A server with random settings, and so many clients that are at no fault.
fn world_with_clients(seed: u64, clients: usize, rates: &[f64]) -> (World, fastrand::Rng) {
    let mut random = fastrand::Rng::with_seed(seed);
    let probation = millis(random.choice([200, 1000, 1000, 3000]).unwrap());
    let mut world = World::serving(Plan { probation, ..plan(random.usize(1..=6)) });
    world.traffic.random = random.fork();
    for _ in 0..clients {
        let (per_second, keeps_for) =
            (*random.choice(rates).unwrap(), random.choice([1, 10, u64::MAX]).unwrap());
        world.traffic.add(Client { per_second, keeps_for, ..STEADY }, world.now);
    }
    (world, random)
}

#[test]
fn a_healthy_release_is_not_rolled_back_in_ten_thousand_runs() {
    for seed in 0..10_000 {
        let (mut world, mut random) =
            world_with_clients(seed, seed as usize % 5, &[0.5, 3.0, 20.0, 100.0]);
        if random.bool() {
            let noisy = Client {
                per_second: random.choice([2.0, 30.0, 300.0]).unwrap(),
                keeps_for: random.choice([1, 1, 50, u64::MAX]).unwrap(),
                malice: random.choice([0.5, 1.0]).unwrap(),
                bursts: random.choice([(1, 1), (1, 1), (300, 1000), (100, 1500)]).unwrap(),
            };
            world.traffic.add(noisy, world.now);
        }
        world.run(millis(random.u64(2000..6000)));
        // An outage may have begun long before, or at the last moment.
        world.traffic.outage = random.choice([0.0, 0.0, 0.1, 0.5, 0.9, 1.0]).unwrap();
        world.run(millis(random.choice([0, 300, 5000]).unwrap()));
        let kind = if random.u8(..5) == 0 { ReloadKind::Canary } else { ReloadKind::Plain };
        deploy(&mut world, Build::Good, kind);
        world.run(millis(if kind.is_canary() { 5000 } else { 0 }));
        world.send(Event::Promote);
        assert_eq!(outcome(&mut world), None, "seed {seed}: {:?}", world.traffic);
    }
}

#[test]
fn a_release_that_fails_everything_under_load_is_always_rolled_back() {
    for seed in 0..2000 {
        let (mut world, mut random) =
            world_with_clients(seed, 1 + seed as usize % 4, &[100.0, 200.0, 400.0]);
        world.traffic.outage = random.choice([0.0, 0.0, 0.05]).unwrap();
        world.run(millis(random.u64(1000..6000)));
        // The one before must not become the measure.
        for _ in 0..2 {
            deploy(&mut world, Build::Errors, ReloadKind::Plain);
            let cause =
                outcome(&mut world).unwrap_or_else(|| panic!("seed {seed}: {:?}", world.traffic));
            assert!(cause.contains("(100%)") && cause.contains("and gen 1 in "), "{cause}");
            assert!(world.generations().iter().all(|&generation| generation == 1));
        }
    }
}

#[test]
fn errors_roll_nothing_back_when_forced_or_off_and_the_first_release_is_judged_by_its_5xx() {
    for seed in 0..100 {
        let cause = |old, new, kind| {
            let mut world = World::serving(old);
            world.traffic.random.seed(seed);
            world.traffic.add(STEADY, world.now);
            // The old generation has to have the client, or there is nothing to compare with.
            world.run(millis(1000));
            world.on_disk.1 = new;
            deploy(&mut world, Build::Errors, kind);
            outcome(&mut world)
        };
        let unjudged = || Plan { max_error_rate: None, ..plan(2) };
        assert!(cause(plan(2), plan(2), ReloadKind::Plain).is_some(), "seed {seed}");
        assert_eq!(cause(plan(2), plan(2), ReloadKind::Forced), None);
        assert_eq!(cause(plan(2), unjudged(), ReloadKind::Plain), None);
    }
}

fn with_canary() -> World {
    let mut world = World::serving(plan(4));
    deploy(&mut world, Build::Good, ReloadKind::Canary);
    world.run(millis(100_000));
    assert_eq!(
        (world.supervisor.state(), world.generations()),
        (ServerState::Canary, vec![1, 1, 1, 1, 2])
    );
    world
}

#[test]
fn during_a_canary_workers_are_scaled_and_recycled_and_a_hup_waits() {
    let mut world = with_canary();
    world.send(Event::Reload(ReloadKind::Plain));
    world.send(Event::Scale(Scale::To(3)));
    for id in [0, 4].map(WorkerId) {
        world.send(Event::WorkerReported(
            id,
            Report::Replace { reason: Restart::MaxAge, cause: String::new() },
        ));
    }
    world.run(millis(10_000));
    assert!(![0, 4].iter().any(|&id| world.workers.contains_key(&WorkerId(id))));
    assert!(world.supervisor.is_settled());
    assert_eq!(
        (world.generations().len(), world.smoke_tested, world.supervisor.state()),
        (4, 1, ServerState::Canary)
    );
    world.send(Event::Promote);
    world.run(millis(10_000));
    assert_eq!(world.generations(), [3; 3]);
}

#[test]
fn a_canary_ends_by_its_crash_its_errors_or_a_rollback() {
    let mut worlds = [(); 3].map(|()| with_canary());
    worlds[0].crash(WorkerId(4));
    worlds[1].send(Event::Rollback);
    worlds[2].releases.insert(2, Build::Errors);
    worlds[2].traffic.add(Client { keeps_for: 1, ..STEADY }, worlds[2].now);
    for mut world in worlds {
        assert!(outcome(&mut world).is_some());
        assert_eq!(world.generations(), [1; 4]);
    }
}

#[test]
fn nothing_holds_up_the_way_back_from_a_confirmed_reload() {
    let mut world = World::serving(Plan { retire_timeout: millis(600_000), ..plan(1) });
    assert!(world.supervisor.objection(&Event::Rollback).is_some());
    for _ in 0..4 {
        world.workers.values_mut().for_each(|worker| worker.is_busy = true);
        deploy(&mut world, Build::Good, ReloadKind::Plain);
        assert_eq!(outcome(&mut world), None);
    }
    world.releases.insert(4, Build::StatesMisfit);
    world.on_disk.0 = Build::TemplateExits;
    world.send(Event::Rollback);
    world.run(millis(200));
    assert_eq!(
        (world.supervisor.state(), world.generations(), world.smoke_tested),
        (ServerState::Serving, vec![6], 4)
    );
    assert!(world.supervisor.objection(&Event::Rollback).is_some());
}

#[test]
fn a_hook_has_no_deadline_until_it_is_stopped() {
    let mut world = World::serving(plan(2));
    deploy(&mut world, Build::SlowHook, ReloadKind::Plain);
    assert_eq!(outcome(&mut world), None);

    deploy(&mut world, Build::DeafHook, ReloadKind::Plain);
    world.run(millis(100));
    world.send(Event::Rollback);
    deploy(&mut world, Build::Good, ReloadKind::Plain);
    world.run(millis(19_000));
    assert_eq!(world.templates.keys().collect::<Vec<_>>(), [&2, &3], "two hooks would run at once");
    world.run(millis(5000));
    assert_eq!(world.generations(), [4, 4]);

    for (build, is_clean) in [(Build::SlowHook, true), (Build::DeafHook, false)] {
        let mut world = World::start(build, plan(2));
        world.run(millis(100));
        world.send(Event::Stop(StopSignal::Term));
        world.run(millis(21_000));
        assert_eq!(world.exit, Some(is_clean));
    }
}
