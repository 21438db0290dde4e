//! `ctl deploy`: its exit status says what serves, and what the next start runs.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, chown, symlink};
use std::process::Stdio;

use nix::unistd::Uid;
use tine_tests::Signal::SIGKILL;
use tine_tests::{Load, Server, Site, assert_contains, released, wait_until};

use super::{count_on, open_sockets};
use crate::{DEMO, FIXTURE, fixture};

/// Writes a build of the fixture to `name`.
pub fn build(site: &Site, name: &str, traits: &str) {
    let script = format!(
        "mkdir -p $(dirname {name}); rm -f {name}; (cat {FIXTURE}; printf '\\nTRAITS {traits}') >{name}; chmod 755 {name}"
    );
    assert_eq!(site.run(site.command("sh").args(["-c", &script])).code, 0);
}

/// The builds that serve, and that `launch` leads to.
fn builds(server: &Server, launch: &str) -> [String; 2] {
    let bytes = fs::read(server.site.path(launch)).unwrap();
    let tail = String::from_utf8_lossy(&bytes[bytes.len() - 100..]).into_owned();
    let on_disk = tail.rsplit_once("build=").unwrap().1.split(' ').next().unwrap();
    [server.get("/build").text(), on_disk].map(str::to_owned)
}

fn assert_no_leftovers(site: &Site) {
    let names = fs::read_dir(site.path("")).unwrap().map(|entry| entry.unwrap().file_name());
    assert_eq!(names.filter(|name| name.as_encoded_bytes()[0] == b'.').count(), 0);
}

fn spawn_ctl(server: &Server, words: &str) -> Server {
    let mut command = server.site.wrapped(&[FIXTURE, "ctl"], words);
    server.site.adopt(command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap())
}

#[test]
fn it_serves_and_is_on_disk_and_a_rollback_takes_the_disk_back_too() {
    let server = fixture("build=1").start("");
    let (load, site) = (Load::start(server.target, 2, 1), &server.site);
    build(site, "new/two", "build=2 version=2.0");
    let own = site.run(&mut site.wrapped(&["new/two", "ctl"], "deploy"));
    assert_eq!(own.code, 0, "{}", own.text);
    assert_contains(own.text.lines().last().unwrap(), "serving version 2.0, binary ");
    assert_eq!(builds(&server, "app"), ["2", "2"]);

    let workers = server.workers();
    server.expect("deploy new/two --json", 0, "serves already");
    assert_eq!(server.workers(), workers);

    server.reload();
    server.expect("rollback", 0, "gen 1");
    assert_eq!(builds(&server, "app"), ["1", "1"]);
    assert_eq!(server.status()["disk"], serde_json::Value::Null);
    // The job is run again.
    server.expect("deploy new/two", 0, "deploy complete");
    assert_eq!(builds(&server, "app"), ["2", "2"]);
    load.assert_unharmed();
    assert_no_leftovers(site);
}

#[test]
fn what_is_no_good_release_changes_nothing() {
    let server = fixture("build=1").start("");
    let site = &server.site;
    build(site, "broken", "set-up-fails");
    let script = "head -c 100000 app >half; cp /bin/true other; cp app plain; : >empty; chmod +x half empty; chmod -x plain";
    site.run(site.command("sh").args(["-c", script]));
    let cases = [
        ("missing", "No such file"),
        ("half", "not a whole binary"),
        ("empty", "not a whole binary"),
        ("plain", "not executable"),
        (".", "not a file"),
        ("other", "built with tine"),
        ("broken", "the database is down"),
    ];
    for (name, cause) in cases {
        server.expect(&format!("deploy {name}"), 1, cause);
        assert_eq!(builds(&server, "app"), ["1", "1"]);
        assert_no_leftovers(site);
    }
    server.reload();
}

#[test]
fn a_copy_that_fails_changes_nothing() {
    let server = fixture("build=1").start("");
    build(&server.site, "two", "build=2");
    let script = format!("trap '' XFSZ; ulimit -f 100; exec {FIXTURE} ctl deploy two");
    let output = server.site.run(&mut server.site.wrapped(&["sh", "-c", &script], ""));
    assert_contains(&output.text, "cannot write beside");
    assert_eq!((output.code, builds(&server, "app")), (1, ["1", "1"].map(str::to_owned)));
    assert_no_leftovers(&server.site);
}

#[test]
fn one_runs_at_a_time_and_one_that_is_killed_is_completed_by_the_next() {
    let server = fixture("build=1").start("");
    let site = &server.site;
    build(site, "two", "build=2 set-up-waits");
    build(site, "three", "build=3");
    let mut first = spawn_ctl(&server, "deploy two");
    wait_until("its set-up", || site.read("events").contains("waiting"));
    server.expect("deploy three", 1, "another deploy is under way");
    first.master.signal(SIGKILL);
    first.await_master();
    site.write("go", "");
    server.await_log("reload complete");

    server.expect("status", 0, "the disk is behind");
    for command in ["reload", "upgrade", "restart"] {
        server.expect(command, 0, "keeping the running binary");
        assert_eq!(builds(&server, "app"), ["2", "1"]);
    }
    server.expect("deploy two", 0, "serves already");
    assert_eq!(builds(&server, "app"), ["2", "2"]);
    assert_eq!(server.status()["disk"], serde_json::Value::Null);
    assert_no_leftovers(site);
}

/// strace kills it as it is about to make each of the calls by which it changes or learns anything.
#[test]
#[ignore = "needs strace"]
fn killed_at_each_of_its_steps_it_leaves_a_whole_release_and_the_next_completes_it() {
    let server = fixture("build=0").start("--workers 1");
    let (site, mut round) = (&server.site, 0);
    for call in ["flock", "connect", "unlink", "copy_file_range", "fchmod", "fsync", "rename"] {
        for nth in 1.. {
            round += 1;
            build(site, "next", &format!("build={round}"));
            let words = format!(
                "-o /dev/null -e inject=/^{call}:signal=KILL:when={nth} {FIXTURE} ctl deploy next"
            );
            let is_killed = site.run(&mut site.wrapped(&["strace"], &words)).code != 0;
            let [_, on_disk] = builds(&server, "app");
            assert!([round - 1, round].contains(&on_disk.parse().unwrap()));
            server.expect("deploy next", 0, "the next start runs it");
            assert_eq!(builds(&server, "app"), [round, round].map(|own| own.to_string()));
            assert_no_leftovers(site);
            assert!(is_killed || nth > 1, "it never calls {call}");
            if !is_killed {
                break;
            }
        }
    }
}

#[test]
fn a_master_that_is_killed_meanwhile_starts_again_as_it_was_and_wait_waits_for_it() {
    let site = fixture("build=1");
    let mut server = site.start("");
    build(&site, "two", "build=2 set-up-waits");
    let mut first = spawn_ctl(&server, "deploy two");
    wait_until("its set-up", || site.read("events").contains("waiting"));
    server.master.signal(SIGKILL);
    server.await_master();
    assert_eq!(first.await_master(), Some(1));
    site.write("go", "");
    wait_until("the workers to end", || site.processes().is_empty());

    server.expect("deploy two", 1, "is the server running");
    let mut second = spawn_ctl(&server, "deploy two --wait 30s");
    let server = site.start("");
    assert_eq!(second.await_master(), Some(0));
    assert_eq!(builds(&server, "app"), ["2", "2"]);
    assert_contains(&server.log(), "reload complete: gen 2");
}

#[test]
fn a_canary_reaches_the_disk_only_when_it_is_promoted() {
    let server = fixture("build=1").start("");
    build(&server.site, "two", "build=2");
    for (end, build) in [("rollback", "1"), ("promote", "2")] {
        server.expect("deploy two --canary", 0, "as the canary");
        server.expect("deploy two --canary", 0, "the canary already");
        server.expect("deploy two", 1, "a canary is under way");
        assert_eq!(builds(&server, "app")[1], "1");
        server.expect(end, 0, "");
        server.await_workers(2, &[]);
        assert_eq!(builds(&server, "app"), [build, build]);
        assert_no_leftovers(&server.site);
    }
    server.expect("rollback", 0, "");
    assert_eq!(builds(&server, "app"), ["1", "1"]);
}

#[test]
fn after_a_late_rollback_the_status_and_a_metric_say_that_the_disk_is_ahead() {
    let server = fixture("build=1").start("");
    (0..10).for_each(|_| assert_eq!(server.get("/checked").status, 200));
    build(&server.site, "two", "build=2 answers=500");
    server.expect("deploy two", 0, "unjudged");
    wait_until("the rollback", || server.get("/checked").status == 200);
    server.await_log("rolled back to the release of gen 1");
    server.expect("status", 0, "the disk is ahead");
    assert_eq!(server.metric("tine_disk_state{state=\"ahead\"}"), 1.0);
    server.expect("rollback", 0, "only the disk");
    assert_eq!(builds(&server, "app"), ["1", "1"]);
}

#[test]
fn a_folder_is_switched_as_one_with_its_assets_and_env_file() {
    let site = fixture("");
    for (name, traits) in [("1", ""), ("2", ""), ("3", " set-up-fails")] {
        // The first two have the same binary.
        build(&site, &format!("releases/{name}/app"), &format!("build=same{traits}"));
        site.write(&format!("releases/{name}/env"), format!("RELEASE={name}"));
    }
    symlink("releases/1", site.path("current")).unwrap();
    let current = site.path("current");
    let flags = format!("--env-file {}/env", current.display());
    let mut command = site.wrapped(&[current.join("app").to_str().unwrap()], &flags);
    let server = site.spawn(command.current_dir(&current)).ready();
    for (words, code, name) in [
        ("deploy releases/2/app", 0, "2"),
        ("deploy releases/3/app", 1, "2"),
        ("deploy releases/2/app", 0, "2"),
        ("rollback", 0, "1"),
        ("reload", 0, "1"),
    ] {
        server.expect(words, code, "");
        assert_eq!(server.get("/variable/RELEASE").text(), name, "{words}");
        assert!(server.get("/directory").text().ends_with(&format!("releases/{name}")));
        assert_eq!(fs::read_link(&current).unwrap().to_str(), Some(&*format!("releases/{name}")));
    }
    assert_no_leftovers(&site);
}

#[test]
#[ignore = "needs git, and builds tine once more"]
fn a_release_with_another_protocol_comes_by_a_restart() {
    let (next, server) = (released("next", "demo"), Site::new(DEMO).start(""));
    let (load, mut sockets) = (Load::start(server.target, 2, 1), open_sockets(&server, 20));
    server.expect(&format!("deploy {}", next.display()), 0, "restart complete");
    assert!(fs::read(server.site.path("app")).unwrap() == fs::read(next).unwrap());
    count_on(&mut sockets, 1);
    server.reload();
    load.assert_unharmed();
}

#[test]
#[ignore = "needs root, and setpriv"]
fn a_control_group_may_deploy_unless_the_master_is_root_which_also_refuses_what_others_can_write() {
    assert!(Uid::effective().is_root());
    let site = fixture("build=1");
    let refused = site.run(&mut site.app("--control-group 4000"));
    assert_contains(&refused.text, "the master is root");
    build(&site, "two", "build=2");
    fs::set_permissions(site.path("two"), Permissions::from_mode(0o777)).unwrap();
    let mut as_root = site.start("");
    as_root.expect("deploy two", 1, "others than root can write");
    as_root.stop();

    chown(site.path(""), Some(4001), Some(4000)).unwrap();
    fs::set_permissions(site.path(""), Permissions::from_mode(0o775)).unwrap();
    let as_user = |user: u32, groups: &str, words: &str| {
        site.wrapped(&["setpriv"], &format!("--reuid {user} --regid {user} {groups} {words}"))
    };
    let server =
        site.spawn(&mut as_user(4001, "--groups 4000", "./app --control-group 4000")).ready();
    assert_eq!(site.run(&mut as_user(4003, "--clear-groups", "./two ctl status")).code, 1);
    server.expect("upgrade", 0, "");
    let output = site.run(&mut as_user(4002, "--groups 4000", "./two ctl deploy"));
    assert_eq!(output.code, 0, "{}", output.text);
    assert_eq!(builds(&server, "app"), ["2", "2"]);
}
