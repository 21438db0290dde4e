//! A cart on tine's own API, tested with the kit through a change of its type.

const SHOP: &str = env!("CARGO_BIN_EXE_tutorial-1");

#[test]
fn the_real_server_keeps_a_cart() {
    let server = tine::test::Process::start(SHOP);
    let mut cart = server.websocket("/cart");
    assert_eq!(cart.send("tea").text(), "tea");
    server.reload().unwrap();
    assert_eq!(cart.send("milk").text(), "tea, milk");
    drop(cart);
    assert!(server.stop().success());
}

#[test]
fn a_cart_outlives_a_change_of_its_type_and_the_rollback() {
    let server = tine::test::Process::start(SHOP);
    let mut cart = server.websocket("/cart");
    cart.send("tea").text();
    server.deploy(env!("CARGO_BIN_EXE_tutorial-2")).unwrap();
    assert_eq!(cart.send("coupon TEN").text(), "tea (with TEN)");
    server.roll_back().unwrap();
    assert_eq!(cart.send("milk").text(), "tea, milk");
    assert!(server.deploy("/bin/false").unwrap_err().to_string().contains("rolled back"));
}
