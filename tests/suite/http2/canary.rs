//! A canary among clients that never open another connection, as gRPC's channels do not.

use tine_tests::wait_until;

use super::peer::*;
use crate::fixture;

#[test]
fn it_gets_its_share_of_thirty_channels_and_a_bad_one_is_rolled_back() {
    let server = fixture("build=old").start("");
    let mut channels: Vec<_> = (0..30).map(|_| Peer::open(&server)).collect();
    // Firefox and OkHttp begin with stream 3.
    let mut streams = (3..).step_by(2);
    let mut ask_all = |is_call| {
        let stream = streams.next().unwrap();
        let ask = |channel: &mut Peer| {
            match is_call {
                true => channel.call(stream, "/status"),
                false => channel.ask(stream, "/build"),
            }
            channel.body(stream).unwrap()
        };
        channels.iter_mut().map(ask).filter(|build| build == "new").count()
    };
    ask_all(false);
    server.site.deploy("build=new");
    assert_eq!(server.ctl("reload --canary").code, 0);
    wait_until("a third", || (8..=12).contains(&ask_all(false)));
    assert_eq!(server.ctl("rollback").code, 0);

    server.site.deploy("grpc-status=13");
    assert_eq!(server.ctl("reload --canary").code, 0);
    wait_until("the rollback", || {
        ask_all(true);
        server.log().contains("rolled back from gen 3 to gen 1: gen 3 has errors")
    });
}
