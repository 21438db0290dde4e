//! A request's entry among [those in flight](tine_shared::in_flight), for as long as it is handled.

use std::cell::{Cell, RefCell};

use tine_shared::Moment;
use tine_shared::in_flight::{Activity, Listed, ShortMethod, Slot};

use crate::{RouteMeter, Worker};

thread_local! {
    static FREE: RefCell<Vec<&'static Slot>> = const { RefCell::new(Vec::new()) };
    /// The request whose handler is being polled, and the route that that has turned out to be on.
    static POLLED: Cell<Option<&'static Slot>> = const { Cell::new(None) };
    static FOUND: Cell<Option<&'static RouteMeter>> = const { Cell::new(None) };
}

/// It can be sent along with a job, but should come back to the event loop to be dropped. The default
/// lists nothing.
#[derive(Debug, Default)]
#[must_use]
pub struct Listing(Option<&'static Slot>);

impl Worker {
    /// Lists a request, unless the server has a quarter of a million listed.
    #[inline]
    pub(crate) fn list_request(
        self,
        since: Moment,
        method: ShortMethod,
        route: Option<&RouteMeter>,
        activity: Activity,
    ) -> Listing {
        let slot = FREE.with_borrow_mut(|free| free.pop().or_else(|| self.claim_slots(free)));
        Listing(slot.inspect(|slot| {
            slot.fill(since, method, route.and_then(|route| route.series), activity)
        }))
    }

    #[cold]
    fn claim_slots(self, free: &mut Vec<&'static Slot>) -> Option<&'static Slot> {
        free.extend(self.region().in_flight.claim(self.0.series.row as usize)?);
        free.pop()
    }

    /// This worker's, oldest first.
    pub(crate) fn listed_requests(self) -> Vec<Listed> {
        self.region().in_flight.list(|row| row as u64 == self.0.series.row)
    }
}

impl Listing {
    /// Says what the request does now.
    #[inline]
    pub fn set(&self, activity: Activity) {
        if let Some(slot) = self.0 {
            slot.set_activity(activity);
        }
    }

    /// For a job to call as it begins. The listing must outlive that.
    pub fn on_thread(&self) -> impl FnOnce() + Send + use<> {
        let slot = self.0;
        move || _ = slot.inspect(|slot| slot.set_activity(Activity::OnThread(Moment::now())))
    }

    /// Polls the request's handler. Also returns the route that has [claimed](RouteMeter::claim_request) it.
    #[inline]
    pub fn poll<T>(
        &self,
        now: Moment,
        poll: impl FnOnce() -> T,
    ) -> (T, Option<&'static RouteMeter>) {
        // While its handler runs on another thread, that one says what it does.
        let slot = self.0.filter(|slot| !slot.is_on_thread());
        slot.inspect(|slot| slot.set_activity(Activity::OnLoop(now)));
        POLLED.set(slot);
        let outcome = poll();
        POLLED.take().inspect(|slot| slot.set_activity(Activity::Waiting));
        (outcome, FOUND.take())
    }
}

/// Within a handler's poll: lets another thread say what that request does, for as long as it is listed.
pub(crate) fn polled_request_from_afar() -> impl Fn(Activity) + Send {
    let slot = POLLED.take().inspect(|slot| slot.set_activity(Activity::Waiting));
    let listed = slot.map(|slot| (slot, slot.holder()));
    move |activity| {
        if let Some((slot, _)) = listed.filter(|(slot, holder)| slot.holder() == *holder) {
            slot.set_activity(activity);
        }
    }
}

impl RouteMeter {
    /// Within a handler's poll: the route that has claimed its request in this poll.
    pub fn of_polled_request() -> Option<&'static Self> {
        FOUND.get()
    }

    /// For a router within a handler: the request that is being polled is on this route.
    #[inline]
    pub fn claim_request(&'static self) {
        FOUND.set(Some(self));
        if let Some(slot) = POLLED.get() {
            slot.set_route(self.series);
        }
    }
}

impl Drop for Listing {
    #[inline]
    fn drop(&mut self) {
        if let Some(slot) = self.0 {
            slot.clear();
            // This fails in a thread that is ending.
            let _ = FREE.try_with(|free| free.borrow_mut().push(slot));
        }
    }
}
