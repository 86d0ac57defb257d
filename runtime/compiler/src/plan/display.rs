//! A plan as text, one line for each step, for logs and tests.

use std::fmt::{self, Formatter};

use super::{Address, BufferId, Control, Home, Layout, Nest, Plan, Step};
use ferrule_ir::Id;

impl fmt::Display for Plan<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.write_steps(f, &self.steps, 0)?;
        write!(f, "temp: {} bytes", self.temp_bytes)
    }
}

impl Plan<'_> {
    fn write_steps(&self, f: &mut Formatter<'_>, steps: &[Step<'_>], depth: usize) -> fmt::Result {
        for step in steps {
            let (line, blocks): (_, Vec<&[Step<'_>]>) = match step {
                Step::Nest(nest) => (self.nest(nest), Vec::new()),
                Step::Dot(dot) => {
                    let [lhs, rhs, result] = [&dot.lhs, &dot.rhs, &dot.result].map(|side| {
                        format!(
                            "{} {} {:?}",
                            self.name(side.pointer.address),
                            side.shape,
                            side.strides
                        )
                    });
                    (format!("dot {lhs}, {rhs} -> {result}"), Vec::new())
                }
                Step::Rows(rows) => (format!("rows {}", rows.count), vec![&rows.steps]),
                Step::Copy { from, to } => {
                    let bytes = self.buffers[*to].bytes;
                    (
                        format!(
                            "copy {bytes} bytes {} -> {}",
                            self.name(*from),
                            self.name((*to).into())
                        ),
                        Vec::new(),
                    )
                }
                Step::Op(opaque) => (
                    format!("{} at line {}", opaque.op.kind.name(), opaque.op.location.line),
                    Vec::new(),
                ),
                Step::Control(Control::While { condition, body, .. }, _) => {
                    ("while".into(), vec![condition, body])
                }
                Step::Control(Control::Case { branches, .. }, _) => {
                    ("case".into(), branches.iter().map(Vec::as_slice).collect())
                }
            };
            writeln!(f, "{:depth$}{line}", "")?;
            blocks.into_iter().try_for_each(|steps| self.write_steps(f, steps, depth + 2))?;
        }
        Ok(())
    }

    fn nest(&self, nest: &Nest) -> String {
        let extents = nest.space.extents();
        let access = |buffer: Option<BufferId>, layout: &Layout| {
            let name = buffer.map_or("iota".into(), |buffer| self.name(buffer.into()));
            format!("{name}{:?}", layout.strides(&extents).unwrap_or_default())
        };
        let sources = nest
            .sources
            .iter()
            .map(|source| access(source.access().map(|load| load.buffer), source.layout()));
        let sinks =
            nest.sinks.iter().map(|sink| access(Some(sink.access.buffer), &sink.access.layout));
        let [sources, sinks] =
            [sources.collect::<Vec<_>>(), sinks.collect()].map(|list| list.join(" "));
        format!("nest {extents:?} of {} steps: {sources} -> {sinks}", nest.body.steps().len())
    }

    fn name(&self, address: Address) -> String {
        let Address { buffer, offset } = self.resolve(address.buffer.into());
        match &self.buffers[buffer].home {
            Home::Parameter(position) => format!("parameter{position}"),
            Home::Result(position) => format!("result{position}"),
            Home::Constant(_) => "constant".into(),
            Home::Temp => format!("temp@{offset}"),
            Home::None | Home::Within(_) => format!("local{}", buffer.index()),
        }
    }
}
