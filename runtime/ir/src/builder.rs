//! Writes a function op by op.

use smallvec::SmallVec;

use crate::diagnostic::Result;
use crate::infer::{Site, infer, refine_results};
use crate::{ElementType, Function, IdMap, Location, Op, OpKind, Region, Type, ValueId, Values};

/// A function under construction. Ops go to the region that was opened last.
#[derive(Clone, Debug, Default)]
pub struct Builder {
    types: IdMap<ValueId, Type>,
    ops: Vec<Op>,
    /// Where new ops are said to stand.
    pub location: Location,
}

/// A region that awaits [`Builder::close_region`].
#[derive(Debug)]
#[must_use]
pub struct OpenRegion {
    enclosing_ops: Vec<Op>,
}

impl Builder {
    /// The type of a value.
    pub fn type_of(&self, value: ValueId) -> &Type {
        &self.types[value]
    }

    /// A new value, to become a region's parameter.
    pub fn parameter(&mut self, value_type: Type) -> ValueId {
        self.types.push(value_type)
    }

    /// Adds an op without checking it.
    pub fn push(
        &mut self,
        kind: OpKind,
        operands: &[ValueId],
        regions: Vec<Region>,
        result_types: impl IntoIterator<Item = Type>,
    ) -> Values {
        let mut results = Values::new();
        for result_type in result_types {
            results.push(self.types.push(result_type));
        }
        let (operands, location) = (Values::from_slice(operands), self.location);
        self.ops.push(Op {
            kind,
            operands,
            results: Values::from_slice(&results),
            regions,
            location,
        });
        results
    }

    /// Checks an op by the verifier's rules and adds it, inferring the types of its results.
    ///
    /// `stated` may be empty unless the operands leave the result open, as they do for `convert`
    /// and `reshape`. Sizes that it leaves unknown are filled in where possible.
    pub fn add(
        &mut self,
        kind: OpKind,
        operands: &[ValueId],
        regions: Vec<Region>,
        stated: &[Type],
    ) -> Result<Values> {
        let stated: SmallVec<[&Type; 2]> = stated.iter().collect();
        let site = Site { types: &self.types, operands, regions: &regions, stated: &stated };
        let result_types = infer(&kind, &site)
            .and_then(
                |types| if stated.is_empty() { Ok(types) } else { refine_results(types, &stated) },
            )
            .map_err(|error| error.in_op(kind.name(), self.location))?;
        Ok(self.push(kind, operands, regions, result_types))
    }

    /// How many ops the current region has.
    pub(crate) fn op_count(&self) -> usize {
        self.ops.len()
    }

    /// The last op of the current region.
    pub(crate) fn last_mut(&mut self) -> Option<&mut Op> {
        self.ops.last_mut()
    }

    /// Takes back the last op of the current region.
    pub fn pop(&mut self) -> Option<Op> {
        self.ops.pop()
    }

    /// `value` with another element type. What is no tensor is left for the verifier to report.
    pub fn convert(&mut self, value: ValueId, element: ElementType) -> ValueId {
        match &self.types[value] {
            Type::Tensor(shape) if shape.element() != element => {
                let converted = shape.with_element(element).into();
                self.push(OpKind::Convert, &[value], Vec::new(), [converted])[0]
            }
            _ => value,
        }
    }

    /// Starts a region inside the current one.
    pub fn open_region(&mut self) -> OpenRegion {
        OpenRegion { enclosing_ops: std::mem::take(&mut self.ops) }
    }

    /// Ends a region and goes back to the one around it.
    pub fn close_region(
        &mut self,
        open: OpenRegion,
        parameters: Values,
        results: Values,
    ) -> Region {
        Region { parameters, ops: std::mem::replace(&mut self.ops, open.enclosing_ops), results }
    }

    /// A region that passes its parameters, of these types, to one op and returns its results.
    pub fn region_of(&mut self, kind: OpKind, parameters: &[Type], results: &[Type]) -> Region {
        let open = self.open_region();
        let parameters: Values =
            parameters.iter().map(|item| self.parameter(item.clone())).collect();
        let results = self.push(kind, &parameters, Vec::new(), results.iter().cloned());
        self.close_region(open, parameters, results)
    }

    /// Adds the ops of a closed region to the current one, with `arguments` for its parameters,
    /// and returns its results.
    pub fn inline(&mut self, mut region: Region, arguments: &[ValueId]) -> Values {
        fn substitute(region: &mut Region, replace: &dyn Fn(&mut ValueId)) {
            for op in &mut region.ops {
                op.operands.iter_mut().for_each(replace);
                op.regions.iter_mut().for_each(|inner| substitute(inner, replace));
            }
            region.results.iter_mut().for_each(replace);
        }
        let passed: rustc_hash::FxHashMap<_, _> =
            region.parameters.iter().copied().zip(arguments.iter().copied()).collect();
        substitute(&mut region, &|value| *value = passed.get(value).copied().unwrap_or(*value));
        self.ops.append(&mut region.ops);
        region.results
    }

    /// The function whose code is `body`, a closed region.
    pub fn finish(self, name: String, body: Region, location: Location) -> Function {
        Function { name, types: self.types, body, location, ..Function::default() }
    }
}
