//! The lines of JSON between processes, under generated input. `PROPTEST_RNG_SEED` and
//! `PROPTEST_CASES` vary it.

mod check;

use std::time::Duration;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use tine_master::Request;
use tine_shared::message::{
    Command, Deadline, FromTemplate, ListenerInfo, ProxyHeader, Report, Restart, Spawn, Summary,
    ToTemplate,
};
use tine_shared::settings::{Address, Settings};
use tine_shared::{Moment, lines};

/// A message of each kind that has fields, with `text` and `number` in them.
fn messages(text: &str, number: u64) -> [Vec<u8>; 8] {
    let (cause, cleanup) = (|| text.to_owned(), Duration::from_nanos(number));
    let mut settings = Settings::default();
    settings.bind = vec![Address::Tcp(([127, 0, 0, 1], 1).into()), Address::Unix("/a".into())];
    settings.user = Some(cause());
    settings.probation = cleanup;
    let (plan, files) = (Box::new((&settings).into()), Default::default());
    let listener = ListenerInfo {
        id: number as u8,
        is_plain: true,
        inherited: false,
        name: Some(cause()),
        proxy_header: ProxyHeader::AsSet,
    };
    let summary = Summary { cut_requests: number, failures: vec![cause()], ..Summary::default() };
    [
        lines::encode(&Report::Adopted { pid: number as i32 }),
        lines::encode(&Report::Replace { reason: Restart::Panic, cause: cause() }),
        lines::encode(&Report::Drained(summary)),
        lines::encode(&Command::Drain(Deadline { cut_at: Moment::default() + cleanup, cleanup })),
        lines::encode(&FromTemplate::Hello {
            version: number as u32,
            plan,
            files,
            warnings: Vec::new(),
        }),
        lines::encode(&FromTemplate::Failed { cause: cause() }),
        lines::encode(&ToTemplate::Spawn(Spawn {
            index: number as usize,
            rows: 0..1,
            listeners: vec![listener],
            is_smoke_tested: true,
        })),
        lines::encode(&Request::Scale { workers: number as usize }),
    ]
}

fn stream() -> impl Strategy<Value = Vec<Vec<u8>>> {
    let message = ("(?s)(.|\n|\"){0,20}", any::<u64>(), any::<Index>())
        .prop_map(|(text, number, kind)| kind.get(&messages(&text, number)).clone());
    vec(message, 1..6)
}

fn insertions() -> impl Strategy<Value = Vec<u8>> {
    let telling =
        ["", "\n", "\"", "\\", "\\ud800", "-", "e999", "99999999999999999999", "null", "}"];
    prop_oneof![
        8 => select(telling.to_vec()).prop_map(Vec::from),
        2 => vec(any::<u8>(), 1..4),
        1 => select(vec!["[", "{\"a\":", " "]).prop_map(|opening| opening.repeat(2500).into_bytes()),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 500,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn every_message_arrives_whatever_its_text_and_however_it_is_split(messages in stream()) {
        prop_assert_eq!(check::check(&messages.concat()), messages.len());
    }

    #[test]
    fn damage_costs_only_the_messages_that_it_touches(
        messages in stream(),
        edits in vec((any::<Index>(), 0..2_usize, insertions()), 1..3),
    ) {
        let mut input = messages.concat();
        for (place, removed, added) in &edits {
            let start = place.index(input.len());
            input.splice(start..start + removed, added.iter().copied());
        }
        // An edit that removes a line's end joins two messages.
        prop_assert!(check::check(&input) + 2 * edits.len() >= messages.len());
    }
}
