//! `Protocol`, `Link`, `Remote`, `Save` and `State`.

use std::net::SocketAddr;
use std::time::Duration;

use tine::engine::Meter;
use tine::{
    Completion, Link, Moment, Phase, Protocol, Remote, Result, Save, SendError, Settings, State,
    Worker,
};

/// Answers a line with its number, by the way that the line names. The context is the step.
pub struct Lines(u64);

fn send_result(_: &mut Lines, text: Result<String>, link: &mut Link<'_, Lines>) {
    link.send(text.unwrap_or_default());
}

impl Protocol for Lines {
    type Context = u64;
    const NAME: &'static str = "frozen";
    const ALPN: &'static [&'static str] = &["frozen"];

    fn open(link: &mut Link<'_, Self>) -> Self {
        let _: (Worker, &'static Settings, Meter) = (link.worker(), link.settings(), link.meter());
        let _: (Phase, bool, Option<SocketAddr>) = (link.phase(), link.is_ending(), link.peer());
        let _: [Moment; 2] = [link.now(), link.refresh_clock()];
        let _: (usize, Duration) = (link.unsent(), link.next_close_delay());
        link.pause();
        link.resume();
        link.set_timer(None::<Moment>);
        link.subscribe("news");
        link.unsubscribe("news");
        Self(0)
    }

    fn receive(&mut self, input: &[u8], link: &mut Link<'_, Self>) -> usize {
        let Some(end) = input.iter().position(|&byte| byte == b'\n') else { return 0 };
        let step: &'static u64 = link.context();
        self.0 += step;
        let answer = format!("{}\n", self.0);
        match &input[..end] {
            b"offload" => link.offload(move || answer, send_result),
            b"defer" => Completion::complete(link.defer(send_result), Ok(answer)),
            b"remote" => {
                let remote: Remote<Self> = link.remote();
                let sent: Result<(), SendError> = remote
                    .call(answer.len(), |_: &mut Self, link: &mut Link<'_, Self>| {
                        link.send(answer)
                    });
                assert!(sent.is_ok() && !remote.is_gone());
            }
            b"close" => link.close(),
            b"close at once" => link.close_without_linger(),
            b"reset" => link.reset(),
            _ => Vec::extend(link.output(), answer.bytes()),
        }
        end + 1
    }

    fn end_of_input(&mut self, link: &mut Link<'_, Self>) {
        link.close_after(Duration::ZERO);
    }

    fn flushed(&mut self, _: &mut Link<'_, Self>) {}

    fn timer(&mut self, _: &mut Link<'_, Self>) {}

    fn published(&mut self, _topic: &str, _payload: &[u8], _: &mut Link<'_, Self>) {}

    fn missed(&mut self, _count: u64, _: &mut Link<'_, Self>) {}

    fn drain(&mut self, link: &mut Link<'_, Self>) {
        if let Phase::Serving | Phase::LameDuck | Phase::Cleanup = link.phase() {
            return;
        }
        link.close();
    }

    fn closed(&mut self, _: &mut Link<'_, Self>) {}

    fn is_idle(&self) -> bool {
        true
    }

    fn save(&self) -> Save {
        let _: [fn() -> Save; 2] = [Save::later, Save::never];
        let _: Result<State> = State::encode(&self.0);
        Save::now(&self.0).route("lines").farewell("bye\n")
    }

    fn restore(state: &State, _step: &'static u64) -> Result<Self> {
        state.decode::<u64>().map(Self)
    }

    fn resumed(&mut self, _: &mut Link<'_, Self>) {}
}

/// Has only what the trait requires.
pub struct Mute;

impl Protocol for Mute {
    type Context = ();

    fn open(_: &mut Link<'_, Self>) -> Self {
        Self
    }

    fn receive(&mut self, input: &[u8], _: &mut Link<'_, Self>) -> usize {
        input.len()
    }
}
