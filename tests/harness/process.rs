//! Looking at a process through `/proc`.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

/// A process, by its pid.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Process(pub i32);

impl Process {
    /// Every live process that has `entry` (`NAME=value`) in its environment.
    pub fn with_variable(entry: &str) -> Vec<Self> {
        let all = fs::read_dir("/proc")
            .unwrap()
            .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
        all.map(Self)
            .filter(|process| process.read("environ").split('\0').any(|own| own == entry))
            .collect()
    }

    /// One of its files under `/proc`, or nothing if it is gone.
    pub fn read(self, file: &str) -> String {
        String::from_utf8_lossy(&fs::read(format!("/proc/{}/{file}", self.0)).unwrap_or_default())
            .into_owned()
    }

    /// The first number after `field` in one of its files.
    pub fn number(self, file: &str, field: &str) -> u64 {
        let text = self.read(file);
        let line = text.lines().find_map(|line| line.strip_prefix(field)).expect(field);
        line.split_whitespace().next().unwrap().parse().unwrap()
    }

    /// The most memory that it has had resident, in bytes.
    pub fn peak_memory(self) -> u64 {
        self.number("status", "VmHWM:") << 10
    }

    /// The CPU time that it has used, in hundredths of a second.
    pub fn cpu_ticks(self) -> u64 {
        let stat = self.read("stat");
        stat.rsplit(')')
            .next()
            .unwrap()
            .split_whitespace()
            .skip(11)
            .take(2)
            .map(|ticks| ticks.parse::<u64>().unwrap())
            .sum()
    }

    /// How many descriptors it has open.
    pub fn descriptors(self) -> usize {
        fs::read_dir(format!("/proc/{}/fd", self.0)).unwrap().count()
    }

    /// The ports of the clients whose IPv4 connections it holds.
    pub fn client_ports(self) -> BTreeSet<u16> {
        let entries = fs::read_dir(format!("/proc/{}/fd", self.0)).into_iter().flatten().flatten();
        let held: BTreeSet<_> =
            entries.filter_map(|entry| fs::read_link(entry.path()).ok()).collect();
        // One reading of a table that is changing can skip a row.
        let table = self.read("net/tcp") + &self.read("net/tcp");
        let port_if_held = |row: &str| {
            let columns: Vec<_> = row.split_whitespace().collect();
            held.get(Path::new(&format!("socket:[{}]", columns.get(9)?)))?;
            u16::from_str_radix(columns[2].split_once(':')?.1, 16).ok()
        };
        // Other tests leave tens of thousands in TIME_WAIT, which would take seconds to split.
        table.lines().filter(|row| !row.contains(" 06 ")).filter_map(port_if_held).collect()
    }

    /// One file of each of its threads.
    fn per_thread(self, file: &str) -> Vec<String> {
        let threads =
            fs::read_dir(format!("/proc/{}/task", self.0)).into_iter().flatten().flatten();
        threads.filter_map(|thread| fs::read_to_string(thread.path().join(file)).ok()).collect()
    }

    /// Whether it has a thread with this name.
    pub fn has_thread(self, name: &str) -> bool {
        self.per_thread("comm").iter().any(|own| own.trim_end() == name)
    }

    /// Whether it exists, even as a zombie.
    pub fn exists(self) -> bool {
        !self.read("stat").is_empty()
    }

    /// Sends it a signal. It may be gone already.
    pub fn signal(self, signal: Signal) {
        let _ = kill(Pid::from_raw(self.0), signal);
    }

    /// Stops it, and waits until each of its threads has stopped or ended.
    pub fn freeze(self) {
        self.signal(Signal::SIGSTOP);
        crate::wait_until("a process to stop", || {
            self.per_thread("status")
                .iter()
                .all(|status| status.contains("(stopped)") || status.contains("(zombie)"))
        });
    }
}

/// Lets this process open as many descriptors as it may, and makes sure that `needed` fit.
pub fn raise_descriptor_limit(needed: u64) {
    let (_, hard) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
    assert!(
        hard >= needed,
        "this test needs a hard limit of {needed} descriptors (see `ulimit -Hn`)"
    );
    setrlimit(Resource::RLIMIT_NOFILE, hard, hard).unwrap();
}
