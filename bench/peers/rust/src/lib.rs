//! The command line that the Rust peers share.

use std::net::SocketAddr;

/// Returns the address to listen on, which is the first argument.
pub fn address() -> SocketAddr {
    let address = std::env::args().nth(1).and_then(|argument| argument.parse().ok());
    address.expect("the first argument must be an address, such as 127.0.0.1:8080")
}
