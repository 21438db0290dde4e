//! The traits that tine's types implement, the automatic ones included.

use std::error::Error;
use std::fmt::{Debug, Display};
use std::hash::Hash;
use std::os::fd::{AsFd, AsRawFd};
use std::process::Termination;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tine::engine::{self, *};
use tine::tower::AsyncWorker;
use tine::{Event, *};

use crate::protocol::Lines;
use crate::session::Counter;

macro_rules! assert_implement {
    ($($($type:ty),+ => [$($bounds:tt)+])+) => {$(
        const _: fn() = || {
            fn check<T: $($bounds)+>() {}
            $(check::<$type>();)+
        };
    )+};
}

assert_implement! {
    Server, Preload<()>, Router, Endpoint<Counter>, Client<'static, Counter>,
        Link<'static, Lines>, Reactor<Lines>, engine::Event, Incoming, Adoptee, Seat,
        ActiveRequest, Intake => [Debug + Unpin]
    Body, Response, Completion<()> => [Debug + Send + Unpin]
    Request, Save, PublishError, SerialError => [Debug + Send + Sync + Unpin]
    Flags, Settings, Address, Handle, Remote<Lines>, Serial<std::rc::Rc<()>>, State, Record,
        Closed, Event, Message, Refusal => [Clone + Debug + Send + Sync + Unpin]
    Exit, Moment, Phase, Worker, AsyncWorker, StopToken, Json<u8>, SendError, HandOff,
        HandOffError, Cut => [Copy + Debug + Send + Sync + Unpin]
    Meter => [Copy + Debug]
    Flags, Settings, Body, Router, Event, Moment, Record, Cut => [Default]
    Settings, Record => [PartialEq]
    Exit, Address, Closed, Event, Message, Refusal, SendError, HandOff, HandOffError, Cut => [Eq]
    Moment, Phase => [Ord]
    Moment => [Hash]
    Settings, Address, Event => [Display]
    Address, Moment, State, Record => [Serialize + DeserializeOwned]
    Refusal, PublishError, SendError, SerialError, HandOffError => [Error + 'static]
    Exit => [Termination]
    Flags => [clap::Args + clap::FromArgMatches]
    Intake => [AsFd + AsRawFd]
    Reactor<Lines> => [AsFd]
    AsyncWorker => [std::ops::Deref<Target = Worker>]
    Response, &'static str, String, Vec<u8>, axum::body::Bytes, Body, StatusCode, Json<u8>, Refusal,
        (StatusCode, String), Result<String>, std::io::Result<String> => [IntoResponse]
    Counter, Result<Counter>, Result<Counter, Refusal> => [IntoSession<Session = Counter>]
    Endpoint<Counter>, fn(Request) -> String => [Handler]
    Message => [From<String> + From<&'static str> + From<Vec<u8>>]
    Body => [From<String> + From<&'static str> + From<Vec<u8>> + From<axum::body::Bytes>]
    axum::Router => [tine::tower::Application<Body = axum::body::Body>]
}

// These are other crates' types, and must stay the same ones.
const _: fn(Method, StatusCode) -> (axum::http::Method, axum::http::StatusCode) = |a, b| (a, b);
const _: fn(tine::Error) -> Box<dyn Error + Send + Sync> = |error| error;
const _: fn(Result<u8>) -> std::result::Result<u8, tine::Error> = |result| result;
