//! Conformance to RFC 6455, as the Autobahn test suite judges it.

use std::collections::BTreeMap;
use std::fs::File;

use serde_json::{Value, json};
use tine_tests::{Process, Site, wait_until};

use crate::AUTOBAHN;

/// How many cases the version in `.ci/install-autobahn` has, without those on compression.
const CASES: usize = 301;

/// Runs the fuzzing client to its end, and returns its verdict on each case.
fn run_wstest(site: &Site, url: &str) -> BTreeMap<String, Value> {
    let spec = json!({
        "servers": [{ "agent": "tine", "url": url }],
        "outdir": "reports",
        "cases": ["*"],
        // tine does not offer permessage-deflate.
        "exclude-cases": ["12.*", "13.*"],
    });
    site.write("spec.json", spec.to_string());
    let output = File::create(site.path("wstest.log")).unwrap();
    let mut wstest = site
        .command("wstest")
        .args(["--mode", "fuzzingclient", "--spec", "spec.json"])
        .env("PYTHONUNBUFFERED", "1")
        .stdout(output.try_clone().unwrap())
        .stderr(output)
        .spawn()
        .expect("cannot run wstest (put the directory that .ci/install-autobahn prints on PATH)");

    // On a busy machine even one case may outlast a wait. Only a stall is a failure: no new case
    // in the log, and no tenth of a second of CPU time within the case either.
    let process = Process(wstest.id().cast_signed());
    let progress = || (site.read("wstest.log"), process.cpu_ticks() / 10);
    while wstest.try_wait().unwrap().is_none() {
        let earlier = progress();
        wait_until(&format!("wstest to go on after {:?}", earlier.0.lines().last()), || {
            wstest.try_wait().unwrap().is_some() || progress() != earlier
        });
    }
    // Its exit status is 0 whatever the cases did.
    serde_json::from_str(&site.read("reports/index.json"))
        .and_then(|mut index: Value| serde_json::from_value(index["tine"].take()))
        .unwrap_or_else(|error| panic!("no report ({error}):\n{}", site.read("wstest.log")))
}

#[test]
#[ignore = "needs wstest, from .ci/install-autobahn"]
fn every_autobahn_case_but_compression_passes() {
    let (binary, path, passes) = AUTOBAHN;
    let mut server = Site::new(binary).start("");
    let verdicts = run_wstest(&server.site, &format!("ws://{}{path}", server.address));

    let mut failures = Vec::new();
    for (case, verdict) in &verdicts {
        for aspect in ["behavior", "behaviorClose"] {
            // INFORMATIONAL marks a case for which the RFC prescribes nothing.
            if verdict[aspect] != "INFORMATIONAL"
                && passes.iter().all(|pass| verdict[aspect] != *pass)
            {
                let file = verdict["reportfile"].as_str().unwrap();
                let report: Value =
                    serde_json::from_str(&server.site.read(&format!("reports/{file}"))).unwrap();
                failures.push(format!(
                    "{case}: {aspect} is {}: {} {}",
                    verdict[aspect], report["result"], report["resultClose"]
                ));
            }
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
    assert_eq!(verdicts.len(), CASES, "{}", server.site.read("wstest.log"));
    assert_eq!(server.stop(), 0);
}
