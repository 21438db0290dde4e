//! Simulated clients, and what each generation answers them.

use std::collections::BTreeMap;
use std::time::Duration;

use tine_shared::Moment;
use tine_shared::message::Selection;

use crate::supervisor::{Load, Loads, LoopId, Responses, Share, WorkerId};

/// A client's requests between two looks are made in at most so many groups.
const GROUPS: u64 = 16;

#[derive(Clone, Debug)]
pub struct Client {
    pub per_second: f64,
    /// How many connections it takes turns on, and how many requests it makes on one.
    pub pool: usize,
    pub keeps_for: u64,
    /// The chance that a request provokes an error, whoever answers it.
    pub malice: f64,
    /// It is active for the first so many milliseconds of each second number.
    pub bursts: (u128, u128),
}

/// A worker that takes connections.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Server {
    pub id: WorkerId,
    pub generation: u64,
    pub fails_everything: bool,
}

#[derive(Clone, Copy, Debug, Default)]
struct Connection {
    server: Option<Server>,
    made: u64,
    has_met_server: bool,
}

#[derive(Debug, Default)]
pub struct Traffic {
    clients: Vec<(Client, Vec<Connection>)>,
    /// The chance that a dependency fails a request.
    pub outage: f64,
    /// How long a success takes, and an error.
    pub latencies: [Duration; 2],
    /// Each with its end, and its generation.
    pending: Vec<(Moment, u64, Responses)>,
    requests: BTreeMap<WorkerId, u64>,
    /// What each generation has been asked, without an outage and during one.
    pub asked: BTreeMap<u64, [u64; 2]>,
    pub errors: BTreeMap<u64, u64>,
    at: Moment,
}

impl Traffic {
    pub fn add(&mut self, client: Client, now: Moment) {
        let connections = vec![Connection::default(); client.pool];
        self.clients.push((client, connections));
        self.at = now;
    }

    /// Makes the requests that are due by now.
    pub fn advance(
        &mut self,
        now: Moment,
        serving: &[Server],
        current: u64,
        random: &mut fastrand::Rng,
    ) {
        let since = std::mem::replace(&mut self.at, now);
        let [start, end] = [since, now].map(|at| (at - Moment::default()).as_millis());
        for (client, connections) in &mut self.clients {
            let active_until = |at: u128| {
                at / client.bursts.1 * client.bursts.0 + (at % client.bursts.1).min(client.bursts.0)
            };
            let expected =
                (active_until(end) - active_until(start)) as f64 / 1e3 * client.per_second;
            let count = ((0.5 + random.f64()) * expected + random.f64()) as u64;
            let groups = count.min(GROUPS);
            for group in 0..groups {
                let size = (count + group) / groups;
                let began =
                    since + (now - since).mul_f64((group as f64 + random.f64()) / groups as f64);
                let connection = &mut connections[random.usize(..client.pool)];
                let is_new = connection.made == 0 || connection.made >= client.keeps_for;
                if is_new || !connection.server.is_some_and(|server| serving.contains(&server)) {
                    // One that moves goes to a worker of the current generation.
                    let open: Vec<_> = serving
                        .iter()
                        .filter(|server| is_new || server.generation == current)
                        .collect();
                    let made = if is_new { 0 } else { connection.made };
                    *connection = Connection {
                        server: random.choice(open).copied(),
                        made,
                        has_met_server: false,
                    };
                }
                let Some(server) = connection.server else { continue };
                let chance = if server.fails_everything {
                    1.0
                } else {
                    1.0 - (1.0 - self.outage) * (1.0 - client.malice)
                };
                let errors = (size as f64 * chance + random.f64()) as u64;
                let firsts = u64::from(!connection.has_met_server).max(size / client.keeps_for);
                let first_errors =
                    (firsts as f64 * errors as f64 / size as f64 + random.f64()) as u64;
                connection.made += size;
                connection.has_met_server = true;
                *self.requests.entry(server.id).or_default() += size;
                self.asked.entry(server.generation).or_default()[usize::from(self.outage > 0.0)] +=
                    size;
                let parts = [(size - errors, firsts - first_errors), (errors, first_errors)];
                for (is_error, (total, first)) in
                    [0, 1].into_iter().zip(parts).filter(|(_, part)| part.0 > 0)
                {
                    let [all, first] =
                        [total, first].map(|total| Share { errors: total * is_error, total });
                    let error_time = self.latencies[1] * all.errors as u32;
                    let responses = Responses { all, first, error_time, ..Responses::default() };
                    self.pending.push((
                        began + self.latencies[is_error as usize],
                        server.generation,
                        responses,
                    ));
                }
            }
        }
    }

    pub fn take_responses(&mut self, now: Moment) -> Vec<(u64, Responses)> {
        let mut answered = BTreeMap::<_, Responses>::new();
        for (_, generation, responses) in self.pending.extract_if(.., |(end, ..)| *end <= now) {
            *self.errors.entry(generation).or_default() += responses.all.errors;
            let sum = answered.entry(generation).or_default();
            *sum = *sum + responses;
        }
        for (_, generation, responses) in &self.pending {
            answered.entry(*generation).or_default().pending += responses.all.total;
        }
        answered.into_iter().collect()
    }

    pub fn loads(&self, serving: &[Server]) -> Loads {
        let lasting =
            self.clients.iter().filter(|(client, _)| client.keeps_for > 1).flat_map(|(_, all)| all);
        let load = |server: &Server| Load {
            connections: lasting
                .clone()
                .filter(|connection| connection.server == Some(*server))
                .count() as u64,
            requests: self.requests.get(&server.id).copied().unwrap_or(0),
            is_full: false,
        };
        serving
            .iter()
            .map(|server| (LoopId { worker: server.id, number: 0 }, load(server)))
            .collect()
    }

    /// Returns how many connections have moved.
    pub fn give(&mut self, from: WorkerId, to: Server, selection: Selection) -> u64 {
        let count = match selection {
            Selection::Surplus { count, .. } => count as usize,
            Selection::Busy => 1,
            Selection::Probes => 0,
        };
        let lasting = self
            .clients
            .iter_mut()
            .filter(|(client, _)| client.keeps_for > 1)
            .flat_map(|(_, all)| all);
        let own =
            lasting.filter(|connection| connection.server.is_some_and(|server| server.id == from));
        own.take(count)
            .map(|own| *own = Connection { server: Some(to), has_met_server: false, ..*own })
            .count() as u64
    }
}
