//! An instance whose connection has moved on. It finishes its streams behind a socket pair.
//!
//! To the engine that is a connection like any other, so the worker waits for it, and cuts it at its deadline.

use super::instance::Instance;
use super::outlet::Outlet;
use crate::Link;
use crate::http::Http;
use crate::http::stream::Stream;

pub(super) struct LeftBehind(pub Box<Instance>);

impl Stream for LeftBehind {
    fn begin(&mut self, link: &mut Link<'_, Http>) {
        self.0.set_owner(link.waker());
        self.woken(link);
    }

    fn receive(&mut self, input: &[u8], link: &mut Link<'_, Http>) -> usize {
        let due = self.0.run(input, &mut Outlet::Socket, link);
        link.set_timer(due);
        if self.0.is_empty() {
            link.close_without_linger();
        }
        input.len()
    }

    fn end_of_input(&mut self, link: &mut Link<'_, Http>) {
        link.close_without_linger();
    }

    fn woken(&mut self, link: &mut Link<'_, Http>) {
        self.receive(&[], link);
    }

    fn closed(&mut self, link: &mut Link<'_, Http>) {
        self.0.abandon(link);
    }
}
