//! The supervisor under simulated time.

mod deploys;
mod properties;
mod scenarios;
mod spreading;
mod traffic;
mod verdicts;
mod world;
