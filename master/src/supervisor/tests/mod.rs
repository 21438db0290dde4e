//! The supervisor under simulated time.

mod deploys;
mod properties;
mod scenarios;
mod traffic;
mod world;
