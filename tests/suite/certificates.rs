//! Certificates and keys as openssl and people's scripts really make them.

use std::sync::Arc;

use tine_tests::{Output, Site, assert_contains};

use crate::fixture;

const FILES: &str = "--tls-cert cert.pem --tls-key key.pem";
const NEW: &str = "openssl req -subj /CN=localhost -nodes -keyout key.pem";
const P_256: &str = "-newkey ec -pkeyopt ec_paramgen_curve:P-256";

fn site_after(script: &str) -> Arc<Site> {
    let site = fixture("");
    let output = site.run(site.command("sh").args(["-ec", script]));
    assert_eq!(output.code, 0, "{}", output.text);
    site
}

fn check(site: &Site) -> Output {
    site.run(&mut site.app(&format!("--check {FILES}")))
}

#[test]
#[ignore = "needs openssl"]
fn a_chain_that_was_joined_without_a_line_break_is_served_whole() {
    let site = site_after(&format!(
        "{NEW} {P_256} -x509 -out issuer.crt; {NEW} {P_256} -x509 -out leaf.crt
        {{ printf %s \"$(cat leaf.crt)\"; cat issuer.crt; }} > cert.pem"
    ));
    let server = site.start(FILES);
    let client = format!("openssl s_client -showcerts -connect {}", server.address);
    let shown = site.run(site.command("sh").args(["-c", &client])).text;
    assert_eq!(shown.matches("BEGIN CERTIFICATE").count(), 2);

    let chain = site.read("cert.pem");
    site.write("cert.pem", &chain[..chain.len() - 40]);
    let line = site.read("leaf.crt").lines().count();
    assert_contains(&check(&site).text, &format!("cert.pem, line {line}: this is not a PEM"));
}

#[test]
#[ignore = "needs openssl and faketime"]
fn an_expired_certificate_is_served_with_a_warning() {
    let site = site_after(&format!(
        "faketime '2020-01-01 12:00' {NEW} {P_256} -x509 -days 1 -out cert.pem"
    ));
    let (output, server) = (check(&site), site.start(FILES));
    assert_eq!(output.code, 0);
    server.await_log("expired");
    for text in [output.text, server.log(), server.ctl("reload").text] {
        assert_contains(&text, "cert.pem, line 1: this certificate expired at 2020-01-02");
        assert_contains(&text, "renew it");
    }
}

#[test]
#[ignore = "needs openssl"]
fn a_kind_of_certificate_or_key_that_cannot_be_served_is_named_with_the_remedy() {
    let self_signed = |key: &str| format!("{NEW} {key} -x509 -out cert.pem");
    let cases = [
        (
            self_signed(&P_256.replace("256", "521")),
            "key.pem: cannot use this key: P-521 is not supported",
            "P-256",
        ),
        (self_signed("-newkey rsa:1024"), "key.pem: cannot use this key: its kind or size", "2048"),
    ];
    for (script, cause, remedy) in cases {
        let output = check(&site_after(&script));
        assert_eq!(output.code, 2);
        assert_contains(&output.text, cause);
        assert_contains(&output.text, remedy);
    }
    // Newer versions of openssl no longer make one.
    let site = site_after(&self_signed(P_256));
    site.write("cert.pem", include_str!("x509_v1.pem"));
    assert_contains(&check(&site).text, "cert.pem: this certificate is X.509 v1");
}

#[test]
#[ignore = "needs openssl"]
fn beside_a_plain_bind_the_certificate_serves_port_or_gets_a_warning() {
    let site = site_after(&format!("{NEW} {P_256} -x509 -out cert.pem"));
    for (port, listeners) in [("0", 2), ("", 1)] {
        let mut command = site.app(&format!("{FILES} --plain-bind 127.0.0.1:0"));
        let server = site.spawn(command.env_remove("TINE_BIND").env("PORT", port)).ready();
        assert_eq!(server.status()["listeners"].as_array().unwrap().len(), listeners);
        server.await_log("serving with");
        assert_eq!(server.log().contains("the certificate serves nothing"), port.is_empty());
    }
}
