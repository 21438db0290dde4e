//! The private formats: the messages and the memory between a master and its children.
//!
//! They change freely, along with [`PROTOCOL`]. So nothing here has an optional part, or a default.

pub mod broadcast;
pub mod evictions;
pub mod in_flight;
pub mod lines;
mod master_metrics;
pub mod message;
pub mod numbering;
mod plan;
pub mod scoreboard;
pub mod series;
pub mod singletons;

/// Builds with the same number reload and upgrade into each other. Any other needs a restart.
pub const PROTOCOL: u32 = 3;

/// All the memory that a master and its workers share. What is never written takes none.
#[derive(Debug)]
#[repr(C)]
#[allow(missing_docs)]
pub struct Region {
    pub scoreboard: scoreboard::Scoreboard,
    pub series: series::SeriesTable,
    pub in_flight: in_flight::InFlight,
    pub master_metrics: master_metrics::MasterMetrics,
    pub singletons: singletons::Singletons,
    pub log: broadcast::Log,
    pub evictions: evictions::Evictions,
    pub numbering: numbering::Numbering,
}
