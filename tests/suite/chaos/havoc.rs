//! The upsets: what an operator, a bad release or the kernel does to a running server.

use std::fs;
use std::os::unix::fs::symlink;
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use tine_tests::Signal::{SIGCONT, SIGHUP, SIGKILL, SIGSTOP, SIGTERM, SIGTTIN, SIGTTOU};
use tine_tests::{Process, Server, Site, WebSocket, assert_contains, wait_until};

use super::traffic::Traffic;
use crate::fixture;

/// The trait of each release that cannot start, and what its failure says.
const BROKEN: [(&str, &str); 3] = [
    ("main-panics", "DATABASE_URL is not set"),
    ("preload-fails", "the catalogue is corrupt"),
    ("set-up-fails", "the database is down"),
];
const GOOD: &str = "build=good";
const MISFIT: &str = "cart=retyped";

#[derive(Clone, Copy, Debug)]
pub enum Upset {
    /// A reload that the next upsets run into.
    Hup,
    /// A reload that must succeed.
    Reload,
    /// A release that cannot start.
    BrokenRelease,
    /// A release that takes connections on probation, and is then rolled back.
    MisfitRelease,
    /// A canary that takes connections, and is then promoted or rolled back.
    Canary,
    /// A reload, and `ctl rollback` after it.
    Rollback,
    Upgrade,
    /// `ctl restart`.
    Restart,
    Scale,
    Recycle,
    /// SIGSTOP to a worker, and SIGCONT during the next upsets.
    PauseWorker,
    /// The same to any process, the master and the templates included.
    PauseAny,
    /// SIGKILL to a worker in any state.
    KillAny,
    /// SIGKILL to the worker with the most connections.
    KillBusiest,
}

/// The upsets that must harm no connection. Those listed twice come twice as often.
pub const GRACEFUL: [Upset; 15] = {
    use Upset::*;
    [
        Hup,
        Hup,
        Reload,
        BrokenRelease,
        MisfitRelease,
        Canary,
        Rollback,
        Upgrade,
        Restart,
        Scale,
        Scale,
        Recycle,
        Recycle,
        PauseWorker,
        PauseAny,
    ]
};

/// A site with a file for each release, and `app` as a link to the good one.
pub fn site() -> Arc<Site> {
    let site = fixture("");
    for release in BROKEN.map(|(release, _)| release).into_iter().chain([MISFIT, GOOD]) {
        site.deploy(release);
        fs::rename(site.path("app"), site.path(release)).unwrap();
    }
    switch(&site, GOOD);
    site
}

fn switch(site: &Site, release: &str) {
    symlink(release, site.path("next")).unwrap();
    fs::rename(site.path("next"), site.path("app")).unwrap();
}

pub struct Havoc<'a> {
    server: &'a Server,
    traffic: &'a Traffic,
    random: fastrand::Rng,
    workers: usize,
    first_workers: usize,
    pauses: Vec<JoinHandle<()>>,
    /// It stays stopped until it is killed. Any other pause ends on time: with the master stopped
    /// for seconds, publishing rightly fails.
    victim: Arc<Mutex<Option<Process>>>,
}

impl<'a> Havoc<'a> {
    pub fn new(server: &'a Server, traffic: &'a Traffic, random: fastrand::Rng) -> Self {
        let workers = server.workers().len();
        let (pauses, victim) = Default::default();
        Self { server, traffic, random, workers, first_workers: workers, pauses, victim }
    }

    /// Goes through the upsets in rounds, each in a new order, so that even a short run has them all.
    pub fn run(mut self, upsets: &[Upset], time: Duration) {
        let (end, mut round) = (Instant::now() + time, upsets.to_vec());
        while Instant::now() < end {
            self.random.shuffle(&mut round);
            round.iter().for_each(|&upset| self.cause(upset));
            self.traffic.await_progress();
        }
        self.end();
    }

    fn cause(&mut self, upset: Upset) {
        // The same numbers are drawn whatever the server does, so a seed gives one sequence.
        let (pick, millis) = (self.random.usize(..), self.random.u64(..300));
        thread::sleep(Duration::from_micros(self.random.u64(..80_000)));
        println!("{upset:?}");
        self.traffic.check();
        let one_of =
            |processes: Vec<Process>| processes.get(pick % processes.len().max(1)).copied();
        match upset {
            Upset::Hup => self.server.master.signal(SIGHUP),
            Upset::Reload => _ = self.reload(GOOD).unwrap(),
            Upset::BrokenRelease => {
                let (release, cause) = BROKEN[pick % BROKEN.len()];
                let seen = self.server.log().len();
                match self.reload(release) {
                    Err(text) => assert_contains(&text, cause),
                    // The reload of an earlier SIGHUP has come to it first, and so had it rejected.
                    Ok(text) => {
                        assert_contains(&text, "keeping the running binary");
                        assert_contains(&self.server.log()[seen..], cause);
                    }
                }
            }
            Upset::MisfitRelease => self.try_misfit(),
            Upset::Canary => {
                self.order("reload --canary");
                self.traffic.await_progress();
                self.order(if pick % 2 == 0 { "promote" } else { "rollback" });
            }
            Upset::Rollback => {
                self.reload(GOOD).unwrap();
                self.order("rollback");
            }
            Upset::Upgrade => self.replace_master("upgrade", "upgrade complete"),
            Upset::Restart => {
                // It begins the counters and the number of workers anew.
                super::assert_none_closed(self.server);
                self.replace_master("restart", "0 unmovable, 0 unrestorable, 0 lost");
                self.workers = self.first_workers;
            }
            Upset::Scale => {
                let grows = self.workers == 1 || (self.workers < 5 && pick % 2 == 0);
                self.workers = if grows { self.workers + 1 } else { self.workers - 1 };
                self.server.master.signal(if grows { SIGTTIN } else { SIGTTOU });
            }
            Upset::Recycle => {
                one_of(self.server.workers()).into_iter().for_each(|worker| worker.signal(SIGTERM))
            }
            Upset::PauseWorker => self.pause(one_of(self.all_workers()), millis),
            Upset::PauseAny => self.pause(one_of(self.server.site.processes()), millis),
            Upset::KillAny => self.kill(one_of(self.all_workers())),
            Upset::KillBusiest => self.kill_busiest(),
        }
    }

    /// Lets all processes run again, and sees that the server settles.
    fn end(mut self) {
        self.pauses.drain(..).for_each(|pause| pause.join().unwrap());
        self.reload(GOOD).unwrap();
        assert_eq!(self.server.ctl("scale 2").code, 0);
        self.server.await_workers(2, &[]);
    }

    fn order(&self, words: &str) {
        let output = self.server.ctl(words);
        assert_eq!(output.code, 0, "{}", output.text);
    }

    /// It waits for the reload of an earlier SIGHUP, and is rightly refused if a kill has failed that.
    fn replace_master(&self, command: &str, outcome: &str) {
        let mut output = self.server.ctl(command);
        let is_refusal = |line: &str| {
            line.contains("nothing has changed: reload failed") && line.contains("SIGKILL")
        };
        if output.text.lines().any(is_refusal) && self.victim.lock().unwrap().is_some() {
            output = self.server.ctl(command);
        }
        assert_eq!(output.code, 0, "{}", output.text);
        assert_contains(&output.text, outcome);
    }

    fn all_workers(&self) -> Vec<Process> {
        let mut processes = self.server.site.processes();
        processes.retain(|process| process.read("cmdline").contains(": worker"));
        processes
    }

    fn reload(&self, release: &str) -> Result<String, String> {
        switch(&self.server.site, release);
        let output = self.server.ctl("reload");
        switch(&self.server.site, GOOD);
        if output.code == 0 { Ok(output.text) } else { Err(output.text) }
    }

    /// The cart is only bait for the trial. It alone may be closed, if it reaches the other release.
    fn try_misfit(&self) {
        let mut cart = WebSocket::open(self.server.target, "/ws/cart");
        cart.send("").0.read().unwrap();
        match self.reload(MISFIT) {
            Err(cause) => assert_contains(&cause, "route /ws/cart"),
            // The cart was between two workers, and so in no sample.
            Ok(_) => _ = self.reload(GOOD).unwrap(),
        }
    }

    fn pause(&mut self, process: Option<Process>, millis: u64) {
        let (Some(process), victim) = (process, Arc::clone(&self.victim)) else { return };
        process.signal(SIGSTOP);
        self.pauses.push(thread::spawn(move || {
            thread::sleep(Duration::from_millis(millis));
            let victim = victim.lock().unwrap();
            if *victim != Some(process) {
                process.signal(SIGCONT);
            }
        }));
    }

    /// A victim may hand off its connections just in time, and then another must follow.
    fn kill_busiest(&self) {
        let earlier = self.traffic.casualties();
        let descriptors = |worker: &Process| {
            fs::read_dir(format!("/proc/{}/fd", worker.0)).map_or(0, Iterator::count)
        };
        wait_until("a kill to break a connection", || {
            self.kill(self.all_workers().into_iter().max_by_key(descriptors));
            self.traffic.await_progress();
            self.traffic.casualties() > earlier
        });
    }

    /// The victim is stopped first, to learn from the kernel exactly which connections it holds.
    fn kill(&self, victim: Option<Process>) {
        let Some(victim) = victim else { return };
        *self.victim.lock().unwrap() = Some(victim);
        victim.freeze();
        self.traffic.doom(victim.client_ports());
        victim.signal(SIGKILL);
    }
}
