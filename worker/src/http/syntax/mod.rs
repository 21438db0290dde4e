//! The syntax of a request's head as HTTP/1.1 writes it, which is also the form in which a session keeps it.

pub mod chunk;
pub mod field;
pub mod head;
pub mod host;
