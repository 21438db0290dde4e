//! Counts, as messages word them.

use std::fmt::Display;

/// `1 worker` or `2 workers`, for a noun whose plural is regular.
pub fn count<N: Display + PartialEq + From<u8>>(number: N, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1.into() { "" } else { "s" })
}
