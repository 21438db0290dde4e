//! `Worker`, with its hooks, tasks and serial state.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use tine::{Error, PublishError, Result, Serial, SerialError, Settings, StopToken, Worker};

pub type Count = Rc<Cell<u64>>;
const HOUR: Duration = Duration::from_secs(3600);

pub fn set_up(worker: Worker) -> Result<Serial<Count>> {
    let _: (u64, usize) = (worker.generation(), worker.index());
    let _: &'static Settings = worker.settings();
    let _: (String, bool) = (worker.metrics(), worker.is_server_stopping());
    let token: StopToken = worker.stop_token();
    let _: bool = token.is_set();

    let until_stopped = |stop: StopToken| -> Result<()> {
        let _: bool = stop.wait(HOUR);
        Ok(())
    };
    worker.on_stop("hook", || -> Result<()> { Ok(()) });
    worker.ready_when("check", || -> Result<()> { Ok(()) });
    worker.task("task", until_stopped);
    worker.singleton("singleton", until_stopped);
    worker.every(HOUR, || ());
    worker.singleton_every(String::from("schedule"), HOUR, || ());

    let serial: Serial<Count> = worker.serial(HOUR, || -> Result<Count> { Ok(Rc::default()) })?;
    serial.call(
        |count: &mut Count| count.get(),
        |outcome: Result<u64, SerialError>| match outcome {
            Err(SerialError::Full | SerialError::Overdue) => {}
            Err(SerialError::Failed(error)) => drop::<Error>(error),
            _ => {}
        },
    );
    Ok(serial)
}

pub fn publish(worker: Worker, text: &str) -> Result<()> {
    match worker.publish("news", text) {
        Err(PublishError::TooLarge(size)) => Err(usize::to_string(&size).into()),
        Err(PublishError::Unreachable(error)) => Err(std::io::Error::to_string(&error).into()),
        other => Ok(other?),
    }
}
