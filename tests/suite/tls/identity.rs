//! Which certificate a client gets, and which ones it may show.

use std::sync::Arc;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::version::{TLS12, TLS13};
use rustls::{ClientConnection, HandshakeKind, RootCertStore, SupportedProtocolVersion};
use tine_tests::{Connection, Server, Site, Target, WebSocket, assert_contains};

use super::{session, start};
use crate::fixture;

type Authority = CertifiedIssuer<'static, KeyPair>;

fn named(name: &str, hosts: &[&str]) -> CertificateParams {
    let mut params =
        CertificateParams::new(Vec::from_iter(hosts.iter().map(|&host| host.into()))).unwrap();
    params.distinguished_name.push(DnType::CommonName, name);
    params
}

fn authority(name: &str) -> Authority {
    let mut params = named(name, &[]);
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap()
}

/// Writes `NAME.crt` and `NAME.key`.
fn issue(site: &Site, name: &str, hosts: &[&str], authority: &Authority) {
    let key = KeyPair::generate().unwrap();
    site.write(
        &format!("{name}.crt"),
        named(name, hosts).signed_by(&key, authority).unwrap().pem(),
    );
    site.write(&format!("{name}.key"), key.serialize_pem());
}

fn client(
    server: &Server,
    version: &'static SupportedProtocolVersion,
    params: &CertificateParams,
    authority: &Authority,
) -> Target {
    let key = KeyPair::generate().unwrap();
    let chain = vec![params.signed_by(&key, authority).unwrap().into()];
    let config = server.site.tls_client(&[version]);
    server.target.with_tls(
        config.with_client_auth_cert(chain, key.serialize_der().try_into().unwrap()).unwrap(),
    )
}

fn is_refused(client: Target) -> bool {
    Connection::open(client).unwrap().post("/echo", b"").is_err()
}

fn reload_with(server: &Server, settings: &str) {
    let old = server.workers();
    server.site.write("tine.toml", settings);
    server.reload();
    server.await_workers(old.len(), &old);
}

fn start_with(settings: &str, prepare: impl FnOnce(&Site)) -> Server {
    let site = fixture("");
    site.certify();
    site.write("tine.toml", settings);
    prepare(&site);
    site.start("--config tine.toml")
}

#[test]
fn a_name_gets_its_own_certificate_before_a_wildcard_and_any_other_the_default() {
    let root = authority("root");
    let server = start_with("tls-sni = ['wild.crt:wild.key', 'shop.crt:shop.key']", |site| {
        issue(site, "wild", &["*.example.test"], &root);
        issue(site, "shop", &["Shop.example.test", "shop.test"], &root);
        issue(site, "default", &["127.0.0.1", "example.test", "a.b.example.test"], &root);
        site.write("cert.pem", site.read("default.crt"));
        site.write("key.pem", site.read("default.key"));
    });
    let mut roots = RootCertStore::empty();
    roots.add(root.der().clone()).unwrap();
    let mut config = server.site.tls_client(&[&TLS13]).with_no_client_auth();
    let verifier = rustls::client::WebPkiServerVerifier::builder_with_provider(
        roots.into(),
        config.crypto_provider().clone(),
    );
    config.dangerous().set_certificate_verifier(verifier.build().unwrap());
    let config = Arc::new(config);
    for (host, file) in [
        ("shop.EXAMPLE.test", "shop.crt"),
        ("shop.test", "shop.crt"),
        ("blog.example.test", "wild.crt"),
        ("a.b.example.test", "default.crt"),
        ("example.test", "default.crt"),
        ("127.0.0.1", "default.crt"),
    ] {
        let mut connection = server.connect();
        *session(&mut connection) =
            ClientConnection::new(config.clone(), host.try_into().unwrap()).unwrap();
        assert_eq!(connection.get("/").status, 200);
        let wanted = CertificateDer::from_pem_file(server.site.path(file)).unwrap();
        assert!(session(&mut connection).peer_certificates().unwrap()[0] == wanted, "{host}");
    }
}

#[test]
fn a_bad_sni_pair_or_authority_is_refused_with_its_cause() {
    let (site, root) = (fixture(""), authority("root"));
    site.certify();
    issue(&site, "a", &["a.test"], &root);
    for (flags, cause) in [
        ("--tls-sni a.crt", "expected two paths with one colon"),
        ("--tls-sni a.crt:key.pem", "key.pem: this key does not match the certificate a.crt"),
        ("--tls-sni cert.pem:key.pem", "cert.pem: this certificate holds no DNS name"),
        ("--tls-sni a.crt:gone.key", "gone.key"),
        (
            "--tls-client-ca a.key",
            "a.key: this is not a PEM certificate chain, but a private key alone",
        ),
        (
            "--tls-client-ca a.crt --tls-cert off --tls-key off",
            "needs both --tls-cert and --tls-key",
        ),
    ] {
        let output = site.run(&mut site.app(&format!("--check {flags}")));
        assert_contains(&output.text, cause);
        assert_eq!(output.code, 2);
    }
}

#[test]
fn handlers_and_sessions_see_the_verified_certificate_also_after_a_move_and_a_resumption() {
    let (root, settings) = (authority("root"), "tls-client-ca = 'ca.pem'");
    let server = start_with(settings, |site| site.write("ca.pem", root.pem()));
    let mut expired = named("alice", &[]);
    expired.not_after = rcgen::date_time_ymd(2001, 1, 1);
    assert!(is_refused(server.target));
    for version in [&TLS12, &TLS13] {
        assert!(is_refused(client(&server, version, &named("alice", &[]), &authority("root"))));
        assert!(is_refused(client(&server, version, &expired, &root)));

        let alice = client(&server, version, &named("alice", &[]), &root);
        let mut socket = WebSocket::open(alice, "/ws/certificate");
        assert_eq!(socket.send("").text(), "CN=alice");
        let mut kept = Connection::open(alice).unwrap();
        assert_eq!(kept.get("/certificate").text(), "CN=alice");
        assert_eq!(session(&mut kept).handshake_kind(), Some(HandshakeKind::Resumed));
        reload_with(&server, settings);
        assert_eq!(kept.get("/certificate").text(), "CN=alice");
        assert_eq!(socket.send("").text(), "CN=alice");
    }
    assert_eq!(start("").get("/certificate").text(), "nobody");
}

#[test]
fn neither_a_move_nor_a_ticket_lets_in_a_client_that_a_changed_authority_refuses() {
    let (first, second) = (authority("first"), authority("second"));
    let server = start_with("", |site| {
        site.write("both.pem", first.pem() + &second.pem());
        site.write("second.pem", second.pem());
    });
    let mut nobody = WebSocket::open(server.target, "/ws");
    reload_with(&server, "tls-client-ca = 'both.pem'");
    assert_eq!(nobody.close_code(), 1012);
    assert!(is_refused(server.target));

    let clients =
        [&first, &second].map(|authority| client(&server, &TLS13, &named("alice", &[]), authority));
    let mut sockets = clients.map(|client| WebSocket::open(client, "/ws"));
    let mut kept = clients.map(|client| Connection::open(client).unwrap());
    kept.iter_mut().for_each(|connection| assert_eq!(connection.get("/").status, 200));
    reload_with(&server, "tls-client-ca = 'second.pem'");
    assert_eq!(clients.map(is_refused), [true, false]);
    assert_eq!(kept.map(|mut connection| connection.post("/echo", b"").is_ok()), [false, true]);
    assert_eq!((sockets[0].close_code(), sockets[1].send("").counted().0), (1012, 1));
    server.await_log("--tls-client-ca refuses its client");
}

#[test]
fn a_plain_connection_does_not_move_past_an_authority_that_is_new_on_its_address() {
    let (site, root) = (fixture(""), authority("root"));
    site.write("ca.pem", root.pem());
    issue(&site, "main", &["127.0.0.1"], &root);
    site.write("tine.toml", "");
    let server = site.start("--config tine.toml --plain-bind unix:plain.sock");
    let mut exposed = WebSocket::open(server.address, "/ws");
    let mut exempt = Connection::open_unix(&site.path("plain.sock")).unwrap();
    assert_eq!(exempt.get("/").status, 200);

    let tls = "tls-cert = 'main.crt'\ntls-key = 'main.key'\n";
    reload_with(&server, tls);
    assert_eq!(exposed.send("").counted().0, 1);
    reload_with(&server, &format!("{tls}tls-client-ca = 'ca.pem'"));
    assert_eq!((exposed.close_code(), exempt.get("/healthz").status), (1012, 200));
}

#[test]
fn beside_an_authority_a_plain_listener_has_only_health_and_its_own_routes() {
    let site = fixture("");
    site.certify();
    site.write("tine.toml", "");
    let plain = "--plain-bind unix:plain.sock,other=unix:other.sock,admin=unix:admin.sock";
    let server = site.start(&format!("--config tine.toml --smoke-path / {plain}"));
    let connect = |name| Connection::open_unix(&site.path(&format!("{name}.sock"))).unwrap();
    let mut public = WebSocket::over(connect("plain"), "/ws").unwrap();
    let mut private = WebSocket::over(connect("admin"), "/ws/admin").unwrap();
    let mut kept = connect("plain");
    assert_eq!(kept.get("/").status, 200);

    reload_with(&server, "tls-client-ca = 'cert.pem'");
    assert_eq!((public.close_code(), private.send("").text().as_str()), (1012, "admin"));
    for mut client in [kept, connect("plain"), connect("other")] {
        let statuses = ["/", "/secret", "/healthz", "/livez"].map(|path| client.get(path).status);
        assert_eq!(statuses, [404, 404, 200, 200]);
    }
    assert_eq!(["/", "/secret"].map(|path| connect("admin").get(path).status), [404, 200]);
}

#[test]
fn a_failed_handshake_is_counted_and_logged_once_and_a_port_scan_is_neither() {
    let (site, root) = (fixture(""), authority("root"));
    site.certify();
    site.write("ca.pem", root.pem());
    let mut server = site.start("--tls-client-ca ca.pem --workers 1");
    for probe in ["", "\0\0\0\0\0\0\0\0", "GET / HTTP/1.0\r\n\r\n"] {
        let _ = Connection::open(server.address).unwrap().send(probe).end_input().line();
    }
    let stranger = client(&server, &TLS13, &named("eve", &[]), &authority("other"));
    for _ in 0..3 {
        assert!(Connection::open(stranger).unwrap().line().is_err());
    }
    server.target = client(&server, &TLS13, &named("ada", &[]), &root);
    assert_eq!(server.metric("tine_tls_handshake_failures_total"), 3.0);
    assert_eq!(server.stop(), 0);
    assert_eq!(server.log().matches("WARN").count(), 1);
    assert_contains(&server.log(), "handshake has failed: invalid peer certificate: UnknownIssuer");
}
