//! What a front and its instances say to each other. This is a stored format.
//!
//! They use HTTP/2's own layout of frames, with these meanings. A header block is always one frame.
//!
//! | frame | to an instance | to the front |
//! |---|---|---|
//! | HEADERS | A new request, as [decoded fields](super::hpack::fields) | A response's head or trailers, encoded |
//! | DATA, RST_STREAM | As in HTTP/2 | The same. A reset with NO_ERROR says that nobody wants the rest of the request |
//! | WINDOW_UPDATE | It may send so much more of a response, from another worker | So much of a request has been read |

/// To an instance: the fields that end a request.
pub const TRAILERS: u8 = 0x10;
/// To an instance, for stream 0: with the flag [`ON`] the client cannot send, and so must not be blamed.
pub const HOLD: u8 = 0x11;
/// To the front: the stream is a gRPC call, which its reader may hold back for as long as it likes.
pub const EXEMPT: u8 = 0x12;
/// To the front: the client is to get `100 Continue`.
pub const CONTINUE: u8 = 0x13;

pub const ON: u8 = 0x01;
/// On a request: another instance has sent the head of its response.
pub const RESUMED: u8 = 0x40;

/// The most that a frame's length can say.
pub const SIZE_LIMIT: usize = (1 << 24) - 1;
