//! The coordinator's stored state. A service starts on it, reports, stops, and starts again.

use std::fs;
use std::sync::atomic::{AtomicU8, Ordering};

use ferrule_coordination::{ClientOptions, Service, ServiceOptions, operator};

use crate::accepted;

const NODES: u32 = 4;

/// Puts the checksums right, or no change would get past them. The format is in `journal.rs`.
fn seal(bytes: &mut [u8]) -> Option<()> {
    fn write_sum(bytes: &mut [u8], covered: std::ops::Range<usize>, at: usize) -> Option<()> {
        let sum = crc32fast::hash(bytes.get(covered)?).to_le_bytes();
        bytes.get_mut(at..at + 4).map(|place| place.copy_from_slice(&sum))
    }
    write_sum(bytes, 0..20, 20)?;
    let mut at = 24;
    loop {
        let end = at + 12 + u32::from_le_bytes(*bytes.get(at..)?.first_chunk()?) as usize;
        write_sum(bytes, at + 12..end, at + 4);
        write_sum(bytes, at..at + 8, at + 8)?;
        at = end;
    }
}

pub fn run(input: &[u8]) -> bool {
    let (folder, mut bytes) = (tempfile::tempdir().unwrap(), input.to_vec());
    if bytes.len() % 8 != 7 {
        seal(&mut bytes);
    }
    let file = folder.path().join("journal");
    fs::write(&file, &bytes).unwrap();
    let start = || {
        // One loopback address has too few ports for those that linger after closing.
        static HOST: AtomicU8 = AtomicU8::new(0);
        let address = format!("127.0.{}.1:0", HOST.fetch_add(1, Ordering::Relaxed));
        let mut options = ServiceOptions::default();
        options.state_dir = Some(folder.path().into());
        Service::start(&address, NODES, options)
    };
    let Some(service) = accepted(start()) else {
        assert!(fs::read(&file).unwrap() == bytes, "a damaged file was changed");
        return false;
    };
    let status = operator::status(&service.address().to_string(), &ClientOptions::default());
    let status = status.unwrap();
    assert!(!status.to_json().is_empty() && !status.to_string().is_empty());
    service.shutdown().unwrap();
    start().expect("it reads its own snapshot").shutdown().unwrap();
    true
}

pub fn seeds() -> Vec<Vec<u8>> {
    vec![include_bytes!("../../../../distributed/coordination/fixtures/journal-v1.bin").into()]
}
