//! Settings from each source, and the messages for bad ones.

use std::collections::BTreeMap;

use super::*;

type Pairs<'a> = &'a [(&'a str, &'a str)];

fn load(flags: Pairs, environment: Pairs, file: impl AsRef<[u8]>) -> Result<Loaded, String> {
    load_under(&[], flags, environment, file)
}

fn load_under(
    systemd: &[String],
    flags: Pairs,
    environment: Pairs,
    file: impl AsRef<[u8]>,
) -> Result<Loaded, String> {
    let map = |pairs: Pairs| -> BTreeMap<_, _> {
        pairs.iter().map(|&(name, value)| (name.to_owned(), value.to_owned())).collect()
    };
    let config = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&config, file).unwrap();
    let mut flags = map(flags);
    flags.insert("config".into(), config.path().display().to_string());
    let builder = |settings: &mut Settings| settings.threads = 4;
    Sources {
        handlers: Handlers::Native,
        flags: &flags,
        environment: map(environment),
        builder: &builder,
        systemd_sockets: systemd,
    }
    .load(&mut Files::default())
    .and_then(|loaded| require_fleet_name(&loaded.settings).map(|()| loaded))
    .map_err(|error| error.to_string())
}

#[test]
fn a_flag_beats_the_environment_beats_the_file_beats_the_builder() {
    let threads =
        |flags, environment, file| load(flags, environment, file).unwrap().settings.threads;
    assert_eq!(threads(&[("threads", "1")], &[("TINE_THREADS", "2")], "threads = 3"), 1);
    assert_eq!(threads(&[], &[("TINE_THREADS", "2")], "threads = 3"), 2);
    assert_eq!(threads(&[], &[("TINE_THREADS", "")], "threads = 3"), 3);
    assert_eq!(threads(&[], &[], ""), 4);
}

#[test]
fn defaults_follow_the_platform() {
    let defaults = |environment| {
        let settings = load(&[], environment, "").unwrap().settings;
        (settings.bind[0].to_string(), settings.drain_delay.as_secs())
    };
    assert_eq!(defaults(&[]), ("127.0.0.1:8080".into(), 0));
    assert_eq!(defaults(&[("PORT", "3000")]), ("0.0.0.0:3000".into(), 0));
    assert_eq!(defaults(&[("KUBERNETES_SERVICE_HOST", "x")]), ("0.0.0.0:8080".into(), 5));
}

fn bound(loaded: &Loaded) -> String {
    (addresses().write)(&loaded.settings.bind).to_string()
}

#[test]
fn a_port_alone_is_on_the_default_host_and_after_a_colon_on_every_interface() {
    let has_ipv6 = std::net::TcpListener::bind("[::]:0").is_ok();
    let everywhere = if has_ipv6 { "0.0.0.0:81,[::]:81" } else { "0.0.0.0:81" };
    let kubernetes = ("KUBERNETES_SERVICE_HOST", "x");
    let cases: [(Pairs, &str, &str); 8] = [
        (&[], "bind = 81", "127.0.0.1:81"),
        (&[("PORT", "3000")], "bind = ['81']", "0.0.0.0:81"),
        (&[kubernetes], "bind = 81", everywhere),
        (&[], "bind = ':81'", everywhere),
        (&[kubernetes, ("PORT", "81")], "", everywhere),
        (&[kubernetes], "bind = '0.0.0.0:81'", "0.0.0.0:81"),
        (&[kubernetes], "bind = 'admin=81'", "admin=127.0.0.1:81"),
        (&[("PORT", "3000")], "bind = ['admin=81', '82']", "admin=127.0.0.1:81,0.0.0.0:82"),
    ];
    for (environment, file, expected) in cases {
        assert_eq!(bound(&load(&[], environment, file).unwrap()), expected, "{file}");
    }
}

#[test]
fn web_concurrency_is_the_default_of_workers_and_a_bad_one_only_warns() {
    let with = |value, file| load(&[], &[("WEB_CONCURRENCY", value)], file).unwrap();
    assert_eq!(["", "workers = 3"].map(|file| with("5", file).settings.workers), [5, 3]);
    let loaded = with("many", "");
    assert_eq!(loaded.settings.workers, Settings::default().workers);
    assert!(loaded.warnings[0].starts_with("ignoring WEB_CONCURRENCY"));
}

#[test]
fn beside_a_plain_bind_a_certificate_serves_what_the_platform_offers_or_gets_a_warning() {
    let (none, named) = (vec![], vec!["web".into(), "health".into(), "web".into()]);
    let cases = [
        (&none, "443", "127.0.0.1:80", "0.0.0.0:443", None),
        (&none, "80", "127.0.0.1:80", "", Some("give --bind")),
        (&none, "", "127.0.0.1:80", "", Some("give --bind")),
        (&named, "443", "systemd:health", "systemd:web", None),
        (&named, "", "systemd", "", Some("give --bind")),
    ];
    for (systemd, port, plain, expected, remedy) in cases {
        let flags = [("tls-cert", "chain.pem"), ("plain-bind", plain)];
        let loaded = load_under(systemd, &flags, &[("PORT", port)], "").unwrap();
        assert_eq!(bound(&loaded), expected);
        assert_eq!(loaded.warnings.len(), remedy.iter().len(), "{plain}");
        assert!(loaded.warnings.concat().contains(remedy.unwrap_or("")));

        let without_tls = load_under(systemd, &flags[1..], &[("PORT", port)], "").unwrap();
        let passed = if systemd == &named { expected } else { "" };
        assert_eq!((bound(&without_tls).as_str(), without_tls.warnings.len()), (passed, 0));
    }
}

#[test]
fn a_socket_from_systemd_is_served_or_named_in_a_warning() {
    let systemd = ["web".into()];
    let with = |bind| load_under(&systemd, &[("bind", bind)], &[], "").unwrap();
    assert_eq!(bound(&with("admin=81")), "admin=127.0.0.1:81,systemd:web");
    assert_eq!(bound(&with("admin=systemd:web")), "admin=systemd:web");
    assert!(with("admin=81").warnings.is_empty() && with("81,systemd").warnings.is_empty());
    assert!(with("81").warnings[0].contains("add --bind systemd:web"));
}

#[test]
fn an_item_of_a_list_keeps_its_commas() {
    let paths = |flags, file| load(flags, &[], file).unwrap().settings.smoke_path;
    assert_eq!(
        paths(&[], "smoke-path = ['/a?ids=1,2', '/b?to=x,/y']"),
        ["/a?ids=1,2", "/b?to=x,/y"]
    );
    assert_eq!(paths(&[("smoke-path", "/a?ids=1,2, /b,")], ""), ["/a?ids=1,2", "/b"]);
    let loaded = load(&[], &[], "bind = ['unix:/a,b', '81,82']\ntls-sni = ['a,b:c']").unwrap();
    assert_eq!((loaded.settings.bind.len(), loaded.settings.tls_sni.len()), (3, 1));
    assert_eq!(load(&[], &[], loaded.settings.to_string()).unwrap().settings, loaded.settings);
}

#[test]
fn a_setting_that_safety_requires_is_asked_for_with_its_line() {
    for (file, line) in [
        ("proxy-protocol = 'all'\n", "trusted-proxies = [\"10.0.0.0/8\"]"),
        ("fleet = 'valkey://cache/2'\n", "fleet-name = \"tine\""),
    ] {
        assert!(load(&[], &[], file).unwrap_err().contains(line));
        load(&[], &[], format!("{file}{line}")).unwrap();
    }
}

#[test]
fn a_bad_line_is_named_and_its_password_is_not() {
    for (file, key) in [
        ("fleet = redis://:hunter2@cache", "fleet"),
        ("fleet = \":hunter2@cache", "fleet"),
        ("fleet: hunter2", "fleet"),
        ("user = hunter2", "user"),
        ("workers = 'postgres://shop:hunter2@db'", "workers"),
        ("fleet = 'redis://cache?password=hunter2'", "fleet"),
        ("hunter2", "this line"),
    ] {
        let error = load(&[], &[], format!("\n{file}")).unwrap_err();
        assert!(
            error.contains("line 2") && error.contains(key) && !error.contains("hunter"),
            "{error}"
        );
    }
}

#[test]
fn durations_and_sizes_are_read_as_people_write_them() {
    let file = "drain-timeout = 1.5\nprobation = '500ms'\nkeep-alive = '2m'\nidle-grace = '3'\n\
                max-body = '10MB'\nmax-memory = '512 MiB'\nmax-head = 4096\nmax-requests = 0";
    let settings = load(&[], &[], file).unwrap().settings;
    let durations =
        [settings.drain_timeout, settings.probation, settings.keep_alive, settings.idle_grace];
    assert_eq!(durations.map(|duration| duration.as_millis()), [1500, 500, 120_000, 3000]);
    assert_eq!(
        (settings.max_body, settings.max_memory, settings.max_head),
        (10_000_000, Some(512 << 20), 4096)
    );
    assert_eq!(settings.max_requests, None);
}

#[test]
fn a_file_saved_on_windows_reads_like_a_clean_one() {
    let clean = "workers = 3\nbind = [\"[::1]:1\", \"unix:/é\"]\n";
    let windows = format!("\u{feff}{}", clean.replace('\n', " \r\n"));
    assert_eq!(load(&[], &[], windows).unwrap().settings, load(&[], &[], clean).unwrap().settings);
}

#[test]
fn printed_settings_read_back_the_same() {
    let flags = [
        ("bind", "[::1]:1,unix:/a \"b\""),
        ("max-age", "90m"),
        ("max-body", "10MB"),
        ("user", "33"),
    ];
    let settings = load(&flags, &[], "").unwrap().settings;
    assert_eq!(load(&[], &[], settings.to_string()).unwrap().settings, settings);
}

#[test]
fn a_mistake_is_named_with_its_place_and_remedy() {
    let cases: [(&[u8], &str); 12] = [
        (b"\nworkres = 2", "line 2: unknown key \"workres\" (did you mean workers?)"),
        (b"drain_timeout = 2", "did you mean drain-timeout?"),
        (b"[server]\nworkers = 2", "the file has no sections"),
        (b"workers = 0", "for workers: expected a whole number from 1 to 1024"),
        (b"workers = [1]", "workers takes one string"),
        (b"probation = 20s", "line 1: the line of probation is not TOML"),
        (b"max-memory = 512", "no worker could be so small"),
        (b"fleet = 'redis://cache?db=2'", "such as redis://HOST:6379/2"),
        (b"probation = '5M'", "expected a duration such as"),
        (b"max-body = 1.000", "expected a size"),
        (b"bind = 80800", "expected HOST:PORT"),
        (b"\xff\xfew\0", "save it as UTF-8"),
    ];
    for (file, expected) in cases {
        let error = load(&[], &[], file).unwrap_err();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn only_a_variable_close_to_a_setting_gets_a_warning() {
    let loaded = load(&[], &[("TINE_WORKER", "2"), ("TINE_PORT", "tcp://x")], "").unwrap();
    assert_eq!(loaded.warnings, ["TINE_WORKER is not a setting (did you mean TINE_WORKERS?)"]);
}

#[test]
fn an_env_file_keeps_values_as_written() {
    let text = "# note\r\nexport A = two words # note\r\n\r\nexport\tB=p$a#ss=\nC=\"x\\n\\\"y\" # note\nD='1\r\n\\n'\nE=\nF=#fff";
    let variables = env_file::parse(text).unwrap();
    let values: Vec<_> = variables.values().collect();
    assert_eq!(values, ["two words", "p$a#ss=", "x\n\"y", "1\n\\n", "", "#fff"]);
}

#[test]
fn a_bad_env_file_names_the_line_and_never_the_value() {
    for text in ["A=1\nhunter2\nB=2", "A=1\nB='hunter2", "A=1\nB='hunter'2", "A=1\nB=“hunter2”"]
    {
        let (line, cause) = env_file::parse(text).unwrap_err();
        assert!(line == 2 && !cause.contains("hunter"), "{line}: {cause}");
    }
}
