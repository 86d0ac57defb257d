//! Links between threads, over real sockets and shared memory.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use ferrule_core::Code;
use ferrule_transport::{
    Card, Closed, DialError, Link, Listener, Medium, Patience, Settings, dial, wait,
};

const LONG: Duration = Duration::from_secs(60);

fn settings(key: &str) -> Settings {
    Settings::new(key.as_bytes(), Some("127.0.0.1"), None).unwrap()
}

fn call(settings: &Settings, card: &Card, capacity: usize) -> Result<Link, DialError> {
    dial(settings, card, [1, 2, 3], capacity, Patience::new(LONG, &|| Ok(())))
}

fn pair(medium: Medium) -> (Link, Link) {
    let listener = Listener::new(&settings("key")).unwrap();
    let card = Card::parse(listener.card().to_string().as_bytes()).unwrap();
    let dialed = match medium {
        Medium::SharedMemory => call(&settings("key"), &card, 1),
        Medium::LocalSocket => call(&settings("key"), &card, 0),
        Medium::Tcp => call(&settings("key").without_shared_memory(), &card, 1),
    };
    let (dialed, (label, accepted)) = (dialed.unwrap(), listener.accept(LONG).unwrap());
    assert_eq!((label, dialed.medium(), accepted.medium()), ([1, 2, 3], medium, medium));
    (dialed, accepted)
}

#[test]
fn every_byte_arrives_in_order_and_then_the_end() {
    let bytes: Vec<u8> = (0..3_000_000_u32).map(|at| (at % 251) as u8).collect();
    for medium in [Medium::SharedMemory, Medium::LocalSocket, Medium::Tcp] {
        let (mut sender, mut receiver) = pair(medium);
        let mut got = Vec::<u8>::new();
        std::thread::scope(|scope| {
            let mut rest = &bytes[..];
            scope.spawn(move || {
                while !rest.is_empty() {
                    let (head, body) = rest.split_at(rest.len() % 37);
                    match sender.send(head, &body[..body.len().min(70_001)]).unwrap() {
                        0 => wait(&mut [&mut sender], None, Duration::MAX),
                        count => rest = &rest[count..],
                    }
                }
            });
            let mut chunk = vec![0; 9001];
            for turn in 0.. {
                let wanted = (turn * 7919 % Link::WINDOW).min(bytes.len() - got.len());
                while receiver.peek(wanted).unwrap().is_none() {
                    wait(&mut [&mut receiver], None, Duration::MAX);
                }
                got.extend(&receiver.unread()[..wanted]);
                receiver.consume(wanted);
                match receiver.receive(&mut chunk) {
                    Ok(0) => wait(&mut [&mut receiver], None, Duration::MAX),
                    Ok(count) => got.extend(&chunk[..count]),
                    Err(Closed) => break,
                }
            }
        });
        assert!(got == bytes, "{medium:?}");
    }
}

#[test]
fn another_key_is_refused_with_advice() {
    let listener = Listener::new(&settings("key")).unwrap();
    for other in [settings("other"), settings("other").without_shared_memory()] {
        let Err(DialError::Final(error)) = call(&other, listener.card(), 1) else { panic!() };
        assert_eq!(error.code(), Code::Unauthenticated);
        assert!(error.message().contains("FERRULE_TOKEN"));
    }
    assert!(listener.accept(Duration::from_millis(10)).is_none());
}

#[test]
fn silence_and_noise_hold_up_nobody() {
    let listener = Listener::new(&settings("key")).unwrap();
    let card = listener.card().to_string();
    let address = card.split(' ').nth(2).unwrap();
    let _silent = TcpStream::connect(address).unwrap();
    let mut noisy = TcpStream::connect(address).unwrap();
    noisy.write_all(&[b'x'; 64]).unwrap();
    assert_eq!(noisy.read(&mut [0]).unwrap(), 0);
    call(&settings("key").without_shared_memory(), listener.card(), 0).unwrap();
    assert!(listener.accept(LONG).is_some());
}

#[test]
fn a_card_reaches_only_its_own_listener() {
    let listener = Listener::new(&settings("key")).unwrap();
    let old = format!("{:032x}{}", 7, &listener.card().to_string()[32..]);
    let old = Card::parse(old.as_bytes()).unwrap();
    for settings in [settings("key"), settings("key").without_shared_memory()] {
        assert!(matches!(call(&settings, &old, 1), Err(DialError::Unreachable(_))));
    }
}

#[test]
fn an_unknown_interface_is_an_error_that_lists_the_real_ones() {
    let error = Settings::new(b"key", None, Some("nonesuch0")).err().unwrap();
    assert!(error.message().contains("lo (127.0.0.1)"), "{error}");
}
