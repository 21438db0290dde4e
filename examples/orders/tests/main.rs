//! The example `orders`, on a real PostgreSQL, a real Redis and an OTLP receiver.

mod collector;
mod customers;
mod services;

use std::process::Command;

use collector::Collector;
use customers::Customers;
use redis::TypedCommands;
use redis::streams::StreamClaimOptions;
use services::Services;
use tine_tests::Signal::{SIGKILL, SIGTERM};
use tine_tests::{Server, Site, assert_contains, wait_until};

const ORDERS: &str = env!("CARGO_BIN_EXE_test-orders");
const TEA: &[u8] = br#"{"item": "tea", "quantity": 2}"#;

fn shop(site: &Site, services: &Services, flags: &str) -> Command {
    let mut command = site.app(flags);
    command.env("DATABASE_URL", services.database_url()).env("REDIS_URL", services.redis_url());
    command
}

fn start(services: &Services, flags: &str) -> Server {
    let site = Site::new(ORDERS);
    site.spawn(&mut shop(&site, services, flags)).ready()
}

fn order_tea(server: &Server) {
    let reply = server.connect().post("/orders", TEA).unwrap();
    assert_eq!(reply.status, 201, "{reply:?}");
}

fn await_empty_queue(services: &Services) {
    wait_until("every message to be acknowledged", || {
        services.number("SELECT count(*) FROM outbox") == 0
            && services.redis().xlen("orders").unwrap() == 0
    });
    assert_eq!(services.redis().xpending("orders", "shipping").unwrap().count(), 0);
}

fn sold(services: &Services) -> i64 {
    services.number("SELECT coalesce(sum(quantity), 0)::bigint FROM sales")
}

fn crash_worker(server: &Server) {
    let old = server.workers();
    old[0].signal(SIGKILL);
    server.await_workers(1, &old);
}

#[test]
#[ignore = "needs PostgreSQL and Redis"]
fn twenty_reloads_and_a_stop_under_load_lose_and_repeat_nothing() {
    let (services, collector, site) = (Services::start(), Collector::start(), Site::new(ORDERS));
    let mut command = shop(&site, &services, "--idle-grace 20s");
    command.env("OTEL_EXPORTER_OTLP_ENDPOINT", collector.url());
    // No timer exports what the hook would miss.
    command.env("OTEL_BSP_SCHEDULE_DELAY", "600000");

    let mut server = site.spawn(&mut command).ready();
    let customers = Customers::start(server.address, 4);
    for _ in 0..20 {
        customers.await_progress();
        server.reload();
    }
    customers.await_progress();
    server.master.signal(SIGTERM);
    let accepted = customers.await_dismissal();
    assert_eq!(server.exit_code(), 0);
    services.assert_all_closed_properly();
    assert_eq!(services.redis().xpending("orders", "shipping").unwrap().count(), 0);

    // The orders of the last moment are waiting for the next start.
    let shipped_before = services.number("SELECT count(shipped_at) FROM orders");
    assert!(shipped_before > 0, "nothing was shipped during the reloads");
    let mut server = site.spawn(&mut command).ready();
    await_empty_queue(&services);
    assert_eq!(server.stop(), 0);
    services.assert_all_closed_properly();

    let rows = services.postgres().query("SELECT id, item FROM orders ORDER BY id", &[]).unwrap();
    let stored: Vec<(i64, String)> = rows.iter().map(|row| (row.get(0), row.get(1))).collect();
    assert!(stored == accepted, "{} rows for {} orders", stored.len(), accepted.len());

    // Each order has an item of its own, so a sale that was added twice would show.
    let count = accepted.len() as i64;
    assert_eq!(services.number("SELECT count(*) FROM sales WHERE quantity = 2"), count);
    assert_eq!(sold(&services), 2 * count);
    assert_eq!(services.messages_sent(), count);

    let (placed, shipped) = (collector.spans("POST /orders"), collector.spans("process orders"));
    let ids: Vec<_> = accepted.iter().map(|(id, _)| *id).collect();
    for spans in [&placed, &shipped] {
        let orders: Vec<_> = spans.iter().map(|span| span.order).collect();
        assert!(orders == ids, "{} spans for {count} orders", spans.len());
    }
    assert!(placed.iter().zip(&shipped).all(|(parent, child)| child.parent == parent.id));
    println!(
        "{count} orders and messages ({shipped_before} shipped before the stop), {} spans",
        placed.len() + shipped.len()
    );
}

#[test]
#[ignore = "needs PostgreSQL and Redis"]
fn an_order_outlives_a_crash_between_its_commit_and_its_message() {
    let services = Services::start();
    let mut server = start(&services, "--workers 1");
    // Redis refuses every XADD while it is over its limit.
    let limit_memory = |bytes: u8| {
        let words = ("SET", "maxmemory", bytes);
        redis::cmd("CONFIG").arg(words).exec(&mut services.redis()).unwrap();
    };
    limit_memory(1);
    order_tea(&server);
    server.await_log("cannot relay orders");
    let old = server.workers();
    old[0].freeze();
    limit_memory(0);
    assert_eq!(services.messages_sent(), 0);

    old[0].signal(SIGKILL);
    await_empty_queue(&services);
    assert_eq!(sold(&services), 2);
    assert_eq!(server.stop(), 0);
}

#[test]
#[ignore = "needs PostgreSQL and Redis"]
fn a_message_that_a_crashed_relay_had_sent_is_sent_again_and_takes_effect_once() {
    const HOLD_THE_RELAYS_COMMIT: &str = "
        CREATE FUNCTION hold() RETURNS trigger LANGUAGE plpgsql
            AS 'BEGIN PERFORM pg_advisory_xact_lock(1); RETURN NULL; END';
        CREATE CONSTRAINT TRIGGER hold AFTER DELETE ON outbox INITIALLY DEFERRED
            FOR EACH ROW EXECUTE FUNCTION hold();
        SELECT pg_advisory_lock(1)";
    let services = Services::start();
    let mut server = start(&services, "--workers 1");
    let mut blocker = services.postgres();
    blocker.batch_execute(HOLD_THE_RELAYS_COMMIT).unwrap();
    order_tea(&server);
    wait_until("the relay to block", || services.blocked_statements() == 1);
    wait_until("the first message to be acknowledged", || {
        services.redis().xlen("orders").unwrap() == 0
    });
    assert_eq!((services.messages_sent(), sold(&services)), (1, 2));

    crash_worker(&server);
    services.abort_blocked_statements();
    drop(blocker);
    await_empty_queue(&services);
    assert_eq!((services.messages_sent(), sold(&services)), (2, 2));
    assert_eq!(server.stop(), 0);
}

#[test]
#[ignore = "needs PostgreSQL and Redis"]
fn the_message_of_a_crashed_consumer_is_reclaimed_and_takes_effect_once() {
    for was_committed in [false, true] {
        let services = Services::start();
        let mut server = start(&services, "--workers 1");
        // The consumer has prepared its statement by the time that it waits for this row.
        let mut blocker = services.postgres();
        blocker.batch_execute("BEGIN; INSERT INTO sales VALUES ('tea', 0)").unwrap();
        order_tea(&server);
        wait_until("the consumer to block", || services.blocked_statements() == 1);
        // A crash before that would have the next relay send a second message.
        wait_until("the relay to commit", || services.number("SELECT count(*) FROM outbox") == 0);
        crash_worker(&server);
        if !was_committed {
            services.abort_blocked_statements();
        }
        blocker.batch_execute("ROLLBACK").unwrap();
        wait_until("the dead worker's statement to end", || {
            sold(&services) == if was_committed { 2 } else { 0 }
        });

        // In place of a wait, make the entry look an hour old.
        let mut redis = services.redis();
        let entry = redis.xrange_all("orders").unwrap().ids.remove(0).id;
        let aged = StreamClaimOptions::default().idle(3_600_000);
        let _: redis::Value =
            redis.xclaim_options("orders", "shipping", "crashed", 0, &[entry], aged).unwrap();
        await_empty_queue(&services);
        assert_eq!(sold(&services), 2);
        assert_eq!(server.stop(), 0);
    }
}

#[test]
#[ignore = "needs PostgreSQL and Redis"]
fn the_same_workers_carry_on_after_losing_their_connections_and_the_stream() {
    let services = Services::start();
    let mut server = start(&services, "");
    let workers = server.workers();
    services.cut_connections();
    services.redis().del("orders").unwrap();
    services.redis().xadd("orders", "*", &[("not", "an order")]).unwrap();
    order_tea(&server);
    await_empty_queue(&services);
    assert_eq!(sold(&services), 2);
    assert_eq!(server.workers(), workers);
    assert_eq!(server.stop(), 0);
}

#[test]
#[ignore = "needs PostgreSQL and Redis"]
fn many_workers_start_at_once_on_an_empty_database_without_a_collector() {
    let services = Services::start();
    let mut server = start(&services, "--workers 8");
    assert_eq!(server.connect().post("/orders", TEA).unwrap().json()["id"], 1);
    server.await_log("orders since the last report: 1 placed");
    assert_eq!(server.stop(), 0);
    services.assert_all_closed_properly();
}

#[test]
#[ignore = "needs PostgreSQL and Redis"]
fn a_bad_order_is_refused() {
    let services = Services::start();
    let server = start(&services, "");
    for (body, status) in [
        (r#"{"item": "tea"}"#, 400),
        (r#"{"item": "tea", "quantity": 0}"#, 422),
        (r#"{"item": "", "quantity": 1}"#, 422),
        (r#"{"item": "t\u0000a", "quantity": 1}"#, 422),
    ] {
        let reply = server.connect().post("/orders", body.as_bytes()).unwrap();
        assert_eq!(reply.status, status, "{body}");
    }
    assert_eq!(services.number("SELECT count(*) FROM orders"), 0);
}

#[test]
#[ignore = "needs PostgreSQL and Redis"]
fn a_failed_start_names_the_variable_or_the_service() {
    let (services, site) = (Services::start(), Site::new(ORDERS));
    let absent = site.path("absent").display().to_string();
    let no_postgres = format!("postgres://shop:secret@/shop?host={absent}");
    let no_redis = format!("unix://{absent}?pass=secret");
    for (name, value, wanted) in [
        ("DATABASE_URL", None, "cannot read DATABASE_URL"),
        ("REDIS_URL", None, "cannot read REDIS_URL"),
        ("DATABASE_URL", Some("nonsense"), "bad DATABASE_URL"),
        ("REDIS_URL", Some("nonsense"), "bad REDIS_URL"),
        ("DATABASE_URL", Some(&no_postgres), &format!("cannot connect to PostgreSQL at {absent}")),
        ("REDIS_URL", Some(&no_redis), &format!("cannot connect to Redis at {absent}")),
    ] {
        let mut command = shop(&site, &services, "--workers 1");
        let output = site.run(command.env_remove(name).envs(value.map(|value| (name, value))));
        assert_eq!(output.code, 1, "{output:?}");
        assert_contains(&output.text, wanted);
        assert!(!output.text.contains("secret"), "{output:?}");
    }
    services.assert_all_closed_properly();
}
