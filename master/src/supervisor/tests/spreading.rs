//! Evening connections out.

use super::traffic::Client;
use super::verdicts::{STEADY, deploy};
use super::world::{Build, World, millis, plan};
use crate::supervisor::{Event, ReloadKind, Scale, WorkerId};

fn with_pool(workers: usize, pool: usize) -> World {
    let mut world = World::serving(plan(workers));
    world.traffic.add(Client { per_second: 1000.0, pool, ..STEADY }, world.now);
    world.run(millis(100_000));
    world
}

fn connections(world: &mut World) -> Vec<u64> {
    let serving = world.advance_traffic();
    world.traffic.loads(&serving).values().map(|load| load.connections).collect()
}

#[test]
fn after_a_change_all_are_even_and_then_nothing_moves_for_ten_minutes() {
    for (pool, before, after) in [(100, 2, 4), (8, 1, 4), (7, 2, 3), (1, 1, 4), (100, 10, 11)] {
        let mut world = with_pool(before, pool);
        world.send(Event::Scale(Scale::To(after)));
        world.run(millis(5000));
        let (held, mean, given) =
            (connections(&mut world), pool as f64 / after as f64, world.given);
        assert!(
            held.iter().all(|&own| (own as f64 - mean).abs() < (0.3 * mean).max(1.0)),
            "{held:?}"
        );
        world.run(millis(600_000));
        assert_eq!(world.given, given);
    }
}

#[test]
fn a_canary_gets_its_share_of_the_requests_over_however_few_connections() {
    for pool in [1, 2, 5, 30] {
        let mut world = with_pool(2, pool);
        let before = world.traffic.asked[&1][0];
        deploy(&mut world, Build::Good, ReloadKind::Canary);
        world.run(millis(60_000));
        let (old, new) = (world.traffic.asked[&1][0] - before, world.traffic.asked[&2][0]);
        let share = new as f64 / (old + new) as f64;
        assert!(
            (0.27..0.40).contains(&share) && world.given < 80,
            "{pool}: {share}, {} moves",
            world.given
        );
    }
}

#[test]
fn a_canary_that_has_answered_nothing_beside_busy_workers_is_promoted_only_by_force() {
    let mut world = with_pool(1, 1);
    world.freeze(WorkerId(0));
    deploy(&mut world, Build::Good, ReloadKind::Canary);
    world.run(millis(5000));
    let objections =
        [false, true].map(|is_forced| world.supervisor.objection(&Event::Promote { is_forced }));
    assert!(matches!(objections, [Some(cause), None] if cause.contains("answered nothing")));
}
