//! A session whose host stops is saved, and goes on wherever its client comes back.
//!
//! The client gets its token only once the session is in Redis, so it cannot be back too early. From the moment
//! of saving the session has no callback, so what it has taken and sent is just what its state knows of.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use tine_shared::subscriptions::MessageId;
use tine_shared::{Moment, note, record};

use super::live::Live;
use super::place::Place;
use super::stream_state::{Ending, StreamState};
use super::{Closed, Session};
use crate::cluster::shelf::{Answer, Awaited, ResumeRequest};
use crate::http::Http;
use crate::http::request::resume;
use crate::http::router::request::Request;
use crate::{Link, Result, State, catch_handler};

/// The longest that a stop waits for Redis to take a session.
const PATIENCE: Duration = Duration::from_secs(5);

/// What is kept of a session whose client has asked to resume. This is a stored format.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Resumable {
    #[serde(with = "serde_bytes")]
    binding: [u8; 32],
    /// How many messages the session has taken from this connection.
    pub taken: u64,
    /// The last id that the client of an event stream has had, apart from tokens.
    pub last_id: String,
    #[serde(skip)]
    step: Step,
}

#[derive(Debug, Default)]
enum Step {
    /// The client has come with this token.
    Presented(String),
    Claiming(Awaited),
    #[default]
    Running,
    Saving {
        token: String,
        awaited: Awaited,
    },
    /// It is in Redis, and what its handles have accepted is on its way.
    Stored,
    /// Its client has been given the token.
    Gone,
}

/// What Redis holds. This is a stored format.
#[derive(Debug, Serialize, Deserialize)]
struct Shelved {
    is_websocket: bool,
    session: State,
    taken: u64,
    topics: Vec<String>,
    /// The last message of the broadcast that it has had its turn at.
    after: MessageId,
    place: Place,
    /// How much was left of its timer, and for how long it was to be kept. Hosts share no clock.
    timer: Option<Duration>,
    window: Duration,
}

impl Resumable {
    pub fn new(ResumeRequest { binding, token }: &ResumeRequest, request: &Request) -> Box<Self> {
        let last_id = request.header(resume::EVENT_ID).unwrap_or_default().to_owned();
        let step = token.clone().map_or(Step::Running, Step::Presented);
        Box::new(Self { binding: *binding, taken: 0, last_id, step })
    }

    /// What moves with the connection.
    pub fn copy(&self) -> Box<Self> {
        Box::new(Self { last_id: self.last_id.clone(), step: Step::Running, ..*self })
    }

    /// With another request, a token leads to nothing, and is not used up.
    fn name_of(&self, token: &str) -> String {
        format!("{:x}", Sha256::new().chain_update(self.binding).chain_update(token).finalize())
    }
}

impl StreamState {
    fn step(&self) -> &Step {
        self.resumable.as_ref().map_or(&Step::Running, |own| &own.step)
    }

    fn set_step(&mut self, step: Step) {
        if let Some(own) = &mut self.resumable {
            own.step = step;
        }
    }

    /// Whether the session may have callbacks.
    #[inline]
    pub fn is_running(&self) -> bool {
        matches!(self.step(), Step::Running)
    }

    /// Whether the session has not begun here, or goes on elsewhere.
    pub fn is_elsewhere(&self) -> bool {
        matches!(self.step(), Step::Presented(_) | Step::Claiming(_) | Step::Gone)
    }
}

impl<S: Session> Live<S> {
    /// Looks for the session of the client's token, if that has one. Returns whether it does.
    pub(super) fn claim(&mut self, link: &mut Link<'_, Http>) -> bool {
        let Some(own) = self.state.resumable.as_deref_mut() else { return false };
        let Step::Presented(token) = &own.step else { return false };
        if link.worker().resume_window().is_some() {
            own.step =
                Step::Claiming(link.worker().unshelve_session(own.name_of(token), link.waker()));
            link.pause();
        } else {
            self.on_claimed(Ok(None), link);
        }
        true
    }

    /// Acts on Redis' answer, if that has come.
    pub(super) fn poll_shelf(&mut self, link: &mut Link<'_, Http>) {
        match self.state.step() {
            Step::Claiming(awaited) => {
                if let Some(answer) = awaited.take() {
                    self.on_claimed(answer, link);
                }
            }
            Step::Saving { token, awaited } => match awaited.take() {
                Some(Ok(_)) => self.on_stored(token.clone(), link),
                Some(Err(cause)) => self.give_up_saving(&cause, link),
                None => {}
            },
            Step::Presented(_) | Step::Running | Step::Stored | Step::Gone => {}
        }
    }

    fn on_claimed(&mut self, answer: Answer, link: &mut Link<'_, Http>) {
        self.state.set_step(Step::Running);
        link.resume();
        let restored = answer.map_err(Into::into).and_then(|found| {
            found.map(|(saved, left)| self.restore(&saved, left, link)).transpose()
        });
        let taken = restored.unwrap_or_else(|cause| {
            if link.worker().route_meter(self.state.route).allows_warning(Moment::now()) {
                note!(Warn, "cannot resume a session of {}: {cause}", self.state.route);
            }
            None
        });
        if self.state.framing.is_websocket() {
            let news = taken.map_or("lost".to_owned(), |taken| format!("resumed {taken}"));
            self.state.send(news.into(), link);
        } else {
            // Or the page would see the token as the id of the events that have none.
            let own = self.state.resumable.as_ref().map(|own| own.last_id.clone());
            self.state.write_id(&own.unwrap_or_default(), link);
        }
        self.start(if taken.is_some() { S::resumed } else { S::open }, link);
    }

    /// Returns how many messages it had taken from its last connection.
    fn restore(&mut self, saved: &[u8], left: Duration, link: &mut Link<'_, Http>) -> Result<u64> {
        let shelved: Shelved = record::decode(saved)?;
        let (endpoint, settings) = (self.endpoint, link.settings());
        self.session =
            catch_handler(|| endpoint.decode(&shelved.session, shelved.is_websocket, settings))??;
        for topic in &shelved.topics {
            link.subscribe(topic);
        }
        link.resume_after(&shelved.after.to_string());
        let waited = shelved.window.saturating_sub(left);
        self.state.clocks.timer =
            shelved.timer.map(|rest| link.now() + rest.saturating_sub(waited));
        self.state.place = shelved.place;
        Ok(shelved.taken)
    }

    /// Whether a stop is to save the session, in place of closing it.
    pub(super) fn is_to_be_saved(&self, code: u16, link: &Link<'_, Http>) -> bool {
        code == Closed::GOING_AWAY
            && self.state.resumable.is_some()
            && link.worker().resume_window().is_some()
    }

    /// For a session that gets no more events, and has nothing under way.
    pub(super) fn shelve(&mut self, link: &mut Link<'_, Http>) {
        match self.send_to_shelf(link) {
            Ok(Some(step)) => {
                // Enough of the drain is left to close it in the usual way.
                let rest = link.settings().drain_timeout - link.close_spread();
                let own = link.now() + PATIENCE.min(rest / 2);
                let until = link.streams_end_at().map_or(own, |end| end.min(own));
                self.state.ending = Ending::Saving { until: Some(until) };
                self.state.set_step(step);
            }
            Ok(None) => self.begin_drain(Closed::GOING_AWAY, link),
            Err(cause) => self.give_up_saving(&cause.to_string(), link),
        }
    }

    /// Returns `None` for a session that cannot move.
    fn send_to_shelf(&mut self, link: &mut Link<'_, Http>) -> Result<Option<Step>> {
        self.state.place.refresh();
        self.state.tell_place(link);
        let (Some(session), Some(own)) = (self.encode()?, &self.state.resumable) else {
            return Ok(None);
        };
        let (topics, after) = link.portable_subscriptions();
        let saved = record::encode(&Shelved {
            is_websocket: self.state.framing.is_websocket(),
            session,
            taken: own.taken,
            topics,
            after,
            place: self.state.place,
            timer: self.state.clocks.timer.map(|due| due - link.now()),
            window: link.worker().resume_window().unwrap_or_default(),
        })?;
        let mut random = [0; 32];
        getrandom::fill(&mut random).map_err(|error| error.to_string())?;
        let token: String = random.iter().map(|byte| format!("{byte:02x}")).collect();
        let awaited = link.worker().shelve_session(own.name_of(&token), saved, link.waker())?;
        Ok(Some(Step::Saving { token, awaited }))
    }

    /// Closes it as any other, unless that has been done.
    pub(super) fn give_up_saving(&mut self, cause: &str, link: &mut Link<'_, Http>) {
        if matches!(self.state.ending, Ending::Saving { .. }) {
            link.worker().0.cluster.shelf.count(Err(cause));
            self.state.set_step(Step::Running);
            self.begin_drain(Closed::GOING_AWAY, link);
            // It has not been polled meanwhile.
            link.waker().wake();
        }
    }

    fn on_stored(&mut self, token: String, link: &mut Link<'_, Http>) {
        let Ending::Saving { until } = &mut self.state.ending else { return };
        *until = None;
        self.state.set_step(Step::Stored);
        self.state.arm(link);
        link.close_remotes();
        let after_letters = link.defer(move |http, _, link| {
            if let Some(live) = Self::of(http).filter(|live| !live.state.is_closing()) {
                live.give_token(&token, link);
            }
        });
        after_letters.complete(Ok(()));
    }

    fn give_token(&mut self, token: &str, link: &mut Link<'_, Http>) {
        if let Some(own) =
            self.state.resumable.as_ref().filter(|_| !self.state.framing.is_websocket())
        {
            self.state.write_id(&resume::event_id(token, &own.last_id), link);
        }
        self.state.set_step(Step::Gone);
        self.state.close(Closed::new(Closed::GOING_AWAY, format!("resume={token}")), link);
        self.state.arm(link);
        link.worker().0.cluster.shelf.count(Ok(()));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Caller;
    use crate::http::stream::session::format_1::holds_encoded;
    use crate::http::syntax::head;

    /// **Never change these samples.** Hosts of two releases resume each other's sessions.
    #[test]
    fn what_redis_holds_keeps_its_name_and_its_form() {
        let head = b"GET /ws?a=1 HTTP/1.1\r\nHost: Example.org\r\nAuthorization: Bearer b\r\n\r\n";
        let head = head::parse(head).unwrap().unwrap();
        let binding = resume::request(&head, &Caller::default(), None).binding;
        assert_eq!(
            Resumable { binding, ..Resumable::default() }.name_of("T"),
            "08b0b5a95da5179c2c1cf8ed8595defc9b4dd86fde1b6c9c678357d946820ca4"
        );

        let shelved = Shelved {
            is_websocket: true,
            session: State::encode(&[1, 2]).unwrap(),
            taken: 3,
            topics: vec!["tea".into()],
            after: MessageId { epoch: 4, number: 5 },
            place: Place::Known,
            timer: Some(Duration::from_millis(1500)),
            window: Duration::from_secs(60),
        };
        let sample = include_bytes!("format_1/shelved.cbor");
        assert_eq!(
            format!("{:?}", record::decode::<Shelved>(sample).unwrap()),
            format!("{shelved:?}")
        );
        assert!(holds_encoded(&record::encode(&shelved).unwrap(), sample));
    }
}
