//! What a generation and its workers get from the processes before them, and what they must not.

use std::collections::BTreeSet;
use std::io::Write;
use std::net::TcpListener;
use std::os::fd::OwnedFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::process::Stdio;

use tine_tests::assert_contains;

use crate::fixture;

#[test]
fn a_connection_that_preload_leaves_open_fails_the_start_and_a_loggers_sockets_do_not() {
    let (site, database) = (fixture(""), TcpListener::bind("127.0.0.1:0").unwrap());
    let _on_a_file = UnixListener::bind(site.path("db.sock")).unwrap();
    let address = database.local_addr().unwrap().to_string();
    for peer in [&address, "unix:db.sock"] {
        site.deploy(&format!("preload-connects={peer}"));
        let output = site.run(&mut site.app(""));
        assert_eq!(output.code, 1);
        assert_contains(&output.text, peer.trim_start_matches("unix:"));
        assert_contains(&output.text, "connect in the set-up of each worker");
    }
    site.deploy(&format!("preload-datagrams={address}"));
    let (_journal, stream) = UnixStream::pair().unwrap();
    site.spawn(site.app("").stdout(OwnedFd::from(stream))).ready().reload();
}

#[test]
fn workers_draw_different_random_numbers_though_preload_has_drawn_one() {
    let server = fixture("set-up-draws").start("--workers 4");
    assert_eq!(server.site.read("events").lines().collect::<BTreeSet<_>>().len(), 4);
}

#[test]
fn what_main_has_set_from_a_dot_env_file_is_set_anew_at_a_reload_and_after_an_upgrade() {
    let site = fixture("dotenv");
    site.write(".env", "COLOUR=red\nGONE=soon");
    let server = site.start("");
    for colour in ["green", "blue"] {
        site.write(".env", format!("COLOUR={colour}"));
        server.reload();
        assert_eq!(server.get("/variable/COLOUR").text(), colour);
        assert_eq!(server.get("/variable/GONE").text(), "");
        assert_eq!(server.ctl("upgrade").code, 0);
    }
}

#[test]
fn a_source_that_can_be_read_only_once_keeps_its_first_content() {
    let (site, (reader, mut writer)) = (fixture(""), std::io::pipe().unwrap());
    writer.write_all(b"SECRET=kept\n").unwrap();
    drop(writer);
    let pipe = "mkfifo tine.toml; echo 'health-path = \"/ready\"' > tine.toml &";
    site.run(site.command("sh").args(["-c", pipe]));
    let mut command = site.app("--env-file /dev/stdin --config tine.toml");
    let server = site.spawn(command.stdin(Stdio::from(reader))).ready();
    site.deploy("build=next");
    for step in ["reload", "upgrade", "reload", "rollback", "reload --force"] {
        assert_eq!(server.ctl(step).code, 0, "{step}");
        assert_eq!(server.get("/variable/SECRET").text(), "kept", "{step}");
        assert_eq!(server.get("/ready").status, 200);
    }
}

#[test]
fn a_reload_that_names_a_descriptor_for_the_first_time_fails() {
    let site = fixture("");
    site.write("tine.toml", "");
    let server = site.start("--config tine.toml");
    site.write("tine.toml", "env-file = '/dev/stdin'");
    assert_contains(&server.try_reload().unwrap_err(), "can be read only at the start");
}

#[test]
fn the_remedy_for_a_thread_in_main_fits_the_thread() {
    for (thread, remedy) in
        [("jemalloc_bg_thd", "background_thread:false"), ("exporter", "and not in main")]
    {
        let site = fixture(&format!("main-thread={thread}"));
        let text = site.run(&mut site.app("")).text;
        assert!(text.contains(remedy) && !text.contains("tokio"), "{text}");
    }
}

#[test]
fn a_max_memory_that_cannot_be_met_or_measured_fails_the_start() {
    let site = fixture("set-up-leaks");
    let output = site.run(&mut site.app("--max-memory 8MiB"));
    assert_eq!(output.code, 1);
    assert_contains(&output.text, "over --max-memory 8.0 MiB");

    // As under gVisor. Whoever builds Rust has a C compiler, for a linker.
    let shim = "#include <string.h>\n#include <sys/syscall.h>\n#include <unistd.h>\n\
        int open64(const char *path, int flags, int mode) {\n\
            return syscall(SYS_openat, -100, strstr(path, \"smaps_rollup\") ? \"/absent\" : path, flags, mode);\n\
        }";
    site.write("shim.c", shim);
    assert_eq!(
        site.run(site.command("cc").args(["-shared", "-fPIC", "-o", "shim.so", "shim.c"])).code,
        0
    );
    let output = site.run(site.app("--max-memory 1GiB").env("LD_PRELOAD", site.path("shim.so")));
    assert_eq!(output.code, 1);
    assert_contains(&output.text, "--max-memory is set, but cannot be measured");
    site.spawn(site.app("").env("LD_PRELOAD", site.path("shim.so"))).ready();
}
