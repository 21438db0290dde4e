//! An application that knows nothing of tine, under `#[tine::main]` and default settings.

use std::fs::File;
use std::process::Command;
use std::sync::Arc;

use tine_tests::{Server, Site, assert_contains, wait_until};

fn site(traits: &str) -> Arc<Site> {
    let site = Site::new(env!("CARGO_BIN_EXE_ported"));
    site.deploy(traits);
    site
}

/// With the default number of workers, and as many loops as two cores give.
pub fn start(traits: &str, flags: &str) -> Server {
    let site = site(traits);
    site.spawn(site.app(&format!("--loops 2 {flags}")).env_remove("TINE_WORKERS")).ready()
}

#[test]
fn every_login_holds_on_every_connection_and_the_library_stays_silent() {
    let server = start("", "");
    let mut others: Vec<_> = (0..30).map(|_| server.connect()).collect();
    for other in &mut others {
        let login = server.connect().post("/login", b"").unwrap();
        let cookie = login.header("set-cookie").unwrap().split(';').next().unwrap();
        other.send(format!("GET /user HTTP/1.1\r\nHost: a\r\nCookie: {cookie}\r\n\r\n"));
        assert_eq!(other.reply().unwrap().text(), "ada");
    }
    assert!(server.log().lines().all(|line| line.contains(" master[")), "{}", server.log());
}

#[test]
#[ignore = "needs Node and npm"]
fn socket_io_answers_every_client_and_a_quiet_one_comes_to_the_new_worker() {
    let server = start("", "--stream-grace 200ms");
    let tests = env!("CARGO_MANIFEST_DIR");
    let modules =
        Command::new(format!("{tests}/../.ci/install-socket-io")).output().unwrap().stdout;
    let mut node = server.site.command("node");
    node.args([format!("{tests}/suite/socket_io.js"), server.url("")]);
    node.env("NODE_PATH", String::from_utf8(modules).unwrap().trim());
    let mut node = node.stdout(File::create(server.site.path("out")).unwrap()).spawn().unwrap();
    wait_until("all answers", || server.site.read("out").contains("20 answered"));
    server.reload();
    wait_until("all to be back", || server.site.read("out").matches("back").count() == 20);
    node.kill().and_then(|()| node.wait()).unwrap();
}

#[test]
fn a_guard_lives_until_main_ends_so_a_non_blocking_writer_loses_no_line() {
    let mut server = start("tracing", "");
    (0..20).for_each(|_| assert_eq!(server.get("/log").status, 200));
    assert_eq!(server.stop(), 0);
    assert_eq!(server.site.read("app.log").matches("a request").count(), 20);
    assert_contains(&server.site.read("app.log"), "the last words");
}

#[test]
fn a_handler_may_block_in_place_and_on_another_thread_wherever_it_runs() {
    let server = start("", "");
    assert_contains(server.get("/wait-within").text(), "in the task");
    // All paths of a wrapped router are one route, which these earn a place on the loop.
    let server = start("serving=wrapped", "");
    let mut client = server.connect();
    (0..200).for_each(|_| _ = client.get("/"));
    assert_contains(client.get("/wait-within").text(), "in the task");
}

#[test]
fn a_main_that_fails_or_never_serves_fails_the_start_and_the_reload_with_its_cause() {
    let server = start("", "--probation 5s");
    for (traits, cause) in [
        ("before=error", "main failed: \"no database\""),
        ("before=panic", "no database"),
        ("before=return", "it has to await tine::serve"),
    ] {
        let site = site(traits);
        let outcome = site.run(&mut site.app(""));
        assert_eq!(outcome.code, 1);
        assert_contains(&outcome.text, cause);
        server.site.deploy(traits);
        assert_contains(&server.try_reload().unwrap_err(), cause);
    }
    server.site.deploy("serving=briefly");
    assert_contains(&server.try_reload().unwrap_err(), "main has returned");
}

#[test]
fn what_follows_serve_is_a_hook() {
    for (traits, code, said) in
        [("", 0, "finished"), ("after=error", 1, "cannot close"), ("after=hang", 1, "was cut")]
    {
        let mut server = start(traits, "--cleanup-timeout 500ms");
        assert_eq!(server.stop(), code);
        assert!(
            server.log().lines().any(|line| line.contains("hook \"main\"") && line.contains(said))
        );
    }
}

#[test]
fn a_reload_and_a_stop_wait_for_what_a_request_has_spawned() {
    for (path, flags) in [
        ("/task", ""),
        ("/job", "--task-grace 0"),
        ("/job", "--task-grace 0 --workers 2 --loops 1"),
    ] {
        let mut server = start("", flags);
        server.get(&format!("{path}?ms=1000"));
        server.reload();
        server.get(&format!("{path}?ms=1000"));
        assert_eq!(server.stop(), 0);
        assert_eq!(server.site.read("events").matches("job done").count(), 2, "{path}");
    }
}

#[test]
fn a_task_that_outlasts_its_grace_is_logged_and_a_job_that_is_cut_fails_the_stop() {
    for (path, flags, code, said) in [
        ("/task", "--task-grace 100ms", 0, "leaving 1 task of tokio's unfinished"),
        ("/task", "--drain-timeout 300ms", 0, "leaving 1 task of tokio's unfinished"),
        ("/job", "--drain-timeout 1s", 1, "cut 1 job of worker.spawn"),
    ] {
        let mut server = start("", flags);
        server.get(&format!("{path}?ms=600000"));
        assert_eq!(server.stop(), code);
        assert_contains(&server.log(), said);
    }
}

#[test]
fn an_idle_pool_in_the_routers_state_delays_no_stop() {
    let (mut server, backend) = (start("", "--task-grace 10m --drain-timeout 10m"), start("", ""));
    assert_contains(server.get(&format!("/fetch?url={}", backend.url("/"))).text(), "ThreadId");
    backend.await_total("connections", 1);
    assert_eq!(server.stop(), 0);
}

#[test]
fn an_actor_from_worker_spawn_answers_in_a_canary() {
    let server = start("", "");
    assert_eq!(server.ctl("reload --canary").code, 0);
    (0..20).for_each(|_| assert_eq!(server.get("/actor").text(), "the actor's answer"));
    assert!(server.per_worker("requests").iter().all(|&requests| requests > 0));
}
