//! What workers say to each other, as bytes.
//!
//! A frame is the length of its head in four bytes, and the head: a kind, then that kind's fields.
//! A parcel's head is followed by those of its parts that are not in shared memory. All numbers are
//! little-endian.

use crate::census::Report;
use crate::ledger::{Letter, Note, Ticket};
use crate::{MOST_MESSAGE_BYTES, Member, RefId, WorkerId};

pub(crate) const MOST_HEAD_BYTES: usize = 256 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Purpose {
    Request,
    /// A request whose result stays with the receiver, under its last reference.
    Creation,
    Reply,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Place {
    pub(crate) length: u64,
    /// The sender's segment that has the bytes. With none, they follow the head.
    pub(crate) segment: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Parcel {
    pub(crate) purpose: Purpose,
    pub(crate) call: u64,
    pub(crate) places: Vec<Place>,
    pub(crate) tickets: Vec<Ticket>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Frame {
    /// The first on each link. A worker that is not open takes no new peers.
    Hello {
        member: Member,
        is_open: bool,
    },
    /// I am linked to all that I should be. You may call me.
    Ready,
    /// The answer to `Ready`.
    Welcome,
    /// Start no more calls to me.
    Leaving,
    /// The answer to `Leaving`, once the calls that had started have ended.
    Farewell,
    /// The last on a link that is closed on purpose, with the error that was the cause, if any.
    Bye(String),
    Report(Report),
    Letter(Letter),
    /// This segment of mine will not be used again.
    Retire(u64),
    Parcel(Parcel),
}

struct Writer<'a>(&'a mut Vec<u8>);

impl Writer<'_> {
    fn byte(&mut self, byte: u8) -> &mut Self {
        self.0.push(byte);
        self
    }

    fn word(&mut self, word: u64) -> &mut Self {
        self.0.extend_from_slice(&word.to_le_bytes());
        self
    }

    /// Text is always a frame's last field.
    fn text(&mut self, text: &str) -> &mut Self {
        self.0.extend_from_slice(text.as_bytes());
        self
    }

    fn id(&mut self, id: RefId) -> &mut Self {
        self.word(id.owner.0).word(id.creator.0).word(id.serial)
    }

    fn note(&mut self, note: Note) -> &mut Self {
        match note {
            Note::Register(id) => self.byte(0).id(id),
            Note::Confirm(id) => self.byte(1).id(id),
            Note::Release(id, count) => self.byte(2).id(id).word(count),
            Note::Unpin(id) => self.byte(3).id(id),
            Note::Sweep(worker) => self.byte(4).word(worker.0),
            Note::Swept(worker) => self.byte(5).word(worker.0),
            Note::Probe(worker) => self.byte(6).word(worker.0),
            Note::Alive(worker) => self.byte(7).word(worker.0),
        }
    }

    fn parcel(&mut self, parcel: &Parcel) -> &mut Self {
        self.byte(parcel.purpose as u8).word(parcel.call).word(parcel.places.len() as u64);
        for place in &parcel.places {
            self.word(place.length).word(place.segment.unwrap_or(0));
        }
        for ticket in &parcel.tickets {
            self.id(ticket.id).word(ticket.sequence).byte(ticket.creates.into());
        }
        self
    }
}

struct Reader<'a>(&'a [u8]);

impl Reader<'_> {
    fn byte(&mut self) -> Option<u8> {
        self.0.split_off_first().copied()
    }

    fn flag(&mut self) -> Option<bool> {
        self.byte().filter(|&byte| byte < 2).map(|byte| byte == 1)
    }

    fn word(&mut self) -> Option<u64> {
        Some(u64::from_le_bytes(self.0.split_off(..8)?.try_into().ok()?))
    }

    fn nonzero(&mut self) -> Option<Option<u64>> {
        self.word().map(|word| (word > 0).then_some(word))
    }

    fn text(&mut self) -> Option<String> {
        String::from_utf8(std::mem::take(&mut self.0).to_vec()).ok()
    }

    fn worker(&mut self) -> Option<WorkerId> {
        self.word().map(WorkerId)
    }

    fn id(&mut self) -> Option<RefId> {
        Some(RefId { owner: self.worker()?, creator: self.worker()?, serial: self.word()? })
    }

    fn note(&mut self) -> Option<Note> {
        Some(match self.byte()? {
            0 => Note::Register(self.id()?),
            1 => Note::Confirm(self.id()?),
            2 => Note::Release(self.id()?, self.word()?),
            3 => Note::Unpin(self.id()?),
            4 => Note::Sweep(self.worker()?),
            5 => Note::Swept(self.worker()?),
            6 => Note::Probe(self.worker()?),
            7 => Note::Alive(self.worker()?),
            _ => return None,
        })
    }

    fn parcel(&mut self) -> Option<Parcel> {
        let purposes = [Purpose::Request, Purpose::Creation, Purpose::Reply];
        let (purpose, call) = (*purposes.get(usize::from(self.byte()?))?, self.word()?);
        let (mut places, mut tickets, mut left) = (Vec::new(), Vec::new(), MOST_MESSAGE_BYTES);
        for _ in 0..self.word()? {
            let place = Place { length: self.word()?, segment: self.nonzero()? };
            left = left.checked_sub(place.length)?;
            places.push(place);
        }
        while !self.0.is_empty() {
            tickets.push(Ticket { id: self.id()?, sequence: self.word()?, creates: self.flag()? });
        }
        let creates = tickets.last().is_some_and(|ticket| ticket.creates);
        let parcel = Parcel { purpose, call, places, tickets };
        (creates == (purpose == Purpose::Creation)).then_some(parcel)
    }
}

impl Frame {
    /// Appends the length and the head.
    pub(crate) fn write(&self, bytes: &mut Vec<u8>) {
        let start = bytes.len();
        bytes.extend_from_slice(&[0; 4]);
        let mut head = Writer(bytes);
        match self {
            Self::Hello { member, is_open } => {
                head.byte(1).byte((*is_open).into()).word(member.id.0).word(member.rank);
                head.word(member.group_size.unwrap_or(0)).text(&member.name)
            }
            Self::Ready => head.byte(2),
            Self::Welcome => head.byte(3),
            Self::Leaving => head.byte(4),
            Self::Farewell => head.byte(5),
            Self::Bye(cause) => head.byte(6).text(cause),
            Self::Report(it) => {
                head.byte(7).word(it.census).word(it.round).byte(it.is_quiet.into())
            }
            Self::Letter(letter) => head.byte(8).word(letter.sequence).note(letter.note),
            Self::Retire(segment) => head.byte(9).word(*segment),
            Self::Parcel(parcel) => head.byte(10).parcel(parcel),
        };
        let length = (bytes.len() - start - 4) as u32;
        bytes[start..start + 4].copy_from_slice(&length.to_le_bytes());
    }

    /// Reads a head. Gives nothing unless it is well-formed to its last byte.
    pub(crate) fn read(head: &[u8]) -> Option<Self> {
        let mut head = Reader(head);
        let frame = match head.byte()? {
            1 => {
                let (is_open, id, rank) = (head.flag()?, head.worker()?, head.word()?);
                let (group_size, name) = (head.nonzero()?, head.text()?.into());
                Self::Hello { member: Member { id, name, rank, group_size }, is_open }
            }
            2 => Self::Ready,
            3 => Self::Welcome,
            4 => Self::Leaving,
            5 => Self::Farewell,
            6 => Self::Bye(head.text()?),
            7 => Self::Report(Report {
                census: head.word()?,
                round: head.word()?,
                is_quiet: head.flag()?,
            }),
            8 => Self::Letter(Letter { sequence: head.word()?, note: head.note()? }),
            9 => Self::Retire(head.word()?),
            10 => Self::Parcel(head.parcel()?),
            _ => return None,
        };
        head.0.is_empty().then_some(frame)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn head(frame: &Frame) -> Vec<u8> {
        let mut bytes = Vec::new();
        frame.write(&mut bytes);
        assert_eq!(bytes[..4], (bytes.len() as u32 - 4).to_le_bytes());
        bytes.split_off(4)
    }

    fn parcel(lengths: &[u64]) -> Frame {
        let id = RefId { owner: WorkerId(1), creator: WorkerId(2), serial: 3 };
        let places = lengths.iter().map(|&length| Place { length, segment: Some(9) }).collect();
        let tickets = vec![Ticket { id, sequence: 4, creates: true }];
        Frame::Parcel(Parcel { purpose: Purpose::Creation, call: 5, places, tickets })
    }

    #[test]
    fn a_damaged_head_is_refused_or_means_exactly_its_bytes() {
        let member = Member { id: WorkerId(7), name: "ps".into(), rank: 1, group_size: Some(2) };
        let id = RefId { owner: WorkerId(1), creator: WorkerId(2), serial: 3 };
        let frames = [
            Frame::Hello { member, is_open: true },
            Frame::Bye("why".into()),
            Frame::Report(Report { census: 1, round: 2, is_quiet: true }),
            Frame::Letter(Letter { sequence: 1, note: Note::Release(id, 2) }),
            Frame::Letter(Letter { sequence: 1, note: Note::Sweep(id.owner) }),
            Frame::Retire(3),
            parcel(&[0, 5 << 30]),
        ];
        let mut random = fastrand::Rng::with_seed(1);
        for frame in &frames {
            assert_eq!(Frame::read(&head(frame)).as_ref(), Some(frame));
            for _ in 0..2000 {
                let mut bytes = head(frame);
                let at = random.usize(..bytes.len());
                match random.u8(..3) {
                    0 => bytes.truncate(at),
                    1 => bytes[at] = random.u8(..12),
                    _ => bytes.insert(at, random.u8(..)),
                }
                assert!(Frame::read(&bytes).is_none_or(|read| head(&read) == bytes));
            }
        }
    }

    #[test]
    fn a_parcel_over_the_limit_is_refused() {
        assert!(Frame::read(&head(&parcel(&[MOST_MESSAGE_BYTES]))).is_some());
        assert!(Frame::read(&head(&parcel(&[MOST_MESSAGE_BYTES, 1]))).is_none());
        assert!(Frame::read(&head(&parcel(&[1, u64::MAX]))).is_none());
    }
}
