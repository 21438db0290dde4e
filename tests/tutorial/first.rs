//! The cart's first release.

use serde::{Deserialize, Serialize};
use tine::{Client, Message, Router, Session};

#[derive(Default, Serialize, Deserialize)]
struct Cart {
    items: Vec<String>,
}

impl Session for Cart {
    type Context = ();

    fn message(&mut self, message: Message, client: &mut Client<'_, Self>) {
        let Message::Text(item) = message else { return };
        self.items.push(item);
        client.send(self.items.join(", "));
    }
}

fn routes() -> Router {
    Router::new().get("/", |_request| "the shop").websocket("/cart", |_request| Cart::default())
}

fn main() -> tine::Exit {
    tine::Server::http_with(|_worker| Ok(routes())).version("1").run()
}

#[test]
#[ignore = "run it once for each release"]
fn save_a_cart() {
    let app = tine::test::App::new(routes());
    let mut cart = app.websocket("/cart");
    cart.send("tea").text();
    std::fs::write("cart-1.cbor", app.save(&cart)).unwrap();
}
