//! Pins version 1 of the stored format with samples of it, as released builds wrote them.
//!
//! **Never change a sample.** A master that is running somewhere still speaks it. Each must go on
//! being read with the same meaning, and what is written now must hold all that it holds. A new
//! kind of message gets a new line.
//!
//! The control socket's samples are in `tine-master`, and the protocols' states in `tine-http`.

mod memory;
mod messages;
mod records;

use ciborium::Value;

/// Whether `now` is `sample`, but for fields that have been added.
fn holds(now: &Value, sample: &Value) -> bool {
    match (now, sample) {
        (Value::Map(now), Value::Map(sample)) => sample.iter().all(|(name, value)| {
            now.iter().any(|(own_name, own)| own_name == name && holds(own, value))
        }),
        (Value::Array(now), Value::Array(sample)) => {
            now.len() == sample.len()
                && now.iter().zip(sample).all(|(own, value)| holds(own, value))
        }
        _ => now == sample,
    }
}
