//! Pins version 1 of the control socket's messages. Never change a sample: add a line.

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{
    BuildStatus, DeployKind, DiskState, GenerationStatus, LastReload, ReloadStatus, Reply, Request,
    Status, WorkerStatus,
};

/// Whether `now` is `sample`, but for fields that have been added.
pub(crate) fn holds(now: &Value, sample: &Value) -> bool {
    match (now, sample) {
        (Value::Object(now), Value::Object(sample)) => {
            sample.iter().all(|(name, value)| now.get(name).is_some_and(|own| holds(own, value)))
        }
        (Value::Array(now), Value::Array(sample)) => {
            now.len() == sample.len()
                && now.iter().zip(sample).all(|(own, value)| holds(own, value))
        }
        _ => now == sample,
    }
}

/// Each line of `samples` means the value in the same place, both ways.
#[track_caller]
fn assert_pinned<T: std::fmt::Debug + Serialize + DeserializeOwned>(samples: &str, values: &[T]) {
    assert_eq!(samples.lines().count(), values.len());
    for (sample, value) in samples.lines().zip(values) {
        assert_eq!(
            format!("{:?}", serde_json::from_str::<T>(sample).unwrap()),
            format!("{value:?}")
        );
        let written = serde_json::to_value(value).unwrap();
        assert!(holds(&written, &sample.parse().unwrap()), "{written} does not hold {sample}");
    }
}

#[test]
fn requests() {
    use Request::*;
    let values = [Status, Reload, Scale { workers: 4 }, Stop];
    // A new kind does not compile until it is named here. Give it a sample too.
    let (Status
    | Reload
    | Scale { .. }
    | Stop
    | ForcedReload
    | Canary { .. }
    | Promote
    | ForcedPromote
    | Rollback
    | Upgrade
    | Restart
    | Deploy { .. }
    | Binary
    | Requests
    | Unknown) = values[0];
    assert_pinned(include_str!("requests.jsonl"), &values);
    let values = [ForcedReload, Canary { is_forced: true }, Promote, Rollback, Upgrade, Requests];
    assert_pinned(include_str!("requests_for_deploys.jsonl"), &values);
    assert_pinned(include_str!("requests_for_verdicts.jsonl"), &[ForcedPromote]);
    assert_pinned(include_str!("requests_for_restarts.jsonl"), &[Restart]);
    let deploy = |kind| Deploy { binary: "/srv/.app.deploying".into(), kind };
    let kinds = [DeployKind::Reload, DeployKind::Canary, DeployKind::Restart];
    let values = [&kinds.map(deploy)[..], &[Binary]].concat();
    assert_pinned(include_str!("requests_for_binaries.jsonl"), &values);
}

#[test]
fn replies() {
    let worker = WorkerStatus {
        pid: 57,
        generation: 2,
        index: 1,
        state: "retiring".into(),
        connections: 12,
        active_requests: 3,
        requests: 9041,
        memory_bytes: 2_000_000,
        queued_requests: None,
    };
    let status = Status {
        pid: 41,
        state: "serving".into(),
        generation: 3,
        uptime_seconds: 125,
        listeners: vec!["127.0.0.1:8080".into()],
        binary: "/srv/shop".into(),
        binary_changed: true,
        last_reload: Some(LastReload { succeeded: true, seconds_ago: 40, message: "done".into() }),
        waiting_for: None,
        workers: vec![worker],
        ..Status::default()
    };
    let values = [
        Reply::Accepted,
        Reply::Progress { text: "on probation".into() },
        Reply::Status { status: status.into() },
        Reply::Status { status: Box::default() },
        Reply::Done { succeeded: false, text: "rolled back".into(), serving: None },
    ];
    // A new kind does not compile until it is named here. Give it a sample too.
    let (Reply::Accepted
    | Reply::Progress { .. }
    | Reply::NeedsRestart
    | Reply::Status { .. }
    | Reply::Requests { .. }
    | Reply::Done { .. }
    | Reply::Unknown) = values[0];
    assert_pinned(include_str!("replies.jsonl"), &values);
    let workers = vec![WorkerStatus { queued_requests: Some(7), ..WorkerStatus::default() }];
    let status = Status { waiting_for: Some("a worker".into()), workers, ..Status::default() };
    assert_pinned(
        include_str!("replies_with_queues.jsonl"),
        &[Reply::Status { status: status.into() }],
    );
    let build = || BuildStatus { version: Some("1.2".into()), hash: Some("0123456789ab".into()) };
    let status = Status {
        master: build(),
        master_is_older: true,
        binary_rejected: true,
        generations: vec![GenerationStatus {
            generation: 2,
            role: "canary".into(),
            build: build(),
            requests: 9,
            errors: Some(1),
            mean_latency_seconds: Some(0.25),
            p99_latency_seconds: Some(0.5),
        }],
        reloads: vec![ReloadStatus {
            generation: 2,
            build: build(),
            outcome: "failure".into(),
            seconds_ago: 4,
            message: "rolled back".into(),
        }],
        ..Status::default()
    };
    assert_pinned(
        include_str!("replies_with_releases.jsonl"),
        &[Reply::Status { status: status.into() }],
    );
    let serving = super::Serving {
        generation: 2,
        build: build(),
        verdict: Some("unjudged".into()),
        canary: Some(build()),
    };
    assert_pinned(
        include_str!("replies_with_verdicts.jsonl"),
        &[Reply::Done { succeeded: true, text: "done".into(), serving: Some(serving.into()) }],
    );
    let request = super::RequestStatus {
        pid: 57,
        generation: 2,
        method: "GET".into(),
        route: "/sleep".into(),
        seconds: 1.25,
        state: "on_thread".into(),
    };
    assert_pinned(
        include_str!("replies_with_requests.jsonl"),
        &[Reply::Requests { requests: vec![request] }],
    );
    let with_disk = |disk| {
        let running = "/srv/releases/2/app".into();
        Reply::Status { status: Status { running, disk: Some(disk), ..Status::default() }.into() }
    };
    let values = [Reply::NeedsRestart, with_disk(DiskState::Behind), with_disk(DiskState::Ahead)];
    assert_pinned(include_str!("replies_with_disks.jsonl"), &values);
    assert!(matches!(serde_json::from_str(r#"{"type":"later","with":1}"#), Ok(Reply::Unknown)));
}
