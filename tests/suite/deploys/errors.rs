//! `max-error-rate` and `smoke-path`.

use tine_tests::Signal::SIGKILL;
use tine_tests::{Load, assert_contains, wait_until};

use super::{meanwhile, under_load};
use crate::fixture;

#[test]
fn a_release_that_answers_only_500_is_rolled_back_unless_it_is_forced() {
    let server = fixture("build=good").start("--probation 1s");
    for keeps_alive in [true, false] {
        server.site.deploy("build=bad answers=500");
        under_load(&server, keeps_alive, || server.expect("reload", 1, "and gen 1 in 0 of "));
        assert_eq!(server.get("/checked").text(), "good");
    }
    assert_contains(&server.log(), "%) of its requests");
    under_load(&server, true, || server.expect("reload --force", 0, "gen 4 serves"));
    assert_eq!(server.get("/checked").status, 500);
}

#[test]
fn neither_503_nor_an_earlier_outage_nor_a_noisy_client_rolls_anything_back() {
    let server = fixture("").start("--probation 700ms");
    let reload = || server.expect("reload", 0, "reload complete");
    let load = Load::start(server.target, 4, 0);
    let provoked = meanwhile(2, || (), |()| server.get("/inline-panic").status != 500, reload);
    assert!(provoked > 40, "{provoked}");
    load.assert_unharmed();

    let server = fixture("").start("--probation 700ms");
    let reload = || server.expect("reload", 0, "reload complete");
    server.site.deploy("answers=503");
    assert!(under_load(&server, true, reload) > 40);
    server.site.deploy("");
    let failures = under_load(&server, false, || {
        reload();
        server.site.write("outage", "");
        reload();
    });
    assert!(failures > 40);
}

#[test]
fn health_checks_do_not_hide_errors() {
    let server = fixture("").start("--probation 1s");
    server.site.deploy("answers=504");
    let check =
        |client: &mut tine_tests::Connection| (0..10).all(|_| client.get("/healthz").status == 200);
    let reload =
        || _ = under_load(&server, true, || server.expect("reload", 1, "gen 2 has errors"));
    assert_eq!(meanwhile(2, || server.connect(), check, reload), 0);
}

#[test]
fn with_a_smoke_path_no_client_meets_a_release_that_cannot_answer() {
    let server = fixture("").start("--smoke-path / --smoke-path /checked?deep=1 --surge 2");
    let refuse = || {
        server.site.deploy("answers=500");
        server.expect("reload", 1, "GET /checked?deep=1 was answered with 500");
    };
    refuse();
    assert_eq!(under_load(&server, false, || (0..3).for_each(|_| refuse())), 0);

    server.site.deploy("build=next");
    server.expect("reload", 0, "reload complete");
    // Replacements and rollbacks are not asked.
    server.site.write("outage", "");
    let old = server.workers();
    old[0].signal(SIGKILL);
    server.await_workers(2, &old[..1]);
    server.expect("rollback", 0, "gen 1");
}

#[test]
fn a_smoke_path_reaches_a_private_listener_by_its_name() {
    let listeners = "--bind 127.0.0.1:0 --bind admin=127.0.0.1:0";
    let server = fixture("").start(&format!("{listeners} --smoke-path admin=/secret"));
    server.expect("reload", 0, "reload complete");
    let server = fixture("").start(&format!("{listeners} --smoke-path /secret"));
    server.expect("reload", 1, "GET /secret was answered with 404");
}

#[test]
fn a_smoke_path_that_hangs_is_named_and_holds_up_no_stop() {
    let mut server = fixture("").start("--smoke-path /hang --start-timeout 3s");
    server.expect("reload", 1, "GET /hang has had no answer");
    server.site.deploy("");
    server.master.signal(tine_tests::Signal::SIGHUP);
    wait_until("the request", || server.per_worker("active_requests").contains(&1));
    assert!(server.stop() <= 1);
}
