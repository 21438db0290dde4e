//! An instance whose connection has moved on. It finishes its streams behind a socket pair.
//!
//! To the engine that is a connection like any other, so the worker waits for it, and cuts it at
//! its deadline. The front closes its own end once the last of those streams is done.

use tine_http::{Http, Stream};
use tine_worker::Link;

use super::instance::Instance;

pub(super) struct LeftBehind(pub Instance);

impl LeftBehind {
    fn advance(&mut self, input: &[u8], link: &mut Link<'_, Http>) {
        self.0.run(&mut input.to_vec());
        self.0.take_output(|output| link.send(output));
        if self.0.has_ended() {
            link.close_without_linger();
        }
    }
}

impl Stream for LeftBehind {
    fn begin(&mut self, link: &mut Link<'_, Http>) {
        self.0.set_owner(link.waker());
        self.advance(&[], link);
    }

    fn receive(&mut self, input: &[u8], link: &mut Link<'_, Http>) -> usize {
        self.advance(input, link);
        input.len()
    }

    fn end_of_input(&mut self, link: &mut Link<'_, Http>) {
        link.close_without_linger();
    }

    fn woken(&mut self, link: &mut Link<'_, Http>) {
        self.advance(&[], link);
    }

    fn flushed(&mut self, _: &mut Link<'_, Http>) {}
}
