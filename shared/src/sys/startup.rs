//! What has to be done before an application's `main` runs.

use std::env;
use std::ffi::OsString;
use std::sync::OnceLock;

use crate::descriptions;
use crate::message::TEMPLATE_VARIABLE;

static ENVIRONMENT: OnceLock<Vec<(OsString, OsString)>> = OnceLock::new();

#[used]
// SAFETY: the loader calls each entry of this section once, on the only thread, when libc is ready. This one
// takes no argument, and needs nothing of Rust's own start-up.
#[unsafe(link_section = ".init_array")]
static BEFORE_MAIN: extern "C" fn() = before_main;

extern "C" fn before_main() {
    original_environment();
    if env::var_os(TEMPLATE_VARIABLE).is_some() {
        descriptions::listen_on_this_thread();
        // Now, so that an application's own hook takes its place, or calls it.
        std::panic::set_hook(Box::new(crate::journal::print_panic));
    }
}

/// The variables that this process was executed with, whatever `main` has set since.
///
/// `/proc/self/environ` has them too, but a binary with capabilities may not read that.
pub fn original_environment() -> &'static [(OsString, OsString)] {
    ENVIRONMENT.get_or_init(|| env::vars_os().collect())
}
