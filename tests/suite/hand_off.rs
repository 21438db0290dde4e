//! Moving live connections to other workers.

use std::io::Write;
use std::mem::MaybeUninit;
use std::os::unix::process::CommandExt;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use nix::unistd::Uid;
use tine_tests::Signal::{SIGCONT, SIGHUP, SIGTERM, SIGTTOU};
use tine_tests::{
    Process, Server, WebSocket, assert_contains, raise_descriptor_limit, wait_for, wait_until,
};

use crate::fixture;

/// Tests that need many descriptors take turns.
pub static MANY_DESCRIPTORS: std::sync::Mutex<()> = std::sync::Mutex::new(());

pub fn hand_offs(server: &Server, outcome: &str) -> f64 {
    server.metric(&format!("tine_handoffs_total{{outcome=\"{outcome}\"}}"))
}

fn counting_sockets(server: &Server, count: usize) -> Vec<WebSocket> {
    let mut sockets: Vec<_> = (0..count).map(|_| WebSocket::open(server.target, "/ws")).collect();
    sockets.iter_mut().for_each(|socket| _ = socket.send("before"));
    sockets.iter_mut().for_each(|socket| assert_eq!(socket.counted().0, 1));
    sockets
}

fn assert_all_count_on(sockets: &mut [WebSocket], workers: &[Process]) {
    sockets.iter_mut().for_each(|socket| _ = socket.send("after"));
    for socket in sockets {
        let (count, pid, _) = socket.counted();
        assert!(count == 2 && workers.contains(&Process(pid)), "count {count} from {pid}");
    }
}

#[test]
fn ten_thousand_websockets_and_as_many_idle_connections_move() {
    let _turn = MANY_DESCRIPTORS.lock();
    raise_descriptor_limit(11_000);
    let server = fixture("").start("--workers 4 --ping-interval off");
    let (old, mut sockets) = (server.workers(), counting_sockets(&server, 10_000));
    server.reload();
    let new = server.await_workers(4, &old);
    assert_all_count_on(&mut sockets, &new);
    drop(sockets);

    // Each speaks at once, since a silent one has only `header-timeout`.
    let connections = (0..10_000).map(|_| server.connect());
    let mut idle: Vec<_> = connections
        .map(|mut connection| {
            connection.get("/");
            connection
        })
        .collect();
    server.reload();
    server.await_workers(4, &new);
    assert!(idle.iter_mut().all(|connection| connection.get("/whoami").json()["generation"] == 3));
    assert!(hand_offs(&server, "moved") >= 20_000.0);
}

/// Sends numbered texts, cut at random bytes, and checks each answer.
fn chatter(mut socket: WebSocket, seed: u64, is_over: &AtomicBool) -> usize {
    let (mut random, mut pids) = (fastrand::Rng::with_seed(seed), Vec::new());
    for number in (1..).take_while(|_| !is_over.load(Relaxed)) {
        let text = format!("{number} é {}", "x".repeat(random.usize(..100)));
        let frame = WebSocket::frame(0x81, random.u32(..).to_be_bytes(), text.as_bytes());
        let frame = socket.0.get_mut().seal(&frame).unwrap();
        for part in frame.chunks(random.usize(1..=frame.len()).max(frame.len() / 4)) {
            socket.0.get_mut().socket.write_all(part).unwrap();
            thread::sleep(Duration::from_millis(1));
        }
        let (count, pid, echoed) = socket.counted();
        assert_eq!((count, echoed), (number, text));
        pids.push(pid);
    }
    pids.dedup();
    pids.len()
}

#[test]
fn streams_that_never_rest_lose_double_and_reorder_nothing_over_fifty_reloads() {
    let server = fixture("").start("");
    let (is_over, mut events) = (&AtomicBool::new(false), server.connect());
    events.ask("/events").head().unwrap();
    thread::scope(|scope| {
        let open = |seed| (WebSocket::open(server.target, "/ws"), seed);
        let chatters: Vec<_> = (0..8)
            .map(open)
            .map(|(socket, seed)| scope.spawn(move || chatter(socket, seed, is_over)))
            .collect();
        scope.spawn(move || {
            for id in (1..).take_while(|_| !is_over.load(Relaxed)) {
                assert!(events.chunk().unwrap().starts_with(format!("id: {id}\n").as_bytes()));
            }
        });
        let reloads = scope.spawn(|| (0..50).for_each(|_| _ = server.reload())).join();
        is_over.store(true, Relaxed);
        reloads.unwrap();
        assert!(chatters.into_iter().all(|chatter| chatter.join().unwrap() > 25));
    });
}

#[test]
fn a_half_read_head_unsent_output_a_timer_and_a_large_state_move_along() {
    let server = fixture("").start("--workers 1 --loops 1");
    let (old, mut halfway) = (server.workers(), server.connect());
    let (mut tool, mut echo) =
        (WebSocket::open(server.target, "/ws/tool"), WebSocket::open(server.target, "/ws/echo"));
    halfway.send("GET /whoami HTTP/1.1\r\nHo");
    let unread = "z".repeat(12_000_000);
    echo.send(&unread).0.get_ref().peek(&mut [MaybeUninit::uninit()]).unwrap();
    tool.send("grow").text();
    server.reload();
    let new = server.await_workers(1, &old);

    assert_eq!(halfway.send("st: test\r\n\r\n").reply().unwrap().json()["pid"], new[0].0);
    assert!(echo.text() == unread);
    assert_eq!(tool.send("shrink").text(), format!("1 {} 0 None", new[0].0));
    tool.send("alarm").text();
    server.reload();
    assert_eq!(tool.text(), "rang after 2 moves");
}

#[test]
fn a_session_moves_once_its_work_is_back() {
    let server = fixture("").start("--workers 1");
    let (old, mut tool) = (server.workers(), WebSocket::open(server.target, "/ws/tool"));
    tool.send("work").text();
    server.reload();
    assert_eq!(tool.send("").text(), format!("0 {} 0 None", old[0].0));
    server.site.write("go", "");
    assert_eq!(tool.text(), "passed");
    let new = server.await_workers(1, &old);
    assert_eq!(tool.send("").text(), format!("1 {} 0 None", new[0].0));
}

#[test]
fn all_that_a_handle_accepted_before_a_move_arrives() {
    let server = fixture("hook-waits").start("--workers 1");
    let mut tool = WebSocket::open(server.target, "/ws/tool");
    assert_eq!(tool.send("push").text(), "pushed 1");
    server.reload();
    let accepted: u64 = wait_for("the pusher to end", || {
        server.site.read("events").trim().strip_prefix("pushed ")?.parse().ok()
    });
    (2..=accepted).for_each(|number| assert_eq!(tool.text(), format!("pushed {number}")));
    assert!(tool.send("").text().starts_with("1 "));
}

#[test]
fn a_session_that_cannot_move_gets_1012() {
    let server = fixture("").start("");
    let mut pinned = WebSocket::open(server.target, "/ws/tool");
    pinned.send("pin").text();
    server.reload();
    assert_eq!((pinned.text().as_str(), pinned.close_code()), ("goodbye", 1012));
    assert_eq!(hand_offs(&server, "unmovable"), 1.0);
}

#[test]
fn an_added_field_restores_and_a_changed_one_fails_the_reload_unless_loss_is_allowed() {
    let site = fixture("");
    site.write("tine.toml", "");
    let server = site.start("--config tine.toml");
    let (mut cart, mut counters) =
        (WebSocket::open(server.target, "/ws/cart"), counting_sockets(&server, 300));
    assert_eq!(cart.send("").text(), "1 items");
    site.deploy("cart=extended");
    server.reload();
    let old = server.await_workers(2, &[]);
    assert_eq!(cart.send("").text(), "1 items, 0 coupons");

    site.deploy("cart=retyped");
    assert_contains(
        &server.try_reload().unwrap_err(),
        "route /ws/cart: field `items[0]`: invalid type",
    );
    assert_eq!(
        (cart.send("").text().as_str(), server.workers()),
        ("1 items, 0 coupons", old.clone())
    );

    site.write("tine.toml", "allow-state-loss = true");
    server.reload();
    assert_eq!((cart.close_code(), hand_offs(&server, "unrestorable")), (1012, 1.0));
    assert_all_count_on(&mut counters, &server.await_workers(2, &old));
}

/// Retires a worker with many sockets while its only sibling is stopped, so that the queue fills.
/// Returns the server, the sockets, and the two workers with the stopped one first.
fn fill_the_queue() -> (Server, Vec<WebSocket>, Vec<Process>) {
    raise_descriptor_limit(7000);
    // On a busy machine, the stopped worker and the first sockets are silent for over 30 s.
    let server = fixture("").start("--allow-state-loss --worker-timeout 10m --ping-interval off");
    let workers = server.workers();
    workers[0].freeze();
    let mut sockets = counting_sockets(&server, 6000);
    server.master.signal(SIGTTOU);
    server.await_log("the hand-off queue is full");
    // Spreading may have changed the order in which they leave.
    let held = workers[1].client_ports();
    let is_held = |socket: &WebSocket| {
        held.contains(&socket.0.get_ref().local_addr().unwrap().as_socket().unwrap().port())
    };
    let mut left_behind = sockets.remove(sockets.iter().rposition(is_held).unwrap());
    assert_eq!(left_behind.send("").counted().1, workers[1].0, "it is served where it is");
    (server, sockets, workers)
}

#[test]
fn behind_a_full_queue_connections_are_served_and_a_reload_in_mid_move_takes_them() {
    let _turn = MANY_DESCRIPTORS.lock();
    let (server, mut sockets, earlier) = fill_the_queue();
    server.master.signal(SIGHUP);
    server.await_log("gen 2 passed probation");
    earlier[0].signal(SIGCONT);
    assert_all_count_on(&mut sockets, &server.await_workers(1, &earlier));
    assert!(hand_offs(&server, "delayed") > 0.0 && hand_offs(&server, "lost") == 0.0);
}

#[test]
fn a_stop_in_mid_move_closes_every_websocket_properly() {
    let _turn = MANY_DESCRIPTORS.lock();
    let (mut server, mut sockets, workers) = fill_the_queue();
    server.begin_stop(SIGTERM);
    workers[0].signal(SIGCONT);
    for socket in &mut sockets {
        assert!(
            matches!(socket.0.read().unwrap(), tungstenite::Message::Close(Some(frame)) if u16::from(frame.code) == 1001)
        );
    }
    assert_eq!(server.exit_code(), 0);
}

#[test]
fn receivers_short_of_descriptors_lose_no_connection() {
    let site = fixture("");
    // Not as root, so that the kernel also limits the descriptors in flight.
    let mut command = site
        .wrapped(&["sh", "-c", "ulimit -n 150; exec ./app --workers 3 --max-connections 100"], "");
    if Uid::effective().is_root() {
        nix::unistd::chown(&site.path(""), Some(65_533.into()), None).unwrap();
        command.uid(65_533);
    }
    let server = site.spawn(&mut command).ready();
    let mut sockets = counting_sockets(&server, 297);
    assert_eq!(server.ctl("scale 1").code, 0);
    // Either way the one receiver has been offered more than it has descriptors for.
    wait_until("the receiver to be full", || {
        ["cannot take connections", "lost in hand-off"]
            .iter()
            .any(|text| server.log().contains(text))
    });
    assert_eq!(server.ctl("scale 3").code, 0);
    let workers = server.await_workers(3, &[]);
    assert!(!server.log().contains("lost in hand-off"), "the kernel closed connections in transit");
    assert_all_count_on(&mut sockets, &workers);
}

#[test]
fn a_renamed_field_fails_the_trial_unless_it_has_an_alias() {
    let server = fixture("cart=coupon").start("");
    let mut socket = WebSocket::open(server.target, "/ws/cart");
    server.site.deploy("cart=renamed");
    assert_contains(&server.try_reload().unwrap_err(), "route /ws/cart: field `coupon`");
    assert_eq!(socket.send("").text(), r#"{"coupon":10}"#);
    let old = server.await_workers(2, &[]);
    server.site.deploy("cart=aliased");
    server.reload();
    server.await_workers(2, &old);
    assert_eq!(socket.send("").text(), r#"{"voucher":10}"#);
}
