//! Checking each operation's arguments, and starting it. An error here leaves the group as it was.

use ferrule_core::{Error, Result};
use ferrule_ir::ElementType;

use super::parts::{add_input, common_element};
use super::{Parts, ProcessGroup};
use crate::array::{Access, Operands, Span};
use crate::call::{Call, Kind};
use crate::collectives::Collective;
use crate::driver::SMALL_BYTES;
use crate::engine::Job;
use crate::messages::{Message, post};
use crate::plan::Round;
use crate::reduce::Reducer;
use crate::{Array, ReduceOp, Work};

impl ProcessGroup {
    fn check_rank(&self, role: &str, rank: usize) -> Result<()> {
        if rank >= self.size() {
            let text = format!("the {role} is rank {rank}, but the group has {}", self.size());
            return Err(Error::invalid_argument(text));
        }
        Ok(())
    }

    fn start(
        &self,
        call: Call,
        flows: Vec<(u64, u64)>,
        rounds: Vec<Round>,
        operands: Operands,
    ) -> Result<Work> {
        self.driver.check_process()?;
        let is_small = operands.byte_size() <= SMALL_BYTES;
        let (work, ticket) = Work::new(&self.driver, operands, false, call);
        let collective = Collective { call, flows, rounds: rounds.into() };
        self.driver.submit(Job::Collective(collective, ticket), is_small);
        Ok(work)
    }

    /// The elements that go to each rank and come from it.
    fn flows(
        &self,
        call: Call,
        element: ElementType,
        inputs: &[Span],
        outputs: &[Span],
    ) -> Result<Vec<(u64, u64)>> {
        let count = |span: &Span| (span.len() / element.size()) as u64;
        let flows: Vec<_> = inputs.iter().map(count).zip(outputs.iter().map(count)).collect();
        match flows[self.rank()] {
            (gives, takes) if gives != takes => Err(Error::invalid_argument(format!(
                "in {call}, rank {}'s own part has {gives} elements in the input, but {takes} in \
                 the output",
                self.rank()
            ))),
            _ => Ok(flows),
        }
    }

    fn exchange(
        &self,
        (call, element): (Call, ElementType),
        inputs: &[Span],
        outputs: &[Span],
        operands: Operands,
    ) -> Result<Work> {
        let flows = self.flows(call, element, inputs, outputs)?;
        self.start(call, flows, self.planner.exchange(inputs, outputs), operands)
    }

    /// A span for one rank, and nothing for the others.
    fn only(&self, rank: usize, span: Span) -> Vec<Span> {
        (0..self.size()).map(|each| if each == rank { span } else { Span::EMPTY }).collect()
    }

    /// Completes once every rank has called it.
    pub fn barrier(&self) -> Result<Work> {
        let mut operands = Operands::default();
        let rounds = self.planner.barrier(&mut operands)?;
        self.start(Call::new(Kind::Barrier, None, None), Vec::new(), rounds, operands)
    }

    /// Copies the root's array into every other rank's.
    pub fn broadcast(&self, array: Array, root: usize) -> Result<Work> {
        self.check_rank("root", root)?;
        let (shape, mut operands) = (array.shape(), Operands::default());
        let call = Call::new(Kind::Broadcast, Some(shape.element()), None);
        let call = call.with_count(shape.element_count()).with_root(root);
        let access = if self.rank() == root { Access::Read } else { Access::Write };
        let rounds = self.planner.broadcast(operands.add(array, access)?, root, &mut operands)?;
        self.start(call, Vec::new(), rounds, operands)
    }

    /// Replaces every rank's array with the reduction of all.
    pub fn allreduce(&self, array: Array, op: ReduceOp) -> Result<Work> {
        let (element, mut operands) = (array.shape().element(), Operands::default());
        let call = Call::new(Kind::Allreduce, Some(element), Some(op));
        let data = operands.add(array, Access::Update)?;
        self.allreduce_span(call, Reducer::new(element, op, self.size())?, data, operands)
    }

    /// Like [`allreduce`](Self::allreduce) on each of some arrays of one type, as one operation.
    pub fn allreduce_coalesced(&self, arrays: Vec<Array>, op: ReduceOp) -> Result<Work> {
        let (element, mut operands) = (common_element(&arrays)?, Operands::default());
        let counts = arrays.iter().map(|array| array.shape().element_count());
        let call = Call::new(Kind::Allreduce, Some(element), Some(op)).with_layout(counts);
        let data = operands.add_packed(arrays, Access::Update)?;
        self.allreduce_span(call, Reducer::new(element, op, self.size())?, data, operands)
    }

    fn allreduce_span(
        &self,
        call: Call,
        reducer: Reducer,
        data: Span,
        mut operands: Operands,
    ) -> Result<Work> {
        let size = reducer.element_size();
        let rounds = self.planner.allreduce(data, reducer, &mut operands)?;
        self.start(call.with_count(data.len() / size), Vec::new(), rounds, operands)
    }

    /// Replaces the root's array with the reduction of all. The others' are only read.
    pub fn reduce(&self, array: Array, root: usize, op: ReduceOp) -> Result<Work> {
        self.check_rank("root", root)?;
        let (element, count) = (array.shape().element(), array.shape().element_count());
        let call = Call::new(Kind::Reduce, Some(element), Some(op)).with_count(count);
        let (reducer, mut operands) =
            (Reducer::new(element, op, self.size())?, Operands::default());
        let access = if self.rank() == root { Access::Update } else { Access::Read };
        let data = operands.add(array, access)?;
        let rounds = self.planner.reduce(data, reducer, root, &mut operands)?;
        self.start(call.with_root(root), Vec::new(), rounds, operands)
    }

    /// Puts each rank's input into its part of every rank's outputs.
    pub fn allgather(&self, outputs: Parts, input: Array) -> Result<Work> {
        self.allgather_as(Kind::Allgather, outputs, input)
    }

    fn allgather_as(&self, kind: Kind, outputs: Parts, input: Array) -> Result<Work> {
        let element = common_element(outputs.arrays().iter().chain([&input]))?;
        let mut operands = Operands::default();
        let outputs = outputs.spans(self.size(), |array| operands.add(array, Access::Write))?;
        let input = add_input(&mut operands, input, &outputs, |it| it == outputs[self.rank()])?;
        let call = Call::new(kind, Some(element), None);
        let flows = self.flows(call, element, &vec![input; self.size()], &outputs)?;
        self.start(call, flows, self.planner.allgather(input, &outputs), operands)
    }

    /// Every rank's bytes, end to end, for making a group.
    pub(crate) fn gather_bytes(
        &self,
        own: Vec<u8>,
        wait: impl FnOnce(&Work) -> Result<()>,
    ) -> Result<Vec<u8>> {
        let (output, all) = Array::lend(vec![0_u8; own.len() * self.size()]);
        wait(&self.allgather_as(Kind::Split, Parts::Even(output), Array::lend(own).0)?)?;
        all.take_back()
    }

    /// The root's parts, which the other ranks must not give.
    fn parts_of_root(
        &self,
        parts: Option<Parts>,
        root: usize,
        name: &str,
    ) -> Result<Option<Parts>> {
        self.check_rank("root", root)?;
        if parts.is_some() != (self.rank() == root) {
            return Err(Error::invalid_argument(format!(
                "the root, rank {root}, must give the {name}, and no other; this is rank {}",
                self.rank()
            )));
        }
        Ok(parts)
    }

    /// Puts each rank's input into its part of the root's outputs.
    pub fn gather(&self, outputs: Option<Parts>, input: Array, root: usize) -> Result<Work> {
        let outputs = self.parts_of_root(outputs, root, "outputs")?;
        let element = common_element(outputs.iter().flat_map(Parts::arrays).chain([&input]))?;
        let mut operands = Operands::default();
        let outputs = match outputs {
            Some(parts) => parts.spans(self.size(), |array| operands.add(array, Access::Write))?,
            None => vec![Span::EMPTY; self.size()],
        };
        let input = add_input(&mut operands, input, &outputs, |it| it == outputs[self.rank()])?;
        let call = Call::new(Kind::Gather, Some(element), None).with_root(root);
        self.exchange((call, element), &self.only(root, input), &outputs, operands)
    }

    /// Puts each part of the root's inputs into its rank's output.
    pub fn scatter(&self, output: Array, inputs: Option<Parts>, root: usize) -> Result<Work> {
        let inputs = self.parts_of_root(inputs, root, "inputs")?;
        let element = common_element(inputs.iter().flat_map(Parts::arrays).chain([&output]))?;
        let mut operands = Operands::default();
        let output = [operands.add(output, Access::Write)?];
        let add = |array| add_input(&mut operands, array, &output, |_| false);
        let inputs = match inputs {
            Some(parts) => parts.spans(self.size(), add)?,
            None => vec![Span::EMPTY; self.size()],
        };
        let call = Call::new(Kind::Scatter, Some(element), None).with_root(root);
        self.exchange((call, element), &inputs, &self.only(root, output[0]), operands)
    }

    /// Puts the reduction of all ranks' part `r` into the output of rank `r`.
    pub fn reduce_scatter(&self, output: Array, inputs: Parts, op: ReduceOp) -> Result<Work> {
        let element = common_element(inputs.arrays().iter().chain([&output]))?;
        let (reducer, mut operands) =
            (Reducer::new(element, op, self.size())?, Operands::default());
        let output = operands.add(output, Access::Write)?;
        let is_even = matches!(inputs, Parts::Even(_));
        let is_in_place = |mut whole: Span| {
            whole.take(self.rank() * output.len());
            is_even && whole.take(output.len()) == output
        };
        let add = |array| add_input(&mut operands, array, &[output], is_in_place);
        let inputs = inputs.spans(self.size(), add)?;
        let call = Call::new(Kind::ReduceScatter, Some(element), Some(op));
        let flows = self.flows(call, element, &inputs, &vec![output; self.size()])?;
        let rounds = self.planner.reduce_scatter(&inputs, output, reducer, &mut operands)?;
        self.start(call, flows, rounds, operands)
    }

    /// Puts part `r` of each rank's inputs into that rank's part of the outputs of rank `r`.
    pub fn alltoall(&self, outputs: Parts, inputs: Parts) -> Result<Work> {
        let element = common_element(outputs.arrays().iter().chain(inputs.arrays()))?;
        let mut operands = Operands::default();
        let outputs = outputs.spans(self.size(), |array| operands.add(array, Access::Write))?;
        let add = |array| add_input(&mut operands, array, &outputs, |_| false);
        let inputs = inputs.spans(self.size(), add)?;
        let call = Call::new(Kind::Alltoall, Some(element), None);
        self.exchange((call, element), &inputs, &outputs, operands)
    }

    /// Sends the array to the first receive for this tag on the destination.
    pub fn send(&self, array: Array, destination: usize, tag: i64) -> Result<Work> {
        self.message(array, Access::Read, Some(destination), tag, |it| Job::Send(destination, it))
    }

    /// Receives the first message with this tag from the source, or with none from any rank.
    pub fn recv(&self, array: Array, source: Option<usize>, tag: i64) -> Result<Work> {
        self.message(array, Access::Write, source, tag, Job::Receive)
    }

    fn message(
        &self,
        array: Array,
        access: Access,
        peer: Option<usize>,
        tag: i64,
        job: impl FnOnce(Message) -> Job,
    ) -> Result<Work> {
        self.driver.check_process()?;
        peer.map_or(Ok(()), |peer| self.check_rank("peer", peer))?;
        post(&self.driver, array, access, peer, tag, job)
    }
}
