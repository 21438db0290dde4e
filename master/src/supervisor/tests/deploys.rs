//! Canaries, rollbacks on request, and `before_release`.

use tine_shared::message::{Plan, Report, Restart};

use super::traffic::Client;
use super::verdicts::{STEADY, deploy, outcome};
use super::world::{Build, World, millis, plan};
use crate::supervisor::{Event, ReloadKind, Scale, ServerState, StopSignal, WorkerId};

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
    world.send(Event::Promote { is_forced: true });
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
