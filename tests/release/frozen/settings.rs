//! `Settings`, `Address` and `Moment`.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use tine::{Address, Moment, Settings};

pub fn configure(settings: &mut Settings) {
    let _: [&mut Vec<Address>; 2] = [&mut settings.bind, &mut settings.plain_bind];
    let _: [&mut usize; 6] = [
        &mut settings.workers,
        &mut settings.threads,
        &mut settings.max_head,
        &mut settings.max_body,
        &mut settings.max_message,
        &mut settings.max_unsent,
    ];
    let _: [&mut Option<usize>; 4] = [
        &mut settings.surge,
        &mut settings.max_requests,
        &mut settings.max_memory,
        &mut settings.max_connections,
    ];
    let _: [&mut Option<String>; 4] = [
        &mut settings.health_path,
        &mut settings.live_path,
        &mut settings.user,
        &mut settings.group,
    ];
    let _: [&mut bool; 3] = [
        &mut settings.access_log,
        &mut settings.reject_while_draining,
        &mut settings.allow_state_loss,
    ];
    let _: [&mut Duration; 11] = [
        &mut settings.drain_delay,
        &mut settings.drain_timeout,
        &mut settings.cleanup_timeout,
        &mut settings.close_spread,
        &mut settings.idle_grace,
        &mut settings.start_timeout,
        &mut settings.probation,
        &mut settings.retire_timeout,
        &mut settings.keep_alive,
        &mut settings.header_timeout,
        &mut settings.body_timeout,
    ];
    let _: [&mut Option<Duration>; 3] =
        [&mut settings.worker_timeout, &mut settings.max_age, &mut settings.ping_interval];
    let _: [&mut Option<PathBuf>; 5] = [
        &mut settings.tls_cert,
        &mut settings.tls_key,
        &mut settings.control,
        &mut settings.pidfile,
        &mut settings.env_file,
    ];
    settings.health_path = Some("/ready".to_owned());

    let _: fn(SocketAddr) -> Address = Address::Tcp;
    let _: fn(PathBuf) -> Address = Address::Unix;
    let _: fn(Option<String>) -> Address = Address::Systemd;
    let parsed: Result<Address, String> = "unix:/run/app.sock".parse();
    assert_eq!(parsed, Ok(Address::Unix("/run/app.sock".into())));

    let later: Moment = Moment::now() + Duration::from_secs(1);
    let _: Duration = later - Moment::default();
}
