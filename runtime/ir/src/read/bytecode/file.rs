//! The header and the tables of a bytecode file. Their entries are decoded when they are used.

use super::bytes::Bytes;
use crate::Diagnostic;
use crate::diagnostic::Result;

pub(in crate::read) const MAGIC: &[u8] = b"ML\xEFR";

/// The newest version of StableHLO whose portable artifacts are read.
pub const STABLEHLO_VERSION: [u32; 3] = [1, 25, 3];

/// The oldest version of StableHLO whose portable artifacts are read.
pub const OLDEST_STABLEHLO_VERSION: [u32; 3] = [1, 0, 0];

/// The version of the container, which is the same for all of those.
const FORMAT: u64 = 6;

const STRINGS: usize = 0;
const DIALECTS: usize = 1;
const ENTRIES: usize = 2;
const ENTRY_SIZES: usize = 3;
pub(super) const OPS: usize = 4;
const RESOURCES: usize = 5;
const RESOURCE_SIZES: usize = 6;
const PROPERTIES: usize = 8;

/// How an attribute or a type is encoded.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Encoding {
    Builtin,
    Vhlo,
    Shardy,
    /// Only the types of tokens and futures, where Shardy's ops take them.
    Stablehlo,
    /// As in a program's text, by any dialect.
    Text,
    Unknown,
}

#[derive(Clone, Copy)]
pub(super) struct Entry<'t> {
    pub encoding: Encoding,
    pub bytes: Bytes<'t>,
}

pub(super) struct OpName<'t> {
    pub dialect: &'t str,
    pub name: &'t str,
}

#[derive(Default)]
pub(super) struct File<'t> {
    pub strings: Vec<&'t [u8]>,
    dialects: Vec<&'t str>,
    pub op_names: Vec<OpName<'t>>,
    pub attributes: Vec<Entry<'t>>,
    pub types: Vec<Entry<'t>>,
    pub properties: Vec<Bytes<'t>>,
    /// The data of each `dense_resource`, which is empty if it was elided.
    pub resources: Vec<Bytes<'t>>,
    pub ops: Bytes<'t>,
}

impl<'t> File<'t> {
    pub fn new(source: &'t [u8]) -> Result<Self> {
        let mut bytes = Bytes::new(source);
        header(&mut bytes)?;
        let mut sections = [None; PROPERTIES + 1];
        while !bytes.rest().is_empty() {
            let start = bytes;
            let (id, contents) = bytes.section()?;
            match sections.get_mut(usize::from(id)) {
                Some(section @ None) => *section = Some(contents),
                _ => return Err(start.damaged("a section is unknown or comes twice")),
            }
        }
        let section = |id: usize| sections[id].ok_or_else(|| bytes.damaged("a section is missing"));

        let mut file = Self { ops: section(OPS)?, ..Self::default() };
        file.read_strings(section(STRINGS)?)?;
        file.read_dialects(section(DIALECTS)?)?;
        file.read_entries(section(ENTRY_SIZES)?, section(ENTRIES)?)?;
        if let Some(sizes) = sections[RESOURCE_SIZES] {
            file.read_resources(sizes, section(RESOURCES)?)?;
        }
        let mut properties = section(PROPERTIES)?;
        file.properties =
            (0..properties.count()?).map(|_| properties.blob()).collect::<Result<_>>()?;
        Ok(file)
    }

    /// The sizes come first, in reverse order. Each counts a zero byte at the end.
    fn read_strings(&mut self, mut bytes: Bytes<'t>) -> Result<()> {
        let sizes = (0..bytes.count()?).map(|_| bytes.index()).collect::<Result<Vec<_>>>()?;
        self.strings.reserve(sizes.len());
        for &size in sizes.iter().rev() {
            match bytes.take(size)? {
                [string @ .., 0] => self.strings.push(string),
                _ => return Err(bytes.damaged("a string has no end")),
            }
        }
        Ok(())
    }

    /// Reads a name, and the flag that goes with it.
    fn flagged_name(&self, bytes: &mut Bytes<'t>) -> Result<(&'t str, bool)> {
        const LONGEST: usize = 256;
        let (index, flag) = bytes.flagged()?;
        match *bytes.look_up(&self.strings, index)? {
            name if name.len() <= LONGEST => Ok((bytes.text(name)?, flag)),
            _ => Err(bytes.damaged("the name of a dialect or an op is too long")),
        }
    }

    fn read_dialects(&mut self, mut bytes: Bytes<'t>) -> Result<()> {
        for _ in 0..bytes.count()? {
            let (name, has_version) = self.flagged_name(&mut bytes)?;
            if has_version {
                bytes.section()?;
            }
            self.dialects.push(name);
        }
        let op_count = bytes.count()?;
        while self.op_names.len() < op_count {
            let dialect = *bytes.pick(&self.dialects)?;
            for _ in 0..bytes.count()? {
                let (name, _is_registered) = self.flagged_name(&mut bytes)?;
                self.op_names.push(OpName { dialect, name });
            }
        }
        Ok(())
    }

    fn read_entries(&mut self, mut sizes: Bytes<'t>, mut data: Bytes<'t>) -> Result<()> {
        let counts = [sizes.count()?, sizes.count()?];
        for (entries, count) in [&mut self.attributes, &mut self.types].into_iter().zip(counts) {
            entries.reserve(count);
            while entries.len() < count {
                let own_encoding = match *sizes.pick(&self.dialects)? {
                    "builtin" => Encoding::Builtin,
                    "vhlo" => Encoding::Vhlo,
                    "sdy" => Encoding::Shardy,
                    "stablehlo" => Encoding::Stablehlo,
                    _ => Encoding::Unknown,
                };
                for _ in 0..sizes.count()? {
                    let (size, is_binary) = sizes.flagged()?;
                    let encoding = if is_binary { own_encoding } else { Encoding::Text };
                    entries.push(Entry { encoding, bytes: data.part(size)? });
                }
            }
        }
        Ok(())
    }

    /// Resources come in groups: first those of outside tools, and then those of each dialect.
    fn read_resources(&mut self, mut sizes: Bytes<'t>, mut data: Bytes<'t>) -> Result<()> {
        let mut outside_groups = sizes.count()?;
        while !sizes.rest().is_empty() {
            let _owner = sizes.index()?;
            for _ in 0..sizes.count()? {
                let (_name, size, _kind) = (sizes.index()?, sizes.index()?, sizes.byte()?);
                let resource = data.part(size)?;
                if outside_groups == 0 {
                    self.resources.push(resource);
                }
            }
            outside_groups = outside_groups.saturating_sub(1);
        }
        Ok(())
    }
}

/// Checks that the file is a portable artifact of a version that we read.
fn header(bytes: &mut Bytes<'_>) -> Result<()> {
    bytes.take(MAGIC.len())?;
    let format = bytes.number()?;
    let length = bytes.rest().iter().take_while(|&&byte| byte != 0).count();
    let producer = &bytes.take(length + 1)?[..length];
    let Some(version) = producer.strip_prefix(b"StableHLO_v") else {
        return Err(Diagnostic::unsupported(
            "this MLIR bytecode is not a portable artifact of StableHLO; pass the module's text, \
             or `jax.export.export(jax.jit(f))(*args).mlir_module_serialized`",
        ));
    };
    let numbers: Option<Vec<u32>> =
        bytes.text(version)?.split('.').map(|n| n.parse().ok()).collect();
    let Some(&[major, minor, patch]) = numbers.as_deref() else {
        return Err(bytes.damaged("the version is not three numbers"));
    };
    let spell = |[major, minor, patch]: [u32; 3]| format!("{major}.{minor}.{patch}");
    let (version, oldest, newest) =
        (spell([major, minor, patch]), spell(OLDEST_STABLEHLO_VERSION), spell(STABLEHLO_VERSION));
    let advice = match [major, minor] {
        // A patch release changes no op.
        release if release[..] > STABLEHLO_VERSION[..2] => {
            "upgrade ferrule, or serialize it for an older version"
        }
        release if release[..] < OLDEST_STABLEHLO_VERSION[..2] => {
            "serialize it for a newer version"
        }
        _ if format == FORMAT => return Ok(()),
        _ => {
            return Err(
                bytes.damaged(&format!("StableHLO {version} has no bytecode of version {format}"))
            );
        }
    };
    Err(Diagnostic::unsupported(format!(
        "the program was serialized for StableHLO {version}, and this release reads {oldest} to \
         {newest}; {advice}"
    )))
}
