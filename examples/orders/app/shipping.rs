//! The task that consumes the queue, and ships each order once.

use opentelemetry::trace::SpanKind;
use tine::StopToken;

use crate::errors::persevere;
use crate::queue::Message;
use crate::{Shop, telemetry};

pub fn run(shop: &Shop, stop: StopToken) -> tine::Result<()> {
    persevere("ship orders", stop, || {
        // A batch is finished even in a drain: the rest would have to wait to be reclaimed.
        for delivery in shop.queue.receive()? {
            match delivery.message() {
                Some(message) => ship(shop, &message)?,
                None => log::error!("dropping the entry {}: it is not an order", delivery.id()),
            }
            shop.queue.acknowledge(&delivery)?;
        }
        Ok(())
    });
    Ok(())
}

fn ship(shop: &Shop, message: &Message) -> tine::Result<()> {
    telemetry::in_span("process orders", SpanKind::Consumer, &message.traceparent, |span| {
        span.set_order(message.order);
        if shop.database.ship(message.order)? {
            shop.activity.count_shipped();
        } else {
            log::info!("skipping order {}: it is not waiting to be shipped", message.order);
        }
        Ok(())
    })
}
