//! The smallest server. Run it with `cargo run --example hello`, and open <http://127.0.0.1:8080>.

fn main() -> tine::Exit {
    tine::Server::http(|_request| "Hello, World!").run()
}
