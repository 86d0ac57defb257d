//! Agents in one process, beside a peer that has the key and breaks the protocol.

use std::sync::Arc;
use std::thread;
use std::time::Duration;

use ferrule_core::Code;
use ferrule_transport::{Card, Link, Patience, Settings, dial};

use super::joining::label;
use crate::frame::{Frame, Parcel, Place, Purpose};
use crate::{Agent, Member, Options, Outgoing, Part, Rendezvous, Task, WorkerId};

const LIMIT: Duration = Duration::from_secs(60);

fn patience() -> Patience<'static> {
    Patience::new(LIMIT, &|| Ok(()))
}

fn send(bytes: &[u8]) -> Outgoing<'_> {
    Outgoing { parts: vec![Part::Borrowed(bytes)], references: Vec::new() }
}

/// A worker that sends back what it gets.
fn start(options: &Options, name: &str, rank: u64) -> Arc<Agent> {
    let options = Options { name: name.into(), rank, ..options.clone() };
    let agent = Arc::new(Agent::join(&options, patience()).unwrap());
    let own = agent.clone();
    thread::spawn(move || {
        while own.await_task() {
            while let Some(assignment) = own.take_task() {
                if let Task::Serve(request) = assignment.task {
                    let blobs = request.message.blobs.unwrap();
                    own.reply(request.from, request.call, send(blobs[0].bytes())).unwrap();
                }
            }
        }
    });
    agent
}

fn check_echo(agent: &Agent, to: &str, length: usize) {
    let bytes: Vec<_> = (0..length).map(|at| (at % 251) as u8).collect();
    let call = agent.call(agent.find_name(to).unwrap(), send(&bytes), LIMIT, None).unwrap();
    agent.wait(&call, LIMIT).unwrap().unwrap();
    assert!(call.take_reply().unwrap().blobs.unwrap()[0].bytes() == bytes);
}

fn await_closing(mut link: Link) {
    let patience = patience();
    while link.receive(&mut [0; 256]).is_ok() {
        assert!(patience.lasts().unwrap(), "the link stayed open");
        ferrule_transport::wait(&mut [&mut link], None, Patience::SLICE);
    }
}

#[test]
fn a_malformed_frame_closes_its_link_alone() {
    let bytes = |frame: Frame| {
        let mut bytes = Vec::new();
        frame.write(&mut bytes);
        bytes
    };
    let (places, tickets) = (vec![Place { length: 1 << 40, segment: None }], Vec::new());
    let huge = bytes(Frame::Parcel(Parcel { purpose: Purpose::Request, call: 0, places, tickets }));
    let bad: [&[u8]; 5] = [&[0; 4], &[0xff; 4], &[1, 0, 0, 0, 99], &[2, 0, 0, 0, 2, 2], &huge];

    let shared = Settings::new(b"key", Some("127.0.0.1"), None).unwrap();
    for settings in [shared.clone(), shared.without_shared_memory()] {
        let path = std::env::temp_dir().join(format!("ferrule-rpc-{}", std::process::id()));
        let rendezvous = Rendezvous::File(path.clone());
        let (name, rank, group_size) = Default::default();
        let options = Options { name, rank, group_size, threads: 1, rendezvous, settings };
        let (server, client) = (start(&options, "server", 0), start(&options, "client", 1));
        let list = std::fs::read(path.with_added_extension("ferrule")).unwrap();
        let card = Card::parse(&list).unwrap();

        for (id, bad) in (1..).map(WorkerId).zip(bad) {
            let member = Member { id, name: "rogue".into(), rank: 2, group_size: None };
            let hello = bytes(Frame::Hello { member, is_open: true });
            let mut link = dial(&options.settings, &card, label(id), 1, patience()).unwrap();
            assert_eq!(link.send(&hello, bad), Ok(hello.len() + bad.len()));
            await_closing(link);
            let cause = server.check_present(id).unwrap_err();
            assert_eq!(cause.code(), Code::Unavailable);
            assert!(cause.message().contains("malformed"), "{cause}");
            [0, 1, 40_000, 3 << 20].into_iter().for_each(|it| check_echo(&client, "server", it));
        }
        for agent in [client, server] {
            assert!(agent.wind_down(patience()).unwrap().is_empty());
            agent.close();
        }
        assert!(!path.with_added_extension("ferrule").exists());
    }
}
