//! What reaches standard output and standard error, whatever the logger is.

use std::fs::File;
use std::os::unix::fs::symlink;

use tine_tests::{assert_contains, wait_until};

use crate::fixture;

#[test]
fn the_usual_names_of_the_standard_streams_are_log_files() {
    let site = fixture("");
    symlink("/dev/stdout", site.path("app.log")).unwrap();
    let to_output = ["/dev/stdout", "/dev/fd/1", "/proc/self/fd/1", "-", "app.log"]
        .map(|name| (name, "output"));
    for (name, file) in to_output.into_iter().chain([("/dev/stderr", "log")]) {
        let mut command = site.app(&format!("--log-file {name}"));
        let mut server =
            site.spawn(command.stdout(File::create(site.path("output")).unwrap())).ready();
        server.reload();
        server.connect().post("/repeat?log", b"from a worker").unwrap();
        wait_until(name, || site.read(file).contains("from a worker"));
        assert_eq!(server.stop(), 0);
        assert_contains(&site.read(file), "serving with");
    }
}

#[test]
fn a_failed_reload_is_told_once_though_no_logger_takes_it() {
    for (traits, filter) in
        [("no-logger", "info"), ("deaf-logger", "info"), ("", "shop=info"), ("own-logger", "")]
    {
        let site = fixture(traits);
        let mut server = site.spawn(site.app("").env("RUST_LOG", filter)).ready();
        site.deploy(&format!("{traits} preload-fails"));
        server.try_reload().unwrap_err();
        assert_eq!(server.stop(), 0);
        assert_eq!(server.log().matches("reload failed").count(), 1, "{traits}: {}", server.log());
    }
}
