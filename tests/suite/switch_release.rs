//! The script `deploy/switch-release`.

use std::fs::{self};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use tine_tests::Signal::{SIGHUP, SIGINT, SIGTERM};
use tine_tests::{Load, Server, Site, assert_contains, wait_until};

use crate::{FIXTURE, fixture};

const DEPLOY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../deploy");

/// A server that runs from `current`, a link to the release `one`. `two` and `bad` lie beside it.
fn start_from_a_link() -> Server {
    let site = fixture("");
    for (name, traits) in [("one", "build=one"), ("two", "build=two"), ("bad", "set-up-fails")] {
        site.deploy(traits);
        fs::create_dir(site.path(name)).unwrap();
        fs::rename(site.path("app"), site.path(name).join("app")).unwrap();
    }
    symlink("one", site.path("current")).unwrap();
    site.spawn(&mut site.wrapped(&["current/app"], "")).ready()
}

fn switch_release(site: &Site, release: &str, reload: &[&str]) -> Command {
    let script = format!("{DEPLOY}/switch-release");
    site.wrapped(&[&[script.as_str(), "current", release], reload].concat(), "")
}

fn linked_release(site: &Site) -> PathBuf {
    fs::read_link(site.path("current")).unwrap().file_name().unwrap().into()
}

#[test]
#[ignore = "needs bash and flock"]
fn the_deploy_script_leaves_the_link_at_the_release_that_serves() {
    let server = start_from_a_link();
    let site = &server.site;
    fs::create_dir(site.path("empty")).unwrap();
    let load = Load::start(server.address, 4, 1);
    // As the unit's ExecReload.
    let master = format!("/proc/{}/exe", server.master.0);
    for (release, code, text, serving) in [
        ("bad", 1, "the database is down", "one"),
        ("two", 0, "reload complete", "two"),
        ("empty", 1, "No such file", "two"),
        ("absent", 2, "not a directory", "two"),
        ("current", 2, "lead to itself", "two"),
        ("one/", 0, "reload complete", "one"),
    ] {
        let output = site.run(&mut switch_release(site, release, &[&master, "ctl", "reload"]));
        assert_contains(&output.text, text);
        assert_eq!(output.code, code);
        assert_eq!(linked_release(site), Path::new(serving));
        assert_eq!(server.get("/build").text(), serving);
    }
    load.assert_unharmed();
}

#[test]
#[ignore = "needs bash and flock"]
fn a_deploy_keeps_others_out_and_outlasts_its_terminal() {
    let server = start_from_a_link();
    let site = &server.site;
    let slow = ["sh", "-c", "until [ -e go ]; do sleep 0.01; done; exec $0 ctl reload", FIXTURE];
    let mut first = switch_release(site, "bad", &slow);
    let mut first = site.adopt(first.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap());
    wait_until("the link to switch", || linked_release(site) == Path::new("bad"));

    let second = site.run(&mut switch_release(site, "two", &[FIXTURE, "ctl", "reload"]));
    assert_contains(&second.text, "another deploy is under way");
    assert_eq!(second.code, 1);

    for signal in [SIGHUP, SIGINT, SIGTERM] {
        first.signal_group(signal);
    }
    site.write("go", "");
    assert_eq!(first.await_master(), Some(1));
    assert_eq!(linked_release(site), Path::new("one"));
}
