//! Starting in places that are not as they should be, and under a terminal.

use std::fs::{self, File, Permissions};
use std::net::{Ipv4Addr, Ipv6Addr, TcpListener};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;

use nix::unistd::Uid;
use tine_tests::Signal::{SIGTERM, SIGTTOU};
use tine_tests::{Connection, Process, Site, assert_contains, wait_until};

use crate::{DEMO, fixture};

#[test]
fn a_fatal_cause_reaches_standard_error_once_whatever_the_logger() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let in_use = format!("--bind {}", taken.local_addr().unwrap());
    let loggers =
        [("", "info"), ("", "off"), ("own-logger", ""), ("deaf-logger", ""), ("no-logger", "")];
    for (logger, filter) in loggers {
        for (fault, flags, cause) in [
            ("", in_use.as_str(), "Address already in use"),
            ("", "--pidfile /no/such/directory", "cannot use the pidfile"),
            ("set-up-fails", "", "the database is down"),
        ] {
            let site = fixture(&format!("{logger} {fault}"));
            let output = site.run(site.app(flags).env("RUST_LOG", filter));
            assert_eq!(
                (output.code, output.text.matches(cause).count()),
                (1, 1),
                "{logger}: {}",
                output.text
            );
        }
    }
    let mut server = fixture("deaf-logger hooks hook-fails").start("");
    assert_eq!(server.stop(), 1);
    assert_contains(&server.log(), "the flush was refused");
}

#[test]
fn an_abstract_socket_has_no_file_and_outlasts_a_reload() {
    let site = Site::new(DEMO);
    let name = site.path("abstract").display().to_string().replace('/', "-");
    let server = site.start(&format!("--bind unix:@{name}"));
    server.reload();
    let mut client = Connection::open_unix(format!("\0{name}").as_ref()).unwrap();
    assert_eq!((client.get("/").status, site.path(&format!("@{name}")).exists()), (200, false));
    assert_eq!(server.status()["listeners"][0], format!("unix:@{name}"));
}

#[test]
fn under_kubernetes_and_after_a_colon_a_port_is_on_ipv6_too() {
    let site = Site::new(DEMO);
    let mut kubernetes = site.app("");
    kubernetes.env_remove("TINE_BIND").envs([("KUBERNETES_SERVICE_HOST", "::1"), ("PORT", "0")]);
    let has_ipv6 = TcpListener::bind("[::1]:0").is_ok();
    for mut command in [kubernetes, site.app("--bind :0")] {
        let server =
            site.spawn(command.env_remove("TINE_WORKERS").env("WEB_CONCURRENCY", "5")).ready();
        let status = server.status();
        let listeners = status["listeners"].as_array().unwrap();
        let hosts = [Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()];
        assert!(listeners.len() > usize::from(has_ipv6) && server.workers().len() == 5, "{status}");
        for (listener, host) in listeners.iter().zip(hosts).take(1 + usize::from(has_ipv6)) {
            let mut address: std::net::SocketAddr = listener.as_str().unwrap().parse().unwrap();
            assert!(address.ip().is_unspecified());
            address.set_ip(host);
            assert_eq!(Connection::open(address).unwrap().get("/").status, 200);
        }
    }
}

#[test]
fn a_limit_on_the_size_of_files_is_named() {
    let site = Site::new(DEMO);
    let output = site.run(&mut site.wrapped(&["sh", "-c", "ulimit -f 1024; exec ./app"], ""));
    assert_eq!(output.code, 1);
    assert_contains(&output.text, "ulimit -f");
    // In blocks of 512 bytes, this is what the message asks for.
    let asked = output.text.split("at least ").nth(1).unwrap().split(' ').next().unwrap();
    let limited = format!("ulimit -f {}; exec ./app", 2048 * asked.parse::<u64>().unwrap());
    let mut enough = site.wrapped(&["sh", "-c", &limited], "");
    assert_eq!(site.spawn(&mut enough).ready().get("/").status, 200);
}

#[test]
fn ctl_works_with_a_warning_when_the_settings_have_a_mistake() {
    let site = Site::new(DEMO);
    let _server = site.start("");
    site.write("app.env", "broken\nTINE_CONTROL=control.sock");
    for (file, mistake) in [
        ("workres = 2\ncontrol = 'control.sock'", "did you mean workers?"),
        ("control = \"control.sock\" # here\r\nprobation = 20s", "is not TOML"),
        ("env-file = 'app.env'", "app.env, line 1"),
    ] {
        site.write("tine.toml", file);
        let output = site.run(site.app("ctl status --config tine.toml").env_remove("TINE_CONTROL"));
        assert!(output.code == 0 && output.text.starts_with("warning: "), "{}", output.text);
        assert_contains(&output.text, mistake);
        assert_contains(&output.text, "serving, generation 1");
    }
}

#[test]
fn it_starts_in_a_directory_that_its_user_cannot_read() {
    let site = Site::new(DEMO);
    fs::create_dir(site.path("closed")).unwrap();
    let app = site.path("app").display().to_string();
    let mut command =
        site.wrapped(&["sh", "-ec", &format!("cd closed; chmod 0 .; exec {app}")], "");
    if Uid::effective().is_root() {
        for name in ["", "closed"] {
            nix::unistd::chown(&site.path(name), Some(65_532.into()), None).unwrap();
        }
        command.uid(65_532);
    }
    let server = site.spawn(&mut command).ready();
    server.reload();
    assert_eq!(server.get("/").status, 200);
    assert_contains(&server.log(), &site.path("closed").display().to_string());
    fs::set_permissions(site.path("closed"), Permissions::from_mode(0o700)).unwrap();
}

#[test]
fn threads_that_run_too_early_are_named_with_advice_that_fits() {
    let site = fixture("preload-thread");
    let output = site.run(&mut site.app(""));
    assert_contains(&output.text, "after preload, the others named [\"db-pool\"]");
    assert!(output.text.contains("close the clients") && !output.text.contains("tokio"));
}

#[test]
#[ignore = "needs qemu-user"]
fn qemu_user_is_named_as_the_owner_of_its_thread() {
    let (site, qemu) = (Site::new(DEMO), format!("qemu-{}", std::env::consts::ARCH));
    let output = site.run(&mut site.wrapped(&[&qemu, "./app"], ""));
    assert!(output.text.contains("this is qemu-user") && output.code == 1, "{}", output.text);
}

#[test]
#[ignore = "needs script, from util-linux"]
fn with_tostop_no_write_spins_and_the_terminal_scales_nothing() {
    // In the last, `cat` writes from the master's process group, which so gets the terminal's signal.
    for job in [
        "./app --access-log",
        "./app --access-log & wait",
        "(./app 2>log & echo | cat; wait) & sleep 600",
    ] {
        let site = Site::new(DEMO);
        let job = job.replace(
            "& echo |",
            "& until grep -qs serving log; do sleep 0.1; done; trap : TTOU; touch written; echo |",
        );
        site.write("job", format!("stty tostop; set -m; {job}"));
        let mut terminal = site.wrapped(&["script", "-qfec", "sh job", "/dev/null"], "");
        terminal
            .stdin(std::process::Stdio::piped())
            .stdout(File::create(site.path("screen")).unwrap());
        let server = site.adopt(terminal.spawn().unwrap()).ready();
        let master = Process(server.status()["pid"].as_i64().unwrap() as i32);
        assert_eq!(server.get("/").status, 200);
        if job.contains("cat") {
            let is_stopped = |process: &Process| process.read("status").contains("(stopped)");
            wait_until("cat to be stopped", || site.processes().iter().any(is_stopped));
        } else {
            wait_until("the access line", || site.read("screen").contains("GET \"/\" 200"));
        }
        assert_eq!(server.ctl("reload").code, 0);
        assert_eq!(server.workers().len(), 2, "{job}");
        master.signal(SIGTTOU);
        server.await_workers(1, &[]);
        master.signal(SIGTERM);
    }
}
