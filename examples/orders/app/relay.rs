//! The task that moves messages from the outbox to the queue.
//!
//! No transaction spans PostgreSQL and Redis. A handler that wrote to both would lose the message
//! if it crashed after its commit.

use std::time::Duration;

use tine::StopToken;

use crate::Shop;
use crate::errors::persevere;

const POLL_INTERVAL: Duration = Duration::from_millis(100);

pub fn run(shop: &Shop, stop: StopToken) -> tine::Result<()> {
    persevere("relay orders", stop, || {
        if shop.database.take_from_outbox(|messages| shop.queue.send(messages))? == 0 {
            stop.wait(POLL_INTERVAL);
        }
        Ok(())
    });
    Ok(())
}
