//! A raw TCP protocol: it answers the line `T` with `<count> <pid> T`.
//!
//! Run it with `cargo run --example lines`, and talk to it with `nc 127.0.0.1 8080`. Send the
//! master SIGHUP, and the pid changes while the count goes on.

use serde::{Deserialize, Serialize};
use tine::{Link, Protocol, Save, State};

#[derive(Serialize, Deserialize)]
struct Lines {
    count: u64,
    /// How much of an unfinished line is known to hold no line break.
    searched: usize,
}

impl Protocol for Lines {
    type Context = ();

    fn open(_link: &mut Link<'_, Self>) -> Self {
        Self { count: 0, searched: 0 }
    }

    fn receive(&mut self, input: &[u8], link: &mut Link<'_, Self>) -> usize {
        let Some(end) = (self.searched..input.len()).find(|&position| input[position] == b'\n')
        else {
            self.searched = input.len();
            return 0;
        };
        *self = Self { count: self.count + 1, searched: 0 };
        link.send(format!("{} {} ", self.count, std::process::id()));
        link.send(&input[..=end]);
        end + 1
    }

    fn save(&self) -> Save {
        Save::now(self)
    }

    fn restore(state: &State, _context: &()) -> tine::Result<Self> {
        state.decode()
    }
}

fn main() -> tine::Exit {
    tine::Server::tcp::<Lines>(|_worker| Ok(())).run()
}
