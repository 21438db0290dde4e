//! HTTP/2: an instance of hyper behind a pipe, on a connection of the engine.

mod overtaking;
mod relay;
mod requests;
mod timeouts;

use std::pin::Pin;
use std::rc::Rc;
use std::task::Context;

use bytes::{Buf, Bytes};
use hyper::server::conn::http2;
use hyper_util::rt::TokioIo;
use overtaking::Overtaking;
use requests::{Load, Requests};
use timeouts::{Activity, Step, Timeouts};
use tine_http::{Http, Stream};
use tine_worker::{Link, report_stall};
use tokio::io::DuplexStream;

use crate::pipe::Pipe;
use crate::service::{Application, Gateway};

type Instance<A> = http2::Connection<TokioIo<DuplexStream>, Requests<A>, LocalExecutor>;

#[derive(Clone, Copy)]
struct LocalExecutor;

impl<F: Future<Output = ()> + 'static> hyper::rt::Executor<F> for LocalExecutor {
    fn execute(&self, future: F) {
        tokio::task::spawn_local(future);
    }
}

pub(crate) struct Http2<A: Application> {
    /// `None` once it has ended. The pipe may still hold its last words.
    instance: Option<Pin<Box<Instance<A>>>>,
    pipe: Pipe,
    /// Input for which the pipe has had no room yet.
    unread: Bytes,
    overtaking: Overtaking,
    load: Rc<Load>,
    timeouts: Timeouts,
}

impl<A: Application> Http2<A> {
    pub fn new(gateway: &'static Gateway<A>, link: &Link<'_, Http>) -> Self {
        let (pipe, far_end) = Pipe::new(link);
        let load = Rc::new(Load::new(pipe.waker.clone()));
        let instance = http2::Builder::new(LocalExecutor)
            .max_header_list_size(link.settings().max_head.try_into().unwrap_or(u32::MAX))
            .serve_connection(
                TokioIo::new(far_end),
                Requests::new(gateway, Rc::clone(&load), link),
            );
        Self {
            instance: Some(Box::pin(instance)),
            pipe,
            unread: Bytes::new(),
            overtaking: Overtaking::new(),
            load,
            timeouts: Timeouts::new(link.settings(), link.now()),
        }
    }

    /// Lets hyper do what it can, and then does what is due.
    fn advance(&mut self, link: &mut Link<'_, Http>) {
        while !self.unread.is_empty()
            && let given @ 1.. = self.pipe.give(&self.unread)
        {
            self.unread.advance(given);
        }
        if self.unread.is_empty() {
            self.unread = Bytes::new();
            link.resume();
        } else {
            link.pause();
        }
        // An error is the client's, and hyper has told it.
        let context = &mut Context::from_waker(&self.pipe.waker);
        self.instance.take_if(|instance| instance.as_mut().poll(context).is_ready());
        self.pipe.take(link);
        let (activity, has_unsent) = (self.load.activity(), link.unsent() > 0);
        match self.timeouts.next_step(activity, has_unsent, link.phase(), link.now()) {
            Step::Wait(until) => link.set_timer(until),
            Step::SendGoaway => {
                // hyper sends it in two stages, with a ping between, so no call is refused.
                if let Some(instance) = &mut self.instance {
                    instance.as_mut().graceful_shutdown();
                }
                self.advance(link);
            }
            Step::Close => link.close_without_linger(),
            Step::Reset => {
                report_stall();
                link.reset();
            }
        }
    }
}

impl<A: Application> Stream for Http2<A> {
    fn begin(&mut self, _: &mut Link<'_, Http>) {}

    fn receive(&mut self, input: &[u8], link: &mut Link<'_, Http>) -> usize {
        let mut fresh = input.to_vec();
        self.overtaking.apply(&mut fresh);
        // Input is paused while any is unread.
        self.unread = fresh.into();
        self.timeouts.on_input();
        self.advance(link);
        input.len()
    }

    fn end_of_input(&mut self, link: &mut Link<'_, Http>) {
        self.pipe.end_input();
        self.advance(link);
    }

    fn woken(&mut self, link: &mut Link<'_, Http>) {
        self.advance(link);
    }

    fn flushed(&mut self, link: &mut Link<'_, Http>) {
        self.timeouts.on_flush(link.now());
        self.advance(link);
    }

    fn timer(&mut self, link: &mut Link<'_, Http>) {
        self.advance(link);
    }

    fn drain(&mut self, link: &mut Link<'_, Http>) {
        self.advance(link);
    }

    fn is_idle(&self) -> bool {
        matches!(self.load.activity(), Activity::Unused | Activity::Idle)
    }
}
