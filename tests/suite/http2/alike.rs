//! One table of requests over both versions of HTTP, with and without TLS. Their outcomes are equal.

use tine_tests::{Server, wait_until};

use super::peer::*;
use crate::{fixture, tls};

const FLAGS: &str = "--workers 1 --access-log --max-body 1000 --body-timeout 1s \
    --request-timeout 2s --trusted-proxies 127.0.0.1";

#[derive(Clone, Copy, Debug)]
struct Case {
    /// The method and the target.
    line: &'static str,
    host: Option<&'static str>,
    header: Option<(&'static str, &'static str)>,
    /// The length that the head states, and how much of that is sent.
    body: (usize, usize),
    status: u16,
}

const fn case(line: &'static str, status: u16) -> Case {
    Case { line, host: Some("test"), header: None, body: (0, 0), status }
}

const CASES: [Case; 24] = [
    case("GET /saw?a=%20", 200),
    case("HEAD /saw", 200),
    case("GET /missing", 404),
    case("DELETE /", 405),
    case("GET /no-content", 204),
    case("GET /panic", 500),
    case("GET /hang", 504),
    case("GET /bytes?n=40000", 200),
    case("HEAD /bytes?n=40000", 200),
    case("HEAD /healthz", 200),
    case("GET /saw#fragment", 400),
    case("GET saw", 400),
    Case { host: None, ..case("GET /saw", 400) },
    Case { host: Some("good@evil"), ..case("GET /saw", 400) },
    Case { host: Some("[::1]:80"), ..case("GET /saw", 200) },
    Case { header: Some(("host", "other")), ..case("GET /saw", 400) },
    Case { header: Some(("x-extra", "a, b")), ..case("GET /saw", 200) },
    Case { header: Some(("x-forwarded-for", "192.0.2.1")), ..case("GET /peer", 200) },
    Case { header: Some(("expect", "wonders")), ..case("GET /saw", 417) },
    Case { body: (1000, 1000), ..case("POST /saw", 200) },
    Case { body: (1001, 1001), ..case("POST /saw", 413) },
    Case { body: (10, 5), ..case("POST /saw", 408) },
    Case { body: (10, 10), ..case("POST /unread", 200) },
    Case {
        header: Some(("content-type", "application/grpc")),
        body: (1001, 1001),
        ..case("POST /saw", 413)
    },
];

fn over_http_1(server: &Server, case: Case) -> (u16, String) {
    let fields = case.host.map(|host| ("host", host)).into_iter().chain(case.header);
    let fields: String = fields.map(|(name, value)| format!("{name}: {value}\r\n")).collect();
    let (line, (length, sent), mut client) = (case.line, case.body, server.connect());
    let body = "\0".repeat(sent);
    client.send(format!("{line} HTTP/1.1\r\n{fields}content-length: {length}\r\n\r\n{body}"));
    let reply = if line.starts_with("HEAD") { client.head() } else { client.reply() }.unwrap();
    (reply.status, reply.text().to_owned())
}

fn over_http_2(server: &Server, case: Case) -> (u16, String) {
    let ((method, target), (length, sent)) = (case.line.split_once(' ').unwrap(), case.body);
    let (mut peer, stated) = (Peer::open(server), length.to_string());
    let fields = [(":method", method), (":scheme", "http"), (":path", target)].into_iter();
    let fields = fields.chain(case.host.map(|host| (":authority", host))).chain(case.header);
    let block = literals(fields.chain([("content-length", stated.as_str())]));
    peer.send(HEADERS, END_HEADERS | if length == 0 { END_STREAM } else { 0 }, 1, &block);
    if length > 0 {
        peer.send(DATA, if sent == length { END_STREAM } else { 0 }, 1, &vec![0; sent]);
    }
    let head = peer.next_of(1);
    let body = if head.flags & END_STREAM == 0 { peer.body(1).unwrap() } else { String::new() };
    (status(&head.payload), body)
}

/// Each case's status, body and access line, and then the counters.
fn outcomes(server: &Server, ask: fn(&Server, Case) -> (u16, String)) -> Vec<String> {
    let access_lines = || {
        let log = server.log();
        let lines = log.lines().filter_map(|line| line.split_once("tine::access: "));
        lines.map(|(_, line)| line.to_owned()).collect::<Vec<_>>()
    };
    let mut outcomes = Vec::new();
    for case in CASES {
        let before = access_lines().len();
        let (status, body) = ask(server, case);
        assert_eq!(status, case.status, "{case:?}: {body}");
        wait_until("the access line", || access_lines().len() > before);
        let line = access_lines().remove(before);
        // All but the client's port, the time taken and the version.
        let words: Vec<_> = line.split(' ').collect();
        let address = words[0].rsplit_once(':').unwrap().0;
        outcomes.push(format!("{case:?}: {body:?}; {address} {:?}", [&words[1..5], &words[7..]]));
    }
    let page = server.get("/metrics");
    // The master writes those by release only now and then.
    let is_counter = |line: &&str| line.contains("requests_total{") && !line.contains("release");
    let counters = page.text().lines().filter(is_counter);
    outcomes.extend(counters.map(str::to_owned));
    outcomes
}

#[test]
fn a_request_has_one_outcome_whatever_carries_it() {
    let [first, others @ ..] = std::thread::scope(|scope| {
        let runs = [
            scope.spawn(|| outcomes(&fixture("").start(FLAGS), over_http_1)),
            scope.spawn(|| outcomes(&fixture("").start(FLAGS), over_http_2)),
            scope.spawn(|| outcomes(&tls::start(FLAGS), over_http_1)),
            scope.spawn(|| outcomes(&tls::start(FLAGS), over_http_2)),
        ];
        runs.map(|run| run.join().unwrap())
    });
    for other in others {
        let differences: Vec<_> = first.iter().zip(&other).filter(|(a, b)| a != b).collect();
        assert!(differences.is_empty() && first.len() == other.len(), "{differences:#?}");
    }
}
