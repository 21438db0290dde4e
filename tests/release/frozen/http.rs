//! `Router`, `Request`, `Response` and each kind of handler.

use std::io::{self, Read};
use std::net::SocketAddr;

use axum::body::Bytes;
use tine::{
    Body, IntoResponse, Json, Method, Refusal, Request, Response, Result, Router, StatusCode,
    Worker, inline, metrics, serial, streamed,
};

use crate::{session, worker};

struct Teapot;

impl IntoResponse for Teapot {
    fn into_response(self) -> Response {
        Response::html("<p>tea").status(StatusCode::IM_A_TEAPOT).header("x-kind", "green")
    }
}

pub fn routes(text: &'static str, worker: Worker) -> Result<Router> {
    let count = worker::set_up(worker)?;
    let next = |count: &mut worker::Count, _: Request| {
        count.set(count.get() + 1);
        count.get().to_string()
    };
    let _: fn(Request) -> Response = metrics;
    Ok(session::add(Router::new())
        .get("/", inline(move |_: Request| text))
        .post("/describe/{name}", describe)
        .put("/upload", streamed(1000_u64, upload))
        .patch("/count", serial(&count, next))
        .delete("/stream", |_: Request| Body::stream(["a", "b"].map(io::Result::Ok)))
        .route(Method::OPTIONS, "/reader", |_: Request| Response::new(Body::reader(&b"read"[..])))
        .get("/refused", |_: Request| Refusal::new(StatusCode::FORBIDDEN, "no"))
        .get("/metrics", inline(metrics))
        .fallback(|_: Request| Teapot))
}

fn describe(request: Request) -> Result<Json<String>> {
    let _: (Option<SocketAddr>, Worker) = (request.peer(), request.worker());
    let (method, path, query): (&Method, &str, &str) =
        (request.method(), request.path(), request.query_string());
    let name: Result<String> = request.param("name");
    let number: Result<Option<u8>, Refusal> = request.query("n");
    let host: Option<&str> = request.header("host");
    let _: Vec<(&str, &[u8])> = request.headers().collect();
    let _: &Bytes = request.body();
    let list: Result<Vec<u8>, Refusal> = request.json();
    let Json(text) = Json(format!("{method} {path} {query} {} {:?} {host:?}", name?, number?));
    Ok(Json(format!("{text} {:?}", list?)))
}

fn upload(mut request: Request) -> io::Result<String> {
    let reader: Box<dyn Read + Send + 'static> = Box::new(request.reader());
    io::read_to_string(reader)
}
