//! A client of HTTP/2 that sends no frame unless it is told to.

use std::collections::{HashMap, VecDeque};
use std::io::{self, Read};
use std::time::{Duration, Instant};

use tine_tests::{Connection, Process, Server};

pub const PREFACE: &str = "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
// Frame types and flags, from RFC 9113, section 6.
pub const DATA: u8 = 0;
pub const HEADERS: u8 = 1;
pub const PRIORITY: u8 = 2;
pub const RST_STREAM: u8 = 3;
pub const SETTINGS: u8 = 4;
pub const PING: u8 = 6;
pub const GOAWAY: u8 = 7;
pub const WINDOW_UPDATE: u8 = 8;
pub const CONTINUATION: u8 = 9;
pub const ACK: u8 = 1;
pub const END_STREAM: u8 = 1;
pub const END_HEADERS: u8 = 4;
// Error codes, from section 7.
pub const PROTOCOL_ERROR: u32 = 1;
pub const INTERNAL_ERROR: u32 = 2;
pub const CANCEL: u32 = 8;
/// What a server may send before the client allows more.
pub const FIRST_WINDOW: usize = 65_535;

pub fn frame(kind: u8, flags: u8, stream: u32, payload: &[u8]) -> Vec<u8> {
    let length = (payload.len() as u32).to_be_bytes();
    [&length[1..], &[kind, flags], &stream.to_be_bytes(), payload].concat()
}

/// HPACK for GET, http, the authority `test`, and a literal path.
pub fn fields(path: &str) -> Vec<u8> {
    [b"\x82\x86\x01\x04test\x04", &[path.len() as u8][..], path.as_bytes()].concat()
}

/// HPACK for any fields, as literals.
pub fn literals<'a>(fields: impl IntoIterator<Item = (&'a str, &'a str)>) -> Vec<u8> {
    let text = |text: &str| [&[u8::try_from(text.len()).unwrap()], text.as_bytes()].concat();
    fields
        .into_iter()
        .flat_map(|(name, value)| [vec![0], text(name), text(value)].concat())
        .collect()
}

/// The status in a response's head, as tine encodes it.
pub fn status(block: &[u8]) -> u16 {
    match block.strip_prefix(b"\x20").unwrap_or(block) {
        [0x88, ..] => 200,
        [0x08, 3, digits @ ..] => str::from_utf8(&digits[..3]).unwrap().parse().unwrap(),
        other => panic!("no status begins {other:?}"),
    }
}

pub fn request(stream: u32, path: &str) -> Vec<u8> {
    frame(HEADERS, END_STREAM | END_HEADERS, stream, &fields(path))
}

#[derive(Debug)]
pub struct Frame {
    pub kind: u8,
    pub flags: u8,
    pub stream: u32,
    pub payload: Vec<u8>,
}

pub struct Peer {
    pub connection: Connection,
    /// Frames that came while one for another stream was awaited.
    passed: VecDeque<Frame>,
}

impl Peer {
    pub fn open(server: &Server) -> Self {
        let has_tls = server.url("").starts_with("https");
        let target = match has_tls {
            true => crate::tls::offering(server, &rustls::version::TLS13, &["h2"]),
            false => server.target,
        };
        Self::over(Connection::open(target).unwrap())
    }

    pub fn over(connection: Connection) -> Self {
        let mut peer = Self { connection, passed: VecDeque::new() };
        peer.connection.send(PREFACE);
        peer.send(SETTINGS, 0, 0, b"");
        peer.await_frame(SETTINGS);
        peer.send(SETTINGS, ACK, 0, b"");
        peer
    }

    pub fn send(&mut self, kind: u8, flags: u8, stream: u32, payload: &[u8]) {
        self.connection.send(frame(kind, flags, stream, payload));
    }

    pub fn ask(&mut self, stream: u32, path: &str) {
        self.connection.send(request(stream, path));
    }

    pub fn begin_post(&mut self, stream: u32, path: &str) {
        self.send(HEADERS, END_HEADERS, stream, &[b"\x83", &fields(path)[1..]].concat());
    }

    /// Begins a POST with gRPC's content type.
    pub fn begin_call(&mut self, stream: u32, path: &str) {
        let fields = [b"\x83", &fields(path)[1..], b"\x0f\x10\x10application/grpc"].concat();
        self.send(HEADERS, END_HEADERS, stream, &fields);
    }

    /// Asks as gRPC does, for the method of this name.
    pub fn call(&mut self, stream: u32, path: &str) {
        self.begin_call(stream, &format!("/test.Service{path}"));
        self.send(DATA, END_STREAM, stream, b"");
    }

    pub fn read(&mut self) -> io::Result<Frame> {
        let mut head = [0; 9];
        self.connection.0.read_exact(&mut head)?;
        let [high, middle, low, kind, flags, stream @ ..] = head;
        let mut payload = vec![0; u32::from_be_bytes([0, high, middle, low]) as usize];
        self.connection.0.read_exact(&mut payload)?;
        Ok(Frame { kind, flags, stream: u32::from_be_bytes(stream), payload })
    }

    /// The next frame that is wanted. A GOAWAY must not come before it.
    #[track_caller]
    pub fn find(&mut self, is_wanted: impl Fn(&Frame) -> bool) -> Frame {
        if let Some(place) = self.passed.iter().position(&is_wanted) {
            return self.passed.remove(place).unwrap();
        }
        loop {
            let frame = self.read().unwrap();
            if is_wanted(&frame) {
                return frame;
            }
            assert_ne!(frame.kind, GOAWAY, "{frame:?}");
            self.passed.push_back(frame);
        }
    }

    /// The payload of the next frame of a type.
    #[track_caller]
    pub fn await_frame(&mut self, kind: u8) -> Vec<u8> {
        self.find(|frame| frame.kind == kind).payload
    }

    /// The next frame of a response, or its reset.
    #[track_caller]
    pub fn next_of(&mut self, stream: u32) -> Frame {
        self.find(|frame| frame.stream == stream && frame.kind != WINDOW_UPDATE)
    }

    /// The rest of a response's body, or the code of its reset.
    #[track_caller]
    pub fn body(&mut self, stream: u32) -> Result<String, u32> {
        let mut body = String::new();
        loop {
            let frame = self.next_of(stream);
            match frame.kind {
                RST_STREAM => return Err(u32::from_be_bytes(frame.payload.try_into().unwrap())),
                DATA => body += str::from_utf8(&frame.payload).unwrap(),
                _ => {}
            }
            if frame.flags & END_STREAM != 0 {
                return Ok(body);
            }
        }
    }

    #[track_caller]
    pub fn get(&mut self, stream: u32, path: &str) -> String {
        self.ask(stream, path);
        self.body(stream).unwrap()
    }

    /// The worker that answers a new stream.
    #[track_caller]
    pub fn worker(&mut self, stream: u32) -> Process {
        let answer: serde_json::Value = self.get(stream, "/whoami").parse().unwrap();
        Process(answer["pid"].as_i64().unwrap() as i32)
    }

    /// Returns once the server has read all that was sent before.
    #[track_caller]
    pub fn ping(&mut self) {
        self.send(PING, 0, 0, &[0; 8]);
        self.find(|frame| frame.kind == PING && frame.flags == ACK);
    }

    pub fn await_data(&mut self, mut length: usize) {
        while length > 0 {
            length -= self.await_frame(DATA).len();
        }
    }

    /// Lets the server send `length` more bytes on the first stream, and reads them.
    pub fn take(&mut self, length: usize) {
        for stream in [0, 1] {
            self.send(WINDOW_UPDATE, 0, stream, &(length as u32).to_be_bytes());
        }
        self.await_data(length);
    }

    /// Sends `body` on each stream, as far as the server's windows allow, until it opens none for
    /// `patience`. Returns how many are whole.
    pub fn upload(&mut self, streams: &[u32], body: &[u8], patience: Duration) -> usize {
        let mut windows: HashMap<_, _> =
            streams.iter().chain(&[0]).map(|&stream| (stream, FIRST_WINDOW)).collect();
        let mut rests: Vec<_> = streams.iter().map(|&stream| (stream, body)).collect();
        let mut last_sent = Instant::now();
        while !rests.is_empty() && last_sent.elapsed() < patience {
            // So many pings for nothing would be a flood.
            std::thread::sleep((last_sent.elapsed() / 4).min(Duration::from_millis(20)));
            self.ping();
            self.passed.retain(|frame| {
                if let Some(window) =
                    windows.get_mut(&frame.stream).filter(|_| frame.kind == WINDOW_UPDATE)
                {
                    *window += u32::from_be_bytes(frame.payload[..].try_into().unwrap()) as usize;
                }
                frame.kind != WINDOW_UPDATE
            });
            for (stream, rest) in &mut rests {
                while let length @ 1.. =
                    rest.len().min(windows[stream]).min(windows[&0]).min(16_384)
                {
                    let piece = rest.split_off(..length).unwrap();
                    self.send(DATA, if rest.is_empty() { END_STREAM } else { 0 }, *stream, piece);
                    [0, *stream].iter().for_each(|id| *windows.get_mut(id).unwrap() -= length);
                    last_sent = Instant::now();
                }
            }
            rests.retain(|(_, rest)| !rest.is_empty());
        }
        streams.len() - rests.len()
    }

    /// Returns the last stream that the server promises to serve.
    #[track_caller]
    pub fn await_goaway(&mut self) -> u32 {
        let payload = self.await_frame(GOAWAY);
        assert_eq!(payload[4..8], [0; 4], "the error code");
        u32::from_be_bytes(*payload.first_chunk().unwrap())
    }
}
