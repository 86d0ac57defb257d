//! Seeded runs of whole groups, on a network that reorders and repeats, with workers that crash.
//!
//! A value is an `Rc`, so the simulation sees for itself when its owner has let go of it.

use std::cell::Cell;
use std::collections::HashMap;
use std::rc::{Rc, Weak};

use fastrand::Rng;

use super::{Accepted, Ledger, Letter, Output, RefId, Ticket};
use crate::WorkerId;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Content {
    #[default]
    Awaited,
    Made,
    Orphaned,
}

type Value = Rc<Cell<Content>>;

#[derive(Clone, Copy)]
enum Packet {
    Ticket(Ticket),
    Letter(Letter),
    /// The link has closed. What it has not delivered by then is lost.
    End,
}

struct Worker {
    ledger: Ledger<Value>,
    /// What its program holds, with the value if it is the owner.
    handles: Vec<(RefId, Option<Value>)>,
}

/// How often the runs reached the cases that they are there for.
#[derive(Debug, Default)]
struct Reach {
    forwarded_unconfirmed: usize,
    accepted_from_the_dead: usize,
    repeats: usize,
    orphans: usize,
}

struct Group<'a> {
    seed: u64,
    random: Rng,
    workers: Vec<Option<Worker>>,
    /// Sender, receiver and packet.
    network: Vec<(usize, usize, Packet)>,
    /// Packets from the first to the second are all but stuck.
    slow_link: (usize, usize),
    made: HashMap<RefId, Weak<Cell<Content>>>,
    /// A worker that is cut off from an owner is dead to it, and so may lose values.
    has_cut: bool,
    reach: &'a mut Reach,
}

fn id(worker: usize) -> WorkerId {
    WorkerId(worker as u64)
}

impl<'a> Group<'a> {
    fn new(seed: u64, reach: &'a mut Reach) -> Self {
        let mut random = Rng::with_seed(seed);
        let size = random.usize(2..=6);
        let worker = |me| {
            let mut ledger = Ledger::new(id(me));
            (0..size).filter(|&other| other != me).for_each(|other| ledger.meet(id(other)));
            Some(Worker { ledger, handles: Vec::new() })
        };
        let (workers, slow_link) = ((0..size).map(worker).collect(), (random.usize(..size), 0));
        let (network, made, has_cut) = Default::default();
        Self { seed, random, workers, network, slow_link, made, has_cut, reach }
    }

    fn living(&self) -> Vec<usize> {
        (0..self.workers.len()).filter(|&at| self.workers[at].is_some()).collect()
    }

    /// One step of the program of a worker.
    fn act(&mut self, me: usize, may_create: bool) {
        let other = (me + self.random.usize(1..self.workers.len())) % self.workers.len();
        let Some(Worker { ledger, handles }) = &mut self.workers[me] else { return };
        let mut ticket = None;
        if may_create && self.random.bool() {
            let (name, value) = (ledger.name(id(me)), Rc::new(Cell::new(Content::Made)));
            self.made.insert(name, Rc::downgrade(&value));
            handles.push((name, Some(value)));
        } else if may_create {
            let name = ledger.name(id(other));
            ticket = ledger.create(name);
            handles.push((name, None));
        } else if let Some(at) = self.random.choice(0..handles.len()) {
            if self.random.u8(..5) < 3 {
                ticket = match &handles[at] {
                    (name, Some(value)) => ledger.lend(*name, value, id(other)),
                    (name, None) => {
                        self.reach.forwarded_unconfirmed += ledger.is_registering(*name) as usize;
                        ledger.forward(*name, id(other))
                    }
                };
            }
            if (ticket.is_none() || self.random.bool())
                && let (name, None) = handles.swap_remove(at)
            {
                ledger.drop_handle(name);
            }
        }
        self.network.extend(ticket.map(|ticket| (me, other, Packet::Ticket(ticket))));
        self.collect(me);
    }

    fn crash(&mut self, victim: usize) {
        self.workers[victim] = None;
        let ends = self.living().into_iter().map(|other| (victim, other, Packet::End));
        self.network.extend(ends);
    }

    fn cut(&mut self, one: usize, other: usize) {
        self.has_cut = true;
        self.network.extend([(one, other, Packet::End), (other, one, Packet::End)]);
    }

    fn deliver(&mut self) {
        let Some(at) = self.random.choice(0..self.network.len()) else { return };
        let (from, to, packet) = self.network[at];
        if (from, to) == self.slow_link && self.random.u8(..20) > 0 {
            return;
        }
        match self.random.u8(..6) {
            0 => self.reach.repeats += 1,
            _ => _ = self.network.swap_remove(at),
        }
        let is_from_the_dead = self.workers[from].is_none();
        let Some(Worker { ledger, handles }) = &mut self.workers[to] else { return };
        match packet {
            Packet::Letter(letter) => ledger.handle_letter(id(from), letter),
            Packet::End => ledger.handle_loss(id(from)),
            Packet::Ticket(ticket) => match ledger.accept(id(from), ticket) {
                None => {}
                Some(Accepted::Borrowed) => {
                    self.reach.accepted_from_the_dead += is_from_the_dead as usize;
                    handles.push((ticket.id, None));
                }
                Some(Accepted::Owned(value)) if ticket.creates => {
                    assert_eq!(value.replace(Content::Made), Content::Awaited, "{}", self.seed);
                    self.made.insert(ticket.id, Rc::downgrade(&value));
                }
                Some(Accepted::Owned(value)) => handles.push((ticket.id, Some(value))),
            },
        }
        self.collect(to);
    }

    fn collect(&mut self, me: usize) {
        let Some(worker) = &mut self.workers[me] else { return };
        for output in worker.ledger.take_outputs() {
            match output {
                Output::Send(to, it) => self.network.push((me, to.0 as usize, Packet::Letter(it))),
                Output::Orphaned(_, value) => {
                    self.reach.orphans += 1;
                    value.set(Content::Orphaned);
                }
                Output::Confirmed(_) | Output::Freed(..) => {}
            }
        }
    }

    /// The handles of living workers on values of living owners.
    fn handles(&self) -> impl Iterator<Item = &(RefId, Option<Value>)> {
        let all = self.workers.iter().flatten().flat_map(|worker| &worker.handles);
        all.filter(|(name, _)| self.workers[name.owner.0 as usize].is_some())
    }

    fn check_nothing_is_freed_early(&self) {
        for (name, own) in self.handles().filter(|_| !self.has_cut) {
            let Some(made) = self.made.get(name) else { continue };
            let value =
                made.upgrade().unwrap_or_else(|| panic!("seed {}: {name:?} went", self.seed));
            assert!(own.as_ref().is_none_or(|own| Rc::ptr_eq(own, &value)), "{}", self.seed);
        }
    }

    fn drain(&mut self) {
        while !self.network.is_empty() {
            self.deliver();
            self.check_nothing_is_freed_early();
        }
    }

    /// With nothing in flight, a value lives only if it is held, and nobody waits for one in vain.
    fn check_nothing_leaks(&self) {
        for (name, value) in &self.made {
            let is_held = self.handles().any(|handle| handle.0 == *name);
            assert!(is_held || value.strong_count() == 0, "seed {}: {name:?} leaks", self.seed);
        }
        for worker in self.workers.iter().flatten() {
            assert_eq!(worker.ledger.borrowings().1, 0, "seed {}", self.seed);
            let is_awaited = |(value, _): (&Value, _)| value.get() == Content::Awaited;
            assert!(self.has_cut || !worker.ledger.holders().any(is_awaited), "{}", self.seed);
        }
    }

    fn run(&mut self, allows_cuts: bool) {
        let (activity, crashes) = (self.random.u32(15..70), self.random.u32(..4));
        for step in 0..self.random.usize(20..200) {
            let living = self.living();
            let one = living[self.random.usize(..living.len())];
            match self.random.u32(..100) {
                roll if roll < crashes && living.len() > 1 => match allows_cuts && one != living[0]
                {
                    true => self.cut(one, living[0]),
                    false => self.crash(one),
                },
                roll if roll < activity => {
                    let may_create = step < 3 || self.random.u8(..8) == 0;
                    self.act(one, may_create);
                }
                _ => self.deliver(),
            }
            self.check_nothing_is_freed_early();
        }
        self.drain();
        self.check_nothing_leaks();

        for me in self.living() {
            let Worker { ledger, handles } = self.workers[me].as_mut().unwrap();
            handles.drain(..).filter(|it| it.1.is_none()).for_each(|it| ledger.drop_handle(it.0));
            self.collect(me);
        }
        self.drain();
        self.check_nothing_leaks();
        for Worker { ledger, .. } in self.workers.iter().flatten() {
            assert_eq!(ledger.borrowings().0, 0, "seed {}", self.seed);
            assert!(self.has_cut || ledger.holders().len() == 0, "seed {}", self.seed);
        }
    }
}

fn seeds() -> std::ops::Range<u64> {
    0..std::env::var("FERRULE_TEST_SEEDS").map_or(10_000, |count| count.parse().unwrap())
}

#[test]
fn no_value_goes_early_and_none_leaks() {
    let mut reach = Reach::default();
    seeds().for_each(|seed| Group::new(seed, &mut reach).run(false));
    let Reach { forwarded_unconfirmed, accepted_from_the_dead, repeats, orphans } = reach;
    let counts = [forwarded_unconfirmed, accepted_from_the_dead, repeats, orphans];
    assert!(counts.iter().all(|&count| count > 50), "{reach:?}");
}

#[test]
fn a_cut_between_two_living_workers_leaks_no_value() {
    seeds().step_by(4).for_each(|seed| Group::new(seed, &mut Reach::default()).run(true));
}
