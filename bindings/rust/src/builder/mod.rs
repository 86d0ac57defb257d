//! Writing a program op by op, as with XLA's builder.
//!
//! ```
//! use ferrule::builder::{XlaBuilder, ops};
//! use ferrule::{ElementType, Shape};
//!
//! let builder = XlaBuilder::new("scale");
//! let x = ops::parameter(&builder, 0, Shape::new(ElementType::F32, &[3]))?;
//! ops::mul(&x, &ops::scalar(&builder, 2.0_f32)?)?;
//!
//! let client = ferrule::get_cpu_client(&Default::default())?;
//! let scale = builder.build(None)?.compile(&client, &Default::default())?;
//! let x = client.buffer_from_slice(&[1.0_f32, 2.0, 3.0], &[3])?;
//! assert_eq!(scale.execute(&[&x])?[0].to_vec::<f32>()?, [2.0, 4.0, 6.0]);
//! # Ok::<(), ferrule::Error>(())
//! ```

mod computation;
mod emitter;
pub mod ops;

use std::borrow::Cow;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use ferrule_core::sync::Mutex;
pub use ferrule_ir::Type;
use ferrule_ir::{Diagnostic, Donation, Values};

pub use self::computation::XlaComputation;
use self::emitter::{Emitter, Outcome, ensure};
use crate::{Error, Result, Shape};

/// A computation under construction. Clones share it.
#[derive(Clone)]
pub struct XlaBuilder(Arc<Shared>);

struct Shared {
    name: String,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    code: emitter::Code,
    parameters: BTreeMap<usize, Value>,
    aliases: Vec<Alias>,
    last: Option<Value>,
}

struct Alias {
    parameter: usize,
    /// The position among the parameter's leaves.
    leaf: usize,
    /// The path to a result, or none for any that fits.
    output: Option<Vec<usize>>,
}

/// Tuples exist only in the builder. The program has their leaves, as StableHLO's loops require.
#[derive(Clone)]
struct Value {
    shape: Type,
    leaves: Values,
}

/// The result of an op: an array, a token or a tuple.
#[derive(Clone)]
pub struct XlaOp {
    builder: XlaBuilder,
    value: Value,
}

thread_local! {
    static CALLER: RefCell<Option<(String, u32)>> = const { RefCell::new(None) };
}

/// Runs `work`, whose ops are said to come from this line of another language.
#[doc(hidden)]
pub fn called_from<T>(place: (String, u32), work: impl FnOnce() -> T) -> T {
    let before = CALLER.replace(Some(place));
    let value = work();
    CALLER.set(before);
    value
}

#[track_caller]
fn caller() -> (Cow<'static, str>, u32) {
    let rust = std::panic::Location::caller();
    let other = CALLER.with_borrow(Clone::clone).map(|(file, line)| (file.into(), line));
    other.unwrap_or((rust.file().into(), rust.line()))
}

impl XlaBuilder {
    /// An empty builder.
    pub fn new(name: &str) -> Self {
        Self(Arc::new(Shared { name: name.into(), state: Mutex::default() }))
    }

    /// The name that the computation gets.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// Gives a parameter's memory to a result, so that each launch consumes that argument.
    /// The indices are paths into tuples.
    pub fn setup_alias(
        &self,
        output_index: &[usize],
        param_number: usize,
        param_index: &[usize],
    ) -> Result<()> {
        self.give(param_number, param_index, Some(output_index))
    }

    /// Offers a parameter's memory to any result that it fits.
    pub fn add_buffer_donor(&self, param_number: usize, param_index: &[usize]) -> Result<()> {
        self.give(param_number, param_index, None)
    }

    fn give(&self, parameter: usize, path: &[usize], output: Option<&[usize]>) -> Result<()> {
        let mut state = self.0.state.lock();
        let missing = || Error::invalid_argument(format!("there is no parameter {parameter} yet"));
        let leaf = array_at(&state.parameters.get(&parameter).ok_or_else(missing)?.shape, path)?;
        state.aliases.push(Alias { parameter, leaf, output: output.map(Vec::from) });
        Ok(())
    }

    /// The computation whose result is `root`, or else the last op. The builder can go on.
    #[track_caller]
    pub fn build(&self, root: Option<&XlaOp>) -> Result<XlaComputation> {
        let ((file, line), name) = (caller(), self.name());
        let mut state = self.0.state.lock();
        let location = state.code.locate(&file, line);
        let root = match root {
            Some(root) => self.own(root)?,
            None => state.last.as_ref().ok_or_else(|| {
                Error::invalid_argument(format!("the builder {name:?} has no ops"))
            })?,
        };
        let (mut leaves, mut starts) = (Values::new(), Vec::new());
        for (expected, (&number, parameter)) in state.parameters.iter().enumerate() {
            if number != expected {
                return Err(Error::invalid_argument(format!(
                    "the builder {name:?} has parameter {number}, but no parameter {expected}"
                )));
            }
            starts.push(leaves.len());
            leaves.extend_from_slice(&parameter.leaves);
        }
        let mut module = state.code.module(name, leaves, root.leaves.clone(), location);
        for Alias { parameter, leaf, output } in &state.aliases {
            let donation = match output {
                Some(path) => Donation::ToResult(array_at(&root.shape, path)?),
                None => Donation::Anywhere,
            };
            module.functions[module.entry].donations.push((starts[*parameter] + leaf, donation));
        }
        let parameters = state.parameters.values().map(|each| each.shape.clone()).collect();
        Ok(XlaComputation::new(ferrule_ir::verify(module)?, parameters, root.shape.clone()))
    }

    fn own<'a>(&self, op: &'a XlaOp) -> Outcome<&'a Value> {
        ensure!(
            op.builder == *self,
            "a value of the builder {:?} cannot be used in {:?}; pass it in as a parameter",
            op.builder.name(),
            self.name()
        );
        Ok(&op.value)
    }

    /// Adds the op that `write` makes, and blames `name` and the caller's line if it fails.
    #[track_caller]
    fn emit_value(
        &self,
        name: &str,
        write: impl FnOnce(&mut Emitter<'_>) -> Outcome<Value>,
    ) -> Result<XlaOp> {
        let (file, line) = caller();
        let mut state = self.0.state.lock();
        let location = state.code.locate(&file, line);
        let value = write(&mut Emitter::new(self, &mut state, location));
        let value = value.map_err(|error| error.in_op(name, location).among(&state.code.files))?;
        state.last = Some(value.clone());
        Ok(XlaOp { builder: self.clone(), value })
    }

    /// Like [`emit_value`](Self::emit_value), for an op whose results, if several, are one tuple.
    #[track_caller]
    fn emit(
        &self,
        name: &str,
        write: impl FnOnce(&mut Emitter<'_>) -> Outcome<Values>,
    ) -> Result<XlaOp> {
        self.emit_value(name, |emitter| {
            let leaves = write(emitter)?;
            let types = leaves.iter().map(|&leaf| emitter.type_of(leaf).clone());
            Ok(Value { shape: one_or_tuple(types.collect()), leaves })
        })
    }
}

impl XlaOp {
    /// The builder that made it.
    pub fn builder(&self) -> &XlaBuilder {
        &self.builder
    }

    /// Its type.
    pub fn shape(&self) -> &Type {
        &self.value.shape
    }

    fn array_shape(&self) -> Outcome<&Shape> {
        let refuse = || Diagnostic::invalid(format!("expected an array, found {}", self.shape()));
        self.shape().as_tensor().ok_or_else(refuse)
    }
}

fn one_or_tuple(types: Vec<Type>) -> Type {
    <[Type; 1]>::try_from(types).map_or_else(Type::Tuple, |[only]| only)
}

/// The arrays and tokens of a type, in order.
fn leaf_types(shape: &Type) -> Vec<Type> {
    match shape {
        Type::Tuple(members) => members.iter().flat_map(leaf_types).collect(),
        leaf => vec![leaf.clone()],
    }
}

fn leaf_count(shape: &Type) -> usize {
    match shape {
        Type::Tuple(members) => members.iter().map(leaf_count).sum(),
        _ => 1,
    }
}

/// The type at the end of a path into tuples, and which of the leaves are its own.
fn member<'t>(mut shape: &'t Type, path: &[usize]) -> Outcome<(&'t Type, Range<usize>)> {
    let mut start = 0;
    for &index in path {
        let members = if let Type::Tuple(members) = shape { &members[..] } else { &[] };
        ensure!(index < members.len(), "{shape} has no element {index}");
        start += members[..index].iter().map(leaf_count).sum::<usize>();
        shape = &members[index];
    }
    Ok((shape, start..start + leaf_count(shape)))
}

fn array_at(shape: &Type, path: &[usize]) -> Outcome<usize> {
    let (found, leaves) = member(shape, path)?;
    ensure!(found.as_tensor().is_some(), "only arrays share memory, but {path:?} leads to {found}");
    Ok(leaves.start)
}

impl PartialEq for XlaBuilder {
    /// Whether both are the same builder.
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl fmt::Debug for XlaBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "XlaBuilder({:?})", self.name())
    }
}

impl fmt::Debug for XlaOp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "XlaOp({})", self.shape())
    }
}
