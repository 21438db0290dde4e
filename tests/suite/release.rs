//! This build beside the released one.

use std::path::Path;

use tine_tests::assert_reloads_with_the_release;

use crate::DEMO;

#[test]
#[ignore = "needs git, and builds the release"]
fn a_released_master_reloads_into_this_build_and_back_with_its_connections() {
    assert_reloads_with_the_release("demo", Path::new(DEMO));
}
