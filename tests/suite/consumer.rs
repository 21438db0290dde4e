//! tine as a dependency of somebody else's crate.

use std::fs;
use std::path::Path;
use std::process::Command;

use tine_tests::Site;

#[test]
#[ignore = "needs git, and builds the last commit from scratch"]
fn a_crate_elsewhere_builds_hello_from_a_git_url_and_serves() {
    let checkout = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
    let outside = tempfile::tempdir().unwrap();
    let manifest = format!(
        "[package]\nname = 'hello'\nedition = '2024'\n[dependencies]\ntine = {{ git = 'file://{}' }}\n[profile.dev]\ndebug = false\n",
        checkout.display()
    );
    fs::write(outside.path().join("Cargo.toml"), manifest).unwrap();
    fs::create_dir(outside.path().join("src")).unwrap();
    fs::copy(checkout.join("examples/hello.rs"), outside.path().join("src/main.rs")).unwrap();
    let build = Command::new(env!("CARGO"))
        .args(["build", "--quiet", "--target-dir", "target"])
        .current_dir(&outside)
        .status();
    assert!(build.unwrap().success());

    let mut server = Site::new(outside.path().join("target/debug/hello")).start("");
    assert_eq!(server.get("/").text(), "Hello, World!");
    assert_eq!(server.stop(), 0);
}
