//! may_minihttp's hello world, on one thread.

use std::io;

use may_minihttp::{HttpServer, HttpService, Request, Response};

#[derive(Clone)]
struct Hello;

impl HttpService for Hello {
    fn call(&mut self, _request: Request, response: &mut Response) -> io::Result<()> {
        response.header("Content-Type: text/plain; charset=utf-8").body("Hello, World!");
        Ok(())
    }
}

fn main() -> io::Result<()> {
    // may would pin its thread to a core of its own choice.
    may::config().set_workers(1).set_worker_pin(false);
    HttpServer(Hello).start(peers::address())?.wait();
    Ok(())
}
