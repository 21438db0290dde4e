//! The server's certificates, and the choice among them by the name that a client asks for.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use rustls::SignatureAlgorithm;
use rustls::pki_types::PrivateKeyDer;
use rustls::server::{ClientHello, ParsedCertificate, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use tine_shared::settings::{Files, SettingsError};

use super::chain::{self, ChainFile};
use super::{invalid, shapes};

#[derive(Debug)]
pub(super) struct Certificates {
    default: Arc<CertifiedKey>,
    /// In lower case, and perhaps with a wildcard. A name may have keys of several kinds.
    by_name: HashMap<String, Vec<Arc<CertifiedKey>>>,
}

impl Certificates {
    /// Reads the chain and the key that serve every name, until others are [added](Self::add).
    pub fn load(
        (chain_path, key_path): (&Path, &Path),
        files: &mut Files,
        warnings: &mut Vec<String>,
    ) -> Result<Self, SettingsError> {
        let mut chain =
            ChainFile::parse("tls-cert", chain_path, files.read("tls-cert", chain_path)?)?;
        let default = certify(&mut chain, "tls-key", key_path, files.read("tls-key", key_path)?)?;
        warnings.extend(chain.validity_warnings());
        let names = chain::dns_names(chain.own()).into_iter();
        let by_name = names.map(|name| (name, vec![Arc::clone(&default)])).collect();
        Ok(Self { default, by_name })
    }

    pub fn add(
        &mut self,
        (chain_path, key_path): (&Path, &Path),
        files: &mut Files,
        warnings: &mut Vec<String>,
    ) -> Result<(), SettingsError> {
        let mut chain =
            ChainFile::parse("tls-sni", chain_path, files.read_one_of("tls-sni", chain_path)?)?;
        let key =
            certify(&mut chain, "tls-sni", key_path, files.read_one_of("tls-sni", key_path)?)?;
        warnings.extend(chain.validity_warnings());
        let names = chain::dns_names(chain.own());
        if names.is_empty() {
            let cause = "this certificate holds no DNS name, so --tls-sni would never serve it \
                (issue it again with a subjectAltName)";
            return Err(invalid(chain_path, cause));
        }
        for name in names {
            let keys = self.by_name.entry(name).or_default();
            keys.push(Arc::clone(&key));
            // RSA is the slowest, and so for clients that know nothing else.
            keys.sort_by_key(|certified| {
                let is_rsa = certified.key.algorithm() == SignatureAlgorithm::RSA;
                (is_rsa, Arc::ptr_eq(certified, &self.default))
            });
        }
        Ok(())
    }
}

fn certify(
    chain: &mut ChainFile<'_>,
    key_setting: &str,
    key_path: &Path,
    key_text: &str,
) -> Result<Arc<CertifiedKey>, SettingsError> {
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
    let own = chain.own();
    ParsedCertificate::try_from(own)
        .map_err(|error| invalid(chain.path, chain::explain_certificate(own, &error)))?;

    let certificates = chain.certificates.iter().map(|(_, certificate)| certificate.clone());
    match CertifiedKey::from_der(certificates.collect(), key, &super::provider()) {
        Ok(certified) => Ok(Arc::new(certified)),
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
