//! tine as a dependency of somebody else's crate.

use std::fs;
use std::path::Path;
use std::process::Command;

use tine_tests::Site;

const MANIFEST: &str = "
[package]
name = 'consumer'
edition = '2024'

[profile.dev]
debug = false

[dependencies]
axum = { version = '0.8', default-features = false }
tine.features = ['tower']
";

#[test]
#[ignore = "needs git, and builds the last commit"]
fn a_crate_elsewhere_builds_hello_and_an_axum_app_from_a_git_url() {
    let checkout = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
    let outside = tempfile::tempdir().unwrap();
    let manifest = format!("{MANIFEST}tine.git = 'file://{}'", checkout.display());
    fs::write(outside.path().join("Cargo.toml"), manifest).unwrap();
    fs::create_dir(outside.path().join("src")).unwrap();

    // The workspace's own, so that the two share what they can.
    let target = Path::new(env!("CARGO_TARGET_TMPDIR")).parent().unwrap();

    let mut samples = include_str!("../../docs/axum.md").split("```rust,no_run");
    let axum_app = samples.find(|sample| sample.contains("#[tine::main]")).unwrap();
    for (source, answer) in [
        (include_str!("../../examples/hello.rs"), "Hello, World!"),
        (axum_app.split("```").next().unwrap(), "Hello"),
    ] {
        fs::write(outside.path().join("src/main.rs"), source).unwrap();
        let build = Command::new(env!("CARGO"))
            .args(["build", "--quiet", "--target-dir"])
            .arg(target)
            .current_dir(&outside)
            .status();
        assert!(build.unwrap().success());

        let mut server = Site::new(target.join("debug/consumer")).start("");
        assert_eq!(server.get("/").text(), answer);
        assert_eq!(server.stop(), 0);
    }
}
