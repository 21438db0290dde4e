//! Saying what a file is that should hold PEM certificates or a PEM key, and how to convert it.

/// By how its bytes begin, each read as a character.
const BY_START: [(&str, &str); 4] = [
    ("\u{ff}\u{fe}", UTF_16),
    ("\u{fe}\u{ff}", UTF_16),
    (
        "\u{fe}\u{ed}\u{fe}\u{ed}",
        "a Java key store (convert it with keytool, and then openssl pkcs12)",
    ),
    ("LS0tLS1CRUdJT", "PEM that has been encoded once more (decode it with base64 -d)"),
];
const UTF_16: &str = "UTF-16 text (save it as UTF-8)";
const ENCRYPTED: &str = "an encrypted key (decrypt it with: openssl pkey -in FILE -out key.pem)";

/// By something that is in it. The first that is found counts.
const BY_CONTENT: [(&str, &str); 11] = [
    ("BEGIN PKCS7", "a PKCS #7 bundle (convert it with: openssl pkcs7 -print_certs -in FILE)"),
    (
        "BEGIN TRUSTED CERTIFICATE",
        "OpenSSL's TRUSTED CERTIFICATE (convert it with: openssl x509 -in FILE)",
    ),
    (
        "CERTIFICATE REQUEST-----",
        "a certificate request (use the certificate that was issued for it)",
    ),
    ("BEGIN ENCRYPTED PRIVATE KEY", ENCRYPTED),
    ("Proc-Type: 4,ENCRYPTED", ENCRYPTED),
    (
        "BEGIN OPENSSH PRIVATE KEY",
        "an OpenSSH key (convert a copy with: ssh-keygen -p -m pkcs8 -f FILE)",
    ),
    ("-----\\n", "PEM with \\n in place of its line breaks (write real ones)"),
    ("PUBLIC KEY-----", "a public key"),
    ("BEGIN X509 CRL", "a list of revoked certificates"),
    ("PRIVATE KEY-----", "a private key alone, or a damaged one"),
    ("BEGIN CERTIFICATE-----", "a certificate alone, or a damaged one"),
];

/// A clause to follow "this is not a PEM …", or nothing.
pub(super) fn instead(text: &str) -> String {
    shape(text).map(|shape| format!(", but {shape}")).unwrap_or_default()
}

fn shape(text: &str) -> Option<&'static str> {
    let start: Vec<_> = text.chars().take(7).map(|byte| byte as u8).collect();
    let by_start = BY_START.iter().find(|(start, _)| text.starts_with(start));
    let by_content = || BY_CONTENT.iter().find(|(content, _)| text.contains(content));
    // The binary formats are all a SEQUENCE of ASN.1, and differ in its first member.
    match start[..] {
        _ if text.trim().is_empty() => Some("empty"),
        [0x30, 0x82, _, _, 2, 1, 3] | [0x30, 0x80, 2, 1, 3, ..] => {
            Some("PKCS #12, as in .p12 or .pfx (convert it with: openssl pkcs12 -nodes -in FILE)")
        }
        [0x30, 0x82, _, _, 6, ..] => Some(
            "a PKCS #7 bundle in DER (convert it with: openssl pkcs7 -inform der -print_certs -in FILE)",
        ),
        [0x30, 0x82, _, _, 0x30, ..] => {
            Some("a certificate in DER (convert it with: openssl x509 -inform der -in FILE)")
        }
        [0x30, 0x82, _, _, 2, ..] | [0x30, 0x81, _, 2, ..] | [0x30, _, 2, 1, ..] => {
            Some("a key in DER (convert it with: openssl pkey -inform der -in FILE)")
        }
        _ if text.starts_with("MII") => Some("base64 without its BEGIN and END lines (add them)"),
        _ => by_start.or_else(by_content).map(|(_, shape)| *shape),
    }
}
