//! A protocol's saved state, and whether it fits new code.
//!
//! The engine makes a record of it (`connection::saving`) and sends that (`departures`). The intake receives
//! (`placing`), so that any engine has that part.

pub(crate) mod renames;
mod state;

pub(crate) use state::{Obstacle, decode_whole};
pub use state::{Save, State};
