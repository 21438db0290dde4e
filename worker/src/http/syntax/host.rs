//! The syntax of a host and its port, in a `Host` header or a target (RFC 3986, section 3.2).

/// What a name may hold, besides escapes.
const IN_NAME: [bool; 256] = {
    let mut allowed = [false; 256];
    let mut byte = 0_u8;
    while byte < 128 {
        allowed[byte as usize] = byte.is_ascii_alphanumeric()
            || matches!(byte, b'!' | b'$' | b'&'..=b'.' | b';' | b'=' | b'_' | b'~');
        byte += 1;
    }
    allowed
};

/// Whether `value` is `name`, `name:port` or `[address]:port`. Name and port may be empty.
#[inline]
pub(crate) fn is_host(value: &[u8]) -> bool {
    let mut rest = value;
    if let [b'[', literal @ ..] = value {
        let is_inside = |&&byte: &&u8| byte == b':' || IN_NAME[usize::from(byte)];
        match literal.split_at(literal.iter().take_while(is_inside).count()) {
            (address, [b']', after @ ..]) if is_ip_literal(address) => rest = after,
            _ => return false,
        }
    } else {
        loop {
            rest = &rest[rest.iter().take_while(|&&byte| IN_NAME[usize::from(byte)]).count()..];
            match rest {
                [b'%', high, low, after @ ..]
                    if high.is_ascii_hexdigit() && low.is_ascii_hexdigit() =>
                {
                    rest = after
                }
                _ => break,
            }
        }
    }
    rest.is_empty() || (rest[0] == b':' && rest[1..].iter().all(u8::is_ascii_digit))
}

/// An IPv6 address, or `v1.anything` for a version that is yet to come.
#[cold]
fn is_ip_literal(literal: &[u8]) -> bool {
    let text = str::from_utf8(literal).unwrap_or_default();
    match text.strip_prefix(['v', 'V']).and_then(|rest| rest.split_once('.')) {
        Some((version, address)) => {
            !version.is_empty()
                && version.bytes().all(|byte| byte.is_ascii_hexdigit())
                && !address.is_empty()
        }
        None => text.parse::<std::net::Ipv6Addr>().is_ok(),
    }
}

/// Whether a target may begin with `scheme://authority` (RFC 9110, section 4.2).
pub(crate) fn is_origin(scheme: &str, authority: &str) -> bool {
    ["http", "https"].iter().any(|known| known.eq_ignore_ascii_case(scheme))
        && !matches!(authority.as_bytes(), [] | [b':', ..])
        && is_host(authority.as_bytes())
}

/// Where the path begins in `http://host/path`.
pub(super) fn end_of_authority(target: &str) -> Option<usize> {
    let (scheme, rest) = target.split_once("://")?;
    let authority = rest.split(['/', '?']).next()?;
    is_origin(scheme, authority).then(|| scheme.len() + 3 + authority.len())
}
