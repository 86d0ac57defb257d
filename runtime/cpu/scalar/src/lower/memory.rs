//! Reading and writing the elements of tensors, in scalars or in memory.
//!
//! An update of an array in memory happens in place. Each write notes what it overwrote, so the
//! array's earlier values can still be read, until control flow starts a new epoch.

use std::rc::Rc;

use ferrule_compiler::scalar::{Binary, Element, Lane, Scalar, ScalarId, storage_lane};
use ferrule_ir::{ElementType, Literal, ValueId};

use super::{Data, Lowered, Lowering, MOST_ELEMENTS, Refusal, Tensor, Typed};
use crate::program::{Statement, fresh};

/// The most elements that an update chooses between, instead of going through memory.
pub const MOST_CHOICES: usize = 16;
/// The same for a read.
const MOST_READ_CHOICES: usize = 4;
/// Scratch memory is on the stack.
const MOST_SCRATCH_BYTES: usize = 32 << 10;

/// A block of memory.
#[derive(Clone)]
pub struct Buffer {
    address: ScalarId,
    pub access: Access,
    pub epoch: usize,
    /// The address and the earlier contents of each element written in this epoch.
    overwritten: Rc<Vec<(ScalarId, Element)>>,
}

#[derive(Clone, PartialEq)]
pub enum Access {
    Constant(Literal),
    Input,
    Writable,
    /// Writable, but not from the code that is being lowered, which may run again.
    Frozen,
}

impl Buffer {
    pub fn into_literal(self) -> Option<Literal> {
        match self.access {
            Access::Constant(literal) => Some(literal),
            _ => None,
        }
    }

    /// Whether nothing was written between this state and a `later` one.
    pub fn is_unchanged(&self, later: &Self) -> bool {
        (self.epoch, self.overwritten.len()) == (later.epoch, later.overwritten.len())
    }
}

/// What a buffer held at one moment.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct View {
    pub buffer: usize,
    epoch: usize,
    writes: usize,
}

/// A row-major position: an `I64`, which is in bounds, plus a known distance.
#[derive(Clone, Copy)]
pub struct Position {
    pub start: ScalarId,
    pub offset: usize,
}

impl Lowering<'_> {
    pub(super) fn integer(&mut self, value: usize) -> ScalarId {
        self.body.push(Scalar::Constant(value as u64), Lane::I64)
    }

    /// The tensor whose address is at `slot` in the array at `base`.
    pub(super) fn argument(
        &mut self,
        base: ScalarId,
        slot: usize,
        value: ValueId,
        access: Access,
    ) -> Lowered<Tensor> {
        let (shape, bytes) = (self.shape(value)?, size_of::<*const u8>());
        let (address, value) = (self.advance(base, slot * bytes), fresh(&mut self.body, Lane::I64));
        self.prologue.push(Statement::Load { value, address, bytes });
        Ok(self.buffer(value, access, shape.element(), shape.element_count()))
    }

    /// A constant, which must be small if it is a splat.
    pub(super) fn literal(&mut self, literal: &Literal) -> Tensor {
        let (element, count) = (literal.shape().element(), literal.shape().element_count());
        if literal.is_splat() {
            return Tensor::new(element, vec![self.body.constant(element, literal.bytes()); count]);
        }
        let address = self.integer(literal.bytes().as_ptr().expose_provenance());
        self.buffer(address, Access::Constant(literal.clone()), element, count)
    }

    fn buffer(
        &mut self,
        address: ScalarId,
        access: Access,
        element: ElementType,
        count: usize,
    ) -> Tensor {
        self.buffers.push(Buffer { address, access, epoch: 0, overwritten: Rc::default() });
        Tensor { element, count, data: Data::Memory(self.latest(self.buffers.len() - 1)) }
    }

    /// What a buffer holds now.
    pub(super) fn latest(&self, buffer: usize) -> View {
        let state = &self.buffers[buffer];
        View { buffer, epoch: state.epoch, writes: state.overwritten.len() }
    }

    /// The buffer that holds this tensor now, if one does.
    pub(super) fn holder(&self, tensor: &Tensor) -> Option<usize> {
        match tensor.data {
            Data::Memory(view) if view == self.latest(view.buffer) => Some(view.buffer),
            _ => None,
        }
    }

    /// Makes everything that a buffer has held so far unreadable.
    pub(super) fn start_epoch(&mut self, buffer: usize) {
        self.epochs += 1;
        self.buffers[buffer].epoch = self.epochs;
        self.buffers[buffer].overwritten = Rc::default();
    }

    /// Every element of a small tensor.
    pub(super) fn elements(&mut self, tensor: &Tensor) -> Lowered<Rc<[Element]>> {
        match &tensor.data {
            Data::Scalars(elements) => Ok(elements.clone()),
            Data::Memory(_) if tensor.count > MOST_ELEMENTS => Err(Refusal::TooLarge),
            Data::Memory(_) => (0..tensor.count).map(|at| self.read(tensor, at)).collect(),
        }
    }

    pub(super) fn read_typed(&mut self, tensor: &Tensor, position: usize) -> Lowered<Typed> {
        Ok((self.read(tensor, position)?, tensor.element))
    }

    /// The element at a known position.
    pub(super) fn read(&mut self, tensor: &Tensor, position: usize) -> Lowered<Element> {
        let view = match &tensor.data {
            Data::Scalars(elements) => return Ok(elements[position]),
            Data::Memory(view) => *view,
        };
        if let Access::Constant(literal) = &self.buffers[view.buffer].access {
            return Ok(self.body.constant(tensor.element, literal.element_bytes(position)));
        }
        if let Some(&element) = self.preloaded.get(&(view.buffer, position)) {
            return Ok(element);
        }
        let (start, mark) = (self.integer(0), self.statements.len());
        let element = self.load(view, tensor.element, Position { start, offset: position })?;
        if self.buffers[view.buffer].access == Access::Input {
            self.prologue.extend(self.statements.drain(mark..));
            self.preloaded.insert((view.buffer, position), element);
        }
        Ok(element)
    }

    /// The element at any position. A tensor may move to memory for this read and the next.
    pub(super) fn read_at(&mut self, tensor: &mut Tensor, at: Position) -> Lowered<Element> {
        if let Some(start) = self.body.known_bits(at.start) {
            return self.read(tensor, start as usize + at.offset);
        }
        match tensor.data.clone() {
            Data::Memory(view) => self.load(view, tensor.element, at),
            Data::Scalars(elements) if elements.len() <= MOST_READ_CHOICES => {
                let mut chosen = elements[at.offset];
                for (start, &element) in elements[at.offset..].iter().enumerate().skip(1) {
                    let here = self.equals(at.start, start);
                    chosen = self.select(tensor.element, here, [element, chosen]);
                }
                Ok(chosen)
            }
            Data::Scalars(_) => {
                *tensor = self.copy_to_scratch(tensor)?;
                self.read_at(tensor, at)
            }
        }
    }

    /// Replaces `tensor` with one that has `value` at a position.
    pub(super) fn write_at(
        &mut self,
        tensor: &mut Tensor,
        at: Position,
        value: Element,
    ) -> Lowered<()> {
        self.spend(1)?;
        let known = self.body.known_bits(at.start).map(|start| start as usize + at.offset);
        if tensor.count <= MOST_CHOICES {
            tensor.data = Data::Scalars(self.elements(tensor)?);
        }
        match (&mut tensor.data, known) {
            (Data::Scalars(elements), Some(position)) => Rc::make_mut(elements)[position] = value,
            (Data::Scalars(elements), None) if elements.len() <= MOST_CHOICES => {
                for (start, old) in Rc::make_mut(elements)[at.offset..].iter_mut().enumerate() {
                    let here = self.equals(at.start, start);
                    *old = self.select(tensor.element, here, [value, *old]);
                }
            }
            _ => {
                let buffer = self.make_writable(tensor)?;
                let old = self.load(self.latest(buffer), tensor.element, at)?;
                let address = self.address(buffer, tensor.element, at);
                self.store(address, tensor.element, value);
                Rc::make_mut(&mut self.buffers[buffer].overwritten).push((address, old));
                tensor.data = Data::Memory(self.latest(buffer));
            }
        }
        Ok(())
    }

    /// A buffer that holds `tensor` and may be updated in place. A small tensor is copied to one.
    pub(super) fn make_writable(&mut self, tensor: &mut Tensor) -> Lowered<usize> {
        match self.holder(tensor) {
            Some(buffer) if self.buffers[buffer].access == Access::Writable => Ok(buffer),
            _ => {
                *tensor = self.copy_to_scratch(tensor)?;
                Ok(self.buffers.len() - 1)
            }
        }
    }

    fn copy_to_scratch(&mut self, tensor: &Tensor) -> Lowered<Tensor> {
        let elements = self.elements(tensor)?;
        let address = self.advance(self.bases[2], self.scratch_bytes);
        self.scratch_bytes += (tensor.count * tensor.element.size()).next_multiple_of(16);
        if self.scratch_bytes > MOST_SCRATCH_BYTES {
            return Err(Refusal::TooLarge);
        }
        self.store_all(address, tensor.element, &elements)?;
        Ok(self.buffer(address, Access::Writable, tensor.element, tensor.count))
    }

    /// Makes the buffer of each of `targets` hold the matching one of `values`, all at once.
    /// Nothing in memory may be read afterwards, in this epoch.
    pub(super) fn assign(&mut self, targets: &[Tensor], values: &[Tensor]) -> Lowered<()> {
        let mut stores = Vec::new();
        for (target, value) in targets.iter().zip(values) {
            if let Data::Memory(View { buffer, .. }) = target.data
                && self.holder(value) != Some(buffer)
            {
                stores.push((self.buffers[buffer].address, value.element, self.elements(value)?));
            }
        }
        stores
            .iter()
            .try_for_each(|(address, element, all)| self.store_all(*address, *element, all))
    }

    fn load(&mut self, view: View, element: ElementType, at: Position) -> Lowered<Element> {
        let Buffer { epoch, overwritten, .. } = self.buffers[view.buffer].clone();
        if epoch != view.epoch {
            return Err(Refusal::Overwritten);
        }
        self.spend(1 + overwritten.len() - view.writes)?;
        let (start, bytes) = (self.address(view.buffer, element, at), element.real_part().size());
        let raw = Element::from_parts(element, |part| {
            let address = self.advance(start, part * bytes);
            let value = fresh(&mut self.body, storage_lane(element));
            self.statements.push(Statement::Load { value, address, bytes });
            value
        });
        let mut value = self.body.decode(element, raw);
        for &(written, old) in overwritten[view.writes..].iter().rev() {
            let same = self.body.with_terms(|terms| terms.get(start).eq(terms.get(written)).id());
            value = self.select(element, same, [old, value]);
        }
        Ok(value)
    }

    fn store_all(
        &mut self,
        start: ScalarId,
        element: ElementType,
        values: &[Element],
    ) -> Lowered<()> {
        for (position, &value) in values.iter().enumerate() {
            let address = self.advance(start, position * element.size());
            self.store(address, element, value);
        }
        self.spend(values.len())
    }

    fn store(&mut self, start: ScalarId, element: ElementType, value: Element) {
        let bytes = element.real_part().size();
        for (part, value) in self.body.encode(element, value).parts().enumerate() {
            let address = self.advance(start, part * bytes);
            self.statements.push(Statement::Store { value, address, bytes });
        }
    }

    fn address(&mut self, buffer: usize, element: ElementType, at: Position) -> ScalarId {
        let base = self.buffers[buffer].address;
        let start = self.body.with_terms(|terms| {
            (terms.get(base) + terms.get(at.start) * element.size() as i64).id()
        });
        self.advance(start, at.offset * element.size())
    }

    fn advance(&mut self, address: ScalarId, bytes: usize) -> ScalarId {
        let bytes = self.integer(bytes);
        self.body.fold(Scalar::Binary(Binary::Add, address, bytes), Lane::I64)
    }

    fn equals(&mut self, value: ScalarId, constant: usize) -> ScalarId {
        self.body.with_terms(|terms| terms.get(value).eq(constant as i64).id())
    }
}
