//! The line before a chunk: its size, and extensions (RFC 9112, section 7.1).
//!
//! httparse takes anything for an extension, and refuses a size with many leading zeros.

use crate::http::syntax::field::{skip_quoted, skip_token};

/// The size that a line without its CRLF gives, if it is well-formed. One that is too large for the
/// type is as large as the type allows.
pub(super) fn parse(line: &[u8]) -> Option<u64> {
    let digits = line.iter().map_while(|&byte| char::from(byte).to_digit(16));
    let size = digits
        .clone()
        .fold(0_u64, |size, digit| size.saturating_mul(16).saturating_add(digit.into()));
    let mut rest = line.get(digits.count()..).filter(|rest| rest.len() < line.len())?;
    while !rest.is_empty() {
        rest = skip_token(rest.trim_ascii_start().strip_prefix(b";")?.trim_ascii_start())?;
        if let Some(value) = rest.trim_ascii_start().strip_prefix(b"=") {
            let value = value.trim_ascii_start();
            rest = skip_token(value).or_else(|| skip_quoted(value))?;
        }
    }
    Some(size)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_is_taken_if_and_only_if_the_grammar_allows_it() {
        let good =
            ["a", "000000000000000000000A", "a;b", "a ;\tb = c;d", "a;b=\"\"", "a;b=\";\\\"é\";c"];
        for line in good {
            assert_eq!(parse(line.as_bytes()), Some(10), "{line}");
        }
        let bad = [
            "",
            " a",
            "a ",
            "+a",
            "0xa",
            "a b",
            ";b",
            "a;",
            "a;=x",
            "a;b=",
            "a;b ",
            "a;b c",
            "a;;b",
            "a;b=\"c",
            "a;b=\"c\"d",
            "a;\"b\"",
            "a;b=c=d",
        ];
        for line in bad {
            assert_eq!(parse(line.as_bytes()), None, "{line}");
        }
        assert_eq!(parse(b"10000000000000000"), Some(u64::MAX));
    }
}
