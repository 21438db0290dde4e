//! Certificates and keys as openssl and people's scripts really make them.

use std::sync::Arc;

use tine_tests::{Output, Server, Site, assert_contains};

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
            self_signed(&P_256.replace("P-256", "secp256k1")),
            "key.pem: cannot use this key: secp256k1 is not supported",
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

/// `leaf.crt` and `key.pem`, by way of `issuer.crt`, from `root.crt`.
fn chain_of_three() -> String {
    let issue = |name: &str, key: &str, issuer: &str| {
        format!(
            "openssl req -x509 {P_256} -nodes -subj /CN={name} -keyout {key} -out {name}.crt {issuer}\n"
        )
    };
    issue("root", "root.key", "")
        + &issue("issuer", "issuer.key", "-CA root.crt -CAkey root.key")
        + &issue("leaf", "key.pem", "-CA issuer.crt -CAkey issuer.key")
}

fn s_client(server: &Server, options: &str) -> String {
    let client = format!("openssl s_client -connect {} {options}", server.address);
    server.site.run(server.site.command("sh").args(["-c", &client])).text
}

#[test]
#[ignore = "needs openssl"]
fn a_chain_in_any_order_or_with_any_bytes_around_it_is_served_in_order() {
    let site = site_after(&chain_of_three());
    for script in [
        "cat root.crt issuer.crt leaf.crt > cert.pem",
        "cat leaf.crt root.crt key.pem issuer.crt > cert.pem",
        r"{ printf 'Bag Attributes\n friendlyName: M\374ller\n'; cat issuer.crt leaf.crt root.crt; } > cert.pem",
    ] {
        site.run(site.command("sh").args(["-c", script]));
        let shown = s_client(&site.start(FILES), "").replace(' ', "");
        ["0s:CN=leaf", "1s:CN=issuer", "2s:CN=root"]
            .iter()
            .for_each(|line| assert_contains(&shown, line));
    }
}

#[test]
#[ignore = "needs openssl"]
fn a_file_of_another_shape_is_named_for_what_it_is() {
    let site = site_after(&(chain_of_three() + "cp key.pem leaf.key"));
    for (script, shape) in [
        ("openssl x509 -in leaf.crt -outform der -out cert.pem", "a certificate in DER"),
        ("openssl x509 -in leaf.crt -trustout -out cert.pem", "TRUSTED CERTIFICATE"),
        ("openssl crl2pkcs7 -nocrl -certfile leaf.crt -out cert.pem", "PKCS #7"),
        ("openssl crl2pkcs7 -nocrl -certfile leaf.crt -outform der -out cert.pem", "PKCS #7"),
        (
            "openssl pkcs12 -export -in leaf.crt -inkey key.pem -passout pass: -out cert.pem",
            "PKCS #12",
        ),
        ("openssl req -new -key key.pem -subj /CN=a -out cert.pem", "a certificate request"),
        ("iconv -t utf-16 leaf.crt > cert.pem", "UTF-16"),
        ("cp key.pem cert.pem", "a private key alone"),
        ("cp leaf.crt key.pem", "a certificate alone"),
        ("openssl pkey -in leaf.key -outform der -out key.pem", "a key in DER"),
        ("openssl pkey -in leaf.key -aes128 -passout pass:1234 -out key.pem", "an encrypted key"),
        ("openssl ec -in leaf.key -aes128 -passout pass:1234 -out key.pem", "an encrypted key"),
    ] {
        let script = format!("cp leaf.crt cert.pem; cp leaf.key key.pem; {script}");
        assert_eq!(site.run(site.command("sh").args(["-ec", &script])).code, 0, "{script}");
        assert_contains(&check(&site).text, shape);
    }
}

#[test]
#[ignore = "needs openssl"]
fn of_two_certificates_for_one_name_a_client_gets_rsa_only_if_it_knows_nothing_else() {
    let name = "-x509 -addext subjectAltName=DNS:shop.test";
    let site = site_after(&format!(
        "{NEW} -newkey rsa:2048 {name} -out rsa.crt; mv key.pem rsa.key; {NEW} {P_256} {name} -out cert.pem"
    ));
    for files in [
        format!("{FILES} --tls-sni rsa.crt:rsa.key"),
        "--tls-cert rsa.crt --tls-key rsa.key --tls-sni cert.pem:key.pem".to_owned(),
    ] {
        let server = site.start(&files);
        let kind = |options| {
            let shown =
                s_client(&server, &format!("-servername shop.test {options}")).to_uppercase();
            shown.split_once("PEER SIGNATURE TYPE: ").unwrap().1[..3].to_owned()
        };
        assert_eq!(["", "-sigalgs rsa_pss_rsae_sha256"].map(kind), ["ECD", "RSA"]);
    }
}

#[test]
#[ignore = "needs openssl"]
fn a_client_certificate_of_version_1_is_named_in_the_log() {
    let site = site_after(&format!("{NEW} {P_256} -x509 -out cert.pem"));
    site.write("old.pem", include_str!("x509_v1_client.pem"));
    let server = site.start(&format!("{FILES} --tls-client-ca cert.pem"));
    s_client(&server, "-cert old.pem");
    server.await_log("the client's certificate is X.509 v1");
}
