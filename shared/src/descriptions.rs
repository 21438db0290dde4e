//! What an application has told the crate `metrics` about its metrics, with `describe_counter!` and the like.
//!
//! People write those calls at the top of `main`, where no recorder can be installed yet. So a template
//! listens in on its main thread from before `main`, and passes each call on to whichever recorder there is.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard};

use metrics::{
    Counter, Gauge, Histogram, Key, KeyName, LocalRecorderGuard, Metadata, Recorder, SharedString,
    Unit,
};

/// Further names are not described.
const LIMIT: usize = 2000;

static BY_NAME: Mutex<BTreeMap<String, String>> = Mutex::new(BTreeMap::new());

thread_local! {
    static LISTENING: RefCell<Option<LocalRecorderGuard<'static>>> = const { RefCell::new(None) };
}

/// The descriptions so far, by the names that the application uses.
pub fn all() -> MutexGuard<'static, BTreeMap<String, String>> {
    crate::lock(&BY_NAME)
}

/// Keeps a description.
pub fn add(name: &KeyName, description: &str) {
    let mut all = all();
    if all.len() < LIMIT {
        all.insert(name.as_str().to_owned(), description.to_owned());
    }
}

pub(crate) fn listen_on_this_thread() {
    LISTENING.set(Some(metrics::set_default_local_recorder(&Listener)));
}

fn pass_on<T>(call: impl FnOnce(&dyn Recorder) -> T) -> T {
    LISTENING.take();
    let outcome = metrics::with_recorder(call);
    listen_on_this_thread();
    outcome
}

struct Listener;

impl Recorder for Listener {
    fn describe_counter(&self, name: KeyName, unit: Option<Unit>, description: SharedString) {
        add(&name, &description);
        pass_on(|recorder| recorder.describe_counter(name, unit, description));
    }

    fn describe_gauge(&self, name: KeyName, unit: Option<Unit>, description: SharedString) {
        add(&name, &description);
        pass_on(|recorder| recorder.describe_gauge(name, unit, description));
    }

    fn describe_histogram(&self, name: KeyName, unit: Option<Unit>, description: SharedString) {
        add(&name, &description);
        pass_on(|recorder| recorder.describe_histogram(name, unit, description));
    }

    fn register_counter(&self, key: &Key, metadata: &Metadata<'_>) -> Counter {
        pass_on(|recorder| recorder.register_counter(key, metadata))
    }

    fn register_gauge(&self, key: &Key, metadata: &Metadata<'_>) -> Gauge {
        pass_on(|recorder| recorder.register_gauge(key, metadata))
    }

    fn register_histogram(&self, key: &Key, metadata: &Metadata<'_>) -> Histogram {
        pass_on(|recorder| recorder.register_histogram(key, metadata))
    }
}
