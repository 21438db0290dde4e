//! The example's gRPC services through reloads and stops, with clients that repeat no call.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::Write;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use futures_util::future::join_all;
use futures_util::stream;
use proto::echo_client::EchoClient;
use proto::{EchoReply, EchoRequest};
use tine_tests::Signal::{SIGINT, SIGTERM};
use tine_tests::{PATIENCE, Process, Server, Site, wait_for, wait_until};
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tonic::Streaming;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint};
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_client::HealthClient;
use tonic_health::pb::{HealthCheckRequest, HealthCheckResponse};

mod proto {
    tonic::include_proto!("echo");
}

const DEMO: &str = env!("CARGO_BIN_EXE_test-axum-demo");

/// A server without TLS, and one with.
fn servers() -> impl Iterator<Item = Server> {
    [false, true].into_iter().map(|has_tls| {
        let site = Site::new(DEMO);
        has_tls.then(|| site.certify());
        site.start("")
    })
}

fn request(message: &str, count: u32) -> EchoRequest {
    EchoRequest { message: message.to_owned(), count }
}

/// One channel, whose runtime has a thread of its own: it answers pings while the test blocks.
struct Client {
    runtime: tokio::runtime::Handle,
    channel: Channel,
}

impl Client {
    fn of(server: &Server) -> Self {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let mut endpoint = Endpoint::from_shared(server.url("")).unwrap();
        if server.url("").starts_with("https") {
            let trusted = Certificate::from_pem(server.site.read("cert.pem"));
            endpoint = endpoint.tls_config(ClientTlsConfig::new().ca_certificate(trusted)).unwrap();
        }
        let channel = runtime.block_on(endpoint.timeout(PATIENCE).connect()).unwrap();
        let client = Self { runtime: runtime.handle().clone(), channel };
        thread::spawn(move || runtime.block_on(std::future::pending::<()>()));
        client
    }

    #[track_caller]
    fn wait<T>(&self, work: impl Future<Output = T>) -> T {
        self.runtime.block_on(async { tokio::time::timeout(PATIENCE, work).await }).unwrap()
    }

    fn echo(&self) -> EchoClient<Channel> {
        EchoClient::new(self.channel.clone())
    }

    fn say(&self) -> Process {
        Process(self.wait(self.echo().say(request("", 0))).unwrap().get_ref().pid as i32)
    }

    fn chat(&self) -> (UnboundedSender<EchoRequest>, Streaming<EchoReply>) {
        let (sender, mut receiver) = unbounded_channel();
        let requests = stream::poll_fn(move |context| receiver.poll_recv(context));
        (sender, self.wait(self.echo().chat(requests)).unwrap().into_inner())
    }

    fn check(&self, service: &str) -> ServingStatus {
        let request = HealthCheckRequest { service: service.to_owned() };
        self.wait(HealthClient::new(self.channel.clone()).check(request))
            .unwrap()
            .get_ref()
            .status()
    }

    fn watch(&self) -> Streaming<HealthCheckResponse> {
        let request = HealthCheckRequest::default();
        self.wait(HealthClient::new(self.channel.clone()).watch(request)).unwrap().into_inner()
    }

    /// Returns nothing if the watch has ended with the status OK.
    fn next(&self, watch: &mut Streaming<HealthCheckResponse>) -> Option<ServingStatus> {
        self.wait(watch.message()).unwrap().map(|reply| reply.status())
    }
}

/// The port of the only client.
fn client_port(server: &Server) -> u16 {
    wait_for("one connection", || {
        let ports: BTreeSet<_> =
            server.workers().into_iter().flat_map(Process::client_ports).collect();
        // The listener has the remote port 0.
        Vec::from_iter(ports.into_iter().filter(|&port| port != 0))
            .try_into()
            .ok()
            .map(|[port]: [u16; 1]| port)
    })
}

/// Unary calls and short streams, without a pause. Returns how many there were.
async fn load(mut echo: EchoClient<Channel>, is_stream: bool, is_over: &AtomicBool) -> usize {
    let mut calls = 0;
    while calls < 100_000 && !is_over.load(Relaxed) {
        calls += 1;
        let message = format!("call {calls}");
        if is_stream {
            let mut replies = echo.repeat(request(&message, 2)).await.unwrap().into_inner();
            for wanted in [Some(&message), Some(&message), None] {
                assert_eq!(
                    replies.message().await.unwrap().map(|reply| reply.message).as_ref(),
                    wanted
                );
            }
        } else {
            assert_eq!(echo.say(request(&message, 0)).await.unwrap().get_ref().message, message);
        }
    }
    calls
}

#[test]
fn no_call_of_a_plain_channel_fails_in_twenty_reloads() {
    for mut server in servers() {
        let (client, is_over) = (Client::of(&server), &*Box::leak(Box::default()));
        let callers = [false, false, false, true, true]
            .map(|is_stream| load(client.echo(), is_stream, is_over));
        let callers = client.runtime.spawn(join_all(callers));
        let (first, port) = (client.say(), client_port(&server));
        let (chat, mut answers) = client.chat();
        let mut endless =
            client.wait(client.echo().repeat(request("", u32::MAX))).unwrap().into_inner();
        for _ in 0..20 {
            let old = server.workers();
            server.reload();
            wait_until("an answer from the new generation", || {
                let worker = client.say();
                !old.contains(&worker) && server.workers().contains(&worker)
            });
            chat.send(request("still there?", 0)).unwrap();
            for stream in [&mut answers, &mut endless] {
                assert_eq!(client.wait(stream.message()).unwrap().unwrap().pid as i32, first.0);
            }
        }
        drop((chat, endless));
        assert_eq!(client.wait(answers.message()).unwrap(), None);
        is_over.store(true, Relaxed);
        println!("calls: {:?}", client.wait(callers).unwrap());
        server.await_workers(2, &[first]);
        assert_eq!(client_port(&server), port);
        assert_eq!(server.stop(), 0);
    }
}

/// Starts a client that talks about each line of its input, with its output in the file `output`.
fn launch(server: &Server, command: &mut Command) -> Child {
    let output = File::create(server.site.path("output")).unwrap();
    command.stdin(Stdio::piped()).stdout(output).spawn().expect("see .ci/install")
}

/// After each reload, gives the client `line` until its output passes `is_answered`.
fn assert_outlives_twenty_reloads(
    server: &Server,
    mut client: Child,
    line: &str,
    is_answered: impl Fn(&str, &[Process]) -> bool,
) {
    let (mut input, mut ports) = (client.stdin.take().unwrap(), BTreeSet::new());
    for _ in 0..=20 {
        let workers = server.workers();
        wait_until("the right answer", || {
            let before = server.site.read("output").len();
            writeln!(input, "{line}").unwrap();
            let answer = wait_for("an answer", || {
                assert_eq!(client.try_wait().unwrap(), None);
                Some(server.site.read("output")[before..].to_owned())
                    .filter(|text| text.ends_with("}\n"))
            });
            is_answered(&answer, &workers)
        });
        ports.insert(client_port(server));
        server.reload();
    }
    drop(input);
    assert!(wait_for("the client to end", || client.try_wait().unwrap()).success());
    assert_eq!(ports.len(), 1);
}

/// Keeps two streams open, and makes calls without a pause. Its messages are encoded by hand.
const GRPCIO: &str = r#"
import grpc, os, queue, sys, threading
options = [("grpc.enable_retries", 0)]
if os.path.exists("cert.pem"):
    trust = grpc.ssl_channel_credentials(open("cert.pem", "rb").read())
    channel = grpc.secure_channel(sys.argv[1], trust, options)
else:
    channel = grpc.insecure_channel(sys.argv[1], options)
threading.excepthook = lambda failure: print(failure, file=sys.stderr) or os._exit(1)
say, lines = channel.unary_unary("/echo.Echo/Say"), queue.Queue()
chat = channel.stream_stream("/echo.Echo/Chat")(iter(lines.get, None))
endless = channel.unary_stream("/echo.Echo/Repeat")(b"\x10\xff\xff\x03")
done = threading.Event()
def load():
    while not done.wait(0.001):
        say(b"")
loader = threading.Thread(target=load)
loader.start()
for _ in sys.stdin:
    lines.put(b"")
    next(chat), next(endless)
    pid = sum((byte & 127) << 7 * place for place, byte in enumerate(say(b"")[1:]))
    sys.stdout.write(f"{{{pid}}}\n")
    sys.stdout.flush()
lines.put(None)
assert list(chat) == []
done.set()
loader.join()
channel.close()
"#;

#[test]
#[ignore = "needs grpcio"]
fn grpcio_keeps_its_connection_and_its_streams() {
    for server in servers() {
        let mut python = server.site.command("/usr/bin/python3");
        let client = launch(&server, python.args(["-c", GRPCIO, &server.address.to_string()]));
        assert_outlives_twenty_reloads(&server, client, "", |answer, workers| {
            workers.iter().any(|Process(pid)| answer == format!("{{{pid}}}\n"))
        });
    }
}

#[test]
#[ignore = "needs grpcurl"]
fn grpcurl_keeps_its_connection_and_its_stream() {
    for server in servers() {
        let trust =
            if server.url("").starts_with("https") { "-cacert=cert.pem" } else { "-plaintext" };
        let arguments = [trust, "-d=@", &server.address.to_string(), "echo.Echo/Chat"];
        let client = launch(&server, server.site.command("grpcurl").args(arguments));
        assert_outlives_twenty_reloads(&server, client, r#"{"message": "hello"}"#, |answer, _| {
            answer.contains("hello")
        });
    }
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
    client.say();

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
fn a_watch_goes_on_in_the_new_worker_without_a_false_alarm() {
    let server = Site::new(DEMO).start("");
    let (client, old) = (Client::of(&server), server.workers());
    let mut watch = client.watch();
    assert_eq!(client.next(&mut watch), Some(ServingStatus::Serving));
    server.reload();
    assert_eq!(client.next(&mut watch), Some(ServingStatus::Serving));
    server.await_workers(2, &old);
    assert_eq!(client.check(""), ServingStatus::Serving);
}

#[test]
#[ignore = "needs Go and grpc-go"]
fn grpc_go_with_health_checks_and_small_messages_fails_no_call_over_ten_reloads() {
    let (server, built) = (Site::new(DEMO).start(""), env!("CARGO_TARGET_TMPDIR"));
    let mut build = Command::new("go");
    build.args(["build", "-o", &format!("{built}/grpc-go-client"), "tests/client.go"]);
    build.envs([("GO111MODULE", "off"), ("GOPATH", "/usr/share/gocode"), ("CGO_ENABLED", "0")]);
    assert!(build.env("GOCACHE", format!("{built}/go")).status().unwrap().success());

    let mut command = server.site.command(format!("{built}/grpc-go-client"));
    let output = File::create(server.site.path("client.log")).unwrap();
    command.arg(server.address.to_string()).stdin(Stdio::piped()).stdout(output);
    let mut client = command.spawn().unwrap();
    wait_until("the client", || server.site.read("client.log").contains("connected"));
    for _ in 0..10 {
        server.reload();
    }
    assert!(client.wait().unwrap().success());
    server.await_workers(2, &[]);
}
