//! A private format must not change while the protocol's number stays.

use std::fs;
use std::path::Path;

use tine_shared::PROTOCOL;
use tine_shared::singletons::stable_hash;

/// When the test fails, raise `PROTOCOL`, and put both here.
const PINNED: (u32, u64) = (3, 10037368083781296703);

/// Where the types are that a master, its children and its snapshot share. `stored` and the messages of `control` have
/// samples instead.
const FOLDERS: [&str; 3] = ["src", "../master/src", "../fleet/src"];

/// Each type that is serialized or mapped, and each constant that sizes the shared memory, without comments.
fn definitions(path: &Path, found: &mut Vec<String>) {
    let name = path.file_name().unwrap().to_str().unwrap();
    let is_of_ctl = path.parent().unwrap().ends_with("control") && name != "server.rs";
    if is_of_ctl || ["stored", "log", "tests", "tests.rs"].contains(&name) {
        return;
    }
    if path.is_dir() {
        return fs::read_dir(path)
            .unwrap()
            .for_each(|entry| definitions(&entry.unwrap().path(), found));
    }
    let text = fs::read_to_string(path).unwrap();
    let mut lines = text.lines().filter(|line| !line.trim_start().starts_with("//"));
    while let Some(first) = lines.next() {
        let is_type = first.starts_with("#[repr(")
            || (first.starts_with("#[derive(") && first.to_lowercase().contains("serialize"));
        let is_size =
            path.starts_with("src/ipc") && first.contains("const ") && first.contains(": usize =");
        let is_one_line = is_size || first.contains("type Saved");
        if is_type || is_one_line {
            let (mut item, mut last) = (first.to_owned(), first);
            while last != "}" && (last.starts_with(' ') || !last.ends_with(';')) && !is_one_line {
                last = lines.next().unwrap();
                item += last;
            }
            found.push(item.split_whitespace().collect());
        }
    }
}

#[test]
fn the_private_formats_are_those_of_this_protocol() {
    let mut found = Vec::new();
    FOLDERS.iter().for_each(|folder| definitions(Path::new(folder), &mut found));
    found.sort();
    for name in ["structRow", "enumCommand", "structSnapshot"] {
        assert!(found.iter().any(|item| item.contains(name)), "{name} has not been found");
    }
    assert_eq!((PROTOCOL, stable_hash(found.concat().as_bytes())), PINNED);
}
