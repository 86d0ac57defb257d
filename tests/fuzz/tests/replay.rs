//! Each target on its seeds, and on the inputs in `found`, each of which once broke the product.

use std::fs;
use std::path::Path;

use ferrule_fuzz::{TARGETS, mutate_words};

#[test]
fn seeds_are_accepted() {
    for target in &TARGETS {
        let seeds = (target.seeds)();
        assert!(!seeds.is_empty(), "{} has no seeds", target.name);
        for (number, seed) in seeds.iter().enumerate().step_by(1 + seeds.len() / 40) {
            assert!((target.run)(seed), "seed {number} of {} is refused", target.name);
        }
    }
}

#[test]
fn what_was_found_stays_mended() {
    for folder in fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("found")).unwrap() {
        let folder = folder.unwrap();
        let target = TARGETS.iter().find(|it| it.name == folder.file_name()).unwrap();
        for file in fs::read_dir(folder.path()).unwrap().map(|it| it.unwrap().path()) {
            println!("{}", file.display());
            let is_valid = !file.file_name().unwrap().to_string_lossy().starts_with("bad-");
            assert_eq!((target.run)(&fs::read(&file).unwrap()), is_valid, "{}", file.display());
        }
    }
}

#[test]
fn a_word_changes_whole() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut changed = std::iter::repeat_with(|| mutate_words(b"tensor<2x2xf32>", &mut random));
    assert!(changed.by_ref().take(1000).any(|it| it == b"tensor<17x17xf32>"));
    assert!(changed.take(1000).any(|it| it == b"tensor<2x2xui8>"));
}
