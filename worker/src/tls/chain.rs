//! Reading a certificate chain, and saying what is wrong with one.

use std::fmt::Display;
use std::path::Path;
use std::time::SystemTime;

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use tine_shared::settings::{Files, SettingsError};
use x509_cert::der::Decode;
use x509_cert::spki::ObjectIdentifier;
use x509_cert::{Certificate, Version};

use super::shapes;

const BEGIN: &str = "-----BEGIN ";
const END: &str = "-----END ";
const DASHES: &str = "-----";

/// Kinds of key that rustls cannot sign with, by the identifier of their algorithm or curve.
const UNSUPPORTED_KEYS: [(&str, &str); 3] =
    [("1.3.132.0.10", "secp256k1"), ("1.3.101.113", "Ed448"), ("1.2.840.10040.4.1", "DSA")];

/// One block of a PEM file (RFC 7468).
pub(super) struct Block<'a> {
    pub line: usize,
    pub label: &'a str,
    body: &'a str,
}

impl Block<'_> {
    pub fn parse<T: PemObject>(&self) -> Option<T> {
        let Self { label, body, .. } = self;
        T::from_pem_slice(
            format!("{BEGIN}{label}{DASHES}\n{body}\n{END}{label}{DASHES}\n").as_bytes(),
        )
        .ok()
    }
}

/// Finds the blocks wherever in a line they begin. A reader that goes by lines passes over one that
/// `cat` has joined to the block before it. The error is the line of a marker that lacks its twin.
pub(super) fn blocks(text: &str) -> Result<Vec<Block<'_>>, usize> {
    let line_of = |rest: &str| text[..text.len() - rest.len()].matches('\n').count() + 1;
    let (mut blocks, mut rest) = (Vec::new(), text);
    while let Some(start) = [BEGIN, END].into_iter().filter_map(|marker| rest.find(marker)).min() {
        let line = line_of(&rest[start..]);
        let (label, after) = rest[start..]
            .strip_prefix(BEGIN)
            .and_then(|after| after.split_once(DASHES))
            .ok_or(line)?;
        let (body, after) = after.split_once(&format!("{END}{label}{DASHES}")).ok_or(line)?;
        if body.contains(DASHES) {
            return Err(line);
        }
        blocks.push(Block { line, label, body });
        rest = after;
    }
    Ok(blocks)
}

/// The certificates of a file, each with its line. There is at least one.
pub(super) struct ChainFile<'a> {
    pub path: &'a Path,
    pub certificates: Vec<(usize, CertificateDer<'static>)>,
}

impl<'a> ChainFile<'a> {
    pub fn read(
        setting: &'static str,
        path: &'a Path,
        files: &mut Files,
    ) -> Result<Self, SettingsError> {
        let text = files.read(setting, path)?;
        let mut file = Self { path, certificates: Vec::new() };
        file.certificates = read(text).map_err(|line| {
            let cause = "this is not a PEM certificate, from BEGIN CERTIFICATE to END CERTIFICATE";
            let from_there = text.split_inclusive('\n').skip(line - 1).take(1).collect::<String>();
            let is_plain = from_there.trim_end().ends_with("BEGIN CERTIFICATE-----");
            let instead = if is_plain { String::new() } else { shapes::instead(&from_there) };
            file.invalid_at(line, format_args!("{cause}{instead} (check --{setting})"))
        })?;
        if file.certificates.is_empty() {
            let instead = shapes::instead(text);
            let cause = format!("this is not a PEM certificate chain{instead} (check --{setting})");
            return Err(super::invalid(path, cause));
        }
        Ok(file)
    }

    /// Puts the server's own certificate first, and each issuer after what it has issued, as clients want.
    /// If none `is_own`, the first that has issued no other is taken for it.
    pub fn put_in_order(&mut self, is_own: impl Fn(&CertificateDer<'static>) -> bool) {
        let mut rest = std::mem::take(&mut self.certificates);
        let has_issued_none = |(_, one): &(_, _)| {
            rest.iter().all(|(_, other)| other == one || !has_issued(one, other))
        };
        let own = rest.iter().position(|(_, certificate)| is_own(certificate));
        let mut next = own.or_else(|| rest.iter().position(has_issued_none));
        while let Some(place) = next {
            let last = rest.remove(place);
            next = rest.iter().position(|(_, other)| has_issued(other, &last.1));
            self.certificates.push(last);
        }
        self.certificates.extend(rest);
    }

    /// The first certificate.
    pub fn own(&self) -> &CertificateDer<'static> {
        &self.certificates[0].1
    }

    pub fn invalid_at(&self, line: usize, cause: impl Display) -> SettingsError {
        SettingsError::invalid(self.place(line), cause)
    }

    pub fn validity_warnings(&self) -> impl Iterator<Item = String> {
        self.certificates.iter().filter_map(|(line, certificate)| {
            Some(format!("{}: {}", self.place(*line), validity_warning(certificate)?))
        })
    }

    fn place(&self, line: usize) -> String {
        format!("{}, line {line}", self.path.display())
    }
}

fn has_issued(issuer: &CertificateDer<'_>, other: &CertificateDer<'_>) -> bool {
    let (issuer, other) = (Certificate::from_der(issuer), Certificate::from_der(other));
    issuer.ok().zip(other.ok()).is_some_and(|(issuer, other)| {
        issuer.tbs_certificate().subject() == other.tbs_certificate().issuer()
    })
}

/// The error is the line of a certificate that is damaged.
fn read(text: &str) -> Result<Vec<(usize, CertificateDer<'static>)>, usize> {
    let certificates =
        blocks(text)?.into_iter().filter(|block| block.label.ends_with("CERTIFICATE"));
    certificates.map(|block| Ok((block.line, block.parse().ok_or(block.line)?))).collect()
}

/// The DNS names that a certificate is for, in lower case.
pub(super) fn dns_names(certificate: &CertificateDer<'_>) -> Vec<String> {
    let Ok(certificate) = webpki::EndEntityCert::try_from(certificate) else { return Vec::new() };
    certificate.valid_dns_names().map(str::to_ascii_lowercase).collect()
}

/// Why clients will refuse a certificate at present, if they will.
fn validity_warning(certificate: &[u8]) -> Option<String> {
    let certificate = Certificate::from_der(certificate).ok()?;
    let (validity, now) = (certificate.tbs_certificate().validity(), SystemTime::now());
    if validity.not_after.to_system_time() < now {
        Some(format!("this certificate expired at {} (renew it, and reload)", validity.not_after))
    } else if validity.not_before.to_system_time() > now {
        Some(format!(
            "this certificate is not valid before {} (check the clock)",
            validity.not_before
        ))
    } else {
        None
    }
}

/// Why rustls does not take a server's own certificate.
pub(super) fn explain_certificate(certificate: &[u8], error: &rustls::Error) -> String {
    match Certificate::from_der(certificate).map(|parsed| parsed.tbs_certificate().version()) {
        Ok(Version::V1 | Version::V2) => {
            "this certificate is X.509 v1 or v2, and TLS needs v3 (issue \
            it again with an extension, such as openssl's -addext subjectAltName=DNS:NAME)"
                .to_owned()
        }
        Ok(Version::V3) | Err(_) => {
            format!("cannot use this certificate: {error} (issue it again)")
        }
    }
}

/// Why rustls does not take the key that belongs to a certificate.
pub(super) fn explain_key(certificate: &[u8]) -> String {
    let kind = key_kind(certificate).unwrap_or("its kind or size");
    format!(
        "cannot use this key: {kind} is not supported (use a key of ECDSA P-256 or P-384, Ed25519, or RSA with 2048 to \
         4096 bits, and issue the certificate for that)"
    )
}

fn key_kind(certificate: &[u8]) -> Option<&'static str> {
    let certificate = Certificate::from_der(certificate).ok()?;
    let algorithm = &certificate.tbs_certificate().subject_public_key_info().algorithm;
    let curve =
        algorithm.parameters.as_ref().and_then(|any| any.decode_as::<ObjectIdentifier>().ok());
    let identifier = curve.unwrap_or(algorithm.oid).to_string();
    UNSUPPORTED_KEYS.into_iter().find(|(known, _)| *known == identifier).map(|(_, name)| name)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn block(label: &str, base64: &str) -> String {
        format!("{BEGIN}{label}{DASHES}\n{base64}\n{END}{label}{DASHES}")
    }

    fn lines_and_bytes(text: &str) -> Result<Vec<(usize, u8)>, usize> {
        Ok(read(text)?.into_iter().map(|(line, bytes)| (line, bytes[0])).collect())
    }

    #[test]
    fn every_certificate_is_found_however_the_files_were_joined() {
        let (first, second) = (block("CERTIFICATE", "AQ=="), block("CERTIFICATE", "Ag=="));
        let key = block("PRIVATE KEY", "Aw==");
        for (glue, line) in
            [("", 3), (" ", 3), ("\n", 4), ("\n\u{feff}", 4), ("\r\nsubject=a\r\n  ", 5), (&key, 5)]
        {
            assert_eq!(
                lines_and_bytes(&[&first, glue, &second].concat()),
                Ok(vec![(1, 1), (line, 2)])
            );
        }
        assert_eq!(lines_and_bytes(&first.replace('\n', " \r\n\t")), Ok(vec![(1, 1)]));
    }

    #[test]
    fn a_damaged_certificate_is_refused_with_its_line() {
        let good = block("CERTIFICATE", "AQ==");
        let cases = [
            (good.replace("-----BEGIN", "----BEGIN"), 6),
            (good.replace("END", "EN"), 4),
            (good.replace("END", "EN") + &good, 4),
            (good.replace("AQ==", "A?=="), 4),
            (block("TRUSTED CERTIFICATE", "AQ=="), 4),
        ];
        for (damaged, line) in cases {
            assert_eq!(lines_and_bytes(&format!("{good}\n{damaged}")), Err(line), "{damaged}");
        }
    }
}
