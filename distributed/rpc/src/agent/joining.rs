//! Starting an agent, and bringing it into its group.

use std::io::ErrorKind;
use std::sync::{Arc, OnceLock, Weak};

use ferrule_core::sync::{Condvar, Mutex};
use ferrule_core::{Error, ForkGuard, Result};
use ferrule_transport::{Bell, Card, DialError, Label, Link, Patience, Porter, Settings, dial};

use super::driver::Spinners;
use super::state::State;
use super::{Agent, Shared, Staff};
use crate::frame::Frame;
use crate::peer::Peer;
use crate::rendezvous::Newcomer;
use crate::{Member, Rendezvous, WorkerId};

/// The first word of a label. The other two are the dialer's id.
const PROTOCOL: u32 = u32::from_le_bytes(*b"rpc1");

/// Who a worker is, and where it finds the others.
#[derive(Clone)]
pub struct Options {
    /// Its name, which no other member has.
    pub name: String,
    /// Its number, which no other member has.
    pub rank: u64,
    /// With a size, joining waits for the whole group. With none, workers come and go.
    pub group_size: Option<u64>,
    /// How many requests may run at once, apart from those that have stepped aside.
    pub threads: usize,
    /// Where the members are listed.
    pub rendezvous: Rendezvous,
    /// The job's key and the network.
    pub settings: Settings,
}

pub(super) fn label(me: WorkerId) -> Label {
    [PROTOCOL, (me.0 >> 32) as u32, me.0 as u32]
}

impl Shared {
    fn adopt(&self, id: WorkerId, link: Link, was_dialed: bool) {
        let peer = Arc::new(Peer::new(id, link));
        let is_open = self.state.lock().roster.is_open;
        // No other thread can send on it yet, so this is first.
        peer.send(&Frame::Hello { member: self.me.clone(), is_open }, &[]);
        self.change(|state| {
            let is_new = !state.links.contains_key(&id) && state.roster.member(id).is_none();
            if is_new && state.check_open().is_ok() {
                if was_dialed {
                    state.roster.expect_hello(id);
                }
                state.links.insert(id, peer);
                state.have_links_changed = true;
            }
        });
    }
}

impl Agent {
    /// Joins a group. Requests that come meanwhile wait for the binding's first thread.
    pub fn join(options: &Options, patience: Patience<'_>) -> Result<Self> {
        let Options { rank, group_size, threads, .. } = *options;
        if let Some(size) = group_size.filter(|&size| rank >= size) {
            let text = format!("there is no rank {rank} in a group of {size}");
            return Err(Error::invalid_argument(text));
        } else if threads == 0 {
            return Err(Error::invalid_argument("a worker needs at least one thread"));
        }
        let (agent, card) = Self::start(options)?;
        agent
            .meet(options, &card, patience)
            .inspect_err(|cause| agent.close_with(cause.message()))?;
        Ok(agent)
    }

    fn start(options: &Options) -> Result<(Self, Card)> {
        let failed = |cause| Error::resource_exhausted(format!("cannot start RPC: {cause}"));
        let bell = Arc::new(Bell::new().map_err(failed)?);
        // Nobody can dial before the card is listed, and by then this is set.
        let host = Arc::new(OnceLock::<Weak<Shared>>::new());
        let found = host.clone();
        let (card, porter) =
            Porter::anywhere(&options.settings, move |[protocol, high, low], link| {
                if let Some(shared) =
                    found.get().and_then(Weak::upgrade).filter(|_| protocol == PROTOCOL)
                {
                    shared.adopt(WorkerId(u64::from(high) << 32 | u64::from(low)), link, false);
                }
            })?;
        let Options { rank, group_size, threads, .. } = *options;
        let me =
            Member { id: WorkerId(card.number()), name: (*options.name).into(), rank, group_size };
        let shared = Arc::new_cyclic(|agent| Shared {
            state: Mutex::new(State::new(me.clone(), threads, bell.clone(), agent.clone())),
            me,
            changed: Condvar::default(),
            peers: Mutex::default(),
            has_work: false.into(),
            is_ticking: false.into(),
            spinners: Spinners::new(),
            bytes_sent: 0.into(),
            bytes_shared: 0.into(),
            process: ForkGuard::new(),
        });
        host.get_or_init(|| Arc::downgrade(&shared));
        let (own, builder) = (shared.clone(), std::thread::Builder::new());
        let driver = builder.name("ferrule-rpc".into()).spawn(move || own.drive(&bell));
        let staff =
            Staff { enrolment: None, porter: Some(porter), driver: Some(driver.map_err(failed)?) };
        Ok((Self { shared, staff: Mutex::new(staff) }, card))
    }

    fn meet(&self, options: &Options, card: &Card, patience: Patience<'_>) -> Result<()> {
        let (shared, weak, settings) = (&self.shared, self.weak(), &options.settings);
        let has_gone = move |worker| {
            let is_gone = |it: Arc<Shared>| {
                it.state.lock().roster.entry(worker).is_some_and(|entry| !entry.is_linked)
            };
            weak.upgrade().is_some_and(is_gone)
        };
        let newcomer = Newcomer { settings, card, rank: options.rank, patience };
        let (enrolment, earlier) = options.rendezvous.enrol(&newcomer, has_gone)?;

        // A full mesh has many queues, so in a large group they are short.
        let is_large = options.group_size.unwrap_or(earlier.len() as u64) > 16;
        let capacity = if is_large { Link::WINDOW } else { 4 * Link::WINDOW };
        let mut setback = String::new();
        for card in &earlier {
            match dial(settings, card, label(shared.me.id), capacity, patience) {
                Ok(link) => shared.adopt(WorkerId(card.number()), link, true),
                Err(DialError::Final(error)) => return Err(error),
                Err(DialError::Unreachable(cause))
                    if cause.kind() == ErrorKind::ConnectionRefused =>
                {
                    enrolment.strike(card);
                }
                Err(DialError::Unreachable(cause)) => {
                    tracing::warn!("a listed worker cannot be reached: {cause}");
                    setback = format!("; a listed worker cannot be reached: {cause}");
                }
            }
        }

        let await_roster = |is_done: fn(&State) -> Result<bool>| {
            let check = |state: &mut State| Ok(is_done(state)?.then_some(()));
            shared.wait_for(patience, Patience::SLICE, check)?.ok_or_else(|| {
                let (late, limit) = (shared.state.lock().roster.name_the_late(), patience.limit());
                Error::deadline_exceeded(format!("{late} did not join within {limit:?}{setback}"))
            })
        };
        await_roster(|state| state.roster.has_met_all())?;
        if options.group_size.is_some() {
            shared.state.lock().roster.is_open = false;
        }
        // The first worker to be done may go on to meet another group in the same place.
        let enrolment =
            Some(enrolment).filter(|it| options.group_size.is_none() || !it.is_keeper());
        self.staff.lock().enrolment = enrolment;
        shared.change(|state| {
            state.roster.is_ready = true;
            state.broadcast(&Frame::Ready);
        });
        await_roster(|state| state.roster.has_joined())
    }
}
