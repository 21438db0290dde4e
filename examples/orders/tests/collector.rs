//! A receiver of OTLP over HTTP, which keeps the spans that it gets.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::common::v1::any_value::Value;
use opentelemetry_proto::tonic::trace::v1 as otlp;
use prost::Message;

/// What the test wants to know of a span.
pub struct Span {
    pub order: i64,
    pub id: Vec<u8>,
    pub parent: Vec<u8>,
}

pub struct Collector {
    address: SocketAddr,
    received: Arc<Mutex<Vec<otlp::Span>>>,
}

impl Collector {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let collector = Self { address: listener.local_addr().unwrap(), received: Arc::default() };
        let received = Arc::clone(&collector.received);
        thread::spawn(move || {
            for stream in listener.incoming() {
                let received = Arc::clone(&received);
                thread::spawn(move || receive(&stream?, &received));
            }
        });
        collector
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// The spans with this name, sorted by their order's id.
    pub fn spans(&self, name: &str) -> Vec<Span> {
        let received = self.received.lock().unwrap();
        let mut spans: Vec<_> =
            received.iter().filter(|span| span.name == name).map(summarize).collect();
        spans.sort_by_key(|span| span.order);
        spans
    }
}

fn summarize(span: &otlp::Span) -> Span {
    let attribute = span.attributes.iter().find(|attribute| attribute.key == "order.id");
    let Some(Value::IntValue(order)) = attribute.and_then(|found| found.value.clone()?.value)
    else {
        panic!("a span names no order: {span:?}")
    };
    Span { order, id: span.span_id.clone(), parent: span.parent_span_id.clone() }
}

/// Answers one export. Its spans are stored first, so they are there once the sender has exited.
fn receive(mut stream: &TcpStream, received: &Mutex<Vec<otlp::Span>>) -> io::Result<()> {
    let mut input = BufReader::new(stream);
    let head: Vec<_> =
        input.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    assert_eq!(head[0], "POST /v1/traces HTTP/1.1");
    let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")).unwrap();
    let mut body = vec![0; length.parse().unwrap()];
    input.read_exact(&mut body)?;

    let export = ExportTraceServiceRequest::decode(&body[..]).unwrap();
    let scopes = export.resource_spans.into_iter().flat_map(|resource| resource.scope_spans);
    received.lock().unwrap().extend(scopes.flat_map(|scope| scope.spans));
    stream.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\nConnection: close\r\n\r\n")
}
