//! Reloading: into the code and settings on disk, or back out of them.

use std::fs;
use std::io::ErrorKind;
use std::net::SocketAddr;
use std::os::unix::fs::symlink;

use tine_tests::Signal::{SIGCONT, SIGHUP, SIGKILL};
use tine_tests::{Connection, Load, Server, assert_contains, wait_until};

use crate::fixture;

fn addresses(server: &Server) -> Vec<SocketAddr> {
    serde_json::from_value(server.status()["listeners"].take()).unwrap()
}

#[test]
fn sixty_four_clients_see_no_failure_and_no_reconnect_over_twenty_reloads() {
    let mut server = fixture("").start("--workers 4");
    let load = Load::start(server.address, 64, 4);
    for build in 1..=20 {
        server.site.deploy(&format!("build={build}"));
        server.reload();
        assert_eq!(server.get("/build").text(), build.to_string());
        assert_eq!(server.get("/healthz").status, 200);
    }
    load.assert_unharmed();
    for worker in server.await_workers(4, &[]) {
        assert_eq!(
            fs::read_link(format!("/proc/{}/exe", worker.0)).unwrap(),
            server.site.path("app")
        );
    }
    assert_eq!(server.get("/whoami").json()["generation"], 21);
    assert_eq!(server.stop(), 0);
}

#[test]
fn a_broken_release_leaves_the_old_one_serving_and_names_the_cause() {
    let server = fixture("build=old").start("--start-timeout 2s");
    let (site, workers) = (&server.site, server.workers());
    let load = Load::start(server.address, 4, 1);
    let script = |body| move || site.deploy_from(&format!("printf '#!/bin/sh\\n%s\\n' '{body}'"));
    let build = |traits| move || site.deploy(traits);
    let releases: [(&dyn Fn(), &str); 10] = [
        (&|| fs::remove_file(site.path("app")).unwrap(), "No such file"),
        (&|| site.deploy_from("head -c 100000 \"$BINARY\""), "is the binary whole"),
        (&|| site.deploy_from("cat /bin/true"), "built with tine?"),
        (&script("echo libfoo is missing >&2; exit 127"), "libfoo is missing"),
        (&script("sleep 600"), "--start-timeout"),
        (&build("main-panics"), "DATABASE_URL is not set"),
        (&build("preload-fails"), "the catalogue is corrupt"),
        (&build("preload-thread"), "start threads, pools and runtimes in the set-up"),
        (&build("set-up-fails"), "the database is down"),
        (&build("check"), "\"cache\" fails: it is still cold"),
    ];
    for (deploy, cause) in releases {
        deploy();
        assert_contains(&server.try_reload().unwrap_err(), cause);
        server.await_log(cause);
        assert_eq!((server.workers(), server.get("/build").text()), (workers.clone(), "old"));
    }
    site.deploy("build=new");
    server.reload();
    assert_eq!(server.get("/build").text(), "new");
    load.assert_unharmed();
    wait_until("the broken releases to be gone", || site.processes().len() == 4);
}

#[test]
fn bad_settings_and_those_that_need_a_restart_fail_the_reload() {
    let site = fixture("");
    site.write("tine.toml", "max-body = 10");
    let server = site.start("--config tine.toml");
    for (file, cause) in [
        ("max-bdoy = 20", "did you mean max-body?"),
        ("pidfile = 'pid'", "pidfile has changed, which needs a restart"),
    ] {
        site.write("tine.toml", file);
        assert_contains(&server.try_reload().unwrap_err(), cause);
        assert_eq!(server.connect().post("/echo", &[0; 15]).unwrap().status, 413);
    }
    site.write("tine.toml", "max-body = 20");
    server.reload();
    assert_eq!(server.connect().post("/echo", &[0; 15]).unwrap().status, 200);
}

#[test]
fn the_old_workers_serve_for_as_long_as_a_new_one_needs_to_start() {
    let server = fixture("").start("--worker-timeout 1s");
    let (load, old) = (Load::start(server.address, 4, 2), server.workers());
    server.site.deploy("set-up-waits");
    server.master.signal(SIGHUP);
    wait_until("the set-up", || server.site.read("events") == "waiting\n");
    assert_eq!(server.get("/sleep?ms=2500").status, 200);
    assert_eq!(server.workers(), old);
    server.site.write("go", "");
    server.await_log("reload complete");
    load.assert_unharmed();
}

#[test]
fn a_hundred_hups_end_in_n_workers_of_the_last_build() {
    let server = fixture("").start("");
    let load = Load::start(server.address, 8, 2);
    for hup in 1..=100 {
        if hup % 50 == 0 {
            server.site.deploy(&format!("build={hup}"));
        }
        server.signal_group(SIGHUP);
        // Itself, two templates, a fork's go-between, N + 1 workers, and 4 N that retire.
        assert!(server.site.processes().len() <= 15);
    }
    wait_until("the last build", || {
        server.status()["state"] == "serving" && server.status()["binary_changed"] == false
    });
    server.await_workers(2, &[]);
    assert_eq!(server.get("/build").text(), "100");
    load.assert_unharmed();
}

#[test]
fn a_current_link_is_followed_anew_for_the_binary_and_the_directory() {
    for has_pwd in [true, false] {
        let site = fixture("");
        let release = |name: &str| {
            site.deploy(&format!("build={name}"));
            fs::create_dir(site.path(name)).unwrap();
            fs::rename(site.path("app"), site.path(name).join("app")).unwrap();
            symlink(name, site.path("next")).unwrap();
            fs::rename(site.path("next"), site.path("current")).unwrap();
        };
        release("one");
        let absolute = site.path("current/app");
        let mut command =
            site.wrapped(&[if has_pwd { "./app" } else { absolute.to_str().unwrap() }], "");
        command
            .current_dir(site.path("current"))
            .envs(has_pwd.then(|| ("PWD", site.path("current"))));
        let server = site.spawn(&mut command).ready();

        release("two");
        fs::remove_dir_all(site.path("one")).unwrap();
        server.reload();
        assert_eq!(server.get("/build").text(), "two");
        assert_eq!(server.get("/directory").text(), site.path("two").to_str().unwrap());
    }
}

#[test]
fn without_a_reload_processes_come_back_as_they_were() {
    let site = fixture("build=old");
    site.write("tine.toml", "max-body = 10");
    let server = site.start("--config tine.toml");
    site.deploy("build=new");
    site.write("tine.toml", "not even TOML");
    for victims in [server.workers(), server.templates()] {
        let old = server.workers();
        victims.iter().chain(&old).for_each(|process| process.signal(SIGKILL));
        server.await_workers(2, &old);
        assert_eq!(server.get("/build").text(), "old");
        assert_eq!(server.connect().post("/echo", &[0; 15]).unwrap().status, 413);
    }
}

#[test]
fn preload_runs_once_per_generation_in_its_template() {
    let server = fixture("").start("--workers 1");
    let preloaded_by = || server.get("/preloaded-by").text().parse::<i32>().unwrap();
    let (first, old) = (preloaded_by(), server.workers());
    assert_eq!(first, server.templates()[0].0);
    old[0].signal(SIGKILL);
    server.await_workers(1, &old);
    assert_eq!(preloaded_by(), first);
    server.reload();
    assert_ne!(preloaded_by(), first);
}

#[test]
fn requests_queued_at_stopped_workers_are_answered_after_a_reload() {
    let server = fixture("").start("");
    let (old, mut accepted) = (server.workers(), server.connect());
    accepted.get("/");
    old.iter().for_each(|worker| worker.freeze());
    let mut queued: Vec<_> = (0..20).map(|_| server.connect()).chain([accepted]).collect();
    queued.iter_mut().for_each(|connection| _ = connection.ask("/"));
    server.reload();
    old.iter().for_each(|worker| worker.signal(SIGCONT));
    assert!(queued.iter_mut().all(|connection| connection.reply().unwrap().status == 200));
    server.await_workers(2, &old);
}

#[test]
fn an_upload_and_a_download_that_span_a_reload_arrive_whole_and_then_move() {
    let server = fixture("").start("");
    let (old, mut upload, mut download) = (server.workers(), server.connect(), server.connect());
    let body: Vec<u8> = (0..3_000_000_u32).map(|index| (index % 251) as u8).collect();
    upload
        .send("POST /upload HTTP/1.1\r\nHost: test\r\nContent-Length: 3000000\r\n\r\n")
        .send(&body[..1_000_000]);
    let head = download.ask("/bytes?n=30000000").head().unwrap();
    server.await_total("active_requests", 2);
    server.reload();

    assert_eq!(
        upload.send(&body[1_000_000..]).reply().unwrap().json()["crc32"],
        crc32fast::hash(&body)
    );
    assert_eq!(download.body(head).unwrap().body.len(), 30_000_000);
    server.await_workers(2, &old);
    assert_eq!(
        [upload, download].map(|mut kept| kept.get("/whoami").json()["generation"].take()),
        [2, 2]
    );
}

#[test]
fn a_retiring_worker_is_cut_at_its_own_deadline() {
    let server = fixture("").start("--retire-timeout 200ms");
    let mut stuck = server.connect();
    stuck.ask("/hang");
    server.await_total("active_requests", 1);
    server.reload();
    assert!(stuck.reply().is_err());
    server.await_log("cut 1 request");
}

#[test]
fn a_release_that_crashes_on_probation_is_rolled_back_and_starts_no_task() {
    let server = fixture("").start("--probation 20s");
    let (load, old) = (Load::start(server.address, 8, 0), server.workers());
    server.await_total("connections", 8);
    server.site.deploy("crashes-after=200 task");
    assert_contains(&server.try_reload().unwrap_err(), "exit status: 3");
    assert_eq!((server.await_workers(2, &[]), server.site.read("events")), (old, String::new()));
    load.assert_unharmed();
}

#[test]
fn a_release_whose_loop_hangs_on_probation_is_rolled_back() {
    let server =
        fixture("").start("--workers 1 --probation 1s --worker-timeout 2s --allow-state-loss");
    let old = server.workers();
    server.master.signal(SIGHUP);
    server.await_log("is on probation");
    server.workers()[1].freeze();
    server.await_log("reload failed");
    assert_eq!(server.await_workers(1, &[]), old);
}

#[test]
fn a_crash_just_after_the_roll_brings_the_old_build_back_with_the_connections() {
    let server = fixture("build=old").start("--probation 2s --workers 2");
    let old = server.workers();
    let mut kept: Vec<_> = (0..40).map(|_| server.connect()).collect();
    server.await_total("connections", 40);
    server.site.deploy("build=new");
    server.master.signal(SIGHUP);
    let new = server.await_workers(2, &old);
    kept.retain_mut(|connection| connection.get("/whoami").json()["pid"] != new[1].0);
    new[1].signal(SIGKILL);
    server.await_workers(2, &new);
    assert!(
        !kept.is_empty()
            && kept.iter_mut().all(|connection| connection.get("/build").text() == "old")
    );
}

#[test]
fn an_address_that_a_reload_removes_is_served_to_the_end_and_one_that_stays_is_the_same_socket() {
    let site = fixture("");
    site.write("tine.toml", "bind = ['127.0.0.1:0', '127.0.0.2:0']");
    let server = site.spawn(site.app("--config tine.toml").env_remove("TINE_BIND")).ready();
    let [kept, removed] = addresses(&server)[..] else { panic!() };
    let mut open = Connection::open(removed).unwrap();
    let storm = std::thread::spawn(move || {
        let refusal = (0..100_000)
            .find_map(|_| Connection::open(removed).map(|mut client| client.get("/")).err());
        assert_eq!(refusal.unwrap().kind(), ErrorKind::ConnectionRefused);
    });
    site.write("tine.toml", "bind = ['127.0.0.3:0', '127.0.0.1:0']");
    server.reload();
    storm.join().unwrap();
    let [same, added] = addresses(&server)[..] else { panic!() };
    assert_eq!(
        (same, Connection::open(added).unwrap().get("/").status, open.get("/").status),
        (kept, 200, 200)
    );

    site.write("tine.toml", format!("bind = '{kept}'"));
    assert_contains(&server.try_reload().unwrap_err(), "restart");
}

#[test]
fn two_hundred_reloads_leave_the_master_no_larger() {
    let server = fixture("").start("--probation 0 --workers 1");
    let size_after = |reloads| {
        (0..reloads).for_each(|_| _ = server.reload());
        server.await_workers(1, &[]);
        wait_until("the old template to be gone", || {
            server
                .master
                .read(&format!("task/{}/children", server.master.0))
                .split_whitespace()
                .count()
                == 2
        });
        (server.master.descriptors(), server.master.number("status", "RssAnon:"))
    };
    let (before, after) = (size_after(20), size_after(200));
    // One descriptor may be that of the last status request.
    assert!(after.0 <= before.0 + 1 && after.1 <= before.1 + 128, "{before:?} grew to {after:?}");
}
