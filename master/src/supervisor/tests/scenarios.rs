//! One rule of the supervisor per test.

use tine_shared::message::{Plan, Report, Restart};

use super::world::{Build, World, millis, plan};
use crate::supervisor::{
    Aftermath, Event, Notice, ReloadKind, Scale, ServerState, StopSignal, WorkerId,
};

fn reload(world: &mut World, build: Build) {
    world.on_disk.0 = build;
    world.send(Event::Reload(ReloadKind::Plain));
}

#[test]
fn no_old_worker_retires_during_probation() {
    let mut world = World::serving(plan(8));
    reload(&mut world, Build::Good);
    world.run(millis(1000));
    assert_eq!(world.generations(), [1, 1, 1, 1, 1, 1, 1, 1, 2, 2]);
    world.run(millis(500));
    assert_eq!((world.generations(), world.templates.len()), (vec![2; 8], 2));
    world.run(millis(1000));
    assert_eq!(world.templates.len(), 1);
    assert!(world.notices.contains(&Notice::ReloadSucceeded { generation: 2 }));
}

#[test]
fn every_kind_of_broken_build_is_rolled_back() {
    use Build::*;
    for build in [
        TemplateExits,
        TemplateHangs,
        WorkersExit,
        WorkersHang,
        StatesMisfit,
        WorkersCrashAfter(200),
        WorkersCrashAfter(1500),
    ] {
        let mut world = World::serving(plan(4));
        reload(&mut world, build);
        world.run(millis(60_000));
        assert_eq!(world.generations(), [1; 4], "{build:?}");
        let has_retired_old = world
            .notices
            .iter()
            .any(|notice| matches!(notice, Notice::WorkerRetiring(name) if name.generation == 1));
        assert_eq!(has_retired_old, build == WorkersCrashAfter(1500), "{build:?}");
    }
}

#[test]
fn reloads_that_come_meanwhile_merge_into_one() {
    let mut world = World::serving(plan(2));
    (0..100).for_each(|_| reload(&mut world, Build::Good));
    world.run(millis(60_000));
    assert_eq!(world.generations(), [3, 3]);
}

#[test]
fn no_replacement_starts_while_four_times_n_retire() {
    let mut world = World::serving(Plan { worker_timeout: None, ..plan(1) });
    for _ in 0..8 {
        let (&id, _) = world.workers.iter().find(|(_, worker)| worker.serving).unwrap();
        world.freeze(id);
        world.send(Event::WorkerReported(
            id,
            Report::Replace { reason: Restart::MaxAge, cause: String::new() },
        ));
        world.run(millis(100));
    }
    assert_eq!((world.workers.len(), world.generations().len()), (5, 1));
}

/// Deploys `count` times, and leaves a long request in each old worker.
fn deploy_with_long_requests(world: &mut World, count: usize) {
    for _ in 0..count {
        world.workers.values_mut().for_each(|worker| worker.is_busy = true);
        reload(world, Build::Good);
        world.run(millis(1500));
        world.run(millis(if world.supervisor.generation() > 4 { 0 } else { 1000 }));
    }
}

fn aftermath(world: &World) -> Option<Aftermath> {
    world.notices.iter().find_map(|notice| match notice {
        Notice::ReloadFailed { aftermath, .. } => Some(*aftermath),
        _ => None,
    })
}

fn serving_worker(world: &World, generation: u64) -> WorkerId {
    let mut serving = world.workers.iter().filter(|(_, worker)| worker.serving);
    *serving.find(|(_, worker)| worker.generation == generation).unwrap().0
}

#[test]
fn a_rollback_goes_on_while_four_times_n_retire() {
    let mut world = World::serving(plan(2));
    deploy_with_long_requests(&mut world, 4);
    assert_eq!((world.generations(), world.workers.len()), (vec![5, 5], 10));
    world.crash(serving_worker(&world, 5));
    assert_eq!((aftermath(&world), world.supervisor.state()), (None, ServerState::Reloading));
    world.run(millis(100));
    assert_eq!((aftermath(&world), world.generations()), (Some(Aftermath::RolledBack), vec![4, 4]));
}

#[test]
fn a_reload_that_is_held_up_says_so_again_and_again() {
    let mut world = World::serving(plan(1));
    deploy_with_long_requests(&mut world, 5);
    world.run(millis(25_000));
    let is_reminder = |notice: &&Notice| matches!(notice, Notice::HeldUp { retiring: 4, .. });
    assert_eq!(world.notices.iter().filter(is_reminder).count(), 3);
    world.run(millis(15_000));
    assert_eq!((world.supervisor.hold_up(), world.generations()), (None, vec![6]));
}

#[test]
fn a_rollback_to_a_build_that_no_longer_starts_says_what_serves_and_lets_the_fix_in() {
    for broken in [Build::WorkersExit, Build::WorkersHang] {
        let mut world = World::serving(plan(2));
        reload(&mut world, Build::Good);
        world.run(millis(1500));
        world.releases.insert(1, broken);
        world.crash(serving_worker(&world, 2));
        reload(&mut world, Build::Good);
        world.run(millis(60_000));
        assert_eq!(aftermath(&world), Some(Aftermath::Incomplete { left: 1 }));
        assert_eq!(world.generations(), [3, 3]);
    }
}

#[test]
fn a_failure_after_a_limit_rolls_back() {
    for failure in [Restart::Panic, Restart::Watchdog] {
        let mut world = World::serving(plan(2));
        reload(&mut world, Build::Good);
        world.run(millis(500));
        let id = serving_worker(&world, 2);
        for reason in [Restart::MaxRequests, failure] {
            world.send(Event::WorkerReported(id, Report::Replace { reason, cause: String::new() }));
        }
        world.run(millis(5000));
        assert_eq!(
            (aftermath(&world), world.generations()),
            (Some(Aftermath::RolledBack), vec![1, 1])
        );
    }
}

#[test]
fn a_reload_is_confirmed_once_its_connections_are_placed_or_given_up_on() {
    for (stuck_for, confirmed_after) in [(4000, 100), (11_000, 1500)] {
        let mut world = World::serving(plan(1));
        world.is_queue_stuck = true;
        reload(&mut world, Build::Good);
        world.run(millis(stuck_for));
        assert_eq!(world.supervisor.state(), ServerState::Reloading);
        world.is_queue_stuck = stuck_for > 10_000;
        world.run(millis(confirmed_after));
        assert!(world.notices.contains(&Notice::ReloadSucceeded { generation: 2 }));
    }
}

#[test]
fn a_scaled_count_holds_until_the_setting_changes() {
    let mut world = World::serving(plan(2));
    world.send(Event::Scale(Scale::To(5)));
    for (setting, expected) in [(2, 5), (3, 3)] {
        world.on_disk.1.workers = setting;
        reload(&mut world, Build::Good);
        world.run(millis(5000));
        assert_eq!(world.generations().len(), expected);
    }
}

#[test]
fn workers_that_die_together_are_replaced_at_once_but_a_streak_backs_off() {
    let mut world = World::serving(plan(4));
    (0..4).for_each(|row| world.crash(WorkerId(row)));
    world.run(millis(10));
    assert_eq!(world.generations().len(), 4);

    world.releases.insert(1, Build::WorkersExit);
    world.crash(WorkerId(0));
    world.run(millis(60_000));
    assert!((10..25).contains(&(world.spawned - 8)), "{} attempts in a minute", world.spawned - 8);
}

#[test]
fn a_first_start_that_fails_ends_the_server() {
    for build in
        [Build::TemplateExits, Build::TemplateHangs, Build::WorkersExit, Build::WorkersHang]
    {
        let mut world = World::start(build, plan(2));
        world.run(millis(60_000));
        assert_eq!(world.exit, Some(false), "{build:?}");
    }
}

#[test]
fn the_watchdog_kills_a_silent_worker_but_not_for_time_that_the_master_missed() {
    let mut world = World::serving(plan(1));
    world.freeze(WorkerId(0));
    world.run(millis(4000));
    world.now = world.now + millis(90_000);
    world.send(Event::Tick);
    world.run(millis(20_000));
    assert_eq!(world.spawned, 1);
    world.run(millis(12_000));
    assert_eq!(world.spawned, 2);
}

#[test]
fn only_term_waits_and_only_a_second_int_cuts() {
    let mut world = World::serving(Plan { drain_delay: millis(5000), ..plan(1) });
    world.freeze(WorkerId(0));
    let states = [StopSignal::Term, StopSignal::Term, StopSignal::Int].map(|signal| {
        world.send(Event::Stop(signal));
        world.run(millis(1000));
        world.supervisor.state()
    });
    assert_eq!(states, [ServerState::LameDuck, ServerState::LameDuck, ServerState::Draining]);
    world.run(millis(5000));
    assert_eq!(world.exit, None);
    world.send(Event::Stop(StopSignal::Int));
    world.run(millis(4600));
    assert_eq!(world.exit, Some(false));
}
