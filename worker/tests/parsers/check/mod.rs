//! What must hold for any bytes, parser by parser. The fuzzer in `fuzz/` runs these checks too.

pub mod frames;
pub mod records;
pub mod requests;
mod rig;
