//! Simulated clients, and what each generation answers them.

use std::collections::BTreeMap;

use tine_shared::Moment;

use crate::supervisor::{Responses, Share, WorkerId};

#[derive(Clone, Debug)]
pub struct Client {
    pub per_second: f64,
    /// How many requests it makes on one connection.
    pub keeps_for: u64,
    /// The chance that a request provokes an error, whoever answers it.
    pub malice: f64,
    /// It is active for the first so many milliseconds of each second number.
    pub bursts: (u128, u128),
}

#[derive(Debug)]
pub struct Traffic {
    pub random: fastrand::Rng,
    /// Each with the worker that has its connection, and the requests that it has made on that.
    clients: Vec<(Client, (WorkerId, u64), u64)>,
    /// The chance that a dependency fails a request.
    pub outage: f64,
    at: Moment,
}

impl Default for Traffic {
    /// With a fixed seed, so that every run of a test is the same.
    fn default() -> Self {
        let random = fastrand::Rng::with_seed(0);
        Self { random, clients: Vec::new(), outage: 0.0, at: Moment::default() }
    }
}

impl Traffic {
    pub fn add(&mut self, client: Client, now: Moment) {
        self.clients.push((client, (WorkerId(0), 0), 0));
        self.at = now;
    }

    /// `serving` has each worker's id, its generation, and whether it fails everything.
    pub fn until(
        &mut self,
        now: Moment,
        serving: &[(WorkerId, u64, bool)],
        current: u64,
    ) -> Vec<(u64, Responses)> {
        let (since, random) = (std::mem::replace(&mut self.at, now), &mut self.random);
        let (mut answered, [start, end]) = (
            BTreeMap::<_, Responses>::new(),
            [since, now].map(|at| (at - Moment::default()).as_millis()),
        );
        for (client, place, made) in &mut self.clients {
            let active_until = |at: u128| {
                at / client.bursts.1 * client.bursts.0 + (at % client.bursts.1).min(client.bursts.0)
            };
            let expected =
                (active_until(end) - active_until(start)) as f64 / 1e3 * client.per_second;
            for _ in 0..(2.0 * random.f64() * expected + random.f64()) as u64 {
                let is_first = made.is_multiple_of(client.keeps_for);
                let worker =
                    match serving.iter().find(|&&(id, generation, _)| (id, generation) == *place) {
                        _ if is_first => random.choice(serving),
                        // It moves, to a worker of the current generation.
                        None => serving.iter().find(|(_, generation, _)| *generation == current),
                        kept => kept,
                    };
                let Some(&(id, generation, is_broken)) = worker else { break };
                *place = (id, generation);
                *made += 1;
                let is_error =
                    is_broken || random.f64() < self.outage || random.f64() < client.malice;
                let Responses { all, first } = answered.entry(generation).or_default();
                for share in [all].into_iter().chain(is_first.then_some(first)) {
                    *share = Share {
                        errors: share.errors + u64::from(is_error),
                        total: share.total + 1,
                    };
                }
            }
        }
        answered.into_iter().collect()
    }
}
