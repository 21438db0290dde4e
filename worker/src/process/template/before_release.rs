//! `before_release`, in a process of its own, since it may start threads and the template must not.

use std::io::Write;
use std::thread;
use std::time::Duration;

use nix::sys::wait::{WaitStatus, waitpid};
use socket2::Socket;
use tine_shared::journal::{self, Causes};
use tine_shared::message::FromTemplate;
use tine_shared::settings::Settings;
use tine_shared::sys::{self, Fork};
use tine_shared::title;

use super::{Template, next_message, send};
use crate::process::lifecycle::Latch;
use crate::{Result, StopToken, catch_handler};

/// The application's `before_release`.
pub type Hook = Box<dyn FnOnce(StopToken) -> Result<()>>;

impl Template {
    /// Returns once the hook has succeeded.
    pub(super) fn run_hook(&self, hook: Hook, settings: &Settings) -> Result<()> {
        send(&self.socket, &FromTemplate::HookBegan)?;
        let _ = std::io::stdout().flush();
        let Fork::Parent { child } = sys::fork()? else { self.be_the_hook(hook, settings) };
        let how = match waitpid(child, None)? {
            WaitStatus::Exited(_, 0) => return Ok(send(&self.socket, &FromTemplate::HookEnded)?),
            WaitStatus::Exited(_, status) => format!("exit status {status}"),
            WaitStatus::Signaled(_, signal, _) => signal.to_string(),
            other => format!("{other:?}"),
        };
        // If it has given a cause, the master keeps that one.
        Err(format!("before_release ended with {how}").into())
    }

    fn be_the_hook(&self, hook: Hook, settings: &Settings) -> ! {
        title::set_name(&self.start.program, "hook");
        journal::set_identity("before_release", self.start.generation);
        let (stop, patience): (&Latch, _) = (Box::leak(Box::default()), settings.drain_timeout);
        let outcome = catch_handler(|| {
            let socket = self.socket.try_clone()?;
            crate::spawn("lifecycle", move || listen(&socket, stop, patience))?;
            hook(StopToken(stop))
        });
        log::logger().flush();
        let _ = std::io::stdout().flush();
        match outcome.flatten() {
            Ok(()) => sys::exit_now(0),
            Err(error) => self.fail(&format!("before_release: {}", Causes(&*error))),
        }
    }
}

/// The master sends nothing meanwhile but its word to stop, and then keeps the deadline, unless it is gone.
fn listen(socket: &Socket, stop: &Latch, patience: Duration) {
    while next_message(socket).is_ok() {
        stop.set();
    }
    stop.set();
    thread::sleep(patience);
    sys::exit_now(1)
}
