//! HTTP/1.1 byte by byte, on a simulated connection.

use std::io;
use std::time::Duration;

use http::StatusCode;
use proptest::prelude::*;
use tine_shared::settings::Settings;

use crate::Simulation;
use crate::http::Http;
use crate::http::app::App;
use crate::http::body::Body;
use crate::http::refusal::Refusal;
use crate::http::response::{Json, Response};
use crate::http::router::Router;
use crate::http::router::handler::inline;
use crate::http::router::request::Request;

fn router() -> Router {
    let broken = || Body::stream([Ok("part"), Err(io::Error::other("the disk died"))]);
    Router::new()
        .get("/", inline(|_| "hi"))
        .post("/", |request: Request| request.body().clone())
        .put("/", inline(|request: Request| request.json::<Vec<u8>>().map(Json)))
        .get("/items/{name}/{*rest}", |request: Request| {
            let (name, rest): (String, String) = (request.param("name")?, request.param("rest")?);
            crate::Result::<_>::Ok(format!(
                "{name}|{rest}|{:?}|{:?}",
                request.query::<u8>("n")?,
                request.header("X-NOTE")
            ))
        })
        .get("/stream", |_| Body::stream(["ab", "", "c"].map(Ok)))
        .get("/sized", |_| {
            Response::new(Body::stream(["ab", "c"].map(Ok))).header("content-length", "3")
        })
        .get("/overlong", |_| {
            Response::new(Body::stream(["ab", "cd"].map(Ok))).header("content-length", "3")
        })
        .get("/broken", move |_| broken())
        .get("/large", inline(|_| vec![b'x'; 300_000]))
        .get("/empty", |_| (StatusCode::NO_CONTENT, "ignored"))
        .route(http::Method::HEAD, "/unbuilt", |_| StatusCode::OK)
        .get("/error", |_| Err::<String, _>("a secret"))
        .get("/refused", |_| {
            Err::<String, _>(io::Error::other(Refusal::new(StatusCode::FORBIDDEN, "no")))
        })
        .get("/lying", |_| {
            Response::new("abc")
                .header("content-length", "1")
                .header("transfer-encoding", "chunked")
        })
        .get("/forged", |_| Response::new("").header("x-name", "a\r\nSet-Cookie: b"))
}

pub(crate) fn app_with(router: Router) -> &'static App {
    let mut settings = Settings::default();
    settings.max_body = 100;
    settings.max_head = 2000;
    settings.max_message = 1000;
    Box::leak(Box::new(App::new(crate::detached_worker(settings).unwrap(), router).unwrap()))
}

fn connect() -> Simulation<Http> {
    thread_local!(static APP: &'static App = app_with(router()));
    APP.with(|app| Simulation::new(app))
}

/// What the client has received, without the headers that only add noise.
pub(crate) fn transcript(connection: &mut Simulation<Http>) -> String {
    let text = connection.received().escape_ascii().to_string();
    let is_noise = |line: &&str| {
        ["Date:", "Content-Type:", "x-content-type"].iter().any(|name| line.starts_with(name))
    };
    let lines: Vec<_> = text.split("\\r\\n").filter(|line| !is_noise(line)).collect();
    lines.join("|") + if connection.is_closed() { "<closed>" } else { "" }
}

fn answer(request: &str) -> String {
    let mut connection = connect();
    connection.send(request.replace('|', "\r\n"));
    transcript(&mut connection)
}

fn get(path: &str) -> String {
    answer(&format!("GET {path} HTTP/1.1|Host: a||"))
}

#[test]
fn responses_are_framed_for_their_body_method_and_version() {
    let cases = [
        ("GET / HTTP/1.1|Host: a||", "200 OK|Content-Length: 2||hi"),
        ("||GET http://a/?x HTTP/1.1|Host: a||", "200 OK|Content-Length: 2||hi"),
        ("HEAD / HTTP/1.1|Host: a||", "200 OK|Content-Length: 2||"),
        ("HEAD /stream HTTP/1.1|Host: a||", "200 OK|Transfer-Encoding: chunked||"),
        ("HEAD /unbuilt HTTP/1.1|Host: a||", "200 OK||"),
        ("HEAD / HTTP/1.1||", "400 Bad Request|Content-Length: 46|Connection: close||<closed>"),
        ("GET /stream HTTP/1.1|Host: a||", "200 OK|Transfer-Encoding: chunked||2|ab|1|c|0||"),
        ("GET /sized HTTP/1.1|Host: a||", "200 OK|Content-Length: 3||abc"),
        ("GET /overlong HTTP/1.1|Host: a||", "200 OK|Content-Length: 3||ab<closed>"),
        ("GET /broken HTTP/1.1|Host: a||", "200 OK|Transfer-Encoding: chunked||4|part|<closed>"),
        ("GET /empty HTTP/1.1|Host: a||", "204 No Content||"),
        ("GET /lying HTTP/1.1|Host: a||", "200 OK|Content-Length: 3||abc"),
        (
            "GET / HTTP/1.1|Host: a|Connection: TE, Close||",
            "200 OK|Content-Length: 2|Connection: close||hi<closed>",
        ),
        ("GET / HTTP/1.0||", "200 OK|Content-Length: 2|Connection: close||hi<closed>"),
        (
            "GET / HTTP/1.0|Connection: keep-alive||",
            "200 OK|Content-Length: 2|Connection: keep-alive||hi",
        ),
        ("GET /stream HTTP/1.0|Connection: keep-alive||", "200 OK|Connection: close||abc<closed>"),
        (
            "POST / HTTP/1.1|Host: a|Transfer-Encoding: Chunked||2;x=\"y\"|ab|1|c|0|Sum: 1||",
            "200 OK|Content-Length: 3||abc",
        ),
        ("POST / HTTP/1.1|Host: a|Expect: 100-continue|Content-Length: 1||", "100 Continue||"),
        (
            "POST / HTTP/1.1|Host: a|Expect: 100-continue, 100-Continue|Content-Length: 1||",
            "100 Continue||",
        ),
        (
            "POST / HTTP/1.1|Host: a|Expect: 100-continue|Expect: ,|Content-Length: 1||",
            "100 Continue||",
        ),
        ("POST / HTTP/1.1|Host: a|Expect:|Content-Length: 1||x", "200 OK|Content-Length: 1||x"),
        (
            "POST / HTTP/1.1|Host: [v1.a]|Transfer-Encoding: ,chunked,||00000000000000000001 ; a = b|x|00||",
            "200 OK|Content-Length: 1||x",
        ),
        ("PUT / HTTP/1.1|Host: a|Content-Length: 6||[1, 2]", "200 OK|Content-Length: 5||[1,2]"),
        (
            "PATCH / HTTP/1.1|Host: a|Content-Length: 1||x",
            "405 Method Not Allowed|allow: GET, POST, PUT, HEAD|Content-Length: 19||method not allowed\\n",
        ),
    ];
    for (request, expected) in cases {
        assert_eq!(answer(request), format!("HTTP/1.1 {expected}"), "{request}");
    }
}

#[test]
fn ambiguous_and_oversized_requests_are_refused_and_end_the_connection() {
    let post = |rest: &str| format!("POST / HTTP/1.1|Host: a|{rest}");
    let chunked = |body: &str| post(&format!("Transfer-Encoding: chunked||{body}"));
    let cases = [
        (400, post("Content-Length: 1|Transfer-Encoding: chunked||0||")),
        (400, post("Content-Length: 1|Content-Length: 2||xx")),
        (400, post("Content-Length: 1, 1||x")),
        (400, post("Content-Length: +1||x")),
        (400, post("Content-Length:||")),
        (400, post("Content-Length: 18446744073709551616||")),
        (400, post("Content-Length : 1||x")),
        (400, post("X: folded| over||")),
        (400, post("X: a\rb||")),
        (400, post("Host: b||")),
        (400, post("Transfer-Encoding: chunked, gzip||")),
        (400, post("Transfer-Encoding: chunked|Transfer-Encoding: chunked||")),
        (400, post("Transfer-Encoding:||")),
        (501, post("Transfer-Encoding: gzip, chunked||")),
        (417, post("Expect: miracles||")),
        (417, post("Expect: 100-continue, miracles||")),
        (417, post("Expect: 100-continue=1||")),
        (400, post("Transfer-Encoding: a b, chunked||")),
        (400, post("Transfer-Encoding: a;b=\", chunked||")),
        (400, chunked("1;=x|x|0||")),
        (400, chunked("1 |x|0||")),
        (431, chunked(&format!("0|X: {}||", "y".repeat(2000)))),
        (431, chunked(&format!("0|{}|", "X: y|".repeat(400)))),
        (413, post("Expect: 100-continue|Content-Length: 101||")),
        (414, format!("GET /{} HTTP/1.1|Host: a||", "x".repeat(2000))),
        (431, post(&"X: y|".repeat(400))),
        (413, chunked("65|")),
        (413, chunked("1|x|ffffffffffffffff|")),
        (400, chunked("|")),
        (400, chunked("0x1|x|0||")),
        (400, chunked("1\nx|0||")),
        (400, chunked("1;a\nb|x|0||")),
        (400, chunked("1|xy|0||")),
        (400, chunked("0|GET / HTTP/1.1||")),
        (400, chunked(&format!("1;{}", "x".repeat(9000)))),
        (400, "POST / HTTP/1.0|Transfer-Encoding: chunked||0||".into()),
        (400, "GET / HTTP/1.1||".into()),
        (400, "GET / HTTP/1.1|Host: a b||".into()),
        (400, "GET nowhere HTTP/1.1|Host: a||".into()),
        (400, "GET /#a HTTP/1.1|Host: a||".into()),
        (400, "GET /?a#b HTTP/1.1|Host: a||".into()),
        (400, "\x16\x03\x01".into()),
        (501, "CONNECT a:1 HTTP/1.1|Host: a||".into()),
        (505, "PRI * HTTP/2.0||SM||".into()),
    ];
    for (status, request) in cases {
        let answer = answer(&format!("{request}GET / HTTP/1.1|Host: a||"));
        assert!(
            answer.starts_with(&format!("HTTP/1.1 {status} ")) && answer.ends_with("\\n<closed>"),
            "{request:?}: {answer}"
        );
    }
}

#[test]
fn parameters_and_headers_are_decoded_and_bad_ones_are_the_clients_fault() {
    let many = "X: y|".repeat(200);
    let decoded =
        answer(&format!("GET /items/a%20b/c/d?m=1&n=%37 HTTP/1.1|Host: a|{many}x-note:  a: b ||"));
    assert!(decoded.ends_with("a b|c/d|Some(7)|Some(\\\"a: b\\\")"), "{decoded}");
    assert!(get("/items/a/b?n=256").contains("400 Bad Request"));
    assert!(get("/items/%ff/b").contains("bad parameter name"));
    assert!(answer("PUT / HTTP/1.1|Host: a|Content-Length: 1||{").contains("bad JSON"));
    assert!(get("/refused").starts_with("HTTP/1.1 403"));
}

#[test]
fn an_error_or_a_forged_header_gives_a_bare_500() {
    for path in ["/error", "/forged"] {
        assert_eq!(
            get(path),
            "HTTP/1.1 500 Internal Server Error|Content-Length: 22||internal server error\\n"
        );
    }
}

#[test]
fn a_malformed_or_repeated_route_is_an_error() {
    for path in ["/", "nowhere", "/items/{other}/{*rest}", "/{unclosed"] {
        assert!(router().get(path, |_| "").check().unwrap_err().contains(path));
    }
}

#[test]
fn timeouts_count_from_where_they_should_and_survive_a_move() {
    let closes_after = |script: fn(&mut Simulation<Http>)| {
        let mut connection = connect();
        script(&mut connection);
        (1..).find(|_| {
            connection.retire();
            connection.wait(Duration::from_secs(1));
            connection.is_closed()
        })
    };
    assert_eq!(closes_after(|_| ()), Some(10));
    assert_eq!(closes_after(|client| client.send("GET / HTTP/1.1\r\nHost: a\r\n\r\n")), Some(75));
    assert_eq!(
        closes_after(|client| client.send("GET / HTTP/1.1\r\nHost: a\r\n\r\nGET")),
        Some(10)
    );
    assert_eq!(
        closes_after(
            |client| client.send("POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 1\r\n\r\n")
        ),
        Some(30)
    );
    let dribble = |client: &mut Simulation<Http>| {
        client.wait(Duration::from_secs(6));
        client.send("GE");
    };
    assert_eq!(closes_after(dribble), Some(4));
    let never_read = |client: &mut Simulation<Http>| {
        client.set_window(0);
        client.send("GET / HTTP/1.1\r\nHost: a\r\n\r\n");
    };
    assert_eq!(closes_after(never_read), Some(30));
}

#[test]
fn a_drain_answers_the_requests_that_were_pipelined_by_then() {
    let mut connection = connect();
    connection.drain();
    connection.send("GET /sized HTTP/1.1\r\nHost: a\r\n\r\nGET / HTTP/1.1\r\nHost: a\r\n\r\n");
    let expected = "HTTP/1.1 200 OK|Content-Length: 3||abcHTTP/1.1 200 OK|Content-Length: 2|Connection: close||hi<closed>";
    assert_eq!(transcript(&mut connection), expected);
}

#[test]
fn a_body_that_is_first_read_during_the_response_puts_no_100_into_it() {
    let (keep, kept) = std::sync::mpsc::channel();
    let handler = crate::streamed(100, move |mut request| {
        keep.send(request.reader()).unwrap();
        vec![b'x'; 300_000]
    });
    let app = app_with(Router::new().post("/", handler));
    let mut connection = Simulation::new(app);
    connection.set_window(0);
    connection
        .send("POST / HTTP/1.1\r\nHost: a\r\nExpect: 100-continue\r\nContent-Length: 1\r\n\r\n");
    // The client was never asked for the body, so the read must fail, and not wait for it.
    let (mut reader, (done, outcome)) = (kept.recv().unwrap(), std::sync::mpsc::channel());
    std::thread::spawn(move || done.send(std::io::Read::read(&mut reader, &mut [0]).is_err()));
    assert_eq!(outcome.recv_timeout(std::time::Duration::from_secs(10)), Ok(true));
    connection.call(Http::hooks(app).woken);
    connection.set_window(usize::MAX);
    let body = "x".repeat(300_000);
    let expected =
        format!("HTTP/1.1 200 OK|Content-Length: 300000|Connection: close||{body}<closed>");
    assert!(transcript(&mut connection) == expected);
}

/// Plays `input` cut at `cuts`. At each the client may stop reading, and the worker may retire.
pub(crate) fn play(
    mut connection: Simulation<Http>,
    input: &[u8],
    cuts: &[(prop::sample::Index, bool, Option<u8>)],
) -> String {
    let mut rest = input;
    for (cut, retires, window) in cuts {
        let part;
        (part, rest) = rest.split_at(cut.index(rest.len().min(150) + 1));
        connection.set_window(window.map_or(usize::MAX, usize::from));
        connection.send(part);
        if *retires {
            connection.retire();
        }
    }
    connection.set_window(usize::MAX);
    connection.send(rest);
    transcript(&mut connection)
}

pub(crate) fn cuts() -> impl Strategy<Value = Vec<(prop::sample::Index, bool, Option<u8>)>> {
    prop::collection::vec(any::<(prop::sample::Index, bool, Option<u8>)>(), 0..40)
}

pub(crate) fn seeded() -> ProptestConfig {
    let rng_seed = prop::test_runner::RngSeed::Fixed(1);
    ProptestConfig { cases: 500, rng_seed, failure_persistence: None, ..ProptestConfig::default() }
}

fn requests() -> impl Strategy<Value = String> {
    let request = prop_oneof![
        30 => prop::sample::select(vec![
            "GET / HTTP/1.1|Host: a||",
            "|HEAD /stream HTTP/1.1\nHost: a\n\n",
            "GET /stream HTTP/1.1|Host: a||",
            "GET /items/a/b?n=1 HTTP/1.0|Connection: keep-alive||",
            "POST / HTTP/1.1|Host: a|Content-Length: 5||GET /",
            "POST /nowhere HTTP/1.1|Host: a|Content-Length: 2||xx",
            "POST / HTTP/1.1|Host: a|Expect: 100-continue|Transfer-Encoding: chunked||2;a|xy|0|T: 1||",
        ]).prop_map(String::from),
        2 => Just(format!("GET / HTTP/1.1|Host: a|X: {}||", "y".repeat(400))),
        1 => Just("GET /large HTTP/1.1|Host: a||".to_owned()),
        1 => Just("POST / HTTP/1.1|Host: a|Transfer-Encoding: chunked||2|xyz|".to_owned()),
    ];
    prop::collection::vec(request, 1..8).prop_map(|requests| requests.concat().replace('|', "\r\n"))
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn splitting_and_moving_at_any_byte_changes_no_output(input in requests(), cuts in cuts()) {
        prop_assert_eq!(play(connect(), input.as_bytes(), &cuts), play(connect(), input.as_bytes(), &[]));
    }

    #[test]
    fn damaged_requests_never_panic(input in requests(), damage in any::<[(prop::sample::Index, u8); 3]>(), cuts in cuts()) {
        let mut input = input.into_bytes();
        damage.iter().for_each(|(position, byte)| *position.get_mut(&mut input) = *byte);
        let output = play(connect(), &input, &cuts);
        prop_assert!(output.is_empty() || output.starts_with("HTTP/1.1 "));
    }
}
