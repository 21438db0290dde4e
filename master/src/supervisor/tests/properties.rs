//! Random events. [`World`] checks each action, and these check where it all ends.

use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;
use tine_shared::message::{Plan, Report, Restart};

use super::world::{Build, World, millis, plan};
use crate::supervisor::{
    Aftermath, Event, KILL_MARGIN, Notice, ReloadKind, Scale, ServerState, StopSignal,
};

#[derive(Clone, Debug)]
enum Step {
    Wait(u64),
    Reload(Build, Box<Plan>),
    Canary(Build),
    Promote,
    Rollback,
    Scale(Scale),
    Crash(Index),
    Freeze(Index),
    Recycle(Index, Restart),
    KillTemplate(Index),
    /// Every worker gets a long request, and so will be slow to retire.
    LongRequests,
    FullReceivers(bool),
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
            Build::WorkersExit, Build::WorkersHang, Build::StatesMisfit, Build::SlowHook, Build::DeafHook,
        ]),
        1 => (0..3000_u64).prop_map(Build::WorkersCrashAfter),
    ];
    let reasons = prop::sample::select(vec![
        Restart::MaxRequests,
        Restart::MaxAge,
        Restart::Panic,
        Restart::Watchdog,
    ]);
    let step = prop_oneof![
        6 => prop_oneof![0..30_u64, 0..1500_u64, 0..40_000_u64].prop_map(Step::Wait),
        3 => (builds.clone(), plans()).prop_map(|(build, plan)| Step::Reload(build, Box::new(plan))),
        1 => prop_oneof![Just(Scale::Up), Just(Scale::Down), (0..9_usize).prop_map(Scale::To)].prop_map(Step::Scale),
        1 => builds.prop_map(Step::Canary),
        1 => Just(Step::Promote),
        1 => Just(Step::Rollback),
        1 => any::<Index>().prop_map(Step::Crash),
        1 => any::<Index>().prop_map(Step::Freeze),
        2 => (any::<Index>(), reasons).prop_map(|(worker, reason)| Step::Recycle(worker, reason)),
        1 => any::<Index>().prop_map(Step::KillTemplate),
        3 => Just(Step::LongRequests),
        1 => any::<bool>().prop_map(Step::FullReceivers),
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
                world.send(Event::Reload(ReloadKind::Plain));
            }
            Step::Canary(build) => {
                world.on_disk.0 = build;
                world.send(Event::Reload(ReloadKind::Canary));
            }
            Step::Promote => world.send(Event::Promote { is_forced: true }),
            Step::Rollback => world.send(Event::Rollback),
            Step::Scale(scale) => world.send(Event::Scale(scale)),
            Step::Crash(index) => worker(index).into_iter().for_each(|id| world.crash(id)),
            Step::Freeze(index) => worker(index).into_iter().for_each(|id| world.freeze(id)),
            Step::Recycle(index, reason) => worker(index).into_iter().for_each(|id| {
                world.send(Event::WorkerReported(
                    id,
                    Report::Replace { reason, cause: String::new() },
                ));
            }),
            Step::LongRequests => {
                world.workers.values_mut().for_each(|worker| worker.is_busy = true)
            }
            Step::FullReceivers(are_full) => world.is_queue_stuck = are_full,
            Step::KillTemplate(index) => {
                if let Some(generation) = pick(index, world.templates.keys().copied()) {
                    world.send(Event::TemplateExited(generation, "killed".into()));
                }
            }
        }
    }
}

fn seeded(cases: u32) -> ProptestConfig {
    let rng_seed = RngSeed::Fixed(1);
    ProptestConfig { cases, rng_seed, failure_persistence: None, ..ProptestConfig::default() }
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn a_rollback_is_done_within_a_second_whatever_is_retiring(
        workers in 1..7_usize,
        earlier in prop::collection::vec((0..3_u8, any::<Index>()), 0..12),
        crash_after in 0..2500_u64,
        are_receivers_full: bool,
    ) {
        let mut world = World::serving(Plan { retire_timeout: millis(120_000), ..plan(workers) });
        world.is_queue_stuck = are_receivers_full;
        for (kind, worker) in earlier {
            let upset = match kind {
                0 => Step::Recycle(worker, Restart::MaxRequests),
                _ => Step::Reload(Build::Good, Box::new(world.on_disk.1.clone())),
            };
            if world.supervisor.hold_up().is_none() {
                play(&mut world, vec![Step::LongRequests, upset, Step::Wait(13_000)]);
            }
        }
        world.on_disk.0 = Build::WorkersCrashAfter(crash_after);
        world.send(Event::Reload(ReloadKind::Plain));
        let has = |world: &World, test: fn(&Notice) -> bool| world.notices.iter().any(test);
        for _ in 0..2000 {
            play(&mut world, vec![Step::LongRequests, Step::Wait(100)]);
            if has(&world, |notice| matches!(notice, Notice::RollingBack { .. })) {
                world.run(millis(1000));
                let is_done = |notice: &Notice| {
                    matches!(notice, Notice::ReloadFailed { aftermath: Aftermath::RolledBack, .. })
                };
                prop_assert!(has(&world, is_done));
                return Ok(());
            }
            if world.supervisor.state() == ServerState::Serving {
                // It has outlived its probation.
                return Ok(());
            }
        }
        prop_assert!(false, "the reload never ends");
    }
}

proptest! {
    #![proptest_config(seeded(1000))]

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
        // A canary may be waiting behind another.
        for _ in 0..3 {
            world.send(Event::Promote { is_forced: true });
            world.run(millis(300_000));
        }
        let before = world.supervisor.generation();
        world.on_disk = (Build::Good, last);
        world.send(Event::Reload(ReloadKind::Plain));
        world.run(millis(300_000));

        let count = |test: fn(&&Notice) -> bool| world.notices.iter().filter(test).count();
        prop_assert_eq!(
            count(|notice| matches!(notice, Notice::ReloadStarted { .. })),
            count(|notice| matches!(notice, Notice::ReloadSucceeded { .. } | Notice::ReloadFailed { .. }))
        );
        let current = world.supervisor.generation();
        prop_assert!(current > before);
        prop_assert_eq!(world.generations(), vec![current; world.supervisor.wanted()]);
        prop_assert_eq!((world.workers.len(), world.templates.len()), (world.supervisor.wanted(), 1));
        prop_assert_eq!(world.releases.keys().collect::<Vec<_>>(), [&before, &current]);
        let spawned = world.spawned;
        world.run(millis(100_000));
        prop_assert_eq!(world.spawned, spawned);
    }
}
