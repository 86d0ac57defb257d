//! Holds our declarations to XLA's own header, by having the C compiler compare them.
//!
//! `PJRT_PACKAGE` names a folder whose `include` has the header, and perhaps those of extensions.
//! What came after that header's version is left out.

use std::fmt::Write as _;
use std::io::Write as _;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use ferrule_pjrt_abi::{ELEMENT_TYPES, declarations};

/// What a name has in common in C and in Rust.
fn plain(name: &str) -> String {
    name.trim_start_matches("r#").replace("PJRT_", "").replace('_', "").to_lowercase()
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|letter: char| letter != '_' && !letter.is_alphanumeric())
}

/// The name and the body of the struct that is `wanted` in Rust.
fn find_struct<'a>(headers: &'a str, wanted: &str) -> Option<(&'a str, &'a str)> {
    headers.match_indices("struct PJRT_").find_map(|(at, _)| {
        let (name, rest) = headers[at + "struct ".len()..].split_once(char::is_whitespace)?;
        let body = rest.strip_prefix('{')?.split_once("\n}")?.0;
        (plain(name) == plain(wanted)).then_some((name, body))
    })
}

#[test]
fn layouts_and_numbers_are_those_of_the_header() {
    let package = std::env::var_os("PJRT_PACKAGE").expect("PJRT_PACKAGE names XLA's CPU plugin");
    let include = PathBuf::from(package).join("include");
    let names = ["pjrt_c_api", "pjrt_c_api_layouts_extension", "pjrt_c_api_shardings_extension"];
    let read = |name| std::fs::read_to_string(include.join(name).with_extension("h")).ok();
    let text: String = names.into_iter().filter_map(read).collect();
    let code = text.lines().filter(|line| !line.starts_with("#include \""));
    let headers: String = code.flat_map(|line| [line.split("//").next().unwrap(), "\n"]).collect();

    let (mut checks, mut count) = (String::new(), 0);
    let mut check = |left: String, right: usize| {
        writeln!(checks, "_Static_assert({left} == {right}, \"{left}\");").unwrap();
        count += 1;
    };
    for declaration in declarations() {
        let Some((name, body)) = find_struct(&headers, declaration.name) else { continue };
        let mut is_newer = false;
        for &(field, offset, size) in declaration.fields {
            // C's unions have no name.
            if let ("NamedValue", "value") | ("BufferMemoryLayout", "layout") =
                (declaration.name, field)
            {
                continue;
            }
            // A field's type may have much the same name.
            let names = words(body).filter(|word| plain(word) == plain(field));
            let found = names.min_by_key(|word| word.starts_with("PJRT_"));
            let Some(field) = found else {
                is_newer = true;
                continue;
            };
            assert!(!is_newer, "{name} lacks a field that we have before {field}");
            check(format!("offsetof(struct {name}, {field})"), offset);
            check(format!("sizeof(((struct {name}*)0)->{field})"), size);
        }
    }
    for (element, number) in ELEMENT_TYPES {
        let name = format!("PJRT_Buffer_Type_{element:?}").replace("Pred", "PRED");
        if words(&headers).any(|word| word == name) {
            check(name, number as usize);
        }
    }
    assert!(count > 1200, "only {count} facts were found in {include:?}");

    let mut compiler = Command::new("cc");
    compiler.args(["-std=c11", "-fsyntax-only", "-xc", "-"]).stdin(Stdio::piped());
    let mut compiler = compiler.spawn().unwrap();
    compiler.stdin.take().unwrap().write_all((headers + &checks).as_bytes()).unwrap();
    assert!(compiler.wait().unwrap().success());
}
