//! The manual fits the program.

use std::fs;
use std::path::Path;

use tine_tests::Site;

#[test]
fn each_link_leads_to_a_file_and_each_guarantee_to_its_tests() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let docs = fs::read_dir(root.join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let pages =
        docs.chain(["README.md", "CONTRIBUTING.md", "CHANGELOG.md"].map(|name| root.join(name)));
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

#[test]
fn help_and_the_settings_page_have_the_same_settings_in_the_same_groups_with_the_same_defaults() {
    let site = Site::new(crate::DEMO);
    let help = site.run(&mut site.app("--help")).text;
    let (mut group, mut in_help) = ("", Vec::new());
    for line in help.lines().skip_while(|line| *line != "Serving:") {
        match (line.strip_suffix(':'), line.strip_prefix("      --")) {
            (Some(heading), _) if !line.starts_with(' ') => group = heading,
            (_, Some(flag)) => in_help.push((group, flag.split([' ', '[']).next().unwrap())),
            _ => {}
        }
    }

    let check = |flag: &str| site.run(site.command(crate::DEMO).args(["--check", flag])).text;
    let defaults = check("--check");
    let (mut is_setting, mut on_page) = (false, Vec::new());
    for line in include_str!("../../docs/settings.md").lines() {
        group = line.strip_prefix("## ").unwrap_or(group);
        is_setting = line.starts_with("| setting |") || (is_setting && line.starts_with('|'));
        if let ([_, name, default, ..], true) =
            (&line.split('|').collect::<Vec<_>>()[..], is_setting && line.starts_with("| `"))
        {
            let (name, default) = (name.trim_matches([' ', '`']), default.trim());
            on_page.push((group, name));
            // The others are said in words.
            if let Some(value) = default.strip_prefix('`').and_then(|rest| rest.strip_suffix('`')) {
                assert_eq!(check(&format!("--{name}={value}")), defaults, "{name}");
            }
        }
    }
    assert_eq!(in_help, on_page);
    assert_eq!(in_help.len(), defaults.lines().count());
}

#[test]
fn each_page_with_rust_on_it_is_compiled() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let doctests = [
        include_str!("../../src/lib.rs"),
        include_str!("../harness/lib.rs"),
        include_str!("../../examples/axum_demo/tests/quiz.rs"),
    ]
    .concat();
    for page in fs::read_dir(root.join("docs")).unwrap().map(|entry| entry.unwrap()) {
        let text = String::from_utf8_lossy(&fs::read(page.path()).unwrap()).into_owned();
        for block in text.split("```rust").skip(1).map(|rest| rest.split("```").next().unwrap()) {
            let is_compiled = doctests.contains(&format!("docs/{}\"", page.file_name().display()));
            assert!(is_compiled && !block.starts_with(",ignore"), "{page:?}: {block}");
        }
    }
}
