//! The cart's second release, which has coupons.

use serde::{Deserialize, Serialize};
use tine::{Client, Message, Router, Session};

#[derive(Default, Serialize, Deserialize)]
struct Cart {
    items: Vec<String>,
    #[serde(default)]
    coupon: Option<String>,
}

impl Session for Cart {
    type Context = ();

    fn message(&mut self, message: Message, client: &mut Client<'_, Self>) {
        let Message::Text(text) = message else { return };
        match text.strip_prefix("coupon ") {
            Some(code) => self.coupon = Some(code.to_owned()),
            None => self.items.push(text),
        }
        let coupon = self.coupon.as_ref().map(|code| format!(" (with {code})"));
        client.send(self.items.join(", ") + &coupon.unwrap_or_default());
    }
}

fn routes() -> Router {
    Router::new().get("/", |_request| "the shop").websocket("/cart", |_request| Cart::default())
}

fn main() -> tine::Exit {
    tine::Server::http_with(|_worker| Ok(routes())).version("2").run()
}

#[test]
fn a_cart_outlives_a_reload() {
    let app = tine::test::App::new(routes());
    let mut cart = app.websocket("/cart");
    assert_eq!(cart.send("tea").text(), "tea");
    app.reload();
    assert_eq!(cart.send("milk").text(), "tea, milk");
}

#[test]
fn a_cart_of_release_1_restores() {
    let app = tine::test::App::new(routes());
    let mut cart = app.restore(include_bytes!("../cart-1.cbor")).unwrap();
    assert_eq!(cart.send("coupon TEN").text(), "tea (with TEN)");
}
