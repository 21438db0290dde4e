//! `POST /orders`: taking an order.

use opentelemetry::trace::SpanKind;
use serde::Deserialize;
use serde_json::json;
use tine::{IntoResponse, Json, Refusal, Request, Response, StatusCode};

use crate::{Shop, telemetry};

#[derive(Deserialize)]
struct Order {
    item: String,
    quantity: i32,
}

impl Order {
    /// An order that could not be shipped must not be taken: its message would come back for ever.
    fn check(&self) -> Result<(), Refusal> {
        let refuse = |why| Err(Refusal::new(StatusCode::UNPROCESSABLE_ENTITY, why));
        if !(1..=200).contains(&self.item.len()) || self.item.contains(char::is_control) {
            return refuse("the item must be 1 to 200 bytes of printable text");
        }
        if self.quantity < 1 {
            return refuse("the quantity must be at least 1");
        }
        Ok(())
    }
}

/// Needs only PostgreSQL, so the shop takes orders while Redis is away.
pub fn handle(shop: &Shop, request: &Request) -> tine::Result<Response> {
    let order: Order = request.json()?;
    order.check()?;
    let parent = request.header("traceparent").unwrap_or_default();
    telemetry::in_span("POST /orders", SpanKind::Server, parent, |span| {
        let id = shop.database.place(&order.item, order.quantity, &span.traceparent())?;
        span.set_order(id);
        shop.activity.count_placed();
        Ok((StatusCode::CREATED, Json(json!({ "id": id }))).into_response())
    })
}
