//! The example's gRPC services through reloads and stops, with tonic's client.
//!
//! tonic's `Channel` learns of a GOAWAY only from its next calls, which it cancels without having
//! sent them. hyper-util's pool sends such a call on a new connection, as gRPC's own libraries do;
//! for `Channel`, `resending` does. The server's count shows that no call arrived twice.

use std::collections::HashSet;
use std::error::Error;
use std::sync::Mutex;

use std::thread;

use futures_util::future::{join, join_all};
use hyper_util::client::legacy::Client as Pool;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use proto::EchoRequest;
use proto::echo_client::EchoClient;
use tine_tests::Signal::{SIGINT, SIGTERM};
use tine_tests::{PATIENCE, Server, Site, wait_until};
use tonic::Streaming;
use tonic::client::GrpcService;
use tonic::codegen::{Body, Bytes, StdError};
use tonic::transport::{Channel, Endpoint};
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_client::HealthClient;
use tonic_health::pb::{HealthCheckRequest, HealthCheckResponse};

mod proto {
    tonic::include_proto!("echo");
}

const DEMO: &str = env!("CARGO_BIN_EXE_test-axum-demo");

fn was_never_sent(status: &tonic::Status) -> bool {
    std::iter::successors(status.source(), |&error| error.source())
        .any(|error| error.downcast_ref().is_some_and(hyper::Error::is_canceled))
}

/// Makes a call, and up to `resends` more times if it never left the client.
async fn resending<T, F>(resends: usize, call: impl Fn() -> F) -> tonic::Result<T>
where
    F: Future<Output = tonic::Result<T>>,
{
    for _ in 0..resends {
        match call().await {
            Err(status) if was_never_sent(&status) => {}
            outcome => return outcome,
        }
    }
    call().await
}

/// One channel, whose runtime has a thread of its own: it answers pings while the test blocks.
struct Client {
    runtime: tokio::runtime::Handle,
    channel: Channel,
}

impl Client {
    fn of(server: &Server) -> Self {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let endpoint = Endpoint::from_shared(format!("http://{}", server.address)).unwrap();
        let channel = runtime.block_on(endpoint.timeout(PATIENCE).connect()).unwrap();
        let client = Self { runtime: runtime.handle().clone(), channel };
        thread::spawn(move || runtime.block_on(std::future::pending::<()>()));
        client
    }

    #[track_caller]
    fn wait<T>(&self, work: impl Future<Output = T>) -> T {
        self.runtime.block_on(async { tokio::time::timeout(PATIENCE, work).await }).unwrap()
    }

    fn check(&self, service: &str) -> ServingStatus {
        let request = || HealthCheckRequest { service: service.to_owned() };
        let call = || async { HealthClient::new(self.channel.clone()).check(request()).await };
        self.wait(resending(2, call)).unwrap().get_ref().status()
    }

    fn watch(&self) -> Streaming<HealthCheckResponse> {
        let request = HealthCheckRequest::default;
        let call = || async { HealthClient::new(self.channel.clone()).watch(request()).await };
        self.wait(resending(2, call)).unwrap().into_inner()
    }

    /// Returns nothing if the watch has ended with the status OK.
    fn next(&self, watch: &mut Streaming<HealthCheckResponse>) -> Option<ServingStatus> {
        self.wait(watch.message()).unwrap().map(|reply| reply.status())
    }
}

#[derive(Default)]
struct Tally {
    /// The pid in the answer to each call.
    answers: Mutex<Vec<u32>>,
    failures: Mutex<Vec<String>>,
}

impl Tally {
    fn record(&self, outcome: tonic::Result<u32>) {
        match outcome {
            Ok(pid) => self.answers.lock().unwrap().push(pid),
            Err(status) => self.failures.lock().unwrap().push(format!("{status:?}")),
        }
    }

    fn calls(&self) -> usize {
        self.answers.lock().unwrap().len()
    }
}

/// What tonic's generated client needs beneath it.
trait Transport:
    GrpcService<
        tonic::body::Body,
        ResponseBody: Body<Data = Bytes, Error: Into<StdError> + Send> + Send + 'static,
    > + Clone
{
}

impl Transport for Channel {}
impl Transport for Pool<HttpConnector, tonic::body::Body> {}

struct Caller<T> {
    client: EchoClient<T>,
    resends: usize,
}

impl<T: Transport> Caller<T> {
    async fn say(&self, message: String) -> tonic::Result<u32> {
        let request = || EchoRequest { message: message.clone(), count: 0 };
        let call = || async { self.client.clone().say(request()).await };
        let reply = resending(self.resends, call).await?.into_inner();
        assert_eq!(reply.message, message);
        Ok(reply.pid)
    }

    async fn repeat(&self, message: String) -> tonic::Result<u32> {
        let request = || EchoRequest { message: message.clone(), count: 3 };
        let call = || async { self.client.clone().repeat(request()).await };
        let mut stream = resending(self.resends, call).await?.into_inner();
        let mut pids = Vec::new();
        while let Some(reply) = stream.message().await? {
            assert_eq!(reply.message, message);
            pids.push(reply.pid);
        }
        assert_eq!(pids.len(), 3);
        Ok(pids[0])
    }

    /// Four unary calls and two streams at a time, without a pause.
    async fn load(&self, unary: &Tally, streams: &Tally, is_over: impl Fn() -> bool) {
        let messages = || (0..100_000).take_while(|_| !is_over()).map(|n| format!("call {n}"));
        let sayers = (0..4).map(|_| async {
            for message in messages() {
                unary.record(self.say(message).await);
            }
        });
        let repeaters = (0..2).map(|_| async {
            for message in messages() {
                streams.record(self.repeat(message).await);
            }
        });
        join(join_all(sayers), join_all(repeaters)).await;
    }
}

fn assert_no_call_fails_in_twenty_reloads<T: Transport>(
    caller: impl FnOnce(&Server, Channel) -> Caller<T>,
) {
    let mut server = Site::new(DEMO).start("");
    let Client { runtime, channel } = Client::of(&server);
    let (unary, streams) = <(Tally, Tally)>::default();
    thread::scope(|scope| {
        let reloads = scope.spawn(|| {
            for _ in 0..20 {
                let (old, before) = (server.workers(), unary.calls());
                wait_until("more answers", || unary.calls() > before + 10);
                server.reload();
                server.await_workers(2, &old);
            }
        });
        runtime.block_on(caller(&server, channel).load(&unary, &streams, || reloads.is_finished()));
    });

    println!("{} unary calls, {} streams", unary.calls(), streams.calls());
    for tally in [&unary, &streams] {
        assert_eq!(*tally.failures.lock().unwrap(), [""; 0]);
    }
    let workers: HashSet<_> = unary.answers.lock().unwrap().iter().copied().collect();
    assert!(workers.len() >= 20 && streams.calls() >= 20, "{workers:?}");
    let served = server.metric("tine_requests_total{class=\"2xx\"}");
    assert_eq!(served as usize, unary.calls() + streams.calls());
    assert_eq!(server.stop(), 0);
}

#[test]
fn no_call_over_hypers_pool_fails_in_twenty_reloads() {
    assert_no_call_fails_in_twenty_reloads(|server, _| {
        let mut connector = HttpConnector::new();
        connector.set_nodelay(true);
        let pool = Pool::builder(TokioExecutor::new()).http2_only(true).build(connector);
        let origin = format!("http://{}", server.address).parse().unwrap();
        Caller { client: EchoClient::with_origin(pool, origin), resends: 0 }
    });
}

#[test]
fn no_call_that_a_channel_has_sent_fails_in_twenty_reloads() {
    assert_no_call_fails_in_twenty_reloads(|_, channel| Caller {
        client: EchoClient::new(channel),
        resends: 2,
    });
}

#[test]
fn health_turns_not_serving_at_lame_duck_and_a_watch_does_not_hold_up_the_stop() {
    let mut server = Site::new(DEMO).start("--drain-delay 10m --drain-timeout 10m");
    let client = Client::of(&server);
    let mut watch = client.watch();
    assert_eq!(client.next(&mut watch), Some(ServingStatus::Serving));
    assert_eq!(["", "echo.Echo"].map(|name| client.check(name)), [ServingStatus::Serving; 2]);

    server.begin_stop(SIGTERM);
    assert_eq!(client.next(&mut watch), Some(ServingStatus::NotServing));
    assert_eq!(["", "echo.Echo"].map(|name| client.check(name)), [ServingStatus::NotServing; 2]);
    let mut late = client.watch();
    assert_eq!(client.next(&mut late), Some(ServingStatus::NotServing));
    let caller = Caller { client: EchoClient::new(client.channel.clone()), resends: 0 };
    client.wait(caller.say("still served".to_owned())).unwrap();

    // This ends lame duck.
    server.master.signal(SIGINT);
    assert_eq!(server.exit_code(), 0);
    assert_eq!([client.next(&mut watch), client.next(&mut late)], [None; 2]);
}

#[test]
fn a_watch_says_not_serving_in_a_stop_without_lame_duck() {
    let mut server = Site::new(DEMO).start("--drain-timeout 10m");
    let client = Client::of(&server);
    let mut watch = client.watch();
    assert_eq!(client.next(&mut watch), Some(ServingStatus::Serving));
    assert_eq!(server.stop(), 0);
    assert_eq!(client.next(&mut watch), Some(ServingStatus::NotServing));
    assert_eq!(client.next(&mut watch), None);
}

#[test]
fn a_reload_ends_a_watch_without_a_false_alarm() {
    let server = Site::new(DEMO).start("");
    let (client, old) = (Client::of(&server), server.workers());
    let mut watch = client.watch();
    assert_eq!(client.next(&mut watch), Some(ServingStatus::Serving));
    server.reload();
    assert_eq!(client.next(&mut watch), None);
    server.await_workers(2, &old);
    assert_eq!(client.check(""), ServingStatus::Serving);
}
