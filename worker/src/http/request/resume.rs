//! What a request says about resuming a session: `tine-resume` in its query, and in an event stream's last id.
//!
//! Both are taken out before anything else sees the request, so no token reaches the application or the log.

use std::sync::Arc;

use sha2::{Digest, Sha256};

use super::admission::RequestHead;
use crate::cluster::shelf::ResumeRequest;
use crate::{Caller, Listener};

const PARAMETER: &str = "tine-resume";
pub(crate) const EVENT_ID: &str = "last-event-id";

/// If a target has the parameter: the rest of it, and the token, unless it says `new`.
pub(crate) fn split_target(target: &[u8]) -> Option<(Vec<u8>, Option<String>)> {
    fn value_of(pair: &[u8]) -> Option<&[u8]> {
        let rest = pair.strip_prefix(PARAMETER.as_bytes())?;
        rest.strip_prefix(b"=").or(rest.is_empty().then_some(rest))
    }
    let (path, query) = target.split_at(memchr::memchr(b'?', target)?);
    let pairs = || query[1..].split(|&byte| byte == b'&');
    let value = pairs().filter_map(value_of).next_back()?;
    let others: Vec<_> = pairs().filter(|pair| value_of(pair).is_none()).collect();
    let rest = match others.is_empty() {
        true => path.to_vec(),
        false => [path, b"?", &others.join(&b'&')].concat(),
    };
    Some((rest, (value != b"new").then(|| String::from_utf8_lossy(value).into_owned())))
}

/// The id that gives an event stream's client its token. `own` is the application's last.
pub(crate) fn event_id(token: &str, own: &str) -> String {
    format!("{PARAMETER}={token}:{own}")
}

/// The reverse of [`event_id`]: the application's own id, and the token.
pub(crate) fn split_event_id(id: &[u8]) -> Option<(&[u8], String)> {
    let rest = id.strip_prefix(PARAMETER.as_bytes())?.strip_prefix(b"=")?;
    let mut parts = rest.splitn(2, |&byte| byte == b':');
    let token = String::from_utf8_lossy(parts.next()?).into_owned();
    Some((parts.next().unwrap_or_default(), token))
}

/// `head` is the request without the parameter. The binding is a stored format, since it names what is in Redis.
pub(crate) fn request(
    head: &impl RequestHead,
    caller: &Caller,
    token: Option<String>,
) -> Arc<ResumeRequest> {
    let host = head.host().unwrap_or_default().to_ascii_lowercase();
    let listener = caller.listener.map_or("", Listener::name);
    let certificate = caller.certificate.as_ref().and_then(|own| own.chain().first());
    let certificate = certificate.map_or(&[][..], |der| der);
    let parts = [listener.as_bytes(), &host, head.target().as_bytes(), certificate];
    let mut hash = Sha256::new();
    for part in parts.into_iter().chain(head.values("authorization")) {
        hash.update((part.len() as u64).to_be_bytes());
        hash.update(part);
    }
    Arc::new(ResumeRequest { binding: hash.finalize().into(), token })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_parameter_is_taken_out_wherever_it_stands_and_nothing_else_is() {
        let split = |target: &str| {
            split_target(target.as_bytes())
                .map(|(rest, token)| (String::from_utf8(rest).unwrap(), token))
        };
        let token = |text: &str| Some(text.to_owned());
        assert_eq!(split("/a?tine-resume=new"), Some(("/a".into(), None)));
        assert_eq!(split("/a?b=1&tine-resume=T&c"), Some(("/a?b=1&c".into(), token("T"))));
        assert_eq!(split("/a?tine-resume=new&tine-resume"), Some(("/a".into(), token(""))));
        for other in ["/tine-resume=T", "/a?tine-resumed=T", "/a?b=tine-resume=T", "/a?"] {
            assert_eq!(split(other), None);
        }
    }
}
