//! actix-web's hello world, with one worker.

use actix_web::{App, HttpServer, rt, web};

fn main() -> std::io::Result<()> {
    let app = || App::new().route("/", web::get().to(async || "Hello, World!"));
    let server = HttpServer::new(app).workers(1).tcp_nodelay(true).bind(peers::address())?;
    rt::System::new().block_on(async { server.run().await })
}
