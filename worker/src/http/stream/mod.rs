//! What a connection can become once it has left HTTP/1.1: a session, a tunnel, or HTTP/2.

pub mod ending;
pub mod session;
#[cfg(feature = "tower")]
pub mod tunnel;

use std::any::Any;
use std::os::fd::BorrowedFd;

use tine_shared::scoreboard::ConnectionKind;

use crate::http::Http;
use crate::{Link, Save};

/// The methods are those of [`Protocol`](crate::Protocol), and of the engine's hooks.
#[allow(unused_variables)]
pub(crate) trait Stream: Any {
    /// What it counts as in the metrics, and what a worker that takes it over has to speak.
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
    fn woken(&mut self, link: &mut Link<'_, Http>);
    fn flushed(&mut self, link: &mut Link<'_, Http>) {
        self.woken(link);
    }
    fn timer(&mut self, link: &mut Link<'_, Http>) {
        self.woken(link);
    }
    fn published(&mut self, topic: &str, payload: &[u8], link: &mut Link<'_, Http>) {}
    fn missed(&mut self, count: u64, link: &mut Link<'_, Http>) {}
    fn drain(&mut self, link: &mut Link<'_, Http>) {}
    fn closed(&mut self, link: &mut Link<'_, Http>) {}
    fn is_idle(&self) -> bool {
        false
    }
    fn prepare_to_move(&mut self, link: &mut Link<'_, Http>) {}

    fn save(&self) -> Save {
        Save::never()
    }

    fn attachments(&self) -> Vec<BorrowedFd<'_>> {
        Vec::new()
    }
    /// Before [`resumed`](Self::resumed): it has been parked for this long.
    fn excuse_pause(&mut self, pause: std::time::Duration) {}
    fn resumed(&mut self, link: &mut Link<'_, Http>) {}
}
