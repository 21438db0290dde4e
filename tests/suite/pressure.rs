//! Overload: it costs latency and 503s, never unbounded memory, and ends when its cause does.

use std::io::Write;
use std::mem::MaybeUninit;
use std::thread;

use tine_tests::Signal::SIGTERM;
use tine_tests::{Connection, Process, Server, WebSocket, assert_contains, wait_until};

use crate::fixture;

fn head(path: &str, length: usize) -> String {
    format!("POST {path} HTTP/1.1\r\nHost: test\r\nContent-Length: {length}\r\n\r\n")
}

/// Keeps this many threads busy until the file `go` exists.
fn occupy(server: &Server, threads: u64) -> Vec<Connection> {
    let mut clients: Vec<_> = (0..threads).map(|_| server.connect()).collect();
    clients.iter_mut().for_each(|client| _ = client.ask("/noted?gated"));
    wait_until("the pool to be busy", || ran(server, "gated") as u64 == threads);
    clients
}

/// How many requests to `/noted?NAME` have begun.
fn ran(server: &Server, name: &str) -> usize {
    server.site.read("events").lines().filter(|line| *line == name).count()
}

fn release(server: &Server, occupiers: Vec<Connection>) {
    server.site.write("go", "");
    assert!(occupiers.into_iter().all(|mut client| client.reply().unwrap().status == 200));
}

fn assert_overloaded(client: &mut Connection) {
    let reply = client.reply().unwrap();
    assert_eq!((reply.status, reply.header("retry-after")), (503, Some("1")));
}

#[track_caller]
fn assert_peak_below(worker: Process, mebibytes: u64) {
    let peak = worker.peak_memory() >> 20;
    println!("the worker's peak was {peak} MiB");
    assert!(peak < mebibytes, "{peak} MiB");
}

#[test]
fn abandoned_posts_are_freed_and_never_run() {
    let server = fixture("").start("--workers 1 --threads 4 --max-connections 20");
    let (occupiers, body) = (occupy(&server, 4), vec![b'x'; 4_000_000]);
    for number in 0..100 {
        let mut client = server.connect();
        client.send(head("/noted?dead", body.len())).send(&body);
        if number % 2 == 0 {
            wait_until("the request to be queued", || server.per_worker("active_requests")[0] > 4);
            client.reset();
        }
    }
    assert_eq!(server.get("/").status, 200);
    server.await_total("connections", 4);
    assert_peak_below(server.workers()[0], 150);
    release(&server, occupiers);
    assert_eq!((server.get("/noted?alive").status, ran(&server, "dead")), (200, 0));
}

#[test]
fn after_clients_have_given_up_nothing_is_left_of_the_overload_but_one_warning() {
    let server = fixture("").start("--workers 1 --threads 2");
    let occupiers = occupy(&server, 2);
    let mut impatient: Vec<_> = (0..200).map(|_| server.connect()).collect();
    for (number, client) in impatient.iter_mut().enumerate() {
        // With a request behind the one that waits, the worker does not read on to the end.
        (0..=number % 2).for_each(|_| _ = client.ask("/noted?dead"));
    }
    server.await_log("overloaded: the pool is full");
    server.await_total("queued_requests", 200);
    assert_eq!(server.metric("tine_queued_requests"), 200.0);
    assert!(server.ctl("status").text.trim_end().ends_with(" 200"));

    drop(impatient);
    server.await_total("queued_requests", 0);
    release(&server, occupiers);
    assert_eq!((server.get("/pooled").status, ran(&server, "dead")), (200, 0));
    assert_eq!(server.log().matches("overloaded").count(), 1);
}

#[test]
fn a_request_that_has_begun_finishes_and_a_client_that_has_only_stopped_sending_is_answered() {
    let server = fixture("").start("--workers 1 --threads 1");
    let (begun, mut waiting) = (occupy(&server, 1), server.connect());
    for client in begun {
        client.reset();
    }
    waiting.ask("/pooled").end_input();
    server.await_total("connections", 1);
    wait_until("the server to ask whether it is there", || waiting.has_input());
    server.site.write("go", "");
    let reply = waiting.reply().unwrap();
    assert_eq!((reply.status, reply.text()), (200, "Hello, World!"));
    assert_contains(&server.site.read("events"), "handler finished");
}

#[test]
fn after_queue_timeout_a_request_gets_503_and_never_runs() {
    let server = fixture("").start("--workers 1 --threads 1 --queue-timeout 300ms");
    let (occupiers, mut late) = (occupy(&server, 1), server.connect());
    assert_overloaded(late.ask("/noted?late").ask("/"));
    assert_eq!(late.reply().unwrap().text(), "Hello, World!");
    release(&server, occupiers);
    assert_eq!((late.get("/pooled").status, ran(&server, "late")), (200, 0));
}

#[test]
fn the_queue_of_a_serial_handler_has_the_same_rules() {
    let server = fixture("").start("--workers 1 --queue-timeout 1s");
    let (mut first, mut gone, mut late) = (server.connect(), server.connect(), server.connect());
    first.ask("/serial?gated");
    wait_until("the first call", || ran(&server, "gated") == 1);
    gone.ask("/serial");
    server.await_total("active_requests", 2);
    drop(gone);
    assert_overloaded(late.ask("/serial"));
    server.await_total("connections", 2);
    server.site.write("go", "");
    assert_eq!([first.reply().unwrap().text(), late.get("/serial").text()], ["1", "2"]);
}

#[test]
fn a_request_that_waits_across_a_reload_is_answered_or_freed_and_its_connection_moves() {
    let server = fixture("").start("--workers 1 --threads 1");
    let (old, occupiers) = (server.workers(), occupy(&server, 1));
    let (mut patient, mut impatient) = (server.connect(), server.connect());
    patient.ask("/noted?patient");
    impatient.ask("/noted?dead");
    server.await_total("active_requests", 3);
    assert_contains(&server.reload(), "3 still on old code");
    drop(impatient);
    server.await_total("active_requests", 2);
    release(&server, occupiers);
    assert_eq!(patient.reply().unwrap().status, 200);
    server.await_workers(1, &old);
    assert_eq!(
        (&patient.get("/whoami").json()["generation"], ran(&server, "dead")),
        (&2.into(), 0)
    );
}

#[test]
fn a_worker_with_a_full_pool_leaves_new_connections_to_its_siblings() {
    let server = fixture("").start("--workers 1 --threads 2");
    let (full, occupiers) = (server.workers()[0], occupy(&server, 2));
    assert_eq!(server.ctl("scale 2").code, 0);
    let mut clients: Vec<_> = (0..60).map(|_| server.connect()).collect();
    let is_misplaced = |client: &mut Connection| client.get("/whoami").json()["pid"] == full.0;
    // The sibling is not waited for while it stalls, as on a busy machine.
    let misplaced = clients.iter_mut().map(is_misplaced).filter(|&is| is).count();
    assert!(misplaced < 15, "{misplaced}");
    release(&server, occupiers);
}

#[test]
fn bodies_beyond_max_buffered_wait_and_are_all_answered() {
    let server = fixture("").start("--workers 1 --max-buffered 32MiB --body-timeout 20s");
    let body = vec![b'x'; 15_000_000];
    thread::scope(|scope| {
        let post = || server.connect().post("/sleep?ms=50", &body).unwrap().status;
        let clients: Vec<_> = (0..40).map(|_| scope.spawn(post)).collect();
        assert!(clients.into_iter().all(|client| client.join().unwrap() == 200));
    });
    assert_peak_below(server.workers()[0], 130);
}

#[test]
fn a_body_that_waits_for_memory_has_no_body_timeout_but_gets_503_after_queue_timeout() {
    let flags = "--max-body 1MiB --max-buffered 1 --body-timeout 2s --queue-timeout 3s";
    let server = fixture("").start(&format!("--workers 1 {flags}"));
    let (mut oldest, mut late, mut gone) = (server.connect(), server.connect(), server.connect());
    oldest.send(head("/noted?gated", 1 << 20)).send(vec![0; 1 << 20]);
    wait_until("the oldest to be handled", || ran(&server, "gated") == 1);
    for client in [&mut late, &mut gone] {
        client.send(head("/noted?late", 70_000)).send(vec![0; 70_000]);
    }
    server.await_log("see --max-buffered");
    gone.reset();
    assert_eq!(server.connect().post("/echo", &[7; 60_000]).unwrap().body, [7; 60_000]);
    assert_overloaded(&mut late);
    server.await_total("active_requests", 1);

    // This one waits in a worker that retires, and for a body whose client has gone.
    let mut patient = server.connect();
    patient.send(head("/echo", 70_000)).send(vec![7; 70_000]);
    server.await_total("active_requests", 2);
    oldest.reset();
    server.reload();
    server.site.write("go", "");
    assert!(patient.reply().unwrap().body == [7; 70_000] && ran(&server, "late") == 0);
}

#[test]
fn slow_uploads_leave_the_pool_to_the_other_routes() {
    let server = fixture("").start("--workers 1 --threads 4");
    let mut slow: Vec<_> = (0..12).map(|_| server.connect()).collect();
    for (client, path) in slow.iter_mut().zip(["/upload", "/relay"].iter().cycle()) {
        client.send(head(path, 2) + "a");
    }
    server.await_total("active_requests", 12);
    assert_eq!(["/pooled", "/bytes?n=5"].map(|path| server.get(path).status), [200, 200]);
    slow.iter_mut().for_each(|client| _ = client.send("b"));
    assert!(slow.iter_mut().all(|client| client.reply().unwrap().status == 200));
}

#[test]
fn work_that_closed_connections_leave_behind_counts_toward_max_connections() {
    let server = fixture("").start("--workers 1 --threads 1 --max-connections 10");
    let mut tool = WebSocket::open(server.target, "/ws/tool");
    (0..12).for_each(|_| _ = tool.send("work").text());
    drop(tool);
    server.await_total("connections", 0);
    let (worker, mut next) = (server.workers()[0], server.connect());
    let next = std::thread::spawn(move || next.get("/"));
    let turns = || worker.number("status", "voluntary_ctxt_switches:");
    let before = turns();
    wait_until("the worker to have looked a few times", || turns() > before + 5);
    assert!(!next.is_finished());
    server.site.write("go", "");
    assert_eq!(next.join().unwrap().status, 200);
}

#[test]
fn idle_pool_threads_end() {
    let server = fixture("").start("--workers 1");
    let (worker, occupiers) = (server.workers()[0], occupy(&server, 30));
    release(&server, occupiers);
    wait_until("the threads to end", || !worker.has_thread("pool"));
    assert_eq!(server.get("/pooled").status, 200);
}

/// A subscriber whose kernel takes little of what it does not read.
fn deaf_subscriber(server: &Server, path: &str) -> WebSocket {
    WebSocket::over(Connection::with_small_window(server.target), path).unwrap()
}

fn news(number: u8) -> Vec<u8> {
    (0..1_000_000_u32).map(|place| b'a' + (place % 23) as u8 + number).collect()
}

#[test]
fn subscribers_that_do_not_read_share_one_copy_of_a_message_after_a_move_too() {
    let server = fixture("").start("--workers 1 --body-timeout 10m");
    let old = server.workers();
    let mut sockets: Vec<_> = (0..500).map(|_| deaf_subscriber(&server, "/ws/news")).collect();
    for number in 0..3 {
        assert_eq!(server.connect().post("/publish", &news(number)).unwrap().status, 204);
    }
    wait_until("each to be sent some", || {
        sockets.iter().all(|socket| socket.0.get_ref().peek(&mut [MaybeUninit::uninit()]).is_ok())
    });
    assert_peak_below(old[0], 100);
    server.reload();
    // Each takes a megabyte along, which is slow on a busy machine. So the deadline is for progress.
    for moved in (50..=500).step_by(50) {
        wait_until("more of them to move", || {
            server.metric(r#"tine_handoffs_total{outcome="moved"}"#) >= f64::from(moved)
        });
    }
    let new = server.await_workers(1, &old);
    for socket in sockets.iter_mut().step_by(50) {
        assert!((0..3).all(|number| socket.text().into_bytes() == news(number)));
    }
    assert_peak_below(new[0], 100);
}

#[test]
fn a_busy_topic_costs_the_subscribers_of_a_quiet_one_nothing() {
    let server = fixture("").start("--workers 1");
    let (first, mut publisher) = (server.workers()[0], None);
    let (mut quiet, mut busy) = (
        WebSocket::open(server.target, "/ws/news"),
        WebSocket::open(server.target, "/ws/news?busy"),
    );
    let mut slow = deaf_subscriber(&server, "/ws/news");
    server.connect().post("/publish", &news(0)).unwrap();
    assert_eq!(quiet.text().len(), 1_000_000);
    // Or the slow one would really miss that message.
    wait_until("the message to be on its way to both", || slow.has_input());

    // The whole worker falls behind, as when its loop is held up.
    assert_eq!(server.ctl("scale 2").code, 0);
    first.freeze();
    for _ in 0..40 {
        let publisher = publisher.get_or_insert_with(|| server.connect());
        assert_eq!(publisher.post("/publish?busy", &news(1)).unwrap().status, 204);
    }
    server.connect().post("/publish", b"later").unwrap();
    first.signal(tine_tests::Signal::SIGCONT);
    assert_eq!(quiet.text(), "later");
    assert_eq!((slow.text().len(), slow.text().as_str()), (1_000_000, "later"));
    assert!(busy.text().starts_with("missed "));
}

#[test]
fn a_stream_whose_client_has_stopped_reading_does_not_hold_up_a_stop() {
    let mut server = fixture("").start("--workers 1 --drain-timeout 10m --body-timeout 10m");
    let mut sockets = Vec::new();
    for size in [500_000, 8_000_000] {
        let mut socket = deaf_subscriber(&server, "/ws/echo");
        let frame = WebSocket::frame(0x82, [0; 4], &vec![0; size]);
        socket.0.get_mut().write_all(&frame).unwrap();
        socket.0.get_ref().peek(&mut [MaybeUninit::uninit()]).unwrap();
        sockets.push(socket);
    }
    let mut events = Connection::with_small_window(server.target);
    events.ask("/events/quiet").head().unwrap();
    (0..3).for_each(|number| _ = server.connect().post("/publish", &news(number)).unwrap());
    wait_until("the first event", || events.has_input());
    server.master.signal(SIGTERM);
    assert_eq!(server.exit_code(), 0);
}
