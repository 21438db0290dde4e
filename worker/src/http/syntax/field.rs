//! The syntax that header values share: tokens, quoted strings and lists (RFC 9110, section 5.6).

/// What follows the token at the start of `text`, if there is one.
pub(crate) fn skip_token(text: &[u8]) -> Option<&[u8]> {
    let is_in_token =
        |byte: &&u8| byte.is_ascii_alphanumeric() || b"!#$%&'*+-.^_`|~".contains(byte);
    let length = text.iter().take_while(is_in_token).count();
    (length > 0).then(|| &text[length..])
}

/// What follows the quoted string at the start of `text`, if there is one.
pub(crate) fn skip_quoted(text: &[u8]) -> Option<&[u8]> {
    let mut rest = text.strip_prefix(b"\"")?;
    loop {
        rest = match rest {
            [b'"', after @ ..] => return Some(after),
            [b'\\', _, after @ ..] | [_, after @ ..] => after,
            [] => return None,
        };
    }
}

/// The elements of a comma-separated list, without the empty ones. A comma within quotes separates
/// nothing.
pub(crate) fn elements(value: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut rest = value;
    let parts = std::iter::from_fn(move || {
        let mut end = Some(rest).filter(|rest| !rest.is_empty())?;
        while let [first, after @ ..] = end
            && *first != b','
        {
            end = if *first == b'"' { skip_quoted(end).unwrap_or_default() } else { after };
        }
        let element = &rest[..rest.len() - end.len()];
        rest = end.get(1..).unwrap_or_default();
        Some(element.trim_ascii())
    });
    parts.filter(|element| !element.is_empty())
}

pub(crate) fn has_element(value: &[u8], wanted: &str) -> bool {
    elements(value).any(|element| element.eq_ignore_ascii_case(wanted.as_bytes()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_is_split_at_the_commas_outside_quotes() {
        let split = |value: &'static str| {
            elements(value.as_bytes())
                .map(|element| str::from_utf8(element).unwrap())
                .collect::<Vec<_>>()
        };
        assert_eq!(split(r#", a ,,b;q="x,\",y",c,"#), ["a", r#"b;q="x,\",y""#, "c"]);
        assert_eq!(split(r#"a, "b, chunked"#), ["a", r#""b, chunked"#]);
    }
}
