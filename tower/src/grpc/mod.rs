//! What tine knows of gRPC: how a call looks, and the health service.

pub(crate) mod health;

use http::header::CONTENT_TYPE;
use http::request::Parts;
use http::{Method, Version};
use tine_http::{Refusal, rules};

/// A flag for compression, and a length.
const PREFIX_SIZE: usize = 5;

/// Whether a request has the head of a call: `POST /package.Service/Method`, with gRPC's type.
/// Any client can write that, so its body must look the part too; see [`Messages`].
pub(crate) fn is_call(head: &Parts) -> bool {
    let is_name = |name: &str| {
        !name.is_empty()
            && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._".contains(&byte))
    };
    let names = head.uri.path().strip_prefix('/').and_then(|path| path.split_once('/'));
    head.version == Version::HTTP_2
        && head.method == Method::POST
        && names.is_some_and(|(service, method)| is_name(service) && is_name(method))
        && (head.headers.get(CONTENT_TYPE))
            .is_some_and(|kind| kind.as_bytes().starts_with(b"application/grpc"))
}

/// Follows the messages in the body of a call.
pub(crate) struct Messages {
    limit: usize,
    /// What has passed of a message's prefix, and what is to come of the message.
    prefix: Vec<u8>,
    rest: usize,
}

impl Messages {
    pub fn new(limit: usize) -> Self {
        Self { limit, prefix: Vec::new(), rest: 0 }
    }

    /// Whether `data` goes on with gRPC's framing. A message over the limit is refused.
    pub fn follow(&mut self, mut data: &[u8]) -> Result<bool, Refusal> {
        loop {
            let skipped = self.rest.min(data.len());
            let (part, after) = data[skipped..]
                .split_at((data.len() - skipped).min(PREFIX_SIZE - self.prefix.len()));
            self.rest -= skipped;
            self.prefix.extend_from_slice(part);
            data = after;
            self.rest = match self.prefix[..] {
                [2..=u8::MAX, ..] => return Ok(false),
                [_, first, second, third, fourth] => {
                    u32::from_be_bytes([first, second, third, fourth]) as usize
                }
                _ => return Ok(true),
            };
            self.prefix.clear();
            if self.rest > self.limit {
                return Err(rules::body_too_large(self.limit as u64));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn framing_is_judged_alike_wherever_the_body_is_split() {
        let good = b"\0\0\0\0\x03xyz\x01\0\0\0\0";
        let too_large = Err(rules::body_too_large(3));
        for (last, wanted) in
            [(&b"\0\0"[..], Ok(true)), (b"x", Ok(false)), (b"\0\0\0\0\x04", too_large)]
        {
            let body = [good, last].concat();
            for cut in 0..body.len() {
                let mut messages = Messages::new(3);
                assert_eq!(messages.follow(&body[..cut]), Ok(true));
                assert_eq!(messages.follow(&body[cut..]), wanted);
            }
        }
    }
}
