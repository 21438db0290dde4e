//! The fixture of whichever kind of handler is under test.

use std::sync::Arc;

use tine_tests::Site;

use crate::FIXTURE;

/// A site whose `app` is the fixture, with these traits.
pub fn fixture(traits: &str) -> Arc<Site> {
    let site = Site::new(FIXTURE);
    if !traits.is_empty() {
        site.deploy(traits);
    }
    site
}
