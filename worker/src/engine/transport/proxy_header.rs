//! The header of HAProxy's PROXY protocol, versions 1 and 2, which tells a connection's real client.
//!
//! It is peeked at until it is whole, and then exactly that much is read. So nothing that follows it has
//! to be kept for TLS or the protocol.

use std::io::{self, ErrorKind, Read};
use std::net::SocketAddr;
use std::os::fd::AsRawFd;

use nix::sys::socket::{MsgFlags, recv};
use ppp::{v1, v2};
use socket2::Socket;

/// The longest header of version 1, by its specification, and that of version 2 with its extensions.
const TEXT_LIMIT: usize = 107;
const BINARY_LIMIT: usize = 4096;
/// Version 2, and the command for a proxy's own connection.
const LOCAL: u8 = 0x20;

/// A header's length, and its client. A proxy's own health check has none.
type Header = (usize, Option<SocketAddr>);

/// Returns the client. The error `InvalidData` says what is wrong with the header.
pub(super) fn read(mut socket: &Socket) -> io::Result<Option<SocketAddr>> {
    let mut buffer = [0; BINARY_LIMIT];
    let arrived @ 1.. = recv(socket.as_raw_fd(), &mut buffer, MsgFlags::MSG_PEEK)? else {
        return Err(ErrorKind::UnexpectedEof.into());
    };
    let header =
        parse(&buffer[..arrived]).map_err(|cause| io::Error::new(ErrorKind::InvalidData, cause))?;
    let (length, client) = header.ok_or(ErrorKind::WouldBlock)?;
    socket.read_exact(&mut buffer[..length])?;
    Ok(client.map(|client| SocketAddr::new(client.ip().to_canonical(), client.port())))
}

/// Returns `None` if the header is incomplete, and fine so far.
fn parse(input: &[u8]) -> Result<Option<Header>, String> {
    let may_begin_with =
        |start: &[u8]| start.iter().zip(input).all(|(wanted, byte)| wanted == byte);
    if may_begin_with(v2::PROTOCOL_PREFIX) {
        parse_binary(input)
    } else if may_begin_with(b"PROXY ") {
        parse_text(input)
    } else {
        Err("it has sent no PROXY header".to_owned())
    }
}

fn parse_text(input: &[u8]) -> Result<Option<Header>, String> {
    let Some(last) = input.iter().take(TEXT_LIMIT).position(|&byte| byte == b'\n') else {
        return if input.len() < TEXT_LIMIT { Ok(None) } else { Err(too_long(TEXT_LIMIT)) };
    };
    let client = match v1::Header::try_from(&input[..=last]).map_err(malformed)?.addresses {
        v1::Addresses::Tcp4(ends) => Some((ends.source_address, ends.source_port).into()),
        v1::Addresses::Tcp6(ends) => Some((ends.source_address, ends.source_port).into()),
        v1::Addresses::Unknown => None,
    };
    Ok(Some((last + 1, client)))
}

fn parse_binary(input: &[u8]) -> Result<Option<Header>, String> {
    // With the command LOCAL, the family and the addresses are to be ignored, whatever they are.
    if let Some(&[.., LOCAL, _, high, low]) = input.first_chunk::<16>() {
        return match 16 + usize::from(u16::from_be_bytes([high, low])) {
            length if length > BINARY_LIMIT => Err(too_long(BINARY_LIMIT)),
            length => Ok((length <= input.len()).then_some((length, None))),
        };
    }
    let header = match v2::Header::try_from(input) {
        Err(v2::ParseError::Partial(_, rest)) if 16 + rest > BINARY_LIMIT => {
            return Err(too_long(BINARY_LIMIT));
        }
        Err(v2::ParseError::Incomplete(_) | v2::ParseError::Partial(..)) => return Ok(None),
        outcome => outcome.map_err(malformed)?,
    };
    let client = match (header.command, header.addresses) {
        (v2::Command::Proxy, v2::Addresses::IPv4(ends)) => {
            Some((ends.source_address, ends.source_port).into())
        }
        (v2::Command::Proxy, v2::Addresses::IPv6(ends)) => {
            Some((ends.source_address, ends.source_port).into())
        }
        (v2::Command::Local, _) | (_, v2::Addresses::Unspecified | v2::Addresses::Unix(_)) => None,
    };
    Ok(Some((header.len(), client)))
}

fn too_long(limit: usize) -> String {
    format!("its PROXY header is longer than {limit} bytes")
}

fn malformed(error: impl std::fmt::Display) -> String {
    format!("its PROXY header is malformed: {error}")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const HEADERS: [(&[u8], Option<&str>); 6] = [
        (b"PROXY TCP4 192.0.2.1 192.0.2.2 5000 443\r\n", Some("192.0.2.1:5000")),
        (b"PROXY TCP6 2001:db8::1 ::1 5000 443\r\n", Some("[2001:db8::1]:5000")),
        (b"PROXY UNKNOWN\r\n", None),
        (b"\r\n\r\n\0\r\nQUIT\n\x21\x11\0\x0f\xc0\0\x02\x01\xc0\0\x02\x02\x13\x88\x01\xbb\x04\0\0", Some("192.0.2.1:5000")),
        (b"\r\n\r\n\0\r\nQUIT\n\x20\0\0\0", None),
        (b"\r\n\r\n\0\r\nQUIT\n\x20\x11\0\0", None),
    ];

    #[test]
    fn a_header_is_awaited_up_to_its_last_byte_and_no_further() {
        for (header, client) in HEADERS {
            (1..header.len())
                .for_each(|length| assert_eq!(parse(&header[..length]), Ok(None), "{length}"));
            let client = client.map(|client| client.parse().unwrap());
            assert_eq!(
                parse(&[header, b"\x16\xff\r\n"].concat()),
                Ok(Some((header.len(), client)))
            );
        }
    }

    #[test]
    fn what_is_no_header_or_too_long_is_refused_at_once() {
        let endless = [&b"PROXY "[..], &[b'x'; 101]].concat();
        for input in
            [&b"G"[..], b"PROXY TCP4 1 2 3 4\r\n", &endless, b"\r\n\r\n\0\r\nQUIT\n\x21\x11\x10\0"]
        {
            assert!(parse(input).is_err(), "{input:?}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(5000))]
        #[test]
        fn no_change_of_a_header_panics(which in 0..HEADERS.len(), changes: Vec<(prop::sample::Index, u8)>) {
            let mut input = HEADERS[which].0.to_vec();
            for (place, byte) in changes.into_iter().take(3) {
                *place.get_mut(&mut input) = byte;
            }
            prop_assert!(!matches!(parse(&input), Ok(Some((length, _))) if length > input.len()));
        }
    }
}
