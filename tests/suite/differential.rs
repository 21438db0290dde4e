//! One axum application, under `axum::serve` and under tine: the same requests get the same answers,
//! but for the table in `docs/axum.md`.

#[path = "../fixture/compared.rs"]
mod compared;

use std::io::Read;
use std::net::SocketAddr;

use tine_tests::{Connection, Server, wait_for};

use crate::fixture;

struct Pair {
    tine: Server,
    axum: SocketAddr,
    _runtime: tokio::runtime::Runtime,
}

impl Pair {
    fn start() -> Self {
        let tine = fixture("compared").start("--workers 1 --body-timeout 2s");
        tine.site.write("file.txt", "0123456789".repeat(30_000));
        let runtime = tokio::runtime::Runtime::new().unwrap();
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let (axum, app) = (listener.local_addr().unwrap(), compared::app(tine.site.path("")));
        let service = app.into_make_service_with_connect_info::<SocketAddr>();
        runtime.spawn(async { axum::serve(listener, service).await });
        Self { tine, axum, _runtime: runtime }
    }

    /// What each makes of `request`, in which `|` is a line break: axum first.
    fn ask(&self, request: &str) -> [Answer; 2] {
        [self.axum, self.tine.address].map(|address| answer(address, &request.replace('|', "\r\n")))
    }
}

impl Pair {
    /// What each one's handler notes after `act`, which gets a connection and the path to ask for.
    fn notes(&self, route: &str, case: &str, act: impl Fn(Connection, &str)) -> [String; 2] {
        [("axum", self.axum), ("tine", self.tine.address)].map(|(server, address)| {
            let name = format!("{case}-{server}");
            act(Connection::open(address).unwrap(), &format!("/{route}/{name}"));
            wait_for(&name, || Some(self.tine.site.read(&name)).filter(|note| !note.is_empty()))
        })
    }
}

#[derive(Debug, Default, PartialEq)]
struct Answer {
    /// Without the version, and with those of interim responses.
    status_lines: Vec<String>,
    headers: Vec<String>,
    /// `None` if it broke off.
    body: Option<String>,
    trailers: Vec<String>,
    serves_another: bool,
}

fn fields(client: &mut Connection) -> Vec<String> {
    let lines = std::iter::from_fn(|| client.line().ok().filter(|line| !line.is_empty()));
    let mut fields: Vec<_> = lines.map(|line| line.to_ascii_lowercase()).collect();
    fields.sort();
    fields
}

fn answer(address: SocketAddr, request: &str) -> Answer {
    let (mut client, mut answer) = (Connection::open(address).unwrap(), Answer::default());
    client.send(request);
    while answer.status_lines.last().is_none_or(|line| line.starts_with("100")) {
        answer.status_lines.push(client.line().unwrap()["HTTP/1.1 ".len()..].to_owned());
        answer.headers = fields(&mut client);
    }
    let value = |name| answer.headers.iter().find_map(|field| field.strip_prefix(name));
    let mut body = Vec::new();
    let status = &answer.status_lines.last().unwrap()[..3];
    let is_whole = if request.starts_with("HEAD") || ["204", "304"].contains(&status) {
        true
    } else if let Some(length) = value("content-length: ") {
        body.resize(length.parse().unwrap(), 0);
        client.0.read_exact(&mut body).is_ok()
    } else if value("transfer-encoding: chunked").is_some() {
        read_chunks(&mut client, &mut body).map(|trailers| answer.trailers = trailers).is_some()
    } else {
        client.0.read_to_end(&mut body).is_ok()
    };
    answer.body = is_whole.then(|| body.escape_ascii().to_string());
    // tine says when it will close, and each has a clock of its own.
    let has_own_date = answer.headers.contains(&"x-date: kept".to_owned());
    answer.headers.retain(|field| {
        field != "connection: close" && (has_own_date || !field.starts_with("date:"))
    });
    answer.serves_another = client.post("/saw", b"").is_ok();
    answer
}

/// Returns the trailers.
fn read_chunks(client: &mut Connection, body: &mut Vec<u8>) -> Option<Vec<String>> {
    while let size @ 1.. = u64::from_str_radix(&client.line().ok()?, 16).ok()? {
        client.0.by_ref().take(size).read_to_end(body).ok()?;
        client.line().ok()?;
    }
    Some(fields(client))
}

fn post(path: &str, kind: &str, body: &str) -> String {
    let length = body.replace('|', "\r\n").len();
    format!("POST {path} HTTP/1.1|Host: a|Content-Type: {kind}|Content-Length: {length}||{body}")
}

#[test]
fn well_formed_requests_get_the_same_answers() {
    let paths = "/ /saw?a=%20&b /%41/../b /items/7?x=1 /items/x /json /stream /sized /broken /trailers \
        /status/204 /status/304 /status/418 /own-head /closing /large /compressed /slow /cors \
        /files/file.txt /files/missing";
    let plain = paths.split(' ').flat_map(|path| {
        [format!("GET {path} HTTP/1.1|Host: a||"), format!("GET {path} HTTP/1.0||")]
    });
    // Without a length, a body that breaks off is a reset under tine, and looks whole under axum.
    let plain = plain.filter(|request| request != "GET /broken HTTP/1.0||");
    let heads = "/ /stream /sized /large /status/418 /files/file.txt".split(' ');
    let part = |name: &str, content: &str| {
        format!("--b|Content-Disposition: form-data; name=\"{name}\"; filename=\"f\"||{content}|")
    };
    let form = format!("{}{}--b--|", part("small", "x"), part("large", &"y".repeat(900_000)));
    let with_bodies = [
        post("/json", "application/json", r#"{"a":[1,2]}"#),
        post("/json", "application/json", "{"),
        post("/json", "text/plain", "{}"),
        post("/form", "application/x-www-form-urlencoded", "a=1&b=%C3%A9"),
        post("/multipart", "multipart/form-data; boundary=b", &form),
        post("/relay", "text/plain", "there and back"),
        post("/refuse", "text/plain", "unread"),
        post("/saw", "text/plain", ""),
    ];
    let others = [
        "GET /saw HTTP/1.1|Host: a|X-Twice: 1|x-twice:2 |Empty:|Bytes: \u{e9}||",
        "GET /saw HTTP/1.1|Host: a|Connection: close||",
        "GET /saw HTTP/1.0|Connection: keep-alive||",
        "GET http://a/saw?x HTTP/1.1|Host: a||",
        "GET http://a HTTP/1.1|Host: a||",
        "OPTIONS * HTTP/1.1|Host: a||",
        "PURGE /saw HTTP/1.1|Host: a||",
        "|GET /saw HTTP/1.1\nHost: a\n\n",
        "GET /saw HTTP/1.1|Host: a|Connection: Upgrade, HTTP2-Settings|Upgrade: h2c|HTTP2-Settings: AAMAAABk||",
        "POST /saw HTTP/1.1|Host: a|Connection: Upgrade|Upgrade: h2c|Content-Length: 2||hi",
        "GET /saw HTTP/1.1|Host: a|Content-Length: 2||hi",
        "POST /saw HTTP/1.1|Host: a|Transfer-Encoding: chunked||2;x=y|hi|1|!|0|X-Sum: 3|X-Sum: 4||",
        "POST /relay HTTP/1.1|Host: a|Transfer-Encoding: chunked||2|hi|0||",
        "GET /trailers HTTP/1.1|Host: a|TE: gzip, trailers||",
        "GET /compressed HTTP/1.1|Host: a|Accept-Encoding: gzip||",
        "OPTIONS /cors HTTP/1.1|Host: a|Origin: http://b|Access-Control-Request-Method: PUT||",
        "GET /files/file.txt HTTP/1.1|Host: a|Range: bytes=5-200004||",
        "GET /files/file.txt HTTP/1.1|Host: a|Range: bytes=900000-||",
        "GET /files/file.txt HTTP/1.1|Host: a|If-Modified-Since: Fri, 01 Jan 2100 00:00:00 GMT||",
    ];
    let pair = Pair::start();
    let heads = heads.map(|path| format!("HEAD {path} HTTP/1.1|Host: a||"));
    let mut differences = Vec::new();
    for request in plain.chain(heads).chain(with_bodies).chain(others.map(String::from)) {
        let [axum, tine] = pair.ask(&request);
        if axum != tine {
            differences.push(format!(
                "{request:.200}\n{:.600}\n{:.600}",
                format!("{axum:?}"),
                format!("{tine:?}")
            ));
        }
    }
    assert!(differences.is_empty(), "{}", differences.join("\n\n"));
}

#[test]
fn a_body_that_fails_gives_one_error_and_ends() {
    let pair = Pair::start();
    let half =
        |path: &str| format!("POST {path} HTTP/1.1\r\nHost: a\r\nContent-Length: 9\r\n\r\nhalf");
    let leave = |mut client: Connection, path: &str| _ = client.send(half(path)).end_input().head();
    assert_eq!(pair.notes("lenient", "leaving", leave), ["1 errors"; 2]);
    let garble = |mut client: Connection, path: &str| {
        let head = format!("POST {path} HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n");
        let _ = client.send(head + "1\r\nx\r\nz\r\n").head();
    };
    assert_eq!(pair.notes("lenient", "garbled", garble), ["1 errors"; 2]);

    // `axum::serve` has no limit on a body's size or pauses, so there each ends when its client leaves.
    let exceed = |mut client: Connection, path: &str| {
        client.send(half(path).replace(": 9", ": 99999999")).end_input().head().unwrap();
    };
    assert_eq!(pair.notes("lenient", "large", exceed), ["1 errors"; 2]);
    let stall = |mut client: Connection, path: &str| match path.ends_with("tine") {
        true => assert_eq!(client.send(half(path)).head().unwrap().status, 408),
        false => leave(client, path),
    };
    assert_eq!(pair.notes("lenient", "stalling", stall), ["1 errors"; 2]);
}

#[test]
fn a_tunnel_tells_a_reset_from_an_end() {
    let pair = Pair::start();
    let open = |client: &mut Connection, path: &str| {
        client.send(format!("CONNECT {path} HTTP/1.1\r\nHost: a:1\r\n\r\n")).head().unwrap();
    };
    let end = |mut client, path: &str| open(&mut client, path);
    assert_eq!(pair.notes("tunnel", "ended", end), ["[Ok(0), Ok(0)]"; 2]);
    let reset = |mut client, path: &str| {
        open(&mut client, path);
        client.reset();
    };
    assert_eq!(pair.notes("tunnel", "reset", reset), ["[Err(ConnectionReset), Ok(0)]"; 2]);
}

#[test]
fn continue_is_sent_only_to_a_handler_that_reads() {
    let pair = Pair::start();
    for address in [pair.axum, pair.tine.address] {
        let ask = |path: &str| {
            let mut client = Connection::open(address).unwrap();
            client.send(format!("POST {path} HTTP/1.1\r\nHost: a\r\nExpect: 100-continue\r\nContent-Length: 2\r\n\r\n"));
            (client.head().unwrap().status, client)
        };
        assert_eq!(ask("/refuse").0, 403);
        let (status, mut client) = ask("/saw");
        assert_eq!(status, 100);
        assert!(client.send("hi").reply().unwrap().text().ends_with("b\"hi\"))"));
    }
}

#[test]
fn malformed_requests_get_the_statuses_that_the_manual_lists() {
    let pair = Pair::start();
    let many = format!("GET / HTTP/1.1|Host: a|{}|", "X: y|".repeat(200));
    for (request, statuses) in [
        ("GET  / HTTP/1.1|Host: a||", [400, 400]),
        ("GET /\x01 HTTP/1.1|Host: a||", [400, 400]),
        ("GET / HTTP/1.1|Host : a||", [400, 400]),
        ("GET / HTTP/1.1|Host: a|X: 1| folded||", [400, 400]),
        ("POST /json HTTP/1.1|Host: a|Content-Length: -1||", [400, 400]),
        ("POST /json HTTP/1.1|Host: a|Content-Length: 1|Content-Length: 2||", [400, 400]),
        ("POST /json HTTP/1.1|Host: a|Transfer-Encoding: gzip||", [400, 400]),
        ("POST /json HTTP/1.0|Transfer-Encoding: chunked||0||", [400, 400]),
        (
            "POST /json HTTP/1.1|Host: a|Content-Type: application/json|Transfer-Encoding: chunked||z|",
            [400, 400],
        ),
        // The differences.
        ("GET / HTTP/1.1||", [200, 400]),
        ("GET / HTTP/1.1|Host: a|Host: b||", [200, 400]),
        ("GET /#part HTTP/1.1|Host: a||", [200, 400]),
        (
            "POST /saw HTTP/1.1|Host: a|Content-Length: 5|Transfer-Encoding: chunked||0||",
            [200, 400],
        ),
        ("POST /saw HTTP/1.1|Host: a|Transfer-Encoding: gzip, chunked||0||", [200, 501]),
        ("GET / HTTP/1.1|Host: a|Expect: more||", [200, 417]),
        ("GET / HTTP/3.0|Host: a||", [400, 505]),
        (&many, [431, 200]),
    ] {
        let status = |answer: Answer| answer.status_lines[0][..3].parse::<u16>().unwrap();
        assert_eq!(pair.ask(request).map(status), statuses, "{request}");
    }
}
