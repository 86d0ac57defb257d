//! What a profile calls each step: the ops whose results it stores, and where they were written.

use ferrule_core::trace::{self, Span};
use ferrule_ir::{Function, Id, IdMap, Location, Op, OpKind, Shape, ValueId};
use smallvec::SmallVec;

use super::{BufferId, Control, Step};

/// The name of a step, kept unformatted until a trace asks for it.
#[derive(Debug)]
pub struct Label {
    category: &'static str,
    ops: SmallVec<[(&'static str, Location); 2]>,
    /// The last result that it stores.
    shape: Option<Shape>,
}

/// Finds the labels of one function's steps.
pub struct Labeller<'f> {
    function: &'f Function,
    producers: IdMap<ValueId, Option<&'f Op>>,
}

impl<'f> Labeller<'f> {
    /// For the function that was planned.
    pub fn new(function: &'f Function) -> Self {
        let mut producers = IdMap::filled(function.types.len(), None);
        let mut regions = vec![&function.body];
        while let Some(region) = regions.pop() {
            for op in &region.ops {
                regions.extend(&op.regions);
                op.results.iter().for_each(|&result| producers[result] = Some(op));
            }
        }
        Self { function, producers }
    }

    /// The label of one of its steps.
    pub fn label(&self, step: &Step<'_>) -> Label {
        let mut label = Label { category: "kernel", ops: SmallVec::new(), shape: None };
        self.add(step, &mut label);
        label
    }

    fn add(&self, step: &Step<'_>, label: &mut Label) {
        match step {
            Step::Nest(nest) => {
                nest.sinks.iter().for_each(|sink| self.stores(sink.access.buffer, None, label));
            }
            Step::Dot(dot) => {
                self.stores(dot.result.pointer.address.buffer, Some("dot_general"), label)
            }
            Step::Rows(rows) => rows.steps.iter().for_each(|step| self.add(step, label)),
            Step::Copy { to, .. } => self.stores(*to, Some("copy"), label),
            Step::Op(opaque) => {
                let op = opaque.op;
                label.ops.push((op.kind.name(), op.location));
                let shown = op.results.first().or(op.operands.last());
                label.shape = shown.map(|&value| self.function.shape(value).clone());
                label.category = match op.kind {
                    OpKind::Collective(_) => "collective",
                    OpKind::Infeed | OpKind::Outfeed | OpKind::Send(_) | OpKind::Recv(_) => {
                        "transfer"
                    }
                    _ => "kernel",
                };
            }
            Step::Control(control, _) => {
                let name = if matches!(control, Control::While { .. }) { "while" } else { "case" };
                label.ops.push((name, Location::default()));
                label.category = "control";
            }
        }
    }

    /// A value's buffer has its number, and the buffers that planning adds come after those.
    fn stores(&self, buffer: BufferId, name: Option<&'static str>, label: &mut Label) {
        let value = ValueId::new(buffer.index());
        let producer = self.producers.get(value).copied().flatten();
        let name = name.or(producer.map(|op| op.kind.name())).unwrap_or("fusion");
        let op = (name, producer.map(|op| op.location).unwrap_or_default());
        if label.ops.last() != Some(&op) {
            label.ops.push(op);
        }
        if producer.is_some() {
            label.shape = Some(self.function.shape(value).clone());
        }
    }
}

impl Label {
    /// Begins the step's span, given its module's [`files`](ferrule_ir::Module::files).
    #[cold]
    pub fn span(&self, files: &[String]) -> Span {
        let place = |&(_, Location { file, line, column }): &(_, Location)| {
            let file = (file as usize).checked_sub(1).and_then(|at| files.get(at));
            (line > 0)
                .then(|| file.map_or(format!("{line}:{column}"), |file| format!("{file}:{line}")))
        };
        let names = distinct(self.ops.iter().map(|&(name, _)| name.to_owned()));
        let source = distinct(self.ops.iter().filter_map(place));
        let shape = self.shape.as_ref().map(Shape::to_string).unwrap_or_default();
        let span = trace::span(self.category, names.join("+"));
        span.with("source", source.join(", ")).with("shape", shape)
    }
}

/// The first few that differ.
fn distinct(items: impl Iterator<Item = String>) -> Vec<String> {
    const MOST: usize = 6;
    let mut kept = Vec::new();
    for item in items {
        if kept.len() < MOST && !kept.contains(&item) {
            kept.push(item);
        }
    }
    kept
}
