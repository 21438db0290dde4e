//! The parsers under generated input. `PROPTEST_RNG_SEED` and `PROPTEST_CASES` vary it.

mod check;
mod generate;

use std::cell::Cell;

use proptest::prelude::*;
use proptest::test_runner::{RngSeed, TestRunner, contextualize_config};

/// `check` returns how much of an input was accepted. If little is, the inputs have gone stale.
fn hold(cases: u32, inputs: impl Strategy<Value = Vec<u8>>, check: fn(&[u8]) -> usize) {
    let (rng_seed, accepted) = (RngSeed::Fixed(1), Cell::new(0));
    let config =
        ProptestConfig { cases, rng_seed, failure_persistence: None, ..Default::default() };
    let mut runner = TestRunner::new(contextualize_config(config));
    let outcome = runner.run(&inputs, |input| {
        accepted.set(accepted.get() + check(&input).min(1));
        Ok(())
    });
    match outcome {
        Ok(()) => assert!(accepted.get() > runner.config().cases as usize / 4, "{accepted:?}"),
        Err(prop::test_runner::TestError::Fail(cause, input)) => {
            panic!("{cause}\nfor the input b\"{}\"", input.escape_ascii())
        }
        Err(error) => panic!("{error}"),
    }
}

#[test]
fn tine_and_hyper_never_read_one_stream_as_different_requests() {
    hold(4000, generate::requests(), check::requests::check);
}

#[test]
fn tine_and_tungstenite_read_the_same_messages() {
    hold(1000, generate::frames(), check::frames::check);
}

#[test]
fn no_record_makes_a_connection_panic_grow_or_outlive_a_stop() {
    hold(2000, generate::records(), check::records::check);
}
