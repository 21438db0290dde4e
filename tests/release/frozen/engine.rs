//! `tine::engine`: an event loop of its own, with an embedded reactor.

use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use socket2::Socket;
use tine::engine::{
    ActiveRequest, Adoptee, Cut, Event, HandOff, HandOffError, Incoming, Intake, Meter, Reactor,
    Record, Seat, catch_handler,
};
use tine::{Link, Moment, Phase, Protocol, Result, Worker};

use crate::protocol::{Lines, Mute};

pub fn serve(worker: Worker) -> Result<()> {
    let mut intake: Intake = worker.open_intake()?;
    let mut reactor: Reactor<Lines> = Reactor::new(&intake, &1)?;
    name_the_rest(&intake);
    loop {
        while let Some(event) = intake.next_event() {
            match event {
                Event::Connection(incoming) if incoming.record.is_none() => {
                    adopt(incoming, &mut reactor, &intake);
                }
                Event::Phase(Phase::Cleanup) => {
                    let cut: Cut = reactor.cut();
                    let _: [u64; 2] = [cut.requests, cut.connections];
                    intake.report_cut(cut);
                    return Ok(());
                }
                Event::Sample => intake.submit_samples(&Vec::<Record>::new()),
                Event::Trial(records) => {
                    drop::<Vec<Record>>(records);
                    intake.submit_trial(Result::<(), String>::Ok(()));
                }
                Event::Broadcast | Event::Phase(Phase::Retire | Phase::Drain) => {
                    reactor.handle(event, &intake);
                }
                other => reactor.handle(other, &intake),
            }
        }
        let turned: io::Result<()> = reactor.turn(&intake);
        turned?;
        if intake.is_exhausted() && reactor.is_empty() {
            return Ok(());
        }
        let deadline: Option<Moment> = reactor.deadline();
        let timeout = deadline.map(|due| PollTimeout::try_from(due - Moment::now())).transpose()?;
        let mut watched =
            [intake.as_fd(), reactor.as_fd()].map(|fd| PollFd::new(fd, PollFlags::POLLIN));
        let _ = poll(&mut watched, timeout.unwrap_or(PollTimeout::NONE));
    }
}

fn adopt(incoming: Incoming, reactor: &mut Reactor<Lines>, intake: &Intake) {
    let Incoming { socket, peer, is_tls, record, seat, .. } = incoming;
    let _: (bool, Option<Box<Record>>) = (is_tls, record);
    let adoptee: Adoptee = Adoptee::new(socket, peer, Vec::<u8>::new(), Some(seat));
    reactor.adopt(adoptee, |link: &mut Link<'_, Lines>| Lines::open(link), intake);
}

fn name_the_rest(intake: &Intake) {
    type HandingOff = fn(&Intake, &[Record], &[BorrowedFd<'_>]) -> Result<(), HandOffError>;
    let _: HandingOff = Intake::hand_off;
    let _: (usize, Duration, Worker) = (Intake::BATCH, Intake::RETRY, intake.worker());
    let _: [HandOffError; 2] = [HandOffError::Full, HandOffError::Closed];
    let _: fn(Socket, Record, Seat) -> Incoming = Incoming::from_record;
    let _: fn(Socket, Option<SocketAddr>, Vec<u8>, Option<Seat>) -> Adoptee = Adoptee::new;
    let _: fn(&Intake, &'static ()) -> io::Result<Reactor<Mute>> = Reactor::new;

    let meter: Meter = intake.meter();
    drop::<ActiveRequest>(meter.begin_request());
    let _: fn(Meter, u16, Duration) = Meter::count_response;
    let _: fn(Meter, HandOff) = Meter::count_hand_off;
    use HandOff::{Delayed, Lost, Moved, Stayed, Unmovable, Unrestorable};
    let _: [HandOff; 6] = [Moved, Delayed, Stayed, Unmovable, Unrestorable, Lost];
    let caught: Result<u8> = catch_handler(|| 1);
    assert!(caught.is_ok());

    let record = Record::default();
    let _: (bool, Option<SocketAddr>) = (record.is_plain, record.peer);
    let _: [String; 2] = [record.protocol, record.route];
    let _: [Vec<u8>; 4] = [record.state, record.input, record.output, record.farewell];
    let _: [Option<Moment>; 2] = [record.timer, record.stall];
}
