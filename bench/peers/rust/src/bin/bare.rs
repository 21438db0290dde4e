//! The limit: an epoll loop that parses nothing, with one read and one write per event.
//!
//! With `--close` it closes each connection after one response.

use std::io::{self, ErrorKind, Read, Write};
use std::net::SocketAddr;
use std::os::fd::AsRawFd;

use mio::net::{TcpListener, TcpStream};
use mio::{Events, Interest, Poll, Token};
use socket2::{Domain, Socket, Type};

/// As long as tine's.
const HEAD: &str = "HTTP/1.1 200 OK\r\nContent-Type: text/plain; charset=utf-8\r\n\
                    Content-Length: 13\r\nDate: Thu, 01 Jan 1970 00:00:00 GMT\r\n";
const LISTENER: Token = Token(0);
const MOST_PIPELINED: usize = 64;

struct Connection {
    stream: TcpStream,
    /// The length of the first request. The load repeats it, so counting bytes counts requests.
    request_length: usize,
    unanswered: usize,
}

impl Connection {
    /// Returns how many requests a read of `input` completes.
    fn count(&mut self, input: &[u8]) -> io::Result<usize> {
        if self.request_length == 0 {
            let end = input.windows(4).position(|window| window == b"\r\n\r\n");
            self.request_length = end.ok_or(ErrorKind::InvalidData)? + 4;
        }
        self.unanswered += input.len();
        let requests = self.unanswered / self.request_length;
        self.unanswered %= self.request_length;
        Ok(requests)
    }

    fn serve(&mut self, buffer: &mut [u8], responses: &[u8]) -> io::Result<()> {
        let length = self.stream.read(buffer)?;
        if length == 0 {
            return Err(ErrorKind::UnexpectedEof.into());
        }
        let wanted = self.count(&buffer[..length])? * (responses.len() / MOST_PIPELINED);
        let output = responses.get(..wanted).ok_or(ErrorKind::InvalidData)?;
        // A full socket ends the connection, which the load reports as an error.
        self.stream.write_all(output).map_err(io::Error::other)
    }
}

fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.set_nonblocking(true)?;
    socket.set_tcp_nodelay(true)?; // accepted sockets inherit it
    socket.set_reuse_address(true)?;
    socket.bind(&address.into())?;
    socket.listen(4096)?;
    Ok(TcpListener::from_std(socket.into()))
}

fn main() -> io::Result<()> {
    let closes = std::env::args().any(|argument| argument == "--close");
    let close = if closes { "Connection: close\r\n" } else { "" };
    let responses = format!("{HEAD}{close}\r\nHello, World!").repeat(MOST_PIPELINED);

    let mut listener = listen(peers::address())?;
    let mut poll = Poll::new()?;
    poll.registry().register(&mut listener, LISTENER, Interest::READABLE)?;
    let (mut events, mut buffer) = (Events::with_capacity(1024), vec![0; 64 << 10]);
    let mut connections: Vec<Option<Connection>> = Vec::new(); // by descriptor
    loop {
        match poll.poll(&mut events, None) {
            Err(error) if error.kind() == ErrorKind::Interrupted => continue,
            outcome => outcome?,
        }
        for event in &events {
            if event.token() == LISTENER {
                while let Ok((mut stream, _)) = listener.accept() {
                    let index = stream.as_raw_fd() as usize;
                    poll.registry().register(&mut stream, Token(index), Interest::READABLE)?;
                    connections.resize_with(connections.len().max(index + 1), || None);
                    connections[index] =
                        Some(Connection { stream, request_length: 0, unanswered: 0 });
                }
            } else if let Some(connection) = &mut connections[event.token().0] {
                let is_over = match connection.serve(&mut buffer, responses.as_bytes()) {
                    Ok(()) => closes || event.is_read_closed(),
                    Err(error) => error.kind() != ErrorKind::WouldBlock,
                };
                if is_over {
                    connections[event.token().0] = None;
                }
            }
        }
    }
}
