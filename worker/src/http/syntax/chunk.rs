//! Writing a body with or without chunks (RFC 9112, section 7.1).

use std::io::Write;

pub(crate) const LAST_CHUNK: &[u8] = b"0\r\n\r\n";

/// Writes the line that a chunk begins with.
pub(crate) fn write_size(out: &mut Vec<u8>, size: usize) {
    let _ = write!(out, "{size:x}\r\n");
}

/// Writes a piece of a body. An empty one is skipped, since as a chunk it would end the body.
pub(crate) fn write_piece(out: &mut Vec<u8>, piece: &[u8], is_chunked: bool) {
    if is_chunked && !piece.is_empty() {
        write_size(out, piece.len());
        out.extend_from_slice(piece);
        out.extend_from_slice(b"\r\n");
    } else {
        out.extend_from_slice(piece);
    }
}
