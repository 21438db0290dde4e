//! Sites for whichever kind of handler and transport is under test.

use std::sync::Arc;

use tine_tests::Site;

use crate::FIXTURE;

/// A site whose `app` is `binary`. In the suite `secure` it has a certificate.
pub fn site_of(binary: &str) -> Arc<Site> {
    let site = Site::new(binary);
    #[cfg(feature = "full")]
    if crate::HAS_TLS {
        site.certify();
    }
    site
}

/// A site whose `app` is the fixture, with these traits.
pub fn fixture(traits: &str) -> Arc<Site> {
    let site = site_of(FIXTURE);
    if !traits.is_empty() {
        site.deploy(traits);
    }
    site
}
