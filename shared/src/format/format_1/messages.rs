//! Every message of the template socket, the command pipe and the report pipe.

use std::fmt::Debug;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::holds;
use crate::message::*;
use crate::settings::{Address, Files};
use crate::{Ability, Moment, lines};

/// Asserts that each kind before the `;` is among the values. A kind that is not listed does not compile.
macro_rules! assert_covers {
    ($values:expr, $type:ident: $($kind:ident),+ $(; $catch_all:ident)?) => {{
        let _is_whole = |value: &$type| match value {
            $($type::$kind { .. } => (),)+
            $($type::$catch_all { .. } => (),)?
        };
        $(assert!(
            $values.iter().any(|value| matches!(value, $type::$kind { .. })),
            concat!(stringify!($kind), " has no sample")
        );)+
    }};
}

/// Each line of `samples` means the value in the same place, both ways.
#[track_caller]
fn assert_pinned<T: Debug + Serialize + DeserializeOwned>(samples: &str, values: &[T]) {
    assert_eq!(samples.lines().count(), values.len());
    for (sample, value) in samples.lines().zip(values) {
        let read: T = serde_json::from_str(sample).expect(sample);
        // `Debug` leaves out the texts of `Files`.
        assert_eq!(
            (format!("{read:?}"), lines::encode(&read)),
            (format!("{value:?}"), lines::encode(value))
        );
        let written = String::from_utf8(lines::encode(value)).unwrap();
        let [now, then] = [&written, sample].map(|json| serde_json::from_str(json).unwrap());
        assert!(holds(&now, &then), "{written} does not hold {sample}");
    }
}

fn files() -> Files {
    let (mut files, file) = (Files::default(), tempfile::NamedTempFile::new().unwrap());
    std::fs::write(&file, "workers = 4\n").unwrap();
    files.read("config", file.path()).unwrap();
    files
}

#[test]
fn a_template_is_told_so_in_the_same_way() {
    assert_eq!((FORMAT_VERSION, TEMPLATE_VARIABLE), (1, "TINE_TEMPLATE_SOCKET"));
}

#[test]
fn to_a_template() {
    use Descriptor::*;
    let listener =
        |id, is_plain| Listener(ListenerInfo { id, is_plain, inherited: !is_plain, name: None });
    let descriptors = vec![
        Commands,
        Reports,
        Scoreboard,
        QueueSender,
        QueueReceiver,
        Samples,
        Commons,
        Publisher,
        BroadcastBell,
        listener(0, true),
        listener(62, false),
    ];
    assert_covers!([&descriptors[..], &[Evictions, Bulletin, Series, InFlight, Log, Numbering]].concat(), Descriptor: Commands, Reports,
        Scoreboard, QueueSender, QueueReceiver, Samples, Commons, Publisher, BroadcastBell,
        Evictions, Bulletin, Series, InFlight, Log, Numbering, Listener; Unknown);

    let start = |files, captured_stderr: Option<_>| {
        let (program, socket_activated) = ("shop".into(), captured_stderr.is_none());
        Start {
            version: 1,
            master: 41,
            program,
            generation: 2,
            files,
            socket_activated,
            captured_stderr,
            socket_names: Vec::new(),
            abilities: Vec::new(),
            skips_hook: false,
        }
    };
    let values = [
        ToTemplate::Start(start(
            Files::default(),
            Some(CapturedStderr { inode: 7001, original: 4 }),
        )),
        ToTemplate::Start(start(files(), None)),
        ToTemplate::Spawn(Spawn { index: 3, row: 5, descriptors, is_smoke_tested: false }),
    ];
    assert_pinned(include_str!("to_template.jsonl"), &values);

    let abilities = vec![Ability::AbstractSockets, Ability::Warnings];
    let socket_names = vec!["web".into()];
    let added = [
        ToTemplate::Start(Start { socket_names, abilities, ..start(Files::default(), None) }),
        ToTemplate::Spawn(Spawn {
            index: 3,
            row: 5,
            descriptors: vec![Evictions],
            is_smoke_tested: false,
        }),
    ];
    assert_pinned(include_str!("to_template_with_abilities.jsonl"), &added);

    let abilities = Vec::from(Ability::ALL);
    assert_covers!(abilities, Ability: AbstractSockets, Warnings, ErrorRate, SmokeTest, BeforeRelease, ListenerNames,
        LogFile, SocketAccess, Watch, Fleet; Unknown);
    let for_deploys = [
        ToTemplate::Start(Start { skips_hook: true, abilities, ..start(Files::default(), None) }),
        ToTemplate::Spawn(Spawn {
            index: 3,
            row: 5,
            descriptors: vec![
                Bulletin,
                Series,
                InFlight,
                Log,
                Numbering,
                Listener(ListenerInfo {
                    id: 1,
                    is_plain: false,
                    inherited: false,
                    name: Some("admin".into()),
                }),
            ],
            is_smoke_tested: true,
        }),
        ToTemplate::StopHook,
        ToTemplate::TrySnapshot,
        ToTemplate::ReopenLog,
    ];
    assert_covers!(for_deploys, ToTemplate: Start, Spawn, StopHook, TrySnapshot, ReopenLog; Unknown);
    assert_pinned(include_str!("to_template_for_deploys.jsonl"), &for_deploys);
}

#[test]
fn from_a_template() {
    let addresses = ["127.0.0.1:80", "[::1]:443", "unix:/run/shop.sock", "systemd", "systemd:web"]
        .map(|text| text.parse::<Address>().unwrap());
    assert_covers!(addresses, Address: Tcp, Unix, Systemd; Named);
    let binding = |address| Binding {
        is_plain: matches!(address, Address::Unix(_)),
        address,
        name: None,
        has_proxy_header: false,
    };
    let full = Plan {
        bindings: addresses.map(binding).into(),
        workers: 4,
        surge: Some(2),
        probation: Duration::from_millis(1500),
        start_timeout: Duration::from_secs(60),
        worker_timeout: Some(Duration::from_secs(30)),
        drain_delay: Duration::from_secs(5),
        drain_timeout: Duration::from_secs(20),
        retire_timeout: Duration::from_secs(300),
        cleanup_timeout: Duration::from_secs(4),
        allow_state_loss: true,
        user: Some("www".into()),
        group: Some("33".into()),
        control: Some("/run/control.sock".into()),
        pidfile: Some("/run/master.pid".into()),
        max_error_rate: None,
        counts_errors: false,
        version: None,
        log_file: None,
        logs_json: false,
        socket_mode: None,
        socket_group: None,
        watch: false,
        fleet: None,
    };
    let bare = Plan {
        bindings: Vec::new(),
        surge: None,
        worker_timeout: None,
        allow_state_loss: false,
        user: None,
        group: None,
        control: None,
        pidfile: None,
        ..full.clone()
    };
    let hello = |plan, files, warnings| FromTemplate::Hello {
        version: 1,
        plan: Box::new(plan),
        files,
        warnings,
    };
    let values = [
        hello(full, files(), Vec::new()),
        hello(bare.clone(), Files::default(), Vec::new()),
        FromTemplate::Ready,
        FromTemplate::Failed { cause: "no catalogue".into() },
    ];
    assert_pinned(include_str!("from_template.jsonl"), &values);
    let warning = hello(bare.clone(), Files::default(), vec!["it has expired".into()]);
    assert_pinned(include_str!("from_template_with_warnings.jsonl"), &[warning]);

    let plan = Plan {
        bindings: vec![Binding { name: Some("admin".into()), ..binding(Address::Systemd(None)) }],
        max_error_rate: Some(12.5),
        counts_errors: true,
        version: Some("1.2".into()),
        log_file: Some("/var/log/shop".into()),
        logs_json: true,
        socket_mode: Some(0o660),
        socket_group: Some("www".into()),
        watch: true,
        fleet: Some(Fleet {
            url: "redis://:secret@cache".into(),
            name: "shop".into(),
            authorities: Vec::new(),
        }),
        ..bare
    };
    let for_deploys = [
        hello(plan, Files::default(), Vec::new()),
        FromTemplate::HookBegan,
        FromTemplate::HookEnded,
        FromTemplate::SnapshotFits,
    ];
    assert_pinned(include_str!("from_template_for_deploys.jsonl"), &for_deploys);
    let all: Vec<_> = values.into_iter().chain(for_deploys).collect();
    assert_covers!(all, FromTemplate: Hello, Ready, Failed, HookBegan, HookEnded, SnapshotFits; Unknown);
}

#[test]
fn commands() {
    use Command::*;
    let cut_at = Moment::default() + Duration::from_secs(90);
    let deadline = Deadline { cut_at, cleanup: Duration::from_millis(4500) };
    let values = [
        Promote,
        Sample,
        Try,
        Ping,
        CloseListener { id: 3 },
        LameDuck,
        Retire(deadline),
        Drain(deadline),
    ];
    assert_pinned(include_str!("commands.jsonl"), &values);
    assert_pinned(include_str!("commands_for_streams.jsonl"), &[EndStreams]);
    assert_pinned(include_str!("commands_for_logs.jsonl"), &[ReopenLog]);
    let values = [&values[..], &[EndStreams, ReopenLog]].concat();
    assert_covers!(values, Command: Promote, Sample, Try, Ping, CloseListener, LameDuck, Retire, Drain, EndStreams, ReopenLog; Unknown);
}

#[test]
fn reports() {
    use Report::*;
    use Restart::*;
    let reasons = [Crash, Watchdog, Panic, MaxRequests, MaxMemory, MaxAge, Signal, Other];
    assert_covers!(reasons, Restart: Crash, Watchdog, Panic, MaxRequests, MaxMemory, MaxAge, Signal, Other);

    let failures = vec!["a hook failed".into()];
    let mut values = Vec::from(reasons.map(|reason| Replace { reason, cause: "why".into() }));
    values.extend([
        Adopted { pid: 57 },
        Trouble { cause: "no database".into() },
        Ready,
        Pong,
        Sampled,
        Tried { misfit: None },
        Tried { misfit: Some("route /ws".into()) },
        Drained(Summary {
            finished_requests: 47,
            cut_requests: 1,
            cut_connections: 2,
            broken_streams: 0,
            failures,
        }),
    ]);
    assert_pinned(include_str!("reports.jsonl"), &values);
    values.push(Unfit { cause: "GET / was answered with 500".into() });
    assert_pinned(include_str!("reports_for_deploys.jsonl"), &values[values.len() - 1..]);
    assert_covers!(values, Report: Adopted, Trouble, Ready, Unfit, Replace, Pong, Sampled, Tried, Drained; Unknown);
}

#[test]
fn a_kind_from_a_later_release_is_unknown_and_no_error() {
    let later = r#"{"type":"later","with":[1]}"#;
    assert!(matches!(serde_json::from_str(later), Ok(ToTemplate::Unknown)));
    assert!(matches!(serde_json::from_str(later), Ok(Descriptor::Unknown)));
    assert!(matches!(serde_json::from_str(later), Ok(FromTemplate::Unknown)));
    assert!(matches!(serde_json::from_str(later), Ok(Command::Unknown)));
}
