//! The task of one connection: finding out its version, having hyper serve it, and its end.

use std::future::poll_fn;
use std::io;
use std::pin::{Pin, pin};
use std::task::{Poll, ready};
use std::time::{Duration, SystemTime};

use hyper::server::conn::{http1, http2};
use hyper_util::rt::TokioIo;
use tine_http::Idle;
use tine_shared::Moment;
use tine_worker::{Incoming, Linger, Phase, Result, report_stall};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt, ReadBuf};
use tokio::time::{sleep, timeout};

use crate::flow::Flow;
use crate::hub::{Departure, Hub};
use crate::io::Io;
use crate::overtaking::Overtaking;
use crate::peer::Peer;
use crate::stream::Stream;
use crate::supervise::{Interruption, Supervisor};

/// Enough of HTTP/2's preface (RFC 9113, section 3.4) to tell it from any HTTP/1.1 request.
const PREFACE: &[u8] = b"PRI * HTTP/2";
const REQUEST_TIMEOUT: &str =
    "HTTP/1.1 408 Request Timeout\r\nconnection: close\r\ncontent-length: 0\r\n";
/// What hyper buffers by default. It must hold a head too.
const BUFFER_LIMIT: usize = 400 << 10;

/// A connection's entry in the hub, which ends with its task, however that ends.
struct Entry(&'static Hub, usize);

impl Drop for Entry {
    fn drop(&mut self) {
        self.0.connections.borrow_mut().remove(self.1);
        if self.0.phase.get() >= Phase::Retire {
            self.0.bell.notify_one();
        }
    }
}

pub(crate) fn spawn(hub: &'static Hub, incoming: Incoming) {
    let flow = Flow::default();
    let entry = Entry(hub, hub.connections.borrow_mut().insert(flow.clone()));
    tokio::task::spawn_local(async move {
        let _entry = entry;
        flow.lock().waker = Some(poll_fn(|context| Poll::Ready(context.waker().clone())).await);
        // An error here is the client's: it has gone, or has not spoken HTTP.
        let _ = serve(Peer::new(hub, flow, incoming.peer, incoming.is_tls), incoming).await;
    });
}

async fn serve(peer: Peer, incoming: Incoming) -> Result<()> {
    let Incoming { socket, is_tls, record, seat, .. } = incoming;
    let (hub, flow, settings) = (peer.hub, peer.flow.clone(), peer.hub.worker.settings());
    let fresh = Idle { deadline: Moment::now() + settings.header_timeout, is_kept_alive: false };
    let mut supervisor =
        Supervisor::new(peer, record.as_deref().and_then(Idle::from_record).unwrap_or(fresh));
    let (mut input, output) =
        record.map(|record| (record.input, record.output)).unwrap_or_default();

    let mut accepting = pin!(Stream::accept(socket, is_tls));
    let Ok(stream) = supervisor.run(|context, _| accepting.as_mut().poll(context)).await else {
        return Ok(());
    };
    let mut io = Io::new(stream?, flow.clone());
    let interruption = match begin(&mut supervisor, &mut io, &mut input, &output).await? {
        Some(interruption) => {
            drop(io);
            Some(interruption)
        }
        None if input.starts_with(PREFACE) => {
            serve_http_2(&mut supervisor, io, std::mem::take(&mut input)).await
        }
        None => Box::pin(serve_http_1(&mut supervisor, io, &mut input)).await,
    };

    // An upgraded connection is the application's until it drops it.
    let mut stream = poll_fn(|_| {
        if flow.lock().is_upgraded {
            supervisor.prepare();
        }
        flow.lock().returned.take().map_or(Poll::Pending, Poll::Ready)
    })
    .await;
    let (peer, has_head_begun) = (&supervisor.peer, flow.lock().has_head_begun);
    (flow.lock().is_upgraded, flow.lock().is_unflushed) = (false, false);
    match (interruption, peer.takeover.take()) {
        (Some(Interruption::Move), _) => {
            let mut record = supervisor.idle.to_record()?;
            (record.peer, record.input) = (peer.address, input);
            hub.departures.borrow_mut().push(Departure {
                socket: stream.into_socket()?,
                record,
                seat,
            });
        }
        (Some(Interruption::TakeOver), Some(takeover)) => {
            hub.take_over(stream.into_adoptee(peer.address, input, seat)?, takeover)
        }
        (Some(Interruption::Expired), _) if has_head_begun && !peer.is_http_2.get() => {
            let date = httpdate::fmt_http_date(SystemTime::now().max(SystemTime::UNIX_EPOCH));
            let response = format!("{REQUEST_TIMEOUT}date: {date}\r\n\r\n");
            timeout(Linger::PATIENCE, stream.get().write_all(response.as_bytes())).await??;
            linger(hub, stream).await?;
        }
        (Some(Interruption::Expired), _) if stream.backlog() == 0 => {
            timeout(Linger::PATIENCE, stream.get().shutdown()).await??
        }
        (Some(Interruption::Stalled), _) => {
            report_stall();
            stream.into_socket()?.set_linger(Some(Duration::ZERO))?
        }
        (
            Some(Interruption::Expired | Interruption::Tainted | Interruption::TakeOver) | None,
            _,
        ) => linger(hub, stream).await?,
    }
    Ok(())
}

/// Writes what the last worker left unsent, and reads until the version is clear. Until then the
/// connection costs none of hyper's buffers.
async fn begin(
    supervisor: &mut Supervisor,
    io: &mut Io,
    input: &mut Vec<u8>,
    output: &[u8],
) -> io::Result<Option<Interruption>> {
    if !output.is_empty() {
        supervisor.peer.flow.lock().is_unflushed = true;
        let mut writing = pin!(async { io.write_all(output).await.and(io.flush().await) });
        match supervisor.run(|context, _| writing.as_mut().poll(context)).await {
            Ok(outcome) => outcome?,
            Err(interruption) => return Ok(Some(interruption)),
        }
    }
    let reading = supervisor.run(|context, _| {
        while input.len() < PREFACE.len() && PREFACE.starts_with(input) {
            let mut space = [0; 2048];
            let mut buffer = ReadBuf::new(&mut space);
            ready!(Pin::new(&mut *io).poll_read(context, &mut buffer))?;
            if buffer.filled().is_empty() {
                return Poll::Ready(Err(io::ErrorKind::UnexpectedEof.into()));
            }
            input.extend_from_slice(buffer.filled());
        }
        Poll::Ready(Ok(None))
    });
    reading.await.unwrap_or_else(|interruption| Ok(Some(interruption)))
}

/// Leaves in `input` what hyper has read but not consumed.
async fn serve_http_1(
    supervisor: &mut Supervisor,
    mut io: Io,
    input: &mut Vec<u8>,
) -> Option<Interruption> {
    let settings = supervisor.peer.hub.worker.settings();
    io.replay = std::mem::take(input).into();
    let mut connection = http1::Builder::new()
        // This also lets a handler finish its work when the client has gone.
        .half_close(true)
        .max_header_size(settings.max_head)
        .max_buf_size(BUFFER_LIMIT.max(settings.max_head))
        .serve_connection(TokioIo::new(io), supervisor.peer.clone())
        .with_upgrades();
    let outcome = supervisor.run(|context, _| Pin::new(&mut connection).poll(context)).await;
    match connection.into_parts() {
        Some(parts) => *input = [parts.read_buf, parts.io.inner().replay.clone()].concat(),
        None => {
            let mut flow = supervisor.peer.flow.lock();
            (flow.is_upgraded, flow.holds_input) = (true, false);
        }
    }
    outcome.err()
}

#[derive(Clone, Copy)]
struct LocalExecutor;

impl<F: Future<Output = ()> + 'static> hyper::rt::Executor<F> for LocalExecutor {
    fn execute(&self, future: F) {
        tokio::task::spawn_local(future);
    }
}

async fn serve_http_2(
    supervisor: &mut Supervisor,
    mut io: Io,
    input: Vec<u8>,
) -> Option<Interruption> {
    let (peer, settings) = (supervisor.peer.clone(), supervisor.peer.hub.worker.settings());
    (io.replay, io.overtaking) = (input.into(), Some(Box::new(Overtaking::new())));
    peer.is_http_2.set(true);
    let mut connection = Box::pin(
        http2::Builder::new(LocalExecutor)
            .max_header_list_size(settings.max_head.try_into().unwrap_or(u32::MAX))
            .serve_connection(TokioIo::new(io), peer.clone()),
    );
    let (mut has_expired, mut grace) = (false, pin!(sleep(settings.idle_grace)));
    loop {
        let serving = supervisor.run(|context, supervisor| {
            // Not in lame duck: a client would come straight back, and be sent away again.
            // Nor just before its first request: clients take that for a failure of the server.
            let is_ending = peer.hub.phase.get() >= Phase::Retire
                && (supervisor.has_had_request || grace.as_mut().poll(context).is_ready());
            if (is_ending || has_expired) && supervisor.goaway.is_none() {
                // hyper sends GOAWAY in two stages, with a ping between, so no call is refused.
                connection.as_mut().graceful_shutdown();
                (supervisor.goaway, peer.flow.lock().has_read) = (Some(false), false);
            }
            connection.as_mut().poll(context)
        });
        match serving.await {
            Err(Interruption::Expired) if supervisor.goaway.is_none() => {
                (has_expired, supervisor.idle.deadline) = (true, Moment::now() + Linger::PATIENCE);
            }
            outcome => return outcome.err(),
        }
    }
}

/// Ends the output and discards the input, so that no reset destroys what the client has yet to read.
async fn linger(hub: &Hub, mut stream: Stream) -> io::Result<()> {
    let (settings, mut discarded) = (hub.worker.settings(), vec![0; 16 << 10]);
    // hyper may have done this already.
    let _ = timeout(Linger::PATIENCE, stream.get().shutdown()).await;
    let mut linger = Linger::new(Moment::now(), hub.phase.get(), settings);
    loop {
        match timeout(linger.deadline() - Moment::now(), stream.get().read(&mut discarded)).await {
            Ok(Ok(1..)) => linger.renew(Moment::now(), hub.phase.get(), settings),
            Ok(ended) => return ended.map(drop),
            Err(_elapsed) => {}
        }
        let now = Moment::now();
        if linger.deadline() <= now && !linger.extend(now, stream.backlog()) {
            return Ok(());
        }
    }
}
