//! The binaries of earlier releases.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/release");

/// A binary as it was at a release's commit. The first call builds it, which needs git.
pub fn released(commit: &str, example: &str) -> PathBuf {
    let build = Command::new(format!("{FOLDER}/build"))
        .arg(commit)
        .stderr(Stdio::inherit())
        .output()
        .unwrap();
    assert!(build.status.success(), "the release does not build");
    Path::new(str::from_utf8(&build.stdout).unwrap().trim()).join(example)
}
