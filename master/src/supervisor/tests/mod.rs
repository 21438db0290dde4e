//! The supervisor under simulated time.

mod properties;
mod scenarios;
mod world;
