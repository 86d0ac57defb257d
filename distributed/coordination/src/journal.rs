//! The state directory: one file that starts with a snapshot and grows by batches of records.
//!
//! ```text
//! header  "FERRULE\n"  version: u32  end of the snapshot: u64  CRC-32 of these: u32
//! frame   length: u32  CRC-32 of the batch: u32  CRC-32 of these: u32  batch
//! ```
//!
//! Numbers are little-endian. A crash can only cut the last frame short, since a snapshot is
//! written aside and renamed into place. Anything else that is wrong is damage.

use std::fs::{self, File, TryLockError};
use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use ferrule_core::{Error, Result};
use ferrule_proto::ferrule::journal::{Batch, Record};
use prost::Message;

use crate::os::Unshared;

const MAGIC: &[u8; 8] = b"FERRULE\n";
const VERSION: u32 = 1;
const HEADER_BYTES: u64 = 24;
const FRAME_BYTES: u64 = 12;

/// The bytes that appending `batch` adds.
pub(crate) fn framed_len(batch: &Batch) -> usize {
    FRAME_BYTES as usize + batch.encoded_len()
}

/// A state directory that no other coordinator uses.
pub(crate) struct Directory {
    path: PathBuf,
    handle: Unshared<File>,
}

impl Directory {
    pub fn lock(path: &Path) -> Result<Self> {
        let failed = |cause: &dyn std::fmt::Display| {
            Error::failed_precondition(format!("cannot keep state in {}: {cause}", path.display()))
        };
        let created = fs::DirBuilder::new().recursive(true).mode(0o700).create(path);
        let handle = created.and_then(|()| File::open(path)).map_err(|error| failed(&error))?;
        match handle.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => return Err(failed(&"another coordinator uses it")),
            Err(TryLockError::Error(error)) => return Err(failed(&error)),
        }
        let path = std::path::absolute(path).map_err(|error| failed(&error))?;
        Ok(Self { path, handle: Unshared::new(handle) })
    }

    fn file(&self) -> PathBuf {
        self.path.join("journal")
    }

    /// Hands every stored record to `apply`, and changes nothing.
    pub fn read(&self, apply: &mut dyn FnMut(Record) -> Result<()>) -> Result<()> {
        let result = match File::open(self.file()) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
            Err(error) => Err(unreadable(error)),
            Ok(file) => read_file(file, apply),
        };
        result.map_err(|error| {
            let (file, cause) = (self.file(), error.message());
            let text =
                format!("cannot recover from {}: {cause}; it is left as it is", file.display());
            Error::new(error.code(), text)
        })
    }

    /// Starts the file afresh from `snapshot`, which also drops a torn tail.
    pub fn into_journal(self, snapshot: Vec<Record>) -> Result<Journal> {
        let file = self.write_snapshot(snapshot).map_err(|error| self.unwritable(error))?;
        Ok(Journal { directory: self, file })
    }

    fn write_snapshot(&self, records: Vec<Record>) -> io::Result<BufWriter<File>> {
        let aside = self.path.join("journal.new");
        let file = File::options().write(true).create(true).truncate(true).mode(0o600).open(&aside);
        let mut file = BufWriter::new(file?);
        file.seek(SeekFrom::Start(HEADER_BYTES))?;
        for record in records {
            write_frame(&mut file, &Batch { records: vec![record] })?;
        }
        let end = file.stream_position()?;
        file.rewind()?;
        write_checked(
            &mut file,
            &[MAGIC, &VERSION.to_le_bytes()[..], &end.to_le_bytes()].concat(),
        )?;
        file.seek(SeekFrom::Start(end))?;
        file.get_ref().sync_all()?;
        fs::rename(&aside, self.file())?;
        self.handle.sync_all()?;
        Ok(file)
    }

    fn unwritable(&self, error: io::Error) -> Error {
        Error::unavailable(format!("cannot write to {}: {error}", self.file().display()))
    }
}

/// The open file. After an error, it must not be written again.
pub(crate) struct Journal {
    directory: Directory,
    file: BufWriter<File>,
}

impl Journal {
    pub fn append(&mut self, batch: &Batch) -> Result<()> {
        write_frame(&mut self.file, batch).map_err(|error| self.directory.unwritable(error))
    }

    /// Returns once all that was appended is on the disk.
    pub fn sync(&mut self) -> Result<()> {
        let synced = self.file.flush().and_then(|()| self.file.get_ref().sync_data());
        synced.map_err(|error| self.directory.unwritable(error))
    }

    pub fn replace(&mut self, snapshot: Vec<Record>) -> Result<()> {
        let file = self.directory.write_snapshot(snapshot);
        self.file = file.map_err(|error| self.directory.unwritable(error))?;
        Ok(())
    }
}

fn write_checked(file: &mut impl Write, bytes: &[u8]) -> io::Result<()> {
    file.write_all(bytes)?;
    file.write_all(&crc32fast::hash(bytes).to_le_bytes())
}

fn write_frame(file: &mut impl Write, batch: &Batch) -> io::Result<()> {
    let bytes = batch.encode_to_vec();
    let length = u32::try_from(bytes.len()).map_err(io::Error::other)?;
    write_checked(file, &[length.to_le_bytes(), crc32fast::hash(&bytes).to_le_bytes()].concat())?;
    file.write_all(&bytes)
}

fn unreadable(error: io::Error) -> Error {
    Error::unavailable(error.to_string())
}

fn word(bytes: &[u8], at: usize) -> u32 {
    u32::from_le_bytes([bytes[at], bytes[at + 1], bytes[at + 2], bytes[at + 3]])
}

/// Whether the last four bytes are the checksum of the others.
fn is_intact(bytes: &[u8]) -> bool {
    let end = bytes.len() - 4;
    crc32fast::hash(&bytes[..end]) == word(bytes, end)
}

fn read_file(file: File, apply: &mut dyn FnMut(Record) -> Result<()>) -> Result<()> {
    let size = file.metadata().map_err(unreadable)?.len();
    let mut file = BufReader::new(file);
    let damaged = |at: u64| Error::data_loss(format!("it is damaged at byte {at}"));

    let mut header = [0; HEADER_BYTES as usize];
    if file.read_exact(&mut header).is_err() || !header.starts_with(MAGIC) {
        return Err(Error::data_loss("it does not start like a coordinator's journal"));
    }
    let version = word(&header, 8);
    if version != VERSION {
        let text = format!("it has format version {version}, and this release reads {VERSION}");
        return Err(Error::failed_precondition(text));
    }
    let snapshot_end = u64::from(word(&header, 12)) | u64::from(word(&header, 16)) << 32;
    if !is_intact(&header) {
        return Err(damaged(0));
    }

    let mut at = HEADER_BYTES;
    while size - at >= FRAME_BYTES {
        let mut frame = [0; FRAME_BYTES as usize];
        file.read_exact(&mut frame).map_err(unreadable)?;
        if !is_intact(&frame) {
            // After a loss of power, a file can be longer than what reached the disk.
            if is_zeros(frame.as_slice().chain(&mut file)).map_err(unreadable)? {
                break;
            }
            return Err(damaged(at));
        }
        let end = at + FRAME_BYTES + u64::from(word(&frame, 0));
        if end > size {
            break;
        }
        let mut bytes = vec![0; word(&frame, 0) as usize];
        file.read_exact(&mut bytes).map_err(unreadable)?;
        if crc32fast::hash(&bytes) != word(&frame, 4) {
            return Err(damaged(at));
        }
        let batch = Batch::decode(bytes::Bytes::from(bytes)).map_err(|_| damaged(at))?;
        batch.records.into_iter().try_for_each(&mut *apply)?;
        at = end;
    }
    if at < snapshot_end {
        return Err(damaged(at));
    }
    if at < size {
        tracing::warn!("dropping {} bytes of a write that was never acknowledged", size - at);
    }
    Ok(())
}

fn is_zeros(rest: impl BufRead) -> io::Result<bool> {
    Ok(rest.bytes().find(|byte| !matches!(byte, Ok(0))).transpose()?.is_none())
}

#[cfg(test)]
mod tests {
    use ferrule_core::Code;
    use ferrule_proto::ferrule::journal::record::Change;

    use super::*;

    fn record(number: usize) -> Record {
        Record { change: Some(Change::Delete(format!("key {number}"))) }
    }

    /// A snapshot of two records, then two batches of two. Returns where each of the three ends.
    fn write(path: &Path) -> [usize; 3] {
        let size = || fs::metadata(path.join("journal")).unwrap().len() as usize;
        let directory = Directory::lock(path).unwrap();
        let mut journal = directory.into_journal(vec![record(0), record(1)]).unwrap();
        [0, 2, 4].map(|first| {
            if first > 0 {
                journal.append(&Batch { records: vec![record(first), record(first + 1)] }).unwrap();
                journal.sync().unwrap();
            }
            size()
        })
    }

    fn read(path: &Path, bytes: &[u8]) -> Result<Vec<Record>> {
        fs::write(path.join("journal"), bytes).unwrap();
        let mut records = Vec::new();
        let result = Directory::lock(path)?.read(&mut |record| {
            records.push(record);
            Ok(())
        });
        assert_eq!(fs::read(path.join("journal")).unwrap(), bytes);
        result.map(|()| records)
    }

    #[test]
    fn a_tail_torn_at_any_byte_loses_only_whole_unfinished_batches() {
        let folder = tempfile::tempdir().unwrap();
        let ends = write(folder.path());
        let bytes = fs::read(folder.path().join("journal")).unwrap();
        for cut in 0..=bytes.len() {
            let result = read(folder.path(), &bytes[..cut]);
            match ends.iter().filter(|end| **end <= cut).count() {
                0 => assert_eq!(result.unwrap_err().code(), Code::DataLoss),
                whole => assert_eq!(result.unwrap(), Vec::from_iter((0..2 * whole).map(record))),
            }
        }
        assert_eq!(read(folder.path(), &[&bytes[..], &[0; 4096]].concat()).unwrap().len(), 6);
    }

    #[test]
    fn a_change_to_any_byte_is_reported() {
        let folder = tempfile::tempdir().unwrap();
        write(folder.path());
        let bytes = fs::read(folder.path().join("journal")).unwrap();
        for at in 0..bytes.len() {
            let mut changed = bytes.clone();
            changed[at] ^= 0x10;
            let error = read(folder.path(), &changed).unwrap_err();
            if (8..12).contains(&at) {
                assert!(error.message().contains("format version"), "{error}");
            } else {
                assert_eq!(error.code(), Code::DataLoss, "byte {at}");
            }
        }
    }

    #[test]
    fn a_directory_has_one_user() {
        let folder = tempfile::tempdir().unwrap();
        let _first = Directory::lock(folder.path()).unwrap();
        let error = Directory::lock(folder.path()).err().unwrap();
        assert!(error.message().contains("another coordinator"), "{error}");
    }
}
