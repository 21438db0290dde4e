//! An application in memory: tine's own connections, on a clock that the test moves.

use std::cell::RefCell;
use std::io::{self, Read, Write};
use std::ops::Deref;
use std::rc::Rc;
use std::time::{Duration, Instant};
use std::{fmt, thread};

use tine_shared::record::{self, Record};
use tine_worker::{Http, Simulation};

use super::client::{Pipe, expect};
use super::{Client, PATIENCE, Stream};
use crate::{Result, Router, Settings, Worker};

type Connection = Rc<RefCell<Simulation<Http>>>;
type Context = &'static tine_worker::App;
/// Runs a step where the application's code can run, and then lets a moment pass.
type Turn = Box<dyn Fn(&[Context], &mut dyn FnMut())>;
type SetUp = Box<dyn FnMut() -> Result<Context>>;

/// One worker of an application, with no port and no fork. It has the methods of a [`Client`].
///
/// It runs handlers and sessions, and has a store of its own. It runs no tasks, timers, hooks or readiness checks of
/// the worker.
pub struct App {
    engine: Rc<Engine>,
    client: Client,
}

struct Engine {
    worker: Worker,
    /// What each set-up has made. New clients get the last.
    contexts: RefCell<Vec<Context>>,
    set_up: RefCell<SetUp>,
    connections: RefCell<Vec<Connection>>,
    turn: Turn,
}

impl App {
    /// Serves a router. It has no set-up, so the router outlives a [`reload`](Self::reload).
    #[track_caller]
    pub fn new(router: Router) -> Self {
        let worker = detached_worker();
        let context = expect(context_of(worker, router), "the set-up");
        Self::with(worker, Box::new(move || Ok(context)), Box::new(plain_turn))
    }

    /// Serves what a set-up returns, as [`Server::http_with`](crate::Server::http_with) does.
    #[track_caller]
    pub fn http_with(mut set_up: impl FnMut(Worker) -> Result<Router> + 'static) -> Self {
        let worker = detached_worker();
        let set_up = move || context_of(worker, set_up(worker)?);
        Self::with(worker, Box::new(set_up), Box::new(plain_turn))
    }

    /// Serves what an async set-up returns, as [`Server::tower`](crate::Server::tower) does. Its runtime
    /// runs while the test waits for something.
    #[cfg(feature = "tower")]
    #[track_caller]
    pub fn tower<F, A>(mut set_up: impl FnMut(crate::tower::AsyncWorker) -> F + 'static) -> Self
    where
        F: Future<Output = Result<A>>,
        A: crate::tower::Application,
    {
        let worker = detached_worker();
        let runtime = expect(tine_worker::tower::Runtime::for_test(worker), "starting a runtime");
        let runtime = Rc::new(runtime);
        let own = Rc::clone(&runtime);
        Self::with(
            worker,
            Box::new(move || own.set_up(&mut set_up)),
            Box::new(move |contexts, step| runtime.turn(contexts, step)),
        )
    }

    #[track_caller]
    fn with(worker: Worker, mut set_up: SetUp, turn: Turn) -> Self {
        let contexts = RefCell::new(vec![expect(set_up(), "the set-up")]);
        let (set_up, connections) = (RefCell::new(set_up), RefCell::default());
        let engine = Rc::new(Engine { worker, contexts, set_up, connections, turn });
        Self { client: engine.client(None), engine }
    }

    /// The application's worker: to [publish](Worker::publish) to its sessions, for one.
    pub fn worker(&self) -> Worker {
        self.engine.worker
    }

    /// A client that comes by the listener of this name.
    pub fn on_listener(&self, name: &str) -> Client {
        self.engine.client(Some(name.to_owned()))
    }

    /// Moves the clock of the sessions' timers and of the store forward. tokio's own clock is the real one.
    pub fn advance(&self, duration: Duration) {
        tine_worker::advance_store_clock(self.engine.worker, duration);
        self.engine.each(|connection| connection.wait(duration));
    }

    /// Does as a reload does. The set-up runs again, so what it kept in memory is gone, and the store is not. Each
    /// open session is saved once it is between two messages, dropped, and restored. One that cannot be gets
    /// close code 1012.
    #[track_caller]
    pub fn reload(&self) {
        let context = expect(self.engine.set_up.borrow_mut()(), "the set-up");
        self.engine.contexts.borrow_mut().push(context);
        let before: Vec<_> = self
            .engine
            .connections
            .borrow()
            .iter()
            .map(|open| (Rc::clone(open), open.borrow().moves))
            .collect();
        self.engine.each(|connection| {
            connection.next_context = Some(context);
            connection.retire();
        });
        let is_done = |(connection, moves): &(Connection, usize)| {
            let connection = connection.borrow();
            connection.moves > *moves || connection.is_closed() || connection.stays()
        };
        expect(
            self.engine.wait_for(|| before.iter().all(is_done).then_some(())),
            "waiting for the sessions to move",
        );
    }

    /// Does as if this host stopped and another of its fleet took its place. Every stream ends, and the set-up runs
    /// again. A session that was opened with `tine-resume=new` is saved: open its URL again, with the
    /// [token](Stream::resume_token) in place of `new`.
    #[track_caller]
    pub fn stop(&self) {
        self.engine.each(Simulation::drain);
        let have_ended = || {
            self.engine.each(|connection| connection.wait(Duration::ZERO));
            let connections = self.engine.connections.borrow();
            connections.iter().all(|connection| connection.borrow().is_parting()).then_some(())
        };
        expect(self.engine.wait_for(have_ended), "waiting for the streams to end");
        let context = expect(self.engine.set_up.borrow_mut()(), "the set-up");
        self.engine.contexts.borrow_mut().push(context);
    }

    /// What would cross a reload for this session. Keep it in a file, for the tests of your next release
    /// to [`restore`](Self::restore).
    #[track_caller]
    pub fn save(&self, stream: &Stream) -> Vec<u8> {
        let Some(pipe) = stream.pipe().downcast_ref::<InMemory>() else {
            panic!("the stream is not of an App")
        };
        let mut record = None;
        let saved = self.engine.wait_for(|| {
            self.engine.turn(&mut || record = pipe.connection.borrow_mut().record());
            record.take()
        });
        let mut record = expect(saved, "saving the session");
        // Its place in this application's broadcast log means nothing in another's.
        if let Some(subscriptions) = &mut record.subscriptions {
            subscriptions.position = Default::default();
        }
        expect(record::encode(&record), "saving the session")
    }

    /// Goes on with a session that an earlier release has [saved](Self::save). The error says what does not
    /// fit, as a reload's would.
    pub fn restore(&self, saved: &[u8]) -> Result<Stream> {
        let record: Record = record::decode(saved)?;
        // A WebSocket's farewell is a close frame.
        let stream =
            if record.farewell.first() == Some(&0x88) { Stream::websocket } else { Stream::events };
        let (connection, mut record, mut outcome) =
            (self.engine.connect(None), Some(record), Ok(()));
        self.engine.turn(&mut || {
            outcome = record
                .take()
                .map_or(Ok(()), |record| connection.connection.borrow_mut().take_over(record));
        });
        outcome?;
        Ok(stream(io::BufReader::new(connection as Box<dyn Pipe>)))
    }
}

fn context_of(worker: Worker, router: Router) -> Result<Context> {
    Ok(Box::leak(Box::new(tine_worker::App::new(worker, router)?)))
}

fn plain_turn(_: &[Context], step: &mut dyn FnMut()) {
    step();
    thread::sleep(Duration::from_micros(200));
}

#[track_caller]
fn detached_worker() -> Worker {
    let mut settings = Settings::default();
    // The test's client answers no ping while the clock is moved.
    settings.ping_interval = None;
    expect(tine_worker::detached_worker(settings), "making a worker")
}

impl Deref for App {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}

impl fmt::Debug for App {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("App").finish_non_exhaustive()
    }
}

impl Engine {
    fn turn(&self, step: &mut dyn FnMut()) {
        tine_worker::as_event_loop(|| (self.turn)(&self.contexts.borrow(), step));
    }

    fn client(self: &Rc<Self>, listener: Option<String>) -> Client {
        let engine = Rc::clone(self);
        Client(Box::new(move || Ok(engine.connect(listener.as_deref()))))
    }

    fn connect(self: &Rc<Self>, listener: Option<&str>) -> Box<InMemory> {
        let contexts = self.contexts.borrow();
        let mut simulation = Simulation::new(contexts[contexts.len() - 1]);
        simulation.has_threads = true;
        if let Some(name) = listener {
            simulation.set_listener(name);
        }
        let connection = Rc::new(RefCell::new(simulation));
        self.connections.borrow_mut().push(Rc::clone(&connection));
        Box::new(InMemory { engine: Rc::clone(self), connection, unread: Default::default() })
    }

    fn each(&self, action: impl Fn(&mut Simulation<Http>)) {
        self.turn(&mut || {
            self.connections.borrow_mut().retain(|connection| {
                action(&mut connection.borrow_mut());
                !connection.borrow().is_closed()
            });
        });
    }

    fn wait_for<T>(&self, mut probe: impl FnMut() -> Option<T>) -> io::Result<T> {
        let deadline = Instant::now() + PATIENCE;
        while Instant::now() < deadline {
            if let Some(found) = probe() {
                return Ok(found);
            }
            self.each(Simulation::settle);
        }
        Err(io::Error::other(format!("nothing has come of it in {PATIENCE:?}")))
    }
}

struct InMemory {
    engine: Rc<Engine>,
    connection: Connection,
    unread: std::collections::VecDeque<u8>,
}

impl Read for InMemory {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.engine.wait_for(|| {
            let connection = &mut self.connection.borrow_mut();
            self.unread.extend(connection.received());
            (!self.unread.is_empty() || connection.is_closed()).then_some(())
        })?;
        self.unread.read(buffer)
    }
}

impl Write for InMemory {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.engine.turn(&mut || self.connection.borrow_mut().send(bytes));
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for InMemory {
    fn drop(&mut self) {
        if !thread::panicking() && !self.connection.borrow().is_closed() {
            self.engine.turn(&mut || self.connection.borrow_mut().leave());
        }
    }
}
