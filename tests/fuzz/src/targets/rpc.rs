//! The frames of RPC, from a rogue that holds the key. The worker must then shut down in good order.
//!
//! The input is what the rogue sends. [`WORKER`] stands for the worker's id, which is random.

use std::time::Instant;

use ferrule_rpc::{Agent, Options, Outgoing, Part, Rendezvous, Task};
use ferrule_transport::{Card, Link, dial, wait};

use super::{LIMIT, LINGER, loopback, patience};
use crate::accepted;

const WORKER: u64 = u64::from_le_bytes(*b"<worker>");
const ROGUE: u64 = 7;

pub fn run(input: &[u8]) -> bool {
    let folder = tempfile::tempdir().unwrap();
    let (path, settings) = (folder.path().join("group"), loopback(input.len() % 4 != 3));
    let rendezvous = Rendezvous::File(path.clone());
    let options = Options {
        name: "worker".into(),
        rank: 0,
        group_size: None,
        threads: 1,
        rendezvous,
        settings,
    };
    let agent = &Agent::join(&options, patience()).unwrap();
    let card = Card::parse(&std::fs::read(path.with_added_extension("ferrule")).unwrap()).unwrap();

    let mut bytes = input.to_vec();
    for at in 0..bytes.len() {
        if bytes[at..].starts_with(&WORKER.to_le_bytes()) {
            bytes[at..at + 8].copy_from_slice(&card.number().to_le_bytes());
        }
    }
    std::thread::scope(|scope| {
        scope.spawn(|| serve(agent));
        let label = [u32::from_le_bytes(*b"rpc1"), 0, ROGUE as u32];
        let link = dial(&options.settings, &card, label, 1, patience()).unwrap();
        let is_heard = speak(link, &bytes, seeds().iter().any(|seed| seed == input));
        let outcome = agent.wind_down(patience());
        agent.close();
        outcome.expect("a peer that has gone holds up nothing");
        is_heard
    })
}

/// Answers each request with its own parts and references.
fn serve(agent: &Agent) {
    while agent.await_task() {
        while let Some(assignment) = agent.take_task() {
            if let Task::Serve(request) = assignment.task {
                let blobs = accepted(request.message.blobs).unwrap_or_default();
                let short = blobs.iter().map(|it| it.bytes()).filter(|it| it.len() < Link::WINDOW);
                let parts = short.map(Part::Borrowed).collect();
                let references = request.message.references.iter().collect();
                accepted(agent.reply(request.from, request.call, Outgoing { parts, references }));
            }
        }
    }
}

/// Sends the bytes, and tells whether the seeds' request was answered before the worker went quiet.
fn speak(mut link: Link, bytes: &[u8], is_patient: bool) -> bool {
    _ = link.send(&[], bytes);
    let (mut heard, mut chunk, start) = (Vec::<u8>::new(), [0; 4096], Instant::now());
    let mut is_answered = false;
    while start.elapsed() < if is_patient && !is_answered { LIMIT } else { LINGER } {
        match link.receive(&mut chunk) {
            Ok(0) => wait(&mut [&mut link], None, LINGER),
            Ok(count) => heard.extend(&chunk[..count]),
            Err(_) => break,
        }
        is_answered = heard.windows(4).any(|it| it == b"ping");
    }
    is_answered
}

/// A frame, as `frame.rs` has it: bytes, then words, then more bytes.
fn frame(kind: &[u8], words: &[u64], tail: &[u8]) -> Vec<u8> {
    let words = Vec::from_iter(words.iter().flat_map(|word| word.to_le_bytes()));
    let head = [kind, &words, tail].concat();
    [&(head.len() as u32).to_le_bytes()[..], &head].concat()
}

pub fn seeds() -> Vec<Vec<u8>> {
    let greeting =
        [frame(&[1, 1], &[ROGUE, 1, 0], b"rogue"), frame(&[2], &[], &[]), frame(&[3], &[], &[])];
    let ping = [frame(&[10, 0], &[1, 1, 4, 0], &[]), b"ping".into()];
    let letter = |note: u8, words: &[u64]| {
        frame(&[&[8][..], &1_u64.to_le_bytes(), &[note]].concat(), words, &[])
    };
    let mut others = vec![
        frame(&[4], &[], &[]),
        frame(&[7], &[1, 1], &[1]),
        frame(&[9], &[1], &[]),
        frame(&[10, 0], &[2, 1, 40_000, 1], &[]),
        frame(&[10, 0], &[2, 0, ROGUE, ROGUE, 1, 1], &[0]),
        frame(&[10, 1], &[2, 0, WORKER, ROGUE, 1, 1], &[1]),
        frame(&[10, 2], &[2, 0], &[]),
        letter(2, &[WORKER, ROGUE, 1, 1]),
    ];
    others.extend([0, 1, 3].map(|note| letter(note, &[WORKER, ROGUE, 1])));
    others.extend((4..8).map(|note| letter(note, &[ROGUE + 1])));
    others.into_iter().map(|other| [greeting.concat(), ping.concat(), other].concat()).collect()
}
