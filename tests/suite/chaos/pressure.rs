//! Clients that overload the server, and that leave at every point of a request.

use std::io::{self, Write};

use tine_tests::Connection;

use super::clients::{noise, post};
use super::traffic::{Client, Kind};

pub const ALL: [Kind; 4] = [
    ("hog", 6, hog),
    ("impatient", 12, impatient),
    ("deserter", 3, deserter),
    ("half-closer", 2, half_closer),
];

/// Holds a thread and much of `max-buffered`.
fn hog(mut connection: Connection, client: &mut Client) -> io::Result<()> {
    connection.0.get_mut().write_all(&post("/sleep?ms=30", &noise(1000, client).repeat(600)))?;
    assert_eq!(connection.reply()?.text(), "slept");
    client.succeed();
    Ok(())
}

fn leave(connection: Connection, client: &mut Client) -> io::Result<()> {
    client.rest(30);
    if client.random.bool() {
        connection.reset();
    }
    client.succeed();
    Ok(())
}

fn impatient(mut connection: Connection, client: &mut Client) -> io::Result<()> {
    connection.0.get_mut().write_all(&post("/sleep?ms=10", b"order"))?;
    leave(connection, client)
}

/// Leaves in the middle of a head or a body.
fn deserter(mut connection: Connection, client: &mut Client) -> io::Result<()> {
    let request = post(if client.random.bool() { "/echo" } else { "/upload" }, &[7; 100_000]);
    let sent = client.random.usize(..request.len()) >> client.random.u32(..12);
    connection.0.get_mut().write_all(&request[..sent])?;
    leave(connection, client)
}

/// Looks like one that has left, and must be answered all the same.
fn half_closer(mut connection: Connection, client: &mut Client) -> io::Result<()> {
    let body = noise(100_000, client);
    connection.0.get_mut().write_all(&post("/echo", &body))?;
    let reply = connection.end_input().reply()?;
    assert!(reply.status == 200 && reply.body == body, "{}", reply.status);
    client.succeed();
    Ok(())
}
