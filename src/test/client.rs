//! Requests, to an application in memory or over a socket.

use std::any::Any;
use std::fmt;
use std::io::{self, BufRead, BufReader, Read, Write};

use http::{HeaderName, Request, Response};

use super::Stream;

/// One connection.
pub(super) trait Pipe: Read + Write + Any {}

impl<T: Read + Write + Any> Pipe for T {}

pub(super) type Connection = BufReader<Box<dyn Pipe>>;

/// Makes requests, each on a connection of its own. A body that is not UTF-8 is read lossily.
pub struct Client(pub(super) Box<dyn Fn() -> io::Result<Box<dyn Pipe>>>);

impl Client {
    /// Sends a `GET`.
    #[track_caller]
    pub fn get(&self, path: &str) -> Response<String> {
        self.send("GET", path, &[], "")
    }

    /// Sends a `POST`.
    #[track_caller]
    pub fn post(&self, path: &str, body: impl AsRef<[u8]>) -> Response<String> {
        self.send("POST", path, &[], body)
    }

    /// Sends any request.
    #[track_caller]
    pub fn send(
        &self,
        method: &str,
        path: &str,
        headers: &[(&str, &str)],
        body: impl AsRef<[u8]>,
    ) -> Response<String> {
        let exchange = || {
            let (connection, head) = self.begin(
                method,
                path,
                &[headers, &[("connection", "close")]].concat(),
                body.as_ref(),
            )?;
            if method == "HEAD" {
                Ok(head.map(|()| String::new()))
            } else {
                read_rest(connection, head)
            }
        };
        expect(exchange(), format_args!("{method} {path}"))
    }

    /// Opens a WebSocket.
    #[track_caller]
    pub fn websocket(&self, path: &str) -> Stream {
        expect_stream(self.try_websocket(path, &[]), path)
    }

    /// Opens a WebSocket with these headers, or returns the response that refuses it.
    #[track_caller]
    pub fn try_websocket(
        &self,
        path: &str,
        headers: &[(&str, &str)],
    ) -> Result<Stream, Box<Response<String>>> {
        let upgrade = [
            ("connection", "upgrade"),
            ("upgrade", "websocket"),
            ("sec-websocket-version", "13"),
            ("sec-websocket-key", "AAAAAAAAAAAAAAAAAAAAAA=="),
        ];
        self.open(path, &[headers, &upgrade].concat(), 101, Stream::websocket)
    }

    /// Opens an event stream.
    #[track_caller]
    pub fn events(&self, path: &str) -> Stream {
        expect_stream(self.try_events(path, &[]), path)
    }

    /// Opens an event stream with these headers, or returns the response that refuses it.
    #[track_caller]
    pub fn try_events(
        &self,
        path: &str,
        headers: &[(&str, &str)],
    ) -> Result<Stream, Box<Response<String>>> {
        self.open(
            path,
            &[headers, &[("accept", "text/event-stream")]].concat(),
            200,
            Stream::events,
        )
    }

    #[track_caller]
    fn open(
        &self,
        path: &str,
        headers: &[(&str, &str)],
        status: u16,
        stream: fn(Connection) -> Stream,
    ) -> Result<Stream, Box<Response<String>>> {
        let (connection, head) =
            expect(self.begin("GET", path, headers, b""), format_args!("GET {path}"));
        if head.status() == status {
            return Ok(stream(connection));
        }
        Err(Box::new(expect(read_rest(connection, head), format_args!("GET {path}"))))
    }

    fn begin(
        &self,
        method: &str,
        path: &str,
        headers: &[(&str, &str)],
        body: &[u8],
    ) -> io::Result<(Connection, Response<()>)> {
        // So that a mistake in a test is reported as that, and not as the server's 400.
        let checked = headers
            .iter()
            .fold(Request::builder().method(method).uri(path), |request, &(name, value)| {
                request.header(name, value)
            });
        let has_host = checked.body(()).map_err(io::Error::other)?.headers().contains_key("host");
        let mut head = format!("{method} {path} HTTP/1.1\r\ncontent-length: {}\r\n", body.len());
        for (name, value) in headers.iter().chain((!has_host).then_some(&("host", "localhost"))) {
            head += &format!("{name}: {value}\r\n");
        }
        let mut connection = BufReader::new(self.0()?);
        connection.get_mut().write_all(&[head.as_bytes(), b"\r\n", body].concat())?;
        let head = read_head(&mut connection)?;
        Ok((connection, head))
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Client").finish_non_exhaustive()
    }
}

#[track_caller]
pub(super) fn expect<T>(outcome: Result<T, impl fmt::Display>, attempt: impl fmt::Display) -> T {
    match outcome {
        Ok(value) => value,
        Err(error) => panic!("{attempt} failed: {error}"),
    }
}

#[track_caller]
fn expect_stream(outcome: Result<Stream, Box<Response<String>>>, path: &str) -> Stream {
    expect(
        outcome.map_err(|refusal| format!("{} {}", refusal.status(), refusal.body())),
        format_args!("opening {path}"),
    )
}

fn read_head(connection: &mut Connection) -> io::Result<Response<()>> {
    let mut bytes = Vec::new();
    while !bytes.ends_with(b"\r\n\r\n") {
        if connection.read_until(b'\n', &mut bytes)? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
    let mut fields = vec![httparse::EMPTY_HEADER; bytes.len() / 4];
    let mut parsed = httparse::Response::new(&mut fields);
    parsed.parse(&bytes).map_err(io::Error::other)?;
    let head = Response::builder().status(parsed.code.unwrap_or_default());
    parsed
        .headers
        .iter()
        .fold(head, |head, field| head.header(field.name, field.value))
        .body(())
        .map_err(io::Error::other)
}

fn read_rest(mut connection: Connection, head: Response<()>) -> io::Result<Response<String>> {
    let field = |name| {
        head.headers().get(HeaderName::from_static(name)).and_then(|value| value.to_str().ok())
    };
    let mut body = Vec::new();
    if field("transfer-encoding").is_some() {
        while read_chunk(&mut connection, &mut body)? {}
    } else {
        body = vec![0; field("content-length").and_then(|length| length.parse().ok()).unwrap_or(0)];
        connection.read_exact(&mut body)?;
    }
    Ok(head.map(|()| String::from_utf8_lossy(&body).into_owned()))
}

/// Appends a chunk to `body`. Returns `false` for the last.
pub(super) fn read_chunk(connection: &mut Connection, body: &mut Vec<u8>) -> io::Result<bool> {
    let mut line = String::new();
    connection.read_line(&mut line)?;
    let size = u64::from_str_radix(line.trim_end(), 16)
        .map_err(|_| io::Error::other("the body was broken off"))?;
    connection.take(size).read_to_end(body)?;
    connection.read_line(&mut line)?;
    Ok(size > 0)
}
