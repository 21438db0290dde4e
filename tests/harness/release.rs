//! Released binaries, and the reload from one into today's build and back.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;

use crate::{Connection, Load, Process, Server, Site, WebSocket, assert_contains, wait_until};

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/release");

/// A binary as it was at a release's commit. The first call builds it, which needs git.
pub fn released(commit: &str, example: &str) -> PathBuf {
    let build = Command::new(format!("{FOLDER}/build"))
        .arg(commit)
        .stderr(Stdio::inherit())
        .output()
        .unwrap();
    assert!(build.status.success(), "the release does not build");
    Path::new(str::from_utf8(&build.stdout).unwrap().trim()).join(example)
}

/// Starts the released `example` with the released settings file, which is `tine.toml`.
pub fn start_released(example: &str) -> Server {
    let site = Site::new(released("e8b8dad", example));
    site.write("tine.toml", fs::read(format!("{FOLDER}/settings.toml")).unwrap());
    start_from_file(&site)
}

fn start_from_file(site: &Arc<Site>) -> Server {
    site.spawn(site.command(site.path("app")).args(["--config", "tine.toml"])).ready()
}

/// Asserts that every kind of connection outlives reloads between the released `example` and
/// `today`, in both directions and under both masters.
pub fn assert_reloads_with_the_release(example: &str, today: &Path) {
    let mut earlier = start_released(example);
    reload_through(&earlier, &[today, &released("e8b8dad", example), today]);
    assert_eq!(earlier.stop(), 0);

    let mut later = start_from_file(&earlier.site);
    reload_through(&later, &[&released("e8b8dad", example), today]);
    assert_eq!(later.stop(), 0);
}

fn reload_through(server: &Server, builds: &[&Path]) {
    let mut sockets: Vec<_> = (0..50).map(|_| WebSocket::open(server.address, "/ws")).collect();
    let mut kept: Vec<_> = (0..10).map(|_| server.connect()).collect();
    kept.push(Connection::open_unix(&server.site.path("app.sock")).unwrap());
    let (mut events, mut id) = (server.connect(), 0);
    events.ask("/events").head().unwrap();
    let load = Load::start(server.address, 4, 2);
    let frame = WebSocket::frame(0x81, [1, 2, 3, 4], b"ping");

    for (round, build) in (1..).zip(builds) {
        // A message and a head are half sent when they move.
        sockets.iter_mut().for_each(|socket| socket.0.get_mut().write_all(&frame[..8]).unwrap());
        kept.iter_mut().for_each(|client| _ = client.send("GET /whoami HTTP/1.1\r\nHo"));
        let old = server.workers();
        server.site.deploy_from(&format!("cat '{}'", build.display()));
        let outcome = server.site.run(&mut server.site.app("ctl reload"));
        assert_contains(&outcome.text, "0 unmovable, 0 unrestorable, 0 lost");
        let workers = server.await_workers(2, &old);
        let size = |path: &Path| fs::metadata(path).unwrap().len();
        for Process(pid) in &workers {
            assert_eq!(size(Path::new(&format!("/proc/{pid}/exe"))), size(build));
        }

        for socket in &mut sockets {
            socket.0.get_mut().write_all(&frame[8..]).unwrap();
            let (count, pid, text) = socket.counted();
            assert_eq!((count, text.as_str()), (round, "ping"));
            assert!(workers.contains(&Process(pid)));
        }
        for client in &mut kept {
            let pid = client.send("st: test\r\n\r\n").reply().unwrap().json()["pid"].as_i64();
            assert!(workers.contains(&Process(pid.unwrap() as i32)));
        }
        wait_until("an event from a new worker", || {
            id += 1;
            let event = String::from_utf8(events.chunk().unwrap()).unwrap();
            let pid = event.strip_prefix(&format!("id: {id}\ndata: ")).expect(&event);
            workers.contains(&Process(pid.trim().parse().unwrap()))
        });
        assert_eq!(server.get("/ready").status, 200);
    }
    load.assert_unharmed();
}
