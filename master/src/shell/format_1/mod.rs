//! Pins version 1 of the snapshot, with one that a master wrote. Never change it: add another.

use super::snapshot::Snapshot;
use crate::control::format_1::holds;

const SAMPLE: &str = include_str!("snapshot.json");

#[test]
fn a_snapshot_is_read_whole_and_written_again() {
    let written = serde_json::to_value(Snapshot::parse(SAMPLE).unwrap()).unwrap();
    assert!(holds(&written, &SAMPLE.parse().unwrap()), "{written}");
}

#[test]
fn one_of_another_version_is_refused() {
    let error = Snapshot::parse(r#"{"version": 2, "workers": "any shape"}"#).unwrap_err();
    assert!(error.to_string().contains("of format 2"), "{error}");
}
