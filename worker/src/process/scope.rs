//! Which of the application's tasks the running code belongs to.

use std::cell::Cell;

thread_local! {
    static CURRENT: Cell<TaskScope> = const { Cell::new(TaskScope::Outside) };
}

/// It decides when a subscription ends, and whose a gauge is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TaskScope {
    /// Set-up, a handler or a hook.
    Outside,
    /// A task or a timer that each worker has.
    Task,
    /// A singleton, by the hash of its name.
    Singleton(u64),
}

impl TaskScope {
    /// That of the calling code.
    pub fn current() -> Self {
        CURRENT.get()
    }

    /// Runs `work` as a part of it. A future needs this at each poll.
    pub fn enter<T>(self, work: impl FnOnce() -> T) -> T {
        tine_shared::with_value(&CURRENT, self, work)
    }
}
