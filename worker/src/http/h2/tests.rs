//! The front against h2's client, with moves between any two frames.

use std::collections::{BTreeMap, VecDeque};
use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use h2::client::SendRequest;
use http::Request;
use proptest::prelude::*;
use tine_shared::settings::Settings;
use tine_shared::{Moment, record};
use tokio::io::{AsyncRead, AsyncWrite, DuplexStream, ReadBuf};
use tokio::task::{LocalSet, spawn_local, yield_now};

use super::frame::{self, DATA, END_STREAM, HEADERS, RST_STREAM, Reader, WINDOW_UPDATE};
use super::front::{Circumstances, Front, Limits, Source, Step, Wire};
use super::hpack;
use super::internal::{SIZE_LIMIT, TRAILERS};

/// An instance's stream, which sends the request's fields, body and trailers back.
#[derive(Default)]
struct Echo {
    head: Option<Vec<u8>>,
    body: VecDeque<u8>,
    trailers: Option<Vec<u8>>,
    credit: usize,
}

fn encoded(mut block: Vec<u8>, fields: &[u8]) -> Vec<u8> {
    for (name, value) in hpack::fields(fields).filter(|(name, _)| name[0] != b':') {
        hpack::encode_field(&mut block, str::from_utf8(name).unwrap(), value, false);
    }
    block
}

/// The length of the frame that `bytes` begin with, once it is whole.
fn first_frame(bytes: &[u8]) -> Option<usize> {
    let length = match *bytes.first_chunk()? {
        [b'P', b'R', b'I'] => 24,
        [high, middle, low] => 9 + u32::from_be_bytes([0, high, middle, low]) as usize,
    };
    (length <= bytes.len()).then_some(length)
}

/// All the workers in one.
struct Server {
    socket: DuplexStream,
    front: Front,
    streams: BTreeMap<(Source, u32), Echo>,
    sources: Vec<Source>,
    input: Vec<u8>,
    output: Vec<u8>,
    /// It moves after each so many frames.
    stride: usize,
    frames: usize,
}

impl Server {
    fn new(socket: DuplexStream, stride: usize) -> Self {
        let (limits, mut output) = (Limits { streams: 100, head: 65_536 }, Vec::new());
        let front = Front::new(
            limits,
            Moment::default(),
            &mut Wire::new(&mut output, 0, Moment::default()),
        );
        Self {
            socket,
            front,
            streams: BTreeMap::new(),
            sources: Vec::new(),
            input: Vec::new(),
            output,
            stride,
            frames: 0,
        }
    }

    fn with_front(&mut self, act: impl FnOnce(&mut Front, &mut Wire<'_>)) {
        let room = 20_000_usize.saturating_sub(self.output.len());
        act(&mut self.front, &mut Wire::new(&mut self.output, room, Moment::default()));
    }

    fn count_frame(&mut self) {
        self.frames += 1;
        if self.frames.is_multiple_of(self.stride) {
            self.sources.push(self.front.retire_current());
            self.front = record::decode(&record::encode(&self.front).unwrap()).unwrap();
        }
    }

    fn run_instances(&mut self) {
        for source in self.sources.iter().copied().chain([self.front.current()]) {
            let outbox = std::mem::take(self.front.outbox(source).unwrap());
            let mut input = &outbox[..];
            while let Some(frame) = Reader::default().next(&mut input, SIZE_LIMIT).unwrap() {
                let key = (source, frame.stream);
                match (frame.kind, self.streams.get_mut(&key)) {
                    (HEADERS, _) => {
                        let head = Some(encoded(vec![0x88], &frame.payload));
                        self.streams.insert(key, Echo { head, ..Echo::default() });
                    }
                    (DATA, Some(echo)) => echo.body.extend(&*frame.payload),
                    (TRAILERS, Some(echo)) => {
                        echo.trailers = Some(encoded(Vec::new(), &frame.payload))
                    }
                    (WINDOW_UPDATE, Some(echo)) => echo.credit += frame.number().unwrap() as usize,
                    (RST_STREAM, _) => drop(self.streams.remove(&key)),
                    _ => {}
                }
            }
        }
        for ((source, id), mut echo) in std::mem::take(&mut self.streams) {
            let (mut bytes, mut room) = (Vec::new(), echo.credit);
            if source == self.front.current() {
                self.with_front(|front, wire| room = front.room_on(id, wire));
            }
            let piece: Vec<_> = echo.body.drain(..room.min(echo.body.len())).collect();
            echo.credit = echo.credit.saturating_sub(piece.len());
            echo.head.take().inspect(|head| frame::write(&mut bytes, HEADERS, 0, id, head));
            if !piece.is_empty() {
                frame::write(&mut bytes, DATA, 0, id, &piece);
                frame::write(&mut bytes, WINDOW_UPDATE, 0, id, &(piece.len() as u32).to_be_bytes());
            }
            match echo.trailers.take_if(|_| echo.body.is_empty()) {
                Some(trailers) => frame::write(&mut bytes, HEADERS, END_STREAM, id, &trailers),
                None => drop(self.streams.insert((source, id), echo)),
            }
            while let Some(length) = first_frame(&bytes) {
                self.with_front(|front, wire| {
                    front.receive_from(source, bytes.drain(..length).as_slice(), wire)
                });
                self.count_frame();
            }
        }
        for source in std::mem::take(&mut self.sources) {
            let has_streams = self.streams.keys().any(|(own, _)| *own == source);
            match has_streams || !self.front.outbox(source).unwrap().is_empty() {
                true => self.sources.push(source),
                false => self.with_front(|front, wire| front.lose(source, wire)),
            }
        }
    }

    fn poll(&mut self, context: &mut Context<'_>, settings: &Settings) -> Poll<()> {
        loop {
            let (frames, mut buffer) = (self.frames, [0; 4096]);
            let mut read = ReadBuf::new(&mut buffer);
            let _ = Pin::new(&mut self.socket).poll_read(context, &mut read);
            self.input.extend(read.filled());
            while let Some(length) = first_frame(&self.input) {
                let frame: Vec<_> = self.input.drain(..length).collect();
                self.with_front(|front, wire| assert_eq!(front.receive(&frame, wire), length));
                self.run_instances();
                self.count_frame();
            }
            self.with_front(Front::flush);
            self.run_instances();
            let around = Circumstances {
                settings,
                ending: None,
                too_old_at: None,
                has_unsent: false,
                is_short_of_memory: false,
            };
            self.with_front(|front, wire| {
                assert!(matches!(front.conclude(around, wire), Step::Wait(_)))
            });
            let written = match Pin::new(&mut self.socket).poll_write(context, &self.output) {
                Poll::Ready(Ok(written)) => written,
                Poll::Ready(Err(_)) | Poll::Pending => 0,
            };
            self.output.drain(..written);
            if read.filled().is_empty() && written == 0 && self.frames == frames {
                return Poll::Pending;
            }
        }
    }
}

#[derive(Clone, Debug)]
struct Exchange {
    field_size: usize,
    body_size: usize,
    /// How often the client yields before it opens its window again.
    slowness: usize,
    is_cancelled: bool,
}

async fn exchange(client: SendRequest<Bytes>, number: usize, plan: Exchange) {
    let request = Request::post("http://test/")
        .header("x-same", "in the table")
        .header(format!("x-{}", number % 3), number.to_string().repeat(plan.field_size));
    let request = request.body(()).unwrap();
    let fields = request.headers().clone();
    let sent: Vec<_> = (0..plan.body_size).map(|place| (place % 251 + number) as u8).collect();
    let (response, mut upload) =
        client.ready().await.unwrap().send_request(request, false).unwrap();
    upload.send_data(sent.clone().into(), false).unwrap();
    upload.send_trailers(fields.clone()).unwrap();

    let (head, mut download) = response.await.unwrap().into_parts();
    assert_eq!(head.headers, fields);
    let mut received = Vec::new();
    while let Some(data) = download.data().await {
        let data = data.unwrap();
        if plan.is_cancelled {
            download.flow_control().release_capacity(data.len()).unwrap();
            return upload.send_reset(h2::Reason::CANCEL);
        }
        for _ in 0..plan.slowness {
            yield_now().await;
        }
        download.flow_control().release_capacity(data.len()).unwrap();
        received.extend(data);
    }
    assert!(received == sent);
    assert_eq!(download.trailers().await.unwrap(), Some(fields));
}

async fn run(plans: Vec<Exchange>, windows: [u32; 2], stride: usize) {
    let (near, far) = tokio::io::duplex(10_000);
    let (mut server, settings) = (Server::new(far, stride), Settings::default());
    let server = spawn_local(poll_fn(move |context| server.poll(context, &settings)));
    let mut builder = h2::client::Builder::new();
    let (client, mut connection) =
        builder.initial_window_size(windows[0]).handshake(near).await.unwrap();
    let mut polls = 0;
    spawn_local(poll_fn(move |context| {
        polls += 1;
        if polls == 8 {
            // It is refused while the first settings are unanswered.
            let _ = connection.set_initial_window_size(windows[1]);
        }
        Pin::new(&mut connection).poll(context)
    }));
    let start = |(number, plan)| spawn_local(exchange(client.clone(), number, plan));
    for task in plans.into_iter().enumerate().map(start).collect::<Vec<_>>() {
        // The clock is paused, so this passes at once if all are waiting for each other.
        tokio::time::timeout(Duration::from_secs(60), task).await.expect("a deadlock").unwrap();
    }
    assert!(!server.is_finished());
}

fn exchanges() -> impl Strategy<Value = Vec<Exchange>> {
    let sizes = (prop_oneof![4 => 0..100_usize, 1 => 0..25_000_usize], 0..100_000_usize);
    let plan = |((field_size, body_size), slowness, is_cancelled)| Exchange {
        field_size,
        body_size,
        slowness,
        is_cancelled,
    };
    prop::collection::vec((sizes, 0..5_usize, prop::bool::weighted(0.15)).prop_map(plan), 1..8)
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(64))]

    #[test]
    fn every_exchange_is_whole(
        plans in exchanges(),
        windows in [1000..100_000_u32, 1000..100_000],
        stride in prop_oneof![Just(1_usize), 2..20_usize],
    ) {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
        LocalSet::new().block_on(&runtime.unwrap(), run(plans, windows, stride));
    }
}
