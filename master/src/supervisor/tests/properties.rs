//! Random events. [`World`] checks each action, and these check where it all ends.

use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;
use tine_shared::message::{Plan, Report, Restart};

use super::world::{Build, World, millis, plan};
use crate::supervisor::{Event, KILL_MARGIN, Scale, StopSignal};

#[derive(Clone, Debug)]
enum Step {
    Wait(u64),
    Reload(Build, Box<Plan>),
    Scale(Scale),
    Crash(Index),
    Freeze(Index),
    Recycle(Index, Restart),
    KillTemplate(Index),
}

fn plans() -> impl Strategy<Value = Plan> {
    (1..7_usize, prop::option::of(1..9_usize), 0..3_u64, 0..2_u64).prop_map(
        |(workers, surge, probation, delay)| Plan {
            surge,
            probation: millis(500 * probation),
            drain_delay: millis(5000 * delay),
            ..plan(workers)
        },
    )
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let builds = prop_oneof![
        5 => Just(Build::Good),
        4 => prop::sample::select(vec![
            Build::SlowWorkers, Build::TemplateExits, Build::TemplateHangs,
            Build::WorkersExit, Build::WorkersHang, Build::StatesMisfit,
        ]),
        1 => (0..3000_u64).prop_map(Build::WorkersCrashAfter),
    ];
    let reasons = prop::sample::select(vec![Restart::MaxRequests, Restart::Panic]);
    let step = prop_oneof![
        6 => prop_oneof![0..30_u64, 0..1500_u64, 0..40_000_u64].prop_map(Step::Wait),
        3 => (builds, plans()).prop_map(|(build, plan)| Step::Reload(build, Box::new(plan))),
        1 => prop_oneof![Just(Scale::Up), Just(Scale::Down), (0..9_usize).prop_map(Scale::To)].prop_map(Step::Scale),
        1 => any::<Index>().prop_map(Step::Crash),
        1 => any::<Index>().prop_map(Step::Freeze),
        2 => (any::<Index>(), reasons).prop_map(|(worker, reason)| Step::Recycle(worker, reason)),
        1 => any::<Index>().prop_map(Step::KillTemplate),
    ];
    prop::collection::vec(step, 0..50)
}

fn pick<T: Copy>(index: Index, among: impl Iterator<Item = T>) -> Option<T> {
    let all: Vec<T> = among.collect();
    (!all.is_empty()).then(|| *index.get(&all))
}

fn play(world: &mut World, steps: Vec<Step>) {
    for step in steps {
        let worker = |index| pick(index, world.workers.keys().copied());
        match step {
            Step::Wait(duration) => world.run(millis(duration)),
            Step::Reload(build, plan) => {
                world.on_disk = (build, *plan);
                world.send(Event::Reload);
            }
            Step::Scale(scale) => world.send(Event::Scale(scale)),
            Step::Crash(index) => worker(index).into_iter().for_each(|id| world.crash(id)),
            Step::Freeze(index) => worker(index).into_iter().for_each(|id| world.freeze(id)),
            Step::Recycle(index, reason) => worker(index).into_iter().for_each(|id| {
                world.send(Event::WorkerReported(
                    id,
                    Report::Replace { reason, cause: String::new() },
                ));
            }),
            Step::KillTemplate(index) => {
                if let Some(generation) = pick(index, world.templates.keys().copied()) {
                    world.send(Event::TemplateExited(generation, "killed".into()));
                }
            }
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_stop_ends_by_its_deadline_with_every_process_reaped(
        first in plans(),
        before in steps(),
        signal in prop::sample::select(vec![StopSignal::Term, StopSignal::Int, StopSignal::Quit]),
        during in steps(),
    ) {
        let mut world = World::start(Build::Good, first);
        play(&mut world, before);
        let plan = world.supervisor.plan();
        let serving = match signal {
            StopSignal::Term => plan.drain_delay + plan.drain_timeout,
            StopSignal::Int => plan.drain_timeout,
            StopSignal::Quit => millis(0),
        };
        // A simulated process takes 1 ms to die, and the template is killed after its workers.
        let deadline = world.now + serving + plan.cleanup_timeout + KILL_MARGIN + millis(2);
        world.send(Event::Stop(signal));
        play(&mut world, during);
        world.run(millis(100_000));
        prop_assert!(world.exit.is_some() && world.now <= deadline);
    }

    #[test]
    fn the_server_settles_on_the_last_good_build(first in plans(), steps in steps(), last in plans()) {
        let mut world = World::serving(first);
        play(&mut world, steps);
        world.run(millis(300_000));
        let before = world.supervisor.generation();
        world.on_disk = (Build::Good, last);
        world.send(Event::Reload);
        world.run(millis(300_000));

        let current = world.supervisor.generation();
        prop_assert!(current > before);
        prop_assert_eq!(world.generations(), vec![current; world.supervisor.wanted()]);
        prop_assert_eq!((world.workers.len(), world.templates.len()), (world.supervisor.wanted(), 1));
        prop_assert_eq!(world.releases.len(), 1);
        let spawned = world.spawned;
        world.run(millis(100_000));
        prop_assert_eq!(world.spawned, spawned);
    }
}
