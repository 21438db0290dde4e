//! The server's certificates, and the choice among them by the name that a client asks for.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::SignatureAlgorithm;
use rustls::pki_types::PrivateKeyDer;
use rustls::server::{ClientHello, ParsedCertificate, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use tine_shared::settings::{Files, SettingsError};

use super::chain::{self, ChainFile};
use super::{invalid, shapes};

/// Those of a chain and of its key.
type Paths<'a> = (&'a Path, &'a Path);

#[derive(Debug)]
pub(super) struct Certificates {
    default: Arc<CertifiedKey>,
    /// In lower case, and perhaps with a wildcard. A name may have keys of several kinds.
    by_name: HashMap<String, Vec<Arc<CertifiedKey>>>,
}

impl Certificates {
    /// Reads the chain and the key that serve every name, but for those of the `others`.
    pub fn load(
        paths: Paths<'_>,
        others: &[(PathBuf, PathBuf)],
        files: &mut Files,
        warnings: &mut Vec<String>,
    ) -> Result<Self, SettingsError> {
        let (default, names) = read(paths, ["tls-cert", "tls-key"], files, warnings)?;
        let mut by_name: HashMap<_, _> =
            names.into_iter().map(|name| (name, vec![Arc::clone(&default)])).collect();
        for (chain_path, key_path) in others {
            let (key, names) = read((chain_path, key_path), ["tls-sni"; 2], files, warnings)?;
            if names.is_empty() {
                let cause = "this certificate holds no DNS name, so --tls-sni would never serve it \
                             (issue it again with a subjectAltName)";
                return Err(invalid(chain_path, cause));
            }
            for name in names {
                by_name.entry(name).or_default().push(Arc::clone(&key));
            }
        }
        for keys in by_name.values_mut() {
            // RSA is the slowest, and so for clients that know nothing else.
            keys.sort_by_key(|certified| {
                let is_rsa = certified.key.algorithm() == SignatureAlgorithm::RSA;
                (is_rsa, Arc::ptr_eq(certified, &default))
            });
        }
        Ok(Self { default, by_name })
    }
}

/// Also returns the names that the certificate is for.
fn read(
    (chain_path, key_path): Paths<'_>,
    [chain_setting, key_setting]: [&'static str; 2],
    files: &mut Files,
    warnings: &mut Vec<String>,
) -> Result<(Arc<CertifiedKey>, Vec<String>), SettingsError> {
    let mut chain = ChainFile::read(chain_setting, chain_path, files)?;
    let key_text = files.read(key_setting, key_path)?;
    // The parser's own message could quote a line of the key.
    let blocks = chain::blocks(key_text).unwrap_or_default();
    let key: PrivateKeyDer<'_> = blocks.iter().find_map(chain::Block::parse).ok_or_else(|| {
        let instead = shapes::instead(key_text);
        invalid(
            key_path,
            format_args!(
                "this is not an unencrypted PEM private key{instead} (check --{key_setting})"
            ),
        )
    })?;
    chain.put_in_order(|certificate| {
        CertifiedKey::from_der(vec![certificate.clone()], key.clone_key(), &super::provider())
            .is_ok()
    });
    warnings.extend(chain.validity_warnings());
    let own = chain.own();
    ParsedCertificate::try_from(own)
        .map_err(|error| invalid(chain.path, chain::explain_certificate(own, &error)))?;

    let certificates = chain.certificates.iter().map(|(_, certificate)| certificate.clone());
    match CertifiedKey::from_der(certificates.collect(), key, &super::provider()) {
        Ok(certified) => Ok((Arc::new(certified), chain::dns_names(own))),
        Err(rustls::Error::InconsistentKeys(_)) => Err(invalid(
            key_path,
            format_args!("this key does not match the certificate {}", chain.path.display()),
        )),
        Err(_) => Err(invalid(key_path, chain::explain_key(own))),
    }
}

impl ResolvesServerCert for Certificates {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        let name = hello.server_name().map(|name| name.trim_end_matches('.').to_ascii_lowercase());
        // A wildcard stands for one label (RFC 9525, section 6.3).
        let wildcard =
            name.as_ref().and_then(|name| Some(format!("*.{}", name.split_once('.')?.1)));
        let named = [name, wildcard].into_iter().filter_map(|name| self.by_name.get(&name?));
        let suits = |certified: &&Arc<CertifiedKey>| {
            certified.key.choose_scheme(hello.signature_schemes()).is_some()
        };
        Some(Arc::clone(named.flatten().find(suits).unwrap_or(&self.default)))
    }
}
