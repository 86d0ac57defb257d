//! The bytes of the few x86-64 instructions that sweeps need, after Intel's manual, volume 2.

/// A general register, by its number.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Gpr(pub u8);

pub const RAX: Gpr = Gpr(0);
pub const RCX: Gpr = Gpr(1);
pub const RDX: Gpr = Gpr(2);
pub const RBX: Gpr = Gpr(3);
pub const RSP: Gpr = Gpr(4);
pub const RBP: Gpr = Gpr(5);
pub const RSI: Gpr = Gpr(6);
pub const RDI: Gpr = Gpr(7);

/// `base + index * scale + displacement`.
#[derive(Clone, Copy)]
pub struct Mem {
    pub base: Gpr,
    pub index: Option<(Gpr, u8)>,
    pub displacement: i32,
}

impl Mem {
    pub fn at(base: Gpr, displacement: usize) -> Self {
        Self { base, index: None, displacement: displacement as i32 }
    }

    pub fn plus(self, bytes: isize) -> Self {
        Self { displacement: self.displacement + bytes as i32, ..self }
    }
}

/// An operand that may be in memory.
#[derive(Clone, Copy)]
pub enum Rm {
    Register(u8),
    Memory(Mem),
    /// The 32-byte constant at this position of the function's pool.
    Constant(usize),
}

impl From<Gpr> for Rm {
    fn from(register: Gpr) -> Self {
        Self::Register(register.0)
    }
}

impl From<Mem> for Rm {
    fn from(memory: Mem) -> Self {
        Self::Memory(memory)
    }
}

/// A VEX-encoded instruction on 256 bits.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Vex {
    /// 0 for none, then 66, F3 and F2.
    prefix: u8,
    /// 1 for 0F, then 0F38 and 0F3A.
    map: u8,
    opcode: u8,
    w: bool,
    is_128: bool,
    /// Whether the two sources may change places.
    pub commutes: bool,
}

impl Vex {
    const fn new(prefix: u8, map: u8, opcode: u8) -> Self {
        Self { prefix, map, opcode, w: false, is_128: false, commutes: false }
    }

    const fn commuting(self) -> Self {
        Self { commutes: true, ..self }
    }

    pub const fn on_128(self) -> Self {
        Self { is_128: true, ..self }
    }

    /// The form for 64-bit lanes, of an instruction where the W bit chooses.
    pub const fn w(self, w: bool) -> Self {
        Self { w, ..self }
    }

    /// The `pd` form of a `ps` instruction.
    pub const fn double(self, double: bool) -> Self {
        Self { prefix: double as u8, ..self }
    }

    /// The instruction this many opcodes on.
    pub const fn plus(self, step: u8) -> Self {
        Self { opcode: self.opcode + step, ..self }
    }
}

macro_rules! instructions {
    ($($name:ident $prefix:literal $map:literal $opcode:literal $($trait:ident)?,)*) => {
        $(pub const $name: Vex = Vex::new($prefix, $map, $opcode)$(.$trait())?;)*
    };
}

instructions! {
    MOVUPS 0 1 0x10, MOVUPS_STORE 0 1 0x11, MOVAPS 0 1 0x28,
    MOVD_FROM_GPR 1 1 0x6E on_128, MOVD_STORE 1 1 0x7E on_128, MOVQ_STORE 1 1 0xD6 on_128,
    SQRTPS 0 1 0x51, ANDPS 0 1 0x54 commuting, ANDNPS 0 1 0x55, ORPS 0 1 0x56 commuting,
    XORPS 0 1 0x57 commuting, ADDPS 0 1 0x58 commuting, MULPS 0 1 0x59 commuting, SUBPS 0 1 0x5C,
    MINPS 0 1 0x5D, DIVPS 0 1 0x5E, MAXPS 0 1 0x5F, CMPPS 0 1 0xC2, ROUNDPS 1 3 0x08,
    FMADD132PS 1 2 0x98, FMADD213PS 1 2 0xA8, FMADD231PS 1 2 0xB8,
    BLENDVPS 1 3 0x4A, PBLENDD 1 3 0x02,
    PAND 1 1 0xDB commuting, POR 1 1 0xEB commuting, PXOR 1 1 0xEF commuting,
    PADDD 1 1 0xFE commuting, PADDQ 1 1 0xD4 commuting, PSUBD 1 1 0xFA, PSUBQ 1 1 0xFB,
    PMULLD 1 2 0x40 commuting, PMULUDQ 1 1 0xF4 commuting, PMULDQ 1 2 0x28 commuting,
    PMINSD 1 2 0x39 commuting, PMINUD 1 2 0x3B commuting,
    PMAXSD 1 2 0x3D commuting, PMAXUD 1 2 0x3F commuting,
    PCMPEQD 1 1 0x76 commuting, PCMPEQQ 1 2 0x29 commuting, PCMPGTD 1 1 0x66, PCMPGTQ 1 2 0x37,
    PSRLVD 1 2 0x45, PSRAVD 1 2 0x46, PSLLVD 1 2 0x47, SHIFT_BY_IMMEDIATE 1 1 0x72,
    UNPCKLPS 0 1 0x14, UNPCKHPS 0 1 0x15, SHUFPS 0 1 0xC6, PERM2F128 1 3 0x06,
    PSHUFB 1 2 0x00, PSHUFD 1 1 0x70, PERMD 1 2 0x36, PERMQ 1 3 0x00,
    PBROADCASTB 1 2 0x78, PBROADCASTW 1 2 0x79, PBROADCASTD 1 2 0x58, PBROADCASTQ 1 2 0x59,
    PMOVZXBD 1 2 0x31, PMOVZXBQ 1 2 0x32, PMOVZXWD 1 2 0x33, PMOVZXWQ 1 2 0x34, PMOVZXDQ 1 2 0x35,
    CVTDQ2PS 0 1 0x5B, CVTTPS2DQ 2 1 0x5B, CVTDQ2PD 2 1 0xE6, CVTTPD2DQ 1 1 0xE6,
    CVTPS2PD 0 1 0x5A, CVTPD2PS 1 1 0x5A, CVTPH2PS 1 2 0x13, CVTPS2PH 1 3 0x1D,
}

/// The conditions of a jump, for unsigned numbers.
#[derive(Clone, Copy)]
pub enum Condition {
    NotEqual = 5,
    NotAbove = 6,
    Above = 7,
}

/// The end of a jump or an immediate that is still to be filled in.
pub struct Hole(usize);

/// Machine code as it is written.
#[derive(Default)]
pub struct Assembler {
    pub bytes: Vec<u8>,
    /// For each use of a constant: its hole, the end of its instruction, and its position.
    constant_uses: Vec<(usize, usize, usize)>,
}

impl Assembler {
    /// Writes `op register, second, rm, immediate`, with a `second` of 0 if there is none.
    pub fn vex(
        &mut self,
        op: Vex,
        register: u8,
        second: u8,
        rm: impl Into<Rm>,
        immediate: Option<u8>,
    ) {
        let rm = rm.into();
        let (x, b) = extensions(rm);
        let tail = (!second & 15) << 3 | u8::from(!op.is_128) << 2 | op.prefix;
        let r = !register >> 3 & 1;
        if op.map == 1 && !op.w && x == 0 && b == 0 {
            self.bytes.extend([0xC5, r << 7 | tail, op.opcode]);
        } else {
            let head = r << 7 | (x ^ 1) << 6 | (b ^ 1) << 5 | op.map;
            self.bytes.extend([0xC4, head, u8::from(op.w) << 7 | tail, op.opcode]);
        }
        self.operands(register, rm, usize::from(immediate.is_some()));
        self.bytes.extend(immediate);
    }

    /// Writes an instruction on general registers of `width` bytes.
    fn general(&mut self, width: usize, opcode: &[u8], register: u8, rm: impl Into<Rm>) {
        let rm = rm.into();
        let (x, b) = extensions(rm);
        self.bytes.extend((width == 2).then_some(0x66));
        self.bytes.push(0x40 | u8::from(width == 8) << 3 | register >> 3 << 2 | x << 1 | b);
        self.bytes.extend(opcode);
        self.operands(register, rm, 0);
    }

    fn operands(&mut self, register: u8, rm: Rm, immediate_bytes: usize) {
        let register = (register & 7) << 3;
        match rm {
            Rm::Register(other) => self.bytes.push(0xC0 | register | other & 7),
            Rm::Constant(position) => {
                self.bytes.extend([register | 5, 0, 0, 0, 0]);
                let hole = self.bytes.len();
                self.constant_uses.push((hole, hole + immediate_bytes, position));
            }
            Rm::Memory(Mem { base, index, displacement }) => {
                let (mode, length) = match displacement {
                    0 if base.0 & 7 != RBP.0 => (0x00, 0),
                    -128..=127 => (0x40, 1),
                    _ => (0x80, 4),
                };
                if index.is_some() || base.0 & 7 == RSP.0 {
                    let (index, scale) = index.unwrap_or((RSP, 1));
                    let scale = scale.trailing_zeros() as u8;
                    self.bytes.extend([
                        mode | register | 4,
                        scale << 6 | (index.0 & 7) << 3 | base.0 & 7,
                    ]);
                } else {
                    self.bytes.push(mode | register | base.0 & 7);
                }
                self.bytes.extend(&displacement.to_le_bytes()[..length]);
            }
        }
    }

    fn immediate(&mut self, value: isize) -> Hole {
        let value = i32::try_from(value).expect("`can_address` bounds the strides");
        self.bytes.extend(value.to_le_bytes());
        Hole(self.bytes.len())
    }

    pub fn fill(&mut self, Hole(end): Hole, value: isize) {
        self.bytes[end - 4..end].copy_from_slice(&(value as i32).to_le_bytes());
    }

    pub fn load(&mut self, to: Gpr, from: impl Into<Rm>) {
        self.general(8, &[0x8B], to.0, from);
    }

    /// Loads 4 or 8 bytes.
    pub fn load_lane(&mut self, to: Gpr, from: Mem, width: usize) {
        self.general(width, &[0x8B], to.0, from);
    }

    pub fn store(&mut self, to: Mem, from: Gpr, width: usize) {
        self.general(width, &[if width == 1 { 0x88 } else { 0x89 }], from.0, to);
    }

    pub fn set(&mut self, to: Gpr, value: usize) {
        self.bytes.extend([0x48 | to.0 >> 3, 0xB8 | to.0 & 7]);
        self.bytes.extend(value.to_le_bytes());
    }

    pub fn clear(&mut self, register: Gpr) {
        self.general(4, &[0x33], register.0, register);
    }

    pub fn lea(&mut self, to: Gpr, address: Mem) {
        self.general(8, &[0x8D], to.0, address);
    }

    pub fn add(&mut self, to: Gpr, value: impl Into<Rm>) {
        self.general(8, &[0x03], to.0, value);
    }

    pub fn add_immediate(&mut self, to: impl Into<Rm>, value: isize) -> Hole {
        self.general(8, &[0x81], 0, to);
        self.immediate(value)
    }

    pub fn and_immediate(&mut self, to: Gpr, value: isize) {
        self.general(8, &[0x81], 4, to);
        self.immediate(value);
    }

    pub fn multiply(&mut self, to: Gpr, factor: Gpr, by: isize) {
        self.general(8, &[0x69], to.0, factor);
        self.immediate(by);
    }

    pub fn compare(&mut self, a: Gpr, b: Gpr) {
        self.general(8, &[0x3B], a.0, b);
    }

    pub fn push(&mut self, register: Gpr) {
        self.bytes.extend([0x40 | register.0 >> 3, 0x50 | register.0 & 7]);
    }

    pub fn pop(&mut self, register: Gpr) {
        self.bytes.extend([0x40 | register.0 >> 3, 0x58 | register.0 & 7]);
    }

    pub fn call(&mut self, target: Gpr) {
        self.general(4, &[0xFF], 2, target);
    }

    pub fn prefetch(&mut self, address: Mem) {
        self.general(4, &[0x0F, 0x18], 1, address);
    }

    pub fn zero_upper(&mut self) {
        self.bytes.extend([0xC5, 0xF8, 0x77]);
    }

    pub fn ret(&mut self) {
        self.bytes.push(0xC3);
    }

    pub fn here(&self) -> usize {
        self.bytes.len()
    }

    pub fn jump_back(&mut self, condition: Condition, target: usize) {
        self.bytes.extend([0x0F, 0x80 | condition as u8]);
        self.immediate(target as isize - (self.here() + 4) as isize);
    }

    /// A jump to where [`land`](Self::land) is called.
    pub fn jump_forward(&mut self, condition: Condition) -> Hole {
        self.bytes.extend([0x0F, 0x80 | condition as u8]);
        self.immediate(0)
    }

    pub fn land(&mut self, jump: Hole) {
        let distance = self.here() - jump.0;
        self.fill(jump, distance as isize);
    }

    /// Pads with breakpoints.
    pub fn align(&mut self, bytes: usize) {
        self.bytes.resize(self.here().next_multiple_of(bytes), 0xCC);
    }

    /// Ends a function with its pool of constants.
    pub fn pool(&mut self, constants: &[[u8; 32]]) {
        self.align(32);
        let start = self.here();
        self.bytes.extend(constants.as_flattened());
        for (hole, end, position) in std::mem::take(&mut self.constant_uses) {
            self.fill(Hole(hole), (start + 32 * position - end) as isize);
        }
    }
}

/// The fourth bits of the numbers of the index register and of the base or only register.
fn extensions(rm: Rm) -> (u8, u8) {
    match rm {
        Rm::Register(register) => (0, register >> 3),
        Rm::Memory(Mem { base, index, .. }) => {
            (index.map_or(0, |(index, _)| index.0 >> 3), base.0 >> 3)
        }
        Rm::Constant(_) => (0, 0),
    }
}
