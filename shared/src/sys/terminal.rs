//! Writing to a terminal from the background.
//!
//! With `stty tostop`, such a write raises SIGTTOU and is then tried again, for ever if the signal
//! is handled; see termios(3).

use nix::libc;
use nix::sys::signal::{SigSet, Signal};

/// Lets the calling thread write. A subprocess would inherit this, so it suits only tine's own.
pub fn allow_background_writes() {
    let _ = SigSet::from(Signal::SIGTTOU).thread_block();
}

/// Gives up the controlling terminal, if there is one, so that job control no longer applies to
/// this process and its descendants. Its descriptors for the terminal go on working.
pub fn leave_terminal() {
    // SAFETY: the path is a C string, and the descriptor is this function's own. All three calls
    // are async-signal-safe.
    unsafe {
        let flags = libc::O_RDONLY | libc::O_NONBLOCK | libc::O_CLOEXEC;
        let terminal = libc::open(c"/dev/tty".as_ptr(), flags);
        if terminal >= 0 {
            libc::ioctl(terminal, libc::TIOCNOTTY);
            libc::close(terminal);
        }
    }
}
