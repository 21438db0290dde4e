//! What a connection can become once it has left HTTP/1.1: a session, a tunnel, or HTTP/2.

use std::any::Any;
use std::os::fd::{BorrowedFd, OwnedFd};

use tine_shared::scoreboard::{Cargo, ConnectionKind};
use tine_worker::{Link, Save};

use crate::Http;

/// The methods are those of [`Protocol`](tine_worker::Protocol).
#[allow(unused_variables, missing_docs)]
pub trait Stream: Any {
    /// What it counts as in the metrics.
    fn kind(&self) -> Option<ConnectionKind> {
        None
    }
    /// The connection is this stream's from now on.
    fn begin(&mut self, link: &mut Link<'_, Http>);
    fn receive(&mut self, input: &[u8], link: &mut Link<'_, Http>) -> usize;
    fn end_of_input(&mut self, link: &mut Link<'_, Http>);
    fn input_cut_short(&mut self, link: &mut Link<'_, Http>) {
        self.end_of_input(link);
    }
    fn hung_up(&mut self, link: &mut Link<'_, Http>) {}
    fn woken(&mut self, link: &mut Link<'_, Http>) {}
    fn flushed(&mut self, link: &mut Link<'_, Http>);
    fn timer(&mut self, link: &mut Link<'_, Http>) {}
    fn published(&mut self, topic: &str, payload: &[u8], link: &mut Link<'_, Http>) {}
    fn missed(&mut self, count: u64, link: &mut Link<'_, Http>) {}
    fn drain(&mut self, link: &mut Link<'_, Http>) {}
    fn closed(&mut self, link: &mut Link<'_, Http>) {}
    fn is_idle(&self) -> bool {
        false
    }
    fn save(&self) -> Save {
        Save::never()
    }
    fn cargo(&self) -> Option<Cargo> {
        None
    }
    fn prepare_to_move(&mut self, link: &mut Link<'_, Http>) {}
    fn attachments(&self) -> Vec<BorrowedFd<'_>> {
        Vec::new()
    }
    fn attach(&mut self, attachments: Vec<OwnedFd>) {}
    fn resumed(&mut self, link: &mut Link<'_, Http>) {}
}
