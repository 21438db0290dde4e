//! The frames of HTTP/2 (RFC 9113) that a client needs for one small request at a time.

pub const DATA: u8 = 0;
pub const HEADERS: u8 = 1;
pub const RST_STREAM: u8 = 3;
pub const SETTINGS: u8 = 4;
pub const PING: u8 = 6;
pub const GOAWAY: u8 = 7;
const WINDOW_UPDATE: u8 = 8;

pub const ACK: u8 = 1;
pub const END_STREAM: u8 = 1;
const END_HEADERS: u8 = 4;

pub struct Frame {
    pub kind: u8,
    pub flags: u8,
    pub payload: Vec<u8>,
}

impl Frame {
    /// Removes the first frame from the input, if it is whole.
    pub fn take(input: &mut Vec<u8>) -> Option<Self> {
        let (&[high, middle, low, kind, flags, ..], rest) = input.split_first_chunk::<9>()?;
        let payload = rest.get(..u32::from_be_bytes([0, high, middle, low]) as usize)?.to_vec();
        input.drain(..9 + payload.len());
        Some(Self { kind, flags, payload })
    }
}

pub fn frame(kind: u8, flags: u8, stream: u32, payload: &[u8]) -> Vec<u8> {
    let length = (payload.len() as u32).to_be_bytes();
    [&length[1..], &[kind, flags], &stream.to_be_bytes(), payload].concat()
}

/// Returns a client's first bytes. They open the window so wide that it needs no further update.
pub fn preface() -> Vec<u8> {
    let settings = frame(SETTINGS, 0, 0, &[]);
    let window = frame(WINDOW_UPDATE, 0, 0, &(1_u32 << 30).to_be_bytes());
    [b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", &settings[..], &window].concat()
}

/// Returns the frames that open and end a stream.
pub fn request(stream: u32, fields: &[u8], body: &[u8]) -> Vec<u8> {
    match body {
        [] => frame(HEADERS, END_HEADERS | END_STREAM, stream, fields),
        _ => [frame(HEADERS, END_HEADERS, stream, fields), frame(DATA, END_STREAM, stream, body)]
            .concat(),
    }
}

/// Returns the header block of a GET or a POST (RFC 7541), for an authority and a path of under 127 bytes.
pub fn fields(method: &str, authority: &str, path: &str) -> Vec<u8> {
    const METHOD_GET: u8 = 0x82;
    const METHOD_POST: u8 = 0x83;
    const SCHEME_HTTP: u8 = 0x86;
    const PATH: u8 = 0x04;
    // The server must keep this one in its dynamic table, as browsers have it do.
    const AUTHORITY: u8 = 0x41;
    let mut block = vec![if method == "POST" { METHOD_POST } else { METHOD_GET }, SCHEME_HTTP];
    for (name, value) in [(PATH, path), (AUTHORITY, authority)] {
        block.extend([name, value.len() as u8]);
        block.extend(value.bytes());
    }
    block
}
