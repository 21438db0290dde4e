//! The manual points at things that exist.

use std::fs;
use std::path::Path;

#[test]
fn each_link_leads_to_a_file_and_each_guarantee_to_its_tests() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let docs = fs::read_dir(root.join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let pages = docs.chain(["README.md", "CONTRIBUTING.md"].map(|name| root.join(name)));
    let mut tests = 0;
    for page in pages.filter(|page| page.extension().is_some_and(|extension| extension == "md")) {
        let text = fs::read_to_string(&page).unwrap();
        for (place, _) in text.match_indices("](") {
            let label = text[..place].rsplit('[').next().unwrap();
            let target = text[place + 2..].split([')', '#']).next().unwrap();
            let file = page.parent().unwrap().join(target);
            assert!(file.exists(), "{} links to {target}", page.display());
            if page.ends_with("guarantees.md") && target.ends_with(".rs") {
                let test = format!("fn {}()", label.trim_matches('`'));
                assert!(fs::read_to_string(file).unwrap().contains(&test), "no {test} in {target}");
                tests += 1;
            }
        }
    }
    assert!(tests > 0);
}
