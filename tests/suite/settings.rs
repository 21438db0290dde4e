//! The command line, and settings as a running server sees them.

use tine_tests::{Site, assert_contains};

use crate::{DEMO, fixture};

#[test]
fn check_prints_the_merged_settings_and_starts_nothing() {
    let site = Site::new(DEMO);
    site.write("tine.toml", "workers = 7\nthreads = 7\ndrain-timeout = '90s'");
    let output =
        site.run(site.app("--check --config tine.toml --threads 9").env("TINE_WORKERS", "8"));
    assert_eq!(output.code, 0);
    for line in
        ["workers = 8\n", "threads = 9\n", "drain-timeout = \"1m 30s\"\n", "max-body = \"16MiB\"\n"]
    {
        assert_contains(&output.text, line);
    }
}

#[test]
fn bad_usage_exits_2_with_the_cause() {
    let site = Site::new(DEMO);
    let mistakes = [
        ("--wrokers 2", "--workers"),
        ("--workers 1025", "from 1 to 1024"),
        ("--drain-timeout -1", "expected a duration"),
        ("--bind 80800", "HOST:PORT"),
        ("--config missing.toml", "cannot read the --config file missing.toml"),
        ("--config /dev/zero", "larger than 1 MiB"),
        ("ctl scale 0", "1..=1024"),
    ];
    for (flags, cause) in mistakes {
        let output = site.run(&mut site.app(flags));
        assert_eq!(output.code, 2, "{flags}");
        assert_contains(&output.text, cause);
    }
}

#[test]
fn the_env_file_is_read_again_at_each_reload() {
    let site = fixture("");
    site.write("app.env", "GREETING=hello there\nTINE_WORKERS=1");
    let server = site.start("--env-file app.env");
    assert_eq!(
        (server.get("/variable/GREETING").text(), server.workers().len()),
        ("hello there", 1)
    );

    site.write("app.env", "GREETING: hi");
    assert_contains(&server.try_reload().unwrap_err(), "app.env, line 1: expected NAME=value");
    site.write("app.env", "\u{feff}FAREWELL=\"so long\"\r\nTINE_WORKERS=3\r\n");
    server.reload();
    server.await_workers(3, &[]);
    assert_eq!(
        ["GREETING", "FAREWELL"]
            .map(|name| server.get(&format!("/variable/{name}")).text().to_owned()),
        ["", "so long"]
    );
}

#[test]
fn the_built_in_routes_can_be_moved_and_removed() {
    let server = fixture("").start("--health-path /ready --live-path off");
    assert_eq!(
        ["/ready", "/healthz", "/livez"].map(|path| server.get(path).status),
        [200, 404, 404]
    );
}

#[test]
fn the_flags_can_be_flattened_into_an_applications_own() {
    let site = fixture("own-flags");
    assert_eq!(site.run(&mut site.app("--queue-timeout 5s")).code, 2);
    let server = site.start("--greeting hello --workers 3 --tine-queue-timeout 5s");
    assert_eq!((server.workers().len(), site.read("events").as_str()), (3, "hello\nhello\n"));
    assert_eq!(site.run(&mut site.app("ctl reload")).code, 0);
}

#[test]
#[cfg(not(feature = "full"))]
fn the_default_build_has_no_redis_and_says_so() {
    let site = fixture("");
    assert_contains(
        &site.run(&mut site.app("--fleet redis://127.0.0.1:1")).text,
        "feature `redis`",
    );
}
