//! The deploys of docs/tutorial.md, and that the page shows the code that is tested here.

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

#[test]
fn each_block_of_the_page_is_tested() {
    let code =
        [include_str!("first.rs"), include_str!("second.rs"), include_str!("deploy.rs")].concat();
    let blocks: Vec<_> =
        include_str!("../../docs/tutorial.md").split("```rust\n").skip(1).collect();
    assert!(blocks.len() > 4);
    for block in blocks {
        let block = block.split("```").next().unwrap();
        assert!(
            code.contains(&block.replace("CARGO_BIN_EXE_shop", "CARGO_BIN_EXE_tutorial-1")),
            "{block}"
        );
    }
}
