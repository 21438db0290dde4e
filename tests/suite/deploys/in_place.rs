//! `deploy/in-place`, with each container as plain processes in namespaces of their own.

use std::fs;
use std::process::{Command, Stdio};

use tine_tests::Signal::SIGKILL;
use tine_tests::{Load, Output, Server, Site, assert_contains, wait_until};

use super::command::build;
use super::{count_on, open_sockets};
use crate::fixture;

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../deploy/in-place");

/// The server's container has this machine's network, and any other has none.
fn container(site: &Site, image: &str, role: &str) -> Command {
    let mut words =
        vec!["unshare", "--map-root-user", "--pid", "--fork", "--mount-proc", "--kill-child"];
    words.extend((role != "serve").then_some("--net"));
    let mut command = site.wrapped(&[&words[..], &[SCRIPT, role]].concat(), "");
    command.env("RELEASES", site.path("volume")).env("RELEASE_FILES", site.path(image).join("app"));
    command
}

/// Starts a release container, which stays until it is dropped.
fn release(site: &std::sync::Arc<Site>, image: &str) -> Server {
    site.adopt(container(site, image, "release").stdout(Stdio::null()).spawn().unwrap())
}

fn verdict(site: &Site, image: &str) -> Output {
    site.run(&mut container(site, image, "verdict"))
}

#[test]
#[ignore = "needs unshare, and root or user namespaces"]
fn ten_images_under_load_close_no_socket_though_two_are_broken() {
    let site = fixture("");
    fs::create_dir(site.path("volume")).unwrap();
    build(&site, "image-0/app", "build=0");
    let (server, mut current) =
        (site.spawn(&mut container(&site, "image-0", "serve")), release(&site, "image-0"));
    let (mut server, mut serving) = (server.ready(), 0);
    assert_eq!(verdict(&site, "image-0").code, 0);
    let (load, mut sockets) = (Load::start(server.target, 4, 2), open_sockets(&server, 200));

    for round in 1..=10 {
        let image = format!("image-{round}");
        let fault = match round {
            4 => "set-up-fails",
            8 => "main-panics",
            _ => "",
        };
        build(&site, &format!("{image}/app"), &format!("build={round} {fault}"));
        drop(current);
        current = release(&site, &image);
        let output = verdict(&site, &image);
        assert_eq!(output.code, i32::from(!fault.is_empty()), "{}", output.text);
        assert!(current.master.exists());
        serving = if fault.is_empty() { round } else { serving };
        assert_eq!(server.get("/build").text(), serving.to_string());
        count_on(&mut sockets, round);
    }
    drop(current);
    let _current = release(&site, "image-10");
    assert_contains(&verdict(&site, "image-10").text, "serves already");
    load.assert_unharmed();
    let names = fs::read_dir(site.path("volume")).unwrap().map(|entry| entry.unwrap().file_name());
    // The link, this release and the one before.
    assert_eq!(names.filter(|name| name.as_encoded_bytes()[0] != b'.').count(), 3);

    server.master.signal(SIGKILL);
    server.await_master();
    wait_until("its namespace to end", || {
        server.templates().is_empty() && server.ctl("status").code == 1
    });
    let restarted = site.spawn(&mut container(&site, "image-0", "serve")).ready();
    assert_eq!(restarted.get("/build").text(), "10");
}

#[test]
#[ignore = "needs unshare, and root or user namespaces"]
fn a_first_image_that_is_broken_is_replaced_by_the_next() {
    let site = fixture("");
    fs::create_dir(site.path("volume")).unwrap();
    build(&site, "bad/app", "set-up-fails");
    build(&site, "good/app", "build=good");
    let bad = release(&site, "bad");
    assert_eq!(site.spawn(&mut container(&site, "bad", "serve")).await_master(), Some(1));
    let link = || fs::read_link(site.path("volume/current")).unwrap();
    let first = link();
    drop(bad);
    let _good = release(&site, "good");
    wait_until("the link to switch", || link() != first);
    let server = site.spawn(&mut container(&site, "bad", "serve")).ready();
    assert_eq!((verdict(&site, "good").code, server.get("/build").text()), (0, "good"));
}
