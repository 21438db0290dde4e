//! This build of the example beside the released one.

use std::path::Path;

#[test]
#[ignore = "needs git, and builds the release"]
fn a_released_master_reloads_into_this_build_and_back_with_its_connections() {
    let today = Path::new(env!("CARGO_BIN_EXE_test-axum-demo"));
    tine_tests::assert_reloads_with_the_release("axum_demo", today);
}
